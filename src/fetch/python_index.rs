//! Decides which Python package indexes a project is looked for in.

use std::path::Path;
use std::process::Command;

use super::{Fetcher, Package, Registry};
use crate::base::{Result, os};
use crate::config::{Listing, PythonIndexes};

/// The pip that is asked on a machine with none of its own.
const PIP: (&str, &str, u64, &str) = (
    "26.2.1",
    "noarch/pip-26.2.1-pyh145f28c_0.conda",
    1_198_163,
    "0f7021cfb3ff454c91a5e28e1f5060906a52c6d1cde3f879a7d03ac33c28b1c3",
);

fn from_installed_pip() -> Option<String> {
    let ask = ["-I", "-c", "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"];
    let output = Command::new(os::PYTHON).args(ask).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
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
    /// pip's default, read from its source and with no Python.
    async fn pips_default(&self) -> Result<String> {
        let (version, path, size, sha256) = PIP;
        let pip = Package::new(Registry::CondaForge, "pip", version, path.to_owned(), size, sha256.parse()?);
        let root = Box::pin(self.unpacked(&pip)).await?;
        let source = fs_err::read_to_string(root.join("site-packages/pip/_internal/models/index.py"))?;
        let home = source.split("\nPyPI = PackageIndex(\"").nth(1).and_then(|rest| rest.split('"').next());
        Ok(format!("{}simple", home.ok_or_else(|| failed!("pip {version} names no index"))?))
    }

    async fn find_public_index(&self) -> Result<Listing> {
        let address = match from_installed_pip() {
            Some(address) => address,
            None => self.pips_default().await.map_err(|error| {
                let help = "set PIP_INDEX_URL, or `pypi` under [mirrors] in your cudabuild configuration";
                error.context("cannot learn the address of the Python package index").help(help)
            })?,
        };
        Listing::new(&address, Path::new(""), "pip's default index", false)
    }

    /// The index that a manifest or a lock names; else the user's mirror; else what pip and uv would use.
    pub(super) async fn search_for(&self, named: Option<&str>, project: &str) -> Result<Search> {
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
            (None, None) => Some(self.public_index.get_or_init(|| self.find_public_index()).await.clone()?),
        };
        let closed_by = set.no_public.clone().filter(|_| default.is_none());
        let mut groups = Vec::from_iter(adopt_all(&set.first)?.into_iter().map(|listing| vec![listing]));
        groups.push(default.into_iter().chain(adopt_all(&set.pooled)?).collect());
        Ok(Search { groups, links: adopt_all(&set.links)?, closed_by })
    }
}
