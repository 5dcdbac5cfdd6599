//! The toolchain of a `develop` prefix. It lies in that prefix, which the launcher knows by it, and is part of its name.

use std::collections::BTreeMap;

use crate::base::Result;
use crate::lock::{Lock, Resolution};

/// The note is a JSON object with this one key.
const KEY: &str = "lock";

pub fn note_text(lock: &Lock, resolution: &Resolution) -> Result<String> {
    let mut own = Lock::default();
    own.packages.extend(lock.packages(&resolution.toolchain).into_iter().map(|package| (package.id(), package)));
    let mut bare = Resolution { extra: false, gpus: None, runtime: Vec::new(), ..resolution.clone() };
    (bare.slot.name, bare.libraries, bare.tools) = Default::default();
    own.resolutions.push(bare);
    Ok(serde_json::to_string(&BTreeMap::from([(KEY, own)]))?)
}
