//! Adds a plan to the build's graph, a node for each step.

use std::sync::Arc;
use std::time::Duration;

use super::cicc::{CiccForecast, FrontEnd};
use super::site::Site;
use super::{cudafe, host, ptxas, trim};
use crate::base::Result;
use crate::compiler::PhaseKind;
use crate::compiler::nvcc::Wire;
use crate::compiler::text::FrontEndText;
use crate::exec::{Artifact, Engine, Shortcuts, Step, StepResult};
use crate::plan::{Cicc, HostParts, PlannedStep, Ptxas, Role, Trim};
use crate::schedule::{Node, Task};

#[derive(Clone, Default)]
pub(super) struct PhaseResult {
    pub result: StepResult,
    pub kernels: Vec<String>,
    /// With `share-ptx`, its PTX was made for a lower architecture.
    pub is_shared: bool,
    /// It did all its work, but in parts.
    pub is_done_in_parts: bool,
}

impl From<StepResult> for PhaseResult {
    fn from(result: StepResult) -> Self {
        Self { result, ..Self::default() }
    }
}

impl From<(StepResult, bool)> for PhaseResult {
    fn from((result, is_done_in_parts): (StepResult, bool)) -> Self {
        Self { result, is_done_in_parts, ..Self::default() }
    }
}

pub(super) type PhaseNode = Node<Arc<PhaseResult>>;

/// A planned step, with the phases before it.
pub(super) struct Phase {
    pub planned: PlannedStep,
    pub earlier: Vec<Added>,
    pub engine: Arc<Engine>,
    site: Option<Arc<dyn Site>>,
    weight: Duration,
}

/// A phase in the graph.
#[derive(Clone)]
pub(super) struct Added {
    pub phase: Arc<Phase>,
    pub node: PhaseNode,
    /// The same, before its output is trimmed or guarded.
    pub whole: PhaseNode,
    /// For a `cicc` that stands alone. The host compile need not wait for its optimiser.
    forecast: Option<Node<Arc<CiccForecast>>>,
}

impl Added {
    fn may_trim(&self) -> bool {
        matches!(self.phase.planned.role, Role::Preprocess(_))
    }

    /// Reads what a preprocessor gives its front end.
    fn text(&self) -> Node<Arc<FrontEndText>> {
        let Self { phase, node, .. } = self.clone();
        Node::new(Duration::ZERO, async move |mut task| {
            let (Phase { engine, planned, .. }, made) = (&*phase, task.wait(&node).await?);
            let text = engine.with_bytes(&mut task, &made.result.output(&planned.step.outputs[0].0)?, Ok).await?;
            let (Role::Preprocess(trim), true) = (&planned.role, task.trial.has_begun()) else {
                return Ok(Arc::new(FrontEndText { text, trimmed: None }));
            };
            let libraries = engine.with_bytes(&mut task, &trim.libraries_of(&made.result), Ok).await?;
            Ok(Arc::new(FrontEndText { text, trimmed: Some(Trim::read(&libraries)) }))
        })
    }
}

/// Gives each step its node. Those of `first` that preprocess stand for this run's, and their texts stay whole.
pub(super) fn add_all(
    engine: &Arc<Engine>,
    steps: Vec<PlannedStep>,
    weight: Duration,
    site: &Option<Arc<dyn Site>>,
    first: &[Added],
) -> Vec<Added> {
    let mut phases = Vec::new();
    for (at, planned) in steps.into_iter().enumerate() {
        phases.push(match first.get(at).filter(|_| planned.kind == PhaseKind::Preprocess) {
            Some(added) => Added { node: added.whole.clone(), ..added.clone() },
            None => {
                let (earlier, engine, site) = (phases.clone(), engine.clone(), site.clone());
                Arc::new(Phase { planned, earlier, engine, site, weight }).add()
            }
        });
    }
    phases
}

impl Phase {
    fn cost(&self) -> Duration {
        let guess = if self.planned.kind.is_heavy() { self.weight } else { self.weight / 4 };
        self.engine.last_duration(&self.planned.step.label).unwrap_or(guess)
    }

    fn add(self: Arc<Self>) -> Added {
        let forecast = match &self.planned.role {
            Role::Cicc(cicc) if cicc.kernels.is_empty() && self.planned.stand_ins.is_empty() => {
                let (phase, cicc) = (self.clone(), cicc.clone());
                Some(Node::new(Duration::ZERO, |mut task| async move {
                    let front_end = phase.front_end(&mut task, &cicc).await?;
                    let cudafe = phase
                        .earlier
                        .iter()
                        .find(|one| one.phase.planned.kind == PhaseKind::Cudafe)
                        .map(|one| one.node.any());
                    CiccForecast::of(&mut task, &front_end, cudafe, phase.cost()).await.map(Arc::new)
                }))
            }
            _ => None,
        };
        let (phase, own) = (self.clone(), forecast.clone());
        let whole = Node::new(self.cost(), |task| phase.run(task, own));
        let node = match &self.planned.role {
            Role::Preprocess(trim) => {
                let (phase, trim, whole) = (self.clone(), trim.clone(), whole.clone());
                Node::new(Duration::ZERO, async move |mut task| phase.trim(&mut task, &trim, &whole).await)
            }
            _ if self.planned.kind == PhaseKind::Cudafe && self.earlier.iter().any(Added::may_trim) => {
                let (phase, whole) = (self.clone(), whole.clone());
                Node::new(Duration::ZERO, async move |mut task| phase.guard(&mut task, &whole).await)
            }
            _ => whole.clone(),
        };
        Added { node, whole, phase: self, forecast }
    }

    async fn trim(&self, task: &mut Task, trim: &Trim, whole: &PhaseNode) -> Result<Arc<PhaseResult>> {
        let (whole, step) = (task.wait(whole).await?, &self.planned.step);
        let trimmed = trim::trimmed(task, &self.engine, trim, &step.label, (&whole.result, &step.outputs[0].0)).await?;
        Ok(trimmed.inspect(|_| task.trial.begin()).map_or(whole, |result| Arc::new(result.into())))
    }

    async fn guard(&self, task: &mut Task, cudafe: &PhaseNode) -> Result<Arc<PhaseResult>> {
        let texts = self.earlier.iter().filter(|one| one.may_trim()).map(|one| one.node.clone());
        let unguarded = task.wait_all(&Vec::from_iter([cudafe.clone()].into_iter().chain(texts))).await?.swap_remove(0);
        let step = Trim::guard(&self.planned.step.label, &unguarded.result).filter(|_| task.trial.has_begun());
        let Some(step) = step else { return Ok(unguarded) };
        let (mut result, guarded) = (unguarded.result.clone(), self.engine.run(task, step).await?);
        result.outputs.extend(guarded.outputs);
        result.trace.absorb(&guarded.trace);
        Ok(Arc::new(result.into()))
    }

    async fn run(
        self: Arc<Self>,
        mut task: Task,
        forecast: Option<Node<Arc<CiccForecast>>>,
    ) -> Result<Arc<PhaseResult>> {
        let (task, role) = (&mut task, &self.planned.role);
        let result = match (role, forecast) {
            (Role::Cicc(cicc), Some(forecast)) => {
                let (forecast, front_end) = (task.wait(&forecast).await?, self.front_end(task, cicc).await?);
                Box::pin(forecast.settle(task, &front_end)).await?.into()
            }
            (Role::Cicc(cicc), None) => Box::pin(self.run_or_share(task, cicc)).await?,
            (Role::Host(parts), _) => match Box::pin(self.run_host_in_parts(task, parts)).await? {
                Some(result) => result.into(),
                None => self.run_plain(task).await?.into(),
            },
            (Role::Ptxas(ptxas), _) => Box::pin(self.run_ptxas(task, ptxas)).await?,
            (Role::Cudafe(text), _) => Box::pin(self.run_cudafe(task, text)).await?.into(),
            (Role::Plain | Role::Preprocess(_), _) => self.run_plain(task).await?.into(),
        };
        if !matches!(role, Role::Cicc(cicc) if !cicc.kernels.is_empty()) {
            self.engine.history.note_reuse(&self.planned.step.label, "its command and its inputs are unchanged");
        }
        Ok(Arc::new(result))
    }

    /// Its step, once the phases that make its inputs have ended. The inputs at the paths in `except` are left out.
    pub async fn step(&self, task: &mut Task, except: &[&str]) -> Result<Step> {
        let wires: Vec<_> = self.planned.inputs.iter().filter(|(path, _)| !except.contains(&path.as_str())).collect();
        let nodes: Vec<PhaseNode> = wires.iter().map(|(_, wire)| self.earlier[wire.step].node.clone()).collect();
        let mut files = Vec::new();
        for ((path, wire), made) in wires.into_iter().zip(task.wait_all(&nodes).await?) {
            files.push((path.clone(), made.result.output(&wire.output)?));
        }
        let mut step = self.planned.step.clone();
        step.inputs.splice(..0, files);
        match &self.site {
            Some(site) if self.planned.kind == PhaseKind::Ptxas && self.planned.kind.records_lines(&step.argv) => {
                site.with_source_times(task, &self.engine, step).await
            }
            _ => Ok(step),
        }
    }

    pub async fn front_end(&self, task: &mut Task, cicc: &Arc<Cicc>) -> Result<FrontEnd> {
        Ok(FrontEnd { engine: self.engine.clone(), cicc: cicc.clone(), step: self.step(task, &[]).await? })
    }

    /// `text` is the path of its preprocessed source.
    async fn run_cudafe(&self, task: &mut Task, text: &str) -> Result<StepResult> {
        let Engine { options, records, .. } = &*self.engine;
        let preprocessor = |is_for_device: bool| {
            let mut all = self.earlier.iter().filter(|one| one.phase.planned.kind == PhaseKind::Preprocess);
            all.find(|one| one.phase.planned.arch.is_some() == is_for_device).map(Added::text)
        };
        let may_spare = options.shortcuts != Shortcuts::Never && !records.caches.takes_pushes();
        let Some((host, device)) = preprocessor(false).zip(preprocessor(true)).filter(|_| may_spare) else {
            return self.run_plain(task).await;
        };
        let step = self.step(task, &[]).await?;
        cudafe::run(task, &self.engine, (step, text), &[host, device]).await
    }

    async fn run_ptxas(&self, task: &mut Task, ptxas: &Arc<Ptxas>) -> Result<PhaseResult> {
        let step = self.step(task, &[]).await?;
        match ptxas::run(task, &self.engine, ptxas, step.clone()).await? {
            Some(joined) => Ok(joined.into()),
            None => Ok(self.run_step(task, step).await?.into()),
        }
    }

    async fn run_plain(&self, task: &mut Task) -> Result<StepResult> {
        let step = self.step(task, &[]).await?;
        self.run_step(task, step).await
    }

    async fn run_step(&self, task: &mut Task, step: Step) -> Result<StepResult> {
        match &self.site {
            Some(site) => site.run(task, &self.engine, self.planned.kind, step).await,
            None => self.engine.run(task, step).await,
        }
    }

    /// With a cluster, this would only move the large files between the steps to this machine and back.
    async fn run_host_in_parts(&self, task: &mut Task, parts: &HostParts) -> Result<Option<StepResult>> {
        let (Some(site), None) = (&self.site, &self.engine.cluster) else { return Ok(None) };
        let (stub_path, wire) = &parts.stub;
        let stub = self.early_stub(task, wire).await?;
        let step = self.step(task, &[&parts.fatbin_source, stub_path]).await?.with_input(stub_path, stub.clone());
        let Some(assembly) = host::compile(task, &self.engine, &**site, parts, &step).await? else { return Ok(None) };
        task.set_cost(Duration::ZERO);
        let fatbinary = task.wait(&self.earlier[parts.fatbin.step].node).await?;
        if self.step(task, &[]).await?.input(stub_path)?.file.digest != stub.file.digest {
            return Ok(None);
        }
        assembly.assemble(task, &self.engine, parts, &fatbinary.result).await
    }

    /// The stub, from a front end if one has run.
    async fn early_stub(&self, task: &mut Task, wire: &Wire) -> Result<Artifact> {
        let (cicc, mut made) = (&self.earlier[wire.step], None);
        if let Some(forecast) = &cicc.forecast {
            made = task.wait(forecast).await?.early(task).await?;
        }
        let made = match made {
            Some(made) => made,
            None => task.wait(&cicc.node).await?.result.clone(),
        };
        // What is left of the device code is little or can be cut up, and the host compile cannot.
        task.set_cost(self.cost() + self.weight * 3);
        made.output(&wire.output)
    }
}
