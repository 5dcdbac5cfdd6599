//! A program that runs where it is installed, outside any sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::Digest;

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
    /// What a cluster needs to run it, by the paths in a step's root. Empty if it must run here.
    pub files: Vec<(String, PathBuf)>,
}
