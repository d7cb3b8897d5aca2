//! Protocol state rides with the client, sealed to its purpose, its grant and its caller: any replica can open
//! it, and nobody can use another's.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolgate_core::clock;
use toolgate_core::ids::{CallId, GrantId, ServerId, UserId};
use toolgate_core::seal::Keyring;
use toolgate_mcp::Method;

use crate::ledger::{Charged, Continuation, SingleUse};

/// No UTF-8 text has it.
const AFTER_TASK_ID: u8 = 0xff;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    Session,
    Event,
    Task,
    Round,
    Permit,
    Question,
    Confirmation,
    Marks,
}

/// The call that a task or an event belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub server: ServerId,
    pub tool: Option<String>,
    pub call: CallId,
}

/// What a task's id stands for.
#[derive(Debug, Clone)]
pub(crate) struct Task {
    pub upstream: String,
    /// `None` for one that the server named outside any call.
    pub origin: Option<Origin>,
}

/// The request that a reply answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    /// As JSON text.
    pub id: String,
    pub method: Method,
    pub origin: Option<Origin>,
}

/// What an event id stands for. A resumed stream is filtered as the first one was.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EventState {
    pub upstream: String,
    pub asked: Option<Asked>,
}

/// What the id of a server's request stands for, where there is no session to say whom it asked.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct QuestionState {
    /// As JSON text.
    pub upstream: String,
    /// A server that restarts uses its ids again, for other callers.
    pub expires_ms: i64,
}

/// What `requestState` stands for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RoundState {
    pub first: CallId,
    /// How many rounds have been answered.
    pub rounds: u32,
    /// A digest of the method, its subject and its arguments.
    pub request: String,
    pub expires_ms: i64,
    pub once: SingleUse,
    /// A person approved its first round.
    pub is_approved: bool,
    /// It was given in the modern era. In the other, a server would take its next round for a new call.
    #[serde(default)]
    pub is_modern: bool,
    pub refundable: Vec<Charged>,
    /// The marks that the caller had only once its first round had set them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own_marks: Vec<String>,
    /// The server's own state, as JSON text.
    pub upstream: Option<String>,
}

impl RoundState {
    /// For the round after the one that was permitted.
    pub fn after(
        permitted: &Continuation,
        earlier: Option<&Self>,
        request: String,
        upstream: Option<String>,
    ) -> Self {
        Self {
            is_approved: permitted.is_approved || earlier.is_some_and(|round| round.is_approved),
            is_modern: false,
            first: earlier.map_or(permitted.call, |round| round.first),
            rounds: earlier.map_or(0, |round| round.rounds) + 1,
            expires_ms: (clock::now() + SingleUse::LIFETIME).timestamp_millis(),
            request,
            upstream,
            once: SingleUse {
                name: permitted.call.to_string(),
                epoch: permitted.epoch.to_string(),
            },
            refundable: permitted.refundable.clone(),
            own_marks: earlier.map_or(&permitted.new_marks, |round| &round.own_marks).clone(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sealer<'a> {
    pub keys: &'a Keyring,
    pub grant: GrantId,
    pub user: Option<UserId>,
}

impl Sealer<'_> {
    fn context(&self, purpose: Purpose) -> [&[u8]; 3] {
        let purpose: &[u8] = match purpose {
            Purpose::Session => b"session",
            Purpose::Event => b"event",
            Purpose::Task => b"task",
            Purpose::Round => b"round",
            Purpose::Permit => b"permit",
            Purpose::Question => b"question",
            Purpose::Confirmation => b"confirmation",
            Purpose::Marks => b"marks",
        };
        [purpose, self.grant.0.as_bytes(), self.user.as_ref().map_or(&[], |user| user.0.as_bytes())]
    }

    pub fn seal(&self, purpose: Purpose, plain: &[u8]) -> String {
        self.keys.seal_text(&self.context(purpose), plain)
    }

    pub fn open(&self, purpose: Purpose, sealed: &str) -> Option<Vec<u8>> {
        self.keys.open_text(&self.context(purpose), sealed).ok()
    }

    /// The same task always gives the same text, since clients compare ids.
    pub fn seal_task(&self, id: &str, origin: Option<&Origin>) -> String {
        let mut plain = id.as_bytes().to_vec();
        if let Some(origin) = origin {
            plain.push(AFTER_TASK_ID);
            plain.extend(serde_json::to_vec(origin).unwrap_or_default());
        }
        self.seal(Purpose::Task, &plain)
    }

    pub fn open_task(&self, sealed: &str) -> Option<Task> {
        let plain = self.open(Purpose::Task, sealed)?;
        let mut parts = plain.splitn(2, |byte| *byte == AFTER_TASK_ID);
        let upstream = str::from_utf8(parts.next()?).ok()?.to_owned();
        Some(Task { upstream, origin: parts.next().map(serde_json::from_slice).transpose().ok()? })
    }

    pub fn seal_json(&self, purpose: Purpose, state: &impl Serialize) -> String {
        self.seal(purpose, &serde_json::to_vec(state).unwrap_or_default())
    }

    pub fn open_json<T: DeserializeOwned>(&self, purpose: Purpose, sealed: &str) -> Option<T> {
        serde_json::from_slice(&self.open(purpose, sealed)?).ok()
    }
}
