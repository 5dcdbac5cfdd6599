use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::{Result, files, list_some, os, ui};
use crate::config::{MANIFEST, Project, TORCH};
use crate::cuda::Tables;
use crate::init::{Guess, guess, ignore_results, quoted};

const STARTER: &str = include_str!("../../examples/saxpy/main.cu");

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild init --capabilities 8.6\n  cudabuild init --targets")]
pub struct Init {
    /// Write targets for the sources, even if CMake, Meson, setup.py or Cargo builds them
    #[arg(long)]
    targets: bool,
}

/// The working directory, unless it has a manifest.
pub fn new_project() -> Result<PathBuf> {
    let root = std::env::current_dir()?;
    if root.join(MANIFEST).symlink_metadata().is_ok() {
        return Err(invalid!("{MANIFEST} already exists").help("edit it, or remove it to start again"));
    }
    Ok(root)
}

/// Names the sources that a guess leaves out.
pub fn show_unused(found: &Guess) {
    if !found.unused.is_empty() {
        let warning = failed!(
            "no program seems to use {}",
            list_some(&found.unused, if ui::verbose() { usize::MAX } else { 10 })
        );
        ui::warn(warning.help("if one does, add the file to that target's `sources`"));
    }
}

impl Init {
    pub fn run(self, context: &Context) -> Result<()> {
        let (root, store) = (new_project()?, &context.fetcher()?.store);
        let tables = Project::empty()?.configure(&context.selection())?.tables;
        let mut found = guess(store, &tables, &root, self.targets)?;
        if found.next.is_empty() {
            files::create(&root.join("main.cu"), STARTER.as_bytes())?;
            ui::status("Wrote", "main.cu");
            found = guess(store, &tables, &root, true)?;
        } else {
            ui::status("Found", &found.found);
        }
        files::create(&root.join(MANIFEST), (settings(context, &tables, &found) + &found.targets).as_bytes())?;
        ui::status("Wrote", MANIFEST);
        match ignore_results(&root) {
            Ok(true) => ui::status("Added", "the result directories to .gitignore"),
            Ok(false) => {}
            Err(error) => ui::warn(error.context("cannot add /result/ and /result-*/ to .gitignore")),
        }
        show_unused(&found);
        for (at, command) in found.next.iter().enumerate() {
            let place = if os::IS_WINDOWS && !command.starts_with("cudabuild develop") { " (in WSL2)" } else { "" };
            ui::status(if at == 0 { "Next" } else { "Then" }, format!("{command}{place}"));
        }
        if context.global.json {
            ui::json(
                &serde_json::json!({ "manifest": root.join(MANIFEST), "next": found.next, "unused": found.unused }),
            )?;
        }
        Ok(())
    }
}

fn settings(context: &Context, tables: &Tables, found: &Guess) -> String {
    let mut text = format!("[project]\nname = \"{}\"\n\n[cuda]\n", found.name);
    // torch's wheel decides its CUDA.
    if let Some(installed) = crate::inspect::Machine::toolkits().first().filter(|_| !found.libraries.contains(TORCH)) {
        // conda-forge, the default source, starts at CUDA 12.
        let off = if installed.version.major() < 12 { "# " } else { "" };
        // An older release runs on this machine's driver too.
        let (why, sign) = match tables.is_sound("cuda", &installed.version) {
            true => ("The version that was installed here.", ""),
            false => ("The version that was installed here has a known bug, so an older one may serve.", "<="),
        };
        text += &format!(
            "# {why}\n# Without this line, the newest that fits and has no known bug is locked.\n{off}version = \"{sign}{}\"\n",
            installed.version.first(2)
        );
    }
    text += &match &context.global.capabilities {
        Some(list) => {
            format!("capabilities = {}\n", quoted(list.split([',', ';', ' ']).filter(|word| !word.is_empty())))
        }
        None => {
            "# List your GPUs' compute capabilities to build much faster; the default is every current GPU.\n# capabilities = [\"8.6\"]\n"
                .to_owned()
        }
    };
    let tools = found.tools.iter().map(|(name, range)| format!("{name} = \"{range}\"")).collect();
    for (section, lines) in [("libraries", found.entries()), ("tools", tools)] {
        if !lines.is_empty() {
            text += &format!("\n[{section}]\n{}\n", lines.join("\n"));
        }
    }
    text
}
