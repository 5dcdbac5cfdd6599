//! The commands that need Linux, and Linux's part of the others.

mod bundle;
mod cache;
mod call;
mod compile_commands;
mod develop;
mod flake;
mod graph;
mod launch;
mod log;
mod nix_build;
mod parts;
mod pip;
mod realize;
mod remote;
mod reuse;
mod run;
mod sharing;
mod stats;
mod task;
mod test;
mod watch;
mod wheel;
mod wrap;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Subcommand;
pub use parts::{compilers, prefixes, reruns};

use super::runtime::Threads;
use super::{Context, Global, init, runtime, store};
use crate::base::os::keeper;
use crate::base::{Result, os};
use crate::cache::{RELAY, serve_relay};
use crate::exec::sandbox;
use crate::store::{COLLECTOR, Store};

pub const EXAMPLES: &str = "Examples:\n  cudabuild init --capabilities 8.6\n  cudabuild run\n  cudabuild task build\n  \
    cudabuild launch -- make";

#[derive(Subcommand)]
pub enum Command {
    /// Build targets into result/
    #[command(visible_alias = "build")]
    Realize(realize::Realize),
    /// Build a program and run it
    Run(run::Run),
    /// Build the test targets and run them
    Test(test::Test),
    /// Build Python wheels into dist/
    Wheel(wheel::Wheel),
    /// Start a shell or a command with the locked toolchain
    Develop(develop::Develop),
    /// Run one of the manifest's tasks with the locked toolchain, or list them
    Task(task::Task),
    /// Run any build through the compiler launcher, with no manifest
    Launch(launch::Launch),
    /// Copy programs with the libraries that they load, to run on another machine
    Bundle(bundle::Bundle),
    /// Print the hits and misses of the compiler launcher
    Stats(stats::Stats),
    /// Print the path of a script that runs one compiler through the launcher
    Wrap(wrap::Wrap),
    /// Print the targets and their dependencies
    Graph(graph::Graph),
    /// Print the compiler output of the last build
    Log(log::Log),
    /// Share results through a binary cache
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Export the lock as a Nix flake, or import a flake's CUDA settings
    #[command(subcommand)]
    Flake(flake::Flake),
    /// Write compile_commands.json for clangd
    CompileCommands(compile_commands::CompileCommands),
    /// Build what a derivation of an exported flake asks for
    #[command(name = "__nix", hide = true)]
    NixBuild,
    /// Build what pip asks of the build back end
    #[command(name = "__pip", hide = true, subcommand)]
    Pip(pip::Pip),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Realize(command) => command.run(context).await,
            Self::Run(command) => command.run(context).await,
            Self::Test(command) => command.run(context).await,
            Self::Wheel(command) => command.run(context).await,
            Self::Develop(command) => command.run(context).await,
            Self::Task(command) => command.run(context).await,
            Self::Launch(command) => command.run(context).await,
            Self::Bundle(command) => command.run(context).await,
            Self::Stats(command) => command.run(context),
            Self::Wrap(command) => command.run(context),
            Self::Graph(command) => command.run(context).await,
            Self::Log(command) => command.run(context),
            Self::Cache(command) => command.run(context).await,
            Self::Flake(command) => command.run(context).await,
            Self::CompileCommands(command) => command.run(context).await,
            Self::NixBuild => nix_build::run().await,
            Self::Pip(command) => command.run(context).await,
        }
    }
}

/// Runs a helper process or the launcher, and leaves any other command line to `parse_and_run`.
pub fn start(
    arguments: &[OsString],
    is_command: fn(&std::ffi::OsStr) -> bool,
    parse_and_run: fn(&[OsString]) -> Result<ExitCode>,
) -> Result<ExitCode> {
    if arguments.get(1).is_some_and(|first| first == sandbox::HELPER) {
        return Ok(sandbox::helper_main(&arguments[2..]));
    }
    if let [_, first, rest @ ..] = arguments
        && first == os::DETACH
    {
        sandbox::close_inherited_files();
        rustix::process::setsid()?;
        return Ok(os::in_background(rest).spawn().map(|_| ExitCode::SUCCESS)?);
    }
    if let [_, first, root, limit] = arguments
        && first == COLLECTOR
    {
        return Store::keep_within(root.as_ref(), limit.to_string_lossy().parse()?).map(|()| ExitCode::SUCCESS);
    }
    if arguments.get(1).is_some_and(|first| first == keeper::KEEPER) {
        return Ok(keeper::main(&arguments[2..]));
    }
    if let [_, first, address] = arguments
        && first == RELAY
    {
        let served = runtime::run(Threads::One, serve_relay(&address.to_string_lossy()));
        return Ok(ExitCode::from(u8::from(served.is_err())));
    }
    sandbox::jobserver::inherit();
    match call::Call::recognise(arguments, is_command) {
        Some(call) => {
            sandbox::keep_freed_memory();
            call.run()
        }
        None => parse_and_run(arguments),
    }
}
