//! A Remote Execution server as a cache. It keeps blobs uncompressed, so that one that a worker made is not sent again.

use crate::base::Result;
use crate::remote::Client;
use crate::store::FORMAT;

fn is_blob(name: &str) -> bool {
    name.starts_with("blobs/")
}

fn refusal(client: &Client, status: &tonic::Status) -> crate::base::Error {
    failed!("{}", client.explain(status))
}

/// A server that was given up has had its warning, and holds nothing.
pub async fn get(client: &Client, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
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

pub async fn has(client: &Client, name: &str) -> Result<bool> {
    client.find(&format!("{FORMAT}/{name}")).await.map(|blob| blob.is_some()).map_err(|status| refusal(client, &status))
}

pub async fn put(client: &Client, name: &str, bytes: Vec<u8>) -> Result<()> {
    let bytes = if is_blob(name) { zstd::decode_all(&bytes[..])? } else { bytes };
    client.put(&format!("{FORMAT}/{name}"), bytes).await.map_err(|status| refusal(client, &status))
}
