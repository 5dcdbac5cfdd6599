//! Runs `ptxas` only for the kernels whose machine code the store lacks, on all the cores that are free, and joins the cubins.

mod index;
mod made;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::index::{Index, KernelKey};
use self::made::{KernelCode, Made};
use super::spread::{Settled, loads, spread, tally};
use crate::base::{Facts, Result, blocking, files};
use crate::compiler::text::cubin::NEEDS_UNKNOWN;
use crate::compiler::text::ptx::Cut;
use crate::compiler::text::{InParts, RunsWhole};
use crate::exec::{Alias, Artifact, Engine, Step, StepResult};
use crate::plan::Ptxas;
use crate::schedule::{Node, Task};
use crate::store::Shelf;

/// In bytes of PTX, of which `ptxas` takes about a million in a second. A smaller file is compiled before it could be cut.
const SMALLEST_FILE: u64 = 48 << 10;
/// Starting on a part costs a twentieth of this.
const LIGHTEST_PART: u64 = 400 << 10;
/// A cluster's PTX must be downloaded to be cut, and each part sent back.
const LIGHTEST_FOR_A_CLUSTER: u64 = 1 << 20;

const REFUSED: &str = "ptxas refuses one of its parts";

struct ByKernel {
    engine: Arc<Engine>,
    ptxas: Arc<Ptxas>,
    whole: Step,
    ptx: Artifact,
    cut: Arc<Cut>,
    keys: Vec<KernelKey>,
    index: Index,
    /// Says why this source's last cubin could not be joined.
    note: PathBuf,
}

/// `None` if the step should simply run.
pub async fn run(task: &mut Task, engine: &Arc<Engine>, ptxas: &Arc<Ptxas>, mut step: Step) -> Result<Option<Settled>> {
    let smallest = if engine.cluster.is_some() { 2 * LIGHTEST_FOR_A_CLUSTER } else { SMALLEST_FILE };
    if engine.options.check || step.input(&ptxas.ptx)?.file.size < smallest {
        return Ok(None);
    }
    if let Some(flag) = &ptxas.unknown_flag {
        engine.history.remark(&step.label, &format!("it runs whole, as ptxas gets `{flag}`"));
        return Ok(None);
    }
    if step.input(&ptxas.ptx)?.is_remote() {
        step = step.with_input(&ptxas.ptx, engine.materialize(task, step.input(&ptxas.ptx)?).await?);
    }
    if let Some(result) = engine.cached(&step).await? {
        return Ok(Some((result, false)));
    }
    match ByKernel::new(task, engine, ptxas, &step).await? {
        Ok(by_kernel) => Arc::new(by_kernel).run(task).await.map(Some),
        Err(RunsWhole(why)) => {
            engine.history.remark(&step.label, &format!("it runs whole, as {why}"));
            Ok(Some((engine.execute(task, step).await?, false)))
        }
    }
}

impl ByKernel {
    async fn new(task: &mut Task, engine: &Arc<Engine>, ptxas: &Arc<Ptxas>, step: &Step) -> Result<InParts<Self>> {
        let said = engine.try_run(task, ptxas.version(step)).await?.unwrap_or_default().log;
        if !ptxas.tested.iter().any(|release| said.contains(&format!(", V{release}\n"))) {
            return Ok(Err("lock/ptxas.toml does not list this release".into()));
        }
        let ptx = step.input(&ptxas.ptx)?.clone();
        let cut = match engine.with_bytes(task, &ptx, |bytes| Ok(Cut::new(&bytes))).await? {
            Ok(cut) => Arc::new(cut),
            Err(why) => return Ok(Err(why)),
        };
        let command = Step { inputs: Vec::new(), ..ptxas.part(step, "", Artifact::inline("")) }.facts()?.key();
        let source =
            Facts::default().add("command", command).words("source", [&step.label.target, &step.label.source]).key();
        Ok(Ok(Self {
            keys: cut.kernels.iter().map(|kernel| kernel.key).collect(),
            index: Index::new(engine.store.clone(), command),
            note: engine.store.path(Shelf::Records, format!("{source}.whole-1")),
            engine: engine.clone(),
            ptxas: ptxas.clone(),
            whole: step.clone(),
            ptx,
            cut,
        }))
    }

    /// `None` if `ptxas` refuses the part. A whole run then says why.
    fn part(self: &Arc<Self>, kind: &'static str, places: BTreeSet<usize>) -> Node<Option<Arc<Made>>> {
        let (this, weight) = (self.clone(), places.iter().map(|place| self.cut.kernels[*place].weight).sum());
        Node::new(Duration::from_micros(weight), async move |mut task| {
            let (Self { engine, ptxas, whole, ptx, .. }, cut) = (&*this, this.cut.clone());
            let store = engine.store.clone();
            let text = blocking(move || Artifact::written(&store, cut.part(&places).as_bytes())).await?;
            let with_lines = this.cut.has_lines.then(|| text.clone());
            match engine.try_run(&mut task, ptxas.part(whole, kind, text.derived_from(ptx))).await? {
                Some(result) => Made::read(&mut task, engine, &result, with_lines.as_ref()).await.map(Some),
                None => Ok(None),
            }
        })
    }

    /// The PTX, if it has line information.
    fn with_lines(&self) -> Option<&Artifact> {
        self.cut.has_lines.then_some(&self.ptx)
    }

    /// For each kernel, an earlier cubin that holds its code.
    async fn kept(&self, task: &mut Task) -> Result<Vec<Option<KernelCode>>> {
        let Self { engine, whole, keys, .. } = self;
        let (found, mut cubins, mut kept) = (self.index.find(keys).await?, BTreeMap::new(), vec![None; keys.len()]);
        for (place, (record, ptx)) in keys.iter().enumerate().filter_map(|(place, key)| Some((place, found.get(key)?)))
        {
            cubins.entry(*record).or_insert((*ptx, Vec::new())).1.push(place);
        }
        for (record, (ptx, places)) in cubins {
            let Some(result) = engine.recall(&Alias::of_key(whole, record), whole).await? else { continue };
            let ptx =
                ptx.filter(|ptx| engine.store.has_blob(ptx.digest)).map(|ptx| Artifact::stored(ptx, Arc::default()));
            let (made, cut) = (Made::read(task, engine, &result, ptx.as_ref()).await?, self.cut.clone());
            for (place, taken) in blocking(move || Ok(made.offer(&cut, &places).unwrap_or_default())).await? {
                kept[place] = Some(taken);
            }
        }
        Ok(kept)
    }

    /// The kernels at these places and those that must be compiled with them, in as many parts as will pay.
    fn parts(&self, task: &Task, places: impl Iterator<Item = usize>) -> Vec<BTreeSet<usize>> {
        let loads = loads(self.cut.kernels.iter().map(|kernel| (kernel.group, kernel.weight)), &places.collect());
        let weight: u64 = loads.iter().map(|load| load.weight).sum();
        let most = match &self.engine.cluster {
            Some(cluster) => cluster.client.config.jobs.min((weight / LIGHTEST_FOR_A_CLUSTER) as usize),
            // Parts that are smaller than a core's share also fill the cores that come free later.
            None if self.engine.has_room(task) => (2 * self.engine.options.jobs).min((weight / LIGHTEST_PART) as usize),
            None => 1,
        };
        spread(&loads, most)
    }

    async fn run(self: Arc<Self>, task: &mut Task) -> Result<Settled> {
        task.set_cost(Duration::from_micros(self.ptx.file.size));
        let frame = self.part("ptxas-frame", BTreeSet::new());
        if let Some(why) = self.engine.store.load::<String>(&self.note)? {
            return Ok((self.in_one(task, &frame, Some(RunsWhole(why))).await?, false));
        }
        let (mut kept, mut obstacle) = (self.kept(task).await?, None);
        let parts = self.parts(task, (0..kept.len()).filter(|place| kept[*place].is_none()));
        let is_all_new = parts.iter().map(BTreeSet::len).sum::<usize>() == kept.len();
        if !is_all_new || parts.len() > 1 {
            let cost = task.set_cost(Duration::ZERO);
            match self.in_parts(task, &frame, parts, &mut kept).await? {
                Ok(result) => return Ok((result, is_all_new)),
                Err(why) => obstacle = Some(why),
            }
            task.set_cost(cost);
        }
        Ok((self.in_one(task, &frame, obstacle).await?, false))
    }

    /// Runs whole, and lists the kernels of the cubin if they can be joined into others.
    async fn in_one(
        &self,
        task: &mut Task,
        frame: &Node<Option<Arc<Made>>>,
        obstacle: Option<RunsWhole>,
    ) -> Result<StepResult> {
        let Self { engine, whole, keys, note, .. } = self;
        let mut result = engine.execute(task, whole.clone()).await?;
        let (made, frame) = (Made::read(task, engine, &result, self.with_lines()).await?, task.wait(frame).await?);
        let checked = blocking(move || Ok(frame.map_or(Err(REFUSED.into()), |frame| made.check(&frame)))).await?;
        match &checked {
            Ok(()) => {
                files::remove(note)?;
                result = self.record(task, result).await?;
            }
            Err(RunsWhole(why)) => engine.store.save(note, why)?,
        }
        let why = obstacle.or(checked.err()).map(|RunsWhole(why)| format!("it runs whole, as {why}"));
        engine.history.remark(&whole.label, &why.unwrap_or_else(|| tally(keys.len(), keys.len())));
        Ok(result)
    }

    /// Files a cubin as the whole step's, and as the place of its kernels.
    async fn record(&self, task: &mut Task, mut result: StepResult) -> Result<StepResult> {
        let alias = Alias::of_step(&self.whole)?;
        result.trace.ids.clear();
        let result = self.engine.remember(task, &alias, result).await?;
        let ptx = if let Some(ptx) = self.with_lines() { Some(self.engine.keep(task, ptx).await?) } else { None };
        self.index.add((alias.key(), ptx), &self.keys).await.map(|()| result)
    }

    /// Compiles `parts`, and puts their cubins in their kernels' places in `sources`. Returns the frame.
    async fn compile(
        self: &Arc<Self>,
        task: &mut Task,
        frame: &Node<Option<Arc<Made>>>,
        parts: &[BTreeSet<usize>],
        sources: &mut [Option<KernelCode>],
    ) -> Result<InParts<Arc<Made>>> {
        let nodes = parts.iter().map(|places| self.part("ptxas-part", places.clone())).chain([frame.clone()]);
        let mut all: Vec<_> =
            task.wait_all(&Vec::from_iter(nodes)).await?.into_iter().collect::<Option<_>>().unwrap_or_default();
        let Some(frame) = all.pop() else { return Ok(Err(REFUSED.into())) };
        for (places, made) in parts.iter().zip(&all) {
            places.iter().for_each(|place| sources[*place] = Some(KernelCode { made: made.clone(), moved: None }));
        }
        blocking(move || Ok(all.iter().try_for_each(|made| made.check(&frame)).map(|()| frame))).await
    }

    async fn in_parts(
        self: &Arc<Self>,
        task: &mut Task,
        frame: &Node<Option<Arc<Made>>>,
        mut parts: Vec<BTreeSet<usize>>,
        sources: &mut [Option<KernelCode>],
    ) -> Result<InParts<StepResult>> {
        let (mut compiled, mut sample) = (BTreeSet::new(), 1);
        loop {
            let frame = match self.compile(task, frame, &parts, sources).await? {
                Ok(frame) => frame,
                Err(why) => return Ok(Err(why)),
            };
            compiled.extend(parts.iter().flatten().copied());
            match self.join(task, frame, sources).await? {
                Ok(result) => {
                    self.engine.history.note_reuse(&self.whole.label, &tally(compiled.len(), self.keys.len()));
                    return self.record(task, result).await.map(Ok);
                }
                Err(RunsWhole(why)) if why == NEEDS_UNKNOWN && compiled.len() < self.keys.len() => {}
                Err(why) => return Ok(Err(why)),
            }
            // An earlier cubin only says that one of its kernels needs more. Ever larger samples look for it.
            let mut others = Vec::from_iter((0..self.keys.len()).filter(|place| !compiled.contains(place)));
            others.sort_by_key(|place| self.keys[*place]);
            parts = self.parts(task, others.into_iter().take(sample));
            sample *= 4;
        }
    }

    async fn join(
        &self,
        task: &mut Task,
        frame: Arc<Made>,
        sources: &[Option<KernelCode>],
    ) -> Result<InParts<StepResult>> {
        let (cut, store, path) = (self.cut.clone(), self.engine.store.clone(), self.ptxas.cubin.clone());
        let (sources, mut provenance) = (Vec::from_iter(sources.iter().flatten().cloned()), self.whole.inherited());
        if sources.len() < cut.kernels.len() {
            return Err(failed!("a kernel of {} is in no part", self.whole.label));
        }
        sources.iter().map(|one| &one.made).chain([&frame]).for_each(|made| provenance.absorb(&made.provenance));
        let ptx =
            if let Some(ptx) = self.with_lines() { self.engine.with_bytes(task, ptx, Ok).await? } else { Vec::new() };
        blocking(move || {
            let kernels = Vec::from_iter(cut.kernels.iter().map(|kernel| kernel.name.as_str()).zip(&sources));
            let (cubin, log) = match frame.join(&kernels, &ptx) {
                Ok(joined) => joined,
                Err(why) => return Ok(Err(why)),
            };
            let outputs = [(path, Artifact::stored(store.put_bytes(&cubin)?, Arc::default()))].into();
            Ok(Ok(StepResult { outputs, log, ..StepResult::default() }.resting_on(&provenance)))
        })
        .await
    }
}
