use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::secrets::masked;
use crate::base::tree::{Change, Node, Value};
use crate::base::{Result, list, ui, unique};
use crate::config::Config;
use crate::cuda::CapabilityList;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild show --overlay debug\n  cudabuild show targets.kernels")]
pub struct Show {
    /// Show only the keys with this prefix
    key: Option<String>,
}

const DEFAULTS: [(&str, &str); 5] = [
    ("cuda.version", "*"),
    ("cuda.runtime", "static"),
    ("cuda.source", "conda-forge"),
    ("host.gcc", "*"),
    ("host.glibc", "2.28"),
];

struct Line {
    key: String,
    value: toml::Value,
    /// The locations that set it.
    from: Vec<String>,
}

fn value(node: &Node) -> Result<toml::Value> {
    Ok(match &node.value {
        Value::Flag(flag) => (*flag).into(),
        Value::Text(text) | Value::Number(text) => masked(text).into(),
        Value::List(items) => items.iter().map(value).collect::<Result<Vec<_>>>()?.into(),
        Value::Edit { .. } => node.texts()?.into_iter().map(|text| masked(&text)).collect::<Vec<_>>().into(),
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
    let from = unique(firsts.chain([node]).map(|one| one.origin.to_string()));
    lines.push(Line { key: path.to_owned(), value: value(node)?, from });
    Ok(())
}

fn capabilities_at<'a>(config: &'a Config, key: &str) -> Option<&'a CapabilityList> {
    if key == "cuda.capabilities" {
        return Some(&config.capabilities);
    }
    let target = key.strip_prefix("targets.")?.strip_suffix(".capabilities")?;
    Some(&config.targets.get(target)?.capabilities)
}

impl Show {
    pub fn run(self, context: &Context) -> Result<()> {
        let config = context.project()?.configure(&context.selection())?;
        let mut lines = Vec::new();
        flatten(&config.tree, "", &mut lines)?;
        if !lines.iter().any(|line| line.key == "cuda.jetpack") {
            for (key, default) in DEFAULTS {
                if !lines.iter().any(|line| line.key.starts_with(key)) {
                    lines.push(Line { key: key.to_owned(), value: default.into(), from: strings!["default"] });
                }
            }
        }
        // An edit matches a capability in any spelling (`sm_86` removes `8.6`), so the expanded list is shown.
        let cuda = config.tables.cuda.keys().rfind(|cuda| config.cuda.allows(cuda)).or(config.cuda.bounds().next());
        for line in &mut lines {
            if let Some((capabilities, cuda)) = capabilities_at(&config, &line.key).zip(cuda) {
                let codes = capabilities.expand(&config.tables, cuda).codes;
                line.value = codes.iter().map(|code| code.to_string()).collect::<Vec<_>>().into();
            }
        }
        lines.retain(|line| line.key.starts_with(self.key.as_deref().unwrap_or_default()));
        lines.sort_by(|a, b| a.key.cmp(&b.key));
        if context.global.json {
            let entries = lines.into_iter().map(|line| (line.key, json!({ "value": line.value, "from": line.from })));
            return ui::json(&serde_json::Map::from_iter(entries));
        }
        let row = |line: &Line| strings![format!("{} = {}", line.key, line.value), format!("# {}", list(&line.from))];
        ui::out(ui::table(&lines.iter().map(row).collect::<Vec<_>>()));
        Ok(())
    }
}
