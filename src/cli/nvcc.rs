//! What `nvcc` runs under `develop`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::Context;
use super::sharing::Sharing;
use crate::base::{Result, ui};
use crate::config::{MANIFEST, Project, Selection};
use crate::develop::{Invocation, Note, Shim};
use crate::exec::sandbox::jobserver;
use crate::exec::{Engine, Options, limits};
use crate::plan::Toolchain;
use crate::plan::environment::nvcc_path;

/// The variable that carries `Settings`.
pub const SETTINGS: &str = "CUDABUILD_DEVELOP";

/// What `develop` was started with.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub project: PathBuf,
    pub sharing: Sharing,
    pub offline: bool,
    pub verbose: bool,
}

#[derive(Args)]
pub struct Nvcc {
    /// The prefix that holds the real nvcc
    top: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Settings {
    pub fn read() -> Option<Self> {
        serde_json::from_str(&std::env::var(SETTINGS).ok()?).ok()
    }
}

impl Nvcc {
    async fn cached(&self, context: &Context, note: &Note, real: &Path) -> Result<()> {
        let text = |argument: &OsString| argument.to_str().map(str::to_owned).ok_or_else(|| failed!("it is not UTF-8"));
        let arguments: Vec<String> = self.arguments.iter().map(text).collect::<Result<_>>()?;
        let added = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(|name| std::env::var(name).unwrap_or_default());
        let added = shlex::split(&added.join(" ")).ok_or_else(|| failed!("its variables have an open quote"))?;
        let call = Invocation::parse(&arguments, &added)?;

        let settings = Settings::read().ok_or_else(|| failed!("{SETTINGS} is damaged"))?;
        let config =
            Project::open(&settings.project, MANIFEST).and_then(|project| project.configure(&Selection::default()));
        settings.sharing.open(context, config.as_ref().ok())?;
        // The caller runs several compiles at once, and knows best how many cores are left.
        let jobs = match call.threads.unwrap_or(if jobserver::is_inherited() { 0 } else { 1 }) {
            0 => limits::cores(),
            threads => threads,
        };
        let options = Options { jobs, memory: limits::memory(), check: false };
        let engine = Arc::new(Engine::new(context.fetcher()?.clone(), &self.top, options));
        let bare = Project::empty()?.configure(&Selection::default())?;
        let toolchain = Toolchain::new(&bare, &note.lock, &note.lock.resolutions[0]);

        let scratch = engine.store.temp();
        fs_err::create_dir(&*scratch)?;
        let jobs = call.jobs(&scratch);
        let (log, records) =
            Shim { engine: &engine, toolchain: &toolchain, top: &self.top, real, call: &call }.run(&jobs).await?;
        if let Some(arguments) = call.link(&arguments, &jobs) {
            let linked = tokio::process::Command::new(real).args(arguments).kill_on_drop(true).output().await?;
            if !linked.status.success() {
                return Err(failed!("its link fails"));
            }
            std::io::Write::write_all(&mut std::io::stdout(), &linked.stdout)?;
            std::io::Write::write_all(&mut std::io::stderr(), &linked.stderr)?;
        }
        if !log.is_empty() {
            ui::once(&log);
        }
        settings.sharing.push(context, &records).await
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        let note = Note::read(&self.top)?;
        let real = self.top.join(nvcc_path(note.lock.resolutions.first().ok_or_else(|| failed!("an empty note"))?));
        let Err(why) = self.cached(context, &note, &real).await else { return Ok(()) };
        ui::status("Passing", format!("the call to nvcc, as {why}"));
        Err(failed!("cannot start {}: {}", real.display(), context.exec(Command::new(&real).args(&self.arguments))))
    }
}
