//! Keeping a call waiting for its approval. The wait lives in the response itself, so it ends when
//! the caller leaves, and such a call is never run.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::ready;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::StatusCode;

use tokio::time::{Instant, sleep, sleep_until, timeout};
use toolgate_core::json::Json;

use toolgate_ledger::{OpenApproval, Waiting};
use toolgate_mcp::{Message, headers};
use toolgate_policy::Code;

use crate::answers::{self, Accepts, Response};
use crate::call::{Passage, Visit, refuse};
use crate::cancellation::request_name;
use crate::route::Route;
use crate::rules::Refused;
use crate::service::Gateway;
use crate::standing::Standing;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Bytes = Bytes::from_static(b": waiting for approval\n\n");
const GONE: &str = "It was not sent: its request for approval has expired, or an identical call has used it. Repeat it to ask again.";

/// What ended a wait.
enum Woken {
    /// Something has changed, so the call is judged again.
    Judge,
    Gone,
    /// The time is up, the client has cancelled, or the gateway can't go on waiting.
    GiveUp,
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

fn kept_alive(answering: Pin<Box<impl Future<Output = Response> + Send + 'static>>) -> Response {
    let parts = stream::unfold(Some(answering), |answering| async move {
        let mut answering = answering?;
        Some(match timeout(KEEP_ALIVE_EVERY, &mut answering).await {
            Ok(response) => (as_events(response), None),
            Err(_) => (KEEP_ALIVE.into(), Some(answering)),
        })
    });
    let parts = stream::once(ready(KEEP_ALIVE.into())).chain(parts);
    answers::events(StatusCode::OK, Body::from_stream(parts.flat_map(Body::into_data_stream)))
}

impl Gateway {
    pub(crate) async fn hold(
        &self,
        visit: Visit,
        route: Arc<Route>,
        refused: Box<Refused>,
    ) -> Response {
        let waits =
            refused.refusal.code == Code::ApprovalPending && !self.limits.approval_hold.is_zero();
        let takes_events = Accepts::of(&visit.request.headers) != Accepts::Json;
        let answering = Box::pin(self.clone().see_through(visit, route, refused));
        if waits && takes_events { kept_alive(answering) } else { answering.await }
    }

    async fn wait(
        &self,
        route: &Arc<Route>,
        approval: &OpenApproval,
        name: &str,
        deadline: Instant,
    ) -> Woken {
        let (mut notices, mut has_changed) = (self.watcher.subscribe(route), false);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Woken::GiveUp,
                Ok(()) = notices.changed() => has_changed = true,
                () = sleep(LOOK_EVERY) => {}
            }
            if matches!(*notices.borrow(), Standing::Doubtful) {
                return Woken::GiveUp;
            }
            match self.routes.ledger.look_at_approval(approval, name).await {
                Ok(Waiting::Pending) if !has_changed => {}
                Ok(Waiting::Pending | Waiting::Approved | Waiting::Rejected(_)) => {
                    return Woken::Judge;
                }
                Ok(Waiting::Gone) => return Woken::Gone,
                Ok(Waiting::Cancelled) | Err(_) => return Woken::GiveUp,
            }
        }
    }

    fn advice(&self, route: &Route, approval: &OpenApproval) -> String {
        let place = self.link(route, format_args!("approvals/{}", approval.id));
        format!(
            "It has not been sent. Tell your user that it waits for approval {place} and repeat the same call, with the same arguments, once it is approved."
        )
    }

    async fn see_through(
        self,
        mut visit: Visit,
        mut route: Arc<Route>,
        mut refused: Box<Refused>,
    ) -> Response {
        let (body, deadline) = (visit.body.clone(), Instant::now() + self.limits.approval_hold);
        let message = Message::read(&body, self.limits.message_depth).ok();
        let id = message.as_ref().and_then(|message| message.id);
        let name = request_name(&route, Some(&visit.request), id);
        let addition = loop {
            let Some(approval) = refused.approval.clone() else { break String::new() };
            if refused.refusal.code == Code::ApprovalRejected {
                break match self.routes.ledger.look_at_approval(&approval, &name).await {
                    Ok(Waiting::Rejected(note)) if !note.is_empty() => {
                        format!("Their note: {note}")
                    }
                    _ => String::new(),
                };
            }
            match self.wait(&route, &approval, &name, deadline).await {
                Woken::Judge => {}
                Woken::Gone => break GONE.to_owned(),
                Woken::GiveUp => break self.advice(&route, &approval),
            }
            let current = self.routes.authenticate(visit.grant, visit.credential).await;
            match self.pass(&mut visit, current, Some(&approval)).await {
                Passage::Answered(response) => return response,
                Passage::Unauthorized => {
                    return answers::unauthorized_under(true, id.map(Json::raw));
                }
                Passage::Spent => break GONE.to_owned(),
                Passage::Undecided(current, again) => (route, refused) = (current, again),
            }
        };
        refused.refusal.message =
            format!("{} {addition}", refused.refusal.message).trim_end().to_owned();
        refuse(&refused, &visit.request, message.as_ref())
    }
}
