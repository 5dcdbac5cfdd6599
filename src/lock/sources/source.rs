//! The interfaces that package sources implement.

use async_trait::async_trait;

use crate::base::{Error, Platform, Published, Result, Version, ui};
use crate::config::Library;
use crate::cuda::{GpuSets, Redist};
use crate::fetch::{Fetcher, Package};
use crate::lock::LockRequest;
use crate::lock::pins::Pins;
use crate::lock::requirement::Requirement;
use crate::lock::rules::wants_tileiras;
use crate::lock::solve::Index;

/// The context of a lookup.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub request: LockRequest<'a>,
    pub fetcher: &'a Fetcher,
    pub index: &'a Index,
    pub pins: &'a Pins,
    /// The GPUs that go with the pinned CUDA.
    pub held: Option<&'a GpuSets>,
    /// The minor version of the Python that is locked, once that is known.
    pub solved_python: Option<u32>,
}

/// A CUDA release that a source may have.
#[derive(Clone, Default, PartialEq)]
pub struct Release {
    /// Only the minor version, where the source does not say which patch it is.
    pub cuda: Version,
    /// In that case, the patch that its place among the others suggests.
    pub likely: Option<Version>,
    /// Where the source has several for one release.
    pub nvcc: Option<Published>,
    /// It is the pinned release, with the pinned nvcc.
    pub is_pinned: bool,
}

/// One CUDA release, for one kind of machine.
#[derive(Clone)]
pub struct ChosenToolkit {
    pub cuda: Version,
    pub nvcc: Option<Published>,
    pub redist: Redist,
}

#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub name: &'a str,
    pub library: &'a Library,
}

/// Packages, either already chosen or for the conda solver. Of a library's, the first is the library itself.
#[derive(Clone, Default)]
pub struct Supply {
    pub packages: Vec<Package>,
    /// A conda package, of which the solver picks one of the allowed versions.
    pub solved: Option<String>,
    pub specs: Vec<String>,
    pub requires: Vec<Requirement>,
    /// The hashes of `packages` are unknown. They are downloaded only once they are part of a solution.
    pub is_unhashed: bool,
    /// For a wheel that works with one CUDA alone: its minor version, or `None` if it was built without CUDA.
    pub built_for: Option<Option<Version>>,
    /// Why it cannot be linked with this CUDA, for want of another package.
    pub lacks: Option<Error>,
    /// For the user, if this is chosen.
    pub warnings: Vec<Error>,
}

#[async_trait]
pub trait LibrarySource: Sync {
    /// Whether its libraries do not bring all that they load, so that the tables' `needs` count.
    fn needs_the_tables(&self) -> bool {
        false
    }

    /// Whether `library` takes several versions at once.
    fn leaves_versions_to_the_solver(&self) -> bool {
        false
    }

    /// The versions of a library that it may have, the best first.
    async fn versions(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>>;

    /// `None` if it does not have these after all. `versions` is never empty.
    async fn library(
        &self,
        query: Query<'_>,
        toolkit: &ChosenToolkit,
        wanted: Wanted<'_>,
        versions: &[Published],
    ) -> Result<Option<Supply>>;
}

/// A source of toolkits too.
#[async_trait]
pub trait PackageSource: LibrarySource {
    /// The CUDA releases that it may have, in any order.
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>>;

    /// The compiler's packages and the runtime's. `None` if this release has no build for these platforms.
    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>>;
}

impl<'a> Query<'a> {
    /// The request, with the GPUs that `cuda` is held to.
    pub fn request_for(&self, cuda: &Version) -> LockRequest<'a> {
        LockRequest { gpus: self.held.filter(|_| self.pins.has_cuda(cuda)), ..self.request }
    }

    pub fn wants_tileiras(&self, toolkit: &ChosenToolkit) -> bool {
        wants_tileiras(self.request.config, &toolkit.cuda)
    }

    /// A source's packages of the programs that nvcc runs.
    pub fn programs<'n>(&self, usual: &[&'n str], tileiras: &'n str, toolkit: &ChosenToolkit) -> Vec<&'n str> {
        usual.iter().copied().chain(self.wants_tileiras(toolkit).then_some(tileiras)).collect()
    }

    /// Newest first. A pinned version counts, even if the index has dropped it.
    pub async fn conda_versions(&self, platform: Platform, name: &str) -> Result<Vec<Published>> {
        let mut versions = self.index.versions(self.fetcher, platform, name).await?;
        versions.extend(self.pins.conda(platform).filter(|pin| pin.name == name).map(Package::published));
        Ok(newest_first(versions))
    }
}

pub fn newest_first(versions: impl IntoIterator<Item = Published>) -> Vec<Published> {
    std::collections::BTreeSet::from_iter(versions).into_iter().rev().collect()
}

impl Release {
    pub fn of(cuda: Version) -> Self {
        Self { cuda, ..Self::default() }
    }

    pub fn order(&self) -> impl Ord {
        (&self.nvcc, &self.cuda)
    }
}

impl Supply {
    pub(super) fn of(packages: Vec<Package>) -> Self {
        Self { packages, ..Self::default() }
    }

    pub async fn hash_downloads(&mut self, fetcher: &Fetcher) -> Result<()> {
        for package in self.packages.iter_mut().filter(|_| self.is_unhashed) {
            let url = fetcher.address(package).await?;
            *package = fetcher.pin_download(&url, |sha256, size| Package { sha256, size, ..package.clone() }).await?;
            let (path, sha256) = (&package.path, package.sha256);
            ui::warn(invalid!("no hash is known for {path}, so the lock pins what was downloaded: {sha256}"));
        }
        Ok(())
    }
}
