use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::realize::{Building, Goal};
use super::sharing::Sharing;
use super::watch::Watch;
use super::{Context, develop};
use crate::base::{Platform, Result, Spanned, ui};
use crate::config::{Backend, PYTHON, Template};
use crate::lock::Lock;
use crate::project::Setup;
use crate::realize::Steps;
use crate::toolchain::for_develop::Host;
use crate::wheel::{self, Finished, PyProject, Surroundings};

/// A back end's own output is hidden, so each source is named unless it is a hit.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Args, Default)]
#[command(after_help = "Examples:\n  cudabuild wheel\n  cudabuild wheel --all-variants --out-dir wheelhouse")]
pub struct Wheel {
    /// Build a wheel for the manifest and one for each of its variants
    #[arg(long, conflicts_with = "variant")]
    all_variants: bool,
    /// Write the wheels to DIR instead of dist/
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Leave out the local version, as in +cu130torch2.12, which some indexes refuse
    #[arg(long, conflicts_with = "all_variants")]
    no_local_version: bool,
    /// Give the project's build back end a setting, besides those of [wheel.config-settings]. May be repeated
    #[arg(long = "config-setting", value_name = "KEY=VALUE", value_parser = parse_setting)]
    config_settings: Vec<(String, Template)>,
    /// Write timings.html and a Chrome trace beside the manifest
    #[arg(long)]
    timings: bool,
    /// How many steps run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    // Last, because its help heading also applies to every field after it.
    #[command(flatten)]
    sharing: Sharing,
}

fn parse_setting(text: &str) -> Result<(String, Template), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    let value = Template::parse(&Spanned::by_default(value.to_owned()));
    Ok((key.to_owned(), value.map_err(|error| format!("{error}; {}", error.advice()))?))
}

#[derive(Default, Serialize)]
pub struct Written {
    /// By variant.
    pub wheels: indexmap::IndexMap<String, PathBuf>,
    /// Those of `python-extension` targets. A back end's compiles are counted by `stats`.
    steps: Steps,
    /// The requirements that their binaries have added.
    #[serde(skip)]
    pub added: Vec<String>,
}

impl Written {
    fn add(&mut self, variant: &str, wheel: Finished) {
        self.wheels.insert(variant.to_owned(), wheel.path);
        self.added.extend(wheel.added);
    }
}

/// A setup, and the local version of its wheel.
type Wanted = (Setup, Option<String>);

fn check_has_a_way(setup: &Setup) -> Result<()> {
    let (config, platform) = (&setup.config, setup.resolution.slot.platform);
    if platform != Platform::here() {
        let error = invalid!("the wheel of `{}` is for {platform}, and can be built only there", setup.name);
        return Err(error.help("build this machine's variants one by one, with --variant"));
    }
    if config.extensions().next().is_some() || config.backend.is_some() {
        return Ok(());
    }
    if Backend::read(&config.root)?.is_some_and(|backend| !backend.is_cudabuild()) && !config.tools.contains_key(PYTHON)
    {
        return Err(invalid!("a wheel needs a locked Python").help("add python = \"3.12\" under [tools]"));
    }
    let error = invalid!("the project has no `python-extension` target, and no build back end of its own");
    Err(error.help("add a target with kind = \"python-extension\", or run this beside a setup.py"))
}

impl Wheel {
    pub fn into_directory(out_dir: PathBuf, no_local_version: bool) -> Self {
        Self { out_dir: Some(out_dir), no_local_version, ..Self::default() }
    }

    async fn of_targets(
        &self,
        context: &Context,
        lock: &Lock,
        wanted: Vec<Wanted>,
        out_dir: &Path,
        (written, watch): (&mut Written, &mut Watch),
    ) -> Result<()> {
        let (fetcher, (mut setups, locals)): (_, (Vec<_>, Vec<_>)) = (context.fetcher()?, wanted.into_iter().unzip());
        let Some(first) = setups.first() else { return Ok(()) };
        let (project, scratch, mut wheels) = (PyProject::read(&first.config.root)?, fetcher.store.temp(), Vec::new());
        for (index, setup) in setups.iter_mut().enumerate() {
            setup.out_dir = scratch.join(index.to_string());
            wheels.push(wheel::of_extensions(&project, setup)?);
            wheels[index].check_torch_range(setup)?;
        }
        let building = Building::with_options(self.jobs, self.sharing.clone());
        let started = crate::launcher::now();
        let built = building.build_setups(context, Arc::new(lock.clone()), setups, &[], Goal::Wheels).await?;
        for ((mut wheel, setup), local) in wheels.into_iter().zip(&built.setups).zip(locals) {
            wheel.add_extensions(setup)?;
            let surroundings = Surroundings::of_result(fetcher, lock, setup).await?;
            written.add(&setup.name, wheel::finish(wheel, &surroundings, local.as_deref(), &fetcher.store, out_dir)?);
        }
        written.steps = built.report.steps;
        watch.add(started, built.runs);
        Ok(())
    }

    async fn of_backend(
        &self,
        context: &Context,
        lock: &Lock,
        (setup, local): &Wanted,
        out_dir: &Path,
        watch: &mut Watch,
    ) -> Result<Finished> {
        let (fetcher, scratch) = (context.fetcher()?, context.fetcher()?.store.temp());
        let wheels = wheel::site_prefix(lock, setup).ok_or_else(|| failed!("the lock has no build back end"))?;
        let site = fs_err::canonicalize(fetcher.prefix(&wheels).await?)?;
        let mut environment = develop::environment(context, lock, setup, &self.sharing, Host::ForWheels).await?;
        let (name, journals) = watch.variable();
        environment.variables.insert(name.to_owned(), journals.display().to_string());
        environment.variables.extend(
            self.jobs
                .iter()
                .flat_map(|jobs| ["MAX_JOBS", "CUDABUILD_JOBS"].map(|name| (name.to_owned(), jobs.to_string()))),
        );
        ui::status(
            "Building",
            format!("a wheel with the project's back end, for {}; -v shows its output", setup.resolution.summary()),
        );
        let places = [&*environment.top, &site, &scratch];
        let settings = setup.config.wheel.config_settings(&self.config_settings, &environment.values);
        let backend = wheel::run_backend(&fetcher.store, (lock, setup), places, environment.variables, settings);
        let made = watch.during(backend).await?;
        let surroundings = Surroundings::of_backend(lock, setup, &environment.top, &site);
        wheel::finish(made, &surroundings, local.as_deref(), &fetcher.store, out_dir)
    }

    pub async fn build(&self, context: &Context, lock: &Lock, setups: Vec<Setup>) -> Result<Written> {
        setups.iter().try_for_each(check_has_a_way)?;
        self.sharing.open(context, Some(&setups[0].config))?;
        let out_dir = std::path::absolute(self.out_dir.clone().unwrap_or_else(|| setups[0].config.root.join("dist")))?;
        crate::base::files::expect_utf8(&out_dir)?;
        if out_dir.exists() && !out_dir.is_dir() {
            return Err(
                invalid!("{} is not a directory", out_dir.display()).help("move it, or specify another with --out-dir")
            );
        }
        let root = &setups[0].config.root.clone();
        let locals = wheel::local_versions(&Vec::from_iter(&setups))
            .into_iter()
            .map(|local| (!self.no_local_version).then_some(local));
        let (by_backend, of_targets): (Vec<Wanted>, _) =
            setups.into_iter().zip(locals).partition(|(setup, _)| setup.config.backend.is_some());
        if by_backend.is_empty() && !self.config_settings.is_empty() {
            let error = invalid!("--config-setting is for a build back end, and this wheel is made of targets");
            return Err(error.help("change the manifest's values with --set"));
        }
        let (mut written, mut watch) = (Written::default(), Watch::new(context, root, self.timings, Some(PATIENCE))?);
        self.of_targets(context, lock, of_targets, &out_dir, (&mut written, &mut watch)).await?;
        for wanted in &by_backend {
            written.add(&wanted.0.name, self.of_backend(context, lock, wanted, &out_dir, &mut watch).await?);
        }
        watch.finish().map(|()| written)
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        let selections = context.selections(self.all_variants)?;
        let (lock, setups) = context.setups_for_wheels(&context.project()?, &selections).await?;
        let written = self.build(context, &lock, setups).await?;
        if context.global.json {
            return ui::json(&written);
        }
        for path in written.wheels.values() {
            ui::out(path.strip_prefix(&context.here).unwrap_or(path).display());
        }
        Ok(())
    }
}
