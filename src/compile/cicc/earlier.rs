//! The last few versions of a source that one `cicc` command has compiled on this machine.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::super::log::diagnostics;
use super::front_end::{FrontEnd, Studied, Text};
use crate::base::{Digest, Facts, Result, blocking};
use crate::compiler::text::{Outline, RunsWhole, Survey, ptx, with_module_id};
use crate::exec::{Alias, Artifact, Step, StepResult};
use crate::schedule::Task;
use crate::store::{FileRef, Shelf};

/// Raise this when a stored run would mean something else. It is part of the name of their list.
pub const FORMAT: &str = "fingerprint 4";
const RUNS_KEPT: usize = 8;
/// A file is heavy if all of `cicc` takes this many times as long as its front end, which an edit may run twice.
const FRONT_ENDS: f64 = 2.5;

/// Its files are kept as they are, so that a first build spends no time on them.
#[derive(Clone, Serialize, Deserialize)]
pub struct EarlierRun {
    text: FileRef,
    pub outline: Outline,
    pub arch_list: String,
    pub module_id: String,
    device_file: FileRef,
    pub ptx: FileRef,
    /// Of the kinds of its warnings.
    pub warnings: Digest,
    /// What all its kernels take.
    pub cpu: Duration,
}

/// An earlier run, read into memory and given today's module id.
pub struct Earlier {
    pub run: EarlierRun,
    pub text: Arc<Studied>,
    pub survey: Arc<Survey>,
    pub ptx: Vec<u8>,
    /// Why no single kernel can be taken from it.
    pub obstacle: Option<RunsWhole>,
}

/// By a digest of a kernel's name, the hash by which it can tell itself from the other instances of its template.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hashes(BTreeMap<u64, u64>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EarlierRuns {
    /// Newest first.
    runs: Vec<EarlierRun>,
    pub hashes: Hashes,
}

impl Hashes {
    fn key(kernel: &str) -> u64 {
        Digest::of(kernel).short()
    }

    pub fn of(&self, kernel: &str) -> Option<u64> {
        self.0.get(&Self::key(kernel)).copied()
    }

    /// Those of the survey's kernels, from there or else from here.
    pub fn updated(&self, survey: &Survey) -> Self {
        let kernels = survey.kernels.iter();
        Self(kernels.filter_map(|one| Some((Self::key(&one.name), one.hash.or(self.of(&one.name))?))).collect())
    }
}

pub fn kinds_of_warnings(log: &str) -> Digest {
    let number = |text: &String| Some(text.split_once(" #")?.1.split(':').next()?.to_owned());
    Facts::default().words("", diagnostics(log).iter().filter_map(number)).key()
}

impl EarlierRun {
    /// By the times of the last builds, or else by sizes: the front end's time follows the text, and the rest the PTX.
    pub fn is_heavy(&self, FrontEnd { engine, step, .. }: &FrontEnd) -> bool {
        let time = |kind: &str| Some(engine.history.like(&engine.store, &step.label.with(kind, &step.label.arch))?.cpu);
        match time("front-end").or(time("cudafe++")) {
            Some(front) => self.cpu > front.mul_f64(FRONT_ENDS),
            None => self.ptx.size > self.text.size / 4,
        }
    }

    pub async fn read(self, task: &mut Task, front_end: &FrontEnd) -> Result<Arc<Earlier>> {
        let (engine, stored) = (&front_end.engine, |file| Artifact::stored(file, Arc::default()));
        let text = Studied::read(task, engine, &Text { file: stored(self.text), outline: self.outline }).await?;
        let device_file = engine.with_bytes(task, &stored(self.device_file), Ok).await?;
        let (file, module_id) = (stored(self.ptx), front_end.module_id(task).await?);
        let read = move |ptx: Vec<u8>| {
            let device_file = with_module_id(device_file, &self.module_id, &module_id);
            let ptx = ptx::with_module_id(ptx, &self.module_id, &module_id);
            let survey = Arc::new(Survey::new(&device_file, &text.unshown));
            Ok(Arc::new(Earlier { obstacle: ptx::check_can_splice(&ptx, &survey).err(), run: self, text, survey, ptx }))
        };
        engine.with_bytes(task, &file, read).await
    }
}

impl EarlierRuns {
    /// A new first function gives a file another module id, and leaves most of its kernels alone.
    fn path(FrontEnd { engine, cicc, step }: &FrontEnd) -> Result<PathBuf> {
        let command = Step { inputs: Vec::new(), ..step.clone() };
        let key = Alias::new(&command, &cicc.text, FORMAT, Digest::of("any text"))?.key();
        Ok(engine.store.path(Shelf::Records, format!("{key}.runs")))
    }

    pub fn load(front_end: &FrontEnd) -> Result<Self> {
        Ok(front_end.engine.store.load(&Self::path(front_end)?)?.unwrap_or_default())
    }

    /// The one with the same code, or else the newest. `None` if its files have left the store.
    pub fn nearest(&self, front_end: &FrontEnd, text: &Text) -> Option<EarlierRun> {
        let is_same = |run: &&EarlierRun| run.outline.meaning() == text.outline.meaning();
        let has_only_moved = |run: &&EarlierRun| run.outline.code_less_paths == text.outline.code_less_paths;
        let run = self.runs.iter().find(is_same).or(self.runs.iter().find(has_only_moved)).or(self.runs.first())?;
        let is_stored = |file: &FileRef| front_end.engine.store.has_blob(file.digest);
        [run.text, run.device_file, run.ptx].iter().all(is_stored).then(|| run.clone())
    }

    /// `made` has the messages, the device file and the PTX of `text`.
    pub async fn add(
        task: &mut Task,
        front_end: &FrontEnd,
        text: &Text,
        made: &StepResult,
        cpu: Duration,
        hashes: Option<Hashes>,
    ) -> Result<()> {
        let FrontEnd { engine, cicc, .. } = front_end;
        let Some(ptx) = &cicc.ptx else { return Ok(()) };
        let (store, file) = (engine.store.clone(), text.file.clone());
        let new = EarlierRun {
            text: blocking(move || store.put_file(&file.to_temp(&store)?)).await?,
            outline: text.outline,
            arch_list: cicc.arch_list.clone(),
            module_id: front_end.module_id(task).await?,
            device_file: engine.keep(task, &made.output(&cicc.device_file)?).await?,
            ptx: engine.keep(task, &made.output(ptx)?).await?,
            warnings: kinds_of_warnings(&made.log),
            cpu,
        };
        let mut all = Self::load(front_end)?;
        all.runs.retain(|old| old.outline.meaning() != new.outline.meaning());
        all.runs.insert(0, new);
        all.runs.truncate(RUNS_KEPT);
        all.hashes = hashes.unwrap_or(all.hashes);
        engine.store.save(&Self::path(front_end)?, &all)
    }
}
