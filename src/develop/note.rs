//! The toolchain of a `develop` prefix. It lies in that prefix, as a build directory may outlive the project's lock.

use std::collections::BTreeMap;
use std::path::Path;

use crate::base::Result;
use crate::fetch::open::{HOME, NOTE};
use crate::lock::{Lock, Resolution};

/// The note is a JSON object with this one key.
const KEY: &str = "lock";

pub fn note_text(lock: &Lock, resolution: &Resolution) -> Result<String> {
    let mut own = Lock::default();
    own.add(lock.packages(&resolution.toolchain));
    let mut bare = Resolution { extra: false, runtime: Vec::new(), ..resolution.clone() };
    (bare.slot.name, bare.libraries, bare.tools) = Default::default();
    own.resolutions.push(bare);
    Ok(serde_json::to_string(&BTreeMap::from([(KEY, own)]))?)
}

pub fn read_note(top: &Path) -> Result<(Lock, Resolution)> {
    let path = top.join(HOME).join(NOTE);
    let lock = serde_json::from_slice::<BTreeMap<String, Lock>>(&fs_err::read(&path)?)?.remove(KEY).unwrap_or_default();
    let damaged = || failed!("{} names no toolchain", path.display()).help("run `cudabuild store verify --repair`");
    let resolution = lock.resolutions.first().ok_or_else(damaged)?.clone();
    Ok((lock, resolution))
}
