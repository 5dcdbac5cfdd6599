//! Lets many short processes share their connections to caches, through one that stays for a minute after the last.
//!
//! It only carries bytes: each client checks signatures and digests itself, and asks the cache directly if the relay is
//! missing, killed or stuck.

mod protocol;
mod server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use protocol::{Address, Cache, Operation, RelayRequest, Reply};
pub use server::serve;
use tokio::io::BufReader;
use tokio::net::UnixStream;

use super::direct::Direct;
use super::storage::Listed;
use super::transport::{Sink, Transport};
use crate::base::{Result, os};
use crate::config::{CacheConfig, Settings};

/// The first argument of the relay's process.
pub const RELAY: &str = "__relay";
const STARTING_TRIES: usize = 100;
const STARTING_PAUSE: Duration = Duration::from_millis(2);

pub struct Relayed {
    cache: Cache,
    address: Address,
    direct: Direct,
    has_failed: AtomicBool,
}

impl Relayed {
    pub fn new(config: &CacheConfig, authorization: Option<http::HeaderValue>, settings: &Settings) -> Self {
        Self {
            cache: Cache::new(config, authorization.as_ref()),
            address: Address::of(&settings.store),
            direct: Direct::new(config.clone(), authorization),
            has_failed: AtomicBool::new(false),
        }
    }

    async fn connect(&self) -> Result<UnixStream> {
        if let Ok(stream) = self.address.connect().await {
            return Ok(stream);
        }
        // Of several that start at once, all but one find the address taken, and end.
        os::start_detached(&[RELAY, &self.address.0])?;
        for _ in 0..STARTING_TRIES {
            tokio::time::sleep(STARTING_PAUSE).await;
            if let Ok(stream) = self.address.connect().await {
                return Ok(stream);
            }
        }
        Err(failed!("the relay does not start"))
    }

    async fn exchange(&self, operation: Operation, name: &str, body: &[u8]) -> Result<(Reply, Vec<u8>)> {
        let mut stream = BufReader::new(self.connect().await?);
        if !protocol::is_own_user(stream.get_ref()) {
            return Err(failed!("the relay is another user's"));
        }
        let request = RelayRequest {
            cache: self.cache.clone(),
            environment: protocol::environment(),
            operation,
            name: name.to_owned(),
        };
        protocol::send(&mut stream, &request, body).await?;
        protocol::receive(&mut stream).await
    }

    /// `None` if the relay is of no use. An error is the cache's.
    async fn ask(&self, operation: Operation, name: &str, body: &[u8]) -> Option<Result<Option<Vec<u8>>>> {
        if self.has_failed.load(Relaxed) {
            return None;
        }
        match self.exchange(operation, name, body).await {
            Ok((Reply::Found, bytes)) => Some(Ok(Some(bytes))),
            Ok((Reply::Missing, _)) => Some(Ok(None)),
            Ok((Reply::Failed(why), _)) => Some(Err(failed!("{why}"))),
            Ok((Reply::Refused, _)) | Err(_) => {
                self.has_failed.store(true, Relaxed);
                None
            }
        }
    }
}

#[async_trait]
impl Transport for Relayed {
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>> {
        match self.ask(Operation::Get { limit }, name, &[]).await {
            Some(Ok(Some(bytes))) => sink(&bytes).map(|()| Ok(true)),
            Some(other) => Ok(other.map(|_| false)),
            None => self.direct.stream(name, limit, sink).await,
        }
    }

    async fn has(&self, name: &str) -> Result<bool> {
        match self.ask(Operation::Has, name, &[]).await {
            Some(answer) => Ok(answer?.is_some()),
            None => self.direct.has(name).await,
        }
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        match self.ask(Operation::Put, name, &bytes).await {
            Some(answer) => answer.map(drop),
            None => self.direct.put(name, bytes).await,
        }
    }

    async fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        self.direct.list(directory).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.direct.delete(name).await
    }
}
