//! A legacy client cancels with a message, which may land on any replica, and may leave its connection open.
//!
//! Without a session the server can't tell whose request an id names, so that message is never
//! forwarded. The replica that has the caller's own request closes its connection instead.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tokio::time::sleep;
use toolgate_core::json::{Document, Json, Rules};
use toolgate_core::token::fingerprint;
use toolgate_mcp::{Message, headers};

use crate::route::Route;
use crate::service::Gateway;

/// Most calls end before the first look.
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Names a request alike on every replica.
pub(crate) fn request_name(route: &Route, request: Option<&Parts>, id: Option<Json<'_>>) -> String {
    let session =
        request.and_then(|request| request.headers.get(headers::SESSION_ID)?.to_str().ok());
    let mut name = format!(
        "{} {:?} {} ",
        route.rules.identity.grant,
        route.credential.pass,
        session.unwrap_or_default()
    );
    id.unwrap_or(Json::NULL).write_canonical(&mut name);
    fingerprint(name.as_bytes())
}

/// A request with no session, while it is open.
pub(crate) struct Cancellable {
    pub gateway: Gateway,
    pub route: Arc<Route>,
    /// As JSON text.
    pub id: String,
    pub admitted_at_ms: i64,
}

impl Cancellable {
    /// Returns once its caller has cancelled it.
    pub async fn cancelled(self) {
        sleep(LOOK_EVERY).await;
        Box::pin(self.keep_looking()).await
    }

    async fn keep_looking(self) {
        let id = Document::parse(self.id.as_bytes(), Rules::ENVELOPE).ok().map(|id| id.root());
        let name = request_name(&self.route, None, id);
        let ledger = &self.gateway.routes.ledger;
        // An earlier one was for another request, since a client that restarts uses its ids again.
        while !ledger
            .cancelled_at_ms(self.route.rules.identity.grant, &name)
            .await
            .is_ok_and(|at_ms| at_ms >= self.admitted_at_ms)
        {
            sleep(LOOK_EVERY).await;
        }
    }
}

impl Gateway {
    pub(crate) async fn note_cancellation(
        &self,
        route: &Route,
        request: &Parts,
        cancellation: &Message<'_>,
    ) {
        let name = request_name(route, Some(request), cancellation.params.get("requestId"));
        // A hold that can't reach the ledger ends too.
        let _ = self.routes.ledger.cancel_waiting(route.rules.identity.grant, &name).await;
    }
}
