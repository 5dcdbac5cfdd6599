//! A running count of the compile entries' disk blocks, and the start of the collector when that passes the limit.
//!
//! The count errs on the high side, and each collection sets it right.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Held, Shelf, Store};
use crate::base::{Result, os};

/// The first argument of the collector's process. The store's directory and the limit follow.
pub const COLLECTOR: &str = "__collect";
/// The name holds the format's version.
const FILE: &str = "size-1.json";
/// An empty file with the time of the last collection.
const COLLECTED: &str = "collected";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A collector that has not taken its lock by then is given up for lost.
const STARTING: Duration = Duration::from_secs(5);
/// How long a writer waits for room. After that it writes, and waits no more.
const PATIENCE: Duration = Duration::from_secs(20);
pub(super) const PAUSE: Duration = Duration::from_millis(10);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    /// What the last collection left. `None` if the entries have never been counted.
    pub left: Option<u64>,
    /// What has been written since that one began.
    pub written: u64,
    /// When a collector was started that has not yet taken its lock.
    pub started: Option<SystemTime>,
}

impl Tally {
    pub fn is_over(&self, limit: u64) -> bool {
        self.left.is_none_or(|left| left.saturating_add(self.written) > limit)
    }

    /// Whether writers are outrunning the collector. An excess that they did not cause does not hold them up.
    pub fn is_full(&self, limit: u64) -> bool {
        self.left.unwrap_or(0).min(limit).saturating_add(self.written) > limit.saturating_add(limit / 32)
    }
}

/// A clock that was set back must not put anything off for long.
fn is_within(time: SystemTime, span: Duration) -> bool {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < span
}

impl Store {
    /// Takes no lock. A read that meets a write finds the default, which only leads to a look under the lock.
    pub(super) fn tally(&self) -> Tally {
        serde_json::from_slice(&std::fs::read(self.root.join(FILE)).unwrap_or_default()).unwrap_or_default()
    }

    pub(super) fn change_tally<T>(&self, change: impl FnOnce(&mut Tally) -> T) -> Result<T> {
        self.change_counts(FILE, change)
    }

    /// Only for a caller that has locked the tally, so that no write is missed between a collector's last look and its end.
    pub(super) fn collectors_lock(&self) -> Result<Option<Held>> {
        Held::try_take(&self.root.join("collector"))
    }

    pub(super) fn note_collection(&self) -> Result<()> {
        let path = self.root.join(COLLECTED);
        super::access::open_shared(&path, || std::fs::File::options().create(true).append(true).open(&path))?;
        Ok(os::touch(&path)?)
    }

    /// For a store with no entries.
    pub(super) fn start_tally(&self) -> Result<()> {
        self.note_collection()?;
        self.change_tally(|tally| tally.left = tally.left.or(Some(0)))
    }

    fn is_collection_due(&self, tally: &Tally) -> bool {
        let last = || std::fs::metadata(self.root.join(COLLECTED))?.modified();
        self.limit > 0 && (tally.is_over(self.limit) || !last().is_ok_and(|last| is_within(last, DAY)))
    }

    /// Adds to the count, and starts a collector if one is due and none runs. False if that failed.
    fn count(&self, size: u64) -> bool {
        let must_start = self.change_tally(|tally| {
            tally.written = tally.written.saturating_add(size);
            let must_start = self.is_collection_due(tally)
                && !tally.started.is_some_and(|time| is_within(time, STARTING))
                && self.collectors_lock().is_ok_and(|free| free.is_some());
            if must_start {
                tally.started = Some(SystemTime::now());
            }
            must_start
        });
        let start = || os::start_detached(&[COLLECTOR, &self.root.to_string_lossy(), &self.limit.to_string()]);
        must_start.is_ok_and(|must_start| !must_start || start().is_ok())
    }

    /// Costs one small read and one `stat` if none is due.
    pub(super) fn collect_if_due(&self) {
        if self.limit > 0 && self.is_collection_due(&self.tally()) {
            self.count(0);
        }
    }

    fn wait_for_room(&self) {
        let started = Instant::now();
        while self.limit > 0 && self.waits_for_room.load(Relaxed) && self.tally().is_full(self.limit) {
            if !self.count(0) || started.elapsed() > PATIENCE {
                self.waits_for_room.store(false, Relaxed);
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// Renames a finished file to be a compile entry.
    pub(super) fn add_counted(&self, temp: &Path, entry: &Path) -> Result<()> {
        // Some file systems give a new file its blocks only later.
        let size = |path: &Path| path.metadata().map_or(0, |file| os::disk_size(&file).max(file.len()));
        // A hit may write its stamps, and must not wait.
        if !entry.starts_with(self.shelf(Shelf::Projects)) {
            self.wait_for_room();
        }
        let growth = size(temp).saturating_sub(size(entry));
        os::rename(temp, entry)?;
        if growth > 0 {
            self.count(growth);
        }
        Ok(())
    }
}
