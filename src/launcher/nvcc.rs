//! One source of a call of nvcc: its record, or else nvcc's plan as cached steps.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::call::{ANY_DIRECTORY, Call};
use super::compiler::Compiler;
use super::depfile::{for_make, nvccs_rules};
use super::headers::{Found, Search};
use super::host_compiler::HostCompiler;
use super::in_place::{HostCall, InPlace, Seen};
use super::job::{Done, Job, Made, Request};
use super::module::Module;
use super::outputs::Destination;
use super::stats::Outcome;
use super::toolkit::{Toolkit, VARIABLES};
use crate::base::{Facts, Result, guard};
use crate::compile::{merge_logs, run_phases};
use crate::compiler::gcc::GccFlags;
use crate::compiler::nvcc::{Names, NvccCall, NvccUnit, PhaseKind};
use crate::compiler::{Arg, Language};
use crate::exec::{Artifact, Installed};
use crate::includes::directory_of;
use crate::plan::{InstalledTools, Planner, StepGraph, Tools, stem_of};
use crate::store::{Provenance, Question, Reads};

/// A call is a partial hit if it ran fewer of these than its plan has.
const COSTLY: [PhaseKind; 4] = [PhaseKind::Cudafe, PhaseKind::Cicc, PhaseKind::Ptxas, PhaseKind::Host];

/// A miss, once nvcc has said what it would run.
struct Compile<'a> {
    job: &'a Job,
    invocation: &'a NvccCall,
    source: &'a str,
    module: Module,
    toolkit: Toolkit,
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

pub async fn compile(call: &Arc<Call>, invocation: &NvccCall, unit: &NvccUnit) -> Result<Done> {
    let base = call.base_dir();
    let maps = call.roots.prefix_maps().map(|flag| format!("-Xcompiler={flag}"));
    let mut flags: Vec<String> = maps.chain(base.flags(&invocation.flags).iter().flat_map(without_wrapper)).collect();
    flags.extend(invocation.extension.is_none().then(|| "-c".to_owned()));
    let source = base.path(&unit.source);
    let module = Module::new(call, &source, &unit.named_output);
    let depfile = invocation.depfile.as_ref();
    let request = Request {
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
            let usual = || Path::new(&unit.output).with_extension("d").display().to_string();
            let target = depfile.target.clone().map_or_else(|| for_make(unit.output.as_bytes()), String::into_bytes);
            (depfile.path.clone().unwrap_or_else(usual), target)
        }),
        threads: invocation.threads,
    };
    let job = Job::new(call, request)?;
    if let Some(done) = job.reuse().await? {
        return Ok(done);
    }
    let toolkit = Toolkit::ask(&job, &flags, invocation.extension.unwrap_or("o")).await?;
    Box::pin(Compile { job: &job, invocation, source: &source, module, toolkit }.run(&unit.output)).await
}

impl Compile<'_> {
    /// The plan's calls of the host compiler. A preprocessor's comes first.
    fn host_calls(&self) -> Result<Vec<HostCall<'_>>> {
        let phases = self.toolkit.script.phases.iter().filter(|phase| phase.kind.runs_host_compiler());
        phases.map(|phase| HostCall::parse(&phase.argv)).collect()
    }

    /// With `-lineinfo` or `-G`.
    fn records_lines(&self) -> bool {
        self.toolkit
            .script
            .phases
            .iter()
            .any(|phase| phase.kind == PhaseKind::Cicc && phase.kind.records_lines(&phase.argv))
    }

    async fn know_host(&self, compiler: &Compiler, inputs: &InPlace, calls: &[HostCall<'_>]) -> Result<KnownHost> {
        let all: Vec<GccFlags> = calls.iter().map(HostCall::understood).collect::<Result<_>>()?;
        let (disk, first) = (&self.job.disk, &self.toolkit.first);
        let mut compiler =
            HostCompiler::ask(disk, compiler, |program| inputs.command(program), first, &all[0], Language::Cxx).await?;
        compiler.questions.insert(disk.question_of_program(calls[0].program, first));
        let search = Search::begin(self.source, &compiler.directories, &all[0], self.job.call.started);
        Ok(KnownHost { compiler, search, records_paths: all.iter().any(GccFlags::records_paths) })
    }

    /// The directories whose names the device code need not see.
    fn directories_to_hide(&self, host: Option<&KnownHost>) -> Vec<String> {
        if self.records_lines() {
            return Vec::new();
        }
        let searched = host.iter().flat_map(|host| &host.compiler.directories).cloned();
        let spelt: Vec<String> =
            searched.chain(strings![directory_of(self.source), self.job.call.directory.display()]).collect();
        let real =
            spelt.iter().filter_map(|directory| Some(std::fs::canonicalize(directory).ok()?.to_str()?.to_owned()));
        real.chain(spelt.iter().cloned()).collect()
    }

    fn tools(&self, inputs: &InPlace, host: Option<&KnownHost>) -> Result<InstalledTools> {
        let call = &self.job.call;
        let gcc = |host: &KnownHost| Installed {
            program: call.real_directory.join(&inputs.program),
            identity: host.compiler.identity,
            env: self.toolkit.places(),
            // There it can quote the source in its warnings.
            directory: Some(call.real_directory.clone()),
            callers_file: None,
            files: Vec::new(),
        };
        let mut tools = InstalledTools {
            programs: self.toolkit.programs.clone(),
            gcc: host.map(gcc),
            source_name: self.source.to_owned(),
            source_path: Path::new(ANY_DIRECTORY).join(self.source).display().to_string(),
        };
        if !self.records_lines() {
            let hidden = &mut guard(&inputs.seen).hidden;
            tools.source_name = hidden.hide_in_path(self.source, "source");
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
                tools.source_path = fs_err::canonicalize(self.source)?.display().to_string();
            }
        }
        Ok(tools)
    }

    fn plan(&self, tools: &InstalledTools) -> Result<StepGraph> {
        let stem = stem_of(self.source);
        let call = Planner {
            tools: Tools::Installed(tools),
            label: self.job.label.clone(),
            names: Names { source: self.source, stem: &stem, ..Names::default() },
            module_id: None,
            objects: &[],
            output: format!("out/{stem}.{}", self.invocation.extension.unwrap_or("o")),
            share_ptx: false,
            tested: &(self.job.call.surroundings.tested)()?,
            kernels: &self.toolkit.kernels,
            flags: Arc::default(),
            provenance: &Provenance::default(),
        };
        call.plan(&self.toolkit.script)
    }

    async fn run(self, output: &str) -> Result<Done> {
        let (Job { call, engine, .. }, calls) = (self.job, self.host_calls()?);
        let program = calls.first().ok_or_else(|| failed!("its plan has no preprocessor"))?.program;
        let compiler = Compiler::find(program.as_ref(), &self.toolkit.first)?;
        let mut inputs = InPlace {
            call: call.clone(),
            program: compiler.path.clone(),
            variables: self.toolkit.script.variables.clone(),
            is_known: false,
            directories: Vec::new(),
            output: output.to_owned(),
            module: self.module.clone(),
            seen: Arc::default(),
        };
        let host = self.know_host(&compiler, &inputs, &calls).await;
        (inputs.is_known, inputs.directories) = (host.is_ok(), self.directories_to_hide(host.as_ref().ok()));
        let graph = self.plan(&self.tools(&inputs, host.as_ref().ok())?)?;
        let costly = graph.steps.iter().filter(|planned| COSTLY.contains(&planned.kind)).count();
        call.wait_for_clock().await;

        let (seen, inputs) = (inputs.seen.clone(), Arc::new(inputs));
        let weight = engine.longest_duration(&self.job.label).unwrap_or(Duration::from_secs(1));
        let run = async |task: &mut _| {
            let compiled = run_phases(task, engine, graph, weight, Some(inputs)).await?;
            Ok((engine.materialize(task, &compiled.output).await?, compiled))
        };
        let (output, compiled) = engine.schedule(false, run).await?;
        let mut seen = std::mem::take(&mut *guard(&seen));
        let made = self.made(output, &compiled.log, &seen, &calls);
        self.job.deliver(&made)?;

        let mut runs = std::mem::take(&mut seen.runs);
        runs.extend(guard(&engine.history.runs).iter().map(|run| run.label.kind.clone()));
        let is_costly = |kind: &&String| COSTLY.iter().any(|one| one.name() == kind.trim_end_matches("-kernels"));
        let in_full = runs.iter().filter(is_costly).count() + compiled.done_in_parts;
        let outcome = if in_full < costly { Outcome::Partial } else { Outcome::Miss };
        let reads = host.and_then(|host| self.reads(host, seen, &made));
        Ok(self.job.finish(made, reads, compiled.trace, outcome, runs).await)
    }

    fn made(&self, output: Artifact, log: &str, seen: &Seen, calls: &[HostCall]) -> Made {
        let log = String::from_utf8_lossy(&seen.hidden.restore(log.as_bytes())).into_owned();
        let mut stderr = merge_logs([self.toolkit.warnings.as_str(), &log]).into_bytes();
        stderr.extend(stderr.last().map(|_| b'\n'));
        // With `-MD`, nvcc preprocesses for the host last.
        let (device, host): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.is_for_device());
        let headers = device.iter().chain(&host).filter_map(|call| seen.headers.get(&call.tag())).flatten().cloned();
        let rules =
            self.invocation.depfile.as_ref().map(|depfile| nvccs_rules(depfile, self.source, &Vec::from_iter(headers)));
        Made { files: vec![output], rules: rules.unwrap_or_default(), stdout: Vec::new(), stderr }
    }

    fn reads(&self, host: KnownHost, seen: Seen, made: &Made) -> Result<Reads> {
        if let Some(obstacle) = seen.obstacle {
            return Err(obstacle);
        }
        let Found { mut reads, if_timed } = host.search.reads(&seen.opened, &seen.unnamed, &self.job.call.roots)?;
        reads.questions.extend(seen.text.questions(if_timed)?);
        reads
            .questions
            .extend(self.toolkit.questions.iter().cloned().chain(host.compiler.questions).chain(seen.questions));
        reads.questions.extend(self.job.places(made, host.records_paths || self.records_lines())?);
        // `cicc` is told the source's real path.
        let is_told = self.records_lines() && !self.job.call.is_below_base;
        reads.questions.extend(is_told.then(|| Question::RealPath(self.source.to_owned())));
        reads.questions.extend(self.invocation.is_native.then_some(Question::Gpus));
        Ok(reads)
    }
}
