//! Compiles one source, or links device code: from the object's record if there is one, and else step by step.

use std::sync::Arc;
use std::time::Duration;

use super::cxx::compile_trimmed;
use super::dry_run::DryRuns;
use super::locked::{KERNELS, Locked, object_query};
use super::object::ObjectResult;
use super::run::run_phases;
use super::site::Site;
use crate::base::Result;
use crate::compiler::PhaseKind;
use crate::compiler::nvcc::Names;
use crate::config::Trimming;
use crate::exec::{Artifact, Engine, Mount, Trace, TracedRecord};
use crate::plan::{CompileRequest, DeviceLink, Link, Planner, Tools, TrimmedCompile};
use crate::schedule::Task;

pub struct Service {
    engine: Arc<Engine>,
    dry_runs: DryRuns,
}

/// A compile that succeeded.
pub struct Served {
    /// As it was saved, or why it was not.
    pub record: Result<TracedRecord>,
    /// That of its steps.
    pub trace: Trace,
    /// Whether any costly phase was spared some of its work.
    pub has_reused: bool,
}

impl Service {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, dry_runs: DryRuns::default() }
    }

    /// For a source that has no record. `weight` is a guess at how long its heaviest phase takes.
    pub async fn serve(&self, task: &mut Task, site: Arc<dyn Site>, weight: Duration) -> Result<Served> {
        let (engine, graph) = (&self.engine, site.plan()?);
        // From here on its steps carry the cost.
        task.set_cost(Duration::ZERO);
        let compiled = run_phases(task, engine, graph, weight, Some(site.clone())).await?;
        let (trace, has_reused) = (compiled.trace.clone(), compiled.has_reused);
        let record = match site.record(task, engine, compiled).await? {
            Ok(record) => engine.records.save(&site.query()?, record).await,
            obstacle => obstacle,
        };
        Ok(Served { record, trace, has_reused })
    }

    /// How long a source's heaviest phase may take: as it did last time, or else by its size.
    pub fn weight(&self, request: &CompileRequest) -> Duration {
        let last = self.engine.longest_duration(&request.label(""));
        let least = Duration::from_millis(if request.device_code().is_some() { 1000 } else { 100 });
        last.unwrap_or_else(|| least + Duration::from_micros(request.source.size() * 100))
    }

    /// `announce` is called if the object has no record.
    pub async fn compile(
        &self,
        task: &mut Task,
        request: &Arc<CompileRequest>,
        announce: impl FnOnce(),
    ) -> Result<ObjectResult> {
        if let Some(plan) = request.trimmed_compile() {
            return Box::pin(self.compile_trimmed_host(task, request, &plan, announce)).await;
        }
        if request.device_code().is_none() {
            return self.compile_host(task, request, announce).await;
        }
        let record = match self.engine.records.lookup_with_outputs(&object_query(request)?).await? {
            Some(record) => record,
            None => self.compile_cuda(task, request, announce).await?,
        };
        ObjectResult::from_record(record)
    }

    /// The names of the kernels in a source that was compiled with `--kernels`.
    pub async fn kernel_names(&self, task: &mut Task, request: &Arc<CompileRequest>) -> Result<Vec<String>> {
        if request.device_code().is_none() {
            return Ok(Vec::new());
        }
        let record = match self.engine.records.lookup(&object_query(request)?).await? {
            Some(record) => record,
            None => self.compile_cuda(task, request, || ()).await?,
        };
        Ok(record.logs.get(KERNELS).into_iter().flat_map(|names| names.lines()).map(str::to_owned).collect())
    }

    async fn compile_cuda(
        &self,
        task: &mut Task,
        request: &Arc<CompileRequest>,
        announce: impl FnOnce(),
    ) -> Result<TracedRecord> {
        // nvcc refuses to time its phases in a dry run.
        let dry_run = match request.needs_whole_nvcc() {
            true => None,
            false => Some(self.dry_runs.get(task, &self.engine, request.dry_run()).await?),
        };
        task.open_source().await?;
        announce();
        self.serve(task, Arc::new(Locked::new(request.clone(), dry_run)), self.weight(request)).await?.record
    }

    /// A C or C++ source is one step, so the step's record is the object's.
    async fn compile_host(
        &self,
        task: &mut Task,
        request: &CompileRequest,
        announce: impl FnOnce(),
    ) -> Result<ObjectResult> {
        // Thousands of sources may wait here, so none holds its step meanwhile.
        let cached = Box::pin(async { self.engine.cached(&request.host_step()).await }).await?;
        let result = match cached {
            Some(result) => result,
            None => {
                task.open_source().await?;
                announce();
                Box::pin(self.engine.execute(task, request.host_step())).await?
            }
        };
        ObjectResult::of_step(task, &self.engine, result, &request.written()).await
    }

    async fn compile_trimmed_host(
        &self,
        task: &mut Task,
        request: &CompileRequest,
        plan: &TrimmedCompile,
        announce: impl FnOnce(),
    ) -> Result<ObjectResult> {
        let (engine, query) = (&self.engine, object_query(request)?);
        if let Some(record) = engine.records.lookup_with_outputs(&query).await? {
            return ObjectResult::from_record(record);
        }
        task.open_source().await?;
        announce();
        let trimmed = compile_trimmed(task, engine, plan, request.gcc(PhaseKind::Compile), request).await?;
        let (result, output) = match trimmed {
            Some(result) => (result, TrimmedCompile::OBJECT.to_owned()),
            None => (engine.run(task, request.host_step()).await?, request.written()),
        };
        ObjectResult::of_step(task, engine, result, &output).await?.save(engine, &query).await
    }

    /// Links the relocatable device code in `objects`, and in `archives` of the locked libraries, into one more object.
    pub async fn link_device(
        &self,
        task: &mut Task,
        (link, device): (&Link, &DeviceLink),
        objects: &[(String, Artifact)],
        archives: &[(String, Mount)],
    ) -> Result<ObjectResult> {
        let arguments = device.arguments();
        let dry_run = self.dry_runs.get(task, &self.engine, link.compiler.dry_run(&link.target, &arguments)).await?;
        let not_understood = |line: &String| failed!("nvcc's plan for the device link is not understood: {line}");
        let script = dry_run.script.as_ref().map_err(not_understood)?;
        let paths = objects.iter().map(|(path, _)| path).chain(archives.iter().map(|(path, _)| path));
        let paths: Vec<String> = paths.cloned().collect();
        let call = Planner {
            tools: Tools::Locked(&link.compiler),
            label: link.label(),
            names: Names { stem: "device_link", objects: &paths, ..Names::default() },
            module_id: Some(""),
            objects,
            output: "out/device_link.o".to_owned(),
            share_ptx: false,
            trimming: Trimming::Never,
            tested: &Default::default(),
            kernels: &[],
            flags: Arc::default(),
            provenance: &dry_run.trace.provenance,
        };
        let mut graph = call.plan(script)?;
        for nvlink in graph.steps.iter_mut().filter(|planned| planned.kind == PhaseKind::Nvlink) {
            for (_, mount) in archives {
                if !nvlink.step.mounts.iter().any(|known| known.path == mount.path) {
                    nvlink.step.mounts.push(mount.clone());
                }
            }
        }
        let compiled = run_phases(task, &self.engine, graph, Duration::from_secs(1), None).await?;
        ObjectResult::of_plan(task, &self.engine, Some(&dry_run), compiled, &call.output).await
    }
}

#[cfg(test)]
mod tests;
