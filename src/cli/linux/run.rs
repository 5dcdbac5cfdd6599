use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use clap::Args;

use super::Context;
use super::realize::{Building, Goal};
use crate::base::{Platform, Result, list};
use crate::config::{Config, Selection, TargetKind};
use crate::inspect::{CudnnSwap, command_with_cudnn};
use crate::plan::Toolchain;
use crate::store::Lease;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild run\n  cudabuild run demo -- --size 1024\n  cudabuild run demo --overlay newer-cudnn\n\n\
    An overlay that sets only cuDNN does not rebuild: the same binary runs on that library."
)]
pub struct Run {
    /// The executable target to run [default: the project's only one]
    target: Option<String>,
    /// Arguments for the program
    #[arg(last = true)]
    arguments: Vec<OsString>,
    #[command(flatten)]
    build: Building,
}

/// How to start built programs on this machine.
pub struct Launcher {
    /// What to build: the user's selection without the overlays that only swap cuDNN.
    pub selection: Selection,
    pub config: Config,
    /// With a lease that keeps its libraries in the store.
    swapped: Option<(CudnnSwap, Lease)>,
}

impl Launcher {
    pub async fn new(context: &Context) -> Result<Self> {
        let project = context.project()?;
        let asked = context.selection();
        let overlays = asked.overlays.iter().filter(|name| !project.only_sets_cudnn(name)).cloned().collect();
        let mut selection = Selection { overlays, ..asked.clone() };
        if !project.configure(&selection)?.libraries.contains_key("cudnn") {
            selection = asked.clone();
        }
        let config = project.configure(&selection)?;
        let platform = context.platform(&config);
        if platform != Platform::here() {
            return Err(invalid!("a program for {platform} cannot run here")
                .help("build it with `realize --copy-to DIR`, and run it there or under qemu"));
        }
        let mut swapped = None;
        if selection.overlays != asked.overlays {
            let (lock, setups) = context.setups(&project, &[selection.clone(), asked]).await?;
            let other = &setups[1];
            let version = other.resolution.cudnn().cloned().unwrap_or_default();
            CudnnSwap::check(setups[0].resolution.cudnn(), &version)?;
            let toolchain = Toolchain::new(&other.config, &lock, &other.resolution);
            let root = context.fetcher()?.prefix(&toolchain.libraries["cudnn"].mount.prefix).await?;
            let folders = toolchain.lib_folders.iter().map(|folder| root.join(folder)).filter(|folder| folder.is_dir());
            let lease = context.fetcher()?.store.lease_tree(&root).await?;
            swapped = Some((CudnnSwap { version, folders: folders.collect() }, lease));
        }
        Ok(Self { selection, config, swapped })
    }

    pub fn command(&self, program: &Path) -> Result<Command> {
        if !self.config.libraries.contains_key("cudnn") {
            return Ok(Command::new(program));
        }
        command_with_cudnn(program, self.swapped.as_ref().map(|(swap, _)| swap))
    }
}

impl Run {
    pub async fn run(self, context: &Context) -> Result<()> {
        let launcher = Launcher::new(context).await?;
        let named = |wanted: fn(TargetKind) -> bool| {
            launcher.config.targets.values().filter(move |one| wanted(one.kind)).map(|one| one.name.as_str())
        };
        let programs: Vec<&str> = named(|kind| kind == TargetKind::Executable).collect();
        let target = match (self.target, programs.as_slice()) {
            (Some(name), _) if named(TargetKind::is_program).any(|known| known == name) => name,
            (Some(name), _) => {
                return Err(invalid!("there is no program `{name}`").suggest(&name, named(TargetKind::is_program)));
            }
            (None, [only]) => only.to_string(),
            (None, []) => {
                return Err(invalid!("the project has no program").help("add a target with kind = \"executable\""));
            }
            (None, _) => {
                return Err(invalid!("specify which program to run").help(format!("choose from: {}", list(programs))));
            }
        };
        let selections = std::slice::from_ref(&launcher.selection);
        let built = self.build.build(context, selections, std::slice::from_ref(&target), Goal::Run).await?;
        let variables = built.coverage_variables();
        let (Some(program), Some(folder)) = (built.program(&target), built.report.run_folder) else {
            return Err(invalid!("`{target}` is not built for these capabilities"));
        };
        let mut command = launcher.command(&program)?;
        folder.lease.pass_on()?;
        if let Some((_, lease)) = launcher.swapped {
            lease.pass_on()?;
        }
        Err(failed!(
            "cannot start {}: {}",
            program.display(),
            context.exec(command.args(self.arguments).envs(variables))
        ))
    }
}
