//! From a request to a resolution: the search, and the packages of what it chose.

use std::collections::{BTreeMap, BTreeSet};

use super::catalog::Offered;
use super::complete::Completed;
use super::format::{Component, Drivers, LockedBackend, Resolution, Slot};
use super::requirement::Requirement;
use super::rules::library_request;
use super::search::search;
use super::solve::Solution;
use super::sources::{Query, Supply, torch};
use crate::base::{Result, Version, ui};
use crate::config::{Subject, TORCH};
use crate::cuda::GpuSets;
use crate::fetch::{Package, Registry};

pub struct Resolved {
    pub resolution: Resolution,
    pub packages: BTreeMap<String, Package>,
}

pub async fn resolve(query: Query<'_>, name: &str) -> Result<Resolved> {
    let request = query.request;
    let earlier = query.pins.earlier.as_ref();
    let held = earlier.map(|earlier| earlier.gpu_sets(&request.config.tables));
    let query = Query { held: held.as_ref(), ..query };
    let accepted = earlier.filter(|earlier| request.outlives_a_correction(earlier));
    let mut completed = match search(&Offered::new(query, accepted), &Requirement::all(request.config)).await? {
        Ok(completed) => completed,
        Err(clash) => return Err(clash.error),
    };
    for one in &mut completed.chosen {
        one.supply.supply.hash_downloads(query.fetcher).await?;
        one.supply.supply.warnings.drain(..).for_each(ui::warn);
    }
    let mut resolved = describe(query, name, &completed, accepted);
    resolved.add_python_packages(query).await?;
    let resolution = &mut resolved.resolution;
    resolution.look_up(&resolved.packages);
    query.request_for(&resolution.cuda).check_brought_drivers(resolution).map_err(|clash| clash.error)?;
    resolution.drivers = request.drivers(resolution);
    // A corrected table may ask for a newer driver than the one that the pins were accepted with.
    if let Some(accepted) = accepted.filter(|_| !request.is_met_by(resolution)) {
        resolution.drivers = accepted.drivers.clone();
    }
    for package in resolved.packages.values_mut().filter(|one| one.source == Registry::Pypi) {
        query.complete_wheel(package).await?;
    }
    Ok(resolved)
}

impl Resolved {
    fn add(&mut self, packages: Vec<Package>) -> Vec<String> {
        let ids = BTreeSet::from_iter(packages.iter().map(Package::id));
        self.packages.extend(packages.into_iter().map(|package| (package.id(), package)));
        Vec::from_iter(ids)
    }

    /// Those of the libraries.
    fn wheels(&self) -> Vec<&Package> {
        let ids = self.resolution.libraries.values().flat_map(|library| &library.packages);
        ids.filter_map(|id| self.packages.get(id)).filter(|one| one.source == Registry::Pypi).collect()
    }

    /// What follows from the chosen torch and Python, and changes no other choice.
    async fn add_python_packages(&mut self, query: Query<'_>) -> Result<()> {
        let query = Query { solved_python: self.resolution.python().map(|python| python.part(1)), ..query };
        let wheels = self.wheels();
        if let Some(torch) = wheels.iter().find(|one| one.name == TORCH) {
            let (torch, included) = torch::describe(query, torch, &wheels).await?;
            let ids = self.add(included);
            self.resolution.libraries.entry(TORCH.to_owned()).and_modify(|one| one.packages.extend(ids));
            self.resolution.torch = Some(torch);
        }
        if let Some(backend) = query.request.backend() {
            let packages = super::backend::resolve(query, backend, &self.wheels()).await?;
            self.resolution.backend = Some(LockedBackend { requires: backend.request(), packages: self.add(packages) });
        }
        Ok(())
    }
}

impl Completed {
    /// The packages of a supply and of all that it needs. `more` are the libraries that it requires.
    fn packages(&self, supply: &Supply, solution: &Solution, more: &[Requirement]) -> Vec<Package> {
        let (mut packages, mut seen) = (Vec::new(), BTreeSet::new());
        let mut pending = vec![(supply, solution, more)];
        while let Some((supply, solution, requires)) = pending.pop() {
            let (solved, stand_ins) = solution.closure(&supply.specs);
            packages.extend(supply.packages.iter().cloned().chain(solved));
            let stood_in = stand_ins.iter().filter_map(|package| Some(&self.stand_ins.get(package)?.subject));
            for subject in requires.iter().filter(|one| !one.is_constraint).map(|one| &one.subject).chain(stood_in) {
                let needed = self.chosen[1..].iter().find(|one| one.subject == *subject);
                if let Some(one) = needed.filter(|one| seen.insert(&one.subject)) {
                    pending.push((&one.supply.supply, &self.for_target, &one.requires));
                }
            }
        }
        packages
    }
}

fn describe(query: Query<'_>, name: &str, completed: &Completed, accepted: Option<&Resolution>) -> Resolved {
    let (request, config, cuda) = (query.request, query.request.config, &completed.toolkit.cuda);
    let mut described = BTreeMap::new();
    let mut add = |packages: Vec<Package>| {
        let ids: BTreeSet<String> = packages.iter().map(Package::id).collect();
        described.extend(packages.into_iter().map(|package| (package.id(), package)));
        Vec::from_iter(ids)
    };
    let version = |supply: &Supply, solution: &Solution| match (&supply.solved, supply.packages.first()) {
        (Some(package), _) => solution.version(package).unwrap_or_default(),
        (None, package) => package.map_or_else(Version::default, Package::numbers),
    };
    let (for_build, for_target, own) = (&*completed.for_build, &*completed.for_target, &completed.chosen[0].supply);
    let compiler = completed.packages(&own.supply, for_build, &[]);
    let in_toolkit: Vec<String> =
        compiler.iter().filter(|one| one.name.starts_with("cuda-")).map(Package::id).collect();
    let (toolchain, runtime) = (add(compiler), add(completed.packages(&own.runtime, for_target, &[])));
    let (mut libraries, mut tools) = (BTreeMap::new(), BTreeMap::new());
    for one in &completed.chosen {
        let supply = &one.supply.supply;
        match &one.subject {
            Subject::Library(name) if config.libraries.contains_key(name) => {
                let version = version(supply, for_target);
                let row = config.tables.libraries.get(name).and_then(|known| known.row(&version));
                let mut row = row.map(|row| format!("{}: CUDA {}, GPUs {}", row.versions, row.cuda, row.gpus));
                // The row that a pin was accepted by is what keeps it valid.
                let kept = accepted.and_then(|accepted| accepted.libraries.get(name));
                if let Some(kept) = kept.filter(|kept| kept.version == version && query.pins.has_cuda(cuda)) {
                    row = kept.row.clone();
                }
                let mut packages = add(completed.packages(supply, for_target, &one.requires));
                packages.retain(|id| !runtime.contains(id) && !in_toolkit.contains(id));
                let request = library_request(&config.libraries[name]);
                libraries.insert(name.clone(), Component { version, request, row, packages });
            }
            Subject::Tool(name) => {
                let (version, packages) = (version(supply, for_build), add(completed.packages(supply, for_build, &[])));
                tools.insert(
                    name.clone(),
                    Component { version, request: "conda-forge".to_owned(), row: None, packages },
                );
            }
            _ => {}
        }
    }
    let gpus = match query.request_for(cuda).gpus {
        Some(held) => held.clone().also_supporting(&config.tables.gpus, cuda),
        None => GpuSets::of(&config.tables.gpus, cuda),
    };
    let resolution = Resolution {
        slot: Slot { name: name.to_owned(), platform: request.platform, build: request.build },
        extra: false,
        is_stale: false,
        held: Vec::new(),
        exclude_newer: config.exclude_newer.map(|date| date.to_string()),
        source: config.source.to_string(),
        redist: completed.toolkit.redist,
        cuda: cuda.clone(),
        gcc: completed.gcc.clone(),
        glibc: completed.gcc.as_ref().map(|_| config.glibc.value.clone()),
        gpus: Some(gpus),
        drivers: Drivers::default(),
        tools,
        libraries,
        toolchain,
        runtime,
        torch: None,
        backend: None,
    };
    Resolved { resolution, packages: described }
}
