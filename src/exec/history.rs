//! How long each step took, and how much memory, the last time that it ran in this project.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::label::Label;
use crate::base::{Digest, Facts, Result, guard};
use crate::inputs::Wanted;
use crate::store::Store;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub label: Label,
    /// Since the start of its build.
    pub start: Duration,
    pub duration: Duration,
    pub cpu: Duration,
    pub memory: u64,
    /// It ran on a cluster, which tells nothing of its memory.
    #[serde(default)]
    pub is_remote: bool,
    /// What its key was made from, and what it made, each by the start of its digest.
    pub facts: Vec<(String, u64)>,
    pub outputs: Vec<u64>,
    /// Why it ran, if that was in the last build that ran anything.
    pub because: Vec<String>,
    /// The files that a scan of its includes missed. The next run gets them from the start.
    #[serde(default, skip_serializing_if = "Wanted::is_empty")]
    pub wanted: Wanted,
}

fn short(digest: Digest) -> u64 {
    u64::from_le_bytes(*digest.0.first_chunk().unwrap_or(&[0; 8]))
}

/// How a step's facts differ from those of its last run.
fn differences(old: &[(String, u64)], new: &[(String, u64)]) -> Vec<String> {
    let (old, new): (BTreeMap<_, _>, BTreeMap<_, _>) = (old.iter().cloned().collect(), new.iter().cloned().collect());
    let line = |name: &String| {
        let shown = name.trim_start_matches("project/").trim_start_matches("out/");
        match (old.get(name), new.get(name)) {
            (old, new) if old == new => None,
            (None, _) => Some(format!("{shown} is new")),
            (_, None) => Some(format!("{shown} is gone")),
            _ => Some(format!("{shown} changed")),
        }
    };
    new.keys().chain(old.keys().filter(|name| !new.contains_key(*name))).filter_map(line).collect()
}

pub struct History {
    path: PathBuf,
    past: OnceLock<BTreeMap<Label, Run>>,
    pub runs: Mutex<Vec<Run>>,
}

impl History {
    pub fn new(path: PathBuf) -> Self {
        Self { path, past: OnceLock::new(), runs: Mutex::default() }
    }

    /// Read on first use, as a build with no change has no need of it.
    pub fn past(&self, store: &Store) -> &BTreeMap<Label, Run> {
        let load = || store.load::<Vec<Run>>(&self.path).ok().flatten().unwrap_or_default();
        self.past.get_or_init(|| load().into_iter().map(|run| (run.label.clone(), run)).collect())
    }

    /// The runs of one source's steps.
    pub fn of_source<'a>(&'a self, store: &Store, label: &'a Label) -> impl Iterator<Item = &'a Run> + use<'a> {
        let first = Label { kind: String::new(), arch: String::new(), ..label.clone() };
        let runs = self.past(store).range(first..).map(|(_, run)| run);
        runs.take_while(|run| run.label.target == label.target && run.label.source == label.source)
    }

    /// The last run of this step, or of the same phase for another architecture.
    pub fn like<'a>(&'a self, store: &Store, label: &'a Label) -> Option<&'a Run> {
        self.of_source(store, label)
            .filter(|run| run.label.kind == label.kind)
            .max_by_key(|run| run.label.arch == label.arch)
    }

    /// Adds a run. Its reasons come from the very facts that its cache key is made of.
    pub(super) fn add(&self, store: &Store, mut run: Run, facts: Facts, outputs: impl Iterator<Item = Digest>) {
        run.facts = facts.0.into_iter().map(|(name, digest)| (name, short(digest))).collect();
        run.outputs = outputs.map(short).collect();
        run.because = match self.past(store).get(&run.label).map(|last| differences(&last.facts, &run.facts)) {
            None => strings!["it had not run in this project"],
            Some(changes) if changes.is_empty() => strings!["its output was needed again, and was not in the store"],
            Some(changes) => changes,
        };
        guard(&self.runs).push(run);
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        let runs = guard(&self.runs);
        if runs.is_empty() {
            return Ok(());
        }
        let earlier = self.past(store).values().map(|run| Run { because: Vec::new(), ..run.clone() });
        let all: BTreeMap<Label, Run> =
            earlier.chain(runs.iter().cloned()).map(|run| (run.label.clone(), run)).collect();
        store.save(&self.path, &Vec::from_iter(all.into_values()))
    }
}
