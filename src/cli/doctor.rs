use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::Context;
use crate::base::{Platform, Result, Version, ui};
use crate::config::Project;
use crate::cuda::Tables;
use crate::exec::sandbox;
use crate::inspect::{self, Cudnn, DeviceCode, Judge, Machine, Verdict};
use crate::lock::{Lock, Request, Resolution};

#[derive(Args)]
#[command(after_help = "Examples:\n  cudabuild doctor\n  cudabuild doctor result/bin/demo")]
pub struct Doctor {
    /// A program or a library to check against this machine [default: the programs in result/]
    file: Option<PathBuf>,
}

#[derive(Default)]
struct Findings {
    rows: Vec<Vec<String>>,
    problems: Vec<String>,
    cudnn: Vec<(PathBuf, Cudnn)>,
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("unknown".to_owned(), |value| value.to_string())
}

impl Findings {
    fn machine(&mut self, machine: &Machine) {
        for (name, capability) in &machine.gpus {
            self.rows.push(strings!["GPU", format!("{name}, capability {capability}")]);
        }
        if machine.gpus.is_empty() {
            self.rows.push(strings!["GPU", "none; building needs none"]);
        }
        let mut driver = machine.driver.as_ref().map_or("none".to_owned(), Version::to_string);
        if let Some(library) = &machine.driver_library {
            driver += &format!(", with {}", library.display());
        }
        self.rows.push(strings!["driver", driver]);
        for one in &machine.toolkits {
            let found =
                format!("CUDA {} in {}, by {}; builds ignore it", one.version, one.path.display(), one.found_by);
            self.rows.push(strings!["installed", found]);
        }
    }

    fn lock(&mut self, machine: &Machine, request: Request, locked: &Resolution) {
        let drivers = &locked.drivers;
        self.rows.push(strings![
            "lock",
            format!("{}; cubins need driver {}, and PTX {}", locked.summary(), drivers.cubin, drivers.ptx)
        ]);
        let tables = &request.config.tables;
        let code = DeviceCode {
            tables,
            cuda: &locked.cuda,
            arches: &request.config.capabilities.expand_with(tables, &locked.cuda, Some(&locked.gpu_sets(tables))),
            cubin_driver: &drivers.cubin,
            ptx_driver: &drivers.ptx,
        };
        self.problems.extend(code.problems(machine));
    }

    fn file(&mut self, machine: &Machine, tables: &Tables, file: &Path) -> Result<()> {
        let units = inspect::read(file)?;
        self.rows.push(strings!["file", file.display()]);
        for (name, gpu) in &machine.gpus {
            let judged = Judge::new(tables, &units).judge(*gpu, machine.driver.as_ref());
            self.rows.push(strings![format!("  on {gpu}"), judged]);
            if judged.verdict == Verdict::No {
                self.problems.push(format!("{} on {name} with this driver: {judged}", file.display()));
            }
        }
        let Some(cudnn) = Cudnn::of(file, &[])? else { return Ok(()) };
        self.rows.push(strings!["  cuDNN headers", or_unknown(cudnn.built.cudnn.as_ref())]);
        if let Some(frontend) = &cudnn.built.cudnn_frontend {
            self.rows.push(strings!["  cuDNN frontend", frontend]);
        }
        for part in &cudnn.parts {
            let found =
                part.path.as_ref().map(|path| format!("{}, {}", or_unknown(part.version.as_ref()), path.display()));
            self.rows.push(strings![format!("  {}", part.name), found.unwrap_or("not found".to_owned())]);
        }
        self.problems
            .extend(cudnn.problems.iter().map(|problem| format!("cuDNN mismatch in {}: {problem}", file.display())));
        self.cudnn.push((file.to_owned(), cudnn));
        Ok(())
    }
}

impl Doctor {
    pub async fn run(self, context: &Context) -> Result<()> {
        let machine = Machine::look();
        let store = &context.fetcher()?.store;
        let mut findings = Findings::default();
        findings.machine(&machine);
        let (mode, why) = sandbox::describe(store).await?;
        findings.rows.push(strings!["sandbox", format!("{mode}: {why}")]);
        let mut files = Vec::from_iter(self.file);
        if let Some(project) = Project::find()? {
            let config = project.configure(&context.selection())?;
            let request = Request::new(&config, Platform::here(), Platform::here());
            let lock = Lock::read(&project.root)?.unwrap_or_default();
            match lock
                .resolutions
                .iter()
                .filter(|one| request.is_met_by(one))
                .min_by_key(|one| one.slot.name != context.selection().name())
            {
                Some(locked) => findings.lock(&machine, request, locked),
                None => findings
                    .rows
                    .push(strings!["lock", "it has no up-to-date resolution for this platform; run `cudabuild lock`"]),
            }
            if files.is_empty() {
                files.extend(
                    std::fs::read_dir(project.root.join("result/bin"))
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                );
            }
        }
        let tables = context.tables()?;
        for file in &files {
            findings.file(&machine, &tables, file)?;
        }
        if context.global.json {
            let cudnn: serde_json::Map<_, _> =
                findings.cudnn.iter().map(|(file, cudnn)| (file.display().to_string(), json!(cudnn))).collect();
            ui::json(
                &json!({ "machine": machine, "sandbox": { "mode": mode, "why": why }, "cudnn": cudnn, "problems": findings.problems }),
            )?;
        } else {
            ui::out(
                ui::table(&findings.rows) + if findings.problems.is_empty() { "\n\nNo problems found." } else { "" },
            );
        }
        if findings.problems.is_empty() {
            Ok(())
        } else {
            Err(failed!("the check of GPU, driver and cuDNN compatibility failed")
                .with_output(findings.problems.join("\n")))
        }
    }
}
