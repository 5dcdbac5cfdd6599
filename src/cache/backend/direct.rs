//! A directory, a web server or an S3 bucket as a cache, with a limit on how long each request may take.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::s3::Bucket;
use super::storage::{Body, InObjects, Listed, Storage, Written};
use super::web::Web;
use super::{Sink, Transport, parts};
use crate::base::{Error, Result, ui};
use crate::config::CacheConfig;

/// A transfer gets this long, and a second more for each `SLOWEST` bytes that it has moved.
const PATIENCE: Duration = Duration::from_secs(4);
const SLOWEST: u64 = 100_000;
/// Lookups are sequential, so a few slow responses cost more than a cache saves.
const SLOW_ANSWER: Duration = Duration::from_millis(1500);
const SLOW_ANSWERS: u32 = 3;

pub struct Direct {
    config: CacheConfig,
    authorization: Option<http::HeaderValue>,
    storage: OnceCell<Result<Arc<dyn Storage>>>,
    slow: AtomicU32,
    /// The server has refused a request for its size.
    needs_parts: AtomicBool,
}

fn too_slow() -> Error {
    failed!("it is too slow")
}

async fn in_time<T>(bytes: usize, request: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = 4 * PATIENCE + Duration::from_secs(bytes as u64 / SLOWEST);
    timeout(limit, request).await.unwrap_or_else(|_| Err(too_slow()))
}

impl Direct {
    pub fn new(config: CacheConfig, authorization: Option<http::HeaderValue>) -> Self {
        Self { config, authorization, storage: OnceCell::new(), slow: AtomicU32::new(0), needs_parts: false.into() }
    }

    async fn connect(&self) -> Result<Arc<dyn Storage>> {
        let url = &self.config.url;
        Ok(match url.scheme() {
            "file" => {
                let folder = url.to_file_path().map_err(|()| invalid!("this is not a directory"))?;
                let folder = object_store::path::Path::from_absolute_path(folder)?;
                Arc::new(InObjects(Arc::new(PrefixStore::new(LocalFileSystem::new(), folder)) as Arc<dyn ObjectStore>))
            }
            "s3" => Arc::new(InObjects(Bucket::open(&self.config, PATIENCE).await?)),
            _ => Arc::new(Web::new(url, self.authorization.as_ref(), PATIENCE)?),
        })
    }

    async fn storage(&self) -> Result<&Arc<dyn Storage>> {
        self.storage.get_or_init(|| self.connect()).await.as_ref().map_err(Error::clone)
    }

    /// A directory may be a web server's.
    fn may_be_in_parts(&self, name: &str) -> bool {
        self.config.url.scheme() != "s3" && parts::applies_to(name)
    }

    async fn open(&self, name: &str) -> Result<Option<Body>> {
        let (storage, started) = (self.storage().await?, Instant::now());
        let answer = timeout(PATIENCE, storage.get(name)).await;
        if started.elapsed() > SLOW_ANSWER && self.slow.fetch_add(1, Relaxed) + 1 >= SLOW_ANSWERS {
            return Err(too_slow());
        }
        match answer.map_err(|_| too_slow())?? {
            None if self.may_be_in_parts(name) => {
                timeout(PATIENCE, parts::get(storage, name)).await.map_err(|_| too_slow())?
            }
            body => Ok(body),
        }
    }
}

#[async_trait]
impl Transport for Direct {
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>> {
        let mut body = match self.open(name).await {
            Ok(Some(body)) => body,
            other => return Ok(other.map(|_| false)),
        };
        let (started, mut moved) = (Instant::now(), 0);
        while moved <= limit {
            let allowed = (PATIENCE + Duration::from_secs(moved / SLOWEST)).saturating_sub(started.elapsed());
            match timeout(allowed.min(2 * PATIENCE), body.try_next()).await {
                Ok(Ok(Some(chunk))) => {
                    moved += chunk.len() as u64;
                    sink(&chunk)?;
                }
                Ok(Ok(None)) => break,
                Ok(Err(error)) => return Ok(Err(error)),
                Err(_) => return Ok(Err(too_slow())),
            }
        }
        Ok(Ok(true))
    }

    async fn has(&self, name: &str) -> Result<bool> {
        let storage = self.storage().await?;
        let index = format!("{name}{}", parts::INDEX);
        Ok(in_time(0, storage.has(name)).await?
            || self.may_be_in_parts(name) && in_time(0, storage.has(&index)).await?)
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let storage = self.storage().await?;
        let may_split = self.may_be_in_parts(name) && bytes.len() > parts::PART;
        let is_known_too_large = may_split && self.needs_parts.load(Relaxed);
        if !is_known_too_large && in_time(bytes.len(), storage.put(name, &bytes)).await? == Written::Whole {
            return Ok(());
        }
        self.needs_parts.store(true, Relaxed);
        if may_split && in_time(bytes.len(), parts::put(&**storage, name, &bytes)).await? == Written::Whole {
            return Ok(());
        }
        let size = ui::size(bytes.len() as u64);
        Err(failed!("it takes no file of {size}; raise its limit, which is `client_max_body_size` in nginx"))
    }

    async fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        self.storage().await?.list(directory).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        in_time(0, self.storage().await?.delete(name)).await
    }
}
