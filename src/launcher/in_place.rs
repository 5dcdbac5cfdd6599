//! The phases that read the caller's files. The host compiler runs where the caller would run it, and has no record;
//! what follows from its text has.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use memchr::{memmem, memrchr};

use super::answers::time_and_size;
use super::call::{ANY_DIRECTORY, Call, is_file};
use super::depfile::{Header, headers};
use super::gcc_files::GccFiles;
use super::module::Module;
use super::preprocessed::Preprocessed;
use crate::base::{Digest, Error, Facts, Result, blocking, guard, replaced, ui};
use crate::compiler::PhaseKind;
use crate::compiler::gcc::{GCC, GccFlags};
use crate::compiler::text::{HiddenDirectories, ptx};
use crate::compiler::{Arg, Effects};
use crate::exec::{Artifact, Engine, Label, Step, StepResult};
use crate::includes::{Directives, HeaderName};
use crate::plan::{MODULE_ID, Trim};
use crate::schedule::Task;
use crate::store::{Question, Temp};

pub struct InPlace {
    pub call: Arc<Call>,
    /// The host compiler, and the variables that nvcc would set for it.
    pub program: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// Whether it is a gcc whose flags are understood.
    pub is_known: bool,
    /// Those to hide in line markers.
    pub directories: Vec<String>,
    /// Those whose headers may be trimmed.
    pub libraries: Vec<String>,
    /// The caller's name for the object.
    pub output: String,
    pub module: Module,
    pub seen: Arc<Mutex<Seen>>,
}

/// What the phases have found so far.
#[derive(Default)]
pub struct Seen {
    pub hidden: HiddenDirectories,
    /// What each run of the preprocessor included, by its `tag`.
    pub headers: BTreeMap<String, Vec<Header>>,
    pub opened: Vec<String>,
    /// Those of `opened` that generated code included.
    pub unnamed: Vec<String>,
    pub text: Preprocessed,
    pub questions: BTreeSet<Question>,
    /// Why the call can have no record.
    pub obstacle: Option<Error>,
}

/// A line of nvcc's plan that calls the host compiler.
pub struct HostCall<'a> {
    pub program: &'a str,
    /// Less `-c` and `-E`.
    pub flags: Vec<String>,
    source: &'a str,
    output: &'a str,
}

impl<'a> HostCall<'a> {
    pub fn parse(argv: &'a [String]) -> Result<Self> {
        match argv {
            [program, flags @ .., source, option, output] if option == "-o" => {
                let flags = flags.iter().filter(|flag| !["-c", "-E"].contains(&flag.as_str())).cloned().collect();
                Ok(Self { program, flags, source, output })
            }
            _ => Err(failed!("a call of the host compiler in its plan does not end with `SOURCE -o OUTPUT`")),
        }
    }

    /// An error for a flag whose files would be named after one of nvcc's own.
    pub fn understood(&self) -> Result<GccFlags> {
        let flags = GccFlags::new(GCC.parse(&self.flags), &is_file)?;
        let is_foreign = |arg: &&Arg| arg.has(Effects::WRITES | Effects::RECORDS_OUTPUT) || arg.is(&["-fmodules-ts"]);
        if let Some(arg) = flags.args.iter().find(is_foreign) {
            return Err(failed!("it has {}", arg.spelt_name()));
        }
        Ok(flags)
    }

    pub fn is_for_device(&self) -> bool {
        self.flags.iter().any(|flag| flag.starts_with("-D__CUDA_ARCH__="))
    }

    /// Tells a source's runs of the preprocessor apart, and stays the same when the list of architectures changes.
    pub fn tag(&self) -> String {
        let is_own = |flag: &&String| flag.starts_with("-D__CUDA_ARCH") && !flag.starts_with("-D__CUDA_ARCH_LIST__");
        format!("{:.8}", Facts::default().words("", self.flags.iter().filter(is_own)).key())
    }
}

fn made(path: &str, artifact: Artifact, log: String) -> StepResult {
    StepResult { outputs: [(path.to_owned(), artifact)].into(), log, ..StepResult::default() }
}

/// A stub names itself in line markers, by the path where `cicc` wrote it. Debug information would list that as a second
/// file.
fn with_own_name(bytes: Vec<u8>, place: &Path) -> Vec<u8> {
    let end = b".cudafe1.stub.c\"";
    let old = memmem::find(&bytes, end).and_then(|at| Some(&bytes[memrchr(b'"', &bytes[..at])?..at + end.len()]));
    match old.filter(|_| place.to_string_lossy().ends_with(".stub.c")) {
        Some(old) => replaced(&bytes, &String::from_utf8_lossy(old), format!("\"{}\"", place.display()).as_bytes()),
        None => bytes,
    }
}

impl InPlace {
    pub fn command(&self, program: &Path) -> Command {
        let mut command = self.call.command(program);
        command.envs(&self.variables);
        command
    }

    /// What the host compiler wrote to stdout and to stderr.
    async fn gcc(
        &self,
        task: &mut Task,
        engine: &Engine,
        label: &Label,
        arguments: Vec<String>,
    ) -> Result<(Vec<u8>, String)> {
        let mut command = self.command(&self.program);
        command.args(arguments);
        let output = engine.run_in_place(task, label.clone(), command).await?;
        if !output.status.success() {
            return Err(failed!("the host compiler failed").with_output(String::from_utf8_lossy(&output.stderr)));
        }
        Ok((output.stdout, String::from_utf8_lossy(&output.stderr).into_owned()))
    }

    /// A directory with a step's inputs, which name the caller's paths again.
    async fn lay_out(&self, task: &mut Task, engine: &Engine, step: &Step) -> Result<Temp> {
        let directory = engine.store.temp();
        fs_err::create_dir_all(directory.join("out"))?;
        for (path, artifact) in &step.inputs {
            let (seen, place) = (self.seen.clone(), directory.join(path));
            let write = move |bytes: Vec<u8>| {
                let bytes = guard(&seen).hidden.restore(&bytes);
                Ok(fs_err::write(&place, with_own_name(bytes, &place))?)
            };
            engine.with_bytes(task, artifact, write).await?;
        }
        Ok(directory)
    }

    fn listing_flags(&self, own_files: &GccFiles) -> Vec<String> {
        if self.is_known { strings!["-MD", "-MF", own_files.headers] } else { Vec::new() }
    }

    /// Notes what one run read, less the files in `own`.
    fn note(&self, own_files: &GccFiles, source: &str, own: &Path) {
        if !self.is_known {
            return;
        }
        let seen = &mut *guard(&self.seen);
        match own_files.opened(source) {
            Ok(mut opened) => {
                opened.retain(|path| !Path::new(path).starts_with(own));
                if Path::new(source).starts_with(own) {
                    seen.unnamed.extend_from_slice(&opened);
                }
                seen.opened.append(&mut opened);
            }
            Err(error) => seen.obstacle = Some(error),
        }
    }

    async fn preprocess(&self, task: &mut Task, engine: &Engine, step: &Step) -> Result<StepResult> {
        let (call, directory) = (HostCall::parse(&step.argv)?, engine.store.temp());
        fs_err::create_dir(&*directory)?;
        let (own_files, tag) = (GccFiles::within(&directory), call.tag());
        let mut arguments = [call.flags, self.listing_flags(&own_files), strings!["-E", call.source]].concat();
        // Flags that are not understood may name other files after the output, as `-MD` does.
        if !self.is_known {
            arguments.extend(strings!["-o", own_files.object]);
        }
        let (printed, log) = self.gcc(task, engine, &step.label, arguments).await?;
        let text = if self.is_known { printed } else { fs_err::read(&own_files.object)? };
        if HiddenDirectories::would_change(&text) {
            return Err(failed!("it uses a name that cudabuild keeps for itself"));
        }
        self.note(&own_files, call.source, &directory);
        let (seen, directories, libraries) = (self.seen.clone(), self.directories.clone(), self.libraries.clone());
        let (store, shared) = (engine.store.clone(), self.call.clone());
        let module = step.outputs.iter().any(|(path, _)| path == MODULE_ID).then(|| self.module.clone());
        let hide = move || {
            let (included, mut hidden) = (headers(&text), HiddenDirectories::default());
            let text = hidden.hide_in_text(text, &directories, &tag);
            let id = module.map(|module| module.id(&text, &shared.directory.to_string_lossy()));
            let libraries = hidden.as_spelt(libraries).join("\n");
            let found = Preprocessed::of(&text, &shared.roots);
            let seen = &mut *guard(&seen);
            seen.questions.extend(id.iter().filter(|(_, is_tied)| *is_tied).map(|_| Question::WorkingDirectory));
            seen.text.absorb(found);
            seen.hidden.absorb(hidden);
            seen.headers.insert(tag, included);
            Ok((Artifact::written(&store, &text)?, id, libraries))
        };
        let (text, id, libraries) = blocking(hide).await?;
        let mut result = made(call.output, text, log);
        result.outputs.insert(Trim::LIBRARIES.to_owned(), Artifact::inline(libraries));
        if let Some((id, _)) = id {
            ui::status("Module id", &id);
            result.outputs.insert(MODULE_ID.to_owned(), Artifact::inline(id));
        }
        Ok(result)
    }

    /// nvcc's own command. Flags that are not understood may name other files after the object, so it goes in its place.
    async fn compile(&self, task: &mut Task, engine: &Engine, step: &Step, call: HostCall<'_>) -> Result<StepResult> {
        let directory = self.lay_out(task, engine, step).await?;
        let (own_files, within) =
            (GccFiles::within(&directory), |path: &str| directory.join(path).display().to_string());
        let (source, mut object, mut added) =
            (within(call.source), self.output.clone(), self.listing_flags(&own_files));
        if self.is_known {
            object.clone_from(&own_files.object);
            added.extend(own_files.assembler_flag(&call.understood()?)?);
            added.push(format!("-fdebug-prefix-map={}=", within("")));
        }
        let arguments = [call.flags, added, strings!["-c", source, "-o", object]].concat();
        let (_, log) = self.gcc(task, engine, &step.label, arguments).await?;
        self.note(&own_files, &source, &directory);
        let store = &engine.store;
        let object =
            if self.is_known { own_files.take_object(store) } else { Artifact::copied(store, object.as_ref()) }?;
        let result = made(call.output, object, log.replace(&within(""), ""));
        Ok(result.resting_on(&step.inherited()))
    }

    pub async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        match kind {
            PhaseKind::Preprocess => self.preprocess(task, engine, &step).await,
            PhaseKind::Host => self.compile(task, engine, &step, HostCall::parse(&step.argv)?).await,
            _ => engine.run(task, step).await,
        }
    }

    /// The names in every `#include` that one run of the preprocessor obeys, with their macros expanded.
    pub async fn includes(
        &self,
        task: &mut Task,
        engine: &Engine,
        label: &Label,
        call: HostCall<'_>,
        source: &str,
    ) -> Result<Vec<HeaderName>> {
        let (text, _) =
            self.gcc(task, engine, label, [call.flags, strings!["-E", "-P", "-dI", source]].concat()).await?;
        Ok(Directives::scan(&text, false).included)
    }

    pub async fn with_source_times(&self, task: &mut Task, engine: &Engine, step: Step) -> Result<Step> {
        let mut sources = Vec::new();
        for (_, artifact) in step.inputs.iter().filter(|(path, _)| path.ends_with(".ptx")) {
            sources.extend(engine.with_bytes(task, artifact, |bytes| Ok(ptx::source_files(&bytes))).await?);
        }
        sources.retain(|path| !path.starts_with(ANY_DIRECTORY));
        let times: Vec<String> = sources.iter().map(|path| time_and_size(path)).collect();
        guard(&self.seen).questions.extend(sources.iter().map(|path| Question::Time(self.call.roots.hide(path))));
        Ok(step.with_input("tmp/times", Artifact::inline(Digest::of(times.join("\n")).to_string())))
    }

    pub async fn preprocess_host(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        step: Step,
    ) -> Result<Option<StepResult>> {
        let call = HostCall::parse(&step.argv)?;
        let directory = self.lay_out(task, engine, &step).await?;
        let (own_files, source) = (GccFiles::within(&directory), directory.join(call.source).display().to_string());
        let arguments = [call.flags, self.listing_flags(&own_files), strings!["-E", source]].concat();
        let (text, log) = self.gcc(task, engine, &step.label, arguments).await?;
        self.note(&own_files, &source, &directory);
        let (own, store) = (format!("{}/", directory.display()), engine.store.clone());
        let log = log.replace(&own, "");
        let text = blocking(move || Artifact::written(&store, &replaced(&text, &own, b""))).await?;
        Ok(Some(made(call.output, text, log).resting_on(&step.inherited())))
    }
}
