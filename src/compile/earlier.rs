//! Skips `cicc`'s optimiser when an earlier run of the same command had the same device code.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::fingerprint::{FrontEnd, Text};
use crate::base::{Digest, Result, blocking};
use crate::code::Outline;
use crate::exec::{Alias, Artifact, Shortcuts, StepResult};
use crate::schedule::Task;
use crate::store::{FileRef, Provenance, Shelf};

/// Raise this when a stored `EarlierRun` would mean something else. It is part of the name of their list.
const FORMAT: &str = "fingerprint 1";
const RUNS_KEPT: usize = 8;
/// A comparison takes up to three runs of the front end.
const FRONT_ENDS: u32 = 3;

/// A full run on this machine. Its text is kept, so that the costly half of its fingerprint can wait for an edit.
#[derive(Clone, Serialize, Deserialize)]
struct EarlierRun {
    text: FileRef,
    outline: Outline,
    arch_list: String,
    device_digest: Digest,
    ptx: FileRef,
}

enum Verdict {
    Reuse(Box<StepResult>, &'static str),
    Run(&'static str),
}

/// Gives the result of `front_end.step`, which is a whole `cicc`.
pub async fn run_or_reuse(task: &mut Task, front_end: &FrontEnd) -> Result<StepResult> {
    let FrontEnd { engine, cicc, step } = front_end;
    if cicc.fingerprinted.is_none() || engine.options.shortcuts == Shortcuts::Never {
        return engine.run(task, step.clone()).await;
    }
    if let Some(result) = engine.cached(step).await? {
        return Ok(result);
    }
    let file = step.input(&cicc.text)?;
    let alias = Alias::new(step, &cicc.text, FORMAT, file.file.digest)?.on_evidence();
    if let Some(result) = engine.recall(&alias, step).await? {
        engine.history.note_reuse(&step.label, "an earlier build matched this text by its fingerprint");
        return Ok(result);
    }
    let text = Text::read(task, engine, file).await?;
    let earlier = EarlierRuns::of(front_end)?;
    match earlier.judge(task, &text).await? {
        Verdict::Reuse(result, ground) => {
            engine.history.note_reuse(&step.label, ground);
            return engine.remember(task, &alias, *result).await;
        }
        Verdict::Run(why) => engine.history.remark(&step.label, why),
    }
    let result = engine.execute(task, step.with_input(&cicc.text, text.file.clone())).await?;
    earlier.add(task, &text, &result).await?;
    Ok(result)
}

/// The last few runs of one command, newest first.
struct EarlierRuns<'a> {
    front_end: &'a FrontEnd,
    path: PathBuf,
}

impl<'a> EarlierRuns<'a> {
    fn of(front_end: &'a FrontEnd) -> Result<Self> {
        let FrontEnd { engine, cicc, step } = front_end;
        let key = Alias::new(step, &cicc.text, FORMAT, Digest::of("any text"))?.key();
        Ok(Self { front_end, path: engine.store.path(Shelf::Index, format!("{key}.runs")) })
    }

    fn load(&self) -> Result<Vec<EarlierRun>> {
        Ok(self.front_end.engine.store.load(&self.path)?.unwrap_or_default())
    }

    /// By the times of the last builds, or else by sizes: the front end's time follows the text, and the rest the PTX.
    fn is_heavy(&self, last: &EarlierRun) -> bool {
        let FrontEnd { engine, step, .. } = self.front_end;
        let time = |kind: &str| {
            let label = step.label.with(kind, &step.label.arch);
            engine.history.like(&engine.store, &label).map(|run| run.cpu)
        };
        match (time("cicc"), time("front-end").or(time("cudafe++").map(|parse| parse * 2))) {
            (Some(whole), Some(front)) => whole > front * FRONT_ENDS,
            _ => last.ptx.size > last.text.size / 4,
        }
    }

    async fn judge(&self, task: &mut Task, text: &Text) -> Result<Verdict> {
        let (FrontEnd { engine, cicc, .. }, mut runs) = (self.front_end, self.load()?);
        if text.outline.asks_for_position {
            return Ok(Verdict::Run("the code asks for its position in the source"));
        }
        let Some(last) = runs.first() else { return Ok(Verdict::Run("there is no earlier run to compare with")) };
        let is_worth_comparing =
            engine.options.shortcuts == Shortcuts::Always || last.arch_list != cicc.arch_list || self.is_heavy(last);
        let has_only_moved = |run: &EarlierRun| run.outline.code == text.outline.code;
        runs.retain(|run| is_worth_comparing || has_only_moved(run));
        if runs.is_empty() {
            return Ok(Verdict::Run("a fingerprint would cost more than it can save"));
        }
        let Some(front) = self.front_end.run(task, &text.file).await? else {
            return Ok(Verdict::Run("its front end does not run alone"));
        };
        let device_digest = self.front_end.device_digest(task, &front).await?;
        runs.retain(|run| run.device_digest == device_digest);
        let Some(run) = runs.iter().find(|run| has_only_moved(run)).or(runs.first()) else {
            return Ok(Verdict::Run("the device code changed"));
        };
        if !engine.store.has_blob(run.ptx.digest) || !engine.store.has_blob(run.text.digest) {
            return Ok(Verdict::Run("the earlier run's files have left the store"));
        }
        let stored = |file| Artifact::stored(file, Default::default());
        if !self.front_end.have_equal_ir(task, text, &Text { file: stored(run.text), outline: run.outline }).await? {
            return Ok(Verdict::Run("the device code changed"));
        }
        let result = self.front_end.as_full_run(front, stored(run.ptx), &Provenance::default());
        let ground = if has_only_moved(run) {
            "by fingerprint: only comments and layout differ from an earlier run"
        } else {
            "by fingerprint: the front end gives the device code of an earlier run"
        };
        Ok(Verdict::Reuse(result.into(), ground))
    }

    async fn add(&self, task: &mut Task, text: &Text, full: &StepResult) -> Result<()> {
        let FrontEnd { engine, cicc, step } = self.front_end;
        let Some(ptx) = &cicc.ptx else { return Ok(()) };
        // If another process made the result meanwhile, that one adds it.
        if text.outline.asks_for_position || !full.output(&cicc.device_file)?.is_temporary() {
            return Ok(());
        }
        if let Some(obstacle) = self.front_end.obstacle(task, full).await? {
            engine.history.remark(&step.label, obstacle);
            return Ok(());
        }
        let (store, file) = (engine.store.clone(), text.file.clone());
        let new = EarlierRun {
            text: blocking(move || store.put_file(&file.to_temp(&store)?)).await?,
            outline: text.outline,
            arch_list: cicc.arch_list.clone(),
            device_digest: self.front_end.device_digest(task, full).await?,
            ptx: full.output(ptx)?.file,
        };
        let runs: Vec<EarlierRun> = [new].into_iter().chain(self.load()?).take(RUNS_KEPT).collect();
        engine.store.save(&self.path, &runs)
    }
}
