//! What commands share: the global options, the project, the store and the lock.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use super::Global;
use crate::base::{Error, Platform, Result, files, os, ui};
use crate::config::{Config, MANIFEST, Project, Selection, Settings};
use crate::cuda::GpuSets;
use crate::fetch::Fetcher;
use crate::lock::{FILE, Lock, Locker, Update};
use crate::project::Graph;
use crate::project::Setup;

pub struct Context {
    pub global: Global,
    /// Where the user started, before any `-C`.
    pub here: PathBuf,
    is_launcher: bool,
    input_overrides: Vec<(String, String)>,
    fetcher: OnceLock<Result<Arc<Fetcher>>>,
}

impl Context {
    pub fn new(global: Global) -> Result<Self> {
        let here = std::env::current_dir()?;
        if let Some(folder) = &global.directory {
            std::env::set_current_dir(folder)
                .map_err(|error| invalid!("cannot enter {}: {error}", folder.display()))?;
        }
        let mut input_overrides = Vec::new();
        for [name, path] in global.override_input.as_chunks().0 {
            let folder = dunce::canonicalize(path)
                .map_err(|error| invalid!("--override-input {name}: cannot read {path}: {error}"))?;
            files::expect_utf8(&folder)?;
            input_overrides.push((name.clone(), folder.display().to_string()));
        }
        Ok(Self { global, here, is_launcher: false, input_overrides, fetcher: OnceLock::new() })
    }

    pub fn for_launcher(global: Global) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        Self { global, here, is_launcher: true, input_overrides: Vec::new(), fetcher: OnceLock::new() }
    }

    /// With these settings in place of the user's.
    pub fn with_settings(global: Global, settings: Settings) -> Result<Self> {
        let fetcher = OnceLock::from(Fetcher::new(settings, global.offline).map(Arc::new));
        Ok(Self { fetcher, ..Self::new(global)? })
    }

    pub fn fetcher(&self) -> Result<&Arc<Fetcher>> {
        let open = || {
            let settings = Settings { uses_relay: self.is_launcher, ..Settings::load(&self.here)? };
            Ok(Arc::new(Fetcher::new(settings, self.global.offline)?))
        };
        self.fetcher.get_or_init(open).as_ref().map_err(Error::clone)
    }

    pub fn close(&self) {
        if let Some(Ok(fetcher)) = self.fetcher.get() {
            fetcher.store.close();
        }
    }

    /// Replaces this process with `command`, and returns only if that fails.
    pub fn exec(&self, command: &mut Command) -> std::io::Error {
        super::interrupt::stop_children();
        self.close();
        if super::interrupt::status().is_some() {
            return std::io::ErrorKind::Interrupted.into();
        }
        os::exec(command)
    }

    pub fn project(&self) -> Result<Project> {
        let missing = || {
            invalid!("there is no {MANIFEST} here or in a directory above")
                .help("run `cudabuild init`, or specify the project with -C DIR")
        };
        Project::find()?.ok_or_else(missing)
    }

    /// The project's tables, or outside a project the built-in ones.
    pub fn tables(&self) -> Result<Arc<crate::cuda::Tables>> {
        Ok(Project::find()?.map_or_else(Project::empty, Ok)?.configure(&self.selection())?.tables)
    }

    pub fn selection(&self) -> Selection {
        let global = &self.global;
        Selection {
            variant: global.variant.clone(),
            overlays: global.overlays.clone(),
            sets: global.sets.clone(),
            capabilities: global.capabilities.clone(),
            forward_compat: (global.forward_compat || global.no_forward_compat).then_some(global.forward_compat),
            input_overrides: self.input_overrides.clone(),
        }
    }

    /// The command line's selection, and then the same for each variant if `all_variants`.
    pub fn selections(&self, all_variants: bool) -> Result<Vec<Selection>> {
        let variants = if all_variants { self.project()?.configure(&self.selection())?.variants } else { Vec::new() };
        let others = variants.into_iter().map(|variant| Selection { variant: Some(variant), ..self.selection() });
        Ok([self.selection()].into_iter().chain(others).collect())
    }

    /// The one asked for; else this machine's, if the project lists it; else the project's first.
    pub fn platform(&self, config: &Config) -> Platform {
        let listed = config.platforms.iter().copied().min_by_key(|one| (*one != Platform::here(), !one.can_be_built()));
        self.global.platform.or(listed).unwrap_or(Platform::here())
    }

    /// Configures and resolves each selection, and brings the lock up to date where that is allowed.
    pub async fn setups(&self, project: &Project, selections: &[Selection]) -> Result<(Lock, Vec<Setup>)> {
        self.saved(self.resolve(project, selections, false).await?)
    }

    /// The same, with the project's own build back end locked too.
    pub async fn setups_for_wheels(&self, project: &Project, selections: &[Selection]) -> Result<(Lock, Vec<Setup>)> {
        self.saved(self.resolve(project, selections, true).await?)
    }

    fn saved(&self, (mut locker, setups): (Locker<'_>, Vec<Setup>)) -> Result<(Lock, Vec<Setup>)> {
        if self.input_overrides.is_empty() {
            locker.save()?;
        }
        Ok((locker.lock, setups))
    }

    /// The same for a command that only looks, and so writes nothing in the project.
    pub async fn unsaved_setups(&self, project: &Project, selections: &[Selection]) -> Result<(Lock, Vec<Setup>)> {
        let (mut locker, setups) = self.resolve(project, selections, false).await?;
        if self.input_overrides.is_empty() && locker.has_changed()? {
            ui::status(
                "Note",
                format!("this uses versions that {FILE} does not pin yet; `cudabuild lock` writes them"),
            );
        }
        Ok((locker.lock, setups))
    }

    async fn resolve<'a>(
        &'a self,
        project: &'a Project,
        selections: &[Selection],
        is_for_wheels: bool,
    ) -> Result<(Locker<'a>, Vec<Setup>)> {
        let update = if self.global.locked { Update::Never } else { Update::AsNeeded };
        let mut locker = Locker::open(self.fetcher()?, project, update).await?;
        locker.is_for_wheels = is_for_wheels;
        let mut setups = Vec::new();
        for selection in selections {
            let config = locker.configure(selection).await?;
            let platform = self.platform(&config);
            let cross = (platform != Platform::here()).then(|| platform.to_string());
            let folder: Vec<String> =
                ["result".to_owned()].into_iter().chain(selection.variant.clone()).chain(cross).collect();
            let out_dir = project.root.join(folder.join("-"));
            let mut setup = new_setup(&mut locker, config, selection, platform, out_dir).await?;
            if platform != Platform::here() && Platform::here().can_be_built() && setup.has_target_tools() {
                let native = native_setup(&mut locker, project, selection).await;
                let doing = "cannot build a command's tools for this machine";
                setup.native = Some(Arc::new(native.map_err(|error| error.context(doing))?));
            }
            setups.push(setup);
        }
        Ok((locker, setups))
    }

    pub async fn unsaved_setup(&self) -> Result<(Lock, Setup)> {
        let (lock, mut setups) = self.unsaved_setups(&self.project()?, &[self.selection()]).await?;
        Ok((lock, setups.remove(0)))
    }

    /// The same, without what the command line adds to the variant.
    #[cfg(unix)]
    pub async fn variants_setup(&self) -> Result<(Lock, Setup)> {
        let selection = Selection { variant: self.global.variant.clone(), ..Selection::default() };
        let (lock, mut setups) = self.unsaved_setups(&self.project()?, &[selection]).await?;
        Ok((lock, setups.remove(0)))
    }

    pub async fn setup(&self) -> Result<(Lock, Setup)> {
        let (lock, mut setups) = self.setups(&self.project()?, &[self.selection()]).await?;
        Ok((lock, setups.remove(0)))
    }
}

async fn new_setup(
    locker: &mut Locker<'_>,
    mut config: Config,
    selection: &Selection,
    platform: Platform,
    out_dir: PathBuf,
) -> Result<Setup> {
    // A fault among the targets is reported before anything is solved.
    let mut graph = Graph::new(&config)?;
    let resolution = locker.resolution(&config, selection, platform).await?;
    let gpus = resolution.gpu_sets(&config.tables);
    let holds_gpus = gpus != GpuSets::of(&config.tables.gpus, &resolution.cuda);
    if holds_gpus {
        config.hold_gpus(gpus);
    }
    let has_extensions = resolution.python().is_some_and(|python| config.build_extensions_for(python, platform));
    if holds_gpus || has_extensions {
        graph = Graph::new(&config)?;
    }
    let name = selection.variant.clone().unwrap_or("default".to_owned());
    Ok(Setup::new(name, config, graph, resolution, out_dir))
}

/// The manifest's own configuration for this machine. A cross build's variant and overlays may fit only its platform.
async fn native_setup(locker: &mut Locker<'_>, project: &Project, cross: &Selection) -> Result<Setup> {
    let selection = Selection { input_overrides: cross.input_overrides.clone(), ..Selection::default() };
    let config = locker.configure(&selection).await?;
    new_setup(locker, config, &selection, Platform::here(), project.root.join("result")).await
}
