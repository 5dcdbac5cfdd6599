//! The merged configuration, as types.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::Target;
use crate::base::tree::Node;
use crate::base::{Origin, Platform, Result, Spanned, Version, VersionReq};
use crate::cuda::{Arches, CapabilityList, Tables};

pub struct Config {
    pub root: PathBuf,
    /// Keeps CUDA symbol names unique across projects. It never defaults to the directory's name, which would make
    /// outputs depend on the checkout.
    pub name: String,
    /// Empty means this machine's.
    pub platforms: Vec<Platform>,
    /// Packages published after this are ignored.
    pub exclude_newer: Option<jiff::Timestamp>,
    pub cuda: Spanned<VersionReq>,
    pub source: Spanned<Source>,
    pub capabilities: CapabilityList,
    pub shared_runtime: bool,
    pub share_ptx: bool,
    pub reuse_device_code: bool,
    pub driver: Option<Spanned<Version>>,
    pub gcc: Spanned<VersionReq>,
    pub glibc: Spanned<Version>,
    pub libraries: BTreeMap<String, Library>,
    pub tools: BTreeMap<String, Spanned<VersionReq>>,
    pub inputs: BTreeMap<String, Spanned<Input>>,
    pub targets: BTreeMap<String, Target>,
    pub variants: Vec<String>,
    pub caches: Vec<super::CacheConfig>,
    pub tables: std::sync::Arc<Tables>,
    pub tree: Node,
    pub(super) layers: Vec<Node>,
    pub(super) imported: Vec<String>,
}

impl Config {
    /// The project's own capabilities for a CUDA release. A target may override them.
    pub fn arches(&self, cuda: &Version) -> Arches {
        self.capabilities.expand(&self.tables, cuda)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    CondaForge,
    Nvidia,
    Pypi,
    Path(String),
}

#[derive(Clone, Debug)]
pub struct Library {
    pub origin: Origin,
    pub version: Spanned<VersionReq>,
    pub source: Spanned<Source>,
    /// The conda-forge package, where the tables do not know the library or the user names another.
    pub package: Option<String>,
    pub is_static: bool,
    pub include: Vec<String>,
    pub link: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    Path(String),
    Crate { name: String, version: VersionReq },
    Git { address: String, reference: String },
    Url { url: url::Url, sha256: Option<crate::base::Sha256> },
}

/// A timestamp, or for a date the end of that day in UTC.
pub fn parse_date(text: &str) -> Option<jiff::Timestamp> {
    text.parse().or_else(|_| format!("{text}T23:59:59Z").parse()).ok()
}

impl Source {
    pub(super) fn read(node: &Node) -> Result<Spanned<Self>> {
        if node.is_table() {
            return Ok(Spanned::new(Self::Path(node.keys(&["path"])?.require("path")?.text()?.value), &node.origin));
        }
        let name = node.text()?;
        let source = [Self::CondaForge, Self::Nvidia, Self::Pypi].into_iter().find(|one| one.to_string() == *name);
        let unknown = || invalid!("unknown source `{}`", *name).at(&name.origin, "");
        let source =
            source.ok_or_else(|| unknown().suggest(&name, ["conda-forge", "nvidia", "pypi", "{ path = \"...\" }"]))?;
        Ok(Spanned::new(source, &node.origin))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::CondaForge => f.pad("conda-forge"),
            Self::Nvidia => f.pad("nvidia"),
            Self::Pypi => f.pad("pypi"),
            Self::Path(path) => write!(f, "path {path}"),
        }
    }
}

impl Library {
    pub(super) fn read(node: &Node, toolkit: &Spanned<Source>, tables: &Tables) -> Result<Self> {
        node.keys(&["version", "source", "path", "package", "static", "include", "link"])?;
        let package = node.string_at("package")?;
        let known = tables.libraries.get(&*node.key);
        let is_static = node.flag_at("static")?.unwrap_or(false);
        let from_nvidia = known.is_some_and(|known| known.product.is_some() || known.pypi.is_some());
        let source = match (node.text_at("path")?, node.get("source")) {
            (Some(path), None) => Spanned::new(Source::Path(path.value), &path.origin),
            (Some(path), Some(source)) => {
                let error = invalid!("`{}` has both a path and a source", *node.key);
                return Err(error.at(&path.origin, "").at(&source.origin, "").help("keep one of them"));
            }
            (None, Some(source)) => Source::read(source)?,
            (None, None) if from_nvidia && package.is_none() => toolkit.clone(),
            (None, None) => Spanned::default(),
        };
        let link = match (node.get("link"), known) {
            (Some(link), _) => link.texts()?.into_iter().map(|name| name.value).collect(),
            (None, Some(known)) if is_static && !known.link_static.is_empty() => known.link_static.clone(),
            (None, Some(known)) if is_static => known.link.iter().map(|name| format!("{name}_static")).collect(),
            (None, Some(known)) => known.link.clone(),
            (None, None) => Vec::new(),
        };
        Ok(Self {
            origin: node.key.origin.clone(),
            version: node.set_at("version")?.unwrap_or_default(),
            include: node.values_at::<crate::base::RelPath>("include")?.iter().map(ToString::to_string).collect(),
            source,
            package,
            is_static,
            link,
        })
    }
}

impl Input {
    pub(super) fn read(node: &Node) -> Result<Self> {
        node.keys(&["path", "crate", "version", "git", "tag", "branch", "rev", "url", "sha256"])?;
        let public = |address: Spanned<String>| match url::Url::parse(&address) {
            Ok(url) if url.password().is_some() || url.scheme().starts_with("http") && !url.username().is_empty() => {
                Err(invalid!("{}: this URL contains a credential, which would be written to the lock", address.origin)
                    .help("give it to git, or put it under [credentials] in your cudabuild configuration"))
            }
            _ => Ok(address),
        };
        if let Some(path) = node.string_at("path")? {
            node.keys(&["path"])?;
            Ok(Self::Path(path))
        } else if let Some(address) = node.text_at("git")? {
            node.keys(&["git", "tag", "branch", "rev"])?;
            let reference = match (node.string_at("tag")?, node.string_at("branch")?, node.string_at("rev")?) {
                (Some(tag), None, None) => format!("refs/tags/{tag}"),
                (None, Some(branch), None) => format!("refs/heads/{branch}"),
                (None, None, rev) => rev.unwrap_or("HEAD".to_owned()),
                _ => {
                    return Err(invalid!("input `{}` takes only one of `tag`, `branch` and `rev`", *node.key)
                        .at(&node.origin, ""));
                }
            };
            Ok(Self::Git { address: public(address)?.value, reference })
        } else if let Some(address) = node.text_at("url")? {
            let address = public(address)?;
            let url = address
                .value
                .parse()
                .map_err(|error| invalid!("this is not a URL: {error}").at(&address.origin, ""))?;
            Ok(Self::Url { url, sha256: node.keys(&["url", "sha256"])?.value_at("sha256")? })
        } else if let Some(name) = node.text_at("crate")? {
            node.keys(&["crate", "version"])?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(invalid!("`{}` is not a valid crate name", *name).at(&name.origin, ""));
            }
            Ok(Self::Crate { name: name.value, version: node.value_at("version")?.unwrap_or_default() })
        } else {
            Err(invalid!("input `{}` has no location", *node.key)
                .at(&node.origin, "")
                .help("give it `path`, `crate`, `git` or `url`"))
        }
    }
}
