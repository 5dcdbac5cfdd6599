//! Binary caches: records, blobs and packages that other machines made.

mod backend;
mod choice;
mod cluster;
mod headers;
mod prune;
mod push;
mod signing;
mod trust;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use backend::{Backend, RELAY, serve_relay};
pub use choice::Choice;
pub use prune::prune;
use signing::Envelope;
pub use signing::{PublicKey, SecretKey};
use trust::Trust;

use crate::base::{Digest, Result, Sha256, blocking};
use crate::config::{CacheConfig, Settings};
use crate::store::{FileRef, Reads, Record, Shelf, Store, decode};

const LARGEST_DOCUMENT: u64 = 32 << 20;

/// The caches of one run, in the order that they are tried, and whose word this project takes.
#[derive(Default)]
pub struct Caches {
    pub backends: Vec<Backend>,
    pub trust: Trust,
    pub downloaded: AtomicU64,
}

impl Caches {
    fn open(configs: &[CacheConfig], settings: &Settings, offline: bool) -> Result<Self> {
        let mut caches = Self::default();
        for config in configs {
            let (backend, trust) = (Backend::new(config, settings)?, &mut caches.trust);
            for key in &config.users_keys {
                trust.vouch_for(key.parse::<PublicKey>()?.value.to_string());
            }
            for key in &config.projects_keys {
                trust.accept(key.parse::<PublicKey>()?.value.to_string());
            }
            if let Some(key) = &backend.key {
                trust.vouch_for(key.public().to_string());
            }
            if config.remote.is_some() {
                trust.vouch_for(backend.cluster_signer());
            }
            if config.unsigned {
                trust.accept(backend.unsigned_signer());
            }
            if !offline || config.url.scheme() == "file" {
                caches.backends.push(backend);
            }
        }
        Ok(caches)
    }

    /// Lists are only hints, and need no signature: the key of the record that one leads to covers it.
    pub async fn reads(&self, backend: &Backend, base: Digest) -> Vec<Reads> {
        let name = format!("reads/{base}");
        let Some(bytes) = backend.get(&name, LARGEST_DOCUMENT).await else { return Vec::new() };
        decode(&bytes).unwrap_or_else(|| {
            backend.reject(&name, "is damaged");
            Vec::new()
        })
    }

    pub async fn record(&self, backend: &Backend, key: Digest) -> Option<Record> {
        let name = format!("records/{key}");
        let envelope = decode::<Envelope>(&backend.get(&name, LARGEST_DOCUMENT).await?);
        let opened = envelope
            .ok_or("is damaged")
            .and_then(|envelope| envelope.open(key, &self.trust, &backend.unsigned_signer()));
        let record = opened.inspect_err(|why| backend.reject(&name, why)).ok()?;
        self.downloaded.fetch_add(1, Relaxed);
        Some(record)
    }

    /// Brings a blob into the store from the first cache that has it intact. Its digest is all the proof needed.
    pub async fn blob(&self, store: &Arc<Store>, file: FileRef) -> Result<bool> {
        if self.backends.is_empty() || file.private {
            return Ok(false);
        }
        let (_held, name) =
            (store.lock(file.digest, "a download from a cache").await?, format!("blobs/{}", file.digest));
        for backend in &self.backends {
            let (temp, shared) = (store.temp(), store.clone());
            if store.has_blob(file.digest) {
                return Ok(true);
            }
            if backend.download(&name, &temp, file.size + file.size / 64 + 1024).await? {
                match blocking(move || shared.adopt_blob(&temp, &file)).await? {
                    true => return Ok(true),
                    false => backend.reject(&name, "does not match its digest"),
                }
            }
        }
        Ok(false)
    }

    /// Puts a package's archive where the fetcher looks for its downloads.
    pub async fn package(&self, store: &Store, sha256: Sha256, size: u64) -> Result<bool> {
        // The lock gave no size to bound a download by.
        if size == 0 {
            return Ok(false);
        }
        let name = format!("packages/{sha256}");
        for backend in &self.backends {
            let temp = store.temp();
            if backend.download(&name, &temp, size).await? {
                let path = temp.clone();
                if blocking(move || Sha256::of_file(&path)).await? == sha256 {
                    return store.install(&temp, &store.path(Shelf::Downloads, sha256)).map(|()| true);
                }
                backend.reject(&name, "does not match the lock");
            }
        }
        Ok(false)
    }
}
