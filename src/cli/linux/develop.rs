use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::call::Settings;
use super::sharing::Sharing;
use super::{Context, watch};
use crate::base::{Platform, Result, ui};
use crate::config::Values;
use crate::develop::{
    Guard, SystemGcc, architectures, held_prefix, keep_other_caches_out, set_caches_apart, use_locked_gcc, users_own,
    whole_prefix, write_toolchain_file,
};
use crate::exec::Shortcuts;
use crate::launcher::Compiler;
use crate::lock::Lock;
use crate::project::Setup;
use crate::project::environment::{
    SEARCH_PATHS, add_projects_variables, add_users_nvcc_flags, placeholders, variables,
};
use crate::store::{Lease, Shelf};
use crate::toolchain::for_develop::{HOME, Host};

/// Without it, the locked Python would write `.pyc` files into the store.
const BYTECODE: &str = "PYTHONPYCACHEPREFIX";
const TOOLCHAIN_FILE: &str = "CMAKE_TOOLCHAIN_FILE";

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild develop\n  cudabuild develop -- cmake -B build\n  \
    eval \"$(cudabuild develop --print-env)\"")]
pub struct Develop {
    /// Print the environment as shell `export` commands, and start nothing
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// Write timings.html and a Chrome trace beside the manifest
    #[arg(long, conflicts_with = "print_env")]
    timings: bool,
    /// The command to run [default: your shell]
    #[arg(last = true)]
    command: Vec<OsString>,
    // Last, because its help heading also applies to every field after it.
    #[command(flatten)]
    sharing: Sharing,
}

pub fn host_of(setup: &Setup) -> Host {
    if setup.config.has_system_gcc { Host::System } else { Host::Locked }
}

/// The toolchain with every locked library and tool.
pub async fn prefix(context: &Context, lock: &Lock, setup: &Setup, host: Host) -> Result<PathBuf> {
    held_prefix(context.fetcher()?, &whole_prefix(lock, &setup.resolution, host)?, &setup.config.root).await
}

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// Of the manifest's placeholders.
    pub values: Values,
    /// The prefix that they point to.
    pub top: PathBuf,
    root: PathBuf,
    lease: Lease,
}

/// What has a call from any directory find this program, its store and its configuration.
pub fn add_own_settings(context: &Context, all: &mut BTreeMap<String, String>) -> Result<()> {
    let mut set_path = |name: &str, path: &Path| all.insert(name.to_owned(), path.display().to_string());
    set_path("CUDABUILD", &std::env::current_exe()?);
    set_path("CUDABUILD_STORE", &context.fetcher()?.settings.store);
    if let Some(path) = std::env::var_os("CUDABUILD_CONFIG").filter(|path| !path.is_empty()) {
        set_path("CUDABUILD_CONFIG", &context.here.join(path));
    }
    Ok(())
}

pub async fn environment(
    context: &Context,
    lock: &Lock,
    setup: &Setup,
    sharing: &Sharing,
    host: Host,
) -> Result<Environment> {
    let (store, config, is_for_wheels) = (&context.fetcher()?.store, &setup.config, host == Host::ForWheels);
    let system = (host == Host::System).then(|| SystemGcc::find(store)).transpose()?;
    let top = prefix(context, lock, setup, host).await?.display().to_string();
    if top.contains([':', ' ']) {
        return Err(invalid!("nvcc cannot run from {top}").help("set CUDABUILD_STORE to a path with no space or colon"));
    }
    let (arches, readers) = architectures(setup, is_for_wheels);
    let compress = config.compress_flag(&setup.resolution.cuda);
    let mut all = variables(&setup.resolution, (&arches, &readers), compress.as_deref(), &top);
    match &system {
        Some(gcc) => gcc.take_over(store, setup, top.as_ref(), &mut all)?,
        None => use_locked_gcc(store, top.as_ref(), &mut all)?,
    }
    if users_own(store, TOOLCHAIN_FILE).is_none() {
        let file = write_toolchain_file(store, top.as_ref(), host, &config.tables)?;
        all.insert(TOOLCHAIN_FILE.to_owned(), file.display().to_string());
    }
    let values = placeholders((&arches, &readers), &format!("{top}/{HOME}"));
    add_projects_variables(config, &values, &mut all);
    add_users_nvcc_flags(&mut all);
    let own = config.env.iter().map(|(name, value)| format!("{name}={}", value.fill(&values)));
    let more = Vec::from_iter(own.chain(system.iter().map(SystemGcc::identity)));
    let guard = Guard::enter(store, setup, top.as_ref(), &more, is_for_wheels)?;
    keep_other_caches_out(store, &guard.nvcc_stamp, &mut all)?;
    if let Some(narrowing) = &guard.narrowing {
        set_caches_apart(store, narrowing, &mut all)?;
    }
    for (name, list) in all.iter_mut().filter(|(name, _)| SEARCH_PATHS.contains(&name.as_str())) {
        if let Ok(inherited) = std::env::var(name)
            && !inherited.is_empty()
        {
            *list += &format!("{}{inherited}", if list.is_empty() { "" } else { ":" });
        }
    }
    if Path::new(&top).join("bin/python").exists() && std::env::var_os(BYTECODE).is_none() {
        all.entry(BYTECODE.to_owned()).or_insert(store.path(Shelf::Index, "bytecode").display().to_string());
    }
    let settings = Settings {
        guard,
        has_no_project_cache: setup.config.caches.is_empty(),
        project: setup.config.root.clone(),
        sharing: sharing.for_any_folder()?,
        offline: context.global.offline,
        verbose: context.global.verbose,
        forbids_trimming: !setup.config.trim_headers,
        forbids_reuse: super::reuse::shortcuts(setup.config.reuse_device_code && !is_for_wheels)? == Shortcuts::Never,
    };
    add_own_settings(context, &mut all)?;
    all.insert(Compiler::DEVELOP.to_owned(), serde_json::to_string(&settings)?);
    let lease = store.lease_tree(top.as_ref()).await?;
    Ok(Environment { variables: all, values, top: top.into(), root: config.root.clone(), lease })
}

/// For the project that the command line selects.
pub async fn enter(context: &Context, sharing: &Sharing) -> Result<Environment> {
    let config = context.project()?.configure(&context.selection())?;
    if context.platform(&config) != Platform::here() {
        let error = invalid!("`develop` builds for this machine's platform, not for {}", context.platform(&config));
        return Err(error.help("for a cross build, run the other build system as a `command` target"));
    }
    sharing.open(context, Some(&config))?;
    let (lock, setup) = context.setup().await?;
    environment(context, &lock, &setup, sharing, host_of(&setup)).await
}

impl Develop {
    pub async fn run(self, context: &Context) -> Result<()> {
        if self.print_env {
            self.sharing.expect_no_secret()?;
        }
        let Environment { variables, lease, root, .. } = enter(context, &self.sharing).await?;
        if self.print_env && context.global.json {
            return ui::json(&variables);
        }
        if self.print_env {
            for (name, value) in &variables {
                ui::out(format!("export {name}={}", shlex::try_quote(value)?));
            }
            return Ok(());
        }
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into());
        let program = self.command.first().unwrap_or(&shell);
        if self.command.is_empty() {
            ui::status("Entering", "a shell with the locked toolchain; `exit` leaves it");
        }
        lease.pass_on()?;
        let (mut command, timings) = (Command::new(program), self.timings.then_some(&*root));
        command.args(self.command.iter().skip(1)).envs(variables);
        watch::exec(context, &mut command, timings, "install it, or add it under [tools]").await
    }
}
