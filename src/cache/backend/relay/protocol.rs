//! One request and its reply on each connection. A message is a line of JSON and then its body; an empty line says that
//! the relay is still at work.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use crate::base::{Digest, Facts, Result};
use crate::config::{CacheConfig, Credential};

pub const HEARTBEAT: Duration = Duration::from_millis(500);
const SILENCE: Duration = Duration::from_secs(3);
const CHUNK: usize = 1 << 20;

/// An abstract socket's name, which leaves no file behind. Any user can connect to one, so both sides check the other.
pub struct Address(pub String);

impl Address {
    /// Each user, store and build of this program has its own.
    pub fn of(store: &Path) -> Self {
        let program = std::fs::metadata("/proc/self/exe").map(|file| (file.ino(), file.ctime())).ok();
        let user = rustix::process::geteuid().as_raw();
        Self(format!("cudabuild-{user}-{:.24}", Digest::of(format!("{program:?} {store:?}"))))
    }

    pub async fn connect(&self) -> std::io::Result<UnixStream> {
        UnixStream::connect(format!("\0{}", self.0)).await
    }

    pub fn listen(&self) -> std::io::Result<UnixListener> {
        UnixListener::bind(format!("\0{}", self.0))
    }
}

pub fn is_own_user(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

/// Of the variables that a connection depends on. A client with others is refused, so it never gets another's rights.
pub fn environment() -> Digest {
    let counts = |name: &str| {
        name == "HOME" || name.starts_with("AWS_") || name.starts_with("SSL_CERT_") || name.ends_with("_PROXY")
    };
    let variables = std::env::vars_os().filter(|(name, _)| counts(&name.to_string_lossy().to_uppercase()));
    let lines: std::collections::BTreeSet<String> = variables.map(|variable| format!("{variable:?}")).collect();
    Facts::default().words("", lines).key()
}

/// All that a connection to a cache is made from.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cache {
    url: String,
    password: Option<(String, String)>,
    authorization: Option<Vec<u8>>,
    is_users: bool,
    instance_credentials: bool,
}

impl Cache {
    pub fn new(config: &CacheConfig, authorization: Option<&http::HeaderValue>) -> Self {
        let password = match config.credential.clone() {
            Some(Credential::Password { user, password }) => Some((user, password)),
            _ => None,
        };
        Self {
            url: config.url.to_string(),
            password,
            authorization: authorization.map(|value| value.as_bytes().to_vec()),
            is_users: config.is_users,
            instance_credentials: config.instance_credentials,
        }
    }

    pub fn config(&self) -> Result<(CacheConfig, Option<http::HeaderValue>)> {
        let config = CacheConfig {
            credential: self.password.clone().map(|(user, password)| Credential::Password { user, password }),
            is_users: self.is_users,
            instance_credentials: self.instance_credentials,
            ..CacheConfig::new(&self.url, "/".as_ref())?
        };
        Ok((config, self.authorization.as_deref().map(http::HeaderValue::from_bytes).transpose()?))
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Operation {
    Get { limit: u64 },
    Has,
    Put,
}

#[derive(Serialize, Deserialize)]
pub struct RelayRequest {
    pub cache: Cache,
    pub environment: Digest,
    pub operation: Operation,
    pub name: String,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Found,
    Missing,
    /// The cache's error.
    Failed(String),
    Refused,
}

pub async fn send(stream: &mut BufReader<UnixStream>, head: &impl Serialize, body: &[u8]) -> Result<()> {
    let line = serde_json::to_string(&(head, body.len()))? + "\n";
    for chunk in [line.as_bytes()].into_iter().chain(body.chunks(CHUNK)) {
        timeout(SILENCE, stream.write_all(chunk)).await??;
    }
    Ok(())
}

pub async fn receive<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Result<(T, Vec<u8>)> {
    let mut line = "\n".to_owned();
    while line == "\n" {
        line.clear();
        timeout(SILENCE, stream.read_line(&mut line)).await??;
    }
    let (head, length): (T, usize) = serde_json::from_str(&line)?;
    let mut body = vec![0; length];
    for chunk in body.chunks_mut(CHUNK) {
        timeout(SILENCE, stream.read_exact(chunk)).await??;
    }
    Ok((head, body))
}
