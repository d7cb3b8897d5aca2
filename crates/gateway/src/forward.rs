//! The headers that cross the gateway, in each direction. Anything not named here stays behind.

use http::header::{ACCEPT, ACCEPT_ENCODING, ALLOW, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method};
use toolgate_mcp::headers;

use crate::handles::{Handles, Session};
use crate::state::{Purpose, Sealer};

/// `task` is the server's id of the task that the request is about.
pub(crate) fn request_headers(
    request: &Parts,
    handles: &Handles,
    task: Option<&str>,
    credentials: &HeaderMap,
) -> HeaderMap {
    let mut all = HeaderMap::with_capacity(10 + credentials.len());
    let is_post = request.method == Method::POST;
    for (name, value) in &request.headers {
        let passes = match name.as_str() {
            "mcp-protocol-version" | "traceparent" | "tracestate" => true,
            "mcp-method" | "mcp-name" => is_post,
            other => is_post && other.starts_with(headers::PARAM_PREFIX),
        };
        if passes {
            all.insert(name, value.clone());
        }
    }
    if let Some((name, task)) = all.get_mut(headers::NAME).zip(task.and_then(headers::encode_value))
    {
        *name = task;
    }
    if is_post {
        all.insert(CONTENT_TYPE, headers::JSON);
    }
    all.insert(ACCEPT, headers::ACCEPT_BOTH);
    all.insert(ACCEPT_ENCODING, headers::IDENTITY);
    all.insert(USER_AGENT, headers::USER_AGENT);
    if let Some(session) = &handles.session {
        all.insert(headers::SESSION_ID, session.upstream.clone());
    }
    if let Some(id) =
        handles.resumed.as_ref().and_then(|event| HeaderValue::from_str(&event.upstream).ok())
    {
        all.insert(headers::LAST_EVENT_ID, id);
    }
    for (name, value) in credentials {
        all.insert(name, value.clone());
    }
    all
}

pub(crate) fn reply_headers(
    from: &HeaderMap,
    known: Option<&Session>,
    sealer: Sealer<'_>,
) -> HeaderMap {
    let mut all = HeaderMap::new();
    for name in [headers::PROTOCOL_VERSION, RETRY_AFTER, ALLOW] {
        if let Some(value) = from.get(&name) {
            all.insert(name, value.clone());
        }
    }
    let session = from.get(headers::SESSION_ID).and_then(|id| match known {
        Some(session) if session.upstream == id => Some(session.sealed.clone()),
        _ => sealer.seal(Purpose::Session, id.as_bytes()).try_into().ok(),
    });
    if let Some(session) = session {
        all.insert(headers::SESSION_ID, session);
    }
    all
}
