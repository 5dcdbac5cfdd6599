//! Named locks in the store, and leases that keep an entry from garbage collection.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::locks::{Held, wait_for_lock};
use super::{Shelf, Store};
use crate::base::Result;

/// Keeps one entry of the store from the collector. Any number of processes may hold one.
pub struct Lease(File);

impl Lease {
    /// Hands the lease to the program that this process is about to become, and to its children.
    pub fn pass_on(self) -> Result<()> {
        // Scripts reuse the low descriptors.
        let inherited = rustix::io::fcntl_dupfd_cloexec(&self.0, 100).unwrap_or(self.0.into());
        rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
        std::mem::forget(inherited);
        Ok(())
    }
}

impl Store {
    pub async fn lock(&self, name: impl ToString, subject: impl Display) -> Result<Held> {
        Held::take(&self.path(Shelf::Locks, name), &subject.to_string()).await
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

    /// Keeps others from leasing an entry. `None` if one already has.
    pub(super) fn unless_leased(&self, entry: &Path) -> Result<Option<Held>> {
        Held::try_take(&self.lease_path(entry))
    }
}
