//! The compatibility tables of `lock/`, with a project's own rows merged over them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::Serialize;

use super::library::{KnownLibrary, keyed};
use super::{Capability, Gpu, GpuSet, GpuSets, dlls};
use crate::base::tree::Node;
use crate::base::{Platform, Result, Text, Version, VersionReq, glob};

const FILES: [(&str, &str); 9] = [
    ("lock/gpus.toml", include_str!("../../lock/gpus.toml")),
    ("lock/cuda.toml", include_str!("../../lock/cuda.toml")),
    ("lock/cudnn.toml", include_str!("../../lock/cudnn.toml")),
    ("lock/libraries.toml", include_str!("../../lock/libraries.toml")),
    ("lock/jetpack.toml", include_str!("../../lock/jetpack.toml")),
    ("lock/faults.toml", include_str!("../../lock/faults.toml")),
    ("lock/fingerprints.toml", include_str!("../../lock/fingerprints.toml")),
    ("lock/ptxas.toml", include_str!("../../lock/ptxas.toml")),
    ("lock/trimming.toml", include_str!("../../lock/trimming.toml")),
];

const UNRECORDED: &str = include_str!("../../lock/unrecorded-gpus.toml");

#[derive(Debug)]
pub struct Tables {
    pub gpus: BTreeMap<Capability, Gpu>,
    pub cuda: BTreeMap<Version, CudaRow>,
    pub libraries: BTreeMap<String, KnownLibrary>,
    pub jetpacks: BTreeMap<Version, JetPack>,
    pub faults: Vec<Fault>,
    /// By nvcc release, the platforms on which it has passed the mutation suite.
    fingerprints: BTreeMap<Version, Vec<Platform>>,
    /// By `ptxas` release, the platforms on which its joined cubins have equalled whole ones.
    ptxas: BTreeMap<Version, Vec<Platform>>,
    /// By release, the platforms on which trimmed headers have given what whole ones do.
    trim_nvcc: BTreeMap<Version, Vec<Platform>>,
    trim_gcc: BTreeMap<Version, Vec<Platform>>,
    project: Option<Node>,
    unrecorded: OnceLock<BTreeMap<Capability, Gpu>>,
}

/// The releases whose programs may compile a file in parts, or get trimmed headers, on this machine.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tested {
    pub cicc: Vec<Version>,
    pub ptxas: Vec<Version>,
    pub trim_nvcc: Vec<Version>,
    pub trim_gcc: Vec<Version>,
}

#[derive(Debug, Serialize)]
pub struct CudaRow {
    pub driver: Version,
    pub floor: Version,
    pub ptx: Version,
    pub gcc: VersionReq,
    pub glibc: VersionReq,
    /// Each release's nvcc and runtime.
    pub releases: BTreeMap<Version, (Version, Version)>,
}

#[derive(Debug, Serialize)]
pub struct JetPack {
    pub l4t: Option<String>,
    pub drivers: Vec<Version>,
    pub cuda: Version,
    pub cudnn: Option<Version>,
    pub glibc: Version,
    pub devices: Vec<Capability>,
}

#[derive(Debug)]
pub struct Fault {
    pub of: String,
    pub versions: VersionReq,
    pub effect: String,
    pub fix: Option<String>,
    pub link: Option<String>,
    pub name: String,
}

impl Tables {
    fn built_in() -> Result<Node> {
        let mut root = Node::default();
        for (name, body) in FILES {
            root.merge(&Node::parse(&Text::new(name, body))?);
        }
        Ok(root)
    }

    /// Parsing the built-in tables takes a tenth of a no-op build, so it is done once.
    pub fn load(project: Option<&Node>) -> Result<Arc<Self>> {
        static PLAIN: LazyLock<Result<Arc<Tables>>> = LazyLock::new(|| Tables::read(None).map(Arc::new));
        if project.is_none() { PLAIN.clone() } else { Self::read(project).map(Arc::new) }
    }

    fn read(project: Option<&Node>) -> Result<Self> {
        let mut root = Self::built_in()?;
        if let Some(rows) = project {
            root.merge(rows.keys(&[
                "gpu",
                "cuda",
                "library",
                "jetpack",
                "fault",
                "fingerprint",
                "ptxas",
                "trim-nvcc",
                "trim-gcc",
            ])?);
        }
        let libraries =
            root.section("library")?.into_iter().map(|one| Ok((one.key.value.clone(), KnownLibrary::read(one)?)));
        let faults = root.section("fault")?.into_iter().filter_map(|one| Fault::read(one).transpose());
        let platforms = |row: &Node| row.keys(&["platforms", "source"])?.values_at("platforms");
        Ok(Self {
            project: project.cloned(),
            unrecorded: OnceLock::new(),
            gpus: keyed(&root, "gpu", Gpu::read)?,
            cuda: keyed(&root, "cuda", CudaRow::read)?,
            jetpacks: keyed(&root, "jetpack", JetPack::read)?,
            libraries: libraries.collect::<Result<_>>()?,
            faults: faults.collect::<Result<_>>()?,
            fingerprints: keyed(&root, "fingerprint", platforms)?,
            ptxas: keyed(&root, "ptxas", platforms)?,
            trim_nvcc: keyed(&root, "trim-nvcc", platforms)?,
            trim_gcc: keyed(&root, "trim-gcc", platforms)?,
        })
    }

    pub fn tested(&self) -> Tested {
        let here = |rows: &BTreeMap<Version, Vec<Platform>>| {
            rows.iter()
                .filter(|(_, platforms)| platforms.contains(&Platform::here()))
                .map(|(one, _)| one.clone())
                .collect()
        };
        Tested {
            cicc: here(&self.fingerprints),
            ptxas: here(&self.ptxas),
            trim_nvcc: here(&self.trim_nvcc),
            trim_gcc: here(&self.trim_gcc),
        }
    }

    /// The known bugs of a release of "cuda" or of a library.
    pub fn faults_of<'a>(&'a self, name: &'a str, version: &'a Version) -> impl Iterator<Item = &'a Fault> {
        self.faults.iter().filter(move |fault| fault.of == name && fault.versions.allows(version))
    }

    pub fn is_sound(&self, name: &str, version: &Version) -> bool {
        self.faults_of(name, version).next().is_none()
    }

    /// The keys of the project's own rows in a table, such as "gpu".
    pub fn own_rows(&self, table: &str) -> Vec<&str> {
        let rows = self.project.iter().flat_map(|rows| rows.section(table).unwrap_or_default());
        rows.map(|row| row.key.as_str()).collect()
    }

    pub fn gpu(&self, capability: Capability) -> Option<&Gpu> {
        self.gpus.get(&capability.plain())
    }

    pub fn is_jetson(&self, capability: Capability) -> bool {
        self.gpu(capability).is_some_and(|gpu| gpu.jetson)
    }

    pub fn supports(&self, cuda: &Version, capability: Capability) -> bool {
        let since = |gpu: &Gpu| gpu.first_with(capability.suffix).is_some_and(|first| cuda >= first);
        self.gpu(capability).is_some_and(|gpu| gpu.compiles_with(cuda) && since(gpu))
    }

    pub fn supported_capabilities(&self, cuda: &Version) -> Vec<Capability> {
        GpuSet::Supported.members(&self.gpus, cuda)
    }

    pub fn default_capabilities(&self, cuda: &Version) -> Vec<Capability> {
        GpuSet::Default.members(&self.gpus, cuda)
    }

    /// The sets of a lock that does not record its own. The project's rows count, as they did when it was made.
    pub fn unrecorded_sets(&self, cuda: &Version) -> GpuSets {
        let read = |project: Option<&Node>| {
            let mut root = Node::parse(&Text::new("lock/unrecorded-gpus.toml", UNRECORDED)).unwrap_or_default();
            root.merge(project.unwrap_or(&Node::default()));
            // A row that only corrects a later GPU is incomplete here.
            let row = |node: &Node| Some((node.key.value.parse().ok()?, Gpu::read(node).ok()?));
            root.section("gpu").unwrap_or_default().into_iter().filter_map(row).collect()
        };
        let plain = self.unrecorded.get_or_init(|| read(None));
        match self.project.as_ref().filter(|rows| rows.get("gpu").is_some()) {
            Some(rows) => GpuSets::of(&read(Some(rows)), cuda).also_supporting(plain, cuda),
            None => GpuSets::of(plain, cuda),
        }
    }

    pub fn toolkit(&self, cuda: &Version) -> Option<&CudaRow> {
        self.cuda.get(&cuda.first(2))
    }

    /// Resolves a bare major version to its newest minor version.
    pub fn newest_within(&self, cuda: Version) -> Version {
        self.cuda.keys().rfind(|known| cuda.precision() == 1 && known.starts_with(&cuda)).cloned().unwrap_or(cuda)
    }

    /// The row for `cuda`, or the last one before it.
    pub fn nearest_toolkit(&self, cuda: &Version) -> Option<&CudaRow> {
        self.cuda.range(..=cuda.first(2)).next_back().map(|(_, row)| row)
    }

    /// The first release with this nvcc and the newest runtime that fits, so that a later one which changed only
    /// libraries renames no lock. Where the tables lack the nvcc, only its minor version is known.
    pub fn release_of(&self, nvcc: &Version, cudart: impl Fn(&Version) -> bool) -> Version {
        let releases = self.toolkit(nvcc).into_iter().flat_map(|row| &row.releases).filter(|(_, (own, _))| own == nvcc);
        let best = releases.min_by_key(|(_, (_, runtime))| std::cmp::Reverse(Some(runtime).filter(|one| cudart(one))));
        best.map_or(nvcc.first(2), |(release, _)| release.clone())
    }

    /// The library that one of NVIDIA's archives or wheels holds, or that a locked directory is named for.
    pub fn library_in(&self, package: &str) -> Option<&str> {
        let is_major = |digits: &str| digits.parse::<u32>().is_ok();
        let wheel = package.rsplit_once("-cu").filter(|(_, major)| is_major(major)).map_or(package, |(base, _)| base);
        let holds = |(name, known): &(&String, &KnownLibrary)| {
            known.is_nvidias() && *name == package
                || known.component.as_deref() == Some(package)
                || known.pypi.as_deref() == Some(wheel)
        };
        self.libraries.iter().find(holds).map(|(name, _)| name.as_str())
    }

    /// The same for a package of any source.
    pub fn library_of(&self, package: &str) -> Option<&str> {
        let on_conda = || self.libraries.iter().find(|(_, known)| known.conda_names().contains(&package));
        self.library_in(package).or_else(|| Some(on_conda()?.0))
    }

    /// The library that this is a file of, if it is known to launch only the fatbins that fit the GPU.
    pub fn picker_of_fatbins(&self, file: &str) -> Result<Option<&KnownLibrary>> {
        let of_linux = || file.strip_prefix("lib")?.split('.').next();
        let Some(stem) = dlls::link_name(file).or_else(of_linux) else { return Ok(None) };
        // auditwheel adds a hash to the names of the libraries that it bundles.
        let is_hash = |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit());
        let stem = stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(stem, |(start, _)| start);
        for known in self.libraries.values() {
            for pattern in &known.picks_fatbins {
                if glob(pattern, &pattern.origin)?.is_match(stem.trim_end_matches("_static")) {
                    return Ok(Some(known));
                }
            }
        }
        Ok(None)
    }

    /// Whether one shared library may open another by a name that it builds at run time. Both lack their extensions.
    pub fn opens(&self, library: &str, other: &str) -> bool {
        let is_its = |known: &&KnownLibrary| known.link.iter().any(|name| library.strip_prefix("lib") == Some(name));
        let is_other = |name: &String| name.strip_suffix('*').map_or(other == name, |start| other.starts_with(start));
        self.libraries.values().filter(is_its).flat_map(|known| &known.opens).any(is_other)
    }

    /// The libraries that only the project's own row says a library loads.
    pub fn own_needs(&self, library: &str) -> Result<Vec<&str>> {
        let Some(known) = self.libraries.get(library).filter(|_| self.own_rows("library").contains(&library)) else {
            return Ok(Vec::new());
        };
        let built_in = Self::load(None)?;
        let usual = built_in.needs(library);
        Ok(known.needs.iter().map(|need| need.as_str()).filter(|need| !usual.contains(need)).collect())
    }

    /// All that a library loads, directly or not.
    pub fn needs<'a>(&'a self, library: &'a str) -> Vec<&'a str> {
        let (mut found, mut next) = (vec![library], 0);
        while let Some(name) = found.get(next) {
            let needs = self.libraries.get(*name).into_iter().flat_map(|known| &known.needs).map(|need| need.as_str());
            found = crate::base::unique(found.iter().copied().chain(needs));
            next += 1;
        }
        found.split_off(1)
    }

    pub fn title<'a>(&'a self, library: &'a str) -> &'a str {
        self.libraries.get(library).map_or(library, |known| &known.title)
    }
}

impl CudaRow {
    fn read(node: &Node) -> Result<Self> {
        node.keys(&["driver", "floor", "ptx", "gcc", "glibc", "releases", "source"])?;
        let release = |one: &Node| Ok((one.keys(&["nvcc", "cudart"])?.needed("nvcc")?, one.needed("cudart")?));
        Ok(Self {
            driver: node.needed("driver")?,
            floor: node.needed("floor")?,
            ptx: node.needed("ptx")?,
            gcc: node.needed("gcc")?,
            glibc: node.value_at("glibc")?.unwrap_or_default(),
            releases: keyed(node, "releases", release)?,
        })
    }
}

impl JetPack {
    fn read(node: &Node) -> Result<Self> {
        node.keys(&["l4t", "drivers", "cuda", "cudnn", "glibc", "devices", "source"])?;
        Ok(Self {
            l4t: node.string_at("l4t")?,
            drivers: node.values_at("drivers")?,
            cuda: node.needed("cuda")?,
            cudnn: node.value_at("cudnn")?,
            glibc: node.needed("glibc")?,
            devices: node.values_at("devices")?,
        })
    }
}

impl Fault {
    fn read(node: &Node) -> Result<Option<Self>> {
        node.keys(&["of", "versions", "effect", "fix", "link", "ignore", "source"])?;
        let fault = Self {
            of: node.require("of")?.text()?.value,
            versions: node.needed("versions")?,
            effect: node.require("effect")?.text()?.value,
            fix: node.string_at("fix")?,
            link: node.string_at("link")?,
            name: node.key.value.clone(),
        };
        Ok((node.flag_at("ignore")? != Some(true)).then_some(fault))
    }
}

#[cfg(test)]
mod tests;
