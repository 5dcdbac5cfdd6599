//! Compiler messages as the user should see them: with their own paths, and each once.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::base::{Error, ui};
use crate::compile::diagnostics;
use crate::config::Config;
use crate::inputs::Walker;
use crate::plan::Roots;

/// What the tools printed in the last build: by target, then by source.
pub type Logs = BTreeMap<String, BTreeMap<String, String>>;

pub struct Messages {
    /// From a directory in a step's root to the user's way of naming it.
    folders: Vec<(String, String)>,
    walker: Arc<Walker>,
}

impl Messages {
    /// `here` is the directory that the user ran cudabuild in.
    pub fn new(config: &Config, roots: &Roots, store: &Path, here: &Path) -> Self {
        let mut folders = Vec::new();
        for (name, place) in &roots.places {
            let shown = match place.on_disk.strip_prefix(here) {
                _ if place.on_disk.starts_with(store) => format!("{name}:"),
                Ok(rest) if rest.as_os_str().is_empty() => String::new(),
                rest => format!("{}/", rest.unwrap_or(&place.on_disk).display()),
            };
            folders.push((format!("{}/", place.path), shown));
        }
        for command in config.targets.values().filter(|target| target.command.is_some()) {
            folders.push((Roots::top(&command.name) + "/", format!("{}:", command.name)));
        }
        Self { folders, walker: roots.walker.clone() }
    }

    pub fn localize(&self, text: &str) -> String {
        let words = text.replace("/proc/self/cwd/", "");
        let word = |word: &str| {
            let found =
                self.folders.iter().find_map(|(inside, shown)| Some(format!("{shown}{}", word.strip_prefix(inside)?)));
            found.unwrap_or_else(|| word.to_owned())
        };
        words.split_inclusive(|c: char| c.is_whitespace() || "\"'`(".contains(c)).map(word).collect()
    }

    pub fn show(&self, log: &str) {
        for text in diagnostics(&self.localize(log)) {
            ui::once(&ui::clipped(&text));
        }
    }

    /// A failed step's error, with advice where the sandbox is the likely cause.
    pub fn explain(&self, error: Error, subject: &str) -> Error {
        if error.kind() != crate::base::Kind::Failed {
            return error;
        }
        let output = self.localize(error.output());
        let missing = output.lines().find_map(|line| {
            let (_, rest) = line.split_once("fatal error: ")?;
            rest.strip_suffix(": No such file or directory").or(rest.strip_suffix(": Permission denied"))
        });
        let mut error = error.context(self.localize(subject));
        if let Some(header) = missing {
            let system = Path::new("/usr/include").join(header);
            let hidden =
                if system.exists() { format!(", not this machine's {}", system.display()) } else { String::new() };
            error = error.help(format!("a build sees only the locked packages, the project and its inputs{hidden}"));
            error = error.help("for a library, declare it under [libraries], as in png = { package = \"libpng\", link = [\"png\"] }, and name it in the target's `deps`");
            error = error.help("for a header of your own, add its directory to the target's `include`");
            error = self
                .walker
                .workspace
                .unreadable()
                .iter()
                .fold(error, |error, why| error.help(format!("it may lie here: {why}")));
        } else if output.contains("cannot find -l") {
            error = error.help(
                "declare the library under [libraries] and name it in `deps`, or declare its file in `link-inputs`",
            );
        }
        error.with_output(output)
    }
}
