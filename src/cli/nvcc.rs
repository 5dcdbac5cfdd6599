//! What `nvcc` runs under `develop`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::Context;
use super::sharing::Sharing;
use crate::base::{Result, ui};
use crate::config::{MANIFEST, Project, Selection};
use crate::develop::{Shim, Surroundings};

/// The variable that carries `Settings`.
pub const SETTINGS: &str = "CUDABUILD_DEVELOP";

/// What `develop` was started with.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub project: PathBuf,
    pub sharing: Sharing,
    pub offline: bool,
    pub verbose: bool,
    /// Of device code, on a fingerprint.
    #[serde(default)]
    pub forbids_reuse: bool,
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
    pub async fn run(self, context: &Context) -> Result<()> {
        let shim = Shim::open(&self.top)?;
        let open = || {
            let settings =
                Settings::read().ok_or_else(|| failed!("{SETTINGS} is not as `cudabuild develop` set it"))?;
            let project = Project::open(&settings.project, MANIFEST);
            let config = project.and_then(|project| project.configure(&Selection::default()));
            settings.sharing.open(context, config.as_ref().ok())?;
            let is_allowed = !settings.forbids_reuse && config.as_ref().is_ok_and(|config| config.reuse_device_code);
            Ok(Surroundings {
                fetcher: context.fetcher()?.clone(),
                shortcuts: super::reuse::shortcuts(is_allowed)?,
                fingerprinted: config.map(|config| config.tables.fingerprinted()).unwrap_or_default(),
            })
        };
        let Err(why) = shim.run(&self.arguments, open).await else { return Ok(()) };
        ui::status("Passing", format!("the call to nvcc, as {why}"));
        let error = context.exec(Command::new(&shim.real).args(&self.arguments));
        Err(failed!("cannot start {}: {error}", shim.real.display()))
    }
}
