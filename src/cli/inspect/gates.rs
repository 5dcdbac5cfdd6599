//! The checks that make `inspect` exit with 1, and who is to blame for each.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::page::{Cell, Page, counted, printable, shortened};
use crate::base::{Error, Result, list, ui, unique};
use crate::cuda::{Capability, GpuDrivers};
use crate::inspect::{self, Given, GpuVerdicts, Inspection, Judge, Kernel, Scan, source_name, wrong_platform};

const MOST_CULPRITS: usize = 10;
const MOST_KERNELS: usize = 2;

pub struct Failure {
    pub message: String,
    pub culprits: Vec<String>,
    pub help: String,
}

impl Failure {
    fn new(message: String, culprits: Vec<String>, help: impl Into<String>) -> Self {
        Self { message, culprits, help: help.into() }
    }

    /// From culprits, each with its fix. `None` if there are none.
    fn of(message: String, found: Vec<(String, String)>) -> Option<Self> {
        let help = found.first()?.1.clone();
        Some(Self::new(message, found.into_iter().map(|(culprit, _)| culprit).collect(), help))
    }

    fn first_culprits(&self, shows_all: bool) -> Vec<String> {
        let shown = if shows_all { self.culprits.len() } else { self.culprits.len().min(MOST_CULPRITS) };
        let rest = self.culprits.len() - shown;
        let more = (rest > 0).then(|| format!("and {rest} more, which --verbose lists"));
        self.culprits[..shown].iter().cloned().chain(more).collect()
    }

    pub fn error(&self) -> Error {
        let lines: Vec<_> =
            self.first_culprits(ui::verbose()).iter().map(|one| format!("  {}\n", printable(one))).collect();
        failed!("{}", printable(&self.message)).with_output(lines.concat()).help(&self.help)
    }

    pub fn show(&self, page: &mut Page) {
        page.heading(&[Cell::Text(format!("Failed: {}", self.message))]);
        page.list(&self.first_culprits(page.is_complete));
    }
}

fn kernel_name(name: &str) -> String {
    if ui::verbose() { name.to_owned() } else { shortened(name) }
}

/// The files that fail, and then their fatbins that lack code, each with its kernels.
fn lacking(inspection: &Inspection, outcome: &GpuVerdicts) -> Vec<String> {
    let (mut files, mut fatbins) = (Vec::new(), Vec::new());
    let are_several = inspection.judged().len() > 1;
    for at in &outcome.failing {
        let (scan, judged) = (&inspection.files[*at], &outcome.files[*at]);
        if are_several || scan.loaded_by.is_some() {
            files.push(format!("{}: {judged}", scan.name.display()));
        }
        for module in judged.lacking.iter().map(|at| &scan.modules[*at]) {
            let shown = if ui::verbose() { module.kernels.len() } else { module.kernels.len().min(MOST_KERNELS) };
            let mut names: Vec<_> =
                module.kernels[..shown].iter().map(|name| kernel_name(&source_name(name))).collect();
            names.extend((shown < module.kernels.len()).then(|| format!("and {} more", module.kernels.len() - shown)));
            let kernels = if names.is_empty() { String::new() } else { format!(" for {}", names.join("; ")) };
            let images = list(module.images.iter().map(|image| image.name()));
            fatbins.push(format!("{} has {images}{kernels}", module.in_file(&scan.name)));
        }
    }
    [files, fatbins].concat()
}

pub fn on_gpus(inspection: &Inspection, outcomes: &[GpuVerdicts]) -> Vec<Failure> {
    let paths = list(inspection.given.iter().map(|given| given.path.display()));
    let mut failures = Vec::new();
    for outcome in outcomes.iter().filter(|outcome| !outcome.whole.verdict.runs()) {
        let message = format!("{paths} on {}: {}", outcome.gpu, outcome.whole);
        failures.push(Failure::new(
            message,
            lacking(inspection, outcome),
            outcome.whole.fix.clone().unwrap_or_default(),
        ));
    }
    for scan in inspection.files.iter().filter(|scan| inspect::is_partial(&scan.units)) {
        let message = format!("{} was built with --kernels, so not all of its kernels run", scan.name.display());
        failures.push(Failure::new(message, Vec::new(), "build it without --kernels or -DCUDABUILD_KERNELS"));
    }
    failures
}

/// The GPUs that the files have code for and that can have the driver. If none can, all that they have code for.
fn own_gpus(inspection: &Inspection, judge: &Judge) -> Vec<Capability> {
    let can_have = |gpu: &Capability| {
        judge.driver.is_none_or(|driver| GpuDrivers::of(judge.tables, *gpu).mismatch(driver).is_none())
    };
    let has_own_code = inspection.given_files().iter().any(|scan| !scan.modules.is_empty());
    let files = if has_own_code { inspection.given_files() } else { &inspection.files };
    let images = files.iter().flat_map(|scan| &scan.modules).flat_map(|module| &module.images);
    let own = unique(images.map(|image| image.capability().plain()));
    let known = judge.tables.gpus.keys().copied();
    match Vec::from_iter(own.iter().copied().filter(can_have)) {
        _ if own.is_empty() => known.filter(|gpu| can_have(gpu) && !judge.tables.is_jetson(*gpu)).collect(),
        possible if possible.is_empty() => own,
        possible => possible,
    }
}

/// `--driver` with no GPU named: a file fails if that driver is what keeps it from running.
pub fn on_driver(inspection: &Inspection, judge: &Judge) -> Result<Option<Failure>> {
    let Some(driver) = judge.driver else { return Ok(None) };
    let (any_driver, gpus) = (Judge { driver: None, ..*judge }, own_gpus(inspection, judge));
    let mut found = Vec::new();
    for scan in &inspection.files {
        for gpu in &gpus {
            let judged = judge.judge(scan, *gpu)?;
            if !judged.verdict.runs() && judged.verdict > any_driver.judge(scan, *gpu)?.verdict {
                found.push((format!("{} on {gpu}: {judged}", scan.name.display()), judged.fix.unwrap_or_default()));
                break;
            }
        }
    }
    found.extend(inspection.doubts(judge)?);
    Ok(Failure::of(format!("it is not sure to run with driver {driver}"), found))
}

/// Every file counts here, whether it uses CUDA or not.
pub fn on_platform(inspection: &Inspection, judge: &Judge) -> Option<Failure> {
    let platform = judge.platform?;
    let wrong = |scan: &Scan| {
        wrong_platform(scan, platform).map(|(reason, fix)| (format!("{}: {reason}", scan.name.display()), fix))
    };
    let found = inspection.given_files().iter().filter_map(wrong).chain(inspection.gap(judge));
    Failure::of(format!("it is not sure to be for {platform}"), found.collect())
}

pub fn wrong_wheel_tags(inspection: &Inspection) -> impl Iterator<Item = Failure> + use<> {
    let help = "build it on a system that its name allows, or with `cudabuild wheel`";
    inspection.wrong_wheel_tags().into_iter().map(move |why| Failure::new(why, Vec::new(), help))
}

pub fn without_device_code(inspection: &Inspection) -> Vec<Failure> {
    let has_none = |given: &&Given| inspection.files[given.files.clone()].iter().all(|scan| scan.modules.is_empty());
    let help = "check that its CUDA sources were compiled and linked; code that it embeds as data or loads from a library does not count";
    let failure =
        |given: &Given| Failure::new(format!("{} has no device code", given.path.display()), Vec::new(), help);
    inspection.given.iter().filter(has_none).map(failure).collect()
}

/// A mistyped name would otherwise pass every limit.
pub fn unmatched<'a>(text: &str, mut builds: impl Iterator<Item = &'a Inspection>) -> Option<Failure> {
    let help = "`--kernels` with no text lists them";
    (!text.is_empty() && builds.all(|build| build.kernels.all.is_empty()))
        .then(|| Failure::new(format!("no kernel has `{text}` in its name"), Vec::new(), help))
}

pub struct Limits {
    pub size: Option<u64>,
    pub registers: Option<u64>,
    pub stack: Option<u64>,
}

impl Limits {
    pub fn are_on_kernels(&self) -> bool {
        self.registers.is_some() || self.stack.is_some()
    }

    pub fn failures(&self, inspection: &Inspection) -> Result<Vec<Failure>> {
        let mut failures = Vec::new();
        for given in &inspection.given {
            if let Some(limit) = self.size.filter(|limit| given.survey.total_size > *limit) {
                failures.push(too_large(given, limit)?);
            }
        }
        let kernels = inspection.kernels.worst_first();
        if let Some(limit) = self.registers {
            let registers = |kernel: &Kernel| kernel.figures.map_or(0, |figures| figures.registers);
            let help = "__launch_bounds__ or __maxnreg__ limits a kernel's registers";
            failures.extend(above(&kernels, limit, "registers", registers, help));
        }
        if let Some(limit) = self.stack {
            let help = "the stack holds spilled registers, local arrays and calls; `-Xptxas -v` tells them apart";
            failures.extend(above(&kernels, limit, "bytes of stack", Kernel::stack, help));
        }
        let mut unmeasured: Vec<String> = inspection.kernels.unmeasured.iter().map(ToString::to_string).collect();
        let archives = inspection.given.iter().flat_map(|given| &given.survey.archives);
        unmeasured.extend(archives.map(|path| path.display().to_string()));
        if self.are_on_kernels() && (kernels.is_empty() || !unmeasured.is_empty()) {
            let what =
                if unmeasured.is_empty() { "there is no kernel" } else { "these have kernels with no cubin to read" };
            let help = "give it cubins, or choose other kernels with --kernels=TEXT";
            failures.push(Failure::new(format!("the limits cannot be checked, as {what}"), unmeasured, help));
        }
        Ok(failures)
    }
}

fn above(kernels: &[&Kernel], limit: u64, unit: &str, figure: impl Fn(&Kernel) -> u64, help: &str) -> Option<Failure> {
    let mut over: Vec<&Kernel> = kernels.iter().copied().filter(|kernel| figure(kernel) > limit).collect();
    over.sort_by_key(|kernel| Reverse(figure(kernel)));
    let line = |kernel: &&Kernel| {
        let amount = if figure(kernel) == u64::MAX { "unbounded".to_owned() } else { figure(kernel).to_string() };
        format!("{amount} on {}: {}", kernel.arch, kernel_name(&kernel.name))
    };
    let count = unique(over.iter().map(|kernel| &kernel.name)).len();
    let message = format!("more than {limit} {unit} in {}", counted(count, "kernel"));
    (count > 0).then(|| Failure::new(message, unique(over.iter().map(line)), help))
}

/// Names the largest files, architectures and kernels. The kernels are measured only now, as that takes longer.
fn too_large(given: &Given, limit: u64) -> Result<Failure> {
    fn largest(what: &str, sizes: impl IntoIterator<Item = (String, u64)>) -> Vec<String> {
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
        sizes.iter().take(3).map(|(name, size)| format!("{} {what} {name}", ui::size(*size))).collect()
    }
    let measured = Inspection::of(std::slice::from_ref(&given.path), Some(""))?;
    let mut kernels: HashMap<&str, u64> = HashMap::new();
    for kernel in &measured.kernels.all {
        *kernels.entry(&kernel.name).or_default() += kernel.figures.map_or(0, |figures| figures.size);
    }
    let files = given.survey.sizes.iter().filter(|(path, _)| *path != given.path);
    let kernels = kernels.into_iter().filter(|(_, size)| *size > 0);
    let culprits = [
        largest("in", files.map(|(path, size)| (path.display().to_string(), *size))),
        largest("of", inspect::totals(measured.units()).into_iter().map(|total| (total.name, total.size))),
        largest("unpacked for", kernels.map(|(name, size)| (kernel_name(name), size))),
    ];
    let (size, excess) = (given.survey.total_size, given.survey.total_size - limit);
    let message = format!(
        "{} is {}, which is {} above {}",
        given.path.display(),
        ui::size(size),
        ui::size(excess),
        ui::size(limit)
    );
    Ok(Failure::new(message, culprits.concat(), "build for fewer capabilities, or set cuda.compress = \"size\""))
}
