//! The host compile of a CUDA source, apart from the fatbin and known by its code alone.
//!
//! Each function gives `None` on any surprise, and the caller then runs nvcc's own command.

use std::sync::Arc;

use super::log::merge_logs;
use super::site::Site;
use crate::base::{Digest, Facts, Result};
use crate::compiler::text::{FatbinSource, HostText, finish_assembly};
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
    site: &dyn Site,
    parts: &HostParts,
    host: &Step,
) -> Result<Option<Assembly>> {
    let Some(empty) = engine.try_run(task, parts.empty_fatbin.clone()).await? else { return Ok(None) };
    let empty = empty.output(&parts.fatbin_source)?;
    let Some(FatbinSource { frame, .. }) = read_fatbin_source(task, engine, &empty).await? else { return Ok(None) };
    let step =
        parts.preprocess(&host.with_input(&parts.fatbin_source, Artifact::inline(frame.clone()).derived_from(&empty)));
    let Some(preprocessed) = site.preprocess_host(task, engine, step).await? else { return Ok(None) };

    let Some(mut result) = compile_text(task, engine, parts, preprocessed.output(HostParts::TEXT)?).await? else {
        return Ok(None);
    };
    result.log = merge_logs([preprocessed.log.as_str(), &result.log]);
    result.trace.absorb(&preprocessed.trace);
    Ok(Some(Assembly { result, frame }))
}

/// The text's bytes are not kept, so it is looked up by its digest before it is read.
async fn compile_text(
    task: &mut Task,
    engine: &Arc<Engine>,
    parts: &HostParts,
    mut file: Artifact,
) -> Result<Option<StepResult>> {
    let unread = parts.compile(file.clone());
    let by_digest = Alias::new(&unread, HostParts::TEXT, "the preprocessor's output", file.file.digest)?;
    if let Some(result) = engine.recall_or_hold(&by_digest, &unread, &mut [&mut file]).await? {
        return Ok(Some(result));
    }
    let store = engine.store.clone();
    let read = move |bytes: Vec<u8>| {
        HostText::new(&bytes).map(|host| Ok((Artifact::written(&store, &host.text)?, host.code))).transpose()
    };
    let Some((text, code)) = engine.with_bytes(task, &file, read).await? else { return Ok(None) };
    let step = parts.compile(text.derived_from(&file));
    let by_code = code.map(|code| Alias::new(&step, HostParts::TEXT, "its code", code)).transpose()?;
    let Some(result) = run_or_recall(task, engine, step, by_code).await? else { return Ok(None) };
    engine.remember(task, &by_digest, result).await.map(Some)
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
        let (mut fatbin, mut source) =
            (fatbinary.output(&parts.fatbin.output)?, fatbinary.output(&parts.fatbin_source)?);
        // The fatbin's bytes are not kept either.
        let unread = parts.assemble(self.result.output(HostParts::ASSEMBLY)?, fatbin.clone());
        let rest =
            Facts::default().add(&parts.file_name, source.file.digest).add("frame", Digest::of(&self.frame)).key();
        let by_digest = Alias::new(&unread, FatbinSource::FATBIN, "its source", rest)?;
        let mut result = match engine.recall_or_hold(&by_digest, &unread, &mut [&mut fatbin, &mut source]).await? {
            Some(result) => result,
            None => {
                let source = read_fatbin_source(task, engine, &source).await?;
                if !source.is_some_and(|source| source.frame == self.frame && source.fatbin_size == fatbin.file.size) {
                    return Ok(None);
                }
                let Some(result) = self.run_assembler(task, engine, parts, fatbin).await? else { return Ok(None) };
                engine.remember(task, &by_digest, result).await?
            }
        };
        result.trace.absorb(&self.result.trace);
        Ok(Some(StepResult { log: self.result.log, ..result }))
    }

    async fn run_assembler(
        &self,
        task: &mut Task,
        engine: &Arc<Engine>,
        parts: &HostParts,
        fatbin: Artifact,
    ) -> Result<Option<StepResult>> {
        let name = parts.file_name.clone();
        let finish = move |bytes: Vec<u8>| Ok(finish_assembly(&bytes, &name));
        let assembly = engine.rewritten(task, &self.result.output(HostParts::ASSEMBLY)?, finish).await?;
        let Some(assembly) = assembly else { return Ok(None) };
        // The assembler's messages name lines too.
        Ok(engine.try_run(task, parts.assemble(assembly, fatbin)).await?.filter(|result| result.log.is_empty()))
    }
}
