//! Requests of 2026-07-28. They name no caller, so clients that can do the same share one server.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{Mutex, broadcast, mpsc, watch};
use tokio::time::sleep;
use toolgate_core::json::{Json, quote, with_members};
use toolgate_core::token::random_secret;
use toolgate_mcp::eras::{self, Client, Handshake, LogLevel};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::rpc::{self, Fault};
use toolgate_mcp::{Message, Method, headers, meta, serving};

use super::endpoint::{Bridge, Refusal, events, needs_session, takes_events};
use super::session::Order;

const KEY: &str = "question";
const PROGRESS_TOKEN: &str = "progressToken";
/// Of a waiting call's messages.
const KEPT_WHILE_WAITING: usize = 16;
/// A client that reads nothing for this long loses what finds no room, or it would hold up the server's other calls.
const READING_TIME: Duration = Duration::from_secs(1);
const LISTS: [(&str, &str); 3] = [
    ("toolsListChanged", "notifications/tools/list_changed"),
    ("promptsListChanged", "notifications/prompts/list_changed"),
    ("resourcesListChanged", "notifications/resources/list_changed"),
];
const UPDATED: &str = "notifications/resources/updated";

#[derive(Default)]
pub(super) struct Sessionless {
    /// By their clients' capabilities.
    servers: Mutex<HashMap<String, Server>>,
    /// Requests whose server has asked something, by their `requestState`, with the question.
    waiting: Mutex<HashMap<String, (Call, String)>>,
    is_legacy: OnceLock<bool>,
}

#[derive(Clone)]
struct Server {
    orders: mpsc::Sender<Order>,
    /// `None` for one that speaks only the modern era.
    handshake: Option<Handshake>,
    /// What it says for those who listen.
    news: broadcast::Sender<String>,
    /// It has a receiver for each call that could be asking something now.
    running: watch::Sender<()>,
}

/// A request that the server has, under an id of the bridge's. Dropping it cancels that.
struct Call {
    server: Server,
    open_id: Option<String>,
    /// The client's own, as JSON. The server has the id in its place, since clients' tokens may be alike.
    progress_token: Option<String>,
    messages: mpsc::Receiver<String>,
    /// Held while it waits for its client's answer.
    waiting: Option<Arc<()>>,
}

/// A client's request.
struct Round {
    id: String,
    method: Method,
    client: Client,
    level: Option<LogLevel>,
}

fn is_news(method: &str) -> bool {
    method == UPDATED || method.ends_with("/list_changed")
}

fn ended() -> Refusal {
    (StatusCode::BAD_GATEWAY, "The server has ended. Try again.".to_owned())
}

fn whole(status: StatusCode, message: String) -> Response {
    (status, [(CONTENT_TYPE, headers::JSON)], message).into_response()
}

impl Server {
    fn tell(&self, message: &str) {
        if let Ok(message) = Message::read(message.as_bytes(), usize::MAX) {
            let (orders, order) = (self.orders.clone(), Order::pass(&message));
            if let Err(mpsc::error::TrySendError::Full(order)) = orders.try_send(order) {
                tokio::spawn(async move { orders.send(order).await.ok() });
            }
        }
    }

    /// The wrong client could answer for another's call.
    fn refuse_unplaced(&self, id: Json<'_>) {
        let why = "Several calls are running, so it isn't known whom to ask. Try again.";
        self.tell(&Fault::new(rpc::INTERNAL_ERROR, why).reply(id.raw(), None));
    }

    async fn ask(&self, method: &str, params: &str) -> Result<Call, Refusal> {
        let (id, (stream, messages)) = (quote(&random_secret()), mpsc::channel(16));
        let (params, meta) = (Json::edited(params), Json::edited(params).get("_meta"));
        let progress_token = meta.and_then(|meta| Some(meta.get(PROGRESS_TOKEN)?.raw().to_owned()));
        let own = progress_token.as_ref().map(|_| id.as_str());
        let meta = meta.map(|meta| with_members(meta, &[(PROGRESS_TOKEN, own)]));
        let text = rpc::request(&id, method, with_members(params, &[("_meta", meta.as_deref())]));
        let message = Message::read(text.as_bytes(), usize::MAX).map_err(|_| ended())?;
        self.orders
            .send(Order::request(&message, stream, method != "initialize"))
            .await
            .map_err(|_| ended())?;
        Ok(Call {
            server: self.clone(),
            open_id: Some(id),
            progress_token,
            messages,
            waiting: None,
        })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.open_id.take().inspect(|id| self.server.tell(&rpc::cancellation(id)));
    }
}

impl Call {
    /// The next message that isn't for those who listen.
    async fn next(&mut self) -> Option<String> {
        loop {
            let text = self.messages.recv().await?;
            let is_news = match Reply::read_all(text.as_bytes()).pop()?.kind {
                ReplyKind::Initiated(method) => is_news(&method),
                _ => self.open_id.take().is_none(),
            };
            if !is_news {
                return Some(text);
            }
            let _ = self.server.news.send(text);
        }
    }

    /// While nobody reads it, logs and progress that find no room are dropped, or they would hold up the server's other calls.
    fn wait(&mut self) {
        let (kept, messages) = mpsc::channel(KEPT_WHILE_WAITING * 2);
        let mut all = std::mem::replace(&mut self.messages, messages);
        let (waiting, server) = (Arc::new(()), self.server.clone());
        let is_waiting = Arc::downgrade(&waiting);
        self.waiting = Some(waiting);
        tokio::spawn(async move {
            while let Some(text) = all.recv().await {
                let method = Json::edited(&text).get("method").and_then(Json::as_str);
                let (id, is_unread) =
                    (Json::edited(&text).get("id"), is_waiting.strong_count() > 0);
                let is_spare = is_unread && kept.capacity() <= KEPT_WHILE_WAITING && id.is_none();
                let may_be_anothers = is_unread
                    && server.running.receiver_count() > 0
                    && method.as_ref().is_some_and(|method| method != "ping");
                if method.is_some_and(|method| is_news(&method)) {
                    let _ = server.news.send(text);
                } else if let Some(id) = id.filter(|_| may_be_anothers) {
                    server.refuse_unplaced(id);
                } else if !is_spare && kept.send(text).await.is_err() {
                    return;
                }
            }
        });
    }

    /// `None` if it is an error.
    async fn result(mut self) -> Option<String> {
        loop {
            let text = self.next().await?;
            if let Some(reply) = Reply::read_all(text.as_bytes()).pop().filter(Reply::is_response) {
                return (reply.kind == ReplyKind::Result)
                    .then(|| reply.payload_json.raw().to_owned());
            }
        }
    }
}

impl Bridge {
    async fn shared_server(self: &Arc<Self>, client: &Client) -> Result<Server, Refusal> {
        let mut servers = self.sessionless.servers.lock().await;
        servers.retain(|_, server| !server.orders.is_closed());
        if let Some(server) = servers.get(&client.capabilities) {
            return Ok(server.clone());
        }
        let mut server = Server {
            orders: self.start_session().await?.1,
            handshake: None,
            news: broadcast::channel(64).0,
            running: watch::Sender::new(()),
        };
        let result = server.ask("initialize", &client.initialize_params()).await?.result().await;
        if server.orders.is_closed() {
            return Err(ended());
        }
        server.handshake = result.map(|result| Handshake::read(Json::edited(&result)));
        if server.handshake.is_some() {
            server.tell(
                &json!({"jsonrpc": "2.0", "method": "notifications/initialized"}).to_string(),
            );
            let _ = self.sessionless.is_legacy.set(true);
        }
        servers.insert(client.capabilities.clone(), server.clone());
        Ok(server)
    }

    /// The result that has the client come back with an answer, for which the call waits.
    async fn park(
        self: &Arc<Self>,
        mut call: Call,
        question: &Reply<'_>,
        method: &str,
        id: &str,
    ) -> String {
        call.wait();
        let (state, bridge) = (random_secret(), self.clone());
        let result =
            rpc::result_reply(id, eras::input_required(KEY, method, question.payload_json, &state));
        self.sessionless
            .waiting
            .lock()
            .await
            .insert(state.clone(), (call, question.text.to_owned()));
        tokio::spawn(async move {
            sleep(bridge.limits.upstream_silence_seconds).await;
            bridge.sessionless.waiting.lock().await.remove(&state);
        });
        result
    }

    /// Gives the last message of this round. `again` is a question that the client has not answered.
    async fn follow(
        self: &Arc<Self>,
        mut call: Call,
        round: &Round,
        mut again: Option<String>,
        notices: &mpsc::Sender<String>,
    ) -> String {
        let _running = round.method.may_take_rounds().then(|| call.server.running.subscribe());
        let mut patience = READING_TIME;
        loop {
            let is_own = again.is_some();
            let text = match again.take() {
                Some(question) => question,
                None => call.next().await.unwrap_or_default(),
            };
            let Some(reply) = Reply::read_all(text.as_bytes()).pop() else {
                return Fault::unanswered(ended().1).reply(&round.id, None);
            };
            let is_logged = || {
                round.level.is_some_and(|wanted| {
                    LogLevel::read(reply.payload.get("level")) >= Some(wanted)
                })
            };
            match (&reply.kind, reply.id) {
                (ReplyKind::Initiated(method), Some(id))
                    if round.client.takes(method) && round.method.may_take_rounds() =>
                {
                    if is_own || call.server.running.receiver_count() == 1 {
                        return self.park(call, &reply, method, &round.id).await;
                    }
                    call.server.refuse_unplaced(id);
                }
                (ReplyKind::Initiated(method), Some(id)) if method == "ping" => {
                    call.server.tell(&rpc::result_reply(id.raw(), "{}"))
                }
                (ReplyKind::Initiated(_), Some(id)) => {
                    call.server.tell(
                        &Fault::new(rpc::METHOD_NOT_FOUND, "The client can't be asked this now.")
                            .reply(id.raw(), None),
                    );
                }
                (ReplyKind::Initiated(method), None) => {
                    let notice = if method == "notifications/progress" {
                        let token = [(PROGRESS_TOKEN, call.progress_token.as_deref())];
                        rpc::notification(method, with_members(reply.payload_json, &token))
                    } else if method == "notifications/message" && is_logged() {
                        text
                    } else {
                        continue;
                    };
                    if patience.is_zero() {
                        let _ = notices.try_send(notice);
                    } else if notices.send_timeout(notice, patience).await.is_err() {
                        patience = Duration::ZERO;
                    }
                }
                _ if call.server.handshake.is_some() => {
                    return eras::modern_response(&reply, &round.id, round.method);
                }
                _ => return eras::under_id(&reply, &round.id),
            }
        }
    }

    /// With the question, if the client has come back without its answer.
    async fn resume(
        &self,
        request: &Message<'_>,
        state: Json<'_>,
    ) -> Option<(Call, Option<String>)> {
        let (mut call, question) =
            self.sessionless.waiting.lock().await.remove(&*state.as_str()?)?;
        call.waiting.take();
        let Some(answer) = request.params.get("inputResponses").and_then(|all| all.get(KEY)) else {
            return Some((call, Some(question)));
        };
        call.server
            .tell(&rpc::result_reply(Json::edited(&question).get("id")?.raw(), answer.raw()));
        Some((call, None))
    }

    pub(super) async fn serve_modern(
        self: &Arc<Self>,
        all: &HeaderMap,
        request: &Message<'_>,
    ) -> Result<Response, Refusal> {
        let Some(id) = request.id.filter(|_| request.is_request()).map(|id| id.raw().to_owned())
        else {
            return Ok(StatusCode::ACCEPTED.into_response());
        };
        let checked = headers::check_against_body(all, request, &[])
            .map_err(|fault| (StatusCode::BAD_REQUEST, fault));
        if let Err((status, fault)) = checked.and_then(|()| serving::check(all, request, &[])) {
            return Ok(whole(status, fault.reply(&id, None)));
        }
        // A gateway speaks for many callers. Sessions keep them apart, and it has those for modern clients too.
        let is_gateway =
            all.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"toolgate/"));
        if is_gateway && self.sessionless.is_legacy.get().is_some() {
            return Err(needs_session());
        }
        let round = Round {
            id,
            method: request.method,
            client: Client::of(request),
            // A log doesn't say which call it is about, so it could be another caller's.
            level: LogLevel::read(request.meta.get(meta::LOG_LEVEL)).filter(|_| !is_gateway),
        };
        let server = self.shared_server(&round.client).await?;
        let (call, again) = match (&server.handshake, request.request_state()) {
            (Some(_), _) if is_gateway => {
                let _ = server.orders.send(Order::End).await;
                return Err(needs_session());
            }
            _ if request.method == Method::Listen => {
                return listen(server, request, round.id).await;
            }
            (Some(handshake), _) if request.method == Method::Discover => {
                return Ok(whole(
                    StatusCode::OK,
                    rpc::result_reply(&round.id, handshake.discover_result()),
                ));
            }
            (Some(_), Some(state)) => match self.resume(request, state).await {
                Some(resumed) => resumed,
                None => {
                    let fault = Fault::new(
                        rpc::INVALID_PARAMS,
                        "The `requestState` is unknown or has lapsed. Make the call again without it.",
                    );
                    return Ok(whole(StatusCode::OK, fault.reply(&round.id, None)));
                }
            },
            (Some(_), None) => {
                (server.ask(&request.method_name, &eras::legacy_params(request)).await?, None)
            }
            (None, _) => (server.ask(&request.method_name, request.params_json.raw()).await?, None),
        };
        let (stream, messages) = mpsc::channel(16);
        if !takes_events(all) || !round.method.may_take_rounds() {
            drop(messages);
            let last = self.follow(call, &round, again, &stream).await;
            return Ok(whole(serving::status_of(last.as_bytes()), last));
        }
        let bridge = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                last = bridge.follow(call, &round, again, &stream) => drop(stream.send(last).await),
                () = stream.closed() => {}
            }
        });
        Ok(events(messages))
    }
}

/// Each listener takes the server's one stream over from the last, and shares what comes on it.
async fn listen(server: Server, request: &Message<'_>, id: String) -> Result<Response, Refusal> {
    let wanted = request.params.get("notifications").map(Json::to_value).unwrap_or_default();
    let lists = Vec::from_iter(LISTS.into_iter().filter(|(key, _)| wanted[key] == true));
    let mut addresses = Vec::new();
    for address in wanted["resourceSubscriptions"].as_array().into_iter().flatten() {
        let params = json!({"uri": address}).to_string();
        if server.handshake.is_none()
            || server.ask("resources/subscribe", &params).await?.result().await.is_some()
        {
            addresses.push(address.clone());
        }
    }
    let mut accepted = Value::from_iter(lists.iter().map(|(key, _)| (*key, true)));
    if !addresses.is_empty() {
        accepted["resourceSubscriptions"] = json!(addresses);
    }
    let own = match server.handshake {
        Some(_) => None,
        None => Some(server.ask(&request.method_name, request.params_json.raw()).await?),
    };
    let ((stream, messages), mut news) = (mpsc::channel(16), server.news.subscribe());
    let tagged = move |method: &str, params: Json<'_>| {
        rpc::notification(method, eras::for_subscription(params, Some(&id)))
    };
    let acknowledged = json!({"notifications": accepted}).to_string();
    let _ = stream
        .send(tagged("notifications/subscriptions/acknowledged", Json::edited(&acknowledged)))
        .await;
    tokio::spawn(async move {
        let hearing = async {
            let mut own = own;
            loop {
                let mut call = own.take().unwrap_or_else(|| {
                    let (standing, messages) = mpsc::channel(16);
                    let _ = server.orders.try_send(Order::Listen(standing));
                    Call {
                        server: server.clone(),
                        open_id: None,
                        progress_token: None,
                        messages,
                        waiting: None,
                    }
                });
                while call.next().await.is_some() {}
                sleep(Duration::from_secs(1)).await;
            }
        };
        let telling = async {
            while let Ok(text) = news.recv().await {
                let Some(Reply { kind: ReplyKind::Initiated(method), payload_json, .. }) =
                    Reply::read_all(text.as_bytes()).pop()
                else {
                    continue;
                };
                let is_subscribed = method == UPDATED
                    && payload_json
                        .get("uri")
                        .is_some_and(|uri| addresses.contains(&uri.to_value()));
                if is_subscribed || lists.iter().any(|(_, own)| *own == method) {
                    let _ = stream.send(tagged(&method, payload_json)).await;
                }
            }
        };
        tokio::select! {
            () = hearing => {}
            () = telling => {}
            () = stream.closed() => {}
            () = server.orders.closed() => {}
        }
    });
    Ok(events(messages))
}
