//! `cudabuild COMPILER ARGUMENTS`, which the compilers of `develop` run too.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::sharing::Sharing;
use super::{Context, Global, runtime};
use crate::base::os::keeper;
use crate::base::{Error, Result, ui};
use crate::compiler::nvcc::Narrowing;
use crate::config::{Config, MANIFEST, Project, Selection};
use crate::cuda::Tables;
use crate::develop::{
    Guard, Machine, advice, asked_for, launch_stamp, mesons_depfile, narrow, stamp_flags, variable_without_native,
};
use crate::launcher::{
    CallOutcome, Compiler, Ended, Launch, Narrowed, Started, Stats, Surroundings, is_compile, is_compiler,
    is_named_like_a_compiler, run_watched, with_real_paths,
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
    narrowed: Narrowed,
    /// What its depfile is to list, so that it is compiled again under other settings.
    stamp: Option<PathBuf>,
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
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
        Some(Self {
            compiler,
            arguments: arguments.to_vec(),
            develop: None,
            narrowed: Narrowed::default(),
            stamp: None,
        })
    }

    /// `None` for a compiler from outside `develop`.
    fn guard(&self, compiler: &Compiler) -> Option<&Guard> {
        Some(&self.develop.as_ref()?.guard).filter(|_| compiler.prefix.is_some())
    }

    fn surroundings(&self, context: &Context) -> Result<Surroundings> {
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
            prerequisite: self.stamp.as_ref().map(|stamp| stamp.display().to_string()),
            is_launched: is_set(Compiler::LAUNCH),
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

    /// Under `develop` the manifest decides, whatever the variable says.
    fn narrow(&mut self, context: &Context, compiler: &Compiler) -> Result<()> {
        let narrowing = match &self.develop {
            Some(_) => self.guard(compiler).and_then(|guard| guard.narrowing.clone()),
            None => asked_for()?.as_ref().map(Narrowing::new),
        };
        let Some(narrowing) = narrowing else { return Ok(()) };
        self.narrowed = narrow(&narrowing, &compiler.path, &mut self.arguments);
        if !self.narrowed.dropped.is_empty() {
            ui::status("Dropped", crate::base::list(&self.narrowed.dropped));
            let store = context.fetcher().ok().filter(|_| is_set(Compiler::LAUNCH)).map(|fetcher| &fetcher.store);
            let stamp = store.map(|store| launch_stamp(store, Some(&narrowing))).filter(|stamp| stamp.exists());
            self.stamp = self.stamp.take().or(stamp);
            self.arguments.extend(mesons_depfile(&self.arguments).into_iter().flatten());
        }
        Ok(())
    }

    /// CMake looks for the search path that it asked for when it installs a file, so that one stays.
    fn use_real_paths(&mut self, context: &Context) {
        let Ok(fetcher) = context.fetcher() else { return };
        let is_cmakes = || context.here.ancestors().any(|top| top.join("CMakeCache.txt").exists());
        for argument in &mut self.arguments {
            if let Some(text) = argument.to_str().filter(|text| !text.contains("-rpath") || !is_cmakes()) {
                *argument = with_real_paths(&fetcher.store, text).into();
            }
        }
    }

    /// An error says why the real compiler should take the call.
    fn try_cache(&self, context: &Context, compiler: &Compiler) -> Result<Ended> {
        let launch = Launch::parse(compiler, &self.arguments)?;
        let warn = |error: &Error| ui::warn(error.clone().context("cudabuild compiles without its cache"));
        let run = async { launch.run(self.surroundings(context).inspect_err(warn)?, &self.narrowed).await };
        Ok(runtime::run(runtime::Threads::One, run)?.unwrap_or_default())
    }

    /// Under `develop`, says what the manifest lacks. `output` is what a failed call printed.
    fn advise(&self, compiler: &Compiler, output: &str) {
        let develop = self.develop.as_ref().filter(|_| !output.is_empty());
        let Some((develop, prefix)) = develop.zip(compiler.prefix.as_ref()) else { return };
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

    /// Has the real compiler take the call. `why` has the messages of an attempt that failed.
    fn pass(&self, context: &Context, compiler: &Compiler, why: &Error, started: Option<&Started>) -> Result<ExitCode> {
        let mut command = Command::new(&compiler.path);
        command.args(&self.arguments);
        command.args(self.stamp.iter().flat_map(|stamp| stamp_flags(stamp, compiler, &self.arguments)));
        if compiler.is_nvcc() {
            command.env(Compiler::INSIDE, "1");
        }
        if let Ok(fetcher) = context.fetcher() {
            ui::status(
                "Passing",
                format!("the call to {}, as {why} {}", compiler.path.display(), why.output()).trim_end(),
            );
            let _ =
                Stats::add(&fetcher.store, &CallOutcome::Passed(why.to_string()), &self.narrowed, &[], Duration::ZERO);
            let is_in_place = self.develop.is_some() || is_set(Compiler::LAUNCH);
            command.envs(Machine::for_wrapper(&fetcher.store, &compiler.path, is_in_place).unwrap_or_default());
        }
        context.close();
        // A compile that writes to a pipe has no colours, so on a terminal its messages are left alone.
        let is_coloured = ui::interactive() && self.arguments.iter().any(|one| one == "-c" || one == "-dc");
        let ended = if self.guard(compiler).is_some() && !is_coloured {
            runtime::run(runtime::Threads::One, run_watched(command))?.unwrap_or_default()
        } else {
            self.advise(compiler, why.output());
            if started.is_none() {
                return Err(cannot_start(context, command));
            }
            let wait = keeper::run(keeper::around_tool(&command), async |mut child| child.wait().await);
            let status = runtime::run(runtime::Threads::One, wait)?.and_then(|status| status.code());
            Ended { status: status.unwrap_or(1) as u8, ..Ended::default() }
        };
        // Another program's time is that of the calls which it makes.
        started.filter(|_| compiler.is_cached()).into_iter().for_each(Started::ran_whole);
        Ok(self.finish(compiler, &ended))
    }

    pub fn run(mut self) -> Result<ExitCode> {
        let compiler = self.compiler.clone()?;
        self.develop = Settings::inherited()?;
        let is_verbose = std::env::var_os(VERBOSE).is_some_and(|value| !value.is_empty() && value != "0");
        ui::set_verbosity(if is_verbose || self.develop.as_ref().is_some_and(|one| one.verbose) { 1 } else { -1 });
        let offline = self.develop.as_ref().is_some_and(|one| one.offline);
        let context = Context::for_launcher(Global { offline, ..Global::default() });
        if std::env::var_os(Compiler::INSIDE).is_some() {
            let mut command = Command::new(&compiler.path);
            command.args(&self.arguments);
            return Err(cannot_start(&context, command));
        }
        self.keep_to_project(&context, &compiler)?;
        self.stamp = self.guard(&compiler).map(|guard| guard.stamp(&compiler).to_owned());
        if compiler.is_nvcc() {
            self.narrow(&context, &compiler)?;
        }
        self.use_real_paths(&context);
        let started = Started::announce(&compiler, &self.arguments);
        match self.try_cache(&context, &compiler) {
            Ok(ended) => {
                context.close();
                started.iter().for_each(|started| started.ran(&ended.runs));
                Ok(self.finish(&compiler, &ended))
            }
            Err(why) => self.pass(&context, &compiler, &why, started.as_ref()),
        }
    }
}

/// Returns only if the compiler cannot take this process's place.
fn cannot_start(context: &Context, mut command: Command) -> Error {
    let error = context.exec(&mut command);
    failed!("cannot start {}: {error}", command.get_program().display())
}
