//! Gives a step's outputs from a record where one exists, and runs the step where none does.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::history::History;
use super::reads::Probes;
use super::sandbox::Mode;
use super::step::{Place, Producer};
use super::{Artifact, Budget, Step, View};
use crate::base::{Digest, Error, Facts, Kind, Result, blocking, files, locked};
use crate::fetch::Fetcher;
use crate::store::{FileRef, Reads, Record, Store};

pub struct Options {
    pub jobs: usize,
    pub memory: u64,
}

pub struct Engine {
    pub fetcher: Arc<Fetcher>,
    pub store: Arc<Store>,
    pub history: History,
    pub options: Options,
    pub cached: AtomicU64,
    pub(super) budget: Budget,
    pub(super) started: Instant,
    pub(super) mode: tokio::sync::OnceCell<Result<Mode>>,
    pub(super) probes: Mutex<HashMap<PathBuf, Arc<Probes>>>,
}

/// A record, with what was read to make it.
#[derive(Clone, Default)]
pub struct Found {
    pub record: Record,
    pub reads: Reads,
}

pub struct Done {
    pub outputs: BTreeMap<String, Artifact>,
    pub log: String,
    pub reads: Reads,
    pub ran: bool,
}

impl Done {
    pub fn output(&self, path: &str) -> Result<Artifact> {
        self.outputs
            .get(path)
            .cloned()
            .ok_or_else(|| failed!("a record lacks {path}").help("run `cudabuild store verify --repair`"))
    }
}

/// The key of a record that also depends on what was read from a view.
fn key_with(base: Digest, read: &Facts) -> Digest {
    Facts::default().add("base", base).add("read", read.key()).key()
}

impl Engine {
    pub fn new(fetcher: Arc<Fetcher>, project: &Path, options: Options) -> Self {
        let store = fetcher.store.clone();
        Self {
            history: History::new(store.project_file(project, "history")),
            budget: Budget::new(options.jobs, options.memory),
            cached: AtomicU64::new(0),
            started: Instant::now(),
            mode: tokio::sync::OnceCell::new(),
            probes: Mutex::default(),
            fetcher,
            store,
            options,
        }
    }

    /// The record under `base`. With a view, that is the one whose reads the view answers as it did then.
    pub async fn lookup(&self, base: Digest, view: Option<&View>) -> Result<Option<Found>> {
        let Some(view) = view else {
            return Ok(self.store.record(base).map(|record| Found { record, reads: Reads::default() }));
        };
        for reads in self.store.reads(base) {
            if let Some(record) = view.facts(&reads)?.and_then(|read| self.store.record(key_with(base, &read))) {
                return Ok(Some(Found { record, reads }));
            }
        }
        Ok(None)
    }

    pub fn remember(&self, base: Digest, view: Option<&View>, found: &Found) -> Result<()> {
        let Some(view) = view else { return self.store.put_record(base, &found.record) };
        let read = view.facts(&found.reads)?.ok_or_else(|| failed!("a step read a file outside its view"))?;
        self.store.put_record(key_with(base, &read), &found.record)?;
        self.store.add_reads(base, &found.reads)
    }

    /// Whether the store has the bytes of all these files.
    pub async fn obtain<'a>(&self, files: impl IntoIterator<Item = &'a FileRef>) -> bool {
        files.into_iter().all(|file| self.store.has_blob(file.digest))
    }

    /// A record whose outputs are all at hand: the one under `base`, or else the one that `make` gives.
    pub async fn memo(
        &self,
        base: Digest,
        view: Option<&View>,
        make: impl Future<Output = Result<Found>>,
    ) -> Result<Found> {
        let mut held = None;
        loop {
            if let Some(found) = self.lookup(base, view).await?
                && self.obtain(found.record.outputs.values()).await
            {
                self.cached.fetch_add(1, Relaxed);
                return Ok(found);
            }
            if held.is_some() {
                let found = make.await?;
                self.remember(base, view, &found)?;
                return Ok(found);
            }
            held = Some(self.store.lock(base).await?);
        }
    }

    pub async fn run(self: &Arc<Self>, step: Step) -> Result<Done> {
        let base = step.facts()?.key();
        let producer = Arc::new(Producer { step, transient: Mutex::default(), rerun: tokio::sync::OnceCell::new() });
        let view = producer.step.view.as_deref();
        let mut held = None;
        let (found, ran) = loop {
            if let Some(found) = self.lookup(base, view).await? {
                self.cached.fetch_add(1, Relaxed);
                break (found, false);
            }
            if held.is_some() {
                let found = self.execute(&producer).await?;
                self.remember(base, view, &found)?;
                break (found, true);
            }
            held = Some(self.store.lock(base).await?);
        };
        let artifact = |(path, file): (&String, &FileRef)| {
            (path.clone(), Artifact { file: *file, place: Place::Made(producer.clone(), path.clone()) })
        };
        let outputs = found.record.outputs.iter().map(artifact).collect();
        Ok(Done { outputs, log: found.record.logs.into_values().collect(), reads: found.reads, ran })
    }

    /// Runs a step again for bytes that its record names but the store no longer has.
    async fn rerun(self: &Arc<Self>, producer: &Arc<Producer>, path: &str, wanted: FileRef) -> Result<()> {
        let again = || async {
            let found = self.execute(producer).await?;
            self.remember(producer.step.facts()?.key(), producer.step.view.as_deref(), &found)?;
            match found.record.outputs.get(path) {
                Some(file) if *file == wanted => Ok(()),
                _ => Err(Error::new(Kind::Stale, format!("{path} came out differently from its record"))),
            }
        };
        producer.rerun.get_or_init(again).await.clone()
    }

    /// Writes an artifact's bytes to a new file.
    pub fn stage<'a>(self: &'a Arc<Self>, artifact: &'a Artifact, to: &'a Path) -> BoxFuture<'a, Result<()>> {
        let copy = async move || -> Result<bool> {
            if let Place::Made(producer, path) = &artifact.place
                && let Some(held) = locked(&producer.transient).get(path)
            {
                return files::link_or_copy(held, to).map(|()| true);
            }
            let (store, file, to) = (self.store.clone(), artifact.file, to.to_owned());
            match self.obtain([&file]).await {
                true if file.size > 1 << 20 => blocking(move || store.copy_blob(&file, &to)).await,
                true => store.copy_blob(&file, &to),
                false => Ok(false),
            }
        };
        async move {
            match &artifact.place {
                Place::Inline(bytes) => return Ok(fs_err::write(to, bytes)?),
                Place::Source(source) => return source.copy_to(to),
                _ if copy().await? => return Ok(()),
                Place::Made(producer, path) => self.rerun(producer, path, artifact.file).await?,
                Place::Stored => {}
            }
            let lost =
                || Error::new(Kind::Stale, format!("the store's copy of {:.12} was damaged", artifact.file.digest));
            copy().await?.then_some(()).ok_or_else(lost)
        }
        .boxed()
    }

    /// Makes sure that the store has an artifact's bytes.
    pub async fn keep(self: &Arc<Self>, artifact: &Artifact) -> Result<FileRef> {
        if !self.obtain([&artifact.file]).await {
            let temp = self.store.temp();
            self.stage(artifact, &temp).await?;
            self.store.put_file(&temp)?;
        }
        Ok(artifact.file)
    }
}
