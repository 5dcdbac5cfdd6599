//! Compiles one source, or links device code: from the object's record if there is one, and else step by step.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::declared::Declared;
use super::log::merge_logs;
use super::object::ObjectResult;
use super::phases::{Compiled, run_phases};
use crate::base::{Digest, Result, guard, ui};
use crate::compiler::nvcc::{Arch, Names, PhaseKind, Script};
use crate::exec::{Artifact, CacheQuery, Engine, Mount, Step, StepResult, Trace, TracedRecord};
use crate::inspect;
use crate::plan::{CompileRequest, DeviceCode, DeviceLink, Link, OutputKind, Planner, Tools};
use crate::schedule::{Node, Task};
use crate::store::FileRef;

/// The log of an object's record that lists its kernels, with `--kernels`.
const KERNELS: &str = "kernels";

struct DryRun {
    /// The parsed plan, or the line that was not understood.
    script: Result<Script, String>,
    /// nvcc's own warnings about the flags.
    log: String,
    trace: Trace,
}

impl DryRun {
    async fn keep(&self, task: &mut Task, engine: &Engine, compiled: Compiled, output: &str) -> Result<ObjectResult> {
        let Compiled { output: file, other_files: mut outputs, log, mut trace, .. } = compiled;
        trace.absorb(&self.trace);
        outputs.insert(output.to_owned(), file);
        let result = StepResult { outputs, log: merge_logs([self.log.as_str(), &log]), trace };
        ObjectResult::of_step(task, engine, result, output).await
    }
}

/// A dry run's key, and the target if what its flags name depends on that.
type DryRunKey = (Digest, Option<String>);

pub struct Service {
    engine: Arc<Engine>,
    dry_runs: Mutex<HashMap<DryRunKey, Node<Arc<DryRun>>>>,
}

pub(super) fn object_query(request: &CompileRequest) -> Result<CacheQuery<'_>> {
    Ok(CacheQuery {
        label: request.label("object"),
        base: request.key()?,
        view: Some(&*request.view),
        is_intermediate: false,
    })
}

fn without_plan(log: &str) -> String {
    log.lines().filter(|line| !line.starts_with("#$")).map(|line| format!("{line}\n")).collect()
}

impl Service {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, dry_runs: Mutex::default() }
    }

    /// How long a source's heaviest phase may take: as it did last time, or else by its size.
    pub fn weight(&self, request: &CompileRequest) -> Duration {
        let last = self.engine.longest_duration(&request.label(""));
        let least = Duration::from_millis(if request.device_code().is_some() { 1000 } else { 100 });
        last.unwrap_or_else(|| least + Duration::from_micros(request.source.size() * 100))
    }

    /// One node for all the sources with the same flags.
    async fn dry_run(&self, task: &mut Task, step: Step) -> Result<Arc<DryRun>> {
        let target = step.label.target.clone();
        let key = (step.facts()?.key(), step.reading.as_ref().map(|_| target.clone()));
        let engine = self.engine.clone();
        let ask = move |mut task: Task| async move {
            match engine.run(&mut task, step).await {
                Ok(StepResult { log, trace, .. }) => {
                    Ok(Arc::new(DryRun { script: Script::parse(&log), log: without_plan(&log), trace }))
                }
                Err(error) => match without_plan(error.output()) {
                    said if said.is_empty() => Err(error),
                    said => Err(invalid!("nvcc refuses the flags of target `{target}`").with_output(said)),
                },
            }
        };
        let node = guard(&self.dry_runs).entry(key).or_insert_with(|| Node::new(Duration::ZERO, ask)).clone();
        task.wait(&node).await
    }

    /// `announce` is called if the object has no record.
    pub async fn compile(
        &self,
        task: &mut Task,
        request: &Arc<CompileRequest>,
        announce: impl FnOnce(),
    ) -> Result<ObjectResult> {
        let Some(code) = request.device_code() else { return self.compile_host(task, request, announce).await };
        let record = match self.engine.records.lookup_with_outputs(&object_query(request)?).await? {
            Some(record) => record,
            None => self.compile_cuda(task, request, code, announce).await?,
        };
        ObjectResult::from_record(record)
    }

    /// The names of the kernels in a source that was compiled with `--kernels`.
    pub async fn kernel_names(&self, task: &mut Task, request: &Arc<CompileRequest>) -> Result<Vec<String>> {
        let Some(code) = request.device_code() else { return Ok(Vec::new()) };
        let record = match self.engine.records.lookup(&object_query(request)?).await? {
            Some(record) => record,
            None => self.compile_cuda(task, request, code, || ()).await?,
        };
        Ok(record.logs.get(KERNELS).into_iter().flat_map(|names| names.lines()).map(str::to_owned).collect())
    }

    async fn compile_cuda(
        &self,
        task: &mut Task,
        request: &Arc<CompileRequest>,
        code: &DeviceCode,
        announce: impl FnOnce(),
    ) -> Result<TracedRecord> {
        let (engine, mut kernels) = (&self.engine, BTreeSet::new());
        // nvcc refuses to time its phases in a dry run.
        let dry_run =
            if request.needs_whole_nvcc() { None } else { Some(self.dry_run(task, request.dry_run()).await?) };
        task.open_source().await?;
        announce();
        let object = match dry_run.as_ref().map(|dry_run| (dry_run, &dry_run.script)) {
            Some((dry_run, Ok(script))) => {
                let graph = request.plan(script, &dry_run.trace.provenance)?;
                // From here on its steps carry the cost.
                task.set_cost(Duration::ZERO);
                let inputs = Arc::new(Declared::new(request.clone()));
                let mut compiled = run_phases(task, engine, graph, self.weight(request), Some(inputs)).await?;
                kernels.append(&mut compiled.kernels);
                dry_run.keep(task, engine, compiled, &request.written()).await?
            }
            Some((_, Err(line))) => {
                let why = format!("nvcc's plan for target `{}` is not understood", request.target);
                self.compile_whole(task, request, code, &why, line).await?
            }
            None => {
                let why = format!("target `{}` keeps or times nvcc's own phases", request.target);
                self.compile_whole(task, request, code, &why, "").await?
            }
        };
        // OptiX IR is NVIDIA's own format, and is not read.
        if code.kind != OutputKind::OptixIr {
            self.check_arches(object.file, &code.arches)?;
        }
        let mut record = object.into_record();
        if !kernels.is_empty() {
            record.logs.insert(KERNELS.to_owned(), Vec::from_iter(kernels).join("\n"));
        }
        engine.records.save(&object_query(request)?, record).await
    }

    /// One call of nvcc. `line` is the part of its plan that makes this necessary, if any.
    async fn compile_whole(
        &self,
        task: &mut Task,
        request: &CompileRequest,
        code: &DeviceCode,
        why: &str,
        line: &str,
    ) -> Result<ObjectResult> {
        if !code.kernels.is_empty() {
            let error = failed!("kernels cannot be chosen, as {why}").with_output(line);
            return Err(error.help("leave out --kernels, or the flag that causes this"));
        }
        let warning = failed!("{why}, so each file is one step").with_output(line);
        ui::warn(warning.help("these results may differ between machines, and are never pushed"));
        let step = request.unsplit_step();
        let output = step.outputs[0].0.clone();
        let result = self.engine.run(task, step).await?;
        ObjectResult::of_step(task, &self.engine, result, &output).await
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

    /// Fails unless a fresh output holds code for each architecture that was asked for.
    fn check_arches(&self, file: FileRef, asked: &[Arch]) -> Result<()> {
        let temp = Artifact::stored(file, Arc::default()).to_temp(&self.engine.store)?;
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

    /// Links the relocatable device code in `objects`, and in `archives` of the locked libraries, into one more object.
    pub async fn link_device(
        &self,
        task: &mut Task,
        (link, device): (&Link, &DeviceLink),
        objects: &[(String, Artifact)],
        archives: &[(String, Mount)],
    ) -> Result<ObjectResult> {
        let arguments = device.arguments();
        let dry_run = self.dry_run(task, link.compiler.dry_run(&link.target, &arguments)).await?;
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
        dry_run.keep(task, &self.engine, compiled, &call.output).await
    }
}
