//! The manifest's `[wheel]` table.

use std::collections::BTreeMap;

use super::{Template, Values};
use crate::base::tree::{Node, Value};
use crate::base::{Result, Spanned, glob};

#[derive(Default)]
pub struct WheelConfig {
    allow_missing: Vec<(String, globset::GlobSet)>,
    config_settings: BTreeMap<String, Vec<Template>>,
}

/// A key with dots and no quotes is a nest of tables in TOML, and means the same here.
fn read_settings(table: &Node, start: &str, all: &mut BTreeMap<String, Vec<Template>>) -> Result<()> {
    for entry in table.entries()? {
        let key = format!("{start}{}", *entry.key);
        let texts = match entry.value {
            Value::Table(_) => {
                read_settings(entry, &format!("{key}."), all)?;
                continue;
            }
            Value::Flag(flag) => vec![Spanned::new(flag.to_string(), &entry.origin)],
            _ => entry.texts()?,
        };
        if all.insert(key.clone(), texts.iter().map(Template::parse).collect::<Result<_>>()?).is_some() {
            let error = invalid!("`{key}` is set twice").at(&entry.key.origin, "");
            return Err(error.help("spell it the same way in the manifest and in its overlays"));
        }
    }
    Ok(())
}

impl WheelConfig {
    pub(super) fn read(tree: &Node) -> Result<Self> {
        let Some(table) = tree.get("wheel") else { return Ok(Self::default()) };
        let mut allow_missing = Vec::new();
        for text in table.keys(&["allow-missing", "config-settings"])?.texts_at("allow-missing")? {
            let matcher = glob(&format!("**/{}", *text), &text.origin)?;
            allow_missing.push((text.value, matcher));
        }
        let mut config_settings = BTreeMap::new();
        if let Some(settings) = table.get("config-settings") {
            read_settings(settings, "", &mut config_settings)?;
        }
        Ok(Self { allow_missing, config_settings })
    }

    /// What a back end's hooks get. The keys that are `added` replace the manifest's, and one that repeats is a list.
    pub fn config_settings(&self, added: &[(String, Template)], values: &Values) -> serde_json::Value {
        let mut all = self.config_settings.clone();
        all.retain(|key, list| !list.is_empty() && !added.iter().any(|(other, _)| other == key));
        for (key, template) in added {
            all.entry(key.clone()).or_default().push(template.clone());
        }
        let value = |list: &[Template]| match list {
            [only] => only.fill(values).into(),
            _ => serde_json::Value::from_iter(list.iter().map(|one| one.fill(values))),
        };
        all.iter().map(|(key, list)| (key, value(list))).collect()
    }

    /// Whether the file at this path in a wheel may lack code for some of the project's GPUs.
    pub fn allows_missing(&self, path: &str) -> bool {
        self.allow_missing.iter().any(|(text, matcher)| path.contains(text) || matcher.is_match(path))
    }
}
