//! `store gc`. Using an entry updates its modification time, and entries used since the oldest running build
//! started are never removed.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::trees::LISTING;
use super::{Entry, Held, Listing, Shelf, Store, found};
use crate::base::{Digest, Result, files, os};

/// The directory of the caches that pip and uv have in a narrowed build.
pub const NARROWED_WHEELS: &str = "narrowed-wheels";
/// How long a collection with no limits keeps a compile entry after its last use.
const RECENT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Default)]
pub struct Limits {
    pub max_size: Option<u64>,
    pub older_than: Option<Duration>,
}

impl Limits {
    pub fn is_empty(&self) -> bool {
        self.max_size.is_none() && self.older_than.is_none()
    }

    pub fn is_exceeded(&self, last_used: SystemTime, total: u64) -> bool {
        let is_old = |age| last_used.elapsed().is_ok_and(|elapsed| elapsed >= age);
        self.older_than.is_some_and(is_old) || self.max_size.is_some_and(|most| total > most)
    }
}

/// A file of a pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pooled {
    digest: Digest,
    is_copy: bool,
    pub size: u64,
}

pub struct Item {
    pub shelf: Shelf,
    pub path: PathBuf,
    used: SystemTime,
    pub size: u64,
    /// A tree's files. Each is freed with the last tree that has it.
    pooled: Vec<Pooled>,
}

#[derive(Default, Serialize)]
pub struct Collected {
    pub removed: usize,
    pub freed: u64,
    pub size: u64,
}

fn modified(path: &Path) -> Option<SystemTime> {
    std::fs::symlink_metadata(path).ok()?.modified().ok()
}

/// The reference count of each pooled file.
pub fn pool(items: &[Item]) -> HashMap<Pooled, usize> {
    let mut pool = HashMap::new();
    for file in items.iter().flat_map(|item| &item.pooled) {
        *pool.entry(*file).or_default() += 1;
    }
    pool
}

impl Store {
    pub fn entries(&self, shelf: Shelf) -> Result<Vec<PathBuf>> {
        let folder = self.shelf(shelf);
        Ok(found(&folder, std::fs::read_dir(&folder))?
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect())
    }

    pub(super) fn last_used(&self, entry: &Path) -> Option<SystemTime> {
        Some(modified(entry)?).max(modified(&self.use_path(entry)))
    }

    fn item(&self, shelf: Shelf, path: PathBuf) -> Result<Option<Item>> {
        let Ok(metadata) = path.symlink_metadata() else { return Ok(None) };
        let size = if metadata.is_file() {
            os::disk_size(&metadata)
        } else {
            let walk = walkdir::WalkDir::new(&path).max_depth(if shelf == Shelf::Trees { 1 } else { usize::MAX });
            let files = walk.into_iter().filter_map(|entry| entry.ok()?.path().symlink_metadata().ok());
            files.filter(|file| file.is_file()).map(|file| os::disk_size(&file)).sum()
        };
        let mut pooled = Vec::new();
        if shelf == Shelf::Trees {
            let is_copy = self.is_copied(&path.join("root"));
            for entry in Self::peek::<Listing>(&path.join(LISTING))?.unwrap_or_default().into_values() {
                if let Entry::File(file) = entry {
                    pooled.push(Pooled { digest: file.digest, is_copy, size: file.size });
                }
            }
        }
        Ok(self.last_used(&path).map(|used| Item { shelf, used, size, pooled, path }))
    }

    /// Least recently used first.
    pub fn items(&self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for shelf in
            [Shelf::Records, Shelf::Reads, Shelf::Blobs, Shelf::Trees, Shelf::Downloads, Shelf::Index, Shelf::Projects]
        {
            for path in self.entries(shelf)? {
                items.extend(self.item(shelf, path)?);
            }
        }
        items.sort_unstable_by_key(|item| item.used);
        Ok(items)
    }

    /// With no limit, removes everything that no result and no running command needs, less recent compile entries.
    pub fn collect(&self, limits: &Limits) -> Result<Collected> {
        if !limits.is_empty() {
            return self.collect_where(false, |item, size| limits.is_exceeded(item.used, size));
        }
        let is_old = |item: &Item| item.used.elapsed().is_ok_and(|age| age > RECENT);
        self.collect_where(true, |item, _| !item.shelf.has_compile_entry(&item.path) || is_old(item))
    }

    /// Removes the recent compile entries too, and the installers' caches.
    pub fn collect_all(&self) -> Result<Collected> {
        files::remove(&self.root().join(NARROWED_WHEELS))?;
        self.collect_where(true, |_, _| true)
    }

    /// `should_go` gets the store's size so far. `is_deep` spares what makes a result's rebuild incremental.
    fn collect_where(&self, is_deep: bool, should_go: impl Fn(&Item, u64) -> bool) -> Result<Collected> {
        let starts = self
            .sweep_scratch()
            .into_iter()
            .filter_map(|scratch| modified(&self.shelf(Shelf::Locks).join(scratch.file_name()?)));
        // Taken before the roots are read, so that a build that ends in between is covered by one or the other.
        let oldest_build = starts.min().unwrap_or_else(SystemTime::now);
        self.clear_runs("")?;
        let held = self.rooted(is_deep)?;
        let items = self.items()?;
        let mut pool = pool(&items);
        let size = items.iter().map(|item| item.size).chain(pool.keys().map(|file| file.size)).sum();
        let mut done = Collected { size, ..Collected::default() };
        for item in items.iter().filter(|item| !held.contains(&item.path)) {
            if !should_go(item, done.size) || !self.discard_unused(item, oldest_build)? {
                continue;
            }
            let mut freed = item.size;
            for file in &item.pooled {
                let holders = pool.entry(*file).or_insert(1);
                *holders -= 1;
                if *holders == 0 {
                    freed += file.size;
                }
            }
            done.removed += 1;
            done.freed += freed;
            done.size -= freed;
        }
        self.sweep_leftovers(&items, oldest_build)?;
        Ok(done)
    }

    fn discard_unused(&self, item: &Item, since: SystemTime) -> Result<bool> {
        let _no_lease = match item.shelf {
            Shelf::Trees => match self.unless_leased(&item.path)? {
                None => return Ok(false),
                held => held,
            },
            _ => None,
        };
        Ok(self.discard_if(&item.path, || self.last_used(&item.path).is_some_and(|used| used < since)))
    }

    /// Removes orphaned pool files, use markers and lock files.
    fn sweep_leftovers(&self, items: &[Item], oldest_build: SystemTime) -> Result<()> {
        for file in self.entries(Shelf::Files)? {
            if os::link_count(&file).is_ok_and(|count| count == 1) {
                // One that is in use waits for the next collection.
                let _ = std::fs::remove_file(&file);
            }
        }
        let mut uses: HashSet<PathBuf> = self.entries(Shelf::Uses)?.into_iter().collect();
        if !uses.is_empty() {
            for item in items.iter().filter(|item| item.path.exists()) {
                uses.remove(&self.use_path(&item.path));
            }
        }
        for note in uses {
            self.discard_if(&note, || modified(&note).is_some_and(|used| used < oldest_build));
        }
        self.sweep_locks()
    }

    pub(super) fn sweep_locks(&self) -> Result<()> {
        for lock in self.entries(Shelf::Locks)? {
            drop(Held::try_take(&lock));
        }
        Ok(())
    }

    /// Removes an entry atomically. Nothing can claim it between the test and the removal.
    pub(super) fn discard_if(&self, path: &Path, test: impl FnOnce() -> bool) -> bool {
        let aside = self.temp();
        let _passage = self.gate.enter(File::try_lock);
        test() && os::rename(path, &*aside).is_ok()
    }
}

#[cfg(test)]
mod tests;
