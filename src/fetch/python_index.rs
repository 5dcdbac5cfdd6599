//! Finds the address of the user's Python package index.

use std::process::Command;

use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Result, os};
use crate::config::python_index;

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

    async fn find_python_index(&self) -> Result<Url> {
        let address = match python_index(&self.project())?.or_else(from_installed_pip) {
            Some(address) => address,
            None => self.pips_default().await.map_err(|error| {
                let help = "set PIP_INDEX_URL, or `pypi` under [mirrors] in your cudabuild configuration";
                error.context("cannot learn the address of the Python package index").help(help)
            })?,
        };
        self.net.adopt(&address).map_err(|error| {
            invalid!("the Python package index that pip or uv is set to is not a URL: {error}")
                .help("write it in full, as in https://host/simple or file:///directory")
        })
    }

    /// The index that a manifest or a lock names; else the user's mirror; else what pip or uv would use.
    pub(super) async fn python_index(&self, named: Option<&str>) -> Result<Url> {
        match (named, self.settings.mirrors.get(Registry::Pypi.name())) {
            (Some(address), _) => Ok(format!("{address}/").parse()?),
            (None, Some(mirror)) => Ok(mirror.clone()),
            (None, None) => self.python_index.get_or_init(|| self.find_python_index()).await.clone(),
        }
    }
}
