//! The `nvcc` of `develop`: asks the real one for its plan, and runs that as cached steps.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::call::{Invocation, Job};
use super::host::InPlace;
use crate::base::{Result, files, guard};
use crate::exec::{Engine, Label};
use crate::fetch::open::{HOME, NOTE};
use crate::lock::{Lock, Resolution};
use crate::plan::{Names, SOURCE, STEM, Script, Toolchain, module_id, stem_of};
use crate::realize::merge;
use crate::realize::split::Call;
use crate::store::Id;

/// The toolchain of a `develop` prefix. It lies in that prefix, as a build folder may outlive the project's lock.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub lock: Lock,
}

impl Note {
    pub fn text(lock: &Lock, resolution: &Resolution) -> Result<String> {
        let mut own = Lock::default();
        own.add(lock.packages(&resolution.toolchain));
        let mut bare = Resolution { extra: false, runtime: Vec::new(), ..resolution.clone() };
        (bare.slot.name, bare.libraries, bare.tools) = Default::default();
        own.resolutions.push(bare);
        Ok(serde_json::to_string(&Self { lock: own })?)
    }

    pub fn read(top: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs_err::read(top.join(HOME).join(NOTE))?)?)
    }
}

pub struct Shim<'a> {
    pub engine: &'a Arc<Engine>,
    pub toolchain: &'a Toolchain,
    /// The prefix that holds the real nvcc, and that nvcc.
    pub top: &'a Path,
    pub real: &'a Path,
    pub call: &'a Invocation,
}

struct Plan {
    script: Script,
    path: String,
    warnings: String,
}

impl Shim<'_> {
    async fn plan(&self, extension: &str) -> Result<Plan> {
        let folder = self.engine.store.temp();
        fs_err::create_dir_all(folder.join("out"))?;
        let mut command = tokio::process::Command::new(self.real);
        command.args(&self.call.flags).args(self.call.extension.is_none().then_some("-c"));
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
        let script = Script::parse(&lines).map_err(|line| failed!("its plan has {line}"))?;
        let sandboxed = script.phases.iter().filter(|phase| !matches!(phase.kind, "preprocess" | "host"));
        let parts = sandboxed.flat_map(|phase| &phase.argv).flat_map(|argument| argument.split([',', '=', '@']));
        let is_foreign = |part: &&str| {
            !part.contains(STEM) && !part.starts_with("tools/") && (part.contains('/') || Path::new(part).is_file())
        };
        match parts.into_iter().find(is_foreign) {
            Some(file) => Err(failed!("one of its phases names {file}")),
            None => Ok(Plan { script, path, warnings }),
        }
    }

    /// What the tools printed, and the records that were used.
    async fn compile(&self, plan: &Plan, job: &Job, extension: &str, slots: &Semaphore) -> Result<(String, Vec<Id>)> {
        let (engine, toolchain, stem) = (self.engine, self.toolchain, stem_of(&job.source));
        let is_relocatable = plan.script.phases.iter().flat_map(|phase| &phase.argv).any(|one| one == "--device-c");
        let [source, output] = self.call.identity(job, is_relocatable)?;
        let path = plan.path.clone().into();
        let host =
            InPlace { engine, toolchain, top: self.top, path, output: &job.output, slots, headers: Mutex::default() };
        let call = Call {
            names: Names { source: &job.source, stem: &stem, ..Names::default() },
            module_id: module_id(&stem, &[&source, &output]),
            written: format!("out/{stem}.{extension}"),
            label: &|phase| Label {
                source: job.source.clone(),
                kind: phase.kind.to_owned(),
                arch: phase.arch.clone(),
                ..Label::default()
            },
            finish: &|_, mut step| {
                let is_whole_path = |one: &&mut String| one.strip_prefix("/proc/self/cwd/") == Some(&job.source);
                step.argv.iter_mut().filter(is_whole_path).for_each(|one| one.clone_from(&source));
                step
            },
            weight: Duration::from_secs(1),
            share_ptx: false,
            vouched: &Default::default(),
            host: Some(&host),
        };
        let (made, done) = call.run(engine, toolchain, &plan.script).await?;
        let temp = engine.store.temp();
        engine.stage(&made, &temp).await?;
        // As a compiler does, write through a device or a link, but never into another name's file.
        if std::fs::symlink_metadata(&job.output).is_ok_and(|old| old.is_file()) {
            files::remove(job.output.as_ref())?;
        }
        fs_err::write(&job.output, fs_err::read(&*temp)?)?;
        self.call.depfile.iter().try_for_each(|depfile| depfile.write(job, &guard(&host.headers)))?;
        let records = done.iter().flat_map(|done| done.found.ids.iter().copied()).collect();
        Ok((merge(done.iter().map(|done| done.log())), records))
    }

    /// Any error means that the real nvcc should take the call, and say what is wrong in its own words.
    pub async fn run(&self, jobs: &[Job]) -> Result<(String, Vec<Id>)> {
        let extension = self.call.extension.unwrap_or("o");
        let (plan, slots) = (self.plan(extension).await?, Semaphore::new(self.engine.options.jobs));
        let made = try_join_all(jobs.iter().map(|job| self.compile(&plan, job, extension, &slots))).await?;
        let log = merge([plan.warnings.as_str()].into_iter().chain(made.iter().map(|(log, _)| log.as_str())));
        Ok((log, made.into_iter().flat_map(|(_, records)| records).collect()))
    }
}
