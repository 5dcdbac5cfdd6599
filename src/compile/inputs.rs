//! How the phases reach the user's files.

use std::sync::Arc;

use async_trait::async_trait;

use crate::base::Result;
use crate::compiler::nvcc::PhaseKind;
use crate::exec::{Engine, Step, StepResult};
use crate::schedule::Task;

#[async_trait]
pub trait Inputs: Send + Sync {
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult>;

    /// With line information, `ptxas` records the time and the size of each source that it can find. This makes them count.
    async fn with_source_times(&self, _: &mut Task, _: &Engine, ptxas: Step) -> Result<Step> {
        Ok(ptxas)
    }

    /// Runs the preprocessor of the host compile. `None` if gcc cannot go on from its output alone.
    async fn preprocess_host(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Option<StepResult>>;
}
