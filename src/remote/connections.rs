//! The connections to one server: TLS, headers and proxies, as many as the calls in flight need.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::Answer;
use crate::base::{Error, Result, guard};
use crate::config::RemoteConfig;

/// Servers allow 100 to 200 streams on a connection, and a call beyond that waits unseen.
const CALLS_PER_CONNECTION: usize = 50;
pub(super) const CONNECTING: Duration = Duration::from_secs(5);
const KEEPALIVE: Duration = Duration::from_secs(30);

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

pub(super) struct Connection {
    pub line: Line,
    /// When the server last answered a probe, or `None` once it has failed to. The lock lets one call probe for all.
    pub probed: tokio::sync::Mutex<Option<Instant>>,
}

pub(super) struct Connections {
    endpoint: Endpoint,
    headers: Headers,
    proxy: Option<Intercept>,
    /// Each call in flight holds a reference to its own.
    open: Mutex<Vec<Arc<Connection>>>,
}

fn tls(config: &RemoteConfig) -> Result<ClientTlsConfig> {
    let tls = match &config.authority {
        Some(file) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs_err::read(file)?)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    let Some((certificate, key)) = &config.identity else { return Ok(tls) };
    Ok(tls.identity(Identity::from_pem(fs_err::read(certificate)?, fs_err::read(key)?)))
}

fn headers(config: &RemoteConfig, authorization: Option<&http::HeaderValue>) -> Result<Headers> {
    let inherited = authorization.and_then(|value| Some(("authorization", value.to_str().ok()?)));
    let mut headers = Vec::new();
    for (name, value) in inherited.into_iter().chain(config.headers.iter().map(|(name, value)| (&**name, &**value))) {
        let bad = || invalid!("the header `{name}` has a name or a value that gRPC does not allow");
        let mut value: AsciiMetadataValue = value.trim().parse().map_err(|_| bad())?;
        value.set_sensitive(true);
        headers.push((name.to_lowercase().parse().map_err(|_| bad())?, value));
    }
    Ok(Headers(headers))
}

impl Connections {
    pub fn new(config: &RemoteConfig, authorization: Option<&http::HeaderValue>) -> Result<Self> {
        let url = config.url.as_ref().ok_or_else(|| invalid!("the cluster has no URL").help("add --remote URL"))?;
        let mut endpoint = Endpoint::from_shared(url.as_str().replacen("grpc", "http", 1))?;
        endpoint = endpoint.connect_timeout(CONNECTING).http2_adaptive_window(true);
        if url.scheme() == "grpcs" {
            endpoint = endpoint.tls_config(tls(config)?).map_err(|error| {
                invalid!("cannot set up TLS for {url}: {}", Error::from(error))
                    .help("check the PEM files under [remote]")
            })?;
        }
        // gRPC's own clients also pass over a proxy that needs TLS itself.
        let proxy = Matcher::from_env().intercept(endpoint.uri());
        let proxy = proxy.filter(|proxy| proxy.uri().scheme() != Some(&http::uri::Scheme::HTTPS));
        Ok(Self { endpoint, proxy, headers: headers(config, authorization)?, open: Mutex::default() })
    }

    fn channel(&self) -> Channel {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        let Some(proxy) = &self.proxy else { return self.endpoint.connect_with_connector_lazy(tcp) };
        let address = proxy.uri().clone();
        match proxy.uri().scheme_str().unwrap_or_default() {
            scheme @ ("socks4" | "socks4a") => {
                self.endpoint.connect_with_connector_lazy(SocksV4::new(address, tcp).local_dns(scheme == "socks4"))
            }
            scheme @ ("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(address, tcp).local_dns(scheme == "socks5");
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                self.endpoint.connect_with_connector_lazy(socks)
            }
            _ => {
                let tunnel = proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(address, tcp), Tunnel::with_auth);
                self.endpoint.connect_with_connector_lazy(tunnel)
            }
        }
    }

    /// A connection with room for one more call.
    pub fn take(&self) -> Arc<Connection> {
        let mut open = guard(&self.open);
        if let Some(connection) = open.iter().find(|one| Arc::strong_count(one) <= CALLS_PER_CONNECTION) {
            return connection.clone();
        }
        let line = InterceptedService::new(self.channel(), self.headers.clone());
        let connection = Arc::new(Connection { line, probed: Some(Instant::now()).into() });
        open.push(connection.clone());
        connection
    }

    /// For one that went silent, which a router on the way may have forgotten.
    pub fn retire(&self, connection: &Arc<Connection>) {
        guard(&self.open).retain(|one| !Arc::ptr_eq(one, connection));
    }

    /// Has no password.
    pub fn proxy(&self) -> Option<&http::uri::Authority> {
        self.proxy.as_ref()?.uri().authority()
    }

    /// The last word of each header, which a server may echo.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let words = self.headers.0.iter().filter_map(|(_, value)| value.to_str().ok()?.rsplit(' ').next());
        words.filter(|word| !word.is_empty())
    }
}
