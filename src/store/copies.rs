//! Copies of package files that users can write to: those in results, and under `develop`.
//!
//! A read-only mode does not stop root, so these never share an inode with a file that a step reads. Those inside the
//! store share inodes with each other, through a second pool. Those outside it share none.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::trees::{BOOT, LISTING, THIS_BOOT};
use super::{Entry, FileRef, Listing, Store};
use crate::base::{RelPath, Result, files, os, ui};

/// A marker file next to the `root` of a tree whose files are copies.
const COPIED: &str = "copied";

/// A file of a tree, with any links to it followed.
#[derive(Clone)]
pub struct Packaged {
    pub path: PathBuf,
    pub file: FileRef,
}

impl Packaged {
    /// `None` if `path` leads to no file of the tree at `root`.
    pub fn find(root: &Path, listing: &Listing, path: &Path) -> Option<Self> {
        let path = root.join(path).canonicalize().ok()?;
        let within: RelPath = path.strip_prefix(root.canonicalize().ok()?).ok()?.to_str()?.parse().ok()?;
        match listing.get(&within)? {
            Entry::File(file) => Some(Self { path, file: *file }),
            Entry::Link(_) => None,
        }
    }
}

/// Every package file has one fixed modification time, which any write changes.
pub fn is_untouched(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.modified().is_ok_and(|time| time == files::fixed_time(0))
}

fn is_as_packaged(path: &Path, file: &FileRef) -> bool {
    let mode = if file.executable { 0o555 } else { 0o444 };
    std::fs::symlink_metadata(path).is_ok_and(|found| {
        is_untouched(&found) && found.len() == file.size && os::mode(&found).is_none_or(|has| has == mode)
    })
}

impl Store {
    pub(super) fn copy_path(&self, file: &FileRef) -> PathBuf {
        self.pool_path(file).with_extension("copy")
    }

    /// Whether a copy at `place` shares its inode only where it may. `metadata` is its own.
    pub fn is_sound_copy(&self, place: &Path, metadata: &Metadata) -> bool {
        is_untouched(metadata) && (place.starts_with(&self.root) || os::link_count(place).is_ok_and(|links| links == 1))
    }

    /// Inside the store, makes `to` a hard link to the pool's copy of a file. Elsewhere it is a file of its own, which
    /// the kernel clones where the file system can.
    pub fn copy_out(&self, from: &Packaged, to: &Path) -> Result<()> {
        let (pooled, is_inside) = (self.copy_path(&from.file), to.starts_with(&self.root));
        if is_inside && is_as_packaged(&pooled, &from.file) && std::fs::hard_link(&pooled, to).is_ok() {
            return Ok(());
        }
        if from.file.size > 100 << 20 {
            let name = from.path.file_name().unwrap_or_default();
            ui::status("Copying", format!("{} ({})", name.display(), ui::size(from.file.size)));
        }
        fs_err::copy(&from.path, to)?;
        os::set_modified(to, fs_err::metadata(&from.path)?.modified()?)?;
        let link = self.temp();
        if is_inside && is_as_packaged(to, &from.file) && std::fs::hard_link(to, &*link).is_ok() {
            // Windows keeps a file that a program has loaded. The pool then serves less, and no more.
            let _ = os::rename(&*link, pooled);
        }
        Ok(())
    }

    /// Turns a tree's files into copies, one by one, so that programs may go on using it.
    pub fn copy_tree(&self, root: &Path) -> Result<()> {
        ui::status("Copying", "the toolchain for `develop`");
        for (path, entry) in self.listing(root)? {
            let Entry::File(file) = entry else { continue };
            let temp = self.temp();
            let path = root.join(path);
            self.copy_out(&Packaged { path: path.clone(), file }, &temp)?;
            os::rename(&*temp, path)?;
        }
        self.write(&root.with_file_name(BOOT), &THIS_BOOT)?;
        self.write(&root.with_file_name(COPIED), b"")?;
        // Its directories have changed, and `check_tree` compares their times with the listing's.
        self.claim(&root.with_file_name(LISTING));
        Ok(())
    }

    pub fn is_copied(&self, root: &Path) -> bool {
        root.with_file_name(COPIED).exists()
    }
}
