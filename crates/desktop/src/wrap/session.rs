//! The two streams between a client and its server, and how they end.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncWriteExt, stdin, stdout};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_client::link::{Ended, Heard, Line, Lines, Link, key_of, on_one_line};
use toolgate_core::json::Json;
use toolgate_core::text::byte_size;
use toolgate_core::token::random_secret;
use toolgate_engine::confirmation::{self, Answer};
use toolgate_engine::{Failure, ListChange, Released};
use toolgate_host::files::say;
use toolgate_mcp::reply::Reply;
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_mcp::{Message, Method, meta};

use super::judge::Judge;
use super::pipes::{Pipes, State, Turn};
use crate::limits::Limits;

/// Once the client's input has ended: for what it has asked, and then for the server to exit.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const EXIT_TIME: Duration = Duration::from_secs(2);
const LISTING_TIME: Duration = Duration::from_secs(5);
const LISTING_TRIES: u8 = 3;

struct Session<J> {
    judge: J,
    pipes: Pipes,
    limits: Limits,
    /// How many more calls try to get the list of tools first. None do once it has been seen whole.
    listings_left: AtomicU8,
    tasks: TaskTracker,
}

/// `None` if the reply is no page of tools. Otherwise the cursor of the next page, where there is one.
fn next_cursor(page: &Released) -> Option<Option<String>> {
    let text = page.data();
    let result = Reply::read_all(&text).pop()?.payload;
    result.present("tools").map(|_| result.string("nextCursor").map(String::from))
}

impl<J: Judge> Session<J> {
    /// Gives the reply for the client, which a cancelled request doesn't get.
    async fn exchange(&self, request: &Message<'_>, turn: Turn) -> Option<Released> {
        let Some(mut open) = self.pipes.open(request, turn) else {
            let fault = Fault::new(INVALID_REQUEST, "A request with this id is still open.");
            return Some(Released::fault(&fault, request.id.map(Json::raw)));
        };
        let reply = open
            .cancelled
            .clone()
            .run_until_cancelled(self.judge.serve(request, &mut open))
            .await?;
        if request.method == Method::ListTools && next_cursor(&reply) == Some(None) {
            self.listings_left.store(0, Relaxed);
        }
        Some(reply)
    }

    /// Ratings and pins come from the list, and a client needn't ask for one before it calls.
    async fn learn_tools(&self, call: &Message<'_>) -> Option<()> {
        let id = format!("toolgate-{}", &random_secret()[..8]);
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": "tools/list", "params": {}});
        if let Some(version) = call.stated_version() {
            request["params"]["_meta"] =
                json!({meta::PROTOCOL_VERSION: version, meta::CLIENT_CAPABILITIES: {}});
        }
        loop {
            let text = request.to_string();
            let page = self
                .exchange(&Message::read(text.as_bytes(), Limits::MESSAGE_DEPTH).ok()?, None)
                .await?;
            request["params"]["cursor"] = next_cursor(&page)??.into();
        }
    }

    async fn serve(&self, request: &Message<'_>, turn: Turn) {
        if request.method == Method::Initialize {
            self.pipes.state().offers_forms = confirmation::offers_forms(request) == Some(true);
        }
        let tries_listing = || {
            self.listings_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
        };
        if request.method == Method::CallTool && tries_listing() {
            let _ = timeout(LISTING_TIME, self.learn_tools(request)).await;
        }
        if let Some(reply) = self.exchange(request, turn).await {
            self.pipes.tell_client(reply).await;
        }
    }

    /// Answers and notifications carry no decision, so they pass unjudged.
    async fn pass_to_server(&self, message: &Message<'_>) {
        let to_server = {
            let mut state = self.pipes.state();
            if let Some(id) = message.id.filter(|id| confirmation::is_ours(*id)) {
                let _ = state
                    .questions
                    .remove(&key_of(id))
                    .map(|asker| asker.send(Answer::of(message.params_json)));
                return;
            }
            state.is_initialized |= message.method_name == "notifications/initialized";
            let cancelled = message
                .params
                .get("requestId")
                .filter(|_| message.method_name == "notifications/cancelled");
            cancelled
                .and_then(|id| state.requests.get(&key_of(id)))
                .inspect(|request| request.cancelled.cancel());
            state.to_server.clone()
        };
        if let Some(to_server) = to_server {
            let _ = to_server.send(message.text.to_owned()).await;
        }
    }

    async fn take_from_client(self: Arc<Self>, line: Vec<u8>, turn: oneshot::Sender<()>) {
        match Message::read(&line, Limits::MESSAGE_DEPTH) {
            Ok(message) if !message.is_request() => self.pass_to_server(&message).await,
            Ok(request) => self.serve(&request, Some(turn)).await,
            Err(unreadable) => {
                self.pipes
                    .tell_client(Released::fault(&unreadable.fault, unreadable.id.map(Json::raw)))
                    .await
            }
        }
    }

    async fn read_client(self: &Arc<Self>) {
        let mut lines = Lines::new(stdin(), self.limits.max_message_bytes);
        while let Some(line) = lines.next().await {
            match line {
                Line::Whole(line) if line.trim_ascii().is_empty() => {}
                Line::Whole(line) => {
                    let (turn, over) = oneshot::channel();
                    self.tasks.spawn(self.clone().take_from_client(line, turn));
                    let _ = over.await;
                }
                Line::Overlong => {
                    let problem = format!(
                        "The message is over the limit of {}.",
                        byte_size(self.limits.max_message_bytes)
                    );
                    self.pipes
                        .tell_client(Released::fault(&Fault::new(INVALID_REQUEST, problem), None))
                        .await;
                }
            }
        }
        // A call that waits for approval must not run once its caller has gone.
        for request in self
            .pipes
            .state()
            .requests
            .values()
            .filter(|request| request.answer.is_none() || request.listens.is_some())
        {
            request.cancelled.cancel();
        }
        self.tasks.close();
        let _ = timeout(ANSWER_TIME, self.tasks.wait()).await;
        self.pipes.state().to_server = None;
        sleep(EXIT_TIME).await;
    }

    fn fail_sent(&self, why: impl Fn() -> Failure, spares_listeners: bool) {
        for request in self
            .pipes
            .state()
            .requests
            .values_mut()
            .filter(|request| !(spares_listeners && request.listens.is_some()))
        {
            let _ = request.answer.take().map(|answer| answer.send(Err(why())));
        }
    }

    /// The server would wait for ever for an answer to a request that the client never got.
    fn refuse_question(&self, id: &str) {
        let refusal = toolgate_engine::refusal_of_question(id);
        if let Some(to_server) = self.pipes.state().to_server.clone() {
            tokio::spawn(async move { to_server.send(refusal).await });
        }
    }

    async fn read_server(&self, mut from_server: mpsc::Receiver<Heard>) -> Ended {
        while let Some(heard) = from_server.recv().await {
            self.pipes.spoke.notify_waiters();
            match heard {
                Heard::Response { key, text } => {
                    let mut state = self.pipes.state();
                    state.abandoned.remove(&key);
                    let answer =
                        state.requests.get_mut(&key).and_then(|request| request.answer.take());
                    let _ = answer.map(|answer| answer.send(Ok(text)));
                }
                Heard::Initiated { method, text } => {
                    self.pipes
                        .state()
                        .requests
                        .values_mut()
                        .for_each(|request| request.has_begun |= request.answer.is_some());
                    if method == ListChange::Tools.method() {
                        self.listings_left.store(LISTING_TRIES, Relaxed);
                    }
                    let id = Reply::read_all(text.as_bytes())
                        .pop()
                        .and_then(|request| Some(request.id?.raw().to_owned()));
                    match (self.judge.relay(&method, text).await, id) {
                        (Some(message), _) => self.pipes.tell_client(message).await,
                        (None, Some(id)) => self.refuse_question(&id),
                        (None, None) => {}
                    }
                }
                Heard::Junk(what) => say(format_args!(
                    "the server wrote {what} to its standard output; it is left out"
                )),
                Heard::Garbled(why) => self.fail_sent(|| Failure::unreadable(&why), true),
                Heard::Ended(ended) => return ended,
            }
        }
        Ended { cause: "its output was lost".to_owned(), code: 1 }
    }

    /// One for each listener that wants it, and one for a legacy client.
    fn announcements(&self, change: ListChange) -> Vec<Released> {
        let state = self.pipes.state();
        let listeners = state.requests.values().filter_map(|request| request.listens.as_ref());
        let ids =
            listeners.filter(|(_, wanted)| wanted.contains(&change)).map(|(id, _)| Some(&**id));
        ids.chain(state.is_initialized.then_some(None)).map(|id| change.notification(id)).collect()
    }

    async fn announce_changes(&self) {
        let (sender, mut changes) = mpsc::channel::<ListChange>(8);
        let announcing = async {
            while let Some(change) = changes.recv().await {
                for notification in self.announcements(change) {
                    self.pipes.tell_client(notification).await;
                }
            }
        };
        tokio::join!(self.judge.watch(sender), announcing);
    }
}

async fn write_client(mut messages: mpsc::Receiver<Option<Released>>, gone: CancellationToken) {
    let _ends_the_session = gone.drop_guard();
    let mut output = stdout();
    while let Some(message) = messages.recv().await.flatten() {
        let line = on_one_line(&String::from_utf8_lossy(&message.data())) + "\n";
        if output.write_all(line.as_bytes()).await.and(output.flush().await).is_err() {
            return;
        }
    }
}

/// Gives the server's exit code.
pub(super) async fn run(
    judge: impl Judge,
    Link { to_server, from_server, stop }: Link,
    limits: Limits,
    stopping: CancellationToken,
) -> u8 {
    let (to_client, messages) = mpsc::channel(8);
    let state = Mutex::new(State { to_server: Some(to_server), ..State::default() });
    let pipes =
        Pipes { state, to_client, spoke: Notify::new(), silence: limits.upstream_silence_seconds };
    let session = Arc::new(Session {
        judge,
        pipes,
        limits,
        listings_left: LISTING_TRIES.into(),
        tasks: TaskTracker::new(),
    });
    let writing = tokio::spawn(write_client(messages, stopping.clone()));
    let client = session.clone();
    let reading = tokio::spawn(async move {
        let _ends_the_server = stop;
        tokio::select! {
            () = client.read_client() => {}
            () = client.announce_changes() => {}
            () = stopping.cancelled() => {}
        }
    });
    let Ended { cause, code } = session.read_server(from_server).await;
    if session.pipes.state().to_server.take().is_some() && !reading.is_finished() {
        say(format_args!("the server ended ({cause})"));
    }
    session.fail_sent(
        || {
            Failure::new(format!(
                "The server ended before it answered ({cause}), and may have acted on the request."
            ))
        },
        false,
    );
    session.tasks.close();
    let _ = timeout(EXIT_TIME, session.tasks.wait()).await;
    let _ = timeout(EXIT_TIME, session.judge.flush()).await;
    let _ =
        timeout(ANSWER_TIME, async { tokio::join!(session.pipes.to_client.send(None), writing) })
            .await;
    code
}
