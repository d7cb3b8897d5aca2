//! One caller and its own server: which of the caller's streams each of the server's messages goes to.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, interval};
use toolgate_client::link::{Heard, Link, key_of};
use toolgate_core::json::{Json, with_members};
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_mcp::{Message, meta};

use super::endpoint::Bridge;
use toolgate_host::files::say;

/// Messages that are kept while the caller has no stream open.
const MOST_UNDELIVERED: usize = 100;

type Stream = mpsc::Sender<String>;
/// `None` while it has a request or a stream open.
pub(super) type IdleSince = watch::Receiver<Option<Instant>>;

pub(super) struct Open {
    /// As JSON text.
    id: String,
    key: String,
    progress_key: Option<String>,
    stream: Stream,
    takes_events: bool,
}

pub(super) enum Order {
    Request(String, Open),
    /// A notification or an answer, and the key of the request that it cancels.
    Pass(String, Option<String>),
    Listen(Stream),
    End,
}

impl Order {
    pub fn request(message: &Message<'_>, stream: Stream, takes_events: bool) -> Self {
        let id = message.id.unwrap_or(Json::NULL);
        let progress_key = message.meta.get("progressToken").map(key_of);
        Self::Request(
            message.text.to_owned(),
            Open { id: id.raw().to_owned(), key: key_of(id), progress_key, stream, takes_events },
        )
    }

    pub fn pass(message: &Message<'_>) -> Self {
        let cancelled = message
            .params
            .get("requestId")
            .filter(|_| message.method_name == "notifications/cancelled");
        Self::Pass(message.text.to_owned(), cancelled.map(key_of))
    }
}

impl Open {
    async fn fail(self, fault: Fault) {
        let _ = self.stream.send(fault.reply(&self.id, None)).await;
    }
}

/// So that a gateway inspects it by every tool's rules.
fn of_any_call(message: &str) -> String {
    let message = Json::edited(message);
    let params = message.get("params").unwrap_or(Json::EMPTY_OBJECT);
    let own = params.get("_meta").unwrap_or(Json::EMPTY_OBJECT);
    let own = with_members(own, &[(meta::OF_ANY_CALL, Some("true"))]);
    with_members(message, &[("params", Some(&with_members(params, &[("_meta", Some(&own))])))])
}

#[derive(Default)]
struct Streams {
    open: Vec<Open>,
    standing: Option<Stream>,
    undelivered: VecDeque<String>,
}

impl Streams {
    /// A server doesn't say which request a message is about, progress aside, so it goes with the latest.
    async fn deliver(&mut self) {
        while let Some(text) = self.undelivered.pop_front() {
            let progress = Reply::read_all(text.as_bytes())
                .pop()
                .and_then(|message| message.payload.get("progressToken"))
                .map(key_of);
            let usable =
                || self.open.iter().filter(|open| open.takes_events && !open.stream.is_closed());
            let own = usable().rfind(|open| progress.is_none() || open.progress_key == progress);
            let Some(stream) = own
                .map(|open| &open.stream)
                .or(self.standing.as_ref().filter(|stream| !stream.is_closed()))
            else {
                if progress.is_some() {
                    continue;
                }
                self.undelivered.push_front(text);
                return self.undelivered.truncate(MOST_UNDELIVERED);
            };
            let is_guess = own.is_some() && progress.is_none() && self.open.len() > 1;
            let _ = stream.send(if is_guess { of_any_call(&text) } else { text }).await;
        }
    }

    async fn fail_all(&mut self, why: &str) {
        for open in std::mem::take(&mut self.open) {
            open.fail(Fault::unanswered(why)).await;
        }
    }

    fn is_in_use(&self) -> bool {
        self.open
            .iter()
            .map(|open| &open.stream)
            .chain(&self.standing)
            .any(|stream| !stream.is_closed())
    }

    /// The error says why the session ends.
    async fn obey(&mut self, order: Order, to_server: &mpsc::Sender<String>) -> Result<(), String> {
        let text = match order {
            Order::Request(_, open) if self.open.iter().any(|other| other.key == open.key) => {
                open.fail(Fault::new(INVALID_REQUEST, "A request with this id is still open."))
                    .await;
                return Ok(());
            }
            Order::Request(text, open) => {
                self.open.push(open);
                text
            }
            Order::Pass(text, cancelled) => {
                self.open.retain(|open| Some(&open.key) != cancelled.as_ref());
                text
            }
            Order::Listen(stream) => {
                self.standing = Some(stream);
                return Ok(());
            }
            Order::End => return Err("The session was closed.".to_owned()),
        };
        to_server
            .send_timeout(text, Duration::from_secs(30))
            .await
            .map_err(|_| "The server no longer reads its input.".to_owned())
    }

    async fn heed(&mut self, heard: Heard) -> Result<(), String> {
        match heard {
            Heard::Response { key, text } => {
                if let Some(at) = self.open.iter().position(|open| open.key == key) {
                    let Open { id, stream, .. } = self.open.remove(at);
                    let respelt = Reply::read_all(text.as_bytes())
                        .pop()
                        .filter(|reply| reply.id.is_some_and(|own| own.raw() != id));
                    let under_own_id =
                        respelt.map(|reply| toolgate_mcp::eras::under_id(&reply, &id));
                    let _ = stream.send(under_own_id.unwrap_or(text)).await;
                }
            }
            Heard::Initiated { text, .. } => self.undelivered.push_back(text),
            Heard::Junk(what) => say(format_args!("the server wrote {what}; it is left out")),
            Heard::Garbled(why) => self.fail_all(&why).await,
            Heard::Ended(ended) => {
                say(format_args!("a session's server ended ({})", ended.cause));
                return Err(format!(
                    "The server ended before it answered ({}), and may have acted on the request.",
                    ended.cause
                ));
            }
        }
        Ok(())
    }
}

/// Returns once the server has ended.
pub(super) async fn run(
    Link { to_server, mut from_server, stop }: Link,
    mut orders: mpsc::Receiver<Order>,
    bridge: &Bridge,
    idleness: watch::Sender<Option<Instant>>,
) {
    let mut streams = Streams::default();
    let mut ticks = interval(Duration::from_millis(500));
    let silence = bridge.limits.upstream_silence_seconds;
    let mut last_used = Instant::now();
    let mut last_traffic = Instant::now();
    let why = loop {
        let step = tokio::select! {
            biased;
            () = bridge.stopping.cancelled() => Err("The bridge is stopping.".to_owned()),
            Some(order) = orders.recv() => {
                (last_used, last_traffic) = (Instant::now(), Instant::now());
                streams.obey(order, &to_server).await
            }
            _ = ticks.tick() => {
                if streams.is_in_use() {
                    last_used = Instant::now();
                }
                if last_traffic.elapsed() > silence {
                    streams.fail_all(&format!("The server was silent for the limit of {} s, and may have acted on the request.", silence.as_secs())).await;
                }
                if last_used.elapsed() < bridge.idle { Ok(()) } else { Err("The session was idle.".to_owned()) }
            }
            Some(heard) = from_server.recv() => {
                last_traffic = Instant::now();
                streams.heed(heard).await
            }
        };
        idleness.send_replace((!streams.is_in_use()).then_some(last_used));
        match step {
            Ok(()) => streams.deliver().await,
            Err(why) => break why,
        }
    };
    orders.close();
    while let Ok(order) = orders.try_recv() {
        streams.open.extend(if let Order::Request(_, open) = order { Some(open) } else { None });
    }
    streams.fail_all(&why).await;
    drop((streams, to_server, stop));
    while from_server.recv().await.is_some() {}
}
