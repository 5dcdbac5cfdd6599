//! The builder of an exported flake's derivations. It has a store of its own, and no network.

use std::path::{Path, PathBuf};

use super::realize::{self, Building};
use super::{Context, Global};
use crate::base::os::OWN_COMMAND;
use crate::base::{Platform, Result, files, ui};
use crate::config::Settings;
use crate::develop::{whole_prefix, write_toolchain_file};
use crate::nix::{Goal, Recipe, write_shell};
use crate::project::environment::{readers, variables};
use crate::store::MARK;
use crate::toolchain::for_develop::Host;

fn from_nix(name: &str) -> Result<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).ok_or_else(|| invalid!("${name} is not set; only Nix runs this command"))
}

pub async fn run() -> Result<()> {
    let (recipe, out, top) = (Recipe::read(&from_nix("recipePath")?)?, from_nix("out")?, from_nix("NIX_BUILD_TOP")?);
    OWN_COMMAND.get_or_init(|| recipe.command.clone());
    ui::never_redraw();
    std::env::set_current_dir(&recipe.source)?;
    let global = Global {
        variant: recipe.variant.clone(),
        platform: Some(recipe.platform),
        capabilities: recipe.capabilities.clone(),
        forward_compat: recipe.forward_compat == Some(true),
        no_forward_compat: recipe.forward_compat == Some(false),
        override_input: recipe.directories.clone().into_iter().flat_map(<[String; 2]>::from).collect(),
        locked: true,
        offline: true,
        ..Global::default()
    };
    let downloads = top.join("archives");
    let settings = Settings { store: top.join("store"), downloads: Some(downloads.clone()), ..Settings::default() };
    let context = Context::with_settings(global, settings)?;
    recipe.hand_over_archives(context.fetcher()?, &downloads)?;
    let built = match &recipe.goal {
        Goal::Targets(names) => targets(&context, names, &out).await,
        Goal::Toolchain => toolchain(&context, &out).await,
    };
    context.close();
    built.map_err(|error| {
        error.help("Nix sees only the files that git tracks, and the project as `cudabuild flake export` last saw it")
    })
}

async fn targets(context: &Context, names: &[String], out: &Path) -> Result<()> {
    let jobs = std::env::var("NIX_BUILD_CORES").ok().and_then(|cores| cores.parse().ok());
    let building = Building::into_directory(out.to_owned(), jobs);
    building.build(context, &[context.selection()], names, realize::Goal::Results).await?;
    // With its mark, `realize` would take a link to this for a result of its own, and write to Nix's store.
    files::remove(&out.join(MARK))
}

async fn toolchain(context: &Context, out: &Path) -> Result<()> {
    let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
    let locked = &setup.resolution;
    if locked.slot.platform != Platform::here() {
        return Err(invalid!("a shell builds for this machine's platform, not for {}", locked.slot.platform));
    }
    fetcher.lay_out(&whole_prefix(&lock, locked, Host::Locked)?, out).await?;
    let compress = setup.config.compress_flag(&locked.cuda);
    let (arches, top) = (setup.config.arches(&locked.cuda), out.display().to_string());
    let mut all = variables(locked, (&arches, &readers(locked)), compress.as_deref(), &top);
    let for_cmake = out.join("nix-support/toolchain.cmake");
    files::replace(
        &for_cmake,
        &fs_err::read(write_toolchain_file(&fetcher.store, out, Host::Locked, &setup.config.tables)?)?,
    )?;
    all.insert("CMAKE_TOOLCHAIN_FILE".to_owned(), for_cmake.display().to_string());
    write_shell(out, &all)
}
