//! One cache: a directory, a web server, an S3 bucket or a cluster. One that fails is dropped with a warning.

mod direct;
mod parts;
mod relay;
mod s3;
mod storage;
mod transport;
mod web;

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use direct::Direct;
pub(super) use parts::INDEX as INDEX_OF_PARTS;
use relay::Relayed;
pub use relay::{RELAY, serve as serve_relay};
pub(super) use storage::Listed;
use tokio::sync::Semaphore;
pub(super) use transport::{Sink, Transport};

use super::trust::{Destination, UNSIGNED};
use super::{SecretKey, cluster};
use crate::base::{Error, Result, guard, ui};
use crate::config::{CacheConfig, Credential, Settings};
use crate::remote::Client;

const AT_ONCE: usize = 16;

pub struct Backend {
    pub config: CacheConfig,
    pub key: Option<SecretKey>,
    pub cluster: Option<Arc<Client>>,
    transport: Arc<dyn Transport>,
    slots: Semaphore,
    is_down: AtomicBool,
    has_warned: AtomicBool,
    /// Entries that failed a check, which a push writes again.
    rejected: Mutex<HashSet<String>>,
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.config.url[..url::Position::AfterPath].trim_start_matches("file://").trim_end_matches('/'))
    }
}

impl Backend {
    pub fn new(config: &CacheConfig, settings: &Settings) -> Result<Self> {
        let key = config.key.as_deref().map(SecretKey::read).transpose()?;
        let mut credentials = settings.credentials.clone();
        if let Some(credential) = &config.credential {
            credentials.push((config.url.clone(), credential.clone()));
        }
        let authorization = Credential::header(&credentials, &config.url)?;
        let (cluster, transport): (_, Arc<dyn Transport>) = if config.url.scheme().starts_with("grpc") {
            let client = Arc::new(cluster::client(config, settings, authorization.as_ref())?);
            (Some(client.clone()), client)
        } else if settings.uses_relay && config.url.scheme() != "file" {
            (None, Arc::new(Relayed::new(config, authorization, settings)))
        } else {
            (None, Arc::new(Direct::new(config.clone(), authorization)))
        };
        Ok(Self {
            config: config.clone(),
            key,
            cluster,
            transport,
            slots: Semaphore::new(AT_ONCE),
            is_down: AtomicBool::new(false),
            has_warned: AtomicBool::new(false),
            rejected: Mutex::default(),
        })
    }

    fn signer(&self, start: &str) -> String {
        format!("{start}{self}:{}", crate::base::Digest::of(self.config.url.as_str()))
    }

    /// The signer of this cache's unsigned records, which anyone who can write there may have made.
    pub fn unsigned_signer(&self) -> String {
        self.signer(UNSIGNED)
    }

    /// The signer of what this server's workers ran.
    pub fn cluster_signer(&self) -> String {
        self.signer("cluster:")
    }

    pub(super) fn destination(&self) -> Destination {
        let key = self.key.as_ref().map(|key| key.public().to_string());
        Destination { key, unsigned: self.config.unsigned.then(|| self.unsigned_signer()) }
    }

    fn warn(&self, warning: Error) {
        if !self.has_warned.swap(true, Relaxed) {
            ui::warn(warning);
        }
    }

    fn give_up(&self, why: Error) {
        self.is_down.store(true, Relaxed);
        let help = match (self.config.url.scheme(), self.config.is_users) {
            ("s3", true) => "check its URL, and AWS_PROFILE or the other AWS_* variables",
            ("s3", false) => {
                "a bucket that only the manifest names gets no AWS_* keys; to send them, give the same URL to --cache, \
                 or under [[caches]] in your own configuration"
            }
            _ => "check its URL, and its entry under [credentials]",
        };
        self.warn(failed!("going on without the cache {self}: {why}").help(help));
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed) || self.cluster.as_ref().is_some_and(|client| client.is_down())
    }

    pub fn reject(&self, name: &str, why: &str) {
        guard(&self.rejected).insert(name.to_owned());
        let help = if why.contains("signed") {
            "pass its public key with --trust, or opt out with --allow-unsigned URL"
        } else {
            "a push will replace it"
        };
        self.warn(failed!("in the cache {self}, {name:.24} {why}; what fails a check is built instead").help(help));
    }

    /// The outer error is the sink's, and the inner one the cache's.
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>> {
        let _slot = self.slots.acquire().await?;
        if self.is_down() {
            return Ok(Ok(false));
        }
        self.transport.stream(name, limit, sink).await
    }

    /// Reads a small entry, and returns the cache's errors instead of dropping the cache.
    pub async fn try_get(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let found = self.stream(name, limit, &mut |chunk| Ok(bytes.write_all(chunk)?)).await??;
        Ok(found.then_some(bytes))
    }

    pub async fn get(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        self.try_get(name, limit).await.map_err(|error| self.give_up(error)).ok()?
    }

    pub async fn download(&self, name: &str, to: &Path, limit: u64) -> Result<bool> {
        let mut file = None;
        let bar = (limit > 4 << 20).then(|| ui::transfer_bar(name, limit));
        let mut write = |chunk: &[u8]| {
            if let Some(bar) = &bar {
                bar.inc(chunk.len() as u64);
            }
            let file = match &mut file {
                Some(file) => file,
                None => file.insert(fs_err::File::create(to)?),
            };
            Ok(file.write_all(chunk)?)
        };
        let found = self.stream(name, limit, &mut write).await?.map_err(|error| self.give_up(error));
        Ok(found.unwrap_or(false) && to.exists())
    }

    /// Whether an entry exists, and has not failed a check.
    pub async fn has(&self, name: &str) -> Result<bool> {
        if guard(&self.rejected).contains(name) {
            return Ok(false);
        }
        let _slot = self.slots.acquire().await?;
        self.transport.has(name).await
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let _slot = self.slots.acquire().await?;
        self.transport.put(name, bytes).await
    }

    pub async fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        self.transport.list(directory).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let _slot = self.slots.acquire().await?;
        self.transport.delete(name).await
    }
}
