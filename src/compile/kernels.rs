//! `cicc` under `--kernels`, which compiles only the wanted kernels in full.

use std::collections::BTreeSet;

use super::cicc::{FrontEnd, is_from_optimiser};
use super::log::diagnostics;
use crate::base::{Kind, Result};
use crate::compiler::text::{Trimmed, ptx};
use crate::exec::{Keep, Step, StepResult};
use crate::schedule::Task;
use crate::store::{Provenance, Reuse};

pub const KIND: &str = "cicc-kernels";

/// What `Trimmed` tells of a first run.
#[derive(Default)]
struct Findings {
    names: Vec<String>,
    sharing: BTreeSet<usize>,
    added_strings: BTreeSet<Vec<u8>>,
    last_kernel_prints: bool,
}

/// Returns the result, and the `__PRETTY_FUNCTION__` of every kernel.
pub async fn run_trimmed(task: &mut Task, front_end: &FrontEnd) -> Result<(StepResult, Vec<String>)> {
    let FrontEnd { engine, cicc, step } = front_end;
    let Some(mut result) = run_keeping(task, front_end, BTreeSet::new()).await? else {
        let whole = engine.run(task, step.clone()).await?;
        return Ok((marked(task, front_end, whole, Findings::default()).await?, Vec::new()));
    };
    let mut functions = Vec::new();
    if let Some(path) = &cicc.ptx {
        let list = |bytes: Vec<u8>| Ok(ptx::functions(&bytes).into_iter().map(<[u8]>::to_vec).collect());
        functions = engine.with_bytes(task, &result.output(path)?, list).await?;
    }
    let wanted = cicc.kernels.clone();
    let read = move |device_file: Vec<u8>| {
        let (trimmed, functions) = (Trimmed::read(&device_file), Vec::from_iter(functions.iter().map(Vec::as_slice)));
        Ok(Findings {
            names: trimmed.names().map(str::to_owned).collect(),
            sharing: trimmed.sharing(&functions, &wanted),
            added_strings: trimmed.added_strings(&wanted),
            last_kernel_prints: trimmed.last_kernel_prints(),
        })
    };
    let found = engine.with_bytes(task, &result.output(&cicc.device_file)?, read).await?;
    if !found.sharing.is_empty() {
        result = run_keeping(task, front_end, found.sharing.clone()).await?.unwrap_or(result);
    }
    // The front end's messages quote lines, and so must come from the text as the user wrote it.
    if !result.log.is_empty()
        && let Some(front) = front_end.run(task, step.input(&cicc.text)?).await?
    {
        let later = diagnostics(&result.log).into_iter().filter(|text| is_from_optimiser(text));
        result.log = [front.log].into_iter().chain(later).collect::<Vec<_>>().join("\n");
    }
    let names = found.names.clone();
    Ok((marked(task, front_end, result, found).await?, names))
}

/// `None` if the source defines no kernel.
async fn run_keeping(task: &mut Task, front_end: &FrontEnd, kept: BTreeSet<usize>) -> Result<Option<StepResult>> {
    let FrontEnd { engine, cicc, step } = front_end;
    let (text, wanted) = (step.input(&cicc.text)?, cicc.kernels.clone());
    let trim = move |text: Vec<u8>| Ok(Trimmed::text(&text, &wanted, &kept));
    let Some(trimmed) = engine.rewritten(task, text, trim).await? else { return Ok(None) };
    let mut trimmed = cicc.with_device_file(step.with_input(&cicc.text, trimmed), Keep::Private);
    trimmed.label = step.label.with(KIND, &step.label.arch);
    match engine.run(task, trimmed).await {
        Err(error) if error.kind() == Kind::Failed => {
            // An error in the user's code is shown as a full build shows it.
            engine.run(task, Step { label: step.label.clone(), ..cicc.front_end(step) }).await?;
            Err(error.help("its front end accepts the file without --kernels"))
        }
        other => other.map(Some),
    }
}

async fn marked(task: &mut Task, front_end: &FrontEnd, mut result: StepResult, found: Findings) -> Result<StepResult> {
    if let Some(path) = &front_end.cicc.ptx {
        let mark = move |bytes: Vec<u8>| {
            ptx::mark_as_partial(ptx::declare_last(&bytes, &found.added_strings), found.last_kernel_prints).map(Some)
        };
        let marked = front_end.engine.rewritten(task, &result.output(path)?, mark).await?;
        result.outputs.extend(marked.map(|ptx| (path.clone(), ptx)));
    }
    // The stub is that of a full build, which may reuse the host compile that is made from it.
    let stub = front_end.cicc.stub.as_ref().and_then(|path| result.outputs.remove_entry(path));
    let mut result = result.resting_on(&Provenance { reuse: Reuse::ThisMachine, ..Provenance::default() });
    result.outputs.extend(stub);
    Ok(result)
}
