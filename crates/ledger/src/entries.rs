//! What the control plane publishes and gateways enforce: grants, policies, servers and toolboxes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{OrgId, PolicyId, ServerId, Shard};
use toolgate_core::masking::has_path_key;
use toolgate_core::pin::ServerTools;
use toolgate_core::seal::Keyring;
use toolgate_core::token::TokenHash;
use toolgate_core::toolbox::{Listing, Naming, Offer};
use toolgate_mcp::eras::Eras;
use url::Url;
use uuid::Uuid;

use crate::connection::{Error, Ledger, PATIENT, QUICK};
use crate::{
    ConnectionEntry, ConnectionMode, IssuerEntry, OrganizationEntry, PassEntry, header_lines,
};

/// Tagged with its kind, so that one kind's id can't be used to fetch another.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Organization(OrganizationEntry),
    Grant(GrantEntry),
    Policy(PolicyEntry),
    Server(ServerEntry),
    Toolbox(ToolboxEntry),
    Pass(PassEntry),
    Connection(ConnectionEntry),
    Issuer(IssuerEntry),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GrantEntry {
    pub org: OrgId,
    /// Or its toolbox.
    pub server: ServerId,
    pub policy: Option<PolicyId>,
    /// `None` for a team's grant, which takes passes instead.
    pub token_hash: Option<TokenHash>,
    pub expires_at: Option<DateTime>,
    pub is_shadow: bool,
}

/// Published only while a grant uses it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PolicyEntry {
    /// The policy's own, for the log.
    pub version: i64,
    /// As it was typed, since rules are named by their place in it.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServerEntry {
    /// With no path or query if it has `sealed_url`.
    pub url: Url,
    /// For one that may hold a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed_url: Option<String>,
    sealed_headers: String,
    pub tools: ServerTools,
    /// `None` unless it is reached with OAuth.
    pub connections: Option<ConnectionMode>,
    #[serde(default)]
    pub eras: Eras,
    #[serde(default)]
    pub pass_headers: Vec<String>,
    #[serde(default)]
    pub user_header: Option<String>,
    /// With its name, while it is in a toolbox.
    #[serde(default)]
    pub offer: Option<Box<(String, Offer)>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolboxEntry {
    pub name: String,
    pub listing: Listing,
    pub members: Vec<MemberEntry>,
    /// Members gain tools by themselves, so gateways keep to this too.
    pub max_tools: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberEntry {
    pub server: ServerId,
    pub policy: PolicyId,
    pub naming: Naming,
}

impl ServerEntry {
    /// The URL of a server that runs on members' machines.
    pub const LOCAL_URL: &str = "stdio:";

    /// Seals the headers to the URL's origin, so that changing the URL in Redis can't send them elsewhere.
    pub fn new(
        id: ServerId,
        mut url: Url,
        headers: &HeaderMap,
        tools: ServerTools,
        connections: Option<ConnectionMode>,
        keys: &Keyring,
    ) -> Self {
        let origin = url.origin().ascii_serialization();
        let sealed = keys.seal(
            &[b"credential", id.0.as_bytes(), origin.as_bytes()],
            &header_lines::write(headers),
        );
        let sealed_url = (url.query().is_some() || has_path_key(&url)).then(|| {
            let sealed =
                keys.seal(&[b"url", id.0.as_bytes(), origin.as_bytes()], url.as_str().as_bytes());
            url.set_path("");
            url.set_query(None);
            STANDARD.encode(sealed)
        });
        Self {
            url,
            sealed_url,
            sealed_headers: STANDARD.encode(sealed),
            tools,
            connections,
            eras: Eras::Both,
            pass_headers: Vec::new(),
            user_header: None,
            offer: None,
        }
    }

    pub fn open_url(&self, id: ServerId, keys: &Keyring) -> Option<String> {
        let Some(sealed) = &self.sealed_url else { return Some(self.url.to_string()) };
        let (origin, sealed) =
            (self.url.origin().ascii_serialization(), STANDARD.decode(sealed).ok()?);
        String::from_utf8(keys.open(&[b"url", id.0.as_bytes(), origin.as_bytes()], &sealed).ok()?)
            .ok()
    }

    pub fn open_headers(&self, id: ServerId, keys: &Keyring) -> Option<HeaderMap> {
        let origin = self.url.origin().ascii_serialization();
        let sealed = STANDARD.decode(&self.sealed_headers).ok()?;
        let lines =
            keys.open(&[b"credential", id.0.as_bytes(), origin.as_bytes()], &sealed).ok()?;
        header_lines::read(&lines)
    }
}

#[derive(Debug)]
pub struct Publication {
    pub id: Uuid,
    pub version: i64,
    /// `None` leaves a tombstone.
    pub entry: Option<Entry>,
}

#[derive(Debug)]
pub struct Fetched {
    /// 0 if nothing was ever published under the id.
    pub version: i64,
    pub entry: Option<Entry>,
}

#[derive(Debug)]
pub struct Unparsed {
    version: i64,
    pub json: Vec<u8>,
}

impl Unparsed {
    pub fn parse(&self) -> Result<Fetched, Error> {
        let entry = if self.json.is_empty() {
            None
        } else {
            Some(from_json(&self.json).ok_or(Error::Unreadable)?)
        };
        Ok(Fetched { version: self.version, entry })
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(1024);
    #[expect(clippy::expect_used, reason = "the ledger's types have only string keys")]
    serde_json::to_writer(&mut json, value).expect("a ledger type is JSON");
    json
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

impl Ledger {
    /// Stores each entry, unless a later version of it is already there.
    pub async fn publish(&self, shard: Shard, publications: &[Publication]) -> Result<(), Error> {
        let data: Vec<_> = publications
            .iter()
            .map(|each| each.entry.as_ref().map(to_json).unwrap_or_default())
            .collect();
        self.call(&self.scripts().entries, shard, PATIENT, |command| {
            command.arg("publish");
            for (publication, data) in publications.iter().zip(&data) {
                command.arg(publication.id.to_string()).arg(publication.version).arg(data);
            }
        })
        .await
    }

    /// Calls that need these entries are then unavailable, until they are published again.
    pub async fn withdraw(&self, shard: Shard, ids: &[Uuid]) -> Result<(), Error> {
        let ids = Vec::from_iter(ids.iter().map(Uuid::to_string));
        self.call(&self.scripts().entries, shard, PATIENT, |command| {
            _ = command.arg("withdraw").arg(&ids)
        })
        .await
    }

    pub async fn fetch(&self, shard: Shard, id: Uuid) -> Result<Fetched, Error> {
        self.fetch_unparsed(shard, id).await?.parse()
    }

    /// For a server or a policy, which may be megabytes long.
    pub async fn fetch_unparsed(&self, shard: Shard, id: Uuid) -> Result<Unparsed, Error> {
        let (version, json) =
            self.look_up("fetch", shard, &[id]).await?.pop().ok_or(Error::Unreadable)?;
        Ok(Unparsed { version, json })
    }

    /// The current version of each id, in order.
    pub async fn versions(&self, shard: Shard, ids: &[Uuid]) -> Result<Vec<i64>, Error> {
        Ok(self
            .look_up("versions", shard, ids)
            .await?
            .into_iter()
            .map(|(version, _)| version)
            .collect())
    }

    async fn look_up(
        &self,
        operation: &str,
        shard: Shard,
        ids: &[Uuid],
    ) -> Result<Vec<(i64, Vec<u8>)>, Error> {
        let ids: Vec<String> = ids.iter().map(Uuid::to_string).collect();
        let found: Option<_> = self
            .call(&self.scripts().entries, shard, QUICK, |command| {
                command.arg(operation).arg(&ids);
            })
            .await?;
        found.ok_or(Error::NotReady).inspect_err(|_| self.doubt(shard))
    }
}
