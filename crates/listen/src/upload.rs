//! A request's body, with a deadline. If it is refused unread, the rest is still taken off the wire:
//! many clients send all of it before they read, and would see a reset instead of the reason.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::BoxError;
use bytes::Bytes;
use http::{Request, header};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::time::{Sleep, sleep, timeout};

const DISCARDED_BYTES: usize = 256 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(5);
/// Lets a handler with a deadline of its own be the one to answer.
const GRACE: Duration = Duration::from_secs(1);

pub struct Upload {
    /// `None` once it has ended.
    body: Option<Incoming>,
    /// False while the client waits to be told to continue.
    is_being_sent: bool,
    limit: Duration,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Upload {
    pub fn wrap(request: Request<Incoming>, limit: Duration) -> Request<axum::body::Body> {
        let is_being_sent = !request.headers().contains_key(header::EXPECT);
        request.map(|body| {
            axum::body::Body::new(Self { body: Some(body), is_being_sent, limit, deadline: None })
        })
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        this.is_being_sent = true;
        let Poll::Ready(frame) = Pin::new(body).poll_frame(context) else {
            let deadline = this.deadline.get_or_insert_with(|| Box::pin(sleep(this.limit + GRACE)));
            let late =
                || format!("it did not arrive within the limit of {} s", this.limit.as_secs());
            return deadline.as_mut().poll(context).map(|()| Some(Err(late().into())));
        };
        if !matches!(frame, Some(Ok(_))) {
            this.body = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or_else(|| SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(body) =
            self.body.take().filter(|body| self.is_being_sent && !body.is_end_stream())
        {
            let mut rest = Limited::new(body, DISCARDED_BYTES);
            tokio::spawn(timeout(DISCARD_TIME, async move {
                while let Some(Ok(_)) = rest.frame().await {}
            }));
        }
    }
}
