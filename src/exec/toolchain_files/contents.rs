//! A locked prefix as a tree in memory, with what has been learnt of its files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use crate::base::Result;
use crate::compiler::gcc::SearchPaths;
use crate::includes::Directives;
use crate::inspect::Linkage;
use crate::store::{Entry, FileRef, Listing};

/// A linker script that stands for a library is a few lines.
const LARGEST_SCRIPT: u64 = 64 << 10;

pub enum Kind {
    Directory(BTreeMap<String, usize>),
    File(Box<LockedFile>),
    Link(String),
}

pub struct LockedFile {
    pub file: FileRef,
    pub on_disk: PathBuf,
    directives: OnceLock<Result<Directives>>,
    mentioned: OnceLock<Result<HashSet<String>>>,
    needed: OnceLock<Result<Vec<String>>>,
}

pub(super) struct Node {
    pub path: String,
    pub parent: Option<usize>,
    pub kind: Kind,
}

pub struct Contents {
    pub(super) root: PathBuf,
    /// The root comes first.
    pub(super) nodes: Vec<Node>,
    /// By the driver's path.
    pub(super) compilers: Mutex<HashMap<String, Arc<SearchPaths>>>,
}

impl LockedFile {
    pub(super) fn directives(&self) -> Result<&Directives> {
        let scan = || Ok(Directives::scan(&fs_err::read(&self.on_disk)?, true));
        self.directives.get_or_init(scan).as_ref().map_err(Clone::clone)
    }

    /// The words in its directives that may be a header's file name.
    pub(super) fn mentioned_headers(&self) -> Result<&HashSet<String>> {
        let scan = || {
            let text = String::from_utf8_lossy(&fs_err::read(&self.on_disk)?).replace("\\\n", "");
            let lines = text.lines().filter(|line| line.trim_start().starts_with('#'));
            let words = lines.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && !"_.-".contains(c)));
            Ok(words.filter(|word| word.trim_matches('.').contains('.')).map(str::to_owned).collect())
        };
        self.mentioned.get_or_init(scan).as_ref().map_err(Clone::clone)
    }

    /// The libraries that it loads. Empty unless it is a program or a shared library.
    pub(super) fn needed(&self) -> Result<&[String]> {
        let read = || Ok(Linkage::read(&self.on_disk)?.map(|linkage| linkage.needed).unwrap_or_default());
        self.needed.get_or_init(read).as_deref().map_err(Clone::clone)
    }

    /// Empty unless it may be a linker script.
    pub(super) fn script(&self) -> Result<String> {
        let mut bytes = Vec::new();
        fs_err::File::open(&self.on_disk)?.take(LARGEST_SCRIPT).read_to_end(&mut bytes)?;
        let is_binary = bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"!<arch>");
        Ok(if is_binary { String::new() } else { String::from_utf8_lossy(&bytes).into_owned() })
    }
}

impl Contents {
    pub fn new(root: &Path, listing: Listing) -> Self {
        let top = Node { path: String::new(), parent: None, kind: Kind::Directory(BTreeMap::new()) };
        let mut contents = Self { root: root.to_owned(), nodes: vec![top], compilers: Mutex::default() };
        for (path, entry) in listing {
            let ends = path.as_str().match_indices('/').map(|(at, _)| at).chain([path.as_str().len()]);
            let node = ends.fold(0, |parent, end| contents.child(parent, &path.as_str()[..end]));
            contents.nodes[node].kind = match entry {
                Entry::Link(target) => Kind::Link(target),
                Entry::File(file) => {
                    let (directives, mentioned, needed) = Default::default();
                    Kind::File(LockedFile { file, on_disk: root.join(&path), directives, mentioned, needed }.into())
                }
            };
        }
        contents
    }

    /// The node at `path`, which is in `parent`. A new one is a directory.
    fn child(&mut self, parent: usize, path: &str) -> usize {
        let next = self.nodes.len();
        let name = path.rsplit('/').next().unwrap_or_default();
        let node = match &mut self.nodes[parent].kind {
            Kind::Directory(entries) => *entries.entry(name.to_owned()).or_insert(next),
            // The file was written through a link, and lies under another path than its listing says.
            _ => next,
        };
        if node == next {
            self.nodes.push(Node {
                path: path.to_owned(),
                parent: Some(parent),
                kind: Kind::Directory(BTreeMap::new()),
            });
        }
        node
    }
}
