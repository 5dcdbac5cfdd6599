//! Finds the manifest and its overlays, and merges them in order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Config;
use crate::base::tree::{Node, Value};
use crate::base::{Origin, Result, Spanned, Text, Version, VersionReq};

pub const MANIFEST: &str = "cudabuild.toml";

macro_rules! overlays {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../overlays/", $name, ".toml")))),*] };
}

fn built_in_overlays() -> &'static [(&'static str, &'static str)] {
    overlays!(
        "ada" "ampere" "blackwell" "cuda12" "cuda13" "cudnn8" "cudnn9" "datacenter" "debug"
        "fast-math" "geforce" "hopper" "jetson-orin" "jetson-thor" "native" "no-ptx" "profile" "quick"
    )
}

/// The keys that say where an input or a library comes from. An entry with one replaces the old entry whole.
const LOCATIONS: [&str; 6] = ["path", "crate", "git", "url", "package", "source"];

const OF_ENTRIES: [&str; 3] = ["inputs", "libraries", "tasks"];
/// By section, the key that a bare value is short for: `cudnn = "9"` must merge as `{ version = "9" }` does.
const SHORTHANDS: [(&str, &str); 2] = [("libraries", "version"), ("tasks", "run")];

/// What the command line adds to the manifest.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub variant: Option<String>,
    pub overlays: Vec<String>,
    pub sets: Vec<String>,
    pub capabilities: Option<String>,
    pub forward_compat: Option<bool>,
    /// Names of inputs, each with the absolute path that replaces it.
    pub input_overrides: Vec<(String, String)>,
}

impl Selection {
    /// Whether it adds nothing to the manifest or to one of its variants.
    pub fn is_plain(&self) -> bool {
        let has_no_layer = self.overlays.is_empty() && self.sets.is_empty() && self.input_overrides.is_empty();
        has_no_layer && self.capabilities.is_none() && self.forward_compat.is_none()
    }

    /// The name of this selection's resolution in the lock.
    pub fn name(&self) -> String {
        let stem = |overlay: &String| {
            overlay.rsplit(std::path::is_separator).next().unwrap_or_default().trim_end_matches(".toml").to_owned()
        };
        let parts: Vec<String> = self.variant.iter().cloned().chain(self.overlays.iter().map(stem)).collect();
        if parts.is_empty() { "default".to_owned() } else { parts.join("+") }
    }
}

#[derive(Debug)]
pub struct Project {
    pub root: PathBuf,
    manifest: Node,
}

impl Project {
    /// The nearest manifest at or above the working directory.
    pub fn find() -> Result<Option<Self>> {
        let here = std::env::current_dir()?;
        let root = here.ancestors().find(|folder| folder.join(MANIFEST).is_file());
        root.map(|root| Self::open(root, MANIFEST)).transpose()
    }

    pub fn open(root: &Path, shown_as: &str) -> Result<Self> {
        let manifest = Node::parse(&Text::read(&root.join(MANIFEST), shown_as)?)?;
        check_own_version(&manifest)?;
        Ok(Self { root: root.to_owned(), manifest })
    }

    /// The overlays that are always applied.
    pub(super) fn standing_overlays(&self) -> Result<Vec<Spanned<String>>> {
        self.manifest.get("project").map_or(Ok(Vec::new()), |project| project.texts_at("overlays"))
    }

    /// An empty project, for the commands that also work outside one.
    pub fn empty() -> Result<Self> {
        Ok(Self { root: std::env::current_dir()?, manifest: Node::default() })
    }

    pub fn overlay_names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.root.join("overlays")).into_iter().flatten().flatten();
        let name = |entry: std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned());
        let mut names: Vec<String> = entries.filter_map(name).filter(|name| !name.starts_with('.')).collect();
        names.sort();
        names
    }

    pub fn only_sets_cudnn(&self, overlay: &str) -> bool {
        let only = |node: &Node, key: &str| node.keys(&[key]).ok()?.get(key).cloned();
        let overlay = self.overlay(&Spanned::by_default(overlay.to_owned()), Path::new(".")).ok();
        overlay.and_then(|overlay| only(&only(&overlay, "libraries")?, "cudnn")).is_some()
    }

    /// Whether a variant uses this overlay.
    pub fn stacks(&self, overlay: &str) -> bool {
        let names = |variant: &Node| variant.get("overlays").unwrap_or(variant).texts().unwrap_or_default();
        self.manifest.section("variants").unwrap_or_default().into_iter().flat_map(names).any(|name| *name == overlay)
    }

    /// `base` is the directory that a path is relative to.
    fn overlay(&self, name: &Spanned<String>, base: &Path) -> Result<Node> {
        let own = format!("overlays/{}.toml", name.value);
        let text = if name.ends_with(".toml") {
            Text::read(&base.join(&name.value), name).map_err(|error| error.at(&name.origin, ""))?
        } else if self.root.join(&own).exists() {
            Text::read(&self.root.join(&own), &own)?
        } else if let Some((_, body)) = built_in_overlays().iter().find(|(known, _)| *known == name.value) {
            Text::new(format!("built-in {own}"), *body)
        } else {
            let names = self.overlay_names();
            let known = names.iter().map(String::as_str).chain(built_in_overlays().iter().map(|(name, _)| *name));
            return Err(invalid!("there is no overlay `{}`", name.value).at(&name.origin, "").suggest(name, known));
        };
        let overlay = Node::parse(&text)?;
        if let Some(nested) =
            overlay.get("project").and_then(|project| project.get("overlays")).or(overlay.get("variants"))
        {
            let error = invalid!("an overlay cannot set `{}`", *nested.key).at(&nested.key.origin, "");
            return Err(error.help("stack overlays with a variant in the manifest"));
        }
        Ok(overlay)
    }

    fn layers(&self, selection: &Selection) -> Result<Vec<Node>> {
        let mut layers = vec![self.manifest.clone()];
        let mut names = self.standing_overlays()?;
        let mut platforms = None;
        if let Some(name) = &selection.variant {
            let variants = self.manifest.section("variants")?;
            let Some(variant) = variants.iter().find(|variant| *variant.key == *name) else {
                return Err(
                    invalid!("there is no variant `{name}`").suggest(name, variants.iter().map(|one| one.key.as_str()))
                );
            };
            if variant.is_table() {
                names.extend(variant.keys(&["overlays", "platforms"])?.texts_at("overlays")?);
                platforms = variant.get("platforms");
            } else {
                names.extend(variant.texts()?);
            }
        }
        for name in &names {
            layers.push(self.overlay(name, &self.root)?);
        }
        if let Some(list) = platforms {
            layers.push(Node::at_path(&["project", "platforms"], list.value.clone(), &list.origin));
        }
        for name in &selection.overlays {
            layers.push(self.overlay(&Spanned::by_default(name.clone()), Path::new("."))?);
        }
        for assignment in &selection.sets {
            layers.push(parse_assignment(assignment)?);
        }
        if let Some(list) = &selection.capabilities {
            let origin = Origin::argument("--capabilities", list);
            layers.push(Node::at_path(&["cuda", "capabilities"], Value::Text(list.clone()), &origin));
        }
        if let Some(on) = selection.forward_compat {
            let origin = Origin::argument("--forward-compat", &on.to_string());
            layers.push(Node::at_path(&["cuda", "forward-compat"], Value::Flag(on), &origin));
        }
        Ok(layers)
    }

    pub fn configure(&self, selection: &Selection) -> Result<Config> {
        let layers = self.layers(selection)?;
        layers.iter().try_for_each(check_own_version)?;
        let mut tree = Node::default();
        let mut targets = BTreeMap::new();
        for layer in &layers {
            layer.keys(&[
                "project",
                "cuda",
                "host",
                "libraries",
                "tools",
                "inputs",
                "targets",
                "variants",
                "tables",
                "caches",
                "wheel",
                "env",
                "tasks",
            ])?;
            for section in OF_ENTRIES {
                merge_entries(&mut tree, layer, section)?;
            }
            let mut rest = layer.clone();
            if let Some(table) = rest.table_mut() {
                table.retain(|section, _| !OF_ENTRIES.contains(&section.as_str()));
            }
            tree.merge(&rest);
            for target in layer.section("targets")?.into_iter().filter(|one| *one.key != "*" && !one.key.contains(':'))
            {
                targets
                    .entry(target.key.value.clone())
                    .or_insert_with(|| Node { key: target.key.clone(), ..Node::default() });
            }
        }
        for target in targets.values_mut() {
            overlay_target(target, &layers, &[])?;
        }
        if let Some(table) = tree.table_mut().and_then(|table| table.get_mut("targets")) {
            table.value = Value::Table(targets);
        }
        let mut config = Config::read(&self.root, tree, layers)?;
        config.override_inputs(&selection.input_overrides);
        Ok(config)
    }
}

/// Comes before any other key is looked at, as a later cudabuild may know more of them.
fn check_own_version(layer: &Node) -> Result<()> {
    let Some(project) = layer.get("project") else { return Ok(()) };
    let own = env!("CARGO_PKG_VERSION");
    match project.set_at::<VersionReq>("requires-cudabuild")? {
        Some(wanted) if !wanted.allows(&Version::leading(own)) => {
            Err(invalid!("the project needs cudabuild {}, and this is {own}", *wanted)
                .at(&wanted.origin, "")
                .help("install a version of cudabuild in that range"))
        }
        _ => Ok(()),
    }
}

/// Applies each layer's `"*"`, and then its entry for this target, by its own name or by one of `other_names`.
pub(super) fn overlay_target(target: &mut Node, layers: &[Node], other_names: &[&str]) -> Result<()> {
    let name = target.key.value.clone();
    for all in layers.iter().filter_map(|layer| layer.get("targets")) {
        for entry in ["*", &name].iter().chain(other_names).filter_map(|name| all.get(name)) {
            target.merge(entry.keys(super::target::KEYS)?);
        }
    }
    Ok(())
}

fn merge_entries(tree: &mut Node, layer: &Node, section: &str) -> Result<()> {
    for entry in layer.section(section)? {
        let old = tree.table_mut().and_then(|table| table.get_mut(section)).and_then(Node::table_mut);
        if let Some(old) = old
            && LOCATIONS.iter().any(|key| entry.get(key).is_some())
        {
            old.remove(&*entry.key);
        }
        let mut entry = entry.clone();
        if let Some((_, key)) = SHORTHANDS.iter().find(|(name, _)| *name == section && !entry.is_table()) {
            entry = Node { key: entry.key.clone(), ..Node::at_path(&[key], entry.value, &entry.origin) };
        }
        let origin = entry.origin.clone();
        tree.merge(&Node::at_path(&[section], Value::Table([(entry.key.value.clone(), entry)].into()), &origin));
    }
    Ok(())
}

/// `KEY=TOML`. The shell strips quotes, so a value that is not TOML is taken as a string.
fn parse_assignment(assignment: &str) -> Result<Node> {
    let Some((key, value)) = assignment.split_once('=') else {
        return Err(
            invalid!("--set {assignment} has no value").help("write --set KEY=VALUE, as in --set cuda.version=12.9")
        );
    };
    let key = key.trim().split('.').map(|part| if part == "*" { "\"*\"" } else { part }).collect::<Vec<_>>().join(".");
    Node::parse(&Text::new("--set", format!("{key}={value}"))).or_else(|error| {
        if value.trim_start().starts_with(['[', '{', '"', '\'']) {
            return Err(error);
        }
        Node::parse(&Text::new("--set", format!("{key}={}", toml::Value::from(value))))
    })
}

#[cfg(test)]
mod tests;
