//! What the sandbox helper is asked to run, and what it reports.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The file beside a job's root that takes its stdout and stderr.
pub const LOG: &str = "log";
pub const JOB: &str = "job.json";
/// In a job's environment, stands for the absolute path of its root. No user's text can hold it.
pub const ROOT: &str = "\0";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Namespaces,
    Portable,
    /// No sandbox, for an installed program.
    Open,
}

#[derive(Serialize, Deserialize)]
pub struct SandboxJob {
    pub mode: Mode,
    pub root: PathBuf,
    /// Read-only folders, by their paths in the root.
    pub mounts: Vec<(String, PathBuf)>,
    /// Empty to try the sandbox and run nothing.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub shell: bool,
    /// For a user's command, where in the root it starts. For an installed program, any directory.
    pub folder: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub cpu: Duration,
    /// The peak of the largest process.
    pub memory: u64,
}

impl Exit {
    pub fn failure(&self) -> Option<String> {
        match (self.code, self.signal) {
            (Some(0), _) => None,
            (Some(code), _) => Some(format!("failed with status {code}")),
            (_, signal) => Some(format!("was killed by signal {}", signal.unwrap_or(0))),
        }
    }
}
