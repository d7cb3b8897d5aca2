//! A legacy client cancels with a message, which may land on any replica, and may leave its connection open.
//!
//! Without a session the server can't tell whose request an id names, so that message is never
//! forwarded. The replica that has the caller's own request closes its connection instead.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::header::USER_AGENT;
use tokio::time::sleep;
use toolgate_core::json::{Document, Json, Rules};
use toolgate_core::token::fingerprint;
use toolgate_engine::{Exchange, Failure, Request};
use toolgate_mcp::headers;

use crate::route::RedisLedger;

/// Most calls end before the first look.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Tells apart clients that share a token and have no session, by address and user agent. They all count ids from 0 or 1.
#[derive(Clone, Copy)]
pub(crate) struct Sender(u64);

impl Sender {
    pub fn of(request: &Request) -> Self {
        let sessionless = request.http().filter(|(_, all)| !all.contains_key(headers::SESSION_ID));
        let marks = sessionless.map(|(_, all)| (request.address(), all.get(USER_AGENT)));
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(marks))
    }

    fn own(self, request_name: &str) -> String {
        format!("{request_name}{:x}", self.0)
    }
}

fn name_in_session(ledger: &RedisLedger, session: &str, id: &str) -> String {
    let mut name =
        format!("{} {:?} {session} ", ledger.caller().grant, ledger.route.credential.pass);
    Document::parse(id.as_bytes(), Rules::ENVELOPE)
        .map_or(Json::NULL, |id| id.root())
        .write_canonical(&mut name);
    fingerprint(name.as_bytes())
}

/// Names a request alike on every replica. `id` is JSON text.
pub(crate) fn request_name(ledger: &RedisLedger, request: &Request, id: &str) -> String {
    let session = request.http().and_then(|(_, all)| all.get(headers::SESSION_ID)?.to_str().ok());
    name_in_session(ledger, session.unwrap_or_default(), id)
}

/// A call that is held ends whoever sent this, since its caller's address may have changed and it
/// must not run. One that is running ends only for its own sender, since its result would be lost.
pub(crate) async fn announce(ledger: &RedisLedger, cancellation: &Request, id: &str) {
    let held = request_name(ledger, cancellation, id);
    for name in [Sender::of(cancellation).own(&held), held] {
        // A hold that can't reach the ledger ends too.
        let _ = ledger.gateway.routes.ledger.cancel_waiting(ledger.caller().grant, &name).await;
    }
}

/// Whether a cancellation reaches the server in the caller's own session with it.
pub(crate) fn tells_server(exchange: &Exchange<RedisLedger>) -> bool {
    exchange.session().is_some() && exchange.ledger().route.context.relays_for(false)
}

/// Returns once the caller has cancelled the request. `None` where the server is told of that
/// through its session, or where a modern client would just disconnect.
pub(crate) fn cancelled(
    exchange: &Exchange<RedisLedger>,
    sender: Sender,
) -> Option<impl Future<Output = ()> + use<>> {
    let (id, _) =
        exchange.asked().filter(|_| !tells_server(exchange) && !exchange.summary().is_modern)?;
    let session = exchange.session().cloned();
    let id = id.to_owned();
    let admitted_at_ms = exchange.permit()?.ticket().at_ms;
    let ledger = exchange.ledger().clone();
    Some(async move {
        let session = session.as_ref().and_then(|id| id.to_str().ok()).unwrap_or_default();
        let name = sender.own(&name_in_session(&ledger, session, &id));
        let look =
            || Box::pin(ledger.gateway.routes.ledger.cancelled_at_ms(ledger.caller().grant, &name));
        loop {
            // An earlier one was for another request, since a client that restarts uses its ids again.
            if look().await.is_ok_and(|at_ms| at_ms >= admitted_at_ms) {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
    })
}

/// Leaves the ledger alone while a call may still be a quick one.
pub(crate) async fn after_a_while<T>(looking: impl Future<Output = T>) -> T {
    sleep(LOOK_EVERY).await;
    Box::pin(looking).await
}

/// Returns once the server's reply is no longer to be waited for: the caller has cancelled, or has lost access.
pub(crate) fn interrupted(
    exchange: &Exchange<RedisLedger>,
    sender: Sender,
) -> impl Future<Output = Failure> + use<> {
    let cancelled = cancelled(exchange, sender);
    let RedisLedger { gateway, route } = exchange.ledger().clone();
    after_a_while(async move {
        tokio::select! {
            Some(()) = OptionFuture::from(cancelled) => Failure::cancelled(),
            failure = gateway.watcher.ended(&route) => failure,
        }
    })
}
