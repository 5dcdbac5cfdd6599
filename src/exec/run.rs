//! One run of one step on this machine: lay out its root, wait for room, run it, and take its outputs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::try_join_all;

use super::Found;
use super::history::{Run, differences, short};
use super::reads::{Probes, header_names, parse_depfile, scan};
use super::sandbox::{self, Job, Mode};
use super::step::Producer;
use super::view::last_part;
use super::{Engine, INPUTS, Keep, PROJECT, Step, log};
use crate::base::{Error, RelPath, Result, blocking, files, locked, ui};
use crate::store::{FileRef, Reads, Record, Temp};

/// What a step is assumed to need before it has ever run.
const HEAVY_MEMORY: u64 = 3 << 30;
const LIGHT_MEMORY: u64 = 600 << 20;

fn outside(path: &str) -> Error {
    failed!("{path} is outside the locked toolchain and the declared folders")
        .help("for a library of the system, declare its conda-forge package under [libraries] and name it in the target's `deps`")
        .help("for your own files, add their folder to the target's `include`, through [inputs] if it is outside the project")
}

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
            let mut found = Found {
                reads: engine.reads(step, &job, &listed)?,
                record: Record { signers: step.signers(), ..Record::default() },
                ids: Vec::new(),
            };
            found.record.logs.extend(Some((String::new(), log)).filter(|(_, log)| !log.is_empty()));
            let outputs = step.freeform.as_ref().map_or(Ok(step.outputs.clone()), |own| own.written(&job.root))?;
            ensure_room(&job.root, step, &outputs)?;
            // Nothing saw what such a command read, so its outputs stay on this machine.
            let is_unchecked = step.freeform.is_some() && !sandbox::confines(job.mode);
            found.record.signers.extend(is_unchecked.then(|| crate::cache::UNSPLIT.to_owned()));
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
                        locked(&producer.transient).insert(path.clone(), held);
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
        locked(&self.history.runs).push(run);
        Ok(())
    }

    pub(super) async fn job(&self, step: &Step) -> Result<Job> {
        let prefixes = try_join_all(step.mounts.iter().map(|mount| self.fetcher.prefix(&mount.prefix))).await?;
        let mut mounts: Vec<(String, PathBuf)> =
            step.mounts.iter().map(|mount| mount.path.clone()).zip(prefixes).collect();
        if let Some(view) = &step.view {
            let snapshot = view.snapshot(&self.store).await?;
            mounts.extend([PROJECT, INPUTS].map(|top| (top.to_owned(), snapshot.join(top))));
        }
        let mode = self.mode.get_or_init(|| sandbox::choose(&self.store)).await.clone()?;
        // A mirror may lack the shell, and only the portable sandbox can borrow the machine's.
        let lacks_shell = step.shell && !mounts.iter().any(|(_, folder)| folder.join("bin/bash").exists());
        let mode = if lacks_shell { Mode::Portable } else { mode };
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

    fn probes(&self, path: &Path) -> Result<Arc<Probes>> {
        if let Some(known) = locked(&self.probes).get(path) {
            return Ok(known.clone());
        }
        let probes = Arc::new(scan(&fs_err::read(path)?));
        locked(&self.probes).insert(path.to_owned(), probes.clone());
        Ok(probes)
    }

    /// Checks that a step read nothing from outside, and lists what it asked of its view.
    pub(super) fn reads(&self, step: &Step, job: &Job, listed: &[String]) -> Result<Reads> {
        let Some(view) = &step.view else {
            let folders = job.mounts.iter().map(|(_, folder)| folder).chain([&job.root]);
            let folders: Vec<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
            let own = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
            let strays = |path: &&String| {
                job.mode == Mode::Portable
                    && job.root.is_absolute()
                    && job.root.join(path).canonicalize().is_ok_and(|real| !own(&real))
            };
            return listed.iter().find(strays).map_or(Ok(Reads::default()), |path| Err(outside(path)));
        };
        let mut reads = Reads::default();
        reads.names.extend(step.argv.iter().flat_map(|argument| header_names(argument)));
        // A flag can name a file that no depfile lists, as `@file` and `-fprofile-use=` do.
        let parts = step
            .argv
            .iter()
            .flat_map(|argument| argument.split(['=', ',', '@']))
            .filter_map(|part| part.parse::<RelPath>().ok());
        reads.files.extend(parts.map(|path| path.to_string()).filter(|path| view.file(path).is_some()));
        for spelt in listed {
            let path: RelPath = spelt.parse().map_err(|_| outside(spelt))?;
            let within = |(name, folder): &(String, PathBuf)| {
                Some(folder.join(path.as_str().strip_prefix(name)?.strip_prefix('/')?))
            };
            let Some(on_disk) = job.mounts.iter().find_map(within) else { continue };
            let is_own = [PROJECT, INPUTS].iter().any(|top| path.as_str().split('/').next() == Some(top));
            if is_own && view.file(path.as_str()).is_none() {
                return Err(failed!("cannot follow {spelt} to a file").help("name headers without `\\` or line breaks"));
            }
            reads.names.insert(path.name().to_owned());
            if is_own {
                reads.files.insert(path.to_string());
                // `a/../b.h` finds b.h only while the folder `a` exists.
                reads.names.extend(spelt.match_indices("/../").map(|(at, _)| last_part(&spelt[..at]).to_owned()));
            }
            // After a link, `..` leads elsewhere than the text suggests.
            let as_spelt = || {
                job.mounts
                    .iter()
                    .find_map(|(name, folder)| Some(folder.join(Path::new(spelt).strip_prefix(name).ok()?)))
            };
            let probes =
                self.probes(&Some(on_disk).filter(|path| path.exists()).or_else(as_spelt).unwrap_or_default())?;
            reads.names.extend(probes.names.iter().cloned());
            reads.any_name |= is_own && probes.indirect;
        }
        if step.reads_all {
            reads.files.extend(view.files.keys().cloned());
            reads.any_name = true;
        }
        Ok(reads)
    }
}
