use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::Context;
use super::realize::{Building, Goal};
use crate::base::{Platform, Result, Version, list, ui};
use crate::config::{Config, Selection, TargetKind};
use crate::inspect::Cudnn;
use crate::plan::Toolchain;
use crate::store::Lease;

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild run\n  cudabuild run demo -- --size 1024\n  cudabuild run demo --overlay newer-cudnn\n\n\
    An overlay that sets only cuDNN does not rebuild: the same binary runs on that library."
)]
pub struct Run {
    /// The program [default: the project's only one]
    target: Option<String>,
    #[command(flatten)]
    build: Building,
    /// Its arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// How to start built programs on this machine.
pub struct Launcher {
    /// What to build: the user's selection, less the overlays that only swap cuDNN.
    pub selection: Selection,
    pub config: Config,
    swapped: Option<OtherCudnn>,
}

struct OtherCudnn {
    version: Version,
    folders: Vec<PathBuf>,
    lease: Lease,
}

impl Launcher {
    pub async fn new(context: &Context) -> Result<Self> {
        let (project, asked) = (context.project()?, context.selection());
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
            let (built, other) = (setups[0].resolution.cudnn(), &setups[1]);
            let version = other.resolution.cudnn().cloned().unwrap_or_default();
            if let Some(why) = built.and_then(|built| Cudnn::mismatch(built, &version)) {
                return Err(failed!("cuDNN mismatch: {why}")
                    .help("to build against that cuDNN, use `realize --overlay`, or a variant"));
            }
            let toolchain = Toolchain::new(&other.config, &lock, &other.resolution);
            let root = context.fetcher()?.prefix(&toolchain.libraries["cudnn"].mount.prefix).await?;
            let folders = toolchain.lib_folders.iter().map(|folder| root.join(folder)).filter(|folder| folder.is_dir());
            let lease = context.fetcher()?.store.lease_tree(&root).await?;
            swapped = Some(OtherCudnn { version, folders: folders.collect(), lease });
        }
        Ok(Self { selection, config, swapped })
    }

    /// Refuses a program whose cuDNN would not fit, before it starts.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let (mut command, folders) =
            (Command::new(program), self.swapped.as_ref().map_or(&[][..], |other| &other.folders));
        let Some(cudnn) =
            self.config.libraries.contains_key("cudnn").then(|| Cudnn::of(program, folders)).transpose()?.flatten()
        else {
            return Ok(command);
        };
        if !cudnn.problems.is_empty() {
            return Err(failed!("cuDNN mismatch: {}", cudnn.problems.join("; "))
                .help("check LD_LIBRARY_PATH; `cudabuild doctor` lists each part"));
        }
        if let Some(OtherCudnn { version, .. }) = &self.swapped {
            let inherited = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
            command.env(
                "LD_LIBRARY_PATH",
                std::env::join_paths(folders.iter().cloned().chain(inherited.iter().flat_map(std::env::split_paths)))?,
            );
            if Platform::here() == Platform::ArmLinux {
                // There a program has an RPATH, which would win over the variable above.
                command.envs(
                    folders
                        .iter()
                        .map(|folder| folder.join(&cudnn.parts[0].name))
                        .find(|path| path.exists())
                        .map(|path| ("LD_PRELOAD", path)),
                );
            }
            ui::status("Running", format!("on cuDNN {}, built against {}", version.first(3), list(&cudnn.built.cudnn)));
        }
        Ok(command)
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
                return Err(invalid!("say which program to run").help(format!("choose from: {}", list(programs))));
            }
        };
        let selections = std::slice::from_ref(&launcher.selection);
        let built = self.build.build(context, selections, std::slice::from_ref(&target), Goal::Run).await?;
        let (Some(program), Some(folder)) = (built.program(&target), built.report.run_folder) else {
            return Err(invalid!("`{target}` is not built for these capabilities"));
        };
        let mut command = launcher.command(&program)?;
        for lease in [folder.lease].into_iter().chain(launcher.swapped.map(|other| other.lease)) {
            lease.pass_on()?;
        }
        Err(failed!("cannot start {}: {}", program.display(), context.exec(command.args(self.arguments))))
    }
}
