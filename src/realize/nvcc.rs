//! Runs nvcc's plan as steps, each as soon as its inputs exist.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, try_join_all};

use super::build::Build;
use super::messages::merge;
use super::share;
use crate::base::{Result, locked, ui};
use crate::exec::{Artifact, Done, Found, Keep, Label, Step};
use crate::plan::{Compile, Link, Names, Phase, Script, Unit};

pub struct Planned {
    /// The parsed dry run, or the line that was not understood.
    script: Result<Script, String>,
    /// nvcc's own warnings about the flags.
    log: String,
    found: Found,
}

/// One nvcc call to be split.
struct Call<'a> {
    names: Names<'a>,
    module_id: String,
    /// The file that the call is for.
    written: String,
    label: &'a (dyn Fn(&Phase) -> Label + Sync),
    /// Adds what only the caller knows to a phase's step.
    finish: &'a (dyn Fn(&Phase, Step) -> Step + Sync),
    /// A first guess at how long the heaviest phase takes.
    weight: Duration,
    share_ptx: bool,
}

impl Build {
    async fn plan(&self, target: &str, arguments: Vec<String>) -> Result<Arc<Planned>> {
        let cell = locked(&self.plans).entry(arguments.clone()).or_default().clone();
        let ask = || async {
            let not_plan = |log: &str| {
                log.lines().filter(|line| !line.starts_with("#$")).map(|line| format!("{line}\n")).collect::<String>()
            };
            let done = self.engine.run(self.toolchain.dry_run(target, &arguments)).await.map_err(|error| {
                let output = not_plan(error.output());
                if output.is_empty() {
                    error
                } else {
                    invalid!("nvcc refuses the flags of target `{target}`").with_output(output)
                }
            })?;
            Ok(Arc::new(Planned { script: Script::parse(done.log()), log: not_plan(done.log()), found: done.found }))
        };
        cell.get_or_init(ask).await.clone()
    }

    async fn split(&self, planned: &Planned, script: &Script, call: &Call<'_>) -> Result<Found> {
        let (engine, names) = (&self.engine, &call.names);
        let is_heavy = |phase: &Phase| matches!(phase.kind, "cicc" | "ptxas" | "nvlink");
        let remaining = script.remaining(|phase| match engine.history.like(&engine.store, &(call.label)(phase)) {
            Some(run) => run.duration,
            None if is_heavy(phase) => call.weight,
            None => call.weight / 4,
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
                .filter(|(lower, _)| call.share_ptx && share::may_share(lower, phase));
            let mut lowers: Vec<_> = earlier.map(|(lower, run)| (lower, inputs_of(lower), run.clone())).collect();
            lowers.sort_by_key(|(lower, ..)| &lower.arch);
            let run = async move {
                let mut step =
                    Step { inputs: inputs.await?, ..self.toolchain.step((call.label)(phase), names.command(phase)) };
                for (lower, inputs, run) in lowers {
                    if inputs.await?.iter().map(|(_, one)| one.file).eq(step.inputs.iter().map(|(_, one)| one.file)) {
                        return share::adopt(engine, (lower, &*run.await?), phase).await.map(Arc::new);
                    }
                }
                step.inputs.extend(
                    phase.module_id.iter().map(|path| (names.fill(path), Artifact::inline(call.module_id.as_str()))),
                );
                // Preprocessed text is large, and a fatbin only repeats its cubins. cudafe++'s output is kept, as
                // any change of architectures needs it for the host compile.
                let keep = |path: &str| match phase.kind {
                    "preprocess" | "fatbinary" if path != call.written => Keep::Transient,
                    "cudafe++" => Keep::Private,
                    _ => Keep::Stored,
                };
                step.outputs = phase
                    .outputs
                    .iter()
                    .map(|port| names.fill(&port.local))
                    .map(|path| (path.clone(), keep(&path)))
                    .collect();
                if !matches!(phase.kind, "preprocess" | "host") {
                    step.mounts = vec![self.toolchain.tools.clone()];
                    step.env = script.env.clone();
                }
                engine
                    .run((call.finish)(
                        phase,
                        Step { urgency, heavy: is_heavy(phase), vouched: planned.found.record.signers.clone(), ..step },
                    ))
                    .await
                    .map(Arc::new)
            };
            let run = run.boxed().shared();
            makers
                .extend(phase.outputs.iter().map(|port| (port.name.as_str(), (run.clone(), names.fill(&port.local)))));
            running.push(run);
        }
        let done = try_join_all(running).await?;
        let output = done.iter().rev().find_map(|done| done.outputs.get(&call.written));
        let output = output.ok_or_else(|| failed!("nvcc's plan makes no {}", call.written))?;
        let log = merge([planned.log.as_str()].into_iter().chain(done.iter().map(|done| done.log())));
        self.found(output, log, done.iter().map(|done| &done.found).chain([&planned.found]).collect()).await
    }

    /// Compiles a CUDA unit. Its output goes by the name "".
    pub(super) async fn compile_cuda(&self, compile: &Compile, unit: &Unit, weight: Duration) -> Result<Found> {
        let (planned, stem) = (self.plan(&compile.target, compile.nvcc_arguments(unit)).await?, unit.stem());
        match &planned.script {
            Ok(script) => {
                let call = Call {
                    names: Names {
                        source: &unit.source.path,
                        stem: &stem,
                        defines: &compile.defines,
                        includes: &compile.includes,
                        objects: &[],
                    },
                    module_id: compile.module_id(unit),
                    written: unit.written(&stem),
                    label: &|phase| compile.label(unit, phase.kind, &phase.arch),
                    finish: &|phase, step| if phase.kind == "preprocess" { compile.reading(unit, step) } else { step },
                    weight,
                    share_ptx: compile.share_ptx,
                };
                self.split(&planned, script, &call).await
            }
            Err(line) => {
                let warning =
                    failed!("nvcc's plan for target `{}` is not understood, so each file is one step", compile.target);
                ui::warn(
                    warning.with_output(line).help("these results may differ between machines, and are never pushed"),
                );
                let done =
                    self.engine.run(Step { urgency: weight, ..compile.whole_step(&self.toolchain, unit) }).await?;
                self.found(&done.output(&unit.written(&stem))?, done.log().to_owned(), vec![&done.found]).await
            }
        }
    }

    /// Links the relocatable device code in `files` into one more object.
    pub(super) async fn link_device(
        &self,
        link: &Link,
        arguments: Vec<String>,
        files: &[(String, Artifact)],
    ) -> Result<Found> {
        let planned = self.plan(&link.target, arguments).await?;
        let script = planned
            .script
            .as_ref()
            .map_err(|line| failed!("nvcc's plan for the device link is not understood: {line}"))?;
        let objects: Vec<String> = files.iter().map(|(path, _)| path.clone()).collect();
        let call = Call {
            names: Names { stem: "device_link", objects: &objects, ..Names::default() },
            module_id: String::new(),
            written: "out/device_link.o".to_owned(),
            label: &|phase| link.label(phase.kind, &phase.arch),
            finish: &|phase, mut step| {
                if phase.kind == "nvlink" {
                    step.inputs.extend_from_slice(files);
                    step.shell = true;
                }
                step
            },
            weight: Duration::from_secs(1),
            share_ptx: false,
        };
        self.split(&planned, script, &call).await
    }
}
