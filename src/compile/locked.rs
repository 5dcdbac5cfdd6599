//! A CUDA source of a manifest's target: its steps get private copies of what they include, and record what they read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;

use super::dry_run::DryRun;
use super::object::ObjectResult;
use super::site::{Compiled, Site};
use crate::base::{Result, ui};
use crate::compiler::PhaseKind;
use crate::compiler::nvcc::Arch;
use crate::exec::{Artifact, CacheQuery, Engine, Step, StepResult, TracedRecord};
use crate::inspect;
use crate::plan::{CompileRequest, OutputKind, StepGraph};
use crate::schedule::Task;
use crate::store::{FileRef, Store};

/// The log of an object's record that lists its kernels, with `--kernels`.
pub const KERNELS: &str = "kernels";

pub struct Locked {
    request: Arc<CompileRequest>,
    /// `None` if its flags need the whole of nvcc.
    dry_run: Option<Arc<DryRun>>,
    /// The host compile comes after the preprocessing that it depends on, so it sees this.
    has_incbin: AtomicBool,
}

pub fn object_query(request: &CompileRequest) -> Result<CacheQuery<'_>> {
    let (label, base) = (request.label("object"), request.key()?);
    Ok(CacheQuery { label, base, view: Some(&*request.view), is_intermediate: false })
}

/// Fails unless a fresh output holds code for each architecture that was asked for.
fn check_arches(store: &Store, file: FileRef, asked: &[Arch]) -> Result<()> {
    let temp = Artifact::stored(file, Arc::default()).to_temp(store)?;
    let units = inspect::read(&temp).map_err(|error| failed!("{error}"))?;
    // A bare cubin or an older fatbin may not record its suffix.
    let plain = |name: String| name.trim_end_matches(['a', 'f']).to_owned();
    let held: BTreeSet<String> = inspect::images(&units).map(|image| plain(image.name())).collect();
    match asked.iter().find(|arch| !held.contains(&plain(arch.to_string()))) {
        Some(arch) => Err(failed!("its output holds no {arch}")
            .help("check the target's nvcc-flags for one that changes what nvcc generates")),
        None => Ok(()),
    }
}

impl Locked {
    pub fn new(request: Arc<CompileRequest>, dry_run: Option<Arc<DryRun>>) -> Self {
        Self { request, dry_run, has_incbin: AtomicBool::new(false) }
    }

    pub fn attach(&self, kind: PhaseKind, step: Step) -> Step {
        match kind {
            PhaseKind::Preprocess => self.request.reading_source(step),
            PhaseKind::Host => self.request.reading_for_host_phase(step, self.has_incbin.load(SeqCst)),
            _ => step,
        }
    }

    pub fn note(&self, result: &StepResult) {
        self.has_incbin.fetch_or(result.trace.reads.has_incbin, SeqCst);
    }

    /// One call of nvcc. `line` is the part of its plan that makes this necessary, if any.
    fn plan_whole(&self, why: &str, line: &str) -> Result<StepGraph> {
        if self.request.device_code().is_some_and(|code| !code.kernels.is_empty()) {
            let error = failed!("kernels cannot be chosen, as {why}").with_output(line);
            return Err(error.help("leave out --kernels, or the flag that causes this"));
        }
        let warning = failed!("{why}, so each file is one step").with_output(line);
        ui::warn(warning.help("these results may differ between machines, and are never pushed"));
        Ok(StepGraph::of_one(self.request.unsplit_step()))
    }
}

#[async_trait]
impl Site for Locked {
    fn query(&self) -> Result<CacheQuery<'_>> {
        object_query(&self.request)
    }

    fn plan(&self) -> Result<StepGraph> {
        let target = &self.request.target;
        match self.dry_run.as_deref() {
            Some(DryRun { script: Ok(script), trace, .. }) => self.request.plan(script, &trace.provenance),
            Some(DryRun { script: Err(line), .. }) => {
                self.plan_whole(&format!("nvcc's plan for target `{target}` is not understood"), line)
            }
            None => self.plan_whole(&format!("target `{target}` keeps or times nvcc's own phases"), ""),
        }
    }

    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        let result = engine.run(task, self.attach(kind, step)).await?;
        self.note(&result);
        Ok(result)
    }

    async fn preprocess_host(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Option<StepResult>> {
        engine.try_run(task, self.request.reading_for_host_preprocessor(step)).await
    }

    async fn record(&self, task: &mut Task, engine: &Engine, mut compiled: Compiled) -> Result<Result<TracedRecord>> {
        let kernels = Vec::from_iter(std::mem::take(&mut compiled.kernels)).join("\n");
        let dry_run = self.dry_run.as_deref().filter(|dry_run| dry_run.script.is_ok());
        let object = ObjectResult::of_plan(task, engine, dry_run, compiled, &self.request.written()).await?;
        // OptiX IR is NVIDIA's own format, and is not read.
        if let Some(code) = self.request.device_code().filter(|code| code.kind != OutputKind::OptixIr) {
            check_arches(&engine.store, object.file, &code.arches)?;
        }
        let mut record = object.into_record();
        record.logs.extend((!kernels.is_empty()).then(|| (KERNELS.to_owned(), kernels)));
        Ok(Ok(record))
    }
}
