//! Protocol state rides with the client, sealed to its purpose, its grant and its caller: any replica can open
//! it, and nobody can use another's.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolgate_core::clock;
use toolgate_core::ids::{CallId, GrantId, UserId};
use toolgate_core::seal::Keyring;
use toolgate_ledger::{Charged, Permit, SingleUse};
use toolgate_mcp::Method;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    Session,
    Event,
    Task,
    Round,
    Permit,
    Question,
}

/// The request that a reply answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    /// As JSON text.
    pub id: String,
    pub method: Method,
}

/// What an event id stands for. A resumed stream is filtered as the first one was.
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Debug, Serialize, Deserialize)]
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
    pub refundable: Vec<Charged>,
    /// The server's own state, as JSON text.
    pub upstream: Option<String>,
}

impl RoundState {
    /// For the round after the one that this permit is for.
    pub fn after(
        permit: &Permit,
        earlier: Option<&Self>,
        request: String,
        upstream: Option<String>,
    ) -> Self {
        let (once, refundable) = permit.continuation();
        Self {
            is_approved: permit.is_approved() || earlier.is_some_and(|round| round.is_approved),
            first: earlier.map_or(permit.call_id(), |round| round.first),
            rounds: earlier.map_or(0, |round| round.rounds) + 1,
            expires_ms: (clock::now() + SingleUse::LIFETIME).timestamp_millis(),
            request,
            upstream,
            once,
            refundable,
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
        };
        [purpose, self.grant.0.as_bytes(), self.user.as_ref().map_or(&[], |user| user.0.as_bytes())]
    }

    pub fn seal(&self, purpose: Purpose, plain: &[u8]) -> String {
        self.keys.seal_text(&self.context(purpose), plain)
    }

    pub fn open(&self, purpose: Purpose, sealed: &str) -> Option<Vec<u8>> {
        self.keys.open_text(&self.context(purpose), sealed).ok()
    }

    pub fn seal_json(&self, purpose: Purpose, state: &impl Serialize) -> String {
        self.seal(purpose, &serde_json::to_vec(state).unwrap_or_default())
    }

    pub fn open_json<T: DeserializeOwned>(&self, purpose: Purpose, sealed: &str) -> Option<T> {
        serde_json::from_slice(&self.open(purpose, sealed)?).ok()
    }
}
