mod figures;
mod gates;
mod json;
mod page;
mod summary;

use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::base::parse_size;
use crate::base::{Result, Version, os, ui, unique};
use crate::config::detect_gpus;
use crate::cuda::{Capability, Tables, gpus_named};
use crate::inspect::{Inspection, Judge, compare};
use gates::Limits;
use page::Page;

#[derive(Args)]
#[command(after_help = "Examples:
  cudabuild inspect result/bin/demo
  cudabuild inspect dist --gpu A100,H100,12.0 --driver 570 --require-device-code
  cudabuild inspect result --kernels=attention --max-stack 0
  cudabuild inspect result --against main-result --markdown")]
pub struct Inspect {
    /// Executables, libraries, objects, fatbins, cubins, PTX files, wheels or folders
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Exit with 1 unless it is sure to run on these GPUs, as in 8.6,H100 or native
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    gpu: Vec<String>,
    /// Exit with 1 unless it is sure to run with this driver, as nvidia-smi or a Jetson reports it
    #[arg(long, value_name = "VERSION")]
    driver: Option<String>,
    /// Kernels and files whose names contain TEXT are used only on the GPUs that they have code for, or pass unseen
    #[arg(long, value_name = "TEXT", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    allow_missing: Vec<String>,
    /// Exit with 1 if a path has no device code
    #[arg(long)]
    require_device_code: bool,
    /// List the registers, stack, memory and size of each kernel, or of those whose names contain TEXT
    #[arg(long, value_name = "TEXT", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    kernels: Option<String>,
    /// Show what changed in each kernel since this earlier build
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Exit with 1 if a path is larger, as in 100M
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Exit with 1 if a kernel uses more registers
    #[arg(long, value_name = "N")]
    max_registers: Option<u64>,
    /// Exit with 1 if a kernel uses more stack, which is where registers spill to
    #[arg(long, value_name = "BYTES", value_parser = parse_size)]
    max_stack: Option<u64>,
    /// Print Markdown, as for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

fn expanded(words: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for word in words {
        let found = os::expand_wildcards(word);
        paths.extend(found.map_err(|error| invalid!("cannot inspect {}: {error}", word.display()))?);
    }
    Ok(paths)
}

impl Inspect {
    fn asked_gpus(&self, tables: &Tables) -> Result<Vec<Capability>> {
        let mut gpus = Vec::new();
        for name in self.gpu.iter().flat_map(|list| list.split(';')).map(str::trim) {
            // A space may be part of a name, or lie between capabilities as in TORCH_CUDA_ARCH_LIST.
            let listed: Result<Vec<Capability>> = name.split_whitespace().map(str::parse).collect();
            match listed {
                Ok(listed) if listed.len() > 1 => gpus.extend(listed.into_iter().map(Capability::plain)),
                _ if name == "native" => gpus
                    .extend(detect_gpus().map_err(|error| invalid!("{error}").help("name the GPU, as in --gpu 8.6"))?),
                _ => gpus.extend(gpus_named(name, tables)?),
            }
        }
        Ok(unique(gpus))
    }

    pub fn run(self, context: &Context) -> Result<()> {
        let tables = context.tables()?;
        let asked = self.asked_gpus(&tables)?;
        let driver = self.driver.as_deref().map(str::parse::<Version>).transpose()?;
        let limits = Limits { size: self.max_size, registers: self.max_registers, stack: self.max_stack };
        let shows_kernels = self.kernels.is_some() || self.against.is_some();
        let text = self.kernels.as_deref().unwrap_or_default();
        let paths = expanded(&self.paths)?;
        if let Some(path) = paths.iter().find(|path| self.kernels.as_deref() == Some("") && !path.exists()) {
            let error = invalid!("cannot inspect {}: there is no such file", path.display());
            return Err(error.help(format!("to choose kernels by name, write --kernels={}", path.display())));
        }
        let platform = context.global.platform;
        let checks_machine = !asked.is_empty() || driver.is_some() || platform.is_some();
        let mut new = Inspection::of(&paths, (shows_kernels || limits.are_on_kernels()).then_some(text))?;
        if checks_machine || !shows_kernels || context.global.json {
            new.follow_libraries(&tables);
        }
        let old = self.against.map(|path| Inspection::of(&expanded(&[path])?, Some(text))).transpose()?;
        old.iter().try_for_each(Inspection::check_readable)?;
        let comparison = old.as_ref().map(|old| (old, compare(&old.kernels.all, &new.kernels.all)));

        let judge = Judge { tables: &tables, driver: driver.as_ref(), platform, may_lack: &self.allow_missing };
        let current = tables.gpus.iter().filter(|(_, gpu)| gpu.renamed.is_none()).map(|(capability, _)| *capability);
        let gpus = if asked.is_empty() { current.collect() } else { asked.clone() };
        let outcomes: Vec<_> = gpus.into_iter().map(|gpu| new.judge(&judge, gpu)).collect::<Result<_>>()?;

        let mut failures = limits.failures(&new)?;
        if !asked.is_empty() {
            failures.extend(gates::on_gpus(&new, &outcomes));
        } else {
            failures.extend(gates::on_driver(&new, &judge)?);
        }
        failures.extend(gates::on_platform(&new, &judge));
        let wrong_tags = gates::wrong_wheel_tags(&new);
        if checks_machine {
            failures.extend(wrong_tags);
        } else {
            wrong_tags.for_each(|failure| ui::warn(failure.error()));
        }
        if self.require_device_code {
            failures.extend(gates::without_device_code(&new));
        }
        failures.extend(gates::unmatched(text, [&new].into_iter().chain(&old)));

        if context.global.json {
            let kernels = self.kernels.is_some().then(|| new.kernels.worst_first());
            json::print(&new, &outcomes, !asked.is_empty(), kernels, comparison.as_ref(), &failures)?;
        } else {
            let mut page = Page::new(self.markdown, context.global.verbose);
            if self.markdown {
                failures.iter().for_each(|failure| failure.show(&mut page));
            }
            if !shows_kernels || !asked.is_empty() {
                summary::show(&mut page, &tables, &new, &outcomes);
            }
            match &comparison {
                Some((old, comparison)) => figures::show_changes(&mut page, old, &new, comparison),
                None if shows_kernels => figures::show_kernels(&mut page, &new),
                None => {}
            }
            ui::out(page.finish());
        }
        let mut errors: Vec<_> = failures.iter().map(gates::Failure::error).collect();
        errors.extend(new.check_readable().err());
        let Some(last) = errors.pop() else { return Ok(()) };
        errors.iter().for_each(ui::error);
        Err(last)
    }
}
