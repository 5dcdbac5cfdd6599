//! `share-ptx`: an architecture takes a lower one's PTX if their device code is the same.
//!
//! Whether it does follows from the two texts alone, so that the result does not depend on what was built before.

use std::sync::Arc;

use super::cicc::{CiccForecast, FrontEnd, Studied, Text};
use super::kernels;
use super::phases::{Added, Phase, PhaseNode, PhaseResult};
use crate::base::Result;
use crate::compiler::text::ptx;
use crate::cuda::Capability;
use crate::exec::{Artifact, Engine, Shortcuts, Step, StepResult};
use crate::plan::{Cicc, Role};
use crate::schedule::{Node, Task};

impl Phase {
    pub async fn run_or_share(&self, task: &mut Task, cicc: &Arc<Cicc>) -> Result<PhaseResult> {
        let own = self.front_end(task, cicc).await?;
        let text = own.step.input(&cicc.text)?;
        let mut lowers = Vec::new();
        for Added { phase, node, .. } in self.planned.stand_ins.iter().map(|at| &self.earlier[*at]) {
            let Role::Cicc(theirs) = &phase.planned.role else { continue };
            let step = phase.step(task, &[]).await?;
            if self.engine.are_equal(task, step.input(&theirs.text)?, text).await? {
                let result = (*task.wait(node).await?).clone();
                return self.shared(task, phase, result, "the preprocessed text is the same").await;
            }
            let step = Step { label: own.step.label.clone(), ..step };
            lowers.push((phase, node, FrontEnd { engine: self.engine.clone(), cicc: theirs.clone(), step }));
        }
        for (phase, node, lower) in lowers.into_iter().filter(|_| cicc.fingerprinted.is_some() && !cicc.records_lines) {
            if let Some(result) = self.share_by_fingerprint(task, &lower, node, text).await? {
                return self.shared(task, phase, result, "the fingerprint is the same").await;
            }
        }
        cicc_alone(task, &own).await
    }

    /// What the lower architecture's command makes of `text`, if that has the fingerprint of its own text.
    async fn share_by_fingerprint(
        &self,
        task: &mut Task,
        lower: &FrontEnd,
        node: &PhaseNode,
        text: &Artifact,
    ) -> Result<Option<PhaseResult>> {
        let Some(front) = match_fingerprints(task, lower, text).await? else { return Ok(None) };
        let theirs = task.wait(node).await?;
        let (Some(ptx), false) = (&lower.cicc.ptx, theirs.is_shared) else { return Ok(None) };
        if self.engine.options.shortcuts != Shortcuts::Never
            && lower.cicc.kernels.is_empty()
            && lower.obstacle(task, &theirs.result).await?.is_none()
        {
            let result = lower.as_whole_run(front, theirs.result.output(ptx)?, &theirs.result.trace.provenance);
            return Ok(Some(result.into()));
        }
        let step = lower.step.with_input(&lower.cicc.text, text.clone());
        cicc_alone(task, &FrontEnd { step, ..lower.clone() }).await.map(Some)
    }

    async fn shared(&self, task: &mut Task, lower: &Self, made: PhaseResult, ground: &str) -> Result<PhaseResult> {
        let (Some(from), Some(to)) = (lower.planned.arch, self.planned.arch) else {
            return Err(failed!("{} has no architecture", self.planned.step.label));
        };
        self.engine.history.note_reuse(&self.planned.step.label, &format!("it shares the PTX of {from}, as {ground}"));
        let result = retarget(task, &self.engine, made.result, from.capability(), to.capability()).await?;
        Ok(PhaseResult { result, kernels: made.kernels, is_shared: true, is_done_in_parts: false })
    }
}

async fn cicc_alone(task: &mut Task, front_end: &FrontEnd) -> Result<PhaseResult> {
    if front_end.cicc.kernels.is_empty() {
        let cost = front_end.engine.last_duration(&front_end.step.label).unwrap_or_default();
        return CiccForecast::of(task, front_end, None, cost)
            .await?
            .settle(task, front_end)
            .await
            .map(PhaseResult::from);
    }
    let (result, kernels) = kernels::run_trimmed(task, front_end).await?;
    Ok(PhaseResult { result, kernels, ..PhaseResult::default() })
}

/// The front end's result for `text`, if under `lower`'s command it has the fingerprint of `lower`'s own text.
async fn match_fingerprints(task: &mut Task, lower: &FrontEnd, text: &Artifact) -> Result<Option<StepResult>> {
    let FrontEnd { engine, cicc, step } = lower;
    let (theirs, ours) =
        (Text::read(task, engine, step.input(&cicc.text)?).await?, Text::read(task, engine, text).await?);
    let nodes = [theirs, ours].map(|text| {
        let lower = lower.clone();
        Node::new(Default::default(), move |mut task| async move {
            let Some(front) = lower.run(&mut task, &text.file).await? else { return Ok(None) };
            let (studied, file) =
                (Studied::read(&mut task, &lower.engine, &text).await?, front.output(&lower.cicc.device_file)?);
            Ok(Some((studied.survey(&mut task, &lower.engine, &file).await?.digest, front)))
        })
    });
    match task.wait_all(&nodes).await?.as_slice() {
        [Some((one, _)), Some((other, front))] if one == other => Ok(Some(front.clone())),
        _ => Ok(None),
    }
}

/// Marks a result's PTX as another architecture's, so that it can also be embedded.
async fn retarget(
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
