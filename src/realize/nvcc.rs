//! Compiles and device links: asks nvcc for its plan, and has that run phase by phase.

use std::sync::Arc;
use std::time::Duration;

use super::build::Build;
use super::messages::merge;
use super::split::Call;
use crate::base::{Result, guard, ui};
use crate::exec::{Artifact, FlagUse, Found, Step};
use crate::plan::{Compile, Link, Names, Script, Unit};

pub struct Planned {
    /// The parsed dry run, or the line that was not understood.
    script: Result<Script, String>,
    /// nvcc's own warnings about the flags.
    log: String,
    found: Found,
}

impl Build {
    async fn plan(&self, target: &str, arguments: Vec<String>, flags: Arc<FlagUse>) -> Result<Arc<Planned>> {
        let cell = guard(&self.plans).entry(arguments.clone()).or_default().clone();
        let ask = || async {
            let not_plan = |log: &str| {
                log.lines().filter(|line| !line.starts_with("#$")).map(|line| format!("{line}\n")).collect::<String>()
            };
            let done = self.engine.run(Step { flags, ..self.toolchain.dry_run(target, &arguments) }).await.map_err(
                |error| {
                    let output = not_plan(error.output());
                    if output.is_empty() {
                        error
                    } else {
                        invalid!("nvcc refuses the flags of target `{target}`").with_output(output)
                    }
                },
            )?;
            Ok(Arc::new(Planned { script: Script::parse(done.log()), log: not_plan(done.log()), found: done.found }))
        };
        cell.get_or_init(ask).await.clone()
    }

    async fn split(&self, planned: &Planned, script: &Script, call: &Call<'_>) -> Result<Found> {
        let (output, done) = call.run(&self.engine, &self.toolchain, script).await?;
        let log = merge([planned.log.as_str()].into_iter().chain(done.iter().map(|done| done.log())));
        self.found(&output, log, done.iter().map(|done| &done.found).chain([&planned.found]).collect()).await
    }

    /// Compiles a CUDA unit. Its output goes by the name "".
    pub(super) async fn compile_cuda(&self, compile: &Compile, unit: &Unit, weight: Duration) -> Result<Found> {
        let (planned, stem) =
            (self.plan(&compile.target, compile.nvcc_arguments(unit), compile.flag_use(unit)).await?, unit.stem());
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
                    finish: &|phase, step| match phase.kind {
                        "preprocess" => compile.reading(unit, step),
                        _ => Step { flags: compile.flag_use(unit), ..step },
                    },
                    weight,
                    share_ptx: compile.share_ptx,
                    vouched: &planned.found.record.signers,
                    host: None,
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
        let planned = self.plan(&link.target, arguments, Arc::default()).await?;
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
            vouched: &planned.found.record.signers,
            host: None,
        };
        self.split(&planned, script, &call).await
    }
}
