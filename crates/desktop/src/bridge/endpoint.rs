//! The bridge's side of Streamable HTTP.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, Method as Verb, StatusCode};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use toolgate_core::text::byte_size;
use toolgate_core::token::{TokenHash, bearer, random_secret};
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_mcp::{Message, Method, headers};

use super::Backend;
use super::modern::Sessionless;
use super::session::{self, IdleSince, Order};
use crate::limits::Limits;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

pub(super) struct Bridge {
    pub backend: Backend,
    pub token: TokenHash,
    pub limits: Limits,
    pub idle: Duration,
    pub max_sessions: u16,
    pub room: Arc<Semaphore>,
    pub sessions: Mutex<HashMap<String, (mpsc::Sender<Order>, IdleSince)>>,
    pub sessionless: Sessionless,
    pub stopping: CancellationToken,
}

pub(super) type Refusal = (StatusCode, String);

fn unknown_session() -> Refusal {
    (StatusCode::NOT_FOUND, "The session has ended. Start a new one with `initialize`.".to_owned())
}

pub(super) fn needs_session() -> Refusal {
    (StatusCode::BAD_REQUEST, "Start a session with `initialize`.".to_owned())
}

pub(super) fn takes_events(all: &HeaderMap) -> bool {
    all.get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .is_some_and(|accept| accept.contains("text/event-stream"))
}

pub(super) fn events(messages: mpsc::Receiver<String>) -> Response {
    let chunks = stream::unfold(messages, async |mut messages| {
        let chunk = match timeout(KEEP_ALIVE_EVERY, messages.recv()).await {
            Ok(message) => format!("data: {}\n\n", message?),
            Err(_) => ":\n\n".to_owned(),
        };
        Some((Ok::<_, Infallible>(chunk), messages))
    });
    ([(CONTENT_TYPE, headers::EVENT_STREAM)], Body::from_stream(chunks)).into_response()
}

impl Bridge {
    /// Many clients leave without ending their session.
    async fn end_longest_idle(&self) {
        let mut sessions = self.sessions.lock().await;
        let idle =
            sessions.iter().filter_map(|(id, (_, since))| Some(((*since.borrow())?, id.clone())));
        if let Some((orders, _)) = idle.min().and_then(|(_, id)| sessions.remove(&id)) {
            let _ = orders.try_send(Order::End);
        }
    }

    pub async fn start_session(self: &Arc<Self>) -> Result<(String, mpsc::Sender<Order>), Refusal> {
        let full = |_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                format!(
                    "The bridge has reached its limit of {} sessions. Try again later.",
                    self.max_sessions
                ),
            )
        };
        if self.room.available_permits() == 0 {
            self.end_longest_idle().await;
        }
        // A session that was just closed may still be ending its server.
        let place = timeout(Duration::from_secs(5), self.room.clone().acquire_owned())
            .await
            .map_err(full)?;
        let link = self.backend.start(self.limits.max_reply_bytes).await.map_err(|error| {
            (StatusCode::BAD_GATEWAY, format!("The bridge can't start a session: {error}."))
        })?;
        let id = random_secret();
        let (orders, taken) = mpsc::channel(16);
        let bridge = self.clone();
        let (idleness, idle_since) = tokio::sync::watch::channel(None);
        self.sessions.lock().await.insert(id.clone(), (orders.clone(), idle_since));
        let own = id.clone();
        tokio::spawn(async move {
            session::run(link, taken, &bridge, idleness).await;
            bridge.sessions.lock().await.remove(&own);
            drop(place);
        });
        Ok((id, orders))
    }

    async fn session_of(&self, all: &HeaderMap) -> Result<(String, mpsc::Sender<Order>), Refusal> {
        let id = all
            .get(headers::SESSION_ID)
            .and_then(|id| id.to_str().ok())
            .ok_or_else(needs_session)?;
        Ok((
            id.to_owned(),
            self.sessions
                .lock()
                .await
                .get(id)
                .map(|(orders, _)| orders.clone())
                .ok_or_else(unknown_session)?,
        ))
    }

    async fn post(
        self: &Arc<Self>,
        all: &HeaderMap,
        message: &Message<'_>,
    ) -> Result<Response, Refusal> {
        if message.is_modern() || headers::is_modern(all) {
            return self.serve_modern(all, message).await;
        }
        let (id, orders) = if message.method == Method::Initialize {
            self.start_session().await?
        } else {
            self.session_of(all).await?
        };
        if !message.is_request() {
            return orders
                .send(Order::pass(message))
                .await
                .map(|()| StatusCode::ACCEPTED.into_response())
                .map_err(|_| unknown_session());
        }
        let takes_events = takes_events(all);
        let (stream, mut messages) = mpsc::channel(16);
        orders
            .send(Order::request(message, stream, takes_events))
            .await
            .map_err(|_| unknown_session())?;
        let response = match takes_events {
            true => events(messages),
            false => (
                [(CONTENT_TYPE, headers::JSON)],
                messages.recv().await.unwrap_or_else(|| {
                    let id = message.id.map_or("null", |id| id.raw());
                    Fault::unanswered("The request was cancelled.").reply(id, None)
                }),
            )
                .into_response(),
        };
        Ok(([(headers::SESSION_ID, id)], response).into_response())
    }

    async fn answer(
        self: &Arc<Self>,
        request: Request,
        id: &mut String,
    ) -> Result<Response, Refusal> {
        let (request, body) = request.into_parts();
        let presented =
            request.headers.get(AUTHORIZATION).and_then(|value| bearer(value.to_str().ok()?));
        if presented.map(TokenHash::of) != Some(self.token) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "Send the bridge's token in the header `Authorization: Bearer <token>`.".to_owned(),
            ));
        } else if request.headers.contains_key(ORIGIN) {
            return Err((StatusCode::FORBIDDEN, "The bridge doesn't serve browsers.".to_owned()));
        }
        let (order, response) = match request.method {
            Verb::POST => {
                let too_long = |_| {
                    (
                        StatusCode::PAYLOAD_TOO_LARGE,
                        format!(
                            "The message was cut short, or is over the limit of {}.",
                            byte_size(self.limits.max_message_bytes)
                        ),
                    )
                };
                let body = to_bytes(body, self.limits.max_message_bytes).await.map_err(too_long)?;
                let message = Message::read(&body, Limits::MESSAGE_DEPTH)
                    .map_err(|unreadable| (StatusCode::BAD_REQUEST, unreadable.fault.message))?;
                message.id.inspect(|own| own.raw().clone_into(id));
                return self.post(&request.headers, &message).await;
            }
            Verb::GET => {
                let (stream, messages) = mpsc::channel(16);
                (Order::Listen(stream), events(messages))
            }
            Verb::DELETE => (Order::End, StatusCode::OK.into_response()),
            _ => {
                return Err((
                    StatusCode::METHOD_NOT_ALLOWED,
                    "The bridge takes POST, GET and DELETE.".to_owned(),
                ));
            }
        };
        self.session_of(&request.headers)
            .await?
            .1
            .send(order)
            .await
            .map(|()| response)
            .map_err(|_| unknown_session())
    }
}

pub(super) async fn serve(State(bridge): State<Arc<Bridge>>, request: Request) -> Response {
    let mut id = "null".to_owned();
    bridge.answer(request, &mut id).await.unwrap_or_else(|(status, words)| {
        (
            status,
            [(CONTENT_TYPE, headers::JSON)],
            Fault::new(INVALID_REQUEST, words).reply(&id, None),
        )
            .into_response()
    })
}
