//! Which paths of a package Windows can hold. It ignores letter case, and gives some names and characters a meaning.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::base::{Digest, RelPath};

const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    DEVICES.contains(&stem.as_str())
        || port.is_some_and(|port| port.chars().count() == 1 && port.starts_with(char::is_numeric))
}

/// A backslash or a drive's colon would even lead out of the directory.
fn is_allowed(name: &str) -> bool {
    !name.contains(|c: char| c < ' ' || "<>:\"\\|?*".contains(c)) && !name.ends_with(['.', ' ']) && !is_device(name)
}

/// Where a tree keeps a file that has no name in its `root`.
pub fn nameless_path(root: &Path, path: &RelPath) -> PathBuf {
    root.with_file_name("nameless").join(Digest::of(path.as_str()).to_string())
}

struct Taken {
    on_disk: RelPath,
    /// The file's path in its package. A directory has none.
    file: Option<RelPath>,
}

/// The paths of one tree, in upper case.
#[derive(Default)]
pub struct Names(HashMap<String, Taken>);

impl Names {
    /// Where a file goes, if anywhere. Of names that differ only in case, the first file keeps its own, and directories
    /// merge under the first.
    pub fn on_disk(&mut self, path: &RelPath) -> Option<RelPath> {
        let parts: Vec<&str> = path.as_str().split('/').collect();
        if !parts.iter().all(|part| is_allowed(part)) {
            return None;
        }
        let mut reached = RelPath::default();
        for (at, part) in parts.iter().enumerate() {
            let (on_disk, file) = (reached.join(part).ok()?, (at + 1 == parts.len()).then(|| path.clone()));
            let taken = self.0.entry(on_disk.as_str().to_uppercase()).or_insert(Taken { on_disk, file: file.clone() });
            if taken.file != file {
                return None;
            }
            reached = taken.on_disk.clone();
        }
        Some(reached)
    }

    /// Frees a file's name, so that it can become a directory.
    pub fn release(&mut self, path: &RelPath) {
        let key = path.as_str().to_uppercase();
        if self.0.get(&key).is_some_and(|taken| taken.file.as_ref() == Some(path)) {
            self.0.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_a_meaning_have_no_place() {
        let place = |path: &str| Names::default().on_disk(&path.parse().unwrap());
        for bad in [r"..\..\x", "C:x", "a/b:stream", "aux.h", "src/Com1/x", "nul .txt", "a.", "a /b", "a?", "a\nb"] {
            assert_eq!(place(bad), None, "{bad}");
        }
        for good in ["auxiliary.h", "com10", "a b/.c", "cudafe++.exe", "x.aux", "é"] {
            assert_eq!(place(good).unwrap().as_str(), good);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn no_two_files_meet_on_disk(paths in proptest::collection::btree_set("[aAb](/[aAb]){0,2}", 1..12)) {
            let mut names = Names::default();
            let mut place = |path: &String| names.on_disk(&path.parse().unwrap());
            let places: Vec<_> = paths.iter().map(&mut place).collect();
            assert_eq!(places, paths.iter().map(&mut place).collect::<Vec<_>>());
            assert!(places[0].is_some());
            let upper: Vec<String> = places.iter().flatten().map(|one| format!("{one}/").to_uppercase()).collect();
            for (at, one) in upper.iter().enumerate() {
                assert!(upper.iter().enumerate().all(|(other, path)| other == at || !path.starts_with(one)));
            }
        }
    }
}
