//! A call of gcc: its record, or else one run of the real compiler.

use std::path::Path;
use std::process::Output;
use std::sync::Arc;

use super::call::Call;
use super::depfile::for_make;
use super::gcc_call::GccCall;
use super::gcc_flags::GccFlags;
use super::host_compiler::HostCompiler;
use super::job::{Done, Job, Made, Request};
use super::listings::{Left, Listings};
use super::lookups::{Found, Search};
use super::outputs;
use super::preprocessed::Preprocessed;
use super::stats::Outcome;
use crate::base::{Result, ui};
use crate::exec::Trace;
use crate::store::Reads;

/// As `realize` names the step of a C or C++ source.
const KIND: &str = "compile";

/// A miss. It compiles into a directory of its own, so that no other call can change what is recorded.
struct Compile<'a> {
    job: &'a Job,
    call: &'a GccCall,
    flags: GccFlags,
    scratch: &'a Path,
}

/// gcc's target for an output.
fn target(call: &GccCall) -> Vec<u8> {
    let mut name = call.output.as_str();
    while let Some(rest) = name.strip_prefix("./") {
        name = rest.trim_start_matches('/');
    }
    if call.names_its_target() { Vec::new() } else { for_make(name.as_bytes()) }
}

pub async fn compile(shared: &Arc<Call>, mut call: GccCall) -> Result<Done> {
    let base = shared.base_dir();
    call.flags = shared.roots.prefix_maps().chain(base.flags(&call.flags, false)).collect();
    call.source = base.path(&call.source);
    let request = Request {
        source: &call.source,
        words: [&call.flags[..], &call.dependency_flags].concat(),
        variables: &[],
        output: &call.output,
        is_object: true,
        depfile: call.depfile.clone().map(|path| (path, target(&call))),
        threads: Some(1),
    };
    let job = Job::new(shared, request)?;
    if let Some(done) = job.reuse().await? {
        return Ok(done);
    }
    let scratch = job.engine.store.temp();
    fs_err::create_dir(&*scratch)?;
    Box::pin(Compile { job: &job, call: &call, flags: GccFlags::parse(&call.flags)?, scratch: &scratch }.run()).await
}

impl Compile<'_> {
    async fn gcc(&self, arguments: Vec<String>) -> Result<Output> {
        let Job { call, engine, .. } = self.job;
        let mut command = call.command(&call.compiler.path);
        command.args(&self.call.flags).args(arguments).arg(&self.call.source);
        if ui::verbose() {
            ui::status("Running", format!("{command:?}"));
        }
        engine.schedule(false, async |task| engine.output_of(task, command).await).await
    }

    fn arguments(&self, listings: &Listings) -> Vec<String> {
        let mut arguments = strings!["-c", "-o", listings.object];
        if self.call.depfile.is_none() {
            arguments.push("-MD".to_owned());
        } else if !self.call.names_its_target() {
            arguments.extend(strings!["-MQ", self.call.output]);
        }
        arguments.extend(self.call.dependency_flags.iter().cloned().chain(strings!["-MF", listings.headers]));
        arguments.extend(listings.assembler_flag(&self.flags));
        if ui::interactive()
            && !self.flags.chooses_colours
            && std::env::var_os("GCC_COLORS").is_none_or(|all| !all.is_empty())
        {
            arguments.push("-fdiagnostics-color=always".to_owned());
        }
        arguments
    }

    async fn run(self) -> Result<Done> {
        let Self { job, call, flags, .. } = &self;
        let (compiler, started) = (&job.call.compiler, job.call.started);
        let start = |program: &Path| job.call.command(program);
        let host = HostCompiler::ask(&job.disk, compiler, start, &[], flags, call.language).await?;
        let search = Search::begin(&call.source, &host.directories, &flags.forced, &call.flags, started);
        job.call.wait_for_clock().await;

        let listings = Listings::within(self.scratch);
        listings.plant_old_files()?;
        let Output { status, stdout, stderr } = self.gcc(self.arguments(&listings)).await?;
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
        let mut made = Made { output: listings.read_object()?, rules: Vec::new(), stdout, stderr };
        if call.depfile.is_some() {
            let text = fs_err::read(&listings.headers)?;
            made.rules =
                text.strip_prefix(&*target(call)).ok_or_else(|| failed!("its target is not understood"))?.to_vec();
        }
        job.deliver(&made)?;
        let reads = self.reads(&search, host, &listings, &made).await;
        Ok(job.finish(made, reads, Trace::default(), Outcome::Miss, strings![KIND]).await)
    }

    /// Does to the caller's files what a failed gcc did to its own.
    fn repeat_failure(&self, listings: &Listings) -> Result<()> {
        match (Left::at(&listings.headers)?, &self.call.depfile) {
            (Left::Written(text), _) => self.job.write_depfile(|_| text)?,
            (Left::Removed, Some(path)) => outputs::remove(path.as_ref())?,
            _ => {}
        }
        match Left::at(&listings.object)? {
            Left::Untouched => Ok(()),
            Left::Removed => outputs::remove(self.call.output.as_ref()),
            Left::Written(bytes) => outputs::write_object(self.call.output.as_ref(), &bytes),
        }
    }

    /// gcc splits short strings into instructions, so only this text tells for certain what an object may hold.
    async fn preprocess(&self, listings: &Listings) -> Result<Preprocessed> {
        let ran = self.gcc(strings!["-E", "-P", "-w", "-MD", "-MF", listings.headers]).await?;
        if !ran.status.success() {
            return Err(failed!("gcc does not preprocess it"));
        }
        Ok(Preprocessed::of(&ran.stdout, &self.job.call.roots))
    }

    async fn reads(&self, search: &Search, host: HostCompiler, listings: &Listings, made: &Made) -> Result<Reads> {
        let (roots, mut text) = (&self.job.call.roots, None);
        if roots.any_is_left_open(self.flags.records_paths) {
            text = Some(self.preprocess(listings).await?);
        } else if self.call.depfile.is_some()
            && !self.call.lists_system_headers()
            && !self.gcc(strings!["-M", "-MF", listings.headers]).await?.status.success()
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
        reads.questions.extend(host.questions.into_iter().chain(self.job.places(made, self.flags.records_paths)));
        Ok(reads)
    }
}
