use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::host::Host;
use super::{Context, system};
use crate::base::{Platform, Result, Version, os, ui};
use crate::config::Project;
use crate::cuda::{Tables, dlls};
use crate::inspect::{
    Binary, Cudnn, DeviceCode, Environment, Inspection, Judge, Machine, Verdict, binaries, find_dll, libraries_in,
};
use crate::lock::{Lock, LockRequest, Resolution};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  cudabuild doctor\n  cudabuild doctor result/bin/demo\n  cudabuild doctor dist/*.whl --python .venv"
)]
pub struct Doctor {
    /// A program, a library, a Python extension or a wheel to check against this machine [default: those in result/]
    file: Option<PathBuf>,
    /// The Python, or the virtual environment, that is to import the extensions [default: the active one]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
}

#[derive(Default)]
struct Findings {
    rows: Vec<Vec<String>>,
    problems: Vec<String>,
    /// What is not known to work, and not known to fail either.
    unchecked: Vec<String>,
    cudnn: Vec<(PathBuf, Cudnn)>,
    environment: Option<Environment>,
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
        if machine.driver.is_none() {
            self.unchecked.push("whether anything runs here, as no NVIDIA driver was found".to_owned());
        } else if machine.gpus.is_empty() {
            self.unchecked.push("whether anything runs here, as the driver shows no GPU".to_owned());
        }
        for one in &machine.toolkits {
            let found =
                format!("CUDA {} in {}, by {}; builds ignore it", one.version, one.path.display(), one.found_by);
            self.rows.push(strings!["installed", found]);
        }
    }

    fn host(&mut self, host: &Host) {
        self.rows.push(strings!["sandbox", format!("{}: {}", host.sandbox.0, host.sandbox.1)]);
        self.rows.extend(host.msvc.iter().map(|msvc| strings!["MSVC", msvc]));
        self.problems.extend(host.problems.iter().map(|problem| format!("{problem}: {}", problem.advice())));
        self.unchecked.extend(host.unchecked.iter().cloned());
    }

    /// Python and a DLL's host program add directories of their own, so only a program's DLLs can be known.
    fn dlls(&mut self, inspection: &Inspection, file: &Path) {
        let is_program = file.extension().is_some_and(|end| end.eq_ignore_ascii_case("exe"));
        let needed = inspection.units().flat_map(|unit| &unit.needed);
        // A missing driver is reported by itself.
        let mut needed = needed.filter(|name| dlls::is_nvidias(name) && !name.eq_ignore_ascii_case(dlls::DRIVER));
        if !is_program {
            self.unchecked.extend(needed.next().map(|_| format!("whether {} finds NVIDIA's DLLs", file.display())));
            return;
        }
        for name in needed {
            let found = find_dll(name, Some(file)).map(|path| path.display().to_string());
            if found.is_none() {
                let fix = "run it under `cudabuild develop`, or copy that DLL beside it";
                self.problems.push(format!("{} loads {name}, which is not on PATH: {fix}", file.display()));
            }
            self.rows.push(strings![format!("  {name}"), found.unwrap_or("not found".to_owned())]);
        }
    }

    fn lock(&mut self, machine: &Machine, request: LockRequest, locked: &Resolution) {
        let packing = request.config.compress.as_ref().and_then(|mode| mode.driver(&locked.cuda)).unwrap_or_default();
        let [cubin_driver, ptx_driver] =
            [&locked.drivers.cubin, &locked.drivers.ptx].map(|driver| driver.max(&packing));
        self.rows.push(strings![
            "lock",
            format!("{}; cubins need driver {cubin_driver}, and PTX {ptx_driver}", locked.summary())
        ]);
        let tables = &request.config.tables;
        let code = DeviceCode {
            tables,
            cuda: &locked.cuda,
            arches: &request.config.capabilities.expand_with(tables, &locked.cuda, Some(&locked.gpu_sets(tables))),
            cubin_driver,
            ptx_driver,
        };
        self.problems.extend(code.problems(machine));
    }

    fn file(&mut self, machine: &Machine, tables: &Tables, file: &Path) -> Result<()> {
        let mut inspection = Inspection::of(&[file.to_owned()], None)?;
        inspection.check_readable()?;
        if !machine.gpus.is_empty() {
            inspection.follow_libraries(tables);
        }
        self.rows.push(strings!["file", file.display()]);
        let judge = Judge { tables, driver: machine.driver.as_ref(), platform: Some(Platform::here()), may_lack: &[] };
        for (name, gpu) in &machine.gpus {
            let judged = inspection.judge(&judge, *gpu)?.whole;
            self.rows.push(strings![format!("  on {gpu}"), judged]);
            let finding = format!("{} on {name} with this driver: {judged}", file.display());
            match judged.verdict {
                Verdict::Native | Verdict::Jit => {}
                Verdict::NotGuaranteed | Verdict::Unknown => self.unchecked.push(finding),
                Verdict::No => self.problems.push(finding),
            }
        }
        if os::IS_WINDOWS {
            self.dlls(&inspection, file);
        }
        Ok(())
    }

    fn python(&mut self, python: &Path) -> Result<()> {
        let environment = Environment::of(python)?;
        self.rows.push(strings!["Python", format!("{}, {}", environment.version, environment.executable.display())]);
        let Some(torch) = &environment.torch else {
            self.rows.push(strings!["torch", "none"]);
            self.environment = Some(environment);
            return Ok(());
        };
        let cuda = torch.cuda.as_ref().map_or("without CUDA".to_owned(), |cuda| format!("for CUDA {cuda}"));
        self.rows.push(strings!["torch", format!("{}, {cuda}", torch.version)]);
        if let Some(cudnn) = torch.cudnn()? {
            self.rows.push(strings!["  its cuDNN", or_unknown(cudnn.parts[0].version.as_ref())]);
            self.problems.extend(cudnn.problems.iter().map(|problem| format!("cuDNN mismatch in torch: {problem}")));
        }
        self.environment = Some(environment);
        Ok(())
    }

    /// What a binary loads.
    fn loading(&mut self, binary: &Binary) -> Result<()> {
        let (file, mut first) = (&binary.name, Vec::new());
        if let Some((environment, linkage)) = self.environment.as_ref().zip(binary.extension.as_ref()) {
            let problems = environment.problems(&binary.path, linkage)?;
            let verdict = if problems.is_empty() { "fits" } else { "does not fit" };
            self.rows.push(strings![
                "  extension",
                format!("{} {verdict} this Python", file.file_name().unwrap_or_default().display())
            ]);
            self.problems.extend(problems.iter().map(|problem| format!("{}: {problem}", file.display())));
            first = environment.library_directories();
        }
        let Some(cudnn) = Cudnn::of(&binary.path, &first)? else { return Ok(()) };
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
        let mut files = Vec::from_iter(self.file);
        let project = Project::find()?;
        let config = project.as_ref().map(|project| project.configure(&context.selection())).transpose()?;
        let request = config.as_ref().map(|config| LockRequest::new(config, Platform::here(), Platform::here()));
        let lock = project.as_ref().map_or(Ok(None), |project| Lock::read(&project.root))?.unwrap_or_default();
        let fitting = lock.resolutions.iter().filter(|one| request.is_some_and(|request| request.is_met_by(one)));
        let locked = fitting.min_by_key(|one| one.slot.name != context.selection().name());
        let host = system::compilers(context, locked.map(|locked| (&lock, locked))).await?;
        findings.host(&host);
        if let Some((project, request)) = project.as_ref().zip(request) {
            match locked {
                Some(locked) => findings.lock(&machine, request, locked),
                None => findings
                    .rows
                    .push(strings!["lock", "it has no up-to-date resolution for this platform; run `cudabuild lock`"]),
            }
            if files.is_empty() && Platform::here().can_be_built() {
                files.extend(
                    std::fs::read_dir(project.root.join("result/bin"))
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.path()),
                );
                files.extend(libraries_in(&project.root.join("result/python")));
            }
        }
        let tables = context.tables()?;
        if let Some(python) = &self.python {
            findings.python(python)?;
        }
        for file in &files {
            let scratch = store.temp();
            findings.file(&machine, &tables, file)?;
            let binaries = binaries(file, &scratch)?;
            if findings.environment.is_none() && binaries.iter().any(|one| one.extension.is_some()) {
                let root = project.as_ref().map(|project| &*project.root);
                findings.python(&Environment::nearest_python(&std::path::absolute(file)?, root))?;
            }
            if let Some(environment) =
                findings.environment.as_ref().filter(|_| file.extension().is_some_and(|end| end == "whl"))
            {
                let problem = environment.tag_problem(&file.file_name().unwrap_or_default().to_string_lossy());
                findings.problems.extend(problem.map(|problem| format!("{}: {problem}", file.display())));
            }
            binaries.iter().try_for_each(|binary| findings.loading(binary))?;
        }
        if context.global.json {
            let (mode, why) = &host.sandbox;
            let cudnn: serde_json::Map<_, _> =
                findings.cudnn.iter().map(|(file, cudnn)| (file.display().to_string(), json!(cudnn))).collect();
            ui::json(
                &json!({ "machine": machine, "sandbox": { "mode": mode, "why": why }, "msvc": host.msvc, "cudnn": cudnn, "python": findings.environment, "problems": findings.problems, "unchecked": findings.unchecked }),
            )?;
        } else {
            ui::out(ui::table(&findings.rows));
            for what in &findings.unchecked {
                ui::out(format!("\nNot checked: {what}."));
            }
            if findings.problems.is_empty() && findings.unchecked.is_empty() {
                ui::out("\nNo problems found.");
            }
        }
        if findings.problems.is_empty() {
            Ok(())
        } else {
            Err(failed!(
                "the check of {}{} compatibility failed",
                if host.msvc.is_some() { "MSVC, " } else { "" },
                if findings.environment.is_some() { "GPU, driver, cuDNN and Python" } else { "GPU, driver and cuDNN" }
            )
            .with_output(findings.problems.join("\n")))
        }
    }
}
