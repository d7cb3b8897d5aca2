//! A client's session with a legacy server. It is opened by the first call, and kept sealed in the
//! ledger, so any replica can use it and losing it costs one handshake. Two callers never share one.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::join_all;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use moka::future::Cache;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use toolgate_core::ids::{self, CallId, ConnectionId, ServerId};
use toolgate_core::json::{Json, quote};
use toolgate_engine::ledger::Unavailable;
use toolgate_mcp::eras::{self, LogLevel};
use toolgate_mcp::{MODERN_VERSION, headers, rpc};

use super::Setback;
use super::mail::Letter;
use super::party::Party;
use super::reader::Reader;

const MOST_KEPT: u64 = 100_000;
/// A replica listens to a session for this long after it last used it.
const IDLE: Duration = Duration::from_secs(60);
const WATCH_FOR: Duration = Duration::from_secs(300);
/// For a request of the gateway's own.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const OPENING_TIME: Duration = ANSWER_TIME.saturating_add(Duration::from_secs(5));
const MOST_SUBSCRIPTION_BYTES: usize = 16 << 10;
const MOST_SWAPS: usize = 32;
/// In place of a client session's level of logging.
const ENDED: &str = "ended";

/// What the ledger has of one.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stored {
    /// `None` at a server that keeps no sessions.
    pub id: Option<String>,
    pub version: String,
    #[serde(default)]
    pub cookies: Option<String>,
    /// The caller's headers that are passed on, as they were when it began. A server may route by them.
    #[serde(default)]
    pub passed: Vec<(String, String)>,
    /// At a modern server, which has none, the resources that the client's stream is to listen for.
    pub subscriptions: BTreeSet<String>,
}

pub(super) struct Session {
    pub stored: Stored,
    /// As it is in the ledger.
    sealed: String,
    _listening: Option<DropGuard>,
}

/// This replica's.
pub(crate) struct Sessions {
    open: Cache<String, Arc<OnceCell<Arc<Session>>>>,
    /// Streams on which modern members say that their lists have changed.
    pub(super) watches: Cache<(ServerId, Option<ConnectionId>), Arc<DropGuard>>,
    /// The servers that a refresh is about to be asked for.
    pub(super) changed: Mutex<HashSet<ServerId>>,
}

pub(super) fn new_id() -> String {
    quote(&format!("toolgate-{}", ids::generate::<CallId>()))
}

fn unreachable(_: toolgate_ledger::Error) -> Setback {
    Setback::not_sent(Unavailable::Unreachable)
}

fn late(method: &str) -> Setback {
    let limit = ANSWER_TIME.as_secs();
    Setback::not_sent(format!(
        "The server did not answer `{method}` within the limit of {limit} s."
    ))
}

impl Sessions {
    pub fn new() -> Self {
        Self {
            open: Cache::builder().max_capacity(MOST_KEPT).time_to_idle(IDLE).build(),
            watches: Cache::builder().max_capacity(MOST_KEPT).time_to_live(WATCH_FOR).build(),
            changed: Mutex::default(),
        }
    }

    /// Which ends their listening.
    pub(super) async fn forget_idle(&self) {
        self.open.run_pending_tasks().await;
        self.watches.run_pending_tasks().await;
    }
}

impl Stored {
    pub fn headers(&self) -> HeaderMap {
        let all = [
            (headers::SESSION_ID, self.id.as_ref()),
            (headers::PROTOCOL_VERSION, Some(&self.version)),
            (http::header::COOKIE, self.cookies.as_ref()),
        ];
        let passed =
            self.passed.iter().filter_map(|(name, text)| Some((name.parse().ok()?, Some(text))));
        all.into_iter()
            .chain(passed)
            .filter_map(|(name, text)| Some((name, HeaderValue::from_str(text?).ok()?)))
            .collect()
    }
}

impl Party {
    /// For a message whose response, if it has one, is of no use. Gives the status, unless that is late.
    async fn tell(
        &self,
        session: &Stored,
        message: Option<String>,
    ) -> Result<Option<StatusCode>, Setback> {
        let method = if message.is_some() { Method::POST } else { Method::DELETE };
        let mut all = session.headers();
        for name in &self.ledger.route.server.pass_headers {
            all.extend(self.trace.get(name).map(|value| (name.clone(), value.clone())));
        }
        let telling = async {
            let (head, body) =
                self.ledger.dial(method, all, message.unwrap_or_default().into()).await?;
            let _ = axum::body::to_bytes(Body::new(body), 64 << 10).await;
            Ok(Some(head.status))
        };
        timeout(ANSWER_TIME, telling).await.unwrap_or(Ok(None))
    }

    /// The server's call waits for it, so one that is lost is a failure.
    pub async fn answer(&self, session: &Stored, answer: String) -> Result<(), Setback> {
        match self.tell(session, Some(answer)).await? {
            Some(StatusCode::UNAUTHORIZED) => Err(Setback::Unauthorized),
            Some(status) if !status.is_success() => Err(Setback::not_sent(format!(
                "The server refused the answer to its question, with HTTP {status}."
            ))),
            _ => Ok(()),
        }
    }

    pub fn tell_later(&self, session: Stored, message: Option<String>) {
        if let Ok(lease) = self.ledger.route.context.tenant.open() {
            let party = self.clone();
            tokio::spawn(async move { (party.tell(&session, message).await.ok(), drop(lease)) });
        }
    }

    async fn request(
        &self,
        all: HeaderMap,
        method: &str,
        params: &str,
    ) -> Result<(Box<Reader>, String), Setback> {
        let asking = async {
            let id = new_id();
            let mut reader = Reader::open(
                &self.ledger,
                all,
                Some(&id),
                Some(rpc::request(&id, method, params).into()),
            )
            .await?;
            match reader.response().await?.into_result() {
                Ok(result) => Ok((reader, result)),
                Err(words) => Err(Box::pin(self.refusal_of(method, &words)).await),
            }
        };
        match timeout(ANSWER_TIME, asking).await.map_err(|_| late(method))? {
            // Whatever became of this, the client's own request is yet to be sent.
            Err(Setback::Failed(failure)) => Err(Setback::not_sent(failure.1)),
            outcome => outcome,
        }
    }

    pub fn modern_headers(method: &'static str) -> HeaderMap {
        let all = [(headers::PROTOCOL_VERSION, MODERN_VERSION), (headers::METHOD, method)];
        all.into_iter().map(|(name, text)| (name, HeaderValue::from_static(text))).collect()
    }

    /// A request of the gateway's own, in the server's era. Its parameters and its result are JSON.
    pub async fn ask(&self, method: &'static str, params: &str) -> Result<String, Setback> {
        let asked = match self.server_is_modern() {
            true => {
                self.request(
                    Self::modern_headers(method),
                    method,
                    &eras::modern_params(Json::edited(params), &self.client),
                )
                .await
            }
            false => self.request(self.session().await?.stored.headers(), method, params).await,
        };
        Ok(asked?.1)
    }

    /// Gives the session that it began, and the result.
    async fn initialize(&self) -> Result<(Stored, String), Setback> {
        let level = self.recall_level().await?;
        let params = self.client.initialize_params();
        let initializing = self.request(self.trace.clone(), "initialize", &params);
        // It may have moved to the other era.
        let (reader, result) = initializing.await.inspect_err(|_| self.ask_for_refresh())?;
        let version = Json::edited(&result)
            .get("protocolVersion")
            .and_then(Json::as_str)
            .filter(|version| version.len() <= 20);
        let id = reader.session_id.as_ref().and_then(|id| id.to_str().ok());
        let passed = self.ledger.route.server.pass_headers.iter().filter_map(|name| {
            Some((name.to_string(), self.trace.get(name)?.to_str().ok()?.to_owned()))
        });
        let stored = Stored {
            id: id.map(str::to_owned),
            passed: passed.collect(),
            cookies: id
                .and(reader.cookies.as_ref())
                .and_then(|cookies| cookies.to_str().ok())
                .map(str::to_owned),
            version: version.map_or(self.client.version.into(), String::from),
            ..Stored::default()
        };
        self.tell(
            &stored,
            Some(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string()),
        )
        .await?;
        let logs =
            Json::edited(&result).get("capabilities").and_then(|all| all.get("logging")).is_some();
        if let Some(level) = level.filter(|_| logs && stored.id.is_some()) {
            self.tell(
                &stored,
                Some(rpc::request(&new_id(), "logging/setLevel", json!({"level": level}))),
            )
            .await?;
        }
        Ok((stored, result))
    }

    /// `None` if it was not kept.
    async fn swap(&self, name: &str, expected: &str, new: &str) -> Result<Option<String>, Setback> {
        self.ledger
            .gateway
            .routes
            .ledger
            .swap_session(self.ledger.caller().org, name, [expected, new])
            .await
            .map_err(unreachable)
    }

    async fn recall(&self, name: String) -> Result<String, Setback> {
        let recalling = self
            .ledger
            .gateway
            .routes
            .ledger
            .recall_sessions(self.ledger.caller().org, &[name])
            .await;
        Ok(recalling.map_err(unreachable)?.pop().unwrap_or_default())
    }

    /// Another replica may have begun one meanwhile, and then that one stands.
    async fn keep(
        &self,
        name: &str,
        unreadable: &str,
        stored: Stored,
    ) -> Result<(Stored, String), Setback> {
        let sealed = self.seal(name, &stored);
        let current =
            self.swap(name, unreadable, &sealed).await?.filter(|current| *current != sealed);
        let Some((other, current)) =
            current.and_then(|current| Some((self.open(name, &current)?, current)))
        else {
            return Ok((stored, sealed));
        };
        if stored.id.is_some() {
            self.tell_later(stored, None);
        }
        Ok((other, current))
    }

    /// The result of a fresh handshake.
    pub async fn greet(&self) -> Result<String, Setback> {
        let (stored, result) = self.initialize().await?;
        self.keep(&self.session_name(), "", stored).await.map(|_| result)
    }

    async fn load(&self, name: &str) -> Result<Arc<Session>, Setback> {
        let recalled = self.recall(name.to_owned()).await?;
        let (stored, sealed) = match self.open(name, &recalled) {
            Some(stored) => (stored, recalled),
            None => self.keep(name, &recalled, self.initialize().await?.0).await?,
        };
        Ok(Arc::new(Session { _listening: self.listen_in(&stored).await, stored, sealed }))
    }

    pub async fn session(&self) -> Result<Arc<Session>, Setback> {
        let (name, open) = (self.session_name(), &self.ledger.gateway.sessions.open);
        let cell = match open.get(&name).await {
            Some(cell) => cell,
            None => Box::pin(open.get_with_by_ref(&name, async { Arc::default() })).await,
        };
        if let Some(session) = cell.get() {
            return Ok(session.clone());
        }
        // Those who wait take turns at a handshake that fails, so each one's whole wait is bounded.
        let loading = timeout(OPENING_TIME, cell.get_or_try_init(|| self.load(&name)));
        Box::pin(loading).await.map_err(|_| late("initialize"))?.cloned()
    }

    /// For one that the server no longer knows, unless another call has replaced it already.
    pub async fn forget(&self, lost: &Arc<Session>) -> Result<(), Setback> {
        let (name, open) = (self.session_name(), &self.ledger.gateway.sessions.open);
        self.swap(&name, &lost.sealed, "").await?;
        if open
            .get(&name)
            .await
            .is_some_and(|cell| cell.get().is_some_and(|kept| Arc::ptr_eq(kept, lost)))
        {
            open.invalidate(&name).await;
        }
        Ok(())
    }

    /// What the ledger has for this client at each server.
    pub async fn all_stored(&self) -> Result<Vec<(Party, Option<Stored>)>, Setback> {
        let parties = self.at_servers();
        let names = Vec::from_iter(parties.iter().map(Party::session_name));
        let found = self
            .ledger
            .gateway
            .routes
            .ledger
            .recall_sessions(self.ledger.caller().org, &names)
            .await
            .map_err(unreachable)?;
        Ok(parties
            .into_iter()
            .zip(names.iter().zip(found).map(|(name, sealed)| self.open(name, &sealed)))
            .collect())
    }

    /// In each session that the client has, without waiting for any server.
    pub async fn tell_all(&self, message: Option<String>) -> Result<(), Setback> {
        for (party, stored) in self.all_stored().await? {
            if let Some(stored) = stored.filter(|stored| stored.id.is_some()) {
                party.tell_later(stored, message.clone());
            }
        }
        Ok(())
    }

    fn state_name(&self) -> Option<String> {
        Some(self.name(&format!("client {}", self.client.session.as_ref()?)))
    }

    /// It fails if the client has ended its session.
    pub async fn recall_level(&self) -> Result<Option<LogLevel>, Setback> {
        let Some(name) = self.state_name() else { return Ok(self.level) };
        match &*self.recall(name).await? {
            ENDED => Err(Setback::SessionEnded),
            level => Ok(level.parse().ok()),
        }
    }

    async fn set_state(&self, state: &str) -> Result<(), Setback> {
        let Some(name) = self.state_name() else { return Ok(()) };
        let before = self.recall_level().await?;
        self.swap(&name, before.map_or("", LogLevel::as_str), state).await.map(drop)
    }

    pub async fn set_level(&self, level: LogLevel) -> Result<(), Setback> {
        self.set_state(level.as_str()).await?;
        self.tell_all(Some(rpc::request(&new_id(), "logging/setLevel", json!({"level": level}))))
            .await
    }

    pub async fn end_sessions(&self) -> Result<(), Setback> {
        if self.client.session.is_none() {
            return Ok(());
        }
        self.set_state(ENDED).await?;
        self.tell_all(None).await?;
        let names = Vec::from_iter(self.at_servers().iter().map(Party::session_name));
        join_all(Vec::from_iter(
            names.iter().map(|name| self.ledger.gateway.sessions.open.invalidate(name)),
        ))
        .await;
        self.post(&self.inbox_name(), &Letter::Left).await;
        Ok(())
    }

    /// At a modern server, where the client's stream has to listen for them.
    pub async fn subscribe(&self, addresses: &[String], is_wanted: bool) -> Result<(), Setback> {
        let name = self.session_name();
        let mut current = self.recall(name.clone()).await?;
        for _ in 0..MOST_SWAPS {
            let mut stored: Stored = self.open(&name, &current).unwrap_or_default();
            stored.subscriptions.retain(|address| !addresses.contains(address));
            stored.subscriptions.extend(addresses.iter().filter(|_| is_wanted).cloned());
            if stored.subscriptions.iter().map(String::len).sum::<usize>() > MOST_SUBSCRIPTION_BYTES
            {
                let limit = toolgate_core::text::byte_size(MOST_SUBSCRIPTION_BYTES);
                return Err(Setback::not_sent(format!(
                    "The addresses subscribed to have reached the limit of {limit}."
                )));
            }
            let sealed = self.seal(&name, &stored);
            let Some(after) = self.swap(&name, &current, &sealed).await? else { break };
            if after == sealed {
                self.post(&self.inbox_name(), &Letter::Subscribed).await;
                return Ok(());
            }
            current = after;
        }
        Err(Setback::not_sent("The subscription could not be kept. Try again later."))
    }
}
