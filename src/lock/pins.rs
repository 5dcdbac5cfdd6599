//! The versions in the earlier lock, which are kept wherever they still satisfy the requirements.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{Lock, Resolution};
use crate::base::{Platform, Version};
use crate::cuda::Tables;
use crate::fetch::{Package, Registry};

#[derive(Default)]
pub struct Pins {
    pub cuda: Option<Version>,
    pub libraries: BTreeMap<String, Version>,
    pub packages: Vec<Package>,
    /// The resolution that is being solved again, unless its CUDA is to be updated.
    pub earlier: Option<Resolution>,
}

impl Pins {
    /// All of `old`, but for the names in `moving`.
    pub fn of(lock: &Lock, old: &Resolution, is_same_slot: bool, moving: &[String], tables: &Tables) -> Self {
        let moves = |name: &str| moving.iter().any(|one| one == name);
        let staying = old.libraries.iter().chain(&old.tools).filter(|(name, _)| !moves(name));
        let mut ids: BTreeSet<&String> = staying.flat_map(|(_, one)| &one.packages).collect();
        ids.extend(old.toolchain.iter().chain(&old.runtime));
        ids.extend(old.backend.iter().flat_map(|one| &one.packages));
        let mut packages = lock.packages(ids);
        // A library that moves does so in those that load it, too.
        let known = moving.iter().filter_map(|name| tables.libraries.get(name)).filter(|known| known.is_nvidias());
        let conda_names: Vec<&str> = known.flat_map(|known| known.conda_names()).collect();
        packages.retain(|one| {
            !conda_names.contains(&one.name.as_str()) && !tables.library_in(&one.name).is_some_and(moves)
        });
        packages.retain(|one| {
            let is_gcc = ["gcc", "gxx", "libgcc", "libstdcxx"].iter().any(|start| one.name.starts_with(start));
            let is_cuda =
                ["cuda-", "cuda_", "nvidia-cuda-", "nvidia-nvvm"].iter().any(|start| one.name.starts_with(start));
            !(moves(&one.name) || is_gcc && moves("gcc") || is_cuda && moves("cuda"))
        });
        let libraries = old.libraries.iter().filter(|(name, _)| !moves(name));
        Self {
            cuda: (!moves("cuda")).then(|| old.cuda.clone()),
            libraries: libraries.map(|(name, one)| (name.clone(), one.version.clone())).collect(),
            earlier: (is_same_slot && !moves("cuda")).then(|| old.clone()),
            packages,
        }
    }

    /// Whether this is the pinned release. 12.9, whose patch is unknown, is not 12.9.0.
    pub fn has_cuda(&self, cuda: &Version) -> bool {
        self.cuda.as_ref().is_some_and(|pin| pin == cuda && pin.precision() == cuda.precision())
    }

    pub fn named(&self, source: Registry, name: &str) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(move |one| one.source == source && one.name == name)
    }

    /// conda-forge's packages that `platform` can install.
    pub fn conda(&self, platform: Platform) -> impl Iterator<Item = &Package> {
        let is_here = move |one: &&Package| {
            one.path.split_once('/').is_some_and(|(subdir, _)| subdir == platform.conda() || subdir == "noarch")
        };
        self.packages.iter().filter(|one| one.source == Registry::CondaForge).filter(is_here)
    }
}
