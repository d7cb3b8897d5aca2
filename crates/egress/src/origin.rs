//! One origin's open connections, and the loan of one for a request and its reply.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::Full;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::{TrySendError, http2};

use hyper_util::rt::TokioExecutor;
use tokio::runtime::Handle;
use tokio::task::coop;
use tokio::time::{Instant, timeout};

use crate::http1::Http1;
use crate::tls::Stream;

/// Under the 5 s after which Node and uvicorn hang up, since a call caught by that can't be resent.
pub(crate) const LONGEST_IDLE: Duration = Duration::from_secs(4);
/// For the rest of a request that was answered before it had all been sent.
const TIME_TO_FINISH: Duration = Duration::from_secs(30);

pub(crate) type Outgoing = Request<Full<Bytes>>;
type Http2 = http2::SendRequest<Full<Bytes>>;

fn is_recent(used: &Instant) -> bool {
    used.elapsed() <= LONGEST_IDLE
}

/// Each with when it was last used.
#[derive(Default)]
struct Kept {
    /// The last is used first, so that those which aren't needed grow old.
    http1: VecDeque<(Instant, Http1)>,
    http2: Option<(Instant, Http2)>,
}

pub(crate) struct Origin {
    /// With no path.
    pub uri: Uri,
    host: HeaderValue,
    kept: Mutex<Kept>,
}

impl Origin {
    pub fn of(uri: &Uri) -> Option<Self> {
        let usual_port = if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
        let host = match uri.port_u16().filter(|port| *port != usual_port) {
            Some(port) => format!("{}:{port}", uri.host()?),
            None => uri.host()?.to_owned(),
        };
        Some(Self {
            uri: format!("{}://{host}", uri.scheme()?).parse().ok()?,
            host: host.try_into().ok()?,
            kept: Mutex::default(),
        })
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn close_idle(&self) {
        self.kept().http2.take_if(|(used, _)| !is_recent(used));
        // One at a time, so that none is closed under the lock.
        let take_oldest = || self.kept().http1.pop_front_if(|(used, _)| !is_recent(used));
        while take_oldest().is_some() {}
    }

    pub fn has_connections(&self) -> bool {
        let kept = self.kept();
        !kept.http1.is_empty() || kept.http2.is_some()
    }

    pub fn open_link(self: &Arc<Self>) -> Option<Link> {
        let mut kept = self.kept();
        if let Some((used, sender)) = &mut kept.http2
            && is_recent(used)
            && sender.is_ready()
        {
            *used = Instant::now();
            return Some(Link::Http2(sender.clone()));
        }
        let (_, connection) = kept.http1.pop_back_if(|(used, _)| is_recent(used))?;
        Some(Link::Http1(connection, self.clone()))
    }

    pub async fn link_over(
        self: &Arc<Self>,
        (stream, is_http2): (Stream, bool),
    ) -> hyper::Result<Link> {
        if !is_http2 {
            return Ok(Link::Http1(Http1::over(stream).await?, self.clone()));
        }
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        sender.ready().await?;
        self.kept().http2 = Some((Instant::now(), sender.clone()));
        Ok(Link::Http2(sender))
    }

    fn keep_if_free(&self, connection: Http1) {
        if connection.is_free() {
            self.kept().http1.push_back((Instant::now(), connection));
        }
    }
}

pub(crate) enum Link {
    Http1(Http1, Arc<Origin>),
    Http2(Http2),
}

impl Link {
    /// The error has the request if none of it was sent.
    pub async fn send(
        self,
        mut request: Outgoing,
    ) -> Result<Response<ResponseBody>, Box<TrySendError<Outgoing>>> {
        let (response, loan) = match self {
            Self::Http2(mut sender) => (sender.try_send_request(request).await?, Loan(None)),
            Self::Http1(mut connection, origin) => {
                request.headers_mut().entry(HOST).or_insert_with(|| origin.host.clone());
                let path = request.uri().path_and_query().filter(|path| *path != "/");
                *request.uri_mut() = path.cloned().map(Uri::from).unwrap_or_default();
                let mut reply = pin!(connection.sender.try_send_request(request));
                // If this is given up, the connection closes with the rest of the request unsent.
                let waiting = poll_fn(|context| {
                    connection.drive(context, |_, context| reply.as_mut().poll(context))
                });
                (waiting.await?, Loan(Some((connection, origin))))
            }
        };
        Ok(response.map(|incoming| ResponseBody { incoming, loan }))
    }
}

/// `None` once the connection is back with its origin, and for HTTP/2, which has a task of its own.
struct Loan(Option<(Http1, Arc<Origin>)>);

impl Drop for Loan {
    fn drop(&mut self) {
        let Some((mut connection, origin)) = self.0.take() else { return };
        connection.catch_up();
        if !connection.is_busy() {
            origin.keep_if_free(connection);
        } else if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(timeout(TIME_TO_FINISH, async move {
                connection.finish().await;
                origin.keep_if_free(connection);
            }));
        }
    }
}

/// Dropping it before its end closes its connection.
pub struct ResponseBody {
    /// It is dropped first, which tells the connection that the rest isn't wanted.
    incoming: Incoming,
    loan: Loan,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { incoming, loan } = self.get_mut();
        let mut poll = |context: &mut Context<'_>| Pin::new(&mut *incoming).poll_frame(context);
        let Some((connection, _)) = &mut loan.0 else { return poll(context) };
        // One read can bring tens of thousands of tiny chunks, and other calls must get their turn.
        let turn = ready!(coop::poll_proceed(context));
        let frame = ready!(connection.drive(context, |_, context| poll(context)));
        turn.made_progress();
        if connection.is_free() {
            *loan = Loan(None);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
