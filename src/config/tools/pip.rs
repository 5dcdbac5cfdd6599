//! The settings that `pip install` would take its indexes from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::indexes::{Listing, PythonIndexes, Rank};
use super::{files, ini};
use crate::base::{Result, os};
use crate::config::paths::{user_folder, user_path, variable};

const VARIABLES: &str = ":env:";

struct Setting {
    value: String,
    /// Its name and its place, for messages.
    title: String,
}

/// By section and key.
struct Settings(BTreeMap<(String, String), Setting>);

/// That of the active environment, or else of the Python on `PATH`.
fn prefix() -> Option<PathBuf> {
    let asked = || {
        let output = Command::new(os::PYTHON).args(["-I", "-c", "import sys; print(sys.prefix)"]).output().ok()?;
        Some(String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?.trim().into())
    };
    variable("VIRTUAL_ENV").or(variable("CONDA_PREFIX")).or_else(asked)
}

/// A later one overrides an earlier one.
fn paths() -> Vec<PathBuf> {
    let (named, name) = (variable("PIP_CONFIG_FILE"), format!("pip/{}", os::PIP_SETTINGS));
    if named.as_deref() == Some(Path::new(if os::IS_WINDOWS { "nul" } else { "/dev/null" })) {
        return Vec::new();
    }
    let mut paths = files::of_machine(&name);
    paths.push("/etc/pip.conf".into());
    if !named.as_ref().is_some_and(|file| file.exists()) {
        let old = if os::IS_WINDOWS { "pip/pip.ini" } else { ".pip/pip.conf" };
        paths.extend(std::env::home_dir().map(|home| home.join(old)));
        paths.extend(user_folder(os::USER_SETTINGS).map(|folder| folder.join(name)));
    }
    paths.extend(prefix().map(|prefix| prefix.join(os::PIP_SETTINGS)).into_iter().chain(named));
    paths
}

impl Settings {
    fn load() -> Result<Self> {
        let mut all = BTreeMap::new();
        for path in paths() {
            let Some(text) = files::read(&path)? else { continue };
            for ini::Entry { section, key, value, line } in ini::parse(&text, "pip")? {
                let key = ini::normalized(&key);
                let title = format!("pip's `{key}` ({}:{line})", text.name);
                all.insert((section, key), Setting { value, title });
            }
        }
        for (name, value) in std::env::vars_os() {
            let (title, value) = (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned());
            if let Some(key) = title.strip_prefix("PIP_") {
                all.insert((VARIABLES.to_owned(), ini::normalized(key)), Setting { value, title });
            }
        }
        Ok(Self(all))
    }

    /// A variable counts before the command's section, and that before `[global]`, in whichever file.
    fn get(&self, keys: &[&str]) -> Option<(Rank, &Setting)> {
        let sections = [(Rank::Variable, VARIABLES), (Rank::PipFile, "install"), (Rank::PipFile, "global")];
        sections.into_iter().find_map(|(rank, section)| {
            let mut found = keys.iter().filter_map(|key| self.0.get(&(section.to_owned(), key.to_string())));
            Some((rank, found.find(|setting| !setting.value.is_empty())?))
        })
    }

    fn listings(&self, key: &str, is_flat: bool) -> Result<Vec<Listing>> {
        let Some((_, Setting { value, title })) = self.get(&[key]) else { return Ok(Vec::new()) };
        // pip goes on past such an index, and one in a bucket answers so for a project that it lacks.
        let listing =
            |address| Ok(Listing { absent: vec![403], ..Listing::new(address, Path::new(""), title, is_flat)? });
        value.split_whitespace().map(listing).collect()
    }
}

/// Where pip keeps its downloads and the wheels that it has built.
pub fn cache() -> Option<PathBuf> {
    let named = Settings::load().ok()?.get(&["cache-dir"]).map(|(_, setting)| user_path("".as_ref(), &setting.value));
    named.or_else(|| Some(user_folder(os::USER_CACHES)?.join("pip")))
}

pub fn indexes() -> Result<PythonIndexes> {
    let settings = Settings::load()?;
    let mut found = PythonIndexes { links: settings.listings("find-links", true)?, ..PythonIndexes::default() };
    if let Some((_, Setting { value, title })) = settings.get(&["no-index"])
        && files::is_true(title, value)?
    {
        return Ok(PythonIndexes { no_public: Some(title.clone()), ..found });
    }
    found.pooled = settings.listings("extra-index-url", false)?;
    if let Some((rank, Setting { value, title })) = settings.get(&["index-url", "pypi-url"]) {
        found.default = Some((rank, Listing::new(value, Path::new(""), title, false)?));
    }
    Ok(found)
}
