//! A large entry as several files, for a web server that limits the size of a request, as nginx does by default.
//!
//! `NAME.parts` is written last, and leads to `NAME.TAG.0` and the rest.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::storage::{Body, Storage, Written};
use crate::base::{Digest, Result};
use crate::store::{decode, encode};

/// Just under nginx's default limit.
pub const PART: usize = 1_000_000;
/// The end of the name of the file that leads to the others.
pub const INDEX: &str = ".parts";
const AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
struct Index {
    /// Two pushes may compress one blob differently, and their parts must not mix.
    tag: u64,
    count: usize,
}

impl Index {
    fn names(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let start = format!("{name}.{:016x}", self.tag);
        (0..self.count).map(move |number| format!("{start}.{number}"))
    }
}

/// Records are small, and a second request for each one that is missing would slow every build.
pub fn applies_to(name: &str) -> bool {
    name.starts_with("blobs/") || name.starts_with("packages/")
}

pub async fn put(storage: &dyn Storage, name: &str, bytes: &[u8]) -> Result<Written> {
    let tag = u64::from_be_bytes(Digest::of(bytes).0[..8].try_into()?);
    let index = Index { tag, count: bytes.len().div_ceil(PART) };
    let parts: Vec<_> = index.names(name).zip(bytes.chunks(PART)).collect();
    let sending: Vec<_> = parts.iter().map(|(name, part)| storage.put(name, part)).collect();
    let written: Vec<Written> = stream::iter(sending).buffer_unordered(AT_ONCE).try_collect().await?;
    if written.contains(&Written::TooLarge) {
        return Ok(Written::TooLarge);
    }
    storage.put(&format!("{name}{INDEX}"), &encode(&index)?).await
}

/// If a part is gone, the body ends there, and so fails the check of its digest.
pub async fn get(storage: &Arc<dyn Storage>, name: &str) -> Result<Option<Body>> {
    let Some(mut body) = storage.get(&format!("{name}{INDEX}")).await? else { return Ok(None) };
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await?.filter(|_| bytes.len() < PART) {
        bytes.extend(chunk);
    }
    let (names, storage) = (decode::<Index>(&bytes).map(|index| index.names(name)), storage.clone());
    let get = move |name: String| {
        let storage = storage.clone();
        async move { storage.get(&name).await }
    };
    let bodies = stream::iter(names.into_iter().flatten()).map(get).buffered(AT_ONCE);
    let bodies = bodies.map(Result::transpose).scan((), |(), body| std::future::ready(body));
    // An empty first chunk tells an entry that is damaged from one that is missing.
    Ok(Some(stream::iter([Ok(Vec::new())]).chain(bodies.try_flatten()).boxed()))
}
