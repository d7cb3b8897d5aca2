//! Access tokens for servers that take OAuth. Gateways never see a refresh token: they report a
//! refusal, and wait for the control plane to publish what came of it.

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use toolgate_core::ids::{ConnectionId, Shard};
use toolgate_core::seal::Keyring;
use toolgate_core::word_enum;
use url::Url;

use crate::connection::{Error, Ledger, QUICK};
use crate::entries::{from_json, to_json};

const TROUBLES_PER_READ: usize = 100;

word_enum! {
    pub enum ConnectionMode {
        /// Every call uses one account.
        Shared = "shared",
        /// Each member's calls use their own.
        Personal = "personal",
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConnectionEntry {
    sealed_token: String,
}

impl ConnectionEntry {
    /// Sealed to the server's origin, as its other credentials are.
    pub fn new(id: ConnectionId, url: &Url, token: &str, keys: &Keyring) -> Self {
        let origin = url.origin().ascii_serialization();
        Self {
            sealed_token: keys
                .seal_text(&[b"connection", id.0.as_bytes(), origin.as_bytes()], token.as_bytes()),
        }
    }

    pub fn authorization(
        &self,
        id: ConnectionId,
        origin: &str,
        keys: &Keyring,
    ) -> Option<HeaderValue> {
        let token = keys
            .open_text(&[b"connection", id.0.as_bytes(), origin.as_bytes()], &self.sealed_token)
            .ok()?;
        let mut value = HeaderValue::from_bytes(&[b"Bearer ", &token[..]].concat()).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

/// A server has refused this version of a connection's token.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub connection: ConnectionId,
    pub version: i64,
    /// What it asked for, if the token was good but not enough.
    pub wanted_scope: Option<String>,
}

impl Ledger {
    /// Of many reports of the same trouble, one gets through.
    pub async fn report_trouble(&self, shard: Shard, trouble: &Trouble) -> Result<(), Error> {
        let name = format!(
            "{}/{}/{}",
            trouble.connection,
            trouble.version,
            trouble.wanted_scope.is_some()
        );
        let json = to_json(trouble);
        let reporting = self.call(&self.scripts().trouble, shard, QUICK, |command| {
            command.arg(&name).arg(&json);
        });
        reporting.await
    }

    /// The oldest, each after its id.
    pub async fn read_troubles(
        &self,
        shard: Shard,
    ) -> Result<Vec<(String, Option<Trouble>)>, Error> {
        self.read_stream(shard, "troubles", TROUBLES_PER_READ, |fields| from_json(fields.last()?))
            .await
    }

    pub async fn finish_troubles(&self, shard: Shard, ids: &[String]) -> Result<(), Error> {
        self.delete_from_stream(shard, "troubles", ids).await
    }
}
