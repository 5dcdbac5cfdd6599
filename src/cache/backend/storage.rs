//! A place that holds files by name: a directory, a web server or an S3 bucket.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::base::{Error, Result};
use crate::store::FORMAT;

pub type Body = BoxStream<'static, Result<Vec<u8>>>;

pub struct Listed {
    /// As `blobs/DIGEST`.
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
}

#[derive(PartialEq)]
pub enum Written {
    Whole,
    /// The server limits the size of a request.
    TooLarge,
}

/// Names are relative to the directory of the cache's format.
#[async_trait]
pub trait Storage: Send + Sync {
    async fn get(&self, name: &str) -> Result<Option<Body>>;

    async fn has(&self, name: &str) -> Result<bool>;

    async fn put(&self, name: &str, bytes: &[u8]) -> Result<Written>;

    async fn list(&self, directory: &str) -> Result<Vec<Listed>>;

    /// A file that is gone already is no error.
    async fn delete(&self, name: &str) -> Result<()>;
}

/// What `object_store` serves.
#[async_trait]
pub trait Objects: Send + Sync {
    /// Makes a request, perhaps more than once. `None` if the file does not exist.
    async fn request<T: Send, F: Future<Output = object_store::Result<T>> + Send>(
        &self,
        send: impl Fn(Arc<dyn ObjectStore>) -> F + Send + Sync,
    ) -> Result<Option<T>>;
}

pub struct InObjects<O>(pub O);

pub fn found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

#[async_trait]
impl Objects for Arc<dyn ObjectStore> {
    async fn request<T: Send, F: Future<Output = object_store::Result<T>> + Send>(
        &self,
        send: impl Fn(Arc<dyn ObjectStore>) -> F + Send + Sync,
    ) -> Result<Option<T>> {
        Ok(found(send(self.clone()).await)?)
    }
}

fn path(name: &str) -> Path {
    format!("{FORMAT}/{name}").into()
}

#[async_trait]
impl<O: Objects> Storage for InObjects<O> {
    async fn get(&self, name: &str) -> Result<Option<Body>> {
        let answer = self.0.request(|store| async move { store.get(&path(name)).await }).await?;
        Ok(answer.map(|found| found.into_stream().map_ok(Vec::from).map_err(Error::from).boxed()))
    }

    async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.0.request(|store| async move { store.head(&path(name)).await }).await?.is_some())
    }

    async fn put(&self, name: &str, bytes: &[u8]) -> Result<Written> {
        let answer = self.0.request(|store| async move { store.put(&path(name), bytes.to_vec().into()).await }).await?;
        answer.map(|_| Written::Whole).ok_or_else(|| failed!("it does not exist"))
    }

    async fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        let list = |store: Arc<dyn ObjectStore>| store.list(Some(&path(directory))).try_collect::<Vec<_>>();
        let listed = |file: object_store::ObjectMeta| {
            let name = file.location.as_ref().strip_prefix(FORMAT)?.trim_start_matches('/').to_owned();
            Some(Listed { name, size: file.size, modified: file.last_modified.into() })
        };
        Ok(self.0.request(list).await?.into_iter().flatten().filter_map(listed).collect())
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.0.request(|store| async move { store.delete(&path(name)).await }).await.map(drop)
    }
}
