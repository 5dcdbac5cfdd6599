//! Small JSON files that every process updates.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::access::open_shared;
use crate::base::Result;

/// A count is not worth a longer wait for a process that was suspended with the lock.
const TRIES: usize = 2000;
const PAUSE: Duration = Duration::from_micros(500);

impl Store {
    /// Changes a file under its lock. It is rewritten in place with one write, as a rename would make ext4 wait for the
    /// disk. A missing or damaged one starts from the default.
    pub fn change_counts<C: Default + Serialize + DeserializeOwned, T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut C) -> T,
    ) -> Result<T> {
        let path = self.root.join(name);
        let open = || File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let mut file = open_shared(&path, open).map_err(|error| failed!("cannot open {}: {error}", path.display()))?;
        if !(0..TRIES).any(|_| file.try_lock().inspect_err(|_| std::thread::sleep(PAUSE)).is_ok()) {
            return Err(failed!("cannot lock {}", path.display()));
        }
        let mut old = Vec::new();
        file.read_to_end(&mut old)?;
        let mut counts = serde_json::from_slice(&old).unwrap_or_default();
        let value = change(&mut counts);
        let mut new = serde_json::to_vec(&counts)?;
        new.resize(new.len().max(old.len()), b' ');
        file.rewind()?;
        file.write_all(&new)?;
        // A child that another thread is starting may share the descriptor for a moment. If this fails, the close unlocks.
        let _ = file.unlock();
        Ok(value)
    }
}
