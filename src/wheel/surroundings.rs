//! What an installed wheel can count on: the platform, Python, torch, and NVIDIA's wheels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{Result, Version};
use crate::config::TORCH;
use crate::cuda::{Redist, Tables};
use crate::fetch::Fetcher;
use crate::inspect::Manylinux;
use crate::lock::Lock;
use crate::plan::Toolchain;
use crate::project::Setup;
use crate::toolchain::{Prefix, PrefixKind};

const RUNTIME: &str = "nvidia-cuda-runtime";

pub struct Surroundings<'a> {
    pub(super) setup: &'a Setup,
    pub(super) policy: Manylinux,
    pub(super) python: PathBuf,
    /// torch's own libraries, by name.
    pub(super) torch: BTreeMap<String, PathBuf>,
    /// Where the libraries that the wheel was linked with lie, the platform's too.
    directories: Vec<PathBuf>,
    versions: BTreeMap<String, Version>,
}

/// Where an installed wheel gets one of NVIDIA's libraries.
#[derive(Debug, PartialEq)]
pub(super) enum Supplier {
    /// `directory` is that of its libraries, from `site-packages`.
    Wheel {
        requirement: String,
        directory: String,
    },
    JetPack,
}

/// The wheels that a project's own back end imports.
pub fn site_prefix(lock: &Lock, setup: &Setup) -> Option<Prefix> {
    Some(Prefix { packages: lock.packages(&setup.resolution.backend.as_ref()?.packages), kind: PrefixKind::Site })
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl<'a> Surroundings<'a> {
    /// `toolchain` has gcc's sysroot, and `torch` is the directory of torch's libraries.
    fn new(
        lock: &Lock,
        setup: &'a Setup,
        toolchain: &Path,
        python: &Path,
        torch: Option<PathBuf>,
        mut directories: Vec<PathBuf>,
    ) -> Self {
        let (locked, tables) = (&setup.resolution, &setup.config.tables);
        let (platform, target) = (locked.slot.platform, locked.redist.folder());
        let stubs = [format!("targets/{target}/lib/stubs"), "cuda/lib/stubs".to_owned(), "cuda/lib64/stubs".to_owned()];
        directories.extend(
            [format!("{}/sysroot/lib64", platform.triple()), "lib".to_owned()]
                .iter()
                .chain(&stubs)
                .map(|one| toolchain.join(one)),
        );
        let library_of = |name: &str| {
            let of_conda = tables.libraries.iter().find(|(_, known)| known.conda_names().contains(&name));
            tables.library_in(name).or(of_conda.map(|(library, _)| library.as_str())).map(str::to_owned)
        };
        let packages = lock.packages(locked.package_ids());
        let named = |path: PathBuf| Some((path.file_name()?.to_str()?.to_owned(), path));
        Self {
            policy: Manylinux::new(&setup.config.glibc, platform),
            python: python.join(format!("bin/python{}", locked.python().cloned().unwrap_or_default().first(2))),
            torch: torch.iter().flat_map(|directory| entries(directory)).filter_map(named).collect(),
            versions: packages.iter().filter_map(|one| Some((library_of(&one.name)?, one.numbers()))).collect(),
            directories,
            setup,
        }
    }

    /// For the extensions in the setup's result.
    pub async fn of_result(fetcher: &Fetcher, lock: &Lock, setup: &'a Setup) -> Result<Self> {
        let toolchain = Toolchain::new(&setup.config, lock, &setup.resolution);
        let (_, python) = toolchain.python.as_ref().ok_or_else(|| failed!("no Python is locked"))?;
        let (top, python) =
            (fetcher.prefix(&toolchain.compiler.tools.prefix).await?, fetcher.prefix(&python.mount.prefix).await?);
        let uses_torch = setup
            .config
            .extensions()
            .any(|target| setup.dependencies(target).libraries.iter().any(|name| name == TORCH));
        let torch = match toolchain.torch.as_ref().filter(|_| uses_torch) {
            Some(torch) => Some(fetcher.prefix(&torch.libraries.mount.prefix).await?.join("lib")),
            None => None,
        };
        Ok(Self::new(lock, setup, &top, &python, torch, vec![setup.out_dir.join("lib"), python.join("lib")]))
    }

    /// For what a back end built, with the toolchain at `top` and its wheels in `site`.
    pub fn of_backend(lock: &Lock, setup: &'a Setup, top: &Path, site: &Path) -> Self {
        let mut directories = vec![top.join(crate::toolchain::for_develop::HOME).join("lib64")];
        directories.extend(entries(&site.join("nvidia")).map(|one| one.join("lib")));
        Self::new(lock, setup, top, top, Some(site.join("torch/lib")), directories)
    }

    pub(super) fn find(&self, soname: &str) -> Option<PathBuf> {
        // The driver's stub goes by a shorter name than the driver.
        let names = [soname, if soname == "libcuda.so.1" { "libcuda.so" } else { soname }];
        let mut places = self.directories.iter().flat_map(|directory| names.map(|name| directory.join(name)));
        self.torch.get(soname).cloned().or_else(|| places.find(|path| path.is_file()))
    }

    pub(super) fn supplier(&self, soname: &str) -> Option<Supplier> {
        let locked = &self.setup.resolution;
        supplier(&self.setup.config.tables, (&locked.cuda, locked.redist), &self.versions, soname)
    }
}

/// It never counts on torch for a library, since each release of torch has builds for several CUDA releases.
fn supplier(
    tables: &Tables,
    (cuda, redist): (&Version, Redist),
    versions: &BTreeMap<String, Version>,
    soname: &str,
) -> Option<Supplier> {
    let (stem, number) = soname.strip_prefix("lib")?.split_once(".so")?;
    let has_it = |links: &[String]| links.iter().any(|link| stem == link || stem.starts_with(&format!("{link}_")));
    let (base, is_in_toolkit, version) = match tables.libraries.iter().find(|(_, known)| has_it(&known.link)) {
        Some((name, known)) => (known.pypi.as_deref()?, known.is_in_toolkit(), versions.get(name)),
        None if stem == "cudart" => (RUNTIME, true, Some(cuda)),
        None => return None,
    };
    // NVIDIA's wheels for ARM are for servers.
    if redist == Redist::Tegra {
        return (is_in_toolkit || stem.starts_with("cudnn")).then_some(Supplier::JetPack);
    }
    let (major, own) = (cuda.major(), base.trim_start_matches("nvidia-").replace('-', "_"));
    let (project, directory) = match is_in_toolkit && major >= 13 {
        true => (base.to_owned(), format!("nvidia/cu{major}/lib")),
        false if own == base => (format!("{base}-cu{major}"), format!("{own}/lib")),
        false => (format!("{base}-cu{major}"), format!("nvidia/{own}/lib")),
    };
    let oldest = version.map(|version| version.first(2)).or_else(|| number.trim_start_matches('.').parse().ok());
    let range = oldest.map(|oldest| format!(">={oldest},<{}", oldest.major() + 1)).unwrap_or_default();
    Some(Supplier::Wheel { requirement: format!("{project}{range}"), directory })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jetson_gets_no_library_for_servers() {
        let (tables, cuda) = (Tables::load(None).unwrap(), Version::leading("12.6"));
        let on = |redist, soname| supplier(&tables, (&cuda, redist), &BTreeMap::new(), soname);
        let (requirement, directory) = ("nvidia-cublas-cu12>=12,<13".to_owned(), "nvidia/cublas/lib".to_owned());
        assert_eq!(on(Redist::Sbsa, "libcublasLt.so.12"), Some(Supplier::Wheel { requirement, directory }));
        for soname in ["libcublasLt.so.12", "libcudart.so.12", "libcudnn.so.9"] {
            assert_eq!(on(Redist::Tegra, soname), Some(Supplier::JetPack));
        }
        assert_eq!(on(Redist::Tegra, "libcutensor.so.2"), None);
    }
}
