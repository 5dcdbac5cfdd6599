//! The `nvcc` of `develop`: asks the real one for its plan, and runs that as cached steps.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::call::{Invocation, Job};
use super::host::InPlace;
use super::note::read_note;
use crate::base::{Result, Version, files, guard, ui};
use crate::compile::{merge_logs, run_phases};
use crate::exec::sandbox::jobserver;
use crate::exec::{Engine, Label, Options, Shortcuts};
use crate::fetch::Fetcher;
use crate::plan::environment::nvcc_path;
use crate::plan::{Compiler, Names, NvccCall, SOURCE, STEM, Script, module_id, stem_of};
use crate::schedule::{Node, Task};
use crate::store::{Id, Provenance};

pub struct Shim {
    /// The prefix that holds the real nvcc.
    top: PathBuf,
    pub real: PathBuf,
    compiler: Arc<Compiler>,
}

/// What a call takes from the user's settings and from the project.
pub struct Surroundings {
    pub fetcher: Arc<Fetcher>,
    pub shortcuts: Shortcuts,
    /// The nvcc releases whose fingerprints can be trusted.
    pub fingerprinted: Vec<Version>,
}

/// One call of the shim, once the real nvcc has said what it would run.
struct Planned {
    shim: Arc<Shim>,
    engine: Arc<Engine>,
    call: Invocation,
    plan: Plan,
    fingerprinted: Vec<Version>,
}

struct Plan {
    script: Script,
    path: String,
    warnings: String,
    /// What `-DCUDABUILD_KERNELS` asks for.
    kernels: Vec<String>,
}

impl Shim {
    pub fn open(top: &Path) -> Result<Arc<Self>> {
        let (lock, resolution) = read_note(top)?;
        let compiler = Arc::new(Compiler::new(&lock, &resolution));
        Ok(Arc::new(Self { top: top.to_owned(), real: top.join(nvcc_path(&resolution)), compiler }))
    }

    /// `open` is called once the call is known to be a compile. Any error means that the real nvcc should take
    /// the call, and say what is wrong in its own words.
    pub async fn run(
        self: &Arc<Self>,
        arguments: &[OsString],
        open: impl FnOnce() -> Result<Surroundings>,
    ) -> Result<()> {
        let text = |argument: &OsString| argument.to_str().map(str::to_owned).ok_or_else(|| failed!("it is not UTF-8"));
        let arguments: Vec<String> = arguments.iter().map(text).collect::<Result<_>>()?;
        let added = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| std::env::var(name).unwrap_or_default());
        let added = shlex::split(&added.join(" ")).ok_or_else(|| failed!("its variables have an open quote"))?;
        let call = Invocation::parse(&arguments, &added)?;

        let Surroundings { fetcher, shortcuts, fingerprinted } = open()?;
        // The caller runs several compiles at once, and knows best how many cores are left.
        let mut options = Options { shortcuts, ..Options::default() };
        match call.threads {
            Some(0) => {}
            None if jobserver::is_inherited() => {}
            threads => options.jobs = threads.unwrap_or(1),
        }
        let engine = Engine::new(fetcher, &self.top, options);
        let scratch = engine.store.temp();
        fs_err::create_dir(&*scratch)?;
        let (jobs, plan) = (call.jobs(&scratch), self.plan(&engine, &call).await?);
        let link = call.link(&arguments, &jobs);
        let planned = Arc::new(Planned { shim: self.clone(), engine: engine.clone(), call, plan, fingerprinted });
        let mut nodes = Vec::new();
        for job in jobs {
            let planned = planned.clone();
            nodes.push(Node::new(Duration::ZERO, |task| planned.compile(task, job)));
        }
        let made = engine.schedule(false, async |task| task.wait_all(&nodes).await).await?;
        if let Some(arguments) = link {
            self.link(arguments).await?;
        }
        let log =
            merge_logs([planned.plan.warnings.as_str()].into_iter().chain(made.iter().map(|(log, _)| log.as_str())));
        if !log.is_empty() {
            ui::once(&log);
        }
        let records: Vec<Id> = made.into_iter().flat_map(|(_, records)| records).collect();
        engine.records.caches.push_to_all(&engine.store, &records).await;
        Ok(())
    }

    async fn link(&self, arguments: Vec<String>) -> Result<()> {
        let linked = tokio::process::Command::new(&self.real).args(arguments).kill_on_drop(true).output().await?;
        if !linked.status.success() {
            return Err(failed!("its link fails"));
        }
        std::io::stdout().write_all(&linked.stdout)?;
        Ok(std::io::stderr().write_all(&linked.stderr)?)
    }

    async fn plan(&self, engine: &Engine, call: &Invocation) -> Result<Plan> {
        let extension = call.extension.unwrap_or("o");
        let folder = engine.store.temp();
        fs_err::create_dir_all(folder.join("out"))?;
        let mut command = tokio::process::Command::new(&self.real);
        command.args(&call.flags);
        if call.extension.is_none() {
            command.arg("-c");
        }
        command.args(["--dryrun", "--keep", "--keep-dir", "out", SOURCE, "-o", &format!("out/{STEM}.{extension}")]);
        let output = command.current_dir(&*folder).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        if !output.status.success() {
            return Err(failed!("its dry run fails"));
        }
        let (mut lines, mut path, mut warnings) = (String::new(), String::new(), String::new());
        for line in String::from_utf8([output.stdout, output.stderr].concat())?.lines() {
            let body = line.strip_prefix("#$ ");
            match body.and_then(|body| body.split_once('=')) {
                Some(("PATH", value)) => value.clone_into(&mut path),
                Some(("_HERE_" | "CICC_PATH" | "NVVMIR_LIBRARY_DIR", _)) => {
                    lines += &(line.replacen(&*self.top.to_string_lossy(), "toolchain", 1) + "\n")
                }
                _ if line.starts_with("nvcc warning") => warnings += &format!("{line}\n"),
                // nvcc hands each line to a shell, which would do more with these than split them.
                _ if body.is_none_or(|body| body.replace("$CICC_PATH", "").contains(['$', '`'])) => {
                    return Err(failed!("its plan needs a shell"));
                }
                _ => lines += &format!("{line}\n"),
            }
        }
        let mut script = Script::parse(&lines).map_err(|line| failed!("its plan has {line}"))?;
        let kernels = script.take_define("CUDABUILD_KERNELS");
        let sandboxed = script.phases.iter().filter(|phase| !phase.kind.runs_host_compiler());
        let parts = sandboxed.flat_map(|phase| &phase.argv).flat_map(|argument| argument.split([',', '=', '@']));
        let is_foreign = |part: &&str| {
            !part.contains(STEM) && !part.starts_with("tools/") && (part.contains('/') || Path::new(part).is_file())
        };
        match parts.into_iter().find(is_foreign) {
            Some(file) => Err(failed!("one of its phases names {file}")),
            None => Ok(Plan { script, path, warnings, kernels }),
        }
    }
}

impl Planned {
    /// Returns what the tools printed, and the records that may be pushed.
    async fn compile(self: Arc<Self>, mut task: Task, job: Job) -> Result<(String, Vec<Id>)> {
        let Self { shim, engine, call, plan, fingerprinted } = &*self;
        task.open_source().await?;
        let stem = stem_of(&job.source);
        let is_relocatable = plan.script.phases.iter().flat_map(|phase| &phase.argv).any(|one| one == "--device-c");
        let [source, output] = call.identity(&job, is_relocatable)?;
        let graph = NvccCall {
            compiler: &shim.compiler,
            label: Label { source: job.source.clone(), ..Label::default() },
            names: Names { source: &job.source, stem: &stem, ..Names::default() },
            debug_path: Some(&source),
            module_id: &module_id(&stem, &[&source, &output]),
            objects: &[],
            output: format!("out/{stem}.{}", call.extension.unwrap_or("o")),
            share_ptx: false,
            fingerprinted,
            kernels: &plan.kernels,
            flags: Arc::default(),
            provenance: &Provenance::default(),
        }
        .plan(&plan.script)?;
        let inputs = Arc::new(InPlace {
            compiler: shim.compiler.clone(),
            top: shim.top.clone(),
            path: plan.path.clone().into(),
            output: job.output.clone(),
            headers: call.depfile.as_ref().map(|_| Mutex::default()),
        });
        let compiled = run_phases(&mut task, engine, graph, Duration::from_secs(1), Some(inputs.clone())).await?;
        let temp = engine.materialize(&mut task, &compiled.output).await?.to_temp(&engine.store)?;
        // As a compiler does, write through a device or a link, but never into another name's file.
        if std::fs::symlink_metadata(&job.output).is_ok_and(|old| old.is_file()) {
            files::remove(job.output.as_ref())?;
        }
        fs_err::write(&job.output, fs_err::read(&*temp)?)?;
        if let (Some(depfile), Some(headers)) = (&call.depfile, &inputs.headers) {
            depfile.write(&job, &guard(headers))?;
        }
        // The steps after a skipped `cicc` have sound records, but their outputs are unconfirmed all the same.
        let may_push = !compiled.trace.provenance.is_unconfirmed && plan.kernels.is_empty();
        Ok((compiled.log, if may_push { compiled.trace.ids } else { Vec::new() }))
    }
}
