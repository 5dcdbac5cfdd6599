//! How a cache's entries are read and written.

use async_trait::async_trait;

use super::storage::Listed;
use crate::base::Result;

/// Receives an entry's bytes, a chunk at a time.
pub type Sink<'a> = &'a mut (dyn FnMut(&[u8]) -> Result<()> + Send);

#[async_trait]
pub trait Transport: Send + Sync {
    /// Streams about `limit` bytes of an entry at most, and says whether it exists. The outer error is the sink's, and
    /// the inner one the cache's.
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>>;

    async fn has(&self, name: &str) -> Result<bool>;

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;

    async fn list(&self, directory: &str) -> Result<Vec<Listed>>;

    async fn delete(&self, name: &str) -> Result<()>;
}
