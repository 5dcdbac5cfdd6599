//! The merged configuration, as types.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::{Input, Target};
use crate::base::tree::Node;
use crate::base::{Error, Origin, Platform, Result, Spanned, Version, VersionReq};
use crate::cuda::{Arches, CapabilityList, Compress, GpuSets, Tables};

pub struct Config {
    pub root: PathBuf,
    /// Keeps CUDA symbol names unique across projects. It never defaults to the directory's name, which would make
    /// outputs depend on the checkout.
    pub name: String,
    /// Empty means this machine's.
    pub platforms: Vec<Platform>,
    /// Packages published after this are ignored.
    pub exclude_newer: Option<jiff::Timestamp>,
    pub cuda: Spanned<VersionReq>,
    pub source: Spanned<Source>,
    pub capabilities: CapabilityList,
    pub shared_runtime: bool,
    pub share_ptx: bool,
    pub reuse_device_code: bool,
    pub trim_headers: bool,
    pub narrow: bool,
    /// `cuda.tile`, if it is set.
    pub tile: Option<bool>,
    pub driver: Option<Spanned<Version>>,
    pub compress: Option<Spanned<Compress>>,
    pub gcc: Spanned<VersionReq>,
    /// `develop` takes the machine's gcc. The lock has one all the same, for `realize` and `wheel`.
    pub has_system_gcc: bool,
    pub glibc: Spanned<Version>,
    pub libraries: BTreeMap<String, Library>,
    pub tools: BTreeMap<String, Spanned<VersionReq>>,
    pub inputs: BTreeMap<String, Input>,
    pub input_ranges: Vec<InputRange>,
    pub targets: BTreeMap<String, Target>,
    /// The project's own way to build a wheel, where the lock is to pin it.
    pub backend: Option<super::Backend>,
    pub wheel: super::wheel::WheelConfig,
    pub env: BTreeMap<String, super::Template>,
    pub tasks: super::tasks::Tasks,
    pub variants: Vec<String>,
    pub caches: Vec<super::CacheConfig>,
    pub tables: std::sync::Arc<Tables>,
    pub tree: Node,
    pub(super) layers: Vec<Node>,
    pub(super) imports: Imports,
}

/// The projects among the inputs whose targets are used. An input is named by its route, as in `a:common`.
#[derive(Default)]
pub(super) struct Imports {
    /// Each project's real directory, by the first route that reached it.
    pub folders: BTreeMap<String, PathBuf>,
    /// Every other route to a project, and the one that stands for it.
    pub aliases: BTreeMap<String, String>,
    /// The targets as their manifests have them, with the input's route before each name.
    pub targets: BTreeMap<String, Node>,
    /// Each project's ranges, until it is known whether they are ignored.
    pub ranges: BTreeMap<String, Vec<InputRange>>,
    pub overrides: Vec<Override>,
}

/// One `--override-input`.
pub(super) struct Override {
    pub name: String,
    pub folder: String,
    /// What the project's own input of that name said.
    pub replaced: Option<super::Location>,
    pub is_used: bool,
}

impl Config {
    /// The project's own capabilities for a CUDA release. A target may override them.
    pub fn arches(&self, cuda: &Version) -> Arches {
        self.capabilities.expand(&self.tables, cuda)
    }

    /// The same without the lock, by the newest release that the project allows.
    pub fn unlocked_arches(&self) -> Arches {
        let newest = self.tables.cuda.keys().rfind(|cuda| self.cuda.allows(cuda)).or(self.cuda.bounds().next());
        self.arches(&newest.cloned().unwrap_or_default())
    }

    /// nvcc's flag for `cuda.compress`.
    pub fn compress_flag(&self, cuda: &Version) -> Option<String> {
        self.compress.as_ref()?.flag(cuda)
    }

    /// The project's own range on something, and then its inputs'.
    pub fn ranges<'a>(&'a self, subject: &Subject) -> impl Iterator<Item = &'a Spanned<VersionReq>> {
        let own = match subject {
            Subject::Cuda => Some(&self.cuda),
            Subject::Library(name) => self.libraries.get(name).map(|library| &library.version),
            Subject::Tool(name) => self.tools.get(name),
        };
        own.into_iter().chain(self.input_ranges.iter().filter(move |one| one.subject == *subject).map(|one| &one.range))
    }

    pub fn allows(&self, subject: &Subject, version: &Version) -> bool {
        self.ranges(subject).all(|range| range.allows(version))
    }

    /// Makes `all`, the default set and the architectures' names mean what a lock says.
    pub fn hold_gpus(&mut self, sets: GpuSets) {
        let sets = std::sync::Arc::new(sets);
        self.capabilities.held = Some(sets.clone());
        for target in self.targets.values_mut() {
            target.capabilities.held = Some(sets.clone());
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    CondaForge,
    Nvidia,
    Pypi,
    Path(String),
}

#[derive(Clone, Debug, Default)]
pub struct Library {
    pub origin: Origin,
    pub version: Spanned<VersionReq>,
    pub source: Spanned<Source>,
    /// For one of NVIDIA's that names no source.
    pub(super) source_without_torch: Option<Spanned<Source>>,
    /// The Python package index, if not the user's.
    pub index: Option<String>,
    /// The conda-forge package, where the tables do not know the library or the user names another.
    pub package: Option<String>,
    pub is_static: bool,
    pub include: Vec<String>,
    pub link: Vec<String>,
    /// Whether the entry has `link`.
    pub(super) states_link: bool,
}

/// What a version range is on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Cuda,
    Library(String),
    Tool(String),
}

/// A range that joins the project's own, because of an input.
#[derive(Clone, Debug)]
pub struct InputRange {
    pub subject: Subject,
    pub range: Spanned<VersionReq>,
    /// Who requires it, for a message.
    pub by: String,
}

/// A timestamp, or for a date the end of that day in UTC.
pub fn parse_date(text: &str) -> Option<jiff::Timestamp> {
    text.parse().or_else(|_| format!("{text}T23:59:59Z").parse()).ok()
}

/// The error for a package that `exclude-newer` cannot be applied to.
pub fn undated(what: &str) -> Error {
    invalid!("`exclude-newer` is set, but the source of {what} does not say when it was published")
        .help("use an index or a mirror that gives upload times, or remove `exclude-newer` and name exact versions")
}

impl Source {
    pub(super) fn read(node: &Node) -> Result<Spanned<Self>> {
        if node.is_table() {
            return Ok(Spanned::new(Self::Path(node.keys(&["path"])?.require("path")?.text()?.value), &node.origin));
        }
        let name = node.text()?;
        let source = [Self::CondaForge, Self::Nvidia, Self::Pypi].into_iter().find(|one| one.to_string() == *name);
        let unknown = || invalid!("unknown source `{}`", *name).at(&name.origin, "");
        let source =
            source.ok_or_else(|| unknown().suggest(&name, ["conda-forge", "nvidia", "pypi", "{ path = \"...\" }"]))?;
        Ok(Spanned::new(source, &node.origin))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cuda => f.pad("CUDA"),
            Self::Library(name) | Self::Tool(name) => f.pad(name),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CondaForge => f.pad("conda-forge"),
            Self::Nvidia => f.pad("nvidia"),
            Self::Pypi => f.pad("pypi"),
            Self::Path(path) => write!(f, "path {path}"),
        }
    }
}
