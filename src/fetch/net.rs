//! HTTP with the user's proxies and credentials, retries, and resumed downloads.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, RANGE};
use reqwest::{Request, Response, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use url::Url;

use crate::base::http::{USER_AGENT, is_transient};
use crate::base::{Error, Result, guard, os, secrets, ui};
use crate::config::{Credential, Settings};

const TRIES: u32 = 4;

pub struct Net {
    pub offline: bool,
    client: OnceLock<Result<ClientWithMiddleware>>,
    credentials: Credentials,
}

/// By URL prefix: those that were embedded in an address, and then the user's.
type Credentials = Arc<Mutex<Vec<(Url, Credential)>>>;

/// A URL without its credentials and query string, for messages.
pub fn shown(url: &Url) -> String {
    let mut url = url.clone();
    Credential::take_from(&mut url);
    url.set_query(None);
    url.into()
}

async fn back_off(failures: u32) {
    tokio::time::sleep(Duration::from_millis(200 << failures)).await;
}

/// Adds credentials, and retries transient failures. The conda index's requests go through it too.
struct Persist(Credentials);

#[async_trait::async_trait]
impl Middleware for Persist {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let header = Credential::header(&guard(&self.0), request.url());
        let unusable = |error: Error| reqwest_middleware::Error::middleware(std::io::Error::other(error.to_string()));
        if let Some(value) = header.map_err(unusable)? {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        for failures in 0..TRIES - 1 {
            let Some(copy) = request.try_clone() else { break };
            match next.clone().run(copy, extensions).await {
                Ok(response) if !is_transient(response.status()) => return Ok(response),
                _ => back_off(failures).await,
            }
        }
        next.run(request, extensions).await
    }
}

impl Net {
    pub fn new(settings: &Settings, offline: bool) -> Self {
        settings.mirrors.values().for_each(secrets::hide_path);
        Self { offline, client: OnceLock::new(), credentials: Arc::new(Mutex::new(settings.credentials.clone())) }
    }

    /// Takes an address from another tool's settings, and moves any password in it to the credentials.
    pub fn adopt(&self, mut url: Url) -> Result<Url> {
        secrets::hide_path(&url);
        if let Some(credential) = Credential::take_from(&mut url) {
            // Its files may lie elsewhere on that host.
            let entries = [(url.join("/")?, credential.clone()), (url.clone(), credential)];
            guard(&self.credentials).splice(..0, entries);
        }
        Ok(url)
    }

    /// The size of a file, or 0 if the server does not say.
    pub async fn size(&self, url: &Url) -> u64 {
        if let Some(path) = local(url) {
            return path.metadata().map_or(0, |file| file.len());
        }
        if self.offline {
            return 0;
        }
        let Ok(client) = self.client() else { return 0 };
        let response = client.head(url.clone()).send().await.ok().filter(|response| response.status().is_success());
        response.and_then(|response| response.headers().get("content-length")?.to_str().ok()?.parse().ok()).unwrap_or(0)
    }

    /// Created on first use: loading the system's certificates would double the time of a no-op build.
    pub fn client(&self) -> Result<&ClientWithMiddleware> {
        let build = || {
            let mut client = reqwest::Client::builder()
                .user_agent(USER_AGENT)
                .connect_timeout(Duration::from_secs(15))
                .read_timeout(Duration::from_secs(120));
            // On Linux, the system's certificates are found through this variable anyway.
            if let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|path| os::IS_WINDOWS && !path.is_empty()) {
                let read = || Result::<_>::Ok(reqwest::Certificate::from_pem_bundle(&fs_err::read(path)?)?);
                client = client.tls_certs_only(read().map_err(|error| error.context("cannot use SSL_CERT_FILE"))?);
            }
            Ok(ClientBuilder::new(client.build()?).with(Persist(self.credentials.clone())).build())
        };
        self.client.get_or_init(build).as_ref().map_err(Error::clone)
    }

    pub fn advise(&self, error: Error) -> Error {
        error.help(if self.offline {
            "run once without --offline"
        } else {
            "check the network and HTTPS_PROXY, or set [mirrors] and [credentials] in your cudabuild configuration"
        })
    }

    async fn get(&self, url: &Url, header: Option<(http::HeaderName, String)>) -> Result<Response> {
        if self.offline {
            return Err(self.advise(failed!("{} is not in the store, and --offline forbids fetching it", shown(url))));
        }
        let mut request = self.client()?.get(url.clone());
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        let response =
            ui::wait_for(format!("an answer from {}", url.host_str().unwrap_or_default()), request.send()).await;
        response.map_err(|error| self.advise(Error::from(error.without_url()).context(shown(url))))
    }

    fn refused(&self, url: &Url, status: StatusCode) -> Error {
        self.advise(failed!("{} answered {status}", shown(url)))
    }

    /// A small document, or `None` where the server has none.
    pub async fn document(&self, url: &Url, accept: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.located_document(url, accept, &[]).await?.map(|(bytes, _)| bytes))
    }

    /// The same, with the address that any redirects led to. The statuses in `absent` count as 404.
    pub async fn located_document(&self, url: &Url, accept: &str, absent: &[u16]) -> Result<Option<(Vec<u8>, Url)>> {
        if let Some(path) = local(url) {
            let path = if path.is_dir() { path.join("index.html") } else { path };
            return Ok(path.exists().then(|| fs_err::read(path)).transpose()?.map(|bytes| (bytes, url.clone())));
        }
        let mut failures = 0;
        loop {
            let response = self.get(url, Some((ACCEPT, accept.to_owned()))).await?;
            let last = response.url().clone();
            match response.status() {
                status if status == StatusCode::NOT_FOUND || absent.contains(&status.as_u16()) => return Ok(None),
                status if !status.is_success() => return Err(self.refused(url, status)),
                _ => match response.bytes().await {
                    Ok(body) => return Ok(Some((body.into(), last))),
                    Err(error) if failures + 1 == TRIES => {
                        return Err(Error::from(error.without_url()).context(shown(url)));
                    }
                    Err(_) => back_off(failures).await,
                },
            }
            failures += 1;
        }
    }

    /// These bytes of a file, or `None` if the server gives only whole files.
    pub async fn part(&self, url: &Url, range: std::ops::Range<u64>) -> Result<Option<Vec<u8>>> {
        if let Some(path) = local(url) {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let mut file = fs_err::File::open(path)?;
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes)?;
            return Ok(Some(bytes));
        }
        let mut failures = 0;
        loop {
            let response = self.get(url, Some((RANGE, format!("bytes={}-{}", range.start, range.end - 1)))).await?;
            match response.status() {
                StatusCode::PARTIAL_CONTENT => match response.bytes().await {
                    Ok(bytes) => return Ok(Some(bytes.into())),
                    Err(error) if failures + 1 == TRIES => return Err(error.without_url().into()),
                    Err(_) => back_off(failures).await,
                },
                status if status.is_success() => return Ok(None),
                status => return Err(self.refused(url, status)),
            }
            failures += 1;
        }
    }

    /// Streams `url` to `path`, resuming a partial file.
    pub async fn download(&self, url: &Url, path: &Path, name: &str, size: Option<u64>) -> Result<()> {
        if let Some(from) = local(url) {
            return Ok(fs_err::copy(from, path).map(drop)?);
        }
        let bar = ui::transfer_bar(name, size.unwrap_or(0));
        let mut failures = 0;
        let mut furthest = 0;
        loop {
            let had = std::fs::metadata(path).map_or(0, |metadata| metadata.len());
            if size.is_some_and(|size| had >= size) {
                return Ok(());
            }
            let mut response = self.get(url, (had > 0).then(|| (RANGE, format!("bytes={had}-")))).await?;
            let mut have = match response.status() {
                StatusCode::PARTIAL_CONTENT => had,
                StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
                status if status.is_success() => 0,
                status => return Err(self.refused(url, status)),
            };
            let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
            crate::store::access::share(path);
            file.set_len(have)?;
            let error = loop {
                bar.set_position(have);
                match response.chunk().await {
                    Ok(Some(chunk)) if size.is_none_or(|size| have <= size) => {
                        file.write_all(&chunk)?;
                        have += chunk.len() as u64;
                    }
                    Ok(_) => return Ok(()),
                    Err(error) => break error,
                }
            };
            // Progress resets the retry count, so that a download over an unreliable connection completes.
            failures = if have > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(have);
            if failures + 1 == TRIES {
                return Err(self.advise(Error::from(error.without_url()).context(shown(url))));
            }
            back_off(failures).await;
        }
    }
}

pub(super) fn local(url: &Url) -> Option<std::path::PathBuf> {
    if url.scheme() == "file" { url.to_file_path().ok() } else { None }
}
