//! The file of a secret signing key. Caches read it, and no step may.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub const SECRET: &str = "cudabuild-secret-key-1:";

/// The key in a file's bytes, however an editor saved it again.
pub fn seed(bytes: &[u8]) -> Option<[u8; 32]> {
    let text = String::from_utf8_lossy(bytes);
    let encoded = text.trim().trim_start_matches('\u{feff}').strip_prefix(SECRET)?;
    STANDARD.decode(encoded.trim()).ok()?.try_into().ok()
}

/// Whether the file at `path`, of this size, is one.
pub fn is_in(path: &Path, size: u64) -> bool {
    const LINE: u64 = SECRET.len() as u64 + 44;
    (LINE..LINE + 16).contains(&size) && std::fs::read(path).is_ok_and(|bytes| seed(&bytes).is_some())
}
