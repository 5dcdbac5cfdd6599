//! Files a step's result under a second key, which other steps that give the same result can compute too.

use std::sync::Arc;

use super::artifact::Artifact;
use super::engine::Engine;
use super::records::{CacheQuery, TracedRecord};
use super::step::{Step, StepResult};
use crate::base::{Digest, Result};
use crate::schedule::Task;

/// A step's key, with one of its inputs known by something other than its bytes.
pub struct Alias(CacheQuery<'static>);

impl Alias {
    /// `known_by` says what `digest` is of.
    pub fn new(step: &Step, input: &str, known_by: &str, digest: Digest) -> Result<Self> {
        let mut facts = step.with_input(input, Artifact::inline("")).facts()?;
        Ok(Self::of_key(step, facts.add(format!("{input} by {known_by}"), digest).key()))
    }

    /// The key that a step has when it runs. It must read none of the user's files.
    pub fn of_step(step: &Step) -> Result<Self> {
        Ok(Self::of_key(step, step.facts()?.key()))
    }

    pub fn of_key(step: &Step, base: Digest) -> Self {
        Self(CacheQuery { label: step.label.clone(), base, view: None, is_intermediate: true })
    }

    /// For a result that is not proved by its key, and so stays unconfirmed in its record.
    pub fn on_evidence(self) -> Self {
        Self(CacheQuery { is_intermediate: false, ..self.0 })
    }

    pub fn key(&self) -> Digest {
        self.0.base
    }
}

impl Engine {
    /// What is filed under `alias`, as the result of `step`.
    pub async fn recall(&self, alias: &Alias, step: &Step) -> Result<Option<StepResult>> {
        let Some(record) = self.records.lookup_with_outputs(&alias.0).await? else { return Ok(None) };
        let outputs = record.outputs.iter().map(|(path, file)| (path.clone(), Artifact::stored(*file, Arc::default())));
        let result = StepResult { outputs: outputs.collect(), log: record.log().to_owned(), trace: record.trace };
        Ok(Some(result.resting_on(&step.inherited())))
    }

    /// The same, for a result that spares reading transient `files`. On a miss it takes hold of them if another process has
    /// them. That one lets go only after it has filed the result, so nothing is made twice.
    pub async fn recall_or_hold(
        &self,
        alias: &Alias,
        step: &Step,
        files: &mut [&mut Artifact],
    ) -> Result<Option<StepResult>> {
        if let Some(result) = self.recall(alias, step).await? {
            return Ok(Some(result));
        }
        for file in files {
            match self.download(file).await? {
                Some(here) => **file = here,
                None => return self.recall(alias, step).await,
            }
        }
        Ok(None)
    }

    pub async fn remember(&self, task: &mut Task, alias: &Alias, result: StepResult) -> Result<StepResult> {
        let mut record = TracedRecord::new(Default::default(), &result.log, result.trace.clone());
        for (path, artifact) in &result.outputs {
            record.outputs.insert(path.clone(), self.keep(task, artifact).await?);
        }
        Ok(StepResult { trace: self.records.save(&alias.0, record).await?.trace, ..result })
    }
}
