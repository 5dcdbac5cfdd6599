//! Puts the launcher before the compilers that are installed on this machine, wherever a build may look for them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::{Result, os};
use crate::launcher::{Compiler, compilers_on_path, write_stand_ins, write_wrappers};
use crate::store::Store;

type Variables = BTreeMap<String, String>;

/// They name a compiler, and stay unset if they are, as a build has its own defaults for them.
const COMPILERS: [&str; 13] = [
    "CC",
    "CXX",
    "NVCC",
    "CUDACXX",
    "CUDA_NVCC_EXECUTABLE",
    "FLASHINFER_NVCC",
    "PYTORCH_NVCC",
    "DG_JIT_NVCC_COMPILER",
    "NVCC_WRAPPER_DEFAULT_COMPILER",
    "OMPI_CC",
    "OMPI_CXX",
    "MPICH_CC",
    "MPICH_CXX",
];
const TOOLKITS: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
/// Unset, they mean the nvcc of `CUDA_HOME`.
const OF_JIT_BUILDERS: [&str; 2] = ["PYTORCH_NVCC", "DG_JIT_NVCC_COMPILER"];
const LAUNCHERS: [&str; 5] = [
    "CMAKE_C_COMPILER_LAUNCHER",
    "CMAKE_CXX_COMPILER_LAUNCHER",
    "CMAKE_CUDA_COMPILER_LAUNCHER",
    "FLASHINFER_NVCC_LAUNCHER",
    "FLASHINFER_CXX_LAUNCHER",
];
/// Each of MPI's compilers, and the variables by which Open MPI's and MPICH's take another gcc.
const MPI: [(&str, [&str; 2]); 4] = [
    ("mpicc", ["OMPI_CC", "MPICH_CC"]),
    ("mpicxx", ["OMPI_CXX", "MPICH_CXX"]),
    ("mpic++", ["OMPI_CXX", "MPICH_CXX"]),
    ("mpiCC", ["OMPI_CXX", "MPICH_CXX"]),
];

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The gcc that one of MPI's compilers starts by its whole path, and the variables that replace it.
fn behind_mpi(program: &Path) -> Option<(String, [&'static str; 2])> {
    let name = program.file_name()?.to_str()?.split('.').next()?;
    let (_, names) = MPI.iter().find(|(known, _)| *known == name)?;
    let said = String::from_utf8(Command::new(program).arg("-show").output().ok()?.stdout).ok()?;
    Some((said.split_whitespace().next().filter(|word| word.starts_with('/'))?.to_owned(), *names))
}

pub struct Machine<'a> {
    store: &'a Store,
    launcher: PathBuf,
}

impl<'a> Machine<'a> {
    pub fn new(store: &'a Store) -> Result<Self> {
        if store.root().to_string_lossy().contains(|c: char| c == ':' || c.is_whitespace()) {
            let error = invalid!("a build cannot start compilers from {}", store.root().display());
            return Err(error.help("set CUDABUILD_STORE to a path with no space or colon"));
        }
        Ok(Self { store, launcher: std::env::current_exe()? })
    }

    pub(super) fn script_for(&self, program: &Path) -> Result<String> {
        let directory = write_wrappers(self.store, &[program.to_owned()], &self.launcher)?;
        Ok(directory.join(program.file_name().unwrap_or_default()).display().to_string())
    }

    /// `None` unless it is the whole path of a compiler that can be cached. `PATH` deals with a bare name.
    fn script_if_cached(&self, program: &str) -> Result<Option<String>> {
        let is_cached = Compiler::find(program.as_ref(), &[]).is_ok_and(|compiler| compiler.is_cached());
        let is_new = program.starts_with('/') && !Path::new(program).starts_with(self.store.root());
        (is_new && is_cached).then(|| self.script_for(program.as_ref())).transpose()
    }

    /// The directories to put before `PATH`. One that stands for a toolkit or an MPI looks like its `bin`.
    pub(super) fn directories(&self, with_nvcc: bool) -> Result<Vec<String>> {
        let (nvccs, gccs): (Vec<_>, Vec<_>) =
            compilers_on_path(self.store).into_iter().partition(|one| one.ends_with("nvcc"));
        let of_mpi = MPI.iter().filter_map(|(name, _)| Compiler::find(name.as_ref(), &[]).ok().map(|one| one.path));
        let of_mpi = Vec::from_iter(of_mpi.filter(|path| path.is_absolute() && behind_mpi(path).is_some()));
        let groups =
            [gccs, if with_nvcc { nvccs } else { Vec::new() }, of_mpi].into_iter().filter(|all| !all.is_empty());
        groups.map(|all| Ok(write_wrappers(self.store, &all, &self.launcher)?.display().to_string())).collect()
    }

    fn add_named_compilers(&self, all: &mut Variables) -> Result<()> {
        for (name, value) in COMPILERS.into_iter().filter_map(|name| Some((name, variable(name)?))) {
            let (program, flags) = value.split_at(value.find(' ').unwrap_or(value.len()));
            all.extend(self.script_if_cached(program)?.map(|script| (name.to_owned(), script + flags)));
        }
        Ok(())
    }

    /// Many builds run `$CUDA_HOME/bin/nvcc`, so each toolkit gets a double whose nvcc is ours.
    fn add_toolkits(&self, all: &mut Variables) -> Result<()> {
        let on_path = Compiler::find("nvcc".as_ref(), &[]).is_ok();
        let is_named = TOOLKITS[..2].iter().any(|name| variable(name).is_some());
        let usual = (!is_named && !on_path).then(|| (TOOLKITS[0], os::EXAMPLE_TOOLKIT.to_owned()));
        for (name, top) in TOOLKITS.into_iter().filter_map(|name| Some((name, variable(name)?))).chain(usual) {
            if let Some(script) = self.script_if_cached(&format!("{}/bin/nvcc", top.trim_end_matches('/')))? {
                all.insert(name.to_owned(), script.trim_end_matches("/bin/nvcc").to_owned());
            }
        }
        let of_home = TOOLKITS[..2].iter().find(|name| all.contains_key(**name) || variable(name).is_some());
        let nvcc = match of_home {
            Some(name) => all.get(*name).map(|top| format!("{top}/bin/nvcc")),
            None => all["PATH"].split(':').map(|bin| format!("{bin}/nvcc")).find(|path| Path::new(path).is_file()),
        };
        for name in OF_JIT_BUILDERS.into_iter().filter(|name| variable(name).is_none()) {
            all.extend(nvcc.clone().map(|nvcc| (name.to_owned(), nvcc)));
        }
        Ok(())
    }

    /// Those that lead to each compiler.
    fn compilers(&self) -> Result<Variables> {
        let path = self.directories(true)?.into_iter().chain(variable("PATH"));
        let mut all = Variables::from([("PATH".to_owned(), Vec::from_iter(path).join(":"))]);
        self.add_named_compilers(&mut all)?;
        self.add_toolkits(&mut all).map(|()| all)
    }

    /// For any build.
    pub fn variables(&self) -> Result<Variables> {
        let (mut all, stand_in) = (self.compilers()?, write_stand_ins(self.store, &self.launcher)?);
        all.extend(LAUNCHERS.map(|name| (name.to_owned(), stand_in.display().to_string())));
        let directory = stand_in.parent().unwrap_or(&stand_in).display();
        all.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{directory}:"));
        Ok(all)
    }

    /// For a program that starts the real compiler itself. `is_in_place` says that `PATH` already leads to the launcher.
    pub fn for_wrapper(store: &'a Store, program: &Path, is_in_place: bool) -> Result<Variables> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        if !name.starts_with("mpi") && !name.ends_with("_wrapper") {
            return Ok(Variables::new());
        }
        let machine = Self::new(store)?;
        let mut all = if is_in_place { Variables::new() } else { machine.compilers()? };
        if let Some((gcc, names)) = behind_mpi(program)
            && let Some(script) = machine.script_if_cached(&gcc)?
        {
            all.extend(
                names.into_iter().filter(|name| variable(name).is_none()).map(|name| (name.to_owned(), script.clone())),
            );
        }
        Ok(all)
    }
}
