//! The interface that every package source implements.

use async_trait::async_trait;

use crate::base::{Result, Version};
use crate::cuda::Redist;
use crate::fetch::{Fetcher, Package};
use crate::lock::Request;
use crate::lock::solve::Index;

/// The context of a catalog lookup.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub request: Request<'a>,
    pub fetcher: &'a Fetcher,
    pub index: &'a Index,
}

/// One CUDA release, for one kind of machine.
#[derive(Clone, Copy)]
pub struct Toolkit<'a> {
    pub cuda: &'a Version,
    pub redist: Redist,
}

/// Packages, either already chosen or as specs for the conda solver.
#[derive(Default)]
pub struct Supply {
    pub specs: Vec<String>,
    pub packages: Vec<Package>,
}

#[async_trait]
pub trait Catalog: Sync {
    /// The CUDA releases that it may have, in any order.
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Version>>;

    /// The compiler's packages and the runtime's. `None` if this release has no build for these platforms.
    async fn toolkit(&self, query: Query<'_>, toolkit: Toolkit<'_>) -> Result<Option<(Supply, Supply)>>;

    /// The versions of a library that it may have, in any order.
    async fn versions(&self, query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Vec<Version>>;

    /// The first of `versions` that it really has. The first package or spec is the library itself.
    async fn library(
        &self,
        query: Query<'_>,
        toolkit: Toolkit<'_>,
        name: &str,
        versions: &[Version],
    ) -> Result<Option<Supply>>;
}

impl Supply {
    pub(super) fn of(packages: Vec<Package>) -> Self {
        Self { packages, specs: Vec::new() }
    }
}
