//! Skips `cicc`'s optimiser when an earlier run of the same command had the same device code.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fingerprint::{FrontEnd, Text};
use crate::base::{Digest, Result, blocking};
use crate::code::{Outline, Reached, edited_device_function};
use crate::exec::{Alias, Artifact, Shortcuts, StepResult};
use crate::schedule::Task;
use crate::store::{FileRef, Provenance, Shelf};

/// Raise this when a stored `EarlierRun` would mean something else. It is part of the name of their list.
const FORMAT: &str = "fingerprint 3";
const CHANGED: &str = "the device code changed";
const RUNS_KEPT: usize = 8;
/// A comparison takes up to three runs of the front end.
const FRONT_ENDS: u32 = 3;

/// A full run on this machine, with its own text or a later one that matched. The text is kept, so that the costly half of
/// its fingerprint can wait for an edit.
#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierRun {
    text: FileRef,
    outline: Outline,
    arch_list: String,
    device_digest: Digest,
    /// The names of the functions that its kernels use.
    functions: FileRef,
    ptx: FileRef,
    cpu: Duration,
}

/// What can be told before the costly half of a fingerprint.
pub enum Prospect {
    /// The step is not open to a fingerprint.
    Plain,
    Cached(StepResult),
    /// With the reason that it must run.
    Changed(Text, &'static str),
    /// The first half matches that of `run`.
    Likely {
        text: Text,
        front: Box<StepResult>,
        run: Box<EarlierRun>,
    },
}

fn alias(FrontEnd { cicc, step, .. }: &FrontEnd) -> Result<Alias> {
    Ok(Alias::new(step, &cicc.text, FORMAT, step.input(&cicc.text)?.file.digest)?.on_evidence())
}

impl Prospect {
    pub async fn of(task: &mut Task, front_end: &FrontEnd) -> Result<Self> {
        let FrontEnd { engine, cicc, step } = front_end;
        if cicc.fingerprinted.is_none() || engine.options.shortcuts == Shortcuts::Never {
            return Ok(Self::Plain);
        }
        let mut step = step.clone();
        if let Some(result) = engine.cached_or_hold(&mut step).await? {
            return Ok(Self::Cached(result));
        }
        if let Some(result) = engine.recall(&alias(front_end)?, &step).await? {
            engine.history.note_reuse(&step.label, "by fingerprint: an earlier build matched this very text");
            return Ok(Self::Cached(result));
        }
        let text = Text::read(task, engine, step.input(&cicc.text)?).await?;
        EarlierRuns::of(front_end)?.search(task, text).await
    }

    /// Gives the result of `front_end.step`, which is a whole `cicc`.
    pub async fn settle(&self, task: &mut Task, front_end: &FrontEnd) -> Result<StepResult> {
        let FrontEnd { engine, cicc, step } = front_end;
        let (text, why) = match self {
            Self::Plain => return engine.run(task, step.clone()).await,
            Self::Cached(result) => return Ok(result.clone()),
            Self::Changed(text, why) => (text, *why),
            Self::Likely { text, front, run } => match run.reuse(task, front_end, text, front).await? {
                Some(result) => return Ok(result),
                None => (text, CHANGED),
            },
        };
        engine.history.remark(&step.label, why);
        let result = engine.execute(task, step.with_input(&cicc.text, text.file.clone())).await?;
        EarlierRuns::of(front_end)?.add(task, text, &result).await?;
        Ok(result)
    }
}

impl EarlierRun {
    /// `None` if the second half of the fingerprint differs.
    async fn reuse(
        &self,
        task: &mut Task,
        front_end: &FrontEnd,
        text: &Text,
        front: &StepResult,
    ) -> Result<Option<StepResult>> {
        let stored = |file| Artifact::stored(file, Default::default());
        if !front_end.have_equal_ir(task, text, &Text { file: stored(self.text), outline: self.outline }).await? {
            return Ok(None);
        }
        let ground = if self.outline.code == text.outline.code {
            "by fingerprint: only comments and layout differ from an earlier run"
        } else {
            "by fingerprint: the front end gives the device code of an earlier run"
        };
        front_end.engine.history.note_reuse(&front_end.step.label, ground);
        // The next edit is best compared with this text, which it resembles most and whose front end has a record.
        let later = Self { outline: text.outline, arch_list: front_end.cicc.arch_list.clone(), ..self.clone() };
        EarlierRuns::of(front_end)?.put_first(later, text).await?;
        let result = front_end.as_full_run(front.clone(), stored(self.ptx), &Provenance::default());
        front_end.engine.remember(task, &alias(front_end)?, result).await.map(Some)
    }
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
        Ok(Self { front_end, path: engine.store.path(Shelf::Records, format!("{key}.runs")) })
    }

    fn load(&self) -> Result<Vec<EarlierRun>> {
        Ok(self.front_end.engine.store.load(&self.path)?.unwrap_or_default())
    }

    /// By the times of the last builds, or else by sizes: the front end's time follows the text, and the rest the PTX.
    fn is_heavy(&self, last: &EarlierRun) -> bool {
        let FrontEnd { engine, step, .. } = self.front_end;
        let time = |kind: &str| Some(engine.history.like(&engine.store, &step.label.with(kind, &step.label.arch))?.cpu);
        match time("front-end").or(time("cudafe++").map(|parse| parse * 2)) {
            Some(front) => last.cpu > front * FRONT_ENDS,
            None => last.ptx.size > last.text.size / 4,
        }
    }

    /// Why a text whose code differs from that of every earlier run is not worth a fingerprint.
    async fn waste(&self, task: &mut Task, text: &Text, last: &EarlierRun) -> Result<Option<&'static str>> {
        let FrontEnd { engine, cicc, .. } = self.front_end;
        // A list that has come back from the cache still differs from the last run's when the next edit arrives.
        let is_new_list = last.arch_list != cicc.arch_list && last.outline.layout == text.outline.layout;
        if engine.options.shortcuts == Shortcuts::Always || is_new_list {
            return Ok(None);
        }
        if !self.is_heavy(last) {
            return Ok(Some("a fingerprint would cost more than it can save"));
        }
        let (store, last) = (engine.store.clone(), last.clone());
        let check = move |new: Vec<u8>| {
            let (mut old, mut functions) = (Vec::new(), Vec::new());
            let is_stored =
                store.read_blob(&last.text, &mut old)? && store.read_blob(&last.functions, &mut functions)?;
            Ok(is_stored && edited_device_function(&old, &new).is_some_and(|name| Reached::may_list(&functions, name)))
        };
        let is_in_use = engine.with_bytes(task, &text.file, check).await?;
        Ok(is_in_use.then_some("the edit lies in a function that a kernel uses"))
    }

    async fn search(&self, task: &mut Task, text: Text) -> Result<Prospect> {
        let (store, mut runs) = (&self.front_end.engine.store, self.load()?);
        if text.outline.asks_for_position {
            return Ok(Prospect::Changed(text, "the code asks for its position in the source"));
        }
        let Some(last) = runs.first() else {
            return Ok(Prospect::Changed(text, "there is no earlier run to compare with"));
        };
        let has_only_moved = |run: &EarlierRun| run.outline.code_less_paths == text.outline.code_less_paths;
        if !runs.iter().any(has_only_moved)
            && let Some(why) = self.waste(task, &text, last).await?
        {
            return Ok(Prospect::Changed(text, why));
        }
        let Some(front) = self.front_end.run(task, &text.file).await? else {
            return Ok(Prospect::Changed(text, "its front end does not run alone"));
        };
        let device_digest = self.front_end.reached(task, &front).await?.digest;
        runs.retain(|run| run.device_digest == device_digest);
        let Some(run) = runs.iter().find(|run| has_only_moved(run)).or(runs.first()) else {
            return Ok(Prospect::Changed(text, CHANGED));
        };
        if !store.has_blob(run.ptx.digest) || !store.has_blob(run.text.digest) {
            return Ok(Prospect::Changed(text, "the earlier run's files have left the store"));
        }
        Ok(Prospect::Likely { front: front.into(), run: run.clone().into(), text })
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
        let Reached { digest: device_digest, functions } = self.front_end.reached(task, full).await?;
        let new = EarlierRun {
            text: text.file.file,
            functions: engine.keep(task, &Artifact::inline(functions)).await?,
            cpu: engine.history.cpu_in_this_build(&step.label).unwrap_or_default(),
            outline: text.outline,
            arch_list: cicc.arch_list.clone(),
            device_digest,
            ptx: full.output(ptx)?.file,
        };
        self.put_first(new, text).await
    }

    async fn put_first(&self, mut new: EarlierRun, text: &Text) -> Result<()> {
        let (store, file) = (self.front_end.engine.store.clone(), text.file.clone());
        new.text = blocking(move || store.put_file(&file.to_temp(&store)?)).await?;
        let mut runs = self.load()?;
        runs.retain(|old| (old.outline.code, old.device_digest) != (new.outline.code, new.device_digest));
        runs.insert(0, new);
        runs.truncate(RUNS_KEPT);
        self.front_end.engine.store.save(&self.path, &runs)
    }
}
