//! A small HTTP server on loopback, for injecting faults, and a SOCKS proxy.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    /// Hangs up after this many bytes of the body.
    pub cut: Option<usize>,
    pub location: Option<String>,
    pub retry_after: Option<String>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn bytes(body: impl Into<Vec<u8>>) -> Self {
        Self { status: 200, body: body.into(), ..Self::default() }
    }

    pub fn file(folder: &Path, request: &Request) -> Self {
        std::fs::read(folder.join(request.path.trim_start_matches('/'))).map_or(Self::status(404), Self::bytes)
    }
}

pub struct Server {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let lines: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let mut words = lines.first()?.split(' ').map(str::to_owned);
    let headers: BTreeMap<_, _> = lines
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        .collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body).ok()?;
    Some(Request { method: words.next()?, path: words.next()?, headers, body })
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), server.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let Some(request) = read_request(&stream) else { return };
                    requests.lock().unwrap().push(request.clone());
                    let reply = answer(&request);
                    let head = format!(
                        "HTTP/1.1 {} X\r\nContent-Length: {}\r\n{}{}Connection: close\r\n\r\n",
                        reply.status,
                        reply.body.len(),
                        reply.location.map(|to| format!("Location: {to}\r\n")).unwrap_or_default(),
                        reply.retry_after.map(|when| format!("Retry-After: {when}\r\n")).unwrap_or_default()
                    );
                    let length = if request.method == "HEAD" {
                        0
                    } else {
                        reply.cut.unwrap_or(usize::MAX).min(reply.body.len())
                    };
                    let _ = stream.write_all(&[head.as_bytes(), &reply.body[..length]].concat());
                });
            }
        });
        server
    }

    pub fn paths(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|request| request.path.clone()).collect()
    }
}

/// A SOCKS 5 proxy with no password, which reaches only 127.0.0.1.
pub struct Socks {
    pub url: String,
    connections: Arc<AtomicUsize>,
}

fn read_bytes(mut stream: &TcpStream, count: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn relay(mut client: &TcpStream) -> std::io::Result<()> {
    read_bytes(client, read_bytes(client, 2)?[1].into())?;
    client.write_all(&[5, 0])?;
    let is_name = read_bytes(client, 4)?[3] == 3;
    read_bytes(client, if is_name { read_bytes(client, 1)?[0].into() } else { 4 })?;
    let port = u16::from_be_bytes(read_bytes(client, 2)?.try_into().unwrap());
    let server = &TcpStream::connect(("127.0.0.1", port))?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(client, server), (server, client)] {
            scope.spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        }
    });
    Ok(())
}

impl Socks {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { url: format!("socks5h://{}", listener.local_addr().unwrap()), connections: Arc::default() };
        let connections = proxy.connections.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                connections.fetch_add(1, SeqCst);
                std::thread::spawn(move || relay(&client));
            }
        });
        proxy
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}
