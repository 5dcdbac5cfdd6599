//! Wheels in a Python package index, through its JSON or its HTML pages.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use url::Url;

use super::html::{self, Tag};
use super::{Fetcher, Package, Registry, Wheel, net};
use crate::base::{Result, Sha256, blocking, guard, ui};
use crate::config::Listing;

const PAGE_FORMS: &str = "application/vnd.pypi.simple.v1+json, text/html;q=0.1";

/// The links of a page, in the shape of the JSON form's `files`, and its `<base>`.
fn from_html(page: &str) -> (Vec<Value>, Option<String>) {
    let file = |link: &Tag| {
        let (url, fragment) = link.attribute("href").map(|href| href.split_once('#').unwrap_or((href, "")))?;
        let name = url.split('?').next()?.rsplit('/').next()?;
        Some(json!({
            "url": url,
            "filename": percent_encoding::percent_decode_str(name).decode_utf8_lossy(),
            "hashes": { "sha256": fragment.strip_prefix("sha256=") },
            "yanked": link.attribute("data-yanked").is_some(),
            "requires-python": link.attribute("data-requires-python"),
            "upload-time": link.attribute("data-upload-time"),
            "size": link.attribute("data-size").and_then(|size| size.parse::<u64>().ok()),
        }))
    };
    let (links, others): (Vec<_>, Vec<_>) = html::tags(page).partition(|tag| tag.is("a"));
    let base = others.iter().filter(|tag| tag.is("base")).find_map(|base| base.attribute("href"));
    (links.iter().filter_map(file).collect(), base.map(str::to_owned))
}

/// The files that a page lists, and the address that their links start from.
fn read_page(page_url: &Url, page: &str) -> (Vec<Value>, Url) {
    let json = serde_json::from_str::<Value>(page).ok().and_then(|json| json["files"].as_array().cloned());
    let (files, base) = json.map_or_else(|| from_html(page), |files| (files, None));
    (files, base.and_then(|base| page_url.join(&base).ok()).unwrap_or_else(|| page_url.clone()))
}

fn is_of(project: &str, file_name: &str) -> bool {
    file_name.split('-').next().is_some_and(|name| name.to_lowercase().replace(['_', '.'], "-") == project)
}

/// A project's files in a directory, or the one file that `path` is, in the same shape.
fn read_directory(project: &str, path: &Path) -> Result<Vec<Value>> {
    let entries = walkdir::WalkDir::new(path).max_depth(1).sort_by_file_name().into_iter().flatten();
    let mut files = Vec::new();
    for entry in entries.filter(|entry| entry.path().is_file()) {
        let name = entry.file_name().to_string_lossy();
        if let Some(url) = Url::from_file_path(entry.path()).ok().filter(|_| is_of(project, &name)) {
            let hashes = json!({ "sha256": Sha256::of_file(entry.path())? });
            files.push(json!({ "url": url.as_str(), "filename": name, "hashes": hashes }));
        }
    }
    Ok(files)
}

fn is_wheel(file: &Value) -> bool {
    file["filename"].as_str().is_some_and(|name| name.ends_with(".whl") && !name.contains('/'))
}

/// Those of `files` that are wheels, and have a hash.
fn wheels_of(project: &str, files: Vec<Value>, base: &Url) -> Vec<Wheel> {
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
    files.into_iter().filter(is_wheel).filter_map(wheel).collect()
}

/// `None` if it has no file of the project, not even a source archive.
async fn listed_by(fetcher: &Fetcher, listing: &Listing, project: &str) -> Result<Option<Vec<Wheel>>> {
    let url = if listing.is_flat { listing.url.clone() } else { listing.url.join(&format!("{project}/"))? };
    let is_page = |path: &PathBuf| path.extension().is_some_and(|end| end == "html" || end == "htm");
    let (mut files, base) = match net::local(&url).filter(|path| listing.is_flat && !is_page(path)) {
        Some(path) => {
            let project = project.to_owned();
            (blocking(move || read_directory(&project, &path)).await?, url)
        }
        None => match fetcher.page_unless(&url, PAGE_FORMS, &listing.absent).await? {
            Some(page) => read_page(&page.url.as_deref().map_or(Ok(url), str::parse)?, &page.text),
            None => return Ok(None),
        },
    };
    files.retain(|file| !listing.is_flat || file["filename"].as_str().is_some_and(|name| is_of(project, name)));
    let unhashed = files.iter().filter(|file| is_wheel(file) && !file["hashes"]["sha256"].is_string()).count();
    let wheels = (!files.is_empty()).then(|| wheels_of(project, files, &base));
    if unhashed > 0 {
        let fault = invalid!("the index gives no SHA-256 for {unhashed} wheels of {project}, so they cannot be locked");
        let fault = fault.help("end each link with #sha256=HASH");
        // Another index must not answer in its place.
        if wheels.iter().all(Vec::is_empty) {
            return Err(fault);
        }
        ui::warn(fault);
    }
    Ok(wheels)
}

async fn listed_by_any(fetcher: &Fetcher, listings: &[Listing], project: &str) -> Result<Option<Vec<Wheel>>> {
    let mut all: Option<Vec<Wheel>> = None;
    for listing in listings {
        let listed = listed_by(fetcher, listing, project).await.map_err(|error| error.context(&listing.setting))?;
        if let Some(wheels) = listed {
            all.get_or_insert_default().extend(wheels);
        }
    }
    Ok(all)
}

/// Two indexes may have files of one name.
async fn list_with_repeats(fetcher: &Fetcher, index: Option<&str>, project: &str) -> Result<Arc<[Wheel]>> {
    let key = (index.map(str::to_owned), project.to_owned());
    if let Some(known) = guard(&fetcher.wheels).get(&key) {
        return Ok(known.clone());
    }
    let search = fetcher.search_for(index, project)?;
    let mut wheels = listed_by_any(fetcher, &search.links, project).await?.unwrap_or_default();
    for group in &search.groups {
        if let Some(listed) = listed_by_any(fetcher, group, project).await? {
            wheels.extend(listed);
            break;
        }
    }
    if let Some(setting) = search.closed_by.filter(|_| wheels.is_empty()) {
        let error = invalid!("{setting} leaves no default index, and no other place has a wheel of {project}");
        return Err(
            error.help("add one to `find-links`, or set `pypi` under [mirrors] in your cudabuild configuration")
        );
    }
    wheels.iter_mut().for_each(|wheel| wheel.package.index = key.0.clone());
    Ok(guard(&fetcher.wheels).entry(key).or_insert(wheels.into()).clone())
}

/// `index` is `None` for the user's.
pub async fn list(fetcher: &Fetcher, index: Option<&str>, project: &str) -> Result<Vec<Wheel>> {
    let (listed, mut seen) = (list_with_repeats(fetcher, index, project).await?, HashSet::new());
    Ok(listed.iter().filter(|wheel| seen.insert(&wheel.package.path)).cloned().collect())
}

pub async fn find(fetcher: &Fetcher, package: &Package) -> Result<Option<Wheel>> {
    let listed = list_with_repeats(fetcher, package.index.as_deref(), &package.name).await?;
    let named = listed.iter().filter(|wheel| wheel.package.path == package.path);
    Ok(named.min_by_key(|wheel| wheel.package.sha256 != package.sha256).cloned())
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
        let (files, base) = read_page(&"http://127.0.0.1/simple/x/".parse().unwrap(), &page);
        wheels_of("x", files, &base)
    }

    #[test]
    fn html_is_read_as_a_browser_would() {
        let found = wheels(
            "<script>'<a href=x-1-py3-none-any.whlHASH>'</script>\
             <!-- <a href=\"x-0-py3-none-any.whlHASH\"> --><A\nHREF='../f/x-2.8.0%2Bcu128-py3-none-any.whl?a=1&amp;b=2HASH'>\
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
