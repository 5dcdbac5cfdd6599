//! A whole call, from its arguments to its exit status.

use std::ffi::OsString;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Surroundings, is_file};
use super::clusters::Watched;
use super::compiler::{Compiler, Family};
use super::job::{Done, Said};
use super::stats::{CallOutcome, Narrowed, Stats};
use super::{gcc, nvcc};
use crate::base::os::keeper;
use crate::base::{Result, files, ui};
use crate::compiler::Dialect;
use crate::compiler::gcc::{GCC, GccCall, GccFlags};
use crate::compiler::nvcc::{FLAG_VARIABLES, NVCC, NvccCall, has_placeholder, has_plain_quotes};
use crate::exec::Run;

enum Arguments {
    Gcc(GccCall),
    Nvcc(NvccCall),
}

/// A call that is understood to be a compile.
pub struct Launch {
    compiler: Compiler,
    arguments: Arguments,
}

/// A call whose messages have been printed.
#[derive(Default)]
pub struct Ended {
    pub status: u8,
    pub stderr: Vec<u8>,
    pub runs: Vec<Run>,
}

async fn run_nvcc(call: &Arc<Call>, invocation: &Arc<NvccCall>) -> Result<Done> {
    let scratch = call.surroundings.fetcher.store.temp();
    if invocation.extension.is_none() {
        fs_err::create_dir(&*scratch)?;
    }
    let units = invocation.units(&scratch);
    let mut all = Done { outcome: CallOutcome::Hit, runs: Vec::new(), saved: Duration::ZERO, said: Said::default() };
    for (at, unit) in units.iter().enumerate() {
        let done = nvcc::compile(call, invocation, unit).await?;
        all.outcome = match (all.outcome, done.outcome) {
            (CallOutcome::Hit, CallOutcome::Miss(why)) if at > 0 => CallOutcome::Partial(why),
            (CallOutcome::Miss(why), CallOutcome::Hit | CallOutcome::Partial(_)) | (CallOutcome::Partial(why), _) => {
                CallOutcome::Partial(why)
            }
            (_, latest) => latest,
        };
        all.runs.extend(done.runs);
        all.saved += done.saved;
        all.said.stderr.extend(done.said.stderr);
    }
    if let Some(arguments) = invocation.link(&units) {
        let linked = keeper::output(call.command(&call.compiler.path).args(arguments)).await?;
        if !linked.status.success() {
            return Err(failed!("its link fails"));
        }
        all.said.stdout.extend(linked.stdout);
        all.said.stderr.extend(linked.stderr);
    }
    Ok(all)
}

fn read_arguments(path: &str, reader: &Dialect) -> Result<Option<String>> {
    Ok(files::read_arguments(path).filter(|text| !reader.is_nvidias() || has_plain_quotes(text)))
}

impl Launch {
    pub fn parse(compiler: &Compiler, arguments: &[OsString]) -> Result<Self> {
        let text = |argument: &OsString| argument.to_str().map(str::to_owned).ok_or_else(|| failed!("it is not UTF-8"));
        let words: Vec<String> = arguments.iter().map(text).collect::<Result<_>>()?;
        if words.iter().any(|word| has_placeholder(word)) {
            return Err(failed!("it uses a name that cudabuild keeps for itself"));
        }
        let arguments = match compiler.family()? {
            Family::Gcc => {
                let is_cxx_driver = compiler.path.file_name().is_some_and(|name| name.to_string_lossy().contains("++"));
                Arguments::Gcc(GccCall::new(GCC.expand(words, &mut read_arguments)?, is_cxx_driver, &is_file)?)
            }
            Family::Nvcc => {
                let added = FLAG_VARIABLES.map(|name| std::env::var(name).unwrap_or_default());
                let added =
                    shlex::split(&added.join(" ")).ok_or_else(|| failed!("its variables have an open quote"))?;
                Arguments::Nvcc(NvccCall::new(NVCC.expand(words, &mut read_arguments)?, &NVCC.parse(added), &is_file)?)
            }
        };
        Ok(Self { compiler: compiler.clone(), arguments })
    }

    async fn compile(self, surroundings: Surroundings) -> Result<Done> {
        match self.arguments {
            Arguments::Gcc(arguments) => {
                // The program writes its counts to the directory where it was compiled.
                let may_move = !arguments.flags.has_coverage();
                let call = Call::new(
                    surroundings,
                    self.compiler,
                    &arguments.flags.args.words(),
                    &[&arguments.source],
                    may_move,
                )?;
                gcc::compile(&Arc::new(call), arguments).await
            }
            Arguments::Nvcc(invocation) => {
                let sources: Vec<&str> = invocation.sources().collect();
                let may_move = !GccFlags { args: NVCC.parse_all(invocation.flags.words()) }.has_coverage();
                let call = Call::new(surroundings, self.compiler, &invocation.flags.words(), &sources, may_move)?;
                run_nvcc(&Arc::new(call), &Arc::new(invocation)).await
            }
        }
    }

    /// On an error nothing has been printed or counted.
    pub async fn run(self, surroundings: Surroundings, narrowed: &Narrowed) -> Result<Ended> {
        let (store, clusters) = (surroundings.fetcher.store.clone(), Watched::start(&surroundings.fetcher));
        let done = self.compile(surroundings).await;
        clusters.finish(&store);
        let done = done?;
        let _ = std::io::stdout().write_all(&done.said.stdout).and_then(|()| std::io::stdout().flush());
        let _ = std::io::stderr().write_all(&done.said.stderr);
        match &done.outcome {
            CallOutcome::Partial(why) | CallOutcome::Miss(why) => ui::status("Missed", format!("the cache, as {why}")),
            _ => ui::status("Hit", "the cache"),
        }
        let _ = Stats::add(&store, &done.outcome, narrowed, &done.runs, done.saved);
        Ok(Ended { status: done.said.status, stderr: done.said.stderr, runs: done.runs })
    }
}
