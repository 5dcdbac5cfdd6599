//! Crates as inputs, through a sparse registry index.

use std::collections::BTreeMap;

use crates_index::{Crate, SparseIndex};
use jiff::Timestamp;
use serde_json::Value;
use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Result, Sha256, Version, VersionReq, list};
use crate::config::{parse_date, undated};

/// A crate's releases, and the dates of those that the index gives one for.
async fn listing(fetcher: &Fetcher, name: &str) -> Result<(Crate, BTreeMap<String, Timestamp>)> {
    let missing = || invalid!("there is no crate `{name}`");
    let index = SparseIndex::at_path(Default::default(), fetcher.base(Registry::Crates)?.into());
    let url = index.crate_url(name).ok_or_else(missing)?.parse()?;
    let page = fetcher.net.document(&url, "text/plain").await?.ok_or_else(missing)?;
    let found = Crate::from_slice(&page).map_err(|error| failed!("cannot read the index of `{name}`: {error}"))?;
    let date = |line: Value| Some((line["vers"].as_str()?.to_owned(), parse_date(line["pubtime"].as_str()?)?));
    Ok((
        found,
        serde_json::Deserializer::from_slice(&page).into_iter().map_while(Result::ok).filter_map(date).collect(),
    ))
}

pub async fn is_in_time(fetcher: &Fetcher, package: &Package, cutoff: Timestamp) -> Result<bool> {
    Ok(listing(fetcher, &package.name).await?.1.get(&package.version).is_some_and(|date| *date <= cutoff))
}

/// The newest final release that `wanted` and `cutoff` allow. A yanked one serves only where nothing else does.
pub async fn pin(fetcher: &Fetcher, name: &str, wanted: &VersionReq, cutoff: Option<Timestamp>) -> Result<Package> {
    let (found, dates) = listing(fetcher, name).await?;
    let mut releases: Vec<(semver::Version, &crates_index::Version)> =
        found.versions().iter().filter_map(|one| Some((one.version().parse().ok()?, one))).collect();
    releases.retain(|(version, _)| version.pre.is_empty());
    releases.retain(|(_, one)| cutoff.zip(dates.get(one.version())).is_none_or(|(cutoff, date)| *date <= cutoff));
    releases.sort_by(|(a, _), (b, _)| a.cmp(b));
    let allowed = releases.iter().map(|(_, one)| one).filter(|one| wanted.allows(&Version::leading(one.version())));
    let Some(release) = allowed.max_by_key(|one| !one.is_yanked()) else {
        let newest = list(releases.iter().rev().take(5).map(|(version, _)| version));
        let by = if cutoff.is_some() { " within `exclude-newer`" } else { "" };
        return Err(invalid!("crate `{name}` has no version {wanted}{by}").help(format!("the newest are {newest}")));
    };
    let (name, version) = (release.name(), release.version());
    if cutoff.is_some() && !dates.contains_key(version) {
        return Err(undated(&format!("{name} {version}")));
    }
    let path = format!("{name}/{name}-{version}.crate");
    let mut package = Package::new(Registry::Crates, name, version, path, 0, Sha256(*release.checksum()));
    // The index gives no size.
    package.size = fetcher.measure(&package).await?;
    Ok(package)
}

pub(super) async fn address(fetcher: &Fetcher, package: &Package) -> Result<Url> {
    let url = fetcher.base(Registry::Crates)?.join("config.json")?;
    let config =
        fetcher.net.document(&url, "application/json").await?.ok_or_else(|| failed!("{url} does not exist"))?;
    let config: crates_index::IndexConfig = serde_json::from_slice(&config)?;
    let address = config.download_url_with_checksum(&package.name, &package.version, &package.sha256.0);
    Ok(address.ok_or_else(|| failed!("{url} gives no address for {}", package.name))?.parse()?)
}
