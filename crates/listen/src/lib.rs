//! Serving HTTP/1.1 with the time limits that a public listener needs, and stopping without loss.

mod socket;
mod standing;
mod upload;

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use axum::body::Body;
use futures_util::{FutureExt, TryFutureExt};
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::Service;

use self::socket::{GuardedSocket, Progress};
pub use self::standing::Standing;
use self::standing::{Handover, is_standing};
use self::upload::Upload;

/// Finds clients that vanished from a quiet stream.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
/// When stopping, a connection is closed by its next reply, or after this. Closing it sooner could
/// cross a request that a load balancer has just sent, and can't safely send again.
const LAST_CALL: Duration = Duration::from_secs(3);
const BACKLOG: u32 = 4096;
/// The most that a connection reads at once, and so about the limit on a request's headers.
const BUFFER_BYTES: usize = 128 << 10;
/// hyper gives up its turn after each part of a body. A large one is cheaper to read in one go, on
/// one core and while it is in that core's cache.
const PARTS_A_TURN: usize = 16;

#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub head: Duration,
    pub body: Duration,
    pub write: Duration,
    /// Longer than a load balancer keeps an idle connection, so that it is the one to close it.
    pub idle: Duration,
    pub drain: Duration,
    pub stop_delay: Duration,
}

pub trait Handler:
    Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S> Handler for S where
    S: Service<
            Request<Body>,
            Response = Response<Body>,
            Error = Infallible,
            Future: Send + 'static,
        > + Clone
        + Send
        + 'static
{
}

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket.bind(address).and_then(|()| socket.listen(BACKLOG));
    listener.with_context(|| format!("cannot listen on {address}; choose another address"))
}

/// `handler` makes one for each connection, given its peer.
pub async fn serve<H: Handler>(
    listener: TcpListener,
    handler: impl Fn(SocketAddr) -> H,
    timeouts: Timeouts,
    stopping: CancellationToken,
) {
    let mut connections = JoinSet::new();
    let closing = CancellationToken::new();
    let is_closing = Arc::new(AtomicBool::new(false));
    let serve_one = |stream, peer| {
        connection(stream, handler(peer), timeouts, is_closing.clone(), closing.child_token())
    };
    let mut stopped = pin!(async {
        stopping.cancelled().await;
        sleep(timeouts.stop_delay).await;
    });
    loop {
        tokio::select! {
            () = &mut stopped => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => drop(connections.spawn(serve_one(stream, peer))),
                Err(error) => {
                    tracing::warn!(%error, "a connection could not be accepted");
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    for (stream, peer) in close(listener) {
        connections.spawn(serve_one(stream, peer));
    }
    is_closing.store(true, Relaxed);
    let _ = timeout(LAST_CALL, async { while connections.join_next().await.is_some() {} }).await;
    closing.cancel();
    if timeout(timeouts.drain, async { while connections.join_next().await.is_some() {} })
        .await
        .is_err()
    {
        tracing::warn!(
            connections = connections.len(),
            "cutting off requests that did not finish in time"
        );
    }
    connections.shutdown().await;
}

/// Gives the connections that were waiting to be accepted, which closing would have reset.
fn close(listener: TcpListener) -> Vec<(TcpStream, SocketAddr)> {
    let waiting = listener.into_std().map(|listener| {
        Vec::from_iter(std::iter::from_fn(|| listener.accept().ok()).take(BACKLOG as usize))
    });
    let adopt = |(stream, peer): (std::net::TcpStream, _)| {
        Some((stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)).ok()?, peer))
    };
    waiting.into_iter().flatten().filter_map(adopt).collect()
}

async fn connection(
    stream: TcpStream,
    handler: impl Handler,
    timeouts: Timeouts,
    is_closing: Arc<AtomicBool>,
    closing: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
    // Boxed, so that a standing reply doesn't keep the room for it.
    let serving = Box::pin(serve_requests(stream, handler, timeouts, is_closing, closing));
    if let Some((socket, body)) = &mut serving.await {
        standing::send(socket, body).await;
    }
}

/// Until the connection ends, or has sent the head of a standing reply.
async fn serve_requests(
    stream: TcpStream,
    handler: impl Handler,
    timeouts: Timeouts,
    is_closing: Arc<AtomicBool>,
    closing: CancellationToken,
) -> Option<(GuardedSocket, Body)> {
    let progress = &Arc::<Progress>::default();
    let socket = GuardedSocket::new(stream, timeouts, progress.clone());
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        progress.note_head();
        let mut is_last = is_closing.load(Relaxed);
        let takes_chunks =
            request.version() == Version::HTTP_11 && request.method() != Method::HEAD;
        handler.clone().call(Upload::wrap(request, timeouts.body)).map_ok(move |mut response| {
            if takes_chunks && is_standing(&response) {
                is_last = true;
                response = response.map(|body| Body::new(Handover(Some(body), progress.clone())));
            }
            if is_last {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(timeouts.idle).max_buf_size(BUFFER_BYTES);
    let mut serving = builder.serve_connection(TokioIo::new(socket), service);
    let mut closed = pin!(closing.cancelled().fuse());
    let body = poll_fn(|context| {
        if closed.as_mut().poll(context).is_ready() {
            Pin::new(&mut serving).graceful_shutdown();
        }
        for _ in 0..PARTS_A_TURN {
            if Pin::new(&mut serving).poll(context).is_ready() {
                return Poll::Ready(None);
            } else if !progress.has_read_much() {
                break;
            }
        }
        progress.take_body().map_or(Poll::Pending, |body| Some(body).into())
    });
    let body = body.await?;
    Some((serving.into_parts().io.into_inner(), body))
}
