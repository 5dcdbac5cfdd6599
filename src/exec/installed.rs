//! A program that runs where it is installed, outside any sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{Digest, Result};
use crate::inspect::{Linkage, Loader, load_all};

/// Only its identity is part of a step's cache key, so the same program in another place gives the same key.
#[derive(Clone, Debug)]
pub struct Installed {
    /// It runs in place of the step's first word.
    pub program: PathBuf,
    /// Of its content, and of all that it runs and loads.
    pub identity: Digest,
    /// The variables that lead it to those files.
    pub env: BTreeMap<String, String>,
    /// Where it starts, if not in the step's root.
    pub directory: Option<PathBuf>,
    /// An argument that names a file of that directory, even if it starts as the step's own paths do.
    pub callers_file: Option<String>,
    /// What a cluster needs to run it, besides its libraries. Empty if it must run here.
    pub files: Vec<InstalledFile>,
}

#[derive(Clone, Debug)]
pub struct InstalledFile {
    /// In a step's root.
    pub path: String,
    pub on_disk: PathBuf,
    pub digest: Digest,
}

/// The loader and the shared libraries that these files load on this machine, by name.
pub(super) fn libraries_of(files: &[&Path], env: &BTreeMap<String, String>) -> Result<BTreeMap<String, PathBuf>> {
    let mut needed = Vec::new();
    for file in files {
        needed.extend(Linkage::read(file)?.into_iter().flat_map(|linkage| linkage.needed));
    }
    let loader = Loader::new(&Vec::from_iter(env.get("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths)));
    let find = |name: &str| loader.find(name, &[]);
    let names = load_all(needed.iter(), find)?.into_keys();
    Ok(names.filter_map(|name| Some((name.clone(), find(&name)?))).collect())
}
