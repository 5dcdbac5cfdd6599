use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use clap::Args;

use super::sharing::Sharing;
use super::watch::{Watch, pass_on};
use super::{Context, develop, launch};
use crate::base::{Result, Text, files, ui};
use crate::config::Project;
use crate::develop::editor::{Clang, Entry, home_for};
use crate::develop::{SystemGcc, is_probe};
use crate::exec::{Engine, Options};
use crate::launcher::{Compiler, Started};
use crate::lock::Lock;
use crate::project::Setup;
use crate::realize::source_flags;
use crate::toolchain::for_develop::{HOME, Host};

const FILE: &str = "compile_commands.json";

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild compile-commands\n  cudabuild compile-commands -- make\n  \
    cudabuild compile-commands --from build/compile_commands.json")]
pub struct CompileCommands {
    /// Translate another build system's file, instead of describing the manifest's targets
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Run this build, and describe the sources that it compiles
    #[arg(last = true, conflicts_with = "from")]
    command: Vec<OsString>,
}

/// `None` unless cudabuild wrote it.
fn read_ours(path: &Path) -> Option<Vec<Entry>> {
    let entries: Vec<Entry> = serde_json::from_slice(&std::fs::read(path).ok()?).ok()?;
    (!path.is_symlink() && entries.iter().all(Entry::is_translated)).then_some(entries)
}

fn write(context: &Context, folder: &Path, entries: &[Entry]) -> Result<()> {
    let path = folder.join(FILE);
    if context.global.json {
        return ui::json(&entries);
    }
    if path.symlink_metadata().is_ok() && read_ours(&path).is_none() {
        let aside = files::set_aside(&path)?;
        ui::warn(failed!("cudabuild did not write the {FILE} that was here, so it is now {}", aside.display()));
    }
    files::replace(&path, (serde_json::to_string_pretty(entries)? + "\n").as_bytes())?;
    ui::status("Wrote", format!("{FILE}, with {} sources", entries.len()));
    Ok(())
}

/// For what `develop` compiles.
async fn clang_of_project(context: &Context, lock: &Lock, setup: &Setup) -> Result<Clang> {
    let top = develop::prefix(context, lock, setup, develop::host_of(setup)).await?;
    match setup.config.has_system_gcc {
        true => Clang::new(&SystemGcc::find(&context.fetcher()?.store)?.cxx, &top.join(HOME)),
        false => Clang::of_prefix(&top, setup.resolution.slot.platform),
    }
}

fn clang_of_machine(context: &Context, calls: &[Started]) -> Result<Clang> {
    let compilers =
        Vec::from_iter(calls.iter().filter_map(|call| Compiler::find(call.arguments[0].as_ref(), &[]).ok()));
    let nvcc = compilers.iter().find(|one| one.is_nvcc()).map(|one| &*one.path);
    let gcc = compilers.iter().find(|one| one.is_cached() && one.path.to_string_lossy().contains("++"));
    Clang::new(gcc.map_or("g++".as_ref(), |gcc| &gcc.path), &home_for(&context.fetcher()?.store, nvcc)?)
}

/// A build compiles only what has changed, so the entries for the other sources stay.
fn merged(old: Vec<Entry>, calls: &[Started], clang: &Clang) -> Result<Vec<Entry>> {
    let real = |entry: &Entry| entry.directory.join(&entry.file).canonicalize().ok().filter(|path| !is_probe(path));
    let mut all = BTreeMap::from_iter(old.into_iter().filter_map(|entry| Some((real(&entry)?, entry))));
    for Started { directory, arguments, sources, .. } in calls {
        for file in sources {
            let entry =
                Entry { directory: directory.clone(), file: file.into(), arguments: arguments.clone(), command: None };
            if let Some(path) = real(&entry) {
                all.insert(path, clang.translate(entry)?);
            }
        }
    }
    Ok(all.into_values().collect())
}

impl CompileCommands {
    /// What was compiled before a failure is written too.
    async fn of_command(&self, context: &Context) -> Result<()> {
        let project = Project::find()?;
        let folder = project.as_ref().map_or(PathBuf::from("."), |project| project.root.clone());
        let (variables, _held) = match project {
            Some(_) => {
                develop::enter(context, &Sharing::default()).await.map(|one| (one.variables.clone(), Some(one)))?
            }
            None => (launch::variables(context)?, None),
        };
        let (mut watch, mut command) = (Watch::new(context, &folder, false, None)?, Command::new(&self.command[0]));
        command.args(&self.command[1..]).envs(variables);
        let status = watch.run(&mut command).await?;
        let clang = match project {
            Some(_) => {
                let (lock, setup) = context.setup().await?;
                clang_of_project(context, &lock, &setup).await?
            }
            None => clang_of_machine(context, watch.calls())?,
        };
        let entries = merged(read_ours(&folder.join(FILE)).unwrap_or_default(), watch.calls(), &clang)?;
        if !entries.is_empty() {
            write(context, &folder, &entries)?;
        } else if status == 0 {
            let error = failed!("the command compiled nothing, so there is no {FILE} to write");
            return Err(
                error.help("have it compile everything, as `make -B` or `cmake --build DIR --clean-first` does")
            );
        }
        pass_on(status)
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        if !self.command.is_empty() {
            return self.of_command(context).await;
        }
        Sharing::default().open(context, Some(&context.project()?.configure(&context.selection())?))?;
        let (lock, setup) = context.setup().await?;
        let (lock, setup) = (Arc::new(lock), Arc::new(setup));
        let root = &setup.config.root;
        let entries: Vec<Entry> = match &self.from {
            Some(path) => {
                let text = Text::read(path, &path.display().to_string())?;
                let given: Vec<Entry> = serde_json::from_str(&text.body).map_err(|error| {
                    invalid!("this is not a compilation database").at(&text.line(error.line()), error.to_string())
                })?;
                let clang = clang_of_project(context, &lock, &setup).await?;
                given.into_iter().map(|entry| clang.translate(entry)).collect::<Result<_>>()?
            }
            None => {
                let top = develop::prefix(context, &lock, &setup, Host::Locked).await?;
                let clang = Clang::of_prefix(&top, setup.resolution.slot.platform)?;
                let engine = Engine::new(context.fetcher()?.clone(), root, Options::default());
                let entry = |(file, (is_cuda, flags))| clang.entry(root.clone(), file, is_cuda, &flags);
                source_flags(&engine, &lock, &setup, &top).await?.into_iter().map(entry).collect()
            }
        };
        write(context, root, &entries)
    }
}
