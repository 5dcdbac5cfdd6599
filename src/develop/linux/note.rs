//! The toolchain of a `develop` prefix. It lies in that prefix, which the launcher knows by it, and is part of its name.

use std::collections::BTreeMap;

use crate::base::Result;
use crate::lock::{Lock, Resolution};
use crate::project::environment::open_prefix;
use crate::toolchain::Prefix;
use crate::toolchain::for_develop::{Host, User};

/// The note is a JSON object with this one key.
const KEY: &str = "lock";

fn note_text(lock: &Lock, resolution: &Resolution) -> Result<String> {
    let mut own = Lock::default();
    own.packages.extend(lock.packages(&resolution.toolchain).into_iter().map(|package| (package.id(), package)));
    let mut bare =
        Resolution { extra: false, gpus: None, torch: None, backend: None, runtime: Vec::new(), ..resolution.clone() };
    (bare.slot.name, bare.libraries, bare.tools) = Default::default();
    own.resolutions.push(bare);
    Ok(serde_json::to_string(&BTreeMap::from([(KEY, own)]))?)
}

/// The toolchain with every locked library and tool, and its note.
pub fn whole_prefix(lock: &Lock, resolution: &Resolution, host: Host) -> Result<Prefix> {
    let libraries = Vec::from_iter(resolution.libraries.keys().cloned());
    let tools = Vec::from_iter(resolution.tools.keys().cloned());
    let user = User::Develop { note: note_text(lock, resolution)?, host };
    Ok(open_prefix(lock, resolution, &libraries, &tools, user))
}
