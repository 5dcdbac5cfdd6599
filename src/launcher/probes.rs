//! Which of a thousand names find a file in a directory, in far fewer system calls than that.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::includes::join;

/// A directory of more bytes than this takes longer to list than its names take to try.
const LARGE: i64 = 32 << 10;

/// A file's device and number.
pub type Inode = (u64, u64);

pub fn inode(path: impl AsRef<Path>) -> Option<Inode> {
    path.as_ref().metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// gcc passes over a directory, unless it may hold precompiled headers. It fails on a name that it cannot look up.
pub fn find(directory: impl AsFd, name: &str) -> Option<Inode> {
    let found = match rustix::fs::statat(directory, name, AtFlags::empty()) {
        Err(Errno::LOOP | Errno::ACCESS) => return Some((0, 0)),
        found => found.ok()?,
    };
    let counts = FileType::from_raw_mode(found.st_mode) != FileType::Directory || name.ends_with(".gch");
    counts.then_some((found.st_dev, found.st_ino))
}

pub struct Names<'a> {
    /// By their first part in lower case, as a file system may ignore case.
    by_start: HashMap<String, Vec<&'a str>>,
    /// Those that a listing cannot rule out.
    others: Vec<&'a str>,
    /// Files that have just been looked at, by their paths.
    seen: HashMap<&'a str, Inode>,
}

impl<'a> Names<'a> {
    pub fn new(all: &'a BTreeSet<String>) -> Self {
        let mut names = Self { by_start: HashMap::new(), others: Vec::new(), seen: HashMap::new() };
        for name in all {
            match name.split('/').next().unwrap_or_default() {
                start if ["", ".", ".."].contains(&start) || !start.is_ascii() => names.others.push(name),
                start => names.by_start.entry(start.to_ascii_lowercase()).or_default().push(name),
            }
        }
        names
    }

    pub fn having_seen(self, seen: HashMap<&'a str, Inode>) -> Self {
        Self { seen, ..self }
    }

    /// `None` if the directory cannot be listed.
    fn listed_in(&self, directory: &str) -> Option<Vec<&'a str>> {
        let mut listed = self.others.clone();
        for entry in std::fs::read_dir(directory).ok()? {
            let start = entry.ok()?.file_name().to_string_lossy().to_ascii_lowercase();
            listed.extend(self.by_start.get(&start).into_iter().flatten());
        }
        Some(listed)
    }

    /// In order.
    pub fn present_in(&self, directory: &str) -> Vec<(&'a str, Inode)> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(opened) = rustix::fs::open(directory, flags, Mode::empty()) else { return Vec::new() };
        let is_small = rustix::fs::fstat(&opened).is_ok_and(|found| found.st_size <= LARGE);
        let every_name = || self.by_start.values().flatten().chain(&self.others).copied().collect();
        let mut names: Vec<&str> = is_small.then(|| self.listed_in(directory)).flatten().unwrap_or_else(every_name);
        names.sort_unstable();
        names.dedup();
        let mut path = join(directory, "");
        let start = path.len();
        let mut inode_of = |name: &str| {
            path.replace_range(start.., name);
            self.seen.get(if name.starts_with('/') { name } else { &path }).copied().or_else(|| find(&opened, name))
        };
        names.into_iter().filter_map(|name| Some((name, inode_of(name)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;

    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn it_agrees_with_trying_each_name(
            files in btree_set("([dD]/){0,2}[aAé]", 0..6),
            names in btree_set("((d|D|\\.|\\.\\.)/){0,2}[aAéd]", 0..12),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let top = folder.path().join("1/2");
            for file in files.iter().map(String::as_str).chain(["other"]) {
                fs_err::create_dir_all(top.join(file).parent().unwrap()).unwrap();
                fs_err::write(top.join(file), "").unwrap();
            }
            let expected = Vec::from_iter(names.iter().filter(|name| top.join(name).is_file()));
            let found = Names::new(&names).present_in(top.to_str().unwrap());
            assert_eq!(Vec::from_iter(found.iter().map(|(name, _)| name)), expected);
            let paths = Vec::from_iter(files.iter().map(|file| join(top.to_str().unwrap(), file)));
            let seen = paths.iter().map(|path| (path.as_str(), find(rustix::fs::CWD, path).unwrap())).collect();
            assert_eq!(Names::new(&names).having_seen(seen).present_in(top.to_str().unwrap()), found);
        }
    }
}
