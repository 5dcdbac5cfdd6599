//! One run of one step on this machine: lay out its root, run it in the sandbox, and take its outputs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::{OnceCell, Semaphore};

use super::artifact::{Artifact, Location, Outputs};
use super::executor::{Attempt, AttemptOutcome, Executor, Finished};
use super::history::Run;
use super::installed::Installed;
use super::log;
use super::needs::Needs;
use super::sandbox::{self, FROM_ELSEWHERE, Mode};
use super::step::{BuiltIn, Keep, Step};
use crate::base::{Result, blocking, files, ui, unique};
use crate::includes::parse_depfile;
use crate::sources::{INPUTS, PROJECT, Tracked, Tracker, outside};
use crate::store::{FileRef, Provenance, Reads, Reuse, Store, Temp};

const REMOVALS_AT_ONCE: usize = 4;
/// What every step's root has.
const DIRECTORIES: [&str; 2] = ["tmp", "out"];
/// A compile's other files may quote NVIDIA's headers, as those of `-save-temps` and `-fdump-*` do, unless they end so.
const WITHOUT_SOURCE_TEXT: [&str; 4] = [".gcno", ".dwo", ".su", ".ci"];

pub struct Local {
    store: Arc<Store>,
    tracker: Arc<Tracker>,
    started: Instant,
    mode: OnceCell<Result<Mode>>,
    removals: Arc<Semaphore>,
}

/// A job, laid out in a directory of its own.
struct Prepared {
    job: Arc<Attempt>,
    store: Arc<Store>,
    folder: Temp,
    call: sandbox::SandboxJob,
}

impl Local {
    pub fn new(store: Arc<Store>, tracker: Arc<Tracker>, started: Instant) -> Self {
        Self { store, tracker, started, mode: OnceCell::new(), removals: Arc::new(Semaphore::new(REMOVALS_AT_ONCE)) }
    }

    /// Removing a directory can wait on the disk, which must not keep a core idle. Closing the store removes what is left.
    fn remove_later(&self, folder: Temp) {
        let removals = self.removals.clone();
        tokio::spawn(async move {
            let _turn = removals.acquire().await;
            let _ = tokio::task::spawn_blocking(|| drop(folder)).await;
        });
    }

    pub async fn mode_for(&self, step: &Step) -> Result<Mode> {
        if step.installed.is_some() {
            return Ok(Mode::Open);
        }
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
}

#[async_trait]
impl Executor for Local {
    async fn execute(&self, job: &Arc<Attempt>) -> Result<AttemptOutcome> {
        if let Some(work) = job.step.built_in.clone() {
            let (job, store, start) = (job.clone(), self.store.clone(), self.started.elapsed());
            return blocking(move || run_built_in(&job.step, &work, &store, start)).await;
        }
        let (step, mode) = (&job.step, self.mode_for(&job.step).await?);
        let (shared, store) = (job.clone(), self.store.clone());
        let prepared = blocking(move || Prepared::new(shared, store, mode)).await?;
        if ui::verbose() {
            ui::status("Running", shlex::try_join(step.argv.iter().map(String::as_str)).unwrap_or_default());
        }
        let start = self.started.elapsed();
        let ended = sandbox::run(&prepared.call, &prepared.folder).await?;
        let run = Run {
            label: step.label.clone(),
            start,
            duration: self.started.elapsed() - start,
            cpu: ended.cpu,
            memory: ended.memory,
            ..Run::default()
        };
        let tracker = self.tracker.clone();
        let (outcome, folder) = blocking(move || {
            let log =
                log::read(fs_err::File::open(prepared.folder.join(sandbox::LOG))?, prepared.job.step.keeps_whole_log)?;
            let outcome = match ended.failure() {
                Some(how) => prepared.failure(&tracker, &how, log)?,
                None => prepared.success(&tracker, run, log)?,
            };
            Ok((outcome, prepared.folder))
        })
        .await?;
        self.remove_later(folder);
        Ok(outcome)
    }
}

fn run_built_in(step: &Step, work: &BuiltIn, store: &Store, start: Duration) -> Result<AttemptOutcome> {
    let (began, read) = (Instant::now(), |(_, input): &(String, Artifact)| Ok(fs_err::read(&*input.to_temp(store)?)?));
    let (bytes, log) = work(step.inputs.iter().map(read).collect::<Result<_>>()?);
    let outputs = Outputs::from([(step.outputs[0].0.clone(), Artifact::written(store, &bytes)?)]);
    let duration = began.elapsed();
    let run = Some(Run { label: step.label.clone(), start, duration, cpu: duration, ..Run::default() });
    let (reads, provenance) = Default::default();
    Ok(AttemptOutcome::Finished(Box::new(Finished { outputs, log, reads, provenance, run })))
}

fn start_installed(call: &mut sandbox::SandboxJob, installed: &Installed) {
    call.argv.splice(..1, [installed.program.display().to_string()]);
    call.env.extend(installed.env.clone());
    let Some(directory) = &installed.directory else { return };
    call.folder = Some(directory.display().to_string());
    call.env.insert("TMPDIR".to_owned(), format!("{FROM_ELSEWHERE}tmp"));
    let is_own = |path: &String| {
        DIRECTORIES.contains(&path.split_once('/').unwrap_or_default().0)
            && installed.callers_file.as_ref() != Some(path)
    };
    for argument in call.argv.iter_mut().skip(1).filter(|argument| is_own(argument)) {
        argument.insert_str(0, FROM_ELSEWHERE);
    }
}

impl Prepared {
    fn new(job: Arc<Attempt>, store: Arc<Store>, mode: Mode) -> Result<Self> {
        let (step, folder) = (&job.step, store.temp());
        let root = folder.join("root");
        fs_err::create_dir_all(&root)?;
        // A shared store's setgid bit would reach the directories that a command makes, and so its archives.
        files::set_mode(&root, 0o755)?;
        for path in DIRECTORIES {
            fs_err::create_dir_all(root.join(path))?;
        }
        let places: Vec<PathBuf> = step.inputs.iter().map(|(path, _)| root.join(path)).collect();
        let outputs: Vec<PathBuf> = step.outputs.iter().map(|(path, _)| root.join(path)).collect();
        for directory in unique(places.iter().chain(&outputs).filter_map(|place| place.parent())) {
            fs_err::create_dir_all(directory)?;
        }
        for ((_, artifact), place) in step.inputs.iter().zip(&places) {
            artifact.write_to(&store, place)?;
        }
        if let Some(command) = &step.user_command {
            command.arrange(&root, &places)?;
        }
        let mut mounts = job.prefixes.clone();
        if let Some(snapshot) = &job.snapshot {
            snapshot.write(&folder)?;
            mounts.extend([PROJECT, INPUTS].map(|top| (top.to_owned(), folder.join(top))));
        }
        let mut call = sandbox::SandboxJob {
            mode,
            root,
            mounts,
            argv: step.argv.clone(),
            env: job.environment(),
            shell: step.shell,
            folder: step.user_command.as_ref().map(|command| command.folder.clone()),
        };
        if let Some(installed) = &step.installed {
            start_installed(&mut call, installed);
        }
        Ok(Self { job, store, folder, call })
    }

    fn listed(&self, depfile: &str) -> Result<Vec<String>> {
        Ok(parse_depfile(&String::from_utf8_lossy(&fs_err::read(self.call.root.join(depfile))?)))
    }

    fn failure(&self, tracker: &Tracker, how: &str, log: String) -> Result<AttemptOutcome> {
        let step = &self.job.step;
        if let Some(snapshot) = &self.job.snapshot {
            let listed: Vec<String> =
                step.depfiles.iter().flat_map(|path| self.listed(path).unwrap_or_default()).collect();
            let wanted = tracker.explain_failure(snapshot, &self.job.prefixes, &listed, &log)?;
            if !wanted.is_empty() {
                return Ok(AttemptOutcome::NeedsFiles(wanted));
            }
        }
        let is_out_of_memory = how.ends_with("signal 9") || log::reports_out_of_memory(&log);
        let error = failed!("{} {how}", step.label.kind).with_output(log);
        Ok(if is_out_of_memory { AttemptOutcome::OutOfMemory(error) } else { AttemptOutcome::Failed(error) })
    }

    fn success(&self, tracker: &Tracker, run: Run, log: String) -> Result<AttemptOutcome> {
        let mut listed = Vec::new();
        for depfile in &self.job.step.depfiles {
            listed.extend(self.listed(depfile)?);
        }
        let (reads, mut provenance) = match &self.job.snapshot {
            Some(snapshot) => match tracker.track(snapshot, &self.job.prefixes, &listed)? {
                Tracked::Reads(reads, provenance) => (*reads, provenance),
                Tracked::FellShort(wanted) => return Ok(AttemptOutcome::NeedsFiles(wanted)),
            },
            None => {
                self.check_stayed_inside(&listed)?;
                (Reads::default(), Provenance::default())
            }
        };
        provenance.reuse = provenance.reuse.max(self.reuse());
        Ok(AttemptOutcome::Finished(Box::new(Finished {
            outputs: self.outputs()?,
            log,
            reads,
            provenance,
            run: Some(run),
        })))
    }

    /// For a step that gets none of the user's files, whose depfiles only show whether it strayed.
    fn check_stayed_inside(&self, listed: &[String]) -> Result<()> {
        // A flag may have a tool write a report, which the caller would expect in its own directory.
        if self.call.mode == Mode::Open && fs_err::read_dir(&self.call.root)?.count() > DIRECTORIES.len() {
            return Err(failed!("{} writes other files than its outputs", self.job.step.label.kind));
        }
        if self.call.mode != Mode::Portable {
            return Ok(());
        }
        let folders = self.call.mounts.iter().map(|(_, folder)| folder).chain([&self.call.root]);
        let folders: Vec<PathBuf> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
        let is_inside = |path: &Path| folders.iter().any(|folder| path.starts_with(folder));
        match listed.iter().find(|path| self.call.root.join(path).canonicalize().is_ok_and(|real| !is_inside(&real))) {
            Some(path) => Err(outside(path)),
            None => Ok(()),
        }
    }

    /// With no sandbox, nothing sees what a command reads, or what a flag makes a tool read outside its root.
    fn reuse(&self) -> Reuse {
        let step = &self.job.step;
        let is_exposed = step.flags.outside.is_some() || step.user_command.is_some();
        if !is_exposed || sandbox::confines(self.call.mode) {
            return Reuse::Anywhere;
        }
        let Some(flag) = &step.flags.outside else { return Reuse::ThisMachine };
        let target = &step.label.target;
        let warning =
            failed!("target `{target}` is built without the cache, as `{flag}` names a path outside the project");
        let help =
            "this machine has neither user namespaces nor Landlock to hide that path; move the file into the project";
        ui::warn(warning.help(help));
        Reuse::Never
    }

    /// The files that a flag made the tool write. Depfiles are left out, as they name the sandbox's paths.
    fn other_files(&self) -> Result<Vec<(String, Keep)>> {
        let (step, root) = (&self.job.step, &self.call.root);
        let inputs = step.inputs.iter().map(|(path, _)| path.as_str());
        let known: HashSet<&str> = inputs.chain(step.outputs.iter().map(|(path, _)| path.as_str())).collect();
        let (mut found, is_link) = (Vec::new(), matches!(step.needs, Needs::Link(_)));
        for entry in walkdir::WalkDir::new(root).into_iter().filter_entry(|entry| entry.path() != root.join("tmp")) {
            let entry = entry?;
            let path = entry.path().strip_prefix(root)?.to_string_lossy();
            if entry.file_type().is_file() && !known.contains(&*path) && !path.ends_with(".d") {
                let is_harmless = is_link || WITHOUT_SOURCE_TEXT.iter().any(|ending| path.ends_with(ending));
                found.push((path.into_owned(), if is_harmless { Keep::Stored } else { Keep::Private }));
            }
        }
        Ok(found)
    }

    fn outputs(&self) -> Result<Outputs> {
        let (step, root, store) = (&self.job.step, &self.call.root, &self.store);
        let paths = match &step.user_command {
            Some(command) => command.written(root)?.into_iter().map(|path| (path, Keep::Stored)).collect(),
            None if step.keeps_other_files => [step.outputs.clone(), self.other_files()?].concat(),
            None => step.outputs.clone(),
        };
        self.ensure_room(&paths)?;
        let mut outputs = Outputs::new();
        for (path, keep) in paths {
            let written = root.join(&path);
            if !written.is_file() {
                return Err(failed!("{} did not write {path}", step.label.kind));
            }
            // The store may come to hold a transient file for another reason, as it does a fingerprint's text.
            let private = keep != Keep::Stored;
            let artifact = if keep == Keep::Transient {
                let temp = store.temp();
                fs_err::rename(&written, &*temp)?;
                let file = FileRef { private, ..FileRef::of(&temp)? };
                Artifact::new(file, Location::Temp(Arc::new(store.share_transient(temp, &file)?)))
            } else {
                Artifact::stored(FileRef { private, ..store.put_file(&written)? }, Arc::default())
            };
            outputs.insert(path, artifact);
        }
        Ok(outputs)
    }

    /// Not every tool notices a failed write, so outputs that may have been cut short are refused.
    fn ensure_room(&self, outputs: &[(String, Keep)]) -> Result<()> {
        let root = &self.call.root;
        let is_full = rustix::fs::statvfs(root)
            .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 16 << 20);
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current.unwrap_or(u64::MAX);
        if is_full || outputs.iter().any(|(path, _)| root.join(path).metadata().is_ok_and(|file| file.len() >= limit)) {
            return Err(failed!("there was no room for the output of {}", self.job.step.label)
                .help("free some space, as with `cudabuild store gc`"));
        }
        Ok(())
    }
}
