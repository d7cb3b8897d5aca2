//! Asking the person at the client to approve a call, with a form elicitation.

use serde_json::{Value, json};
use toolgate_core::json::{Edits, Json, Kind, quote, with_members};
use toolgate_core::text::printable;
use toolgate_mcp::{Message, Method, meta, rpc};

use crate::approval::Pending;
use crate::frame::Released;
use crate::ledger::{NAME_LOGGED, OpenApproval};
use crate::request::message_in;

/// Starts the id of such a question, and the `requestState` of a call that waits for its answer.
const PREFIX: &str = "toolgate-approval:";
const INPUT_KEY: &str = "toolgate/approval";
/// A form with no field at all is one that a client may accept by itself.
const FIELD: &str = "approve";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Approved,
    Rejected,
    /// The form was closed, or the client could not show it.
    Dismissed,
}

/// A modern call, repeated with the person's answer.
pub struct Retry {
    pub approval: OpenApproval,
    pub answer: Answer,
    /// The call as it first came.
    pub call: String,
}

impl Answer {
    /// Reads an elicitation's result.
    pub fn of(result: Json<'_>) -> Self {
        let field = result.get("content").and_then(|content| content.get(FIELD));
        match result.get("action").and_then(Json::as_str).as_deref() {
            Some("accept") if field.is_none_or(|field| field.as_bool() == Some(true)) => {
                Self::Approved
            }
            Some("accept" | "decline") => Self::Rejected,
            _ => Self::Dismissed,
        }
    }
}

/// Whether the client shows forms, if this message says: an `initialize` does, and so does each modern request.
pub fn offers_forms(message: &Message<'_>) -> Option<bool> {
    let capabilities = match message.method {
        _ if message.is_modern() => message.meta.get(meta::CLIENT_CAPABILITIES),
        Method::Initialize => message.params.get("capabilities"),
        _ => return None,
    };
    let elicitation = capabilities
        .and_then(|all| all.get("elicitation"))
        .filter(|modes| modes.kind() == Kind::Object);
    // Naming no mode means forms.
    Some(elicitation.is_some_and(|modes| modes.get("form").is_some() || modes.get("url").is_none()))
}

/// Whether a client's answer is to such a question, and so not for the server.
pub fn is_question_id(id: Json<'_>) -> bool {
    id.as_str().is_some_and(|id| id.starts_with(PREFIX))
}

impl Retry {
    pub fn of(call: &Message<'_>) -> Option<Self> {
        let approval =
            serde_json::from_str(call.request_state()?.as_str()?.strip_prefix(PREFIX)?).ok()?;
        let result = call.params.get("inputResponses").and_then(|all| all.get(INPUT_KEY));
        let mut edits = Edits::new(call.text);
        edits.replace(
            call.params_json,
            with_members(call.params_json, &[("requestState", None), ("inputResponses", None)]),
        );
        Some(Self {
            approval,
            answer: result.map_or(Answer::Dismissed, Answer::of),
            call: edits.apply()?,
        })
    }
}

impl<L> Pending<L> {
    fn form(&self) -> Value {
        let mut arguments = String::new();
        if let Some(call) = message_in(&self.request.read(usize::MAX)) {
            call.arguments_json.write_canonical(&mut arguments);
        }
        let tool = printable(self.refused.summary.tool().unwrap_or_default(), NAME_LOGGED);
        let why = &self.refused.refusal.message;
        let field = json!({"type": "boolean", "title": format!("Run {tool}"), "default": true});
        json!({
            "message": format!("Toolgate: {why}\n\nTool: {tool}\nArguments: {}", printable(&arguments, usize::MAX)),
            "requestedSchema": {"type": "object", "properties": {FIELD: field}, "required": [FIELD]},
        })
    }

    /// For a legacy client: the question's id as JSON text, the question, and its withdrawal.
    pub fn question(&self) -> (String, Released, Released) {
        let id = format!("{PREFIX}{}", self.refused.call_id);
        let question = json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": self.form()});
        let withdrawal = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
        (quote(&id), Released::own(question.to_string()), Released::own(withdrawal.to_string()))
    }

    /// For a modern client, which repeats the call with its answer: see [`Retry`].
    pub fn input_required(&self) -> Released {
        let mut form = self.form();
        form["mode"] = "form".into();
        let result = json!({
            "resultType": "input_required",
            "inputRequests": {INPUT_KEY: {"method": "elicitation/create", "params": form}},
            "requestState": format!("{PREFIX}{}", json!(self.refused.approval)),
        });
        Released::own(rpc::result_reply(
            self.refused.summary.id.as_deref().unwrap_or("null"),
            &result,
        ))
    }
}
