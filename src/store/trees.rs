//! Directory trees in the store. Their files are hard links into one pool, so toolchains share identical files.

mod windows;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::listing::{Entry, Listing, follow};
use super::windows_names::{Names, nameless_path};
use super::{FileRef, Shelf, Store, Temp};
use crate::base::{Digest, Hashing, RelPath, Result, files, guard, os};

/// Next to a tree's `root`: the list of its files, and the boot id of the machine that wrote it.
pub(super) const LISTING: &str = "listing";
pub(super) const BOOT: &str = "boot";
pub(super) static THIS_BOOT: LazyLock<Vec<u8>> = LazyLock::new(os::boot_id);

pub struct TreeWriter<'a> {
    store: &'a Store,
    temp: Temp,
    root: PathBuf,
    folders: HashSet<PathBuf>,
    /// Only on Windows.
    names: Option<Names>,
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
        let names = os::IS_WINDOWS.then(Names::default);
        Ok(TreeWriter { store: self, temp, root, folders: HashSet::new(), names, listing: Listing::new() })
    }
}

impl TreeWriter<'_> {
    /// Where the content of an entry is.
    pub fn path_of(&mut self, path: &RelPath) -> PathBuf {
        match self.names.as_mut().map(|names| names.on_disk(path)) {
            None => self.root.join(path),
            Some(Some(name)) => self.root.join(name),
            Some(None) => nameless_path(&self.root, path),
        }
    }

    /// Makes room for an entry. A later entry replaces an earlier one.
    fn place(&mut self, path: &RelPath) -> Result<PathBuf> {
        let place = self.path_of(path);
        if let Some(folder) = place.parent().filter(|folder| !self.folders.contains(*folder)) {
            fs_err::create_dir_all(folder)?;
            self.folders.insert(folder.to_owned());
        }
        if self.listing.remove(path).is_some() {
            files::remove(&place)?;
        }
        Ok(place)
    }

    pub fn add_file(&mut self, path: &RelPath, mut content: impl Read, executable: bool) -> Result<FileRef> {
        let place = self.place(path)?;
        let mut writer = io::BufWriter::with_capacity(1 << 17, Hashing::new(fs_err::File::create_new(&place)?));
        let size = io::copy(&mut content, &mut writer)?;
        let (digest, written) = writer.into_inner().map_err(io::IntoInnerError::into_error)?.finish();
        written.set_modified(files::fixed_time(0))?;
        drop(written);
        files::set_mode(&place, if executable { 0o555 } else { 0o444 })?;
        let file = FileRef { digest, size, executable, private: false };
        let pooled = self.store.pool_path(&file);
        if std::fs::hard_link(&place, &pooled).is_err() {
            let link = self.store.temp();
            // The pooled copy is checked, so that damage cannot spread to a fresh download.
            if Digest::of_file(&pooled).is_ok_and(|found| found == digest)
                && std::fs::hard_link(&pooled, &*link).is_ok()
            {
                os::rename(&*link, &place)?;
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

    fn links(&self) -> impl Iterator<Item = (&RelPath, &String)> {
        self.listing
            .iter()
            .filter_map(|(path, entry)| if let Entry::Link(to) = entry { Some((path, to)) } else { None })
    }

    /// Symbolic links are created last, so that nothing is ever written through one.
    fn create_links(&mut self) -> Result<()> {
        self.listing.retain(|path, entry| matches!(entry, Entry::File(_)) || !self.root.join(path).is_dir());
        Ok(self.links().try_for_each(|(path, target)| os::symlink(target, self.root.join(path)))?)
    }

    pub fn finish(mut self, name: impl ToString) -> Result<PathBuf> {
        if self.names.is_none() {
            self.create_links()?;
        }
        if let Some((path, _)) = self.links().find(|(path, _)| follow(&self.listing, path).is_none()) {
            return Err(failed!("the link `{path}` points out of its directory"));
        }
        if self.names.is_some() {
            self.adapt_to_windows()?;
        }
        self.store.save(&self.temp.join(LISTING), &self.listing)?;
        fs_err::write(self.temp.join(BOOT), &*THIS_BOOT)?;
        super::access::share_all(&self.temp);
        let tree = self.store.path(Shelf::Trees, name);
        match os::rename(&*self.temp, &tree) {
            Ok(()) => drop(guard(&self.store.checked).insert(tree.clone())),
            Err(error) if !self.store.claim(&tree) => return Err(error.into()),
            Err(_) => {}
        }
        Ok(tree.join("root"))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_shared_and_its_files_stay_read_only() {
        let top = tempfile::tempdir().unwrap();
        os::set_mode(top.path(), 0o2770).unwrap();
        let store = Store::open(top.path()).unwrap();
        let mut tree = store.new_tree().unwrap();
        tree.add_file(&"include/a.h".parse().unwrap(), &b""[..], false).unwrap();
        let root = tree.finish("tree").unwrap();
        let groups = ["..", "../listing", "", "include", "include/a.h"]
            .map(|path| os::mode_and_group(&root.join(path).metadata().unwrap()).unwrap().0 & 0o2070);
        assert_eq!(groups, [0o2070, 0o060, 0o2070, 0o2070, 0o040]);
    }
}
