//! What the build back end in `python/cudabuild` asks for. Each command prints the name of the file that it wrote.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Context;
use super::wheel::Wheel;
use crate::base::{Published, Result, Version, files, ui};
use crate::config::{Selection, TORCH};
use crate::fetch::Part;
use crate::lock::Lock;
use crate::project::Setup;
use crate::wheel::{PyProject, write_sdist};

#[derive(Subcommand)]
pub enum Pip {
    Wheel(ForInterpreter),
    Sdist { out_dir: PathBuf },
}

#[derive(Args)]
pub struct ForInterpreter {
    out_dir: PathBuf,
    #[arg(long)]
    python: String,
    /// The version of the torch that it can import, and that one's CUDA.
    #[arg(long)]
    torch: Option<pep440_rs::Version>,
    #[arg(long)]
    cuda: Option<String>,
    #[arg(long)]
    site_packages: Option<PathBuf>,
    /// What the installer takes the requirements from, if that is known.
    #[arg(long, value_parser = ["wheel", "pyproject"])]
    installer_reads: Option<String>,
}

/// A torch without its local version, and its CUDA's minor version.
type TorchBuild = (pep440_rs::Version, Version);

fn torch_of(lock: &Lock, setup: &Setup) -> Option<TorchBuild> {
    let wheel = lock
        .library_packages(&setup.resolution, TORCH, Part::Libraries)
        .pop()
        .filter(|_| setup.resolution.torch.is_some())?;
    Some((wheel.published().as_python().without_local(), setup.resolution.cuda.first(2)))
}

impl ForInterpreter {
    fn imported(&self) -> Result<Option<TorchBuild>> {
        match (&self.torch, &self.cuda) {
            (Some(torch), None) => {
                Err(invalid!("the installed torch {torch} is built without CUDA").help("install a torch for CUDA"))
            }
            (torch, cuda) => Ok(torch
                .clone()
                .map(pep440_rs::Version::without_local)
                .zip(cuda.as_ref().map(|cuda| Version::leading(cuda).first(2)))),
        }
    }

    /// The variant that is nearest to the interpreter, changed to suit it. The lock is not written.
    async fn setup(&self, context: &Context) -> Result<(Lock, Setup)> {
        let (project, python) = (context.project()?, Version::leading(&self.python));
        let mut selections = context.selections(context.global.variant.is_none())?;
        let (lock, setups) = context.unsaved_setups(&project, &selections).await?;
        let locked = torch_of(&lock, &setups[0]);
        let imported = if locked.is_some() { self.imported()? } else { None };
        let torch = imported.clone().or(locked);
        let differences = |setup: &Setup| {
            let is_other_python = !setup.resolution.python().is_some_and(|locked| locked.starts_with(&python));
            [
                setup.resolution.slot.platform != crate::base::Platform::here(),
                torch_of(&lock, setup) != torch,
                is_other_python,
            ]
        };
        // Only a variant for this very torch or Python is meant for this interpreter, and not one such as `debug`.
        let (nearest, [_, is_other_torch, is_other_python]) =
            setups.iter().map(differences).enumerate().min_by_key(|(_, differs)| *differs).unwrap_or_default();
        let mut selection: Selection = selections.swap_remove(nearest);
        selection.sets.extend(is_other_python.then(|| format!("tools.python=\"{python}\"")));
        if let Some((version, cuda)) = torch.as_ref().filter(|_| is_other_torch) {
            let numbers = Published::Python(version.clone()).numbers();
            selection
                .sets
                .extend([format!("libraries.torch.version=\"{numbers}\""), format!("cuda.version=\"{cuda}\"")]);
        }
        let how = torch.as_ref().map(|(version, cuda)| match imported {
            Some(_) => format!("the installed torch {version}, on CUDA {cuda}"),
            None => format!("the locked torch {version}, on CUDA {cuda}, as no torch can be imported; with --no-build-isolation the installed one can"),
        });
        ui::status(
            "Building",
            format!("for Python {python}{}", how.map(|how| format!(" and {how}")).unwrap_or_default()),
        );
        let (lock, mut setups) = context.unsaved_setups(&project, &[selection]).await?;
        match torch.zip(torch_of(&lock, &setups[0])) {
            Some(((wanted, _), (found, _))) if wanted != found => {
                Err(invalid!("torch {wanted} is installed, and the index has only {found}")
                    .help("name the `index` that it came from: torch = { version = \"...\", index = \"URL\" }"))
            }
            _ => Ok((lock, setups.remove(0))),
        }
    }

    async fn build(self, context: &Context) -> Result<PathBuf> {
        if let Some(directory) = &self.site_packages {
            context.fetcher()?.site_packages.get_or_init(|| directory.clone());
        }
        let (lock, setup) = self.setup(context).await?;
        // pip refuses a wheel whose version is not that of the sdist which it came from.
        let wheel = Wheel::into_directory(self.out_dir, setup.config.root.join("PKG-INFO").exists());
        let project = PyProject::read(&setup.config.root)?;
        let written = wheel.build(context, &lock, vec![setup]).await?;
        let path = written.wheels.into_values().next().ok_or_else(|| failed!("no wheel was written"))?;
        match (project.objection_to(&written.added), self.installer_reads.as_deref()) {
            (Some(error), Some("pyproject")) => return files::remove(&path).and(Err(error)),
            (Some(warning), None) => ui::warn(warning),
            _ => {}
        }
        Ok(path)
    }
}

impl Pip {
    pub async fn run(self, context: &Context) -> Result<()> {
        let path = match self {
            Self::Wheel(wanted) => wanted.build(context).await?,
            Self::Sdist { out_dir } => write_sdist(&PyProject::read(&context.project()?.root)?, &out_dir)?,
        };
        ui::out(path.file_name().unwrap_or_default().display());
        Ok(())
    }
}
