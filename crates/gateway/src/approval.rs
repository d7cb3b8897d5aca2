//! Keeping a caller's connection open while its call waits for approval.

use std::pin::Pin;

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::ready;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use toolgate_engine::ledger::OpenApproval;
use toolgate_engine::{Approvers, Judged, Pending, Woken};
use toolgate_ledger::Waiting;
use toolgate_mcp::headers;

use crate::call::OpenRequest;
use crate::cancellation::request_name;
use crate::responses::{self, Accepts, Response};
use crate::route::RedisLedger;
use crate::watcher::RouteStatus;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Bytes = Bytes::from_static(b": waiting for approval\n\n");

/// Those who decide in the dashboard, heard through Redis until a deadline.
struct Dashboard(Instant);

/// The response's body as events, whatever it was.
fn as_events(response: Response) -> Body {
    if headers::has_media_type(response.headers(), &headers::EVENT_STREAM) {
        return response.into_body();
    }
    // Line breaks in JSON are only ever spacing.
    let on_one_line = |chunk: Bytes| {
        Bytes::from_iter(
            chunk.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }),
        )
    };
    let edge = |text: &'static str| stream::once(ready(Ok(Bytes::from(text))));
    Body::from_stream(
        edge("data: ")
            .chain(response.into_body().into_data_stream().map_ok(on_one_line))
            .chain(edge("\n\n")),
    )
}

fn kept_alive(answering: Pin<Box<impl Future<Output = Response> + Send + 'static>>) -> Response {
    let parts = stream::unfold(Some(answering), |answering| async move {
        let mut answering = answering?;
        Some(match timeout(KEEP_ALIVE_EVERY, &mut answering).await {
            Ok(response) => (as_events(response), None),
            Err(_) => (KEEP_ALIVE.into(), Some(answering)),
        })
    });
    let parts = stream::once(ready(KEEP_ALIVE.into())).chain(parts);
    responses::events(StatusCode::OK, Body::from_stream(parts.flat_map(Body::into_data_stream)))
}

impl Approvers<RedisLedger> for Dashboard {
    async fn wait(&self, pending: &Pending<RedisLedger>, approval: &OpenApproval) -> Woken {
        let RedisLedger { gateway, route } = &pending.ledger;
        let name = request_name(
            &pending.ledger,
            &pending.request,
            pending.refused.summary.id.as_deref().unwrap_or("null"),
        );
        let mut notices = gateway.watcher.subscribe(route);
        let mut has_changed = false;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(self.0) => break,
                Ok(()) = notices.changed() => has_changed = true,
                () = sleep(LOOK_EVERY) => {}
            }
            if matches!(*notices.borrow(), RouteStatus::Doubtful) {
                break;
            }
            match gateway.routes.ledger.look_at_approval(approval, &name).await {
                Ok(Waiting::Pending) if !has_changed => {}
                Ok(Waiting::Pending | Waiting::Approved | Waiting::Rejected(_)) => {
                    return Woken::Changed;
                }
                Ok(Waiting::Gone) => return Woken::Gone,
                Ok(Waiting::Cancelled) | Err(_) => break,
            }
        }
        Woken::Undecided(gateway.routes.advice.approve(pending.ledger.caller(), approval))
    }
}

pub(crate) async fn hold(pending: Box<Pending<RedisLedger>>, open: OpenRequest) -> Response {
    let patience = pending.ledger.gateway.limits.approval_hold;
    let takes_events = open.accepts != Accepts::Json;
    open.arrival.refused(&pending.refused);
    let answering = Box::pin(async move {
        let counted = pending.refused.call_id;
        match pending.wait(&Dashboard(Instant::now() + patience)).await {
            Judged::Refused(refused) if refused.call_id == counted => {
                open.accepts.refusal(&refused)
            }
            decided => open.respond(decided).await,
        }
    });
    if takes_events && !patience.is_zero() { kept_alive(answering) } else { answering.await }
}
