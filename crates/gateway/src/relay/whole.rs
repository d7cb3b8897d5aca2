//! Relaying a reply that is one JSON message.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;
use toolgate_core::text::byte_size;
use toolgate_ledger::{Outcome, Refund};
use toolgate_mcp::Method;
use toolgate_mcp::body::{Encoding, Undecodable};
use toolgate_mcp::reply::{Reply, ReplyKind};

use toolgate_mcp::skim::Skim;

use super::{Exchange, Failure, UpstreamResponse};
use crate::answers::{self, Response};
use crate::load::Lease;
use crate::reading::{Unread, read_whole};
use crate::rules::Ending;

/// A reply past this counts against its organization until the client has taken it.
const LEASED_BYTES: usize = 64 << 10;

/// Reads a short body that nobody wants, so that its connection can be used again.
pub(super) fn discard(upstream: UpstreamResponse) {
    if !upstream.body().is_end_stream() {
        let reading = Limited::new(upstream.into_body(), LEASED_BYTES).collect();
        tokio::spawn(timeout(Duration::from_secs(1), reading));
    }
}

struct Leased {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Exchange {
    pub(super) async fn relay_whole(
        mut self: Box<Self>,
        method: &http::Method,
        mut upstream: UpstreamResponse,
    ) -> Response {
        let (limits, encoding) = (self.gateway.limits, Encoding::of(upstream.headers()));
        let reading = read_whole(
            upstream.body_mut(),
            limits.reply_bytes,
            limits.upstream_silence,
            &mut self.lease,
        );
        let body = match reading.await {
            Ok(body) => encoding.decode(body, limits.reply_bytes).map_err(|why| match why {
                Undecodable::TooLarge => self.too_large(),
                Undecodable::Corrupt => {
                    Failure::new("The server's reply is compressed in a way that was not offered.")
                }
            }),
            Err(Unread::TooLarge(start) | Unread::Overloaded(_, start))
                if encoding == Encoding::Identity
                    && let Some(skim) = self.skim() =>
            {
                return Box::pin(self.relay_unread(method, skim, start, upstream)).await;
            }
            Err(Unread::TooLarge(_)) => Err(self.too_large()),
            Err(Unread::Overloaded(why, _)) => Err(Failure::new(why.to_string())),
            Err(Unread::Silent) => Err(self.silence()),
            Err(Unread::Broken) => Err(Failure::new("The server's reply was cut short.")),
        };
        let response = body.and_then(|body| self.response_in(body));
        match self.record_sightings().await.and(response) {
            Ok(bytes) if bytes.len() < LEASED_BYTES => self.accepts.reply(self.status, bytes),
            Ok(bytes) => self
                .accepts
                .reply(self.status, Bytes::from_owner(Leased { bytes, _lease: self.lease })),
            Err(failure) => self.fail(method, failure),
        }
    }

    fn response_in(&mut self, body: Bytes) -> Result<Bytes, Failure> {
        let body = valid_utf8(body);
        let replies = Reply::read_all(&body);
        // A server that refuses a request unread can't know its id.
        let is_refusal = |reply: &Reply<'_>| {
            !self.status.is_success() && matches!(reply.kind, ReplyKind::Error { .. })
        };
        let Some(reply) =
            replies.iter().find(|reply| self.is_answered_by(reply) || is_refusal(reply))
        else {
            return Err(Failure::new(match self.status.as_u16() {
                404 if self.handles.session.is_some() => {
                    "The server no longer knows this session. Start a new one with `initialize`."
                        .to_owned()
                }
                200..300 => format!(
                    "The server answered HTTP {} with no response to this request.",
                    self.status
                ),
                _ => format!("The server answered HTTP {}.", self.status),
            }));
        };
        Ok(match self.conclude(reply)? {
            Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
            Cow::Owned(text) => text.into(),
        })
    }

    pub(super) fn too_large(&self) -> Failure {
        let limit = byte_size(self.gateway.limits.reply_bytes);
        Failure::new(format!(
            "The server's reply is over the limit of {limit} for one that has to be read."
        ))
    }

    /// For a request whose result holds nothing that the policy filters, and so may go unread.
    pub(super) fn skim(&self) -> Option<Skim> {
        let asked = self
            .asked
            .as_ref()
            .filter(|asked| asked.method.may_take_rounds() || asked.method == Method::Task)?;
        self.status.is_success().then(|| Skim::expecting(&asked.id))
    }

    async fn relay_unread(
        mut self: Box<Self>,
        method: &http::Method,
        mut skim: Skim,
        mut start: Bytes,
        mut upstream: UpstreamResponse,
    ) -> Response {
        let (status, silence) = (self.status, self.gateway.limits.upstream_silence);
        // Its start usually shows what it is, while there is still time for a proper error.
        if start.is_empty()
            && let Ok(Some(Ok(frame))) = timeout(silence, upstream.frame()).await
        {
            start = frame.into_data().unwrap_or_default();
        }
        if start.is_empty() || skim.push(&start).is_err() {
            let failure = self.too_large();
            return self.fail(method, failure);
        }
        let _ = self.lease.hold(0);
        self.body.clear();
        let (gateway, route) = (self.gateway.clone(), self.route.clone());
        let ended = Box::pin(async move { gateway.watcher.ended(&route).await });
        let state = Some((self, upstream.into_body(), ended, skim));
        let rest = stream::unfold(state, move |state| async move {
            let (mut exchange, mut body, mut ended, mut skim) = state?;
            let next = tokio::select! {
                biased;
                () = &mut ended => {
                    exchange.settle(Ending::CANCELLED);
                    return Some((Err("the grant has ended"), None));
                }
                next = timeout(silence, body.frame()) => next,
            };
            match next {
                Ok(Some(Ok(frame))) => {
                    let chunk = frame.into_data().unwrap_or_default();
                    if skim.push(&chunk).is_err() {
                        exchange.settle(Ending::FAILED);
                        return Some((Err("the server's reply is not the call's result"), None));
                    }
                    Some((Ok(chunk), Some((exchange, body, ended, skim))))
                }
                Ok(None) => {
                    exchange.settle(Ending(Outcome::Unknown, Refund::Nothing));
                    None
                }
                Ok(Some(Err(_))) | Err(_) => {
                    exchange.settle(Ending::FAILED);
                    Some((Err("the server's reply was cut short"), None))
                }
            }
        });
        answers::json(status, Body::from_stream(stream::iter([Ok(start)]).chain(rest)))
    }
}

/// Clients decode leniently, so a stray byte must not make a reply unreadable here.
pub(super) fn valid_utf8(bytes: Bytes) -> Bytes {
    match simdutf8::basic::from_utf8(&bytes) {
        Ok(_) => bytes,
        Err(_) => String::from_utf8_lossy(&bytes).into_owned().into(),
    }
}
