//! The directory that `develop` points build systems to.

use std::path::{Path, PathBuf};

use crate::base::{Result, files};
use crate::config::MANIFEST;
use crate::fetch::Fetcher;
use crate::toolchain::Prefix;

/// Garbage collection keeps it while the project exists.
pub async fn held_prefix(fetcher: &Fetcher, prefix: &Prefix, project: &Path) -> Result<PathBuf> {
    files::expect_utf8(project)?;
    let top = files::real_path(&fetcher.prefix(prefix).await?)?;
    let name = top.parent().and_then(|tree| tree.file_name()).unwrap_or_default().to_string_lossy().into_owned();
    fetcher.store.hold_prefix(&project.join(MANIFEST), name).await?;
    Ok(top)
}
