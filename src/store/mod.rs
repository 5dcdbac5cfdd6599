//! The content-addressed store. Entries are immutable, are created by atomic rename, and never contain the store's
//! path.

pub mod access;
mod blobs;
mod copies;
mod counts;
mod gc;
mod leases;
mod listing;
mod locks;
mod pins;
mod records;
mod result_folder;
mod result_mark;
mod roots;
mod runs;
pub mod secret_key;
mod stamps;
mod tally;
mod transient;
mod trees;
mod trim;
mod verify;
mod windows_names;

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

pub use blobs::FileRef;
pub use copies::{Packaged, is_untouched};
pub use gc::{Limits, NARROWED_WHEELS, pool};
pub use leases::Lease;
pub use listing::{Entry, Listing};
use locks::Gate;
pub use locks::{HOST, Held};
pub use records::{Id, Provenance, Question, Reads, Record, Reuse, decode, encode};
pub use result_folder::ResultFolder;
pub use result_mark::{MARK, Mark};
pub use roots::Root;
pub use stamps::Stamps;
pub use tally::COLLECTOR;
pub use trees::TreeWriter;

use crate::base::{Digest, Result, files, guard, os, ui};

/// A directory of the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Blobs,
    Records,
    Reads,
    /// Unpacked packages, and the prefixes assembled from them.
    Trees,
    /// The deduplicated files that trees hard-link to.
    Files,
    Downloads,
    Index,
    Projects,
    /// The directories that `run` and `test` start programs from.
    Runs,
    /// Markers of when an entry was last used, for users who may not change its modification time.
    Uses,
    Locks,
    Scratch,
}

impl Shelf {
    pub const ALL: [Self; 12] = [
        Self::Blobs,
        Self::Records,
        Self::Reads,
        Self::Trees,
        Self::Files,
        Self::Downloads,
        Self::Index,
        Self::Projects,
        Self::Runs,
        Self::Uses,
        Self::Locks,
        Self::Scratch,
    ];

    /// Those that hold compile entries: what a build can make again, and what `max-cache-size` limits.
    const OF_COMPILES: [Self; 4] = [Self::Blobs, Self::Records, Self::Reads, Self::Projects];

    /// `entry` is on this shelf.
    fn has_compile_entry(self, entry: &Path) -> bool {
        Self::OF_COMPILES.contains(&self) && entry.extension().is_none_or(|end| end != "root")
    }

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
            Self::Runs => "runs",
            Self::Uses => "uses",
            Self::Locks => "locks",
            Self::Scratch => "scratch",
        }
    }
}

/// The directory that holds this format of the store. Windows' trees have no links and no modes, so WSL2 must not
/// take them for its own.
pub const FORMAT: &str = if os::IS_WINDOWS { "v1-windows" } else { "v1" };

pub struct Store {
    root: PathBuf,
    scratch: PathBuf,
    next: AtomicU64,
    gate: Gate,
    /// The trees that this process has checked.
    checked: Mutex<HashSet<PathBuf>>,
    /// After a damaged blob is found, the blobs that have since been verified.
    intact_blobs: OnceLock<Mutex<HashSet<Digest>>>,
    /// Tells other processes that `scratch` is in use. The collector has neither.
    lease: Mutex<Option<Held>>,
    /// For compile entries, in bytes of disk blocks. 0 is none.
    limit: u64,
    waits_for_room: AtomicBool,
    pins: OnceLock<Option<File>>,
}

/// An unreadable entry counts as missing, unless this process ran out of file descriptors or memory.
fn found<T>(path: &Path, read: std::io::Result<T>) -> Result<Option<T>> {
    match read {
        Ok(value) => Ok(Some(value)),
        Err(error) if os::is_out_of_descriptors(&error) => {
            Err(failed!("cannot read {}: {error}", path.display())
                .help("raise the limit with `ulimit -n`, or lower -j"))
        }
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(failed!("cannot read {}: {error}", path.display())),
        Err(_) => Ok(None),
    }
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            access::create_root(folder, &folder.join(FORMAT))?;
            let root = files::real_path(&folder.join(FORMAT))?;
            files::expect_utf8(&root)?;
            for shelf in Shelf::ALL {
                access::create_directory(&root.join(shelf.name()))?;
            }
            // A collector may remove a new lock file as stale before it is locked.
            let (name, lease) = loop {
                let name = format!("{:016x}", getrandom::u64().map_err(|error| failed!("{error}"))?);
                if let Some(lease) = Held::try_take(&root.join(Shelf::Locks.name()).join(&name))? {
                    break (name, lease);
                }
            };
            let store = Self::at(root, &name, Some(lease))?;
            fs_err::create_dir(&store.scratch)?;
            access::share(&store.scratch);
            let tag = store.root.join("CACHEDIR.TAG");
            if !tag.exists() {
                store.start_tally()?;
                store.write(&tag, b"Signature: 8a477f597d28d172789f06886806bc55\n")?;
            }
            Ok(store)
        };
        let store = open().map_err(|error| {
            error.context("cannot open the store").help("set CUDABUILD_STORE to a writable directory")
        })?;
        store.sweep_scratch();
        Ok(store)
    }

    fn at(root: PathBuf, name: &str, lease: Option<Held>) -> Result<Self> {
        Ok(Self {
            scratch: root.join(Shelf::Scratch.name()).join(name),
            next: AtomicU64::new(0),
            gate: Gate::open(&root.join("gate"))?,
            checked: Mutex::default(),
            intact_blobs: OnceLock::new(),
            lease: Mutex::new(lease),
            limit: 0,
            waits_for_room: AtomicBool::new(true),
            pins: OnceLock::new(),
            root,
        })
    }

    /// Has this process start the collector when one is due. Windows writes no compile entries.
    pub fn limited_to(mut self, limit: u64) -> Self {
        self.limit = if os::IS_WINDOWS { 0 } else { limit };
        self
    }

    /// Removes the scratch directories of dead processes, and returns those of running ones.
    fn sweep_scratch(&self) -> Vec<PathBuf> {
        let mut living = Vec::new();
        for entry in std::fs::read_dir(self.shelf(Shelf::Scratch)).into_iter().flatten().flatten() {
            let take = || Held::try_take(&self.shelf(Shelf::Locks).join(entry.file_name()));
            match (entry.path() != self.scratch).then(take) {
                Some(Ok(Some(_dead))) => drop(files::remove(&entry.path())),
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

    /// The path of one of the store's per-project files.
    pub fn project_file(&self, project: &Path, name: &str) -> PathBuf {
        self.path(Shelf::Projects, format!("{:.32}.{name}", Digest::of_name(project)))
    }

    /// A directory for another program's cache, whose files get the user's umask. Each user of a shared store has one.
    pub fn own_index(&self, name: &str) -> PathBuf {
        let user = if access::is_shared(&self.root) { format!("-{}", os::user_id()) } else { String::new() };
        self.path(Shelf::Index, format!("{name}{user}"))
    }

    /// An unused path on the store's file system. Dropping the value removes whatever was created there.
    pub fn temp(&self) -> Temp {
        Temp(self.scratch.join(self.next.fetch_add(1, Relaxed).to_string()))
    }

    pub fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let temp = self.temp();
        fs_err::File::create(&*temp)?.write_all(bytes)?;
        self.install(&temp, path)
    }

    /// Renames a finished file from the scratch directory into place.
    pub fn install(&self, temp: &Path, path: &Path) -> Result<()> {
        access::share(temp);
        let is_on = |shelf: &Shelf| path.starts_with(self.shelf(*shelf)) && shelf.has_compile_entry(path);
        if !Shelf::OF_COMPILES.iter().any(is_on) {
            return Ok(os::rename(temp, path)?);
        }
        {
            let _passage = self.gate.enter(File::try_lock_shared);
            self.pin(path);
        }
        self.add_counted(temp, path)
    }

    /// Whether an entry exists. If so it is marked as used, which the collector respects.
    pub fn claim(&self, path: &Path) -> bool {
        let _passage = self.gate.enter(File::try_lock_shared);
        self.pin(path);
        match os::touch(path) {
            Ok(()) => true,
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(_) if !path.exists() => false,
            Err(_) => {
                if self.write(&self.use_path(path), b"").is_err() {
                    let warning = failed!("cannot mark entries of {} as used", self.root.display());
                    ui::warn(
                        warning
                            .help("`store gc` may remove them during this build; let all its users write to the store"),
                    );
                }
                true
            }
        }
    }

    fn use_path(&self, entry: &Path) -> PathBuf {
        self.path(Shelf::Uses, Digest::of_name(entry.strip_prefix(&self.root).unwrap_or(entry)))
    }

    pub fn close(&self) {
        let Some(lease) = guard(&self.lease).take() else { return };
        let _ = files::remove(&self.scratch);
        drop(lease);
        self.collect_if_due();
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
