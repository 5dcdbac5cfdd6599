//! What is read from PTX, or changed in it.

mod cut;
mod declarations;
mod module;
mod numbers;
mod positions;
mod splice;

use std::collections::BTreeSet;

use memchr::memmem;

pub use self::cut::Cut;
use self::module::string_in;
use self::positions::Legend;
pub use self::splice::{Spliced, check_can_splice, splice};
use super::names::{self, has_made_up_name};
use super::tokens::{Kind, line_length, tokens};
use crate::base::{Result, Version};
use crate::cuda::Capability;
use crate::inspect::PARTIAL_MARK;

/// Whether it holds nothing that follows from where its source's lines stand, but for what `-lineinfo` adds.
pub fn is_free_of_positions(ptx: &[u8], has_lineinfo: bool) -> bool {
    let lacks = |word: &&str| memmem::find(ptx, word.as_bytes()).is_none();
    !has_made_up_name(ptx) && (has_lineinfo || [".loc\t", ".loc ", ".file"].iter().all(lacks))
}

/// Like the function in `names.rs`, but also for the names of inlined functions, which PTX holds as numbers.
pub fn with_module_id(ptx: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let ptx = names::with_module_id(ptx, old, new);
    let split = str::from_utf8(&ptx).ok().filter(|_| old != new).map(Legend::split);
    let Some(Ok((code, mut legend))) = split else { return ptx };
    legend.names = legend.names.into_iter().map(|name| names::with_module_id(name, old, new)).collect();
    format!("{code}{legend}").into_bytes()
}

/// The paths in its `.file` lines.
pub fn source_files(ptx: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(ptx);
    let lines = text.lines().filter(|line| line.trim_start().starts_with(".file"));
    lines.filter_map(|line| Some(line.split_once('"')?.1.rsplit_once('"')?.0.to_owned())).collect()
}

pub fn count_kernels(ptx: &[u8]) -> usize {
    memmem::find_iter(ptx, ".entry ").count()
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
///
/// `ptxas` gives the first address slots to what the last kernel calls, and the next to the variables. So the mark goes
/// last, where it hides the added calls of `printf`, unless the last kernel has such a call of its own.
pub fn mark_as_partial(ptx: Vec<u8>, last_kernel_prints: bool) -> Result<Vec<u8>> {
    let line = memmem::find(&ptx, b"\n.address_size").ok_or_else(|| failed!("the PTX has no header"))? + 1;
    let (head, rest) = ptx.split_at(line + line_length(&ptx[line..]));
    let (comment, kernel) = (format!("\n// {PARTIAL_MARK}"), format!("\n.entry {PARTIAL_MARK}()\n{{\n\tret;\n}}\n"));
    let [first, second] = if last_kernel_prints { [kernel.as_bytes(), rest] } else { [rest, kernel.as_bytes()] };
    Ok([head, comment.as_bytes(), first, second].concat())
}

/// Declares `strings` after all other variables, as their address slots follow that order.
pub fn declare_last(ptx: &[u8], strings: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let (mut kept, mut moved, mut variables_end) = (String::new(), String::new(), 0);
    for line in String::from_utf8_lossy(ptx).split_inclusive('\n') {
        let is_variable =
            [".global ", ".visible .global ", ".weak .global "].iter().any(|start| line.starts_with(start));
        if is_variable && string_in(line).is_some_and(|text| strings.contains(&text)) {
            moved += line;
        } else {
            kept += line;
        }
        if is_variable {
            variables_end = kept.len();
        }
    }
    kept.insert_str(variables_end, &moved);
    kept.into_bytes()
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
        let (ours, theirs) = (".global .b8 a[3] = {104, 105};\n", ".global .b8 b[2] = {104};\n.global .u32 c;\n");
        let moved = declare_last([PTX, ours, theirs, PTX].concat().as_bytes(), &[b"hi".to_vec()].into());
        assert_eq!(moved, [PTX, theirs, ours, PTX].concat().as_bytes());
    }

    #[test]
    fn positions_and_the_release_are_seen() {
        assert!(is_free_of_positions(PTX.as_bytes(), false) && is_from(PTX.as_bytes(), &"12.9.86".parse().unwrap()));
        assert!(!is_from(PTX.as_bytes(), &"12.9.8".parse().unwrap()));
        for more in ["\t.loc\t1 2 3", ".shared .b8 k$__cuda_local_var_12_3_x;"] {
            assert!(!is_free_of_positions(format!("{PTX}{more}").as_bytes(), false), "{more}");
        }
    }
}
