//! Writes and removes the caller's files as the real tools do, which differ in what they do to a link.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::{Result, files};

/// As gcc writes a depfile, and NVIDIA's programs any file: in place, through links, and keeping its mode.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(fs_err::write(path, bytes)?)
}

/// The assembler unlinks a name that leads to any content, and else writes in place.
pub fn write_object(path: &Path, bytes: &[u8]) -> Result<()> {
    if path.symlink_metadata().is_ok() && !path.metadata().is_ok_and(|old| old.is_file() && old.len() > 0) {
        return rewrite(path, bytes);
    }
    let mode = std::fs::Permissions::from_mode(0o666);
    let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    // ext4 would write the new file to disk if it replaced another.
    files::remove(path)?;
    draft.persist(path)?;
    Ok(())
}

/// As gcc cleans up after a failure. It leaves a device alone.
pub fn remove(path: &Path) -> Result<()> {
    if path.is_file() {
        fs_err::remove_file(path)?;
    }
    Ok(())
}
