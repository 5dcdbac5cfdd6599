//! Files by digest, compressed. Every read checks the digest, so a damaged blob is only ever a missing one.

use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Shelf, Store, found};
use crate::base::{Digest, Hashing, Result, files, guard};

/// zstd's.
const LEVEL: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRef {
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub executable: bool,
    /// It may hold NVIDIA's headers, and stays on this machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

impl FileRef {
    pub fn of(path: &Path) -> Result<Self> {
        let metadata = fs_err::metadata(path)?;
        Ok(Self {
            digest: Digest::of_file(path)?,
            size: metadata.len(),
            executable: files::is_executable(&metadata),
            private: false,
        })
    }
}

/// Decompresses at most `limit` bytes. `None` if they are not `digest`'s; an error only if `to` fails.
pub(super) fn expand(from: impl Read, digest: Digest, limit: u64, to: impl Write) -> Result<Option<()>> {
    let mut from = zstd::Decoder::new(from)?.take(limit.saturating_add(1));
    let mut to = Hashing::new(to);
    let mut buffer = vec![0; limit.clamp(1, 1 << 17) as usize];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok((to.finish().0 == digest).then_some(())),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(_) => return Ok(None),
        }
    }
}

impl Store {
    /// Damage seldom comes alone, so after the first damaged blob this reads each one through before counting on it.
    pub fn has_blob(&self, digest: Digest) -> bool {
        if !self.claim(&self.path(Shelf::Blobs, digest)) {
            return false;
        }
        let Some(intact) = self.intact_blobs.get() else { return true };
        if guard(intact).contains(&digest) {
            return true;
        }
        let any_size = FileRef { digest, size: u64::MAX, executable: false, private: false };
        let is_intact = self.read_blob(&any_size, io::sink()).unwrap_or(false);
        if is_intact {
            guard(intact).insert(digest);
        }
        is_intact
    }

    pub fn put_file(&self, path: &Path) -> Result<FileRef> {
        let file = FileRef::of(path)?;
        if !self.has_blob(file.digest) {
            let temp = self.temp();
            let mut encoder = zstd::Encoder::new(fs_err::File::create(&*temp)?, LEVEL)?;
            encoder.set_pledged_src_size(Some(file.size))?;
            io::copy(&mut fs_err::File::open(path)?, &mut encoder)?;
            encoder.finish()?;
            self.install(&temp, &self.path(Shelf::Blobs, file.digest))?;
        }
        Ok(file)
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> Result<FileRef> {
        let file = FileRef { digest: Digest::of(bytes), size: bytes.len() as u64, executable: false, private: false };
        if !self.has_blob(file.digest) {
            self.write(&self.path(Shelf::Blobs, file.digest), &zstd::bulk::compress(bytes, LEVEL)?)?;
        }
        Ok(file)
    }

    /// Takes in a compressed file from elsewhere, if it is the blob that it claims to be.
    pub fn adopt_blob(&self, compressed: &Path, file: &FileRef) -> Result<bool> {
        let intact = expand(fs_err::File::open(compressed)?, file.digest, file.size, io::sink())?.is_some();
        Ok(intact && self.install(compressed, &self.path(Shelf::Blobs, file.digest)).map(|()| true)?)
    }

    /// Writes a blob's content to `to`. False if the blob is missing or damaged.
    pub fn read_blob(&self, file: &FileRef, to: impl Write) -> Result<bool> {
        let path = self.path(Shelf::Blobs, file.digest);
        let Some(blob) = found(&path, std::fs::File::open(&path))? else { return Ok(false) };
        let intact = expand(blob, file.digest, file.size, to)?.is_some();
        if !intact {
            self.intact_blobs.get_or_init(Default::default);
            files::remove(&path)?;
        }
        Ok(intact)
    }

    pub fn copy_blob(&self, file: &FileRef, to: &Path) -> Result<bool> {
        let intact = self.read_blob(file, fs_err::File::create(to)?)?;
        if intact { files::set_executable(to, file.executable) } else { files::remove(to) }?;
        Ok(intact)
    }
}
