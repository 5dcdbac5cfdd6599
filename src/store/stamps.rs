//! Caches the digests of source files by their metadata, so that a no-op build reads none of them.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::Store;
use crate::base::{Digest, Result, guard, os};

/// Within this many seconds of a change, a second change could leave the same times.
const YOUNG: i64 = 2;
const ROW: usize = 64;
/// A file is marked as used only this often, which spares most hits a write.
const MARK_LASTS: Duration = Duration::from_secs(10 * 60);

/// A hash of `os::stamp`, and of the path for mounts that reuse inode numbers.
type Stamp = [u8; 32];

pub struct Stamps {
    path: PathBuf,
    old: HashMap<Stamp, Digest>,
    used: Mutex<HashMap<Stamp, Digest>>,
}

fn stamp(path: &Path, metadata: &Metadata) -> Stamp {
    let mut hasher = blake3::Hasher::new();
    hasher.update(os::stamp(metadata).map(u64::to_le_bytes).as_flattened());
    hasher.update(path.as_os_str().as_encoded_bytes()).finalize().into()
}

fn read_and_mark(store: &Store, path: &Path) -> std::io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    if file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > MARK_LASTS) {
        store.claim(path);
    }
    file.read_to_end(&mut bytes).map(|_| bytes)
}

impl Stamps {
    pub fn load(store: &Store, project: &Path) -> Self {
        let path = store.project_file(project, "stamps");
        let bytes = read_and_mark(store, &path).unwrap_or_default();
        let rows = bytes
            .split_last_chunk::<32>()
            .filter(|(rows, sum)| Digest::of(rows).0 == **sum)
            .map_or(&[][..], |(rows, _)| rows);
        let row = |row: &[u8]| Some((*row.first_chunk()?, Digest(*row.last_chunk()?)));
        Self { old: rows.chunks_exact(ROW).filter_map(row).collect(), path, used: Mutex::default() }
    }

    /// Whether no digest was known before.
    pub fn is_new(&self) -> bool {
        self.old.is_empty()
    }

    pub fn digest(&self, path: &Path) -> Result<Digest> {
        self.digest_with(path, &fs_err::metadata(path)?, |file| Ok(Digest::of_reader(file)?))
    }

    /// For a file that has just been looked at. `hash` must be the same for every use of these stamps.
    pub fn digest_with(
        &self,
        path: &Path,
        metadata: &Metadata,
        hash: impl FnOnce(&mut fs_err::File) -> Result<Digest>,
    ) -> Result<Digest> {
        let known = stamp(path, metadata);
        if let Some(digest) = self.old.get(&known) {
            guard(&self.used).insert(known, *digest);
            return Ok(*digest);
        }
        if let Some(digest) = guard(&self.used).get(&known) {
            return Ok(*digest);
        }
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64);
        let mut file = fs_err::File::open(path)?;
        let before = file.metadata()?;
        let digest = hash(&mut file)?;
        if os::changed_at(&before) < now - YOUNG && stamp(path, &before) == stamp(path, &file.metadata()?) {
            guard(&self.used).insert(stamp(path, &before), digest);
        }
        Ok(digest)
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let used = guard(&self.used);
        if used.keys().all(|stamp| self.old.contains_key(stamp)) {
            return Ok(());
        }
        // Other targets' files stay known, within a bound.
        let others = self.old.iter().filter(|(stamp, _)| !used.contains_key(*stamp)).take(used.len().max(4096));
        let mut bytes: Vec<u8> =
            used.iter().chain(others).flat_map(|(stamp, digest)| stamp.iter().chain(&digest.0)).copied().collect();
        bytes.extend(Digest::of(&bytes).0);
        store.write(&self.path, &bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_paths_with_one_inode_number_have_two_stamps() {
        let metadata = std::fs::metadata(".").unwrap();
        assert_ne!(stamp("a.h".as_ref(), &metadata), stamp("b.h".as_ref(), &metadata));
    }
}
