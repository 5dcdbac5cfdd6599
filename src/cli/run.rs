use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;

use super::Context;
use super::realize::Building;
use crate::base::{Result, list};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild run\n  cudabuild run demo -- --size 1024")]
pub struct Run {
    /// The program [default: the project's only one]
    target: Option<String>,
    #[command(flatten)]
    build: Building,
    /// Its arguments
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Run {
    pub async fn run(self, context: &Context) -> Result<()> {
        let config = context.project()?.configure(&context.selection())?;
        let programs: Vec<&str> =
            config.targets.values().filter(|one| one.kind.is_program()).map(|one| one.name.as_str()).collect();
        let target = match (self.target, programs.as_slice()) {
            (Some(name), _) if programs.contains(&name.as_str()) => name,
            (Some(name), _) => return Err(invalid!("there is no program `{name}`").suggest(&name, programs)),
            (None, [only]) => only.to_string(),
            (None, []) => {
                return Err(invalid!("the project has no program").help("add a target with kind = \"executable\""));
            }
            (None, _) => {
                return Err(invalid!("say which program to run").help(format!("choose from: {}", list(programs))));
            }
        };
        let super::realize::Built { report, .. } =
            self.build.build(context, &[context.selection()], std::slice::from_ref(&target), false).await?;
        let program = &report
            .outputs
            .get(&target)
            .ok_or_else(|| invalid!("`{target}` is not built for these capabilities"))?
            .path;
        context.close();
        Err(failed!("cannot start {}: {}", program.display(), Command::new(program).args(self.arguments).exec()))
    }
}
