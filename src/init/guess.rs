//! What `init` makes of a directory.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{VersionReq, ui};
use crate::cuda::{Provider, Tables};

#[derive(Default)]
pub struct Guess {
    pub name: String,
    /// What it was taken for, as in "a CMake project".
    pub found: String,
    pub libraries: BTreeSet<&'static str>,
    /// Those of them that are linked statically.
    pub static_libraries: BTreeSet<&'static str>,
    /// With their ranges.
    pub tools: BTreeMap<&'static str, String>,
    pub is_for_one_gpu: bool,
    /// The CUDA versions that the project asks for, and the file that says so.
    pub cuda: Option<(VersionReq, String)>,
    pub env: BTreeMap<String, String>,
    pub config_settings: BTreeMap<String, String>,
    /// With their commands.
    pub tasks: Vec<(&'static str, String)>,
    /// The manifest's `[inputs]` and targets.
    pub targets: String,
    /// The sources that no target has.
    pub unused: Vec<String>,
    /// The commands that build it.
    pub next: Vec<String>,
}

pub fn quoted<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    const WIDEST: usize = 100;
    let items = Vec::from_iter(items.into_iter().map(|item| toml::Value::from(item.as_ref()).to_string()));
    match items.join(", ") {
        line if line.len() <= WIDEST => format!("[{line}]"),
        _ => format!("[\n  {},\n]", items.join(",\n  ")),
    }
}

/// A name that a manifest takes without quotes.
pub fn plain(name: &str) -> String {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).collect();
    match name.trim_matches('-') {
        "" => "main".to_owned(),
        name => name.to_owned(),
    }
}

impl Guess {
    /// Adds the library that a build file names, as `cublas` or `cufft_static`, if it is NVIDIA's.
    pub(super) fn add_linked(&mut self, tables: &Tables, word: &str) {
        let Some(provider) = Provider::of_name(tables, word).filter(|one| one.is_locked()) else { return };
        let Some(known) = tables.libraries.get(&provider.name).filter(|known| known.is_nvidias()) else { return };
        self.libraries.insert(&provider.name);
        if word.ends_with("_static") && known.conda_static.is_some() {
            self.static_libraries.insert(&provider.name);
        }
    }

    /// Adds a library that a build file cannot do without, whoever makes it.
    pub(super) fn add_required(&mut self, tables: &Tables, name: &str) {
        self.libraries
            .extend(Provider::of_name(tables, name).filter(|one| one.is_locked()).map(|one| one.name.as_str()));
    }

    /// The first range stands. conda-forge, the default source, starts at CUDA 12.
    pub(super) fn state_cuda(&mut self, range: &str, file: &str) {
        let Some(range) = range.parse::<VersionReq>().ok().filter(|_| self.cuda.is_none()) else { return };
        if ">=12".parse().is_ok_and(|offered| VersionReq::overlap(&[&range, &offered])) {
            self.cuda = Some((range, file.to_owned()));
        } else {
            let warning = failed!("{file} asks for CUDA {range}, and conda-forge starts at 12");
            ui::warn(
                warning.help(format!(
                    "if it needs that one, set version = \"{range}\" and source = \"nvidia\" under [cuda]"
                )),
            );
        }
    }

    /// `build` comes after `configure`, if there is one.
    pub(super) fn add_tasks(&mut self, configure: Option<String>, build: String) {
        self.tasks.extend(configure.map(|run| ("configure", run)).into_iter().chain([("build", build)]));
        self.next = strings!["cudabuild task build"];
    }

    /// The lines under `[tasks]`.
    pub fn task_entries(&self) -> Vec<String> {
        let has_configure = self.tasks.iter().any(|(name, _)| *name == "configure");
        let entry = |(name, run): &(&str, String)| match toml::Value::from(run.as_str()) {
            run if *name == "build" && has_configure => format!("{name} = {{ run = {run}, after = [\"configure\"] }}"),
            run => format!("{name} = {run}"),
        };
        self.tasks.iter().map(entry).collect()
    }

    /// The lines under `[libraries]`.
    pub fn entries(&self) -> Vec<String> {
        let entry = |name: &&str| match Provider::all().iter().find(|one| one.name == *name) {
            _ if self.static_libraries.contains(name) => format!("{name} = {{ static = true }}"),
            provider => provider.map(Provider::entry).unwrap_or_default(),
        };
        self.libraries.iter().map(entry).collect()
    }
}
