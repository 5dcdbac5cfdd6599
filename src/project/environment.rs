//! The locked toolchain as other build systems expect it: one prefix, and the variables that lead to it.

use std::collections::{BTreeMap, HashSet};

use crate::base::unique;
use crate::config::{Config, Placeholder, TORCH, Values};
use crate::cuda::{Arches, Capability, Readers};
use crate::fetch::{Package, Part};
use crate::lock::{Lock, Resolution};
use crate::toolchain::for_develop::{HOME, Layout, User};
use crate::toolchain::{Prefix, PrefixKind};

/// The variables that are lists of folders, and go before what the user has in them.
pub const SEARCH_PATHS: [&str; 8] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "CMAKE_PREFIX_PATH",
    "PKG_CONFIG_PATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
];

/// Flags that nvcc puts before those of every call.
pub const NVCC_FLAGS: &str = "NVCC_PREPEND_FLAGS";

/// Puts the user's own flags after ours. Those of an enclosing `develop` are not repeated.
pub fn add_users_nvcc_flags(variables: &mut BTreeMap<String, String>) {
    if let Some((ours, theirs)) = variables.get_mut(NVCC_FLAGS).zip(std::env::var(NVCC_FLAGS).ok()) {
        *ours += &format!(" {}", theirs.trim_start_matches(ours.as_str()));
    }
}

/// What a manifest's placeholders stand for, with the toolkit at `home`.
pub fn placeholders((arches, readers): (&Arches, &Readers), home: &str) -> Values {
    let [cmake, torch, _] = arches.spellings(readers).map(|one| one.value);
    let list = |spell: fn(Capability) -> String| unique(arches.capabilities().into_iter().map(spell)).join(";");
    Values::from([
        (Placeholder::Cuda, home.to_owned()),
        (Placeholder::Capabilities, list(|one| one.to_string())),
        (Placeholder::CMake, cmake),
        (Placeholder::Torch, torch),
        (Placeholder::Digits, list(Capability::compact)),
        (Placeholder::Gencode, arches.gencode("sm").join(" ")),
    ])
}

/// The manifest's `[env]` replaces ours, but follows the lists of folders and nvcc's flags.
pub fn add_projects_variables(config: &Config, values: &Values, variables: &mut BTreeMap<String, String>) {
    for (name, template) in &config.env {
        let (value, ours) = (template.fill(values), variables.remove(name));
        let separator = match name.as_str() {
            NVCC_FLAGS => Some(' '),
            name => SEARCH_PATHS.contains(&name).then_some(if cfg!(windows) { ';' } else { ':' }),
        };
        let joined = match ours.zip(separator) {
            // An empty entry of a search path means the working directory.
            Some((ours, _)) if value.is_empty() => ours,
            Some((ours, separator)) => format!("{ours}{separator}{value}"),
            None => value,
        };
        variables.insert(name.clone(), joined);
    }
}

/// The real nvcc, within a toolchain.
pub fn nvcc_path(resolution: &Resolution) -> &'static str {
    if resolution.source == "conda-forge" { "bin/nvcc" } else { "cuda/bin/nvcc" }
}

/// Another platform's libraries cannot share the toolchain's folders.
fn packages(lock: &Lock, resolution: &Resolution, libraries: &[String], tools: &[String]) -> Vec<Package> {
    let tools = tools.iter().filter_map(|name| resolution.tools.get(name)).flat_map(|one| &one.packages);
    let mut packages = lock.packages(&resolution.toolchain);
    if resolution.slot.platform == resolution.slot.build {
        packages.extend(lock.packages(&resolution.runtime));
        packages.extend(libraries.iter().flat_map(|name| lock.library_packages(resolution, name, Part::Headers)));
    }
    packages.extend(lock.packages(tools));
    // torch's own headers are those of the Python environment that is built for.
    let mut seen = HashSet::new();
    packages.retain(|one| !(one.part.is_some() && one.name == TORCH) && seen.insert(one.tree_name()));
    packages
}

/// The toolkit of a resolution for Windows, with every locked library and tool.
pub fn windows_toolkit(lock: &Lock, resolution: &Resolution) -> Prefix {
    let [libraries, tools] = [&resolution.libraries, &resolution.tools].map(|all| Vec::from_iter(all.keys().cloned()));
    Prefix { packages: packages(lock, resolution, &libraries, &tools), kind: PrefixKind::Windows }
}

/// The toolchain, with these libraries and tools.
pub fn open_prefix(lock: &Lock, resolution: &Resolution, libraries: &[String], tools: &[String], user: User) -> Prefix {
    let packages = packages(lock, resolution, libraries, tools);
    let (platform, build) = (resolution.slot.platform, resolution.slot.build);
    let (target, cuda, nvcc) = (resolution.redist.folder(), resolution.cuda.clone(), nvcc_path(resolution));
    let glibc = resolution.glibc.clone().unwrap_or_default();
    Prefix { packages, kind: PrefixKind::Develop(Layout { platform, build, target, cuda, nvcc, glibc, user }) }
}

/// The locked programs that read the lists of capabilities.
pub fn readers(resolution: &Resolution) -> Readers {
    Readers {
        cmake: resolution.tools.get("cmake").map(|tool| tool.version.clone()),
        torch: resolution.libraries.get(TORCH).map(|torch| torch.version.clone()),
    }
}

/// For such a prefix at `top`. `compress` is nvcc's flag for `cuda.compress`.
pub fn variables(
    resolution: &Resolution,
    (arches, readers): (&Arches, &Readers),
    compress: Option<&str>,
    top: &str,
) -> BTreeMap<String, String> {
    let home = format!("{top}/{HOME}");
    let gcc = |name: &str| {
        if resolution.slot.platform == resolution.slot.build {
            format!("{home}/bin/{name}")
        } else {
            format!("{top}/bin/{}-{name}", resolution.slot.platform.triple())
        }
    };
    let settings = [
        ("CUDA_HOME CUDA_PATH CUDA_ROOT", home.clone()),
        ("CUDNN_PATH", resolution.cudnn().map(|_| home.clone()).unwrap_or_default()),
        ("CUDACXX NVCC", format!("{home}/bin/nvcc")),
        ("CUDAHOSTCXX NVCC_CCBIN CXX", gcc("g++")),
        (NVCC_FLAGS, compress.unwrap_or_default().to_owned()),
        ("CC", gcc("gcc")),
        ("AR", gcc("ar")),
        ("PATH", format!("{home}/bin:{top}/bin")),
        ("LD_LIBRARY_PATH", format!("{home}/lib64")),
        ("CMAKE_PREFIX_PATH", format!("{home}:{top}")),
        ("PKG_CONFIG_PATH", format!("{top}/lib/pkgconfig:{top}/share/pkgconfig")),
    ];
    let lists = arches.spellings(readers).map(|one| (one.variable, one.value));
    let all = settings.into_iter().chain(lists).filter(|(_, value)| !value.is_empty());
    all.flat_map(|(names, value)| names.split(' ').map(move |name| (name.to_owned(), value.clone()))).collect()
}
