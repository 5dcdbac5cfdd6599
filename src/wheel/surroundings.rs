//! What an installed wheel can count on: the platform, Python, torch, and NVIDIA's wheels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{Result, Version};
use crate::config::TORCH;
use crate::fetch::{Fetcher, Prefix, PrefixKind};
use crate::inspect::Manylinux;
use crate::lock::Lock;
use crate::plan::Toolchain;
use crate::setup::Setup;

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

/// One of NVIDIA's wheels.
pub(super) struct NvidiaWheel {
    /// Its libraries' directory, from `site-packages`.
    pub directory: String,
    /// `None` if torch brings it.
    pub requirement: Option<String>,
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
        let mut directories = vec![top.join(crate::fetch::open::HOME).join("lib64")];
        directories.extend(entries(&site.join("nvidia")).map(|one| one.join("lib")));
        Self::new(lock, setup, top, top, Some(site.join("torch/lib")), directories)
    }

    pub(super) fn find(&self, soname: &str) -> Option<PathBuf> {
        // The driver's stub goes by a shorter name than the driver.
        let names = [soname, if soname == "libcuda.so.1" { "libcuda.so" } else { soname }];
        let mut places = self.directories.iter().flat_map(|directory| names.map(|name| directory.join(name)));
        self.torch.get(soname).cloned().or_else(|| places.find(|path| path.is_file()))
    }

    /// The wheel that has one of NVIDIA's libraries.
    pub(super) fn nvidia_wheel(&self, soname: &str) -> Option<NvidiaWheel> {
        let (locked, stem) = (&self.setup.resolution, soname.strip_prefix("lib")?.split(".so").next()?);
        let has_it = |links: &[String]| links.iter().any(|link| stem == link || stem.starts_with(&format!("{link}_")));
        let (base, is_in_toolkit, version) =
            match self.setup.config.tables.libraries.iter().find(|(_, known)| has_it(&known.link)) {
                Some((name, known)) => (known.pypi.as_deref()?, known.is_in_toolkit(), self.versions.get(name)),
                None if stem == "cudart" => (RUNTIME, true, Some(&locked.cuda)),
                None => return None,
            };
        let (major, own) = (locked.cuda.major(), base.trim_start_matches("nvidia-").replace('-', "_"));
        let (project, directory) = match is_in_toolkit && major >= 13 {
            true => (base.to_owned(), format!("nvidia/cu{major}/lib")),
            false if own == base => (format!("{base}-cu{major}"), format!("{own}/lib")),
            false => (format!("{base}-cu{major}"), format!("nvidia/{own}/lib")),
        };
        let is_brought =
            !self.torch.is_empty() && locked.torch.as_ref().is_some_and(|torch| torch.requires.contains_key(&project));
        let range =
            version.map(|version| format!(">={},<{}", version.first(2), version.major() + 1)).unwrap_or_default();
        Some(NvidiaWheel { directory, requirement: (!is_brought).then(|| format!("{project}{range}")) })
    }
}
