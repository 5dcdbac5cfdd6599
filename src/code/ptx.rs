//! The little that is read from PTX, or changed in it.

use std::collections::BTreeSet;

use memchr::memmem;

use super::names::has_made_up_name;
use super::tokens::{Kind, line_length, tokens};
use crate::base::{Result, Version};
use crate::cuda::Capability;
use crate::inspect::PARTIAL_MARK;

/// Whether it holds nothing that follows from where its source's lines stand.
pub fn is_free_of_positions(ptx: &[u8]) -> bool {
    !has_made_up_name(ptx)
        && [".loc\t", ".loc ", ".file"].iter().all(|word| memmem::find(ptx, word.as_bytes()).is_none())
}

/// Whether its header names this release.
pub fn is_from(ptx: &[u8], nvcc: &Version) -> bool {
    memmem::find(&ptx[..ptx.len().min(512)], format!(", V{nvcc}\n").as_bytes()).is_some()
}

pub fn retarget(mut ptx: Vec<u8>, from: Capability, to: Capability) -> Result<Vec<u8>> {
    let [from, to] = [from, to].map(|capability| format!("\n.target {}", capability.real()));
    let at = memmem::find(&ptx, from.as_bytes()).ok_or_else(|| failed!("the PTX names no target"))?;
    ptx.splice(at..at + from.len(), to.bytes());
    Ok(ptx)
}

/// Adds an empty kernel, whose name marks the PTX and its cubins as those of a build with `--kernels`.
pub fn mark_as_partial(mut ptx: Vec<u8>) -> Result<Vec<u8>> {
    let line = memmem::find(&ptx, b"\n.address_size").ok_or_else(|| failed!("the PTX has no header"))? + 1;
    let at = line + line_length(&ptx[line..]);
    ptx.splice(at..at, format!("\n\n.entry {PARTIAL_MARK}()\n{{\n\tret;\n}}").bytes());
    Ok(ptx)
}

/// The text that a line such as `.global .b8 name[3] = {104, 105};` defines.
fn string_in(line: &str) -> Option<Vec<u8>> {
    let (_, numbers) = line.strip_suffix("};\n")?.split_once(" = {")?;
    numbers.split(", ").filter(|number| *number != "0").map(|number| number.parse().ok()).collect()
}

/// Declares `strings`, and `vprintf` if asked, after all other variables. Machine code finds a variable by its place in
/// the order of declarations, so what `--kernels` adds must come last.
pub fn declare_last(ptx: Vec<u8>, strings: &BTreeSet<Vec<u8>>, with_vprintf: bool) -> Result<Vec<u8>> {
    let (mut kept, mut moved, mut variables_end) = (String::new(), String::new(), 0);
    let mut is_in_vprintf = false;
    for line in String::from_utf8(ptx)?.split_inclusive('\n') {
        let is_variable =
            [".global ", ".visible .global ", ".weak .global "].iter().any(|start| line.starts_with(start));
        is_in_vprintf |= with_vprintf && line.starts_with(".extern .func") && line.trim_end().ends_with(" vprintf");
        if is_in_vprintf || is_variable && string_in(line).is_some_and(|text| strings.contains(&text)) {
            moved += line;
        } else {
            kept += line;
        }
        is_in_vprintf &= !line.contains(';');
        if is_variable {
            variables_end = kept.len();
        }
    }
    if variables_end == 0 && !moved.is_empty() {
        return Err(failed!("the PTX declares vprintf, but no format for it"));
    }
    kept.insert_str(variables_end, &moved);
    Ok(kept.into_bytes())
}

/// The functions that it defines, which are those that were not inlined everywhere.
pub fn functions(ptx: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for at in memmem::find_iter(ptx, b".func ").filter(|at| !ptx[..*at].ends_with(b".extern ")) {
        // The name follows the result, which is in brackets.
        let mut depth = 0;
        let name = tokens(&ptx[at + ".func".len()..]).find(|token| {
            depth += token.nesting();
            depth == 0 && token.kind == Kind::Word
        });
        names.extend(name.map(|token| token.text));
    }
    crate::base::unique(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "// Cuda compilation tools, release 12.9, V12.9.86\n.target sm_80\n.address_size 64\n\
        .extern .func  (.param .b32 r) vprintf\n(\n);\n.func  (.param .b32 r[4]) _Z1fv\n();\n.weak .func _Z1gv()\n{\n\
        \t.local .b8 depot[8];\n}\n.func  (.param .b32 r[4]) _Z1fv()\n{}\n";

    #[test]
    fn defined_functions_are_listed_once() {
        assert_eq!(functions(PTX.as_bytes()), [b"_Z1fv", b"_Z1gv"]);
    }

    #[test]
    fn what_was_added_is_declared_last() {
        let (vprintf, ours) = (".extern .func (.param .b32 r) vprintf\n(\n)\n;\n", ".global .b8 a[3] = {104, 105};\n");
        let (theirs, code) = (".global .b8 b[2] = {104};\n.global .u32 c;\n", ".entry k() {}\n");
        let moved = |with_vprintf| {
            let ptx = [vprintf, ours, theirs, code].concat().into_bytes();
            String::from_utf8(declare_last(ptx, &[b"hi".to_vec()].into(), with_vprintf).unwrap()).unwrap()
        };
        assert_eq!(moved(true), [theirs, vprintf, ours, code].concat());
        assert_eq!(moved(false), [vprintf, theirs, ours, code].concat());
    }

    #[test]
    fn positions_and_the_release_are_seen() {
        assert!(is_free_of_positions(PTX.as_bytes()) && is_from(PTX.as_bytes(), &"12.9.86".parse().unwrap()));
        assert!(!is_from(PTX.as_bytes(), &"12.9.8".parse().unwrap()));
        for more in ["\t.loc\t1 2 3", ".shared .b8 k$__cuda_local_var_12_3_x;"] {
            assert!(!is_free_of_positions(format!("{PTX}{more}").as_bytes()), "{more}");
        }
    }
}
