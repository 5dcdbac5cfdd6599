//! Reads paths, and judges what they hold.

use std::path::{Path, PathBuf};

use super::files::{Survey, walk};
use super::fit::Verdict;
use super::floors::Floors;
use super::kernels::Kernels;
use super::loaded::follow;
use super::manylinux::Manylinux;
use super::overall::{failing, overall};
use super::parse::{self, Image, Unit};
use super::scan::Scan;
use super::verdict::{Judge, Judgement, wrong_platform};
use crate::base::{Platform, Result};
use crate::cuda::{Capability, Tables};

/// The headers of a binary, or of those in a wheel. No device code is decompressed.
pub fn read(path: &Path) -> Result<Vec<Unit>> {
    if path.is_dir() {
        return Err(invalid!("{} is a folder", path.display()).help("name a file in it"));
    }
    let mut units = Vec::new();
    let survey = walk(path, &mut |opened| parse::units(opened.file, opened.size).map(|found| units.extend(found)))?;
    survey.unreadable.into_iter().next().map_or(Ok(units), Err)
}

pub fn images(units: &[Unit]) -> impl Iterator<Item = &Image> {
    units.iter().flat_map(|unit| &unit.fatbins).flat_map(|fatbin| &fatbin.images)
}

/// Whether any of it was built with `--kernels`.
pub fn is_partial(units: &[Unit]) -> bool {
    units.iter().flat_map(|unit| &unit.fatbins).any(|fatbin| fatbin.is_partial)
}

/// A path as it was given.
pub struct Given {
    pub path: PathBuf,
    pub survey: Survey,
    /// Where its binaries are among all.
    pub files: std::ops::Range<usize>,
}

#[derive(Default)]
pub struct Inspection {
    pub given: Vec<Given>,
    /// Those that were given, and then the libraries that were followed.
    pub files: Vec<Scan>,
    pub kernels: Kernels,
}

/// The verdicts for one GPU.
pub struct GpuVerdicts {
    pub gpu: Capability,
    /// For each file of the inspection.
    pub files: Vec<Judgement>,
    pub whole: Judgement,
    /// The files that keep the whole from running.
    pub failing: Vec<usize>,
}

impl Inspection {
    /// With `kernels`, it also measures the kernels whose names contain that text.
    pub fn of(paths: &[PathBuf], kernels: Option<&str>) -> Result<Self> {
        let mut all = Self::default();
        for path in paths {
            let first = all.files.len();
            let survey = walk(path, &mut |mut opened| {
                let scan = Scan::read(&mut opened)?;
                if let Some(text) = kernels {
                    all.kernels.add(&mut opened, &scan, text)?;
                }
                all.files.push(scan);
                Ok(())
            })?;
            all.given.push(Given { path: path.clone(), survey, files: first..all.files.len() });
        }
        Ok(all)
    }

    /// Adds the libraries that the files would load on this machine.
    pub fn follow_libraries(&mut self, tables: &Tables) {
        follow(&mut self.files, tables);
    }

    pub fn given_files(&self) -> &[Scan] {
        &self.files[..self.files.partition_point(|scan| scan.loaded_by.is_none())]
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> + Clone {
        self.given_files().iter().flat_map(|scan| &scan.units)
    }

    pub fn size(&self) -> u64 {
        self.given.iter().map(|given| given.survey.total_size).sum()
    }

    /// Fails for the first file that could not be read, and names the others.
    pub fn check_readable(&self) -> Result<()> {
        let mut errors = self.given.iter().flat_map(|given| &given.survey.unreadable);
        match errors.next() {
            Some(first) => Err(errors.fold(first.clone(), |all, other| all.note(other))),
            None => Ok(()),
        }
    }

    /// For each wheel whose name promises a system that its binaries do not load on, why that is.
    pub fn wrong_wheel_tags(&self) -> Vec<String> {
        let wheel_of = |scan: &Scan| {
            scan.name.ancestors().find(|path| path.extension().is_some_and(|end| end == "whl")).map(Path::to_owned)
        };
        let check = |files: &[Scan]| {
            let wheel = wheel_of(&files[0])?;
            let name = wheel.file_stem()?.to_string_lossy();
            files.iter().find_map(|scan| {
                let (promise, need) = broken_promise(name.rsplit('-').next()?, scan)?;
                let file = scan.name.strip_prefix(&wheel).ok()?.display();
                Some(format!("{} is tagged for {promise}, but {file} {need}", wheel.display()))
            })
        };
        self.given_files().chunk_by(|a, b| wheel_of(a) == wheel_of(b)).filter_map(check).collect()
    }

    /// The files that decide the verdict: those that use CUDA, if any does.
    pub fn judged(&self) -> Vec<usize> {
        let any_uses_cuda = self.files.iter().any(Scan::uses_cuda);
        (0..self.files.len()).filter(|at| self.files[*at].uses_cuda() || !any_uses_cuda).collect()
    }

    /// Why the files that were read may not be all, and the fix.
    pub fn gap(&self, judge: &Judge) -> Option<(String, String)> {
        if self.check_readable().is_err() {
            return Some(("not every file could be read".to_owned(), "replace or remove those files".to_owned()));
        }
        let name = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
        let mut archives = self.given.iter().flat_map(|given| &given.survey.archives);
        if let Some(archive) = archives.find(|path| !judge.vouches_for(&name(path))) {
            let fix = format!("unpack it; --allow-missing={} passes it unseen", name(archive));
            return Some((format!("{} is an archive that may hold binaries", archive.display()), fix));
        }
        let empty = self.given.iter().find(|given| given.files.is_empty() && given.path.is_dir())?;
        Some((format!("{} has no binary", empty.path.display()), "build it first".to_owned()))
    }

    /// What was not seen, whatever the GPU, each with its fix.
    pub fn doubts(&self, judge: &Judge) -> Result<Vec<(String, String)>> {
        let mut doubts = Vec::from_iter(self.gap(judge));
        for scan in &self.files {
            let named = |(reason, fix)| (format!("{}: {reason}", scan.name.display()), fix);
            doubts.extend(judge.doubts(scan)?.into_iter().map(named));
        }
        Ok(doubts)
    }

    pub fn judge(&self, judge: &Judge, gpu: Capability) -> Result<GpuVerdicts> {
        let files: Vec<Judgement> = self.files.iter().map(|scan| judge.judge(scan, gpu)).collect::<Result<_>>()?;
        let judged = self.judged();
        let pairs: Vec<_> = judged.iter().map(|at| (&self.files[*at], &files[*at])).collect();
        let failing = failing(judge, &pairs);
        let mut whole = overall(&pairs, &failing);
        if let Some((reason, fix)) = self.gap(judge) {
            whole.object(Verdict::Unknown, reason, fix);
        }
        Ok(GpuVerdicts { gpu, whole, failing: failing.into_iter().map(|at| judged[at]).collect(), files })
    }
}

/// What a wheel's platform tag promises, and what one of its files needs instead.
fn broken_promise(tag: &str, scan: &Scan) -> Option<(String, String)> {
    let is_tagged = |platform: &Platform| match platform {
        Platform::Windows => tag == "win_amd64",
        linux => tag.contains("linux") && tag.ends_with(linux.machine()),
    };
    let platform = Platform::ALL.into_iter().find(is_tagged)?;
    if scan.uses_cuda() && wrong_platform(scan, platform).is_some() {
        return Some((platform.to_string(), "is for another platform".to_owned()));
    }
    let (promised, floors) = (Manylinux::promised_by(tag)?, Floors::of(scan.units.iter()));
    if floors.glibc.is_none() && floors.manylinux.is_none() || floors.machine != Some(platform.machine()) {
        return None;
    }
    let need = match floors.manylinux.and_then(|tag| Manylinux::promised_by(&tag)) {
        Some(glibc) if glibc <= promised => return None,
        Some(glibc) => format!("needs a system with {glibc}"),
        None => "needs symbol versions that no manylinux has".to_owned(),
    };
    Some((format!("glibc {promised}"), need))
}
