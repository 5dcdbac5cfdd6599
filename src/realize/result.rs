//! Writes `result/` beside the old one and swaps the two. Its files are copies, so editing one harms nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Result, files};
use crate::exec::{Artifact, Engine};
use crate::store::Stamps;

/// Lists what cudabuild put in the folder. Anything else there is the user's, and is kept.
pub const MARK: &str = ".cudabuild-result";

#[derive(Clone)]
pub enum Item {
    File(Artifact),
    Link(PathBuf),
    /// A file of a package, unchanged.
    Copy(PathBuf),
}

pub type Items = BTreeMap<String, Item>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Mark {
    version: u32,
    files: BTreeSet<String>,
}

fn is_in_place(item: &Item, path: &Path, stamps: &Stamps) -> bool {
    match item {
        Item::File(artifact) => {
            let is_like =
                |found: std::fs::Metadata| found.is_file() && files::is_executable(&found) == artifact.file.executable;
            std::fs::symlink_metadata(path).is_ok_and(is_like)
                && stamps.digest(path).is_ok_and(|digest| digest == artifact.file.digest)
        }
        Item::Copy(from) => {
            !path.is_symlink()
                && stamps.digest(path).is_ok_and(|digest| stamps.digest(from).is_ok_and(|wanted| wanted == digest))
        }
        Item::Link(target) => std::fs::read_link(path).is_ok_and(|found| found == *target),
    }
}

pub async fn write(engine: &Arc<Engine>, stamps: &Stamps, folder: &Path, items: &Items) -> Result<()> {
    let folder = &std::fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned());
    let mark = Mark { version: 1, files: items.keys().cloned().collect() };
    let read_mark = || serde_json::from_slice::<Mark>(&std::fs::read(folder.join(MARK)).ok()?).ok();
    if read_mark().is_some_and(|old| old == mark)
        && items.iter().all(|(path, item)| is_in_place(item, &folder.join(path), stamps))
    {
        return Ok(());
    }
    let _held = engine.store.lock(Digest::of(folder.as_os_str().as_encoded_bytes())).await?;
    let old = read_mark();
    let is_empty = std::fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    if !is_empty && !folder.join(MARK).exists() {
        let error = invalid!("{} exists, and cudabuild did not make it", folder.display());
        return Err(error.help("move it away, or choose a new or empty folder with --out-dir"));
    }

    let fresh = folder.with_file_name(format!(".{}.new", folder.file_name().unwrap_or_default().to_string_lossy()));
    files::remove(&fresh)?;
    let fill = async {
        fs_err::create_dir_all(&fresh)?;
        for (path, item) in items {
            let (from, to) = (folder.join(path), fresh.join(path));
            files::create_parent(&to)?;
            match item {
                Item::Link(target) => fs_err::os::unix::fs::symlink(target, &to)?,
                // An unchanged file keeps its time, for the tools that watch it.
                _ if is_in_place(item, &from, stamps) => files::link_or_copy(&from, &to)?,
                Item::Copy(original) => {
                    fs_err::copy(original, &to)?;
                    files::set_mode(
                        &to,
                        if files::is_executable(&fs_err::metadata(original)?) { 0o755 } else { 0o644 },
                    )?;
                }
                Item::File(artifact) => engine.stage(artifact, &to).await?,
            }
        }
        fs_err::write(fresh.join(MARK), serde_json::to_vec(&mark)?)?;
        carry_over(folder, &fresh, &old.unwrap_or_default())?;
        swap(&fresh, folder)
    };
    let filled = fill.await;
    files::remove(&fresh).and(filled)
}

/// Links the user's own files into the new folder.
fn carry_over(old: &Path, fresh: &Path, mark: &Mark) -> Result<()> {
    for entry in walkdir::WalkDir::new(old).min_depth(1).into_iter().filter(|_| old.exists()) {
        let entry = entry?;
        let path = entry.path().strip_prefix(old)?;
        if !entry.file_type().is_dir()
            && !mark.files.contains(&*path.to_string_lossy())
            && fresh.join(path).symlink_metadata().is_err()
        {
            files::create_parent(&fresh.join(path))?;
            files::link_or_copy(entry.path(), &fresh.join(path))?;
        }
    }
    Ok(())
}

/// Leaves the old folder, if any, at `fresh`.
fn swap(fresh: &Path, folder: &Path) -> Result<()> {
    if !folder.exists() {
        return Ok(fs_err::rename(fresh, folder)?);
    }
    if renameat_with(CWD, fresh, CWD, folder, RenameFlags::EXCHANGE).is_err() {
        // NFS and a few others cannot exchange.
        let aside = fresh.with_extension("old");
        files::remove(&aside)?;
        fs_err::rename(folder, &aside)?;
        fs_err::rename(fresh, folder)?;
        fs_err::rename(aside, fresh)?;
    }
    Ok(())
}
