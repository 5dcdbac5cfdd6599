//! Gives a step's outputs from a record where one exists, and runs the step where none does.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::cluster::Cluster;
use super::history::History;
use super::memo::{Difference, Found, Question};
use super::reads::Probes;
use super::sandbox::Mode;
use super::step::{Place, Producer};
use super::{Artifact, Budget, Step};
use crate::base::{Error, Kind, Result, blocking, files, guard};
use crate::cache::Caches;
use crate::fetch::Fetcher;
use crate::store::{FileRef, Id, Store};

#[derive(Clone)]
pub struct Options {
    pub jobs: usize,
    pub memory: u64,
    /// Run everything again, and compare with the records instead of using or writing them.
    pub check: bool,
}

pub struct Engine {
    pub fetcher: Arc<Fetcher>,
    pub store: Arc<Store>,
    pub caches: Arc<Caches>,
    pub history: History,
    pub options: Options,
    pub cached: AtomicU64,
    /// What a check found, in the order of finding, so that a cause comes before its effects.
    pub differences: Mutex<Vec<Difference>>,
    pub cluster: Option<Cluster>,
    /// The records of the objects and targets that this engine made.
    pub finished: Mutex<Vec<Id>>,
    pub(super) budget: Budget,
    pub(super) started: Instant,
    pub(super) mode: tokio::sync::OnceCell<Result<Mode>>,
    pub(super) probes: Mutex<HashMap<PathBuf, Arc<Probes>>>,
}

pub struct Done {
    pub outputs: BTreeMap<String, Artifact>,
    pub found: Found,
    pub ran: bool,
}

impl Done {
    pub fn output(&self, path: &str) -> Result<Artifact> {
        self.outputs
            .get(path)
            .cloned()
            .ok_or_else(|| failed!("a record lacks {path}").help("run `cudabuild store verify --repair`"))
    }

    pub fn log(&self) -> &str {
        self.found.record.logs.get("").map_or("", String::as_str)
    }
}

impl Engine {
    pub fn new(fetcher: Arc<Fetcher>, project: &Path, options: Options) -> Self {
        let (store, caches) = (fetcher.store.clone(), fetcher.caches.get().cloned().unwrap_or_default());
        Self {
            history: History::new(store.project_file(project, "history")),
            budget: Budget::new(options.jobs, options.memory),
            cluster: Cluster::among(&caches, options.jobs).filter(|_| !options.check),
            finished: Mutex::default(),
            caches,
            cached: AtomicU64::new(0),
            differences: Mutex::default(),
            started: Instant::now(),
            mode: tokio::sync::OnceCell::new(),
            probes: Mutex::default(),
            fetcher,
            store,
            options,
        }
    }

    /// Whether the store has the bytes of all these files, once the caches have been asked.
    pub async fn obtain<'a>(&self, files: impl IntoIterator<Item = &'a FileRef>) -> Result<bool> {
        let missing: Vec<FileRef> =
            files.into_iter().filter(|file| !self.store.has_blob(file.digest)).copied().collect();
        for some in missing.chunks(64) {
            if try_join_all(some.iter().map(|file| self.caches.blob(&self.store, *file))).await?.contains(&false) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub async fn run(self: &Arc<Self>, step: Step) -> Result<Done> {
        match self.cluster.as_ref().filter(|_| step.may_run_remotely()) {
            Some(cluster) => Box::pin(self.run_anywhere(cluster, step)).await,
            None => self.run_here(step).await,
        }
    }

    pub(super) async fn run_here(self: &Arc<Self>, step: Step) -> Result<Done> {
        let step = self.with_inputs_here(step).await?;
        let producer = Arc::new(Producer { step, transient: Mutex::default(), rerun: tokio::sync::OnceCell::new() });
        let question = producer.step.question()?;
        let (mut found, ran) = self.answer(&question, false, self.execute(&producer)).await?;
        found.record.signers.extend(producer.step.signers());
        let signers = Arc::new(found.record.signers.clone());
        let artifact = |(path, file): (&String, &FileRef)| {
            (
                path.clone(),
                Artifact { file: *file, signers: signers.clone(), place: Place::Made(producer.clone(), path.clone()) },
            )
        };
        Ok(Done { outputs: found.record.outputs.iter().map(artifact).collect(), found, ran })
    }

    /// A record whose outputs are all at hand: the one that answers `question`, or else the one that `make` gives.
    pub async fn memo(&self, question: &Question<'_>, make: impl Future<Output = Result<Found>>) -> Result<Found> {
        Ok(self.answer(question, true, make).await?.0)
    }

    /// Of all the processes on a store, one makes a record while the others wait for it.
    async fn answer(
        &self,
        question: &Question<'_>,
        needs_bytes: bool,
        make: impl Future<Output = Result<Found>>,
    ) -> Result<(Found, bool)> {
        let mut held = None;
        loop {
            let found = if held.is_some() { self.lookup(question).await? } else { self.lookup_here(question)? };
            if let Some(found) = found
                && (!needs_bytes || self.obtain(found.record.outputs.values()).await?)
            {
                self.cached.fetch_add(1, Relaxed);
                return Ok((found, false));
            }
            if held.is_some() {
                return Ok((self.remember(question, make.await?).await?, true));
            }
            held = Some(self.store.lock(question.base, &question.label).await?);
        }
    }

    /// Runs a step again for bytes that its record names but the store no longer has.
    async fn rerun(self: &Arc<Self>, producer: &Arc<Producer>, path: &str, wanted: FileRef) -> Result<()> {
        let again = || async {
            let found = self.remember(&producer.step.question()?, self.execute(producer).await?).await?;
            match found.record.outputs.get(path) {
                Some(file) if *file == wanted => Ok(()),
                _ => Err(Error::new(Kind::Stale, format!("{path} came out differently from its record"))),
            }
        };
        producer.rerun.get_or_init(again).await.clone()
    }

    async fn copy(&self, artifact: &Artifact, to: &Path) -> Result<bool> {
        let (store, file, to) = (self.store.clone(), artifact.file, to.to_owned());
        if let Place::Made(producer, path) = &artifact.place
            && producer.step.outputs.contains(&(path.clone(), super::Keep::Transient))
        {
            let held = guard(&producer.transient);
            return held.get(path).map_or(Ok(false), |held| files::link_or_copy(held, &to).map(|()| true));
        }
        match self.obtain([&file]).await? {
            true if file.size > 1 << 20 => blocking(move || store.copy_blob(&file, &to)).await,
            true => store.copy_blob(&file, &to),
            false => Ok(false),
        }
    }

    /// Writes an artifact's bytes to a new file.
    pub fn stage<'a>(self: &'a Arc<Self>, artifact: &'a Artifact, to: &'a Path) -> BoxFuture<'a, Result<()>> {
        async move {
            match &artifact.place {
                Place::Inline(bytes) => return Ok(fs_err::write(to, bytes)?),
                Place::Source(source) => {
                    source.copy_to(to)?;
                    return files::set_mode(to, if artifact.file.executable { 0o755 } else { 0o644 });
                }
                Place::Held(held) => return files::link_or_copy(held, to),
                Place::Distant(_) => return self.stage(&self.brought_here(artifact).await?, to).await,
                _ if self.copy(artifact, to).await? => return Ok(()),
                Place::Made(producer, path) => self.rerun(producer, path, artifact.file).await?,
                Place::Stored => {}
            }
            let lost =
                || Error::new(Kind::Stale, format!("the store's copy of {:.12} was damaged", artifact.file.digest));
            self.copy(artifact, to).await?.then_some(()).ok_or_else(lost)
        }
        .boxed()
    }

    /// Makes sure that the store has an artifact's bytes.
    pub async fn keep(self: &Arc<Self>, artifact: &Artifact) -> Result<FileRef> {
        let artifact = &self.brought_here(artifact).await?;
        if matches!(artifact.place, Place::Held(_)) || !self.obtain([&artifact.file]).await? {
            let temp = self.store.temp();
            self.stage(artifact, &temp).await?;
            self.store.put_file(&temp)?;
        }
        Ok(artifact.file)
    }
}
