//! Downloads a package's archive, verifies it against the lock, and unpacks it into the store.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use url::Url;

use super::{Fetcher, Package, Registry, crates, folder, net, unpack, wheels};
use crate::base::{Result, Sha256, blocking, files, ui};
use crate::store::Shelf;

impl Fetcher {
    /// Downloads a file whose hash is not known yet, and pins its content.
    pub async fn pin_download(&self, url: &Url, describe: impl Fn(Sha256, u64) -> Package) -> Result<Package> {
        let temp = self.store.temp();
        ui::status("Fetching", net::shown(url));
        self.net.download(url, &temp, url.path().rsplit('/').next().unwrap_or_default(), None).await?;
        let package = describe(Sha256::of_file(&temp)?, fs_err::metadata(&*temp)?.len());
        self.unpack(&package, Archive { path: temp.clone(), is_kept: false }).await?;
        Ok(package)
    }

    pub async fn address(&self, package: &Package) -> Result<Url> {
        match package.source {
            Registry::Crates => crates::address(self, package).await,
            Registry::Pypi => Box::pin(wheels::address(self, package)).await,
            Registry::Url => Ok(package.path.parse()?),
            registry => {
                Ok(self.base(registry)?.join(&format!("./{}", package.path.parse::<crate::base::RelPath>()?))?)
            }
        }
    }

    /// The archive of a package, checked against the lock. The caller holds the package's lock.
    pub(super) async fn archive(&self, package: &Package) -> Result<Archive> {
        let kept = self.settings.downloads.as_ref().map(|folder| folder.join(package.sha256.to_string()));
        let intact = |path: PathBuf| async move {
            blocking(move || Sha256::of_file(&path)).await.is_ok_and(|found| found == package.sha256)
        };
        if let Some(kept) = kept.clone().filter(|kept| kept.exists())
            && intact(kept.clone()).await
        {
            return Ok(Archive { path: kept, is_kept: true });
        }
        let path = self.store.path(Shelf::Downloads, package.sha256);
        self.store.claim(&path);
        #[cfg(unix)]
        if let Some(caches) = self.caches.get()
            && caches.package(&self.store, package.sha256, package.size).await?
        {
            self.downloaded.fetch_add(1, Relaxed);
            return Ok(Archive { path, is_kept: false });
        }
        let _slot = self.slots.acquire().await?;
        let url = self.address(package).await?;
        ui::status("Fetching", format!("{} {} ({})", package.name, package.version, ui::size(package.size)));
        loop {
            let resumed = path.exists();
            self.net.download(&url, &path, &package.name, (package.size > 0).then_some(package.size)).await?;
            if intact(path.clone()).await {
                break;
            }
            files::remove(&path)?;
            // A resumed download is tried again, as the earlier part may have been the corrupt one.
            if !resumed {
                return Err(failed!(
                    "the download of {} is corrupt: its SHA-256 is not the lock's {}",
                    package.path,
                    package.sha256
                )
                .help(format!("it came from {}; try again, or check that mirror", net::shown(&url))));
            }
        }
        self.downloaded.fetch_add(1, Relaxed);
        if let Some(kept) = kept {
            files::create_parent(&kept)?;
            let aside = tempfile::NamedTempFile::new_in(kept.parent().unwrap_or(&kept))?.into_temp_path();
            files::link_or_copy(&path, &aside)?;
            aside.persist(&kept)?;
        }
        Ok(Archive { path, is_kept: false })
    }

    /// A package's tree, if the store has it. Older stores name a URL's tree by its hash alone, and such a tree serves
    /// where the URL could not have given another.
    pub(super) fn stored(&self, package: &Package) -> Result<Option<PathBuf>> {
        let (own, name) = (self.store.tree(package.tree_name())?, package.file_name());
        if own.is_some() || package.source != Registry::Url {
            return Ok(own);
        }
        let Some(older) = self.store.tree(package.sha256)? else { return Ok(None) };
        let listing = self.store.listing(&older)?;
        let is_misnamed =
            listing.len() == 1 && listing.keys().any(|path| path.parent().is_empty() && path.name() != name);
        let is_condas = listing.keys().any(|path| path.as_str() == "info/paths.json");
        Ok((!is_misnamed && !is_condas).then_some(older))
    }

    /// The directory that holds a package's files, as its archive lays them out.
    pub async fn unpacked(&self, package: &Package) -> Result<PathBuf> {
        if let Some(tree) = self.stored(package)? {
            return Ok(tree);
        }
        if let Some((part, _)) = package.part {
            return self
                .unpacked_part(package, part)
                .await
                .map_err(|error| error.context(format!("cannot fetch the {part} of {}", package.name)));
        }
        let _held = self.store.lock(package.sha256, &package.name).await?;
        if let Some(tree) = self.stored(package)? {
            return Ok(tree);
        }
        let fetch = async {
            let found = match package.source {
                Registry::Git => {
                    self.pin_git(&package.name, &package.path, &package.version, Some(package.sha256)).await?.sha256
                }
                Registry::Path => {
                    let store = self.store.clone();
                    let root = self.project().join(&package.path);
                    blocking(move || folder::import(&store, &root, true)).await?.0
                }
                _ => return self.unpack(package, self.archive(package).await?).await,
            };
            match self.store.tree(found)? {
                Some(tree) if found == package.sha256 => Ok(tree),
                _ => Err(failed!("{} does not match its hash in the lock", package.path)
                    .help(format!("run `cudabuild lock --update {}`", package.name))),
            }
        };
        fetch.await.map_err(|error| error.context(format!("cannot fetch {}", package.name)))
    }

    pub(super) async fn unpack(&self, package: &Package, archive: Archive) -> Result<PathBuf> {
        let store = self.store.clone();
        let package = package.clone();
        blocking(move || unpack::unpack(&archive.path, &package, store.new_tree()?)?.finish(package.tree_name())).await
    }

    /// Fetches a package whose size is not published, and returns that.
    pub async fn measure(&self, package: &Package) -> Result<u64> {
        let _held = self.store.lock(package.sha256, &package.name).await?;
        let archive = self.archive(package).await?;
        let size = fs_err::metadata(&archive.path)?.len();
        self.unpack(package, archive).await?;
        Ok(size)
    }

    /// The directory of an input: the archive's one top directory, where it has just one.
    pub async fn input(&self, package: &Package) -> Result<PathBuf> {
        let root = self.unpacked(package).await?;
        self.refuse_pointers(package, &root)?;
        let top: Vec<PathBuf> = fs_err::read_dir(&root)?.flatten().map(|entry| entry.path()).take(2).collect();
        Ok(match top.as_slice() {
            [only] if only.is_dir() && package.source != Registry::Git => only.clone(),
            _ => root,
        })
    }
}

pub(super) struct Archive {
    pub path: PathBuf,
    /// It is in the user's download directory, and is not removed after use.
    pub is_kept: bool,
}

impl Drop for Archive {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = files::remove(&self.path);
        }
    }
}
