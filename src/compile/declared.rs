//! The inputs of a manifest's target: its steps get private copies of what they include, and record what they read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;

use super::inputs::Inputs;
use crate::base::Result;
use crate::compiler::nvcc::PhaseKind;
use crate::exec::{Engine, Step, StepResult};
use crate::plan::CompileRequest;
use crate::schedule::Task;

pub struct Declared {
    request: Arc<CompileRequest>,
    /// The host compile comes after the preprocessing that it depends on, so it sees this.
    has_incbin: AtomicBool,
}

impl Declared {
    pub fn new(request: Arc<CompileRequest>) -> Self {
        Self { request, has_incbin: AtomicBool::new(false) }
    }

    pub fn attach(&self, kind: PhaseKind, step: Step) -> Step {
        match kind {
            PhaseKind::Preprocess => self.request.reading_source(step),
            PhaseKind::Host => self.request.reading_for_host_phase(step, self.has_incbin.load(SeqCst)),
            _ => step,
        }
    }

    pub fn note(&self, result: &StepResult) {
        self.has_incbin.fetch_or(result.trace.reads.has_incbin, SeqCst);
    }
}

#[async_trait]
impl Inputs for Declared {
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        let result = engine.run(task, self.attach(kind, step)).await?;
        self.note(&result);
        Ok(result)
    }

    async fn preprocess_host(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Option<StepResult>> {
        engine.try_run(task, self.request.reading_for_host_preprocessor(step)).await
    }
}
