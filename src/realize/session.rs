//! One run of `realize`: plans each configuration, builds them in one graph, and writes their results.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::messages::Logs;
use super::prepare::{Prepared, prepare};
use super::result::{self, RunFolder};
use crate::base::{Digest, Kind, Result, guard, ui};
use crate::config::{Config, Target};
use crate::cuda::Arches;
use crate::exec::{Budget, Engine, Found};
use crate::lock::{Lock, Resolution};
use crate::store::{Id, Stamps};

/// How often a build starts over when files move under it.
const ATTEMPTS: usize = 4;

/// A configuration that is ready to build.
pub struct Setup {
    pub name: String,
    pub config: Config,
    pub resolution: Resolution,
    pub out_dir: PathBuf,
}

impl Setup {
    pub fn arches(&self, target: &Target) -> Arches {
        target.capabilities.expand(&self.config.tables, &self.resolution.cuda)
    }

    pub fn builds(&self, target: &Target) -> bool {
        !self.arches(target).codes.is_empty()
    }
}

#[derive(Default)]
pub struct Request {
    pub targets: Vec<String>,
    pub keep_going: bool,
    pub dry_run: bool,
    /// The folder that paths in messages are relative to.
    pub here: PathBuf,
    pub copy_to: Option<PathBuf>,
    pub module_id: Option<String>,
    /// Whether the result gets the locked libraries that a link against it needs.
    pub with_libraries: bool,
    /// Whether its programs are about to be started.
    pub for_run: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// By target. Where several variants are built, a variant's are under `VARIANT/TARGET`.
    pub outputs: BTreeMap<String, Output>,
    /// The user's files that the outputs were made from.
    pub inputs: BTreeSet<String>,
    /// The user's folders in which a new file may change them.
    pub folders: BTreeSet<PathBuf>,
    pub steps: Steps,
    /// The records of every target that took part.
    #[serde(skip)]
    pub records: Vec<Id>,
    #[serde(skip)]
    pub run_folder: Option<RunFolder>,
    /// With `--dry-run`, the targets that are out of date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<Vec<String>>,
}

#[derive(Serialize)]
pub struct Output {
    pub path: PathBuf,
    pub digest: Digest,
    pub files: Vec<PathBuf>,
    /// For a library, the files of the result that a program links, before the flags in `link`.
    pub libraries: Vec<PathBuf>,
    pub link: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Steps {
    pub run: usize,
    /// How many of those ran on a cluster, and how many bytes of blobs were sent to it.
    pub remote: usize,
    pub uploaded: u64,
    pub cached: u64,
    pub downloaded: u64,
    pub packages_fetched: u64,
    pub run_by_kind: BTreeMap<String, usize>,
}

pub async fn realize(engine: &Arc<Engine>, lock: &Lock, setups: &[Setup], request: &Request) -> Result<Report> {
    let Some(project) = setups.first().map(|setup| &setup.config.root) else { return Ok(Report::default()) };
    if !request.dry_run {
        for folder in setups.iter().map(|setup| &setup.out_dir).chain(&request.copy_to) {
            result::prepare(engine, folder).await?;
        }
    }
    let stamps = Arc::new(Stamps::load(&engine.store, project));
    let mut attempts = 1;
    let outcome = loop {
        match attempt(engine, lock, setups, request, &stamps).await {
            Err(error) if error.kind() == Kind::Stale && attempts < ATTEMPTS => ui::status("Restarting", error),
            outcome => break outcome,
        }
        attempts += 1;
    };
    let saved = stamps.save(&engine.store).and(engine.history.save(&engine.store));
    let mut report = outcome?;
    saved?;
    let runs = guard(&engine.history.runs);
    runs.iter().for_each(|run| *report.steps.run_by_kind.entry(run.label.kind.clone()).or_default() += 1);
    (report.steps.run, report.steps.cached) = (runs.len(), engine.cached.load(Relaxed));
    report.steps.remote = runs.iter().filter(|run| run.is_remote).count();
    report.steps.downloaded = engine.caches.downloaded.load(Relaxed);
    report.steps.packages_fetched = engine.fetcher.downloaded.load(Relaxed);
    Ok(report)
}

async fn attempt(
    engine: &Arc<Engine>,
    lock: &Lock,
    setups: &[Setup],
    request: &Request,
    stamps: &Arc<Stamps>,
) -> Result<Report> {
    let elsewhere = engine.cluster.as_ref().map_or(0, |cluster| cluster.client.config.jobs);
    let (window, progress) = (Budget::new(2 * engine.options.jobs + 2 + elsewhere, 0), ui::count_bar("Compiling", 0));
    let mut all = Vec::new();
    for setup in setups {
        all.push(prepare(engine, lock, setup, request, stamps, (&window, &progress)).await?);
    }
    let name = |prepared: &Prepared, target: &str| match prepared.setup.name.as_str() {
        variant if setups.len() > 1 && variant != "default" => format!("{variant}/{target}"),
        _ => target.to_owned(),
    };
    let work = || all.iter().flat_map(|prepared| prepared.wanted.iter().map(move |target| (prepared, target)));
    let mut report = Report::default();
    if request.dry_run {
        let blocked = all.iter().flat_map(|prepared| prepared.blocked.iter().map(|target| name(prepared, target)));
        let pending = report.pending.insert(blocked.collect());
        for (prepared, target) in work() {
            pending.extend(prepared.build.peek(target).await?.is_none().then(|| name(prepared, target)));
        }
        return Ok(report);
    }
    let made = all[0].build.all(work().map(|(prepared, target)| prepared.build.make(target))).await;
    progress.finish_and_clear();
    if engine.options.check {
        made?;
        return super::check::verdict(engine, &setups[0].config.root, &setups[0].out_dir).await.map(|()| report);
    }
    let mut below = Vec::new();
    for prepared in all.iter().filter(|_| made.is_ok()) {
        below.push(prepared.account(&request.here).await?);
    }
    save_logs(
        engine,
        &setups[0].config.root,
        all.iter().flat_map(|prepared| guard(&prepared.build.logs).clone()).collect(),
    )?;
    let mut made = made?.into_iter();
    for (prepared, (inputs, records)) in all.iter().zip(below) {
        let found: Vec<Arc<Found>> = made.by_ref().take(prepared.wanted.len()).collect();
        report.run_folder = prepared.deliver(lock, request, &found, &records).await?;
        for (target, found) in prepared.wanted.iter().zip(&found) {
            report.outputs.insert(name(prepared, target), prepared.output(target, found));
        }
        let listed = guard(&prepared.roots.workspace.listed);
        report.folders.extend(listed.iter().filter(|folder| !folder.starts_with(engine.store.root())).cloned());
        report.inputs.extend(inputs);
        report.records.extend(records);
    }
    Ok(report)
}

fn save_logs(engine: &Engine, project: &Path, logs: Logs) -> Result<()> {
    let path = engine.store.project_file(project, "logs");
    let old: Logs = engine.store.load(&path)?.unwrap_or_default();
    let new: Logs = old.clone().into_iter().chain(logs).collect();
    if new == old { Ok(()) } else { engine.store.save(&path, &new) }
}
