//! The locked headers that a compile's include lines reach, in every branch of an `#if`.

use std::collections::HashSet;

use super::mounted::{Mounted, Place};
use crate::base::Result;
use crate::includes::Presence;

/// A header by its name in a directory. If that is a link, gcc still looks beside the link for what it includes.
type Found = (Place, String);

struct Scan<'a> {
    mounted: &'a mut Mounted,
    /// All in which a name may be looked up.
    directories: Vec<Place>,
    names: HashSet<String>,
    seen: HashSet<Found>,
    pending: Vec<Found>,
}

/// Starts from `names`, and from `files` that the compile is given by their paths.
pub(super) fn select(mounted: &mut Mounted, directories: Vec<Place>, names: &[String], files: &[Place]) -> Result<()> {
    let sources = files.iter().filter(|one| mounted.file(**one).is_some_and(|locked| !locked.file.executable));
    let found = |one: &Place| Some((mounted.parent(*one)?, mounted.name(*one).to_owned()));
    let pending = sources.filter_map(found).collect();
    let mut scan = Scan { mounted, directories, pending, names: HashSet::new(), seen: HashSet::new() };
    for name in names {
        scan.add_name(name);
    }
    while let Some(header) = scan.pending.pop() {
        scan.follow(header)?;
    }
    Ok(())
}

impl Scan<'_> {
    fn look(&mut self, directory: Place, name: &str) {
        let (above, last) = name.rsplit_once('/').unwrap_or(("", name));
        if self.mounted.select(directory, name).is_some()
            && let Some(beside) = self.mounted.find(directory, above)
            && self.seen.insert((beside, last.to_owned()))
        {
            self.pending.push((beside, last.to_owned()));
        }
    }

    fn add_name(&mut self, name: &str) {
        if !self.names.contains(name) {
            self.names.insert(name.to_owned());
            for directory in self.directories.clone() {
                self.look(directory, name);
            }
        }
    }

    fn add_directory(&mut self, directory: Place) {
        if !self.directories.contains(&directory) {
            self.directories.push(directory);
            for name in self.names.clone() {
                self.look(directory, &name);
            }
        }
    }

    fn follow(&mut self, (beside, name): Found) -> Result<()> {
        let Some(file) = self.mounted.find(beside, &name).and_then(|place| self.mounted.file(place)) else {
            return Ok(());
        };
        let directives = file.directives()?;
        let guesses = if directives.has_computed_include { Some(file.mentioned_headers()?.clone()) } else { None };
        for header in Vec::from_iter(directives.names().cloned()) {
            if header.is_quoted {
                self.look(beside, &header.name);
            }
            self.add_name(&header.name);
        }
        // A macro may give this file's own name, which then must find the same file as it does here.
        let (mut own_name, mut library, mut below) = (name, None, None);
        for above in Vec::from_iter(std::iter::successors(Some(beside), |one| self.mounted.parent(*one))) {
            if self.directories.contains(&above) {
                self.add_name(&own_name);
                library = below;
            }
            own_name = format!("{}/{own_name}", self.mounted.name(above));
            below = Some(above);
        }
        if let Some(guesses) = guesses {
            self.add_directory(beside);
            self.add_guesses(library, &guesses);
        }
        Ok(())
    }

    /// Thrust writes `<SYSTEM_ROOT/copy.h>` or `SYSTEM_HEADER(copy.h)`, which may be any `copy.h` under `thrust/`.
    fn add_guesses(&mut self, library: Option<Place>, names: &HashSet<String>) {
        let mut below = Vec::from_iter(library);
        while let Some(directory) = below.pop() {
            for name in names {
                self.look(directory, name);
            }
            below.extend(self.mounted.directories_in(directory));
        }
    }
}

/// Whether a locked file among those `opened` gives `__has_include`, or a macro around it, anything but a header's name.
pub(super) fn has_blind_test(mounted: &Mounted, opened: &[String]) -> Result<bool> {
    let files = opened.iter().filter_map(|path| mounted.file(mounted.find_path(path)?));
    let scanned = files.map(|file| file.directives()).collect::<Result<Vec<_>>>()?;
    Ok(Presence::of(&scanned).computed_in.is_some())
}

#[cfg(test)]
mod tests {
    use super::super::mounted::tests::{mounted, selected_files};
    use super::*;

    fn select(entries: &[(&str, &str)]) -> Vec<String> {
        let (_folder, mut mounted) = mounted(entries);
        let directories = ["top/first", "top/last"].map(|path| mounted.find_path(path).unwrap());
        super::select(&mut mounted, directories.into(), &["a.h".to_owned()], &[]).unwrap();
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
    fn a_header_that_is_a_link_includes_what_lies_beside_the_link() {
        let selected = select(&[
            ("first/a.h", "#include <sub/b.h>"),
            ("last/sub/b.h", "->../../real/b.h"),
            ("last/sub/c.h", ""),
            ("real/b.h", "#include \"c.h\""),
            ("real/c.h", ""),
        ]);
        assert_eq!(selected, ["first/a.h", "last/sub/c.h", "real/b.h"]);
    }

    #[test]
    fn a_test_of_a_name_that_macros_build_is_noticed() {
        let (_folder, mounted) = mounted(&[
            ("has.h", "#define HAS(x) __has_include(x)"),
            ("plain.h", "#if HAS(<a.h>)"),
            ("built.h", "#if HAS(STRING(a.h))"),
            ("direct.h", "#if __has_include(NAME)"),
        ]);
        let is_blind = |name: &str| has_blind_test(&mounted, &["has.h", name].map(|one| format!("top/{one}"))).unwrap();
        assert_eq!(["plain.h", "built.h", "direct.h"].map(is_blind), [false, true, true]);
    }
}
