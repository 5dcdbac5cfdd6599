//! A step as a cluster gets it.

use std::collections::BTreeMap;

use super::artifact::Artifact;
use super::toolchain_files::Selection;
use crate::remote::{Action, ActionOutcome, Blob, Content};

/// Lists the files that a step left, if a flag may have added one.
pub const WRITTEN: &str = "tmp/written";

pub struct ClusterRequest {
    pub action: Action,
    /// The step's inputs that are on this machine.
    pub local_inputs: BTreeMap<Blob, Artifact>,
    /// Those that are only on the cluster.
    pub remote_inputs: Vec<Blob>,
    /// The programs, headers and libraries, which many steps share.
    pub tools: BTreeMap<Blob, Content>,
    pub selection: Selection,
    /// What `WRITTEN` holds if the step wrote only its outputs.
    pub written: Option<Blob>,
}

impl ClusterRequest {
    pub fn wrote_other_files(&self, outcome: &ActionOutcome) -> bool {
        self.written != outcome.files.get(WRITTEN).map(|(blob, _)| *blob)
    }

    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        let own = self.action.blobs.keys().chain(self.tools.keys()).chain(self.local_inputs.keys());
        own.chain(&self.remote_inputs).copied()
    }
}
