//! Checks versions against the compatibility tables. Pure, so a conflict is found before any download.

use super::clash::{Fit, Stage, clash};
use super::drivers::OldestDriver;
use super::format::{Drivers, Resolution};
use crate::base::{Error, Origin, Platform, Result, Spanned, Version, VersionReq, list};
use crate::compiler::Effects;
use crate::compiler::nvcc::NVCC;
use crate::config::{Backend, Config, Library, Source, Target, undated};
use crate::cuda::{Arches, Capability, CapabilityList, Code, GpuSets, Redist, Suffix, Tables};

/// A configuration, on one pair of platforms.
#[derive(Clone, Copy)]
pub struct LockRequest<'a> {
    pub config: &'a Config,
    /// The configuration's, unless the question is what the built-in ones say.
    pub tables: &'a Tables,
    pub platform: Platform,
    pub build: Platform,
    /// What the words of capability lists mean, if not what the configuration says.
    pub gpus: Option<&'a GpuSets>,
}

/// Whether this CUDA's toolchain is to have `tileiras`, which takes 110 MB and serves only tile kernels.
pub fn wants_tileiras(config: &Config, cuda: &Version) -> bool {
    let has_flag = |target: &Target| NVCC.parse(target.nvcc_flags.iter().map(|flag| &flag.value)).has(Effects::TILES);
    config.tile.unwrap_or_else(|| config.targets.values().any(has_flag)) && *cuda >= Version::leading("13.1")
}

/// Identifies a library's source in the lock. A pin is reused only while this is unchanged.
pub fn library_request(library: &Library) -> String {
    let mut request = library.source.to_string();
    if let Some(package) = &library.package {
        request += &format!(" {package}");
    }
    if let Some(index) = &library.index {
        request += &format!(" {index}");
    }
    if library.is_static {
        request += " static";
    }
    request
}

impl<'a> LockRequest<'a> {
    pub fn new(config: &'a Config, platform: Platform, build: Platform) -> Self {
        Self { config, tables: &config.tables, platform, build, gpus: None }
    }

    /// A back end runs on the machine that it builds for.
    pub(super) fn backend(&self) -> Option<&'a Backend> {
        self.config.backend.as_ref().filter(|_| self.build == self.platform && self.platform.can_be_built())
    }

    /// The project's list and each target's, with whether it is run from PTX.
    pub(super) fn lists(&self, cuda: &Version) -> Vec<(Arches, bool)> {
        let targets = self.config.targets.values().map(|target| (&target.capabilities, target.kind.needs_jit()));
        let expand = |(list, is_ptx): (&CapabilityList, bool)| {
            let arches = list.expand_with(self.tables, cuda, self.gpus.or(list.held.as_deref()));
            let jit = arches.codes.iter().any(|code| is_ptx || !code.cubin);
            (arches, jit)
        };
        [(&self.config.capabilities, false)].into_iter().chain(targets).map(expand).collect()
    }

    /// Whether a publication date is within `exclude-newer`. A missing date passes here, and is refused if
    /// its package is chosen.
    pub fn in_time(&self, published: Option<&str>) -> bool {
        self.config
            .exclude_newer
            .zip(published.and_then(crate::config::parse_date))
            .is_none_or(|(cutoff, date)| date <= cutoff)
    }

    /// Fails if `exclude-newer` is set and the source does not say when a package was published.
    pub fn check_is_dated(&self, what: &str, published: Option<&str>) -> Result<()> {
        match self.config.exclude_newer.is_some() && published.and_then(crate::config::parse_date).is_none() {
            true => Err(undated(what)),
            false => Ok(()),
        }
    }

    pub fn chosen(&self, cuda: &Version) -> Vec<Spanned<Code>> {
        self.lists(cuda).iter().flat_map(|(arches, _)| arches.chosen().cloned()).collect()
    }

    pub fn toolkit(&self, cuda: &Version) -> Fit<Redist> {
        let config = self.config;
        let lists = self.lists(cuda);
        let codes: Vec<Spanned<Code>> = lists.iter().flat_map(|(arches, _)| arches.codes.clone()).collect();
        if let Some(code) = codes.iter().find(|code| !self.tables.supports(cuda, code.capability)) {
            return clash(Stage::Capability, self.unsupported(cuda, code, &codes));
        }
        for (arches, _) in &lists {
            arches.check().or_else(|error| clash(Stage::Platform, error))?;
        }
        let redist =
            Redist::choose(&codes, self.platform, cuda, self.tables).or_else(|error| clash(Stage::Platform, error))?;
        self.source_serves(&config.source, None, cuda, redist)?;
        let Some(row) = self.tables.nearest_toolkit(cuda) else { return Ok(redist) };
        let from_ptx = lists.iter().any(|(_, jit)| *jit);
        let (needed, purpose) = if from_ptx { (&row.driver, " to load its PTX") } else { (&row.floor, "") };
        if let Some(driver) = self.oldest_driver(cuda) {
            driver.check_gpus()?;
            driver.check(needed, &format!("CUDA {cuda}"), purpose, &config.cuda.origin)?;
            driver.check_compression(cuda)?;
        }
        if self.platform == Platform::Windows {
            return Ok(redist);
        }
        let named = |wanted: &VersionReq| {
            wanted
                .bounds()
                .cloned()
                .chain((4..40).map(|major| Version::leading(&format!("{major}"))))
                .collect::<Vec<_>>()
        };
        if !named(&config.gcc).iter().any(|gcc| config.gcc.allows(gcc) && self.gcc_range(cuda).allows(gcc)) {
            let newest = row.gcc.bounds().max().cloned().unwrap_or_default();
            let error = invalid!("CUDA {cuda} does not accept gcc {}", config.gcc.value)
                .at(&config.gcc.origin, format!("its nvcc takes gcc {}", row.gcc))
                .at(&config.cuda.origin, "set here");
            return clash(Stage::Host, error.help(format!("set gcc = \"{newest}\"")));
        }
        if !row.glibc.allows(&config.glibc) {
            let why = if *config.glibc > Version::leading("2.40") {
                "declares cospi, sinpi and rsqrt differently from CUDA's headers"
            } else {
                "is older than its programs need"
            };
            let error =
                invalid!("CUDA {cuda} does not work with glibc {}", *config.glibc).at(&config.glibc.origin, why);
            return clash(
                Stage::Host,
                error
                    .at(&config.cuda.origin, "set here")
                    .help("set glibc = \"2.28\"; results also run on every later one"),
            );
        }
        Ok(redist)
    }

    /// A toolkit newer than the tables is left to its packages' own constraints.
    pub fn gcc_range(&self, cuda: &Version) -> VersionReq {
        self.tables.toolkit(cuda).map(|row| row.gcc.clone()).unwrap_or_default()
    }

    fn unsupported(&self, cuda: &Version, code: &Spanned<Code>, all: &[Spanned<Code>]) -> Error {
        let tables = self.tables;
        let capability = code.capability;
        let Some(gpu) = tables.gpu(capability) else {
            let nearest = tables.gpus.keys().min_by_key(|known| known.number.abs_diff(capability.number));
            return invalid!("no GPU has capability {capability}")
                .at(&code.origin, "")
                .help(format!(
                    "the nearest is {}; `cudabuild versions` lists them all",
                    nearest.map(ToString::to_string).unwrap_or_default()
                ))
                .help(format!(
                    "if it is newer than this cudabuild, describe it under [tables.gpu.\"{}\"]",
                    capability.plain()
                ));
        };
        let Some(first) = gpu.first_with(capability.suffix) else {
            let error = invalid!("capability {capability} does not exist").at(&code.origin, "");
            return error.help(format!("write \"{}\"", capability.plain()));
        };
        let together = |other: &&Spanned<Code>| {
            tables.cuda.keys().any(|cuda| tables.supports(cuda, capability) && tables.supports(cuda, other.capability))
        };
        let exists = |other: &&Spanned<Code>| tables.cuda.keys().any(|cuda| tables.supports(cuda, other.capability));
        if let Some(other) = all.iter().filter(exists).find(|other| !together(other))
            && exists(&code)
        {
            return invalid!("no CUDA compiles for both {capability} and {}", other.capability)
                .at(&code.origin, "")
                .at(&other.origin, "")
                .help("put them in separate variants");
        }
        let limit = match &gpu.last {
            Some(last) if cuda >= first => format!("needs CUDA {last} or earlier"),
            _ => format!("needs CUDA {first} or later"),
        };
        let error = invalid!("CUDA {cuda} cannot compile for capability {capability} ({})", gpu.name)
            .at(&code.origin, limit)
            .at(&self.config.cuda.origin, "set here");
        let older = |one: &&Capability| {
            one.suffix == Suffix::None && one.number < capability.number && !tables.is_jetson(**one)
        };
        match (gpu.renamed, tables.supported_capabilities(cuda).iter().rfind(older)) {
            (Some(renamed), _) if cuda >= first => error.help(format!("this CUDA calls that GPU \"{renamed}\"")),
            (_, Some(older)) if cuda < first => {
                error.help(format!("keep \"{older}+PTX\" to run there through the driver's JIT"))
            }
            _ => error,
        }
    }

    /// Whether a source can have CUDA itself, or the library with this title, for such a machine.
    fn source_serves(&self, source: &Spanned<Source>, library: Option<&str>, cuda: &Version, redist: Redist) -> Fit {
        let (what, is_jetson, version) = (library.unwrap_or("CUDA"), redist == Redist::Tegra, &self.config.cuda.origin);
        let error = match **source {
            Source::Pypi if library.is_none() && cuda.major() < 13 => invalid!(
                "NVIDIA's wheels hold no nvcc for CUDA {cuda}"
            )
            .at(version, "they have one from CUDA 13")
            .help(
                "take the toolkit from conda-forge, and only the libraries from wheels: cudnn = { source = \"pypi\" }",
            ),
            Source::Pypi if is_jetson => {
                invalid!("NVIDIA's wheels of {what} for CUDA {cuda} are for ARM servers, not for Jetsons")
                    .help("set source = \"nvidia\"")
            }
            Source::CondaForge if is_jetson && cuda.first(2) != Version::leading("12.9") => {
                let jetson = self.chosen(cuda).into_iter().find(|code| self.config.tables.is_jetson(code.capability));
                let (gpu, origin) = jetson.map(|code| (code.capability.to_string(), code.origin)).unwrap_or_default();
                invalid!("conda-forge has no Jetson build of {what} for capability {gpu} on CUDA {cuda}")
                    .at(&origin, "conda-forge's ARM builds are for servers, and their cuDNN and cuBLAS lack this GPU")
                    .at(version, "conda-forge has Jetson builds for CUDA 12.9 only")
                    .help("set source = \"nvidia\"")
            }
            _ => return Ok(()),
        };
        clash(Stage::Source, error.at(&source.origin, "set here"))
    }

    pub(super) fn oldest_driver(&self, cuda: &Version) -> Option<OldestDriver<'a>> {
        self.config.driver.as_ref().and_then(|_| OldestDriver::of(self.config, self.tables, self.chosen(cuda)))
    }

    pub fn library(&self, name: &str, library: &Library, version: &Version, cuda: &Version, redist: Redist) -> Fit {
        let tables = self.tables;
        let Some(known) = tables.libraries.get(name) else { return Ok(()) };
        if known.product.is_some() {
            self.source_serves(&library.source, Some(&known.title), cuda, redist)?;
        }
        let Some(row) = known.nearest_row(version) else { return Ok(()) };
        let what = format!("{} {version}", known.title);
        let origin = &library.version.origin;
        let toolkits = match &row.static_cuda {
            Some(toolkits) if library.is_static => toolkits,
            _ => &row.cuda,
        };
        let may_be_newer = known.row(version).is_none() && toolkits.bounds().all(|bound| cuda > bound);
        if !toolkits.allows(cuda) && !may_be_newer {
            let form = if library.is_static { ", linked statically," } else { "" };
            let error =
                invalid!("{what}{form} does not work with CUDA {cuda}").at(origin, format!("needs CUDA {toolkits}"));
            return clash(Stage::LibraryCuda, error.at(&self.config.cuda.origin, "set here"));
        }
        if let Some(code) = self.chosen(cuda).iter().find(|code| !row.runs_on(code.capability)) {
            let but = if row.lacks.is_empty() { String::new() } else { format!(", but not {}", list(&row.lacks)) };
            let error = invalid!("{what} does not run on capability {}", code.capability)
                .at(origin, format!("runs on {}{but}", row.gpus));
            return clash(Stage::Library, error.at(&code.origin, "set here"));
        }
        if !row.platforms.is_empty() && !row.platforms.iter().any(|platform| platform == redist.name()) {
            return clash(Stage::Library, invalid!("{what} has no build for {}", redist.name()).at(origin, ""));
        }
        self.library_driver(name, version, cuda, origin)
    }

    fn driver_of(&self, library: &str, version: &Version, cuda: &Version) -> Option<&'a Version> {
        self.tables.libraries.get(library)?.nearest_row(version)?.driver.get(&cuda.first(1))
    }

    pub fn library_driver(&self, name: &str, version: &Version, cuda: &Version, origin: &Origin) -> Fit {
        let Some((needed, driver)) = self.driver_of(name, version, cuda).zip(self.oldest_driver(cuda)) else {
            return Ok(());
        };
        let what = format!("{} {version}", self.tables.title(name));
        driver.check(needed, &what, "", origin).or_else(|found| clash(Stage::Library, found.error))
    }

    /// The libraries that come only with another, as cuDNN does with torch.
    fn brought<'r>(&'r self, locked: &'r Resolution) -> impl Iterator<Item = (&'r str, &'r Version)> {
        let known =
            locked.held.iter().filter_map(|(package, version)| Some((self.tables.library_of(package)?, version)));
        known.filter(|(name, _)| !locked.libraries.contains_key(*name))
    }

    pub fn check_brought_drivers(&self, locked: &Resolution) -> Fit {
        if self.config.driver.is_none() {
            return Ok(());
        }
        self.brought(locked)
            .try_for_each(|(name, version)| self.library_driver(name, version, &locked.cuda, &Origin::default()))
    }

    pub fn drivers(&self, locked: &Resolution) -> Drivers {
        let declared = locked.libraries.iter().map(|(name, one)| (name.as_str(), &one.version));
        let needed = declared
            .chain(self.brought(locked))
            .filter_map(|(name, version)| self.driver_of(name, version, &locked.cuda));
        let floor = needed.max().cloned().unwrap_or_default();
        let row = self.tables.nearest_toolkit(&locked.cuda);
        let (cubin, ptx) = row.map(|row| (row.floor.clone(), row.driver.clone())).unwrap_or_default();
        Drivers { cubin: cubin.max(floor.clone()), ptx: ptx.max(floor) }
    }

    /// For a project that lists no capabilities: the GPUs that came after its CUDA, and how they run its code.
    pub fn newer_gpus(&self, locked: &Resolution) -> Option<String> {
        let arches = self.config.capabilities.expand_with(self.tables, &locked.cuda, locked.gpus.as_ref());
        let (built, newest) = (arches.capabilities(), self.tables.cuda.keys().next_back()?);
        let last = built.iter().max().filter(|_| arches.chosen().next().is_none())?;
        let mut newer = self.tables.default_capabilities(newest);
        newer.retain(|gpu| gpu.major() > last.major());
        let names = crate::base::unique(newer.iter().filter_map(|gpu| Some(&self.tables.gpu(*gpu)?.name)));
        let fate = match arches.ptx().is_empty() {
            true => "cannot run it, as it has no PTX".to_owned(),
            false => format!("run its PTX, with driver {} or later", locked.drivers.ptx),
        };
        let (cuda, built, gpus, names) = (&locked.cuda, list(&built), list(&newer), list(names));
        (!newer.is_empty()).then(|| format!("CUDA {cuda} builds for {built} by default; {gpus} ({names}) {fate}"))
    }

    /// Warnings about a valid resolution: unknown versions, and JIT-only support.
    pub fn warnings(&self, locked: &Resolution) -> Vec<Error> {
        let tables = self.tables;
        let mut warnings = Vec::new();
        let unknown = |what: String, table: &str| {
            invalid!("{what} is not in the compatibility tables, so it was checked against the release before it")
                .help(format!("add a row under [tables.{table}] if it differs"))
        };
        if tables.toolkit(&locked.cuda).is_none() {
            warnings.push(unknown(format!("CUDA {}", locked.cuda), "cuda"));
        }
        for (name, found) in &locked.libraries {
            let Some(known) = tables.libraries.get(name).filter(|known| !known.rows.is_empty()) else { continue };
            let Some(row) = known.row(&found.version) else {
                warnings.push(unknown(format!("{} {}", known.title, found.version), &format!("library.{name}.rows")));
                continue;
            };
            if let Some(code) =
                self.chosen(&locked.cuda).iter().find(|code| !row.native.allows(&code.capability.version()))
            {
                let warning = invalid!(
                    "{} {} has no code for {}, and runs there only through the JIT",
                    known.title,
                    found.version,
                    code.capability
                );
                warnings.push(warning.at(&code.origin, ""));
            }
        }
        warnings
    }
}
