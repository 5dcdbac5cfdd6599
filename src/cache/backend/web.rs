//! A web server as a cache: `GET` to read, `PUT` and `MKCOL` to push, `PROPFIND` and `DELETE` to prune.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::storage::{Body, Listed, Storage, Written};
use crate::base::http::{Patience, Route};
use crate::base::{Error, Result};
use crate::store::FORMAT;

/// A listing of many files can be long in coming.
const SILENCE: Duration = Duration::from_secs(300);
const WANTED: &str =
    r#"<?xml version="1.0"?><propfind xmlns="DAV:"><prop><getlastmodified/><getcontentlength/></prop></propfind>"#;

pub struct Web {
    url: Url,
    client: reqwest::Client,
    /// The directories that this process has tried to make. Its lock keeps parallel pushes from racing.
    made: tokio::sync::Mutex<HashSet<Url>>,
}

#[derive(Deserialize)]
struct MultiStatus {
    #[serde(default)]
    response: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    href: String,
    #[serde(default)]
    propstat: Vec<PropStat>,
}

#[derive(Deserialize)]
struct PropStat {
    prop: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Properties {
    getlastmodified: String,
    getcontentlength: String,
}

/// The URL may hold a token in its query.
fn without_url(error: reqwest::Error) -> Error {
    error.without_url().into()
}

fn refusal(method: &str, status: StatusCode) -> Error {
    let needs = match (method, status) {
        (_, StatusCode::UNAUTHORIZED) => "; check its entry under [credentials]",
        ("PROPFIND", StatusCode::METHOD_NOT_ALLOWED) => "; pruning needs WebDAV, or prune its directory on the server",
        ("PUT", StatusCode::INTERNAL_SERVER_ERROR | StatusCode::CONFLICT) => {
            "; it must allow MKCOL, or make directories"
        }
        _ => "",
    };
    failed!("it answers {method} with {status}{needs}")
}

fn parse_listing(directory: &str, text: &str) -> Result<Vec<Listed>> {
    let listing: MultiStatus =
        quick_xml::de::from_str(text).map_err(|error| failed!("its listing is damaged: {error}"))?;
    let mut files = Vec::new();
    for Resource { href, propstat } in listing.response {
        let properties = || propstat.iter().map(|one| &one.prop);
        let size = properties().find_map(|one| one.getcontentlength.trim().parse().ok());
        let modified = properties().find_map(|one| httpdate::parse_http_date(one.getlastmodified.trim()).ok());
        let name = href.trim().rsplit('/').next().unwrap_or_default();
        match size.zip(modified) {
            _ if name.is_empty() || name == directory => {}
            Some((size, modified)) => files.push(Listed { name: format!("{directory}/{name}"), size, modified }),
            None => return Err(failed!("its listing gives no size or no time for {name}")),
        }
    }
    Ok(files)
}

impl Web {
    pub fn new(url: &Url, authorization: Option<&http::HeaderValue>, connecting: Duration) -> Result<Self> {
        let headers = authorization.map(|value| (http::header::AUTHORIZATION, value.clone()));
        let client = Route::default().client(connecting)?.default_headers(headers.into_iter().collect());
        Ok(Self { url: url.clone(), client: client.build()?, made: Default::default() })
    }

    fn url_of(&self, name: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{FORMAT}/{name}", self.url.path()));
        url
    }

    async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        Patience::CACHE.begin().send(|| request().send()).await.map_err(without_url)
    }

    /// `None` if the file does not exist.
    async fn ask(&self, method: Method, name: &str) -> Result<Option<Response>> {
        let response = self.send(|| self.client.request(method.clone(), self.url_of(name))).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(response)),
            status => Err(refusal(method.as_str(), status)),
        }
    }

    /// Makes the directories above a file. Servers refuse in many ways one that exists, or that another client is just
    /// making, so only the next `PUT` tells whether this worked.
    async fn make_directories(&self, file: &Url) -> Result<()> {
        let mut made = self.made.lock().await;
        for (at, _) in file.path().match_indices('/').skip(1) {
            let mut directory = file.clone();
            directory.set_path(&file.path()[..=at]);
            if made.insert(directory.clone()) {
                let request = self.client.request(Method::from_bytes(b"MKCOL")?, directory);
                request.send().await.map_err(without_url)?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Storage for Web {
    async fn get(&self, name: &str) -> Result<Option<Body>> {
        let response = self.ask(Method::GET, name).await?;
        Ok(response.map(|found| found.bytes_stream().map_ok(Vec::from).map_err(without_url).boxed()))
    }

    async fn has(&self, name: &str) -> Result<bool> {
        Ok(self.ask(Method::HEAD, name).await?.is_some())
    }

    async fn put(&self, name: &str, bytes: &[u8]) -> Result<Written> {
        let url = self.url_of(name);
        let request = || self.client.put(url.clone()).body(bytes.to_vec());
        let once = || async {
            let response = request().send().await.map_err(without_url)?;
            // With no directory, Apache says 409 or 403, nginx 500, and others 404.
            if !matches!(response.status().as_u16(), 403 | 404 | 409 | 500) {
                return Ok(response);
            }
            self.make_directories(&url).await?;
            request().send().await.map_err(without_url)
        };
        match Patience::CACHE.begin().send(once).await?.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Ok(Written::TooLarge),
            status if status.is_success() => Ok(Written::Whole),
            status => Err(refusal("PUT", status)),
        }
    }

    /// nginx and Apache refuse to list more than one level.
    async fn list(&self, directory: &str) -> Result<Vec<Listed>> {
        let (method, url) = (Method::from_bytes(b"PROPFIND")?, self.url_of(&format!("{directory}/")));
        let request = || {
            let request = self.client.request(method.clone(), url.clone()).timeout(SILENCE);
            request.header("Depth", "1").header("Content-Type", "application/xml").body(WANTED)
        };
        let response = self.send(request).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(Vec::new()),
            StatusCode::MULTI_STATUS => parse_listing(directory, &response.text().await.map_err(without_url)?),
            status => Err(refusal("PROPFIND", status)),
        }
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.ask(Method::DELETE, name).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(href: &str, size: &str) -> Result<Vec<Listed>> {
        let time = "<lp1:getlastmodified>Thu, 01 Jan 1970 00:01:00 GMT</lp1:getlastmodified>";
        let text = format!(
            r#"<D:multistatus xmlns:D="DAV:"><D:response xmlns:lp1="DAV:"><D:href>{href}</D:href>
            <D:propstat><D:prop>{time}</D:prop><D:status>HTTP/1.1 200 OK</D:status></D:propstat>
            <D:propstat><D:prop><D:getcontentlength>{size}</D:getcontentlength></D:prop></D:propstat>
            </D:response></D:multistatus>"#
        );
        parse_listing("blobs", &text)
    }

    #[test]
    fn a_listing_gives_its_files_and_not_the_directory_itself() {
        let [file] = &listing("http://host/c/v1/blobs/ab", "7").unwrap()[..] else { panic!() };
        let age = file.modified.duration_since(std::time::UNIX_EPOCH).unwrap();
        assert_eq!((file.name.as_str(), file.size, age.as_secs()), ("blobs/ab", 7, 60));
        assert!(["/v1/blobs/", "/v1/blobs"].iter().all(|href| listing(href, "").unwrap().is_empty()));
        assert!(listing("/v1/blobs/ab", "").is_err());
    }

    proptest::proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn a_listing_names_nothing_outside_its_directory(href in "(/|\\.\\.|a|<|&amp;|blobs| ){0,8}") {
            for file in listing(&href, "1").unwrap_or_default() {
                assert_eq!(file.name.strip_prefix("blobs/").map(|name| name.contains('/')), Some(false));
            }
        }
    }
}
