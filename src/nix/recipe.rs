//! What `flake-compat/targets.nix` asks of the builder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::base::{Platform, Result};
use crate::fetch::Fetcher;
use crate::lock::{FILE, Lock};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    /// None means all.
    Targets(Vec<String>),
    Toolchain,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recipe {
    /// How the builder was started.
    pub command: Vec<String>,
    pub goal: Goal,
    pub source: PathBuf,
    pub variant: Option<String>,
    pub platform: Platform,
    pub capabilities: Option<String>,
    pub forward_compat: Option<bool>,
    /// The inputs that are overridden.
    pub directories: BTreeMap<String, String>,
    /// What Nix fetched, by package id.
    archives: BTreeMap<String, PathBuf>,
}

impl Recipe {
    pub fn read(path: &Path) -> Result<Self> {
        let json: serde_json::Value = serde_json::from_slice(&fs_err::read(path)?)?;
        if json["version"] != VERSION {
            let error =
                invalid!("the flake's recipe has format {}, and this cudabuild reads {VERSION}", json["version"]);
            return Err(error.help("run `cudabuild flake export` again"));
        }
        Ok(serde_json::from_value(json)?)
    }

    /// Puts the archives where `fetcher` looks before it downloads.
    pub fn hand_over_archives(&self, fetcher: &Fetcher, downloads: &Path) -> Result<()> {
        let lock = Lock::read(&self.source)?.unwrap_or_default();
        fs_err::create_dir_all(downloads)?;
        for (id, path) in &self.archives {
            let missing = || failed!("the project's {FILE} has no {id}").help("run `cudabuild flake export` again");
            let package = lock.packages.get(id).ok_or_else(missing)?;
            let place = downloads.join(package.sha256.to_string());
            if package.is_folder() {
                fetcher.adopt_checkout(package, path)?;
            } else if !place.exists() {
                fs_err::os::unix::fs::symlink(path, place)?;
            }
        }
        Ok(())
    }
}
