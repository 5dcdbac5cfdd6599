//! What the words of a capability list stand for with one CUDA release. A lock records them, so that a corrected
//! table does not change what it builds.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Capability, Gpu, Suffix};
use crate::base::{Error, Result, Version};

type Gpus = BTreeMap<Capability, Gpu>;

#[derive(Clone, Copy)]
pub enum GpuSet<'a> {
    Default,
    All,
    /// Every capability that nvcc takes, with its suffixes.
    Supported,
    /// An architecture's name. `+Tegra` picks its Jetson members instead of the others.
    Named {
        name: &'a str,
        tegra: bool,
    },
}

impl GpuSet<'_> {
    pub fn key(self) -> String {
        match self {
            Self::Default => "default".to_owned(),
            Self::All => "all".to_owned(),
            Self::Supported => "supported".to_owned(),
            Self::Named { name, tegra } => format!("{name}{}", if tegra { "+Tegra" } else { "" }),
        }
    }

    pub fn members(self, gpus: &Gpus, cuda: &Version) -> Vec<Capability> {
        let mut members = Vec::new();
        for (capability, gpu) in gpus.iter().filter(|(_, gpu)| gpu.compiles_with(cuda)) {
            let is_current = || gpu.default_until.as_ref().is_none_or(|until| cuda.against(until).is_le());
            let is_member = match self {
                Self::Default => gpu.default && !gpu.jetson && is_current(),
                Self::All => !gpu.jetson,
                Self::Supported => true,
                Self::Named { name, tegra } => gpu.default && gpu.name == name && gpu.jetson == tegra,
            };
            members.extend(is_member.then_some(*capability));
            if matches!(self, Self::Supported) {
                let exists = |suffix: &Suffix| gpu.first_with(*suffix).is_some_and(|first| cuda >= first);
                let suffixes = [Suffix::Arch, Suffix::Family].into_iter().filter(exists);
                members.extend(suffixes.map(|suffix| Capability { suffix, ..*capability }));
            }
        }
        members
    }
}

/// Written on one line, with spaces between them.
#[derive(Clone, Debug, PartialEq)]
struct Members(Vec<Capability>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuSets(BTreeMap<String, Members>);

impl GpuSets {
    pub fn of(gpus: &Gpus, cuda: &Version) -> Self {
        let mut sets = BTreeMap::new();
        for set in [GpuSet::Default, GpuSet::All, GpuSet::Supported] {
            sets.insert(set.key(), Members(set.members(gpus, cuda)));
        }
        for gpu in gpus.values().filter(|gpu| gpu.default && gpu.compiles_with(cuda)) {
            let set = GpuSet::Named { name: &gpu.name, tegra: gpu.jetson };
            sets.entry(set.key()).or_insert_with(|| Members(set.members(gpus, cuda)));
        }
        Self(sets)
    }

    pub fn get(&self, set: GpuSet) -> Option<&[Capability]> {
        self.0.get(&set.key()).map(|members| &members.0[..])
    }

    pub fn supports(&self, capability: Capability) -> bool {
        self.get(GpuSet::Supported).is_some_and(|supported| supported.contains(&capability))
    }

    /// The same, with the GPUs in `rows` placed as they are in `today`.
    pub fn following(mut self, rows: &[Capability], today: &Self) -> Self {
        for (key, Members(members)) in &mut self.0 {
            let stated = today.0.get(key).into_iter().flat_map(|set| &set.0).filter(|one| rows.contains(&one.plain()));
            members.retain(|one| !rows.contains(&one.plain()));
            members.extend(stated);
            members.sort_by_key(|one| one.number);
        }
        self
    }

    /// The same, with all that `gpus` supports besides.
    pub fn also_supporting(mut self, gpus: &Gpus, cuda: &Version) -> Self {
        let supported = &mut self.0.entry(GpuSet::Supported.key()).or_insert(Members(Vec::new())).0;
        *supported = crate::base::unique([supported.clone(), GpuSet::Supported.members(gpus, cuda)].concat());
        self
    }
}

impl FromStr for Members {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_whitespace().map(str::parse).collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
    }
}

serde_as_text!(Members);
