//! The host compile of a CUDA source, apart from the fatbin and known by its code alone.
//!
//! Each function gives `None` on any surprise, and the caller then runs nvcc's own command.

use std::sync::Arc;

use super::inputs::Inputs;
use super::log::merge_logs;
use crate::base::Result;
use crate::code::{FatbinSource, HostText, finish_assembly};
use crate::exec::{Alias, Artifact, Engine, Step, StepResult};
use crate::plan::HostParts;
use crate::schedule::Task;

pub struct Assembly {
    result: StepResult,
    /// What it took for the file that hands over the fatbin.
    frame: Vec<u8>,
}

async fn read_fatbin_source(task: &mut Task, engine: &Engine, file: &Artifact) -> Result<Option<FatbinSource>> {
    engine.with_bytes(task, file, |text| Ok(FatbinSource::parse(&text))).await
}

/// `host` is nvcc's step, with all its inputs but the fatbin.
pub async fn compile(
    task: &mut Task,
    engine: &Arc<Engine>,
    inputs: &dyn Inputs,
    parts: &HostParts,
    host: &Step,
) -> Result<Option<Assembly>> {
    let Some(empty) = engine.try_run(task, parts.empty_fatbin.clone()).await? else { return Ok(None) };
    let empty = empty.output(&parts.fatbin_source)?;
    let Some(FatbinSource { frame, .. }) = read_fatbin_source(task, engine, &empty).await? else { return Ok(None) };
    let step =
        parts.preprocess(&host.with_input(&parts.fatbin_source, Artifact::inline(frame.clone()).derived_from(&empty)));
    let Some(preprocessed) = inputs.preprocess_host(task, engine, step).await? else { return Ok(None) };

    let (store, file) = (engine.store.clone(), preprocessed.output(HostParts::TEXT)?);
    let read = move |bytes: Vec<u8>| {
        HostText::new(&bytes).map(|host| Ok((Artifact::written(&store, &host.text)?, host.code))).transpose()
    };
    let Some((text, code)) = engine.with_bytes(task, &file, read).await? else { return Ok(None) };
    let step = parts.compile(text.derived_from(&file));
    let code = code.filter(|_| parts.is_optimised);
    let alias = code.map(|code| Alias::new(&step, HostParts::TEXT, "its code", code)).transpose()?;
    let Some(mut result) = run_or_recall(task, engine, step, alias).await? else { return Ok(None) };
    result.log = merge_logs([preprocessed.log.as_str(), &result.log]);
    result.trace.absorb(&preprocessed.trace);
    Ok(Some(Assembly { result, frame }))
}

async fn run_or_recall(
    task: &mut Task,
    engine: &Arc<Engine>,
    step: Step,
    alias: Option<Alias>,
) -> Result<Option<StepResult>> {
    if let Some(alias) = &alias
        && let Some(result) = engine.recall(alias, &step).await?
    {
        engine.history.note_reuse(&step.label, "the host code is unchanged, but for its positions and the fatbin");
        return Ok(Some(result));
    }
    let Some(result) = engine.try_run(task, step).await? else { return Ok(None) };
    // gcc keeps quiet about some things inside macros, and cannot know that the stub's came from any.
    if result.log.lines().any(|line| line.contains(".stub.c:") && line.contains(": warning: ")) {
        return Ok(None);
    }
    // A message names a line, so it holds only for this text.
    let Some(alias) = alias.filter(|_| result.log.is_empty()) else { return Ok(Some(result)) };
    let assembly = result.output(HostParts::ASSEMBLY)?;
    if !engine.with_bytes(task, &assembly, |bytes| Ok(HostText::is_general(&bytes))).await? {
        return Ok(Some(result));
    }
    engine.remember(task, &alias, result).await.map(Some)
}

impl Assembly {
    pub async fn assemble(
        self,
        task: &mut Task,
        engine: &Arc<Engine>,
        parts: &HostParts,
        fatbinary: &StepResult,
    ) -> Result<Option<StepResult>> {
        let (fatbin, name) = (fatbinary.output(&parts.fatbin.output)?, parts.file_name.clone());
        let source = read_fatbin_source(task, engine, &fatbinary.output(&parts.fatbin_source)?).await?;
        if !source.is_some_and(|source| source.frame == self.frame && source.fatbin_size == fatbin.file.size) {
            return Ok(None);
        }
        let finish = move |bytes: Vec<u8>| Ok(finish_assembly(&bytes, &name));
        let assembly = engine.rewritten(task, &self.result.output(HostParts::ASSEMBLY)?, finish).await?;
        let Some(assembly) = assembly else { return Ok(None) };
        // The assembler's messages name lines too.
        let assembled = engine.try_run(task, parts.assemble(assembly, fatbin)).await?;
        let Some(mut result) = assembled.filter(|result| result.log.is_empty()) else { return Ok(None) };
        result.trace.absorb(&self.result.trace);
        Ok(Some(StepResult { log: self.result.log, ..result }))
    }
}
