use std::ffi::OsString;
use std::process::Command;

use clap::Args;

use super::Context;
use crate::base::{Platform, Result, ui};
use crate::develop::held_prefix;
use crate::develop::windows::{Msvc, Shell, check_path_lengths, variables};
use crate::project::environment::windows_toolkit;

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild develop\n  cudabuild develop -- cargo build\n  \
    cudabuild develop --print-env --shell powershell | Out-String | Invoke-Expression\n  \
    cudabuild develop --print-env --shell cmd > env.cmd && call env.cmd")]
pub struct Develop {
    /// Print a script that sets the environment, and start nothing
    #[arg(long, conflicts_with = "command")]
    print_env: bool,
    /// The shell to start, or to print the script for [default: the one that you are in]
    #[arg(long, conflicts_with = "command")]
    shell: Option<Shell>,
    /// The command to run [default: a shell]
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn check_platform(context: &Context) -> Result<()> {
    let platform = context.platform(&context.project()?.configure(&context.selection())?);
    if platform == Platform::Windows {
        return Ok(());
    }
    let error = invalid!("`develop` builds for this machine's platform, not for {platform}");
    Err(error.help("add \"x86_64-windows\" to `platforms` under [project], or use WSL2"))
}

impl Develop {
    pub async fn run(self, context: &Context) -> Result<()> {
        check_platform(context)?;
        let ((lock, setup), fetcher) = (context.setup().await?, context.fetcher()?);
        let top = held_prefix(fetcher, &windows_toolkit(&lock, &setup.resolution), &setup.config.root).await?;
        let lease = fetcher.store.lease_tree(&top).await?;
        let msvc = Msvc::find();
        let problem = msvc.as_ref().map_or(Some(Msvc::missing()), |msvc| msvc.mismatch(&top, &setup.resolution.cuda));
        problem.into_iter().for_each(ui::warn);
        check_path_lengths(&fetcher.store, &top)?;
        let variables = variables(&fetcher.store, &setup, &top, msvc.as_ref())?;
        let shell = self.shell.unwrap_or_else(Shell::of_user);
        if self.print_env && context.global.json {
            return ui::json(&variables);
        }
        if self.print_env {
            ui::out(shell.script(&variables)?.join("\r\n"));
            return Ok(());
        }
        let name = self.command.first().cloned().unwrap_or_else(|| shell.program());
        let cannot_start = |why: &dyn std::fmt::Display| {
            invalid!("cannot start `{}`: {why}", name.display())
                .help("install it, or add it under [tools]; before a command of the shell's own, write `cmd /c`")
        };
        // Windows by itself would find no `.cmd` or `.bat` file.
        let program = which::which_in(&name, variables.get("PATH"), std::env::current_dir()?);
        let program = program.map_err(|_| cannot_start(&"it is not on PATH"))?;
        if self.command.is_empty() {
            ui::status("Entering", "a shell with the locked toolkit; `exit` leaves it");
        }
        lease.pass_on()?;
        Err(cannot_start(&context.exec(Command::new(program).args(self.command.iter().skip(1)).envs(variables))))
    }
}
