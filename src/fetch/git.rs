//! Git inputs, through the user's own git, so that its keys, helpers and proxies apply.

use std::path::Path;
use std::process::{Command, Stdio};

use super::{Fetcher, Package, Registry, folder};
use crate::base::{Result, blocking, ui};

/// Settings that would otherwise make a checkout differ between machines, or run something.
const PLAIN: [&str; 5] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.attributesFile=/dev/null",
];

fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command
        .current_dir(folder)
        .args(PLAIN.iter().flat_map(|setting| ["-c", setting]))
        .args(arguments)
        .stdin(Stdio::null());
    // Under a git hook these would point the commands at the user's own repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"] {
        command.env_remove(name);
    }
    let output = command
        .env("GIT_LFS_SKIP_SMUDGE", "1")
        .output()
        .map_err(|error| failed!("cannot run git: {error}").help("install git"))?;
    if !output.status.success() {
        return Err(failed!("git {} failed", arguments[0]).with_output(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Checks out a branch, a tag or a commit with its submodules, and returns the commit.
fn check_out(folder: &Path, address: &str, reference: &str) -> Result<String> {
    fs_err::create_dir(folder)?;
    git(folder, &["init", "-q"])?;
    git(folder, &["remote", "add", "--", "origin", address])?;
    let commit = match git(folder, &["fetch", "-q", "--depth=1", "--", "origin", reference]) {
        Ok(_) => "FETCH_HEAD",
        Err(error) if !reference.chars().all(|c| c.is_ascii_hexdigit()) => return Err(error),
        // Not every server gives out a single commit, and none takes a short name for one.
        Err(_) => git(folder, &["fetch", "-q", "--tags", "origin"]).map(|_| reference)?,
    };
    git(folder, &["checkout", "-q", "--detach", commit])?;
    let submodules = ["submodule", "-q", "update", "--init", "--recursive"];
    git(folder, &[&submodules[..], &["--depth=1"]].concat()).or_else(|_| git(folder, &submodules))?;
    git(folder, &["rev-parse", "HEAD"])
}

impl Fetcher {
    /// Brings a checkout into the store.
    pub async fn pin_git(&self, name: &str, address: &str, reference: &str) -> Result<Package> {
        if self.net.offline {
            return Err(self.net.advise(failed!("{address} is not in the store, and --offline forbids fetching it")));
        }
        ui::status("Fetching", format!("{address} {reference}"));
        let local = self.project().join(address);
        let from = if local.is_dir() { local.to_string_lossy().into_owned() } else { address.to_owned() };
        let store = self.store.clone();
        let reference = reference.to_owned();
        let (commit, (sha256, size)) = blocking(move || {
            let temp = store.temp();
            Ok((check_out(&temp, &from, &reference)?, folder::import(&store, &temp, false)?))
        })
        .await?;
        Ok(Package::new(Registry::Git, name, commit, address.to_owned(), size, sha256))
    }
}
