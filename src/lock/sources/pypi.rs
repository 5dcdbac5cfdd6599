//! NVIDIA's wheels. The `cuda-toolkit` wheel says which version of each belongs to a release.

use std::collections::BTreeMap;

use async_trait::async_trait;
use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::source::{ChosenToolkit, PackageSource, Query, Release, Supply, Wanted, newest_first};
use crate::base::{Error, Origin, Platform, Published, Result, Version};
use crate::config::Subject;
use crate::cuda::Redist;
use crate::fetch::wheels::{self, Wheel};
use crate::lock::Request;
use crate::lock::requirement::{Range, Requirement};

pub struct Pypi;

const RELEASES: &str = "cuda-toolkit";
const PROGRAMS: [&str; 2] = ["nvidia-cuda-nvcc", "nvidia-nvvm"];
const HEADERS: [&str; 3] = ["nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl"];
/// The minor version of Python 3 that tags and markers are judged by, unless `[tools]` rules it out.
const USUAL_PYTHON: u32 = 12;

fn python(query: Query<'_>) -> u32 {
    let (config, subject) = (query.request.config, Subject::Tool("python".to_owned()));
    let named = config.ranges(&subject).flat_map(|range| range.bounds()).filter(|bound| bound.major() == 3).cloned();
    let others = [USUAL_PYTHON].into_iter().chain((6..=20).rev()).map(|minor| Version::from_parts(vec![3, minor]));
    let mut all = named.filter(|bound| bound.precision() > 1).chain(others);
    all.find(|python| config.allows(&subject, python)).map_or(USUAL_PYTHON, |python| python.part(1))
}

fn is_pinned(query: Query<'_>, wheel: &Wheel) -> bool {
    query.pins.packages.iter().any(|pin| pin.sha256 == wheel.package.sha256)
}

async fn wheels(query: Query<'_>, project: &str, platform: Platform) -> Result<Vec<Wheel>> {
    let (mut all, python) = (wheels::list(query.fetcher, project).await?, python(query));
    all.retain(|wheel| {
        (!wheel.is_withdrawn || is_pinned(query, wheel))
            && wheel.runs_on(platform, &query.request.config.glibc)
            && wheel.fits_python(python)
            && query.request.in_time(wheel.published.as_deref())
    });
    Ok(all)
}

/// The pinned wheel among those that are `wanted`, or else the newest.
async fn best(
    query: Query<'_>,
    project: &str,
    platform: Platform,
    wanted: impl Fn(&pep440_rs::Version) -> bool,
) -> Result<Option<Wheel>> {
    let fitting = wheels(query, project, platform).await?.into_iter().filter(|wheel| wanted(&wheel.version));
    Ok(fitting.max_by_key(|wheel| (is_pinned(query, wheel), wheel.version.clone(), wheel.package.path.clone())))
}

fn numbers(version: &pep440_rs::Version) -> Version {
    Published::Python(version.clone()).numbers()
}

fn range_of(requirement: &pep508_rs::Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => range.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

/// The wheels of a release, with their versions.
async fn members(query: Query<'_>, cuda: &Version, platform: Platform) -> Result<BTreeMap<String, VersionSpecifiers>> {
    let Some(release) = best(query, RELEASES, query.request.build, |one| numbers(one).starts_with(cuda)).await? else {
        return Ok(BTreeMap::new());
    };
    let metadata = query.fetcher.wheel_metadata(&release).await?;
    let metadata = metadata.ok_or_else(|| failed!("the index gives no metadata for {}", release.package.path))?;
    let requires = metadata.requires(platform, python(query), true)?;
    Ok(requires.into_iter().map(|one| (one.name.to_string(), range_of(one))).collect())
}

/// A library's project in the index.
fn project(query: Query<'_>, toolkit: &ChosenToolkit, name: &str) -> Option<String> {
    let known = query.request.config.tables.libraries.get(name)?;
    let (base, major) = (known.pypi.as_ref()?, toolkit.cuda.major());
    Some(if known.is_in_toolkit() && major >= 13 { base.clone() } else { format!("{base}-cu{major}") })
}

/// A wheel, with what its metadata requires.
async fn supply(query: Query<'_>, wheel: &Wheel) -> Result<Supply> {
    let (mut supply, by) = (Supply::of(vec![wheel.package.clone()]), wheel.package.file_name());
    let Some(metadata) = query.fetcher.wheel_metadata(wheel).await? else {
        let warning =
            invalid!("the index gives neither the metadata of {by} nor parts of it, so its ranges are unchecked");
        supply.warnings.push(warning.help("use an index that serves `.metadata` files, or answers range requests"));
        return Ok(supply);
    };
    for one in metadata.requires(query.request.platform, python(query), false)? {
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
        supply.requires.push(Requirement { subject, range, origin: Origin::default(), by: by.to_owned() });
    }
    Ok(supply)
}

#[async_trait]
impl PackageSource for Pypi {
    fn lacks(&self, request: Request<'_>, library: Option<&str>, cuda: &Version, redist: Redist) -> Option<Error> {
        if library.is_none() && cuda.major() < 13 {
            let error = invalid!("NVIDIA's wheels hold no nvcc for CUDA {cuda}")
                .at(&request.config.cuda.origin, "they have one from CUDA 13");
            return Some(error.help(
                "take the toolkit from conda-forge, and only the libraries from wheels: cudnn = { source = \"pypi\" }",
            ));
        }
        let what = library.unwrap_or("CUDA");
        (redist == Redist::Tegra).then(|| {
            invalid!("NVIDIA's wheels of {what} for CUDA {cuda} are for ARM servers, not for Jetsons")
                .help("set source = \"nvidia\"")
        })
    }

    fn needs_the_tables(&self) -> bool {
        true
    }

    async fn toolkits(&self, query: Query<'_>) -> Result<Vec<Release>> {
        let wheels = wheels(query, RELEASES, query.request.build).await?;
        Ok(wheels.iter().map(|wheel| Release::of(numbers(&wheel.version).first(3))).collect())
    }

    async fn toolkit(&self, query: Query<'_>, toolkit: &ChosenToolkit) -> Result<Option<(Supply, Supply)>> {
        let (request, mut packages) = (query.request, Vec::new());
        for (names, platform) in [(&HEADERS[..], request.platform), (&PROGRAMS, request.build)] {
            let members = members(query, &toolkit.cuda, platform).await?;
            for name in names {
                // A release can be published again with other members.
                let is_kept = |one: &pep440_rs::Version| {
                    let mut pins = query.pins.named(crate::fetch::Registry::Pypi, name);
                    query.pins.has_cuda(&toolkit.cuda) && pins.any(|pin| pin.published().as_python() == *one)
                };
                let is_member = |one: &pep440_rs::Version| members.get(*name).is_some_and(|range| range.contains(one));
                let Some(wheel) = best(query, name, platform, |one| is_kept(one) || is_member(one)).await? else {
                    return Ok(None);
                };
                packages.push(wheel.package);
            }
        }
        Ok(Some((Supply::of(packages.clone()), Supply::of(packages[..1].to_vec()))))
    }

    async fn versions(&self, query: Query<'_>, toolkit: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        let (Some(project), platform) = (project(query, toolkit, wanted.name), query.request.platform) else {
            return Ok(Vec::new());
        };
        let wheels = wheels(query, &project, platform).await?;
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
        match best(query, &project, query.request.platform, |one| *one == version).await? {
            Some(wheel) => supply(query, &wheel).await.map(Some),
            None => Ok(None),
        }
    }
}
