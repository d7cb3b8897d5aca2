//! The chain that every message from a server goes through. It is pure, so it can run on any thread.

mod audience;
mod credentials;
mod inspection;
mod lists;
mod pins;
mod protocol_state;
mod schemas;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::StatusCode;
use toolgate_core::effort;
use toolgate_core::json::{Edits, Json};
use toolgate_core::pin::Sighting;
use toolgate_core::text::same_ignoring_case;
use toolgate_inspect::{Answers, Find, Question};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{Method, rpc};
use toolgate_policy::NewMark;

pub(crate) use self::schemas::amend as amend_schemas;
use crate::context::Context;
use crate::frame::{Failure, Frame, Released};
use crate::inspection::Withheld;
use crate::ledger::{Continuation, Ending, Outcome};
use crate::request::{Request, Summary, may_be_read};
use crate::sealing::{Origin, Task};
use crate::state::State;

const MESSAGE_STEPS: usize = 1000;

/// Passes the message, with or without edits, or stops it.
type Stage = fn(&mut Passing<'_, '_>) -> Result<(), Stop>;

const CHAIN: [Stage; 9] = [
    audience::check,
    inspection::screen,
    lists::filter,
    lists::edit_handshake,
    lists::keep_private,
    protocol_state::seal_question,
    protocol_state::seal_tasks,
    protocol_state::amend_acknowledgement,
    protocol_state::seal_round,
];

/// All that the stages know of an exchange.
#[derive(Clone)]
pub(crate) struct Plan {
    pub context: Arc<Context>,
    pub request: Request,
    pub summary: Summary,
    pub state: State,
    permitted: Option<Continuation>,
    pub status: Option<StatusCode>,
    pub is_answered: bool,
    /// The server has said something that only a running tool would, or that one may have.
    pub may_have_run: bool,
    /// What the ledger knew of the tasks in the frame at hand.
    pub recalled_tasks: Vec<Task>,
    /// What outside checks have said of the frame at hand.
    pub answers: Answers,
    /// The server has sent something that isn't JSON-RPC.
    pub has_malformed: bool,
    /// Set by the first question, so that the server's cancellation of one is sealed to the same id.
    questions_expire_ms: Arc<OnceLock<i64>>,
}

/// What has to be in the ledger before a frame is released, or asked of it.
#[derive(Default)]
pub(crate) struct Effects {
    pub sightings: Vec<Sighting>,
    /// The server's id of a task that the call has become.
    pub new_task: Option<String>,
    /// Those whose calls the exchange doesn't know.
    pub unknown_tasks: Vec<String>,
    /// While there are any, nothing else counts.
    pub questions: Vec<Question>,
    pub marks: Vec<NewMark>,
    pub finds: Vec<Find>,
}

#[derive(Default)]
pub(crate) struct Staged {
    pub released: Vec<Released>,
    pub effects: Effects,
    /// Present if the response was among the messages.
    pub ending: Option<Ending>,
    /// The server's own ids of them, as JSON.
    pub withheld_questions: Vec<String>,
    pub is_malformed: bool,
    pub may_have_run: bool,
}

/// One message on its way along the chain.
struct Passing<'a, 'p> {
    plan: &'p Plan,
    reply: &'p Reply<'a>,
    /// For a response, the method of its request.
    answers: Option<Method>,
    /// Only for the response to the exchange's own request.
    outcome: Option<Outcome>,
    edits: Edits<'a>,
    effects: &'p mut Effects,
}

enum Stop {
    /// It isn't for this caller.
    Drop,
    /// It can't be shown. A caller who waits for it is told why.
    Withhold(String),
    /// Inspection has stopped it.
    Object(Withheld),
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.sightings.is_empty()
            && self.new_task.is_none()
            && self.unknown_tasks.is_empty()
            && self.questions.is_empty()
            && self.finds.is_empty()
    }
}

impl Plan {
    pub fn new(
        context: Arc<Context>,
        request: Request,
        summary: Summary,
        state: State,
        permitted: Option<Continuation>,
    ) -> Self {
        Self {
            context,
            request,
            summary,
            state,
            permitted,
            status: None,
            is_answered: false,
            may_have_run: false,
            recalled_tasks: Vec::new(),
            answers: Answers::default(),
            has_malformed: false,
            questions_expire_ms: Arc::default(),
        }
    }

    pub fn asked(&self) -> Option<(&str, Method)> {
        let resumed =
            || self.state.resumed.as_ref()?.asked.as_ref().map(|asked| (&*asked.id, asked.method));
        self.summary.asked().or_else(resumed)
    }

    /// The call that what is relayed belongs to.
    pub fn origin(&self) -> Option<Origin> {
        if let Some(event) = &self.state.resumed {
            return event.asked.as_ref()?.origin.clone();
        }
        match self.summary.asked()?.1 {
            Method::Listen => None,
            Method::Task => self.state.tasks.first()?.origin.clone(),
            _ => Some(Origin {
                server: self.context.target.server,
                tool: self.summary.tool().map(str::to_owned),
                call: self
                    .state
                    .round
                    .as_ref()
                    .map(|round| round.first)
                    .or(self.permitted.as_ref().map(|permitted| permitted.call))?,
            }),
        }
    }

    /// What stands in for the response.
    pub fn withhold(&self, withheld: Withheld) -> Released {
        let (id, method) = self.asked().unzip();
        let summary = Summary { id: id.map(str::to_owned), method, ..self.summary.clone() };
        let call = self
            .origin()
            .map(|origin| origin.call)
            .or(self.permitted.as_ref().map(|permitted| permitted.call));
        let author = withheld
            .rule
            .as_ref()
            .map(|(_, layer)| self.context.author(*layer))
            .unwrap_or_default();
        withheld.reply(summary, call.unwrap_or_else(toolgate_core::ids::generate), author)
    }

    /// Whether the stream stays open for whatever the server has to say, rather than for one result.
    pub fn is_standing(&self) -> bool {
        matches!(self.asked(), None | Some((_, Method::Listen)))
    }

    pub fn is_success(&self) -> bool {
        self.status.is_none_or(|status| status.is_success())
    }

    /// With no session, the server can't tell this caller from others who share its credential.
    fn is_anonymous(&self) -> bool {
        self.request.http().is_some() && self.state.session.is_none()
    }

    fn is_answered_by(&self, reply: &Reply<'_>) -> bool {
        if self.status.is_some_and(|status| reply.is_from_proxy(status)) {
            return false;
        }
        // A server that refuses a request unread can't know its id.
        let is_refusal = !self.is_success() && matches!(reply.kind, ReplyKind::Error { .. });
        is_refusal || self.asked().is_some_and(|(id, _)| reply.answers(id))
    }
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

/// Clients decode leniently, so a stray byte must not make a reply unreadable here.
fn valid_utf8(bytes: &Bytes) -> Bytes {
    match simdutf8::basic::from_utf8(bytes) {
        Ok(_) => bytes.clone(),
        Err(_) => String::from_utf8_lossy(bytes).into_owned().into(),
    }
}

/// The error is why the exchange's own response can't be shown.
pub(crate) fn run(plan: &Plan, messages: &Bytes) -> Result<Staged, Failure> {
    let mut staged = Staged { may_have_run: plan.may_have_run, ..Staged::default() };
    if !may_be_read(messages) {
        return Ok(staged);
    }
    let messages = valid_utf8(messages);
    let replies = Reply::read_all(&messages);
    staged.is_malformed = replies.is_empty();
    for reply in replies.iter().take_while(|_| effort::spend(MESSAGE_STEPS)) {
        let is_open = !plan.is_answered && staged.ending.is_none();
        let is_own = is_open && plan.is_answered_by(reply);
        let awaits_response = is_open && !plan.is_standing();
        let asks_client = !reply.is_response() && reply.id.is_some();
        let ending = is_own.then(|| Ending::of(reply, staged.may_have_run));
        // SDKs answer -32602, under HTTP 400 too, when a tool has run and its output fails validation.
        staged.may_have_run |= !reply.is_response()
            || (is_own && reply.kind == ReplyKind::Error { code: Some(rpc::INVALID_PARAMS) });
        let answers = match plan.asked() {
            Some((_, method)) if is_own => Some(method),
            _ => reply.is_response().then(|| method_by_shape(reply)),
        };
        let outcome = ending.map(|ending| ending.0);
        let mut passing = Passing {
            plan,
            reply,
            answers,
            outcome,
            edits: Edits::new(reply.text),
            effects: &mut staged.effects,
        };
        // What a toolbox answers is made from what the policy and the pins allow.
        let chain = if is_own && plan.context.toolbox().is_some() { &[][..] } else { &CHAIN };
        let passed = chain.iter().try_for_each(|stage| stage(&mut passing));
        if let (Err(Stop::Object(_) | Stop::Withhold(_)), true) = (&passed, asks_client) {
            staged.withheld_questions.extend(reply.id.map(|id| id.raw().to_owned()));
        }
        match passed {
            Ok(()) => {}
            Err(Stop::Withhold(why)) if is_own => return Err(Failure::new(why)),
            // With its question withheld, the call could never end.
            Err(Stop::Object(withheld)) if is_own || (asks_client && awaits_response) => {
                let is_question = asks_client || outcome == Some(Outcome::InputRequired);
                staged.released.push(plan.withhold(Withheld { is_question, ..withheld }));
                staged.ending = Some(Ending::WITHHELD);
                continue;
            }
            Err(Stop::Withhold(_) | Stop::Object(_) | Stop::Drop) => continue,
        }
        if let (Some((id, _)), Some(own)) = (plan.asked(), reply.id)
            && is_own
            && own.raw() != id
            && reply.answers(id)
        {
            passing.edits.replace(own, id.to_owned());
        }
        let edited = passing.edits.apply();
        let data = match (plan.asked(), reply.id) {
            // A client can't match an error with no id to its request, and would wait for ever.
            (Some((id, _)), None) if is_own && plan.is_success() => {
                let error = Json::edited(edited.as_deref().unwrap_or(reply.text)).get("error");
                let error = error.unwrap_or(Json::NULL).raw();
                format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into()
            }
            _ => edited.map_or_else(|| messages.slice_ref(reply.text.as_bytes()), Bytes::from),
        };
        let data = credentials::hide(&plan.context.target.credentials, reply, data);
        staged.released.push(Released { frame: Frame::message(data), is_response: is_own });
        staged.ending = staged.ending.or(ending);
    }
    Ok(staged)
}
