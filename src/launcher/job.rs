//! One source of a call: its cache key, its record, and the files that the caller gets.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::answers::Disk;
use super::call::{Call, is_file};
use super::depfile::with_prerequisite;
use super::journal::now;
use super::outputs::{Destination, Searcher};
use super::roots::Roots;
use super::stats::CallOutcome;
use crate::base::{Digest, Kind, Result, guard, ui};
use crate::compile::{Served, Service, Site};
use crate::compiler::text::TRIMMER;
use crate::exec::{Artifact, CacheQuery, Engine, Label, Options, Run, Trace, TracedRecord, limits, request_key};
use crate::store::{Question, Reads, Reuse};

/// Raise this when the same call and the same answers could give other bytes.
const FORMAT: &str = "launcher 5";
/// The variables that change what gcc or nvcc reads or runs. `PATH` counts by the programs that it finds.
const VARIABLES: [&str; 13] = [
    "BINUTILS_ROOT",
    "COMPILER_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "G++_ROOT",
    "GCC_EXEC_PREFIX",
    "GCC_ROOT",
    "LD_PRELOAD",
    "LIBRARY_PATH",
    "LPATH",
    "OBJCPLUS_INCLUDE_PATH",
    "OBJC_INCLUDE_PATH",
];
/// With these, gcc writes other files.
const FOREIGN_VARIABLES: [&str; 3] = ["DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG"];
/// The names of a record's texts. Its files have their numbers for names.
const TEXTS: [&str; 3] = ["depfile", "stdout", "stderr"];

/// What a compile gives.
#[derive(Default)]
pub struct Made {
    /// One for each of the job's outputs.
    pub files: Vec<Artifact>,
    /// The depfile, less the target that the caller's output gives it.
    pub rules: Vec<u8>,
    pub said: Said,
}

/// How a compiler ended.
#[derive(Clone, Default)]
pub struct Said {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub status: u8,
}

/// What became of a job. Its files are written, and its messages are not yet printed.
pub struct Done {
    pub outcome: CallOutcome,
    /// Their starts count from 1970.
    pub runs: Vec<Run>,
    /// What the reused work took when it was done.
    pub saved: Duration,
    pub said: Said,
}

/// All that a job's result follows from, less the files.
pub struct JobRequest<'a> {
    pub source: &'a str,
    pub words: Vec<String>,
    /// Besides gcc's.
    pub variables: &'a [&'a str],
    /// The main one, and then those that flags add.
    pub outputs: Vec<Destination>,
    /// Its path, and its target if the rules leave that out.
    pub depfile: Option<(String, Vec<u8>)>,
    pub threads: Option<usize>,
}

pub struct Job {
    pub call: Arc<Call>,
    pub engine: Arc<Engine>,
    pub disk: Disk,
    /// Its source is spelt from the working directory, and so alike in every checkout.
    pub label: Label,
    key: Digest,
    pub outputs: Vec<Destination>,
    depfile: Option<(String, Vec<u8>)>,
    /// For the caller, once the compile has ended.
    pub said: Mutex<Said>,
}

/// Adds the files that messages name with a line. gcc quotes that line, also from a file that only `#line` names.
fn add_quoted_files(messages: &str, roots: &Roots, reads: &mut Reads) {
    for line in messages.lines().filter(|line| !line.starts_with(' ') && !line.starts_with("In file included")) {
        let has_number = |at: &usize| line[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        let ends = line.match_indices(':').map(|(at, _)| at).filter(has_number);
        let paths = ends.filter_map(|end| line[..end].rsplit("\u{1b}[K").next());
        match paths.clone().find(|path| is_file(path)) {
            Some(path) => _ = reads.files.insert(roots.hide(path)),
            None => reads.paths.extend(paths.map(|path| roots.hide(path))),
        }
    }
}

impl Job {
    pub fn new(call: &Arc<Call>, request: JobRequest) -> Result<Self> {
        let JobRequest { source, words, variables, outputs, depfile, threads } = request;
        let output = &outputs[0].path;
        if let Some(name) = FOREIGN_VARIABLES.iter().find(|name| std::env::var_os(name).is_some()) {
            return Err(failed!("{name} is set"));
        }
        if output == "-" || depfile.as_ref().is_some_and(|(path, _)| path == "-" || path.starts_with("/dev/")) {
            return Err(failed!("it writes to a stream"));
        }
        let metadata = std::fs::metadata(source).ok().filter(|file| file.is_file());
        let metadata = metadata.ok_or_else(|| failed!("its source is not a file"))?;
        if Path::new(output)
            .canonicalize()
            .is_ok_and(|real| Path::new(source).canonicalize().is_ok_and(|one| one == real))
        {
            return Err(failed!("its output is its source"));
        }
        let mut words = [words, strings![source, call.is_below_base]].concat();
        for name in VARIABLES.iter().chain(variables) {
            words.extend(std::env::var_os(name).map(|value| format!("{name}={}", value.display())));
        }
        let words: Vec<String> = words.iter().map(|word| call.roots.hide(word)).collect();
        let compiler = call.compiler.path.to_string_lossy();
        let command = request_key(&(FORMAT, TRIMMER, call.surroundings.trimming, call.roots.hide(&compiler), words))?;

        let fetcher = &call.surroundings.fetcher;
        let disk =
            Disk::new(&fetcher.store, &call.compiler, call.roots.clone(), call.directory.clone(), &command.to_string());
        let content = disk.sources.digest_with(source.as_ref(), &metadata, |file| Ok(Digest::of_reader(file)?))?;
        let key = request_key(&(command, disk.program(&compiler, &[])?, content))?;

        let label = Label { source: call.relative.of(source), kind: "call".to_owned(), ..Label::default() };
        let cores = fetcher.settings.jobs.unwrap_or_else(limits::cores);
        let jobs = threads.filter(|threads| *threads > 0).map_or(cores, |threads| threads.min(cores));
        let (memory, shortcuts) = (limits::memory(), call.surroundings.shortcuts);
        let options = Options { jobs, memory, check: false, is_call: true, shortcuts };
        let engine = Engine::new(fetcher.clone(), format!("calls for {}", label.source).as_ref(), options);
        Ok(Self { call: call.clone(), engine, disk, label, key, outputs, depfile, said: Mutex::default() })
    }

    pub fn query(&self) -> CacheQuery<'_> {
        CacheQuery { label: self.label.clone(), base: self.key, view: Some(&self.disk), is_intermediate: false }
    }

    /// Writes the files of its record, if it has one.
    pub async fn reuse(&self) -> Result<Option<Done>> {
        let Some(record) = self.engine.records.lookup_with_outputs(&self.query()).await? else { return Ok(None) };
        let mut texts = TEXTS.map(|_| Vec::new());
        for (name, bytes) in TEXTS.iter().zip(&mut texts) {
            if let Some(file) = record.outputs.get(*name)
                && !self.engine.store.read_blob(file, bytes)?
            {
                return Ok(None);
            }
        }
        let file = |number: usize| Some(Artifact::stored(*record.outputs.get(&number.to_string())?, Arc::default()));
        let Some(files) = (0..self.outputs.len()).map(file).collect() else { return Ok(None) };
        let [rules, stdout, stderr] = texts.map(|text| self.call.roots.show_bytes(&text));
        let made = Made { files, rules, said: Said { stdout, stderr, status: 0 } };
        match self.deliver(&made) {
            Err(error) if error.kind() == Kind::Stale => return Ok(None),
            other => other?,
        }
        if record.trace.provenance.signers.is_empty() {
            self.push(&record.trace).await;
        }
        let saved = Duration::from_millis(record.milliseconds.unwrap_or(0));
        Ok(Some(Done { saved, ..self.done(CallOutcome::Hit) }))
    }

    /// Gives the caller's depfile a text, if the call asks for one.
    pub fn write_depfile(&self, text: impl FnOnce(&[u8]) -> Vec<u8>) -> Result<()> {
        let Some((path, target)) = &self.depfile else { return Ok(()) };
        let mut text = text(target);
        if let Some(prerequisite) = &self.call.surroundings.prerequisite {
            text = with_prerequisite(&text, prerequisite);
        }
        Ok(fs_err::write(path, text)?)
    }

    pub fn deliver(&self, made: &Made) -> Result<()> {
        self.write_depfile(|target| [target, &made.rules].concat())?;
        guard(&self.said).clone_from(&made.said);
        // The main output comes last, as a build takes it for a sign that all are there.
        self.outputs.iter().zip(&made.files).rev().try_for_each(|(place, file)| place.write(&self.engine.store, file))
    }

    fn done(&self, outcome: CallOutcome) -> Done {
        // Without them, the next call only reads its files again.
        let _ = self.disk.save_stamps(&self.engine.store);
        let (history, zero) = (&self.engine.history, now().saturating_sub(self.engine.started.elapsed()));
        let saved = history.time_saved(&self.engine.store);
        let runs = guard(&history.runs).iter().map(|run| Run { start: zero + run.start, ..run.clone() }).collect();
        Done { outcome, runs, saved, said: std::mem::take(&mut guard(&self.said)) }
    }

    /// The steps after a skipped `cicc` have sound records, but their outputs are unconfirmed all the same.
    async fn push(&self, trace: &Trace) {
        if !trace.provenance.is_unconfirmed && trace.provenance.reuse == Reuse::Anywhere {
            self.engine.records.caches.push_to_all(&self.engine.store, &trace.ids).await;
        }
    }

    /// What ties the output to this place, besides what the compile read.
    pub fn places(&self, made: &Made, records_paths: bool) -> Result<Vec<Question>> {
        let Call { roots, directory, real_directory, is_below_base, .. } = &*self.call;
        let directories = [directory, real_directory].map(|path| path.to_str().unwrap_or_default());
        let mut searcher = Searcher::new(roots.all().chain(directories).collect());
        made.files.iter().try_for_each(|file| file.stream_to(&self.engine.store, &mut searcher))?;
        let named = roots.all().enumerate().filter(|(_, root)| !searcher.missing.contains(root));
        let mut places = Vec::from_iter(named.map(|(index, _)| Question::Root(index)));
        searcher.write_all(&made.said.stderr)?;
        let is_found = |name: &str| !searcher.missing.contains(&name);
        if records_paths {
            places.extend(roots.unmapped().map(Question::Root));
        }
        if records_paths && !is_below_base || directories.iter().any(|name| is_found(name)) {
            places.push(Question::WorkingDirectory);
        }
        if !made.said.stderr.is_empty() {
            places.push(Question::MessageStyle);
        }
        Ok(places)
    }

    pub fn record(&self, made: &Made, trace: Trace) -> Result<TracedRecord> {
        let history = &self.engine.history;
        let saved = history.time_saved(&self.engine.store);
        let cost = guard(&history.runs).iter().map(|run| run.duration).sum::<Duration>() + saved;
        let mut record = TracedRecord { trace, milliseconds: Some(cost.as_millis() as u64), ..TracedRecord::default() };
        add_quoted_files(&String::from_utf8_lossy(&made.said.stderr), &self.call.roots, &mut record.trace.reads);
        let texts = [&made.rules, &made.said.stdout, &made.said.stderr].map(|text| self.call.roots.hide_bytes(text));
        for (name, bytes) in TEXTS.iter().zip(&texts).filter(|(_, bytes)| !bytes.is_empty()) {
            record.outputs.insert(name.to_string(), self.engine.store.put_bytes(bytes)?);
        }
        for (number, file) in made.files.iter().enumerate() {
            record.outputs.insert(number.to_string(), file.keep(&self.engine.store)?);
        }
        self.disk.expect_no_change_since(self.call.started);
        Ok(record)
    }

    fn why_it_missed(&self) -> &'static str {
        if self.disk.was_asked() {
            "a header, a lookup or a compiler's file changed"
        } else if self.disk.sources.is_new() {
            "its command or its environment is new"
        } else {
            "its source or its compiler changed"
        }
    }

    /// For a miss.
    pub async fn compile(&self, site: Arc<dyn Site>) -> Result<Done> {
        let (engine, mut why) = (&self.engine, self.why_it_missed().to_owned());
        let weight = engine.longest_duration(&self.label).unwrap_or(Duration::from_secs(1));
        self.call.wait_for_clock().await;
        let serve = async |task: &mut _| Service::new(engine.clone()).serve(task, site, weight).await;
        let Served { record, mut trace, has_reused } = match engine.schedule(false, serve).await {
            Err(_) if guard(&self.said).status != 0 => {
                return Ok(self.done(CallOutcome::Miss("the compile failed".into())));
            }
            served => served?,
        };
        match record {
            Ok(record) => trace = record.trace,
            Err(error) => {
                ui::status("Not kept", format!("{}, as {error} {}", self.label.source, error.output()).trim_end());
                why = error.to_string();
            }
        }
        self.push(&trace).await;
        Ok(self.done(if has_reused { CallOutcome::Partial(why) } else { CallOutcome::Miss(why) }))
    }
}
