//! A call of gcc: its record, or else one run of the real compiler.

mod trimmed;

use std::path::Path;
use std::process::Output;
use std::sync::Arc;

use async_trait::async_trait;

use super::answers::changed_since;
use super::call::Call;
use super::depfile::for_make;
use super::gcc_files::{GccFiles, Left};
use super::headers::{Search, is_spelt_alike};
use super::host_compiler::HostCompiler;
use super::job::{Done, Job, JobRequest, Made, Said};
use super::outputs::{self, Destination};
use super::preprocessed::Preprocessed;
use crate::base::{Digest, Result, guard, ui};
use crate::compile::{Compiled, Site};
use crate::compiler::PhaseKind;
use crate::compiler::gcc::{GCC, GccCall, GccDepfile, header_unit_directory, module_root};
use crate::exec::{Artifact, CacheQuery, Engine, Keep, Step, StepResult, Trace, TracedRecord};
use crate::includes::{Directives, directory_of};
use crate::plan::StepGraph;
use crate::schedule::Task;
use crate::store::{Question, Reads, Temp};

const OBJECT: &str = "out/object";

/// A miss. It compiles into a directory of its own, so that no other call can change what is recorded. If the output's
/// path matters, it compiles in place, under a lock.
struct InstalledGcc {
    job: Arc<Job>,
    call: GccCall,
    host: HostCompiler,
    search: Search,
    own_files: GccFiles,
    scratch: Temp,
}

/// As gcc writes it, unless a flag names another.
fn target(depfile: &GccDepfile) -> Vec<u8> {
    let mut name = depfile.usual_target.as_deref().unwrap_or_default();
    while let Some(rest) = name.strip_prefix("./") {
        name = rest.trim_start_matches('/');
    }
    for_make(name.as_bytes())
}

/// The directory of compiled modules, for a source that has a map of them and may use none.
fn modules_directory(call: &GccCall) -> Result<Option<String>> {
    let Some(map) = call.flags.module_map() else { return Ok(None) };
    Ok(Some(module_root(&fs_err::read_to_string(map)?).ok_or_else(|| failed!("it uses C++ modules"))?.to_owned()))
}

fn destinations(call: &GccCall) -> Result<Vec<Destination>> {
    let beside = |ending: &str| Path::new(&call.output).with_extension(ending);
    let is_stream =
        || call.output.starts_with("/dev/") || Path::new(&call.output).metadata().is_ok_and(|old| !old.is_file());
    if call.flags.depends_on_output() && is_stream() {
        return Err(failed!("it writes to a stream"));
    }
    // gcc gives each object a new stamp, by which the program drops the counts of the last.
    if call.flags.has_coverage() && beside("gcda").exists() {
        return Err(failed!("its object has coverage counts from an earlier run"));
    }
    let side_file = |ending| Destination { path: beside(ending).display().to_string(), is_object: ending == "dwo" };
    let main = Destination { path: call.output.clone(), is_object: !call.stops_at_assembly };
    Ok([main].into_iter().chain(call.flags.side_files().into_iter().map(side_file)).collect())
}

pub async fn compile(shared: &Arc<Call>, mut call: GccCall) -> Result<Done> {
    let (base, is_in_place) = (shared.base_dir(), call.flags.depends_on_output());
    call.flags.args.0 = [GCC.parse(shared.roots.prefix_maps()).0, base.flags(&call.flags.args).0].concat();
    call.source = base.path(&call.source);
    modules_directory(&call)?;
    let mut words = call.flags.args.words();
    words.extend(call.depfile.iter().flat_map(|depfile| depfile.flags.clone()));
    words.extend(call.stops_at_assembly.then(|| "-S".to_owned()));
    words.extend(is_in_place.then(|| format!("-o{}", call.output)));
    let request = JobRequest {
        source: &call.source,
        words,
        variables: &[],
        outputs: destinations(&call)?,
        depfile: call.depfile.as_ref().map(|depfile| (depfile.path.clone(), target(depfile))),
        threads: Some(1),
    };
    let job = Arc::new(Job::new(shared, request)?);
    let stem = shared.real_directory.join(&call.output).with_extension("");
    let _lock = match is_in_place {
        true => Some(job.engine.store.lock(Digest::of_name(&stem), &call.output).await?),
        false => None,
    };
    if let Some(done) = job.reuse().await? {
        return Ok(done);
    }
    Box::pin(async { job.compile(Arc::new(InstalledGcc::new(job.clone(), call).await?)).await }).await
}

impl InstalledGcc {
    async fn new(job: Arc<Job>, call: GccCall) -> Result<Self> {
        let start = |program: &Path| job.call.command(program);
        let host = HostCompiler::ask(&job.disk, &job.call.compiler, start, &[], &call.flags, call.language).await?;
        let search = Search::begin(&call.source, &host.directories, &call.flags, job.call.started);
        let scratch = job.engine.store.temp();
        fs_err::create_dir(&*scratch)?;
        Ok(Self { job, call, host, search, own_files: GccFiles::within(&scratch), scratch })
    }

    async fn gcc(&self, task: &mut Task, kind: PhaseKind, arguments: Vec<String>) -> Result<Output> {
        let Job { call, engine, label, .. } = &*self.job;
        let mut command = call.command(&call.compiler.path);
        command.args(arguments).arg(&self.call.source);
        engine.run_in_place(task, label.with(kind.name(), ""), command).await
    }

    /// Runs the preprocessor once more, for what the compile did not tell.
    async fn ask(&self, task: &mut Task, arguments: Vec<String>) -> Result<Vec<u8>> {
        let arguments = [self.call.flags.for_preprocessing(), arguments, strings!["-MF", self.own_files.headers]];
        let ran = self.gcc(task, PhaseKind::Preprocess, arguments.concat()).await?;
        if ran.status.success() { Ok(ran.stdout) } else { Err(failed!("gcc does not preprocess it")) }
    }

    fn listing_flags(&self) -> Vec<String> {
        let asked = self.call.depfile.as_ref().map(|depfile| {
            let target = depfile.usual_target.iter().flat_map(|target| strings!["-MQ", target]);
            target.chain(depfile.flags.clone()).collect()
        });
        [asked.unwrap_or_else(|| strings!["-MD"]), strings!["-MF", self.own_files.headers]].concat()
    }

    fn colour_flag(&self) -> Option<String> {
        let has_colours = std::env::var_os("GCC_COLORS").is_none_or(|all| !all.is_empty());
        let is_wanted = ui::interactive() && self.call.flags.has_automatic_colours() && has_colours;
        is_wanted.then(|| "-fdiagnostics-color=always".to_owned())
    }

    fn arguments(&self) -> Result<Vec<String>> {
        let (GccCall { flags, output, stops_at_assembly, .. }, own_files) = (&self.call, &self.own_files);
        let output = if flags.depends_on_output() { output } else { &own_files.object };
        let mut arguments = flags.args.words();
        arguments.extend(strings![if *stops_at_assembly { "-S" } else { "-c" }, "-o", output]);
        arguments.extend(self.listing_flags().into_iter().chain(own_files.assembler_flag(flags)?));
        arguments.extend(self.colour_flag());
        Ok(arguments)
    }

    /// An error unless gcc wrote just the files that are expected of it.
    fn side_files(&self) -> Result<Vec<Artifact>> {
        let (Job { call, engine, outputs, .. }, output) = (&*self.job, Path::new(&self.call.output));
        let is_new =
            |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && changed_since(&file, call.started));
        if !outputs.iter().all(|one| is_new(one.path.as_ref())) {
            return Err(failed!("gcc leaves out a file that a flag asks for"));
        }
        let known = outputs.iter().map(|one| &one.path).chain(self.call.depfile.iter().map(|depfile| &depfile.path));
        let known = Vec::from_iter(known.chain([&self.call.source]).filter_map(|path| Path::new(path).file_name()));
        let start = [output.file_stem().unwrap_or_default().as_encoded_bytes(), b"."].concat();
        for entry in fs_err::read_dir(call.real_directory.join(output).with_file_name(""))?.flatten() {
            let name = entry.file_name();
            let is_named_alike = name.as_encoded_bytes().starts_with(&start) && !known.contains(&&*name);
            if is_named_alike && is_new(&entry.path()) {
                return Err(failed!("a flag writes a file beside the object").with_output(name.to_string_lossy()));
            }
        }
        outputs[1..].iter().map(|one| Artifact::copied(&engine.store, one.path.as_ref())).collect()
    }

    /// Does to the caller's files what a failed gcc did to its own.
    fn repeat_failure(&self) -> Result<()> {
        let own_files = &self.own_files;
        match (Left::at(&own_files.headers)?, &self.call.depfile) {
            (Left::Written, _) => {
                let text = fs_err::read(&own_files.headers)?;
                self.job.write_depfile(|_| text)?;
            }
            (Left::Removed, Some(depfile)) => outputs::remove(depfile.path.as_ref())?,
            _ => {}
        }
        let store = &self.job.engine.store;
        match Left::at(&own_files.object)? {
            Left::Untouched => Ok(()),
            Left::Removed => outputs::remove(self.call.output.as_ref()),
            Left::Written => self.job.outputs[0].write(store, &Artifact::moved(store, own_files.object.as_ref())?),
        }
    }

    /// With a map of modules, the map counts, and so does a compiled header that gcc would import.
    fn add_module_lookups<'a>(&self, directories: impl Iterator<Item = &'a str>, reads: &mut Reads) -> Result<()> {
        let (Some(root), roots) = (modules_directory(&self.call)?, &self.job.call.roots) else { return Ok(()) };
        reads.files.extend(self.call.flags.module_map().map(|map| roots.hide(map)));
        for path in directories.map(|directory| header_unit_directory(&root, directory)) {
            if reads.questions.insert(Question::Exists(roots.hide(&path))) && Path::new(&path).exists() {
                return Err(failed!("it may import a compiled header").with_output(path));
            }
        }
        Ok(())
    }

    async fn reads(&self, task: &mut Task, made: &Made) -> Result<Reads> {
        let (roots, flags, host, mut text) = (&self.job.call.roots, &self.call.flags, &self.host, None);
        // gcc splits short strings into instructions, so only this text tells for certain what an object may hold.
        let preprocess = || strings!["-E", "-P", "-dI", "-w", "-MD"];
        if roots.any_is_left_open(flags.records_paths()) {
            text = Some(self.ask(task, preprocess()).await?);
        } else if self.call.depfile.as_ref().is_some_and(|depfile| !depfile.lists_system_headers) {
            self.ask(task, strings!["-M"]).await?;
        }
        let mut opened = self.own_files.opened(&self.call.source)?;
        // From gcc 14 the depfile lists it too.
        opened.retain(|path| flags.module_map().is_none_or(|map| !is_spelt_alike(path, map)));
        let mut scanned = self.search.scan(&opened)?;
        let (if_timed, is_computing) = (scanned.if_timed.take(), scanned.computing().next().is_some());
        if text.is_none() && (if_timed.is_some() || is_computing) {
            text = Some(self.ask(task, preprocess()).await?);
        }
        let text = text.unwrap_or_default();
        let expanded = if is_computing { Directives::scan(&text, false).included } else { Vec::new() };
        let mut reads = self.search.reads(scanned, &[], &expanded, roots)?;
        reads.questions.extend(Preprocessed::of(&text, roots).questions(if_timed)?);
        reads.files.extend(GccFiles::namesake(&self.call.source));
        let directories = host.directories.iter().map(String::as_str).chain(opened.iter().map(|one| directory_of(one)));
        self.add_module_lookups(directories, &mut reads)?;
        reads.questions.extend(host.questions.iter().cloned().chain(self.job.places(made, flags.records_paths())?));
        reads.questions.extend(flags.has_coverage().then_some(Question::WorkingDirectory));
        Ok(reads)
    }
}

#[async_trait]
impl Site for InstalledGcc {
    fn query(&self) -> Result<CacheQuery<'_>> {
        Ok(self.job.query())
    }

    fn plan(&self) -> Result<StepGraph> {
        let (label, outputs) =
            (self.job.label.with(PhaseKind::Compile.name(), ""), vec![(OBJECT.to_owned(), Keep::Stored)]);
        Ok(StepGraph::of_one(Step { label, argv: self.arguments()?, outputs, ..Step::default() }))
    }

    /// The caller gets gcc's streams as they are, so they do not go through a step's log.
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        if let Some(result) = Box::pin(self.run_trimmed(task, engine)).await? {
            return Ok(result);
        }
        self.own_files.plant_old_files()?;
        let Output { status, stdout, stderr } = self.gcc(task, kind, step.argv).await?;
        if status.success() {
            *guard(&self.job.said) = Said { stdout, stderr, status: 0 };
            let object = match self.call.flags.depends_on_output() {
                true => Artifact::copied(&engine.store, self.call.output.as_ref())?,
                false => self.own_files.take_object(&engine.store)?,
            };
            return Ok(StepResult { outputs: [(OBJECT.to_owned(), object)].into(), ..StepResult::default() });
        }
        let is_ours = memchr::memmem::find(&stderr, self.scratch.as_os_str().as_encoded_bytes()).is_some();
        let status = status.code().filter(|code| !is_ours && *code < 126);
        let status = status.ok_or_else(|| failed!("gcc was killed, or could not write"))? as u8;
        self.repeat_failure()?;
        *guard(&self.job.said) = Said { stdout, stderr, status };
        Err(failed!("the compile failed"))
    }

    async fn record(&self, task: &mut Task, _: &Engine, compiled: Compiled) -> Result<Result<TracedRecord>> {
        let is_in_place = self.call.flags.depends_on_output();
        // What gcc wrote in place need not be delivered.
        let files = if is_in_place { Vec::new() } else { vec![compiled.output.clone()] };
        let mut made = Made { files, rules: Vec::new(), said: guard(&self.job.said).clone() };
        if let Some(depfile) = &self.call.depfile {
            let text = fs_err::read(&self.own_files.headers)?;
            let rules = text.strip_prefix(&*target(depfile)).ok_or_else(|| failed!("its target is not understood"))?;
            made.rules = rules.to_vec();
        }
        self.job.deliver(&made)?;
        let record = async {
            if is_in_place {
                made.files = [vec![compiled.output], self.side_files()?].concat();
            }
            self.job.record(&made, Trace { reads: self.reads(task, &made).await?, ..compiled.trace })
        };
        Ok(record.await)
    }
}
