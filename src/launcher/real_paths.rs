//! The names that gcc gives to system headers: their real paths, where those are shorter.
//!
//! Such a name reaches `__FILE__`, and `#include "next.h"` looks beside it. So it matters that a header, or a directory
//! above it, has become a link, even to the same content.

use std::collections::HashMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

/// Thousands of headers lie in a few directories, and each of those is looked at once.
pub struct RealPaths<'a> {
    directories: HashMap<&'a str, Option<PathBuf>>,
    /// Each with its real path. They are taken to be real as they are spelt, since their place does not count.
    roots: Vec<(&'a str, PathBuf)>,
}

impl<'a> RealPaths<'a> {
    pub fn new(roots: impl Iterator<Item = &'a str>) -> Self {
        let roots = roots.filter_map(|root| Some((root.trim_end_matches('/'), std::fs::canonicalize(root).ok()?)));
        let roots = Vec::from_iter(roots);
        Self { directories: roots.iter().map(|(root, _)| (*root, Some(root.into()))).collect(), roots }
    }

    fn ask_system(&self, path: &str) -> Option<PathBuf> {
        let real = std::fs::canonicalize(if path.is_empty() { "/" } else { path }).ok()?;
        let below = |(spelt, root): &(&str, PathBuf)| Some(Path::new(spelt).join(real.strip_prefix(root).ok()?));
        self.roots.iter().find_map(below).or(Some(real))
    }

    fn directory(&mut self, path: &'a str) -> Option<&Path> {
        if !self.directories.contains_key(path) {
            let real = match path.rsplit_once('/') {
                Some((above, "" | ".")) => self.directory(above).map(Path::to_owned),
                Some((above, "..")) => self.directory(above).map(|above| above.parent().unwrap_or(above).to_owned()),
                Some((above, name)) if !Path::new(path).is_symlink() => {
                    self.directory(above).map(|above| above.join(name))
                }
                _ => self.ask_system(path),
            };
            self.directories.insert(path, real);
        }
        self.directories[path].as_deref()
    }

    /// A file's metadata, and its real path if that is shorter. `None` if there is no such file.
    pub fn look_at(&mut self, path: &'a str) -> Option<(Metadata, Option<PathBuf>)> {
        let named = std::fs::symlink_metadata(path).ok()?;
        if named.is_symlink() {
            let real = self.ask_system(path)?;
            return Some((real.metadata().ok()?, Some(real).filter(|real| real.as_os_str().len() < path.len())));
        }
        let (above, name) = path.rsplit_once('/').unwrap_or((".", path));
        let real = self.directory(above)?;
        let is_shorter = real.as_os_str().len() + 1 + name.len() < path.len();
        Some((named, is_shorter.then(|| real.join(name))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn it_agrees_with_the_system(paths in proptest::collection::vec("((d|long-link|\\.|\\.\\.|)/){0,4}(h|long-name)", 1..8)) {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path().canonicalize().unwrap().join("1/2/3/4");
            fs_err::create_dir_all(top.join("d")).unwrap();
            fs_err::write(top.join("d/h"), "").unwrap();
            std::os::unix::fs::symlink("d", top.join("long-link")).unwrap();
            std::os::unix::fs::symlink("d/h", top.join("long-name")).unwrap();
            let paths = Vec::from_iter(paths.iter().map(|path| format!("{}/{path}", top.display())));
            let mut real_paths = RealPaths::new(std::iter::empty());
            for path in &paths {
                let shorter = |real: PathBuf| Some(real).filter(|real| real.as_os_str().len() < path.len());
                let expected = std::fs::canonicalize(path).ok().map(shorter);
                assert_eq!(real_paths.look_at(path).map(|(_, real)| real), expected, "{path}");
            }
        }
    }
}
