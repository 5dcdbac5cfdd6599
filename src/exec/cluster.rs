//! Decides where a step runs, and runs it on a cluster. Whatever goes wrong there, the step runs here instead.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::Code;

use super::action::{Folders, Request};
use super::distant::Origin;
use super::history::Run;
use super::reads::parse_depfile;
use super::sandbox::Job;
use super::{Budget, Done, Engine, Found, Keep, Step};
use crate::base::{Digest, RelPath, Result, ui};
use crate::cache::Caches;
use crate::remote::{Blob, Client, Function, Outcome};

const ATTEMPTS: usize = 3;
/// After this many steps in a row that failed there and worked here, the cluster gets no more.
const FAILURES: u32 = 8;
/// Inputs up to this size are cheap to send.
const SMALL: u64 = 256 << 10;

pub struct Cluster {
    pub client: Arc<Client>,
    /// Who vouches for what it makes.
    pub(super) signer: String,
    pub(super) folders: Folders,
    /// The server's names for files of this machine.
    pub(super) blobs: Mutex<HashMap<Digest, Blob>>,
    slots: Budget,
    cores: Semaphore,
    failures: AtomicU32,
}

/// Why a step comes back to this machine.
enum Back<'a> {
    /// It is better off here.
    Chosen(Option<SemaphorePermit<'a>>),
    Failed(String),
}

impl Cluster {
    pub(super) fn among(caches: &Caches, cores: usize) -> Option<Self> {
        let backend = caches.backends.iter().find(|backend| backend.config.remote.is_some())?;
        let client = backend.cluster.clone()?;
        Some(Self {
            signer: backend.cluster_signer(),
            folders: Folders::default(),
            blobs: Mutex::default(),
            slots: Budget::new(client.config.jobs, 0),
            cores: Semaphore::new(cores),
            failures: AtomicU32::new(0),
            client,
        })
    }

    /// A place on the cluster, unless a core here comes free first or the inputs are mostly here.
    async fn slot(&self, step: &Step, request: &Request) -> Result<Result<impl Drop, Back<'_>>> {
        let slot = self.slots.acquire(step.urgency, 0);
        if self.client.config.only {
            return slot.await.map(Ok);
        }
        let missing = self.client.missing(request.own.clone()).await.unwrap_or_default();
        let to_send: u64 = missing.iter().map(|blob| blob.size).sum();
        let whole: u64 = step.inputs.iter().map(|(_, artifact)| artifact.file.size).sum();
        if to_send > SMALL.max(whole.saturating_sub(to_send)) {
            return Ok(Err(Back::Chosen(self.cores.acquire().await.ok())));
        }
        // The light steps between stay with their inputs.
        let is_worth_a_core = step.heavy || step.source.is_some();
        let idle_core = async {
            loop {
                match self.cores.try_acquire() {
                    Ok(core) => return core,
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        tokio::select! {
            biased;
            core = idle_core, if is_worth_a_core => Ok(Err(Back::Chosen(Some(core)))),
            slot = slot => slot.map(Ok),
        }
    }
}

impl Engine {
    pub(super) async fn run_anywhere(self: &Arc<Self>, cluster: &Cluster, step: Step) -> Result<Done> {
        // A record of transient outputs would have this machine make them again for the next step.
        let is_useless = cluster.client.config.only && step.outputs.iter().any(|(_, keep)| *keep == Keep::Transient);
        let is_known = step.is_all_here() && !is_useless && self.lookup(&step.question()?).await?.is_some();
        let function = if is_known { None } else { cluster.client.function().await };
        let Some(function) = function else { return self.run_here(step).await };
        let why = match self.send(cluster, function, &step).await? {
            Ok(done) => return Ok(done),
            Err(Back::Chosen(_core)) => return self.run_here(step).await,
            Err(Back::Failed(why)) => why,
        };
        // A step that fails here too is the user's to mend, and says nothing of the cluster.
        let done = self.run_here(step).await?;
        if cluster.client.executes().await {
            ui::warn(failed!("a step ran on this machine after it failed on the cluster {}: {why}", cluster.client));
            if cluster.failures.fetch_add(1, Relaxed) + 1 >= FAILURES {
                cluster.client.stop_executing("too many failed there");
            }
        }
        Ok(done)
    }

    async fn send<'a>(
        self: &Arc<Self>,
        cluster: &'a Cluster,
        function: Function,
        step: &Step,
    ) -> Result<Result<Done, Back<'a>>> {
        let (client, job, mut step) = (&cluster.client, self.job(step).await?, step.clone());
        let (mut why, mut recheck_blobs) = (String::new(), false);
        for attempt in 0..ATTEMPTS {
            let (request, mut start) = (self.request(cluster, function, &step, &job).await?, self.started.elapsed());
            let mut outcome =
                if attempt == 0 { client.cached(&request.action).await.ok().flatten().map(Ok) } else { None };
            if outcome.is_none() && client.executes().await {
                let _slot = match cluster.slot(&step, &request).await? {
                    Ok(slot) => slot,
                    Err(back) => return Ok(Err(back)),
                };
                let run = async {
                    request.upload(cluster, recheck_blobs).await?;
                    start = self.started.elapsed();
                    client.execute(&request.action, (&step.label.kind, step.label.subject()), attempt > 0).await
                };
                outcome = Some(run.await);
            }
            let status = match outcome {
                None => return Ok(Err(Back::Chosen(None))),
                Some(Ok(outcome)) if outcome.status != 0 => {
                    let said = outcome.log.lines().next().unwrap_or_default();
                    return Ok(Err(Back::Failed(format!(
                        "{} ended with status {}: {said:.200}",
                        step.label.kind, outcome.status
                    ))));
                }
                Some(Ok(outcome)) => match self.receive(cluster, &step, &job, outcome, start).await? {
                    Ok(Some(done)) => {
                        cluster.failures.store(0, Relaxed);
                        return Ok(Ok(done));
                    }
                    Ok(None) => return Ok(Err(Back::Chosen(None))),
                    Err(status) => status,
                },
                Some(Err(status)) => status,
            };
            why = client.explain(&status);
            // The server lost a blob. Those that only it had are fetched or made here, to be sent again.
            if matches!(status.code(), Code::FailedPrecondition | Code::NotFound) {
                client.forget();
                (recheck_blobs, step) = (true, self.with_inputs_here(step).await?);
            }
        }
        Ok(Err(Back::Failed(why)))
    }

    /// A success as a step's result. `None` if it cannot be relied on.
    async fn receive(
        self: &Arc<Self>,
        cluster: &Cluster,
        step: &Step,
        job: &Job,
        outcome: Outcome,
        start: Duration,
    ) -> Result<Result<Option<Done>, tonic::Status>> {
        let file = |path: &String| {
            outcome
                .files
                .get(path)
                .copied()
                .ok_or_else(|| tonic::Status::data_loss(format!("its worker left no {path}")))
        };
        let gather = async {
            let mut listed = Vec::new();
            for depfile in &step.depfiles {
                listed
                    .extend(parse_depfile(&String::from_utf8_lossy(&cluster.client.download(file(depfile)?.0).await?)));
            }
            Ok((listed, step.outputs.iter().map(|(path, _)| file(path)).collect::<Result<Vec<_>, _>>()?))
        };
        let (listed, files) = match gather.await {
            Ok(both) => both,
            Err(status) => return Ok(Err(status)),
        };
        // A worker may have no sandbox, and may give all files one time, which `#pragma once` would notice.
        let reads =
            self.reads(step, job, &listed).ok().filter(|_| listed.iter().all(|path| path.parse::<RelPath>().is_ok()));
        let may_differ = |reads: &crate::store::Reads| {
            step.view
                .iter()
                .any(|view| view.missed_on_cluster(reads) || reads.files.iter().any(|path| view.is_twin(path)))
        };
        let Some(reads) = reads.filter(|reads| !may_differ(reads)) else { return Ok(Ok(None)) };

        let mut found = Found { reads, ..Found::default() };
        found.record.signers = step.signers_after(&found.reads).into_iter().chain([cluster.signer.clone()]).collect();
        let log = super::log::read(std::io::Cursor::new(outcome.log), step.keeps_whole_log)?;
        found.record.logs.extend(Some((String::new(), log)).filter(|(_, log)| !log.is_empty()));
        let (origin, signers) = (Origin::new(step.clone()), Arc::new(found.record.signers.clone()));
        let artifact = |((path, _), file): (&(String, Keep), _)| (path.clone(), origin.artifact(path, file, &signers));
        let outputs: std::collections::BTreeMap<_, _> = step.outputs.iter().zip(files).map(artifact).collect();
        found.record.outputs = outputs.iter().map(|(path, artifact)| (path.clone(), artifact.file)).collect();
        match outcome.duration {
            Some(duration) => self.note(
                step,
                Run { label: step.label.clone(), start, duration, cpu: duration, is_remote: true, ..Run::default() },
                &found,
            )?,
            None => drop(self.cached.fetch_add(1, Relaxed)),
        }
        // An action holds the whole view. A record holds only what was read, and so outlasts other files' edits.
        let is_final = step.view.is_some() || step.outputs.is_empty();
        if is_final && step.is_all_here() && step.outputs.iter().all(|(_, keep)| *keep == Keep::Stored) {
            for (path, artifact) in &outputs {
                found.record.outputs.insert(path.clone(), self.keep(artifact).await?);
            }
            found = self.remember(&step.question()?, found).await?;
        }
        Ok(Ok(Some(Done { outputs, found, ran: outcome.duration.is_some() })))
    }
}
