//! What an operator sees of each call: a count, a span and a log line. None has an argument's value,
//! a result or a secret, and each costs nothing while it is turned off.

mod metrics;
mod trace;

use std::time::Instant;

use http::HeaderMap;
use http::request::Parts;
use toolgate_core::ids::{CallId, GrantId};
use toolgate_ledger::Outcome;
use toolgate_mcp::{Message, Method};
use toolgate_policy::Code;

pub use self::metrics::register_metrics;
pub(crate) use self::metrics::turned_away;
use self::trace::CallSpan;
pub use self::trace::trace_with;
use crate::rules::Refused;

/// Reported when it is dropped, if the call was judged.
pub(crate) struct Observation {
    grant: GrantId,
    method: &'static str,
    started: Instant,
    call: Option<CallId>,
    code: Option<Code>,
    pub outcome: Outcome,
    span: Option<Box<CallSpan>>,
}

/// One of a few, whatever a client sends.
fn method_label(message: Option<&Message<'_>>) -> &'static str {
    match message.map(|message| message.method) {
        Some(Method::CallTool) => "tools/call",
        Some(Method::ListTools) => "tools/list",
        Some(Method::ReadResource) => "resources/read",
        Some(Method::GetPrompt) => "prompts/get",
        Some(Method::Initialize) => "initialize",
        Some(Method::Discover) => "server/discover",
        _ => "_OTHER",
    }
}

impl Observation {
    pub fn begin(grant: GrantId, request: &Parts, message: Option<&Message<'_>>) -> Self {
        let span = message.and_then(|message| CallSpan::begin(&request.headers, message));
        Self {
            grant,
            method: method_label(message),
            started: Instant::now(),
            call: None,
            code: None,
            outcome: Outcome::Cancelled,
            span,
        }
    }

    pub fn permitted(&mut self, call: CallId) {
        self.call = Some(call);
    }

    pub fn refused(&mut self, refused: &Refused) {
        (self.call, self.code, self.outcome) =
            (Some(refused.call_id), Some(refused.refusal.code), Outcome::Refused);
    }

    /// Makes this call's span the parent of the server's.
    pub fn propagate(&self, headers: &mut HeaderMap) {
        self.span.iter().for_each(|span| span.propagate(headers));
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let Self { grant, method, started, call: Some(call_id), code, outcome, .. } = *self else {
            return;
        };
        metrics::count(method, code, outcome, started);
        if let Some(span) = self.span.take() {
            span.end(call_id, grant, code, outcome);
        }
        let (code, is_failure, outcome) = (
            code.map(Code::as_str),
            matches!(outcome, Outcome::Error | Outcome::NotSent),
            outcome.as_str(),
        );
        if is_failure {
            tracing::info!(target: "calls", %call_id, %grant, method, outcome, "a call failed");
        } else {
            tracing::debug!(target: "calls", %call_id, %grant, method, code, outcome, "a call ended");
        }
    }
}
