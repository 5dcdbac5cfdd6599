//! Runs of `cicc` that leave kernels out, until there is PTX for every kernel of a text.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::super::spread::{loads, spread};
use super::earlier::{Earlier, Hashes, kinds_of_warnings};
use super::front_end::{FrontEnd, Studied, Text};
use crate::base::{Result, blocking};
use crate::compiler::text::ptx::{Spliced, splice};
use crate::compiler::text::{Choice, InParts, Kernel, Known, LineMoves, OWN_NAMES, Survey, Treatment, true_stub};
use crate::exec::{Artifact, Shortcuts, StepResult};
use crate::schedule::{Node, Task};

/// Above this part of a file's weight, one partial run saves too little.
const MOST_IN_ONE_RUN: f64 = 0.75;
/// How much of a kernel's weight the optimiser gets through in a second, roughly.
const WEIGHT_IN_A_SECOND: f64 = 150_000.0;
/// The first finds what changed, the second compiles it, and the others settle what only a common run can tell.
const MOST_ROUNDS: usize = 4;
pub const MOST_CHANGED: &str = "the edit reached most of them";
pub const REFUSED: &str = "cicc refuses a partial run";

/// A text to be compiled in parts.
#[derive(Clone)]
pub struct Partial {
    pub front_end: FrontEnd,
    pub text: Text,
    pub studied: Arc<Studied>,
    pub earlier: Option<Arc<Earlier>>,
    pub hashes: Hashes,
}

/// The same, once a front end has told what it holds.
#[derive(Clone)]
pub struct Surveyed {
    pub partial: Partial,
    pub survey: Arc<Survey>,
    /// It has a whole run's messages and stub, and the device file.
    pub front: StepResult,
    runs: Vec<StepResult>,
    /// The names of the kernels that were asked for.
    compiled: HashSet<String>,
}

impl Partial {
    /// Each of `wanted` is a place in `survey`, which may be the earlier text's.
    fn choice<'a>(&'a self, survey: Option<&'a Survey>, wanted: &BTreeSet<usize>, takes_new: bool) -> Choice<'a> {
        let in_view = survey.map(|survey| survey.in_view_with(wanted)).unwrap_or_default();
        let known = |(place, kernel): (usize, &'a Kernel)| Known {
            name: &kernel.name,
            hash: self.hashes.of(&kernel.name),
            treatment: match (wanted.contains(&place), in_view.contains(&place)) {
                (true, _) => Treatment::Compiled,
                (_, true) => Treatment::InView,
                _ => Treatment::Dropped,
            },
        };
        let names = |text: &'a Studied| HashSet::from_iter(text.definitions.iter().map(|one| one.name.as_slice()));
        let old_names = self.earlier.as_ref().filter(|_| takes_new).map(|earlier| names(&earlier.text));
        Choice {
            definitions: &self.studied.definitions,
            kernels: survey.iter().flat_map(|survey| &survey.kernels).enumerate().map(known).collect(),
            new_names: old_names.map(|old| &names(&self.studied) - &old).unwrap_or_default(),
        }
    }

    /// `None` if `cicc` refuses the text. A whole run then says why.
    fn run(&self, survey: Option<&Arc<Survey>>, wanted: BTreeSet<usize>, takes_new: bool) -> Node<Option<StepResult>> {
        let weight = survey.map_or(0, |survey| survey.weight(wanted.iter().copied()));
        let cost = self.front_ends_time() + Duration::from_secs_f64(weight as f64 / WEIGHT_IN_A_SECOND);
        let (this, survey) = (self.clone(), survey.cloned());
        Node::new(cost, async move |mut task| this.run_here(&mut task, survey, wanted, takes_new).await)
    }

    pub async fn run_here(
        &self,
        task: &mut Task,
        survey: Option<Arc<Survey>>,
        wanted: BTreeSet<usize>,
        takes_new: bool,
    ) -> Result<Option<StepResult>> {
        let (FrontEnd { engine, cicc, step }, this) = (&self.front_end, self.clone());
        let guard = move || {
            let choice = this.choice(survey.as_deref(), &wanted, takes_new);
            let text = choice.guarded(&this.studied.bytes, this.front_end.cicc.records_lines);
            let text = Artifact::written(&this.front_end.engine.store, &text)?;
            Ok((text, !choice.is_empty()))
        };
        let (text, has_kernels) = blocking(guard).await?;
        engine.try_run(task, cicc.partial(step, text.derived_from(&self.text.file), has_kernels)).await
    }

    fn front_ends_time(&self) -> Duration {
        let FrontEnd { engine, step, .. } = &self.front_end;
        let label = step.label.with("front-end", &step.label.arch);
        let known = engine.history.cpu_in_this_build(&label).or(engine.last_duration(&label));
        known.or(engine.last_duration(&step.label.with("cudafe++", ""))).unwrap_or(Duration::from_secs(1))
    }

    /// These kernels and their groups, in as many parts as `cores` can take and as will pay.
    fn parts(&self, survey: &Survey, places: &BTreeSet<usize>, cores: f64) -> Vec<BTreeSet<usize>> {
        let loads = loads(survey.kernels.iter().map(|kernel| (kernel.group, kernel.weight)), places);
        let weight = survey.weight(loads.iter().map(|load| load.place)) as f64;
        let seconds = match &self.earlier {
            Some(earlier) => {
                earlier.run.cpu.as_secs_f64() * weight / survey.weight(0..survey.kernels.len()).max(1) as f64
            }
            None => weight / WEIGHT_IN_A_SECOND,
        };
        // Each part repeats the front end. The more cores are idle, the less it needs to do besides.
        let paying = match self.front_end.engine.options.shortcuts {
            Shortcuts::Always => cores,
            _ => seconds / self.front_ends_time().as_secs_f64().max(0.1) / (4.0 / cores).min(1.5),
        };
        let parts = spread(&loads, cores.round().min(paying.round()) as usize);
        parts.into_iter().map(|part| survey.needed_with(part)).collect()
    }

    /// Whether one of these parts is hardly less than the whole.
    fn is_most(&self, survey: &Survey, parts: &[BTreeSet<usize>]) -> bool {
        let most = survey.weight(0..survey.kernels.len()) as f64 * MOST_IN_ONE_RUN;
        let is_forced = self.front_end.engine.options.shortcuts == Shortcuts::Always;
        parts.iter().any(|part| {
            if is_forced {
                part.len() == survey.kernels.len()
            } else {
                survey.weight(part.iter().copied()) as f64 > most
            }
        })
    }

    /// The first round after an edit, which is likely to have reached the earlier text's kernels at the places in `guess`.
    pub async fn begin(
        self,
        task: &mut Task,
        earlier: &Earlier,
        mut guess: BTreeSet<usize>,
    ) -> Result<InParts<Surveyed>> {
        let (survey, cores) = (&earlier.survey, self.front_end.engine.share_of_cores(task));
        let follows_one = |place: &usize| survey.kernels[*place].follows.is_some_and(|last| guess.contains(&last));
        guess.extend(Vec::from_iter((0..survey.kernels.len()).filter(follows_one)));
        let mut parts = self.parts(survey, &guess, cores);
        if self.is_most(survey, &self.parts(survey, &guess, 1.0)) {
            return Ok(Err(MOST_CHANGED.into()));
        }
        // Without their hashes, the instances of a template are all compiled or all left out.
        let guess = survey.needed_with(guess);
        let choice = self.choice(Some(survey), &guess, true);
        let compiled = choice.compiles().into_iter().enumerate().filter(|(_, is_compiled)| *is_compiled);
        let more = survey.weight(compiled.map(|(place, _)| place)) - survey.weight(guess.iter().copied());
        if more as f64 / WEIGHT_IN_A_SECOND > self.front_ends_time().as_secs_f64() || more > 0 && parts.len() > 1 {
            parts.clear();
        }
        let is_any_needed = self.front_end.cicc.records_lines
            || earlier.obstacle.is_none() && (!choice.new_names.is_empty() || choice.lacks_hashes());
        if parts.is_empty() && !is_any_needed {
            let Some(front) = self.front_end.run(task, &self.text.file).await? else { return Ok(Err(REFUSED.into())) };
            return self.with_front(task, front, Vec::new()).await.map(Ok);
        }
        parts.resize(parts.len().max(1), BTreeSet::new());
        let compiled = parts.iter().flatten().map(|place| survey.kernels[*place].name.clone()).collect();
        let nodes = parts.into_iter().enumerate().map(|(at, part)| self.run(Some(survey), part, at == 0));
        let runs = task.wait_all(&Vec::from_iter(nodes)).await?.into_iter().collect::<Option<_>>();
        let Some(runs) = runs else { return Ok(Err(REFUSED.into())) };
        Ok(self.surveyed(task, runs).await?.map(|surveyed| Surveyed { compiled, ..surveyed }))
    }

    async fn with_front(mut self, task: &mut Task, front: StepResult, runs: Vec<StepResult>) -> Result<Surveyed> {
        let FrontEnd { engine, cicc, .. } = &self.front_end;
        let survey = self.studied.survey(task, engine, &front.output(&cicc.device_file)?).await?;
        self.hashes = self.hashes.updated(&survey);
        Ok(Surveyed { partial: self, survey, front, runs, compiled: HashSet::new() })
    }

    /// Takes the messages, the stub and the device file from the first of `runs`. Where its tests may show in those, the
    /// front end runs on the true text.
    pub async fn surveyed(self, task: &mut Task, runs: Vec<StepResult>) -> Result<InParts<Surveyed>> {
        let first = runs.first().cloned().ok_or_else(|| failed!("cicc has not run"))?;
        let mut surveyed = self.with_front(task, first, runs).await?;
        let Surveyed { partial: Partial { front_end, text, studied, earlier, .. }, survey, front, .. } = &mut surveyed;
        let warned_before = earlier.as_ref().map_or(kinds_of_warnings(""), |earlier| earlier.run.warnings);
        let mut is_true = !survey.may_be_reordered
            && !front.log.contains(OWN_NAMES)
            && kinds_of_warnings(&front.log) == warned_before;
        if let Some(path) = &front_end.cicc.stub {
            let (studied, survey) = (studied.clone(), survey.clone());
            let mend = move |stub: Vec<u8>| Ok(true_stub(&stub, &studied.definitions, &survey));
            match front_end.engine.rewritten(task, &front.output(path)?, mend).await? {
                Some(stub) => _ = front.outputs.insert(path.clone(), stub),
                None => is_true = false,
            }
        }
        if is_true {
            return Ok(Ok(surveyed));
        }
        let Some(front) = front_end.run(task, &text.file).await? else { return Ok(Err(REFUSED.into())) };
        surveyed.partial.with_front(task, front, surveyed.runs).await.map(Ok)
    }
}

impl Surveyed {
    /// The kernels for which the earlier text has no key.
    fn changed(&self) -> BTreeSet<usize> {
        let earlier = self.partial.earlier.iter().flat_map(|earlier| &earlier.survey.kernels);
        let keys = HashSet::<_>::from_iter(earlier.map(|kernel| kernel.key));
        (0..self.survey.kernels.len()).filter(|place| !keys.contains(&self.survey.kernels[*place].key)).collect()
    }

    /// Whether all its kernels are better compiled in parts on these cores than by a run that is past its front end.
    pub fn pays_to_shard(&self, cores: f64) -> bool {
        let (Self { partial, survey, .. }, all) = (self, self.changed());
        let parts = partial.parts(survey, &all, cores);
        let heaviest = parts.iter().map(|part| survey.weight(part.iter().copied())).max().unwrap_or(0);
        let saved = survey.weight(all).saturating_sub(heaviest) as f64 / WEIGHT_IN_A_SECOND;
        let is_forced = partial.front_end.engine.options.shortcuts == Shortcuts::Always;
        parts.len() > 1
            && !partial.is_most(survey, &parts)
            && (is_forced || saved > partial.front_ends_time().as_secs_f64())
    }

    /// How many kernels were compiled.
    pub fn count_compiled(&self) -> usize {
        let changed = self.changed();
        self.survey
            .kernels
            .iter()
            .enumerate()
            .filter(|(place, one)| changed.contains(place) || self.compiled.contains(&one.name))
            .count()
    }

    async fn splice(&self, task: &mut Task) -> Result<InParts<Spliced>> {
        let (FrontEnd { engine, cicc, .. }, mut runs) = (&self.partial.front_end, Vec::new());
        for run in &self.runs {
            if let Some(obstacle) = self.partial.front_end.obstacle(task, run).await? {
                return Ok(Err(obstacle.into()));
            }
            runs.push(engine.with_bytes(task, &run.output(cicc.ptx.as_deref().unwrap_or_default())?, Ok).await?);
        }
        let (survey, Partial { front_end, studied, earlier, .. }) = (self.survey.clone(), self.partial.clone());
        blocking(move || {
            let with_lines = earlier.as_ref().filter(|_| front_end.cicc.records_lines);
            let moves = with_lines.map(|earlier| LineMoves::new(&earlier.text.bytes, &studied.bytes));
            let earlier = earlier.as_ref().map(|one| (one.ptx.as_slice(), &*one.survey));
            Ok(splice(&survey, &Vec::from_iter(runs.iter().map(Vec::as_slice)), earlier, moves.as_ref()))
        })
        .await
    }

    /// The PTX of a whole run. `cores` says how many it may use, if that is known better than by looking.
    pub async fn finish(&mut self, task: &mut Task, mut cores: Option<f64>) -> Result<InParts<Artifact>> {
        let engine = self.partial.front_end.engine.clone();
        if let Some(earlier) = &self.partial.earlier
            && earlier.survey.digest == self.survey.digest
            && !self.partial.front_end.cicc.records_lines
        {
            return Ok(Ok(Artifact::stored(engine.store.put_bytes(&earlier.ptx)?, Arc::default())));
        }
        if let Some(why) = self.partial.earlier.as_ref().and_then(|earlier| earlier.obstacle.clone()) {
            return Ok(Err(why));
        }
        for _ in 0..MOST_ROUNDS {
            let spliced =
                if self.runs.is_empty() { Ok(Spliced::Lacks(self.changed())) } else { self.splice(task).await? };
            let (lacking, cores) = match spliced {
                Ok(Spliced::Whole(ptx)) => {
                    return Ok(Ok(Artifact::stored(engine.store.put_bytes(ptx.as_bytes())?, Arc::default())));
                }
                Ok(Spliced::Lacks(lacking)) => (lacking, cores.take().unwrap_or_else(|| engine.share_of_cores(task))),
                Ok(Spliced::LacksTogether(lacking)) => (lacking, 1.0),
                Err(why) => return Ok(Err(why)),
            };
            let mut parts = self.partial.parts(&self.survey, &lacking, cores);
            if self.partial.is_most(&self.survey, &parts) {
                return Ok(Err(MOST_CHANGED.into()));
            }
            parts.resize(parts.len().max(1), BTreeSet::new());
            self.compiled.extend(parts.iter().flatten().map(|place| self.survey.kernels[*place].name.clone()));
            let nodes = Vec::from_iter(parts.into_iter().map(|part| self.partial.run(Some(&self.survey), part, false)));
            let Some(runs) = task.wait_all(&nodes).await?.into_iter().collect::<Option<Vec<_>>>() else {
                return Ok(Err(REFUSED.into()));
            };
            self.runs.extend(runs);
        }
        Ok(Err("its partial runs do not fit together".into()))
    }
}
