//! Reads the merged TOML tree into a `Config`.

use std::collections::BTreeMap;
use std::path::Path;

use super::gpus::read_capabilities;
use super::tasks::{Task, Tasks};
use super::{Config, Input, Library, Source, Target, jetpack, parse_date};
use crate::base::tree::Node;
use crate::base::{Result, Spanned, unique};
use crate::cuda::{CapabilityList, Tables};

impl Config {
    pub(super) fn read(root: &Path, tree: Node, layers: Vec<Node>) -> Result<Self> {
        let empty = Node::default();
        let section = |name: &str, keys: &[&str]| tree.get(name).unwrap_or(&empty).keys(keys);
        let project = section("project", &["name", "platforms", "overlays", "exclude-newer", "requires-cudabuild"])?;
        let cuda = section(
            "cuda",
            &[
                "version",
                "capabilities",
                "forward-compat",
                "driver",
                "compress",
                "runtime",
                "source",
                "jetpack",
                "share-ptx",
                "reuse-device-code",
                "trim-headers",
                "tile",
                "narrow",
            ],
        )?;
        let host = section("host", &["gcc", "glibc"])?;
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
        let has_system_gcc = host.string_at("gcc")?.is_some_and(|gcc| gcc == "system");
        let mut config = Self {
            root: root.to_owned(),
            exclude_newer: project.text_at("exclude-newer")?.map(date).transpose()?,
            imports: Default::default(),
            input_ranges: Vec::new(),
            backend: None,
            wheel: super::wheel::WheelConfig::read(&tree)?,
            share_ptx: cuda.flag_at("share-ptx")?.unwrap_or(false),
            trim_headers: cuda.flag_at("trim-headers")?.unwrap_or(true),
            reuse_device_code: cuda.flag_at("reuse-device-code")?.unwrap_or(true),
            tile: cuda.flag_at("tile")?,
            caches: super::CacheConfig::read_all(&tree, root, false)?,
            name: project.string_at("name")?.unwrap_or_default(),
            platforms: unique(project.values_at("platforms")?),
            cuda: cuda.set_at("version")?.unwrap_or_default(),
            driver: cuda.set_at("driver")?,
            compress: cuda.set_at("compress")?,
            gcc: if has_system_gcc { Spanned::default() } else { host.set_at("gcc")?.unwrap_or_default() },
            has_system_gcc,
            narrow: cuda.flag_at("narrow")?.unwrap_or(false),
            env: super::env::read(&tree)?,
            tasks: Tasks::new(named(&tree, "tasks", Task::read)?)?,
            glibc: host.set_at("glibc")?.unwrap_or(Spanned::by_default("2.28".parse()?)),
            libraries: named(&tree, "libraries", |node| Library::read(node, &source, &tables))?,
            tools: named(&tree, "tools", |node| node.text()?.parse())?,
            inputs: named(&tree, "inputs", Input::read)?,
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
        config.follow_torch();
        config.check_follows()?;
        Ok(config)
    }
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
