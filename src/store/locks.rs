//! Locks on files, between processes. The kernel frees them when their holder dies.

use std::fmt::Display;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::{Shelf, Store};
use crate::base::{Result, guard, ui};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

static HOST: LazyLock<String> = LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
/// What the holder of a lock writes into its file.
static HOLDER: LazyLock<String> = LazyLock::new(|| format!("process {} on {}", std::process::id(), *HOST));

/// NFS needs a file open for writing to lock it, and another user's file may only be read.
fn open(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW);
    let file = match options.clone().create(true).append(true).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => options.open(path).map_err(|_| error),
        opened => opened,
    };
    file.map_err(|error| failed!("cannot lock {}: {error}", path.display()))
}

fn try_lock(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<File>> {
    loop {
        let file = open(path)?;
        match lock(&file) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed!("cannot lock {}: {error}", path.display())),
        }
        // The last holder may have removed the file between our open and our lock.
        if std::fs::metadata(path).ok().map(|now| now.ino()) == Some(file.metadata()?.ino()) {
            return Ok(Some(file));
        }
    }
}

/// `subject` names what the lock guards, for the message about a long wait.
async fn wait_for_lock(path: &Path, lock: fn(&File) -> Result<(), TryLockError>, subject: &str) -> Result<File> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(file) = try_lock(path, lock)? {
            return Ok(file);
        }
        if started.elapsed() > ui::patience() {
            let holder = std::fs::read_to_string(path).unwrap_or_default();
            if holder != *HOLDER {
                let holder = holder.strip_suffix(&format!(" on {}", *HOST)).unwrap_or(&holder);
                let holder = if holder.is_empty() { "another cudabuild" } else { holder };
                ui::waiting(format!("{holder}, which is working on {subject}"));
            }
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// An exclusive lock. Its file goes when it does.
pub struct Held {
    _file: File,
    path: PathBuf,
}

impl Held {
    pub(super) fn try_take(path: &Path) -> Result<Option<Self>> {
        Ok(try_lock(path, File::try_lock)?.map(|file| Self { _file: file, path: path.to_owned() }))
    }

    pub(super) async fn take(path: &Path, subject: &str) -> Result<Self> {
        let mut file = wait_for_lock(path, File::try_lock, subject).await?;
        // Only a message depends on this.
        let _ = file.set_len(0).and_then(|()| file.write_all(HOLDER.as_bytes()));
        Ok(Self { _file: file, path: path.to_owned() })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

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

/// The collector holds this alone, between its last look at an entry's time and the entry's removal. It is a file,
/// since NFS does not share a folder's lock between machines.
pub(super) struct Gate(Mutex<File>);

pub(super) struct Passage<'a>(MutexGuard<'a, File>);

impl Gate {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Mutex::new(open(path)?)))
    }

    pub fn enter(&self, lock: fn(&File) -> Result<(), TryLockError>) -> Passage<'_> {
        let (file, started, mut pause) = (guard(&self.0), Instant::now(), Duration::from_micros(50));
        while matches!(lock(&file), Err(TryLockError::WouldBlock)) {
            if started.elapsed() > ui::patience() {
                ui::waiting("another cudabuild, which has locked the store");
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        Passage(file)
    }
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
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
