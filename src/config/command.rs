//! The keys of a `command` target.

use std::collections::BTreeMap;

use crate::base::tree::{Node, Value};
use crate::base::{Result, Spanned};

#[derive(Clone, Debug)]
pub struct Command {
    pub argv: Vec<String>,
    pub tools: Vec<Spanned<String>>,
    pub env: BTreeMap<String, String>,
    /// Globs under `$OUT`.
    pub outputs: Vec<Spanned<String>>,
}

fn plain(text: Spanned<String>) -> Result<String> {
    if text.contains('\0') { Err(invalid!("a command cannot take a NUL").at(&text.origin, "")) } else { Ok(text.value) }
}

impl Command {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let help = "write run = [\"python\", \"gen.py\"], or a shell script as one string";
        let run = node.require("run").map_err(|error| error.help(help))?;
        let mut argv: Vec<String> = run.texts()?.into_iter().map(plain).collect::<Result<_>>()?;
        if argv.first().is_none_or(String::is_empty) {
            return Err(invalid!("`run` names no program").at(&run.origin, "").help(help));
        }
        if matches!(run.value, Value::Text(_)) {
            argv.splice(..0, strings!["/bin/sh", "-ec"]);
        }
        let mut env = BTreeMap::new();
        for entry in node.section("env")? {
            if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
                return Err(invalid!("`{}` is not a variable's name", *entry.key).at(&entry.key.origin, ""));
            }
            env.insert(entry.key.value.clone(), plain(entry.text()?)?);
        }
        let outputs = node.texts_at("outputs")?;
        for pattern in &outputs {
            crate::base::glob(pattern, &pattern.origin)?;
        }
        Ok(Self { argv, tools: node.texts_at("tools")?, env, outputs })
    }
}
