//! Remembers the digests of the user's files by their metadata, so that a build with no change reads none.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use super::Store;
use crate::base::{Digest, Result, locked};

/// Within this many seconds of a change, a second change could leave the same times.
const YOUNG: i64 = 2;
const ROW: usize = 64;

/// Device and inode, size, and both times. `ctime` cannot be set back, so an edit that keeps `mtime` still shows.
type Stamp = [u8; 32];

pub struct Stamps {
    path: PathBuf,
    old: HashMap<Stamp, Digest>,
    used: Mutex<HashMap<Stamp, Digest>>,
}

fn stamp(metadata: &Metadata) -> Stamp {
    let time = |seconds: i64, nanoseconds: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) as u64;
    let (modified, changed) =
        (time(metadata.mtime(), metadata.mtime_nsec()), time(metadata.ctime(), metadata.ctime_nsec()));
    let words = [metadata.ino() ^ metadata.dev().rotate_left(40), metadata.len(), modified, changed];
    let mut stamp = [0; 32];
    stamp.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    stamp
}

impl Stamps {
    pub fn load(store: &Store, project: &Path) -> Self {
        let path = store.project_file(project, "stamps");
        let bytes = std::fs::read(&path).unwrap_or_default();
        let rows = bytes
            .split_last_chunk::<32>()
            .filter(|(rows, sum)| Digest::of(rows).0 == **sum)
            .map_or(&[][..], |(rows, _)| rows);
        let row = |row: &[u8]| Some((*row.first_chunk()?, Digest(*row.last_chunk()?)));
        Self { old: rows.chunks_exact(ROW).filter_map(row).collect(), path, used: Mutex::default() }
    }

    pub fn digest(&self, path: &Path) -> Result<Digest> {
        let known = stamp(&fs_err::metadata(path)?);
        if let Some(digest) = self.old.get(&known) {
            locked(&self.used).insert(known, *digest);
            return Ok(*digest);
        }
        if let Some(digest) = locked(&self.used).get(&known) {
            return Ok(*digest);
        }
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_secs() as i64);
        let mut file = fs_err::File::open(path)?;
        let before = file.metadata()?;
        let digest = Digest(blake3::Hasher::new().update_reader(file.by_ref())?.finalize().into());
        if before.ctime() < now - YOUNG && stamp(&before) == stamp(&file.metadata()?) {
            locked(&self.used).insert(stamp(&before), digest);
        }
        Ok(digest)
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let used = locked(&self.used);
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
