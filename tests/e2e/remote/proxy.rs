//! A gRPC proxy on loopback, which watches the calls to a real server and injects faults.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use futures::{FutureExt, StreamExt, stream};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::{TcpListener, TcpStream};
use tonic::Status;
use tonic::metadata::MetadataMap;

/// As real servers limit a connection.
const STREAMS: u32 = 100;

type Body = UnsyncBoxBody<Bytes, std::io::Error>;
type Rule = dyn Fn(&str, usize) -> Fault + Send + Sync;

pub enum Fault {
    None,
    Refuse(Status),
    /// Never answers.
    Hang,
    /// Resets the stream after the first piece of the answer.
    Cut,
    /// Holds back all but the first piece of the answer for a while.
    Slow(Duration),
    /// Changes the answer to `GetCapabilities`.
    Offer(fn(&mut api::CacheCapabilities)),
}

#[derive(Clone)]
pub struct Call {
    /// As `Execute`.
    pub method: String,
    pub about: api::RequestMetadata,
}

pub struct Proxy {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    pub connections: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

async fn forward(port: u16, request: Request<Incoming>) -> Result<Response<Incoming>, Box<dyn std::error::Error>> {
    let stream = TcpStream::connect(("127.0.0.1", port)).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}

/// A message follows a byte that says whether it is compressed, and four of its length.
async fn with_offer(body: Incoming, change: fn(&mut api::CacheCapabilities)) -> Body {
    let whole = body.collect().await.unwrap();
    let trailers = whole.trailers().unwrap().clone();
    let mut offer = api::ServerCapabilities::decode(&whole.to_bytes()[5..]).unwrap();
    change(offer.cache_capabilities.as_mut().unwrap());
    let message = [&[0][..], &(offer.encoded_len() as u32).to_be_bytes(), &offer.encode_to_vec()].concat();
    StreamBody::new(stream::iter([Ok(Frame::data(message.into())), Ok(Frame::trailers(trailers))])).boxed_unsync()
}

async fn answer(port: u16, fault: Fault, request: Request<Incoming>) -> Response<Body> {
    let refusal = |status: Status| status.into_http::<Body>();
    let response = match fault {
        Fault::Refuse(status) => return refusal(status),
        Fault::Hang => std::future::pending().await,
        _ => forward(port, request).await.ok(),
    };
    let Some((head, body)) = response.map(Response::into_parts) else { return refusal(Status::internal("no server")) };
    let body = match fault {
        Fault::Offer(change) => with_offer(body, change).await,
        Fault::Slow(pause) => {
            let pieces = BodyStream::new(body.map_err(std::io::Error::other)).enumerate();
            let held = move |(at, piece)| tokio::time::sleep(pause * u32::from(at == 1)).map(|()| piece);
            StreamBody::new(pieces.then(held)).boxed_unsync()
        }
        Fault::Cut => {
            // The pause lets the first piece out before the reset.
            let reset = async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                Err(std::io::Error::other("cut"))
            };
            let first = BodyStream::new(body.map_err(std::io::Error::other)).take(1);
            StreamBody::new(first.chain(stream::once(reset))).boxed_unsync()
        }
        _ => body.map_err(std::io::Error::other).boxed_unsync(),
    };
    Response::from_parts(head, body)
}

fn call_of(request: &Request<Incoming>) -> Call {
    let metadata = MetadataMap::from_headers(request.headers().clone());
    let about = metadata.get_bin("build.bazel.remote.execution.v2.requestmetadata-bin");
    let about = about.map(|value| api::RequestMetadata::decode(value.to_bytes().unwrap()).unwrap());
    Call { method: request.uri().path().rsplit('/').next().unwrap().to_owned(), about: about.unwrap_or_default() }
}

impl Proxy {
    /// `rule` gets a call's method, and how many calls of that method came before it.
    pub fn start(port: u16, rule: impl Fn(&str, usize) -> Fault + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let (calls, connections) = (Arc::<Mutex<Vec<Call>>>::default(), Arc::<AtomicUsize>::default());
        let (rule, seen, accepted): (Arc<Rule>, _, _) = (Arc::new(rule), calls.clone(), connections.clone());
        let service = hyper::service::service_fn(move |request| {
            let (call, mut seen) = (call_of(&request), seen.lock().unwrap());
            let fault = rule(&call.method, seen.iter().filter(|one| one.method == call.method).count());
            seen.push(call);
            async move { Ok::<_, Infallible>(answer(port, fault, request).await) }
        });
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                accepted.fetch_add(1, Relaxed);
                stream.set_nodelay(true).unwrap();
                let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(
                    server.max_concurrent_streams(STREAMS).serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
        Self { url, calls, connections, _runtime: runtime }
    }

    pub fn calls(&self, method: &str) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| call.method == method).cloned().collect()
    }
}
