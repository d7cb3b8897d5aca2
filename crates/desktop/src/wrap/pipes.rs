//! The ways to the client and to the server, which all requests share, and one request's use of them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use toolgate_client::link::key_of;
use toolgate_core::json::Json;
use toolgate_engine::confirmation::{Answer, Question};
use toolgate_engine::ledger::{Ending, Permit};
use toolgate_engine::{Failure, Frame, ListChange, Outgoing, Released, Summary, Upstream};
use toolgate_mcp::{Message, Method};

/// While it is held, the client's later messages wait, so that they reach the server in order.
pub(super) type Turn = Option<oneshot::Sender<()>>;

/// A request that has yet to be answered.
#[derive(Default)]
pub(super) struct Unanswered {
    /// Set once it is sent. The error says why no answer will come.
    pub answer: Option<oneshot::Sender<Result<String, Failure>>>,
    pub cancelled: CancellationToken,
    /// The server has asked the client something, or reported progress, since it was sent.
    pub has_begun: bool,
    /// For `subscriptions/listen`: its id as JSON text, and what it wants.
    pub listens: Option<(String, Vec<ListChange>)>,
}

#[derive(Default)]
pub(super) struct State {
    /// By the key of their ids, as are the next.
    pub requests: HashMap<String, Unanswered>,
    /// Those that were cancelled, and that the server may still answer, with the time when it no longer does.
    pub abandoned: HashMap<String, Instant>,
    /// What the wrap itself has asked the client.
    pub questions: HashMap<String, oneshot::Sender<Answer>>,
    /// `None` once the server has ended, or its input has.
    pub to_server: Option<mpsc::Sender<String>>,
    pub is_initialized: bool,
    /// As a legacy client said in its handshake.
    pub offers_forms: bool,
}

pub(super) struct Pipes {
    pub state: Mutex<State>,
    /// `None` ends the output.
    pub to_client: mpsc::Sender<Option<Released>>,
    /// Rung whenever the server says anything.
    pub spoke: Notify,
    pub silence: Duration,
}

/// Its id is taken until it is dropped.
pub(super) struct OpenRequest<'a> {
    pub pipes: &'a Pipes,
    pub cancelled: CancellationToken,
    key: String,
    method: Method,
    turn: Turn,
    answer: Option<oneshot::Receiver<Result<String, Failure>>>,
    unread: Option<Frame>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the form down if the call ends before it is answered.
struct OpenQuestion<'a> {
    pipes: &'a Pipes,
    key: String,
    withdrawal: Option<Released>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if self.pipes.state().questions.remove(&self.key).is_some() {
            let _ = self.pipes.to_client.try_send(self.withdrawal.take());
        }
    }
}

impl Pipes {
    /// Shows a legacy client a form. Dropping the future withdraws it.
    pub async fn ask(&self, Question { id, request, withdrawal }: Question) -> Answer {
        let key = key_of(Json::edited(&id));
        let (asker, answer) = oneshot::channel();
        self.state().questions.insert(key.clone(), asker);
        let _open = OpenQuestion { pipes: self, key, withdrawal: Some(withdrawal) };
        self.tell_client(request).await;
        answer.await.unwrap_or(Answer::Dismissed)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub async fn tell_client(&self, message: Released) {
        let _ = self.to_client.send(Some(message)).await;
    }

    /// `None` while another request has the same id: one's reply could pass through the other's filter.
    pub fn open(&self, request: &Message<'_>, turn: Turn) -> Option<OpenRequest<'_>> {
        let id = request.id.unwrap_or(Json::NULL);
        let key = key_of(id);
        let listens = (request.method == Method::Listen)
            .then(|| (id.raw().to_owned(), Summary::of(request).subscribed));
        let mut state = self.state();
        state.abandoned.retain(|_, until| *until > Instant::now());
        if state.requests.contains_key(&key) || state.abandoned.contains_key(&key) {
            return None;
        }
        let unanswered = state
            .requests
            .entry(key.clone())
            .or_insert(Unanswered { listens, ..Unanswered::default() });
        // For the same reason, a list keeps its id until it is answered.
        let cancelled = if request.method.list_key().is_some() {
            CancellationToken::new()
        } else {
            unanswered.cancelled.clone()
        };
        Some(OpenRequest {
            pipes: self,
            cancelled,
            key,
            method: request.method,
            turn,
            answer: None,
            unread: None,
        })
    }
}

impl OpenRequest<'_> {
    /// For a call that waits for a person.
    pub fn give_up_turn(&mut self) {
        self.turn = None;
    }

    pub async fn write(&mut self, message: String) -> Result<(), Failure> {
        let (answer, answered) = oneshot::channel();
        self.answer = Some(answered);
        let to_server = {
            let mut state = self.pipes.state();
            state.requests.entry(self.key.clone()).or_default().answer = Some(answer);
            state.to_server.clone()
        };
        let ended =
            || Failure(Ending::NOT_SENT, "The server has ended, so nothing was sent.".to_owned());
        to_server.ok_or_else(ended)?.send(message).await.map_err(|_| ended())?;
        self.give_up_turn();
        Ok(())
    }

    pub async fn read(&mut self) -> Result<String, Failure> {
        let answered = self.answer.take().ok_or_else(Failure::no_response)?;
        let Pipes { spoke, silence, .. } = self.pipes;
        let falls_silent = async { while timeout(*silence, spoke.notified()).await.is_ok() {} };
        tokio::select! {
            answer = answered => answer.map_err(|_| Failure::no_response())?,
            () = falls_silent, if self.method != Method::Listen => Err(Failure::silence(*silence)),
        }
    }

    pub fn has_begun(&self) -> bool {
        self.pipes.state().requests.get(&self.key).is_some_and(|request| request.has_begun)
    }
}

impl Upstream for OpenRequest<'_> {
    async fn send(
        &mut self,
        _: &Permit,
        outgoing: Outgoing<'_>,
    ) -> Result<Option<StatusCode>, Failure> {
        self.write(String::from_utf8_lossy(&outgoing.body).into_owned()).await.map(|()| None)
    }

    async fn next(&mut self) -> Result<Option<Frame>, Failure> {
        if self.unread.is_none() {
            self.unread = Some(Frame::message(self.read().await?));
            if self.has_begun() {
                return Ok(Some(Frame::Activity));
            }
        }
        Ok(self.unread.take())
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        let mut state = self.pipes.state();
        let is_unanswered =
            state.requests.remove(&self.key).is_some_and(|own| own.answer.is_some());
        if is_unanswered && self.cancelled.is_cancelled() && self.method != Method::Listen {
            state
                .abandoned
                .insert(std::mem::take(&mut self.key), Instant::now() + self.pipes.silence);
        }
    }
}
