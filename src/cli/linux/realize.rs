use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::Args;

use super::Context;
use crate::base::{Result, files, ui};
use crate::config::Selection;
use crate::exec::{Engine, Options, Run};
use crate::project::Setup;
use crate::realize::{BuildRequest, Report, realize};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild realize\n  cudabuild realize kernels --capabilities 8.0,9.0a --overlay debug"
)]
pub struct Realize {
    /// The targets to build [default: all]
    targets: Vec<String>,
    /// List the targets that are out of date and the steps that may run, and build nothing
    #[arg(long)]
    dry_run: bool,
    /// Build the manifest and each of its variants
    #[arg(long, conflicts_with_all = ["variant", "out_dir", "copy_to"])]
    all_variants: bool,
    // Last, because its help heading also applies to every field after it.
    #[command(flatten)]
    build: Building,
}

/// The options of every command that builds.
#[derive(Args, Default)]
pub struct Building {
    /// How many steps run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// How much memory the running steps may take, as in 16G [default: 85% of the machine's or container's]
    #[arg(long, value_name = "SIZE", value_parser = crate::base::parse_size)]
    memory: Option<u64>,
    /// Write timings.html and a Chrome trace beside the results
    #[arg(long)]
    timings: bool,
    /// After a failure, go on with all that does not depend on it
    #[arg(short, long)]
    keep_going: bool,
    /// Compile in full only the kernels whose names contain TEXT; any other traps when launched. May be repeated
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernels: Vec<String>,
    /// Write the results to DIR instead of result/
    #[arg(long, value_name = "DIR")]
    out_dir: Option<PathBuf>,
    /// Also write a self-contained directory that runs on any machine with a driver
    #[arg(long, value_name = "DIR")]
    copy_to: Option<PathBuf>,
    /// Add the locked libraries that a link against the result needs, for a machine with no CUDA
    #[arg(long)]
    with_libraries: bool,
    /// Use this module id, to compare an object with plain nvcc's
    #[arg(long, hide = true)]
    module_id: Option<String>,
    /// Afterwards build everything again with no cache, and compare
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    pub sharing: super::sharing::Sharing,
}

pub struct Built {
    pub report: Report,
    pub lock: Arc<crate::lock::Lock>,
    pub setups: Vec<Arc<Setup>>,
    pub runs: Vec<Run>,
}

/// What a command builds for.
#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Results,
    /// The results, for a cache.
    Push,
    /// The results, and a directory to start their programs from.
    Run,
    /// The extensions alone.
    Wheels,
    DryRun,
}

impl Built {
    /// Where a program of a build for `Goal::Run` is to be started from.
    pub fn program(&self, target: &str) -> Option<PathBuf> {
        let within = self.report.outputs.get(target)?.path.strip_prefix(&self.setups[0].out_dir).ok()?;
        Some(self.report.run_folder.as_ref()?.path.join(within))
    }

    /// The variables that put a program's coverage counts beside their notes, from whichever directory it runs.
    pub fn coverage_variables(&self) -> Vec<(&'static str, OsString)> {
        if !self.report.has_coverage || std::env::var_os("GCOV_PREFIX").is_some() {
            return Vec::new();
        }
        // An object names its counts as /proc/self/cwd/result/PATH.
        vec![("GCOV_PREFIX", self.setups[0].out_dir.clone().into()), ("GCOV_PREFIX_STRIP", "4".into())]
    }
}

impl Building {
    pub fn into_directory(out_dir: PathBuf, jobs: Option<NonZeroUsize>) -> Self {
        Self { out_dir: Some(out_dir), jobs, ..Self::default() }
    }

    pub fn with_options(jobs: Option<NonZeroUsize>, sharing: super::sharing::Sharing) -> Self {
        Self { jobs, sharing, ..Self::default() }
    }

    pub async fn build(
        &self,
        context: &Context,
        selections: &[Selection],
        targets: &[String],
        goal: Goal,
    ) -> Result<Built> {
        let project = context.project()?;
        let config = project.configure(&selections[0])?;
        let platform = context.platform(&config);
        if !platform.can_be_built() {
            return Err(invalid!("{platform} can be locked but not built")
                .help("builds run on x86-64 and ARM Linux, WSL2 included"));
        }
        self.sharing.open(context, Some(&config))?;
        if !self.kernels.is_empty() && (self.copy_to.is_some() || goal == Goal::Push) {
            return Err(invalid!("a build with --kernels cannot be shipped or pushed, as its other kernels trap")
                .help("leave out --kernels"));
        }
        let (lock, mut setups) = match goal {
            Goal::DryRun => context.unsaved_setups(&project, selections).await?,
            _ => context.setups(&project, selections).await?,
        };
        setups.retain(|setup| setup.resolution.slot.platform.can_be_built());
        if let Some(folder) = &self.out_dir {
            setups[0].out_dir = std::path::absolute(folder)?;
        }
        self.build_setups(context, Arc::new(lock), setups, targets, goal).await
    }

    pub async fn build_setups(
        &self,
        context: &Context,
        lock: Arc<crate::lock::Lock>,
        setups: Vec<Setup>,
        targets: &[String],
        goal: Goal,
    ) -> Result<Built> {
        let (started, root, dry_run) = (Instant::now(), setups[0].config.root.clone(), goal == Goal::DryRun);
        let caches = self.sharing.open(context, Some(&setups[0].config))?;
        files::expect_utf8(&root)?;
        files::expect_utf8(&setups[0].out_dir)?;
        if self.timings {
            crate::realize::check_timings_fit(&setups[0].out_dir)?;
        }
        let setups = Vec::from_iter(setups.into_iter().map(Arc::new));
        let mut options = Options::default();
        options.jobs = self.jobs.map_or(options.jobs, usize::from);
        options.memory = self.memory.unwrap_or(options.memory);
        let is_pushed = goal == Goal::Push || caches.takes_pushes();
        let needs_proof = is_pushed || self.copy_to.is_some() || self.check || goal == Goal::Wheels;
        options.shortcuts =
            super::reuse::shortcuts(!needs_proof && setups.iter().all(|setup| setup.config.reuse_device_code))?;
        let engine = Engine::new(context.fetcher()?.clone(), &root, options.clone());
        let (here, module_id) = (context.here.clone(), self.module_id.clone());
        let request = BuildRequest {
            targets: targets.to_vec(),
            keep_going: self.keep_going,
            dry_run,
            here,
            module_id,
            kernels: self.kernels.clone(),
            for_wheels: goal == Goal::Wheels,
            for_run: goal == Goal::Run,
            with_libraries: self.with_libraries,
            copy_to: self.copy_to.as_ref().map(std::path::absolute).transpose()?,
        };
        let mut report = realize(&engine, &lock, &setups, &request).await?;
        let runs = crate::base::guard(&engine.history.runs).clone();
        if self.timings && !dry_run {
            crate::realize::write_timings(runs.clone(), &setups[0].out_dir)?;
        }
        if self.check && !dry_run {
            let again = Engine::new(context.fetcher()?.clone(), &root, Options { check: true, ..options });
            let steps = realize(&again, &lock, &setups, &request).await?.steps.run;
            ui::status("Checked", format!("{steps} steps gave the same bytes again"));
        }
        if !dry_run {
            let (caches, written) = (&engine.records.caches, crate::base::guard(&engine.records.written).clone());
            caches.push_to_all(&engine.store, &report.records).await;
            report.steps.uploaded = caches.offer_to_cluster(&engine.store, written).await;
            let (steps, seconds) = (&report.steps, started.elapsed().as_secs_f64());
            let remote =
                if engine.cluster.is_some() { format!(" ({} on the cluster)", steps.remote) } else { String::new() };
            ui::status("Finished", format!("{} run{remote}, {} cached, in {seconds:.2} s", steps.run, steps.cached));
        }
        Ok(Built { report, lock, setups, runs })
    }
}

impl Realize {
    pub async fn run(self, context: &Context) -> Result<()> {
        let selections = context.selections(self.all_variants)?;
        let goal = if self.dry_run { Goal::DryRun } else { Goal::Results };
        let report = self.build.build(context, &selections, &self.targets, goal).await?.report;
        if context.global.json {
            return ui::json(&report);
        }
        for step in report.pending_steps.iter().flatten() {
            ui::status("May run", step);
        }
        for target in report.pending.iter().flatten() {
            ui::out(format!("{target} is out of date"));
        }
        for output in report.outputs.values() {
            ui::out(output.path.strip_prefix(&context.here).unwrap_or(&output.path).display());
        }
        Ok(())
    }
}
