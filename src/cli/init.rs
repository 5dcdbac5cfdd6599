use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::{Result, Version, files, list_some, os, ui};
use crate::config::{MANIFEST, Project, TORCH};
use crate::cuda::Tables;
use crate::init::{Guess, guess, ignore_results, quoted};

const STARTER: &str = include_str!("../../examples/saxpy/main.cu");

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild init --capabilities 8.6\n  cudabuild init --targets")]
pub struct Init {
    /// Write targets for the sources, even if CMake, make, Meson, setup.py or Cargo builds them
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
        let config = Project::empty()?.configure(&context.selection())?;
        let (tables, is_for_one_gpu) = (&config.tables, config.unlocked_arches().codes.len() == 1);
        let mut found = guess(store, tables, &root, self.targets, is_for_one_gpu)?;
        if found.next.is_empty() {
            files::create(&root.join("main.cu"), STARTER.as_bytes())?;
            ui::status("Wrote", "main.cu");
            found = guess(store, tables, &root, true, is_for_one_gpu)?;
        } else {
            ui::status("Found", &found.found);
        }
        files::create(&root.join(MANIFEST), (settings(context, tables, &found) + &found.targets).as_bytes())?;
        ui::status("Wrote", MANIFEST);
        match ignore_results(&root) {
            Ok(true) => ui::status("Added", "the result directories to .gitignore"),
            Ok(false) => {}
            Err(error) => ui::warn(error.context("cannot add /result/ and /result-*/ to .gitignore")),
        }
        show_unused(&found);
        // Tasks need a Unix shell, but their commands run on Windows too.
        if os::IS_WINDOWS && !found.tasks.is_empty() && !found.tasks.iter().any(|(_, run)| run.contains('{')) {
            let commands = found.tasks.iter().filter(|(name, _)| *name != "make");
            found.next.pop();
            found.next.extend(commands.map(|(_, run)| format!("cudabuild develop -- {run}")));
        }
        for (at, command) in found.next.iter().enumerate() {
            let place = if os::IS_WINDOWS && !command.starts_with("cudabuild develop") && !command.starts_with("git") {
                " (in WSL2)"
            } else {
                ""
            };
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

/// The lines for `cuda.version`.
fn version(tables: &Tables, found: &Guess) -> String {
    let is_allowed = |installed: &Version| found.cuda.as_ref().is_none_or(|(range, _)| range.allows(installed));
    let mut text = String::new();
    // torch's wheel decides its CUDA.
    if found.libraries.contains(TORCH) {
        return text;
    }
    if let Some(installed) = crate::inspect::Machine::toolkits().first().filter(|one| is_allowed(&one.version)) {
        // conda-forge, the default source, starts at CUDA 12.
        let off = if installed.version.major() < 12 { "# " } else { "" };
        // An older release runs on this machine's driver too.
        let (why, sign) = match tables.is_sound("cuda", &installed.version) {
            true => ("The version that was installed here.", ""),
            false => ("The version that was installed here has a known bug, so an older one may serve.", "<="),
        };
        let stated =
            found.cuda.as_ref().filter(|_| !sign.is_empty()).map(|(range, _)| format!("{range},")).unwrap_or_default();
        text += &format!(
            "# {why}\n# Without this line, the newest that fits and has no known bug is locked.\n{off}version = \"{stated}{sign}{}\"\n",
            installed.version.first(2)
        );
    } else if let Some((range, file)) = &found.cuda {
        text += &format!("# {} asks for this.\nversion = \"{range}\"\n", file.escape_debug());
    }
    text
}

fn settings(context: &Context, tables: &Tables, found: &Guess) -> String {
    let mut text = format!("[project]\nname = \"{}\"\n\n[cuda]\n{}", found.name, version(tables, found));
    text += &match &context.global.capabilities {
        Some(list) => {
            format!("capabilities = {}\n", quoted(list.split([',', ';', ' ']).filter(|word| !word.is_empty())))
        }
        None => {
            "# List your GPUs' compute capabilities to build much faster; the default is every current GPU.\n# capabilities = [\"8.6\"]\n"
                .to_owned()
        }
    };
    text += "# Drops the architectures that a build system asks for and these GPUs would not load.\nnarrow = true\n";
    let sections = [
        ("libraries", found.entries()),
        ("tools", found.tools.iter().map(|(name, range)| format!("{name} = \"{range}\"")).collect()),
        ("env", found.env.iter().map(|(name, value)| format!("{name} = \"{value}\"")).collect()),
        ("tasks", found.task_entries()),
        (
            "wheel.config-settings",
            found.config_settings.iter().map(|(key, value)| format!("\"{key}\" = \"{value}\"")).collect(),
        ),
    ];
    for (section, lines) in sections {
        if !lines.is_empty() {
            text += &format!("\n[{section}]\n{}\n", lines.join("\n"));
        }
    }
    text
}
