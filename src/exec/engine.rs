//! Gives a step's outputs from a record where one exists, and has the step run where none does.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::artifact::{Artifact, Location};
use super::budget::Budget;
use super::cluster::Cluster;
use super::executor::Executor;
use super::history::History;
use super::label::Label;
use super::limits::{self, OpenFiles};
use super::local::Local;
use super::records::Records;
use super::sandbox;
use super::step::Mount;
use super::step::Step;
use crate::base::{Digest, Error, Kind, Result, blocking};
use crate::fetch::Fetcher;
use crate::schedule::Queue;
use crate::schedule::{self, Capacity, Task};
use crate::sources::{Tracker, Wanted};
use crate::store::{FileRef, Store};

/// When a step may be skipped on evidence that it would repeat an earlier output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortcuts {
    Never,
    WhereTheyPay,
    Always,
}

#[derive(Clone)]
pub struct Options {
    pub jobs: usize,
    pub memory: u64,
    /// Run everything again, and compare with the records instead of using or writing them.
    pub check: bool,
    pub shortcuts: Shortcuts,
    /// It is one of many calls of a compiler, and takes turns with them on the cores.
    pub is_call: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: limits::cores(),
            memory: limits::memory(),
            check: false,
            is_call: false,
            shortcuts: Shortcuts::Never,
        }
    }
}

type LazyFolder = Arc<OnceCell<Result<PathBuf>>>;

pub struct Engine {
    pub fetcher: Arc<Fetcher>,
    pub store: Arc<Store>,
    pub records: Records,
    pub history: History,
    pub options: Options,
    pub cluster: Option<Cluster>,
    local: Arc<Local>,
    /// What runs a step on this machine.
    pub(super) executor: Arc<dyn Executor>,
    /// The cores that it shares with other processes, as it does the memory. `jobs` may be fewer.
    shared_cores: usize,
    pub(super) budget: Budget,
    pub started: Instant,
    pub(super) prefixes: Mutex<HashMap<Digest, LazyFolder>>,
    /// By target, what the scans of its sources have missed so far.
    pub(super) wanted: Mutex<HashMap<String, Wanted>>,
}

impl Engine {
    pub fn new(fetcher: Arc<Fetcher>, project: &Path, options: Options) -> Arc<Self> {
        Self::with_executor(fetcher, project, options, None)
    }

    /// With none, steps run in the sandbox.
    pub(super) fn with_executor(
        fetcher: Arc<Fetcher>,
        project: &Path,
        mut options: Options,
        executor: Option<Arc<dyn Executor>>,
    ) -> Arc<Self> {
        let (store, caches) = (fetcher.store.clone(), fetcher.caches.get().cloned().unwrap_or_default());
        let (tracker, started) = (Arc::<Tracker>::default(), Instant::now());
        let cluster = if options.check { None } else { Cluster::among(&caches, &store, &tracker, started) };
        // Nothing unconfirmed may leave the machine, and any step's inputs may go to a cluster.
        if options.check || cluster.is_some() {
            options.shortcuts = Shortcuts::Never;
        }
        let local = Arc::new(Local::new(store.clone(), tracker, started));
        let shared_cores = fetcher.settings.jobs.unwrap_or_else(limits::cores).max(options.jobs);
        Arc::new(Self {
            history: History::new(store.project_file(project, "history")),
            cluster,
            records: Records::new(store.clone(), caches, options.check, options.shortcuts != Shortcuts::Never),
            executor: executor.unwrap_or(local.clone()),
            local,
            shared_cores,
            started,
            budget: Budget::new(Queue::new(
                &store,
                shared_cores,
                limits::memory().max(options.memory),
                !options.is_call,
            )),
            prefixes: Mutex::default(),
            wanted: Mutex::default(),
            fetcher,
            store,
            options,
        })
    }

    /// Runs `root`, and the graph of all that it waits for, within this engine's cores, memory and workers.
    pub async fn schedule<T>(&self, keep_going: bool, root: impl AsyncFnOnce(&mut Task) -> Result<T>) -> Result<T> {
        self.store.start_pinning();
        let open_files = OpenFiles::reserve(self.options.jobs);
        let workers = self.cluster.as_ref().map_or(0, |cluster| cluster.client.config.jobs);
        let cores = open_files.jobs;
        let capacity = Capacity { cores, memory: self.options.memory, workers, sources: 2 * cores + 2 + workers };
        schedule::run(capacity, keep_going, root).await
    }

    /// A node's fair share of the cores, beside the rest of this build and the other processes. It may be less than one.
    pub fn share_of_cores(&self, task: &Task) -> f64 {
        let (jobs, own) = (self.options.jobs, 1.0 + task.load_beside());
        let of_machine = self.shared_cores as f64 / (own + self.budget.others() as f64);
        of_machine.min(jobs as f64 / own)
    }

    /// This process's part of the cores, beside the steps of the others.
    pub fn cores_left_by_others(&self) -> f64 {
        self.shared_cores as f64 / (1 + self.budget.others()) as f64
    }

    /// Whether a core is likely to be idle before long. Another process may have more to come than it shows.
    pub fn has_room(&self, task: &Task) -> bool {
        let (jobs, own, others) = (self.options.jobs, task.load_beside() / 2.0, 2.0 * self.budget.others() as f64);
        jobs > 1 && own < jobs as f64 && own + others < self.shared_cores as f64
    }

    /// How long a step took last time, or the same phase for another architecture.
    pub fn last_duration(&self, label: &Label) -> Option<Duration> {
        self.history.like(&self.store, label).map(|run| run.duration)
    }

    /// How long the slowest step of a source took last time.
    pub fn longest_duration(&self, source: &Label) -> Option<Duration> {
        self.history.of_source(&self.store, source).map(|run| run.duration).max()
    }

    /// Completes the cache key of a user's command.
    pub async fn with_sandbox(&self, mut step: Step) -> Result<Step> {
        let mode = self.local.mode_for(&step).await?;
        let identity = sandbox::identity(mode)?;
        if let Some(tools) = step.mounts.first_mut().filter(|_| mode == sandbox::Mode::Namespaces) {
            *tools = Mount::new(&tools.path, tools.prefix.seen_at("/work/tools"));
        }
        if let Some(command) = &mut step.user_command {
            command.sandbox = Some(identity);
        }
        Ok(step)
    }

    /// The same file with its bytes on this machine, if a download or another process can supply them.
    pub(super) async fn download(&self, artifact: &Artifact) -> Result<Option<Artifact>> {
        match (&artifact.location, &self.cluster) {
            (Location::Remote(remote), Some(cluster)) => cluster.download(artifact, remote).await,
            (Location::Recorded, _) if self.records.obtain([&artifact.file]).await? => {
                Ok(Some(Artifact::stored(artifact.file, artifact.provenance.clone())))
            }
            (Location::Discarded, _) => {
                let copy = self.store.copy_transient(&artifact.file)?;
                Ok(copy.map(|temp| Artifact::new(artifact.file, Location::Temp(Arc::new(temp))).derived_from(artifact)))
            }
            (Location::Remote(_) | Location::Recorded, _) => Ok(None),
            _ => Ok(Some(artifact.clone())),
        }
    }

    /// The same file with its bytes on this machine. If they are nowhere, the step that made them runs again.
    pub async fn materialize(&self, task: &mut Task, artifact: &Artifact) -> Result<Artifact> {
        let mut artifact = artifact.clone();
        loop {
            if let Some(here) = self.download(&artifact).await? {
                return Ok(here);
            }
            let (node, path) = artifact.rerun.as_ref().ok_or_else(|| failed!("an output is lost"))?;
            let outputs = task.wait(node).await?;
            match outputs.get(path).filter(|again| artifact.is_remote() || again.file == artifact.file) {
                Some(again) => artifact = again.clone(),
                None => return Err(Error::new(Kind::Stale, format!("{path} came out differently from its record"))),
            }
        }
    }

    /// Gives an artifact's bytes to `work`, off the threads that drive the build.
    pub async fn with_bytes<T: Send + 'static>(
        &self,
        task: &mut Task,
        artifact: &Artifact,
        work: impl FnOnce(Vec<u8>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (artifact, store) = (self.materialize(task, artifact).await?, self.store.clone());
        blocking(move || work(fs_err::read(&*artifact.to_temp(&store)?)?)).await
    }

    /// A file made from another. It waits on disk, as many may be queued at once.
    pub async fn rewritten(
        &self,
        task: &mut Task,
        artifact: &Artifact,
        rewrite: impl FnOnce(Vec<u8>) -> Result<Option<Vec<u8>>> + Send + 'static,
    ) -> Result<Option<Artifact>> {
        let store = self.store.clone();
        let work = move |bytes| rewrite(bytes)?.map(|new| Artifact::written(&store, &new)).transpose();
        Ok(self.with_bytes(task, artifact, work).await?.map(|new| new.derived_from(artifact)))
    }

    /// Makes sure that the store has an artifact's bytes.
    pub async fn keep(&self, task: &mut Task, artifact: &Artifact) -> Result<FileRef> {
        self.materialize(task, artifact).await?.keep(&self.store)
    }

    /// Whether two files have the same bytes, wherever each is.
    pub async fn are_equal(&self, task: &mut Task, one: &Artifact, other: &Artifact) -> Result<bool> {
        if one.file.size != other.file.size || one.is_remote() == other.is_remote() {
            return Ok(one.file.digest == other.file.digest);
        }
        let (remote, local) = if one.is_remote() { (one, other) } else { (other, one) };
        Ok(self.materialize(task, remote).await?.file.digest == local.file.digest)
    }
}
