//! Adds a planned nvcc call to the build's graph, a node for each step.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::log::merge_logs;
use crate::base::Result;
use crate::exec::{Artifact, Engine, Step, StepResult, Trace};
use crate::plan::{Arch, PhaseKind, PlannedStep, StepGraph, Wire};
use crate::schedule::{Node, Task};

/// How the phases that the host compiler runs reach the user's files.
#[async_trait]
pub trait Inputs: Send + Sync {
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult>;
}

/// What a whole nvcc call gave.
pub struct Compiled {
    pub output: Artifact,
    pub log: String,
    pub trace: Trace,
}

type PhaseNode = Node<Arc<StepResult>>;

/// A step's inputs: each by its path, with the node that makes it and that node's name for it.
#[derive(Clone)]
struct Wiring(Vec<(String, PhaseNode, String)>);

impl Wiring {
    fn new(inputs: &[(String, Wire)], nodes: &[PhaseNode]) -> Self {
        Self(inputs.iter().map(|(path, wire)| (path.clone(), nodes[wire.step].clone(), wire.output.clone())).collect())
    }

    async fn wait(&self, task: &mut Task) -> Result<Vec<(String, Artifact)>> {
        let nodes: Vec<PhaseNode> = self.0.iter().map(|(_, node, _)| node.clone()).collect();
        let results = task.wait_all(&nodes).await?;
        self.0
            .iter()
            .zip(results)
            .map(|((path, _, output), result)| Ok((path.clone(), result.output(output)?)))
            .collect()
    }
}

#[derive(Clone)]
struct Planned {
    arch: Option<Arch>,
    wiring: Wiring,
    node: PhaseNode,
}

/// `weight` is a guess at how long its heaviest phase takes. With no `inputs`, no phase reads the user's files.
pub async fn run_phases(
    task: &mut Task,
    engine: &Arc<Engine>,
    graph: StepGraph,
    weight: Duration,
    inputs: Option<Arc<dyn Inputs>>,
) -> Result<Compiled> {
    let (mut nodes, mut planned) = (Vec::<PhaseNode>::new(), Vec::<Planned>::new());
    for PlannedStep { kind, arch, mut step, inputs: wires, stand_ins } in graph.steps {
        let guess = if kind.is_heavy() { weight } else { weight / 4 };
        let cost = engine.last_duration(&step.label).unwrap_or(guess);
        let wiring = Wiring::new(&wires, &nodes);
        let stand_ins: Vec<Planned> = stand_ins.into_iter().map(|at| planned[at].clone()).collect();
        let (engine, inputs, own_wiring) = (engine.clone(), inputs.clone(), wiring.clone());
        let node = Node::new(cost, move |mut task| async move {
            let files = own_wiring.wait(&mut task).await?;
            for lower in &stand_ins {
                let theirs = lower.wiring.wait(&mut task).await?;
                if are_equal(&mut task, &engine, &theirs, &files).await? {
                    return share_ptx(&mut task, &engine, lower, arch).await.map(Arc::new);
                }
            }
            step.inputs.splice(..0, files);
            let result = match inputs {
                Some(inputs) if kind.runs_host_compiler() => inputs.run(&mut task, &engine, kind, step).await,
                _ => engine.run(&mut task, step).await,
            };
            result.map(Arc::new)
        });
        nodes.push(node.clone());
        planned.push(Planned { arch, wiring, node });
    }
    let results = task.wait_all(&nodes).await?;
    let mut trace = Trace::default();
    for result in &results {
        trace.absorb(&result.trace);
    }
    let output = results[graph.output.step].output(&graph.output.output)?;
    Ok(Compiled { output, log: merge_logs(results.iter().map(|result| result.log.as_str())), trace })
}

async fn are_equal(
    task: &mut Task,
    engine: &Engine,
    one: &[(String, Artifact)],
    other: &[(String, Artifact)],
) -> Result<bool> {
    for ((_, one), (_, other)) in one.iter().zip(other) {
        if !engine.are_equal(task, one, other).await? {
            return Ok(false);
        }
    }
    Ok(one.len() == other.len())
}

/// A lower architecture's outputs, with the PTX marked as this one's so that it can also be embedded.
async fn share_ptx(task: &mut Task, engine: &Engine, lower: &Planned, arch: Option<Arch>) -> Result<StepResult> {
    let target =
        |arch: Option<Arch>| format!("\n.target {}", arch.map(|one| one.capability().real()).unwrap_or_default());
    let (from, to) = (target(lower.arch), target(arch));
    let mut result = (*task.wait(&lower.node).await?).clone();
    for (_, ptx) in result.outputs.iter_mut().filter(|(path, _)| path.ends_with(".ptx")) {
        let mut bytes = fs_err::read(&*engine.materialize(task, ptx).await?.to_temp(&engine.store)?)?;
        let at = memchr::memmem::find(&bytes, from.as_bytes()).ok_or_else(|| failed!("the PTX names no target"))?;
        bytes.splice(at..at + from.len(), to.bytes());
        *ptx = Artifact::inline(bytes).derived_from(ptx);
    }
    Ok(result)
}
