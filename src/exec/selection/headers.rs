//! The locked headers that a compile's include lines reach, in every branch of an `#if`.

use std::collections::{BTreeSet, HashSet};

use super::mounted::{Mounted, Place};
use crate::base::Result;

#[derive(Default)]
pub(super) struct Headers {
    /// All in which a name may be looked up.
    pub directories: Vec<Place>,
    names: HashSet<String>,
    scanned: HashSet<Place>,
    pending: Vec<Place>,
}

impl Headers {
    /// Starts from `names`, and from `files` that the compile is given by their paths.
    pub fn select(mounted: &mut Mounted, directories: Vec<Place>, names: Vec<String>, files: &[Place]) -> Result<Self> {
        let sources = files.iter().filter(|one| mounted.file(**one).is_some_and(|locked| !locked.file.executable));
        let mut headers = Self { directories, pending: sources.copied().collect(), ..Self::default() };
        for name in &names {
            headers.add_name(mounted, name);
        }
        while let Some(place) = headers.pending.pop() {
            if headers.scanned.insert(place) {
                headers.scan(mounted, place)?;
            }
        }
        Ok(headers)
    }

    fn add_name(&mut self, mounted: &mut Mounted, name: &str) {
        if !self.names.contains(name) {
            self.names.insert(name.to_owned());
            self.pending.extend(self.directories.iter().filter_map(|directory| mounted.select(*directory, name)));
        }
    }

    fn add_directory(&mut self, mounted: &mut Mounted, directory: Place) {
        if !self.directories.contains(&directory) {
            self.directories.push(directory);
            self.pending.extend(self.names.iter().filter_map(|name| mounted.select(directory, name)));
        }
    }

    fn scan(&mut self, mounted: &mut Mounted, place: Place) -> Result<()> {
        let (Some(file), Some(beside)) = (mounted.file(place), mounted.parent(place)) else { return Ok(()) };
        let directives = file.directives()?;
        let is_computed = directives.has_computed_include;
        for header in Vec::from_iter(directives.names().cloned()) {
            if header.is_quoted {
                self.pending.extend(mounted.select(beside, &header.name));
            }
            self.add_name(mounted, &header.name);
        }
        // A macro may give this file's own name, which then must find the same file as it does here.
        let path = mounted.path(place);
        let name_in =
            |directory: &Place| Some(path.strip_prefix(&mounted.path(*directory))?.strip_prefix('/')?.to_owned());
        let own_names = Vec::from_iter(self.directories.iter().filter_map(name_in));
        for name in &own_names {
            self.add_name(mounted, name);
        }
        if is_computed {
            self.add_directory(mounted, beside);
            let depth = own_names.iter().map(|name| name.matches('/').count()).max().unwrap_or_default();
            self.add_guesses(mounted, place, depth)?;
        }
        Ok(())
    }

    /// Thrust writes `<SYSTEM_ROOT/copy.h>` or `SYSTEM_HEADER(copy.h)`, which may be any `copy.h` under `thrust/`. That
    /// directory is `depth` levels above the file.
    fn add_guesses(&mut self, mounted: &mut Mounted, place: Place, depth: usize) -> Result<()> {
        let Some(file) = mounted.file(place) else { return Ok(()) };
        let names = file.mentioned_headers()?.clone();
        let mut below = Vec::from_iter(std::iter::successors(Some(place), |one| mounted.parent(*one)).nth(depth));
        while let Some(directory) = below.pop() {
            self.pending.extend(mounted.select_matching(directory, |name| names.contains(name)));
            below.extend(mounted.directories_in(directory));
        }
        Ok(())
    }
}

/// Whether a locked file among those `opened` gives `__has_include`, or a macro around it, anything but a header's name.
pub(super) fn has_blind_test(mounted: &Mounted, opened: &[String]) -> Result<bool> {
    let files = opened.iter().filter_map(|path| mounted.file(mounted.find_path(path)?));
    let scanned = files.map(|file| file.directives()).collect::<Result<Vec<_>>>()?;
    let wrappers: BTreeSet<&String> = scanned.iter().flat_map(|one| &one.wrappers).collect();
    Ok(scanned.iter().any(|one| one.has_computed_condition || wrappers.iter().any(|name| one.calls.contains(*name))))
}

#[cfg(test)]
mod tests {
    use super::super::mounted::tests::{mounted, selected_files};
    use super::*;

    fn select(entries: &[(&str, &str)]) -> Vec<String> {
        let (_folder, mut mounted) = mounted(entries);
        let directories = ["top/first", "top/last"].map(|path| mounted.find_path(path).unwrap());
        Headers::select(&mut mounted, directories.into(), strings!["a.h"], &[]).unwrap();
        selected_files(&mounted).iter().map(|path| path["top/".len()..].to_owned()).collect()
    }

    #[test]
    fn every_file_that_a_name_may_find_is_selected_and_no_other() {
        let selected = select(&[
            ("first/a.h", "#include_next <a.h>\n#if HAS(<version>)\n#include \"sub/b.h\"\n#endif"),
            ("first/sub/b.h", "#include \"c.h\"\n#define NEXT <span>"),
            ("first/sub/c.h", ""),
            ("first/sub/unused.h", ""),
            ("last/a.h", "#include <a.h>"),
            ("last/span", ""),
            ("last/sub/c.h", ""),
            ("last/unused.h", ""),
            ("last/version", ""),
        ]);
        let expected = "first/a.h first/sub/b.h first/sub/c.h last/a.h last/span last/sub/c.h last/version";
        assert_eq!(selected.join(" "), expected);
    }

    #[test]
    fn a_name_from_a_macro_is_also_looked_for_beside_the_file_that_includes_it() {
        let selected = select(&[
            ("first/a.h", "#define NAME \"x.h\"\n#include <sub/b.h>"),
            ("last/sub/b.h", "#include NAME"),
            ("last/sub/x.h", ""),
            ("last/x.h", ""),
        ]);
        assert_eq!(selected, ["first/a.h", "last/sub/b.h", "last/sub/x.h", "last/x.h"]);
    }

    #[test]
    fn a_name_with_a_macro_in_it_may_be_anywhere_in_its_library() {
        let selected = select(&[
            ("first/a.h", "#include <lib/detail/b.h>"),
            ("last/lib/detail/b.h", "#define NAME <ROOT/x.h>\n#include NAME\n#include HEADER(y.cuh)\n// z.h"),
            ("last/lib/one/x.h", ""),
            ("last/lib/two/y.cuh", ""),
            ("last/lib/two/z.h", ""),
            ("last/other/x.h", ""),
        ]);
        assert_eq!(selected, ["first/a.h", "last/lib/detail/b.h", "last/lib/one/x.h", "last/lib/two/y.cuh"]);
    }

    #[test]
    fn a_test_of_a_name_that_macros_build_is_noticed() {
        let (_folder, mounted) = mounted(&[
            ("has.h", "#define HAS(x) __has_include(x)"),
            ("plain.h", "#if HAS(<a.h>)"),
            ("built.h", "#if HAS(STRING(a.h))"),
            ("direct.h", "#if __has_include(NAME)"),
        ]);
        let is_blind = |name: &str| has_blind_test(&mounted, &strings!["top/has.h", format!("top/{name}")]).unwrap();
        assert_eq!(["plain.h", "built.h", "direct.h"].map(is_blind), [false, true, true]);
    }
}
