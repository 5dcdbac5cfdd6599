//! Runs nvcc's plan as steps, each as soon as its inputs exist.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join_all};

use super::share;
use crate::base::Result;
use crate::exec::{Artifact, Done, Engine, Keep, Label, Step};
use crate::plan::{Names, Phase, Script, Toolchain};

/// Takes over the phases that the host compiler runs.
#[async_trait]
pub trait Host: Sync {
    async fn run(&self, phase: &Phase, step: Step) -> Result<Done>;
}

/// One nvcc call to be split.
pub struct Call<'a> {
    pub names: Names<'a>,
    pub module_id: String,
    /// The file that the call is for.
    pub written: String,
    pub label: &'a (dyn Fn(&Phase) -> Label + Sync),
    /// Adds what only the caller knows to a phase's step.
    pub finish: &'a (dyn Fn(&Phase, Step) -> Step + Sync),
    /// A first guess at how long the heaviest phase takes.
    pub weight: Duration,
    pub share_ptx: bool,
    /// Whose word the plan rests on.
    pub vouched: &'a BTreeSet<String>,
    pub host: Option<&'a dyn Host>,
}

impl Call<'_> {
    /// The call's file, and what each phase gave.
    pub async fn run(
        &self,
        engine: &Arc<Engine>,
        toolchain: &Toolchain,
        script: &Script,
    ) -> Result<(Artifact, Vec<Arc<Done>>)> {
        let names = &self.names;
        let is_heavy = |phase: &Phase| matches!(phase.kind, "cicc" | "ptxas" | "nvlink");
        let remaining = script.remaining(|phase| match engine.history.like(&engine.store, &(self.label)(phase)) {
            Some(run) => run.duration,
            None if is_heavy(phase) => self.weight,
            None => self.weight / 4,
        });
        type Running<'a> = Shared<BoxFuture<'a, Result<Arc<Done>>>>;
        let mut makers = BTreeMap::<&str, (Running, String)>::new();
        let mut running: Vec<Running> = Vec::new();
        // Some plans list the highest architecture first, but it may want to share a lower one's PTX.
        let mut ordered: Vec<(&Phase, Duration)> = script.phases.iter().zip(remaining).collect();
        ordered.sort_by_key(|(phase, _)| match phase.kind {
            "preprocess" => (0, ""),
            "cicc" => (1, phase.arch.as_str()),
            _ => (2, ""),
        });
        for &(phase, urgency) in &ordered {
            let inputs_of = |phase: &Phase| {
                let awaited = phase
                    .inputs
                    .iter()
                    .filter_map(|port| Some((names.fill(&port.local), makers.get(&*port.name)?.clone())));
                try_join_all(
                    awaited
                        .map(|(path, (maker, made))| {
                            maker.map(move |done| Result::<_>::Ok((path, done?.output(&made)?)))
                        })
                        .collect::<Vec<_>>(),
                )
            };
            let inputs = inputs_of(phase);
            let earlier = ordered
                .iter()
                .map(|(phase, _)| *phase)
                .zip(&running)
                .filter(|(lower, _)| self.share_ptx && share::may_share(lower, phase));
            let mut lowers: Vec<_> = earlier.map(|(lower, run)| (lower, inputs_of(lower), run.clone())).collect();
            lowers.sort_by_key(|(lower, ..)| &lower.arch);
            let run = async move {
                let mut step =
                    Step { inputs: inputs.await?, ..toolchain.step((self.label)(phase), names.command(phase)) };
                for (lower, inputs, run) in lowers {
                    let theirs = inputs.await?;
                    let mut is_same = theirs.len() == step.inputs.len();
                    for ((_, one), (_, other)) in theirs.iter().zip(&step.inputs) {
                        is_same = is_same && engine.are_equal(one, other).await?;
                    }
                    if is_same {
                        return share::adopt(engine, (lower, &*run.await?), phase).await.map(Arc::new);
                    }
                }
                step.inputs.extend(
                    phase.module_id.iter().map(|path| (names.fill(path), Artifact::inline(self.module_id.as_str()))),
                );
                // Preprocessed text is large, and a fatbin only repeats its cubins. cudafe++'s output is kept, as
                // any change of architectures needs it for the host compile.
                let keep = |path: &str| match phase.kind {
                    "preprocess" | "fatbinary" if path != self.written => Keep::Transient,
                    "cudafe++" => Keep::Private,
                    _ => Keep::Stored,
                };
                step.outputs = phase
                    .outputs
                    .iter()
                    .map(|port| names.fill(&port.local))
                    .map(|path| (path.clone(), keep(&path)))
                    .collect();
                let is_host = matches!(phase.kind, "preprocess" | "host");
                if !is_host {
                    step.mounts = vec![toolchain.tools.clone()];
                    step.env = script.env.clone();
                }
                let step = Step { urgency, heavy: is_heavy(phase), vouched: self.vouched.clone(), ..step };
                match self.host.filter(|_| is_host) {
                    Some(host) => host.run(phase, step).await,
                    None => engine.run((self.finish)(phase, step)).await,
                }
                .map(Arc::new)
            };
            let run = run.boxed().shared();
            makers
                .extend(phase.outputs.iter().map(|port| (port.name.as_str(), (run.clone(), names.fill(&port.local)))));
            running.push(run);
        }
        let done = try_join_all(running).await?;
        let output = done.iter().rev().find_map(|done| done.outputs.get(&self.written));
        let output = output.ok_or_else(|| failed!("nvcc's plan makes no {}", self.written))?;
        Ok((output.clone(), done))
    }
}
