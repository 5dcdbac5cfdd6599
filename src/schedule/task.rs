//! Runs the graph's nodes on tokio.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use petgraph::graph::NodeIndex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use super::graph::{Ending, Event, Graph};
use super::slots::{Capacity, Need, Slot};
use crate::base::{Error, Kind, Result, guard};

/// The longest that a free slot is held back for nodes that are still planning.
const PATIENCE: Duration = Duration::from_millis(10);

type Work = Box<dyn FnOnce(Task) -> BoxFuture<'static, Result<()>> + Send>;

enum Progress {
    Unstarted(Duration, Work),
    Started(NodeIndex),
}

/// A node whose value is of no interest.
#[derive(Clone)]
pub struct AnyNode {
    progress: Arc<Mutex<Progress>>,
    error: Arc<OnceLock<Error>>,
}

/// Work that starts when it is first waited for, and runs once. It belongs to one call of `run`.
#[derive(Clone)]
pub struct Node<T> {
    any: AnyNode,
    value: Arc<OnceLock<T>>,
}

impl<T: Clone + Send + Sync + 'static> Node<T> {
    /// `cost` is a guess at how long it takes, not counting what it waits for.
    pub fn new<F>(cost: Duration, work: impl FnOnce(Task) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let value = Arc::new(OnceLock::new());
        let place = value.clone();
        let work: Work = Box::new(move |task| work(task).map(move |made| made.map(|made| _ = place.set(made))).boxed());
        let progress = Arc::new(Mutex::new(Progress::Unstarted(cost, work)));
        Self { any: AnyNode { progress, error: Arc::default() }, value }
    }

    pub fn any(&self) -> AnyNode {
        self.any.clone()
    }

    /// `None` until it has succeeded.
    pub fn value(&self) -> Option<T> {
        self.value.get().cloned()
    }
}

/// Work that may be done again in another way. Once that is so, a failure within it does not end the build.
#[derive(Clone, Default)]
pub struct Trial(Arc<AtomicBool>);

impl Trial {
    pub fn begin(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn has_begun(&self) -> bool {
        self.0.load(SeqCst)
    }
}

struct State {
    graph: Graph,
    sleepers: HashMap<NodeIndex, oneshot::Sender<Event>>,
}

struct Scheduler {
    state: Mutex<State>,
    /// `None` once the run is over.
    tasks: Mutex<Option<JoinSet<()>>>,
    slots_held_back: Notify,
}

impl Scheduler {
    fn change(&self, impatient: bool, change: impl FnOnce(&mut State)) {
        let state = &mut *guard(&self.state);
        change(state);
        for event in state.graph.advance(impatient) {
            let (Event::Woken(node) | Event::Granted(node, _)) = event;
            if let Some(sleeper) = state.sleepers.remove(&node) {
                let _ = sleeper.send(event);
            }
        }
        if !impatient && state.graph.is_planning() {
            self.slots_held_back.notify_one();
        }
    }

    /// It sleeps while only compilers run, as waking at every `PATIENCE` would cost a hundredth of a core.
    async fn lose_patience(&self) {
        self.slots_held_back.notified().await;
        tokio::time::sleep(PATIENCE).await;
        self.change(true, |_| {});
    }

    /// The node's place in the graph, and for a new one the future that runs it.
    fn admit(self: &Arc<Self>, node: &AnyNode, trial: &Trial) -> (NodeIndex, Option<BoxFuture<'static, ()>>) {
        let mut progress = guard(&node.progress);
        let id = match *progress {
            Progress::Started(id) => id,
            Progress::Unstarted(cost, _) => guard(&self.state).graph.add(cost),
        };
        let Progress::Unstarted(_, work) = std::mem::replace(&mut *progress, Progress::Started(id)) else {
            return (id, None);
        };
        let (scheduler, error, trial) = (self.clone(), node.error.clone(), trial.clone());
        let run = async move {
            let task = Task { scheduler: scheduler.clone(), id, trial: trial.clone() };
            let outcome = AssertUnwindSafe(work(task)).catch_unwind().await;
            let ending = match outcome.unwrap_or_else(|_| Err(failed!("cudabuild has a bug, and a step panicked"))) {
                Ok(()) => Ending::Succeeded,
                Err(failure) if error.get_or_init(|| failure.clone()).kind() == Kind::Stale => Ending::Fatal,
                // Those that wait for it still get its error.
                Err(_) if trial.has_begun() => Ending::Succeeded,
                Err(_) => Ending::Failed,
            };
            scheduler.change(false, |state| state.graph.end(id, ending));
        };
        (id, Some(run.boxed()))
    }
}

/// A running node's way to the scheduler. It must pass on the error of any node that it waits for.
pub struct Task {
    scheduler: Arc<Scheduler>,
    id: NodeIndex,
    /// The nodes that it starts belong to this.
    pub trial: Trial,
}

/// A core or a worker. It borrows the task, so a node that holds one cannot wait for anything else.
pub struct Held<'a> {
    pub slot: Slot,
    task: &'a mut Task,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.task.scheduler.change(false, |state| state.graph.release(self.task.id));
    }
}

impl Task {
    fn sleep(&self, until: impl FnOnce(&mut Graph)) -> oneshot::Receiver<Event> {
        let (sender, receiver) = oneshot::channel();
        self.scheduler.change(false, |state| {
            state.sleepers.insert(self.id, sender);
            until(&mut state.graph);
        });
        receiver
    }

    /// Returns the cost that it had.
    pub fn set_cost(&mut self, cost: Duration) -> Duration {
        guard(&self.scheduler.state).graph.set_cost(self.id, cost)
    }

    /// How many cores the rest of the build would keep busy while this node works.
    pub fn load_beside(&self) -> f64 {
        guard(&self.scheduler.state).graph.load_beside(self.id)
    }

    /// Waits for all of `nodes`, or only for the first failure unless the build keeps going.
    pub async fn join(&mut self, nodes: &[AnyNode]) -> Result<()> {
        let (ids, new): (Vec<_>, Vec<_>) = nodes.iter().map(|node| self.scheduler.admit(node, &self.trial)).unzip();
        let woken = self.sleep(|graph| graph.wait(self.id, &ids));
        if let Some(tasks) = &mut *guard(&self.scheduler.tasks) {
            while tasks.try_join_next().is_some() {}
            for work in new.into_iter().flatten() {
                tasks.spawn(work);
            }
        }
        woken.await?;
        let errors = nodes.iter().filter_map(|node| node.error.get());
        match errors.min_by_key(|error| error.kind() != Kind::Stale) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub async fn wait_all<T: Clone + Send + Sync + 'static>(&mut self, nodes: &[Node<T>]) -> Result<Vec<T>> {
        let pending = nodes.iter().filter(|node| node.value.get().is_none());
        let pending: Vec<AnyNode> = pending.map(Node::any).collect();
        if !pending.is_empty() {
            self.join(&pending).await?;
        }
        nodes.iter().map(|node| node.value().ok_or_else(|| failed!("a step was cancelled"))).collect()
    }

    pub async fn wait<T: Clone + Send + Sync + 'static>(&mut self, node: &Node<T>) -> Result<T> {
        Ok(self.wait_all(std::slice::from_ref(node)).await?.remove(0))
    }

    /// Waits until one more source may be in flight. This node counts as one until it ends.
    pub async fn open_source(&mut self) -> Result<()> {
        self.sleep(|graph| graph.request(self.id, Need::Source)).await?;
        Ok(())
    }

    pub async fn acquire(&mut self, need: Need) -> Result<Held<'_>> {
        match self.sleep(|graph| graph.request(self.id, need)).await? {
            Event::Granted(_, slot) => Ok(Held { slot, task: self }),
            Event::Woken(_) => Err(failed!("a step was woken with no slot")),
        }
    }
}

/// Dropping a `JoinSet` aborts its tasks.
struct CancelOnDrop(Arc<Scheduler>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        let tasks = guard(&self.0.tasks).take();
        drop(tasks);
    }
}

/// Runs `root` and all that it waits for. When it returns, or this future is dropped, every other node is cancelled.
pub async fn run<T>(capacity: Capacity, keep_going: bool, root: impl AsyncFnOnce(&mut Task) -> Result<T>) -> Result<T> {
    let mut graph = Graph::new(capacity, keep_going);
    let id = graph.add(Duration::ZERO);
    let state = Mutex::new(State { graph, sleepers: HashMap::new() });
    let tasks = Mutex::new(Some(JoinSet::new()));
    let scheduler = Arc::new(Scheduler { state, tasks, slots_held_back: Notify::new() });
    let _cancel = CancelOnDrop(scheduler.clone());
    let mut task = Task { scheduler: scheduler.clone(), id, trial: Trial::default() };
    let mut root = std::pin::pin!(root(&mut task));
    let outcome = loop {
        tokio::select! {
            outcome = &mut root => break outcome,
            () = scheduler.lose_patience() => {}
        }
    };
    let tasks = guard(&scheduler.tasks).take();
    if let Some(mut tasks) = tasks {
        tasks.shutdown().await;
    }
    outcome
}

#[cfg(test)]
mod tests;
