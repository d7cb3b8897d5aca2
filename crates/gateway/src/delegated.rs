//! The gateway's side of `wrap --url`. See `toolgate_engine::delegated`.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::stream;
use http::StatusCode;
use serde::Serialize;
use tokio::time::timeout;
use toolgate_engine::Exchange;
use toolgate_engine::delegated::ENDED;
use toolgate_engine::ledger::{Ending, Unavailable};
use toolgate_workload::Lease;

use crate::responses::{self, Response};
use crate::route::RedisLedger;
use crate::watcher::RouteStatus;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);

fn json(value: &impl Serialize) -> Response {
    responses::json(StatusCode::OK, serde_json::to_vec(value).unwrap_or_default())
}

pub(crate) fn permit(exchange: &mut Exchange<RedisLedger>, lease: Lease) -> Response {
    match exchange.lend() {
        Some(permission) => json(&permission),
        None => {
            exchange.settle(Ending::OK);
            list_changes(exchange.ledger(), lease)
        }
    }
}

/// A stream of the methods that announce them.
fn list_changes(RedisLedger { gateway, route }: &RedisLedger, lease: Lease) -> Response {
    let events = stream::unfold(
        Some((gateway.clone(), gateway.watcher.subscribe(route), lease)),
        async |watching| {
            let (gateway, mut notices, lease) = watching?;
            let _ = timeout(KEEP_ALIVE_EVERY, notices.changed()).await;
            let status = notices.borrow_and_update().clone();
            let text = match status {
                RouteStatus::Good => ":\n\n".to_owned(),
                RouteStatus::Doubtful => return None,
                RouteStatus::Ended(_) => return Some((Ok(format!("data: {ENDED}\n\n")), None)),
                RouteStatus::Replaced(route, changes) => {
                    notices = gateway.watcher.subscribe(&route);
                    changes.iter().map(|change| format!("data: {}\n\n", change.method())).collect()
                }
            };
            Some((Ok::<_, Infallible>(text), Some((gateway, notices, lease))))
        },
    );
    responses::events(StatusCode::OK, Body::from_stream(events))
}

pub(crate) async fn take_report(ledger: Result<RedisLedger, Unavailable>, body: Bytes) -> Response {
    let ledger = match ledger {
        Ok(ledger) => ledger,
        Err(why) => return responses::try_later(why),
    };
    let settler = ledger.route.admitter.clone();
    toolgate_engine::delegated::take_report(body, ledger, settler)
        .await
        .map_or_else(responses::rejected, |receipt| json(&receipt))
}

pub(crate) async fn take_marks(ledger: Result<RedisLedger, Unavailable>, body: Bytes) -> Response {
    match ledger {
        Ok(ledger) => toolgate_engine::delegated::take_marks(body, &ledger)
            .await
            .map_or_else(responses::rejected, |()| json(&())),
        Err(why) => responses::try_later(why),
    }
}
