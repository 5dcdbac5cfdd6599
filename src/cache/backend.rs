//! One cache: a folder, a web server, an S3 bucket or a cluster. One that misbehaves costs a warning, and is dropped.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::trust::{Destination, UNSIGNED};
use super::{SecretKey, cluster, s3};
use crate::base::{Error, Result, guard, ui};
use crate::config::{CacheConfig, Credential, RemoteConfig, Settings};
use crate::remote::Client;
use crate::store::FORMAT;

const AT_ONCE: usize = 16;
/// A transfer gets this long, and a second more for each `SLOWEST` bytes that it has moved.
const PATIENCE: Duration = Duration::from_secs(4);
const SLOWEST: u64 = 100_000;
/// Lookups follow one another, so a few slow answers cost more than a cache saves.
const SLOW_ANSWER: Duration = Duration::from_millis(1500);
const SLOW_ANSWERS: u32 = 3;

pub struct Backend {
    pub config: CacheConfig,
    pub key: Option<SecretKey>,
    pub cluster: Option<Arc<Client>>,
    authorization: Option<http::HeaderValue>,
    store: OnceLock<Result<Arc<dyn ObjectStore>>>,
    slots: Semaphore,
    slow: AtomicU32,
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

fn path(name: &str) -> object_store::path::Path {
    format!("{FORMAT}/{name}").into()
}

impl Backend {
    pub fn new(config: &CacheConfig, settings: &Settings) -> Result<Self> {
        let own = config.credential.iter().map(|credential| (config.url.clone(), credential.clone()));
        let credentials: Vec<_> = settings.credentials.iter().cloned().chain(own).collect();
        let authorization = Credential::header(&credentials, &config.url);
        let cluster = || {
            let instance = percent_encoding::percent_decode_str(config.url.path().trim_matches('/'))
                .decode_utf8_lossy()
                .into_owned();
            let as_cache = || RemoteConfig { instance, ..settings.remote.aimed_at(&config.url) };
            Client::new(config.remote.clone().unwrap_or_else(as_cache), authorization.as_ref()).map(Arc::new)
        };
        Ok(Self {
            key: config.key.as_deref().map(SecretKey::read).transpose()?,
            cluster: config.url.scheme().starts_with("grpc").then(cluster).transpose()?,
            authorization,
            config: config.clone(),
            store: OnceLock::new(),
            slots: Semaphore::new(AT_ONCE),
            slow: AtomicU32::new(0),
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

    fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let url = &self.config.url;
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_connect_timeout(PATIENCE);
        let retry = RetryConfig { max_retries: 2, retry_timeout: PATIENCE, ..RetryConfig::default() };
        Ok(match url.scheme() {
            "file" => {
                let folder = url.to_file_path().map_err(|()| invalid!("this is not a folder"))?;
                Arc::new(PrefixStore::new(
                    LocalFileSystem::new(),
                    object_store::path::Path::from_absolute_path(folder)?,
                ))
            }
            "s3" => {
                let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
                let settings = s3::settings(&self.config, std::env::vars_os().filter_map(text));
                let bucket = settings.with_client_options(options).with_retry(retry).build()?;
                Arc::new(PrefixStore::new(bucket, url.path()))
            }
            _ => {
                let headers =
                    self.authorization.iter().map(|value| (http::header::AUTHORIZATION, value.clone())).collect();
                let builder = HttpBuilder::new().with_url(url.as_str().trim_end_matches('/')).with_retry(retry);
                Arc::new(builder.with_client_options(options.with_default_headers(headers)).build()?)
            }
        })
    }

    fn store(&self) -> Result<&Arc<dyn ObjectStore>> {
        self.store.get_or_init(|| self.connect()).as_ref().map_err(Error::clone)
    }

    /// Servers' answers can echo a request, so only their start is shown, and never a query.
    fn error(&self, error: impl Into<Error>) -> Error {
        let text = error.into().to_string();
        let text = self.config.url.query().map_or(text.clone(), |query| text.replace(query, ""));
        failed!("{}", text.split(['\n', '<']).next().unwrap_or_default().chars().take(400).collect::<String>())
    }

    fn warn(&self, warning: Error) {
        if !self.has_warned.swap(true, Relaxed) {
            ui::warn(warning);
        }
    }

    fn give_up(&self, why: Error) {
        self.is_down.store(true, Relaxed);
        let help = match (self.config.url.scheme(), self.config.is_users) {
            ("s3", true) => "check its address, and the AWS_* variables",
            ("s3", false) => {
                "a bucket that only the manifest names gets no AWS_* keys; to send them, give the same address to --cache, \
                 or under [[caches]] in your own configuration"
            }
            _ => "check its address, and its entry under [credentials]",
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

    /// Streams an entry to `sink`. The outer error is the sink's, and the inner one the cache's.
    async fn stream(&self, name: &str, limit: u64, mut sink: impl FnMut(&[u8]) -> Result<()>) -> Result<Result<bool>> {
        let _slot = self.slots.acquire().await?;
        if let Some(client) = &self.cluster {
            return match if self.is_down() { Ok(None) } else { cluster::get(client, name, limit).await } {
                Ok(Some(bytes)) => sink(&bytes).map(|()| Ok(true)),
                answer => Ok(answer.map(|_| false)),
            };
        }
        let (store, started) = match self.store() {
            Ok(store) if !self.is_down() => (store, Instant::now()),
            Ok(_) => return Ok(Ok(false)),
            Err(error) => return Ok(Err(error)),
        };
        let too_slow = || Ok(Err(failed!("it is too slow")));
        let answer = timeout(PATIENCE, store.get(&path(name))).await;
        if started.elapsed() > SLOW_ANSWER && self.slow.fetch_add(1, Relaxed) + 1 >= SLOW_ANSWERS {
            return too_slow();
        }
        let mut body = match answer {
            Ok(Ok(found)) => found.into_stream(),
            Ok(Err(object_store::Error::NotFound { .. })) => return Ok(Ok(false)),
            Ok(Err(error)) => return Ok(Err(self.error(error))),
            Err(_) => return too_slow(),
        };
        let mut moved = 0;
        while moved <= limit {
            let allowed = (PATIENCE + Duration::from_secs(moved / SLOWEST)).saturating_sub(started.elapsed());
            match timeout(allowed.min(2 * PATIENCE), body.try_next()).await {
                Ok(Ok(Some(chunk))) => {
                    moved += chunk.len() as u64;
                    sink(&chunk)?;
                }
                Ok(Ok(None)) => break,
                Ok(Err(error)) => return Ok(Err(self.error(error))),
                Err(_) => return too_slow(),
            }
        }
        Ok(Ok(true))
    }

    /// A small entry. An error is the cache's own.
    pub async fn try_get(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let found = self.stream(name, limit, |chunk| Ok(bytes.write_all(chunk)?)).await??;
        Ok(found.then_some(bytes))
    }

    pub async fn get(&self, name: &str, limit: u64) -> Option<Vec<u8>> {
        self.try_get(name, limit).await.map_err(|error| self.give_up(error)).ok()?
    }

    pub async fn download(&self, name: &str, to: &Path, limit: u64) -> Result<bool> {
        let (mut file, bar) = (None, (limit > 4 << 20).then(|| ui::transfer_bar(name, limit)));
        let write = |chunk: &[u8]| {
            bar.iter().for_each(|bar| bar.inc(chunk.len() as u64));
            let file = match &mut file {
                Some(file) => file,
                None => file.insert(fs_err::File::create(to)?),
            };
            Ok(file.write_all(chunk)?)
        };
        let found = self.stream(name, limit, write).await?.map_err(|error| self.give_up(error));
        Ok(found.unwrap_or(false) && to.exists())
    }

    async fn request<T>(&self, bytes: usize, send: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        let _slot = self.slots.acquire().await?;
        match timeout(4 * PATIENCE + Duration::from_secs(bytes as u64 / SLOWEST), send).await {
            Ok(Err(object_store::Error::NotFound { .. })) if bytes == 0 => Ok(None),
            Ok(done) => done.map(Some).map_err(|error| self.error(error)),
            Err(_) => Err(failed!("it is too slow")),
        }
    }

    /// Whether an entry is there, and has not been seen to be bad.
    pub async fn has(&self, name: &str) -> Result<bool> {
        let is_rejected = guard(&self.rejected).contains(name);
        if let Some(client) = &self.cluster {
            return Ok(!is_rejected && cluster::has(client, name).await?);
        }
        Ok(!is_rejected && self.request(0, self.store()?.head(&path(name))).await?.is_some())
    }

    pub async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        if let Some(client) = &self.cluster {
            return cluster::put(client, name, bytes).await;
        }
        self.request(bytes.len().max(1), self.store()?.put(&path(name), bytes.into())).await.map(drop)
    }

    pub async fn list(&self) -> Result<Vec<ObjectMeta>> {
        if self.cluster.is_some() {
            return Err(invalid!("{self} cannot be listed").help("a cluster evicts its own entries"));
        }
        let listing = self.store()?.list(Some(&FORMAT.into())).try_collect().await;
        listing.map_err(|error| {
            self.error(error)
                .context(format!("cannot list {self}"))
                .help("a web server needs WebDAV for this; or prune its folder on the server")
        })
    }

    pub async fn delete(&self, entry: &ObjectMeta) -> Result<()> {
        self.request(0, self.store()?.delete(&entry.location)).await.map(drop)
    }
}
