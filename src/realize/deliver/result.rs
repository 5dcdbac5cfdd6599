//! Brings a result folder up to date. Nothing in it is a file of the store, so changing one harms no build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::base::{Digest, Facts, RelPath, Result, blocking, files};
use crate::exec::{Artifact, Engine};
use crate::store::{Lease, Mark, Packaged, ResultFolder, Stamps, Store, access, is_untouched};

#[derive(Clone)]
pub enum Item {
    File(Artifact),
    /// A symbolic link within the folder.
    Link(PathBuf),
    /// A file of a package, read-only, which `run` and `test` need not copy.
    Shared(Packaged),
    /// A file of a package, as a copy of its own.
    Copy(Packaged),
}

pub type Items = BTreeMap<String, Item>;

/// A folder with a result's layout that no other command changes, for as long as the lease is held.
pub struct RunFolder {
    pub path: PathBuf,
    pub lease: Lease,
}

impl Item {
    pub fn digest(&self) -> Digest {
        match self {
            Self::File(artifact) => artifact.file.digest,
            Self::Link(target) => Mark::link_digest(target),
            Self::Shared(packaged) | Self::Copy(packaged) => packaged.file.digest,
        }
    }

    /// `noted` is what the folder's mark says of this path.
    fn is_at(&self, store: &Store, place: &Path, noted: Option<&Digest>, stamps: &Stamps) -> bool {
        let Ok(found) = place.symlink_metadata() else { return false };
        let file = match self {
            Self::Link(target) => return place.read_link().is_ok_and(|found| found == *target),
            Self::File(artifact) => &artifact.file,
            Self::Shared(packaged) | Self::Copy(packaged) => &packaged.file,
        };
        if !found.is_file() || found.len() != file.size || files::is_executable(&found) != file.executable {
            return false;
        }
        match self {
            // These files are gigabytes, and are not read again.
            Self::Shared(_) => store.is_sound_copy(place, &found) && noted == Some(&file.digest),
            _ => !is_untouched(&found) && stamps.digest(place).is_ok_and(|digest| digest == file.digest),
        }
    }

    async fn write(&self, engine: &Arc<Engine>, to: PathBuf) -> Result<()> {
        match self.clone() {
            Self::File(artifact) => {
                let (store, is_large) = (engine.store.clone(), artifact.file.size > 1 << 20);
                let write = move || {
                    artifact.write_to(&store, &to)?;
                    // Sources are copied with a fixed time, which would hide a changed header from make.
                    Ok(fs_err::File::open(to)?.set_modified(SystemTime::now())?)
                };
                if is_large { blocking(write).await } else { write() }
            }
            Self::Link(target) => Ok(fs_err::os::unix::fs::symlink(target, to)?),
            Self::Shared(packaged) => {
                let store = engine.store.clone();
                blocking(move || store.copy_out(&packaged, &to)).await
            }
            Self::Copy(packaged) => {
                blocking(move || {
                    fs_err::copy(&packaged.path, &to)?;
                    files::set_executable(&to, packaged.file.executable)
                })
                .await
            }
        }
    }
}

/// With no mark to go by, whether a file is surely one that a build wrote.
fn was_built(engine: &Engine, place: &Path, stamps: &Stamps) -> bool {
    match place.symlink_metadata() {
        Ok(found) if found.is_file() => {
            is_untouched(&found) || stamps.digest(place).is_ok_and(|digest| engine.store.has_blob(digest))
        }
        _ => false,
    }
}

/// Fails early on a folder that is the user's, and completes an update that was killed, whatever the build then does.
pub async fn prepare(engine: &Engine, path: &Path) -> Result<()> {
    ResultFolder::check_is_ours(path)?;
    if ResultFolder::is_being_updated(path) {
        ResultFolder::open(&engine.store, path).await?;
    }
    Ok(())
}

/// An unchanged file is not touched, for the tools that watch it.
pub async fn write(engine: &Arc<Engine>, stamps: &Stamps, path: &Path, items: &Items) -> Result<()> {
    let items: Vec<(RelPath, &Item)> =
        items.iter().map(|(name, item)| Ok((name.parse()?, item))).collect::<Result<_>>()?;
    let new = Mark::new(items.iter().map(|(name, item)| (name.clone(), item.digest())).collect());
    let is_in_place = |mark: &Mark, name: &RelPath, item: &Item| {
        item.is_at(&engine.store, &path.join(name), mark.digests.get(name), stamps)
    };
    if ResultFolder::peek(path).is_some_and(|old| old == new)
        && items.iter().all(|(name, item)| is_in_place(&new, name, item))
    {
        return Ok(());
    }
    let mut folder = ResultFolder::open(&engine.store, path).await?;
    let mut changed = Vec::new();
    for (name, item) in &items {
        let is_current = folder.has(name) && is_in_place(&folder.mark, name, item);
        if folder.is_uncertain && (is_current || was_built(engine, &path.join(name), stamps)) {
            folder.mark.files.insert(name.clone());
        }
        if !is_current || !folder.mark.files.contains(name) {
            changed.push((name, item));
        }
    }
    folder.check_room(changed.iter().map(|(name, _)| *name), &new)?;
    for (name, item) in changed {
        item.write(engine, folder.stage(name)?).await?;
    }
    folder.commit(new)
}

pub async fn write_for_run(engine: &Arc<Engine>, stamps: &Stamps, project: &Path, items: &Items) -> Result<RunFolder> {
    let content = Facts(items.iter().map(|(name, item)| (name.clone(), item.digest())).collect());
    let path = engine.store.run_folder(project, content.key());
    let lease = engine.store.lease(&path).await?;
    engine.store.clear_runs_of(project)?;
    write(engine, stamps, &path, items).await?;
    access::share_all(&path);
    Ok(RunFolder { path, lease })
}
