//! The wheels of a Python package index that suit a request.

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::source::Query;
use crate::base::{Platform, Published, Result, Version};
use crate::config::{PYTHON, Subject};
use crate::fetch::{Package, Wheel, wheels};

/// The minor version of Python 3 that tags and markers are judged by, unless `[tools]` rules it out.
const USUAL_PYTHON: u32 = 12;

/// One project of one index.
#[derive(Clone, Copy)]
pub struct Listing<'a> {
    /// `None` for the user's.
    pub index: Option<&'a str>,
    pub project: &'a str,
}

impl<'a> From<&'a str> for Listing<'a> {
    fn from(project: &'a str) -> Self {
        Self { index: None, project }
    }
}

pub fn range_of(requirement: &pep508_rs::Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => range.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

pub fn numbers(version: &pep440_rs::Version) -> Version {
    Published::Python(version.clone()).numbers()
}

impl Query<'_> {
    /// The minor version of Python 3 that wheels are chosen for.
    pub fn python(&self) -> u32 {
        if let Some(solved) = self.solved_python {
            return solved;
        }
        let (config, subject) = (self.request.config, Subject::Tool(PYTHON.to_owned()));
        let pinned =
            self.pins.conda(self.request.build).filter(|pin| pin.name == PYTHON && config.tools.contains_key(PYTHON));
        let named = config.ranges(&subject).flat_map(|range| range.bounds()).cloned();
        let named = pinned.map(Package::numbers).chain(named).filter(|one| one.major() == 3 && one.precision() > 1);
        let others = [USUAL_PYTHON].into_iter().chain((6..=20).rev()).map(|minor| Version::from_parts(vec![3, minor]));
        named.chain(others).find(|python| config.allows(&subject, python)).map_or(USUAL_PYTHON, |python| python.part(1))
    }

    pub fn is_pinned(&self, wheel: &Wheel) -> bool {
        self.pins.packages.iter().any(|pin| pin.sha256 == wheel.package.sha256)
    }

    /// Those for any Python and any platform.
    pub async fn released_wheels(
        &self,
        listing: Listing<'_>,
        is_wanted: impl Fn(&Wheel) -> bool,
    ) -> Result<Vec<Wheel>> {
        let all = wheels::list(self.fetcher, listing.index, listing.project).await?;
        // An index of nightly builds has nothing else.
        let takes_previews = all.iter().all(|wheel| wheel.version.any_prerelease());
        let is_open = |wheel: &&Wheel| {
            let is_withdrawn = wheel.is_yanked || wheel.version.any_prerelease() && !takes_previews;
            is_wanted(wheel)
                && (!is_withdrawn || self.is_pinned(wheel))
                && self.request.in_time(wheel.published.as_deref())
        };
        Ok(all.iter().filter(is_open).cloned().collect())
    }

    pub async fn wheels(&self, listing: Listing<'_>, platform: Platform) -> Result<Vec<Wheel>> {
        let (glibc, python) = (&self.request.config.glibc, self.python());
        self.released_wheels(listing, |wheel| wheel.runs_on(platform, glibc) && wheel.fits_python(python)).await
    }

    /// The pinned wheel among those that are `wanted`, or else the newest.
    pub async fn best_wheel(
        &self,
        listing: Listing<'_>,
        platform: Platform,
        wanted: impl Fn(&pep440_rs::Version) -> bool,
    ) -> Result<Option<Wheel>> {
        let fitting = self.wheels(listing, platform).await?.into_iter().filter(|wheel| wanted(&wheel.version));
        Ok(fitting.max_by_key(|wheel| (self.is_pinned(wheel), wheel.version.clone(), wheel.rank())))
    }

    /// Adds what an index's page may leave out, so that every form of it gives the same lock.
    pub async fn complete_wheel(&self, package: &mut Package) -> Result<()> {
        let Some(wheel) = wheels::find(self.fetcher, package).await? else { return Ok(()) };
        self.request.check_is_dated(package.file_name(), wheel.published.as_deref())?;
        if package.size == 0 {
            let pinned = self.pins.packages.iter().find(|pin| pin.sha256 == package.sha256);
            package.size = match pinned.filter(|pin| pin.size > 0) {
                Some(pin) => pin.size,
                None => self.fetcher.wheel_size(&wheel).await?,
            };
        }
        Ok(())
    }
}
