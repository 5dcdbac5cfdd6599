//! Where a resolution's programs, headers and libraries lie in a step's root. All of it follows from the lock.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::environment::nvcc_path;
use crate::base::{Platform, Version};
use crate::config::Config;
use crate::exec::{Label, Mount, Step};
use crate::fetch::{LOADER, Prefix, PrefixKind};
use crate::inspect::Manylinux;
use crate::lock::{Lock, Resolution};

/// Keeps gcc from resolving links, which would write the store's path into its output.
const RELATIVE: [&str; 2] = ["-no-canonical-prefixes", "-fno-canonical-system-headers"];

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

pub struct Toolchain {
    pub compiler: Arc<Compiler>,
    pub runtime: Prefix,
    /// What keeps a shared library to the libstdc++ of `host.glibc`.
    pub floor: Mount,
    /// Where a prefix keeps its shared libraries.
    pub lib_folders: Vec<String>,
    pub libraries: BTreeMap<String, LockedLibrary>,
    pub shared_runtime: bool,
    /// The nvcc releases of this toolkit whose fingerprints can be trusted. Other toolkits' rows reach no key.
    pub fingerprinted: Vec<Version>,
}

impl Toolchain {
    pub fn new(config: &Config, lock: &Lock, resolution: &Resolution) -> Self {
        let target = format!("targets/{}", resolution.redist.folder());
        let lib_folders = strings!["lib", "lib64", format!("{target}/lib"), format!("lib/{}", resolution.cuda.major())];
        let mut libraries = BTreeMap::new();
        for (name, wanted) in &config.libraries {
            let Some(locked) = resolution.libraries.get(name) else { continue };
            let prefix = Prefix { packages: lock.packages(&locked.packages), kind: PrefixKind::Plain };
            let mount = Mount::new(&format!("libraries/{name}"), prefix);
            let within = |folders: &[String]| folders.iter().map(|folder| format!("{}/{folder}", mount.path)).collect();
            let library = LockedLibrary {
                include: within(&[wanted.include.clone(), strings!["include", format!("{target}/include")]].concat()),
                lib: within(&lib_folders),
                link: wanted.link.clone(),
                is_static: wanted.is_static,
                mount,
            };
            libraries.insert(name.clone(), library);
        }
        let mut fingerprinted = config.tables.fingerprinted();
        fingerprinted.retain(|nvcc| nvcc.starts_with(&resolution.cuda.first(2)));
        let floor = PrefixKind::Floor(resolution.slot.build, Manylinux::new(&config.glibc, resolution.slot.platform));
        Self {
            floor: Mount::new("floor", Prefix { packages: lock.packages(&resolution.toolchain), kind: floor }),
            compiler: Arc::new(Compiler::new(lock, resolution)),
            runtime: Prefix { packages: lock.packages(&resolution.runtime), kind: PrefixKind::Plain },
            fingerprinted,
            shared_runtime: config.shared_runtime,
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
        [self.program(name)].into_iter().chain(RELATIVE.map(str::to_owned)).collect()
    }

    /// A program that has the machine's loader written into it, started on the locked one.
    pub fn on_locked_loader(program: &str) -> Vec<String> {
        strings![format!("{LOADER}/ld.so"), "--library-path", LOADER, program]
    }

    pub fn nvcc(&self) -> Vec<String> {
        let flags =
            strings!["-ccbin", self.program("g++"), "-Xcompiler", RELATIVE.join(","), "--keep", "--keep-dir", "out"];
        [Self::on_locked_loader(&self.nvcc), flags].concat()
    }

    pub fn step(&self, label: Label, argv: Vec<String>) -> Step {
        Step { label, argv, mounts: vec![self.tools.clone(), self.headers.clone()], ..Step::default() }
    }

    /// Asks nvcc what it would run.
    pub fn dry_run(&self, target: &str, arguments: &[String]) -> Step {
        let argv = [&self.nvcc(), arguments, &["--dryrun".to_owned()]].concat();
        Step { shell: true, keeps_whole_log: true, ..self.step(Label::of_target(target, "plan"), argv) }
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
