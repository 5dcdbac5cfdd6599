//! A bundle is a tar file of a lock's packages, for an offline machine. Each package is verified on import.

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::{Fetcher, Package, Registry, folder, unpack};
use crate::base::{Result, Sha256, files};
use crate::store::Entry;

const CONTENTS: &str = "cudabuild-bundle.json";

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    packages: Vec<Package>,
}

impl Package {
    /// Whether it was pinned as a directory, and so has no archive of its own.
    pub fn is_folder(&self) -> bool {
        matches!(self.source, Registry::Git | Registry::Path)
    }
}

fn append(
    builder: &mut tar::Builder<impl std::io::Write>,
    name: &str,
    mode: u32,
    size: u64,
    content: impl Read,
) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode);
    Ok(builder.append_data(&mut header, name, content)?)
}

/// An empty file, or an earlier bundle. A tar file starts with the name of its first entry.
fn may_be_replaced(path: &Path) -> bool {
    let mut start = Vec::new();
    let mut read = || std::fs::File::open(path)?.take(CONTENTS.len() as u64).read_to_end(&mut start);
    path.is_file() && read().is_ok() && (start.is_empty() || start == CONTENTS.as_bytes())
}

impl Fetcher {
    /// Calls `take` with the path of a package's archive, which may be removed afterwards.
    pub async fn with_archive<T>(&self, package: &Package, take: impl AsyncFnOnce(&Path) -> Result<T>) -> Result<T> {
        if !package.is_folder() {
            let _held = self.store.lock(package.sha256, &package.name).await?;
            return take(&self.archive(package).await?.path).await;
        }
        let root = self.unpacked(package).await?;
        let temp = self.store.temp();
        let mut builder = tar::Builder::new(zstd::Encoder::new(fs_err::File::create(&*temp)?, 1)?);
        for (path, entry, place) in self.store.original(&root)? {
            match entry {
                Entry::File(file) => append(
                    &mut builder,
                    path.as_str(),
                    if file.executable { 0o755 } else { 0o644 },
                    file.size,
                    fs_err::File::open(place)?,
                )?,
                Entry::Link(target) => {
                    let mut header = tar::Header::new_gnu();
                    header.set_entry_type(tar::EntryType::Symlink);
                    header.set_size(0);
                    builder.append_link(&mut header, &path, target)?;
                }
            }
        }
        builder.into_inner()?.finish()?;
        take(&temp).await
    }

    pub async fn export(&self, packages: Vec<Package>, to: &Path) -> Result<()> {
        if to.exists() && !may_be_replaced(to) {
            return Err(invalid!("{} exists, and is not a bundle", to.display()).help("specify a new file"));
        }
        let cannot_write = |error| failed!("cannot write {}: {error}", to.display());
        let mut draft = files::Draft::new(to).map_err(cannot_write)?;
        let mut builder = tar::Builder::new(&mut draft.file);
        let contents = Contents { version: 1, packages };
        let json = serde_json::to_vec(&contents)?;
        append(&mut builder, CONTENTS, 0o644, json.len() as u64, json.as_slice())?;
        for package in &contents.packages {
            let add = async |path: &Path| {
                append(
                    &mut builder,
                    &package.sha256.to_string(),
                    0o644,
                    fs_err::metadata(path)?.len(),
                    fs_err::File::open(path)?,
                )
            };
            self.with_archive(package, add).await?;
        }
        builder.into_inner()?;
        draft.commit().map_err(cannot_write)
    }

    /// Returns how many packages the bundle holds.
    pub async fn import(&self, from: &Path) -> Result<usize> {
        let foreign = || {
            invalid!("{} is not a bundle of this cudabuild", from.display())
                .help("make one with `cudabuild store export`")
        };
        let mut archive = tar::Archive::new(fs_err::File::open(from).map_err(|error| invalid!("{error}"))?);
        let mut entries = archive.entries()?;
        let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *CONTENTS.as_bytes());
        let contents = first
            .and_then(|entry| serde_json::from_reader::<_, Contents>(entry).ok())
            .filter(|one| one.version == 1)
            .ok_or_else(foreign)?;
        for package in &contents.packages {
            let damaged =
                || failed!("{} is cut short or damaged at {}", from.display(), package.name).help("copy it again");
            let mut entry = entries.next().and_then(Result::ok).ok_or_else(damaged)?;
            if self.stored(package)?.is_some() {
                continue;
            }
            let temp = self.store.temp();
            std::io::copy(&mut entry, &mut fs_err::File::create(&*temp)?)?;
            if package.is_folder() {
                let tree = unpack::unpack(&temp, package, self.store.new_tree()?)?;
                if folder::measure(&tree.listing).0 != package.sha256 {
                    return Err(damaged());
                }
                tree.finish(package.sha256)?;
            } else if Sha256::of_file(&temp)? == package.sha256 {
                self.unpack(package, Archive { path: temp.clone(), is_kept: false }).await?;
            } else {
                return Err(damaged());
            }
        }
        Ok(contents.packages.len())
    }
}
