//! `cudabuild.lock` on disk.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Platform, Result, Sha256, Text, Version, files};
use crate::config::{PYTHON, TORCH};
use crate::cuda::{GpuSets, Redist, Tables};
use crate::fetch::{Package, Part};

pub const FILE: &str = "cudabuild.lock";
/// A lock has the first unless it needs `torch`, `backend` or a package's `index`.
const VERSIONS: [u32; 2] = [1, 2];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "cudabuild.lock")]
pub struct Lock {
    #[schemars(extend("enum" = VERSIONS))]
    version: u32,
    #[serde(default)]
    pub inputs: BTreeMap<String, LockedInput>,
    pub resolutions: Vec<Resolution>,
    /// Pairs of build and target platforms with no resolution, where another pair serves the same target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unavailable: Vec<Slot>,
    pub packages: BTreeMap<String, Package>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LockedInput {
    /// What the manifest specified, without any version range.
    pub request: String,
    pub package: String,
}

/// Identifies a resolution: its variant or overlay, its target platform, and its build platform.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub name: String,
    #[schemars(extend("enum" = Platform::ALL))]
    pub platform: Platform,
    #[schemars(extend("enum" = Platform::ALL))]
    pub build: Platform,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(deny_unknown_fields)]
pub struct Resolution {
    #[serde(flatten)]
    pub slot: Slot,
    /// Added by a build with options on its command line, and not by anything in the project.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub extra: bool,
    /// It must be solved again, and its packages are only preferences.
    #[serde(skip)]
    pub is_stale: bool,
    /// The names and versions of its packages.
    #[serde(skip)]
    pub held: Vec<(String, Version)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude_newer: Option<String>,
    pub source: String,
    pub redist: Redist,
    pub cuda: Version,
    pub gcc: Option<Version>,
    pub glibc: Option<Version>,
    /// What the default set, `all` and the architectures' names stood for when this CUDA was locked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<GpuSets>,
    pub drivers: Drivers,
    pub toolchain: Vec<String>,
    /// The C++ and CUDA runtimes, for results that load them.
    pub runtime: Vec<String>,
    pub libraries: BTreeMap<String, Component>,
    pub tools: BTreeMap<String, Component>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub torch: Option<Torch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<LockedBackend>,
}

/// What follows from torch's wheel. The library `torch` has that wheel, and those whose headers its own include.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Torch {
    /// The year of its C++ standard, as in 17.
    pub std: u32,
    /// The macros that keep an extension to its ABI.
    pub defines: BTreeMap<String, String>,
    /// The wheels of NVIDIA's that it brings, with their ranges.
    pub requires: BTreeMap<String, String>,
    /// The SHA-256 of each wheel's RECORD, by which single files of it are checked.
    #[schemars(with = "BTreeMap<String, String>")]
    pub records: BTreeMap<String, Sha256>,
}

/// The wheels that the project's own build back end runs with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LockedBackend {
    /// `build-system.requires`, as it was when they were locked.
    pub requires: Vec<String>,
    pub packages: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drivers {
    pub cubin: Version,
    pub ptx: Version,
}

/// A library or a tool, with everything that it needs beyond the toolchain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Component {
    pub version: Version,
    /// Its source, and any other package or static form that was asked for.
    pub request: String,
    /// The row of the compatibility table that pairs it with this CUDA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    pub packages: Vec<String>,
}

impl Resolution {
    pub fn package_ids(&self) -> impl Iterator<Item = &String> {
        let components = self.libraries.values().chain(self.tools.values()).flat_map(|one| &one.packages);
        self.toolchain
            .iter()
            .chain(&self.runtime)
            .chain(components)
            .chain(self.backend.iter().flat_map(|one| &one.packages))
    }

    /// As they were locked, but for the GPUs that the project's own tables describe.
    pub fn gpu_sets(&self, tables: &Tables) -> GpuSets {
        let own: Vec<_> = tables.own_rows("gpu").into_iter().filter_map(|key| key.parse().ok()).collect();
        match self.gpus.clone() {
            Some(locked) if own.is_empty() => locked,
            Some(locked) => locked.following(&own, &GpuSets::of(&tables.gpus, &self.cuda)),
            None => tables.unrecorded_sets(&self.cuda),
        }
    }

    /// Fills `held`.
    pub(super) fn look_up(&mut self, packages: &BTreeMap<String, Package>) {
        let held = self.package_ids().filter_map(|id| packages.get(id));
        self.held = held.map(|one| (one.name.clone(), Version::leading(&one.version))).collect();
    }

    pub fn cudnn(&self) -> Option<&Version> {
        self.libraries.get("cudnn").map(|cudnn| &cudnn.version)
    }

    pub fn python(&self) -> Option<&Version> {
        self.tools.get(PYTHON).map(|python| &python.version)
    }

    /// `None` unless torch comes as a wheel.
    pub fn torch_version(&self) -> Option<&Version> {
        self.torch.as_ref().and(self.libraries.get(TORCH)).map(|torch| &torch.version)
    }

    pub fn summary(&self) -> String {
        let libraries = self.libraries.iter().map(|(name, one)| format!("{name} {}", one.version));
        let gcc = self.gcc.iter().map(|gcc| format!("gcc {gcc}"));
        crate::base::list([format!("CUDA {}", self.cuda)].into_iter().chain(libraries).chain(gcc))
    }
}

impl Default for Lock {
    fn default() -> Self {
        Self {
            version: VERSIONS[0],
            inputs: BTreeMap::new(),
            resolutions: Vec::new(),
            unavailable: Vec::new(),
            packages: BTreeMap::new(),
        }
    }
}

impl Lock {
    pub fn read(project: &Path) -> Result<Option<Self>> {
        let path = project.join(FILE);
        path.exists().then(|| Self::parse(&Text::read(&path, FILE)?)).transpose()
    }

    /// What both sides of a merge conflict pinned, ours first. `None` if the file has no conflict.
    pub fn read_conflicted(project: &Path) -> Option<Self> {
        let text = Text::read(&project.join(FILE), FILE)
            .ok()
            .filter(|text| text.body.lines().any(|line| line.starts_with("<<<<<<<")))?;
        let side = |wanted: char| {
            let mut within = '>';
            let keep = |line: &&str| match ['<', '|', '=', '>']
                .into_iter()
                .find(|mark| line.starts_with(&mark.to_string().repeat(7)))
            {
                Some(mark) => {
                    within = mark;
                    false
                }
                None => within == '>' || within == wanted,
            };
            // Parts that merged cleanly may name packages from the other side's half, so only the union is checked.
            serde_json::from_str::<Self>(&text.body.lines().filter(keep).collect::<String>()).unwrap_or_default()
        };
        let mut lock = side('<');
        let theirs = side('=');
        lock.packages.extend(theirs.packages);
        lock.inputs = theirs
            .inputs
            .into_iter()
            .chain(lock.inputs)
            .filter(|(_, pin)| lock.packages.contains_key(&pin.package))
            .collect();
        lock.resolutions.extend(theirs.resolutions);
        // A resolution may be spliced from both sides, so each is solved again, with its pins as preferences.
        for resolution in &mut lock.resolutions {
            resolution.is_stale = true;
        }
        Some(lock)
    }

    pub fn parse(text: &std::sync::Arc<Text>) -> Result<Self> {
        let lock = Self::parse_as_it_is(text)?;
        let missing = lock.package_ids().find(|id| !lock.packages.contains_key(*id)).cloned();
        match missing {
            Some(id) => {
                let origin = text.origin(0..text.body.len()).narrow(&id);
                let error = invalid!("{FILE} names a package that it does not describe").at(&origin, "");
                Err(error.help("run `cudabuild lock` to fix it"))
            }
            None => Ok(lock),
        }
    }

    /// Whether a lock says that it has another format than this cudabuild's.
    pub(super) fn other_format(text: &Text) -> Option<u32> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        serde_json::from_str(&text.body)
            .ok()
            .map(|head: Head| head.version)
            .filter(|version| !VERSIONS.contains(version))
    }

    /// Like `parse`, but allows references to missing packages.
    pub(super) fn parse_as_it_is(text: &std::sync::Arc<Text>) -> Result<Self> {
        let version = match serde_json::from_str::<Self>(&text.body) {
            Ok(mut lock) if VERSIONS.contains(&lock.version) => {
                for resolution in &mut lock.resolutions {
                    resolution.is_stale = resolution.source.is_empty();
                    resolution.look_up(&lock.packages);
                }
                return Ok(lock);
            }
            Ok(lock) => lock.version,
            Err(error) => Self::other_format(text).ok_or_else(|| {
                invalid!("{FILE} is damaged")
                    .at(&text.line(error.line()), error.to_string())
                    .help("restore it from version control, or discard its pins with `cudabuild lock --update`")
            })?,
        };
        Err(invalid!("{FILE} has format {version}, and this cudabuild reads formats 1 and 2").help("upgrade cudabuild"))
    }

    pub(super) fn package_ids(&self) -> impl Iterator<Item = &String> {
        self.resolutions
            .iter()
            .flat_map(Resolution::package_ids)
            .chain(self.inputs.values().map(|input| &input.package))
    }

    pub fn packages<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Vec<Package> {
        ids.into_iter().filter_map(|id| self.packages.get(id).cloned()).collect()
    }

    /// A library's packages. Of torch's, only a part is ever wanted.
    pub fn library_packages(&self, resolution: &Resolution, name: &str, part: Part) -> Vec<Package> {
        let mut packages = self.packages(resolution.libraries.get(name).into_iter().flat_map(|one| &one.packages));
        if let Some(torch) = resolution.torch.as_ref().filter(|_| name == TORCH) {
            packages.retain(|package| part == Part::Headers || package.name == TORCH);
            for package in &mut packages {
                package.part = Some((part, torch.records.get(&package.name).copied()));
            }
        }
        packages
    }

    /// Sorts, and drops unreferenced packages.
    pub fn tidy(&mut self) {
        // The file tells a stale resolution by its empty source.
        for stale in self.resolutions.iter_mut().filter(|one| one.is_stale) {
            stale.source.clear();
        }
        self.resolutions.sort_by_key(|one| (one.extra, one.slot.name != "default", one.slot.clone()));
        self.unavailable.sort();
        self.unavailable.dedup();
        let used: std::collections::HashSet<String> = self.package_ids().cloned().collect();
        self.packages.retain(|id, _| used.contains(id));
        let is_for_python = self.resolutions.iter().any(|one| one.torch.is_some() || one.backend.is_some());
        self.version = VERSIONS[usize::from(is_for_python || self.packages.values().any(|one| one.index.is_some()))];
    }

    pub fn write(&self, project: &Path) -> Result<()> {
        files::replace(&project.join(FILE), (serde_json::to_string_pretty(self)? + "\n").as_bytes())
    }
}

#[cfg(test)]
mod tests;
