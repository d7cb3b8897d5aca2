//! Bringing back what the server says, in the form that the client takes.

mod body;
mod stream;
mod whole;

use std::pin::pin;
use std::sync::Arc;

use http::header::{ALLOW, RETRY_AFTER};
use http::{HeaderMap, Method, StatusCode};
use toolgate_engine::ledger::Ending;
use toolgate_engine::{Exchange, Failure};
use toolgate_mcp::headers;
use toolgate_workload::Lease;

pub(crate) use self::body::{Made, ReplyBody};
use crate::cancellation::{Sender, interrupted};
use crate::responses::{self, Accepts, Response};
use crate::route::RedisLedger;
use crate::upstream::HttpUpstream;

/// It is boxed, as are the rarer steps' futures, since every call would otherwise copy them several times.
struct Relay {
    exchange: Box<Exchange<RedisLedger>>,
    upstream: HttpUpstream,
    accepts: Accepts,
    sender: Sender,
}

pub(crate) async fn forward(
    exchange: Box<Exchange<RedisLedger>>,
    accepts: Accepts,
    lease: Lease,
    trace_headers: Option<Box<HeaderMap>>,
) -> Response {
    let handshake =
        exchange.summary().offers_forms.filter(|_| exchange.ledger().caller().user.is_some());
    let handshake = handshake.and_then(|offers_forms| {
        Some((exchange.ledger().client_name(exchange.request().http()?.1), offers_forms))
    });
    let upstream = HttpUpstream::new(exchange.ledger().clone(), lease, trace_headers);
    let sender = Sender::of(exchange.request());
    let mut relay = Box::new(Relay { exchange, upstream, accepts, sender });
    let mut interrupted = pin!(interrupted(&relay.exchange, sender));
    let sent = tokio::select! {
        biased;
        failure = &mut interrupted => Err(failure),
        sent = relay.exchange.forward(&mut relay.upstream) => sent,
    };
    if let Err(failure) = sent {
        return relay.fail(failure);
    }
    // The account's token was renewed, so it is the new one that an error may quote.
    if !Arc::ptr_eq(&relay.upstream.ledger.route, &relay.exchange.ledger().route) {
        relay.exchange.retarget(relay.upstream.ledger.clone());
    }
    let passed = relay.passed_headers();
    if let Some((client, offers_forms)) =
        handshake.filter(|_| !passed.contains_key(headers::SESSION_ID))
    {
        Box::pin(relay.exchange.ledger().remember_forms(&client, offers_forms)).await;
    }
    let mut response = relay.respond(interrupted).await;
    response.headers_mut().extend(passed);
    response
}

impl Relay {
    fn client_used(&self, method: Method) -> bool {
        self.exchange.request().http().is_some_and(|(own, _)| own == method)
    }

    /// Any other header of the server's stays behind.
    fn passed_headers(&self) -> HeaderMap {
        let from = &self.upstream.headers;
        let plain = [headers::PROTOCOL_VERSION, RETRY_AFTER, ALLOW]
            .into_iter()
            .filter_map(|name| Some((name.clone(), from.get(name)?.clone())));
        let session =
            from.get(headers::SESSION_ID).and_then(|id| self.exchange.seal_session(id, from));
        plain.chain(session.map(|id| (headers::SESSION_ID, id))).collect()
    }

    async fn respond(mut self: Box<Self>, interrupted: impl Future<Output = Failure>) -> Response {
        // Kept, they would hold on to the connection's buffer.
        let is_stream = headers::has_media_type(
            &std::mem::take(&mut self.upstream.headers),
            &headers::EVENT_STREAM,
        );
        let is_request = self.exchange.asked().is_some();
        let expects_reply = is_request || self.client_used(Method::GET);
        match self.upstream.status {
            StatusCode::UNAUTHORIZED if self.upstream.ledger.route.connection.is_some() => {
                let advice = self.upstream.ledger.connect_advice("was refused, and could not be renewed just now");
                self.fail(Failure::new(advice))
            }
            // Relayed, it would have the client sign in again for nothing.
            StatusCode::UNAUTHORIZED | StatusCode::PROXY_AUTHENTICATION_REQUIRED => self.fail(Failure::new(
                "The server refused the credential that Toolgate holds for it. Your token is fine: an administrator has to update the server's credential.",
            )),
            status if status.is_success() && !expects_reply => {
                self.exchange.settle(Ending::OK);
                self.upstream.body.discard();
                responses::empty(if self.client_used(Method::POST) { StatusCode::ACCEPTED } else { status })
            }
            status if is_stream && expects_reply && (status.is_success() || is_request) => Box::pin(self.relay_stream()).await,
            _ => self.relay_whole(interrupted).await,
        }
    }

    /// A client acts on the server's 4xx: it starts a new session, or tries the other era. Anything
    /// else goes to a request as 200, since clients show a JSON-RPC error's words and not a 502's.
    fn fail(&mut self, failure: Failure) -> Response {
        let status = match self.upstream.status.as_u16() {
            _ if self.exchange.ledger().route.context.member().is_some() => StatusCode::OK,
            400 | 402..=406 | 408..=499 => self.upstream.status,
            _ if self.exchange.asked().is_some() && self.client_used(Method::POST) => {
                StatusCode::OK
            }
            _ => StatusCode::BAD_GATEWAY,
        };
        self.accepts.reply(status, &self.exchange.fail(failure))
    }
}
