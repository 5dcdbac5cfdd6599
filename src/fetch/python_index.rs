//! Finds the user's Python package index.

use std::path::PathBuf;
use std::process::Command;

use crate::base::Result;

/// The index that pip or uv would use.
pub fn default_index() -> Result<String> {
    let from_environment =
        ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().find_map(|name| std::env::var(name).ok());
    let from_pip = || {
        let home = std::env::home_dir().unwrap_or_default();
        let files = [home.join(".config/pip/pip.conf"), home.join(".pip/pip.conf"), PathBuf::from("/etc/pip.conf")];
        let setting =
            |line: &str| Some(line.split_once('=').filter(|(key, _)| key.trim() == "index-url")?.1.trim().to_owned());
        files.iter().find_map(|file| std::fs::read_to_string(file).ok()?.lines().find_map(setting))
    };
    let built_in = || {
        let ask = ["-I", "-c", "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"];
        let output = Command::new("python3").args(ask).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    from_environment.or_else(from_pip).or_else(built_in).ok_or_else(|| {
        invalid!("the URL of the Python package index comes from pip, and python3 has no pip here")
            .help("set PIP_INDEX_URL, or `pypi` under [mirrors] in your cudabuild configuration")
    })
}
