//! Shell completions, the man page and the JSON Schemas.

use clap::{Args, ValueEnum};
use clap_complete::Shell;
use schemars::generate::SchemaSettings;

use crate::base::{Result, ui};
use crate::config::ManifestSchema;
use crate::lock::Lock;

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild completions bash > ~/.local/share/bash-completion/completions/cudabuild")]
pub struct Completions {
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild man | man -l -")]
pub struct Man {}

#[derive(Args)]
#[command(after_help = "Example:\n  cudabuild schema manifest > cudabuild.schema.json")]
pub struct Schema {
    file: Described,
}

#[derive(Clone, Copy, ValueEnum)]
enum Described {
    /// cudabuild.toml and its overlays
    Manifest,
    /// cudabuild.lock
    Lock,
}

/// The command line without its hidden commands.
fn public(whole: &clap::Command) -> clap::Command {
    let shown = whole.get_subcommands().filter(|one| !one.is_hide_set()).cloned();
    let top = clap::Command::new("cudabuild").version(env!("CARGO_PKG_VERSION")).args(whole.get_arguments().cloned());
    top.about(whole.get_about().cloned().unwrap_or_default()).subcommands(shown)
}

impl Completions {
    pub fn run(self, whole: &clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public(whole), "cudabuild", &mut script);
        ui::out(String::from_utf8(script)?.trim_end());
        Ok(())
    }
}

/// A section for each command, with its own options and its examples.
fn describe(parent: &str, command: &clap::Command, page: &mut Vec<u8>) -> Result<()> {
    let name = format!("{parent} {}", command.get_name());
    let own = command
        .clone()
        .mut_args(|one| if one.is_global_set() || one.get_id() == "help" { one.hide(true) } else { one });
    let help = own.help_template("{about}\n\n{all-args}{after-help}").term_width(72).render_help().to_string();
    let lines = help.trim_end().lines().map(|line| format!("\\&{}\n", line.replace('\\', "\\e").replace('-', "\\-")));
    page.extend(format!(".SH \"{}\"\n.nf\n{}.fi\n", name.to_uppercase(), lines.collect::<String>()).bytes());
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        describe(&name, inner, page)?;
    }
    Ok(())
}

impl Man {
    pub fn run(self, whole: &clap::Command) -> Result<()> {
        let mut command = public(whole);
        let mut page = Vec::new();
        command.build();
        let man = clap_mangen::Man::new(command.clone());
        man.render_title(&mut page)?;
        man.render_name_section(&mut page)?;
        man.render_synopsis_section(&mut page)?;
        man.render_options_section(&mut page)?;
        for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
            describe("cudabuild", inner, &mut page)?;
        }
        ui::out(String::from_utf8(page)?.trim_end());
        Ok(())
    }
}

impl Schema {
    pub fn run(self) -> Result<()> {
        let generator = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator();
        ui::json(&match self.file {
            Described::Manifest => generator.into_root_schema_for::<ManifestSchema>(),
            Described::Lock => generator.into_root_schema_for::<Lock>(),
        })
    }
}
