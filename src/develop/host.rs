//! The host compiler's phases under `develop`. Nothing declares what a caller's sources include, so preprocessing
//! runs in place on every call, and only what follows from its text is cached.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::depfile::{Header, headers};
use crate::base::{Result, guard};
use crate::compile::Inputs;
use crate::exec::sandbox::jobserver;
use crate::exec::{Artifact, Engine, Step, StepResult};
use crate::plan::{Compiler, PhaseKind};
use crate::schedule::{Need, Task};

/// Flags that only the preprocessor reads, and that may have their value in the next argument.
const FOR_PREPROCESSOR: [&str; 8] = ["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-x"];
/// The starts of the flags whose whole effect is in the object.
const SELF_CONTAINED: [&str; 27] = [
    "-O",
    "-std=",
    "-W",
    "-w",
    "-m",
    "-pthread",
    "-pedantic",
    "-fPI",
    "-fpi",
    "-fno-",
    "-fvisibility",
    "-fopenmp",
    "-fexceptions",
    "-frtti",
    "-ffast-math",
    "-ffp-contract",
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-protector",
    "-fwrapv",
    "-fpermissive",
    "-fdiagnostics-color",
    "-ffile-prefix-map",
    "-fdebug-prefix-map",
    "-fmacro-prefix-map",
    "-fomit-frame-pointer",
    "-funroll-loops",
];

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

fn is_self_contained(flag: &str) -> bool {
    let is_open = flag.contains("native") || ["-Wa,", "-Wp,", "-wrapper"].iter().any(|start| flag.starts_with(start));
    let is_debug = ["-g", "-g0", "-g1", "-g2", "-ggdb"].contains(&flag);
    is_debug || !is_open && SELF_CONTAINED.iter().any(|start| flag.starts_with(start))
}

/// The flags that a compile of preprocessed text needs. `None` if one may read or write another file.
fn after_preprocessing(flags: &[String]) -> Option<Vec<String>> {
    let (mut kept, mut rest) = (Vec::new(), flags.iter());
    while let Some(flag) = rest.next() {
        match FOR_PREPROCESSOR.iter().find(|start| flag.starts_with(**start)) {
            Some(start) if start == flag => _ = rest.next()?,
            Some(_) => {}
            None if is_self_contained(flag) => kept.push(flag.clone()),
            None => return None,
        }
    }
    Some(kept)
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

    async fn compile(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        step: Step,
        call: HostCall<'_>,
    ) -> Result<StepResult> {
        let HostCall { program, flags, source, output: object } = call;
        let flags: Vec<String> = flags.iter().filter(|flag| *flag != "-c").cloned().collect();
        let folder = engine.store.temp();
        fs_err::create_dir_all(folder.join("out"))?;
        for (path, artifact) in &step.inputs {
            engine.materialize(task, artifact).await?.write_to(&engine.store, &folder.join(path))?;
        }
        let source = folder.join(source).to_string_lossy().into_owned();
        let kept = if self.is_locked(program) { after_preprocessing(&flags) } else { None };
        let Some(kept) = kept else {
            let (_, log) =
                self.call(task, program, [flags, strings!["-c", source, "-o", self.output]].concat()).await?;
            return Ok(made(object, fs_err::read(&self.output)?, log));
        };
        let (text, _) = self.call(task, program, [flags, strings!["-E", source]].concat()).await?;
        let text = crate::base::replaced(&text, &format!("{}/", folder.display()), b"");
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
        let call = match argv.as_slice() {
            [program, flags @ .., source, option, output] if option == "-o" => {
                HostCall { program, flags, source, output }
            }
            _ => return Err(failed!("a call of the host compiler in its plan does not end with `SOURCE -o OUTPUT`")),
        };
        if kind == PhaseKind::Host {
            return self.compile(task, engine, step, call).await;
        }
        let (text, log) = self.call(task, call.program, [call.flags, &[call.source.to_owned()]].concat()).await?;
        if let Some(known) = &self.headers {
            guard(known).extend(headers(&text));
        }
        Ok(made(call.output, text, log))
    }
}
