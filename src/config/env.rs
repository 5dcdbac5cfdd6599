//! The manifest's `[env]`.

use std::collections::BTreeMap;

use super::template::Template;
use crate::base::Result;
use crate::base::tree::{Node, Value};

/// A shell or the loader runs what they name, though the user asked for no task.
const HOOKS: [&str; 12] = [
    "BASH_ENV",
    "ENV",
    "LD_AUDIT",
    "LD_PRELOAD",
    "PROMPT",
    "PROMPT_COMMAND",
    "PS0",
    "PS1",
    "PS2",
    "PS4",
    "SHELL",
    "ZDOTDIR",
];

/// `false` takes a variable out again, as an overlay may want to.
pub(super) fn read(tree: &Node) -> Result<BTreeMap<String, Template>> {
    let mut all = BTreeMap::new();
    for entry in tree.section("env")?.into_iter().filter(|entry| !matches!(entry.value, Value::Flag(false))) {
        let (name, refusal) = (&entry.key, |why: &str| invalid!("`{}` {why}", *entry.key).at(&entry.key.origin, ""));
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(
                refusal("is not a variable's name").help("use letters, digits and `_`, and start with no digit")
            );
        } else if HOOKS.contains(&name.as_str()) {
            return Err(refusal("would run code in every shell").help("set it in the task that needs it"));
        } else if name.starts_with("CUDABUILD") {
            return Err(refusal("is not the project's to set").help("set it in your shell or your own configuration"));
        }
        all.insert(name.value.clone(), Template::parse(&entry.text()?)?);
    }
    Ok(all)
}
