use std::path::Path;

use clap::Subcommand;

use super::Context;
use super::init::{new_project, show_unused};
use crate::base::{Result, Text, files, list, ui};
use crate::config::{MANIFEST, Selection};
use crate::init::guess;
use crate::nix::{self, Builder, Imported};

#[derive(Subcommand)]
#[command(after_help = "Examples:\n  cudabuild flake export\n  cudabuild flake import")]
pub enum Flake {
    /// Write flake.nix and nix/cudabuild/, which build the targets from the lock
    #[command(
        after_help = "Example:\n  cudabuild flake export && git add flake.nix nix && nix build .#saxpy -o result-nix"
    )]
    Export {
        /// Write nothing, and fail if they are out of date
        #[arg(long)]
        check: bool,
        /// Do not copy this program into nix/cudabuild/builder/; pass `cudabuild` to the Nix function instead
        #[arg(long)]
        no_builder: bool,
    },
    /// Write cudabuild.toml from the flake.nix and flake.lock in this directory
    #[command(after_help = "Example:\n  cudabuild flake import && cudabuild lock")]
    Import,
}

async fn export(context: &Context, check: bool, no_builder: bool) -> Result<()> {
    let project = context.project()?;
    if !context.selection().is_plain() || context.selection().variant.is_some() {
        return Err(invalid!("`flake export` exports the manifest and all its variants, and takes no overrides")
            .help("put these settings in a variant"));
    }
    let variants = project.configure(&Selection::default())?.variants.into_iter().map(Some);
    let selections: Vec<_> =
        [None].into_iter().chain(variants).map(|variant| Selection { variant, ..Selection::default() }).collect();
    let (lock, setups) = context.setups(&project, &selections).await?;
    let mut files = nix::files(context.fetcher()?, &lock, &setups).await?;
    let now = |path: &str| std::fs::read(project.root.join(path)).ok();
    if now("flake.nix").is_some_and(|text| !nix::is_exported_flake(&String::from_utf8_lossy(&text))) {
        files.remove("flake.nix");
        ui::status("Keeping", "your flake.nix; it can use `import ./nix/cudabuild { inherit system; }`");
    }
    let foreign = files.keys().find(|path| path.starts_with(nix::FOLDER) && now(path).is_some());
    if let Some(path) = foreign
        && now(nix::PROJECT).is_none()
    {
        let error = invalid!("the export would replace {path}, which cudabuild did not write");
        return Err(error.help(format!("move {} away", nix::FOLDER)));
    }
    files.retain(|path, text| now(path).is_none_or(|old| old != text.as_bytes()));
    if check && !files.is_empty() {
        return Err(failed!("out of date: {}", list(files.keys())).help("run `cudabuild flake export`"));
    }
    // This file marks the directory as written by cudabuild, so it goes first.
    let mut in_order = Vec::from_iter(&files);
    in_order.sort_by_key(|(path, _)| *path != nix::PROJECT);
    for (path, text) in in_order {
        files::replace(&project.root.join(path), text.as_bytes())?;
        ui::status("Wrote", path);
    }
    let mut written = Vec::from_iter(files.into_keys());
    // Each machine's cudabuild has other bytes, so `--check` does not compare them.
    if !check && !no_builder {
        written.extend(Builder::this_program()?.write(&project.root)?);
    }
    if context.global.json { ui::json(&serde_json::json!({ "written": written })) } else { Ok(()) }
}

fn import(context: &Context) -> Result<()> {
    let root = new_project()?;
    let read = |name: &str| Path::new(name).exists().then(|| Text::read(Path::new(name), name)).transpose();
    let missing =
        || invalid!("there is no flake.nix here").help("run this in the flake's directory, or use `cudabuild init`");
    let mut imported =
        Imported::read(&read("flake.nix")?.ok_or_else(missing)?, read("flake.lock")?.as_ref(), &*context.tables()?)?;
    let found = guess(&context.fetcher()?.store, &*context.tables()?, &root, true, false)?;
    imported.sections.entry("project").or_default().insert("name".to_owned(), found.name.clone().into());
    for (name, entry) in found.entries().join("\n").parse::<toml::Table>()? {
        imported.sections.entry("libraries").or_default().entry(name).or_insert(entry);
    }
    files::create(&root.join(MANIFEST), (imported.text() + &found.targets).as_bytes())?;
    show_unused(&found);
    ui::status("Wrote", MANIFEST);
    if context.global.json {
        return ui::json(&serde_json::json!({ "manifest": root.join(MANIFEST), "left": imported.left }));
    }
    for what in &imported.left {
        ui::out(format!("not carried over: {what}"));
    }
    Ok(())
}

impl Flake {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Export { check, no_builder } => export(context, check, no_builder).await,
            Self::Import => import(context),
        }
    }
}
