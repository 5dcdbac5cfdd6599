//! A locked package: its path within its source, and its expected hash.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Published, Sha256, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub source: Registry,
    pub path: String,
    pub size: u64,
    #[schemars(with = "String", pattern("^[0-9a-f]{64}$"))]
    pub sha256: Sha256,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constrains: Vec<String>,
    /// The Python package index that lists it, if the manifest names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    /// If only some of a wheel's files are wanted: which, and the hash of its `RECORD` where that is known.
    #[serde(skip)]
    pub part: Option<(Part, Option<Sha256>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Headers,
    /// Those of torch's that an extension links.
    Libraries,
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(if *self == Self::Headers { "headers" } else { "libraries" })
    }
}

impl Package {
    pub fn new(source: Registry, name: &str, version: impl ToString, path: String, size: u64, sha256: Sha256) -> Self {
        let name = name.to_owned();
        let version = version.to_string();
        Self {
            name,
            version,
            source,
            path,
            size,
            sha256,
            license: None,
            depends: Vec::new(),
            constrains: Vec::new(),
            index: None,
            part: None,
        }
    }

    pub fn published(&self) -> Published {
        let exact = match self.source {
            Registry::CondaForge => self.version.parse().ok().map(|version| Published::Conda(Box::new(version))),
            Registry::Pypi => self.version.parse().ok().map(Published::Python),
            _ => None,
        };
        exact.unwrap_or_else(|| Published::Numbers(Version::leading(&self.version)))
    }

    pub fn numbers(&self) -> Version {
        self.published().numbers()
    }

    /// What a download is called, if it turns out to be a single file.
    pub fn file_name(&self) -> &str {
        let last = self.path.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
        last.filter(|name| !name.is_empty()).unwrap_or(&self.name)
    }

    /// The name of its files' tree in the store. What a URL unpacks to depends on more than its bytes: a single file
    /// takes the URL's name, and a conda package stays a zip archive.
    pub fn tree_name(&self) -> String {
        if let Some((part, _)) = self.part {
            return Digest::of(format!("{part} 1 {}", self.sha256)).to_string();
        }
        match self.source {
            Registry::Url => Digest::of(format!("url {} {}", self.sha256, self.file_name())).to_string(),
            _ => self.sha256.to_string(),
        }
    }

    /// Its key in the lock.
    pub fn id(&self) -> String {
        match self.source {
            // The content at one URL or path can change, so the id includes the hash.
            Registry::Git | Registry::Url | Registry::Path => {
                format!("{}/{}-{:.12}", self.source.name(), self.name, self.sha256)
            }
            // Two indexes may have different files of one name.
            Registry::Pypi if self.index.is_some() => format!("pypi/{}-{:.12}", self.path, self.sha256),
            source => format!("{}/{}", source.name(), self.path),
        }
    }
}
