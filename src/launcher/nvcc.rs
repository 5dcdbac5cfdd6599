//! One source of a call of nvcc: its record, or else nvcc's plan as cached steps.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::call::{ANY_DIRECTORY, Call};
use super::compiler::Compiler;
use super::depfile::nvccs_rules;
use super::headers::Search;
use super::host_compiler::HostCompiler;
use super::in_place::{HostCall, InPlace, Seen};
use super::job::{Done, Job, JobRequest, Made, Said};
use super::module::Module;
use super::outputs::Destination;
use super::toolkit::{Toolkit, VARIABLES};
use crate::base::{Facts, Result, guard, unique};
use crate::compile::{Compiled, Site, merge_logs};
use crate::compiler::PhaseKind;
use crate::compiler::gcc::GccFlags;
use crate::compiler::nvcc::{Names, NvccCall, NvccUnit};
use crate::compiler::text::is_pythons;
use crate::compiler::{Arg, Language};
use crate::exec::{Artifact, CacheQuery, Engine, Step, StepResult, Trace, TracedRecord};
use crate::includes::directory_of;
use crate::plan::{InstalledTools, Planner, StepGraph, Tools, stem_of};
use crate::schedule::Task;
use crate::store::{Provenance, Question, Reads};

/// A miss, once nvcc has said what it would run.
struct InstalledNvcc {
    job: Arc<Job>,
    invocation: Arc<NvccCall>,
    source: String,
    toolkit: Toolkit,
    in_place: InPlace,
    /// Or why it is not known.
    host: Result<KnownHost>,
}

/// A host compiler that is gcc, with flags that are understood.
struct KnownHost {
    compiler: HostCompiler,
    search: Search,
    records_paths: bool,
}

/// A wrapper's path holds the store's, and the launcher has no need to call itself.
fn without_wrapper(arg: &Arg) -> Vec<String> {
    let wrapped = (arg.is(&["-ccbin"]) && arg.value.starts_with('/')).then(|| Compiler::find(arg.value.as_ref(), &[]));
    match wrapped {
        Some(Ok(compiler)) => arg.with_values(|_| compiler.path.display().to_string()).words,
        _ => arg.words.clone(),
    }
}

pub async fn compile(call: &Arc<Call>, invocation: &Arc<NvccCall>, unit: &NvccUnit) -> Result<Done> {
    let base = call.base_dir();
    let maps = call.roots.prefix_maps().map(|flag| format!("-Xcompiler={flag}"));
    let mut flags: Vec<String> = maps.chain(base.flags(&invocation.flags).iter().flat_map(without_wrapper)).collect();
    flags.extend(invocation.extension.is_none().then(|| "-c".to_owned()));
    let source = base.path(&unit.source);
    let module = Module::new(call, &source, &unit.named_output);
    let depfile = invocation.depfile.as_ref();
    let request = JobRequest {
        source: &source,
        words: [
            flags.clone(),
            strings![serde_json::to_string(&module)?, format!("{:?}", depfile.map(|one| (one.system, one.phony)))],
        ]
        .concat(),
        variables: &VARIABLES,
        outputs: vec![Destination {
            path: unit.output.clone(),
            is_object: invocation.extension.is_none_or(|end| end == "o"),
        }],
        depfile: depfile.map(|depfile| {
            let ending = |end: &str| Path::new(&unit.output).with_extension(end).display().to_string();
            let usual = if depfile.has_named_output { unit.output.clone() } else { ending("o") };
            // nvcc escapes nothing in its target.
            (depfile.path.clone().unwrap_or_else(|| ending("d")), depfile.target.clone().unwrap_or(usual).into_bytes())
        }),
        threads: invocation.threads,
    };
    let job = Arc::new(Job::new(call, request)?);
    if let Some(done) = job.reuse().await? {
        return Ok(done);
    }
    let toolkit = Toolkit::ask(&job, &flags, invocation.extension.unwrap_or("o")).await?;
    let site = Box::pin(InstalledNvcc::new(job.clone(), invocation.clone(), source, toolkit, module)).await?;
    let done = Box::pin(job.compile(Arc::new(site))).await?;
    // Without it, the next compile only orders its phases less well.
    let _ = job.engine.history.save(&job.engine.store).await;
    Ok(done)
}

/// The plan's calls of the host compiler. A preprocessor's comes first.
fn host_calls(toolkit: &Toolkit) -> Result<Vec<HostCall<'_>>> {
    let phases = toolkit.script.phases.iter().filter(|phase| phase.kind.runs_host_compiler());
    phases.map(|phase| HostCall::parse(&phase.argv)).collect()
}

impl KnownHost {
    async fn ask(job: &Job, toolkit: &Toolkit, in_place: &InPlace, compiler: &Compiler, source: &str) -> Result<Self> {
        let (calls, disk, first) = (host_calls(toolkit)?, &job.disk, &toolkit.first);
        let all: Vec<GccFlags> = calls.iter().map(HostCall::understood).collect::<Result<_>>()?;
        let start = |program: &Path| in_place.command(program);
        let mut compiler = HostCompiler::ask(disk, compiler, start, first, &all[0], Language::Cxx).await?;
        compiler.questions.insert(disk.question_of_program(calls[0].program, first));
        let search = Search::begin(source, &compiler.directories, &all[0], job.call.started);
        Ok(Self { compiler, search, records_paths: all.iter().any(GccFlags::records_paths) })
    }
}

impl InstalledNvcc {
    async fn new(
        job: Arc<Job>,
        invocation: Arc<NvccCall>,
        source: String,
        toolkit: Toolkit,
        module: Module,
    ) -> Result<Self> {
        let program = host_calls(&toolkit)?.first().ok_or_else(|| failed!("its plan has no preprocessor"))?.program;
        let compiler = Compiler::find(program.as_ref(), &toolkit.first)?;
        let mut in_place = InPlace {
            call: job.call.clone(),
            program: compiler.path.clone(),
            variables: toolkit.script.variables.clone(),
            is_known: false,
            directories: Vec::new(),
            libraries: Vec::new(),
            output: job.outputs[0].path.clone(),
            module,
            seen: Arc::default(),
        };
        let host = KnownHost::ask(&job, &toolkit, &in_place, &compiler, &source).await;
        in_place.is_known = host.is_ok();
        let mut site = Self { job, invocation, source, toolkit, in_place, host };
        site.in_place.directories = site.directories_to_hide();
        site.in_place.libraries = site.library_directories();
        Ok(site)
    }

    /// With `-lineinfo` or `-G`.
    fn records_lines(&self) -> bool {
        self.toolkit
            .script
            .phases
            .iter()
            .any(|phase| phase.kind == PhaseKind::Cicc && phase.kind.records_lines(&phase.argv))
    }

    /// The directories whose names the device code need not see.
    fn directories_to_hide(&self) -> Vec<String> {
        if self.records_lines() {
            return Vec::new();
        }
        let searched = self.host.iter().flat_map(|host| &host.compiler.directories).cloned();
        let spelt: Vec<String> =
            searched.chain(strings![directory_of(&self.source), self.job.call.directory.display()]).collect();
        let real =
            spelt.iter().filter_map(|directory| Some(std::fs::canonicalize(directory).ok()?.to_str()?.to_owned()));
        real.chain(spelt.iter().cloned()).collect()
    }

    /// The include directories, however they are spelt, that are the toolkit's or Python's.
    fn library_directories(&self) -> Vec<String> {
        let searched = self.host.iter().flat_map(|host| &host.compiler.directories).chain(&self.in_place.directories);
        let is_toolkits = self.toolkit.holder();
        let is_library = |directory: &&String| is_pythons(format!("{directory}/").as_bytes()) || is_toolkits(directory);
        unique(searched.filter(is_library).map(|directory| directory.trim_end_matches('/').to_owned()))
    }

    fn tools(&self) -> Result<InstalledTools> {
        let (call, inputs, host) = (&self.job.call, &self.in_place, self.host.as_ref().ok());
        let gcc = |host: &KnownHost| host.compiler.installed(call, &inputs.program, self.toolkit.places());
        let mut tools = InstalledTools {
            programs: self.toolkit.programs.clone(),
            gcc: host.map(gcc),
            source_name: self.source.to_owned(),
            source_path: Path::new(ANY_DIRECTORY).join(&self.source).display().to_string(),
        };
        if !self.records_lines() {
            let hidden = &mut guard(&inputs.seen).hidden;
            tools.source_name = hidden.hide_in_path(&self.source, "source");
            tools.source_path = format!("{ANY_DIRECTORY}/{}", self.source.rsplit('/').next().unwrap_or_default());
            return Ok(tools);
        }
        for (kind, program) in &mut tools.programs {
            // A cluster has none of the sources, which `ptxas` looks at.
            program.files.clear();
            if *kind == PhaseKind::Cicc && !call.is_below_base {
                let directory = call.directory.display().to_string();
                program.identity = Facts::default().add(&directory, program.identity).key();
                program.directory = Some(call.real_directory.clone());
                program.callers_file = Some(self.source.to_owned());
                program.env.insert("PWD".to_owned(), directory);
                tools.source_path = fs_err::canonicalize(&self.source)?.display().to_string();
            }
        }
        Ok(tools)
    }

    fn made(&self, output: Artifact, log: &str, seen: &Seen, calls: &[HostCall]) -> Made {
        let log = String::from_utf8_lossy(&seen.hidden.restore(log.as_bytes())).into_owned();
        let mut stderr = merge_logs([self.toolkit.warnings.as_str(), &log]).into_bytes();
        stderr.extend(stderr.last().map(|_| b'\n'));
        // With `-MD`, nvcc preprocesses for the host last.
        let (device, host): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.is_for_device());
        let headers = device.iter().chain(&host).filter_map(|call| seen.headers.get(&call.tag())).flatten().cloned();
        let rules = self
            .invocation
            .depfile
            .as_ref()
            .map(|depfile| nvccs_rules(depfile, &self.source, &Vec::from_iter(headers)));
        Made { files: vec![output], rules: rules.unwrap_or_default(), said: Said { stderr, ..Said::default() } }
    }

    async fn reads(&self, task: &mut Task, seen: Seen, made: &Made) -> Result<Reads> {
        let host = self.host.as_ref().map_err(Clone::clone)?;
        if let Some(obstacle) = seen.obstacle {
            return Err(obstacle);
        }
        let (Job { call, engine, label, .. }, mut expanded) = (&*self.job, Vec::new());
        let mut scanned = host.search.scan(&seen.opened)?;
        // Thrust builds many names, and none leads through a link.
        if !scanned.computing().all(self.toolkit.holder()) {
            for phase in self.toolkit.script.phases.iter().filter(|phase| phase.kind == PhaseKind::Preprocess) {
                let (label, host_call) = (label.with(phase.kind.name(), ""), HostCall::parse(&phase.argv)?);
                expanded.extend(self.in_place.includes(task, engine, &label, host_call, &self.source).await?);
            }
        }
        let if_timed = scanned.if_timed.take();
        let mut reads = host.search.reads(scanned, &seen.unnamed, &expanded, &call.roots)?;
        reads.questions.extend(seen.text.questions(if_timed)?);
        reads.questions.extend(
            self.toolkit.questions.iter().cloned().chain(host.compiler.questions.clone()).chain(seen.questions),
        );
        reads.questions.extend(self.job.places(made, host.records_paths || self.records_lines())?);
        // `cicc` is told the source's real path.
        let is_told = self.records_lines() && !self.job.call.is_below_base;
        reads.questions.extend(is_told.then(|| Question::RealPath(self.source.to_owned())));
        reads.questions.extend(self.invocation.is_native.then_some(Question::Gpus));
        Ok(reads)
    }
}

#[async_trait]
impl Site for InstalledNvcc {
    fn query(&self) -> Result<CacheQuery<'_>> {
        Ok(self.job.query())
    }

    fn plan(&self) -> Result<StepGraph> {
        let stem = stem_of(&self.source);
        let call = Planner {
            tools: Tools::Installed(&self.tools()?),
            label: self.job.label.clone(),
            names: Names { source: &self.source, stem: &stem, ..Names::default() },
            module_id: None,
            objects: &[],
            output: format!("out/{stem}.{}", self.invocation.extension.unwrap_or("o")),
            share_ptx: false,
            trimming: self.job.call.surroundings.trimming.if_allowed(self.host.is_ok()),
            tested: &(self.job.call.surroundings.tested)()?,
            kernels: &self.toolkit.kernels,
            flags: Arc::default(),
            provenance: &Provenance::default(),
        };
        call.plan(&self.toolkit.script)
    }

    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        self.in_place.run(task, engine, kind, step).await
    }

    async fn with_source_times(&self, task: &mut Task, engine: &Engine, ptxas: Step) -> Result<Step> {
        self.in_place.with_source_times(task, engine, ptxas).await
    }

    async fn preprocess_host(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Option<StepResult>> {
        self.in_place.preprocess_host(task, engine, step).await
    }

    async fn record(&self, task: &mut Task, engine: &Engine, compiled: Compiled) -> Result<Result<TracedRecord>> {
        let output = engine.materialize(task, &compiled.output).await?;
        let seen = std::mem::take(&mut *guard(&self.in_place.seen));
        let made = self.made(output, &compiled.log, &seen, &host_calls(&self.toolkit)?);
        self.job.deliver(&made)?;
        Ok(self
            .reads(task, seen, &made)
            .await
            .and_then(|reads| self.job.record(&made, Trace { reads, ..compiled.trace })))
    }
}
