//! Compiler messages as the user should see them: with their own paths, and each once.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::base::{Error, guard, ui};
use crate::plan::Roots;

/// What the tools printed in the last build: by target, then by source.
pub type Logs = BTreeMap<String, BTreeMap<String, String>>;

pub struct Messages {
    /// From a folder in a step's root to the user's way of naming it.
    folders: Vec<(String, String)>,
    /// Why some of the user's folders could not be listed.
    unreadable: Vec<String>,
}

/// Splits a log where a new diagnostic starts. cicc and cudafe++ end each with an empty line.
fn diagnostics(log: &str) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    let mut is_complete = true;
    for line in log.lines() {
        let continues = line.is_empty()
            || line.starts_with(char::is_whitespace)
            || line.contains(": note")
            || line.starts_with("ptxas info");
        match all.last_mut() {
            Some(last) if continues || !is_complete => last.extend(["\n", line]),
            _ => all.push(line.to_owned()),
        }
        // Lines such as "In function ...:" lead up to the diagnostic that follows them.
        is_complete = continues && is_complete || !line.ends_with([':', ',']);
    }
    all.iter().map(|text| text.trim_end().to_owned()).filter(|text| !text.is_empty()).collect()
}

/// Joins the logs of one source's phases, which repeat one another for each architecture.
pub fn merge<'a>(logs: impl IntoIterator<Item = &'a str>) -> String {
    let mut seen = HashSet::new();
    logs.into_iter().flat_map(diagnostics).filter(|text| seen.insert(text.clone())).collect::<Vec<_>>().join("\n")
}

impl Messages {
    /// `here` is the folder that the user ran cudabuild in.
    pub fn new(roots: &Roots, store: &Path, here: &Path) -> Self {
        let folder = |(name, folder): (&String, &std::path::PathBuf)| {
            let inside = Roots::top(name);
            let shown = match folder.strip_prefix(here) {
                _ if folder.starts_with(store) => format!("{name}:"),
                Ok(rest) if rest.as_os_str().is_empty() => String::new(),
                rest => format!("{}/", rest.unwrap_or(folder).display()),
            };
            (inside + "/", shown)
        };
        let unreadable = guard(&roots.workspace.unreadable).values().cloned().collect();
        Self { folders: roots.folders.iter().map(folder).collect(), unreadable }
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
        diagnostics(&self.localize(log)).iter().for_each(|text| ui::once(&ui::clipped(text)));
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
            let on_machine = Path::new("/usr/include").join(header).exists();
            error = error.help(format!(
                "a build sees only the locked packages and the declared folders{}",
                if on_machine {
                    format!(", not this machine's {}", Path::new("/usr/include").join(header).display())
                } else {
                    String::new()
                }
            ));
            error = error.help("for a library, declare it under [libraries], as in png = { package = \"libpng\", link = [\"png\"] }, and name it in the target's `deps`");
            error = error.help("for a header of your own, add its folder to the target's `include`");
            error = self.unreadable.iter().fold(error, |error, why| error.help(format!("it may lie here: {why}")));
        } else if output.contains("cannot find -l") {
            error = error.help(
                "declare the library under [libraries] and name it in `deps`, or declare its file in `link-inputs`",
            );
        }
        error.with_output(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_diagnostic_is_kept_once_with_its_context() {
        let gcc = "a.cu: In function 'f':\na.cu:1:2: warning: one\n    1 | x\n      | ^\n";
        let edg = "a.cu(3): warning #177-D: two\n    int y;\n        ^\n\n";
        assert_eq!(merge([&*format!("{gcc}{edg}"), edg, gcc]), format!("{gcc}{}", edg.trim_end()));
    }
}
