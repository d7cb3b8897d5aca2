//! Opening the sealed state in a client's request, and putting the server's own back in its place.

use http::{HeaderMap, HeaderValue, StatusCode};
use toolgate_core::clock;
use toolgate_core::json::{Edits, Json, quote};
use toolgate_core::token::fingerprint;
use toolgate_mcp::rpc::{Fault, INVALID_PARAMS, INVALID_REQUEST};
use toolgate_mcp::{Message, Method, headers, meta};

use crate::answers::Rejection;
use crate::state::{EventState, Purpose, QuestionState, RoundState, Sealer};

/// Later rounds aren't charged, so there has to be an end to them.
pub const MAX_ROUNDS: u32 = 32;

#[derive(Debug, Clone)]
pub(crate) struct Session {
    pub sealed: HeaderValue,
    pub upstream: HeaderValue,
}

/// A request's state, opened.
#[derive(Debug, Default)]
pub(crate) struct Handles {
    pub session: Option<Session>,
    pub resumed: Option<Box<EventState>>,
    pub round: Option<Box<RoundState>>,
    /// The server's ids of the tasks that the request names, its subject first.
    pub tasks: Vec<String>,
    /// The message with the server's own state, where it has any.
    pub body: Option<String>,
}

fn bad_params(message: impl Into<String>) -> Rejection {
    Rejection(StatusCode::OK, Fault::new(INVALID_PARAMS, message))
}

/// What makes two requests the same call.
pub fn request_digest(message: &Message<'_>) -> String {
    let subject = quote(message.subject.as_deref().unwrap_or_default());
    let mut text = format!("{}{subject}", quote(&message.method_name));
    message.params.present("arguments").unwrap_or(Json::EMPTY_OBJECT).write_canonical(&mut text);
    fingerprint(text.as_bytes())
}

impl Handles {
    pub fn in_session(sealer: Sealer<'_>, headers: &HeaderMap) -> Result<Self, Rejection> {
        let Some(sealed) = headers.get(headers::SESSION_ID) else { return Ok(Self::default()) };
        let upstream = sealed.to_str().ok().and_then(|text| sealer.open(Purpose::Session, text));
        let upstream =
            upstream.and_then(|id| HeaderValue::from_maybe_shared(bytes::Bytes::from(id)).ok());
        let upstream = upstream.ok_or_else(|| {
            let message = "This grant has no such session. Start a new one with `initialize`.";
            Rejection(StatusCode::NOT_FOUND, Fault::new(INVALID_REQUEST, message))
        })?;
        Ok(Self { session: Some(Session { sealed: sealed.clone(), upstream }), ..Self::default() })
    }

    pub fn open_event(&mut self, sealer: Sealer<'_>, headers: &HeaderMap) -> Result<(), Rejection> {
        let Some(sealed) = headers.get(headers::LAST_EVENT_ID).filter(|id| !id.is_empty()) else {
            return Ok(());
        };
        let state = sealed.to_str().ok().and_then(|text| sealer.open_json(Purpose::Event, text));
        self.resumed = Some(state.ok_or_else(|| {
            let message = "Last-Event-ID names no event that was sent to this grant.";
            Rejection(StatusCode::BAD_REQUEST, Fault::new(INVALID_REQUEST, message))
        })?);
        Ok(())
    }

    pub fn open_message(
        &mut self,
        sealer: Sealer<'_>,
        message: &Message<'_>,
    ) -> Result<(), Rejection> {
        let mut edits = Edits::new(message.text);
        let mut named = Vec::new();
        if message.method == Method::Task {
            named.extend(message.params.get("taskId"));
        } else if message.method == Method::Listen
            && let Some(ids) =
                message.params.get("notifications").and_then(|all| all.get("taskIds"))
            && ids.raw() != "null"
        {
            named.extend(ids.elements().ok_or_else(|| bad_params("`taskIds` must be a list."))?);
        }
        named
            .extend(message.meta.get(meta::RELATED_TASK).and_then(|related| related.get("taskId")));
        for id in named {
            let opened = id.as_str().and_then(|sealed| sealer.open(Purpose::Task, &sealed));
            match opened.and_then(|id| String::from_utf8(id).ok()) {
                Some(upstream) => {
                    edits.replace(id, quote(&upstream));
                    self.tasks.push(upstream);
                }
                None if message.is_request() => {
                    return Err(bad_params("This grant has no such task."));
                }
                // A client may run tasks for the server, under ids of its own.
                None => {}
            }
        }
        if let (Method::Answer, None, Some(id)) = (message.method, &self.session, message.id) {
            let question = id
                .as_str()
                .and_then(|sealed| sealer.open_json::<QuestionState>(Purpose::Question, &sealed));
            let question =
                question.filter(|question| question.expires_ms > clock::now().timestamp_millis());
            // A server ignores an answer to nothing, and so does the gateway.
            let unasked = || Rejection::new(StatusCode::ACCEPTED, "");
            edits.replace(id, question.ok_or_else(unasked)?.upstream);
        }
        if let Some((state, round)) = round_of(sealer, message)? {
            match &round.upstream {
                Some(upstream) => edits.replace(state, upstream.clone()),
                None => edits.remove(message.params_json, &message.params, "requestState"),
            }
            self.round = Some(Box::new(round));
        }
        self.body = edits.apply();
        Ok(())
    }
}

/// The request's `requestState`, and what it stands for.
pub(crate) fn round_of<'a>(
    sealer: Sealer<'_>,
    message: &Message<'a>,
) -> Result<Option<(Json<'a>, RoundState)>, Rejection> {
    message
        .request_state()
        .map(|state| Ok((state, open_round(sealer, state, message)?)))
        .transpose()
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

pub(crate) fn unusable_round(problem: &str) -> Rejection {
    bad_params(format!("The `requestState` {problem}. Make the call again without it."))
}
