//! Locked, hermetic, cached CUDA builds.
//!
//! The command line and the file formats are the interface; `docs/architecture.md` describes the modules.
#![deny(unsafe_code)]

#[macro_use]
mod base;
mod cache;
mod cli;
mod code;
mod compile;
mod config;
mod cuda;
mod develop;
mod exec;
mod fetch;
mod init;
mod inputs;
mod inspect;
mod launcher;
mod lock;
mod nix;
mod plan;
mod realize;
mod remote;
mod schedule;
mod store;
mod wheel;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
