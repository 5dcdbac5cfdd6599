//! `develop` on Windows, and Windows' part of the common commands.

mod develop;
mod parts;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;
pub use parts::{compilers, prefixes, reruns};

use super::Context;
use crate::base::{Result, os};

pub const EXAMPLES: &str = "Examples:\n  cudabuild init --capabilities 8.6\n  cudabuild develop -- cargo build\n\n\
    `realize`, `run`, `test`, `wheel` and the caches need Linux. Use WSL2 for them.";

/// With `realize`.
const LINUX_COMMANDS: [&str; 15] = [
    "task",
    "launch",
    "bundle",
    "build",
    "run",
    "test",
    "wheel",
    "stats",
    "wrap",
    "graph",
    "log",
    "cache",
    "flake",
    "compile-commands",
    "__pip",
];

/// Windows gives the main thread an eighth of what Linux does.
const STACK: usize = 8 << 20;

#[derive(Subcommand)]
pub enum Command {
    /// Start a shell or a command with the locked toolkit and your MSVC
    Develop(develop::Develop),
    #[command(hide = true, disable_help_flag = true, aliases = LINUX_COMMANDS)]
    Realize {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Develop(command) => command.run(context).await,
            Self::Realize { .. } => {
                // clap does not tell which alias was written.
                let name =
                    std::env::args_os().find(|word| word == "realize" || LINUX_COMMANDS.iter().any(|one| word == *one));
                Err(parts::needs_linux(&format!("`{}`", name.unwrap_or_default().display())))
            }
        }
    }
}

fn is_compiler(word: &OsStr) -> bool {
    let stem = Path::new(word).file_stem().unwrap_or_default().to_ascii_lowercase();
    ["nvcc", "cl", "clang-cl", "clang", "clang++", "gcc", "g++", "cc", "c++"].iter().any(|known| stem == *known)
}

/// A project may name cudabuild as its compiler launcher on every system. Here the compiler runs uncached.
pub fn start(
    arguments: &[OsString],
    _: fn(&std::ffi::OsStr) -> bool,
    parse_and_run: fn(&[OsString]) -> Result<ExitCode>,
) -> Result<ExitCode> {
    if let [_, compiler, rest @ ..] = arguments
        && is_compiler(compiler)
    {
        let error = os::exec(std::process::Command::new(compiler).args(rest));
        return Err(invalid!("cannot start `{}`: {error}", compiler.display()).help("run it under `cudabuild develop`"));
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || parse_and_run(arguments))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
