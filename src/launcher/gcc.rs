//! A call of gcc: its record, or else one run of the real compiler.

use std::path::Path;
use std::process::Output;
use std::sync::Arc;

use super::call::Call;
use super::depfile::for_make;
use super::disk::changed_since;
use super::headers::{Found, Search};
use super::host_compiler::HostCompiler;
use super::job::{Done, Job, Made, Request};
use super::listings::{Left, Listings};
use super::outputs::{self, Destination};
use super::preprocessed::Preprocessed;
use super::stats::Outcome;
use crate::base::{Digest, Result, ui};
use crate::compiler::gcc::{GCC, GccCall, GccDepfile, header_unit_directory, module_root};
use crate::exec::{Artifact, Trace};
use crate::includes::directory_of;
use crate::store::{Question, Reads};

/// As `realize` names the step of a C or C++ source.
const KIND: &str = "compile";

/// A miss. It compiles into a directory of its own, so that no other call can change what is recorded. If the output's
/// path matters, it compiles in place, under a lock.
struct Compile<'a> {
    job: &'a Job,
    call: &'a GccCall,
    scratch: &'a Path,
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
    if call.flags.depends_on_output() && call.output.starts_with("/dev/") {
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
    let request = Request {
        source: &call.source,
        words,
        variables: &[],
        outputs: destinations(&call)?,
        depfile: call.depfile.as_ref().map(|depfile| (depfile.path.clone(), target(depfile))),
        threads: Some(1),
    };
    let job = Job::new(shared, request)?;
    let stem = shared.real_directory.join(&call.output).with_extension("");
    let _lock = match is_in_place {
        true => Some(job.engine.store.lock(Digest::of_name(&stem), &call.output).await?),
        false => None,
    };
    if let Some(done) = job.reuse().await? {
        return Ok(done);
    }
    let scratch = job.engine.store.temp();
    fs_err::create_dir(&*scratch)?;
    Box::pin(Compile { job: &job, call: &call, scratch: &scratch }.run()).await
}

impl Compile<'_> {
    async fn gcc(&self, flags: Vec<String>, arguments: Vec<String>) -> Result<Output> {
        let Job { call, engine, .. } = self.job;
        let mut command = call.command(&call.compiler.path);
        command.args(flags).args(arguments).arg(&self.call.source);
        if ui::verbose() {
            ui::status("Running", format!("{command:?}"));
        }
        engine.schedule(false, async |task| engine.output_of(task, command).await).await
    }

    fn arguments(&self, listings: &Listings) -> Vec<String> {
        let GccCall { flags, output, stops_at_assembly, depfile, .. } = self.call;
        let output = if flags.depends_on_output() { output } else { &listings.object };
        let mut arguments = strings![if *stops_at_assembly { "-S" } else { "-c" }, "-o", output];
        match depfile {
            Some(depfile) => {
                arguments.extend(depfile.usual_target.iter().flat_map(|target| strings!["-MQ", target]));
                arguments.extend_from_slice(&depfile.flags);
            }
            None => arguments.push("-MD".to_owned()),
        }
        arguments.extend(strings!["-MF", listings.headers].into_iter().chain(listings.assembler_flag(flags)));
        let has_colours = std::env::var_os("GCC_COLORS").is_none_or(|all| !all.is_empty());
        if ui::interactive() && flags.has_automatic_colours() && has_colours {
            arguments.push("-fdiagnostics-color=always".to_owned());
        }
        arguments
    }

    async fn run(self) -> Result<Done> {
        let Self { job, call, .. } = &self;
        let (compiler, started, flags) = (&job.call.compiler, job.call.started, &call.flags);
        let start = |program: &Path| job.call.command(program);
        let host = HostCompiler::ask(&job.disk, compiler, start, &[], flags, call.language).await?;
        let search = Search::begin(&call.source, &host.directories, flags, started);
        job.call.wait_for_clock().await;

        let listings = Listings::within(self.scratch);
        listings.plant_old_files()?;
        let Output { status, stdout, stderr } = self.gcc(flags.args.words(), self.arguments(&listings)).await?;
        if !status.success() {
            let is_ours = memchr::memmem::find(&stderr, self.scratch.as_os_str().as_encoded_bytes()).is_some();
            let status = status
                .code()
                .filter(|code| !is_ours && *code < 126)
                .ok_or_else(|| failed!("gcc was killed, or could not write"))?;
            self.repeat_failure(&listings)?;
            let outcome = Outcome::Miss("the compile failed".to_owned());
            return Ok(Done { outcome, runs: strings![KIND], stdout, stderr, status: status as u8 });
        }
        let mut made = Made { stdout, stderr, ..Made::default() };
        if let Some(depfile) = &call.depfile {
            let text = fs_err::read(&listings.headers)?;
            made.rules =
                text.strip_prefix(&*target(depfile)).ok_or_else(|| failed!("its target is not understood"))?.to_vec();
        }
        let taken = if flags.depends_on_output() {
            job.deliver(&made)?;
            self.files_in_place().map(|files| made.files = files)
        } else {
            made.files = vec![listings.take_object(&job.engine.store)?];
            Ok(job.deliver(&made)?)
        };
        let reads = async { self.reads(&search, taken.map(|()| host)?, &listings, &made).await }.await;
        Ok(job.finish(made, reads, Trace::default(), Outcome::Miss, strings![KIND]).await)
    }

    /// An error unless gcc wrote just the files that are expected of it.
    fn files_in_place(&self) -> Result<Vec<Artifact>> {
        let (Job { call, engine, outputs, .. }, output) = (self.job, Path::new(&self.call.output));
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
        outputs.iter().map(|one| Artifact::copied(&engine.store, one.path.as_ref())).collect()
    }

    /// Does to the caller's files what a failed gcc did to its own.
    fn repeat_failure(&self, listings: &Listings) -> Result<()> {
        match (Left::at(&listings.headers)?, &self.call.depfile) {
            (Left::Written, _) => {
                let text = fs_err::read(&listings.headers)?;
                self.job.write_depfile(|_| text)?;
            }
            (Left::Removed, Some(depfile)) => outputs::remove(depfile.path.as_ref())?,
            _ => {}
        }
        let store = &self.job.engine.store;
        match Left::at(&listings.object)? {
            Left::Untouched => Ok(()),
            Left::Removed => outputs::remove(self.call.output.as_ref()),
            Left::Written => self.job.outputs[0].write(store, &Artifact::moved(store, listings.object.as_ref())?),
        }
    }

    /// gcc splits short strings into instructions, so only this text tells for certain what an object may hold.
    async fn preprocess(&self, listings: &Listings) -> Result<Preprocessed> {
        let arguments = strings!["-E", "-P", "-w", "-MD", "-MF", listings.headers];
        let ran = self.gcc(self.call.flags.for_preprocessing(), arguments).await?;
        if !ran.status.success() {
            return Err(failed!("gcc does not preprocess it"));
        }
        Ok(Preprocessed::of(&ran.stdout, &self.job.call.roots))
    }

    /// With a map of modules, the map counts, and so does a compiled header that gcc would import.
    fn add_module_lookups<'a>(&self, directories: impl Iterator<Item = &'a str>, reads: &mut Reads) -> Result<()> {
        let (Some(root), roots) = (modules_directory(self.call)?, &self.job.call.roots) else { return Ok(()) };
        reads.files.extend(self.call.flags.module_map().map(|map| roots.hide(map)));
        for path in directories.map(|directory| header_unit_directory(&root, directory)) {
            if reads.questions.insert(Question::Exists(roots.hide(&path))) && Path::new(&path).exists() {
                return Err(failed!("it may import a compiled header").with_output(path));
            }
        }
        Ok(())
    }

    async fn reads(&self, search: &Search, host: HostCompiler, listings: &Listings, made: &Made) -> Result<Reads> {
        let (roots, flags, mut text) = (&self.job.call.roots, &self.call.flags, None);
        if roots.any_is_left_open(flags.records_paths()) {
            text = Some(self.preprocess(listings).await?);
        } else if self.call.depfile.as_ref().is_some_and(|depfile| !depfile.lists_system_headers)
            && !self.gcc(flags.for_preprocessing(), strings!["-M", "-MF", listings.headers]).await?.status.success()
        {
            return Err(failed!("gcc does not list its system headers"));
        }
        let opened = listings.opened(&self.call.source)?;
        let Found { mut reads, if_timed } = search.reads(&opened, &[], roots)?;
        if text.is_none() && if_timed.is_some() {
            text = Some(self.preprocess(listings).await?);
        }
        reads.questions.extend(text.unwrap_or_default().questions(if_timed)?);
        reads.files.extend(Listings::namesake(&self.call.source));
        let directories = host.directories.iter().map(String::as_str).chain(opened.iter().map(|one| directory_of(one)));
        self.add_module_lookups(directories, &mut reads)?;
        reads.questions.extend(host.questions.into_iter().chain(self.job.places(made, flags.records_paths())?));
        reads.questions.extend(flags.has_coverage().then_some(Question::WorkingDirectory));
        Ok(reads)
    }
}
