//! One run of `realize`: builds every configuration in one graph, and writes their results.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::build::{Build, Session};
use super::deliver::result;
use super::messages::Logs;
use super::request::{BuildRequest, Report};
use crate::base::{Kind, Result, guard, ui};
use crate::config::Target;
use crate::exec::Engine;
use crate::lock::Lock;
use crate::project::Setup;
use crate::schedule::Task;
use crate::store::Stamps;

/// How often a build starts over when files move under it.
const ATTEMPTS: usize = 4;

/// What is asked of one configuration.
struct Goal<'a> {
    build: &'a Arc<Build>,
    selected: Vec<&'a Target>,
    wanted: Vec<&'a Target>,
    /// What its targets' names start with in a report.
    variant: String,
}

pub async fn realize(
    engine: &Arc<Engine>,
    lock: &Arc<Lock>,
    setups: &[Arc<Setup>],
    request: &BuildRequest,
) -> Result<Report> {
    let Some(project) = setups.first().map(|setup| &setup.config.root) else { return Ok(Report::default()) };
    if !request.dry_run {
        for folder in setups.iter().map(|setup| &setup.out_dir).chain(&request.copy_to) {
            result::prepare(engine, folder).await?;
        }
    }
    let stamps = Arc::new(Stamps::load(&engine.store, project));
    let mut attempts = 1;
    let outcome = loop {
        match attempt(&Session::new(engine, lock, request, stamps.clone()), setups).await {
            Err(error) if error.kind() == Kind::Stale && attempts < ATTEMPTS => ui::status("Restarting", error),
            outcome => break outcome,
        }
        attempts += 1;
    };
    let saved = stamps.save(&engine.store).and(engine.history.save(&engine.store).await);
    let mut report = outcome?;
    saved?;
    let steps = &mut report.steps;
    for run in guard(&engine.history.runs).iter() {
        *steps.run_by_kind.entry(run.label.kind.clone()).or_default() += 1;
        steps.run += 1;
        steps.remote += usize::from(run.is_remote);
    }
    steps.cached = engine.records.hits();
    steps.downloaded = engine.records.caches.downloaded.load(Relaxed);
    steps.packages_fetched = engine.fetcher.downloaded.load(Relaxed);
    Ok(report)
}

async fn attempt(session: &Arc<Session>, setups: &[Arc<Setup>]) -> Result<Report> {
    let (engine, request) = (&session.engine, &session.request);
    let mut builds = Vec::new();
    for setup in setups {
        let extensions = || setup.config.extensions().map(|target| target.name.clone()).collect();
        let selected = setup.select(&if request.for_wheels { extensions() } else { request.targets.clone() })?;
        builds.push((Build::new(session, setup, &selected).await?, selected));
    }
    let mut goals = Vec::new();
    for (build, selected) in &builds {
        let name = &build.setup.name;
        let variant = if setups.len() > 1 && name != "default" { format!("{name}/") } else { String::new() };
        goals.push(Goal { build, wanted: build.wanted(selected)?, selected: selected.clone(), variant });
    }
    if request.dry_run {
        return engine.schedule(false, async |task| preview(task, &goals).await).await;
    }
    let (project, out_dir) = (&setups[0].config.root, &setups[0].out_dir);
    let outcome = engine.schedule(request.keep_going, async |task| {
        let built = build_all(task, &goals).await;
        session.progress.finish_and_clear();
        built?;
        if engine.options.check {
            return super::check::verdict(engine, project, out_dir).await.map(|()| Report::default());
        }
        if !request.kernels.is_empty() {
            check_kernels(task, &goals, &request.kernels).await?;
        }
        deliver_all(task, &goals).await
    });
    let outcome = outcome.await;
    let logs = std::mem::take(&mut *guard(&session.logs));
    let saved = if engine.options.check { Ok(()) } else { save_logs(engine, project, logs) };
    outcome.and_then(|report| saved.map(|()| report))
}

/// Every target below those that are wanted is at least planned and looked up, for its errors and its messages.
async fn build_all(task: &mut Task, goals: &[Goal<'_>]) -> Result<()> {
    let mut nodes = Vec::new();
    for Goal { build, selected, wanted, .. } in goals {
        nodes.extend(wanted.iter().map(|target| build.result(target).any()));
        for target in build.setup.graph.closure_less_tools(selected).into_iter().filter(|one| build.setup.builds(one)) {
            nodes.push(if target.command.is_some() { build.command(target).any() } else { build.lookup(target).any() });
        }
    }
    task.join(&nodes).await
}

async fn check_kernels(task: &mut Task, goals: &[Goal<'_>], wanted: &[String]) -> Result<()> {
    let mut names = BTreeSet::new();
    for goal in goals {
        names.extend(goal.build.kernel_names(task).await?);
    }
    super::kernels::check_matches(wanted, &names)
}

async fn deliver_all(task: &mut Task, goals: &[Goal<'_>]) -> Result<Report> {
    let mut report = Report::default();
    for Goal { build, selected, wanted, variant } in goals {
        let (account, contents) = (build.account()?, build.contents(task, selected, wanted).await?);
        build.check_verdicts(task, &contents.targets).await?;
        report.run_folder = build.deliver(&contents, &account.records).await?;
        for (target, found) in &contents.targets {
            report.has_coverage |= found.other_files.keys().any(|path| path.ends_with(".gcno"));
            report.outputs.insert(format!("{variant}{}", target.name), build.output(&contents, target, found));
        }
        let watched = [build.roots.watched(), build.for_tools().roots.watched()].concat();
        report.folders.extend(watched.into_iter().filter(|folder| !folder.starts_with(build.engine.store.root())));
        report.inputs.extend(account.inputs);
        report.records.extend(account.records);
    }
    Ok(report)
}

async fn preview(task: &mut Task, goals: &[Goal<'_>]) -> Result<Report> {
    let (mut pending, mut steps) = (Vec::new(), Vec::new());
    for Goal { build, wanted, variant, .. } in goals {
        let lookups: Vec<_> = wanted.iter().map(|target| build.lookup(target)).collect();
        let found = task.wait_all(&lookups).await?;
        let stale: Vec<&Target> =
            wanted.iter().zip(found).filter(|(_, found)| found.is_none()).map(|(one, _)| *one).collect();
        pending.extend(stale.iter().map(|target| format!("{variant}{}", target.name)));
        for mut step in build.known_steps(task, &stale, true).await?.into_iter().filter(|step| !step.is_cached) {
            step.label.target.insert_str(0, variant);
            step.label.source = build.messages.localize(&step.label.source);
            steps.push(step.label);
        }
    }
    Ok(Report { pending: Some(pending), pending_steps: Some(steps), ..Report::default() })
}

fn save_logs(engine: &Engine, project: &Path, logs: Logs) -> Result<()> {
    let path = engine.store.project_file(project, "logs");
    let old: Logs = engine.store.load(&path)?.unwrap_or_default();
    let new: Logs = old.clone().into_iter().chain(logs).collect();
    if new == old { Ok(()) } else { engine.store.save(&path, &new) }
}
