use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::{Result, files, ui};
use crate::config::{MANIFEST, Project};
use crate::init::{Survey, is_header, quoted};

const STARTER: &str = include_str!("../../examples/saxpy/main.cu");

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild init --capabilities 8.6")]
pub struct Init {}

/// The working directory, unless it has a manifest.
pub fn new_project() -> Result<PathBuf> {
    let root = std::env::current_dir()?;
    if root.join(MANIFEST).symlink_metadata().is_ok() {
        return Err(invalid!("{MANIFEST} already exists").help("edit it, or remove it to start again"));
    }
    Ok(root)
}

impl Init {
    pub fn run(self, context: &Context) -> Result<()> {
        let root = new_project()?;
        Project::empty()?.configure(&context.selection())?;
        let mut found = Survey::new(&context.fetcher()?.store, &root)?;
        if found.texts.iter().all(|(path, _)| is_header(path)) {
            files::create(&root.join("main.cu"), STARTER.as_bytes())?;
            ui::status("Wrote", "main.cu");
            found.texts.push(("main.cu".to_owned(), STARTER.to_owned()));
        }
        files::create(&root.join(MANIFEST), (settings(context, &found) + &found.targets()).as_bytes())?;
        ui::status("Wrote", MANIFEST);
        if root.join(".gitignore").symlink_metadata().is_err() {
            files::create(&root.join(".gitignore"), b"/result\n/result-*\n/compile_commands.json\n")?;
        }
        if context.global.json {
            ui::json(&serde_json::json!({ "manifest": root.join(MANIFEST) }))?;
        }
        Ok(())
    }
}

fn settings(context: &Context, found: &Survey) -> String {
    let mut text = format!("[project]\nname = \"{}\"\n\n[cuda]\n", found.name);
    if let Some(installed) = crate::inspect::Machine::toolkits().first() {
        // conda-forge, the default source, starts at CUDA 12.
        let off = if installed.version.major() < 12 { "# " } else { "" };
        text += &format!(
            "# The version that was installed here. Without this line, the newest compatible one is locked.\n{off}version = \"{}\"\n",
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
    let libraries = found.libraries();
    if !libraries.is_empty() {
        text += &format!(
            "\n[libraries]\n{}",
            libraries.iter().map(|library| format!("{library} = \"*\"\n")).collect::<String>()
        );
    }
    text
}
