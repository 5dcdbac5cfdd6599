//! Starts a program that uses cuDNN, on its own copy or on another, after checking that the versions are compatible.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Cudnn;
use crate::base::{Platform, Result, Version, list, ui};

/// A cuDNN to load in place of the one that a program was linked with.
pub struct CudnnSwap {
    pub version: Version,
    /// Its library directories.
    pub folders: Vec<PathBuf>,
}

impl CudnnSwap {
    /// Needs only the versions, so it can fail before anything is downloaded or built.
    pub fn check(built: Option<&Version>, other: &Version) -> Result<()> {
        match built.and_then(|built| Cudnn::mismatch(built, other)) {
            Some(why) => Err(failed!("cuDNN mismatch: {why}")
                .help("to build against that cuDNN, use `realize --overlay`, or a variant")),
            None => Ok(()),
        }
    }

    fn apply(&self, cudnn: &Cudnn, command: &mut Command) -> Result<()> {
        let mut library_path = self.folders.clone();
        if let Some(inherited) = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty()) {
            library_path.extend(std::env::split_paths(&inherited));
        }
        command.env("LD_LIBRARY_PATH", std::env::join_paths(library_path)?);
        // On ARM a program has an RPATH, which takes precedence over LD_LIBRARY_PATH.
        let mut candidates = self.folders.iter().map(|folder| folder.join(&cudnn.parts[0].name));
        if Platform::here() == Platform::ArmLinux
            && let Some(library) = candidates.find(|path| path.exists())
        {
            command.env("LD_PRELOAD", library);
        }
        let built = list(&cudnn.built.cudnn);
        ui::status("Running", format!("on cuDNN {}, built against {built}", self.version.first(3)));
        Ok(())
    }
}

/// Fails if the cuDNN libraries that the loader would pick are incompatible with the program or with each other.
pub fn command_with_cudnn(program: &Path, swap: Option<&CudnnSwap>) -> Result<Command> {
    let mut command = Command::new(program);
    let Some(cudnn) = Cudnn::of(program, swap.map_or(&[], |swap| &swap.folders))? else { return Ok(command) };
    if !cudnn.problems.is_empty() {
        return Err(failed!("cuDNN mismatch: {}", cudnn.problems.join("; "))
            .help("check LD_LIBRARY_PATH; `cudabuild doctor` lists each cuDNN library"));
    }
    if let Some(swap) = swap {
        swap.apply(&cudnn, &mut command)?;
    }
    Ok(command)
}
