//! Keeping a caller's connection open while its call waits for approval.

use std::pin::Pin;
use std::sync::Mutex;

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::ready;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use toolgate_core::ids::ApprovalId;
use toolgate_engine::ledger::OpenApproval;
use toolgate_engine::{Approvers, Judged, Pending, Released, Woken};
use toolgate_ledger::Waiting;
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::{headers, sse};

use crate::call::OpenRequest;
use crate::cancellation::request_name;
use crate::responses::{self, Accepts, Response};
use crate::route::RedisLedger;
use crate::watcher::RouteStatus;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Bytes = Bytes::from_static(b": waiting for approval\n\n");

/// Those who decide, in the dashboard or in a form at the client. Either is heard through Redis,
/// since an answer may land on any replica.
struct Deciders {
    until: Instant,
    to_client: mpsc::UnboundedSender<Released>,
    /// The request that the client has a form for, the form's withdrawal, and when it lapses.
    asked: Mutex<Option<(ApprovalId, Released, Instant)>>,
}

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

/// A stream that has begun has no status to give. So a server's refusal needs the request's id, or the client would wait for ever.
async fn under_id(id: &str, response: Response, max_bytes: usize) -> Response {
    if response.status().is_success() {
        return response;
    }
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), max_bytes).await.unwrap_or_default();
    let mut replies = Reply::read_all(&body).into_iter().peekable();
    if replies.peek().is_some_and(|reply| reply.id.is_some() && reply.answers(id)) {
        return responses::json(status, body.clone());
    }
    let message = match replies.find(|reply| matches!(reply.kind, ReplyKind::Error { .. })) {
        Some(Reply { payload_json: error, .. }) => {
            format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{}}}"#, error.raw())
        }
        None => Fault::new(INTERNAL_ERROR, format!("The server answered HTTP {status}."))
            .reply(id, None),
    };
    responses::json(status, message)
}

fn as_event(message: Released) -> Body {
    let mut out = Vec::new();
    message.write_event(&mut sse::Writer::default(), &mut out);
    out.into()
}

fn kept_alive(
    answering: Pin<Box<impl Future<Output = Response> + Send + 'static>>,
    messages: mpsc::UnboundedReceiver<Released>,
) -> Response {
    let parts = stream::unfold(Some((answering, messages)), |state| async move {
        let (mut answering, mut messages) = state?;
        Some(tokio::select! {
            biased;
            Some(message) = messages.recv() => (vec![as_event(message)], Some((answering, messages))),
            response = &mut answering => {
                let unsent = std::iter::from_fn(|| messages.try_recv().ok()).map(as_event);
                (unsent.chain([as_events(response)]).collect(), None)
            }
            () = sleep(KEEP_ALIVE_EVERY) => (vec![KEEP_ALIVE.into()], Some((answering, messages))),
        })
    });
    let parts = parts.flat_map(stream::iter);
    let parts = stream::once(ready(KEEP_ALIVE.into())).chain(parts);
    responses::events(StatusCode::OK, Body::from_stream(parts.flat_map(Body::into_data_stream)))
}

impl Deciders {
    fn take_form(&self) -> Option<(ApprovalId, Released, Instant)> {
        self.asked.lock().ok()?.take()
    }

    fn withdraw_form(&self) {
        if let Some((_, withdrawal, _)) = self.take_form() {
            let _ = self.to_client.send(withdrawal);
        }
    }

    /// Shows a legacy client the form, once. Gives when the wait ends, which a person at a form has longer for.
    fn ask(&self, pending: &Pending<RedisLedger>, approval: &OpenApproval) -> Instant {
        let Ok(mut asked) = self.asked.lock() else { return self.until };
        if let Some((_, withdrawal, _)) = asked.take_if(|(id, ..)| *id != approval.id) {
            let _ = self.to_client.send(withdrawal);
        }
        if let Some(form) =
            pending.form.as_ref().filter(|_| asked.is_none() && !pending.refused.summary.is_modern)
        {
            let question = pending.question();
            let _ = self.to_client.send(question.request);
            *asked = Some((
                approval.id,
                question.withdrawal,
                Instant::now() + Duration::from_secs(form.timeout_seconds.into()),
            ));
        }
        asked.as_ref().map_or(self.until, |(.., lapses)| *lapses)
    }
}

impl Approvers<RedisLedger> for Deciders {
    async fn wait(&self, pending: &Pending<RedisLedger>, approval: &OpenApproval) -> Woken {
        let RedisLedger { gateway, route } = &pending.ledger;
        let name = request_name(
            &pending.ledger,
            &pending.request,
            pending.refused.summary.id.as_deref().unwrap_or("null"),
        );
        let mut notices = gateway.watcher.subscribe(route);
        let mut has_changed = false;
        let until = self.ask(pending, approval);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(until) => break,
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
                Ok(Waiting::Answered) => {
                    self.take_form();
                    return Woken::Changed;
                }
                Ok(Waiting::Dismissed) => {
                    self.take_form();
                    break;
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
    let max_bytes = pending.ledger.gateway.limits.reply_bytes;
    let takes_events = open.accepts != Accepts::Json;
    open.arrival.refused(&pending.refused);
    if let Some(question) = pending.input_required() {
        return open.accepts.reply(StatusCode::OK, &question);
    }
    let shows_form = pending.form.is_some() && !pending.refused.summary.is_modern;
    let id = pending.refused.summary.id.clone().unwrap_or_else(|| "null".to_owned());
    let (to_client, messages) = mpsc::unbounded_channel();
    let answering = Box::pin(async move {
        let counted = pending.refused.call_id;
        let deciders =
            Deciders { until: Instant::now() + patience, to_client, asked: Mutex::default() };
        let decided = pending.wait(&deciders).await;
        deciders.withdraw_form();
        match decided {
            Judged::Refused(refused) if refused.call_id == counted => {
                open.accepts.refusal(&refused)
            }
            decided => open.respond(decided).await,
        }
    });
    if takes_events && (shows_form || !patience.is_zero()) {
        kept_alive(
            Box::pin(async move { under_id(&id, answering.await, max_bytes).await }),
            messages,
        )
    } else {
        answering.await
    }
}
