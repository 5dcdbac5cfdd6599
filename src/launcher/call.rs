//! What all the sources of one call share.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::base_dir::{BaseDir, Relative};
use super::builders;
use super::compiler::Compiler;
use super::probes::inode;
use super::roots::Roots;
use crate::base::Result;
use crate::config::Trimming;
use crate::cuda::Tested;
use crate::exec::Shortcuts;
use crate::fetch::Fetcher;

/// The kernel's clock for files lags by up to one tick.
const TICK: Duration = Duration::from_millis(11);
/// Compilers record `PWD` if it names their directory, and this name is the same in every checkout.
pub const ANY_DIRECTORY: &str = "/proc/self/cwd";

/// What a call takes from the user's settings, and from `develop`.
pub struct Surroundings {
    pub fetcher: Arc<Fetcher>,
    pub shortcuts: Shortcuts,
    pub trimming: Trimming,
    /// A hit has no time to read the tables.
    pub tested: Box<dyn Fn() -> Result<Tested> + Send + Sync>,
    /// A file that every depfile lists.
    pub prerequisite: Option<String>,
    /// Whether it is under `launch`.
    pub is_launched: bool,
}

pub struct Call {
    pub surroundings: Surroundings,
    pub compiler: Compiler,
    pub started: SystemTime,
    /// With its links followed.
    pub real_directory: PathBuf,
    /// As compilers record it.
    pub directory: PathBuf,
    base: Option<PathBuf>,
    /// Under `launch`, the folder of the installer or the JIT builder that it is for.
    pub builders_folder: Option<PathBuf>,
    /// Whether the working directory is below the base directory, and so stays out of the outputs.
    pub is_below_base: bool,
    pub roots: Arc<Roots>,
    pub relative: Relative,
}

impl Call {
    /// Without `may_move`, the base directory does not apply.
    pub fn new(
        surroundings: Surroundings,
        compiler: Compiler,
        flags: &[String],
        sources: &[&str],
        may_move: bool,
    ) -> Result<Self> {
        let (started, real_directory) = (SystemTime::now(), std::env::current_dir()?);
        let spelt =
            std::env::var_os("PWD").map(PathBuf::from).filter(|path| path.is_absolute() && inode(path) == inode("."));
        let directory = spelt.unwrap_or(real_directory.clone());
        if directory.to_str().is_none() || real_directory.to_str().is_none() || compiler.path.to_str().is_none() {
            return Err(failed!("it is not UTF-8"));
        }
        let own: Vec<&Path> = sources.iter().map(Path::new).chain([&*real_directory]).collect();
        let users = surroundings.fetcher.settings.base_dir.clone();
        let may_choose = surroundings.is_launched && !users.as_ref().is_some_and(|base| directory.starts_with(base));
        let builders_folder = may_choose.then(|| builders::base_dir(&own, flags)).flatten();
        let base = builders_folder.clone().or(users).filter(|_| may_move);
        let roots = Arc::new(Roots::new(compiler.installation().as_deref(), base.as_deref(), flags, &own));
        let relative = Relative::new(&real_directory);
        let is_below_base = BaseDir::new(base.as_deref(), &relative, &roots).holds(&real_directory);
        Ok(Self {
            surroundings,
            compiler,
            started,
            real_directory,
            directory,
            base,
            builders_folder,
            is_below_base,
            roots,
            relative,
        })
    }

    pub fn base_dir(&self) -> BaseDir<'_> {
        BaseDir::new(self.base.as_deref(), &self.relative, &self.roots)
    }

    /// A compiler, in the caller's directory and environment.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env(Compiler::INSIDE, "1");
        if self.is_below_base {
            command.env("PWD", ANY_DIRECTORY);
        }
        command
    }

    /// From then on, any change to a file gives it a time after `started`.
    pub async fn wait_for_clock(&self) {
        tokio::time::sleep(TICK.saturating_sub(self.started.elapsed().unwrap_or_default())).await;
    }
}

pub fn is_file(path: &str) -> bool {
    Path::new(path).is_file()
}
