//! A step's prefixes: follows paths through them as the kernel would, and keeps what is selected.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::contents::{Contents, Kind, LockedFile};

/// As in Linux.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    mount: usize,
    node: usize,
}

pub(super) struct Mounted {
    /// By their paths in the step's root.
    pub mounts: Vec<(String, Arc<Contents>)>,
    selected: BTreeSet<Place>,
}

impl Mounted {
    pub fn new(mounts: Vec<(String, Arc<Contents>)>) -> Self {
        Self { mounts, selected: BTreeSet::new() }
    }

    pub fn contents(&self, place: Place) -> &Arc<Contents> {
        &self.mounts[place.mount].1
    }

    pub fn kind(&self, place: Place) -> &Kind {
        &self.contents(place).nodes[place.node].kind
    }

    pub fn file(&self, place: Place) -> Option<&LockedFile> {
        if let Kind::File(file) = self.kind(place) { Some(file) } else { None }
    }

    pub fn is_directory(&self, place: Place) -> bool {
        matches!(self.kind(place), Kind::Directory(_))
    }

    pub fn parent(&self, place: Place) -> Option<Place> {
        Some(Place { node: self.contents(place).nodes[place.node].parent?, ..place })
    }

    pub fn name(&self, place: Place) -> &str {
        self.contents(place).nodes[place.node].path.rsplit('/').next().unwrap_or_default()
    }

    /// Links are not followed.
    pub fn directories_in(&self, place: Place) -> Vec<Place> {
        let Kind::Directory(entries) = self.kind(place) else { return Vec::new() };
        entries.values().map(|node| Place { node: *node, ..place }).filter(|one| self.is_directory(*one)).collect()
    }

    /// In the step's root, with no link on the way.
    pub fn path(&self, place: Place) -> String {
        let (top, contents) = &self.mounts[place.mount];
        format!("{top}/{}", contents.nodes[place.node].path).trim_end_matches('/').to_owned()
    }

    pub fn selected(&self) -> impl Iterator<Item = Place> {
        self.selected.iter().copied()
    }

    /// Whether a path that ends with `name` is not selected.
    pub fn holds_back(&self, name: &str) -> bool {
        let end = format!("/{name}");
        self.mounts.iter().enumerate().any(|(mount, (_, contents))| {
            let mut nodes = contents.nodes.iter().enumerate();
            nodes.any(|(node, one)| one.path.ends_with(&end) && !self.selected.contains(&Place { mount, node }))
        })
    }

    /// `passed` gets every directory and link on the way, and the end.
    fn walk(&self, mut at: Place, path: &str, passed: &mut Vec<Place>, links: &mut usize) -> Option<Place> {
        if path.starts_with('/') {
            return None;
        }
        for name in path.split('/').filter(|name| !["", "."].contains(name)) {
            let Kind::Directory(entries) = self.kind(at) else { return None };
            let next = if name == ".." { self.parent(at)? } else { Place { node: *entries.get(name)?, ..at } };
            passed.push(next);
            at = match self.kind(next) {
                Kind::Link(target) => {
                    *links = links.checked_sub(1)?;
                    self.walk(at, target, passed, links)?
                }
                _ => next,
            };
        }
        Some(at)
    }

    pub fn find(&self, directory: Place, path: &str) -> Option<Place> {
        self.walk(directory, path, &mut Vec::new(), &mut MOST_LINKS.clone())
    }

    /// Selects what `path` leads to, and all on the way.
    pub fn select(&mut self, directory: Place, path: &str) -> Option<Place> {
        let mut passed = Vec::new();
        let found = self.walk(directory, path, &mut passed, &mut MOST_LINKS.clone())?;
        self.selected.extend(passed);
        Some(found)
    }

    /// For a path in the step's root: its mount's top, and the rest.
    fn split<'a>(&self, path: &'a str) -> Option<(Place, &'a str)> {
        self.mounts.iter().enumerate().find_map(|(mount, (top, _))| {
            let rest = path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some((Place { mount, node: 0 }, rest.trim_start_matches('/')))
        })
    }

    pub fn find_path(&self, path: &str) -> Option<Place> {
        let (top, rest) = self.split(path)?;
        self.find(top, rest)
    }

    pub fn select_path(&mut self, path: &str) -> Option<Place> {
        let (top, rest) = self.split(path)?;
        self.selected.insert(top);
        self.select(top, rest)
    }

    /// Selects what an argument names, as in `-Itoolchain/include` or `-Wl,-rpath-link,libraries/x/lib`.
    pub fn select_named_in(&mut self, argument: &str) -> Vec<Place> {
        let mut paths = Vec::new();
        for part in argument.split([',', '=', ':', '"']) {
            paths.extend(self.mounts.iter().filter_map(|(top, _)| Some(&part[part.find(top)?..])));
        }
        paths.into_iter().filter_map(|path| self.select_path(path)).collect()
    }

    /// Selects the entries of one directory whose names pass.
    pub fn select_matching(&mut self, directory: Place, passes: impl Fn(&str) -> bool) -> Vec<Place> {
        let Kind::Directory(entries) = self.kind(directory) else { return Vec::new() };
        let names: Vec<String> = entries.keys().filter(|name| passes(name)).cloned().collect();
        names.iter().filter_map(|name| self.select(directory, name)).collect()
    }

    /// A directory stands for the files in it.
    pub fn select_files(&mut self, paths: &[String]) {
        for path in paths {
            if let Some(found) = self.select_path(path) {
                self.select_matching(found, |_| true);
            }
        }
    }

    /// Selects every directory, and every link to one.
    pub fn select_every_directory(&mut self) {
        for mount in 0..self.mounts.len() {
            let contents = self.mounts[mount].1.clone();
            for node in &contents.nodes {
                let top = Place { mount, node: 0 };
                if self.find(top, &node.path).is_some_and(|found| self.is_directory(found)) {
                    self.select(top, &node.path);
                }
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::{RelPath, files};
    use crate::store::{Entry, FileRef, Listing};

    /// Mounted at `top`. A text that starts with `->` makes a link.
    pub fn mounted(entries: &[(&str, &str)]) -> (tempfile::TempDir, Mounted) {
        let (folder, mut listing) = (tempfile::tempdir().unwrap(), Listing::new());
        for (path, text) in entries {
            let on_disk = folder.path().join(path);
            files::create_parent(&on_disk).unwrap();
            let entry = match text.strip_prefix("->") {
                Some(target) => std::os::unix::fs::symlink(target, on_disk).map(|()| Entry::Link(target.to_owned())),
                None => std::fs::write(&on_disk, text).map(|()| Entry::File(FileRef::of(&on_disk).unwrap())),
            };
            listing.insert(path.parse::<RelPath>().unwrap(), entry.unwrap());
        }
        let contents = Arc::new(Contents::new(folder.path(), listing));
        (folder, Mounted::new(vec![("top".to_owned(), contents)]))
    }

    pub fn selected_files(mounted: &Mounted) -> Vec<String> {
        mounted.selected().filter(|one| mounted.file(*one).is_some()).map(|one| mounted.path(one)).collect()
    }

    #[test]
    fn a_path_is_found_in_any_kind_of_argument() {
        let (_folder, mut mounted) = mounted(&[("a/x", ""), ("b/x", "")]);
        for argument in ["top/a", "-Itop/a", "-Wl,-rpath-link,top/b/../a", "-DX=\"top/a\"", "/proc/self/cwd/top/a/"] {
            assert_eq!(mounted.select_named_in(argument), [mounted.find_path("top/a").unwrap()], "{argument}");
        }
        assert!(["topmost/a", "top/c", "top/../top/a"].iter().all(|one| mounted.select_named_in(one).is_empty()));
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_path_leads_where_it_does_on_disk_and_in_its_selection(path in "((a|b|up|side|loop|\\.\\.|\\.)/){0,5}[xy]") {
            let entries =
                [("a/b/x", "1"), ("a/b/up", "->.."), ("a/x", "2"), ("a/y", "->b/x"), ("side", "->a/b"), ("loop", "->loop")];
            let (folder, mut whole) = mounted(&entries);
            let top = whole.find_path("top").unwrap();
            let found = whole.select(top, &path).map(|one| std::fs::read(&whole.file(one).unwrap().on_disk).unwrap());
            let real = folder.path().join(&path).canonicalize().ok().filter(|real| real.starts_with(folder.path()));
            prop_assert_eq!(&found, &real.map(|real| std::fs::read(real).unwrap()));

            let part = tempfile::tempdir().unwrap();
            std::fs::create_dir(part.path().join("top")).unwrap();
            for place in whole.selected() {
                let to = part.path().join(whole.path(place));
                match whole.kind(place) {
                    Kind::Directory(_) => std::fs::create_dir_all(to).unwrap(),
                    Kind::File(file) => drop(std::fs::copy(&file.on_disk, to).unwrap()),
                    Kind::Link(target) => std::os::unix::fs::symlink(target, to).unwrap(),
                }
            }
            prop_assert_eq!(found, std::fs::read(part.path().join("top").join(&path)).ok());
        }
    }
}
