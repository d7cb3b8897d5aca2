//! One HTTP request to a server, and the messages that come back for it.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use memchr::memmem::find;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use toolgate_core::effort;
use toolgate_core::json::Json;
use toolgate_engine::ledger::Ending;
use toolgate_engine::{Failure, Frame, Ledger};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{headers, rpc};

use super::{Setback, WORK_TIME};
use crate::reply::ReplyBody;
use crate::route::RedisLedger;

/// How long a stream is left alone before it is resumed, unless the server says, and at most.
const RESUME_AFTER: Duration = Duration::from_millis(200);
const RESUME_WITHIN: Duration = Duration::from_secs(10);
/// What the TypeScript SDK's examples answer for a session that they don't know, under HTTP 400.
const TRANSPORT_ERROR: i64 = -32000;
/// What the Python SDK's earlier releases answer, as plain text.
const NO_SUCH_SESSION: &[u8] = b"No valid session ID";

/// A server's request or notification. Its id and its parameters are JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Initiated {
    pub id: Option<String>,
    pub method: String,
    pub params: String,
}

pub(super) struct Response {
    pub message: Bytes,
    pub error_code: Option<i64>,
    pub wants_input: bool,
}

pub(super) enum Heard {
    Initiated(Initiated),
    Response(Response),
}

pub(super) struct Reader {
    ledger: RedisLedger,
    /// Of the request, as JSON. `None` for a stream that just stands open.
    id: Option<String>,
    /// For resuming, which only a legacy server allows.
    session: Option<HeaderMap>,
    pub status: StatusCode,
    pub session_id: Option<HeaderValue>,
    pub cookies: Option<HeaderValue>,
    body: ReplyBody,
    ready: VecDeque<Heard>,
    last_event: Option<HeaderValue>,
    resume_after: Duration,
    is_done: bool,
}

impl Initiated {
    pub fn params(&self) -> Json<'_> {
        Json::edited(&self.params)
    }

    pub fn text(&self) -> String {
        match &self.id {
            Some(id) => rpc::request(id, &self.method, &self.params),
            None => rpc::notification(&self.method, &self.params),
        }
    }
}

impl Response {
    /// The result as JSON, or the error in the server's own words.
    pub fn into_result(self) -> Result<String, String> {
        let reply = Reply::read_all(&self.message).pop();
        match reply {
            Some(reply) if reply.kind == ReplyKind::Result => {
                Ok(reply.payload_json.raw().to_owned())
            }
            _ => Err(reply
                .and_then(|reply| reply.payload.string("message"))
                .unwrap_or_default()
                .into()),
        }
    }
}

/// A server that refuses a request unread can't know its id, so then any error is the response.
fn sort(data: &Bytes, (id, status): &(Option<String>, StatusCode)) -> Vec<Heard> {
    if !effort::spend(data.len()) {
        return Vec::new();
    }
    // The strict reading is many times faster.
    let text = str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Cow::Borrowed);
    let heard = |reply: Reply<'_>| match &reply.kind {
        ReplyKind::Initiated(method) => Some(Heard::Initiated(Initiated {
            id: reply.id.map(|id| id.raw().to_owned()),
            method: method.to_string(),
            params: if reply.payload.members().is_empty() {
                "{}"
            } else {
                reply.payload_json.raw()
            }
            .to_owned(),
        })),
        _ if reply.is_from_proxy(*status) => None,
        kind => {
            let id = id.as_deref().filter(|id| !status.is_success() || reply.answers(id))?;
            let message = match reply.id {
                Some(own) if own.raw() == id && matches!(text, Cow::Borrowed(_)) => {
                    data.slice_ref(reply.text.as_bytes())
                }
                _ => toolgate_mcp::eras::under_id(&reply, id).into(),
            };
            Some(Heard::Response(Response {
                message,
                error_code: if let ReplyKind::Error { code } = kind { *code } else { None },
                wants_input: reply.payload.string("resultType").as_deref()
                    == Some("input_required"),
            }))
        }
    };
    Reply::read_all(text.as_bytes()).into_iter().filter_map(heard).collect()
}

impl Reader {
    /// `body` is `None` for a GET.
    pub async fn open(
        ledger: &RedisLedger,
        all: HeaderMap,
        id: Option<&str>,
        body: Option<Bytes>,
    ) -> Result<Box<Self>, Setback> {
        let tenant = &ledger.context().tenant;
        let lease = if id.is_some() { tenant.open() } else { tenant.listen() };
        let lease = lease.map_err(Setback::not_sent)?;
        let mut reader = Box::new(Self {
            ledger: ledger.clone(),
            id: id.map(str::to_owned),
            session: (!headers::is_modern(&all)).then(|| all.clone()),
            status: StatusCode::OK,
            session_id: None,
            cookies: None,
            body: ReplyBody::new(ledger, lease),
            ready: VecDeque::new(),
            last_event: None,
            resume_after: RESUME_AFTER,
            is_done: false,
        });
        reader.send(all, body).await?;
        Ok(reader)
    }

    fn has_session(&self) -> bool {
        self.session.as_ref().is_some_and(|all| all.contains_key(headers::SESSION_ID))
    }

    async fn send(&mut self, all: HeaderMap, body: Option<Bytes>) -> Result<(), Setback> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let (head, incoming) = self.ledger.dial(method, all, body.unwrap_or_default()).await?;
        self.body.begin(&head, incoming, false);
        (self.status, self.session_id) =
            (head.status, head.headers.get(headers::SESSION_ID).cloned());
        self.cookies = headers::cookies_set_by(&head.headers);
        match head.status {
            StatusCode::UNAUTHORIZED => return Err(Setback::Unauthorized),
            StatusCode::NOT_FOUND if self.has_session() => return Err(Setback::SessionLost),
            _ if headers::has_media_type(&head.headers, &headers::EVENT_STREAM) => {
                self.body.read_as_events(self.id.is_none())
            }
            _ => {}
        }
        Ok(())
    }

    async fn resume(&mut self) -> Result<(), Setback> {
        let resuming =
            self.session.clone().zip(self.last_event.clone()).filter(|_| self.status.is_success());
        let (mut all, last_event) = resuming.ok_or_else(Failure::no_response)?;
        all.insert(headers::LAST_EVENT_ID, last_event);
        sleep(self.resume_after).await;
        Ok(self.send(all, None).await.map_err(Setback::midway)?)
    }

    fn turned_away(&self, Failure(ending, why): Failure) -> Failure {
        let never_ran = matches!(self.status.as_u16(), 400 | 403..=405 | 413 | 415)
            && self.last_event.is_none();
        Failure(if never_ran { Ending::REJECTED } else { ending }, why)
    }

    /// Some servers answer 400 for a session that they don't know, where the specification has 404.
    fn may_have_lost_session(&self) -> bool {
        self.status == StatusCode::BAD_REQUEST && self.has_session() && self.last_event.is_none()
    }

    /// `None` after the response. A stream that ends before that is resumed, if the server allows.
    pub async fn next(&mut self) -> Result<Option<Heard>, Setback> {
        while !self.is_done {
            match self.ready.pop_front() {
                Some(Heard::Response(Response { error_code: Some(TRANSPORT_ERROR), .. }))
                    if self.may_have_lost_session() =>
                {
                    return Err(Setback::SessionLost);
                }
                Some(heard) => {
                    self.is_done = matches!(heard, Heard::Response(_));
                    if self.is_done {
                        self.body.discard();
                    }
                    return Ok(Some(heard));
                }
                None => {}
            }
            match self.body.next().await.map_err(|failure| self.turned_away(failure))? {
                Some(Frame::Message { data: Some(data), .. })
                    if self.may_have_lost_session() && find(&data, NO_SUCH_SESSION).is_some() =>
                {
                    return Err(Setback::SessionLost);
                }
                Some(Frame::Message { data, event }) => {
                    if let Some(id) = &event.id {
                        self.last_event =
                            HeaderValue::from_bytes(id).ok().filter(|id| !id.is_empty());
                    }
                    let retry =
                        event.retry.and_then(|millis| str::from_utf8(&millis).ok()?.parse().ok());
                    self.resume_after = retry
                        .map_or(self.resume_after, Duration::from_millis)
                        .clamp(RESUME_AFTER, RESUME_WITHIN);
                    if let Some(data) = data.filter(|_| {
                        event.kind.as_deref().is_none_or(|kind| matches!(kind, b"" | b"message"))
                    }) {
                        let request = (self.id.clone(), self.status);
                        self.ready = self
                            .ledger
                            .context()
                            .tenant
                            .run(WORK_TIME, (&data, &request), sort)
                            .await?
                            .into();
                    }
                }
                Some(Frame::Oversized(_)) => return Err(self.body.too_large().into()),
                Some(Frame::Comment(_) | Frame::Activity) => {}
                None => Box::pin(self.resume()).await?,
            }
        }
        Ok(None)
    }

    /// For a request of the gateway's own, which has no use for what comes before the response.
    pub async fn response(&mut self) -> Result<Response, Setback> {
        loop {
            if let Heard::Response(response) =
                self.next().await?.ok_or_else(Failure::no_response)?
            {
                return Ok(response);
            }
        }
    }
}
