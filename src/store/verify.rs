//! Verifies store entries against their digests: all of them on request, and a tree before it is used.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::blobs::expand;
use super::trees::{BOOT, LISTING, THIS_BOOT};
use super::{Entry, Listing, Shelf, Store, found, is_untouched};
use crate::base::{Digest, Error, RelPath, Result, files, os, ui};

/// Digests by inode, as trees share most of their files.
type Seen = HashMap<u64, Option<Digest>>;

fn digest_of(path: &Path, seen: &mut Seen) -> Result<Option<Digest>> {
    let Some(metadata) = std::fs::symlink_metadata(path).ok().filter(|found| found.is_file()) else { return Ok(None) };
    let Some(inode) = found(path, os::inode(path, &metadata))? else { return Ok(None) };
    if let Some(known) = seen.get(&inode) {
        return Ok(*known);
    }
    let digest = found(path, File::open(path).and_then(Digest::of_reader))?;
    seen.insert(inode, digest);
    Ok(digest)
}

/// Checks only modification times: no file was written to, and no directory changed after the listing was made.
fn looks_unchanged(tree: &Path) -> bool {
    fn is_unchanged(folder: &Path, sealed: std::time::SystemTime) -> std::io::Result<bool> {
        if std::fs::symlink_metadata(folder)?.modified()? > sealed {
            return Ok(false);
        }
        for entry in std::fs::read_dir(folder)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            if kind.is_dir() && !is_unchanged(&entry.path(), sealed)?
                || kind.is_file() && !is_untouched(&entry.metadata()?)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
    let sealed = std::fs::metadata(tree.join(LISTING)).and_then(|listing| listing.modified());
    sealed.and_then(|sealed| is_unchanged(&tree.join("root"), sealed)).unwrap_or(false)
}

fn cannot_remove(damaged: &Path) -> Error {
    failed!("{} is damaged, and cannot be removed", damaged.display())
        .help("close the programs that use its files, check that you may write there, and try again")
}

impl Store {
    /// The first path at which a tree differs from its listing.
    fn damage(&self, tree: &Path, seen: &mut Seen) -> Result<Option<PathBuf>> {
        let root = tree.join("root");
        let mut damage = None;
        let Some(listing) = Self::peek::<Listing>(&tree.join(LISTING))? else { return Ok(Some(tree.join(LISTING))) };
        for (path, entry) in &listing {
            let path = root.join(path);
            let is_intact = match entry {
                Entry::File(file) => {
                    let has_mode = |found| os::mode(&found).is_none_or(|mode| (mode & 0o100 != 0) == file.executable);
                    digest_of(&path, seen)? == Some(file.digest) && path.metadata().is_ok_and(has_mode)
                }
                Entry::Link(target) => std::fs::read_link(&path).is_ok_and(|found| found == Path::new(target)),
            };
            if !is_intact {
                damage = damage.or(Some(path));
            }
        }
        let is_listed = |path: &Path| {
            let within = path.strip_prefix(&root).ok().and_then(RelPath::of);
            within.is_some_and(|within| listing.contains_key(&within))
        };
        let mut present = walkdir::WalkDir::new(&root).into_iter().flatten();
        let stray = present.find(|entry| !entry.file_type().is_dir() && !is_listed(entry.path()));
        let damage = damage.or(stray.map(walkdir::DirEntry::into_path));
        Ok(if damage.is_none() && !root.is_dir() { Some(root) } else { damage })
    }

    /// Whether a tree may be used. If not, it is removed.
    ///
    /// Calling `fsync` on a gigabyte of small files would slow every first build. Instead a tree is hashed once after a
    /// reboot, as a power cut may have truncated its files, and whenever its times show that something wrote there.
    pub(super) fn check_tree(&self, tree: &Path) -> Result<bool> {
        let inode = || os::inode(tree, &std::fs::metadata(tree)?);
        let Ok(before) = inode() else { return Ok(false) };
        let root = tree.join("root");
        let has_restarted = std::fs::read(tree.join(BOOT)).is_ok_and(|then| then != *THIS_BOOT);
        if !has_restarted && looks_unchanged(tree) {
            return Ok(true);
        }
        let listing = Self::peek::<Listing>(&tree.join(LISTING))?;
        let is_copied = self.is_copied(&root);
        let is_there = |path| root.join(path).symlink_metadata().is_ok();
        // No step reads a tree of copies, so what a user wrote there is left alone.
        if !has_restarted && is_copied && listing.as_ref().is_some_and(|all| all.keys().all(is_there)) {
            return Ok(true);
        }
        let listing = listing.unwrap_or_default();
        let files = listing.iter().filter_map(|(path, entry)| match entry {
            Entry::File(file) => Some((root.join(path), file)),
            Entry::Link(_) => None,
        });
        let mut seen = Seen::new();
        let Some(damaged) = self.damage(tree, &mut seen)? else {
            // A failure here only means that the tree is hashed again.
            for (path, _) in files {
                let _ = os::set_modified(&path, files::fixed_time(0));
            }
            let _ = std::fs::remove_file(tree.join(BOOT));
            self.claim(&tree.join(LISTING));
            return Ok(true);
        };
        for (path, file) in files {
            if digest_of(&path, &mut seen)? != Some(file.digest) {
                files::remove(&if is_copied { self.copy_path(file) } else { self.pool_path(file) })?;
            }
        }
        ui::warn(failed!("{} was changed or lost, so that part of the store is rebuilt", damaged.display()));
        // Another process may have put a new tree there by now.
        let is_still_there = || inode().is_ok_and(|now| now == before);
        if !self.discard_if(tree, is_still_there) && is_still_there() {
            return Err(cannot_remove(tree));
        }
        Ok(false)
    }

    fn is_intact(&self, shelf: Shelf, path: &Path, seen: &mut Seen) -> Result<bool> {
        if shelf == Shelf::Trees {
            return Ok(self.damage(path, seen)?.is_none());
        }
        let named = path.file_name().and_then(|name| name.to_str()?.get(..64)?.parse::<Digest>().ok());
        let Some(digest) = named else { return Ok(false) };
        Ok(match shelf {
            Shelf::Blobs => match found(path, File::open(path))? {
                Some(blob) => expand(blob, digest, u64::MAX, std::io::sink())?.is_some(),
                None => false,
            },
            Shelf::Files => digest_of(path, seen)? == Some(digest),
            _ => Self::peek::<serde::de::IgnoredAny>(path)?.is_some(),
        })
    }

    /// Returns how many entries were checked, and the damaged ones. Removing those is all the repair that is
    /// needed, as the next build makes or fetches them again.
    pub fn verify(&self, repair: bool) -> Result<(usize, Vec<PathBuf>)> {
        let mut seen = Seen::new();
        let mut checked = 0;
        let mut damaged = Vec::new();
        for shelf in [Shelf::Blobs, Shelf::Records, Shelf::Reads, Shelf::Trees, Shelf::Files] {
            for path in self.entries(shelf)? {
                checked += 1;
                if !self.is_intact(shelf, &path, &mut seen)? && path.exists() {
                    damaged.push(path);
                }
            }
        }
        if repair {
            super::access::share_all(&self.root);
            let kept: Vec<_> = damaged.iter().filter(|path| !self.discard_if(path, || true) && path.exists()).collect();
            if let Some(path) = kept.first() {
                return Err(cannot_remove(path));
            }
        }
        Ok((checked, damaged))
    }
}
