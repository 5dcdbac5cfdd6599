//! The locked libraries that a linker reads, and those that a step's programs load.

use std::collections::HashSet;

use super::mounted::{Mounted, Place};
use crate::base::Result;
use crate::compiler::gcc::LINKER;

/// What `libm.a`, `libm.so` and `libm.so.6` share.
fn stem(name: &str) -> &str {
    let name = name.rsplit('/').next().unwrap_or_default();
    let before = name.split_once(".so.").map(|(before, _)| before);
    before.or(name.strip_suffix(".so")).or(name.strip_suffix(".a")).unwrap_or(name)
}

/// The file that follows `-l`, less its extension.
fn named_by_flag(value: &str) -> String {
    value.strip_prefix(':').map_or_else(|| format!("lib{value}"), str::to_owned)
}

pub(super) fn asked_for(words: &[&str]) -> Vec<String> {
    LINKER.parse(words.iter().copied()).values("-l").map(named_by_flag).collect()
}

/// Selects each of `names` in all its forms, with what its linker scripts and shared libraries name in turn.
pub(super) fn select_linked(mounted: &mut Mounted, directories: &[Place], mut names: Vec<String>) -> Result<()> {
    let mut seen = HashSet::new();
    while let Some(name) = names.pop() {
        if !seen.insert(stem(&name).to_owned()) {
            continue;
        }
        for directory in directories {
            for place in mounted.select_matching(*directory, |entry| stem(entry) == stem(&name)) {
                let Some(file) = mounted.file(place) else { continue };
                names.extend_from_slice(file.needed()?);
                for word in file.script()?.split(|c: char| c.is_whitespace() || "(),\"".contains(c)) {
                    names.push(word.strip_prefix("-l").map_or(word.to_owned(), named_by_flag));
                }
            }
        }
    }
    Ok(())
}

/// Selects, from `directory`, all that the programs and the libraries that are selected so far load.
pub(super) fn select_loaded(mounted: &mut Mounted, directory: &str) -> Result<()> {
    let Some(directory) = mounted.select_path(directory) else { return Ok(()) };
    let may_run = |place: &Place| {
        mounted.file(*place).is_some_and(|locked| locked.file.executable || mounted.path(*place).contains(".so"))
    };
    let (mut pending, mut seen) = (Vec::from_iter(mounted.selected().filter(may_run)), HashSet::new());
    // gcc's programs name it inside themselves, and not in any argument.
    pending.extend(mounted.select(directory, "ld.so"));
    while let Some(place) = pending.pop() {
        let Some(file) = mounted.file(place).filter(|_| seen.insert(place)) else { continue };
        for name in file.needed()?.to_vec() {
            pending.extend(mounted.select(directory, &name));
        }
    }
    Ok(())
}

/// The files that a linker says it did not find. It only warns of one that a shared library needs.
pub(super) fn missed(log: &str) -> impl Iterator<Item = String> {
    let lines = log.lines().filter(|line| line.contains("not found") || line.contains("cannot find"));
    lines.flat_map(|line| line.split([' ', ',', ':'])).flat_map(|word| match word.strip_prefix("-l") {
        Some(name) => strings![format!("lib{name}.so"), format!("lib{name}.a")],
        None if word.starts_with("lib") => strings![word],
        None => Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::mounted::tests::{mounted, selected_files};
    use super::*;

    #[test]
    fn a_library_comes_in_every_form_and_place_with_what_its_script_names() {
        let (_folder, mut mounted) = mounted(&[
            ("first/libm.a", "!<arch>"),
            ("first/libm_static.a", "!<arch>"),
            ("first/odd.bin", ""),
            ("last/libc.so.6", ""),
            ("last/libextra.a", ""),
            ("last/libm.so", "GROUP ( /lib64/libc.so.6 AS_NEEDED(-lextra) )"),
            ("last/libunused.so", ""),
        ]);
        let directories = ["top/first", "top/last"].map(|path| mounted.find_path(path).unwrap());
        select_linked(&mut mounted, &directories, asked_for(&["-l", "m", "-l:odd.bin"])).unwrap();
        let expected = "top/first/libm.a top/first/odd.bin top/last/libc.so.6 top/last/libextra.a top/last/libm.so";
        assert_eq!(selected_files(&mounted).join(" "), expected);
    }

    #[test]
    fn a_linkers_complaints_name_their_files() {
        let log =
            "ld: warning: liba.so.1, needed by libb.so, not found (try using -rpath)\nld: cannot find -lc: No such";
        let names = Vec::from_iter(missed(log));
        assert!(["liba.so.1", "libc.a", "libc.so"].iter().all(|name| names.iter().any(|one| one == name)));
        assert_eq!(missed("ld: warning: liba.so.1 is old").count(), 0);
    }
}
