//! HTTP with the user's credentials, and resumed downloads.

use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderName, RANGE};
use reqwest::{Client, Method, Request, Response, StatusCode};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use url::Url;

use crate::base::http::{Patience, Route, Tries, asked_pause};
use crate::base::{Error, Result, guard, secrets, ui};
use crate::config::{Credential, Settings};

pub struct Net {
    pub offline: bool,
    usual: Line,
    /// For the addresses below one, where another tool's settings say how to reach it.
    own: OnceLock<(Url, Line)>,
    credentials: Credentials,
}

#[derive(Default)]
struct Line {
    route: Route,
    /// Created on first use: loading the system's certificates would double the time of a no-op build.
    client: OnceLock<Result<Client>>,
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

struct Sender {
    client: Client,
    credentials: Credentials,
}

impl Sender {
    async fn send(&self, mut request: Request, tries: &mut Tries) -> Result<Response> {
        if let Some(value) = Credential::header(&guard(&self.credentials), request.url())? {
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        let once = || async {
            let copy = request.try_clone().ok_or_else(|| failed!("a streamed request cannot be repeated"))?;
            Ok(self.client.execute(copy).await.map_err(reqwest::Error::without_url)?)
        };
        tries.send(once).await
    }
}

/// Sends the requests of conda's gateway.
#[async_trait::async_trait]
impl Middleware for Sender {
    async fn handle(
        &self,
        request: Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let url = request.url().clone();
        let failure = |error: Error| std::io::Error::other(error.context(shown(&url)).to_string());
        let response = self.send(request, &mut Patience::NEEDED.begin()).await;
        let response = response.map_err(|error| reqwest_middleware::Error::middleware(failure(error)))?;
        // A bucket answers 403 for a file that it lacks, and only 404 sends the gateway on to repodata.json.
        if response.status() == StatusCode::FORBIDDEN && url.path().ends_with("/repodata_shards.msgpack.zst") {
            let mut missing = http::Response::new("");
            *missing.status_mut() = StatusCode::NOT_FOUND;
            return Ok(missing.into());
        }
        Ok(response)
    }
}

impl Net {
    pub fn new(settings: &Settings, offline: bool) -> Self {
        settings.mirrors.values().for_each(secrets::hide_path);
        let credentials = Arc::new(Mutex::new(settings.credentials.clone()));
        Self { offline, usual: Line::default(), own: OnceLock::new(), credentials }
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

    /// The same, for the one address that has a route of its own.
    pub fn adopt_with(&self, url: Url, route: Route) -> Result<Url> {
        let url = self.adopt(url)?;
        self.own.get_or_init(|| (url.clone(), Line { route, client: OnceLock::new() }));
        Ok(url)
    }

    /// The size of a file, or 0 if the server does not say.
    pub async fn size(&self, url: &Url) -> u64 {
        if let Some(path) = local(url) {
            return path.metadata().map_or(0, |file| file.len());
        }
        let response = self.ask(Method::HEAD, url, None, &mut Patience::NEEDED.begin()).await;
        let response = response.ok().filter(|response| response.status().is_success());
        response.and_then(|response| response.headers().get("content-length")?.to_str().ok()?.parse().ok()).unwrap_or(0)
    }

    fn sender(&self, url: &Url) -> Result<Sender> {
        let own = self.own.get().filter(|(base, _)| url.as_str().starts_with(base.as_str()));
        let Line { route, client } = own.map_or(&self.usual, |(_, line)| line);
        let build = || Ok(route.client(Duration::from_secs(15))?.read_timeout(Duration::from_secs(120)).build()?);
        Ok(Sender { client: client.get_or_init(build).clone()?, credentials: self.credentials.clone() })
    }

    pub fn client_for_channel(&self, url: &Url) -> Result<ClientWithMiddleware> {
        let sender = self.sender(url)?;
        Ok(ClientBuilder::new(sender.client.clone()).with(sender).build())
    }

    pub fn advise(&self, error: Error) -> Error {
        error.help(if self.offline {
            "run once without --offline"
        } else {
            "check the network and HTTPS_PROXY, or set [mirrors] and [credentials] in your cudabuild configuration"
        })
    }

    async fn ask(
        &self,
        method: Method,
        url: &Url,
        header: Option<(HeaderName, &str)>,
        tries: &mut Tries,
    ) -> Result<Response> {
        if self.offline {
            return Err(self.advise(failed!("{} is not in the store, and --offline forbids fetching it", shown(url))));
        }
        let sender = self.sender(url)?;
        let request = sender.client.request(method, url.clone());
        let request = header.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let answer = sender.send(request.build().map_err(|error| self.broken(url, error))?, tries);
        let response = ui::wait_for(format!("an answer from {}", url.host_str().unwrap_or_default()), answer).await;
        response.map_err(|error| self.advise(error.context(shown(url))))
    }

    fn broken(&self, url: &Url, error: reqwest::Error) -> Error {
        self.advise(Error::from(error.without_url()).context(shown(url)))
    }

    fn refused(&self, url: &Url, response: &Response) -> Error {
        let error = failed!("{} answered {}", shown(url), response.status());
        match asked_pause(response) {
            Some(pause) => error.help(format!("it asks to be tried again in {} s", pause.as_secs())),
            None => self.advise(error),
        }
    }

    /// A body, with the address that any redirects led to. `None` for a status that `is_empty` accepts.
    async fn body(
        &self,
        url: &Url,
        header: (HeaderName, &str),
        is_empty: impl Fn(u16) -> bool,
    ) -> Result<Option<(Vec<u8>, Url)>> {
        let mut tries = Patience::NEEDED.begin();
        loop {
            let response = self.ask(Method::GET, url, Some(header.clone()), &mut tries).await?;
            let last = response.url().clone();
            let error = match response.status() {
                status if is_empty(status.as_u16()) => return Ok(None),
                status if !status.is_success() => return Err(self.refused(url, &response)),
                _ => match response.bytes().await {
                    Ok(body) => return Ok(Some((body.into(), last))),
                    Err(error) => error,
                },
            };
            if !tries.again(None).await {
                return Err(self.broken(url, error));
            }
        }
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
        self.body(url, (ACCEPT, accept), |status| status == 404 || absent.contains(&status)).await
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
        let range = format!("bytes={}-{}", range.start, range.end - 1);
        let is_whole = |status| status != 206 && (200..300).contains(&status);
        Ok(self.body(url, (RANGE, &range), is_whole).await?.map(|(bytes, _)| bytes))
    }

    /// Streams `url` to `path`, resuming a partial file.
    pub async fn download(&self, url: &Url, path: &Path, name: &str, size: Option<u64>) -> Result<()> {
        if let Some(from) = local(url) {
            return Ok(fs_err::copy(from, path).map(drop)?);
        }
        let bar = ui::transfer_bar(name, size.unwrap_or(0));
        let (mut tries, mut furthest) = (Patience::NEEDED.begin(), 0);
        loop {
            let had = std::fs::metadata(path).map_or(0, |metadata| metadata.len());
            if size.is_some_and(|size| had >= size) {
                return Ok(());
            }
            let rest = format!("bytes={had}-");
            let mut response = self.ask(Method::GET, url, (had > 0).then_some((RANGE, &rest)), &mut tries).await?;
            let mut have = match response.status() {
                StatusCode::PARTIAL_CONTENT => had,
                StatusCode::RANGE_NOT_SATISFIABLE => return Ok(()),
                status if status.is_success() => 0,
                _ => return Err(self.refused(url, &response)),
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
            if have > furthest {
                (tries, furthest) = (Patience::NEEDED.begin(), have);
            }
            if !tries.again(None).await {
                return Err(self.broken(url, error));
            }
        }
    }
}

pub(super) fn local(url: &Url) -> Option<std::path::PathBuf> {
    if url.scheme() == "file" { url.to_file_path().ok() } else { None }
}
