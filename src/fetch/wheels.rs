//! Wheels in a Python package index, through its JSON or its HTML pages.

use std::sync::Arc;

use scraper::{Html, Selector};
use serde_json::Value;
use url::Url;

use super::{Fetcher, Package, Registry, Wheel};
use crate::base::{Result, guard, ui};

/// The links of a page, in the shape of the JSON form's `files`, and its `<base>`.
fn from_html(page: &str) -> (Vec<Value>, Option<String>) {
    let (Ok(links), Ok(base)) = (Selector::parse("a[href]"), Selector::parse("base[href]")) else {
        return Default::default();
    };
    let file = |link: scraper::ElementRef| {
        let (url, fragment) = link.attr("href").map(|href| href.split_once('#').unwrap_or((href, "")))?;
        let name = url.split('?').next()?.rsplit('/').next()?;
        Some(serde_json::json!({
            "url": url,
            "filename": percent_encoding::percent_decode_str(name).decode_utf8_lossy(),
            "hashes": { "sha256": fragment.strip_prefix("sha256=") },
            "yanked": link.attr("data-yanked").is_some(),
            "requires-python": link.attr("data-requires-python"),
            "upload-time": link.attr("data-upload-time"),
            "size": link.attr("data-size").and_then(|size| size.parse::<u64>().ok()),
        }))
    };
    let html = Html::parse_document(page);
    (
        html.select(&links).filter_map(file).collect(),
        html.select(&base).find_map(|base| Some(base.attr("href")?.to_owned())),
    )
}

fn read_page(project: &str, page_url: &Url, page: &str) -> Vec<Wheel> {
    let json = serde_json::from_str::<Value>(page).ok().and_then(|json| json["files"].as_array().cloned());
    let (mut files, base) = json.map_or_else(|| from_html(page), |files| (files, None));
    let base = base.and_then(|base| page_url.join(&base).ok()).unwrap_or_else(|| page_url.clone());
    files.retain(|file| file["filename"].as_str().is_some_and(|name| name.ends_with(".whl") && !name.contains('/')));
    let unhashed = files.iter().filter(|file| !file["hashes"]["sha256"].is_string()).count();
    if unhashed > 0 {
        let warning =
            invalid!("the index gives no SHA-256 for {unhashed} wheels of {project}, so they cannot be locked");
        ui::warn(warning.help("end each link with #sha256=HASH"));
    }
    let wheel = |file: Value| {
        let name = file["filename"].as_str()?;
        let spelling = name.split('-').nth(1)?;
        let size = file["size"].as_u64().unwrap_or(0);
        let sha256 = file["hashes"]["sha256"].as_str()?.parse().ok()?;
        Some(Wheel {
            package: Package::new(Registry::Pypi, project, spelling, format!("{project}/{name}"), size, sha256),
            version: spelling.parse().ok()?,
            published: file["upload-time"].as_str().map(str::to_owned),
            is_yanked: !matches!(file["yanked"], Value::Null | Value::Bool(false)),
            requires_python: file["requires-python"].as_str().and_then(|range| range.parse().ok()),
            url: base.join(file["url"].as_str()?).ok()?,
        })
    };
    files.into_iter().filter_map(wheel).collect()
}

/// `index` is `None` for the user's.
pub async fn list(fetcher: &Fetcher, index: Option<&str>, project: &str) -> Result<Arc<[Wheel]>> {
    let url = fetcher.python_index(index).await?.join(&format!("{project}/"))?;
    if let Some(known) =
        guard(&fetcher.wheels).get(&url).filter(|known| known.iter().all(|one| one.package.index.as_deref() == index))
    {
        return Ok(known.clone());
    }
    let mut wheels = match fetcher.page(&url, "application/vnd.pypi.simple.v1+json, text/html;q=0.1").await? {
        Some(page) => read_page(project, &page.url.as_deref().map_or(Ok(url.clone()), str::parse)?, &page.text),
        None => Vec::new(),
    };
    wheels.iter_mut().for_each(|wheel| wheel.package.index = index.map(str::to_owned));
    let wheels: Arc<[Wheel]> = wheels.into();
    guard(&fetcher.wheels).insert(url, wheels.clone());
    Ok(wheels)
}

pub async fn find(fetcher: &Fetcher, package: &Package) -> Result<Option<Wheel>> {
    let listed = list(fetcher, package.index.as_deref(), &package.name).await?;
    Ok(listed.iter().find(|wheel| wheel.package.path == package.path).cloned())
}

pub(super) async fn address(fetcher: &Fetcher, package: &Package) -> Result<Url> {
    find(fetcher, package).await?.map(|wheel| wheel.url).ok_or_else(|| {
        failed!("the Python package index no longer lists {}", package.path).help("run `cudabuild lock --update`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wheels(links: &str) -> Vec<Wheel> {
        let page = links.replace("HASH", &format!("#sha256={}", "a".repeat(64)));
        read_page("x", &"http://127.0.0.1/simple/x/".parse().unwrap(), &page)
    }

    #[test]
    fn html_is_read_as_a_browser_would() {
        let found = wheels(
            "<!-- <a href=\"x-0-py3-none-any.whlHASH\"> --><A\nHREF='../f/x-2.8.0%2Bcu128-py3-none-any.whl?a=1&amp;b=2HASH'>\
             </A><a data-yanked href=\"x-3-py3-none-any.whlHASH\"></a><a href=\"x-4rc1-py3-none-any.whlHASH\"></a>",
        );
        let seen: Vec<_> = found.iter().map(|one| (one.version.to_string(), one.is_yanked)).collect();
        assert_eq!(seen, [("2.8.0+cu128".to_owned(), false), ("3".to_owned(), true), ("4rc1".to_owned(), false)]);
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
