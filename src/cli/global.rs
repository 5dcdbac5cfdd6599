//! The options that every command accepts.

use std::path::PathBuf;

use clap::Args;

use crate::base::{Platform, list};

#[derive(Args, Default)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// Run as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// Use a variant from the manifest's [variants]
    #[arg(long, global = true, value_name = "NAME")]
    pub variant: Option<String>,
    /// Apply an overlay: a name, or a path that ends in .toml
    #[arg(long = "overlay", global = true, value_name = "OVERLAY")]
    pub overlays: Vec<String>,
    /// Override one manifest value, as in --set cuda.version=12.9
    #[arg(long = "set", global = true, value_name = "KEY=TOML")]
    pub sets: Vec<String>,
    /// Take an input from a directory for this command, and leave the lock alone
    #[arg(long, global = true, num_args = 2, value_names = ["NAME", "PATH"])]
    pub override_input: Vec<String>,
    /// The compute capabilities to build for, as in 8.0,8.6+PTX or Ampere or native
    #[arg(long, global = true, value_name = "LIST")]
    pub capabilities: Option<String>,
    /// Embed PTX for the last capability, so that newer GPUs can JIT-compile it
    #[arg(long, global = true, overrides_with = "no_forward_compat")]
    pub forward_compat: bool,
    /// Do not embed PTX, except for capabilities written with +PTX
    #[arg(long, global = true)]
    pub no_forward_compat: bool,
    /// The target platform, as in aarch64-linux
    #[arg(long, global = true, value_parser = parse_platform)]
    pub platform: Option<Platform>,
    /// Fail if the lock is missing or out of date
    #[arg(long, global = true)]
    pub locked: bool,
    /// Do not use the network
    #[arg(long, global = true)]
    pub offline: bool,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Print each command that runs
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

fn parse_platform(text: &str) -> Result<Platform, String> {
    text.parse().map_err(|error| format!("{error}; choose from {}", list(Platform::ALL)))
}
