//! The one kind of thing that runs: a command, an environment, inputs by digest, and output paths.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Question, SourceFile, View};
use crate::base::{Digest, Facts, Platform, Result, Spanned};
use crate::fetch::Prefix;
use crate::store::{FileRef, Reads, Temp};

/// Raise this when a step with the same facts could give other bytes.
const FORMAT: &str = "2";

/// Names a step for people and for the history of its runs. It is no part of the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub target: String,
    /// The source's path in a step's root. Empty for a step of the whole target.
    pub source: String,
    pub kind: String,
    pub arch: String,
}

impl Label {
    /// The source as the user names it, or else the target.
    pub fn subject(&self) -> &str {
        if self.source.is_empty() { &self.target } else { self.source.strip_prefix("project/").unwrap_or(&self.source) }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let subject = self.subject();
        write!(f, "{} of {subject}{}{}", self.kind, if self.arch.is_empty() { "" } else { " for " }, self.arch)
    }
}

/// A locked prefix, at a path in the step's root.
#[derive(Clone, Debug)]
pub struct Mount {
    pub path: String,
    pub id: Digest,
    pub prefix: Arc<Prefix>,
}

impl Mount {
    pub fn new(path: &str, prefix: Prefix) -> Self {
        Self { path: path.to_owned(), id: prefix.id(), prefix: Arc::new(prefix) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    Stored,
    /// Stored, but never pushed.
    Private,
    /// Remembered by digest alone. Its bytes last while an artifact refers to them.
    Transient,
}

/// In a step's environment, stands for the absolute path of its root. No user's text can hold it.
pub const ROOT: &str = "\0";

/// What sets a user's command apart from a compiler's: it may change folders, and its outputs are not known before.
#[derive(Clone)]
pub struct Freeform {
    /// Where it starts.
    pub folder: String,
    /// Globs under `out/`. With none, all that it writes there counts.
    pub outputs: Vec<Spanned<String>>,
    /// What it gets of this machine, which differs between the sandboxes. `Engine::with_sandbox` sets it.
    pub sandbox: Option<Digest>,
}

/// What the user's flags make a tool consult, beyond what its depfiles list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlagUse {
    /// Every file under its `prefixes` counts as read.
    pub reads: Reads,
    /// A flag that names a path outside the step's root.
    pub outside: Option<String>,
    /// A flag asks about this machine's processor.
    pub is_native: bool,
}

#[derive(Clone, Default)]
pub struct Step {
    pub label: Label,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    pub inputs: Vec<(String, Artifact)>,
    /// Declared folders, of which only what the step asks for reaches its key.
    pub view: Option<Arc<View>>,
    /// The file of the view that it starts from.
    pub source: Option<Arc<SourceFile>>,
    /// Make-style lists that it writes of the files that it read.
    pub depfiles: Vec<String>,
    /// Its depfiles cannot be relied on, so the whole view counts as read.
    pub reads_all: bool,
    pub outputs: Vec<(String, Keep)>,
    pub freeform: Option<Freeform>,
    /// Whose word its command rests on, besides its inputs'.
    pub vouched: BTreeSet<String>,
    /// It calls `/bin/sh`.
    pub shell: bool,
    /// What it prints is its result, and is never cut short.
    pub keeps_whole_log: bool,
    pub flags: Arc<FlagUse>,
    /// It may take gigabytes, so a first run is scheduled with caution.
    pub heavy: bool,
    /// The longest path from its start to the end of the build.
    pub urgency: Duration,
}

impl Step {
    pub fn question(&self) -> Result<Question<'_>> {
        Ok(Question { label: self.label.clone(), base: self.facts()?.key(), view: self.view.as_deref() })
    }

    pub fn signers(&self) -> BTreeSet<String> {
        self.inputs.iter().flat_map(|(_, artifact)| &*artifact.signers).chain(&self.vouched).cloned().collect()
    }

    /// The same once it has run, and may have read what a command made.
    pub(super) fn signers_after(&self, reads: &Reads) -> BTreeSet<String> {
        let mut signers = self.signers();
        for file in reads.files.iter().filter_map(|path| self.view.as_ref()?.file(path)) {
            signers.extend(file.signers.iter().cloned());
        }
        signers
    }

    /// A user's command has no fixed outputs, and the others here would read more on a worker than a key covers.
    pub(super) fn may_run_remotely(&self) -> bool {
        let reads_all = self.reads_all || self.flags.reads.prefixes.contains("");
        self.freeform.is_none() && !reads_all && !self.flags.is_native && self.flags.outside.is_none()
    }

    /// All but what it reads from its view, which only a run can tell.
    pub fn facts(&self) -> Result<Facts> {
        let mut facts = Facts::default();
        facts.words("format", [FORMAT, Platform::here().name()]).words("the command", &self.argv);
        facts.words("the environment", self.env.iter().flat_map(|(name, value)| [name, value]));
        facts.words("the outputs", self.outputs.iter().map(|(path, _)| path));
        if let Some(Freeform { folder, outputs, sandbox }) = &self.freeform {
            facts.add("the sandbox", sandbox.ok_or_else(|| failed!("{} has no sandbox", self.label))?);
            facts.words("the folder", [folder]).words("the output globs", outputs.iter().map(|glob| glob.as_str()));
        }
        if self.flags.is_native {
            facts.add("the processor", super::limits::processor()?);
        }
        for mount in &self.mounts {
            facts.add(format!("{}/", mount.path), mount.id);
        }
        for (path, artifact) in &self.inputs {
            facts.add(if artifact.file.executable { format!("{path} +x") } else { path.clone() }, artifact.file.digest);
        }
        if let Some(source) = &self.source {
            facts.add(&source.path, source.digest()?);
        }
        Ok(facts)
    }
}

/// A file known by its digest, and a way to its bytes.
#[derive(Clone)]
pub struct Artifact {
    pub file: FileRef,
    pub(super) signers: Arc<BTreeSet<String>>,
    pub(super) place: Place,
}

#[derive(Clone)]
pub(super) enum Place {
    Stored,
    Inline(Arc<[u8]>),
    Source(Arc<SourceFile>),
    /// An output of a step, which runs again if the bytes are gone.
    Made(Arc<Producer>, String),
    Distant(Arc<super::distant::Distant>),
    /// Fetched from the cluster.
    Held(Arc<Temp>),
}

pub(super) struct Producer {
    pub step: Step,
    pub transient: Mutex<HashMap<String, Temp>>,
    pub rerun: tokio::sync::OnceCell<Result<()>>,
}

impl Artifact {
    pub fn stored(file: FileRef, signers: Arc<BTreeSet<String>>) -> Self {
        Self { file, signers, place: Place::Stored }
    }

    pub fn inline(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes: Vec<u8> = bytes.into();
        let file = FileRef { digest: Digest::of(&bytes), size: bytes.len() as u64, executable: false, private: false };
        Self { file, signers: Arc::default(), place: Place::Inline(bytes.into()) }
    }

    /// For bytes that were derived from another artifact's.
    pub fn vouched_as(self, other: &Self) -> Self {
        Self { signers: other.signers.clone(), ..self }
    }

    pub fn source(source: &Arc<SourceFile>) -> Result<Self> {
        let file = FileRef { digest: source.digest()?, size: source.size(), executable: false, private: false };
        Ok(Self { file, signers: source.signers.clone(), place: Place::Source(source.clone()) })
    }

    /// The same, with its right to be run.
    pub fn source_as_it_is(source: &Arc<SourceFile>) -> Result<Self> {
        let mut artifact = Self::source(source)?;
        artifact.file.executable = crate::base::files::is_executable(&fs_err::metadata(&source.on_disk)?);
        Ok(artifact)
    }
}
