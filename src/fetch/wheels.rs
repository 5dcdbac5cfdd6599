//! Wheels in a Python package index, through its JSON or its HTML pages.

use std::path::PathBuf;
use std::process::Command;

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

/// The index that pip or uv would use.
pub fn default_index() -> Result<String> {
    let from_environment =
        ["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().find_map(|name| std::env::var(name).ok());
    let from_pip = || {
        let home = std::env::home_dir().unwrap_or_default();
        let files = [home.join(".config/pip/pip.conf"), home.join(".pip/pip.conf"), PathBuf::from("/etc/pip.conf")];
        let setting =
            |line: &str| Some(line.split_once('=').filter(|(key, _)| key.trim() == "index-url")?.1.trim().to_owned());
        files.iter().find_map(|file| std::fs::read_to_string(file).ok()?.lines().find_map(setting))
    };
    let built_in = || {
        let ask = ["-I", "-c", "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"];
        let output = Command::new("python3").args(ask).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    from_environment.or_else(from_pip).or_else(built_in).ok_or_else(|| {
        invalid!("the address of the Python package index comes from pip, and python3 has no pip here")
            .help("set PIP_INDEX_URL, or `pypi` under [mirrors] in your cudabuild configuration")
    })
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
        let (size, sha256) = (file["size"].as_u64().unwrap_or(0), file["hashes"]["sha256"].as_str()?.parse().ok()?);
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
