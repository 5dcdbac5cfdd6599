//! One of the user's files: hashed once in a build, and copied before any tool reads it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::base::{Digest, Error, Hashing, Kind, Result, files};
use crate::includes::Directives;
use crate::store::{Provenance, Stamps, Store, Temp, secret_key};

/// A file, whichever links lead to it.
pub struct DiskFile {
    real: PathBuf,
    /// `#pragma once` takes two headers with equal times and contents for one file, so each gets a time of its own.
    serial: u64,
    /// The first digest seen. All keys of one build agree on it.
    digest: OnceLock<Digest>,
    copy: OnceLock<Result<Temp>>,
    directives: OnceLock<Result<Arc<Directives>>>,
    stamps: Arc<Stamps>,
    store: Arc<Store>,
}

impl DiskFile {
    pub(super) fn new(real: PathBuf, serial: u64, stamps: Arc<Stamps>, store: Arc<Store>) -> Self {
        Self {
            real,
            serial,
            digest: OnceLock::new(),
            copy: OnceLock::new(),
            directives: OnceLock::new(),
            stamps,
            store,
        }
    }
}

#[derive(Clone)]
pub struct SourceFile {
    /// In a step's root.
    pub path: String,
    pub on_disk: PathBuf,
    /// That of the command that made it, if one did.
    pub provenance: Arc<Provenance>,
    pub(super) disk: Arc<DiskFile>,
}

impl SourceFile {
    /// Equal for two paths that lead to one file.
    pub fn identity(&self) -> u64 {
        self.disk.serial
    }

    pub fn digest(&self) -> Result<Digest> {
        if let Some(digest) = self.disk.digest.get() {
            return Ok(*digest);
        }
        let digest = self.disk.stamps.digest(&self.disk.real).map_err(|error| self.or_gone(error))?;
        Ok(*self.disk.digest.get_or_init(|| digest))
    }

    /// Whether it is no longer what the build read.
    pub fn is_edited(&self) -> bool {
        self.disk.digest.get().is_some_and(|seen| self.disk.stamps.digest(&self.disk.real).ok() != Some(*seen))
    }

    pub fn size(&self) -> u64 {
        std::fs::metadata(&self.disk.real).map_or(0, |metadata| metadata.len())
    }

    pub fn is_secret_key(&self) -> bool {
        secret_key::is_in(&self.disk.real, self.size())
    }

    /// The very bytes that keys are made from.
    pub fn read(&self) -> Result<Vec<u8>> {
        let bytes = fs_err::read(&self.disk.real).map_err(|error| self.or_gone(error.into()))?;
        self.expect(Digest::of(&bytes))?;
        Ok(bytes)
    }

    fn expect(&self, digest: Digest) -> Result<()> {
        if *self.disk.digest.get_or_init(|| digest) == digest { Ok(()) } else { Err(self.changed()) }
    }

    fn changed(&self) -> Error {
        Error::new(Kind::Stale, format!("{} changed during the build", self.on_disk.display()))
    }

    fn or_gone(&self, error: Error) -> Error {
        if self.disk.real.exists() { error } else { self.changed() }
    }

    /// Copies the very bytes that keys were made from, or fails.
    pub fn copy_to(&self, to: &Path) -> Result<()> {
        let mut from = fs_err::File::open(&self.disk.real).map_err(|error| self.or_gone(error.into()))?;
        let mut writer = Hashing::new(fs_err::File::create(to)?);
        if secret_key::is_in(to, std::io::copy(&mut from, &mut writer)?) {
            let error = invalid!("{} is a secret key, which no step may read", self.on_disk.display());
            return Err(error.help("move it out of the project"));
        }
        let (digest, copy) = writer.finish();
        self.expect(digest)?;
        Ok(copy.set_modified(files::fixed_time(self.disk.serial))?)
    }

    /// One such copy for the whole build, which no edit can reach.
    pub fn private_copy(&self) -> Result<&Path> {
        let copy = || {
            let temp = self.disk.store.temp();
            self.copy_to(&temp).map(|()| temp)
        };
        self.disk.copy.get_or_init(copy).as_ref().map(|temp| temp.as_path()).map_err(Error::clone)
    }

    pub(super) fn directives(&self) -> Result<Arc<Directives>> {
        let scan = || Ok(Arc::new(Directives::scan(&fs_err::read(self.private_copy()?)?, true)));
        self.disk.directives.get_or_init(scan).clone()
    }
}
