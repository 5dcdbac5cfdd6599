//! The steps of a compile, as far as they are known with nothing run.

use std::sync::Arc;

use super::locked::{Locked, object_query};
use crate::base::{Result, unique};
use crate::compiler::nvcc::Script;
use crate::exec::{Engine, Label, StepResult};
use crate::plan::{CompileRequest, PlannedStep, Role, Trim};

pub struct KnownStep {
    pub label: Label,
    /// The earlier steps whose outputs it takes.
    pub needs: Vec<usize>,
    /// If not, it may still turn out to be, once those have run.
    pub is_cached: bool,
}

/// What the next phase gets. `None` if that is not known yet.
async fn as_trimmed(
    engine: &Arc<Engine>,
    trim: &Trim,
    label: &Label,
    mut made: StepResult,
    path: String,
) -> Result<Option<StepResult>> {
    let Some(step) = trim.step(label, &made, made.output(&path)?) else { return Ok(Some(made)) };
    let Some(trimmed) = engine.peek(&step).await? else { return Ok(None) };
    made.outputs.extend(Trim::text(&trimmed).ok().map(|text| (path, text)));
    Ok(Some(made))
}

/// The last one makes the object. Until nvcc's dry run has a record, a CUDA source is one step of the kind `nvcc`.
pub async fn known_steps(engine: &Arc<Engine>, request: &Arc<CompileRequest>) -> Result<Vec<KnownStep>> {
    let alone =
        |kind: &str, is_cached: bool| vec![KnownStep { label: request.label(kind), needs: Vec::new(), is_cached }];
    if request.device_code().is_none() && request.trimmed_compile().is_none() {
        return Ok(alone("compile", engine.peek(&request.host_step()).await?.is_some()));
    }
    let has_object = engine.records.lookup(&object_query(request)?).await?.is_some();
    if request.device_code().is_none() {
        return Ok(alone("compile", has_object));
    }
    let Some(dry_run) = engine.peek(&request.dry_run()).await? else { return Ok(alone("nvcc", has_object)) };
    let Ok(script) = Script::parse(&dry_run.log) else { return Ok(alone("nvcc", has_object)) };

    let (site, graph) = (Locked::new(request.clone(), None), request.plan(&script, &dry_run.trace.provenance)?);
    let (mut known, mut results) = (Vec::new(), Vec::<Option<StepResult>>::new());
    for PlannedStep { role, kind, mut step, inputs, .. } in graph.steps {
        let (label, output) = (step.label.clone(), step.outputs.first().map(|(path, _)| path.clone()));
        let made = inputs
            .iter()
            .map(|(path, wire)| Some((path.clone(), results[wire.step].as_ref()?.output(&wire.output).ok()?)));
        let mut result = None;
        if let Some(files) = made.collect::<Option<Vec<_>>>()
            && !has_object
            && !matches!(&role, Role::Cicc(cicc) if !cicc.kernels.is_empty())
        {
            step.inputs.splice(..0, files);
            result = engine.peek(&site.attach(kind, step)).await?.inspect(|found| site.note(found));
        }
        let needs = unique(inputs.iter().map(|(_, wire)| wire.step));
        known.push(KnownStep { label, needs, is_cached: has_object || result.is_some() });
        results.push(match (role, result.clone().zip(output)) {
            (Role::Preprocess(trim), Some((made, path))) => {
                as_trimmed(engine, &trim, &known[known.len() - 1].label, made, path).await?
            }
            _ => result,
        });
    }
    Ok(known)
}
