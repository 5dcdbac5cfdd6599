//! Resolves a library name as glibc's or Windows' loader would, without running the program.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Unit;

/// Besides the usual directories, those where WSL2, Jetsons and containers keep the driver.
const SYSTEM: [&str; 10] = [
    "/usr/lib/wsl/lib",
    "/usr/lib/aarch64-linux-gnu/nvidia",
    "/usr/lib/aarch64-linux-gnu/tegra",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib64",
];

pub struct Loader {
    library_path: Vec<PathBuf>,
    cache: std::sync::OnceLock<String>,
}

/// An executable or library that loads another library.
pub struct Caller<'a> {
    pub path: &'a Path,
    pub unit: &'a Unit,
}

impl Caller<'_> {
    fn folders(&self, list: &Option<String>) -> Vec<PathBuf> {
        let origin = self.path.parent().unwrap_or(Path::new(".")).to_string_lossy();
        list.iter()
            .flat_map(|list| list.split(':'))
            .map(|folder| folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin).into())
            .collect()
    }
}

impl Loader {
    /// `first` goes before this process's `LD_LIBRARY_PATH`.
    pub fn new(first: &[PathBuf]) -> Self {
        let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = std::env::split_paths(&inherited).filter(|folder| !folder.as_os_str().is_empty());
        Self { library_path: first.iter().cloned().chain(inherited).collect(), cache: std::sync::OnceLock::new() }
    }

    pub fn without_environment() -> Self {
        Self { library_path: Vec::new(), cache: std::sync::OnceLock::new() }
    }

    /// The folders that are searched before the system's. `callers` starts with the file that asks, and goes on to
    /// those that loaded it. An `RPATH` is inherited; a `RUNPATH` is not, and switches every `RPATH` off.
    pub fn named_folders(&self, callers: &[&Caller]) -> Vec<PathBuf> {
        let runpath = callers.first().map(|caller| caller.folders(&caller.unit.runpath)).unwrap_or_default();
        let rpaths = callers
            .iter()
            .filter(|caller| runpath.is_empty() && caller.unit.runpath.is_none())
            .flat_map(|caller| caller.folders(&caller.unit.rpath));
        rpaths.chain(self.library_path.iter().cloned()).chain(runpath.clone()).collect()
    }

    pub fn find_in_system(&self, name: &str) -> Option<PathBuf> {
        let list = || {
            let output = Command::new("/sbin/ldconfig").arg("-p").output();
            output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
        };
        let mut lines = self.cache.get_or_init(list).lines();
        let cached = lines.find(|line| line.split_whitespace().next() == Some(name) && line.contains("64"));
        cached.and_then(|line| line.rsplit(" => ").next()).map(PathBuf::from).or_else(|| first_with(name, SYSTEM))
    }

    pub fn find(&self, name: &str, callers: &[&Caller]) -> Option<PathBuf> {
        first_with(name, self.named_folders(callers)).or_else(|| self.find_in_system(name))
    }
}

fn first_with(name: &str, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> Option<PathBuf> {
    folders.into_iter().map(|folder| folder.as_ref().join(name)).find(|path| path.is_file())
}

pub fn is_system_folder(folder: &Path) -> bool {
    let real = |folder: &Path| folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    SYSTEM.iter().any(|known| real(known.as_ref()) == real(folder))
}

/// Where Windows looks for a DLL: beside the program, in the system's directory, and on `PATH`.
pub fn dll_folders(program: Option<&Path>) -> Vec<PathBuf> {
    let system = std::env::var_os("SystemRoot").map(|root| Path::new(&root).join("System32"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let near = program.and_then(Path::parent).map(Path::to_owned).into_iter().chain(system);
    near.chain(std::env::split_paths(&path)).collect()
}

pub fn find_dll(name: &str, program: Option<&Path>) -> Option<PathBuf> {
    first_with(name, dll_folders(program))
}
