//! One run of one step on a Remote Execution cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tonic::{Code, Status};

use super::action::Actions;
use super::artifact::{Artifact, Outputs, RemoteBlob};
use super::executor::{Attempt, AttemptOutcome, Executor, Finished};
use super::history::Run;
use super::request::ClusterRequest;
use crate::base::{RelPath, Result, blocking, files, list, ui};
use crate::cache::Caches;
use crate::includes::parse_depfile;
use crate::remote::{self, Answer, Client, Function};
use crate::sources::{Tracked, Tracker, Wanted};
use crate::store::{Provenance, Reads, Store};

/// After this many steps in a row that failed there and worked here, the cluster gets no more.
const FAILURES: u32 = 8;
/// Inputs up to this size are cheap to send.
const SMALL: u64 = 256 << 10;
const NOT_SENT: &str = "it looked for a file that the cluster was not sent";

pub struct Cluster {
    pub client: Arc<Client>,
    /// The signer of what it makes.
    signer: String,
    actions: Arc<Actions>,
    store: Arc<Store>,
    tracker: Arc<Tracker>,
    started: Instant,
    failures: AtomicU32,
}

/// Where a job had best run.
pub(super) enum Placement {
    /// Nowhere, as the cluster's cache has its outcome.
    Known(AttemptOutcome),
    Here,
    There,
    Either,
}

impl Cluster {
    pub(super) fn among(caches: &Caches, store: &Arc<Store>, tracker: &Arc<Tracker>, started: Instant) -> Option<Self> {
        let backend = caches.backends.iter().find(|backend| backend.config.remote.is_some())?;
        let client = backend.cluster.clone()?;
        Some(Self {
            signer: backend.cluster_signer(),
            actions: Arc::new(Actions::new(store.clone(), client.clone())),
            store: store.clone(),
            tracker: tracker.clone(),
            failures: AtomicU32::new(0),
            started,
            client,
        })
    }

    async fn request(&self, function: Function, job: &Arc<Attempt>) -> Result<Arc<ClusterRequest>> {
        let (actions, shared) = (self.actions.clone(), job.clone());
        job.request.get_or_init(|| blocking(move || actions.request(function, &shared).map(Arc::new))).await.clone()
    }

    pub(super) async fn place(&self, job: &Arc<Attempt>) -> Result<Placement> {
        let Some(offer) = self.client.offer().await else { return Ok(Placement::Here) };
        // A worker may give all files one time, which `#pragma once` would notice. And it has no business with the names
        // of unrelated files.
        if let Some(snapshot) = &job.snapshot
            && (snapshot.has_every_name || snapshot.has_twins()?)
        {
            return Ok(Placement::Here);
        }
        let request = self.request(offer.function, job).await?;
        if !job.is_retry
            && let Ok(Some(outcome)) = self.client.cached(&request.action).await
        {
            return self.receive(job, &request, outcome, Duration::ZERO).await.map(Placement::Known);
        }
        if !self.client.executes().await {
            return Ok(Placement::Here);
        }
        if request.blobs().any(|blob| blob.size > offer.largest_blob) {
            let limit = ui::size(offer.largest_blob);
            ui::warn(failed!("steps with a file over {limit} run on this machine, as {} takes none", self.client));
            return Ok(Placement::Here);
        }
        if self.client.config.only {
            return Ok(Placement::There);
        }
        let step = &job.step;
        if step.heavy || step.reading.as_ref().is_some_and(|reading| reading.source.is_some()) {
            return Ok(Placement::Either);
        }
        // The light steps in between stay with their inputs.
        let local: Vec<_> = request.local_inputs.keys().copied().collect();
        let to_send: u64 = self.client.missing(local).await.unwrap_or_default().iter().map(|blob| blob.size).sum();
        let whole: u64 = step.inputs.iter().map(|(_, artifact)| artifact.file.size).sum();
        Ok(if to_send <= SMALL.max(whole.saturating_sub(to_send)) {
            Placement::There
        } else if step.installed.is_some() {
            // The launcher always preprocesses here.
            Placement::Either
        } else {
            Placement::Here
        })
    }

    fn interrupted(&self, status: &Status) -> AttemptOutcome {
        let lost_blobs = matches!(status.code(), Code::FailedPrecondition | Code::NotFound);
        if lost_blobs {
            self.client.forget();
        }
        AttemptOutcome::Interrupted { why: self.client.explain(status), lost_blobs }
    }

    /// One code stands for a lost input and for a platform that no worker has, and not every server says which.
    async fn has_no_such_worker(&self, job: &Attempt, request: &ClusterRequest, status: &Status) -> bool {
        if status.code() != Code::FailedPrecondition || !job.is_retry || remote::names_missing_blob(status) {
            return false;
        }
        self.client.forget();
        self.client.missing(request.blobs().collect::<Vec<_>>()).await.is_ok_and(|missing| missing.is_empty())
    }

    /// The outputs of a success, and what its depfiles list.
    async fn gather(&self, job: &Attempt, outcome: &remote::ActionOutcome) -> Answer<(Outputs, Vec<String>)> {
        let file = |path: &String| {
            outcome.files.get(path).copied().ok_or_else(|| Status::data_loss(format!("its worker left no {path}")))
        };
        let (mut outputs, mut listed) = (Outputs::new(), Vec::new());
        for depfile in &job.step.depfiles {
            listed.extend(parse_depfile(&String::from_utf8_lossy(&self.client.download(file(depfile)?.0).await?)));
        }
        for (path, _) in &job.step.outputs {
            let (blob, executable) = file(path)?;
            outputs.insert(path.clone(), Artifact::remote(blob, executable));
        }
        Ok((outputs, listed))
    }

    async fn receive(
        &self,
        job: &Attempt,
        request: &ClusterRequest,
        outcome: remote::ActionOutcome,
        start: Duration,
    ) -> Result<AttemptOutcome> {
        let step = &job.step;
        let again_here = |why: &str, wanted| {
            if ui::verbose() {
                ui::status("Repeating", format!("{} on this machine, as {why}", step.label));
            }
            Ok(AttemptOutcome::NeedsFiles(wanted))
        };
        if let Some(name) = request.selection.lacked(&outcome.log) {
            return again_here(&format!("the cluster was not sent {name}"), Wanted::default());
        }
        if outcome.status != 0 {
            if let Some(snapshot) = &job.snapshot {
                let wanted = self.tracker.explain_failure(snapshot, &job.prefixes, &[], &outcome.log)?;
                if !wanted.is_empty() {
                    return again_here(NOT_SENT, wanted);
                }
            }
            let said = outcome.log.lines().next().unwrap_or_default();
            return Ok(AttemptOutcome::Failed(failed!(
                "{} ended with status {}: {said:.200}",
                step.label.kind,
                outcome.status
            )));
        }
        let (outputs, listed) = match self.gather(job, &outcome).await {
            Ok(both) => both,
            Err(status) => return Ok(self.interrupted(&status)),
        };
        if request.wrote_other_files(&outcome) {
            return again_here("a flag made it write another file", Wanted::default());
        }
        // A worker may have no sandbox, so what it read outside its root is for a run here to judge.
        if listed.iter().any(|path| path.parse::<RelPath>().is_err()) {
            return again_here("it read a file outside its root", Wanted::default());
        }
        let tracked = job.snapshot.as_ref().map(|snapshot| self.tracker.track(snapshot, &job.prefixes, &listed));
        let (reads, mut provenance) = match tracked {
            None => (Reads::default(), Provenance::default()),
            Some(Ok(Tracked::Reads(reads, provenance))) => (*reads, provenance),
            Some(Ok(Tracked::FellShort(wanted))) => return again_here(NOT_SENT, wanted),
            Some(Err(error)) => return again_here(&error.to_string(), Wanted::default()),
        };
        if reads.any_name || job.snapshot.is_some() && request.selection.may_have_missed_a_test(&listed)? {
            return again_here("a macro builds the name in a `__has_include`", Wanted::default());
        }
        provenance.signers.insert(self.signer.clone());
        self.failures.store(0, Relaxed);
        let log = super::log::read(std::io::Cursor::new(outcome.log), step.keeps_whole_log)?;
        let label = step.label.clone();
        let run = |duration| Run { label, start, duration, cpu: duration, is_remote: true, ..Run::default() };
        Ok(AttemptOutcome::Finished(Box::new(Finished {
            outputs,
            log,
            reads,
            provenance,
            run: outcome.duration.map(run),
        })))
    }

    /// For a step that failed there and then worked here.
    pub(super) async fn note_failure(&self, why: &str) {
        if self.client.executes().await {
            ui::warn(failed!("a step ran on this machine after it failed on the cluster {}: {why}", self.client));
            if self.failures.fetch_add(1, Relaxed) + 1 >= FAILURES {
                self.client.stop_executing("too many failed there");
            }
        }
    }

    /// The same file on this machine, under its real digest. `None` if the cluster has lost it.
    pub(super) async fn download(&self, artifact: &Artifact, remote: &RemoteBlob) -> Result<Option<Artifact>> {
        let fetch = || async {
            let Ok(bytes) = self.client.download(remote.blob).await else {
                if !self.client.is_down() {
                    ui::warn(failed!("the cluster {} lost an output, so its step runs on this machine", self.client));
                }
                return Ok(None);
            };
            let temp = self.store.temp();
            fs_err::write(&*temp, bytes)?;
            files::set_executable(&temp, artifact.file.executable)?;
            let here = Artifact::temporary(temp)?.derived_from(artifact);
            self.actions.remember(here.file.digest, remote.blob);
            Ok(Some(here))
        };
        remote.downloaded.get_or_init(fetch).await.clone()
    }

    async fn send(&self, function: Function, job: &Arc<Attempt>) -> Result<AttemptOutcome> {
        let request = self.request(function, job).await?;
        if let Err(status) = self.actions.upload(&request).await? {
            return Ok(self.interrupted(&status));
        }
        let (start, label) = (self.started.elapsed(), &job.step.label);
        let status = match self.client.execute(&request.action, (&label.kind, label.subject()), job.is_retry).await {
            Ok(outcome) => return self.receive(job, &request, outcome, start).await,
            Err(status) => status,
        };
        if self.has_no_such_worker(job, &request, &status).await {
            let pairs = self.client.config.properties.iter().map(|(name, value)| format!("{name}={value}"));
            let wanted = if pairs.len() == 0 { "a step with no properties".to_owned() } else { list(pairs) };
            self.client.stop_executing(&format!("it has no worker for {wanted} ({})", self.client.explain(&status)));
        }
        Ok(self.interrupted(&status))
    }
}

#[async_trait]
impl Executor for Cluster {
    async fn execute(&self, job: &Arc<Attempt>) -> Result<AttemptOutcome> {
        match self.client.offer().await {
            Some(offer) => self.send(offer.function, job).await,
            None => Ok(AttemptOutcome::Interrupted { why: "it is down".to_owned(), lost_blobs: false }),
        }
    }
}
