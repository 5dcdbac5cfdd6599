//! What binaries ask of the system that loads them.

use serde::Serialize;

use super::manylinux::Manylinux;
use super::parse::Unit;
use crate::base::{Platform, Version, unique};
use crate::cuda::dlls;

const CUDA_LIBRARIES: [&str; 5] = ["libcu", "libnv", "libnccl", "libnpp", "libnvidia"];
const LOOKALIKES: [&str; 3] = ["libcurl", "libcups", "libcurses"];

#[derive(Serialize)]
pub struct Floors {
    /// The processor, if they all have the same.
    pub machine: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub windows: bool,
    /// NVIDIA's libraries among those that they load.
    pub libraries: Vec<String>,
    pub glibc: Option<Version>,
    pub glibcxx: Option<Version>,
    pub cxxabi: Option<Version>,
    /// The oldest tag that their symbol versions allow.
    pub manylinux: Option<String>,
    /// The absolute folders in their `RPATH` and `RUNPATH`.
    pub rpath: Vec<String>,
    #[serde(skip)]
    pub machines: Vec<&'static str>,
}

fn is_cuda(library: &str) -> bool {
    let starts = |start: &&str| library.starts_with(start);
    CUDA_LIBRARIES.iter().any(starts) && !LOOKALIKES.iter().any(starts) || dlls::is_nvidias(library)
}

impl Floors {
    pub fn of<'a>(units: impl Iterator<Item = &'a Unit> + Clone) -> Self {
        // A copy of libstdc++ that a wheel bundles under another name asks nothing of the system's.
        let needs = units.clone().flat_map(|unit| &unit.versions).filter(|(_, from)| Manylinux::has_library(from));
        let versions: Vec<&str> = unique(needs.map(|(version, _)| version.as_str()));
        let newest = |family: &str| versions.iter().filter_map(|name| name.strip_prefix(family)?.parse().ok()).max();
        let machines = unique(units.clone().filter_map(|unit| unit.machine));
        let machine = machines.first().copied().filter(|_| machines.len() == 1);
        let platform = Platform::ALL.into_iter().find(|platform| Some(platform.machine()) == machine);
        let policy = platform
            .filter(|_| units.clone().any(|unit| unit.is_linked && !unit.is_for_windows))
            .and_then(|platform| Manylinux::oldest_for(&versions, platform));
        let folders =
            units.clone().flat_map(|unit| unit.rpath.iter().chain(&unit.runpath)).flat_map(|list| list.split(':'));
        Self {
            machine,
            windows: units.clone().any(|unit| unit.is_for_windows && unit.machine.is_some()),
            libraries: unique(units.flat_map(|unit| &unit.needed).filter(|name| is_cuda(name)).cloned()),
            glibc: newest("GLIBC_"),
            glibcxx: newest("GLIBCXX_"),
            cxxabi: newest("CXXABI_"),
            manylinux: policy.map(|policy| policy.tag()),
            rpath: unique(folders.filter(|folder| folder.starts_with('/')).map(str::to_owned)),
            machines,
        }
    }
}
