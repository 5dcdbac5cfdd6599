//! A miss of gcc's that is compiled from its trimmed text.

use std::path::Path;
use std::process::Output;
use std::sync::Arc;

use async_trait::async_trait;

use super::{InstalledGcc, OBJECT};
use crate::base::{Result, blocking, guard};
use crate::compile::{CxxSource, compile_trimmed};
use crate::compiler::gcc::GccCall;
use crate::compiler::text::is_python_package;
use crate::compiler::{Language, PhaseKind};
use crate::exec::{Artifact, Engine, Step, StepResult};
use crate::launcher::job::Job;
use crate::launcher::toolkit::PLACES;
use crate::plan::TrimmedCompile;
use crate::schedule::Task;

impl InstalledGcc {
    fn trimmed_compile(&self) -> Result<Option<TrimmedCompile>> {
        let (GccCall { flags, language, stops_at_assembly, .. }, around) = (&self.call, &self.job.call.surroundings);
        let is_heavy = |directory: &String| {
            is_python_package(directory.as_bytes()) || Path::new(directory).join("ATen/ATen.h").exists()
        };
        let is_open = *language == Language::Cxx
            && !stops_at_assembly
            && around.trimming.is_wanted(|| self.host.directories.iter().any(is_heavy));
        if !is_open || !TrimmedCompile::is_tested(&(around.tested)()?, &self.host.release) {
            return Ok(None);
        }
        let is_toolkit = |directory: &&String| {
            Path::new(directory).join("cuda_runtime.h").exists() && Path::new(directory).join("crt").is_dir()
        };
        let toolkits = self.host.directories.iter().filter(is_toolkit).map(|directory| directory.trim_end_matches('/'));
        Ok(TrimmedCompile::new(&flags.args, &Vec::from_iter(toolkits)))
    }

    /// `None` if the source itself must be compiled.
    pub(super) async fn run_trimmed(&self, task: &mut Task, engine: &Arc<Engine>) -> Result<Option<StepResult>> {
        let Some(plan) = self.trimmed_compile()? else { return Ok(None) };
        let Job { call, label, .. } = &*self.job;
        let env = PLACES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect();
        let installed = self.host.installed(call, &call.compiler.path, env);
        let label = label.with(PhaseKind::Compile.name(), "");
        let gcc = Step { label, argv: strings!["gcc"], installed: Some(installed), ..Step::default() };
        let Some(made) = compile_trimmed(task, engine, &plan, gcc, self).await? else { return Ok(None) };
        let object = engine.materialize(task, &made.output(TrimmedCompile::OBJECT)?).await?;
        guard(&self.job.said).stderr = made.log.into_bytes();
        Ok(Some(StepResult { outputs: [(OBJECT.to_owned(), object)].into(), log: String::new(), trace: made.trace }))
    }
}

#[async_trait]
impl CxxSource for InstalledGcc {
    async fn preprocess(&self, task: &mut Task, engine: &Arc<Engine>, more: &[&str]) -> Result<Option<StepResult>> {
        // Other flags may change which headers it opens.
        let listing = if more.is_empty() { self.listing_flags() } else { Vec::new() };
        let more = more.iter().chain(&["-E"]).map(|flag| flag.to_string()).collect();
        let arguments = [self.call.flags.args.words(), listing, more].concat();
        let Output { status, stdout, stderr } = self.gcc(task, PhaseKind::Preprocess, arguments).await?;
        let (store, log) = (engine.store.clone(), String::from_utf8_lossy(&stderr).into_owned());
        let outputs = [(TrimmedCompile::TEXT.to_owned(), blocking(move || Artifact::written(&store, &stdout)).await?)];
        Ok(status.success().then(|| StepResult { outputs: outputs.into(), log, ..StepResult::default() }))
    }

    /// It runs as the caller's gcc would, which gives its messages their language and colours.
    async fn compile(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        plan: &TrimmedCompile,
        step: Step,
    ) -> Result<Option<StepResult>> {
        let text = engine.materialize(task, step.input(TrimmedCompile::TEXT)?).await?;
        let (file, mut command) = (text.to_temp(&engine.store)?, self.job.call.command(&self.job.call.compiler.path));
        command.args(plan.arguments(&file.to_string_lossy(), &self.own_files.object)).args(self.colour_flag());
        let Output { status, stdout, stderr } = engine.run_in_place(task, step.label.clone(), command).await?;
        let Some(log) = String::from_utf8(stderr).ok().filter(|_| status.success() && stdout.is_empty()) else {
            return Ok(None);
        };
        let outputs = [(TrimmedCompile::OBJECT.to_owned(), self.own_files.take_object(&engine.store)?)].into();
        Ok(Some(StepResult { outputs, log, ..StepResult::default() }.resting_on(&step.inherited())))
    }
}
