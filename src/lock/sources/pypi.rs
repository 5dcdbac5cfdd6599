//! NVIDIA's wheels. The `cuda-toolkit` wheel says which version of each belongs to a release.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::{Catalog, Query, Supply, Toolkit};
use crate::base::{Platform, Result, Version};
use crate::fetch::Package;
use crate::fetch::wheels::{self, Wheel};

pub struct Pypi;

const RELEASES: &str = "cuda-toolkit";
const PROGRAMS: [&str; 2] = ["nvidia-cuda-nvcc", "nvidia-nvvm"];
const HEADERS: [&str; 3] = ["nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl"];

async fn wheels(query: Query<'_>, project: &str, platform: Platform) -> Result<Vec<Wheel>> {
    let mut all = wheels::list(query.fetcher, project).await?;
    all.retain(|wheel| {
        wheel.runs_on(platform, &query.request.config.glibc) && query.request.in_time(wheel.published.as_deref())
    });
    Ok(all)
}

async fn wheel(query: Query<'_>, project: &str, platform: Platform, version: &Version) -> Result<Option<Package>> {
    let all = wheels(query, project, platform).await?;
    Ok(all
        .into_iter()
        .filter(|wheel| wheel.version == *version)
        .max_by_key(|wheel| wheel.package.path.clone())
        .map(|wheel| wheel.package))
}

/// The wheels of a release, with their versions.
async fn members(query: Query<'_>, cuda: &Version) -> Result<BTreeMap<String, Version>> {
    let releases = wheels(query, RELEASES, query.request.build).await?;
    let Some(release) = releases.iter().filter(|one| one.version.starts_with(cuda)).max_by_key(|one| &one.version)
    else {
        return Ok(BTreeMap::new());
    };
    let root = query.fetcher.unpacked(&release.package).await?;
    let listing = query.fetcher.store.listing(&root)?;
    let metadata = listing
        .keys()
        .find(|path| path.name() == "METADATA")
        .ok_or_else(|| failed!("{} has no metadata", release.package.path))?;
    let pin = |line: &str| {
        let (name, version) = line.strip_prefix("Requires-Dist: ")?.split_once("==")?;
        Some((name.trim_end_matches([' ', '(']).to_owned(), Version::leading(version)))
    };
    Ok(fs_err::read_to_string(root.join(metadata))?.lines().filter_map(pin).collect())
}

/// A library's project on PyPI, and the version that belongs to the toolkit, if it is a part of that.
async fn project(query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Option<(String, Option<Version>)>> {
    let Some(known) = query.request.config.tables.libraries.get(name) else { return Ok(None) };
    let Some(base) = &known.pypi else { return Ok(None) };
    let is_member = known.product.as_deref() == Some("cuda");
    let project = if is_member && toolkit.cuda.major() >= 13 {
        base.clone()
    } else {
        format!("{base}-cu{}", toolkit.cuda.major())
    };
    let pinned = if is_member { members(query, toolkit.cuda).await?.remove(&project) } else { None };
    Ok(Some((project, pinned)))
}

#[async_trait]
impl Catalog for Pypi {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Version>> {
        Ok(wheels(query, RELEASES, query.request.build).await?.iter().map(|wheel| wheel.version.first(3)).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: Toolkit<'_>) -> Result<Option<(Supply, Supply)>> {
        let members = members(query, toolkit.cuda).await?;
        let request = query.request;
        let wanted =
            HEADERS.map(|name| (name, request.platform)).into_iter().chain(PROGRAMS.map(|name| (name, request.build)));
        let find = async |(name, platform): (&str, Platform)| match members.get(name) {
            Some(version) => wheel(query, name, platform, version).await,
            None => Ok(None),
        };
        let mut packages = Vec::new();
        for one in wanted {
            let Some(package) = find(one).await? else { return Ok(None) };
            packages.push(package);
        }
        Ok(Some((Supply::of(packages.clone()), Supply::of(packages[..1].to_vec()))))
    }

    async fn versions(&self, query: Query<'_>, toolkit: Toolkit<'_>, name: &str) -> Result<Vec<Version>> {
        let is_free = query.request.config.libraries.get(name).is_none_or(|library| library.version.is_any());
        Ok(match project(query, toolkit, name).await? {
            None => Vec::new(),
            Some((_, Some(pinned))) if is_free => vec![pinned],
            Some((project, _)) => {
                wheels(query, &project, query.request.platform).await?.into_iter().map(|wheel| wheel.version).collect()
            }
        })
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: Toolkit<'_>,
        name: &str,
        versions: &[Version],
    ) -> Result<Option<Supply>> {
        if let Some(library) = query.request.config.libraries.get(name).filter(|library| library.is_static) {
            return Err(invalid!("NVIDIA's wheels contain no static {name}")
                .at(&library.origin, "")
                .help("add source = \"nvidia\""));
        }
        let Some((project, _)) = project(query, toolkit, name).await? else { return Ok(None) };
        for version in versions {
            if let Some(package) = wheel(query, &project, query.request.platform, version).await? {
                return Ok(Some(Supply::of(vec![package])));
            }
        }
        Ok(None)
    }
}
