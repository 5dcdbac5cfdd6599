//! One server, and what it offers. One that fails is dropped with one warning.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::OnceCell;
use tonic::Status;

use super::api::capabilities_client::CapabilitiesClient;
use super::connections::{CONNECTING, Connections, Line};
use super::fault::Fault;
use super::progress::Progress;
use super::{Answer, Blob, Function, api};
use crate::base::{Result, ui};
use crate::config::RemoteConfig;

/// gRPC's usual limit on a message, less room for what goes around the data.
const LARGEST_BATCH: u64 = (4 << 20) - (256 << 10);

pub struct Offer {
    pub function: Function,
    /// The most bytes that one batch may carry.
    pub(super) batch: u64,
    pub largest_blob: u64,
    pub(super) executes: bool,
    /// Whether this client may write to the action cache.
    pub takes_pushes: bool,
}

pub struct Client {
    pub config: RemoteConfig,
    pub uploaded: AtomicU64,
    pub(super) invocation: String,
    pub(super) connections: Connections,
    offer: OnceCell<Answer<Offer>>,
    is_down: AtomicBool,
    /// What the server is known to hold.
    pub(super) present: Mutex<HashSet<Blob>>,
    pub progress: Progress,
    /// Its workers get no more steps.
    pub(super) has_stopped: AtomicBool,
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

impl Offer {
    fn of(capabilities: api::ServerCapabilities) -> Answer<Self> {
        let cache = capabilities.cache_capabilities.unwrap_or_default();
        let execution = capabilities.execution_capabilities.filter(|execution| execution.exec_enabled);
        let is_offered = |function: &Function| {
            let runs = |one: &api::ExecutionCapabilities| {
                one.digest_function == function.number() || one.digest_functions.contains(&function.number())
            };
            cache.digest_functions.contains(&function.number()) && execution.as_ref().is_none_or(runs)
        };
        // SHA-256 comes first, since a server may offer more than its workers can use.
        let function = [Function::Sha256, Function::Blake3].into_iter().find(is_offered);
        let limit = |bytes: i64| u64::try_from(bytes).ok().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        Ok(Self {
            function: function.ok_or_else(|| Status::unimplemented("it offers neither SHA-256 nor BLAKE3"))?,
            batch: limit(cache.max_batch_total_size_bytes).min(LARGEST_BATCH),
            largest_blob: limit(cache.max_cas_blob_size_bytes),
            executes: execution.is_some(),
            takes_pushes: cache.action_cache_update_capabilities.is_none_or(|updates| updates.update_enabled),
        })
    }
}

impl Client {
    /// Connects lazily, on the first request.
    pub fn new(config: RemoteConfig, authorization: Option<&http::HeaderValue>) -> Result<Self> {
        Ok(Self {
            connections: Connections::new(&config, authorization)?,
            config,
            uploaded: AtomicU64::new(0),
            invocation: uuid(),
            offer: OnceCell::new(),
            is_down: AtomicBool::new(false),
            present: Mutex::default(),
            progress: Progress::default(),
            has_stopped: AtomicBool::new(false),
        })
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    /// Gives up its workers, or with `is_down` all of it, without a warning.
    pub fn leave_alone(&self, is_down: bool) {
        self.has_stopped.store(true, Relaxed);
        self.is_down.fetch_or(is_down, Relaxed);
    }

    /// Formats a status for the user, hiding any header value that the server echoed.
    pub fn explain(&self, status: &Status) -> String {
        let root = std::iter::successors(std::error::Error::source(status), |cause| cause.source()).last();
        let mut text = root.map_or(status.message().to_owned(), ToString::to_string);
        for secret in self.connections.secrets() {
            text = text.replace(secret, "***");
        }
        format!("{:?}: {:.300}", status.code(), text.lines().next().unwrap_or_default())
    }

    pub(super) fn give_up(&self, status: &Status) {
        if self.is_down.swap(true, Relaxed) {
            return;
        }
        let warning = failed!("going on without the cluster {self}: {}", self.explain(status));
        let mut warning = warning.help(match Fault::of(status) {
            Fault::Busy => {
                format!("it was tried for {} s; see `patience` under [remote]", self.config.patience.as_secs())
            }
            _ => "check its URL, its instance, its headers and its certificates; steps run on this machine".to_owned(),
        });
        if let Some(proxy) = self.connections.proxy() {
            warning = warning.help(format!("the proxy {proxy} is in between; NO_PROXY lists hosts to reach directly"));
        }
        ui::warn(warning);
    }

    pub(super) async fn capabilities(&self, line: Line) -> Answer<api::ServerCapabilities> {
        let request = api::GetCapabilitiesRequest { instance_name: self.config.instance.clone() };
        Ok(CapabilitiesClient::new(line).get_capabilities(request).await?.into_inner())
    }

    /// A server that is silent from the start gets no second try.
    async fn connect(&self) -> Answer<Offer> {
        let ask = |line| async { tokio::time::timeout(CONNECTING, self.capabilities(line)).await.ok().transpose() };
        Offer::of(self.retried(ask).await?.ok_or_else(super::fault::silent)?)
    }

    pub(super) async fn session(&self) -> Answer<&Offer> {
        let offer = self.offer.get_or_init(|| self.connect()).await;
        offer.as_ref().map_err(Status::clone).inspect_err(|status| self.give_up(status))
    }

    /// `None` if the server is down.
    pub async fn offer(&self) -> Option<&Offer> {
        self.session().await.ok().filter(|_| !self.is_down())
    }
}
