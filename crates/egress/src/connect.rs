//! Resolving, checking and dialling, as one step that nothing can come between.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::guard::{Blocked, Guard};
use crate::{SendError, proxy};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct GuardedConnector {
    pub guard: Arc<Guard>,
    pub proxies: Arc<Matcher>,
    pub timeout: Duration,
}

const UNRESOLVED: &str = "its name could not be resolved";

fn place(uri: &Uri) -> (&str, u16) {
    let usual_port = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    (uri.host().unwrap_or_default().trim_matches(['[', ']']), uri.port_u16().unwrap_or(usual_port))
}

impl GuardedConnector {
    /// Whether all of its addresses may be dialled. A proxy is given the name, and may choose any of them.
    pub async fn vet(&self, uri: &Uri) -> Result<(), SendError> {
        match tokio::net::lookup_host(place(uri)).await {
            Ok(mut addresses) => addresses
                .try_for_each(|address| self.guard.check(address))
                .map_err(SendError::Blocked),
            Err(_) if self.proxies.intercept(uri).is_none() => {
                Err(SendError::Connect(UNRESOLVED.to_owned()))
            }
            Err(_) if proxy::looks_public(place(uri).0) => Ok(()),
            Err(_) => Err(SendError::Blocked(Blocked::NotGlobal)),
        }
    }

    async fn connect(self, uri: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
        if let Some(proxy) = self.proxies.intercept(&uri) {
            return match self.vet(&uri).await {
                Err(SendError::Blocked(why)) => Err(why.into()),
                _ => Ok(tuned(proxy::tunnel(proxy, uri).await?.into_inner())?),
            };
        }
        let unresolved = || io::Error::other(UNRESOLVED);
        let resolved = tokio::net::lookup_host(place(&uri)).await.map_err(|_| unresolved())?;

        let mut failure: BoxError = unresolved().into();
        let mut keep = |address: &SocketAddr| {
            self.guard.check(*address).map_err(|why| failure = why.into()).is_ok()
        };
        let allowed: Vec<SocketAddr> = resolved.filter(|address| keep(address)).collect();
        // A dead first address must leave time for the others.
        let patience = self.timeout / allowed.len().clamp(1, 3) as u32;
        for address in allowed {
            match timeout(patience, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(tuned(stream)?),
                Ok(Err(error)) => failure = io::Error::from(error.kind()).into(),
                Err(_) => failure = timed_out(self.timeout),
            }
        }
        Err(failure)
    }
}

/// Nothing is written on a stream that only listens, so only probes keep a NAT's entry alive, or find that the server is gone.
fn tuned(stream: TcpStream) -> io::Result<TokioIo<TcpStream>> {
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(60))
        .with_interval(Duration::from_secs(10));
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

pub(crate) fn timed_out(limit: Duration) -> BoxError {
    io::Error::other(format!("no connection within the limit of {} s", limit.as_secs())).into()
}

impl tower::Service<Uri> for GuardedConnector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
