//! A call that runs on its caller's machine: `wrap --url`. The gateway takes steps 2 to 4 and lends
//! out the permit. The wrap forwards and relays, and reports how the call ended, but never a result.

mod plan;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use toolgate_core::json::{Edits, quote};
use toolgate_core::text::{printable, same_ignoring_case};
use toolgate_core::{clock, effort};
use toolgate_inspect::Find;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::{Message, Method};

pub use self::plan::{Inspected, InspectionPlan, take_marks};
use crate::context::Context;
use crate::exchange::Exchange;
use crate::frame::{Frame, Released};
pub use crate::inspection::Withheld;
use crate::inspection::lists_definitions;
use crate::ledger::NAME_LOGGED;
use crate::ledger::{Ending, Ledger, Outcome, Permit, Settle, SingleUse, Ticket};
use crate::refusal::Rejection;
use crate::request::{Request, Summary, Transport};
use crate::sealing::{Purpose, RoundState};
use crate::state::{State, restore_request_state};
use crate::{WORK_TIME, arguments, confirmation};

pub const STEP: HeaderName = HeaderName::from_static("toolgate-step");
/// With POST, asks for a permit. With GET, opens a stream of the lists that have changed.
pub const ADMIT: HeaderValue = HeaderValue::from_static("admit");
pub const SETTLE: HeaderValue = HeaderValue::from_static("settle");
/// Sets the marks that a find in a result leads to.
pub const MARK: HeaderValue = HeaderValue::from_static("mark");
/// Sent by a wrap that follows the plan in its permission. Its value is `forms` if the client shows them.
pub const OFFERS: HeaderName = HeaderName::from_static("toolgate-offers");
pub const FORMS: HeaderValue = HeaderValue::from_static("forms");
pub const NO_FORMS: HeaderValue = HeaderValue::from_static("plans");

#[derive(Default, Serialize, Deserialize)]
pub struct Permission {
    pub permit: String,
    /// What the methods start with of notifications that the client must not get.
    pub withheld: Vec<String>,
    /// What the server is to get in place of the call's own, as JSON text.
    #[serde(default)]
    arguments: Option<String>,
    #[serde(default)]
    pub for_response: InspectionPlan,
    /// For the server's own requests and notifications, which may be of any call.
    #[serde(default)]
    pub for_others: InspectionPlan,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    permit: String,
    pub ending: Ending,
    #[serde(default)]
    pub finds: Vec<Find>,
    /// Only a list of tools or prompts, or a handshake's answer, to be filtered.
    reply: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The reply that was reported, as the client may see it.
    reply: Option<String>,
    /// For the request's next round.
    pub request_state: Option<String>,
}

/// On the stream of changes: the grant is revoked or paused, so nothing more is to be relayed.
pub const ENDED: &str = "ended";

#[derive(Serialize, Deserialize)]
struct Loan {
    permit: Ticket,
    method: Method,
    request: String,
    round: Option<Box<RoundState>>,
}

/// What the gateway said of a request.
pub enum Ruling {
    Permitted(Box<Permission>),
    Refused(Released),
}

impl<L: Ledger> Exchange<L> {
    /// `None` for a request with no message.
    pub fn lend(&mut self) -> Option<Permission> {
        let is_inspected =
            self.plan.summary.method.is_some_and(|method| !lists_definitions(method));
        let screens = if is_inspected { self.plan.screens() } else { Vec::new() };
        let loan = Loan {
            method: self.plan.summary.method?,
            request: self.plan.state.digest.take()?,
            round: self.plan.state.round.take(),
            permit: self.permit.take()?.lend(),
        };
        self.settle(Ending::UNKNOWN);
        let context = &self.plan.context;
        let withheld = context.withheld_methods().map(str::to_owned).collect();
        let label = self.plan.summary.tool().unwrap_or(&self.plan.summary.method_name);
        Some(Permission {
            permit: context.sealer().seal_json(Purpose::Permit, &loan),
            withheld,
            for_response: InspectionPlan::new(screens, loan.permit.id, label, context),
            for_others: InspectionPlan::new(
                context.result_screens(None),
                loan.permit.id,
                label,
                context,
            ),
            arguments: self.plan.state.arguments.take(),
        })
    }
}

/// With the id of the reply in it, as JSON text.
fn open_report(body: &Bytes, context: &Arc<Context>) -> Option<(Loan, Report, Option<String>)> {
    effort::spend(body.len() * 4).then_some(())?;
    let report: Report = serde_json::from_slice(body).ok()?;
    let loan: Loan = context.sealer().open_json(Purpose::Permit, &report.permit)?;
    let id = report
        .reply
        .as_ref()
        .and_then(|text| Some(Reply::read_all(text.as_bytes()).pop()?.id?.raw().to_owned()));
    (loan.permit.at_ms > (clock::now() - SingleUse::LIFETIME).timestamp_millis())
        .then_some((loan, report, id))
}

/// Step 7 at the gateway, and step 6 for what the report has to be filtered.
pub async fn take_report<L: Ledger>(
    body: Bytes,
    ledger: L,
    settler: Arc<dyn Settle>,
) -> Result<Receipt, Rejection> {
    let unusable = |why: &dyn std::fmt::Display| {
        Rejection::new(StatusCode::UNPROCESSABLE_ENTITY, why.to_string())
    };
    let context = ledger.context();
    let opened = context
        .tenant
        .run(WORK_TIME, (&body, context), open_report)
        .await
        .map_err(|why| unusable(&why))?;
    let (loan, report, id) = opened.ok_or_else(|| {
        Rejection::new(
            StatusCode::BAD_REQUEST,
            "The report has no permit of this caller's from the last hour.",
        )
    })?;
    let mut permit = Permit::bring_back(loan.permit, settler);
    let shown = |text: &str| printable(text, NAME_LOGGED).into_owned();
    permit.note_finds(
        report
            .finds
            .iter()
            .take(100)
            .map(|find| Find { kind: shown(&find.kind), rule: shown(&find.rule), ..*find })
            .collect(),
    );
    let next = (report.ending.0 == Outcome::InputRequired).then(|| {
        RoundState::after(&permit.continuation(), loan.round.as_deref(), loan.request, None)
    });
    let request_state = next.map(|state| context.sealer().seal_json(Purpose::Round, &state));
    permit.settle(report.ending);
    let Some(reply) = report.reply else { return Ok(Receipt { reply: None, request_state }) };

    // This replica's copy may be older than the one that admitted the request.
    let current =
        ledger.reload().await.map_err(|_| unusable(&"The grant can't be read just now."))?;
    let summary = Summary { id, method: Some(loan.method), ..Summary::default() };
    let mut exchange = Exchange::new(
        current,
        None,
        Request::new(Transport::Delegated { follows_plans: true }, None),
        summary,
        State::default(),
    );
    let released =
        exchange.relay(Frame::message(reply)).await.map_err(|failure| unusable(&failure.1))?;
    let response = released
        .iter()
        .find(|each| each.is_response())
        .ok_or_else(|| unusable(&"The server's reply is not JSON-RPC."))?;
    Ok(Receipt {
        reply: Some(String::from_utf8_lossy(&response.data()).into_owned()),
        request_state,
    })
}

impl Ruling {
    /// `None` if the body is no ruling on the request with this id, given as JSON text.
    pub fn read(status: StatusCode, body: &[u8], id: &str) -> Option<Self> {
        if let (StatusCode::OK, Ok(permission)) = (status, serde_json::from_slice(body)) {
            return Some(Self::Permitted(permission));
        }
        let reply = Reply::read_all(body)
            .pop()
            .filter(|reply| reply.answers(id) && !status.is_server_error())?;
        if reply.id.is_some() {
            return Some(Self::Refused(Released::own(reply.text.to_owned())));
        }
        let code = reply
            .payload
            .get("code")
            .and_then(|code| code.raw().parse().ok())
            .unwrap_or(INTERNAL_ERROR);
        Some(Self::Refused(Released::fault(
            &Fault::new(code, reply.payload.string("message").unwrap_or_default()),
            Some(id),
        )))
    }
}

impl Permission {
    /// A request or notification from the server, unless the client must not get it.
    pub fn release(&self, method: &str, message: String) -> Option<Released> {
        (!self.withheld.iter().any(|start| method.starts_with(start)))
            .then(|| Released::own(message))
    }

    /// The request as its server is to get it. `own_state` is the server's `requestState`, as JSON text.
    pub fn for_server(&self, request: &Message<'_>, own_state: Option<&str>) -> Option<String> {
        let mut edits = Edits::new(request.text);
        restore_request_state(request, own_state, &mut edits);
        let text = confirmation::without_answer(request)
            .or(edits.apply())
            .unwrap_or_else(|| request.text.to_owned());
        match &self.arguments {
            Some(changed) => arguments::replace(&text, changed),
            None => Some(text),
        }
    }
}

impl Report {
    pub fn new(permit: String, method: Method, ending: Ending, reply: Option<&Reply<'_>>) -> Self {
        let is_filtered = matches!(
            method,
            Method::ListTools | Method::ListPrompts | Method::Initialize | Method::Discover
        );
        Self {
            permit,
            finds: Vec::new(),
            ending,
            reply: reply.filter(|_| is_filtered).map(|reply| reply.text.to_owned()),
        }
    }

    /// Whether the reply has to wait for the receipt.
    pub fn changes_reply(&self) -> bool {
        self.reply.is_some() || self.ending.0 == Outcome::InputRequired
    }
}

impl Receipt {
    /// For a handshake while the gateway is away, when nothing can check instructions against their pin.
    pub fn without_instructions(reply: &Reply<'_>) -> Self {
        let mut edits = Edits::new(reply.text);
        for member in reply
            .payload
            .members()
            .iter()
            .filter(|member| same_ignoring_case(&member.key, "instructions"))
        {
            edits.replace(member.value, quote(""));
        }
        Self { reply: edits.apply(), request_state: None }
    }

    pub fn release(self, reply: &Reply<'_>) -> Released {
        let text = self.reply.unwrap_or_else(|| reply.text.to_owned());
        let with_state = self.request_state.and_then(|state| {
            let filtered = Reply::read_all(text.as_bytes()).pop()?;
            let mut edits = Edits::new(filtered.text);
            edits.set(&filtered.payload, "requestState", quote(&state));
            edits.apply()
        });
        Released::own(with_state.unwrap_or(text))
    }
}
