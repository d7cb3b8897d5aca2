//! One client at one server, and the names and seals that keep it apart from every other.

use std::sync::Arc;

use http::HeaderMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toolgate_core::token::fingerprint;
use toolgate_engine::Ledger;
use toolgate_mcp::eras::{Client, LogLevel};

use crate::route::{RedisLedger, Route};

#[derive(Clone)]
pub(super) struct Party {
    pub ledger: RedisLedger,
    pub client: Arc<Client>,
    /// The client is.
    pub is_modern: bool,
    /// What a modern request has asked for. A legacy session's is in the ledger.
    pub level: Option<LogLevel>,
    pub trace: HeaderMap,
}

impl Party {
    /// The same client, at another route.
    pub fn at(&self, route: &Arc<Route>) -> Self {
        Self { ledger: self.ledger.with(route.clone()), trace: HeaderMap::new(), ..self.clone() }
    }

    /// Each of a toolbox's members, or else its one server.
    pub fn at_servers(&self) -> Vec<Self> {
        self.ledger.route.to_servers().map(|route| self.at(route)).collect()
    }

    pub fn server_is_modern(&self) -> bool {
        self.ledger.route.server.eras.is_modern_for(self.is_modern)
    }

    pub fn is_member(&self) -> bool {
        self.ledger.context().member().is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.ledger.context().target.paused.is_some()
    }

    /// Names something of this caller's, alike on every replica.
    pub fn name(&self, what: &str) -> String {
        let Route { context, credential, .. } = &*self.ledger.route;
        let pass = credential.pass.map(|pass| pass.0).unwrap_or_default();
        fingerprint(&[context.caller.grant.0.as_bytes(), pass.as_bytes(), what.as_bytes()].concat())
    }

    /// A client with no session shares one with the caller's others that can do the same.
    pub fn session_name(&self) -> String {
        let server = &self.ledger.route.server;
        let client = self.client.session.as_ref().unwrap_or(&self.client.capabilities);
        let level = self.level.map_or("", LogLevel::as_str);
        let (id, uri) = (server.id, &server.uri);
        self.name(&format!("session {id} {uri} {} {level} {client}", self.is_modern))
    }

    /// Where what the server says outside any request goes: to the client's own stream, or else to its calls.
    pub fn inbox_name(&self) -> String {
        match &self.client.session {
            Some(session) => self.name(&format!("stream {session}")),
            None => self.session_name(),
        }
    }

    /// Likewise, for the progress of one call among those that share a session. The token is JSON.
    pub fn progress_inbox_name(&self, token: &str) -> String {
        self.name(&format!("progress {} {token}", self.session_name()))
    }

    pub fn seal(&self, name: &str, value: &impl Serialize) -> String {
        let keys = &self.ledger.context().settings.state_keys;
        keys.seal_text(
            &[b"stand-in", name.as_bytes()],
            &serde_json::to_vec(value).unwrap_or_default(),
        )
    }

    pub fn open<T: DeserializeOwned>(&self, name: &str, sealed: &str) -> Option<T> {
        let keys = &self.ledger.context().settings.state_keys;
        serde_json::from_slice(&keys.open_text(&[b"stand-in", name.as_bytes()], sealed).ok()?).ok()
    }
}
