//! The one kind of thing that runs: a command, an environment, inputs by digest, and output paths.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::artifact::{Artifact, Outputs};
use super::command::UserCommand;
use super::installed::Installed;
use super::label::Label;
use super::needs::Needs;
use super::records::{Answers, CacheQuery, Trace};
use crate::base::{Digest, Facts, Platform, Result};
use crate::sources::{FlagUse, Reading};
use crate::store::Provenance;
use crate::toolchain::Prefix;

/// Raise this when a step with the same facts could give other bytes.
const FORMAT: &str = "6";

/// A locked prefix, at a path in the step's root.
#[derive(Clone, Debug, Serialize)]
pub struct Mount {
    pub path: String,
    pub id: Digest,
    #[serde(skip)]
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
    /// Stored, but its bytes stay on this machine.
    Private,
    /// Remembered by digest alone. Its bytes last while an artifact refers to them.
    Transient,
}

/// Makes a step's one output, and its log, from the bytes of its inputs.
pub type BuiltIn = Arc<dyn Fn(Vec<Vec<u8>>) -> (Vec<u8>, String) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Step {
    pub label: Label,
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub mounts: Vec<Mount>,
    /// The part of its mounts that a cluster must be sent.
    pub needs: Needs,
    /// Its program, if no mount holds that.
    pub installed: Option<Installed>,
    /// Its work, if cudabuild does that itself. `argv` then only names it.
    pub built_in: Option<BuiltIn>,
    pub inputs: Vec<(String, Artifact)>,
    /// The user's files, of which only those that the step asks for reach its cache key.
    pub reading: Option<Reading>,
    /// Make-style lists that it writes of the files that it read.
    pub depfiles: Vec<String>,
    pub outputs: Vec<(String, Keep)>,
    /// Any other file that it writes outside `tmp/` is an output too.
    pub keeps_other_files: bool,
    pub user_command: Option<UserCommand>,
    /// That of the dry run which produced its command.
    pub provenance: Provenance,
    /// It calls `/bin/sh`.
    pub shell: bool,
    /// What it prints is its result, and is never cut short.
    pub keeps_whole_log: bool,
    pub flags: Arc<FlagUse>,
    /// It may take gigabytes, so a first run is scheduled with caution.
    pub heavy: bool,
}

#[derive(Clone, Default)]
pub struct StepResult {
    pub outputs: Outputs,
    pub log: String,
    pub trace: Trace,
}

impl StepResult {
    pub fn output(&self, path: &str) -> Result<Artifact> {
        let missing = || failed!("a record lacks {path}").help("run `cudabuild store verify --repair`");
        self.outputs.get(path).cloned().ok_or_else(missing)
    }

    /// Has it, and each of its outputs, also rest on `more`.
    pub fn resting_on(mut self, more: &Provenance) -> Self {
        self.trace.provenance.absorb(more);
        let provenance = Arc::new(self.trace.provenance.clone());
        for artifact in self.outputs.values_mut() {
            artifact.provenance = provenance.clone();
        }
        self
    }
}

impl Step {
    pub(super) fn query(&self) -> Result<CacheQuery<'_>> {
        Ok(CacheQuery {
            label: self.label.clone(),
            base: self.facts()?.key(),
            view: self.reading.as_ref().map(|reading| &*reading.view as &dyn Answers),
            is_intermediate: !self.outputs.is_empty() || self.user_command.is_some(),
        })
    }

    pub fn input(&self, path: &str) -> Result<&Artifact> {
        let found = self.inputs.iter().find(|(known, _)| known == path);
        found.map(|(_, artifact)| artifact).ok_or_else(|| failed!("{} has no input {path}", self.label))
    }

    /// The same step with another file at `path`.
    pub fn with_input(&self, path: &str, artifact: Artifact) -> Self {
        let mut step = self.clone();
        match step.inputs.iter_mut().find(|(known, _)| known == path) {
            Some((_, old)) => *old = artifact,
            None => step.inputs.push((path.to_owned(), artifact)),
        }
        step
    }

    /// Its own, with that of all its inputs.
    pub fn inherited(&self) -> Provenance {
        let mut provenance = self.provenance.clone();
        for (_, artifact) in &self.inputs {
            provenance.absorb(&artifact.provenance);
        }
        provenance
    }

    pub(super) fn has_remote_inputs(&self) -> bool {
        self.inputs.iter().any(|(_, artifact)| artifact.is_remote())
    }

    /// A user's command has no fixed outputs, and the others here would read more on a worker than a key covers.
    pub(super) fn may_run_remotely(&self) -> bool {
        let reads_everything = self.reading.as_ref().is_some_and(Reading::is_of_everything);
        if self.built_in.is_some() || self.installed.as_ref().is_some_and(|installed| installed.files.is_empty()) {
            return false;
        }
        // A worker sends back only the outputs that are named beforehand.
        if self.keeps_other_files && self.flags.writes_files {
            return false;
        }
        self.user_command.is_none() && !reads_everything && !self.flags.is_native && self.flags.outside.is_none()
    }

    /// Its cache key, less what it reads of the user's files, which only a run can tell.
    pub fn facts(&self) -> Result<Facts> {
        // Every field is named, so that a new one cannot be left out of the key by accident.
        let Self {
            argv,
            env,
            mounts,
            installed,
            inputs,
            reading,
            outputs,
            keeps_other_files,
            user_command,
            flags,
            label: _,
            built_in: _,
            needs: _,
            depfiles: _,
            provenance: _,
            shell: _,
            keeps_whole_log: _,
            heavy: _,
        } = self;
        let mut facts = Facts::default();
        facts.words("format", [FORMAT, Platform::here().name()]).words("the command", argv);
        facts.words("the environment", env.iter().flat_map(|(name, value)| [name, value]));
        facts.words("the outputs", outputs.iter().map(|(path, _)| path));
        if let Some(UserCommand { folder, outputs, sandbox }) = user_command {
            facts.add("the sandbox", sandbox.ok_or_else(|| failed!("{} has no sandbox", self.label))?);
            facts.words("the directory", [folder]).words("the output globs", outputs.iter().map(|glob| glob.as_str()));
        }
        if *keeps_other_files && (flags.writes_files || flags.needs_whole_nvcc) {
            facts.words("the other outputs", ["kept"]);
        }
        if flags.is_native {
            facts.add("the processor", super::limits::processor()?);
        }
        if let Some(installed) = installed {
            facts.add("the program", installed.identity);
        }
        for mount in mounts {
            facts.add(format!("{}/", mount.path), mount.id);
        }
        for (path, artifact) in inputs {
            facts.add(if artifact.file.executable { format!("{path} +x") } else { path.clone() }, artifact.file.digest);
        }
        if let Some(source) = reading.as_ref().and_then(|reading| reading.source.as_ref()) {
            facts.add(&source.path, source.digest()?);
        }
        Ok(facts)
    }
}

/// The cache key of a request that is planned as steps.
pub fn request_key(request: &impl Serialize) -> Result<Digest> {
    Ok(Digest::of(serde_json::to_vec(&(FORMAT, Platform::here().name(), request))?))
}
