//! Whether a file runs on a GPU. Each fatbin is checked, since its kernels fail if it lacks the architecture.

use std::collections::BTreeSet;

use super::fit::{Need, Verdict, fit};
use super::kernels::source_name;
use super::libraries::is_nvidias;
use super::parse::{Form, Image};
use super::scan::{Module, Role, Scan, Unseen};
use crate::base::{Platform, Result, Version};
use crate::cuda::KnownLibrary;
use crate::cuda::{Capability, GpuDrivers, Tables};

/// What is known of the machine, besides its GPU, and of the program.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub tables: &'a Tables,
    /// As the machine reports it.
    pub driver: Option<&'a Version>,
    pub platform: Option<Platform>,
    /// Kernels and files whose names contain one of these are used only where they have code.
    pub may_lack: &'a [String],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reason: Option<String>,
    pub fix: Option<String>,
    /// The oldest driver that runs it there.
    pub driver: Option<Version>,
    pub fatbins: usize,
    /// The modules that have no code that is sure to load there, by their place in the scan.
    pub lacking: Vec<usize>,
}

impl Judgement {
    pub fn new(verdict: Verdict, reason: Option<String>) -> Self {
        Self { verdict, reason, fix: None, driver: None, fatbins: 0, lacking: Vec::new() }
    }

    /// Keeps the worse verdict, and the first of two equal ones.
    pub(super) fn object(&mut self, verdict: Verdict, reason: impl Into<String>, fix: impl Into<String>) {
        if verdict > self.verdict {
            (self.verdict, self.reason, self.fix) = (verdict, Some(reason.into()), Some(fix.into()));
        }
    }
}

impl std::fmt::Display for Judgement {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self.verdict {
            Verdict::Native if self.fatbins == 0 => "needs no device code",
            Verdict::Native => "runs natively",
            Verdict::Jit => "runs after a JIT compile",
            Verdict::NotGuaranteed => "not guaranteed",
            Verdict::Unknown => "cannot be known",
            Verdict::No => "does not run",
        })?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

/// What the driver would load of one module.
struct Choice<'a> {
    at: usize,
    module: &'a Module,
    verdict: Verdict,
    images: Vec<&'a Image>,
    /// The driver that was given cannot unpack or compile them.
    is_too_new: bool,
}

impl Choice<'_> {
    fn loads(&self) -> bool {
        self.verdict.runs() && !self.is_too_new
    }
}

fn architectures(module: &Module) -> BTreeSet<u32> {
    module.images.iter().map(|image| image.number).collect()
}

impl Judge<'_> {
    pub fn judge(&self, scan: &Scan, gpu: Capability) -> Result<Judgement> {
        let all = self.choices(scan, gpu);
        let mut judged = Judgement::new(Verdict::Native, None);
        judged.fatbins = all.len();
        judged.lacking = all.iter().filter(|one| !one.loads()).map(|one| one.at).collect();
        let built_in = self.tables.gpu(gpu).is_some_and(|row| row.arm_only).then_some(Platform::ArmLinux);
        let wrong = self.platform.and_then(|platform| wrong_platform(scan, platform));
        if let Some((reason, fix)) = wrong.or_else(|| wrong_processor(scan, built_in?)) {
            judged.object(Verdict::No, reason, fix);
        }
        let picker =
            self.tables.picker_of_fatbins(&scan.holds_library.clone().unwrap_or_else(|| scan.library_name()))?;
        let picked = picker.and_then(|library| picked(library, &all, &mut judged));
        let used = picked.unwrap_or_else(|| self.not_allowed_to_lack(scan, &all, &mut judged));
        check_code(&used, picker.is_some(), gpu, &mut judged);
        for (reason, fix) in self.doubts(scan)? {
            judged.object(Verdict::Unknown, reason, fix);
        }
        if scan.uses_cuda() {
            self.check_driver(scan, &used, gpu, &mut judged);
        }
        judged.driver.take_if(|_| !judged.verdict.runs());
        Ok(judged)
    }

    fn may_lack(&self, name: &str) -> bool {
        self.may_lack.iter().any(|text| name.contains(text))
    }

    /// With no text, it speaks only of what was seen.
    pub(super) fn vouches_for(&self, name: &str) -> bool {
        self.may_lack.iter().any(|text| !text.is_empty() && name.contains(text))
    }

    /// What was not seen of a file, whatever the GPU, each with its fix.
    pub(super) fn doubts(&self, scan: &Scan) -> Result<Vec<(String, String)>> {
        let fix = "inspect what it is linked into, or what it is made from";
        let mut doubts = Vec::from_iter(scan.unread().map(|why| (why.to_owned(), fix.to_owned())));
        let own = scan.name.file_name().unwrap_or_default().to_string_lossy();
        for unseen in &scan.unseen {
            let (name, reason, fix) = match unseen {
                Unseen::Code(_) if is_nvidias(self.tables, &scan.library_name())? => continue,
                Unseen::Code(sign) => (&*own, (*sign).to_owned(), "inspect that code as a file of its own"),
                Unseen::Library(name) => (
                    &**name,
                    format!("it needs {name}, which was not found"),
                    "name that library too, or put it on the loader's path",
                ),
                Unseen::Driver(name) => (
                    &**name,
                    format!("it loads its own copy of the driver's {name}"),
                    "leave that out, as it works only on a machine with the same driver",
                ),
            };
            if !self.vouches_for(name) {
                doubts.push((reason, format!("{fix}; --allow-missing={name} passes it unseen")));
            }
        }
        Ok(doubts)
    }

    /// The driver takes a cubin before PTX, and the newest of those that fit.
    fn best<'a>(
        &self,
        scan: &Scan,
        images: impl Iterator<Item = &'a Image>,
        gpu: Capability,
    ) -> (Verdict, Option<&'a Image>) {
        let fit = |image: &'a Image| (fit(self.tables, image.form, image.capability(), scan.cuda.as_ref(), gpu), image);
        let best = images.map(fit).min_by_key(|(verdict, image)| (*verdict, u32::MAX - image.number));
        best.map_or((Verdict::No, None), |(verdict, image)| (verdict, Some(image)))
    }

    fn choices<'a>(&self, scan: &'a Scan, gpu: Capability) -> Vec<Choice<'a>> {
        // For a GPU that a device link has no cubin for, the driver links the relocatable code's PTX instead.
        let parts = scan.modules.iter().filter(|module| module.role == Role::Linked);
        let parts: Vec<_> = parts
            .map(|part| self.best(scan, part.images.iter().filter(|image| image.form == Form::Ptx), gpu))
            .collect();
        let can_relink = !parts.is_empty() && parts.iter().all(|(verdict, _)| verdict.runs());
        let drivers = GpuDrivers::of(self.tables, gpu);
        let choose = |(at, module): (usize, &'a Module)| {
            let (verdict, images) = match self.best(scan, module.images.iter(), gpu) {
                (verdict, _) if !verdict.runs() && module.role == Role::Link && can_relink => {
                    (Verdict::Jit, parts.iter().filter_map(|(_, image)| *image).collect())
                }
                (verdict, image) => (verdict, Vec::from_iter(image)),
            };
            let needs = || images.iter().flat_map(|image| Need::of_image(self.tables, image));
            let is_too_new =
                self.driver.is_some_and(|driver| needs().any(|need| !drivers.is_at_least(driver, &need.driver)));
            Choice { at, module, verdict, images, is_too_new }
        };
        // nvlink leaves out in silence a part that has only code for later GPUs.
        let has_cubin = |module: &Module| self.best(scan, module.images.iter(), gpu).0 == Verdict::Native;
        let is_linked_for_it = scan.modules.iter().any(|module| module.role == Role::Link && has_cubin(module));
        let is_left_out = |part: &Module| {
            is_linked_for_it && !part.kernels.is_empty() && part.images.iter().all(|image| image.number > gpu.number)
        };
        let modules = scan.modules.iter().enumerate();
        modules.filter(|(_, module)| module.role != Role::Linked || is_left_out(module)).map(choose).collect()
    }

    fn not_allowed_to_lack<'a>(&self, scan: &Scan, all: &'a [Choice], judged: &mut Judgement) -> Vec<&'a Choice<'a>> {
        let may_lack = |Module { member, kernels, .. }: &Module| {
            self.may_lack(member) || !kernels.is_empty() && kernels.iter().all(|name| self.may_lack(&source_name(name)))
        };
        if self.may_lack.is_empty() || !all.iter().any(Choice::loads) {
            return all.iter().collect();
        }
        let used: Vec<&Choice> = all.iter().filter(|one| one.loads() || !may_lack(one.module)).collect();
        if used.len() < all.len() {
            let allowed = all.len() - used.len();
            judged.reason.get_or_insert(format!("{allowed} of {} fatbins are allowed to lack it", all.len()));
            judged.lacking.retain(|at| !may_lack(&scan.modules[*at]));
        }
        used
    }

    fn check_driver(&self, scan: &Scan, used: &[&Choice], gpu: Capability, judged: &mut Judgement) {
        let drivers = GpuDrivers::of(self.tables, gpu);
        let images = used.iter().filter(|one| one.verdict.runs()).flat_map(|one| &one.images);
        let mut needs: Vec<Need> = images.clone().flat_map(|image| Need::of_image(self.tables, image)).collect();
        let toolkit = scan.cuda.as_ref().and_then(|cuda| Need::of_toolkit(self.tables, cuda));
        needs.extend(toolkit.clone());
        let need = needs.into_iter().max_by_key(|need| (need.driver.clone(), !need.is_known));
        judged.driver = need.as_ref().map(|need| need.driver.clone()).max(drivers.first());
        if let Some(why) = self.driver.and_then(|driver| drivers.mismatch(driver)) {
            judged.object(Verdict::No, why, "no machine has this GPU with that driver, so check them apart");
        }
        if let Some(need) = &need {
            let needs = format!("{} needs {}", need.by, drivers.describe(&need.driver));
            if let Some(last) = drivers.last().filter(|_| drivers.ends_before(&need.driver)) {
                judged.object(Verdict::No, format!("{needs}, and its last is {last}"), "build it with an older CUDA");
            }
            if let Some(driver) = self.driver.filter(|driver| !drivers.is_at_least(driver, &need.driver)) {
                let fix =
                    format!("build it with capability {gpu} and cuda.driver = \"{driver}\", or update the driver");
                let affected = used.iter().filter(|one| one.is_too_new).count();
                let is_for_some =
                    affected < used.len() && toolkit.is_none_or(|all| drivers.is_at_least(driver, &all.driver));
                let share =
                    if is_for_some { format!(", in {affected} of {} fatbins", used.len()) } else { String::new() };
                judged.object(Verdict::No, needs + &share, fix);
            }
        }
        if self.driver.is_none() {
            return;
        }
        if let Some(need) = need.filter(|need| !need.is_known) {
            let reason = format!("{} is newer than the compatibility tables", need.by);
            judged.object(Verdict::Unknown, reason, "update cudabuild, or add a row under [tables.cuda]");
        }
        if scan.cuda.is_none() && images.clone().any(|image| image.form == Form::Cubin) {
            judged.object(Verdict::Unknown, "its cubins do not name their CUDA", "check it without --driver");
        }
    }
}

fn wrong_processor(scan: &Scan, platform: Platform) -> Option<(String, String)> {
    let machine = scan.units.iter().filter_map(|unit| unit.machine).find(|machine| *machine != platform.machine())?;
    Some((format!("it is for {machine}, not {}", platform.machine()), format!("build it with --platform {platform}")))
}

/// Why its host code is not for `platform`, and the fix.
pub fn wrong_platform(scan: &Scan, platform: Platform) -> Option<(String, String)> {
    let mut hosts = scan.units.iter().filter(|unit| unit.machine.is_some());
    let Some(unit) = hosts.find(|unit| unit.is_for_windows != (platform == Platform::Windows)) else {
        return wrong_processor(scan, platform);
    };
    let (has, wanted) = if unit.is_for_windows { ("Windows", "Linux") } else { ("Linux", "Windows") };
    Some((format!("it is for {has}, not {wanted}"), format!("build it on {wanted}")))
}

/// The modules that a library which picks its fatbins launches. `None` if that is all of them, or if it was not built
/// for this GPU.
fn picked<'a>(library: &KnownLibrary, all: &'a [Choice], judged: &mut Judgement) -> Option<Vec<&'a Choice<'a>>> {
    let native: Vec<&Choice> = all.iter().filter(|one| one.verdict == Verdict::Native).collect();
    // Its general kernels are built for most of the GPUs that it supports. A stray fatbin for another is not.
    let most = all.iter().map(|one| architectures(one.module).len()).max()?;
    if native.len() == all.len() || !native.iter().any(|one| 2 * architectures(one.module).len() > most) {
        return None;
    }
    judged.reason.get_or_insert(format!("{} picks the fatbins that fit", library.title));
    Some(native)
}

fn check_code(used: &[&Choice], is_known_to_pick: bool, gpu: Capability, judged: &mut Judgement) {
    let with = |verdict: Verdict| used.iter().filter(move |one| one.verdict == verdict).map(|one| one.module);
    let build = format!("build it with capability {gpu}");
    let lacking = with(Verdict::No).count();
    let count = format!("{lacking} of {} fatbins lack it", used.len());
    if lacking > 0 && lacking == used.len() {
        judged.object(Verdict::No, "it has no code for this GPU", &build);
    } else if lacking > 0 && (is_known_to_pick || seems_to_pick(used)) {
        let fix = format!("if those kernels are launched only on other GPUs, pass --allow-missing=NAME; else {build}");
        judged.object(Verdict::Unknown, format!("{count}, and it may pick among them"), fix);
    } else if lacking > 0 {
        judged.object(Verdict::No, count, &build);
    }
    if with(Verdict::Unknown).any(|module| module.has(Form::Lto)) {
        judged.object(Verdict::Unknown, "LTO IR is compiled only by a device link", "inspect what it is linked into");
    }
    if with(Verdict::Unknown).next().is_some() {
        judged.object(Verdict::Unknown, "a fatbin holds a kind of code that cudabuild cannot read", &build);
    }
    if with(Verdict::NotGuaranteed).next().is_some() {
        judged.object(Verdict::NotGuaranteed, "a desktop cubin on a Jetson", &build);
    }
    if with(Verdict::Jit).next().is_some() {
        judged.verdict = judged.verdict.max(Verdict::Jit);
    }
}

/// Whether the fatbins that lack a GPU look meant for others: they hold only `a` or `f` code, or share no
/// architecture with one that has it. One that was left out of a longer list of architectures does neither.
fn seems_to_pick(used: &[&Choice]) -> bool {
    let running: BTreeSet<_> =
        used.iter().filter(|one| one.verdict.runs()).map(|one| architectures(one.module)).collect();
    let lacking = used.iter().filter(|one| one.verdict == Verdict::No).map(|one| one.module);
    let plain: BTreeSet<_> =
        lacking.filter(|module| module.images.iter().any(|image| image.suffix.is_none())).map(architectures).collect();
    plain.is_empty() || plain.iter().any(|own| running.iter().any(|other| own.is_disjoint(other)))
}

#[cfg(test)]
mod tests;
