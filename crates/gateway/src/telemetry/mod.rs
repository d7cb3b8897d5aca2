//! What an operator sees of each call: a count, a span and a log line. None has an argument's value,
//! a result or a secret, and each costs nothing while it is turned off.

mod metrics;
mod trace;

use std::time::Instant;

use http::HeaderMap;
use toolgate_core::ids::{CallId, GrantId};
use toolgate_engine::ledger::Outcome;
use toolgate_engine::{Exchange, Ledger, Refused, Summary};
use toolgate_mcp::Method;
use toolgate_policy::Code;

pub use self::metrics::register_metrics;
pub(crate) use self::metrics::turned_away;
pub use self::trace::trace_with;
use self::trace::{CallSpan, SpanStart};

/// A request that has yet to be judged.
pub(crate) struct Arrival {
    grant: GrantId,
    started: Instant,
    span: Option<Box<SpanStart>>,
}

/// Reported when it is dropped.
struct Observation {
    grant: GrantId,
    method: &'static str,
    started: Instant,
    call_id: CallId,
    code: Option<Code>,
    outcome: Outcome,
    span: Option<Box<CallSpan>>,
}

/// One of a few, whatever a client sends.
fn method_label(method: Option<Method>) -> &'static str {
    match method {
        Some(Method::CallTool) => "tools/call",
        Some(Method::ListTools) => "tools/list",
        Some(Method::ReadResource) => "resources/read",
        Some(Method::GetPrompt) => "prompts/get",
        Some(Method::Initialize) => "initialize",
        Some(Method::Discover) => "server/discover",
        _ => "_OTHER",
    }
}

impl Arrival {
    pub fn new(grant: GrantId, headers: &HeaderMap) -> Self {
        Self { grant, started: Instant::now(), span: SpanStart::new(headers) }
    }

    fn observe(
        &self,
        summary: &Summary,
        call_id: CallId,
        code: Option<Code>,
        outcome: Outcome,
    ) -> Observation {
        let span = self.span.as_ref().and_then(|start| CallSpan::begin(start, summary));
        Observation {
            grant: self.grant,
            method: method_label(summary.method),
            started: self.started,
            call_id,
            code,
            outcome,
            span,
        }
    }

    pub fn refused(&self, refused: &Refused) {
        self.observe(
            &refused.summary,
            refused.call_id,
            Some(refused.refusal.code),
            Outcome::Refused,
        );
    }

    /// Gives the headers that make this call's span the parent of the server's.
    pub fn permitted(&self, exchange: &mut Exchange<impl Ledger>) -> Option<Box<HeaderMap>> {
        let mut observation = self.observe(
            exchange.summary(),
            exchange.permit()?.ticket().id,
            None,
            Outcome::Cancelled,
        );
        let headers = observation.span.as_ref().map(|span| Box::new(span.headers()));
        exchange.on_settled(move |outcome| observation.end(outcome));
        headers
    }
}

impl Observation {
    fn end(&mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        let Self { grant, method, started, call_id, code, outcome, .. } = *self;
        metrics::count(method, code, outcome, started);
        if let Some(span) = self.span.take() {
            span.end(call_id, grant, code, outcome);
        }
        let is_failure = matches!(outcome, Outcome::Error | Outcome::NotSent);
        let code = code.map(Code::as_str);
        let outcome = outcome.as_str();
        if is_failure {
            tracing::info!(target: "calls", %call_id, %grant, method, outcome, "a call failed");
        } else {
            tracing::debug!(target: "calls", %call_id, %grant, method, code, outcome, "a call ended");
        }
    }
}
