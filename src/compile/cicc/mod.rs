//! Runs `cicc`'s optimiser only for the kernels that an edit reached, or in shards on idle cores.

mod earlier;
mod front_end;
mod partial;
mod race;

use std::sync::Arc;
use std::time::Duration;

use self::earlier::{EarlierRun, EarlierRuns, FORMAT, Hashes};
pub use self::front_end::{FrontEnd, Studied, Text, is_from_optimiser};
use self::partial::{MOST_CHANGED, Partial, Surveyed};
use self::race::{Race, Winner};
use super::spread::{Settled, tally};
use crate::base::{Result, blocking};
use crate::compiler::text::{InParts, RunsWhole, edited_kernels, ptx};
use crate::exec::{Alias, Artifact, Shortcuts, StepResult};
use crate::schedule::{AnyNode, Task};
use crate::store::Provenance;

/// What can be told before the optimiser has done much. The host compile need not wait for more.
pub enum CiccForecast {
    /// The step is not open to partial runs.
    Plain,
    Cached(StepResult),
    /// With the reason.
    Whole(Text, String),
    Racing(Text, String, Race),
    /// Only comments and layout differ from an earlier run. This has today's messages and stub.
    Same(Text, Box<StepResult>, Box<EarlierRun>),
    Surveyed(Box<Surveyed>),
}

fn alias(FrontEnd { cicc, step, .. }: &FrontEnd) -> Result<Alias> {
    Ok(Alias::new(step, &cicc.text, FORMAT, step.input(&cicc.text)?.file.digest)?.on_evidence())
}

impl CiccForecast {
    /// `cudafe` is the same source's, which a run on a spare core should not hold up.
    pub async fn of(task: &mut Task, front_end: &FrontEnd, cudafe: Option<AnyNode>, cost: Duration) -> Result<Self> {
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
        let (text, runs) = (Text::read(task, engine, step.input(&cicc.text)?).await?, EarlierRuns::load(front_end)?);
        let why = match runs.nearest(front_end, &text) {
            Some(run) => match Self::after(task, front_end, &text, run, runs.hashes).await? {
                Ok(forecast) => return Ok(forecast),
                Err(RunsWhole(why)) if why == MOST_CHANGED => why,
                Err(RunsWhole(why)) => return Ok(Self::Whole(text, why)),
            },
            None => "there is no earlier run to compare with".to_owned(),
        };
        Ok(match Race::new(task, front_end, &text, cudafe, cost) {
            Some(race) => Self::Racing(text, why, race),
            None => Self::Whole(text, why),
        })
    }

    async fn after(
        task: &mut Task,
        front_end: &FrontEnd,
        text: &Text,
        run: EarlierRun,
        hashes: Hashes,
    ) -> Result<InParts<Self>> {
        let FrontEnd { engine, cicc, .. } = front_end;
        let is_same = run.outline.meaning() == text.outline.meaning() && !cicc.records_lines;
        if is_same && run.module_id == front_end.module_id(task).await? {
            let front = front_end.run(task, &text.file).await?.ok_or(partial::REFUSED.into());
            return Ok(front.map(|front| Self::Same(text.clone(), front.into(), run.into())));
        }
        // A list that has come back from the cache still differs from the last run's when the next edit arrives.
        let is_new_list = run.arch_list != cicc.arch_list && run.outline.layout == text.outline.layout;
        let is_heavy = engine.options.shortcuts == Shortcuts::Always || run.is_heavy(front_end);
        if !is_heavy && !is_new_list && run.outline.code_less_paths != text.outline.code_less_paths {
            return Ok(Err("comparing its kernels would cost more than it can save".into()));
        }
        let (studied, earlier) = (Studied::read(task, engine, text).await?, run.read(task, front_end).await?);
        let (old, new) = (earlier.clone(), studied.clone());
        let guess = blocking(move || Ok(edited_kernels(&old.text.bytes, &new.bytes, &old.survey))).await?;
        if let (Some(why), false) = (&earlier.obstacle, guess.is_empty() && !cicc.records_lines) {
            return Ok(Err(why.clone()));
        }
        let partial = Partial {
            front_end: front_end.clone(),
            text: text.clone(),
            studied,
            earlier: Some(earlier.clone()),
            hashes,
        };
        Ok(partial.begin(task, &earlier, guess).await?.map(|surveyed| Self::Surveyed(surveyed.into())))
    }

    /// A result with the stub, if there is one before the optimiser has ended.
    pub async fn early(&self, task: &mut Task) -> Result<Option<StepResult>> {
        Ok(match self {
            Self::Same(_, front, _) => Some((**front).clone()),
            Self::Surveyed(surveyed) => Some(surveyed.front.clone()),
            Self::Racing(.., race) => task.wait(&race.scout).await?.map(|surveyed| surveyed.front.clone()),
            Self::Plain | Self::Cached(_) | Self::Whole(..) => None,
        })
    }

    /// Gives the result of `front_end.step`, which is a whole `cicc`.
    pub async fn settle(&self, task: &mut Task, front_end: &FrontEnd) -> Result<Settled> {
        let FrontEnd { engine, step, .. } = front_end;
        let (surveyed, ptx) = match self {
            Self::Plain => return Ok((engine.run(task, step.clone()).await?, false)),
            Self::Cached(result) => return Ok((result.clone(), false)),
            Self::Whole(text, why) => return run_whole(task, front_end, text, why, None).await,
            Self::Same(text, front, run) => {
                let ground = "by fingerprint: only comments and layout differ from an earlier run";
                engine.history.note_reuse(&step.label, ground);
                let ptx = Artifact::stored(run.ptx, Arc::default());
                return Ok((file_unconfirmed(task, front_end, text, (front, ptx), run.cpu, None).await?, false));
            }
            Self::Racing(text, why, race) => {
                let cost = task.set_cost(Duration::ZERO);
                let winner = race.run(task, engine.options.shortcuts).await?;
                task.set_cost(cost);
                match winner {
                    Winner::Whole(result, hashes) => {
                        return file_whole(task, front_end, text, why, result, hashes).await;
                    }
                    Winner::Shards(surveyed, ptx) => (*surveyed, ptx),
                }
            }
            Self::Surveyed(surveyed) => {
                let mut surveyed = (**surveyed).clone();
                let ptx = surveyed.finish(task, None).await?;
                (surveyed, ptx)
            }
        };
        let Partial { text, earlier, hashes, .. } = &surveyed.partial;
        let ptx = match ptx {
            Ok(ptx) => ptx,
            Err(RunsWhole(why)) => return run_whole(task, front_end, text, &why, Some(hashes.clone())).await,
        };
        let (compiled, all) = (surveyed.count_compiled(), surveyed.survey.kernels.len());
        engine.history.note_reuse(&step.label, &format!("by fingerprint: {}", tally(compiled, all)));
        let in_parts = engine.history.cpu_in_this_build(&step.label.with("cicc-part", &step.label.arch));
        let cpu = earlier.as_ref().map(|earlier| earlier.run.cpu).max(in_parts).unwrap_or_default();
        let result = file_unconfirmed(task, front_end, text, (&surveyed.front, ptx), cpu, Some(hashes.clone())).await?;
        Ok((result, compiled == all && all > 0))
    }
}

async fn run_whole(
    task: &mut Task,
    front_end: &FrontEnd,
    text: &Text,
    why: &str,
    hashes: Option<Hashes>,
) -> Result<Settled> {
    let FrontEnd { engine, cicc, step } = front_end;
    let result = engine.execute(task, step.with_input(&cicc.text, text.file.clone())).await?;
    file_whole(task, front_end, text, why, result, hashes).await
}

async fn file_whole(
    task: &mut Task,
    front_end: &FrontEnd,
    text: &Text,
    why: &str,
    result: StepResult,
    hashes: Option<Hashes>,
) -> Result<Settled> {
    let FrontEnd { engine, cicc, step } = front_end;
    // If another process made the result meanwhile, that one files it.
    let (Some(path), true) = (&cicc.ptx, result.output(&cicc.device_file)?.is_temporary()) else {
        return Ok((result, false));
    };
    let obstacle = front_end.obstacle(task, &result).await?;
    let all = engine.with_bytes(task, &result.output(path)?, |ptx| Ok(ptx::count_kernels(&ptx))).await?;
    engine.history.remark(&step.label, &format!("{}, as {}", tally(all, all), obstacle.unwrap_or(why)));
    if obstacle.is_none() {
        let cpu = engine.history.cpu_in_this_build(&step.label).unwrap_or_default();
        EarlierRuns::add(task, front_end, text, &result, cpu, hashes).await?;
    }
    Ok((result, false))
}

async fn file_unconfirmed(
    task: &mut Task,
    front_end: &FrontEnd,
    text: &Text,
    (front, ptx): (&StepResult, Artifact),
    cpu: Duration,
    hashes: Option<Hashes>,
) -> Result<StepResult> {
    let mut made = front.clone();
    made.outputs.extend(front_end.cicc.ptx.clone().map(|path| (path, ptx.clone())));
    EarlierRuns::add(task, front_end, text, &made, cpu, hashes).await?;
    // The partial runs' records are of no use to anyone else.
    made.trace.ids.clear();
    front_end.engine.remember(task, &alias(front_end)?, front_end.as_whole_run(made, ptx, &Provenance::default())).await
}
