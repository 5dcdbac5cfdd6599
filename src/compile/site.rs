//! Where a compile's programs and files are: in a locked toolchain and a sandbox, or where the caller has them.

use std::sync::Arc;

use async_trait::async_trait;

use crate::base::Result;
use crate::compiler::PhaseKind;
use crate::exec::{Artifact, CacheQuery, Engine, Outputs, Step, StepResult, Trace, TracedRecord};
use crate::plan::StepGraph;
use crate::schedule::Task;

/// What all the steps of a plan gave.
pub struct Compiled {
    pub output: Artifact,
    /// What flags made its last step write besides.
    pub other_files: Outputs,
    pub log: String,
    pub trace: Trace,
    /// With `--kernels`, the names of all its kernels.
    pub kernels: std::collections::BTreeSet<String>,
    /// Whether any costly phase was spared some of its work.
    pub has_reused: bool,
}

/// One source, once its compiler has been asked what it would run.
#[async_trait]
pub trait Site: Send + Sync {
    fn query(&self) -> Result<CacheQuery<'_>>;

    fn plan(&self) -> Result<StepGraph>;

    /// Runs a step, with the user's files if it reads them.
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult>;

    /// With line information, `ptxas` records the time and the size of each source that it can find. This makes them count.
    async fn with_source_times(&self, _: &mut Task, _: &Engine, ptxas: Step) -> Result<Step> {
        Ok(ptxas)
    }

    /// Runs the preprocessor of a CUDA source's host compile. `None` if gcc cannot go on from its output alone.
    async fn preprocess_host(&self, _: &mut Task, _: &Arc<Engine>, _: Step) -> Result<Option<StepResult>> {
        Ok(None)
    }

    /// Takes the result, and gives its record. The inner error says why a good result can have none.
    async fn record(&self, task: &mut Task, engine: &Engine, compiled: Compiled) -> Result<Result<TracedRecord>>;
}
