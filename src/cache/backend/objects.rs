//! A directory, a web server or an S3 bucket as a cache, through `object_store`.

use std::ffi::OsString;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::time::timeout;

use super::{Sink, Transport};
use crate::base::{Error, Result};
use crate::cache::s3;
use crate::config::CacheConfig;
use crate::store::FORMAT;

/// A transfer gets this long, and a second more for each `SLOWEST` bytes that it has moved.
const PATIENCE: Duration = Duration::from_secs(4);
const SLOWEST: u64 = 100_000;
/// Lookups are sequential, so a few slow responses cost more than a cache saves.
const SLOW_ANSWER: Duration = Duration::from_millis(1500);
const SLOW_ANSWERS: u32 = 3;

pub struct Objects {
    config: CacheConfig,
    authorization: Option<http::HeaderValue>,
    store: OnceLock<Result<Arc<dyn ObjectStore>>>,
    slow: AtomicU32,
}

fn path(name: &str) -> object_store::path::Path {
    format!("{FORMAT}/{name}").into()
}

impl Objects {
    pub fn new(config: CacheConfig, authorization: Option<http::HeaderValue>) -> Self {
        Self { config, authorization, store: OnceLock::new(), slow: AtomicU32::new(0) }
    }

    fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let url = &self.config.url;
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_connect_timeout(PATIENCE);
        let retry = RetryConfig { max_retries: 2, retry_timeout: PATIENCE, ..RetryConfig::default() };
        Ok(match url.scheme() {
            "file" => {
                let folder = url.to_file_path().map_err(|()| invalid!("this is not a directory"))?;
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

    /// A server's response can echo the request, so only its start is shown, and never a query string.
    fn error(&self, error: impl Into<Error>) -> Error {
        let text = error.into().to_string();
        let text = self.config.url.query().map_or(text.clone(), |query| text.replace(query, ""));
        failed!("{}", text.split(['\n', '<']).next().unwrap_or_default().chars().take(400).collect::<String>())
    }

    async fn request<T>(&self, bytes: usize, send: impl Future<Output = object_store::Result<T>>) -> Result<Option<T>> {
        match timeout(4 * PATIENCE + Duration::from_secs(bytes as u64 / SLOWEST), send).await {
            Ok(Err(object_store::Error::NotFound { .. })) if bytes == 0 => Ok(None),
            Ok(done) => done.map(Some).map_err(|error| self.error(error)),
            Err(_) => Err(failed!("it is too slow")),
        }
    }
}

#[async_trait]
impl Transport for Objects {
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>> {
        let store = match self.store() {
            Ok(store) => store,
            Err(error) => return Ok(Err(error)),
        };
        let started = Instant::now();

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

    async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.request(0, self.store()?.head(&path(name))).await?.is_some())
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.request(bytes.len().max(1), self.store()?.put(&path(name), bytes.into())).await.map(drop)
    }

    async fn list(&self, cache: &str) -> Result<Vec<ObjectMeta>> {
        let listing = self.store()?.list(Some(&FORMAT.into())).try_collect().await;
        listing.map_err(|error| {
            self.error(error)
                .context(format!("cannot list {cache}"))
                .help("a web server needs WebDAV for this; or prune its directory on the server")
        })
    }

    async fn delete(&self, entry: &ObjectMeta) -> Result<()> {
        self.request(0, self.store()?.delete(&entry.location)).await.map(drop)
    }
}
