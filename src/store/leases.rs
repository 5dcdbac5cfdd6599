//! Named locks in the store, and leases that keep an entry from garbage collection.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::locks::{Held, wait_for_lock};
use super::{Shelf, Store};
use crate::base::{Result, os};

/// Protects one entry from garbage collection. Any number of processes may hold a lease on it.
pub struct Lease(File);

impl Lease {
    /// Keeps the lease open across `exec`, for the new program and its children.
    pub fn pass_on(self) -> Result<()> {
        Ok(os::keep_across_exec(self.0)?)
    }
}

impl Store {
    pub async fn lock(&self, name: impl ToString, subject: impl Display) -> Result<Held> {
        Held::take(&self.path(Shelf::Locks, name), &subject.to_string()).await
    }

    /// `None` if another holds it.
    pub fn try_lock(&self, name: impl ToString) -> Result<Option<Held>> {
        Held::try_take_signed(&self.path(Shelf::Locks, name))
    }

    fn lease_path(&self, entry: &Path) -> PathBuf {
        self.path(Shelf::Locks, format!("{}.lease", entry.file_name().unwrap_or_default().display()))
    }

    pub async fn lease(&self, entry: &Path) -> Result<Lease> {
        wait_for_lock(&self.lease_path(entry), File::try_lock_shared, "the store").await.map(Lease)
    }

    pub async fn lease_tree(&self, root: &Path) -> Result<Lease> {
        self.lease(root.parent().unwrap_or(root)).await
    }

    /// Blocks new leases on an entry. `None` if it is already leased.
    pub(super) fn unless_leased(&self, entry: &Path) -> Result<Option<Held>> {
        Held::try_take(&self.lease_path(entry))
    }
}
