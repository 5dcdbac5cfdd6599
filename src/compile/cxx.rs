//! Compiles a C++ source from its trimmed text.

use std::sync::Arc;

use async_trait::async_trait;

use super::trim::{note_whole, trimmed};
use crate::base::{Digest, Result};
use crate::compiler::text::{Layout, asks_for_line, code_of_source, hold_for_source, read_layout};
use crate::exec::{Alias, Artifact, Engine, Step, StepResult};
use crate::plan::{CompileRequest, TrimmedCompile};
use crate::schedule::Task;

/// Where gcc runs for a C++ source.
#[async_trait]
pub trait CxxSource: Sync {
    /// Gives its text as `TrimmedCompile::TEXT`, with `more` flags. `None` if gcc refuses it.
    async fn preprocess(&self, task: &mut Task, engine: &Arc<Engine>, more: &[&str]) -> Result<Option<StepResult>>;

    /// Gives the result of `step`, which is the plan's compile. `None` if it fails, or has messages and cannot quote the source.
    async fn compile(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        plan: &TrimmedCompile,
        step: Step,
    ) -> Result<Option<StepResult>>;
}

#[async_trait]
impl CxxSource for CompileRequest {
    async fn preprocess(&self, task: &mut Task, engine: &Arc<Engine>, more: &[&str]) -> Result<Option<StepResult>> {
        engine.try_run(task, self.preprocess_step(more)).await
    }

    async fn compile(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        _: &TrimmedCompile,
        step: Step,
    ) -> Result<Option<StepResult>> {
        Ok(engine.try_run(task, step).await?.filter(|result| result.log.is_empty()))
    }
}

struct Attempt<'a> {
    engine: &'a Arc<Engine>,
    plan: &'a TrimmedCompile,
    source: &'a dyn CxxSource,
    /// The text with no macro expanded, once it is needed.
    written: Option<Artifact>,
    layout: Option<Layout>,
}

impl Attempt<'_> {
    async fn written(&mut self, task: &mut Task) -> Result<Option<Artifact>> {
        if self.written.is_none() {
            let made = self.source.preprocess(task, self.engine, self.plan.as_written()).await?;
            self.written = made.map(|made| made.output(TrimmedCompile::TEXT)).transpose()?;
        }
        Ok(self.written.clone())
    }

    async fn layout(&mut self, task: &mut Task) -> Result<Layout> {
        if let (None, Some(text)) = (self.layout, self.written(task).await?) {
            let libraries = self.plan.trim.libraries.clone();
            self.layout =
                Some(self.engine.with_bytes(task, &text, move |text| Ok(read_layout(&text, &libraries))).await?);
        }
        Ok(self.layout.unwrap_or(Layout::UNKNOWN))
    }

    async fn messages_hold(&mut self, task: &mut Task, messages: String, text: &Artifact) -> Result<bool> {
        let Some(written) = self.written(task).await? else { return Ok(false) };
        let text = self.engine.with_bytes(task, text, Ok).await?;
        self.engine.with_bytes(task, &written, move |written| Ok(hold_for_source(&messages, &text, &written))).await
    }

    /// `known_by` covers all of the text that the result may depend on.
    async fn compile(
        &mut self,
        task: &mut Task,
        gcc: Step,
        text: Artifact,
        known_by: Digest,
    ) -> Result<Option<StepResult>> {
        let (engine, step) = (self.engine, self.plan.compile(gcc, text.clone()));
        let alias = Alias::new(&step, TrimmedCompile::TEXT, "its code", known_by)?;
        if let Some(result) = engine.recall(&alias, &step).await? {
            engine.history.note_reuse(&step.label, "the trimmed code is unchanged");
            return Ok(Some(result));
        }
        let Some(result) = self.source.compile(task, engine, self.plan, step).await? else { return Ok(None) };
        // A message quotes the source, which the key does not cover.
        match result.log.is_empty() {
            true => engine.remember(task, &alias, result).await.map(Some),
            false => Ok(self.messages_hold(task, result.log.clone(), &text).await?.then_some(result)),
        }
    }
}

/// `gcc` starts the compiler. It may word its messages differently for preprocessed text. This then gives `None`, and the
/// caller compiles the source itself.
pub async fn compile_trimmed(
    task: &mut Task,
    engine: &Arc<Engine>,
    plan: &TrimmedCompile,
    gcc: Step,
    source: &dyn CxxSource,
) -> Result<Option<StepResult>> {
    let (label, path) = (gcc.label.clone(), TrimmedCompile::TEXT);
    let whole = |why: &str| {
        note_whole(engine, &label, why);
        Ok(None)
    };
    let mut attempt = Attempt { engine, plan, source, written: None, layout: None };
    if plan.warns_of_layout && attempt.layout(task).await?.may_warn {
        return whole("gcc may warn of its indentation or of a macro");
    }
    let Some(preprocessed) = source.preprocess(task, engine, &[]).await?.filter(|made| made.log.is_empty()) else {
        return whole("the preprocessor printed a message");
    };
    let Some(made) = trimmed(task, engine, &plan.trim, &label, (&preprocessed, path)).await? else { return Ok(None) };
    let text = made.output(path)?;
    let (records_lines, digest) = (plan.records_lines, text.file.digest);
    let read = move |text: Vec<u8>| {
        let asks = asks_for_line(&text);
        Ok((asks, if asks || records_lines { digest } else { code_of_source(&text) }))
    };
    let (asks, known_by) = engine.with_bytes(task, &text, read).await?;
    if asks && attempt.layout(task).await?.joins_lines {
        return whole("it asks for line numbers, and has a line that is continued");
    }
    let Some(mut result) = attempt.compile(task, gcc, text, known_by).await? else {
        return whole("gcc's messages for the trimmed text may not be those for the source");
    };
    result.trace.absorb(&made.trace);
    Ok(Some(result))
}
