//! A first build on idle cores. Nothing tells beforehand whether a file is heavy, so the whole run starts at once. Beside it,
//! a run that leaves every kernel out gives the host compile its stub, and shows whether shards should take over.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::earlier::Hashes;
use super::front_end::{FrontEnd, Studied, Text};
use super::partial::{Partial, Surveyed};
use crate::base::Result;
use crate::compiler::text::InParts;
use crate::exec::{Artifact, Shortcuts, StepResult};
use crate::schedule::{AnyNode, Node, Task};

/// With fewer cores than this for a file, `cudafe++` gets its core first.
const PLENTY: f64 = 3.0;
/// A small file's whole run ends about this soon, and no second run should be started for it.
const HEAD_START: Duration = Duration::from_millis(400);

#[derive(Clone)]
pub struct Race {
    /// `None` if it was stopped.
    whole: Node<Option<StepResult>>,
    /// `None` if the whole run ended first, or the file cannot be compiled in parts.
    pub scout: Node<Option<Arc<Surveyed>>>,
    /// Set by whichever side wins.
    is_over: watch::Sender<bool>,
    cores: f64,
}

pub enum Winner {
    /// With what the scout found, if it got that far.
    Whole(StepResult, Option<Hashes>),
    Shards(Box<Surveyed>, InParts<Artifact>),
}

/// `None` if the race is over first. The node must end right after, as `work` may have been waiting for a core.
async fn unless_over<T>(is_over: &watch::Sender<bool>, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let mut is_over = is_over.subscribe();
    tokio::select! {
        biased;
        _ = is_over.wait_for(|is_over| *is_over) => Ok(None),
        done = work => done.map(Some),
    }
}

impl Race {
    /// `None` if no core is idle, or if the result may be pushed, which would mean compiling it again.
    pub fn new(
        task: &Task,
        front_end: &FrontEnd,
        text: &Text,
        cudafe: Option<AnyNode>,
        cost: Duration,
    ) -> Option<Self> {
        let (engine, (is_over, _)) = (&front_end.engine, watch::channel(false));
        let cores = engine.share_of_cores(task);
        if cores < 1.5 || engine.records.caches.takes_pushes() {
            return None;
        }
        let (owned, file, over) = (front_end.clone(), text.file.clone(), is_over.clone());
        let whole = Node::new(cost, async move |mut task| {
            let FrontEnd { engine, cicc, step } = owned;
            let result = unless_over(&over, engine.execute(&mut task, step.with_input(&cicc.text, file))).await;
            over.send_replace(true);
            result
        });
        let (front_end, text, over) = (front_end.clone(), text.clone(), is_over.clone());
        let scout = Node::new(Duration::ZERO, async move |mut task| {
            let scout = async {
                let start = tokio::time::Instant::now() + HEAD_START;
                task.join(cudafe.filter(|_| cores < PLENTY).as_slice()).await?;
                tokio::time::sleep_until(start).await;
                let studied = Studied::read(&mut task, &front_end.engine, &text).await?;
                if studied.definitions.is_empty() {
                    return Ok(None);
                }
                let partial = Partial { front_end, text, studied, earlier: None, hashes: Hashes::default() };
                let Some(run) = partial.run_here(&mut task, None, BTreeSet::new(), false).await? else {
                    return Ok(None);
                };
                Ok(partial.surveyed(&mut task, vec![run]).await?.ok().map(Arc::new))
            };
            Ok(unless_over(&over, scout).await?.flatten())
        });
        Some(Self { whole, scout, is_over, cores })
    }

    async fn shard(self, mut task: Task) -> Result<Option<(Surveyed, InParts<Artifact>)>> {
        let Some(surveyed) = task.wait(&self.scout).await? else { return Ok(None) };
        // Other calls of a parallel build may have started meanwhile.
        let engine = &surveyed.partial.front_end.engine;
        let cores = self.cores.min(engine.cores_left_by_others());
        if !surveyed.pays_to_shard(cores) || self.is_over.send_replace(true) {
            return Ok(None);
        }
        let mut surveyed = (*surveyed).clone();
        let ptx = surveyed.finish(&mut task, Some(cores)).await?;
        Ok(Some((surveyed, ptx)))
    }

    pub async fn run(&self, task: &mut Task, shortcuts: Shortcuts) -> Result<Winner> {
        let race = self.clone();
        let shards = Node::new(Duration::ZERO, |task| race.shard(task));
        if shortcuts == Shortcuts::Always {
            task.wait(&shards).await?;
        }
        if shards.value().flatten().is_none() {
            task.join(&[self.whole.any(), shards.any()]).await?;
        }
        match (self.whole.value().flatten(), shards.value().flatten()) {
            (Some(whole), _) => {
                Ok(Winner::Whole(whole, self.scout.value().flatten().map(|one| one.partial.hashes.clone())))
            }
            (_, Some((surveyed, ptx))) => Ok(Winner::Shards(surveyed.into(), ptx)),
            _ => Err(failed!("a step was cancelled")),
        }
    }
}
