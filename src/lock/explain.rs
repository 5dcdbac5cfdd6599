//! When the compatibility tables allow no combination: which conflict to report, and the nearest version that works.

use super::rules::{Clash, Request, Stage, Verdict};
use crate::base::{Error, Result, Version, VersionReq};

/// The versions of a table that `wanted` allows, and those written in `wanted` that fall between the table's rows.
fn candidates<'a>(
    known: impl Iterator<Item = &'a Version>,
    wanted: &VersionReq,
    covered: impl Fn(&Version) -> bool,
) -> Vec<Version> {
    let known: Vec<Version> = known.filter(|version| wanted.allows(version)).cloned().collect();
    let named = wanted.bounds().filter(|bound| bound.precision() > 1 && wanted.allows(bound) && covered(bound));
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

/// Keeps the conflict that passed the most checks. On a tie the last wins, except that a driver conflict keeps the
/// first, which is the oldest CUDA.
pub fn keep_best<T>(best: &mut Option<(Clash, T)>, found: Clash, with: T) {
    let better =
        |(old, _): &(Clash, T)| found.stage > old.stage || (found.stage == old.stage && found.stage != Stage::Driver);
    if best.as_ref().is_none_or(better) {
        *best = Some((found, with));
    }
}

impl Request<'_> {
    pub fn table_toolkits(&self) -> Vec<Version> {
        let tables = &self.config.tables;
        candidates(tables.cuda.keys(), &self.config.cuda, |version| tables.toolkit(version).is_some())
    }

    fn table_releases(&self, name: &str) -> Vec<Version> {
        let Some(known) = self.config.tables.libraries.get(name) else { return Vec::new() };
        let wanted = &self.config.libraries[name].version;
        candidates(known.releases().into_iter(), wanted, |version| known.row(version).is_some())
    }

    /// Whether `cuda` works with some allowed release of each library. `fixed` overrides one library's version.
    pub fn works(
        &self,
        cuda: &Version,
        fixed: Option<(&str, &Version)>,
    ) -> Result<(), (Clash, Option<(String, Version)>)> {
        let redist = self.toolkit(cuda).map_err(|clash| (clash, None))?;
        for name in self.config.libraries.keys() {
            let releases = match fixed {
                Some((library, version)) if library == name => vec![version.clone()],
                _ => self.table_releases(name),
            };
            let verdicts: Vec<Verdict> =
                releases.iter().map(|version| self.library(name, version, cuda, redist)).collect();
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

    /// Fails if the tables rule out every choice.
    pub fn check_tables(&self) -> Result<()> {
        let mut best = None;
        for cuda in self.table_toolkits() {
            match self.works(&cuda, None) {
                Ok(()) => return Ok(()),
                Err((clash, library)) => keep_best(&mut best, clash, (cuda, library)),
            }
        }
        best.map_or(Ok(()), |(clash, (cuda, library))| Err(self.with_ways_out(clash.error, &cuda, library)))
    }

    fn with_ways_out(&self, mut error: Error, cuda: &Version, library: Option<(String, Version)>) -> Error {
        let tables = &self.config.tables;
        if let Some((name, version)) = library {
            let toolkits = self.table_toolkits();
            let mut releases = tables.libraries[&name].releases();
            releases.retain(|release| toolkits.iter().any(|cuda| self.works(cuda, Some((&name, release))).is_ok()));
            if let Some(release) = nearest(&releases, &version) {
                error = error.help(format!("set {name} = \"{release}\""));
            }
        }
        let toolkits: Vec<&Version> = tables.cuda.keys().filter(|other| self.works(other, None).is_ok()).collect();
        match nearest(&toolkits, cuda) {
            Some(other) => error.help(format!("set version = \"{other}\" under [cuda]")),
            None => error,
        }
    }
}
