//! Reads the literal CUDA settings of a flake. It is parsed and never evaluated, so Nix is not needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rnix::SyntaxKind::{NODE_ATTRPATH_VALUE, NODE_LIST, NODE_STRING, TOKEN_IDENT, TOKEN_STRING_CONTENT};
use rnix::SyntaxNode;
use serde_json::Value as Json;
use toml::{Table, Value};

use crate::base::{Platform, Result, Text, list};
use crate::cuda::Tables;

/// nixpkgs' parts of the toolkit that every lock has.
const TOOLKIT: [&str; 5] = ["cuda_nvcc", "cuda_cudart", "cuda_cccl", "cuda_crt", "cuda_compat"];

#[derive(Default)]
pub struct Imported {
    /// Tables of the manifest, by name.
    pub sections: BTreeMap<&'static str, Table>,
    /// What could not be imported, each with its reason.
    pub left: Vec<String>,
}

fn plain_string(node: &SyntaxNode) -> Option<String> {
    let is_plain = node.kind() == NODE_STRING && node.children().next().is_none();
    let parts = node.children_with_tokens().filter(|part| part.kind() == TOKEN_STRING_CONTENT);
    is_plain.then(|| parts.map(|part| part.to_string()).collect())
}

/// `12_4` as `12.4`, if `name` is `start` and such a version.
fn version_after(name: &str, start: &str) -> Option<String> {
    let version = name.strip_prefix(start)?.replace('_', ".");
    version.split('.').all(|part| part.parse::<u32>().is_ok()).then_some(version)
}

impl Imported {
    pub fn read(flake: &Arc<Text>, lock: Option<&Arc<Text>>, tables: &Tables) -> Result<Self> {
        let parsed = rnix::Root::parse(&flake.body);
        if let Some(error) = parsed.errors().first() {
            let broken = parsed.syntax().descendants().find(|node| node.kind() == rnix::SyntaxKind::NODE_ERROR);
            let at = broken.map_or(flake.body.trim_end().len(), |node| node.text_range().start().into());
            return Err(invalid!("{} is not valid Nix: {error}", flake.name)
                .at(&flake.origin(at..at), "")
                .help("`nix flake check` says more"));
        }
        let mut imported = Self::default();
        for binding in parsed.syntax().descendants().filter(|node| node.kind() == NODE_ATTRPATH_VALUE) {
            imported.binding(flake, &binding);
        }
        let tokens = parsed.syntax().descendants_with_tokens().filter_map(|part| part.into_token());
        let (names, strings): (Vec<_>, Vec<_>) = tokens.partition(|token| token.kind() == TOKEN_IDENT);
        let names: BTreeSet<&str> = names.iter().map(|token| token.text()).collect();
        for name in &names {
            imported.name(name, tables);
        }
        let is_named =
            |platform: &&str| names.contains(platform) || strings.iter().any(|text| text.text() == *platform);
        let platforms: Vec<&str> = Platform::ALL.map(Platform::name).into_iter().filter(is_named).collect();
        if !platforms.is_empty() {
            imported.set("project", "platforms", platforms.into());
        }
        match lock {
            Some(lock) => imported.inputs(lock)?,
            None => imported.left.push("the inputs: there is no flake.lock".to_owned()),
        }
        Ok(imported)
    }

    fn set(&mut self, section: &'static str, key: &str, value: Value) {
        let table = self.sections.entry(section).or_default();
        match table.get(key) {
            Some(first) if *first == value || value.as_str() == Some("*") => {}
            Some(first) if first.as_str() != Some("*") => {
                self.left.push(format!("{section}.{key} = {value}: the flake also has {first}; put one in a variant"))
            }
            _ => drop(table.insert(key.to_owned(), value)),
        }
    }

    fn binding(&mut self, flake: &Arc<Text>, binding: &SyntaxNode) {
        let (Some(path), Some(value)) = (binding.first_child(), binding.last_child()) else { return };
        let name = path.last_child().map(|last| last.to_string()).unwrap_or_default();
        let (key, found) = match name.trim_matches('"') {
            "cudaCapabilities" => {
                let items = value.children().map(|item| plain_string(&item)).collect::<Option<Vec<_>>>();
                ("capabilities", if value.kind() == NODE_LIST { items.map(Value::from) } else { None })
            }
            "cudaForwardCompat" => ("forward-compat", value.to_string().parse::<bool>().ok().map(Value::from)),
            _ => return,
        };
        let at = binding.text_range().start().into();
        match found {
            Some(value) => self.set("cuda", key, value),
            None => self.left.push(format!("{name} at {}: only Nix can work out its value", flake.origin(at..at))),
        }
    }

    fn name(&mut self, name: &str, tables: &Tables) {
        let library = name.trim_start_matches("lib").trim_start_matches("cuda_").replace("_lt", "lt");
        if let Some(version) = version_after(name, "cudaPackages_").or_else(|| version_after(name, "cudatoolkit_")) {
            self.set("cuda", "version", version.into());
        } else if let Some(version) = version_after(name, "cudnn_") {
            self.set("libraries", "cudnn", version.into());
        } else if let Some(version) = version_after(name.trim_end_matches("Stdenv"), "gcc") {
            self.set("host", "gcc", version.into());
        } else if tables.libraries.contains_key(&library) {
            self.set("libraries", &library, "*".into());
        } else if name == "cudatoolkit" {
            self.left.push("cudatoolkit: it is every library; name those that you use under [libraries]".to_owned());
        } else if name.starts_with("cuda_") && !TOOLKIT.contains(&name) {
            self.left.push(format!("{name}: add {} under [tools] or [libraries]", name.replace('_', "-")));
        } else if ["mkDerivation", "mkShell", "overrideAttrs", "overrideScope"].contains(&name) {
            self.left.push(format!("{name}: its scripts, and its packages other than CUDA's, are Nix's own"));
        }
    }

    fn inputs(&mut self, lock: &Arc<Text>) -> Result<()> {
        let json: Json = serde_json::from_str(&lock.body).map_err(|error| {
            invalid!("{} is damaged", lock.name)
                .at(&lock.line(error.line()), error.to_string())
                .help("run `nix flake lock`")
        })?;
        let root = &json["nodes"][json["root"].as_str().unwrap_or("root")]["inputs"];
        for (name, key) in root.as_object().into_iter().flatten() {
            let node = &json["nodes"][key.as_str().unwrap_or_default()];
            let field = |name: &str| node["locked"][name].as_str().unwrap_or_default();
            let hosted = |usual: &str| {
                let host = if field("host").is_empty() { usual } else { field("host") };
                format!("https://{host}/{}/{}", field("owner").replace("%2F", "/"), field("repo"))
            };
            let at_revision = |address: String| vec![("git", address), ("rev", field("rev").to_owned())];
            let location = match field("type") {
                _ if node["flake"] != false => Err("it is a flake, and cudabuild.lock pins the packages".to_owned()),
                "github" => Ok(at_revision(hosted("github.com"))),
                "gitlab" => Ok(at_revision(hosted("gitlab.com"))),
                "sourcehut" => Ok(at_revision(hosted("git.sr.ht"))),
                "git" if !field("rev").is_empty() => Ok(at_revision(field("url").to_owned())),
                "tarball" | "file" => Ok(vec![("url", field("url").to_owned())]),
                "path" => Ok(vec![("path", field("path").to_owned())]),
                other => Err(format!("its kind, {other}, is none of {}", list(["git", "url", "path"]))),
            };
            match location {
                Ok(keys) => self.set("inputs", name, keys.into_iter().collect::<BTreeMap<_, _>>().into()),
                Err(why) => self.left.push(format!("the input {name}: {why}")),
            }
        }
        Ok(())
    }

    /// The sections as the start of a manifest.
    pub fn text(&self) -> String {
        let section = |name: &str| {
            let line = |(key, value): (&String, &Value)| {
                let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
                format!("{} = {value}\n", if is_bare { key.clone() } else { Value::from(key.as_str()).to_string() })
            };
            Some(format!("[{name}]\n{}", self.sections.get(name)?.iter().map(line).collect::<String>()))
        };
        ["project", "cuda", "host", "libraries", "inputs"]
            .into_iter()
            .filter_map(section)
            .collect::<Vec<_>>()
            .join("\n")
    }
}
