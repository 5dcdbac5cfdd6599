//! Where a resolution's programs, headers and libraries lie in a step's root. All of it follows from the lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::base::{Platform, Version};
use crate::config::{Config, Library, PYTHON, TORCH};
use crate::cuda::Tested;
use crate::exec::{Label, Mount, Needs, Step};
use crate::fetch::Part;
use crate::inspect::Manylinux;
use crate::lock::{Lock, Resolution, Torch};
use crate::project::environment::nvcc_path;
use crate::toolchain::{Prefix, PrefixKind, RELATIVE_GCC, on_locked_loader};

/// nvcc, gcc and the CUDA runtime.
#[derive(Serialize)]
pub struct Compiler {
    pub platform: Platform,
    /// The toolchain as `tools`, to run programs from.
    pub tools: Mount,
    /// The same as `toolchain`, to read headers from. `ptxas` stamps its output with the times of any
    /// headers that it can find, so it gets only `tools`.
    pub headers: Mount,
    pub nvcc: String,
    pub cuda_include: Vec<String>,
    pub cuda_lib: Vec<String>,
}

#[derive(Clone, Serialize)]
pub struct LockedLibrary {
    pub mount: Mount,
    pub include: Vec<String>,
    pub lib: Vec<String>,
    pub link: Vec<String>,
    pub is_static: bool,
}

pub struct LockedTorch {
    pub version: Version,
    pub facts: Torch,
    pub libraries: LockedLibrary,
}

pub struct Toolchain {
    pub compiler: Arc<Compiler>,
    pub runtime: Prefix,
    /// The package with the libraries of the locked gcc's sanitizers.
    pub sanitizers: Prefix,
    /// What keeps a shared library to the libstdc++ of `host.glibc`.
    pub floor: Mount,
    /// Where a prefix keeps its shared libraries.
    pub lib_folders: Vec<String>,
    pub libraries: BTreeMap<String, LockedLibrary>,
    /// The locked Python's version and headers, unless this is a cross build.
    pub python: Option<(Version, LockedLibrary)>,
    /// `libraries` has its headers.
    pub torch: Option<LockedTorch>,
    /// Whether its shared libraries may end up in a wheel.
    pub has_extensions: bool,
    pub shared_runtime: bool,
    /// nvcc's flag for `cuda.compress`.
    pub compress: Option<String>,
    /// Only the releases of this toolchain, so that other rows reach no key.
    pub tested: Tested,
}

fn python_headers(lock: &Lock, resolution: &Resolution) -> Option<(Version, LockedLibrary)> {
    let python = resolution.tools.get(PYTHON).filter(|_| resolution.slot.platform == resolution.slot.build)?;
    let mut packages = lock.packages(&python.packages);
    packages.retain(|package| [PYTHON, "libpython"].contains(&package.name.as_str()));
    let (mount, version) = (Mount::new(PYTHON, Prefix { packages, kind: PrefixKind::Plain }), python.version.first(2));
    let include = strings![format!("{}/include/python{version}", mount.path)];
    Some((version, LockedLibrary { mount, include, lib: Vec::new(), link: Vec::new(), is_static: false }))
}

/// A cross compiler holds the target's itself.
fn sanitizers(lock: &Lock, resolution: &Resolution) -> Prefix {
    let (mut packages, slot) = (lock.packages(&resolution.toolchain), &resolution.slot);
    let name = if slot.platform == slot.build {
        "libsanitizer".to_owned()
    } else {
        format!("gcc_impl_{}", slot.platform.conda())
    };
    packages.retain(|package| package.name == name);
    Prefix { packages, kind: PrefixKind::Plain }
}

impl Toolchain {
    /// A library whose shared objects go into a result. torch's are those of the environment that imports it.
    pub fn shipped(&self, name: &str) -> Option<&LockedLibrary> {
        self.libraries.get(name).filter(|_| name != TORCH || self.torch.is_none())
    }

    pub fn new(config: &Config, lock: &Lock, resolution: &Resolution) -> Self {
        let target = format!("targets/{}", resolution.redist.folder());
        let lib_folders = strings!["lib", "lib64", format!("{target}/lib"), format!("lib/{}", resolution.cuda.major())];
        let library = |name: &str, wanted: &Library, part: Part| {
            let prefix = Prefix { packages: lock.library_packages(resolution, name, part), kind: PrefixKind::Plain };
            let mount = Mount::new(&format!("libraries/{name}"), prefix);
            let within = |folders: &[String]| folders.iter().map(|folder| format!("{}/{folder}", mount.path)).collect();
            let usual = match resolution.torch.as_ref().filter(|_| name == TORCH) {
                Some(_) => strings!["include", "include/torch/csrc/api/include"],
                None => strings!["include", format!("{target}/include")],
            };
            LockedLibrary {
                include: within(&[wanted.include.clone(), usual].concat()),
                lib: within(&lib_folders),
                link: wanted.link.clone(),
                is_static: wanted.is_static,
                mount,
            }
        };
        let locked = config.libraries.iter().filter(|(name, _)| resolution.libraries.contains_key(*name));
        let libraries = locked.map(|(name, wanted)| (name.clone(), library(name, wanted, Part::Headers))).collect();
        let torch = config.torch().zip(resolution.torch.clone()).map(|(wanted, facts)| LockedTorch {
            version: resolution.torch_version().cloned().unwrap_or_default(),
            libraries: library(TORCH, wanted, Part::Libraries),
            facts,
        });
        let mut tested = config.tables.tested();
        for releases in [&mut tested.cicc, &mut tested.ptxas, &mut tested.trim_nvcc] {
            releases.retain(|release| release.starts_with(&resolution.cuda.first(2)));
        }
        tested.trim_gcc.retain(|release| resolution.gcc.as_ref().is_some_and(|gcc| gcc.starts_with(release)));
        let floor = PrefixKind::Floor(resolution.slot.build, Manylinux::new(&config.glibc, resolution.slot.platform));
        Self {
            floor: Mount::new("floor", Prefix { packages: lock.packages(&resolution.toolchain), kind: floor }),
            compiler: Arc::new(Compiler::new(lock, resolution)),
            runtime: Prefix { packages: lock.packages(&resolution.runtime), kind: PrefixKind::Plain },
            sanitizers: sanitizers(lock, resolution),
            python: python_headers(lock, resolution),
            has_extensions: config.extensions().next().is_some(),
            torch,
            tested,
            shared_runtime: config.shared_runtime,
            compress: config.compress_flag(&resolution.cuda),
            libraries,
            lib_folders,
        }
    }
}

impl Compiler {
    pub fn new(lock: &Lock, resolution: &Resolution) -> Self {
        let kind = PrefixKind::Sandboxed(resolution.slot.build);
        let tools = Mount::new("tools", Prefix { packages: lock.packages(&resolution.toolchain), kind });
        let target = format!("targets/{}", resolution.redist.folder());
        let homes = if resolution.source == "conda-forge" {
            strings![format!("toolchain/{target}")]
        } else {
            strings![format!("toolchain/cuda/{target}"), "toolchain/cuda"]
        };
        let within = |folders: [&str; 2]| {
            homes.iter().flat_map(|home| folders.map(|folder| format!("{home}/{folder}"))).collect()
        };
        Self {
            platform: resolution.slot.platform,
            headers: Mount { path: "toolchain".to_owned(), ..tools.clone() },
            nvcc: format!("toolchain/{}", nvcc_path(resolution)),
            cuda_include: within(["include", "include/cccl"]),
            cuda_lib: within(["lib64", "lib"]),
            tools,
        }
    }

    /// One of gcc's or binutils' programs.
    pub fn program(&self, name: &str) -> String {
        format!("toolchain/bin/{}-{name}", self.platform.triple())
    }

    /// `gcc` or `g++`, with the flags that every call needs.
    pub fn gcc(&self, name: &str) -> Vec<String> {
        [self.program(name)].into_iter().chain(RELATIVE_GCC.map(str::to_owned)).collect()
    }

    /// Its intermediate files go to `keep_dir`, under names that hold no process id.
    pub fn nvcc(&self, keep_dir: &str) -> Vec<String> {
        let flags = strings![
            "-ccbin",
            self.program("g++"),
            "-Xcompiler",
            RELATIVE_GCC.join(","),
            "--keep",
            "--keep-dir",
            keep_dir
        ];
        [on_locked_loader(&self.nvcc), flags].concat()
    }

    pub fn step(&self, label: Label, argv: Vec<String>) -> Step {
        Step { label, argv, mounts: vec![self.tools.clone(), self.headers.clone()], ..Step::default() }
    }

    /// Asks nvcc what it would run.
    pub fn dry_run(&self, target: &str, arguments: &[String]) -> Step {
        let argv = [&self.nvcc("out"), arguments, &["--dryrun".to_owned()]].concat();
        let needs = Needs::Survey { gcc: self.program("g++"), files: strings![format!("{}.profile", self.nvcc)] };
        Step { needs, shell: true, keeps_whole_log: true, ..self.step(Label::of_target(target, "plan"), argv) }
    }

    #[cfg(test)]
    pub fn for_tests() -> Self {
        let tools = Mount::new("tools", Prefix { packages: Vec::new(), kind: PrefixKind::Plain });
        Self {
            platform: Platform::X86Linux,
            headers: Mount { path: "toolchain".to_owned(), ..tools.clone() },
            nvcc: "toolchain/bin/nvcc".to_owned(),
            cuda_include: Vec::new(),
            cuda_lib: Vec::new(),
            tools,
        }
    }
}
