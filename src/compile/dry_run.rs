//! The dry runs of a locked nvcc. Each is a cached step, which all the sources with the same flags share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::{Digest, Result, guard};
use crate::compiler::nvcc::Script;
use crate::exec::{Engine, Step, StepResult, Trace};
use crate::schedule::{Node, Task};

pub struct DryRun {
    /// The parsed plan, or the line that was not understood.
    pub script: Result<Script, String>,
    /// nvcc's own warnings about the flags.
    pub log: String,
    pub trace: Trace,
}

/// A dry run's key, and the target if what its flags name depends on that.
type Key = (Digest, Option<String>);

#[derive(Default)]
pub struct DryRuns(Mutex<HashMap<Key, Node<Arc<DryRun>>>>);

fn without_plan(log: &str) -> String {
    log.lines().filter(|line| !line.starts_with("#$")).map(|line| format!("{line}\n")).collect()
}

impl DryRun {
    pub fn new(StepResult { log, trace, .. }: StepResult) -> Self {
        Self { script: Script::parse(&log), log: without_plan(&log), trace }
    }
}

impl DryRuns {
    pub async fn get(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Arc<DryRun>> {
        let (target, engine) = (step.label.target.clone(), engine.clone());
        let key = (step.facts()?.key(), step.reading.as_ref().map(|_| target.clone()));
        let ask = move |mut task: Task| async move {
            match engine.run(&mut task, step).await {
                Ok(result) => Ok(Arc::new(DryRun::new(result))),
                Err(error) => match without_plan(error.output()) {
                    said if said.is_empty() => Err(error),
                    said => Err(invalid!("nvcc refuses the flags of target `{target}`").with_output(said)),
                },
            }
        };
        let node = guard(&self.0).entry(key).or_insert_with(|| Node::new(Duration::ZERO, ask)).clone();
        task.wait(&node).await
    }
}
