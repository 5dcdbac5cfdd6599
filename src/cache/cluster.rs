//! A Remote Execution server as a cache. It keeps blobs uncompressed, so that one that a worker made is not sent again.

use std::time::Duration;

use async_trait::async_trait;

use super::backend::{Listed, Sink, Transport};
use crate::base::{Error, Result};
use crate::config::{CacheConfig, RemoteConfig, Settings};
use crate::remote::Client;
use crate::store::FORMAT;

/// A build can do without a cache, so it does not wait long for a busy one.
const PATIENCE: Duration = Duration::from_secs(8);

/// A cache's URL has the instance name as its path.
pub fn client(config: &CacheConfig, settings: &Settings, authorization: Option<&http::HeaderValue>) -> Result<Client> {
    let remote = config.remote.clone().unwrap_or_else(|| {
        let instance = percent_encoding::percent_decode_str(config.url.path().trim_matches('/')).decode_utf8_lossy();
        RemoteConfig { instance: instance.into_owned(), patience: PATIENCE, ..settings.remote.aimed_at(&config.url) }
    });
    Client::new(remote, authorization)
}

fn is_blob(name: &str) -> bool {
    name.starts_with("blobs/")
}

fn refusal(client: &Client, status: &tonic::Status) -> Error {
    failed!("{}", client.explain(status))
}

/// A server that is down has already been reported, and counts as empty.
async fn get(client: &Client, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
    let read = async {
        match client.find(&format!("{FORMAT}/{name}")).await?.filter(|blob| blob.size <= limit) {
            Some(blob) => client.download(blob).await.map(Some),
            None => Ok(None),
        }
    };
    match read.await {
        Ok(Some(bytes)) if is_blob(name) => Ok(Some(zstd::encode_all(&bytes[..], 3)?)),
        Err(status) if client.is_down() || status.code() == tonic::Code::NotFound => Ok(None),
        answer => answer.map_err(|status| refusal(client, &status)),
    }
}

#[async_trait]
impl Transport for Client {
    async fn stream(&self, name: &str, limit: u64, sink: Sink<'_>) -> Result<Result<bool>> {
        match get(self, name, limit).await {
            Ok(Some(bytes)) => sink(&bytes).map(|()| Ok(true)),
            Ok(None) => Ok(Ok(false)),
            Err(error) => Ok(Err(error)),
        }
    }

    async fn has(&self, name: &str) -> Result<bool> {
        let found = self.find(&format!("{FORMAT}/{name}")).await.map_err(|status| refusal(self, &status))?;
        Ok(found.is_some())
    }

    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let bytes = if is_blob(name) { zstd::decode_all(&bytes[..])? } else { bytes };
        Client::put(self, &format!("{FORMAT}/{name}"), bytes).await.map_err(|status| refusal(self, &status))
    }

    async fn list(&self, _: &str) -> Result<Vec<Listed>> {
        Err(invalid!("it has no listing").help("a cluster evicts its own entries"))
    }

    async fn delete(&self, _: &str) -> Result<()> {
        Err(invalid!("entries cannot be deleted from {self}").help("a cluster evicts its own entries"))
    }
}
