use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::Context;
use super::launch::Settings;
use super::sharing::Sharing;
use crate::base::{Platform, Result, ui};
use crate::cuda::Tables;
use crate::develop::{Guard, architectures, held_prefix, keep_other_caches_out, whole_prefix, write_toolchain_file};
use crate::exec::Shortcuts;
use crate::launcher::{Compiler, write_wrappers};
use crate::lock::Lock;
use crate::project::Setup;
use crate::project::environment::{SEARCH_PATHS, add_users_nvcc_flags, variables};
use crate::store::{Lease, Shelf, Store};
use crate::toolchain::for_develop::HOME;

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
    /// The command to run [default: your shell]
    #[arg(last = true)]
    command: Vec<OsString>,
    // Last, because its help heading also applies to every field after it.
    #[command(flatten)]
    sharing: Sharing,
}

/// The toolchain with every locked library and tool.
pub async fn prefix(context: &Context, lock: &Lock, setup: &Setup, is_for_wheels: bool) -> Result<PathBuf> {
    held_prefix(context.fetcher()?, &whole_prefix(lock, &setup.resolution, is_for_wheels)?, &setup.config.root).await
}

/// Has gcc go through the launcher, as the prefix's own nvcc does, and has CMake search only where that gcc does.
fn add_host_compilers(store: &Store, top: &Path, tables: &Tables, all: &mut BTreeMap<String, String>) -> Result<()> {
    let compilers = ["cc", "c++", "gcc", "g++"].map(|name| top.join(HOME).join("bin").join(name));
    let wrappers = write_wrappers(store, &compilers, "".as_ref())?.display().to_string();
    // gcov reads only the notes of its own gcc. Another `develop` may have linked it already.
    let gcov = top.join(format!("bin/{}-gcov", Platform::here().triple()));
    match fs_err::os::unix::fs::symlink(gcov, format!("{wrappers}/gcov")) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    all.insert("CC".to_owned(), format!("{wrappers}/gcc"));
    all.insert("CXX".to_owned(), format!("{wrappers}/g++"));
    all.entry("PATH".to_owned()).or_default().insert_str(0, &format!("{wrappers}:"));
    // An enclosing `develop` has set its own.
    let is_users = |path: OsString| !path.is_empty() && !Path::new(&path).starts_with(store.root());
    if !std::env::var_os(TOOLCHAIN_FILE).is_some_and(is_users) {
        all.insert(TOOLCHAIN_FILE.to_owned(), write_toolchain_file(store, top, tables)?.display().to_string());
    }
    Ok(())
}

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The prefix that they point to.
    pub top: PathBuf,
    lease: Lease,
}

pub async fn environment(
    context: &Context,
    lock: &Lock,
    setup: &Setup,
    sharing: &Sharing,
    is_for_wheels: bool,
) -> Result<Environment> {
    let top = prefix(context, lock, setup, is_for_wheels).await?.display().to_string();
    if top.contains([':', ' ']) {
        return Err(invalid!("nvcc cannot run from {top}").help("set CUDABUILD_STORE to a path with no space or colon"));
    }
    let (arches, readers) = architectures(setup, is_for_wheels);
    let compress = setup.config.compress_flag(&setup.resolution.cuda);
    let mut all = variables(&setup.resolution, (&arches, &readers), compress.as_deref(), &top);
    add_users_nvcc_flags(&mut all);
    let store = &context.fetcher()?.store;
    add_host_compilers(store, top.as_ref(), &setup.config.tables, &mut all)?;
    let guard = Guard::enter(store, (&setup.config.root, top.as_ref()), (&arches, compress.as_deref()), is_for_wheels)?;
    keep_other_caches_out(store, &guard.nvcc_stamp, &mut all)?;
    for (name, list) in all.iter_mut().filter(|(name, _)| SEARCH_PATHS.contains(&name.as_str())) {
        if let Ok(inherited) = std::env::var(name)
            && !inherited.is_empty()
        {
            *list += &format!(":{inherited}");
        }
    }
    if Path::new(&top).join("bin/python").exists() && std::env::var_os(BYTECODE).is_none() {
        all.insert(BYTECODE.to_owned(), context.fetcher()?.store.path(Shelf::Index, "bytecode").display().to_string());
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
    let mut set_path = |name: &str, path: &Path| all.insert(name.to_owned(), path.display().to_string());
    set_path("CUDABUILD", &std::env::current_exe()?);
    set_path("CUDABUILD_STORE", &context.fetcher()?.settings.store);
    if let Some(path) = std::env::var_os("CUDABUILD_CONFIG").filter(|path| !path.is_empty()) {
        set_path("CUDABUILD_CONFIG", &context.here.join(path));
    }
    all.insert(Compiler::DEVELOP.to_owned(), serde_json::to_string(&settings)?);
    Ok(Environment { variables: all, lease: store.lease_tree(top.as_ref()).await?, top: top.into() })
}

impl Develop {
    async fn environment(&self, context: &Context) -> Result<Environment> {
        let config = context.project()?.configure(&context.selection())?;
        if context.platform(&config) != Platform::here() {
            return Err(invalid!(
                "`develop` builds for this machine's platform, not for {}",
                context.platform(&config)
            )
            .help("for a cross build, run the other build system as a `command` target"));
        }
        self.sharing.open(context, Some(&config))?;
        let (lock, setup) = context.setup().await?;
        environment(context, &lock, &setup, &self.sharing, false).await
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        if self.print_env {
            self.sharing.expect_no_secret()?;
        }
        let Environment { variables, lease, .. } = self.environment(context).await?;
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
        let error = context.exec(Command::new(program).args(self.command.iter().skip(1)).envs(variables));
        Err(invalid!("cannot start `{}`: {error}", program.display()).help("install it, or add it under [tools]"))
    }
}
