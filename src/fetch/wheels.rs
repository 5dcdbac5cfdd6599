//! Wheels in a Python package index, through its JSON or its HTML pages.

use serde_json::Value;
use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Platform, Result, Version};

pub struct Wheel {
    pub package: Package,
    pub version: Version,
    pub published: Option<String>,
    url: Url,
    /// Yanked, or not a final release. A lock may hold it, but no new lock takes it.
    withdrawn: bool,
}

fn from_html(page: &str) -> Vec<Value> {
    let link = |tag: &str| {
        let (url, sha256) = tag.split_once("href=\"")?.1.split('"').next()?.split_once("#sha256=")?;
        let name = percent_encoding::percent_decode_str(url.rsplit('/').next()?).decode_utf8_lossy();
        Some(
            serde_json::json!({ "url": url.replace("&amp;", "&"), "filename": name, "hashes": { "sha256": sha256 }, "yanked": tag.contains("data-yanked") }),
        )
    };
    page.split("<a ").skip(1).filter_map(link).collect()
}

async fn all(fetcher: &Fetcher, project: &str) -> Result<Vec<Wheel>> {
    let page_url = fetcher.base(Registry::Pypi)?.join(&format!("{project}/"))?;
    let Some(page) = fetcher.page(&page_url, "application/vnd.pypi.simple.v1+json, text/html;q=0.1").await? else {
        return Ok(Vec::new());
    };
    let json = serde_json::from_slice::<Value>(&page).ok().and_then(|json| json["files"].as_array().cloned());
    let wheel = |file: Value| {
        let name = file["filename"].as_str().filter(|name| name.ends_with(".whl"))?;
        let version = name.split('-').nth(1)?;
        let size = file["size"].as_u64().unwrap_or(0);
        let sha256 = file["hashes"]["sha256"].as_str()?.parse().ok()?;
        Some(Wheel {
            package: Package::new(Registry::Pypi, project, version, format!("{project}/{name}"), size, sha256),
            version: Version::leading(version),
            published: file["upload-time"].as_str().map(str::to_owned),
            url: page_url.join(file["url"].as_str()?).ok()?,
            withdrawn: !matches!(file["yanked"], Value::Null | Value::Bool(false))
                || version.replace("post", "").parse::<Version>().is_err(),
        })
    };
    Ok(json.unwrap_or_else(|| from_html(&String::from_utf8_lossy(&page))).into_iter().filter_map(wheel).collect())
}

pub async fn list(fetcher: &Fetcher, project: &str) -> Result<Vec<Wheel>> {
    Ok(all(fetcher, project).await?.into_iter().filter(|wheel| !wheel.withdrawn).collect())
}

pub(super) async fn address(fetcher: &Fetcher, package: &Package) -> Result<Url> {
    let found = all(fetcher, &package.name).await?.into_iter().find(|wheel| wheel.package.path == package.path);
    found.map(|wheel| wheel.url).ok_or_else(|| {
        failed!("the Python package index no longer lists {}", package.path).help("run `cudabuild lock --update`")
    })
}

impl Wheel {
    pub fn runs_on(&self, platform: Platform, glibc: &Version) -> bool {
        let tags = self.package.path.trim_end_matches(".whl").rsplit('-').next().unwrap_or_default();
        let machine = format!("_{}", platform.name().split('-').next().unwrap_or_default());
        tags.split('.').any(|tag| {
            match (platform, tag.strip_suffix(&machine).and_then(|tag| tag.strip_prefix("manylinux"))) {
                _ if tag == "any" => true,
                (Platform::Windows, _) => tag == "win_amd64",
                (_, Some(floor)) => {
                    floor.strip_prefix('_').is_none_or(|floor| Version::leading(&floor.replace('_', ".")) <= *glibc)
                }
                _ => false,
            }
        })
    }
}
