//! Directory trees in the store. Their files are hard links into one pool, so toolchains share identical files.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{FileRef, Shelf, Store, Temp};
use crate::base::{Hashing, RelPath, Result, files, guard};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    File(FileRef),
    Link(String),
}

/// Next to a tree's `root`: the list of its files, and the boot id of the machine that wrote it.
pub(super) const LISTING: &str = "listing";
pub(super) const BOOT: &str = "boot";
pub(super) static THIS_BOOT: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default());

pub type Listing = BTreeMap<RelPath, Entry>;

pub struct TreeWriter<'a> {
    store: &'a Store,
    temp: Temp,
    root: PathBuf,
    folders: HashSet<RelPath>,
    pub listing: Listing,
}

impl Store {
    /// The root of a finished tree. One that was modified or partly written is removed, to be rebuilt.
    pub fn tree(&self, name: impl ToString) -> Result<Option<PathBuf>> {
        let tree = self.path(Shelf::Trees, name);
        let mut checked = guard(&self.checked);
        if !self.claim(&tree) || !checked.contains(&tree) && !self.check_tree(&tree)? {
            return Ok(None);
        }
        checked.insert(tree.clone());
        Ok(Some(tree.join("root")))
    }

    pub fn listing(&self, root: &Path) -> Result<Listing> {
        let damaged = || failed!("{} is damaged", root.display()).help("run `cudabuild store verify --repair`");
        Self::peek(&root.with_file_name(LISTING))?.ok_or_else(damaged)
    }

    /// Where the pool keeps a file of the trees that steps read.
    pub(super) fn pool_path(&self, file: &FileRef) -> PathBuf {
        self.path(Shelf::Files, format!("{}{}", file.digest, if file.executable { "x" } else { "" }))
    }

    pub fn new_tree(&self) -> Result<TreeWriter<'_>> {
        let temp = self.temp();
        let root = temp.join("root");
        fs_err::create_dir_all(&root)?;
        Ok(TreeWriter { store: self, temp, root, folders: HashSet::new(), listing: Listing::new() })
    }
}

impl TreeWriter<'_> {
    /// Makes room for an entry. A later entry replaces an earlier one.
    fn place(&mut self, path: &RelPath) -> Result<PathBuf> {
        if self.folders.insert(path.parent()) {
            fs_err::create_dir_all(self.root.join(path.parent()))?;
        }
        let place = self.root.join(path);
        if self.listing.remove(path).is_some() {
            files::remove(&place)?;
        }
        Ok(place)
    }

    pub fn add_file(&mut self, path: &RelPath, mut content: impl Read, executable: bool) -> Result<FileRef> {
        let place = self.place(path)?;
        let mut writer = io::BufWriter::with_capacity(1 << 17, Hashing::new(fs_err::File::create(&place)?));
        let size = io::copy(&mut content, &mut writer)?;
        let (digest, written) = writer.into_inner().map_err(io::IntoInnerError::into_error)?.finish();
        written.set_modified(files::fixed_time(0))?;
        files::set_mode(&place, if executable { 0o555 } else { 0o444 })?;
        let file = FileRef { digest, size, executable, private: false };
        let pooled = self.store.pool_path(&file);
        if std::fs::hard_link(&place, &pooled).is_err() {
            let link = self.store.temp();
            // The pooled copy is checked, so that damage cannot spread to a fresh download.
            if crate::base::Digest::of_file(&pooled).is_ok_and(|found| found == digest)
                && std::fs::hard_link(&pooled, &*link).is_ok()
            {
                fs_err::rename(&*link, &place)?;
            }
        }
        self.listing.insert(path.clone(), Entry::File(file));
        Ok(file)
    }

    /// Adds a file that another tree already holds at `from`.
    pub fn share_file(&mut self, path: &RelPath, from: &Path, file: FileRef) -> Result<()> {
        files::link_or_copy(from, &self.place(path)?)?;
        self.listing.insert(path.clone(), Entry::File(file));
        Ok(())
    }

    pub fn add_link(&mut self, path: &RelPath, target: &str) -> Result<()> {
        path.parent()
            .join(target)
            .map_err(|_| failed!("the link `{path}` points out of its directory, to `{target}`"))?;
        self.place(path)?;
        self.listing.insert(path.clone(), Entry::Link(target.to_owned()));
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Symbolic links are created last, so that nothing is ever written through one.
    pub fn finish(mut self, name: impl ToString) -> Result<PathBuf> {
        self.listing.retain(|path, entry| matches!(entry, Entry::File(_)) || !self.root.join(path).is_dir());
        let links = || {
            self.listing
                .iter()
                .filter_map(|(path, entry)| if let Entry::Link(to) = entry { Some((path, to)) } else { None })
        };
        for (path, target) in links() {
            fs_err::os::unix::fs::symlink(target, self.root.join(path))?;
        }
        if let Some((path, _)) = links().find(|(path, _)| !stays_inside(&self.listing, path)) {
            return Err(failed!("the link `{path}` points out of its directory"));
        }
        self.store.save(&self.temp.join(LISTING), &self.listing)?;
        fs_err::write(self.temp.join(BOOT), &*THIS_BOOT)?;
        let tree = self.store.path(Shelf::Trees, name);
        match fs_err::rename(&*self.temp, &tree) {
            Ok(()) => drop(guard(&self.store.checked).insert(tree.clone())),
            Err(error) if !self.store.claim(&tree) => return Err(error.into()),
            Err(_) => {}
        }
        Ok(tree.join("root"))
    }
}

/// Follows a chain of links as the kernel would. A loop goes nowhere, and so stays inside.
fn stays_inside(listing: &Listing, path: &RelPath) -> bool {
    let mut pending: Vec<&str> = path.as_str().split('/').rev().collect();
    let mut reached = RelPath::default();
    for _ in 0..4096 {
        let Some(part) = pending.pop() else { break };
        let Ok(next) = reached.join(part) else { return false };
        match listing.get(&next) {
            Some(Entry::Link(target)) => pending.extend(target.split('/').rev()),
            _ => reached = next,
        }
    }
    true
}
