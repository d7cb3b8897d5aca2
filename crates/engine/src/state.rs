//! Opening the sealed state in a client's request, and putting the server's own back in its place.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use toolgate_core::json::{Edits, Json, quote};
use toolgate_core::token::fingerprint;
use toolgate_core::{clock, effort};
use toolgate_mcp::rpc::{Fault, INVALID_PARAMS};
use toolgate_mcp::{LEGACY_VERSIONS, Message, Method, headers, meta, serving};

use crate::context::Context;
use crate::refusal::Rejection;
use crate::request::{Read, Request, Transport};
use crate::sealing::{EventState, Purpose, QuestionState, RoundState, Sealer, Task};
use crate::toolbox::Routing;

/// Later rounds aren't charged, so there has to be an end to them.
const MAX_ROUNDS: u32 = 32;
const SEAL_STEPS: usize = 2000;
/// Follows the server's id in that of a session whose client shows forms. No header's value has it.
pub(crate) const OFFERS_FORMS: &[u8] = b"\n";

/// Comes between that id and the server's cookies.
pub(crate) const COOKIES: u8 = b'\r';

const IS_LOCAL: &str = "This server runs on your own machine. Start it with `toolgate wrap --url PROXY_URL -- COMMAND`.";
const IS_REMOTE: &str = "This proxy URL is for a remote server, so give it to your client as it is. `toolgate wrap` takes one for a server that is registered as local.";

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub sealed: HeaderValue,
    pub upstream: HeaderValue,
    pub cookies: Option<HeaderValue>,
    pub offers_forms: bool,
}

/// A request's state, opened.
#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub session: Option<Session>,
    /// Names the session of a tool call, for limits of that scope.
    pub counted_session: Option<String>,
    pub resumed: Option<Box<EventState>>,
    pub round: Option<Box<RoundState>>,
    /// The tasks that the request names, its subject first.
    pub tasks: Vec<Task>,
    /// The message with the server's own state, where it has any.
    pub body: Option<Bytes>,
    /// The `Mcp-Param-*` headers, where the policy has changed the arguments.
    pub param_headers: Option<Box<HeaderMap>>,
    /// Those arguments, for a delegated request.
    pub arguments: Option<String>,
    /// For a delegated request, which is gone by the time that it has an answer.
    pub digest: Option<String>,
}

fn bad_params(message: impl Into<String>) -> Rejection {
    Rejection(StatusCode::OK, Fault::new(INVALID_PARAMS, message))
}

pub(crate) fn unusable_round(problem: &str) -> Rejection {
    bad_params(format!("The `requestState` {problem}. Make the call again without it."))
}

/// What makes two requests the same call.
pub(crate) fn request_digest(message: &Message<'_>) -> String {
    let subject = quote(message.subject.as_deref().unwrap_or_default());
    let mut text = format!("{}{subject}", quote(&message.method_name));
    message.params.present("arguments").unwrap_or(Json::EMPTY_OBJECT).write_canonical(&mut text);
    fingerprint(text.as_bytes())
}

/// Puts the server's own `requestState`, given as JSON text, in place of the one that the client has.
pub(crate) fn restore_request_state<'a>(
    message: &Message<'a>,
    own: Option<&str>,
    edits: &mut Edits<'a>,
) {
    match (message.request_state(), own) {
        (Some(given), Some(own)) => edits.replace(given, own.to_owned()),
        (Some(_), None) => edits.remove(message.params_json, &message.params, "requestState"),
        (None, _) => {}
    }
}

pub(crate) fn open<'a>(
    request: &Request,
    read: &Read<'a>,
    context: &Context,
    routing: &Routing<'a>,
) -> Result<State, Rejection> {
    let message = read
        .as_ref()
        .map_err(|unreadable| Rejection::bad_request(unreadable.fault.clone()))?
        .as_ref();
    let mut state = State::default();
    let sealer = context.sealer();
    match (&request.transport, context.target.is_local) {
        (Transport::Http { .. }, true) => {
            return Err(Rejection::new(StatusCode::BAD_REQUEST, IS_LOCAL));
        }
        (Transport::Delegated { .. }, false) => {
            return Err(Rejection::new(StatusCode::BAD_REQUEST, IS_REMOTE));
        }
        (Transport::Http { method, headers }, false) => {
            headers::check_not_repeated(headers).map_err(Rejection::bad_request)?;
            state.session = open_session(sealer, headers)?;
            if let Some(message) = message {
                let repeated = context.header_arguments(
                    message.tool().map(|tool| routing.own_name().unwrap_or(tool)),
                );
                let in_headers = if routing.inner_arguments.is_some() { &[] } else { repeated };
                headers::check_against_body(headers, message, in_headers)
                    .map_err(Rejection::bad_request)?;
                let states_version = message
                    .stated_version()
                    .is_some_and(|version| !LEGACY_VERSIONS.contains(&&*version));
                let is_modern = states_version || headers::is_modern(headers);
                if !context.relays_for(is_modern) {
                    serving::check(headers, message, in_headers)
                        .map_err(|(status, fault)| Rejection(status, fault))?;
                }
                if is_modern && routing.member.is_some() {
                    let arguments = routing.inner_arguments.unwrap_or(message.arguments_json);
                    state.param_headers =
                        Some(Box::new(headers::repeating(arguments, repeated).collect()));
                }
            } else if method == http::Method::GET {
                state.resumed = open_event(context, headers)?;
            }
        }
        (Transport::Delegated { .. }, true) => state.digest = message.map(request_digest),
        (Transport::Stdio { .. }, _) => {}
    }
    let Some(message) = message else { return Ok(state) };
    state.counted_session = match (&request.transport, &state.session) {
        _ if message.method != Method::CallTool => None,
        (Transport::Stdio { session }, _) => Some(session.clone()),
        (_, session) => session.as_ref().map(|session| fingerprint(session.upstream.as_bytes())),
    };

    if let Some(rejection) = routing.rejection() {
        return Err(rejection);
    }
    let mut edits = Edits::new(message.text);
    routing.edit(message, &mut edits);
    // A server that is the caller's own has no other callers to keep from its tasks and questions.
    if request.http().is_some() {
        state.tasks = open_tasks(context, message, &mut edits)?;
        if let (Method::Answer, None, Some(id)) = (message.method, &state.session, message.id) {
            edits.replace(id, open_question(sealer, id)?);
        }
    }
    if let Some(sealed) = message.request_state() {
        let round = open_round(sealer, sealed, message)?;
        let is_modern =
            message.is_modern() || request.http().is_some_and(|(_, all)| headers::is_modern(all));
        if round.is_modern && !is_modern {
            return Err(unusable_round("belongs to a call in a newer revision of the protocol"));
        }
        restore_request_state(message, round.upstream.as_deref(), &mut edits);
        state.round = Some(Box::new(round));
    }
    state.body = edits.apply().map(Bytes::from);
    Ok(state)
}

fn open_session(sealer: Sealer<'_>, all: &HeaderMap) -> Result<Option<Session>, Rejection> {
    let Some(sealed) = all.get(headers::SESSION_ID) else { return Ok(None) };
    let upstream = sealed.to_str().ok().and_then(|text| sealer.open(Purpose::Session, text));
    let offers_forms = upstream.as_ref().is_some_and(|id| id.ends_with(OFFERS_FORMS));
    let mut cookies = None;
    let upstream = upstream.and_then(|mut id| {
        id.truncate(id.len() - usize::from(offers_forms));
        if let Some(at) = id.iter().position(|byte| *byte == COOKIES) {
            cookies = HeaderValue::from_bytes(&id.split_off(at)[1..]).ok();
        }
        HeaderValue::from_maybe_shared(Bytes::from(id)).ok()
    });
    let unknown = || {
        Rejection::new(
            StatusCode::NOT_FOUND,
            "This grant has no such session. Start a new one with `initialize`.",
        )
    };
    Ok(Some(Session {
        sealed: sealed.clone(),
        upstream: upstream.ok_or_else(unknown)?,
        cookies,
        offers_forms,
    }))
}

fn open_event(context: &Context, all: &HeaderMap) -> Result<Option<Box<EventState>>, Rejection> {
    let Some(sealed) = all.get(headers::LAST_EVENT_ID).filter(|id| !id.is_empty()) else {
        return Ok(None);
    };
    let event = sealed
        .to_str()
        .ok()
        .and_then(|text| context.sealer().open_json::<Box<EventState>>(Purpose::Event, text));
    let event = event.filter(|event| {
        let origin = event.asked.as_ref().and_then(|asked| asked.origin.as_ref());
        origin.is_none_or(|origin| origin.server == context.target.server)
    });
    event.map(Some).ok_or_else(|| {
        Rejection::new(
            StatusCode::BAD_REQUEST,
            "Last-Event-ID names no event that was sent to this grant.",
        )
    })
}

fn open_tasks<'a>(
    context: &Context,
    message: &Message<'a>,
    edits: &mut Edits<'a>,
) -> Result<Vec<Task>, Rejection> {
    let subject = message.params.get("taskId").filter(|_| message.method == Method::Task);
    let subscribed = match message.params.get("notifications").and_then(|all| all.get("taskIds")) {
        // A toolbox follows no task, and its acknowledgement says so.
        _ if context.toolbox().is_some() => None,
        Some(ids) if message.method == Method::Listen && ids.raw() != "null" => {
            Some(ids.elements().ok_or_else(|| bad_params("`taskIds` must be a list."))?)
        }
        _ => None,
    };
    let related = message.meta.get(meta::RELATED_TASK).and_then(|related| related.get("taskId"));
    let mut tasks = Vec::new();
    for id in subject.into_iter().chain(subscribed.into_iter().flatten()).chain(related) {
        let task = id
            .as_str()
            .filter(|_| effort::spend(SEAL_STEPS))
            .and_then(|sealed| context.sealer().open_task(&sealed));
        match task.filter(|task| {
            task.origin.as_ref().is_none_or(|origin| origin.server == context.target.server)
        }) {
            Some(task) => {
                edits.replace(id, quote(&task.upstream));
                tasks.push(task);
            }
            None if message.is_request() => return Err(bad_params("This grant has no such task.")),
            // A client may run tasks for the server, under ids of its own.
            None => {}
        }
    }
    Ok(tasks)
}

/// Gives the server's id of the question, as JSON text.
fn open_question(sealer: Sealer<'_>, id: Json<'_>) -> Result<String, Rejection> {
    let question = id
        .as_str()
        .and_then(|sealed| sealer.open_json::<QuestionState>(Purpose::Question, &sealed));
    let question =
        question.filter(|question| question.expires_ms > clock::now().timestamp_millis());
    // A server ignores an answer to nothing, and so does the gateway.
    Ok(question.ok_or_else(|| Rejection::new(StatusCode::ACCEPTED, ""))?.upstream)
}

fn open_round(
    sealer: Sealer<'_>,
    state: Json<'_>,
    message: &Message<'_>,
) -> Result<RoundState, Rejection> {
    let round =
        state.as_str().and_then(|sealed| sealer.open_json::<RoundState>(Purpose::Round, &sealed));
    let problem = match round {
        None => "was altered, or was not given to this grant".to_owned(),
        Some(round) if round.expires_ms <= clock::now().timestamp_millis() => {
            "has expired".to_owned()
        }
        Some(round) if round.request != request_digest(message) => {
            "belongs to a call with another name or other arguments".to_owned()
        }
        Some(round) if round.rounds >= MAX_ROUNDS => {
            format!("is from a call that has reached the limit of {MAX_ROUNDS} rounds")
        }
        Some(round) => return Ok(round),
    };
    Err(unusable_round(&problem))
}
