//! When the ranges and the compatibility tables allow no combination: which conflict to report, and the nearest
//! version that works.

use super::clash::{Clash, Fit, Stage, keep_best};
use super::requirement::{Range, Requirement, contradiction};
use super::rules::LockRequest;
use crate::base::{Error, Published, Result, Version, VersionReq};
use crate::config::{Config, Library, Subject};

/// The versions of a table that the ranges allow, and those written in the ranges that fall between the table's rows.
fn candidates<'a>(
    known: impl Iterator<Item = &'a Version>,
    config: &Config,
    subject: &Subject,
    covered: impl Fn(&Version) -> bool,
) -> Vec<Version> {
    let known: Vec<Version> = known.filter(|version| config.allows(subject, version)).cloned().collect();
    let bounds = config.ranges(subject).flat_map(|range| range.bounds());
    let named = bounds.filter(|bound| bound.precision() > 1 && config.allows(subject, bound) && covered(bound));
    let mut all: Vec<Version> = named.cloned().chain(known).collect();
    all.sort();
    all.dedup();
    all
}

/// The one of `choices` that is closest to `from` in the order of all versions.
fn nearest<'a>(choices: &[&'a Version], from: &Version) -> Option<&'a Version> {
    let distance = |version: &Version| [0, 1, 2].map(|part| version.part(part).abs_diff(from.part(part)));
    let below = choices.iter().filter(|version| **version < from).max();
    let above = choices.iter().filter(|version| **version >= from).min();
    below.into_iter().chain(above).copied().min_by_key(|version| distance(version))
}

impl LockRequest<'_> {
    pub fn table_toolkits(&self) -> Vec<Version> {
        let tables = &self.config.tables;
        candidates(tables.cuda.keys(), self.config, &Subject::Cuda, |version| tables.toolkit(version).is_some())
    }

    fn table_releases(&self, name: &str) -> Vec<Version> {
        let Some(known) = self.config.tables.libraries.get(name) else { return Vec::new() };
        let subject = Subject::Library(name.to_owned());
        candidates(known.releases().into_iter(), self.config, &subject, |version| known.row(version).is_some())
    }

    /// Whether `cuda` works with some allowed release of each library. `fixed` overrides one library's version.
    pub fn works(
        &self,
        cuda: &Version,
        fixed: Option<(&str, &Version)>,
    ) -> Result<(), (Clash, Option<(String, Version)>)> {
        let redist = self.toolkit(cuda).map_err(|clash| (clash, None))?;
        for (name, wanted) in &self.config.libraries {
            let releases = match fixed {
                Some((library, version)) if library == name => vec![version.clone()],
                _ => self.table_releases(name),
            };
            let verdicts: Vec<Fit> =
                releases.iter().map(|version| self.library(name, wanted, version, cuda, redist)).collect();
            if !verdicts.iter().any(Result::is_ok) {
                let mut best = None;
                for (verdict, version) in verdicts.into_iter().zip(releases) {
                    if let Err(clash) = verdict {
                        keep_best(&mut best, clash, Some((name.clone(), version)));
                    }
                }
                if let Some(failure) = best {
                    return Err(failure);
                }
            }
        }
        Ok(())
    }

    /// Fails if the project's range and its inputs' have no version in common.
    pub(super) fn check_ranges(&self) -> Result<()> {
        let can_hold = |some: &[&Requirement]| {
            let ranges =
                some.iter().filter_map(|one| if let Range::Numbers(range) = &one.range { Some(range) } else { None });
            VersionReq::overlap(&Vec::from_iter(ranges))
        };
        let all = Requirement::all(self.config);
        for subject in self.config.input_ranges.iter().map(|one| &one.subject) {
            let on_it: Vec<&Requirement> = all.iter().filter(|one| one.subject == *subject).collect();
            if !can_hold(&on_it) {
                return Err(contradiction(on_it, can_hold));
            }
        }
        Ok(())
    }

    /// Fails if the ranges or the tables rule out every choice.
    pub fn check_tables(&self) -> Result<()> {
        self.check_ranges()?;
        let mut best = None;
        for cuda in self.table_toolkits() {
            match self.works(&cuda, None) {
                Ok(()) => return Ok(()),
                Err((clash, library)) => keep_best(&mut best, clash, (cuda, library)),
            }
        }
        best.map_or(Ok(()), |(clash, (cuda, library))| Err(self.with_ways_out(clash.error, &cuda, library)))
    }

    /// Why a torch that was built for `cuda`, or for none, does not suit the CUDA that was tried.
    pub(super) fn other_cuda(&self, torch: &Library, version: &Published, cuda: Option<Version>) -> Clash {
        let (config, place) = (self.config, &torch.version.origin);
        let another =
            "name the `index` that has torch for another CUDA: torch = { version = \"...\", index = \"URL\" }";
        let Some(cuda) = cuda else {
            let error = invalid!("torch {version} for {} is built without CUDA", self.platform).at(place, "");
            return Clash { stage: Stage::Capability, error: error.help(another) };
        };
        let (fact, exactly) = (format!("torch {version} is built for CUDA {cuda}"), VersionReq::exactly(cuda.clone()));
        let against = config.ranges(&Subject::Cuda).find(|range| !VersionReq::overlap(&[&exactly, range]));
        let error = match (against, LockRequest { gpus: None, ..*self }.toolkit(&cuda)) {
            (Some(range), _) => invalid!("{fact}, and the project asks for CUDA {}", **range)
                .at(place, "")
                .at(&range.origin, "")
                .help(format!("set version = \"{cuda}\" under [cuda], or remove it so that CUDA follows torch")),
            (None, Err(clash)) if place.place().is_some() => clash.error.at(place, fact).help("choose another torch"),
            (None, Err(clash)) => clash.error.note(fact),
            (None, Ok(_)) => invalid!("{fact}, which {} does not have", *config.source)
                .at(place, "")
                .help("set source = \"nvidia\" under [cuda]"),
        };
        Clash { stage: Stage::LibraryCuda, error: error.help(format!("or {another}")) }
    }

    fn with_ways_out(&self, mut error: Error, cuda: &Version, library: Option<(String, Version)>) -> Error {
        let tables = &self.config.tables;
        let subjects = [Some(Subject::Cuda), library.as_ref().map(|(name, _)| Subject::Library(name.clone()))];
        for one in &self.config.input_ranges {
            if !one.range.is_any() && subjects.iter().flatten().any(|subject| *subject == one.subject) {
                error = Requirement::of_input(one).label(error);
            }
        }
        // A way out must suit the inputs too.
        let suits = |subject: Subject, version: &Version| {
            self.config.input_ranges.iter().all(|one| one.subject != subject || one.range.allows(version))
        };
        if let Some((name, version)) = library {
            let toolkits = self.table_toolkits();
            let mut releases = tables.libraries[&name].releases();
            releases.retain(|release| toolkits.iter().any(|cuda| self.works(cuda, Some((&name, release))).is_ok()));
            releases.retain(|release| suits(Subject::Library(name.clone()), release));
            if let Some(release) = nearest(&releases, &version) {
                error = error.help(format!("set {name} = \"{release}\""));
            }
        }
        let toolkits: Vec<&Version> =
            tables.cuda.keys().filter(|other| suits(Subject::Cuda, other) && self.works(other, None).is_ok()).collect();
        match nearest(&toolkits, cuda) {
            Some(other) => error.help(format!("set version = \"{other}\" under [cuda]")),
            None => error,
        }
    }
}
