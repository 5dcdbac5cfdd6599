//! Finds the newest set of packages that the tables, the sources and the solver all accept.

use std::collections::BTreeMap;

use super::explain::keep_best;
use super::format::{Component, Lock, Resolution, Slot};
use super::rules::{Clash, Stage, Verdict, library_request};
use super::solve::{Problem, Solution, spec_name};
use super::sources::{Catalog, Query, Supply, Toolkit, catalog};
use crate::base::{Error, Platform, Result, Spanned, Version, list, ui};
use crate::config::Source;
use crate::fetch::Package;

/// The versions in the earlier lock, which are kept wherever they still satisfy the requirements.
#[derive(Default)]
pub struct Pins {
    pub cuda: Option<Version>,
    pub libraries: BTreeMap<String, Version>,
    pub packages: Vec<Package>,
}

fn unavailable<T>(error: Error) -> Result<Verdict<T>> {
    Ok(Err(Clash { stage: Stage::Index, error }))
}

/// Like `?`, but returns the conflict as a value, since it only rules out one candidate.
macro_rules! fits {
    ($verdict:expr) => {
        match $verdict {
            Ok(value) => value,
            Err(clash) => return Ok(Err(clash)),
        }
    };
}

pub async fn resolve(query: Query<'_>, name: &str, pins: &Pins, lock: &mut Lock) -> Result<Resolution> {
    let request = query.request;
    let config = request.config;
    request.check_tables()?;
    let mut offered = catalog(&config.source).toolkits(query).await?;
    offered.sort();
    offered.dedup();
    let mut candidates: Vec<&Version> = offered.iter().rev().filter(|cuda| config.cuda.allows(cuda)).collect();
    candidates.sort_by_key(|cuda| pins.cuda.as_ref().map(|pin| (*cuda != pin, !cuda.starts_with(pin))));
    let mut clashes = Vec::new();
    for cuda in candidates {
        match attempt(query, cuda, name, pins, lock).await? {
            Ok(resolution) => {
                for warning in request.warnings(&resolution) {
                    ui::warn(warning);
                }
                return Ok(resolution);
            }
            Err(clash) => clashes.push(clash),
        }
    }
    let mut best = None;
    for clash in clashes.into_iter().rev() {
        keep_best(&mut best, clash, ());
    }
    if let Some((clash, ())) = best {
        return Err(clash.error);
    }
    let mut error = invalid!("{} has no CUDA {} that runs on {}", *config.source, *config.cuda, request.build)
        .at(&config.cuda.origin, "");
    if !offered.is_empty() {
        error = error.help(format!("it has {}", list(&offered)));
    }
    Err(error.help(
        "other sources have other releases: source = \"nvidia\" from 11.4, \"pypi\" from 13.0, \
         or { path = \"/usr/local/cuda\" }",
    ))
}

/// The programs that `[tools]` knows by their own names, with their packages.
const NVIDIA_TOOLS: [(&str, &str); 3] =
    [("cuobjdump", "cuda-cuobjdump"), ("nvdisasm", "cuda-nvdisasm"), ("compute-sanitizer", "cuda-sanitizer-api")];

async fn attempt(
    query: Query<'_>,
    cuda: &Version,
    name: &str,
    pins: &Pins,
    lock: &mut Lock,
) -> Result<Verdict<Resolution>> {
    let request = query.request;
    let config = request.config;
    let toolkit = Toolkit { cuda, redist: fits!(request.toolkit(cuda)) };
    let Some((mut compiler, mut runtime)) = catalog(&config.source).toolkit(query, toolkit).await? else {
        let error = invalid!("{} has no CUDA {cuda} for {}", *config.source, toolkit.redist.name());
        return Ok(Err(Clash { stage: Stage::Source, error: error.at(&config.cuda.origin, "") }));
    };
    let mut libraries = BTreeMap::new();
    for name in config.libraries.keys() {
        libraries.insert(name, fits!(library(query, toolkit, name, pins).await?));
    }
    let mut tools = BTreeMap::new();
    for (name, wanted) in &config.tools {
        let package =
            NVIDIA_TOOLS.iter().find(|(program, _)| program == name).map_or(name.as_str(), |(_, package)| package);
        let Some(spec) =
            query.index.spec(query.fetcher, request.build, package, |version| wanted.allows(version)).await?
        else {
            return unavailable(
                invalid!("conda-forge has no {name} {} for {}", **wanted, request.build).at(&wanted.origin, ""),
            );
        };
        tools.insert(name, Supply { specs: vec![spec], ..Supply::default() });
    }
    let host = match host(query, cuda).await? {
        Ok(host) => Some(host),
        // Nothing is built for these, so a lock without a compiler is still of use.
        Err(_) if !request.platform.can_be_built() => None,
        Err(clash) => return Ok(Err(clash)),
    };
    if let Some(host) = &host {
        compiler.specs.extend(host.specs.clone());
        runtime.specs.extend(strings!["libstdcxx", "libgcc"]);
    }

    let specs = |first: &Supply, rest: &BTreeMap<&String, Supply>| -> Vec<String> {
        [first].into_iter().chain(rest.values()).flat_map(|supply| supply.specs.clone()).collect()
    };
    let mut for_build = specs(&compiler, &tools);
    let mut for_target = specs(&runtime, &libraries);
    if request.build == request.platform {
        for_build.append(&mut for_target);
    }
    let glibc = host.as_ref().map_or(&*config.glibc, |host| &host.sysroot);
    let problem = |platform, specs| Problem { platform, specs, glibc, cuda, pins: &pins.packages };
    let built = fits!(solve(query, problem(request.build, for_build)).await?);
    let crossed = if for_target.is_empty() {
        None
    } else {
        Some(fits!(solve(query, problem(request.platform, for_target)).await?))
    };
    let target = crossed.as_ref().unwrap_or(&built);

    let packages =
        |supply: &Supply, solution: &Solution| [supply.packages.clone(), solution.closure(&supply.specs)].concat();
    let version = |supply: &Supply, solution: &Solution| match supply.packages.first() {
        Some(package) => Version::leading(&package.version),
        None => supply.specs.first().and_then(|spec| solution.version(spec_name(spec))).unwrap_or_default(),
    };
    let toolchain = lock.add(packages(&compiler, &built));
    let runtime = lock.add(packages(&runtime, target));
    let mut locked_libraries = BTreeMap::new();
    for (name, supply) in libraries {
        let version = version(&supply, target);
        let row = config.tables.libraries.get(name).and_then(|known| known.row(&version));
        let row = row.map(|row| format!("{}: CUDA {}, GPUs {}", row.versions, row.cuda, row.gpus));
        let mut packages = lock.add(packages(&supply, target));
        let in_toolkit = |id: &String| toolchain.contains(id) && lock.packages[id].name.starts_with("cuda-");
        packages.retain(|id| !runtime.contains(id) && !in_toolkit(id));
        locked_libraries.insert(
            name.clone(),
            Component { version, request: library_request(&config.libraries[name]), row, packages },
        );
    }
    let tools = tools.into_iter().map(|(name, supply)| {
        let packages = lock.add(packages(&supply, &built));
        (
            name.clone(),
            Component { version: version(&supply, &built), request: "conda-forge".to_owned(), row: None, packages },
        )
    });
    Ok(Ok(Resolution {
        slot: Slot { name: name.to_owned(), platform: request.platform, build: request.build },
        extra: false,
        exclude_newer: config.exclude_newer.map(|date| date.to_string()),
        source: config.source.to_string(),
        redist: toolkit.redist,
        cuda: cuda.clone(),
        gcc: host.as_ref().and_then(|host| built.version(spec_name(&host.specs[0]))),
        glibc: host.map(|_| config.glibc.value.clone()),
        drivers: request.drivers(cuda, locked_libraries.iter().map(|(name, one)| (name, &one.version))),
        tools: tools.collect(),
        libraries: locked_libraries,
        toolchain,
        runtime,
    }))
}

async fn solve(query: Query<'_>, problem: Problem<'_>) -> Result<Verdict<Solution>> {
    let cuda = problem.cuda;
    let platform = problem.platform;
    match query.index.solve(query.fetcher, problem).await? {
        Ok(solution) => Ok(Ok(solution)),
        Err(account) => unavailable(
            invalid!("conda-forge's packages for CUDA {cuda} on {platform} have conflicting dependencies")
                .with_output(account)
                .help("loosen a version under [cuda], [host], [libraries] or [tools]"),
        ),
    }
}

async fn library(query: Query<'_>, toolkit: Toolkit<'_>, name: &str, pins: &Pins) -> Result<Verdict<Supply>> {
    let request = query.request;
    let config = request.config;
    let wanted = &config.libraries[name];
    let source = catalog(&wanted.source);
    let mut offered = source.versions(query, toolkit, name).await?;
    offered.sort();
    offered.dedup();
    let mut versions = Vec::new();
    let mut best = None;
    for version in offered.iter().filter(|version| wanted.version.allows(version)) {
        match request.library(name, version, toolkit.cuda, toolkit.redist) {
            Ok(()) => versions.insert(0, version.clone()),
            Err(clash) => keep_best(&mut best, clash, ()),
        }
    }
    let known = config.tables.libraries.get(name);
    let pinned = |version: &Version| pins.libraries.get(name).is_some_and(|pin| pin.starts_with(version));
    let is_default = |version: &Version| {
        wanted.version.is_any() && known.is_some_and(|known| known.is_default(version, toolkit.cuda))
    };
    versions.sort_by_key(|version| !pinned(version));
    if let Some((clash, ())) = best
        && versions.is_empty()
    {
        return Ok(Err(clash));
    }
    // The tables' default may have no build for this platform, and then the newest that fits will do.
    let mut found = None;
    if versions.iter().any(is_default) {
        let preferred: Vec<Version> =
            versions.iter().filter(|version| is_default(version) || pinned(version)).cloned().collect();
        found = source.library(query, toolkit, name, &preferred).await?;
    }
    if found.is_none() {
        found = source.library(query, toolkit, name, &versions).await?;
    }
    if let Some(mut supply) = found {
        // conda-forge's packages record what they need, and an installed copy is taken as it is.
        if matches!(*wanted.source, Source::Nvidia | Source::Pypi) {
            add_needs(query, toolkit, name, &*source, &mut supply).await?;
        }
        return Ok(Ok(supply));
    }
    let title = config.tables.title(name);
    let place = toolkit.redist.name();
    let error = invalid!("{} has no {title} {} for CUDA {} on {place}", *wanted.source, *wanted.version, toolkit.cuda)
        .at(&wanted.origin, "");
    unavailable(match crate::base::nearest(name, config.tables.libraries.keys().map(String::as_str)) {
        _ if !offered.is_empty() => {
            error.help(format!("for any CUDA it lists {}", list(offered.iter().rev().take(20))))
        }
        Some(other) if other != name => error.help(format!("did you mean `{other}`?")),
        _ => error.help("specify its conda-forge package with `package = \"...\"`, or choose another `source`"),
    })
}

/// Adds the libraries that `name` loads. A dependency that this CUDA release does not have is not needed by it.
async fn add_needs(
    query: Query<'_>,
    toolkit: Toolkit<'_>,
    name: &str,
    source: &dyn Catalog,
    supply: &mut Supply,
) -> Result<()> {
    let libraries = &query.request.config.tables.libraries;
    let mut needs: Vec<&String> = libraries.get(name).into_iter().flat_map(|known| &known.needs).collect();
    let mut next = 0;
    let conda = Spanned::default();
    while let Some((need, known)) = needs.get(next).map(|need| (*need, libraries.get(*need))) {
        let fallback = catalog(&conda);
        let source = if known.is_some_and(|known| known.product.is_some()) { source } else { &*fallback };
        let mut versions = source.versions(query, toolkit, need).await?;
        versions.sort_by(|a, b| b.cmp(a));
        let found = source.library(query, toolkit, need, &versions).await?.unwrap_or_default();
        supply.packages.extend(found.packages);
        supply.specs.extend(found.specs);
        needs = crate::base::unique(needs.into_iter().chain(known.into_iter().flat_map(|known| &known.needs)));
        next += 1;
    }
    Ok(())
}

struct Host {
    /// The compiler comes first.
    specs: Vec<String>,
    sysroot: Version,
}

async fn host(query: Query<'_>, cuda: &Version) -> Result<Verdict<Host>> {
    let request = query.request;
    let config = request.config;
    if request.platform == Platform::Windows {
        return unavailable(invalid!("Windows has no locked host compiler"));
    }
    let target = request.platform.conda();
    let range = request.gcc_range(cuda);
    let allows = |gcc: &Version| config.gcc.allows(gcc) && range.allows(gcc);
    let Some(gcc) = query.index.spec(query.fetcher, request.build, &format!("gxx_impl_{target}"), allows).await? else {
        let error = invalid!(
            "conda-forge has no gcc {} that CUDA {cuda} accepts, to build for {} on {}",
            *config.gcc,
            request.platform,
            request.build
        );
        return unavailable(error.at(&config.gcc.origin, ""));
    };
    let sysroots = query.index.versions(query.fetcher, request.build, &format!("sysroot_{target}")).await?;
    let Some(sysroot) = sysroots.iter().rfind(|version| **version <= *config.glibc).cloned() else {
        let error = invalid!("conda-forge has no glibc as old as {}", *config.glibc).at(&config.glibc.origin, "");
        return unavailable(error.help(format!("it has {}", list(&sysroots))));
    };
    // The tools themselves run on the build platform's sysroot, and nvcc probes gcc through a shell.
    let own = format!("sysroot_{} =={sysroot}", request.build.conda());
    let shell = query.index.spec(query.fetcher, request.build, "bash", |_| true).await?;
    Ok(Ok(Host {
        specs: [gcc, format!("sysroot_{target} =={sysroot}"), own].into_iter().chain(shell).collect(),
        sysroot,
    }))
}
