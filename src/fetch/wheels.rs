//! Wheels in a Python package index, through its JSON or its HTML pages.

use scraper::{Html, Selector};
use serde_json::Value;
use url::Url;

use super::{Fetcher, Package, Registry};
use crate::base::{Platform, Result, Version};

#[derive(Clone)]
pub struct Wheel {
    pub package: Package,
    pub version: pep440_rs::Version,
    pub published: Option<String>,
    /// Yanked, or not a final release. A lock may hold it, but no new lock takes it.
    pub is_withdrawn: bool,
    pub(super) url: Url,
}

/// The links of a page, in the shape of the JSON form's `files`.
fn from_html(page: &str) -> Vec<Value> {
    let Ok(links) = Selector::parse("a[href]") else { return Vec::new() };
    let file = |link: scraper::ElementRef| {
        let (url, sha256) = link.attr("href")?.split_once("#sha256=")?;
        let name = url.split('?').next()?.rsplit('/').next()?;
        Some(serde_json::json!({
            "url": url,
            "filename": percent_encoding::percent_decode_str(name).decode_utf8_lossy(),
            "hashes": { "sha256": sha256 },
            "yanked": link.attr("data-yanked").is_some(),
        }))
    };
    Html::parse_document(page).select(&links).filter_map(file).collect()
}

fn read_page(project: &str, page_url: &Url, page: &[u8]) -> Vec<Wheel> {
    let json = serde_json::from_slice::<Value>(page).ok().and_then(|json| json["files"].as_array().cloned());
    let wheel = |file: Value| {
        let name = file["filename"].as_str().filter(|name| name.ends_with(".whl"))?;
        let spelling = name.split('-').nth(1)?;
        let version: pep440_rs::Version = spelling.parse().ok()?;
        let size = file["size"].as_u64().unwrap_or(0);
        let sha256 = file["hashes"]["sha256"].as_str()?.parse().ok()?;
        Some(Wheel {
            package: Package::new(Registry::Pypi, project, spelling, format!("{project}/{name}"), size, sha256),
            published: file["upload-time"].as_str().map(str::to_owned),
            url: page_url.join(file["url"].as_str()?).ok()?,
            is_withdrawn: !matches!(file["yanked"], Value::Null | Value::Bool(false)) || version.any_prerelease(),
            version,
        })
    };
    json.unwrap_or_else(|| from_html(&String::from_utf8_lossy(page))).into_iter().filter_map(wheel).collect()
}

pub async fn list(fetcher: &Fetcher, project: &str) -> Result<Vec<Wheel>> {
    let url = fetcher.base(Registry::Pypi)?.join(&format!("{project}/"))?;
    let page = fetcher.page(&url, "application/vnd.pypi.simple.v1+json, text/html;q=0.1").await?;
    Ok(page.map(|page| read_page(project, &url, &page)).unwrap_or_default())
}

pub(super) async fn address(fetcher: &Fetcher, package: &Package) -> Result<Url> {
    let found = list(fetcher, &package.name).await?.into_iter().find(|wheel| wheel.package.path == package.path);
    found.map(|wheel| wheel.url).ok_or_else(|| {
        failed!("the Python package index no longer lists {}", package.path).help("run `cudabuild lock --update`")
    })
}

impl Wheel {
    /// One of the three sets of tags that end its name, counted from the end.
    fn tags(&self, from_end: usize) -> impl Iterator<Item = &str> {
        self.package.path.trim_end_matches(".whl").rsplit('-').nth(from_end).unwrap_or_default().split('.')
    }

    pub fn runs_on(&self, platform: Platform, glibc: &Version) -> bool {
        let machine = format!("_{}", platform.machine());
        self.tags(0).any(|tag| {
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

    /// Whether CPython 3.`minor` would install it.
    pub fn fits_python(&self, minor: u32) -> bool {
        let own = format!("cp3{minor}");
        let is_at_most = |digits: &str| digits.is_empty() || digits.parse().is_ok_and(|oldest: u32| oldest <= minor);
        let fits = |python: &str, abi: &str| match abi {
            "none" => python == own || python.strip_prefix("py3").is_some_and(is_at_most),
            "abi3" => python.strip_prefix("cp3").is_some_and(is_at_most),
            _ => python == own && abi == own,
        };
        self.tags(2).any(|python| self.tags(1).any(|abi| fits(python, abi)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wheels(links: &str) -> Vec<Wheel> {
        let page = links.replace("HASH", &format!("#sha256={}", "a".repeat(64)));
        read_page("x", &"http://127.0.0.1/simple/x/".parse().unwrap(), page.as_bytes())
    }

    #[test]
    fn html_is_read_as_a_browser_would() {
        let found = wheels(
            "<!-- <a href=\"x-0-py3-none-any.whlHASH\"> --><A\nHREF='../f/x-2.8.0%2Bcu128-py3-none-any.whl?a=1&amp;b=2HASH'>\
             </A><a data-yanked href=\"x-3-py3-none-any.whlHASH\"></a><a href=\"x-4rc1-py3-none-any.whlHASH\"></a>",
        );
        let seen: Vec<_> = found.iter().map(|one| (one.version.to_string(), one.is_withdrawn)).collect();
        assert_eq!(seen, [("2.8.0+cu128".to_owned(), false), ("3".to_owned(), true), ("4rc1".to_owned(), true)]);
        assert_eq!(found[0].url.as_str(), "http://127.0.0.1/simple/f/x-2.8.0%2Bcu128-py3-none-any.whl?a=1&b=2");
    }

    #[test]
    fn python_and_abi_tags_are_honoured() {
        for (tags, fits) in [
            ("py3-none", true),
            ("py2.py3-none", true),
            ("py2-none", false),
            ("py313-none", false),
            ("cp312-cp312", true),
            ("cp312-cp312t", false),
            ("cp311-cp311", false),
            ("cp39-abi3", true),
            ("cp313-abi3", false),
            ("pp310-pypy310_pp73", false),
        ] {
            assert_eq!(wheels(&format!("<a href='x-1-{tags}-any.whlHASH'>"))[0].fits_python(12), fits, "{tags}");
        }
    }
}
