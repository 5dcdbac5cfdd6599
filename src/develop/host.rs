//! The host compiler's phases under `develop`. Nothing declares what a caller's sources include, so preprocessing
//! runs in place on every call, and only what follows from its text is cached.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::Semaphore;

use super::depfile::headers;
use crate::base::{Result, guard};
use crate::exec::{Artifact, Done, Engine, Found, Step};
use crate::plan::{Phase, Toolchain};
use crate::realize::split::Host;

/// Flags that only the preprocessor reads, and that may have their value in the next argument.
const FOR_PREPROCESSOR: [&str; 8] = ["-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "-x"];
/// The starts of the flags whose whole effect is in the object.
const SELF_CONTAINED: &str = "-O -std= -W -w -m -pthread -pedantic -fPI -fpi -fno- -fvisibility -fopenmp -fexceptions \
    -frtti -ffast-math -ffp-contract -ffunction-sections -fdata-sections -fstack-protector -fwrapv -fpermissive \
    -fdiagnostics-color -ffile-prefix-map -fdebug-prefix-map -fmacro-prefix-map -fomit-frame-pointer -funroll-loops";

pub struct InPlace<'a> {
    pub engine: &'a Arc<Engine>,
    pub toolchain: &'a Toolchain,
    /// The prefix that holds the locked gcc.
    pub top: &'a Path,
    /// Where nvcc would look for programs.
    pub path: OsString,
    /// The caller's name for the object.
    pub output: &'a str,
    pub slots: &'a Semaphore,
    pub headers: Mutex<Vec<(Vec<u8>, bool)>>,
}

fn is_self_contained(flag: &str) -> bool {
    let is_open = flag.contains("native") || ["-Wa,", "-Wp,", "-wrapper"].iter().any(|start| flag.starts_with(start));
    let is_debug = ["-g", "-g0", "-g1", "-g2", "-ggdb"].contains(&flag);
    is_debug || !is_open && SELF_CONTAINED.split(' ').any(|start| flag.starts_with(start))
}

/// The flags that a compile of preprocessed text needs. `None` if one may read or write another file.
fn after_preprocessing(flags: &[String]) -> Option<Vec<String>> {
    let (mut kept, mut rest) = (Vec::new(), flags.iter());
    while let Some(flag) = rest.next() {
        match FOR_PREPROCESSOR.iter().find(|start| flag.starts_with(**start)) {
            Some(start) if start == flag => _ = rest.next()?,
            Some(_) => {}
            None => kept.push(is_self_contained(flag).then(|| flag.clone())?),
        }
    }
    Some(kept)
}

fn made(path: &str, bytes: Vec<u8>, log: String) -> Done {
    let mut found = Found::default();
    found.record.logs.insert(String::new(), log);
    Done { outputs: [(path.to_owned(), Artifact::inline(bytes))].into(), found, ran: true }
}

impl InPlace<'_> {
    /// What the program wrote to stdout and to stderr.
    async fn call(&self, program: &str, arguments: Vec<String>) -> Result<(Vec<u8>, String)> {
        let (_slot, mut command) = (self.slots.acquire().await?, tokio::process::Command::new(program));
        command.args(arguments).env("PATH", &self.path).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await?;
        if !output.status.success() {
            return Err(failed!("the host compiler failed"));
        }
        Ok((output.stdout, String::from_utf8_lossy(&output.stderr).into_owned()))
    }

    fn is_locked(&self, program: &str) -> bool {
        let found = std::env::split_paths(&self.path).map(|folder| folder.join(program)).find(|path| path.is_file());
        let own = format!("{}/bin/{}-", self.top.display(), self.toolchain.platform.triple());
        found.and_then(|path| path.canonicalize().ok()).is_some_and(|path| path.to_string_lossy().starts_with(&own))
    }

    async fn compile(&self, step: Step, program: &str, flags: Vec<String>, source: &str, object: &str) -> Result<Done> {
        let folder = self.engine.store.temp();
        fs_err::create_dir_all(folder.join("out"))?;
        for (path, artifact) in &step.inputs {
            self.engine.stage(artifact, &folder.join(path)).await?;
        }
        let source = folder.join(source).to_string_lossy().into_owned();
        let Some(kept) = after_preprocessing(&flags).filter(|_| self.is_locked(program)) else {
            let (_, log) = self.call(program, [flags, strings!["-c", source, "-o", self.output]].concat()).await?;
            return Ok(made(object, fs_err::read(self.output)?, log));
        };
        let (text, _) = self.call(program, [flags, strings!["-E", source]].concat()).await?;
        let text = crate::base::replaced(&text, &format!("{}/", folder.display()), b"");
        // A file that the assembler reads, for `.incbin`, is outside the step. That fails it, and nvcc takes over.
        let (input, assembled) = ("tmp/host.ii", "tmp/assembled.d");
        let rest =
            strings![format!("-frandom-seed={object}"), format!("-Wa,--MD,{assembled}"), "-c", input, "-o", object];
        let signers = step.signers();
        let argv = [self.toolchain.gcc("g++"), kept, rest].concat();
        let inputs = vec![(input.to_owned(), Artifact::inline(text))];
        self.engine.run(Step { argv, inputs, vouched: signers, depfiles: strings![assembled], ..step }).await
    }
}

#[async_trait]
impl Host for InPlace<'_> {
    async fn run(&self, phase: &Phase, step: Step) -> Result<Done> {
        let argv = step.argv.clone();
        let [program, flags @ .., source, option, output] = argv.as_slice() else {
            return Err(failed!("a short line"));
        };
        if option != "-o" {
            return Err(failed!("a line that does not end with its output"));
        }
        if phase.kind == "host" {
            let flags = flags.iter().filter(|flag| *flag != "-c").cloned().collect();
            return self.compile(step, program, flags, source, output).await;
        }
        let (text, log) = self.call(program, [flags, std::slice::from_ref(source)].concat()).await?;
        guard(&self.headers).extend(headers(&text));
        Ok(made(output, text, log))
    }
}
