//! NVIDIA's wheels. The `cuda-toolkit` wheel says which version of each belongs to a release.

use std::collections::BTreeMap;

use async_trait::async_trait;
use pep440_rs::VersionSpecifiers;

use super::source::{ChosenToolkit, LibrarySource, PackageSource, Query, Release, Supply, Wanted, newest_first};
use super::wheels::{Listing, numbers, range_of};
use crate::base::{Origin, Platform, Published, Result, Version};
use crate::config::Subject;
use crate::fetch::Wheel;
use crate::lock::requirement::{Range, Requirement};

pub struct Pypi;

const RELEASES: &str = "cuda-toolkit";
const PROGRAMS: [&str; 2] = ["nvidia-cuda-nvcc", "nvidia-nvvm"];
pub const TILEIRAS: &str = "nvidia-cuda-tileiras";
const HEADERS: [&str; 3] = ["nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl"];

/// The wheels of a release, with their versions.
async fn members(query: Query<'_>, cuda: &Version, platform: Platform) -> Result<BTreeMap<String, VersionSpecifiers>> {
    let Some(release) =
        query.best_wheel(RELEASES.into(), query.request.build, |one| numbers(one).starts_with(cuda)).await?
    else {
        return Ok(BTreeMap::new());
    };
    let metadata = query.fetcher.wheel_metadata(&release).await?;
    let requires = metadata.requires(platform, query.python(), &metadata.extras)?;
    Ok(requires.into_iter().map(|one| (one.name.to_string(), range_of(one))).collect())
}

/// A library's project in the index.
fn project(query: Query<'_>, toolkit: &ChosenToolkit, name: &str) -> Option<String> {
    let known = query.request.config.tables.libraries.get(name)?;
    let (base, major) = (known.pypi.as_ref()?, toolkit.cuda.major());
    Some(if known.is_header_only || known.is_in_toolkit() && major >= 13 {
        base.clone()
    } else {
        format!("{base}-cu{major}")
    })
}

/// A wheel, with what its metadata requires.
async fn supply(query: Query<'_>, wheel: &Wheel) -> Result<Supply> {
    let (mut supply, by) = (Supply::of(vec![wheel.package.clone()]), wheel.package.file_name());
    let metadata = query.fetcher.wheel_metadata(wheel).await?;
    for one in metadata.requires(query.request.platform, query.python(), &[])? {
        let name = one.name.as_ref();
        let subject = match query.request.config.tables.library_in(name) {
            Some(library) => Subject::Library(library.to_owned()),
            None if name == RELEASES => Subject::Cuda,
            None if HEADERS.iter().chain(&PROGRAMS).any(|part| name.starts_with(part)) => continue,
            None => {
                supply.warnings.push(invalid!("{by} requires {name}, which is not a known library and is not locked"));
                continue;
            }
        };
        let range = Range::Python(range_of(one));
        supply.requires.push(Requirement {
            subject,
            range,
            origin: Origin::default(),
            by: by.to_owned(),
            is_constraint: false,
        });
    }
    Ok(supply)
}

#[async_trait]
impl PackageSource for Pypi {
    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>> {
        let wheels = query.wheels(RELEASES.into(), query.request.build).await?;
        Ok(wheels.iter().map(|wheel| Release::of(numbers(&wheel.version).first(3))).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>> {
        let (request, mut packages) = (query.request, Vec::new());
        let programs = query.programs(&PROGRAMS, TILEIRAS, toolkit);
        for (names, platform) in [(&HEADERS[..], request.platform), (&programs, request.build)] {
            let members = members(query, &toolkit.cuda, platform).await?;
            for name in names {
                // A release can be published again with other members.
                let is_kept = |one: &pep440_rs::Version| {
                    let mut pins = query.pins.named(crate::fetch::Registry::Pypi, name);
                    query.pins.has_cuda(&toolkit.cuda) && pins.any(|pin| pin.published().as_python() == *one)
                };
                let is_member = |one: &pep440_rs::Version| members.get(*name).is_some_and(|range| range.contains(one));
                let Some(wheel) =
                    query.best_wheel((*name).into(), platform, |one| is_kept(one) || is_member(one)).await?
                else {
                    return Ok(None);
                };
                packages.push(wheel.package);
            }
        }
        Ok(Some((Supply::of(packages.clone()), Supply::of(packages[..1].to_vec()))))
    }
}

#[async_trait]
impl LibrarySource for Pypi {
    fn needs_the_tables(&self) -> bool {
        true
    }

    async fn versions(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        let (Some(project), platform) = (project(query, toolkit, wanted.name), query.request.platform) else {
            return Ok(Vec::new());
        };
        let wheels =
            query.wheels(Listing { index: wanted.library.index.as_deref(), project: &project }, platform).await?;
        let mut versions = newest_first(wheels.into_iter().map(|wheel| Published::Python(wheel.version)));
        if wanted.library.version.is_any()
            && query.request.config.tables.libraries[wanted.name].is_in_toolkit()
            && let Some(range) = members(query, &toolkit.cuda, platform).await?.get(&project)
        {
            versions.sort_by_key(|version| !range.contains(&version.as_python()));
        }
        Ok(versions)
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: &ChosenToolkit,
        wanted: Wanted<'_>,
        versions: &[Published],
    ) -> Result<Option<Supply>> {
        if wanted.library.is_static {
            return Err(invalid!("NVIDIA's wheels contain no static {}", wanted.name)
                .at(&wanted.library.origin, "")
                .help("add source = \"nvidia\""));
        }
        let (Some(project), version) = (project(query, toolkit, wanted.name), versions[0].as_python()) else {
            return Ok(None);
        };
        match query
            .best_wheel(
                Listing { index: wanted.library.index.as_deref(), project: &project },
                query.request.platform,
                |one| *one == version,
            )
            .await?
        {
            Some(wheel) if query.request.config.tables.libraries[wanted.name].is_header_only => {
                Ok(Some(Supply::of(vec![wheel.package])))
            }
            Some(wheel) => supply(query, &wheel).await.map(Some),
            None => Ok(None),
        }
    }
}
