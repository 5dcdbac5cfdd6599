//! Decides which Python package indexes a project is looked for in.

use std::path::Path;
use std::process::Command;

use super::{Fetcher, Registry};
use crate::base::{Result, os};
use crate::config::{Listing, PythonIndexes};

/// Python's `os.devnull`, which as pip's file of settings turns off all others.
const NO_FILE: &str = if os::IS_WINDOWS { "nul" } else { "/dev/null" };

/// The default that an installer's help names.
fn index_in_help(installer: &[&str]) -> Option<String> {
    let mut command = Command::new(installer[0]);
    // Settings would replace the default, and a narrow page would break it.
    command.args(&installer[1..]).args(["install", "--help"]).env("PIP_CONFIG_FILE", NO_FILE).env("COLUMNS", "500");
    let help = String::from_utf8(command.output().ok()?.stdout).ok()?;
    let mut words = help.split(|c: char| c.is_whitespace() || "<>()".contains(c));
    words.find(|word| word.starts_with("https://") && word.ends_with("/simple")).map(str::to_owned)
}

fn public_index() -> Result<Listing> {
    let installers = [&[os::PYTHON, "-I", "-m", "pip", "--isolated"][..], &["uv", "pip"]];
    let address = installers.into_iter().find_map(index_in_help).ok_or_else(|| {
        failed!("no Python package index is set, and neither pip nor uv is installed to name the default")
            .help("set PIP_INDEX_URL, or `pypi` under [mirrors] in your cudabuild configuration")
    })?;
    Listing::new(&address, Path::new(""), "pip's default index", false)
}

/// Where to look for one project.
#[derive(Default)]
pub(super) struct Search {
    /// The first of these groups that has the project is the only one that counts.
    pub groups: Vec<Vec<Listing>>,
    /// These count too.
    pub links: Vec<Listing>,
    /// The setting that leaves no default index.
    pub closed_by: Option<String>,
}

impl Fetcher {
    /// The index that a manifest or a lock names; else the user's mirror; else what pip and uv would use.
    pub(super) fn search_for(&self, named: Option<&str>, project: &str) -> Result<Search> {
        let only = |listing| Search { groups: vec![vec![listing]], ..Search::default() };
        let mirror =
            self.settings.mirrors.get(Registry::Pypi.name()).map(|url| (url.as_str(), "`pypi` under [mirrors]"));
        if let Some((address, setting)) = named.map(|address| (address, "the library's `index`")).or(mirror) {
            return Listing::new(address, Path::new(""), setting, false).map(only);
        }
        let set =
            self.python_indexes.get_or_init(|| PythonIndexes::of(&self.project())).as_ref().map_err(Clone::clone)?;
        let adopt = |listing: &Listing| Ok(Listing { url: self.net.adopt(listing.url.clone())?, ..listing.clone() });
        if let Some(listing) = set.assigned.get(project) {
            return adopt(&listing.clone()?).map(only);
        }
        let adopt_all = |listings: &[Listing]| listings.iter().map(adopt).collect::<Result<Vec<_>>>();
        let default = match (set.default_index(), &set.no_public) {
            (Some(listing), _) => Some(adopt(listing)?),
            (None, Some(_)) => None,
            (None, None) => Some(self.public_index.get_or_init(public_index).clone()?),
        };
        let closed_by = set.no_public.clone().filter(|_| default.is_none());
        let mut groups = Vec::from_iter(adopt_all(&set.first)?.into_iter().map(|listing| vec![listing]));
        groups.push(default.into_iter().chain(adopt_all(&set.pooled)?).collect());
        Ok(Search { groups, links: adopt_all(&set.links)?, closed_by })
    }
}
