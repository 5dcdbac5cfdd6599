//! The merged configuration, as types.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::{Target, detect_gpus, jetpack};
use crate::base::tree::Node;
use crate::base::{Origin, Platform, Result, Spanned, Version, VersionReq, unique};
use crate::cuda::{CapabilityList, Tables};

pub struct Config {
    pub root: PathBuf,
    /// Reaches module ids. The folder's name never stands in for it.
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

impl Config {
    pub(super) fn read(root: &Path, tree: Node, layers: Vec<Node>) -> Result<Self> {
        let empty = Node::default();
        let section = |name: &str, keys: &str| tree.get(name).unwrap_or(&empty).keys(keys);
        let project = section("project", "name platforms overlays exclude-newer")?;
        let cuda = section("cuda", "version capabilities forward-compat driver runtime source jetpack share-ptx")?;
        let host = section("host", "gcc glibc")?;
        let tables = Tables::load(tree.get("tables"))?;
        let pack = jetpack::find(cuda, &tables)?;
        let source = cuda
            .get("source")
            .map(Source::read)
            .transpose()?
            .or(pack.as_ref().map(jetpack::default_source))
            .unwrap_or_default();
        let usual = pack.map(|pack| CapabilityList::of(&pack.devices, &pack.origin)).unwrap_or_default();
        let capabilities = read_capabilities(&usual, cuda, &tables)?;
        let shared_runtime = match cuda.text_at("runtime")? {
            None => false,
            Some(kind) if ["static", "shared"].contains(&kind.as_str()) => *kind == "shared",
            Some(kind) => {
                return Err(invalid!("unknown runtime `{}`", *kind)
                    .at(&kind.origin, "")
                    .suggest(&kind, ["static", "shared"]));
            }
        };
        let date = |text: Spanned<String>| {
            parse_date(&text).ok_or_else(|| {
                invalid!("`{}` is not a date", *text).at(&text.origin, "").help("write it as 2025-06-30")
            })
        };
        let mut config = Self {
            root: root.to_owned(),
            exclude_newer: project.text_at("exclude-newer")?.map(date).transpose()?,
            imported: Vec::new(),
            share_ptx: cuda.flag_at("share-ptx")?.unwrap_or(false),
            caches: super::CacheConfig::read_all(&tree, root, false)?,
            name: project.string_at("name")?.unwrap_or_default(),
            platforms: unique(project.values_at("platforms")?),
            cuda: cuda.set_at("version")?.unwrap_or_default(),
            driver: cuda.set_at("driver")?,
            gcc: host.set_at("gcc")?.unwrap_or_default(),
            glibc: host.set_at("glibc")?.unwrap_or(Spanned::by_default("2.28".parse()?)),
            libraries: named(&tree, "libraries", |node| Library::read(node, &source, &tables))?,
            tools: named(&tree, "tools", |node| node.text()?.parse())?,
            inputs: named(&tree, "inputs", |node| Ok(Spanned::new(Input::read(node)?, &node.origin)))?,
            targets: named(&tree, "targets", |node| Target::read(node, &capabilities, &tables))?,
            variants: named(&tree, "variants", |_| Ok(()))?.into_keys().collect(),
            source,
            capabilities,
            shared_runtime,
            tables,
            tree,
            layers,
        };
        jetpack::apply(&mut config)?;
        Ok(config)
    }
}

/// A moment, or the end of a day in UTC.
pub fn parse_date(text: &str) -> Option<jiff::Timestamp> {
    text.parse().or_else(|_| format!("{text}T23:59:59Z").parse()).ok()
}

pub(super) fn read_capabilities(base: &CapabilityList, table: &Node, tables: &Tables) -> Result<CapabilityList> {
    let mut list = match table.get("capabilities") {
        Some(node) => base.edited(node, tables, &detect_gpus)?,
        None => base.clone(),
    };
    list.forward_compat = table.flag_at("forward-compat")?.or(list.forward_compat);
    if let Some(node) = table.get("only-capabilities") {
        list.only = Some(Box::new(list.edited(node, tables, &detect_gpus)?));
    }
    Ok(list)
}

/// Reads a section whose keys become parts of file names.
fn named<T>(tree: &Node, section: &str, read: impl Fn(&Node) -> Result<T>) -> Result<BTreeMap<String, T>> {
    let entry = |node: &Node| {
        let plain = node.key.chars().all(|c| c.is_alphanumeric() || "_-.+".contains(c));
        if !plain || node.key.is_empty() || node.key.starts_with(['.', '-']) {
            return Err(invalid!("`{}` cannot be a name in [{section}]", *node.key)
                .at(&node.key.origin, "")
                .help("use letters, digits, `_`, `-`, `.` and `+`, and start with a letter, a digit or `_`"));
        }
        Ok((node.key.value.clone(), read(node)?))
    };
    tree.section(section)?.into_iter().map(entry).collect()
}

impl Source {
    fn read(node: &Node) -> Result<Spanned<Self>> {
        if node.is_table() {
            return Ok(Spanned::new(Self::Path(node.keys("path")?.require("path")?.text()?.value), &node.origin));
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
        node.keys("version source path package static include link")?;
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
    fn read(node: &Node) -> Result<Self> {
        node.keys("path crate version git tag branch rev url sha256")?;
        let public = |address: Spanned<String>| match url::Url::parse(&address) {
            Ok(url) if url.password().is_some() || url.scheme().starts_with("http") && !url.username().is_empty() => {
                Err(invalid!("{}: this address holds a credential, which would reach the lock", address.origin)
                    .help("give it to git, or put it under [credentials] in your cudabuild configuration"))
            }
            _ => Ok(address),
        };
        if let Some(path) = node.string_at("path")? {
            node.keys("path")?;
            Ok(Self::Path(path))
        } else if let Some(address) = node.text_at("git")? {
            node.keys("git tag branch rev")?;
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
                .map_err(|error| invalid!("this is not an address: {error}").at(&address.origin, ""))?;
            Ok(Self::Url { url, sha256: node.keys("url sha256")?.value_at("sha256")? })
        } else if let Some(name) = node.text_at("crate")? {
            node.keys("crate version")?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                return Err(invalid!("`{}` is not a crate's name", *name).at(&name.origin, ""));
            }
            Ok(Self::Crate { name: name.value, version: node.value_at("version")?.unwrap_or_default() })
        } else {
            Err(invalid!("input `{}` has no location", *node.key)
                .at(&node.origin, "")
                .help("give it `path`, `crate`, `git` or `url`"))
        }
    }
}
