use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::tree::{Change, Node, Value};
use crate::base::{Result, list, ui, unique};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild show --overlay debug\n  cudabuild show targets.kernels")]
pub struct Show {
    /// Show only the keys that start with this
    key: Option<String>,
}

const DEFAULTS: [(&str, &str); 5] = [
    ("cuda.version", "*"),
    ("cuda.runtime", "static"),
    ("cuda.source", "conda-forge"),
    ("host.gcc", "*"),
    ("host.glibc", "2.28"),
];

/// A key, its value, and the places that set it.
type Line = (String, toml::Value, Vec<String>);

fn value(node: &Node) -> Result<toml::Value> {
    Ok(match &node.value {
        Value::Flag(flag) => (*flag).into(),
        Value::Text(text) | Value::Number(text) => text.as_str().into(),
        Value::List(items) => items.iter().map(value).collect::<Result<Vec<_>>>()?.into(),
        Value::Edit { .. } => node.texts()?.into_iter().map(|text| text.value).collect::<Vec<_>>().into(),
        Value::Table(table) => {
            toml::Value::Table(table.iter().map(|(key, node)| Ok((key.clone(), value(node)?))).collect::<Result<_>>()?)
        }
    })
}

fn flatten(node: &Node, path: &str, lines: &mut Vec<Line>) -> Result<()> {
    if node.is_table() {
        for entry in node.entries()? {
            let is_bare = entry.key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            let key = if is_bare { entry.key.value.clone() } else { toml::Value::from(entry.key.as_str()).to_string() };
            flatten(entry, &if path.is_empty() { key } else { format!("{path}.{key}") }, lines)?;
        }
        return Ok(());
    }
    let changes = if matches!(node.value, Value::Edit { .. }) { node.changes()? } else { Vec::new() };
    let firsts = changes.into_iter().filter_map(|change| match change {
        Change::Replace(items) => items.first().copied(),
        Change::Add(items) | Change::Remove(items) => items.first(),
    });
    lines.push((path.to_owned(), value(node)?, unique(firsts.chain([node]).map(|one| one.origin.to_string()))));
    Ok(())
}

impl Show {
    pub fn run(self, context: &Context) -> Result<()> {
        let config = context.project()?.configure(&context.selection())?;
        let mut lines = Vec::new();
        flatten(&config.tree, "", &mut lines)?;
        let has_jetpack = lines.iter().any(|(key, ..)| key == "cuda.jetpack");
        for (key, default) in DEFAULTS.into_iter().filter(|_| !has_jetpack) {
            if !lines.iter().any(|(known, ..)| known.starts_with(key)) {
                lines.push((key.to_owned(), default.into(), strings!["default"]));
            }
        }
        // Capabilities are edited by meaning and not by spelling, so their text alone could mislead.
        let cuda = config.tables.cuda.keys().rfind(|cuda| config.cuda.allows(cuda)).or(config.cuda.bounds().next());
        for (key, shown, _) in &mut lines {
            let target =
                key.strip_prefix("targets.").and_then(|rest| config.targets.get(rest.strip_suffix(".capabilities")?));
            let edited = target
                .map(|target| &target.capabilities)
                .or((key == "cuda.capabilities").then_some(&config.capabilities));
            if let Some((edited, cuda)) = edited.zip(cuda) {
                *shown = edited
                    .expand(&config.tables, cuda)
                    .codes
                    .iter()
                    .map(|code| code.to_string())
                    .collect::<Vec<_>>()
                    .into();
            }
        }
        lines.retain(|(key, ..)| key.starts_with(self.key.as_deref().unwrap_or_default()));
        lines.sort_by(|a, b| a.0.cmp(&b.0));
        if context.global.json {
            let entries = lines.into_iter().map(|(key, value, from)| (key, json!({ "value": value, "from": from })));
            return ui::json(&serde_json::Map::from_iter(entries));
        }
        ui::out(ui::table(
            &lines
                .iter()
                .map(|(key, value, from)| strings![format!("{key} = {value}"), format!("# {}", list(from))])
                .collect::<Vec<_>>(),
        ));
        Ok(())
    }
}
