//! Crates as inputs, through a sparse registry index.

use serde::Deserialize;
use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Result, Sha256, Version, VersionReq, list};

#[derive(Deserialize)]
struct Release {
    name: String,
    vers: String,
    cksum: Sha256,
    #[serde(default)]
    yanked: bool,
}

/// The newest release that `wanted` allows. A yanked one serves only where nothing else does.
pub async fn pin(fetcher: &Fetcher, name: &str, wanted: &VersionReq) -> Result<Package> {
    let lower = name.to_ascii_lowercase();
    let folder = match lower.len() {
        length @ (1 | 2) => length.to_string(),
        3 => format!("3/{}", &lower[..1]),
        _ => format!("{}/{}", &lower[..2], &lower[2..4]),
    };
    let url = fetcher.base(Registry::Crates)?.join(&format!("{folder}/{lower}"))?;
    let page = fetcher.net.document(&url, "text/plain").await?.ok_or_else(|| invalid!("there is no crate `{name}`"))?;
    let lines = page.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Release>(line).ok());
    let releases: Vec<Release> =
        lines.filter(|one| !one.vers.split('+').next().unwrap_or_default().contains('-')).collect();
    let allowed = releases.iter().filter(|one| wanted.allows(&Version::leading(&one.vers)));
    let Some(release) = allowed.max_by_key(|one| (!one.yanked, Version::leading(&one.vers))) else {
        let newest = list(releases.iter().rev().take(5).map(|one| &one.vers));
        return Err(invalid!("crate `{name}` has no version {wanted}").help(format!("the newest are {newest}")));
    };
    let path = format!("{0}/{0}-{1}.crate", release.name, release.vers);
    let mut package = Package::new(Registry::Crates, &release.name, &release.vers, path, 0, release.cksum);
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
