//! `share-ptx`: an architecture takes a lower one's PTX if their device code is the same.
//!
//! Whether it does follows from the two texts alone, so that the result does not depend on what was built before.

use super::fingerprint::{FrontEnd, Text};
use crate::base::Result;
use crate::code::ptx;
use crate::cuda::Capability;
use crate::exec::{Artifact, Engine, StepResult};
use crate::schedule::{Node, Task};

/// The front end's result for `text`, if under `lower`'s command it has the fingerprint of `lower`'s own text.
pub async fn match_fingerprints(task: &mut Task, lower: &FrontEnd, text: &Artifact) -> Result<Option<StepResult>> {
    let FrontEnd { engine, cicc, step } = lower;
    let (theirs, ours) =
        (Text::read(task, engine, step.input(&cicc.text)?).await?, Text::read(task, engine, text).await?);
    if theirs.outline.asks_for_position || ours.outline.asks_for_position {
        return Ok(None);
    }
    let nodes = [&theirs, &ours].map(|text| {
        let (lower, file) = (lower.clone(), text.file.clone());
        Node::new(Default::default(), move |mut task| async move {
            let Some(front) = lower.run(&mut task, &file).await? else { return Ok(None) };
            Ok(Some((lower.reached(&mut task, &front).await?.digest, front)))
        })
    });
    match task.wait_all(&nodes).await?.as_slice() {
        [Some((one, _)), Some((other, front))] if one == other => {
            Ok(lower.have_equal_ir(task, &theirs, &ours).await?.then(|| front.clone()))
        }
        _ => Ok(None),
    }
}

/// Marks a result's PTX as another architecture's, so that it can also be embedded.
pub async fn retarget(
    task: &mut Task,
    engine: &Engine,
    mut result: StepResult,
    from: Capability,
    to: Capability,
) -> Result<StepResult> {
    for (_, file) in result.outputs.iter_mut().filter(|(path, _)| path.ends_with(".ptx")) {
        if let Some(marked) =
            engine.rewritten(task, file, move |bytes| ptx::retarget(bytes, from, to).map(Some)).await?
        {
            *file = marked;
        }
    }
    Ok(result)
}
