//! Runs the step that trims a text.

use std::sync::Arc;

use crate::base::{Result, ui};
use crate::compiler::text::RunsWhole;
use crate::exec::{Engine, Label, StepResult};
use crate::plan::Trim;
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
