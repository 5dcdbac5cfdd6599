//! The collector that keeps compile entries within their limit, by removing the least recently used.
//!
//! Every entry is a file that is checked when it is read, so one that goes can only cause a miss.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::pins::Pins;
use super::tally::PAUSE;
use super::{Shelf, Store, found};
use crate::base::{Result, os};

/// The most entries that one pass keeps in memory, and so can remove.
const MOST_IN_A_PASS: usize = 1 << 18;
/// The most that are removed in one turn at the gate, where hits wait.
const MOST_IN_A_TURN: usize = 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    used: SystemTime,
    size: u64,
    shelf: Shelf,
    name: OsString,
}

#[derive(Default)]
struct Pass {
    /// The size of all the compile entries but results' files.
    left: u64,
    pins: Pins,
    removed: usize,
    /// How many this user may not remove.
    refused: usize,
}

/// It removes more than it must, so that the next write does not call for another pass.
fn target(limit: u64) -> u64 {
    limit - limit / 16
}

impl Store {
    /// The work of the collector's process. It ends at once if another one runs.
    pub fn keep_within(root: &Path, limit: u64) -> Result<()> {
        let store = Self::at(root.to_owned(), "collector", None)?;
        let mut lock = store.change_tally(|tally| {
            tally.started = None;
            store.collectors_lock()
        })??;
        while lock.is_some() {
            store.note_collection()?;
            let (written, is_over) =
                store.change_tally(|tally| (tally.written, tally.left.is_some() && tally.is_over(limit)))?;
            let pass = store.trim(limit, is_over, MOST_IN_A_PASS)?;
            let is_stuck = pass.refused > 0 && pass.removed == 0;
            store.change_tally(|tally| {
                // What cannot be removed must not start a collector at every write.
                tally.left = Some(if is_stuck { pass.left.min(target(limit)) } else { pass.left });
                tally.written = tally.written.saturating_sub(written);
                if !tally.is_over(limit) {
                    lock = None;
                }
            })?;
            // If running builds hold the rest, there is nothing to do until one ends or more is written.
            while pass.left > limit && pass.removed == 0 && lock.is_some() {
                std::thread::sleep(PAUSE * 10);
                if store.tally().is_full(limit) || !pass.pins.are_all_held(&store) {
                    break;
                }
            }
        }
        store.sweep_locks()
    }

    /// Adds up the entries that are not `rooted`, and returns the oldest that are not pinned, oldest first.
    fn survey(&self, rooted: &HashSet<PathBuf>, pass: &mut Pass, most: usize) -> Result<Vec<Candidate>> {
        let time_of = |note: PathBuf| Some((note.clone(), note.metadata().ok()?.modified().ok()?));
        let notes: HashMap<PathBuf, SystemTime> = self.entries(Shelf::Uses)?.into_iter().filter_map(time_of).collect();
        let mut oldest = BinaryHeap::new();
        for shelf in Shelf::OF_COMPILES {
            let folder = self.shelf(shelf);
            for entry in found(&folder, std::fs::read_dir(&folder))?.into_iter().flatten().flatten() {
                let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
                if !metadata.is_file() || !shelf.has_compile_entry(&path) || rooted.contains(&path) {
                    continue;
                }
                let (mut used, size) = (metadata.modified()?, os::disk_size(&metadata));
                pass.left += size;
                if !notes.is_empty() {
                    used = notes.get(&self.use_path(&path)).map_or(used, |noted| used.max(*noted));
                }
                if !pass.pins.entries.contains(&path) {
                    oldest.push(Candidate { used, size, shelf, name: entry.file_name() });
                }
                if oldest.len() > most {
                    oldest.pop();
                }
            }
        }
        Ok(oldest.into_sorted_vec())
    }

    /// `is_over` says that the count has passed the limit, whatever the survey finds.
    fn trim(&self, limit: u64, is_over: bool, most: usize) -> Result<Pass> {
        let mut pass = Pass::default();
        self.sweep_scratch();
        {
            let _passage = self.gate.enter(File::try_lock);
            pass.pins.update(self);
        }
        let oldest = self.survey(&self.rooted(false)?, &mut pass, most)?;
        let target = if is_over || pass.left > limit { target(limit) } else { limit };
        for turn in oldest.chunks(MOST_IN_A_TURN) {
            if pass.left <= target {
                break;
            }
            // A file's blocks are freed when it is closed, which for a large one is slow, and so comes after the turn.
            let mut open = Vec::new();
            let passage = self.gate.enter(File::try_lock);
            pass.pins.update(self);
            for Candidate { used, size, shelf, name } in turn {
                let path = self.shelf(*shelf).join(name);
                if pass.left <= target || pass.pins.entries.contains(&path) || self.last_used(&path) > Some(*used) {
                    continue;
                }
                open.push(File::open(&path));
                match std::fs::remove_file(&path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => pass.refused += 1,
                    _ => (pass.left, pass.removed) = (pass.left - size, pass.removed + 1),
                }
            }
            drop(passage);
        }
        Ok(pass)
    }
}

#[cfg(all(test, unix))]
mod tests;
