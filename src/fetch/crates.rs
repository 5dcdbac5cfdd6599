//! Crates as inputs, through a sparse registry index.

use crates_index::{Crate, SparseIndex};
use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Result, Sha256, Version, VersionReq, list};

/// The newest final release that `wanted` allows. A yanked one serves only where nothing else does.
pub async fn pin(fetcher: &Fetcher, name: &str, wanted: &VersionReq) -> Result<Package> {
    let missing = || invalid!("there is no crate `{name}`");
    let index = SparseIndex::at_path(Default::default(), fetcher.base(Registry::Crates)?.into());
    let url = index.crate_url(name).ok_or_else(missing)?.parse()?;
    let page = fetcher.net.document(&url, "text/plain").await?.ok_or_else(missing)?;
    let found = Crate::from_slice(&page).map_err(|error| failed!("cannot read the index of `{name}`: {error}"))?;
    let mut releases: Vec<(semver::Version, &crates_index::Version)> =
        found.versions().iter().filter_map(|one| Some((one.version().parse().ok()?, one))).collect();
    releases.retain(|(version, _)| version.pre.is_empty());
    releases.sort_by(|(a, _), (b, _)| a.cmp(b));
    let allowed = releases.iter().map(|(_, one)| one).filter(|one| wanted.allows(&Version::leading(one.version())));
    let Some(release) = allowed.max_by_key(|one| !one.is_yanked()) else {
        let newest = list(releases.iter().rev().take(5).map(|(version, _)| version));
        return Err(invalid!("crate `{name}` has no version {wanted}").help(format!("the newest are {newest}")));
    };
    let (name, version) = (release.name(), release.version());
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
