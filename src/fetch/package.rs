//! A locked package: its path within its source, and its expected hash.

use serde::{Deserialize, Serialize};

use crate::base::Sha256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Registry {
    CondaForge,
    Nvidia,
    Pypi,
    Crates,
    Git,
    Url,
    Path,
}

impl Registry {
    pub fn name(self) -> &'static str {
        match self {
            Self::CondaForge => "conda-forge",
            Self::Nvidia => "nvidia",
            Self::Pypi => "pypi",
            Self::Crates => "crates",
            Self::Git => "git",
            Self::Url => "url",
            Self::Path => "path",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub source: Registry,
    pub path: String,
    pub size: u64,
    pub sha256: Sha256,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constrains: Vec<String>,
}

impl Package {
    pub fn new(source: Registry, name: &str, version: impl ToString, path: String, size: u64, sha256: Sha256) -> Self {
        let name = name.to_owned();
        let version = version.to_string();
        Self { name, version, source, path, size, sha256, license: None, depends: Vec::new(), constrains: Vec::new() }
    }

    /// Its key in the lock.
    pub fn id(&self) -> String {
        match self.source {
            // The content at one URL or path can change, so the id includes the hash.
            Registry::Git | Registry::Url | Registry::Path => {
                format!("{}/{}-{:.12}", self.source.name(), self.name, self.sha256)
            }
            source => format!("{}/{}", source.name(), self.path),
        }
    }
}
