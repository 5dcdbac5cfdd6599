//! What building a target gives.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::Version;
use crate::exec::{Artifact, Trace};
use crate::plan::Linkable;
use crate::sources::{Place, SourceFile};
use crate::store::FileRef;

#[derive(Clone, Default)]
pub struct TargetResult {
    /// By their paths under `result/`.
    pub files: BTreeMap<String, FileRef>,
    /// What flags made beside them, and beside the objects that went into them.
    pub other_files: BTreeMap<String, FileRef>,
    /// What the tools printed, by source. The link's and a command's are under "".
    pub logs: BTreeMap<String, String>,
    pub trace: Trace,
    /// The version of the cuDNN frontend among the project's headers that went into it.
    pub cudnn_frontend: Option<Version>,
}

impl TargetResult {
    pub fn all_files(&self) -> impl Iterator<Item = &FileRef> {
        self.files.values().chain(self.other_files.values())
    }

    pub fn artifacts(&self) -> impl Iterator<Item = (String, Artifact)> {
        let provenance = Arc::new(self.trace.provenance.clone());
        self.files.iter().map(move |(path, file)| (path.clone(), Artifact::stored(*file, provenance.clone())))
    }
}

pub struct CommandResult {
    pub target: Arc<TargetResult>,
    pub sources: Vec<SourceFile>,
    /// Its outputs as a directory of the store, to be read like any input.
    pub outputs: Arc<Place>,
    pub linkable: Arc<[Linkable]>,
}

/// Where a command's outputs lie under `result/`.
pub fn result_folder(target: &str) -> String {
    format!("gen/{}", target.replace(':', "@"))
}
