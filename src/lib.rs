//! Locked, hermetic, cached CUDA builds.
//!
//! The command line and the file formats are the interface; `docs/architecture.md` describes the modules.
#![deny(unsafe_code)]
// Windows has no use for some of what the common modules offer.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

#[macro_use]
mod base;
mod cli;
mod compiler;
mod config;
mod cuda;
mod develop;
mod fetch;
mod includes;
mod init;
mod inspect;
mod lock;
mod project;
mod sources;
mod store;
mod toolchain;

// These build in a sandbox, or serve what does.
#[cfg(unix)]
mod bundle;
#[cfg(unix)]
mod cache;
#[cfg(unix)]
mod compile;
#[cfg(unix)]
mod exec;
#[cfg(unix)]
mod launcher;
#[cfg(unix)]
mod nix;
#[cfg(unix)]
mod plan;
#[cfg(unix)]
mod realize;
#[cfg(unix)]
mod remote;
#[cfg(unix)]
mod schedule;
#[cfg(unix)]
mod wheel;

/// For the test that holds it to each release of nvcc.
#[doc(hidden)]
pub use compiler::nvcc::NVCC;

/// Runs the command line of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
