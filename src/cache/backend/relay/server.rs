//! The relay's process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::protocol::{self, Address, Cache, HEARTBEAT, Operation, RelayRequest, Reply};
use crate::base::{Result, guard};
use crate::cache::backend::direct::Direct;
use crate::cache::backend::transport::Transport;

/// It ends after this long with no request.
const IDLE: Duration = Duration::from_secs(60);
/// After a failed read, a cache is left alone for this long. So one call waits and warns, and not each of hundreds.
const REST: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 32;

struct Connection {
    direct: Direct,
    slots: Semaphore,
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Server(Mutex<HashMap<Cache, Arc<Connection>>>);

impl Connection {
    async fn run(&self, operation: Operation, name: &str, body: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let (_slot, mut bytes) = (self.slots.acquire().await?, Vec::new());
        if guard(&self.failed_at).is_some() {
            return Ok(None);
        }
        let is_found = match operation {
            Operation::Has => self.direct.has(name).await?,
            Operation::Put => self.direct.put(name, body).await.map(|()| true)?,
            Operation::Get { limit } => {
                let mut keep = |chunk: &[u8]| Ok(std::io::Write::write_all(&mut bytes, chunk)?);
                match self.direct.stream(name, limit, &mut keep).await? {
                    Err(error) if guard(&self.failed_at).replace(Instant::now()).is_none() => return Err(error),
                    found => found.unwrap_or(false),
                }
            }
        };
        Ok(is_found.then_some(bytes))
    }
}

impl Server {
    fn connection(&self, cache: Cache) -> Result<Arc<Connection>> {
        let (config, authorization) = cache.config()?;
        let mut all = guard(&self.0);
        all.retain(|_, known| guard(&known.failed_at).is_none_or(|time| time.elapsed() < REST));
        let direct = Direct::new(config, authorization);
        let new = || Arc::new(Connection { direct, slots: Semaphore::new(AT_ONCE), failed_at: Mutex::default() });
        Ok(all.entry(cache).or_insert_with(new).clone())
    }

    async fn answer(self: Arc<Self>, stream: UnixStream) -> Result<()> {
        let mut stream = BufReader::new(stream);
        let (RelayRequest { cache, environment, operation, name }, body) = protocol::receive(&mut stream).await?;
        if environment != protocol::environment() {
            return protocol::send(&mut stream, &Reply::Refused, &[]).await;
        }
        let connection = self.connection(cache)?;
        let mut work = std::pin::pin!(connection.run(operation, &name, body));
        let (reply, body) = loop {
            match tokio::time::timeout(HEARTBEAT, &mut work).await {
                Ok(Ok(Some(bytes))) => break (Reply::Found, bytes),
                Ok(Ok(None)) => break (Reply::Missing, Vec::new()),
                Ok(Err(error)) => break (Reply::Failed(error.to_string()), Vec::new()),
                Err(_) => stream.write_all(b"\n").await?,
            }
        };
        protocol::send(&mut stream, &reply, &body).await
    }
}

pub async fn serve(address: &str) -> Result<()> {
    let (listener, server) = (Address(address.to_owned()).listen()?, Arc::<Server>::default());
    let mut answers = JoinSet::new();
    loop {
        let accepted = tokio::time::timeout(IDLE, listener.accept()).await;
        while answers.try_join_next().is_some() {}
        match accepted {
            Ok(accepted) => {
                let (stream, _) = accepted?;
                if protocol::is_own_user(&stream) {
                    answers.spawn(server.clone().answer(stream));
                }
            }
            Err(_) if answers.is_empty() => return Ok(()),
            Err(_) => {}
        }
    }
}
