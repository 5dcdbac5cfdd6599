use clap::Args;

use super::Context;
use crate::base::{Result, Version, ui};
use crate::config::{Config, Project};
use crate::cuda;
use crate::lock::{Lock, LockRequest};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild flags\n  cudabuild flags --cuda 12.4 --capabilities 7.5,8.6 --json")]
pub struct Flags {
    /// The CUDA release [default: the project's]
    #[arg(long, value_name = "VERSION")]
    cuda: Option<String>,
}

impl Flags {
    pub async fn run(self, context: &Context) -> Result<()> {
        let project = match (&self.cuda, Project::find()?) {
            (_, Some(project)) => project,
            (Some(_), None) => Project::empty()?,
            (None, None) => {
                return Err(invalid!("outside a project, `flags` needs a CUDA release").help("add --cuda 12.9"));
            }
        };
        let config = project.configure(&context.selection())?;
        let (config, version) = match &self.cuda {
            Some(text) => {
                let version = config.tables.newest_within(text.parse()?);
                (config, version)
            }
            None => as_locked(context, &project, config).await?,
        };
        let (tables, platform) = (&config.tables, context.platform(&config));
        let arches = config.arches(&version);
        let flags = cuda::Flags::new(&arches, platform, &version, tables)?;
        for code in arches.codes.iter().filter(|code| !tables.supports(&version, code.capability)) {
            ui::warn(invalid!("CUDA {version} cannot compile for capability {}", code.capability).at(&code.origin, ""));
        }
        if let Some(warning) = arches.surprise() {
            ui::warn(warning);
        }
        if context.global.json {
            return ui::json(&flags);
        }
        ui::out(flags.gencode_string);
        Ok(())
    }
}

/// The configuration and the CUDA release that a build would use. If the capabilities rule out every release, the
/// newest that the manifest allows, since `flags` only warns about unsupported capabilities.
async fn as_locked(context: &Context, project: &Project, config: Config) -> Result<(Config, Version)> {
    let platform = context.platform(&config);
    let request = LockRequest::new(&config, platform, platform.builder());
    let lock = Lock::read(&project.root).ok().flatten().unwrap_or_default();
    if let (Err(_), Some(newest)) = (request.check_before_solving(&lock.resolutions), request.table_toolkits().pop()) {
        return Ok((config, newest));
    }
    let setup = context.unsaved_setups(project, &[context.selection()]).await?.1.remove(0);
    Ok((setup.config, setup.resolution.cuda))
}
