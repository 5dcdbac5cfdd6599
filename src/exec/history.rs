//! How long each step took, and how much memory, the last time that it ran in this project.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::label::Label;
use crate::base::{Digest, Facts, Result, guard};
use crate::sources::Wanted;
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
    /// Or else on what ground that build reused an earlier output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused: Option<String>,
    /// The files that a scan of its includes missed. The next run gets them from the start.
    #[serde(default, skip_serializing_if = "Wanted::is_empty")]
    pub wanted: Wanted,
}

impl Run {
    /// A step that was only ever reused has an entry too.
    fn has_run(&self) -> bool {
        !self.facts.is_empty()
    }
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
    /// The ground on which each step was reused, unless it turns out to have run.
    reuses: Mutex<BTreeMap<Label, String>>,
    /// What else there is to say on why a step ran.
    remarks: Mutex<BTreeMap<Label, String>>,
}

impl History {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            past: OnceLock::new(),
            runs: Mutex::default(),
            reuses: Mutex::default(),
            remarks: Mutex::default(),
        }
    }

    fn load(&self, store: &Store) -> BTreeMap<Label, Run> {
        let runs: Vec<Run> = store.load(&self.path).ok().flatten().unwrap_or_default();
        runs.into_iter().map(|run| (run.label.clone(), run)).collect()
    }

    /// Read on first use, as a build with no change has no need of it.
    pub fn past(&self, store: &Store) -> &BTreeMap<Label, Run> {
        self.past.get_or_init(|| self.load(store))
    }

    /// The runs of one source's steps.
    pub fn of_source<'a>(&'a self, store: &Store, label: &'a Label) -> impl Iterator<Item = &'a Run> + use<'a> {
        let first = Label { kind: String::new(), arch: String::new(), ..label.clone() };
        let runs = self.past(store).range(first..).map(|(_, run)| run);
        let runs = runs.take_while(|run| run.label.target == label.target && run.label.source == label.source);
        runs.filter(|run| run.has_run())
    }

    /// The last run of this step, or of the same phase for another architecture.
    pub fn like<'a>(&'a self, store: &Store, label: &'a Label) -> Option<&'a Run> {
        self.of_source(store, label)
            .filter(|run| run.label.kind == label.kind)
            .max_by_key(|run| run.label.arch == label.arch)
    }

    /// Adds a run. Its reasons come from the very facts that its cache key is made of.
    pub(super) fn add(&self, store: &Store, mut run: Run, facts: Facts, outputs: impl Iterator<Item = Digest>) {
        run.facts = facts.0.into_iter().map(|(name, digest)| (name, digest.short())).collect();
        run.outputs = outputs.map(Digest::short).collect();
        let last = self.past(store).get(&run.label).filter(|last| last.has_run());
        run.because = match last.map(|last| differences(&last.facts, &run.facts)) {
            None => strings!["it had not run in this project"],
            Some(changes) if changes.is_empty() => strings!["its output was needed again, and was not in the store"],
            Some(changes) => changes,
        };
        guard(&self.runs).push(run);
    }

    pub fn cpu_in_this_build(&self, label: &Label) -> Option<Duration> {
        guard(&self.runs).iter().filter(|run| run.label == *label).map(|run| run.cpu).reduce(|sum, more| sum + more)
    }

    /// What the steps that this build reused took when they last ran, less its partial runs of them.
    pub fn time_saved(&self, store: &Store) -> Duration {
        let (runs, reuses) = (guard(&self.runs), guard(&self.reuses));
        let skipped = reuses.keys().filter(|label| !runs.iter().any(|run| run.label == **label));
        let last: Duration = skipped.filter_map(|label| self.past(store).get(label)).map(|run| run.duration).sum();
        last.saturating_sub(runs.iter().filter(|run| run.label.kind.ends_with("-part")).map(|run| run.duration).sum())
    }

    /// The first ground that is given for a step stands.
    pub fn note_reuse(&self, label: &Label, ground: &str) {
        guard(&self.reuses).entry(label.clone()).or_insert_with(|| ground.to_owned());
    }

    pub fn remark(&self, label: &Label, why_it_runs: &str) {
        guard(&self.remarks).insert(label.clone(), why_it_runs.to_owned());
    }

    /// Reads the file again, as another build of the project may have added to it meanwhile.
    pub async fn save(&self, store: &Store) -> Result<()> {
        if guard(&self.runs).is_empty() {
            return Ok(());
        }
        let _lock = store.lock(Digest::of_name(&self.path), "the project's step times").await?;
        let mut all = self.load(store);
        for run in all.values_mut() {
            (run.because, run.reused) = Default::default();
        }
        for (label, ground) in guard(&self.reuses).iter() {
            let never_run = || Run { label: label.clone(), ..Run::default() };
            all.entry(label.clone()).or_insert_with(never_run).reused = Some(ground.clone());
        }
        for mut run in guard(&self.runs).iter().cloned() {
            run.because.extend(guard(&self.remarks).get(&run.label).cloned());
            all.insert(run.label.clone(), run);
        }
        store.save(&self.path, &all.into_values().collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::testing::Folder;

    #[tokio::test]
    async fn builds_that_overlap_keep_each_others_runs() {
        let folder = Folder::with(&[]);
        let open = || History::new(folder.store.project_file(&folder.project(), "history"));
        let (first, second) = (open(), open());
        for (history, target) in [(&first, "a"), (&second, "b")] {
            let run = Run { label: Label::of_target(target, "link"), ..Run::default() };
            history.add(&folder.store, run, Facts::default(), std::iter::empty());
        }
        first.save(&folder.store).await.unwrap();
        second.save(&folder.store).await.unwrap();
        let targets: Vec<String> = open().past(&folder.store).keys().map(|label| label.target.clone()).collect();
        assert_eq!(targets, ["a", "b"]);
    }
}
