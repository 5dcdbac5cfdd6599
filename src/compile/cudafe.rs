//! Spares `cudafe++` after an edit that lies inside device functions, whose bodies the host compile never sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Result, blocking};
use crate::compiler::text::{DeviceEdit, FrontEndText};
use crate::exec::{Alias, Artifact, Engine, Step, StepResult};
use crate::schedule::{Node, Task};
use crate::store::{FileRef, Provenance, Shelf};

/// Raise this when a stored `LastRun` would mean something else. It is part of the file's name.
const FORMAT: &str = "cudafe++ 1";

/// The last run of one command that printed nothing.
#[derive(Serialize, Deserialize)]
struct LastRun {
    text: FileRef,
    outputs: BTreeMap<String, FileRef>,
    provenance: Provenance,
}

impl LastRun {
    /// Whether it can stand for a run on `text`.
    async fn serves(
        &self,
        task: &mut Task,
        engine: &Engine,
        text: &Artifact,
        texts: &[Node<Arc<FrontEndText>>; 2],
    ) -> Result<bool> {
        if !self.outputs.values().chain([&self.text]).all(|file| engine.store.has_blob(file.digest)) {
            return Ok(false);
        }
        let Some((_, output)) = self.outputs.iter().find(|(path, _)| path.ends_with(".cpp")) else { return Ok(false) };
        let old = engine.with_bytes(task, &Artifact::stored(self.text, Arc::default()), Ok).await?;
        let output = engine.with_bytes(task, &Artifact::stored(*output, Arc::default()), Ok).await?;
        let edit = engine.with_bytes(task, text, move |new| Ok(DeviceEdit::new(&old, &output, &new))).await?;
        let Some(edit) = edit else { return Ok(false) };
        let texts = task.wait_all(texts).await?;
        blocking(move || Ok(edit.is_checked_with(&texts[0], &texts[1]))).await
    }
}

/// `path` is that of the step's preprocessed text. `texts` are that one and a device's.
pub async fn run(
    task: &mut Task,
    engine: &Arc<Engine>,
    (mut step, path): (Step, &str),
    texts: &[Node<Arc<FrontEndText>>; 2],
) -> Result<StepResult> {
    if let Some(result) = engine.cached_or_hold(&mut step).await? {
        return Ok(result);
    }
    let text = engine.materialize(task, step.input(path)?).await?;
    let key = Alias::new(&step, path, FORMAT, Digest::of("any text"))?.key();
    let note = engine.store.path(Shelf::Records, format!("{key}.last"));
    if let Some(last) = engine.store.load::<LastRun>(&note)?
        && last.provenance.signers.is_empty()
        && last.serves(task, engine, &text, texts).await?
    {
        engine.history.note_reuse(&step.label, "the edit lies within lines of device functions");
        let outputs =
            last.outputs.into_iter().map(|(path, file)| (path, Artifact::stored(file, Arc::default()))).collect();
        let result = StepResult { outputs, ..StepResult::default() };
        return Ok(result.resting_on(&Provenance { is_unconfirmed: true, ..step.inherited() }));
    }
    let result = engine.execute(task, step.with_input(path, text.clone())).await?;
    if result.log.is_empty() {
        let store = engine.store.clone();
        let outputs = result.outputs.iter().map(|(path, output)| (path.clone(), output.file)).collect();
        let provenance = result.trace.provenance.clone();
        blocking(move || {
            store.save(&note, &LastRun { text: store.put_file(&text.to_temp(&store)?)?, outputs, provenance })
        })
        .await?;
    }
    Ok(result)
}
