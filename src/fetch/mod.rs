//! Fetches locked packages into the store. No package's install script ever runs.

mod archive;
mod bundle;
pub mod crates;
mod folder;
mod git;
pub mod html;
mod lfs;
mod net;
mod package;
mod python_index;
mod remote_zip;
mod unpack;
mod wheel;
mod wheel_metadata;
mod wheel_parts;
pub mod wheels;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

pub use net::{Net, shown};
pub use package::{Package, Part, Registry};
use tokio::sync::Semaphore;
use url::Url;
pub use wheel::{Wheel, marker_environment};

use crate::base::{Digest, Result, guard};
use crate::config::{Listing, PythonIndexes, Settings, conda_forge};
use crate::store::{Shelf, Store};

const DOWNLOADS_AT_ONCE: usize = 8;

/// By the index that the manifest names, and by project.
type Listed = HashMap<(Option<String>, String), Arc<[Wheel]>>;

pub struct Fetcher {
    pub store: Arc<Store>,
    pub net: Net,
    pub settings: Arc<Settings>,
    pub downloaded: AtomicU64,
    slots: Semaphore,
    /// The directory that the lock's relative paths are resolved against.
    pub project: OnceLock<PathBuf>,
    #[cfg(unix)]
    pub caches: OnceLock<Arc<crate::cache::Caches>>,
    /// A directory of installed wheels, whose files need not be downloaded again.
    pub site_packages: OnceLock<PathBuf>,
    python_indexes: OnceLock<Result<PythonIndexes>>,
    public_index: OnceLock<Result<Listing>>,
    conda_forge: OnceLock<Result<Url>>,
    pages: Mutex<HashMap<Url, Option<Arc<Page>>>>,
    wheels: Mutex<Listed>,
}

pub struct Page {
    pub text: String,
    /// Where redirects led, which its relative links start from.
    url: Option<String>,
}

impl Fetcher {
    pub fn new(settings: Settings, offline: bool) -> Result<Self> {
        let settings = Arc::new(settings);
        let store = Arc::new(Store::open(&settings.store)?.limited_to(settings.max_cache_size));
        let net = Net::new(&settings, offline);
        Ok(Self {
            store,
            net,
            settings,
            downloaded: AtomicU64::new(0),
            slots: Semaphore::new(DOWNLOADS_AT_ONCE),
            project: OnceLock::new(),
            #[cfg(unix)]
            caches: OnceLock::new(),
            site_packages: OnceLock::new(),
            python_indexes: OnceLock::new(),
            public_index: OnceLock::new(),
            conda_forge: OnceLock::new(),
            wheels: Mutex::default(),
            pages: Mutex::default(),
        })
    }

    fn project(&self) -> PathBuf {
        self.project.get().cloned().unwrap_or_default()
    }

    /// A page of a package index, fetched once in a run. `--offline` uses the last saved copy.
    pub async fn page(&self, url: &Url, accept: &str) -> Result<Option<Arc<Page>>> {
        self.page_unless(url, accept, &[]).await
    }

    /// The same, where the statuses in `absent` count as 404.
    async fn page_unless(&self, url: &Url, accept: &str, absent: &[u16]) -> Result<Option<Arc<Page>>> {
        if let Some(known) = guard(&self.pages).get(url) {
            return Ok(known.clone());
        }
        let copy = self.store.path(Shelf::Index, Digest::of(url.as_str()));
        let moved = copy.with_extension("moved");
        let kept = if self.net.offline { self.store.load::<Option<String>>(&copy)? } else { None };
        let page = match kept {
            Some(text) => text.map(|text| Page { text, url: self.store.load(&moved).ok().flatten() }),
            None => self.net.located_document(url, accept, absent).await?.map(|(bytes, last)| Page {
                text: String::from_utf8_lossy(&bytes).into_owned(),
                url: (last != *url).then(|| shown(&last)),
            }),
        };
        self.store.save(&copy, &page.as_ref().map(|page| &page.text))?;
        if let Some(last) = page.as_ref().and_then(|page| page.url.as_ref()) {
            self.store.save(&moved, last)?;
        }
        Ok(guard(&self.pages).entry(url.clone()).or_insert(page.map(Arc::new)).clone())
    }

    /// The user's mirror; else what conda's settings say of conda-forge; else the registry's default URL.
    pub fn base(&self, registry: Registry) -> Result<Url> {
        let of_conda = || {
            let (url, route) = conda_forge(&self.home(registry)?.join("..")?)?;
            self.net.adopt_with(url, route)
        };
        match self.settings.mirrors.get(registry.name()) {
            Some(mirror) => Ok(mirror.clone()),
            None if registry == Registry::CondaForge => self.conda_forge.get_or_init(of_conda).clone(),
            None => self.home(registry),
        }
    }

    /// The default URL, as the registry's own client defines it.
    pub fn home(&self, registry: Registry) -> Result<Url> {
        Ok(match registry {
            Registry::CondaForge => {
                let alias = rattler_conda_types::ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
                alias.join("conda-forge/")?
            }
            Registry::Crates => crates_index::sparse::URL.trim_start_matches("sparse+").parse()?,
            Registry::Nvidia => "https://developer.download.nvidia.com/compute/".parse()?,
            other => return Err(failed!("{} packages have no common address", other.name())),
        })
    }
}
