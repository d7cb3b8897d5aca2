//! Relaying a reply that is one JSON message.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http_body::Body as _;
use http_body_util::BodyExt;
use toolgate_engine::{Failure, Released};
use toolgate_workload::Lease;

use super::Relay;
use crate::responses::{self, Response};
use crate::route::RedisLedger;

/// A reply past this counts against its organization until the client has taken it.
const LEASED_BYTES: u64 = 64 << 10;

struct Leased {
    bytes: Bytes,
    _lease: Arc<Lease>,
}

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Relay {
    pub(super) async fn relay_whole(
        mut self: Box<Self>,
        interrupted: impl Future<Output = Failure>,
    ) -> Response {
        self.upstream.body.may_split = self.exchange.may_go_unread();
        let response = tokio::select! {
            biased;
            response = self.exchange.response(&mut self.upstream) => response,
            failure = interrupted => Err(failure),
        };
        // Its start usually shows what it is, while there is still time for a proper error.
        match response {
            Ok(start) if !self.exchange.is_answered() => self.relay_parts(&start),
            Ok(response) => self.send_whole(&response),
            Err(failure) => self.fail(failure),
        }
    }

    pub(super) fn send_whole(self: Box<Self>, message: &Released) -> Response {
        let mut response = self.accepts.reply(self.upstream.status, message);
        let Some(length) =
            response.body().size_hint().exact().filter(|length| *length >= LEASED_BYTES)
        else {
            return response;
        };
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        let lease = Arc::new(self.upstream.body.lease);
        let leased = move |bytes| Bytes::from_owner(Leased { bytes, _lease: lease.clone() });
        response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&leased))))
    }

    fn relay_parts(self: Box<Self>, start: &Released) -> Response {
        let status = self.upstream.status;
        let RedisLedger { gateway, route } = self.exchange.ledger().clone();
        let ended = Box::pin(async move { gateway.watcher.ended(&route).await });
        let rest = stream::unfold(Some((self, ended)), async |state| {
            let (mut relay, mut ended) =
                state.filter(|(relay, _)| !relay.exchange.is_answered())?;
            let part = tokio::select! {
                biased;
                failure = &mut ended => Err(failure),
                part = relay.exchange.response(&mut relay.upstream) => part,
            };
            Some(match part {
                Ok(part) => (Ok(part.data()), Some((relay, ended))),
                Err(Failure(ending, why)) => {
                    relay.exchange.settle(ending);
                    (Err(why), None)
                }
            })
        });
        responses::json(status, Body::from_stream(stream::iter([Ok(start.data())]).chain(rest)))
    }
}
