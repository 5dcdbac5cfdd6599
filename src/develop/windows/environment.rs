//! The variables that lead a build on Windows to the locked toolkit and to MSVC.

use std::collections::BTreeMap;
use std::path::{MAIN_SEPARATOR_STR, Path};

use super::msvc::Msvc;
use crate::base::{Result, ui, unique};
use crate::develop::architectures;
use crate::project::Setup;
use crate::project::environment::{NVCC_FLAGS, add_projects_variables, add_users_nvcc_flags, placeholders};
use crate::store::{Shelf, Store};
use crate::toolchain::windows::CONDA;

/// The directories with programs or DLLs, in their order on `PATH`.
const PROGRAM_DIRECTORIES: [&str; 9] = [
    "bin",
    "bin/x64",
    "nvvm/bin",
    "nvvm/bin/x64",
    "conda",
    "conda/Library/mingw-w64/bin",
    "conda/Library/usr/bin",
    "conda/Library/bin",
    "conda/Scripts",
];
/// cl.exe opens no file with a longer path, whatever Windows is set to allow.
const LONGEST_PATH: usize = 259;
/// What nvcc puts into the path of each header.
const DETOUR: &str = "/bin/../";

/// `ours` first, then the rest without repeats, so that `develop` within `develop` does not lengthen it.
fn search_path(ours: impl IntoIterator<Item = String>, inherited: &str) -> String {
    let inherited = inherited.split(';').filter(|one| !one.is_empty()).map(str::to_owned);
    unique(ours.into_iter().chain(inherited)).join(";")
}

/// Visual Studio's generator, CMake's default, takes CUDA only from an installed toolkit. And without `CC`, CMake
/// prefers any gcc on `PATH`.
fn cmake_defaults(path: &str) -> [(&'static str, &'static str); 3] {
    let has_ninja = which::which_in_global("ninja", Some(path)).is_ok_and(|mut all| all.next().is_some());
    [("CMAKE_GENERATOR", if has_ninja { "Ninja" } else { "NMake Makefiles" }), ("CC", "cl"), ("CXX", "cl")]
}

pub fn variables(store: &Store, setup: &Setup, top: &Path, msvc: Option<&Msvc>) -> Result<BTreeMap<String, String>> {
    let (cuda, home) = (&setup.resolution.cuda, top.display().to_string());
    if home.contains(';') {
        return Err(invalid!("{home} cannot be on PATH").help("set CUDABUILD_STORE to a path with no semicolon"));
    }
    let within = |rest: &str| top.join(rest.replace('/', MAIN_SEPARATOR_STR)).display().to_string();
    let existing =
        |all: &[&str]| Vec::from_iter(all.iter().map(|one| within(one)).filter(|one| Path::new(one).is_dir()));
    let mut all = BTreeMap::new();
    for (name, list) in msvc.into_iter().flat_map(|msvc| &msvc.variables) {
        all.insert(name.clone(), search_path([], list));
    }
    let conda_libraries = format!("{CONDA}/Library");
    for (name, ours) in [
        ("PATH", existing(&PROGRAM_DIRECTORIES)),
        ("CMAKE_PREFIX_PATH", [vec![home.clone()], existing(&[&conda_libraries])].concat()),
    ] {
        let inherited = all.remove(name).or_else(|| std::env::var_os(name).map(|list| list.display().to_string()));
        all.insert(name.to_owned(), search_path(ours, &inherited.unwrap_or_default()));
    }
    let versioned = format!("CUDA_PATH_V{}_{}", cuda.major(), cuda.part(1));
    let homes = ["CUDA_PATH", &versioned, "CUDA_HOME", "CUDA_ROOT", "CUDA_TOOLKIT_ROOT_DIR", "CUDAToolkit_ROOT"];
    for name in homes.into_iter().chain(setup.resolution.cudnn().map(|_| "CUDNN_PATH")) {
        all.insert(name.to_owned(), home.clone());
    }
    all.extend(["CUDACXX", "NVCC"].map(|name| (name.to_owned(), within("bin/nvcc.exe"))));
    let (arches, readers) = architectures(setup, false);
    let lists = arches.spellings(&readers).into_iter().filter(|one| !one.value.is_empty());
    all.extend(lists.map(|one| (one.variable.to_owned(), one.value)));
    all.extend(setup.config.compress_flag(cuda).map(|flag| (NVCC_FLAGS.to_owned(), flag)));
    add_projects_variables(&setup.config, &placeholders((&arches, &readers), &home), &mut all);
    add_users_nvcc_flags(&mut all);
    let mut defaults = Vec::from_iter(msvc.into_iter().flat_map(|_| cmake_defaults(&all["PATH"])));
    // Without it, the locked Python would write `.pyc` files into the toolkit.
    let bytecode = store.path(Shelf::Index, "bytecode").display().to_string();
    defaults.extend(top.join(CONDA).join("python.exe").exists().then_some(("PYTHONPYCACHEPREFIX", bytecode.as_str())));
    for (name, value) in defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        all.entry(name.to_owned()).or_insert(value.to_owned());
    }
    Ok(all)
}

/// Warns if the store lies so deep that MSVC cannot open all of the toolkit's headers.
pub fn check_path_lengths(store: &Store, top: &Path) -> Result<()> {
    let listing = store.listing(top)?;
    let headers = listing.keys().map(|path| path.as_str()).filter(|path| path.starts_with("include/"));
    let longest = top.display().to_string().chars().count() + DETOUR.len() + headers.map(str::len).max().unwrap_or(0);
    if longest > LONGEST_PATH {
        let warning =
            failed!("the toolkit's headers have paths of up to {longest} characters, and cl.exe takes {LONGEST_PATH}");
        ui::warn(warning.help(r"set CUDABUILD_STORE to a short path, such as C:\cudabuild"));
    }
    Ok(())
}
