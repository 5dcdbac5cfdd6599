//! Takes a step from its lookup to its record: where it runs, under which lock, and when it is tried again.
//!
//! A step gets its inputs first, then a slot, and last the lock on its key. It never waits while it holds either.

use std::ffi::OsStr;
use std::process::{Command, Output};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::artifact::{Artifact, Location, Outputs};
use super::budget::Admission;
use super::cluster::{Cluster, Placement};
use super::engine::Engine;
use super::executor::{Attempt, AttemptOutcome, Executor, Finished};
use super::history::Run;
use super::label::Label;
use super::records::{Trace, TracedRecord};
use super::step::{Keep, Mount, Step, StepResult};
use crate::base::os::keeper;
use crate::base::{Facts, Kind, Result, guard, ui};
use crate::schedule::Demand;
use crate::schedule::{Need, Node, Slot, Task};
use crate::sources::{Snapshot, Wanted};
use crate::store::Reads;

/// What a step is assumed to need before it has ever run.
const HEAVY_MEMORY: u64 = 3 << 30;
const LIGHT_MEMORY: u64 = 600 << 20;
const ALONE: Demand = Demand { likely: u64::MAX, most: u64::MAX };
const REMOTE_ATTEMPTS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    Needed,
    /// It has just missed, so only another process can have made it since.
    Missed,
    /// Its record is known, and it runs for the bytes.
    Never,
}

enum OnCore {
    Done(Box<StepResult>),
    /// Another process is running the same step.
    Locked,
    Unfinished(AttemptOutcome),
}

enum OnCluster {
    Done(Box<StepResult>),
    Declined,
    Failed(String),
}

impl Engine {
    pub async fn run(self: &Arc<Self>, task: &mut Task, mut step: Step) -> Result<StepResult> {
        match self.cached_or_hold(&mut step).await? {
            Some(result) => Ok(result),
            None => self.execute(task, step).await,
        }
    }

    /// `None` if the tool refuses its input.
    pub async fn try_run(self: &Arc<Self>, task: &mut Task, mut step: Step) -> Result<Option<StepResult>> {
        if let Some(result) = self.cached_or_hold(&mut step).await? {
            return Ok(Some(result));
        }
        // This may wait for other nodes, whose errors must be passed on.
        self.materialize_inputs(task, &mut step, |_| true).await?;
        match self.execute(task, step).await {
            Err(error) if error.kind() == Kind::Failed => Ok(None),
            other => other.map(Some),
        }
    }

    /// A step's result from its record, whose outputs' bytes may be gone.
    pub async fn cached(self: &Arc<Self>, step: &Step) -> Result<Option<StepResult>> {
        if self.skips_lookup(step) {
            return Ok(None);
        }
        let found = self.records.lookup(&step.query()?).await?;
        Ok(found.map(|record| self.reuse(step, record)))
    }

    /// On a miss, takes hold of the transient inputs that another process has. That one lets go of them only after it has
    /// recorded the step, so an input that is gone calls for a second look before it is made again.
    pub async fn cached_or_hold(self: &Arc<Self>, step: &mut Step) -> Result<Option<StepResult>> {
        if let Some(result) = self.cached(step).await? {
            return Ok(Some(result));
        }
        let mut is_any_gone = false;
        for (_, input) in step.inputs.iter_mut().filter(|(_, input)| matches!(input.location, Location::Discarded)) {
            match self.download(input).await? {
                Some(here) => *input = here,
                None => is_any_gone = true,
            }
        }
        if !is_any_gone || self.skips_lookup(step) {
            return Ok(None);
        }
        Ok(self.records.lookup_in_store(&step.query()?)?.map(|record| self.reuse(step, record)))
    }

    /// Like `cached`, for a step that is only being listed, and so counts as no hit.
    pub async fn peek(self: &Arc<Self>, step: &Step) -> Result<Option<StepResult>> {
        let found = self.records.lookup(&step.query()?).await?;
        Ok(found.map(|record| self.result_of(step, record)))
    }

    /// An input that is still on the cluster has no digest here. And with `--remote-only`, a record of transient
    /// outputs would have this machine make them again for the next step.
    fn skips_lookup(&self, step: &Step) -> bool {
        let is_remote_only = self.cluster.as_ref().is_some_and(|cluster| cluster.client.config.only);
        let is_transient = step.outputs.iter().any(|(_, keep)| *keep == Keep::Transient);
        step.has_remote_inputs() || is_remote_only && is_transient && step.may_run_remotely()
    }

    /// Runs a step where the caller would, with the caller's files and variables. No key covers those, so it has no record.
    pub async fn run_in_place(&self, task: &mut Task, label: Label, command: Command) -> Result<Output> {
        let _core = task.acquire(Need::Core { memory: LIGHT_MEMORY }).await?;
        let _admission = self.budget.admit(Demand { likely: LIGHT_MEMORY, most: LIGHT_MEMORY }).await?;
        let words =
            Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()).map(OsStr::to_string_lossy));
        if ui::verbose() {
            ui::status("Running", shlex::try_join(words.iter().map(|word| &**word))?);
        }
        let (start, mut facts) = (self.started.elapsed(), Facts::default());
        facts.words("the program", [&*words[0]]);
        let output = keeper::output(&command).await?;
        let run = Run { label, start, duration: self.started.elapsed() - start, ..Run::default() };
        self.history.add(&self.store, run, facts, std::iter::empty());
        Ok(output)
    }

    /// For a step that `cached` did not find.
    pub async fn execute(self: &Arc<Self>, task: &mut Task, step: Step) -> Result<StepResult> {
        let lookup = if self.skips_lookup(&step) { Lookup::Needed } else { Lookup::Missed };
        let cluster = match &self.cluster {
            Some(cluster) if step.may_run_remotely() => cluster,
            _ => return self.run_here(task, step, lookup).await,
        };
        match Box::pin(self.run_on_cluster(task, cluster, step.clone())).await? {
            OnCluster::Done(result) => Ok(*result),
            OnCluster::Declined => self.run_here(task, step, lookup).await,
            OnCluster::Failed(why) => {
                // A step that fails here too is the user's to fix, and says nothing of the cluster.
                let result = self.run_here(task, step, lookup).await?;
                cluster.note_failure(&why).await;
                Ok(result)
            }
        }
    }

    fn run_here<'a>(
        self: &'a Arc<Self>,
        task: &'a mut Task,
        mut step: Step,
        mut lookup: Lookup,
    ) -> BoxFuture<'a, Result<StepResult>> {
        async move {
            self.materialize_inputs(task, &mut step, Artifact::is_remote).await?;
            let (key, mut memory) = (step.query()?.base, self.expected_memory(&step));
            let mut wanted = self.expected_files(&step);
            loop {
                if lookup == Lookup::Needed
                    && let Some(record) = self.records.lookup(&step.query()?).await?
                {
                    return Ok(self.reuse(&step, record));
                }
                // Asked early too, as getting the inputs may mean running other steps again.
                let elsewhere = if step.inputs.is_empty() { None } else { self.in_another_process(&step, lookup)? };
                let attempt = match elsewhere {
                    Some(attempt) => attempt,
                    None => {
                        self.materialize_inputs(task, &mut step, |_| true).await?;
                        let job = Arc::new(self.job(step.clone(), &wanted).await?);
                        let _core = task.acquire(Need::Core { memory: memory.most }).await?;
                        let _admission = self.budget.admit(memory).await?;
                        self.run_on_core(&job, lookup, &wanted).await?
                    }
                };
                match attempt {
                    OnCore::Done(result) => return Ok(*result),
                    OnCore::Locked => {
                        drop(self.store.lock(key, &step.label).await?);
                        if lookup == Lookup::Missed {
                            lookup = Lookup::Needed;
                        }
                    }
                    OnCore::Unfinished(AttemptOutcome::NeedsFiles(more)) if wanted.add(&more) => {
                        guard(&self.wanted).entry(step.label.target.clone()).or_default().add(&more);
                    }
                    OnCore::Unfinished(AttemptOutcome::OutOfMemory(_)) if memory != ALONE => {
                        let warning = failed!("{} seems to have run out of memory, so it runs again alone", step.label);
                        ui::warn(warning.help("a lower --memory or -j avoids this"));
                        memory = ALONE;
                    }
                    OnCore::Unfinished(AttemptOutcome::OutOfMemory(error) | AttemptOutcome::Failed(error)) => {
                        return Err(error);
                    }
                    OnCore::Unfinished(_) => {
                        return Err(failed!("{} cannot be given the files that it reads", step.label));
                    }
                }
            }
        }
        .boxed()
    }

    /// `None` unless another process is running the step, or has run it since the last lookup.
    fn in_another_process(self: &Arc<Self>, step: &Step, lookup: Lookup) -> Result<Option<OnCore>> {
        let query = step.query()?;
        if self.store.try_lock(query.base)?.is_none() {
            return Ok(Some(OnCore::Locked));
        }
        if lookup == Lookup::Never {
            return Ok(None);
        }
        Ok(self.records.lookup_in_store(&query)?.map(|record| OnCore::Done(self.reuse(step, record).into())))
    }

    /// The caller holds a core. Of all the processes on a store, one runs a step while the others wait for it.
    async fn run_on_core(self: &Arc<Self>, job: &Arc<Attempt>, lookup: Lookup, wanted: &Wanted) -> Result<OnCore> {
        let query = job.step.query()?;
        let Some(_lock) = self.store.try_lock(query.base)? else { return Ok(OnCore::Locked) };
        if lookup != Lookup::Never
            && let Some(record) = self.records.lookup_in_store(&query)?
        {
            return Ok(OnCore::Done(self.reuse(&job.step, record).into()));
        }
        match self.executor.execute(job).await? {
            AttemptOutcome::Finished(finished) => {
                let mut result = self.accept(&job.step, *finished, wanted)?;
                let outputs = result.outputs.iter().map(|(path, artifact)| (path.clone(), artifact.file)).collect();
                result.trace =
                    self.records.save(&query, TracedRecord::new(outputs, &result.log, result.trace)).await?.trace;
                Ok(OnCore::Done(result.into()))
            }
            other => Ok(OnCore::Unfinished(other)),
        }
    }

    async fn run_on_cluster(self: &Arc<Self>, task: &mut Task, cluster: &Cluster, mut step: Step) -> Result<OnCluster> {
        if cluster.client.offer().await.is_none() {
            return Ok(OnCluster::Declined);
        }
        self.materialize_inputs(task, &mut step, |artifact| !artifact.is_remote()).await?;
        let mut why = String::new();
        for attempt in 0..REMOTE_ATTEMPTS {
            // A cluster gets only what the scan reaches.
            let job = self.job(step.clone(), &Wanted::default()).await?;
            let job = Arc::new(Attempt { is_retry: attempt > 0, ..job });
            let outcome = match cluster.place(&job).await? {
                Placement::Known(outcome) => outcome,
                Placement::Here => return Ok(OnCluster::Declined),
                placement => {
                    let memory = self.expected_memory(&step);
                    let may_run_here = matches!(placement, Placement::Either);
                    let need = if may_run_here { Need::CoreOrWorker { memory: memory.most } } else { Need::Worker };
                    let mut held = task.acquire(need).await?;
                    if held.slot != Slot::Worker {
                        if let Some(admission) = self.budget.admit_at_once(memory).await? {
                            return self.run_on_idle_core(step, admission).await;
                        }
                        // The other calls of a parallel build have the cores.
                        drop(held);
                        held = task.acquire(Need::Worker).await?;
                    }
                    let outcome = cluster.execute(&job).await?;
                    drop(held);
                    outcome
                }
            };
            match outcome {
                AttemptOutcome::Finished(finished) => {
                    return Ok(OnCluster::Done(self.accept_remote(task, step, *finished).await?.into()));
                }
                AttemptOutcome::NeedsFiles(more) => {
                    guard(&self.wanted).entry(step.label.target.clone()).or_default().add(&more);
                    return Ok(OnCluster::Declined);
                }
                AttemptOutcome::Failed(error) | AttemptOutcome::OutOfMemory(error) => {
                    return Ok(OnCluster::Failed(error.to_string()));
                }
                AttemptOutcome::Interrupted { why: latest, lost_blobs } => {
                    why = latest;
                    // The blobs that only the server had are fetched or made here, to be sent again.
                    if lost_blobs {
                        self.materialize_inputs(task, &mut step, |_| true).await?;
                    }
                }
            }
        }
        Ok(OnCluster::Failed(why))
    }

    /// One try on a core that came free before a worker did. Anything that needs a wait is left to `run_here`.
    async fn run_on_idle_core(self: &Arc<Self>, mut step: Step, _admission: Admission<'_>) -> Result<OnCluster> {
        for (_, artifact) in &mut step.inputs {
            let Some(here) = self.download(artifact).await? else { return Ok(OnCluster::Declined) };
            *artifact = here;
        }
        let wanted = self.expected_files(&step);
        let job = Arc::new(self.job(step, &wanted).await?);
        match self.run_on_core(&job, Lookup::Needed, &wanted).await? {
            OnCore::Done(result) => Ok(OnCluster::Done(result)),
            OnCore::Unfinished(AttemptOutcome::Failed(error)) => Err(error),
            _ => Ok(OnCluster::Declined),
        }
    }

    async fn materialize_inputs(&self, task: &mut Task, step: &mut Step, which: fn(&Artifact) -> bool) -> Result<()> {
        let remote = step.inputs.iter().filter(|(_, artifact)| artifact.is_remote() && which(artifact));
        try_join_all(remote.map(|(_, artifact)| self.download(artifact)).collect::<Vec<_>>()).await?;
        for (_, artifact) in &mut step.inputs {
            if which(artifact) {
                *artifact = self.materialize(task, artifact).await?;
            }
        }
        Ok(())
    }

    async fn prefix(&self, mount: &Mount) -> Result<(String, std::path::PathBuf)> {
        let cell = guard(&self.prefixes).entry(mount.id).or_default().clone();
        Ok((mount.path.clone(), cell.get_or_init(|| self.fetcher.prefix(&mount.prefix)).await.clone()?))
    }

    async fn job(&self, step: Step, wanted: &Wanted) -> Result<Attempt> {
        let prefixes = try_join_all(step.mounts.iter().map(|mount| self.prefix(mount)).collect::<Vec<_>>()).await?;
        let snapshot = step.reading.as_ref().map(|reading| Snapshot::take(reading, wanted)).transpose()?;
        Ok(Attempt { step, prefixes, snapshot, is_retry: false, request: Default::default() })
    }

    fn expected_memory(&self, step: &Step) -> Demand {
        let (likely, most) = match self.history.like(&self.store, &step.label) {
            // A run on a cluster or in place tells nothing of its memory.
            Some(run) if !run.is_remote && run.memory > 0 => (run.memory + run.memory / 4, run.memory + run.memory / 4),
            _ if step.heavy => (LIGHT_MEMORY, HEAVY_MEMORY),
            _ => (LIGHT_MEMORY, LIGHT_MEMORY),
        };
        Demand { likely, most }
    }

    fn expected_files(&self, step: &Step) -> Wanted {
        let mut wanted = guard(&self.wanted).get(&step.label.target).cloned().unwrap_or_default();
        if let Some(last) = self.history.like(&self.store, &step.label) {
            wanted.add(&last.wanted);
        }
        wanted
    }

    /// Lets each output have its step run on this machine, should its bytes be needed and be nowhere.
    fn with_rerun(self: &Arc<Self>, step: &Step, lookup: Lookup, mut outputs: Outputs) -> Outputs {
        let (engine, step) = (self.clone(), step.clone());
        let node = Node::new(Default::default(), move |mut task| async move {
            task.set_cost(engine.last_duration(&step.label).unwrap_or_default());
            Ok(Arc::new(engine.run_here(&mut task, step, lookup).await?.outputs))
        });
        for (path, artifact) in &mut outputs {
            artifact.rerun = Some((node.clone(), path.clone()));
        }
        outputs
    }

    fn reuse(self: &Arc<Self>, step: &Step, record: TracedRecord) -> StepResult {
        self.records.count_hit();
        self.result_of(step, record)
    }

    fn result_of(self: &Arc<Self>, step: &Step, mut record: TracedRecord) -> StepResult {
        record.trace.provenance.absorb(&step.inherited());
        let provenance = Arc::new(record.trace.provenance.clone());
        let mut outputs = Outputs::new();
        for (path, file) in &record.outputs {
            let is_transient = step.outputs.iter().any(|(known, keep)| known == path && *keep == Keep::Transient);
            let location = if is_transient { Location::Discarded } else { Location::Recorded };
            outputs.insert(path.clone(), Artifact { provenance: provenance.clone(), ..Artifact::new(*file, location) });
        }
        let log = record.log().to_owned();
        StepResult { outputs: self.with_rerun(step, Lookup::Never, outputs), log, trace: record.trace }
    }

    /// Notes a finished run in the history.
    fn accept(&self, step: &Step, finished: Finished, wanted: &Wanted) -> Result<StepResult> {
        let Finished { mut outputs, log, reads, mut provenance, run } = finished;
        provenance.absorb(&step.inherited());
        let shared = Arc::new(provenance.clone());
        for artifact in outputs.values_mut() {
            artifact.provenance = shared.clone();
        }
        match run {
            Some(mut run) => {
                let mut facts = step.facts()?;
                if let Some(reading) = &step.reading {
                    facts.0.extend(reading.view.facts(&reads)?.unwrap_or_default().0);
                    run.wanted = still_wanted(wanted, &reads);
                }
                self.history.add(&self.store, run, facts, outputs.values().map(|artifact| artifact.file.digest));
            }
            None => self.records.count_hit(),
        }
        Ok(StepResult { outputs, log, trace: Trace { reads, ids: Vec::new(), provenance } })
    }

    /// A step's outputs stay on the cluster, unless the step is a whole compile or has none. That gets a record, which
    /// spares the next build the scan and the round trip.
    async fn accept_remote(self: &Arc<Self>, task: &mut Task, step: Step, finished: Finished) -> Result<StepResult> {
        let mut result = self.accept(&step, finished, &Wanted::default())?;
        result.outputs = self.with_rerun(&step, Lookup::Needed, result.outputs);
        let is_final = step.reading.is_some() || step.outputs.is_empty();
        if is_final && !step.has_remote_inputs() && step.outputs.iter().all(|(_, keep)| *keep == Keep::Stored) {
            let mut record = TracedRecord::new(Default::default(), &result.log, result.trace);
            for (path, artifact) in &result.outputs {
                record.outputs.insert(path.clone(), self.keep(task, artifact).await?);
            }
            result.trace = self.records.save(&step.query()?, record).await?.trace;
        }
        Ok(result)
    }
}

fn still_wanted(wanted: &Wanted, reads: &Reads) -> Wanted {
    let is_asked_for = |path: &&String| {
        reads.files.contains(*path)
            || reads.paths.contains(*path)
            || reads.names.iter().any(|name| path.ends_with(name))
    };
    Wanted {
        files: wanted.files.iter().filter(is_asked_for).cloned().collect(),
        every_name: wanted.every_name && reads.any_name,
    }
}

#[cfg(test)]
mod tests;
