//! The network policy of every client in this program: its proxy, whom it trusts, and when it tries again.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, ClientBuilder, Proxy, Response};

use super::{Result, os, ui};

const USER_AGENT: &str = concat!("cudabuild/", env!("CARGO_PKG_VERSION"));
const LONGEST_OWN_PAUSE: Duration = Duration::from_secs(5);
const PROXY_SCHEMES: [&str; 6] = ["http", "https", "socks4", "socks4a", "socks5", "socks5h"];

/// How a server is reached. By default, as the proxy variables and the system's certificates say.
#[derive(Default)]
pub struct Route {
    pub proxy: Option<Proxy>,
    /// With the setting that says so.
    pub trust: Option<(Trust, String)>,
}

pub enum Trust {
    /// The authorities in a PEM file, or in a directory of them.
    Only(PathBuf),
    Anyone,
}

/// `None` if no proxy can have this address.
pub fn proxy(address: &str) -> Option<Proxy> {
    let is_known = address.split_once("://").is_none_or(|(scheme, _)| PROXY_SCHEMES.contains(&scheme));
    Proxy::all(address).ok().filter(|_| is_known)
}

fn authorities(path: &Path) -> Result<Vec<Certificate>> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(path).max_depth(1) {
        let file = entry?.into_path();
        if file.is_file() {
            found.extend(Certificate::from_pem_bundle(&fs_err::read(file)?)?);
        }
    }
    if found.is_empty() { Err(invalid!("{} holds no certificate", path.display())) } else { Ok(found) }
}

impl Route {
    pub fn client(&self, connecting: Duration) -> Result<ClientBuilder> {
        let client = reqwest::Client::builder().user_agent(USER_AGENT).connect_timeout(connecting);
        let client = self.proxy.clone().into_iter().fold(client, ClientBuilder::proxy);
        // On Linux, the system's certificates are found through this variable anyway.
        let file = std::env::var_os("SSL_CERT_FILE").filter(|path| os::IS_WINDOWS && !path.is_empty());
        let of_variable = file.map(|path| (Trust::Only(path.into()), "SSL_CERT_FILE".to_owned()));
        Ok(match self.trust.as_ref().or(of_variable.as_ref()) {
            None => client,
            Some((Trust::Only(path), setting)) => client.tls_certs_only(authorities(path).map_err(|error| {
                error.context(format!("cannot use {setting}")).help("name a PEM file of certificates there")
            })?),
            Some((Trust::Anyone, setting)) => {
                ui::warn(invalid!("{setting} turns off the check of certificates").help("name a PEM file there"));
                client.tls_danger_accept_invalid_certs(true)
            }
        })
    }
}

/// How long a caller can afford to keep trying.
#[derive(Clone, Copy)]
pub struct Patience {
    pub tries: u32,
    pub first_pause: Duration,
    /// A server that asks for a longer pause is not tried again.
    longest_pause: Duration,
}

impl Patience {
    /// For what a command cannot go on without.
    pub const NEEDED: Self =
        Self { tries: 4, first_pause: Duration::from_millis(200), longest_pause: Duration::from_secs(60) };
    /// For a cache, which must not cost more than it saves.
    pub const CACHE: Self =
        Self { tries: 3, first_pause: Duration::from_millis(100), longest_pause: Duration::from_secs(3) };

    /// At least what the server asks for. The random part keeps many clients from coming back at once.
    pub fn pause(&self, failures: u32, asked: Option<Duration>) -> Duration {
        let usual = (self.first_pause * (1 << failures.saturating_sub(1).min(8))).min(LONGEST_OWN_PAUSE);
        let spread = 0.75 + f64::from(getrandom::u32().unwrap_or(0) % 500) / 1000.0;
        usual.mul_f64(spread).max(asked.unwrap_or_default())
    }

    pub fn begin(self) -> Tries {
        Tries { patience: self, failures: 0 }
    }
}

/// Its `Retry-After`, for the statuses that give that a meaning.
pub fn asked_pause(response: &Response) -> Option<Duration> {
    let header = response.headers().get(RETRY_AFTER).filter(|_| matches!(response.status().as_u16(), 413 | 429 | 503));
    let text = header?.to_str().ok()?.trim();
    let until_date =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// Whether the same request may succeed if it is sent again.
fn is_transient(response: &Response) -> bool {
    match response.status().as_u16() {
        413 => asked_pause(response).is_some(),
        // The server lacks a method or a version of HTTP.
        501 | 505 => false,
        status => matches!(status, 408 | 429 | 500..=599),
    }
}

/// The tries of one request.
pub struct Tries {
    patience: Patience,
    failures: u32,
}

impl Tries {
    /// Counts a failure. If a try is left, this waits until it is due and returns true.
    pub async fn again(&mut self, asked: Option<Duration>) -> bool {
        self.failures += 1;
        if self.failures >= self.patience.tries || asked > Some(self.patience.longest_pause) {
            return false;
        }
        tokio::time::sleep(self.patience.pause(self.failures, asked)).await;
        true
    }

    /// The first answer that is final, or else the last.
    pub async fn send<E, F: Future<Output = Result<Response, E>>>(&mut self, request: impl Fn() -> F) -> F::Output {
        loop {
            let answer = request().await;
            let is_final = answer.as_ref().is_ok_and(|response| !is_transient(response));
            if is_final || !self.again(answer.as_ref().ok().and_then(asked_pause)).await {
                return answer;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, retry_after: &str) -> Response {
        http::Response::builder().status(status).header(RETRY_AFTER, retry_after).body("").unwrap().into()
    }

    #[tokio::test]
    async fn only_a_passing_fault_is_tried_again() {
        let hasty = Patience { first_pause: Duration::ZERO, ..Patience::NEEDED };
        for (statuses, retry_after, expected) in [
            (&[408, 429, 500, 502, 503, 504, 520, 527][..], "", 4),
            (&[200, 401, 403, 404, 413, 501, 505], "", 1),
            (&[413, 429, 503], "0", 4),
            (&[413, 429, 503], "61", 1),
            (&[500], "61", 4),
        ] {
            for status in statuses {
                let sent = std::cell::Cell::new(0);
                let request = || {
                    sent.set(sent.get() + 1);
                    async { Ok::<_, ()>(response(*status, retry_after)) }
                };
                assert_eq!(hasty.begin().send(request).await.unwrap().status(), *status);
                assert_eq!(sent.get(), expected, "{status} with {retry_after:?}");
            }
        }
    }

    #[test]
    fn a_pause_is_asked_for_in_seconds_or_by_a_date() {
        let seconds = |text: &str| asked_pause(&response(429, text)).map(|pause| pause.as_secs());
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        assert!(seconds(&soon).is_some_and(|left| (50..=100).contains(&left)));
        assert_eq!(["7", "Thu, 01 Jan 1970 00:01:00 GMT", "-1", "soon"].map(seconds), [Some(7), Some(0), None, None]);
    }

    #[test]
    fn pauses_grow_to_a_limit_unless_the_server_asks_for_more() {
        let (pause, long) = (|failures| Patience::NEEDED.pause(failures, None), 6 * LONGEST_OWN_PAUSE);
        assert!(pause(1) < pause(3) && pause(u32::MAX) < 2 * LONGEST_OWN_PAUSE);
        assert_eq!(Patience::NEEDED.pause(1, Some(long)), long);
    }
}
