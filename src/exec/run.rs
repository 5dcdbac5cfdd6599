//! One run of one step on this machine: lay out its root, wait for room, run it, and take its outputs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::try_join_all;

use super::Found;
use super::history::{Run, differences, short};
use super::reads::parse_depfile;
use super::sandbox::{self, Job, Mode};
use super::step::Producer;
use super::{Engine, INPUTS, Keep, PROJECT, Step, log};
use crate::base::{Result, blocking, files, guard, ui};
use crate::cache::{LOCAL_ONLY, UNCACHED};
use crate::store::{FileRef, Record, Temp};

/// What a step is assumed to need before it has ever run.
const HEAVY_MEMORY: u64 = 3 << 30;
const LIGHT_MEMORY: u64 = 600 << 20;

/// Not every tool notices a failed write, so outputs that may have been cut short are refused.
fn ensure_room(root: &Path, step: &Step, outputs: &[(String, Keep)]) -> Result<()> {
    let is_full = rustix::fs::statvfs(root)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 16 << 20);
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
    if is_full || outputs.iter().any(|(path, _)| root.join(path).metadata().is_ok_and(|file| file.len() >= limit)) {
        return Err(failed!("there was no room for the output of {}", step.label)
            .help("free some space, as with `cudabuild store gc`"));
    }
    Ok(())
}

/// With no sandbox, nothing sees what a command reads, or what a flag makes a tool read outside its root.
fn unconfined_signer(step: &Step, mode: Mode) -> Option<&'static str> {
    let is_exposed = step.flags.outside.is_some() || step.freeform.is_some();
    if !is_exposed || sandbox::confines(mode) {
        return None;
    }
    let Some(flag) = &step.flags.outside else { return Some(LOCAL_ONLY) };
    let warning = failed!(
        "target `{}` is built without the cache, as `{flag}` names a path outside the project",
        step.label.target
    );
    ui::warn(warning.help(
        "this machine has neither user namespaces nor Landlock to hide that path; name one in the target's folders",
    ));
    Some(UNCACHED)
}

impl Engine {
    /// Runs a step within `memory`, and returns its folder, how it ended, and what it printed.
    async fn launch(self: &Arc<Self>, step: &Step, memory: u64) -> Result<(Temp, Job, Run, Option<String>, String)> {
        let (folder, mut job) = (self.store.temp(), self.job(step).await?);
        job.root = folder.join("root");
        for path in ["tmp", "out"] {
            fs_err::create_dir_all(job.root.join(path))?;
        }
        let places: Vec<PathBuf> = step.inputs.iter().map(|(path, _)| job.root.join(path)).collect();
        crate::base::unique(places.iter().filter_map(|place| place.parent()))
            .into_iter()
            .try_for_each(fs_err::create_dir_all)?;
        try_join_all(step.inputs.iter().zip(&places).map(|((_, artifact), place)| self.stage(artifact, place))).await?;
        step.freeform.iter().try_for_each(|freeform| freeform.arrange(&job.root, &places))?;

        let permit = self.budget.acquire(step.urgency, memory).await?;
        let token = sandbox::jobserver::token().await?;
        if ui::verbose() {
            ui::status("Running", shlex::try_join(step.argv.iter().map(String::as_str)).unwrap_or_default());
        }
        let start = self.started.elapsed();
        let outcome = sandbox::run(&job, &folder).await?;
        let duration = self.started.elapsed() - start;
        drop((token, permit));
        let run = Run {
            label: step.label.clone(),
            start,
            duration,
            cpu: outcome.cpu,
            memory: outcome.memory,
            ..Run::default()
        };
        let log = log::read(fs_err::File::open(folder.join(sandbox::LOG))?, step.keeps_whole_log)?;
        Ok((folder, job, run, outcome.failure(), log))
    }

    pub(super) async fn execute(self: &Arc<Self>, producer: &Arc<Producer>) -> Result<Found> {
        let step = &producer.step;
        let guess = if step.heavy { HEAVY_MEMORY } else { LIGHT_MEMORY };
        let memory = self
            .history
            .like(&self.store, &step.label)
            .filter(|run| !run.is_remote)
            .map_or(guess, |run| run.memory + run.memory / 4);
        let (mut folder, mut job, mut run, mut failure, mut log) = self.launch(step, memory).await?;
        if failure.as_ref().is_some_and(|how| how.ends_with("signal 9") || log::reports_out_of_memory(&log)) {
            ui::warn(
                failed!("{} seems to have run out of memory, so it runs again alone", step.label)
                    .help("a lower --memory or -j avoids this"),
            );
            (folder, job, run, failure, log) = self.launch(step, u64::MAX).await?;
        }
        if let Some(how) = failure {
            return Err(failed!("{} {how}", step.label.kind).with_output(log));
        }

        let (engine, producer) = (self.clone(), producer.clone());
        blocking(move || {
            let (step, _folder) = (&producer.step, folder);
            let mut listed = Vec::new();
            for depfile in &step.depfiles {
                listed.extend(parse_depfile(&String::from_utf8_lossy(&fs_err::read(job.root.join(depfile))?)));
            }
            let reads = engine.reads(step, &job, &listed)?;
            let record = Record { signers: step.signers_after(&reads), ..Record::default() };
            let mut found = Found { reads, record, ids: Vec::new() };
            found.record.logs.extend(Some((String::new(), log)).filter(|(_, log)| !log.is_empty()));
            let outputs = step.freeform.as_ref().map_or(Ok(step.outputs.clone()), |own| own.written(&job.root))?;
            ensure_room(&job.root, step, &outputs)?;
            found.record.signers.extend(unconfined_signer(step, job.mode).map(str::to_owned));
            for (path, keep) in &outputs {
                let written = job.root.join(path);
                if !written.is_file() {
                    return Err(failed!("{} did not write {path}", step.label.kind));
                }
                let file = match keep {
                    Keep::Stored => engine.store.put_file(&written)?,
                    Keep::Private => FileRef { private: true, ..engine.store.put_file(&written)? },
                    Keep::Transient => {
                        let held = engine.store.temp();
                        fs_err::rename(&written, &*held)?;
                        let file = FileRef::of(&held)?;
                        guard(&producer.transient).insert(path.clone(), held);
                        file
                    }
                };
                found.record.outputs.insert(path.clone(), file);
            }
            engine.note(step, run, &found)?;
            Ok(found)
        })
        .await
    }

    /// Adds a run to the history. Its reasons come from the very facts that its key is made of.
    pub(super) fn note(&self, step: &Step, mut run: Run, found: &Found) -> Result<()> {
        let read = step.view.as_ref().map(|view| view.facts(&found.reads)).transpose()?.flatten();
        let facts = [step.facts()?].into_iter().chain(read).flat_map(|facts| facts.0);
        run.facts = facts.map(|(name, digest)| (name, short(digest))).collect();
        run.outputs = found.record.outputs.values().map(|file| short(file.digest)).collect();
        run.because =
            match self.history.past(&self.store).get(&step.label).map(|last| differences(&last.facts, &run.facts)) {
                None => strings!["it had not run in this project"],
                Some(changes) if changes.is_empty() => {
                    strings!["its output was needed again, and was not in the store"]
                }
                Some(changes) => changes,
            };
        guard(&self.history.runs).push(run);
        Ok(())
    }

    async fn mode_for(&self, step: &Step) -> Result<Mode> {
        let mode = self.mode.get_or_init(|| sandbox::choose(&self.store)).await.clone()?;
        let mut packages = step.mounts.iter().flat_map(|mount| &mount.prefix.packages);
        if mode == Mode::Portable || !step.shell || packages.any(|package| package.name == "bash") {
            return Ok(mode);
        }
        // Only the portable sandbox can borrow the machine's shell.
        let help = "its source had none when the lock was made; if it has now, run `cudabuild lock --update`";
        if sandbox::is_forced() {
            let error = failed!("the namespaces sandbox needs bash, which the lock does not hold");
            return Err(error.help(help).help("or unset CUDABUILD_SANDBOX"));
        }
        ui::warn(failed!("the lock holds no bash, so steps that need a shell run in the portable sandbox").help(help));
        Ok(Mode::Portable)
    }

    /// Completes the key of a user's command.
    pub async fn with_sandbox(&self, mut step: Step) -> Result<Step> {
        let identity = sandbox::identity(self.mode_for(&step).await?)?;
        if let Some(freeform) = &mut step.freeform {
            freeform.sandbox = Some(identity);
        }
        Ok(step)
    }

    pub(super) async fn job(&self, step: &Step) -> Result<Job> {
        let prefixes = try_join_all(step.mounts.iter().map(|mount| self.fetcher.prefix(&mount.prefix))).await?;
        let mut mounts: Vec<(String, PathBuf)> =
            step.mounts.iter().map(|mount| mount.path.clone()).zip(prefixes).collect();
        if let Some(view) = &step.view {
            let snapshot = view.snapshot(&self.store).await?;
            mounts.extend([PROJECT, INPUTS].map(|top| (top.to_owned(), snapshot.join(top))));
        }
        let mode = self.mode_for(step).await?;
        let epoch = files::EPOCH.to_string();
        // Tools trust `PWD` when it names the working folder, and this name is the same everywhere.
        let fixed = [
            ("PWD", "/proc/self/cwd"),
            ("TMPDIR", "tmp"),
            ("PATH", "tools/bin"),
            ("LC_ALL", "C"),
            ("TZ", "UTC"),
            ("SOURCE_DATE_EPOCH", &epoch),
        ];
        let env = fixed
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(step.env.clone())
            .collect();
        let folder = step.freeform.as_ref().map(|freeform| freeform.folder.clone());
        Ok(Job { mode, root: PathBuf::new(), mounts, argv: step.argv.clone(), env, shell: step.shell, folder })
    }
}
