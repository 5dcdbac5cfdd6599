//! Runs a plan, and runs it again on the whole texts if the trimmed ones fail.

use std::sync::Arc;
use std::time::Duration;

use memchr::memmem;

use super::kernels;
use super::log::merge_logs;
use super::phases::{Added, PhaseResult, add_all};
use super::site::{Compiled, Site};
use super::trim::note_whole;
use crate::base::{Kind, Result};
use crate::compiler::PhaseKind;
use crate::compiler::text::EMPTIED_MARK;
use crate::exec::{Engine, Label, Trace};
use crate::plan::{PlannedStep, Role, StepGraph, Trim};
use crate::schedule::{Task, Trial};

/// Why the device code that trimmed texts gave cannot stand. `--check` also compiles the whole texts, and fails if they differ.
async fn doubt_of_ptx(task: &mut Task, phases: &[Added], results: &[Arc<PhaseResult>]) -> Result<Option<String>> {
    for (at, (Added { phase, .. }, made)) in phases.iter().zip(results).enumerate() {
        let (engine, planned) = (&phase.engine, &phase.planned);
        let Some((path, ptx)) = made.result.outputs.iter().find(|(path, _)| path.ends_with(".ptx")) else { continue };
        let reads_it = |one: &Added| one.phase.planned.inputs.iter().any(|(_, wire)| wire.step == at);
        // `ptxas` refuses the mark.
        let is_assembled = phases.iter().any(|one| one.phase.planned.kind == PhaseKind::Ptxas && reads_it(one));
        let has_mark = |ptx: Vec<u8>| Ok(memmem::find(&ptx, EMPTIED_MARK.as_bytes()).is_some());
        if !is_assembled && engine.with_bytes(task, ptx, has_mark).await? {
            return Ok(Some("device code calls a function that seemed to be the host's".to_owned()));
        }
        let Role::Cicc(cicc) = &planned.role else { continue };
        let Some((_, wire)) = planned.inputs.iter().find(|(path, _)| *path == cicc.text) else { continue };
        if engine.options.check && !made.is_shared && cicc.kernels.is_empty() {
            let text = task.wait(&phases[wire.step].whole).await?.result.output(&wire.output)?;
            let step = phase.step(task, &[]).await?.with_input(&cicc.text, text);
            if engine.run(task, step).await?.output(path)?.file.digest != ptx.file.digest {
                let error = failed!("{} gives other PTX for trimmed headers than for whole ones", planned.step.label);
                return Err(error.help("set `cuda.trim-headers = false`, and report the file"));
            }
        }
    }
    Ok(None)
}

async fn results_of(task: &mut Task, phases: &[Added]) -> Result<Vec<Arc<PhaseResult>>> {
    task.wait_all(&Vec::from_iter(phases.iter().map(|added| added.node.clone()))).await
}

/// `weight` is a guess at how long its heaviest phase takes. With no `site`, no phase reads the user's files.
pub async fn run_phases(
    task: &mut Task,
    engine: &Arc<Engine>,
    graph: StepGraph,
    weight: Duration,
    site: Option<Arc<dyn Site>>,
) -> Result<Compiled> {
    let (main, trial) = (&graph.steps[graph.output.step].step, Trial::default());
    let (label, keeps_other_files) = (main.label.with(Trim::KIND, ""), main.keeps_other_files);
    let mut phases = add_all(engine, graph.steps.clone(), weight, &site, &[]);
    let outer = std::mem::replace(&mut task.trial, trial.clone());
    let first = results_of(task, &phases).await;
    task.trial = outer;
    let doubt = match &first {
        Ok(results) if trial.has_begun() => doubt_of_ptx(task, &phases, results).await?,
        Err(error) if trial.has_begun() && error.kind() == Kind::Failed => {
            let said = error.output().lines().find(|line| line.contains("error")).unwrap_or_default();
            Some(format!("the trimmed text does not compile: {said}"))
        }
        _ => None,
    };
    let results = match doubt {
        Some(why) => {
            note_whole(engine, &label, &why);
            phases = add_all(engine, graph.steps, weight, &site, &phases);
            results_of(task, &phases).await?
        }
        None => first?,
    };
    let mut trace = Trace::default();
    for one in &results {
        trace.absorb(&one.result.trace);
    }
    let last = &results[graph.output.step].result;
    let mut other_files = last.outputs.clone();
    other_files.retain(|path, _| keeps_other_files && *path != graph.output.output);
    let is_reused = |(added, result): (&Added, &Arc<PhaseResult>)| {
        let PlannedStep { kind, step, .. } = &added.phase.planned;
        let has_run = |label: &Label| engine.history.cpu_in_this_build(label).is_some();
        let for_kernels = step.label.with(kernels::KIND, &step.label.arch);
        kind.is_costly() && !result.is_done_in_parts && !has_run(&step.label) && !has_run(&for_kernels)
    };
    Ok(Compiled {
        output: last.output(&graph.output.output)?,
        other_files,
        log: merge_logs(results.iter().map(|one| one.result.log.as_str())),
        kernels: results.iter().flat_map(|one| &one.kernels).cloned().collect(),
        has_reused: phases.iter().zip(&results).any(is_reused),
        trace,
    })
}
