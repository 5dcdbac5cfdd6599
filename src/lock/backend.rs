//! Pins what a Python project's own build back end imports: its `build-system.requires`, torch, and all that those need.

use pep508_rs::ExtraName;

use super::clash::{Clash, Fit, Stage};
use super::requirement::{Range, Requirement};
use super::search::{Candidate, Catalog, DeadEnd, Offer, search};
use super::sources::{Listing, Query, newest_first, range_of};
use crate::base::{Origin, Published, Result, list, unique};
use crate::config::{Backend, Subject, TORCH};
use crate::fetch::{Package, Wheel, marker_environment, wheels};

/// The index's wheels. A subject is a project, or `project[extra]`, which requires the same version of the project.
struct Wheels<'a> {
    query: Query<'a>,
    /// The wheels that the lock's libraries have. No other version of them is offered.
    chosen: &'a [&'a Package],
}

fn split(subject: &Subject) -> (String, Option<ExtraName>) {
    let name = subject.to_string();
    match name.trim_end_matches(']').split_once('[') {
        Some((project, extra)) => (project.to_owned(), extra.parse().ok()),
        None => (name, None),
    }
}

fn requirements(one: &pep508_rs::Requirement, origin: &Origin, by: &str) -> Vec<Requirement> {
    let names =
        [one.name.to_string()].into_iter().chain(one.extras.iter().map(|extra| format!("{}[{extra}]", one.name)));
    let (range, by) = (Range::Python(range_of(one)), by.to_owned());
    let requirement = |name| Requirement {
        subject: Subject::Library(name),
        range: range.clone(),
        origin: origin.clone(),
        by: by.clone(),
        is_constraint: false,
    };
    names.map(requirement).collect()
}

impl Catalog for Wheels<'_> {
    type Detail = Wheel;
    type Supply = Package;
    type Solution = Vec<Package>;

    async fn offers(&self, subject: &Subject, _: &[Candidate<Package>]) -> Result<Vec<Offer<Wheel>>> {
        let (query, (project, _)) = (self.query, split(subject));
        let offer = |wheel: Wheel| Offer { versions: vec![Published::Python(wheel.version.clone())], detail: wheel };
        if let Some(package) = self.chosen.iter().find(|one| one.name == project) {
            return Ok(wheels::find(query.fetcher, package).await?.into_iter().map(offer).collect());
        }
        let mut offers = Vec::new();
        for index in unique([None, query.request.config.torch().and_then(|torch| torch.index.as_deref())]) {
            let mut listed = query.wheels(Listing { index, project: &project }, query.request.build).await?;
            listed.sort_by_cached_key(|wheel| {
                std::cmp::Reverse((wheel.version.clone(), query.is_pinned(wheel), wheel.rank()))
            });
            listed.dedup_by(|a, b| a.version == b.version);
            offers.extend(listed.into_iter().map(offer));
        }
        let is_pinned = |wheel: &Wheel| {
            query.pins.named(wheel.package.source, &project).any(|pin| pin.version == wheel.package.version)
        };
        offers.sort_by_key(|offer| !is_pinned(&offer.detail));
        Ok(offers)
    }

    async fn candidate(
        &self,
        subject: &Subject,
        offer: &Offer<Wheel>,
        _: &[Candidate<Package>],
    ) -> Result<Fit<Option<Candidate<Package>>>> {
        let (query, wheel, (project, extra)) = (self.query, &offer.detail, split(subject));
        let (metadata, by) = (query.fetcher.wheel_metadata(wheel).await?, format!("{project} {}", wheel.version));
        let itself: pep508_rs::Requirement = format!("{project}=={}", wheel.version).parse()?;
        let mut required = metadata.requires(query.request.build, query.python(), extra.as_slice())?;
        required.extend(extra.as_ref().map(|_| &itself));
        let requires = required.into_iter().flat_map(|one| requirements(one, &Origin::default(), &by)).collect();
        Ok(Ok(Some(Candidate {
            subject: subject.clone(),
            versions: offer.versions.clone(),
            requires,
            supply: wheel.package.clone(),
        })))
    }

    fn missing(&self, wanted: &Requirement, offered: &[Published], _: &[Candidate<Package>]) -> Clash {
        let (name, range, (project, _)) = (&wanted.subject, &wanted.range, split(&wanted.subject));
        let error = match self.chosen.iter().find(|one| one.name == project) {
            Some(locked) => {
                let error = invalid!("the build back end needs {name} {range}, and the project has {}", locked.version);
                let origin = self.query.request.config.libraries.get(&project).map(|one| one.version.origin.clone());
                error.at(&origin.unwrap_or_default(), "").help("change one of the two")
            }
            None => {
                let error = invalid!(
                    "the index has no wheel of {name} {range} for Python 3.{} on {}",
                    self.query.python(),
                    self.query.request.build
                );
                error.help(match offered.is_empty() {
                    true => "check its name; a package that comes only as source cannot be locked".to_owned(),
                    false => format!("it has {}", list(newest_first(offered.iter().cloned()).iter().take(10))),
                })
            }
        };
        Clash { stage: Stage::Index, error: wanted.label(error) }
    }

    async fn finish(&self, chosen: Vec<Candidate<Package>>) -> Result<Result<Vec<Package>, DeadEnd>> {
        Ok(Ok(chosen.into_iter().filter(|one| split(&one.subject).1.is_none()).map(|one| one.supply).collect()))
    }
}

pub async fn resolve(query: Query<'_>, backend: &Backend, chosen: &[&Package]) -> Result<Vec<Package>> {
    let (config, environment) = (query.request.config, marker_environment(query.request.build, query.python())?);
    let mut wanted = Vec::new();
    for one in backend.requires.iter().filter(|one| one.evaluate_markers(&environment, &[])) {
        if one.name.as_ref() == TORCH && config.torch().is_none() {
            let error =
                invalid!("the build back end needs torch, which the manifest does not have").at(&one.origin, "");
            return Err(error.help("add torch = \"*\" under [libraries], so that CUDA is locked to match it"));
        }
        wanted.extend(requirements(one, &one.origin, "the build back end"));
    }
    // With ninja, torch compiles an extension's sources side by side.
    for name in [TORCH, "ninja"].into_iter().filter(|_| config.torch().is_some()) {
        wanted.extend(requirements(&name.parse()?, &Origin::default(), "the project"));
    }
    search(&Wheels { query, chosen }, &wanted).await?.map_err(|clash| clash.error)
}
