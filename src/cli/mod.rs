//! The command line: a file for each command.

mod context;
mod doctor;
mod fetch;
mod flags;
mod global;
mod host;
mod init;
mod inspect;
mod interrupt;
mod libraries;
mod lock;
mod reference;
mod runtime;
mod sbom;
mod show;
mod store;
mod versions;
mod why;

#[cfg(unix)]
mod linux;
#[cfg(windows)]
mod windows;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use context::Context;
use global::Global;
#[cfg(unix)]
use linux as system;
use runtime::Threads;
#[cfg(windows)]
use windows as system;

use crate::base::{Kind, Result, ui};

/// Locked, hermetic, cached CUDA builds.
#[derive(Parser)]
#[command(name = "cudabuild", version, max_term_width = 100)]
#[command(override_usage = "cudabuild [OPTIONS] <COMMAND>\n       cudabuild <COMPILER> [ARGUMENTS]...")]
#[command(after_help = system::EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Write cudabuild.toml for the project in this directory, or create a starter project
    Init(init::Init),
    /// Pin CUDA, the libraries and the compiler in cudabuild.lock
    Lock(lock::Lock),
    #[command(flatten)]
    System(system::Command),
    /// List the device code in a binary, and the GPUs that it runs on
    Inspect(inspect::Inspect),
    /// Check this machine's GPUs, driver, cuDNN and torch against the lock or a binary
    Doctor(doctor::Doctor),
    /// Print a CycloneDX software bill of materials (SBOM) from the lock
    Sbom(sbom::Sbom),
    /// Print nvcc's -gencode flags for the selected capabilities
    Flags(flags::Flags),
    /// Print the merged configuration, and where each value was set
    Show(show::Show),
    /// Explain why a version was locked, or why a target was rebuilt
    Why(why::Why),
    /// Print the compatibility tables for CUDA, cuDNN, GPUs, drivers and gcc
    Versions(versions::Versions),
    /// List the libraries that a manifest can name, and what to write for each
    Libraries(libraries::Libraries),
    /// Download the locked packages and print their paths
    Fetch(fetch::Fetch),
    /// Garbage-collect, verify, export or import the local store
    #[command(subcommand)]
    Store(store::Store),
    /// Print a shell's completion script
    Completions(reference::Completions),
    /// Print the man page
    Man(reference::Man),
    /// Print the JSON Schema of the manifest or the lock
    Schema(reference::Schema),
}

impl Command {
    async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Init(command) => command.run(context),
            Self::Lock(command) => command.run(context).await,
            Self::System(command) => command.run(context).await,
            Self::Flags(command) => command.run(context).await,
            Self::Show(command) => command.run(context),
            Self::Why(command) => command.run(context).await,
            Self::Versions(command) => command.run(context),
            Self::Libraries(command) => command.run(context),
            Self::Store(command) => command.run(context).await,
            Self::Inspect(command) => command.run(context),
            Self::Doctor(command) => command.run(context).await,
            Self::Sbom(command) => command.run(context).await,
            Self::Completions(command) => command.run(&Cli::command()),
            Self::Man(command) => command.run(&Cli::command()),
            Self::Schema(command) => command.run(),
            Self::Fetch(command) => command.run(context).await,
        }
    }
}

pub fn main() -> ExitCode {
    let arguments: Vec<std::ffi::OsString> = std::env::args_os().collect();
    let outcome = system::start(
        &arguments,
        |word| Cli::command().find_subcommand(word).is_some(),
        |arguments| execute(arguments).and_then(|()| ui::check_stdout()).map(|()| ExitCode::SUCCESS),
    );
    if let Some(status) = interrupt::status() {
        return ExitCode::from(status);
    }
    outcome.unwrap_or_else(|error| {
        ui::error(&error);
        ExitCode::from(if error.kind() == Kind::Invalid { 2 } else { 1 })
    })
}

fn execute(arguments: &[std::ffi::OsString]) -> Result<()> {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            ui::note_write(help.print());
            return Ok(());
        }
    };
    ui::set_verbosity(i8::from(cli.global.verbose) - i8::from(cli.global.quiet));
    let context = Context::new(cli.global)?;
    let outcome = runtime::run(Threads::Several, cli.command.run(&context));
    context.close();
    outcome.map(drop)
}
