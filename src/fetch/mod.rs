//! Brings locked packages into the store. No package's install script ever runs.

pub mod crates;
mod net;
mod package;
mod prefix;
mod seal;
mod unpack;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use net::Net;
pub use package::{Package, Registry};
pub use prefix::{Flavour, Prefix};
pub use seal::LOADER;
use tokio::sync::Semaphore;
use url::Url;

use crate::base::{Result, Sha256, blocking, files, ui};
use crate::config::Settings;
use crate::store::{Shelf, Store};

const DOWNLOADS_AT_ONCE: usize = 8;

pub struct Fetcher {
    pub store: Arc<Store>,
    pub net: Net,
    pub settings: Arc<Settings>,
    pub downloaded: AtomicU64,
    slots: Semaphore,
}

impl Fetcher {
    pub fn new(settings: Settings, offline: bool) -> Result<Self> {
        let settings = Arc::new(settings);
        let (store, net) = (Arc::new(Store::open(&settings.store)?), Net::new(settings.clone(), offline));
        Ok(Self { store, net, settings, downloaded: AtomicU64::new(0), slots: Semaphore::new(DOWNLOADS_AT_ONCE) })
    }

    /// The user's mirror, or the address that the registry's own client library gives.
    pub fn base(&self, registry: Registry) -> Result<Url> {
        if let Some(mirror) = self.settings.mirrors.get(registry.name()) {
            return Ok(mirror.clone());
        }
        Ok(match registry {
            Registry::CondaForge => {
                let alias = rattler_conda_types::ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
                alias.join("conda-forge/")?
            }
            Registry::Crates => crates_index::sparse::URL.trim_start_matches("sparse+").parse()?,
        })
    }

    async fn address(&self, package: &Package) -> Result<Url> {
        match package.source {
            Registry::Crates => crates::address(self, package).await,
            registry => {
                Ok(self.base(registry)?.join(&format!("./{}", package.path.parse::<crate::base::RelPath>()?))?)
            }
        }
    }

    /// The archive of a package, checked against the lock. The caller holds the package's lock.
    async fn archive(&self, package: &Package) -> Result<Archive> {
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
        let (_slot, url) = (self.slots.acquire().await?, self.address(package).await?);
        ui::status("Fetching", format!("{} {} ({})", package.name, package.version, ui::size(package.size)));
        loop {
            let resumed = path.exists();
            self.net.download(&url, &path, &package.name, Some(package.size).filter(|size| *size > 0)).await?;
            if intact(path.clone()).await {
                break;
            }
            files::remove(&path)?;
            // The part from an earlier run may have been the bad one.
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

    /// The folder that holds a package's files, as its archive lays them out.
    pub async fn unpacked(&self, package: &Package) -> Result<PathBuf> {
        if let Some(tree) = self.store.tree(package.sha256) {
            return Ok(tree);
        }
        let _held = self.store.lock(package.sha256).await?;
        if let Some(tree) = self.store.tree(package.sha256) {
            return Ok(tree);
        }
        let fetch = async { self.unpack(package, self.archive(package).await?).await };
        fetch.await.map_err(|error| error.context(format!("cannot fetch {}", package.name)))
    }

    async fn unpack(&self, package: &Package, archive: Archive) -> Result<PathBuf> {
        let (store, name, is_conda) = (self.store.clone(), package.sha256, package.source == Registry::CondaForge);
        blocking(move || unpack::unpack(archive.path(), is_conda, store.new_tree()?)?.finish(name)).await
    }

    /// Fetches a package whose size is not published, and returns that.
    pub async fn measure(&self, package: &Package) -> Result<u64> {
        let _held = self.store.lock(package.sha256).await?;
        let archive = self.archive(package).await?;
        let size = fs_err::metadata(archive.path())?.len();
        self.unpack(package, archive).await?;
        Ok(size)
    }

    /// The folder of an input: the archive's one top folder, where it has just one.
    pub async fn input(&self, package: &Package) -> Result<PathBuf> {
        let root = self.unpacked(package).await?;
        let top: Vec<PathBuf> = fs_err::read_dir(&root)?.flatten().map(|entry| entry.path()).take(2).collect();
        Ok(match top.as_slice() {
            [only] if only.is_dir() => only.clone(),
            _ => root,
        })
    }
}

struct Archive {
    path: PathBuf,
    is_kept: bool,
}

impl Archive {
    fn path(&self) -> &std::path::Path {
        &self.path
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = files::remove(&self.path);
        }
    }
}
