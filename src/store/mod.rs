//! The content-addressed store. Entries are immutable, appear by rename, and never hold the store's own path.

mod blobs;
mod gc;
mod locks;
mod records;
mod stamps;
mod trees;
mod verify;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

pub use blobs::FileRef;
pub use gc::{Limits, Root, pool};
use locks::Held;
pub use records::{Id, Reads, Record, decode, encode};
pub use stamps::Stamps;
pub use trees::{Entry, Listing, TreeWriter};

use crate::base::{Digest, Result, files};

/// A folder of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Blobs,
    Records,
    Reads,
    /// Unpacked packages, and the prefixes assembled from them.
    Trees,
    /// The trees' files, each once.
    Files,
    Downloads,
    Index,
    Projects,
    Locks,
    Scratch,
}

impl Shelf {
    pub const ALL: [Self; 10] = [
        Self::Blobs,
        Self::Records,
        Self::Reads,
        Self::Trees,
        Self::Files,
        Self::Downloads,
        Self::Index,
        Self::Projects,
        Self::Locks,
        Self::Scratch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Blobs => "blobs",
            Self::Records => "records",
            Self::Reads => "reads",
            Self::Trees => "trees",
            Self::Files => "files",
            Self::Downloads => "downloads",
            Self::Index => "index",
            Self::Projects => "projects",
            Self::Locks => "locks",
            Self::Scratch => "scratch",
        }
    }
}

/// The folder that holds this format of the store.
pub const FORMAT: &str = "v1";

pub struct Store {
    root: PathBuf,
    scratch: PathBuf,
    next: AtomicU64,
    /// Tells other processes that `scratch` is in use.
    _lease: Held,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            if !folder.join(FORMAT).join(Shelf::Scratch.name()).is_dir() {
                for shelf in Shelf::ALL {
                    fs_err::create_dir_all(folder.join(FORMAT).join(shelf.name()))?;
                }
                fs_err::write(
                    folder.join(FORMAT).join("CACHEDIR.TAG"),
                    "Signature: 8a477f597d28d172789f06886806bc55\n",
                )?;
            }
            let root = fs_err::canonicalize(folder.join(FORMAT))?;
            let name = format!("{:016x}", getrandom::u64().map_err(|error| failed!("{error}"))?);
            let lease = Held::try_take(&root.join(Shelf::Locks.name()).join(&name))?;
            let scratch = root.join(Shelf::Scratch.name()).join(name);
            fs_err::create_dir(&scratch)?;
            Ok(Self { root, scratch, next: AtomicU64::new(0), _lease: lease.ok_or_else(|| failed!("it is locked"))? })
        };
        let store = open()
            .map_err(|error| error.context("cannot open the store").help("set CUDABUILD_STORE to a writable folder"))?;
        store.sweep_scratch();
        Ok(store)
    }

    /// Removes what dead processes left, and returns the scratch folders of the living.
    fn sweep_scratch(&self) -> Vec<PathBuf> {
        let mut living = Vec::new();
        for entry in std::fs::read_dir(self.shelf(Shelf::Scratch)).into_iter().flatten().flatten() {
            match Held::try_take(&self.shelf(Shelf::Locks).join(entry.file_name())) {
                Ok(Some(_dead)) => drop(files::remove(&entry.path())),
                _ => living.push(entry.path()),
            }
        }
        living
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.root.join(shelf.name())
    }

    pub fn path(&self, shelf: Shelf, name: impl ToString) -> PathBuf {
        self.shelf(shelf).join(name.to_string())
    }

    /// Where the store keeps its notes on one project.
    pub fn project_file(&self, project: &Path, name: &str) -> PathBuf {
        self.path(Shelf::Projects, format!("{:.32}.{name}", Digest::of(project.as_os_str().as_encoded_bytes())))
    }

    /// An unused path on the store's file system. What is made there goes when the value does.
    pub fn temp(&self) -> Temp {
        Temp(self.scratch.join(self.next.fetch_add(1, Relaxed).to_string()))
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temp = self.temp();
        fs_err::File::create(&*temp)?.write_all(bytes)?;
        Ok(fs_err::rename(&*temp, path)?)
    }

    /// Whether an entry exists. If so it is marked as used, which the collector respects.
    pub fn claim(&self, path: &Path) -> bool {
        // The collector takes this lock alone, between its last look at an entry's time and the removal.
        let gate = std::fs::File::open(self.shelf(Shelf::Locks));
        let _ = gate.as_ref().map(std::fs::File::lock_shared);
        std::fs::File::open(path).map(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    pub fn close(&self) {
        let _ = files::remove(&self.scratch);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

pub struct Temp(PathBuf);

impl std::ops::Deref for Temp {
    type Target = PathBuf;

    fn deref(&self) -> &PathBuf {
        &self.0
    }
}

impl Drop for Temp {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}
