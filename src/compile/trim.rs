//! Runs the steps that trim a text, and compiles a C++ source from its trimmed text.

use std::sync::Arc;

use async_trait::async_trait;

use crate::base::{Digest, Facts, Result, ui};
use crate::compiler::text::{Layout, Outline, RunsWhole, asks_for_line, read_layout};
use crate::exec::{Alias, Engine, Label, Step, StepResult};
use crate::plan::{CompileRequest, Trim, TrimmedCompile};
use crate::schedule::Task;

/// Says why a source's compile gets the whole text after all. `why` shows it with the step of this label.
pub fn note_whole(engine: &Engine, label: &Label, why: &str) {
    if ui::verbose() {
        ui::status("Untrimmed", format!("{}, as {why}", label.source));
    }
    engine.history.remark(label, &format!("the whole text is compiled, as {why}"));
}

/// What the preprocessor `made`, with the text at `path` trimmed. `None` if that stays whole.
pub async fn trimmed(
    task: &mut Task,
    engine: &Arc<Engine>,
    trim: &Trim,
    label: &Label,
    (made, path): (&StepResult, &str),
) -> Result<Option<StepResult>> {
    let Some(step) = trim.step(label, made, made.output(path)?) else { return Ok(None) };
    let result = engine.run(task, step).await?;
    match Trim::text(&result) {
        Ok(text) => {
            let mut made = made.clone();
            made.outputs.insert(path.to_owned(), text);
            made.trace.absorb(&result.trace);
            Ok(Some(made))
        }
        Err(RunsWhole(why)) => {
            note_whole(engine, &label.with(Trim::KIND, &label.arch), &why);
            Ok(None)
        }
    }
}

/// Where gcc runs for a C++ source.
#[async_trait]
pub trait CxxSource: Sync {
    /// Gives its text as `TrimmedCompile::TEXT`, with `more` flags. `None` if gcc refuses it.
    async fn preprocess(&self, task: &mut Task, engine: &Arc<Engine>, more: &[&str]) -> Result<Option<StepResult>>;

    /// Gives the result of `step`, which is the plan's compile. `None` if it fails, or prints what it would not for the source.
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

    /// The step has no source to quote.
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

async fn layout_of(
    task: &mut Task,
    engine: &Arc<Engine>,
    plan: &TrimmedCompile,
    source: &dyn CxxSource,
) -> Result<Layout> {
    let Some(made) = source.preprocess(task, engine, plan.as_written()).await? else { return Ok(Layout::UNKNOWN) };
    let (text, libraries) = (made.output(TrimmedCompile::TEXT)?, plan.trim.libraries.clone());
    engine.with_bytes(task, &text, move |text| Ok(read_layout(&text, &libraries))).await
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
    let mut layout = if plan.warns_of_layout { Some(layout_of(task, engine, plan, source).await?) } else { None };
    if layout.is_some_and(|layout| layout.may_warn) {
        return whole("gcc may warn of its indentation or of a macro");
    }
    let Some(preprocessed) = source.preprocess(task, engine, &[]).await?.filter(|made| made.log.is_empty()) else {
        return whole("the preprocessor printed a message");
    };
    let Some(made) = trimmed(task, engine, &plan.trim, &label, (&preprocessed, path)).await? else { return Ok(None) };
    let text = made.output(path)?;
    let asks = engine.with_bytes(task, &text, |text| Ok(asks_for_line(&text))).await?;
    if asks && layout.is_none() {
        layout = Some(layout_of(task, engine, plan, source).await?);
    }
    if asks && layout.is_some_and(|layout| layout.joins_lines) {
        return whole("it asks for line numbers, and has a line that is continued");
    }
    let known_by =
        if asks || plan.records_lines { text.file.digest } else { engine.with_bytes(task, &text, code).await? };
    let Some(mut result) = compile_text(task, engine, plan, source, plan.compile(gcc, text), known_by).await? else {
        return whole("gcc's messages for the trimmed text may not be those for the source");
    };
    result.trace.absorb(&made.trace);
    Ok(Some(result))
}

/// The first line names the source, which the object does too.
fn code(text: Vec<u8>) -> Result<Digest> {
    let first = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    Ok(Facts::default().add(String::from_utf8_lossy(first), Outline::of(&text).code).key())
}

async fn compile_text(
    task: &mut Task,
    engine: &Arc<Engine>,
    plan: &TrimmedCompile,
    source: &dyn CxxSource,
    step: Step,
    known_by: Digest,
) -> Result<Option<StepResult>> {
    let alias = Alias::new(&step, TrimmedCompile::TEXT, "its code", known_by)?;
    if let Some(result) = engine.recall(&alias, &step).await? {
        engine.history.note_reuse(&step.label, "the trimmed code is unchanged");
        return Ok(Some(result));
    }
    match source.compile(task, engine, plan, step).await? {
        // A message quotes the source, which the key does not cover.
        Some(result) if result.log.is_empty() => engine.remember(task, &alias, result).await.map(Some),
        other => Ok(other),
    }
}
