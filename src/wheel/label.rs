//! Gives a wheel the version, the tag and the requirements that its binaries bear out, and writes it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::archive::{Member, Wheel};
use super::audit::{TorchUse, audit};
use super::loading::Loading;
use super::store_paths::is_used_in;
use super::surroundings::Surroundings;
use super::verdict::check_gpus;
use crate::base::{Result, ui};
use crate::inspect;
use crate::project::Setup;
use crate::store::{Shelf, Store};

/// One for each setup, as in `cu130torch2.12`. A variant that would share its wheel's name adds its own.
pub fn local_versions(setups: &[&Setup]) -> Vec<String> {
    let mut taken = HashSet::new();
    let local = |setup: &&Setup| {
        let locked = &setup.resolution;
        let torch = locked.torch_version().map(|torch| format!("torch{}", torch.first(2))).unwrap_or_default();
        let plain = format!("cu{}{}{torch}", locked.cuda.major(), locked.cuda.part(1));
        let words = setup.name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let named = [plain.as_str()].into_iter().chain(words).collect::<Vec<_>>().join(".").to_lowercase();
        let choices = [plain, named.clone()].into_iter().chain((2..).map(|count| format!("{named}.{count}")));
        let python = locked.python().map(|python| python.first(2));
        choices.into_iter().find(|one| taken.insert((one.clone(), python.clone()))).unwrap_or_default()
    };
    setups.iter().map(local).collect()
}

impl Wheel {
    /// Takes the extensions from the setup's result.
    pub fn add_extensions(&mut self, setup: &Setup) -> Result<()> {
        for extension in
            setup.config.extensions().filter(|one| setup.builds(one)).filter_map(|one| one.extension.as_ref())
        {
            let file = Member::of_file(&setup.out_dir.join("python").join(extension.path()))?;
            self.members.insert(extension.path(), file);
        }
        Ok(())
    }
}

pub struct Finished {
    pub path: PathBuf,
    /// The requirements that its binaries have added.
    pub added: Vec<String>,
}

pub fn finish(
    mut wheel: Wheel,
    surroundings: &Surroundings,
    local: Option<&str>,
    store: &Store,
    directory: &Path,
) -> Result<Finished> {
    let setup = surroundings.setup;
    wheel.check_torch_range(setup)?;
    let extensions = || setup.config.extensions().filter_map(|target| target.extension.as_ref());
    let stable: HashSet<String> = extensions().filter(|one| *one.torch_stable_abi).map(|one| one.path()).collect();
    let loading = Loading::arrange(&mut wheel, surroundings, !stable.is_empty())?;
    let torch_use = audit(&loading.binaries, surroundings, &wheel.tags, &stable)?;
    // The build has judged each target and what it loads, by the target's own capabilities.
    let built: HashSet<String> = extensions().map(|one| one.path()).chain(loading.bundled).collect();
    let unjudged = wheel.members.iter().filter(|(name, _)| setup.config.backend.is_some() || !built.contains(*name));
    check_gpus(unjudged, setup, &store.temp())?;
    let mut requires = Vec::from_iter(loading.requires);
    match setup.resolution.torch_version().map(|torch| torch.first(2)) {
        Some(torch) if torch_use == TorchUse::Anything => requires.push(format!("torch=={torch}.*")),
        Some(torch) if torch_use == TorchUse::StableAbi => requires.push(format!("torch>={torch}")),
        _ => {}
    }
    let added = wheel.unstated(requires)?;
    let has_kernels = |file: &Path| inspect::read(file).is_ok_and(|units| inspect::images(&units).next().is_some());
    if setup.config.backend.is_some() && !loading.binaries.iter().any(|binary| has_kernels(&binary.file)) {
        let warning = failed!("the wheel of {} has no device code", wheel.name);
        ui::warn(
            warning.help("its build may look for a GPU; set the variable that makes it compile for CUDA without one"),
        );
    }
    if !loading.binaries.is_empty() || wheel.tags[2] != "any" {
        wheel.tags[2] = surroundings.policy.tag();
    }
    if let Some(local) = local {
        wheel.version =
            format!("{}{}{local}", wheel.version, if wheel.version.is_local() { '.' } else { '+' }).parse()?;
    }
    let (path, stores) = (
        directory.join(wheel.file_name()),
        [store.root().to_owned(), fs_err::canonicalize(store.shelf(Shelf::Trees))?],
    );
    wheel.write(&path, &added, |name, bytes| {
        match stores.iter().find(|store| is_used_in(bytes, store.as_os_str().as_encoded_bytes())) {
            Some(store) => {
                Err(failed!("{name} holds a path of the store, {}, which no other machine has", store.display())
                    .help("have the build leave out the paths of its compilers and libraries, such as $CUDA_HOME"))
            }
            None => Ok(()),
        }
    })?;
    Ok(Finished { path, added })
}
