//! `cicc`'s front end, which gives the messages, the stub and the device file, and from that the kernels' keys.

use std::sync::Arc;

use super::super::log::diagnostics;
use crate::base::Result;
use crate::compiler::text::{KernelDefinition, Outline, Survey, Unshown, kernel_definitions, ptx};
use crate::exec::{Artifact, Engine, Step, StepResult};
use crate::plan::Cicc;
use crate::schedule::Task;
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

/// A text in memory, with what takes a pass over all its tokens to find.
pub struct Studied {
    pub bytes: Vec<u8>,
    pub definitions: Vec<KernelDefinition>,
    pub unshown: Unshown,
}

impl Studied {
    pub async fn read(task: &mut Task, engine: &Engine, text: &Text) -> Result<Arc<Self>> {
        let outline = text.outline;
        let study = move |bytes: Vec<u8>| {
            Ok(Arc::new(Self {
                definitions: kernel_definitions(&bytes),
                unshown: Unshown::of(&bytes, &outline),
                bytes,
            }))
        };
        engine.with_bytes(task, &text.file, study).await
    }

    pub async fn survey(
        self: &Arc<Self>,
        task: &mut Task,
        engine: &Engine,
        device_file: &Artifact,
    ) -> Result<Arc<Survey>> {
        let text = self.clone();
        engine.with_bytes(task, device_file, move |file| Ok(Arc::new(Survey::new(&file, &text.unshown)))).await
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

    /// It is the only input besides the text.
    pub async fn module_id(&self, task: &mut Task) -> Result<String> {
        let Some((_, file)) = self.step.inputs.iter().find(|(path, _)| *path != self.cicc.text) else {
            return Ok(String::new());
        };
        self.engine.with_bytes(task, file, |id| Ok(String::from_utf8(id)?)).await
    }

    /// What keeps a run's PTX from standing for another text's.
    pub async fn obstacle(&self, task: &mut Task, full: &StepResult) -> Result<Option<&'static str>> {
        let (Some(path), Some(release)) = (&self.cicc.ptx, self.cicc.fingerprinted.clone()) else {
            return Ok(Some("it makes no plain PTX"));
        };
        if diagnostics(&full.log).iter().any(|text| is_from_optimiser(text)) {
            return Ok(Some("the optimiser printed a message, whose line only a whole run can tell"));
        }
        let records_lines = self.cicc.records_lines;
        let check = move |bytes: Vec<u8>| {
            Ok(match (ptx::is_from(&bytes, &release), ptx::is_free_of_positions(&bytes, records_lines)) {
                (false, _) => Some("cicc is from another release than nvcc"),
                (_, false) => Some("its PTX holds positions in the source"),
                _ => None,
            })
        };
        self.engine.with_bytes(task, &full.output(path)?, check).await
    }

    /// What a whole run would give: today's messages and stub, with `ptx` from elsewhere.
    pub fn as_whole_run(&self, mut front: StepResult, ptx: Artifact, origin: &Provenance) -> StepResult {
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
