//! What `realize` is asked for, and what it reports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::deliver::result::RunFolder;
use crate::base::Digest;
use crate::exec::Label;
use crate::store::Id;

#[derive(Clone, Default)]
pub struct BuildRequest {
    pub targets: Vec<String>,
    pub keep_going: bool,
    pub dry_run: bool,
    /// The directory that paths in messages are relative to.
    pub here: PathBuf,
    pub copy_to: Option<PathBuf>,
    pub module_id: Option<String>,
    /// Only the kernels whose names hold one of these are compiled in full. With none, all are.
    pub kernels: Vec<String>,
    /// Whether the result gets the locked libraries that a link against it needs.
    pub with_libraries: bool,
    /// Whether its programs are about to be started.
    pub for_run: bool,
    /// Whether only the extensions are wanted, in a result that will not last.
    pub for_wheels: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// By target. Where several variants are built, a variant's are under `VARIANT/TARGET`.
    pub outputs: BTreeMap<String, Output>,
    /// The user's files that the outputs were made from.
    pub inputs: BTreeSet<String>,
    /// The user's directories in which a new file may change them.
    pub folders: BTreeSet<PathBuf>,
    pub steps: Steps,
    /// The records of every target that took part.
    #[serde(skip)]
    pub records: Vec<Id>,
    #[serde(skip)]
    pub run_folder: Option<RunFolder>,
    /// Whether the result holds gcov's notes.
    #[serde(skip)]
    pub has_coverage: bool,
    /// With `--dry-run`, the targets that are out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Vec<String>>,
    /// And their steps that may have to run, as far as those are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_steps: Option<Vec<Label>>,
}

#[derive(Serialize)]
pub struct Output {
    pub path: PathBuf,
    pub digest: Digest,
    pub files: Vec<PathBuf>,
    /// For a library, the files of the result that a program links, before the flags in `link`.
    pub libraries: Vec<PathBuf>,
    pub link: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Steps {
    pub run: usize,
    /// How many of those ran on a cluster, and how many bytes of blobs were sent to it.
    pub remote: usize,
    pub uploaded: u64,
    pub cached: u64,
    pub downloaded: u64,
    pub packages_fetched: u64,
    pub run_by_kind: BTreeMap<String, usize>,
}
