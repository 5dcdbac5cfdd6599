//! The host compiler's phases under `develop`. Nothing declares what a caller's sources include, so preprocessing
//! runs in place on every call, and only what follows from its text is cached.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::depfile::{Header, headers};
use crate::base::{Result, guard};
use crate::compile::Inputs;
use crate::exec::sandbox::jobserver;
use crate::exec::{Artifact, Engine, Step, StepResult};
use crate::plan::{Compiler, PhaseKind, after_preprocessing};
use crate::schedule::{Need, Task};
use crate::store::Temp;

/// The caller's files, read where they lie.
pub struct InPlace {
    pub compiler: Arc<Compiler>,
    /// The prefix that holds the locked gcc.
    pub top: PathBuf,
    /// Where nvcc would look for programs.
    pub path: OsString,
    /// The caller's name for the object.
    pub output: String,
    /// What the source includes, if the caller wants a depfile.
    pub headers: Option<Mutex<Vec<Header>>>,
}

fn made(path: &str, bytes: Vec<u8>, log: String) -> StepResult {
    StepResult { outputs: [(path.to_owned(), Artifact::inline(bytes))].into(), log, ..StepResult::default() }
}

/// A line of nvcc's plan that calls the host compiler.
struct HostCall<'a> {
    program: &'a str,
    flags: &'a [String],
    source: &'a str,
    output: &'a str,
}

impl<'a> HostCall<'a> {
    fn parse(argv: &'a [String]) -> Result<Self> {
        match argv {
            [program, flags @ .., source, option, output] if option == "-o" => {
                Ok(Self { program, flags, source, output })
            }
            _ => Err(failed!("a call of the host compiler in its plan does not end with `SOURCE -o OUTPUT`")),
        }
    }
}

/// A directory with a step's inputs.
async fn lay_out(task: &mut Task, engine: &Engine, step: &Step) -> Result<Temp> {
    let folder = engine.store.temp();
    fs_err::create_dir_all(folder.join("out"))?;
    for (path, artifact) in &step.inputs {
        engine.materialize(task, artifact).await?.write_to(&engine.store, &folder.join(path))?;
    }
    Ok(folder)
}

impl InPlace {
    /// What the program wrote to stdout and to stderr.
    async fn call(&self, task: &mut Task, program: &str, arguments: Vec<String>) -> Result<(Vec<u8>, String)> {
        let _core = task.acquire(Need::Core { memory: 0 }).await?;
        let _token = jobserver::token().await?;
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).env("PATH", &self.path).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await?;
        if !output.status.success() {
            return Err(failed!("the host compiler failed"));
        }
        Ok((output.stdout, String::from_utf8_lossy(&output.stderr).into_owned()))
    }

    fn is_locked(&self, program: &str) -> bool {
        let found = std::env::split_paths(&self.path).map(|folder| folder.join(program)).find(|path| path.is_file());
        let own = format!("{}/bin/{}-", self.top.display(), self.compiler.platform.triple());
        found.and_then(|path| path.canonicalize().ok()).is_some_and(|path| path.to_string_lossy().starts_with(&own))
    }

    /// Preprocesses a source that `folder` holds. The text does not name that directory.
    async fn preprocess(&self, task: &mut Task, call: &HostCall<'_>, folder: &Path) -> Result<Vec<u8>> {
        let flags = call.flags.iter().filter(|flag| !["-c", "-E"].contains(&flag.as_str())).cloned();
        let arguments = flags.chain(strings!["-E", folder.join(call.source).display()]).collect();
        let (text, _) = self.call(task, call.program, arguments).await?;
        Ok(crate::base::replaced(&text, &format!("{}/", folder.display()), b""))
    }

    async fn compile(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        step: Step,
        call: HostCall<'_>,
    ) -> Result<StepResult> {
        let HostCall { program, flags, source, output: object } = call;
        let flags: Vec<String> = flags.iter().filter(|flag| *flag != "-c").cloned().collect();
        let folder = lay_out(task, engine, &step).await?;
        let source = folder.join(source).to_string_lossy().into_owned();
        let kept = if self.is_locked(program) { after_preprocessing(&flags) } else { None };
        let Some(kept) = kept else {
            let (_, log) =
                self.call(task, program, [flags, strings!["-c", source, "-o", self.output]].concat()).await?;
            return Ok(made(object, fs_err::read(&self.output)?, log));
        };
        let text = self.preprocess(task, &call, &folder).await?;
        // A file that the assembler reads, for `.incbin`, is outside the step. That fails it, and nvcc takes over.
        let (input, assembled) = ("tmp/host.ii", "tmp/assembled.d");
        let rest =
            strings![format!("-frandom-seed={object}"), format!("-Wa,--MD,{assembled}"), "-c", input, "-o", object];
        let step = Step {
            argv: [self.compiler.gcc("g++"), kept, rest].concat(),
            provenance: step.inherited(),
            inputs: vec![(input.to_owned(), Artifact::inline(text))],
            depfiles: strings![assembled],
            ..step
        };
        engine.run(task, step).await
    }
}

#[async_trait]
impl Inputs for InPlace {
    async fn run(&self, task: &mut Task, engine: &Arc<Engine>, kind: PhaseKind, step: Step) -> Result<StepResult> {
        let argv = step.argv.clone();
        let call = HostCall::parse(&argv)?;
        if kind == PhaseKind::Host {
            return self.compile(task, engine, step, call).await;
        }
        let (text, log) = self.call(task, call.program, [call.flags, &[call.source.to_owned()]].concat()).await?;
        if let Some(known) = &self.headers {
            guard(known).extend(headers(&text));
        }
        Ok(made(call.output, text, log))
    }

    async fn preprocess_host(&self, task: &mut Task, engine: &Arc<Engine>, step: Step) -> Result<Option<StepResult>> {
        let call = HostCall::parse(&step.argv)?;
        if !self.is_locked(call.program) {
            return Ok(None);
        }
        let folder = lay_out(task, engine, &step).await?;
        let text = self.preprocess(task, &call, &folder).await?;
        Ok(Some(made(call.output, text, String::new()).resting_on(&step.inherited())))
    }
}
