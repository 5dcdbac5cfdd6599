//! Garbage collection. Using an entry marks its time, so a running build holds all that is newer than its start.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Entry, Id, Shelf, Store};
use crate::base::{Digest, Result, files};

/// What a `result/` needs, for as long as it exists.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Root {
    /// A file whose presence shows that the result is still there.
    pub mark: PathBuf,
    pub records: Vec<Id>,
    /// The trees that it links into.
    pub linked: Vec<String>,
    /// The trees that a rebuild would use.
    pub toolchain: Vec<String>,
}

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

pub struct Item {
    pub shelf: Shelf,
    pub path: PathBuf,
    used: SystemTime,
    pub size: u64,
    /// A tree's files. Their space comes free with the last tree that has them.
    pooled: Vec<(Digest, u64)>,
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

/// How many trees hold each pooled file, and its size.
pub fn pool(items: &[Item]) -> HashMap<Digest, (usize, u64)> {
    let mut pool = HashMap::new();
    items
        .iter()
        .flat_map(|item| &item.pooled)
        .for_each(|(digest, size)| pool.entry(*digest).or_insert((0, *size)).0 += 1);
    pool
}

impl Store {
    pub fn put_root(&self, root: &Root) -> Result<()> {
        let path = self.project_file(&root.mark, "root");
        if self.load::<Root>(&path).as_ref() == Some(root) { Ok(()) } else { self.save(&path, root) }
    }

    /// Holds one more tree for as long as `mark` exists, beside the last few that it held.
    pub fn add_to_root(&self, mark: PathBuf, tree: String) -> Result<()> {
        let mut linked = self.load::<Root>(&self.project_file(&mark, "root")).unwrap_or_default().linked;
        linked.retain(|old| *old != tree);
        linked.insert(0, tree);
        linked.truncate(4);
        self.put_root(&Root { mark, linked, ..Root::default() })
    }

    pub fn entries(&self, shelf: Shelf) -> Vec<PathBuf> {
        std::fs::read_dir(self.shelf(shelf)).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    pub fn roots(&self) -> Vec<Root> {
        let files =
            self.entries(Shelf::Projects).into_iter().filter(|path| path.extension().is_some_and(|end| end == "root"));
        files.filter_map(|path| Self::peek::<Root>(&path)).filter(|root| root.mark.exists()).collect()
    }

    /// Least recently used first.
    pub fn items(&self) -> Vec<Item> {
        let item = |shelf: Shelf, path: PathBuf| {
            let walk = walkdir::WalkDir::new(&path).max_depth(if shelf == Shelf::Trees { 1 } else { usize::MAX });
            let size = walk
                .into_iter()
                .filter_map(|entry| entry.ok()?.metadata().ok())
                .filter(|file| file.is_file())
                .map(|file| file.len())
                .sum();
            let listing = if shelf == Shelf::Trees {
                self.listing(&path.join("root")).unwrap_or_default()
            } else {
                Default::default()
            };
            let pooled = listing
                .into_values()
                .filter_map(|entry| if let Entry::File(file) = entry { Some((file.digest, file.size)) } else { None });
            Some(Item { shelf, used: modified(&path)?, size, pooled: pooled.collect(), path })
        };
        let shelves =
            [Shelf::Records, Shelf::Reads, Shelf::Blobs, Shelf::Trees, Shelf::Downloads, Shelf::Index, Shelf::Projects];
        let mut items: Vec<Item> = shelves
            .into_iter()
            .flat_map(|shelf| self.entries(shelf).into_iter().filter_map(move |path| item(shelf, path)))
            .collect();
        items.sort_by_key(|item| item.used);
        items
    }

    /// With `deep`, also what makes the next build of each result quick.
    fn rooted(&self, deep: bool) -> HashSet<PathBuf> {
        let mut held = HashSet::new();
        for root in self.roots() {
            held.insert(self.project_file(&root.mark, "root"));
            let project = root.mark.ancestors().nth(2).filter(|_| deep);
            held.extend(
                project
                    .into_iter()
                    .flat_map(|project| ["stamps", "history", "logs"].map(|name| self.project_file(project, name))),
            );
            held.extend(
                root.linked
                    .iter()
                    .chain(root.toolchain.iter().filter(|_| deep))
                    .map(|name| self.path(Shelf::Trees, name)),
            );
            for id in if deep { self.closure(&root.records) } else { root.records } {
                let record = Self::peek::<super::Record>(&self.path(Shelf::Records, id.key)).unwrap_or_default();
                held.extend(record.outputs.values().map(|file| self.path(Shelf::Blobs, file.digest)));
                held.extend([
                    self.path(Shelf::Records, id.key),
                    self.parts_path(id.key),
                    self.path(Shelf::Reads, id.base),
                ]);
            }
        }
        held
    }

    /// With no limit, removes all that no result and no running build holds.
    pub fn collect(&self, limits: &Limits) -> Result<Collected> {
        let starts = self
            .sweep_scratch()
            .into_iter()
            .filter_map(|scratch| modified(&self.shelf(Shelf::Locks).join(scratch.file_name()?)));
        // Taken before the roots are read, so that a build that ends in between is covered by one or the other.
        let oldest_build = starts.min().unwrap_or_else(SystemTime::now);
        let (held, items) = (self.rooted(limits.is_empty()), self.items());
        let mut pool = pool(&items);
        let mut done = Collected {
            size: items.iter().map(|item| item.size).chain(pool.values().map(|(_, size)| *size)).sum(),
            ..Collected::default()
        };
        for item in items.iter().filter(|item| !held.contains(&item.path)) {
            if (limits.is_empty() || limits.is_exceeded(item.used, done.size))
                && self.discard(&item.path, oldest_build)?
            {
                let last = |(digest, _): &(Digest, u64)| {
                    let (count, size) = pool.get_mut(digest)?;
                    *count -= 1;
                    (*count == 0).then_some(*size)
                };
                let freed = item.size + item.pooled.iter().filter_map(last).sum::<u64>();
                (done.removed, done.freed, done.size) = (done.removed + 1, done.freed + freed, done.size - freed);
            }
        }
        for file in self.entries(Shelf::Files) {
            if std::fs::metadata(&file).is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) == 1) {
                files::remove(&file)?;
            }
        }
        for lock in self.entries(Shelf::Locks) {
            drop(super::Held::try_take(&lock));
        }
        Ok(done)
    }

    /// Takes an entry out in one step, unless it was used at or after `since`.
    pub(super) fn discard(&self, path: &Path, since: SystemTime) -> Result<bool> {
        let aside = self.temp();
        let gate = fs_err::File::open(self.shelf(Shelf::Locks))?.into_parts().0;
        gate.lock()?;
        let goes = modified(path).is_some_and(|used| used < since) && std::fs::rename(path, &*aside).is_ok();
        drop(gate);
        Ok(goes)
    }
}
