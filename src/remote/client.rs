//! The connection: TLS, headers, server capabilities and retries. A failing server is dropped with one warning.

use std::collections::HashSet;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};

use super::api::capabilities_client::CapabilitiesClient;

use super::{Answer, Blob, Function, api};
use crate::base::{Result, ui};
use crate::config::RemoteConfig;

const ATTEMPTS: u32 = 4;
/// The timeouts for connecting and `GetCapabilities`, and for any later small request.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
pub(super) const ANSWER: Duration = Duration::from_secs(30);
/// gRPC's usual limit on a message, less room for what goes around the data.
const LARGEST_BATCH: u64 = (4 << 20) - (256 << 10);

#[derive(Clone)]
pub(super) struct Headers(Vec<(AsciiMetadataKey, AsciiMetadataValue)>);

impl Interceptor for Headers {
    fn call(&mut self, mut request: tonic::Request<()>) -> Answer<tonic::Request<()>> {
        for (name, value) in &self.0 {
            request.metadata_mut().insert(name.clone(), value.clone());
        }
        Ok(request)
    }
}

pub(super) type Line = InterceptedService<Channel, Headers>;

pub(super) struct Session {
    pub line: Line,
    pub function: Function,
    /// The most bytes that one batch may carry.
    pub batch: u64,
    pub executes: bool,
}

/// Whether the cluster is doing anything for this build.
#[derive(Default)]
pub(super) struct Progress {
    pub last: Mutex<Option<Instant>>,
    pub has_stopped: AtomicBool,
}

pub struct Client {
    pub config: RemoteConfig,
    pub uploaded: AtomicU64,
    pub(super) invocation: String,
    endpoint: Endpoint,
    headers: Headers,
    session: OnceCell<Answer<Session>>,
    is_down: AtomicBool,
    /// What the server is known to hold.
    pub(super) present: Mutex<HashSet<Blob>>,
    pub(super) progress: Progress,
}

impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.config.url.as_ref().map_or("", |url| url.as_str().trim_end_matches('/')))
    }
}

/// A random UUID, which the protocol requires for uploads and invocations.
pub(super) fn uuid() -> String {
    let id = format!("{:016x}{:016x}", getrandom::u64().unwrap_or(0), getrandom::u64().unwrap_or(0));
    format!("{}-{}-4{}-8{}-{}", &id[..8], &id[8..12], &id[13..16], &id[17..20], &id[20..])
}

pub(super) fn may_pass(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, ResourceExhausted, Unavailable, Unknown};
    matches!(
        status.code(),
        Unavailable | Unknown | Internal | Aborted | ResourceExhausted | DeadlineExceeded | Cancelled
    )
}

pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Answer<T>>) -> Answer<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("it does not answer")))
}

impl Client {
    /// Connects lazily, on the first request.
    pub fn new(config: RemoteConfig, authorization: Option<&http::HeaderValue>) -> Result<Self> {
        let url = config.url.as_ref().ok_or_else(|| invalid!("the cluster has no URL").help("add --remote URL"))?;
        let mut endpoint = Endpoint::from_shared(url.as_str().replacen("grpc", "http", 1))?;
        endpoint = endpoint.connect_timeout(FIRST_ANSWER).tcp_keepalive(Some(ANSWER)).http2_adaptive_window(true);
        if url.scheme() == "grpcs" {
            let mut tls = ClientTlsConfig::new();
            tls = match &config.authority {
                Some(file) => tls.ca_certificate(Certificate::from_pem(fs_err::read(file)?)),
                None => tls.with_native_roots(),
            };
            if let Some((certificate, key)) = &config.identity {
                tls = tls.identity(Identity::from_pem(fs_err::read(certificate)?, fs_err::read(key)?));
            }
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                let cause = crate::base::Error::from(error);
                invalid!("cannot set up TLS for {url}: {cause}").help("check the PEM files under [remote]")
            })?;
        }
        let inherited = authorization.and_then(|value| Some(("authorization", value.to_str().ok()?)));
        let mut headers = Vec::new();
        for (name, value) in inherited.into_iter().chain(config.headers.iter().map(|(name, value)| (&**name, &**value)))
        {
            let bad = || invalid!("the header `{name}` has a name or a value that gRPC does not allow");
            let mut value: AsciiMetadataValue = value.trim().parse().map_err(|_| bad())?;
            value.set_sensitive(true);
            headers.push((name.to_lowercase().parse().map_err(|_| bad())?, value));
        }
        Ok(Self {
            config,
            endpoint,
            headers: Headers(headers),
            uploaded: AtomicU64::new(0),
            invocation: uuid(),
            session: OnceCell::new(),
            is_down: AtomicBool::new(false),
            present: Mutex::default(),
            progress: Progress::default(),
        })
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    /// Formats a status for the user, hiding any header value that the server echoed.
    pub fn explain(&self, status: &Status) -> String {
        let root = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
        let mut text = root.map_or(status.message().to_owned(), ToString::to_string);
        for secret in self.headers.0.iter().filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next()) {
            if !secret.is_empty() {
                text = text.replace(secret, "***");
            }
        }
        format!("{:?}: {:.300}", status.code(), text.lines().next().unwrap_or_default())
    }

    pub(super) fn give_up(&self, status: &Status) {
        if !self.is_down.swap(true, Relaxed) {
            let warning = failed!("going on without the cluster {self}: {}", self.explain(status));
            ui::warn(warning.help("check its URL, its instance and its headers; steps run on this machine"));
        }
    }

    /// Retries transient failures. A server that keeps failing, or rejects this client's credentials, is marked as
    /// down.
    pub(super) async fn retried<T, F: Future<Output = Answer<T>>>(&self, call: impl Fn() -> F) -> Answer<T> {
        let mut attempt = 0;
        loop {
            if self.is_down() {
                return Err(Status::unavailable("it is down"));
            }
            attempt += 1;
            match call().await {
                Err(status) if may_pass(&status) && attempt < ATTEMPTS => {
                    tokio::time::sleep(Duration::from_millis(100 << attempt)).await
                }
                Err(status) if may_pass(&status) || status.code() == Code::Unauthenticated => {
                    self.give_up(&status);
                    return Err(status);
                }
                answer => return answer,
            }
        }
    }

    async fn connect(&self) -> Answer<Session> {
        let line = InterceptedService::new(self.endpoint.connect_lazy(), self.headers.clone());
        let request = api::GetCapabilitiesRequest { instance_name: self.config.instance.clone() };
        let ask = || async { CapabilitiesClient::new(line.clone()).get_capabilities(request.clone()).await };
        let offered = within(FIRST_ANSWER, self.retried(ask)).await?.into_inner();
        let cache = offered.cache_capabilities.unwrap_or_default();
        let execution = offered.execution_capabilities;
        let execution = execution.filter(|execution| execution.exec_enabled);
        let is_offered = |function: &Function| {
            let runs = |one: &api::ExecutionCapabilities| {
                one.digest_function == function.number() || one.digest_functions.contains(&function.number())
            };
            cache.digest_functions.contains(&function.number()) && execution.as_ref().is_none_or(runs)
        };
        // SHA-256 comes first, since a server may offer more than its workers can use.
        let function = [Function::Sha256, Function::Blake3].into_iter().find(is_offered);
        let function = function.ok_or_else(|| Status::unimplemented("it offers neither SHA-256 nor BLAKE3"))?;
        let limit = u64::try_from(cache.max_batch_total_size_bytes).ok().filter(|limit| *limit > 0);
        Ok(Session {
            line,
            function,
            batch: limit.unwrap_or(u64::MAX).min(LARGEST_BATCH),
            executes: execution.is_some(),
        })
    }

    pub(super) async fn session(&self) -> Answer<&Session> {
        let session = self.session.get_or_init(|| self.connect()).await;
        session.as_ref().map_err(Status::clone).inspect_err(|status| self.give_up(status))
    }

    /// The server's digest function, or `None` if the server is down.
    pub async fn function(&self) -> Option<Function> {
        let session = self.session().await.ok()?;
        if self.is_down() { None } else { Some(session.function) }
    }
}
