//! Locks by name, between processes. The kernel frees them when their holder dies.

use std::fs::TryLockError;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Shelf, Store};
use crate::base::Result;

pub struct Held {
    _file: std::fs::File,
    path: PathBuf,
}

impl Held {
    pub(super) fn try_take(path: &Path) -> Result<Option<Self>> {
        loop {
            let file = fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_parts().0;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(failed!("cannot lock {}: {error}", path.display())),
            }
            // The last holder may have removed the file between our open and our lock.
            if std::fs::metadata(path).ok().map(|now| now.ino()) == Some(file.metadata()?.ino()) {
                return Ok(Some(Self { _file: file, path: path.to_owned() }));
            }
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

impl Store {
    pub async fn lock(&self, name: impl ToString) -> Result<Held> {
        let path = self.path(Shelf::Locks, name);
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(held) = Held::try_take(&path)? {
                return Ok(held);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }
}
