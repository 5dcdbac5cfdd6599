//! The compile entries that running builds count on. Each build lists its own in its scratch directory.
//!
//! Sparing all that was used since the oldest build began would let one long build lift the limit for everybody.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use super::access::open_shared;
use super::{Shelf, Store};

const FILE: &str = "pins-1";

impl Store {
    /// From now on, the limit spares the entries that this process uses or writes, for as long as it runs.
    pub fn start_pinning(&self) {
        let path = self.scratch.join(FILE);
        self.pins.get_or_init(|| open_shared(&path, || File::options().create(true).append(true).open(&path)).ok());
    }

    /// The caller is in the gate. An entry that is lost for want of a pin only makes its build start over.
    pub(super) fn pin(&self, entry: &Path) {
        if let (Some(Some(file)), Ok(name)) = (self.pins.get(), entry.strip_prefix(&self.root)) {
            let _ = (&*file).write_all(format!("{}\n", name.display()).as_bytes());
        }
    }
}

/// What the collector has read of those lists.
#[derive(Default)]
pub(super) struct Pins {
    /// By scratch directory.
    lists: HashMap<PathBuf, File>,
    pub entries: HashSet<PathBuf>,
}

impl Pins {
    /// Reads what has been added since the last time. The caller has locked the gate.
    pub fn update(&mut self, store: &Store) {
        for scratch in store.entries(Shelf::Scratch).unwrap_or_default() {
            if !self.lists.contains_key(&scratch)
                && let Ok(file) = File::open(scratch.join(FILE))
            {
                self.lists.insert(scratch, file);
            }
        }
        for list in self.lists.values_mut() {
            let mut names = String::new();
            let _ = list.read_to_string(&mut names);
            self.entries.extend(names.lines().map(|name| store.root.join(name)));
        }
    }

    /// Whether there were builds, and none has ended.
    pub fn are_all_held(&self, store: &Store) -> bool {
        let running = store.sweep_scratch();
        !self.lists.is_empty() && self.lists.keys().all(|scratch| running.contains(scratch))
    }
}
