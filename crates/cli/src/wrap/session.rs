//! The two streams between a client and its server, and how they end.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, stdin, stdout};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use toolgate_core::text::byte_size;
use toolgate_gateway::rules::ListChange;
use toolgate_mcp::link::{Ended, Heard, Line, Lines, Link, key_of, on_one_line};
use toolgate_mcp::rpc::{Fault, INVALID_REQUEST};
use toolgate_mcp::{Message, Method};

use super::request::Round;
use super::{Judge, Limits, say};

/// Once the client's input has ended: for what it has asked, and then for the server to exit.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const EXIT_TIME: Duration = Duration::from_secs(2);
const LISTING_TRIES: u8 = 3;

/// A request that has yet to be answered.
#[derive(Default)]
pub(super) struct Open {
    /// Set once it is sent. The error says why no answer will come.
    pub answer: Option<oneshot::Sender<Result<String, String>>>,
    pub cancelled: CancellationToken,
    /// The server has asked the client something, or reported progress, since it was sent.
    pub has_begun: bool,
    /// For `subscriptions/listen`: its id as JSON text, and what it wants.
    pub listens: Option<(String, Vec<ListChange>)>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the key of their ids.
    pub open: HashMap<String, Open>,
    /// By the `requestState` that the client was given.
    pub rounds: HashMap<String, Round>,
    /// `None` once the server has ended, or its input has.
    pub to_server: Option<mpsc::Sender<String>>,
    is_initialized: bool,
}

pub(super) struct Session<J> {
    pub judge: J,
    pub limits: Limits,
    /// How many more calls try to get the list of tools first. None do once it has been seen whole.
    pub listings_left: AtomicU8,
    /// Rung whenever the server says anything.
    pub spoke: Notify,
    state: Mutex<State>,
    to_client: mpsc::Sender<String>,
    requests: TaskTracker,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<J: Judge> Session<J> {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub async fn tell_client(&self, message: String) {
        let _ = self.to_client.send(message).await;
    }

    /// Answers and notifications carry no decision, so they pass unjudged.
    async fn pass_to_server(&self, message: &Message<'_>) {
        let to_server = {
            let mut state = self.state();
            state.is_initialized |= message.method_name == "notifications/initialized";
            let cancelled = message
                .params
                .get("requestId")
                .filter(|_| message.method_name == "notifications/cancelled");
            cancelled
                .and_then(|id| state.open.get(&key_of(id)))
                .inspect(|open| open.cancelled.cancel());
            state.to_server.clone()
        };
        if let Some(to_server) = to_server {
            let _ = to_server.send(message.text.to_owned()).await;
        }
    }

    async fn take_from_client(self: Arc<Self>, line: Vec<u8>, turn: oneshot::Sender<()>) {
        match Message::read(&line, Limits::MESSAGE_DEPTH) {
            Ok(message) if matches!(message.method, Method::Notification | Method::Answer) => {
                self.pass_to_server(&message).await
            }
            Ok(request) => self.serve(&request, Some(turn)).await,
            Err(unreadable) => {
                self.tell_client(
                    unreadable.fault.reply(unreadable.id.map_or("null", |id| id.raw()), None),
                )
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
                    self.requests.spawn(self.clone().take_from_client(line, turn));
                    let _ = over.await;
                }
                Line::Overlong => {
                    let problem = format!(
                        "The message is over the limit of {}.",
                        byte_size(self.limits.max_message_bytes)
                    );
                    self.tell_client(Fault::new(INVALID_REQUEST, problem).reply("null", None))
                        .await;
                }
            }
        }
        // A call that waits for approval must not run once its caller has gone.
        self.state()
            .open
            .values()
            .filter(|open| open.answer.is_none() || open.listens.is_some())
            .for_each(|open| open.cancelled.cancel());
        self.requests.close();
        let _ = timeout(ANSWER_TIME, self.requests.wait()).await;
        self.state().to_server = None;
        sleep(EXIT_TIME).await;
    }

    fn fail_sent(&self, why: &str, spares_listeners: bool) {
        for open in self
            .state()
            .open
            .values_mut()
            .filter(|open| !(spares_listeners && open.listens.is_some()))
        {
            let _ = open.answer.take().map(|answer| answer.send(Err(why.to_owned())));
        }
    }

    async fn read_server(&self, mut from_server: mpsc::Receiver<Heard>) -> Ended {
        while let Some(heard) = from_server.recv().await {
            self.spoke.notify_waiters();
            if matches!(heard, Heard::Initiated { .. }) {
                self.state()
                    .open
                    .values_mut()
                    .for_each(|open| open.has_begun |= open.answer.is_some());
            }
            match heard {
                Heard::Response { key, text } => {
                    let answer =
                        self.state().open.get_mut(&key).and_then(|open| open.answer.take());
                    let _ = answer.map(|answer| answer.send(Ok(text)));
                }
                Heard::Initiated { method, text } if self.judge.relays(&method) => {
                    if method == ListChange::Tools.method() {
                        self.listings_left.store(LISTING_TRIES, Relaxed);
                    }
                    self.tell_client(text).await;
                }
                Heard::Initiated { .. } => {}
                Heard::Junk(what) => say(format_args!(
                    "the server wrote {what} to its standard output; it is left out"
                )),
                Heard::Garbled(why) => self.fail_sent(&why, true),
                Heard::Ended(ended) => return ended,
            }
        }
        Ended { cause: "its output was lost".to_owned(), code: 1 }
    }

    async fn announce_changes(&self) {
        let (sender, mut changes) = mpsc::channel::<ListChange>(8);
        let announcing = async {
            while let Some(change) = changes.recv().await {
                let notifications = {
                    let state = self.state();
                    let listeners = state
                        .open
                        .values()
                        .filter_map(|open| open.listens.as_ref())
                        .filter(|(_, wanted)| wanted.contains(&change));
                    Vec::from_iter(
                        listeners
                            .map(|(id, _)| Some(&**id))
                            .chain(state.is_initialized.then_some(None))
                            .map(|id| change.notification(id)),
                    )
                };
                for notification in notifications {
                    self.tell_client(notification).await;
                }
            }
        };
        tokio::join!(self.judge.watch(sender), announcing);
    }
}

/// An empty message ends it.
async fn write_client(mut messages: mpsc::Receiver<String>, gone: CancellationToken) {
    let (mut output, _ends_the_session) = (stdout(), gone.drop_guard());
    while let Some(message) = messages.recv().await.filter(|message| !message.is_empty()) {
        if output
            .write_all((on_one_line(&message) + "\n").as_bytes())
            .await
            .and(output.flush().await)
            .is_err()
        {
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
    let ((to_client, messages), state) =
        (mpsc::channel(8), Mutex::new(State { to_server: Some(to_server), ..State::default() }));
    let session = Arc::new(Session {
        judge,
        limits,
        state,
        to_client,
        listings_left: LISTING_TRIES.into(),
        spoke: Notify::new(),
        requests: TaskTracker::new(),
    });
    let (writing, client) =
        (tokio::spawn(write_client(messages, stopping.clone())), session.clone());
    let reading = tokio::spawn(async move {
        let _ends_the_server = stop;
        tokio::select! {
            () = client.read_client() => {}
            () = client.announce_changes() => {}
            () = stopping.cancelled() => {}
        }
    });
    let Ended { cause, code } = session.read_server(from_server).await;
    if session.state().to_server.take().is_some() && !reading.is_finished() {
        say(format_args!("the server ended ({cause})"));
    }
    session.fail_sent(
        &format!(
            "The server ended before it answered ({cause}), and may have acted on the request."
        ),
        false,
    );
    session.requests.close();
    let _ = timeout(EXIT_TIME, session.requests.wait()).await;
    let _ = timeout(EXIT_TIME, session.judge.flush()).await;
    let _ =
        timeout(ANSWER_TIME, async { tokio::join!(session.tell_client(String::new()), writing) })
            .await;
    code
}
