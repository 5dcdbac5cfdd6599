//! torch's wheel, and what it binds: CUDA, NVIDIA's libraries and Python.

use std::collections::BTreeMap;

use async_trait::async_trait;
use pep440_rs::VersionSpecifiers;

use super::source::{ChosenToolkit, LibrarySource, Query, Supply, Wanted, newest_first};
use super::wheels::{Listing, numbers, range_of};
use crate::base::{Error, Origin, Published, Result, Spanned, Version, VersionReq, list, ui};
use crate::config::{Library, PYTHON, Subject, TORCH};
use crate::fetch::{Package, Wheel, wheels};
use crate::lock::format::Torch;
use crate::lock::requirement::{Range, Requirement};

pub struct TorchWheel;

const TOOLKIT: &str = "cuda-toolkit";
/// The libraries whose headers torch's own include.
const INCLUDED: [&str; 9] = ["cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl", "nvrtc", "nvtx"];
const CMAKE_PACKAGE: &str = "torch/share/cmake/Torch/TorchConfig.cmake";
const PYBIND11: &str = "torch/include/pybind11/detail/common.h";

fn listing(library: &Library) -> Listing<'_> {
    Listing { index: library.index.as_deref(), project: TORCH }
}

/// The digits and dots that follow `start`.
fn number_after(text: &[u8], start: &str) -> Option<String> {
    let rest = &text[memchr::memmem::find(text, start.as_bytes())? + start.len()..];
    let digits: String =
        rest.iter().map(|byte| *byte as char).take_while(|c| c.is_ascii_digit() || *c == '.').collect();
    (!digits.is_empty()).then_some(digits)
}

/// The year of the C++ standard in torch's CMake package.
fn standard(cmake: &[u8]) -> Option<u32> {
    ["INTERFACE cxx_std_", "CXX_STANDARD "].iter().find_map(|start| number_after(cmake, start)?.parse().ok())
}

/// A wheel that torch requires: from torch's own index, or else from the user's.
async fn dependency(
    query: Query<'_>,
    index: Option<&str>,
    project: &str,
    is_wanted: impl Fn(&pep440_rs::Version) -> bool,
) -> Result<Option<Wheel>> {
    for index in crate::base::unique([index, None]) {
        if let Some(wheel) = query.best_wheel(Listing { index, project }, query.request.platform, &is_wanted).await? {
            return Ok(Some(wheel));
        }
    }
    Ok(None)
}

async fn required(
    query: Query<'_>,
    wheel: &Wheel,
    extras: &[pep508_rs::ExtraName],
) -> Result<Vec<pep508_rs::Requirement>> {
    let metadata = query.fetcher.wheel_metadata(wheel).await?;
    Ok(metadata.requires(query.request.platform, query.python(), extras)?.into_iter().cloned().collect())
}

/// `None` for a build without CUDA.
async fn built_for(query: Query<'_>, wheel: &Wheel) -> Result<Option<Version>> {
    let is_cuda = |one: &pep508_rs::Requirement| {
        one.name.as_ref() == TOOLKIT || one.name.as_ref().starts_with("nvidia-cuda-runtime")
    };
    let ranges =
        required(query, wheel, &[]).await?.into_iter().find(is_cuda).map(|one| range_of(&one)).unwrap_or_default();
    if let Some(pin) =
        ranges.iter().find(|bound| bound.operator().to_string() == "==" && bound.version().release().len() > 1)
    {
        return Ok(Some(numbers(pin.version()).first(2)));
    }
    let source = query.fetcher.wheel_file(wheel, "torch/version.py").await?.unwrap_or_default();
    let line = source.split(|byte| *byte == b'\n').find(|line| line.starts_with(b"cuda"));
    Ok(line.and_then(|line| number_after(line, "= '")).map(|cuda| Version::leading(&cuda).first(2)))
}

/// The wheels of NVIDIA's that torch requires, with their ranges. Newer releases name most through `cuda-toolkit`.
async fn brought(query: Query<'_>, wheel: &Wheel) -> Result<BTreeMap<String, VersionSpecifiers>> {
    let mut all = required(query, wheel, &[]).await?;
    if let Some(toolkit) = all.iter().find(|one| one.name.as_ref() == TOOLKIT).cloned() {
        let (index, range) = (wheel.package.index.as_deref(), range_of(&toolkit));
        let found = dependency(query, index, TOOLKIT, |version| range.contains(version)).await?;
        let found = found
            .ok_or_else(|| invalid!("the index has no {toolkit}, which {} requires", wheel.package.file_name()))?;
        all.splice(..0, required(query, &found, &toolkit.extras).await?);
    }
    let nvidias = all.iter().filter(|one| one.name.as_ref().starts_with("nvidia-"));
    Ok(nvidias.map(|one| (one.name.to_string(), range_of(one))).collect())
}

#[async_trait]
impl LibrarySource for TorchWheel {
    async fn versions(&self, query: Query<'_>, _: &ChosenToolkit, wanted: Wanted<'_>) -> Result<Vec<Published>> {
        let wheels = query.wheels(listing(wanted.library), query.request.platform).await?;
        Ok(newest_first(wheels.into_iter().map(|wheel| Published::Python(wheel.version))))
    }

    async fn library(
        &self,
        query: Query<'_>,
        toolkit: &ChosenToolkit,
        wanted: Wanted<'_>,
        versions: &[Published],
    ) -> Result<Option<Supply>> {
        let (version, config) = (versions[0].as_python(), query.request.config);
        let Some(wheel) =
            query.best_wheel(listing(wanted.library), query.request.platform, |one| *one == version).await?
        else {
            return Ok(None);
        };
        let cuda = built_for(query, &wheel).await?;
        let mut supply = Supply { built_for: Some(cuda.clone()), ..Supply::of(vec![wheel.package.clone()]) };
        if cuda != Some(toolkit.cuda.first(2)) {
            return Ok(Some(supply));
        }
        let python = Range::Numbers(VersionReq::exactly(Version::from_parts(vec![3, query.python()])));
        let mut ranges = vec![(Subject::Tool(PYTHON.to_owned()), python)];
        for (project, range) in brought(query, &wheel).await? {
            ranges.extend(
                config
                    .tables
                    .library_in(&project)
                    .map(|name| (Subject::Library(name.to_owned()), Range::Python(range))),
            );
        }
        let (origin, by) = (Origin::default(), format!("torch {version}"));
        let constraint = |(subject, range)| Requirement {
            subject,
            range,
            origin: origin.clone(),
            by: by.clone(),
            is_constraint: true,
        };
        supply.requires.extend(ranges.into_iter().map(constraint));
        Ok(Some(supply))
    }
}

/// Says why the index has no torch in the range that is `wanted`.
pub async fn missing(query: Query<'_>, library: &Library) -> Result<Error> {
    let (config, platform, python) = (query.request.config, query.request.platform, query.python());
    let all = query.released_wheels(listing(library), |wheel| wheel.runs_on(platform, &Version::leading("99"))).await?;
    let wanted: Vec<&Wheel> = all.iter().filter(|wheel| library.version.allows(&numbers(&wheel.version))).collect();
    let range = &library.version;
    if wanted.is_empty() {
        let error = invalid!("the index has no torch {} for {platform}", **range).at(&range.origin, "");
        let versions = newest_first(all.iter().map(|wheel| Published::Python(wheel.version.clone())));
        return Ok(error.help(match versions.is_empty() {
            true => {
                "check the index's address; it is the page that lists projects, as for pip's --index-url".to_owned()
            }
            false => format!("it has {}", list(versions.iter().take(20))),
        }));
    }
    if wanted.iter().any(|wheel| wheel.fits_python(python)) {
        let needed = (17..100)
            .map(|minor| Version::from_parts(vec![2, minor]))
            .find(|glibc| wanted.iter().any(|wheel| wheel.fits_python(python) && wheel.runs_on(platform, glibc)));
        let error = invalid!("torch {} does not run on glibc {}", **range, *config.glibc)
            .at(&range.origin, "")
            .at(&config.glibc.origin, "");
        return Ok(error.help(format!("set glibc = \"{}\" under [host]", needed.unwrap_or_default())));
    }
    let others =
        (6..40).filter(|minor| wanted.iter().any(|wheel| wheel.fits_python(*minor))).map(|minor| format!("3.{minor}"));
    let origin = config.tools.get(PYTHON).map(|range: &Spanned<_>| range.origin.clone()).unwrap_or_default();
    let error = invalid!("torch {} has no wheel for Python 3.{python}", **range).at(&range.origin, "").at(&origin, "");
    Ok(error.help(format!("set `python` under [tools] to one of {}, or choose another torch", list(others))))
}

/// pybind11 2 shares its types and exceptions only between modules that claim the same compiler, as torch's own
/// builds of extensions do.
async fn pybind11_abi(query: Query<'_>, wheel: &Wheel) -> Result<Option<String>> {
    let header = query.fetcher.wheel_file(wheel, PYBIND11).await?.unwrap_or_default();
    if number_after(&header, "#define PYBIND11_VERSION_MAJOR ").is_none_or(|major| major != "2") {
        return Ok(None);
    }
    let library = query.fetcher.wheel_file(wheel, "torch/lib/libtorch_python.so").await?.unwrap_or_default();
    Ok(number_after(&library, "_libstdcpp_cxxabi").map(|number| format!("\"_cxxabi{number}\"")))
}

/// What the lock says of a chosen torch, and the wheels whose headers go with its own. `chosen` are the project's
/// other packages, whose versions those take.
pub async fn describe(query: Query<'_>, torch: &Package, chosen: &[&Package]) -> Result<(Torch, Vec<Package>)> {
    let wheel =
        wheels::find(query.fetcher, torch).await?.ok_or_else(|| failed!("the index no longer lists {}", torch.path))?;
    let (requires, tables, mut included) = (brought(query, &wheel).await?, &query.request.config.tables, Vec::new());
    for (project, range) in &requires {
        if tables.library_in(project).is_some_and(|name| INCLUDED.contains(&name)) {
            let own = chosen.iter().find(|one| one.name == *project).map(|one| one.published().as_python());
            let is_wanted = |version: &_| range.contains(version) && own.as_ref().is_none_or(|own| own == version);
            let missing = || invalid!("the index has no {project}{range}, which {} requires", torch.file_name());
            included.push(dependency(query, torch.index.as_deref(), project, is_wanted).await?.ok_or_else(missing)?);
        }
    }
    let all = || included.iter().chain([&wheel]);
    let records = futures::future::try_join_all(all().map(|one| query.fetcher.record_hash(one))).await?;
    let cmake = query.fetcher.wheel_file(&wheel, CMAKE_PACKAGE).await?.unwrap_or_default();
    let defines = [
        ("_GLIBCXX_USE_CXX11_ABI", number_after(&cmake, "-D_GLIBCXX_USE_CXX11_ABI=")),
        ("PYBIND11_BUILD_ABI", pybind11_abi(query, &wheel).await?),
    ];
    let described = Torch {
        std: standard(&cmake).unwrap_or_else(|| {
            ui::warn(
                invalid!("{} names no C++ standard, so it gets C++17", torch.file_name())
                    .help("if it needs another, set `std` on the target"),
            );
            17
        }),
        defines: defines.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect(),
        requires: requires.iter().map(|(project, range)| (project.clone(), range.to_string())).collect(),
        records: all().zip(records).filter_map(|(one, record)| Some((one.package.name.clone(), record?))).collect(),
    };
    Ok((described, included.into_iter().map(|one| one.package).collect()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_standard_is_read_in_both_of_cmakes_spellings() {
        assert_eq!(super::standard(b"set_target_properties(torch PROPERTIES\n    CXX_STANDARD 17\n)"), Some(17));
        assert_eq!(super::standard(b"target_compile_features(torch INTERFACE cxx_std_20)"), Some(20));
        assert_eq!(super::standard(b"CXX_STANDARD ${year}"), None);
    }
}
