//! `cudabuild COMPILER ARGUMENTS`, which the compilers of `develop` run too.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use serde::{Deserialize, Serialize};

use super::sharing::Sharing;
use super::{Context, Global, runtime};
use crate::base::{Error, Result, ui};
use crate::config::{Config, MANIFEST, Project, Selection};
use crate::cuda::Tables;
use crate::develop::{Guard, advice, variable_without_native};
use crate::launcher::{
    CallOutcome, Compiler, Ended, Launch, Stats, Surroundings, is_compile, is_compiler, is_named_like_a_compiler,
    run_watched,
};

/// How the nvcc of a `develop` prefix calls us: `__nvcc PREFIX -- ARGUMENTS`.
const DEVELOPS_NVCC: &str = "__nvcc";
const VERBOSE: &str = "CUDABUILD_VERBOSE";

/// What `develop` was started with.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub project: PathBuf,
    pub sharing: Sharing,
    pub offline: bool,
    pub verbose: bool,
    /// Of device code, on a fingerprint.
    pub forbids_reuse: bool,
    pub forbids_trimming: bool,
    /// So a hit need not read the manifest.
    pub has_no_project_cache: bool,
    pub guard: Guard,
}

impl Settings {
    fn inherited() -> Result<Option<Self>> {
        let Some(text) = std::env::var(Compiler::DEVELOP).ok().filter(|text| !text.is_empty()) else { return Ok(None) };
        serde_json::from_str(&text).map_err(|_| {
            failed!("another version of cudabuild set up this shell")
                .help("leave it, and start `cudabuild develop` again")
        })
    }
}

/// A command line that is the launcher's.
pub struct Call {
    compiler: Result<Compiler>,
    arguments: Vec<OsString>,
    develop: Option<Settings>,
}

fn project_config(project: &std::path::Path) -> Result<Config> {
    Project::open(project, MANIFEST)?.configure(&Selection::default())
}

impl Call {
    /// `arguments` start with the name that cudabuild was started by.
    pub fn recognise(arguments: &[OsString], is_command: fn(&OsStr) -> bool) -> Option<Self> {
        let (compiler, arguments) = match arguments {
            [_, first, prefix, _, rest @ ..] if first == DEVELOPS_NVCC => {
                (Ok(Compiler::develops_nvcc(prefix.as_ref())), rest)
            }
            [link, rest @ ..] if is_named_like_a_compiler(link) => (Compiler::find(link.as_ref(), &[]), rest),
            [_, first, rest @ ..] if is_compiler(first) || is_compile(first, rest) && !is_command(first) => {
                (Compiler::find(first.as_ref(), &[]), rest)
            }
            _ => return None,
        };
        Some(Self { compiler, arguments: arguments.to_vec(), develop: None })
    }

    /// `None` for a compiler from outside `develop`.
    fn guard(&self, compiler: &Compiler) -> Option<&Guard> {
        Some(&self.develop.as_ref()?.guard).filter(|_| compiler.prefix.is_some())
    }

    fn surroundings(&self, context: &Context, compiler: &Compiler) -> Result<Surroundings> {
        let develop = self.develop.as_ref();
        let config = develop.filter(|one| !one.has_no_project_cache).and_then(|one| project_config(&one.project).ok());
        develop.map(|one| one.sharing.clone()).unwrap_or_default().open(context, config.as_ref())?;
        let project = develop.map(|one| one.project.clone());
        let tested = move || match project.as_deref().map(project_config) {
            Some(config) => Ok(config.map(|config| config.tables.tested()).unwrap_or_default()),
            None => Ok(Tables::load(None)?.tested()),
        };
        Ok(Surroundings {
            fetcher: context.fetcher()?.clone(),
            shortcuts: super::reuse::shortcuts(develop.is_none_or(|one| !one.forbids_reuse))?,
            trimming: context.fetcher()?.settings.trimming.if_allowed(develop.is_none_or(|one| !one.forbids_trimming)),
            tested: Box::new(tested),
            prerequisite: self.guard(compiler).map(|guard| guard.stamp(compiler).display().to_string()),
        })
    }

    /// Under `develop`, holds a call to the project's toolchain and capabilities.
    fn keep_to_project(&mut self, context: &Context, compiler: &Compiler) -> Result<()> {
        let Some((guard, prefix)) = self.guard(compiler).zip(compiler.prefix.as_ref()) else { return Ok(()) };
        guard.check(prefix)?;
        if !compiler.is_nvcc() {
            return Ok(());
        }
        if let Some((name, value)) = variable_without_native() {
            // The launcher's steps take the variable from this process, so it starts over.
            let mut again = Command::new(std::env::current_exe()?);
            let error = context.exec(
                again
                    .arg0(std::env::args_os().next().unwrap_or_default())
                    .args(std::env::args_os().skip(1))
                    .env(name, value),
            );
            return Err(failed!("cannot start cudabuild: {error}"));
        }
        self.arguments = guard.nvcc_arguments(&self.arguments)?;
        Ok(())
    }

    /// An error says why the real compiler should take the call.
    fn try_cache(&self, context: &Context, compiler: &Compiler) -> Result<Ended> {
        let launch = Launch::parse(compiler, &self.arguments)?;
        let warn = |error: &Error| ui::warn(error.clone().context("cudabuild compiles without its cache"));
        let run = async { launch.run(self.surroundings(context, compiler).inspect_err(warn)?).await };
        Ok(runtime::run(runtime::Threads::One, run)?.unwrap_or_default())
    }

    /// Under `develop`, says what the manifest lacks. `output` is what a failed call printed.
    fn advise(&self, compiler: &Compiler, output: &str) {
        let Some((develop, prefix)) = self.develop.as_ref().zip(compiler.prefix.as_ref()) else { return };
        for help in project_config(&develop.project).iter().flat_map(|config| advice(config, prefix, output)) {
            ui::once(&format!("cudabuild: help: {help}"));
        }
    }

    fn finish(&self, compiler: &Compiler, ended: &Ended) -> ExitCode {
        if ended.status != 0 {
            self.advise(compiler, &String::from_utf8_lossy(&ended.stderr));
        }
        ended.status.into()
    }

    pub fn run(mut self) -> Result<ExitCode> {
        let compiler = self.compiler.clone()?;
        self.develop = Settings::inherited()?;
        let is_verbose = std::env::var_os(VERBOSE).is_some_and(|value| !value.is_empty() && value != "0");
        ui::set_verbosity(if is_verbose || self.develop.as_ref().is_some_and(|one| one.verbose) { 1 } else { -1 });
        let offline = self.develop.as_ref().is_some_and(|one| one.offline);
        let context = Context::for_launcher(Global { offline, ..Global::default() });
        let mut command = Command::new(&compiler.path);
        let is_users = std::env::var_os(Compiler::INSIDE).is_none();
        if is_users {
            self.keep_to_project(&context, &compiler)?;
        }
        command.args(&self.arguments);
        if is_users {
            let outcome = self.try_cache(&context, &compiler);
            if let (Err(why), Ok(fetcher)) = (&outcome, context.fetcher()) {
                ui::status(
                    "Passing",
                    format!("the call to {}, as {why} {}", compiler.path.display(), why.output()).trim_end(),
                );
                let _ = Stats::add(&fetcher.store, &CallOutcome::Passed(why.to_string()), &[]);
            }
            context.close();
            let why = match outcome {
                Ok(ended) => return Ok(self.finish(&compiler, &ended)),
                Err(why) => why,
            };
            if compiler.is_nvcc() {
                command.env(Compiler::INSIDE, "1");
            }
            if let Some(guard) = self.guard(&compiler) {
                command.args(guard.stamp_flags(&compiler, &self.arguments));
                // A compile that writes to a pipe has no colours, so on a terminal it is left alone. The attempt above
                // has its messages, if it failed there.
                let is_coloured = ui::interactive() && self.arguments.iter().any(|one| one == "-c" || one == "-dc");
                if !is_coloured {
                    let ended = runtime::run(runtime::Threads::One, run_watched(command))?;
                    return Ok(self.finish(&compiler, &ended.unwrap_or_default()));
                }
                if !why.output().is_empty() {
                    self.advise(&compiler, why.output());
                }
            }
        }
        let error = context.exec(&mut command);
        Err(failed!("cannot start {}: {error}", compiler.path.display()))
    }
}
