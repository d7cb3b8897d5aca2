//! One message from the server, as this caller may see it: filtered by the policy, with its
//! protocol state sealed.

use std::borrow::Cow;

use toolgate_core::clock;
use toolgate_core::json::{Document, Edits, Json, Rules, quote};
use toolgate_core::text::same_ignoring_case;
use toolgate_ledger::{Outcome, SingleUse};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{Message, Method, meta, rpc};

use super::{Exchange, Failure};
use crate::handles::request_digest;
use crate::rules::{Ending, ListChange, with_member};
use crate::state::{Purpose, QuestionState, RoundState};

impl Exchange {
    /// Whether this is the response that the exchange is waiting for.
    pub(super) fn is_answered_by(&self, reply: &Reply<'_>) -> bool {
        self.asked.as_ref().is_some_and(|asked| reply.answers(&asked.id))
    }

    /// The response to the exchange's own request, which settles it.
    pub(super) fn conclude<'a>(&mut self, reply: &Reply<'a>) -> Result<Cow<'a, str>, Failure> {
        let method = self.method().unwrap_or(Method::Unknown);
        let ending = Ending::of(reply, self.may_have_run);
        // SDKs answer so, under HTTP 400 too, when a tool has run and its output fails validation.
        self.may_have_run |= reply.kind == ReplyKind::Error { code: Some(rpc::INVALID_PARAMS) };
        let mut edits = Edits::new(reply.text);
        self.route
            .rules
            .filter(method, reply, &mut edits, &mut self.sightings)
            .map_err(|why| Failure::new(why.to_string()))?;
        let is_about_task = ending.0 == Outcome::Task || method == Method::Task;
        self.seal_tasks(task_ids(reply, is_about_task), &mut edits);
        if ending.0 == Outcome::InputRequired && method.may_take_rounds() {
            let state = self.next_round(reply).ok_or_else(|| {
                Failure::new(
                    "The server asked for input on a resumed stream, where a call can't go on.",
                )
            })?;
            edits.set(&reply.payload, "requestState", quote(&state));
        }
        self.settle(ending);
        // A client can't match an error with no id to its request, and would wait for ever.
        if let (None, Some(asked), true) = (reply.id, &self.asked, self.status.is_success()) {
            let error = reply.payload_json.raw();
            return Ok(format!(r#"{{"jsonrpc":"2.0","id":{},"error":{error}}}"#, asked.id).into());
        }
        Ok(edited(reply, edits))
    }

    /// Any other message on a stream; `None` if it isn't for this caller.
    pub(super) fn pass<'a>(&mut self, reply: &Reply<'a>) -> Option<Cow<'a, str>> {
        let mut edits = Edits::new(reply.text);
        // With no session, the server can't tell this caller from others who share its credential.
        let is_shared = self.handles.session.is_none() && self.is_standing();
        let ReplyKind::Initiated(method) = &reply.kind else {
            // Only a session's GET stream carries responses to other requests.
            if self.handles.session.is_none() || !self.body.is_empty() {
                return None;
            }
            self.route
                .rules
                .filter(method_by_shape(reply), reply, &mut edits, &mut self.sightings)
                .ok()?;
            self.seal_tasks(task_ids(reply, true), &mut edits);
            return Some(edited(reply, edits));
        };
        self.may_have_run = true;
        let question = match &**method {
            "notifications/cancelled" => reply.payload.get("requestId"),
            _ => reply.id,
        };
        if self.handles.session.is_none() && !self.is_modern {
            let belongs_to_a_call =
                (question.is_some() && method != "ping") || method == "notifications/progress";
            if is_shared && belongs_to_a_call {
                return None;
            }
            question.into_iter().for_each(|id| edits.replace(id, self.seal_question(id)));
        }
        let tasks = task_ids(reply, method.starts_with("notifications/tasks"));
        let is_own = |id: &Json<'_>| {
            id.as_str().is_some_and(|id| self.handles.tasks.iter().any(|own| *own == id))
        };
        if !self.route.rules.relays(method) || (is_shared && !tasks.iter().all(is_own)) {
            return None;
        }
        self.seal_tasks(tasks, &mut edits);
        if method == "notifications/subscriptions/acknowledged" {
            self.amend_acknowledgement(reply, &mut edits);
        }
        Some(edited(reply, edits))
    }

    /// Whether the stream stays open for whatever the server has to say, rather than for one result.
    pub(super) fn is_standing(&self) -> bool {
        matches!(self.method(), None | Some(Method::Listen))
    }

    fn seal_question(&mut self, id: Json<'_>) -> String {
        let in_an_hour = || (clock::now() + SingleUse::LIFETIME).timestamp_millis();
        let expires_ms = match self.is_standing() {
            true => in_an_hour(),
            false => *self.questions_expire_ms.get_or_insert_with(in_an_hour),
        };
        let state = QuestionState { upstream: id.raw().to_owned(), expires_ms };
        quote(&self.gateway.sealer(&self.route.rules.identity).seal_json(Purpose::Question, &state))
    }

    fn seal_task(&self, id: &str) -> String {
        quote(&self.gateway.sealer(&self.route.rules.identity).seal(Purpose::Task, id.as_bytes()))
    }

    fn seal_tasks<'a>(&self, ids: Vec<Json<'a>>, edits: &mut Edits<'a>) {
        for id in ids {
            if let Some(text) = id.as_str() {
                edits.replace(id, self.seal_task(&text));
            }
        }
    }

    /// The gateway announces tool list changes whether or not the server does.
    fn amend_acknowledgement<'a>(&self, reply: &Reply<'a>, edits: &mut Edits<'a>) {
        let Some(accepted) = reply.payload.get("notifications") else { return };
        let mut own = Edits::new(accepted.raw());
        for id in accepted.get("taskIds").and_then(Json::elements).into_iter().flatten() {
            let text = id.as_str().filter(|text| self.handles.tasks.iter().any(|own| own == text));
            own.replace(id, text.map_or_else(|| quote(""), |text| self.seal_task(&text)));
        }
        let mut text = own.apply().unwrap_or_else(|| accepted.raw().to_owned());
        let wish = ListChange::Tools;
        if self.subscribed.contains(&wish)
            && let Ok(document) = Document::parse(text.as_bytes(), Rules::ENVELOPE)
        {
            text = with_member(document.root(), wish.subscription(), Some("true"));
        }
        edits.replace(accepted, text);
    }

    /// Every `input_required` gets a state, even where the server gave none, so that the call's next
    /// round can be told from a new call.
    fn next_round(&self, reply: &Reply<'_>) -> Option<String> {
        let message = Message::read(&self.body, usize::MAX).ok()?;
        let own = reply.payload.present("requestState").map(|state| state.raw().to_owned());
        let state = RoundState::after(
            self.permit.as_ref()?,
            self.handles.round.as_deref(),
            request_digest(&message),
            own,
        );
        Some(self.gateway.sealer(&self.route.rules.identity).seal_json(Purpose::Round, &state))
    }
}

fn edited<'a>(reply: &Reply<'a>, edits: Edits<'a>) -> Cow<'a, str> {
    edits.apply().map_or(Cow::Borrowed(reply.text), Cow::Owned)
}

/// Any message may name a related task; one that is about a task also names it at the top.
fn task_ids<'a>(reply: &Reply<'a>, is_about_task: bool) -> Vec<Json<'a>> {
    let payload = &reply.payload;
    let related = payload.get("_meta").and_then(|all| all.get(meta::RELATED_TASK)?.get("taskId"));
    let mut ids = Vec::from_iter(related);
    if is_about_task {
        ids.extend(payload.get("taskId"));
        ids.extend(payload.get("task").and_then(|task| task.get("taskId")));
    }
    ids
}

/// For a response whose request isn't known.
fn method_by_shape(reply: &Reply<'_>) -> Method {
    let lists = [
        Method::ListTools,
        Method::ListResources,
        Method::ListResourceTemplates,
        Method::ListPrompts,
    ];
    let has = |key: &str| {
        reply.payload.members().iter().any(|member| same_ignoring_case(&member.key, key))
    };
    let handshake = (has("instructions") || has("capabilities")).then_some(Method::Initialize);
    lists
        .into_iter()
        .find(|method| method.list_key().is_some_and(has))
        .or(handshake)
        .unwrap_or(Method::Unknown)
}
