//! The HTTP responses that the gateway makes itself.

use axum::body::Body;
use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_mcp::{Message, headers, sse};

use crate::rules::Refused;

pub(crate) type Response = http::Response<Body>;

const UNAUTHORIZED: i64 = -31401;

/// A request that breaks the protocol, with the status that says so.
#[derive(Debug)]
pub(crate) struct Rejection(pub StatusCode, pub Fault);

impl Rejection {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, Fault::new(INVALID_REQUEST, message))
    }

    pub fn bad_request(fault: Fault) -> Self {
        Self(StatusCode::BAD_REQUEST, fault)
    }

    /// `id` is JSON text.
    pub fn under(&self, id: Option<&str>) -> Response {
        if self.0 == StatusCode::ACCEPTED {
            return empty(self.0);
        }
        json(self.0, self.1.reply(id.unwrap_or("null"), None))
    }
}

/// Which kinds of reply a client takes. One that names neither gets what the server sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Accepts {
    Both,
    Json,
    Events,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Self {
        let (mut json, mut events) = (false, false);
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
    pub fn reply(self, status: StatusCode, message: impl Into<Bytes>) -> Response {
        if self != Self::Events || !status.is_success() {
            return json(status, message.into());
        }
        // Line breaks in JSON are only ever spacing, and a lone CR would end an event's line.
        let data =
            message.into().iter().map(|&byte| if byte == b'\r' { b' ' } else { byte }).collect();
        let mut out = Vec::new();
        sse::Writer::default().write(&sse::Item::message(data), &mut out);
        events(status, out.into())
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

pub(crate) fn sign_in_first(message: &str, id: Option<&str>) -> Response {
    Rejection(StatusCode::UNAUTHORIZED, Fault::new(UNAUTHORIZED, message)).under(id)
}

pub(crate) fn unauthorized(has_token: bool) -> Response {
    unauthorized_under(has_token, None)
}

pub(crate) fn unauthorized_under(has_token: bool, id: Option<&str>) -> Response {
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
pub(crate) fn try_later(refused: &Refused) -> Response {
    let mut response = json(StatusCode::SERVICE_UNAVAILABLE, refused.error("null"));
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

pub(crate) fn refusal(refused: &Refused, message: &Message<'_>, headers: &HeaderMap) -> Response {
    if !message.is_request() {
        return try_later(refused);
    }
    let is_modern = message.is_modern() || headers::is_modern(headers);
    let is_missing = is_modern && refused.hides_method(message.method);
    let status = if is_missing { StatusCode::NOT_FOUND } else { StatusCode::OK };
    Accepts::of(headers).reply(status, refused.reply_to(message, is_modern))
}
