//! The HTTP responses that the gateway makes itself.

use axum::body::Body;

use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use toolgate_engine::{Refused, Rejection, Released, Summary};
use toolgate_mcp::rpc::Fault;
use toolgate_mcp::{headers, sse};

pub(crate) type Response = http::Response<Body>;

const UNAUTHORIZED: i64 = -31401;

/// Which kinds of reply a client takes. One that names neither gets what the server sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accepts {
    Both,
    Json,
    Events,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut json = false;
        let mut events = false;
        let values = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        for range in values.flat_map(|value| value.split(',')) {
            let range = range.split(';').next().unwrap_or_default().trim();
            let is_one_of =
                |names: [&str; 3]| names.iter().any(|name| range.eq_ignore_ascii_case(name));
            json |= is_one_of(["application/json", "application/*", "*/*"]);
            events |= is_one_of(["text/event-stream", "text/*", "*/*"]);
        }
        match (json, events) {
            (true, false) => Self::Json,
            (false, true) => Self::Events,
            _ => Self::Both,
        }
    }

    /// One whole message.
    pub fn reply(self, status: StatusCode, message: &Released) -> Response {
        if self != Self::Events || !status.is_success() {
            return json(status, message.data());
        }
        let mut out = Vec::new();
        sse::Writer::default().write(&sse::Item::message(message.data().into()), &mut out);
        events(status, out.into())
    }

    pub fn refusal(self, refused: &Refused) -> Response {
        let mut response = match refused.status() {
            StatusCode::ACCEPTED => empty(StatusCode::ACCEPTED),
            status => self.reply(status, &refused.reply()),
        };
        if response.status() == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(crate) fn json(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, headers::JSON);
    response
}

pub(crate) fn events(status: StatusCode, body: Body) -> Response {
    let mut response = json(status, body);
    let all = response.headers_mut();
    all.insert(CONTENT_TYPE, headers::EVENT_STREAM);
    all.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-store, no-transform"));
    all.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub(crate) fn rejected(Rejection(status, fault): Rejection) -> Response {
    json(status, fault.reply("null", None))
}

/// For a request that is turned away before its message is read.
pub(crate) fn invalid(status: StatusCode, message: impl Into<String>) -> Response {
    rejected(Rejection::new(status, message))
}

/// `id` is JSON text.
pub(crate) fn sign_in_first(message: &str, id: Option<&str>) -> Response {
    json(
        StatusCode::UNAUTHORIZED,
        Fault::new(UNAUTHORIZED, message).reply(id.unwrap_or("null"), None),
    )
}

pub(crate) fn unauthorized(has_token: bool, id: Option<&str>) -> Response {
    let (message, challenge) = if has_token {
        (
            "The token is wrong, expired or revoked, or belongs to another URL.",
            r#"Bearer error="invalid_token""#,
        )
    } else {
        ("Send the grant's token in the header `Authorization: Bearer <token>`.", "Bearer")
    };
    let mut response = sign_in_first(message, id);
    response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
    response
}

/// A refusal for whatever has no request id to answer under.
pub(crate) fn try_later(why: impl std::fmt::Display) -> Response {
    Accepts::Json.refusal(&Refused::unavailable(Summary::default(), why))
}
