//! File locks between processes. The kernel releases them when their holder dies.

use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::access::open_shared;
use crate::base::{Result, guard, os, ui};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub static HOST: LazyLock<String> = LazyLock::new(os::host_name);
/// What the holder of a lock writes into its file.
static HOLDER: LazyLock<String> = LazyLock::new(|| format!("process {} on {}", std::process::id(), *HOST));

/// NFS needs a file open for writing to lock it, and another user's file may only be read.
fn open(path: &Path) -> Result<File> {
    let open = || match os::open_lock_file(File::options().read(true).create(true).append(true), path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            os::open_lock_file(File::options().read(true), path).map_err(|_| error)
        }
        opened => opened,
    };
    open_shared(path, open).map_err(|error| failed!("cannot lock {}: {error}", path.display()))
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
        if os::is_at(&file, path)? {
            return Ok(Some(file));
        }
    }
}

/// `subject` names what the lock guards, for the message about a long wait.
pub(super) async fn wait_for_lock(
    path: &Path,
    lock: fn(&File) -> Result<(), TryLockError>,
    subject: &str,
) -> Result<File> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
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

/// An exclusive lock. Dropping it removes its file.
pub struct Held {
    _file: File,
    path: PathBuf,
}

impl Held {
    pub fn try_take(path: &Path) -> Result<Option<Self>> {
        Ok(try_lock(path, File::try_lock)?.map(|file| Self { _file: file, path: path.to_owned() }))
    }

    pub(super) async fn take(path: &Path, subject: &str) -> Result<Self> {
        Ok(Self::signed(wait_for_lock(path, File::try_lock, subject).await?, path))
    }

    pub(super) fn try_take_signed(path: &Path) -> Result<Option<Self>> {
        Ok(try_lock(path, File::try_lock)?.map(|file| Self::signed(file, path)))
    }

    /// Whether nobody holds the lock at `path`.
    pub fn remove_if_abandoned(path: &Path) -> bool {
        let Ok(file) = File::open(path) else { return true };
        let is_abandoned = file.try_lock_shared().is_ok();
        if is_abandoned {
            let _ = std::fs::remove_file(path);
        }
        is_abandoned
    }

    /// Names this process in the file, for those that wait.
    fn signed(mut file: File, path: &Path) -> Self {
        // Only a message depends on this.
        if file.metadata().is_ok_and(|old| old.len() > 0) {
            // Not always, as ext4 then writes the file to disk when it is closed.
            let _ = file.set_len(0);
        }
        let _ = file.write_all(HOLDER.as_bytes());
        Self { _file: file, path: path.to_owned() }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// The collector locks this exclusively, between checking an entry's time and removing the entry. It is a file, since
/// NFS does not share a directory's lock between machines.
pub(super) struct Gate(Mutex<File>);

pub(super) struct Passage<'a>(MutexGuard<'a, File>);

impl Gate {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Mutex::new(open(path)?)))
    }

    pub fn enter(&self, lock: fn(&File) -> Result<(), TryLockError>) -> Passage<'_> {
        let file = guard(&self.0);
        let started = Instant::now();
        let mut pause = Duration::from_micros(50);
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
