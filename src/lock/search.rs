//! Picks one version of each subject so that every requirement holds. It knows packages only through a `Catalog`.
//!
//! Subjects are decided in the order in which they are first required, and each tries its offers in the catalog's
//! order, so the first solution is the preferred one. A dead end names the choices that caused it, and the search
//! goes straight back to the last of those.

use std::collections::BTreeSet;

use super::clash::{Clash, Fit, Stage, keep_best};
use super::requirement::{Requirement, contradiction};
use crate::base::{Published, Result};
use crate::config::Subject;

/// Versions that are tried together, since they require the same. `Catalog::finish` picks among those that remain.
pub struct Offer<T> {
    pub versions: Vec<Published>,
    pub detail: T,
}

/// An offer that has been looked into.
#[derive(Clone)]
pub struct Candidate<T> {
    pub subject: Subject,
    pub versions: Vec<Published>,
    pub requires: Vec<Requirement>,
    pub supply: T,
}

pub struct DeadEnd {
    pub clash: Clash,
    /// The subjects whose choices lead here, whatever the others are.
    pub blames: BTreeSet<Subject>,
}

/// Of the choices made so far, only CUDA's may affect what is offered.
pub trait Catalog {
    type Detail;
    type Supply: Clone;
    type Solution;

    /// The most preferred first.
    async fn offers(&self, subject: &Subject, chosen: &[Candidate<Self::Supply>]) -> Result<Vec<Offer<Self::Detail>>>;

    /// `None` if the source turns out not to have it.
    async fn candidate(
        &self,
        subject: &Subject,
        offer: &Offer<Self::Detail>,
        chosen: &[Candidate<Self::Supply>],
    ) -> Result<Fit<Option<Candidate<Self::Supply>>>>;

    /// Says that there is nothing in the range of `wanted`, though there is `offered`.
    fn missing(&self, wanted: &Requirement, offered: &[Published], chosen: &[Candidate<Self::Supply>]) -> Clash;

    /// Completes a choice for every subject, each narrowed to the versions that all requirements allow.
    async fn finish(&self, chosen: Vec<Candidate<Self::Supply>>) -> Result<Result<Self::Solution, DeadEnd>>;
}

pub async fn search<C: Catalog>(catalog: &C, wanted: &[Requirement]) -> Result<Fit<C::Solution>> {
    let mut search = Search { catalog, wanted, chosen: Vec::new() };
    Ok(search.decide_the_rest().await?.map_err(|end| end.clash))
}

fn allowed(versions: &[Published], requirements: &[&Requirement]) -> Vec<Published> {
    versions.iter().filter(|version| requirements.iter().all(|one| one.range.allows(version))).cloned().collect()
}

struct Search<'a, C: Catalog> {
    catalog: &'a C,
    wanted: &'a [Requirement],
    chosen: Vec<Candidate<C::Supply>>,
}

impl<C: Catalog> Search<'_, C> {
    fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.wanted.iter().chain(self.chosen.iter().flat_map(|one| &one.requires))
    }

    fn on(&self, subject: &Subject) -> Vec<&Requirement> {
        self.requirements().filter(|one| one.subject == *subject).collect()
    }

    fn requirers(&self, subject: &Subject) -> impl Iterator<Item = Subject> {
        let requires = move |one: &&Candidate<C::Supply>| one.requires.iter().any(|on| on.subject == *subject);
        self.chosen.iter().filter(requires).map(|one| one.subject.clone())
    }

    async fn decide_the_rest(&mut self) -> Result<Result<C::Solution, DeadEnd>> {
        let is_open =
            |one: &&Requirement| !one.is_constraint && !self.chosen.iter().any(|chosen| chosen.subject == one.subject);
        let Some(subject) = self.requirements().find(is_open).map(|one| one.subject.clone()) else {
            return self.finish().await;
        };
        let offers = self.catalog.offers(&subject, &self.chosen).await?;
        let mut blames: BTreeSet<Subject> = self.requirers(&subject).chain([Subject::Cuda]).collect();
        let mut clashes = Vec::new();
        for offer in &offers {
            if allowed(&offer.versions, &self.on(&subject)).is_empty() {
                continue;
            }
            match self.catalog.candidate(&subject, offer, &self.chosen).await? {
                Ok(Some(candidate)) => self.chosen.push(candidate),
                Ok(None) => continue,
                Err(clash) => {
                    clashes.push(clash);
                    continue;
                }
            }
            let outcome = match self.broken_choice() {
                Some(end) => Err(end),
                None => Box::pin(self.decide_the_rest()).await?,
            };
            self.chosen.pop();
            match outcome {
                Err(end) if end.blames.contains(&subject) => {
                    blames.extend(end.blames);
                    clashes.push(end.clash);
                }
                outcome => return Ok(outcome),
            }
        }
        blames.remove(&subject);
        let offered: Vec<Published> = offers.into_iter().flat_map(|offer| offer.versions).collect();
        Ok(Err(DeadEnd { clash: self.explain(&subject, &offered, clashes), blames }))
    }

    /// A choice that the latest one's requirements rule out.
    fn broken_choice(&self) -> Option<DeadEnd> {
        let broken = self.chosen.iter().find(|one| allowed(&one.versions, &self.on(&one.subject)).is_empty())?;
        let requirements = self.on(&broken.subject);
        let against = requirements.iter().filter(|one| allowed(&broken.versions, &[one]).len() < broken.versions.len());
        let error =
            invalid!("{} {} does not meet every requirement", broken.subject, crate::base::list(&broken.versions));
        // The first requirement is the one that the version was chosen for.
        let error = requirements.iter().take(1).chain(against).fold(error, |error, one| one.label(error));
        Some(DeadEnd {
            clash: Clash { stage: Stage::Ranges, error: error.help("change one of the ranges") },
            blames: self.requirers(&broken.subject).chain([broken.subject.clone()]).collect(),
        })
    }

    async fn finish(&self) -> Result<Result<C::Solution, DeadEnd>> {
        let mut chosen = self.chosen.clone();
        for one in &mut chosen {
            one.versions = allowed(&one.versions, &self.on(&one.subject));
        }
        Ok(self.catalog.finish(chosen).await?.map_err(|mut end| {
            let requirers: Vec<Subject> = end.blames.iter().flat_map(|subject| self.requirers(subject)).collect();
            end.blames.extend(requirers);
            end
        }))
    }

    /// Why nothing that is `offered` serves. `clashes` are those of the offers that the ranges allow.
    fn explain(&self, subject: &Subject, offered: &[Published], clashes: Vec<Clash>) -> Clash {
        let requirements = self.on(subject);
        let mut best = None;
        for clash in clashes.into_iter().rev() {
            keep_best(&mut best, clash, ());
        }
        let can_hold = |some: &[&Requirement]| !allowed(offered, some).is_empty();
        let mut clash = match (best, requirements.iter().find(|one| !can_hold(&[one]))) {
            (Some((clash, ())), _) => clash,
            (None, Some(alone)) => return self.catalog.missing(alone, offered, &self.chosen),
            (None, None) if can_hold(&requirements) => self.catalog.missing(requirements[0], offered, &self.chosen),
            (None, None) => return Clash { stage: Stage::Ranges, error: contradiction(requirements, can_hold) },
        };
        // What the later requirements took away might have served.
        let wanted = allowed(offered, &requirements[..1]);
        for one in requirements[1..].iter().filter(|one| allowed(&wanted, &[one]).len() < wanted.len()) {
            clash.error = one.label(clash.error);
        }
        clash
    }
}

#[cfg(test)]
mod tests;
