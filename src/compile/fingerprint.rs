//! Tells from `cicc`'s front end alone whether two texts would give the same PTX.
//!
//! Neither of the front end's outputs is enough. The device file omits attributes such as `__maxnreg__`, and the IR
//! omits `__restrict__` on local pointers.

use std::sync::Arc;

use super::log::diagnostics;
use crate::base::Result;
use crate::code::{DeviceFile, Outline, Reached, flatten, ptx};
use crate::exec::{Artifact, Engine, Step, StepResult};
use crate::plan::Cicc;
use crate::schedule::{Node, Task};
use crate::store::Provenance;

/// One `cicc` command, to be tried on several texts.
#[derive(Clone)]
pub struct FrontEnd {
    pub engine: Arc<Engine>,
    pub cicc: Arc<Cicc>,
    pub step: Step,
}

/// A preprocessed source.
#[derive(Clone)]
pub struct Text {
    pub file: Artifact,
    pub outline: Outline,
}

impl Text {
    pub async fn read(task: &mut Task, engine: &Engine, file: &Artifact) -> Result<Self> {
        let file = engine.materialize(task, file).await?;
        let outline = engine.with_bytes(task, &file, |text| Ok(Outline::of(&text))).await?;
        Ok(Self { file, outline })
    }
}

/// The front end numbers its messages, and the optimiser does not.
pub fn is_from_optimiser(diagnostic: &str) -> bool {
    let first = diagnostic.lines().next().unwrap_or_default();
    let is_numbered = first.split(" #").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    !is_numbered && !first.starts_with("Remark: ")
}

impl FrontEnd {
    /// `None` if it refuses the text. A full run then says why.
    pub async fn run(&self, task: &mut Task, text: &Artifact) -> Result<Option<StepResult>> {
        self.engine.try_run(task, self.cicc.front_end(&self.step.with_input(&self.cicc.text, text.clone()))).await
    }

    /// The first half of a fingerprint, from a run of the front end or of all of `cicc`.
    pub async fn reached(&self, task: &mut Task, ran: &StepResult) -> Result<Reached> {
        let file = ran.output(&self.cicc.device_file)?;
        self.engine.with_bytes(task, &file, |text| Ok(DeviceFile::parse(&text).reached())).await
    }

    /// The second half. The IR holds each kernel's line and column, so texts that are laid out differently are flattened.
    pub async fn have_equal_ir(&self, task: &mut Task, one: &Text, other: &Text) -> Result<bool> {
        let needs_flattening = one.outline.layout != other.outline.layout;
        if one.outline.code == other.outline.code && !(needs_flattening && one.outline.may_ask_for_position) {
            return Ok(true);
        }
        let nodes = [one, other].map(|text| {
            let (front_end, file) = (self.clone(), text.file.clone());
            let cost = self.engine.last_duration(&self.step.label.with("front-end", &self.step.label.arch));
            Node::new(cost.unwrap_or_default(), move |task| front_end.ir(task, file, needs_flattening))
        });
        match task.wait_all(&nodes).await?.as_slice() {
            [Some(one), Some(other)] => self.engine.are_equal(task, one, other).await,
            _ => Ok(false),
        }
    }

    async fn ir(self, mut task: Task, text: Artifact, needs_flattening: bool) -> Result<Option<Artifact>> {
        let Self { engine, cicc, step } = &self;
        let ran = if needs_flattening {
            let flat = engine.rewritten(&mut task, &text, |text| Ok(Some(flatten(&text)))).await?;
            engine.try_run(&mut task, cicc.only_ir(&step.with_input(&cicc.text, flat.unwrap_or(text)))).await?
        } else {
            self.run(&mut task, &text).await?
        };
        ran.map(|ran| ran.output(Cicc::IR)).transpose()
    }

    /// What keeps a full run's PTX from standing for another text's.
    pub async fn obstacle(&self, task: &mut Task, full: &StepResult) -> Result<Option<&'static str>> {
        let (Some(path), Some(release)) = (&self.cicc.ptx, self.cicc.fingerprinted.clone()) else {
            return Ok(Some("it makes no plain PTX"));
        };
        if diagnostics(&full.log).iter().any(|text| is_from_optimiser(text)) {
            return Ok(Some("the optimiser printed a message, whose line only a full run can tell"));
        }
        let check = move |bytes: Vec<u8>| {
            Ok(match (ptx::is_from(&bytes, &release), ptx::is_free_of_positions(&bytes)) {
                (false, _) => Some("cicc is from another release than nvcc"),
                (_, false) => Some("its PTX holds positions in the source"),
                _ => None,
            })
        };
        self.engine.with_bytes(task, &full.output(path)?, check).await
    }

    /// What a full run would give: today's messages and stub, with `ptx` from a text of the same fingerprint.
    pub fn as_full_run(&self, mut front: StepResult, ptx: Artifact, origin: &Provenance) -> StepResult {
        front.outputs.retain(|path, _| Some(path) == self.cicc.stub.as_ref());
        front.outputs.extend(self.cicc.ptx.clone().map(|path| (path, ptx)));
        front.resting_on(&Provenance { is_unconfirmed: true, ..origin.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_optimisers_messages_are_told_from_the_front_ends() {
        assert!(is_from_optimiser("warning: k.cu(107): Warning: Cannot do atomic on local memory"));
        assert!(!is_from_optimiser(
            "k.cu(8): warning #177-D: variable \"un\" was declared but never referenced\n  int un;"
        ));
        assert!(!is_from_optimiser("Remark: The warnings can be suppressed with \"-diag-suppress <warning-number>\""));
    }
}
