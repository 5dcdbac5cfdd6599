//! What this machine and a cluster have in common: each makes one attempt at a step, and says how it went.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::artifact::Outputs;
use super::history::Run;
use super::request::ClusterRequest;
use super::step::Step;
use crate::base::{Error, Result, files};
use crate::sources::{Snapshot, Wanted};
use crate::store::{Provenance, Reads};

/// A step with all that it needs at hand.
pub struct Attempt {
    pub step: Step,
    /// Its mounts on this machine, by their paths in its root.
    pub prefixes: Vec<(String, PathBuf)>,
    pub snapshot: Option<Snapshot>,
    /// An earlier attempt on the cluster broke off.
    pub is_retry: bool,
    /// What a cluster gets, once it has been worked out.
    pub(super) request: OnceCell<Result<Arc<ClusterRequest>>>,
}

impl Attempt {
    pub fn environment(&self) -> BTreeMap<String, String> {
        let epoch = files::EPOCH.to_string();
        // Tools trust `PWD` when it names the working directory, and this name is the same everywhere.
        let fixed = [
            ("PWD", "/proc/self/cwd"),
            ("TMPDIR", "tmp"),
            ("PATH", "tools/bin"),
            ("LC_ALL", "C"),
            ("TZ", "UTC"),
            ("SOURCE_DATE_EPOCH", &epoch),
        ];
        let fixed = fixed.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
        fixed.chain(self.step.env.clone()).collect()
    }
}

pub struct Finished {
    pub outputs: Outputs,
    pub log: String,
    pub reads: Reads,
    /// What the place of the run and the files that it read add to the step's.
    pub provenance: Provenance,
    /// `None` if the cluster had the result already.
    pub run: Option<Run>,
}

pub enum AttemptOutcome {
    Finished(Box<Finished>),
    /// Its snapshot lacked these.
    NeedsFiles(Wanted),
    OutOfMemory(Error),
    /// The tool refused its input.
    Failed(Error),
    /// The cluster broke off.
    Interrupted {
        why: String,
        lost_blobs: bool,
    },
}

#[async_trait]
pub trait Executor: Send + Sync {
    async fn execute(&self, job: &Arc<Attempt>) -> Result<AttemptOutcome>;
}
