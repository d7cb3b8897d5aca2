//! What a server says outside any request, and which of all that it says is for the client.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use toolgate_client::without_credentials;
use toolgate_core::json::Json;
use toolgate_core::text::printable;
use toolgate_engine::ledger::NoAccess;
use toolgate_engine::{Exchange, Frame, Ledger, ListChange, Request, Transport};
use toolgate_mcp::eras::{self, LogLevel};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{self, Fault};

use super::Setback;
use super::mail::Letter;
use super::party::Party;
use super::reader::{Heard, Initiated, Reader};
use super::sessions::{Stored, new_id};
use crate::route::RedisLedger;
use crate::route::Route;

/// A server drops what it says while nobody listens, so a call waits this long for the stream to open.
const OPENING_TIME: Duration = Duration::from_millis(250);
/// Another replica may have the session's one stream, so this doubles.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(16);
/// Changes come in bursts.
const REFRESH_AFTER: Duration = Duration::from_millis(200);
const LISTEN: &str = "subscriptions/listen";

#[derive(Clone)]
enum Stream {
    /// A legacy session's own.
    Session(Stored),
    /// A modern server's, for these notifications.
    Listen(Value),
}

fn is_passing(status: StatusCode) -> bool {
    [StatusCode::REQUEST_TIMEOUT, StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS]
        .contains(&status)
}

impl Party {
    pub fn ask_for_refresh(&self) {
        let (ledger, server) = (self.ledger.clone(), self.ledger.route.server.id);
        if self
            .ledger
            .gateway
            .sessions
            .changed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(server)
        {
            tokio::spawn(async move {
                sleep(REFRESH_AFTER).await;
                ledger
                    .gateway
                    .sessions
                    .changed
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .remove(&server);
                let _ =
                    ledger.gateway.routes.ledger.ask_for_refresh(ledger.caller().org, server).await;
            });
        }
    }

    /// The gateway itself deals with what isn't. `session` is a legacy server's.
    pub fn is_for_client(&self, said: &Initiated, session: Option<&Stored>) -> bool {
        match (&said.id, session) {
            // A toolbox announces a change once it has been reviewed.
            (None, _) if self.is_member() && said.method.ends_with("/list_changed") => {
                self.ask_for_refresh()
            }
            (None, _) => return !said.method.starts_with("notifications/subscriptions/"),
            (Some(_), Some(_)) if self.client.takes(&said.method) => return true,
            (Some(id), Some(session)) => {
                let refusal = || {
                    Fault::new(rpc::METHOD_NOT_FOUND, "The client doesn't offer this.")
                        .reply(id, None)
                };
                self.tell_later(
                    session.clone(),
                    Some(if said.method == "ping" {
                        rpc::result_reply(id, "{}")
                    } else {
                        refusal()
                    }),
                );
            }
            (Some(_), None) => {}
        }
        false
    }

    /// A modern client that names no level wants no log, and a legacy one all of it.
    pub fn wants_log(&self, said: &Initiated, wanted: Option<LogLevel>) -> bool {
        said.method != "notifications/message"
            || wanted.map_or(!self.is_modern, |wanted| {
                LogLevel::read(said.params().get("level")).is_none_or(|level| level >= wanted)
            })
    }

    async fn open_stream(&self, stream: &Stream) -> Result<Box<Reader>, Setback> {
        match stream {
            Stream::Session(session) => {
                Reader::open(&self.ledger, session.headers(), None, None).await
            }
            Stream::Listen(notifications) => {
                let params = eras::modern_params(
                    Json::edited(&format!(r#"{{"notifications":{notifications}}}"#)),
                    &self.client,
                );
                Reader::open(
                    &self.ledger,
                    Self::modern_headers(LISTEN),
                    None,
                    Some(rpc::request(&new_id(), LISTEN, params).into()),
                )
                .await
            }
        }
    }

    async fn pass_on(&self, said: Initiated, stream: &Stream) {
        let session = if let Stream::Session(session) = stream { Some(session) } else { None };
        if !self.is_for_client(&said, session) {
            return;
        }
        let is_for_a_call = said.id.is_some()
            || said.method == "notifications/progress"
            || (said.method == "notifications/message" && self.level.is_some());
        let inbox = match said.params().get("progressToken") {
            Some(token) if said.id.is_none() && self.client.session.is_none() => {
                self.progress_inbox_name(token.raw())
            }
            _ => self.inbox_name(),
        };
        let said = match (&self.client.session, session) {
            (Some(_), Some(session)) => self.for_legacy_client(said, session),
            (Some(_), None) => said,
            (None, _) if is_for_a_call => said,
            (None, _) => return,
        };
        self.post(&inbox, &Letter::Said(self.ledger.route.server.id, said)).await;
    }

    /// Nothing says which call it belongs to, so it is inspected as every tool's words are.
    pub async fn screened(&self, said: &Initiated) -> Option<Bytes> {
        let request = Request::new(Transport::Stdio { session: String::new() }, None);
        let mut exchange = Exchange::listening(self.ledger.clone(), request);
        Some(exchange.relay(Frame::message(said.text())).await.ok()?.pop()?.data())
    }

    /// The client is told the server's words, so they are inspected as its log messages are.
    pub async fn refusal_of(&self, method: &str, words: &str) -> Setback {
        let Route { server, connection, .. } = &*self.ledger.route;
        let words =
            without_credentials(words, &server.uri, server.headers_with(connection.as_ref()));
        let params = json!({"data": words}).to_string();
        let said = Initiated { id: None, method: "notifications/message".to_owned(), params };
        let screened = self.screened(&said).await.unwrap_or_default();
        let shown = Reply::read_all(&screened).pop().and_then(|own| own.payload.string("data"));
        Setback::not_sent(match shown {
            Some(words) => format!("The server refused `{method}`: {}", printable(&words, 200)),
            None => format!("The server refused `{method}`. The policy has withheld its words."),
        })
    }

    async fn keep_listening(mut self, stream: Stream, opened: oneshot::Sender<()>) {
        let (mut opened, mut retry) = (Some(opened), FIRST_RETRY);
        // A server that has no such stream at all may answer 404 too.
        let mut has_heard = false;
        loop {
            let opening = match self.is_paused() {
                true => Err(Setback::not_sent("The server is paused.")),
                false => self.open_stream(&stream).await,
            };
            drop(opened.take());
            match opening {
                Ok(mut reader) if reader.status.is_success() => {
                    has_heard = true;
                    let since = Instant::now();
                    let hearing = async {
                        while let Ok(Some(Heard::Initiated(said))) = reader.next().await {
                            self.pass_on(said, &stream).await;
                        }
                    };
                    tokio::select! {
                        () = hearing => {}
                        _ = self.ledger.gateway.watcher.ended(&self.ledger.route) => {}
                    }
                    // Proxies cut a stream that has been idle, which is no reason to stay away.
                    if since.elapsed() > retry {
                        retry = FIRST_RETRY;
                    }
                }
                Ok(reader) if reader.status.is_client_error() && !is_passing(reader.status) => {
                    return;
                }
                Err(Setback::SessionLost) => {
                    // Its subscriptions are gone too. A modern client listens again once its stream ends.
                    if has_heard && self.is_modern && self.client.session.is_some() {
                        self.post(&self.inbox_name(), &Letter::Left).await;
                    }
                    return;
                }
                _ => {}
            }
            sleep(retry).await;
            retry = (retry * 2).min(LAST_RETRY);
            match self.ledger.current().await {
                Ok(current) if current.route.server.uri == self.ledger.route.server.uri => {
                    self.ledger = current
                }
                Ok(_) | Err(NoAccess::Unauthorized) => return,
                Err(NoAccess::Unavailable(_)) => {}
            }
        }
    }

    /// Until the guard is dropped. The receiver hears when the server has first answered.
    fn start_listening(&self, stream: Stream) -> (DropGuard, oneshot::Receiver<()>) {
        let (stop, (opened, opening)) = (CancellationToken::new(), oneshot::channel());
        let party = Self { trace: HeaderMap::new(), ..self.clone() };
        tokio::spawn(stop.clone().run_until_cancelled_owned(party.keep_listening(stream, opened)));
        (stop.drop_guard(), opening)
    }

    pub async fn listen_in(&self, session: &Stored) -> Option<DropGuard> {
        session.id.as_ref()?;
        let (guard, opening) = self.start_listening(Stream::Session(session.clone()));
        let _ = timeout(OPENING_TIME, opening).await;
        Some(guard)
    }

    /// At a modern server.
    pub async fn listen_for(&self, notifications: Value) -> DropGuard {
        let (guard, opening) = self.start_listening(Stream::Listen(notifications));
        let _ = timeout(OPENING_TIME, opening).await;
        guard
    }
}

pub(super) fn every_list() -> Value {
    ListChange::ALL.iter().map(|change| (change.subscription(), true)).collect()
}

/// Has this replica hear for a while when the lists of a modern member change.
pub(crate) async fn watch_lists(ledger: &RedisLedger) {
    let announces = |member: &&toolgate_engine::toolbox::Member| {
        ["tools", "prompts", "resources"]
            .iter()
            .any(|list| member.is_capable(&[list, "listChanged"]))
    };
    if let Some(member) = ledger.context().member().filter(announces) {
        let key = (member.server, ledger.route.connection.as_ref().map(|connection| connection.id));
        let watching = async {
            let party = Party {
                ledger: ledger.clone(),
                client: Arc::default(),
                is_modern: true,
                level: None,
                trace: HeaderMap::new(),
            };
            Arc::new(Box::pin(party.listen_for(every_list())).await)
        };
        ledger.gateway.sessions.watches.get_with(key, watching).await;
    }
}
