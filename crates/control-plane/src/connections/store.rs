//! A connection's tokens, as Postgres keeps them and gateways get them.

use chrono::TimeDelta;
use http::header::AUTHORIZATION;
use oauth2::TokenResponse;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::{ConnectionId, ServerId};
use toolgate_ledger::{ConnectionEntry, Entry, Publication};
use url::Url;
use uuid::Uuid;

use super::authority::Authority;
use super::client::{Issued, OAuthClient};
use crate::servers::Endpoint;
use crate::{ControlPlane, Error, Result};

/// How much of its life a token has used when it is renewed.
const RENEWED_AT: f64 = 0.8;

/// All that is needed to get tokens for one server.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Source {
    /// The server's URL. Its tokens go to no other origin.
    pub url: Url,
    pub resource: String,
    pub authority: Authority,
    pub client: OAuthClient,
    pub scopes: Vec<String>,
    /// The client signs in as itself, with no person.
    pub is_client_only: bool,
    #[serde(default)]
    pub options: super::options::Options,
}

impl Source {
    pub(super) fn is_good_at(&self, url: &Url) -> bool {
        self.url.origin() == url.origin()
            && (self.url.path() == url.path() || super::discovery::covers(&self.resource, url))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Tokens {
    pub source: Source,
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Option<DateTime>,
}

impl Tokens {
    /// What whoever connected it should know.
    pub fn notes(&self) -> Vec<String> {
        let Source { authority, is_client_only, .. } = &self.source;
        let all = [
            (
                self.refresh.is_none(),
                "No refresh token came, so it stops working when its token expires. Some issuers give one only for `access_type=offline` in `authorization_params`.",
            ),
            (
                authority.code_challenge_methods_supported.as_ref().is_none_or(Vec::is_empty),
                "Its issuer doesn't say that it supports PKCE. S256 was used all the same.",
            ),
        ];
        all.into_iter()
            .filter(|(applies, _)| *applies && !is_client_only)
            .map(|(_, note)| note.to_owned())
            .collect()
    }

    /// A server that doesn't rotate its refresh token leaves it out of the answer.
    pub fn new(source: Source, issued: Issued, earlier_refresh: Option<String>) -> Self {
        let seconds = issued.expires_in().map(|lifetime| lifetime.as_secs_f64());
        let refresh = issued.refresh_token.map(|token| token.into_secret());
        let refresh = refresh.filter(|token| !token.is_empty()).or(earlier_refresh);
        let wait = seconds.filter(|_| refresh.is_some() || source.is_client_only);
        let renew_at = wait.map(|seconds| {
            clock::now() + TimeDelta::seconds((seconds * RENEWED_AT).clamp(2.0, 1e8) as i64)
        });
        Self { source, access: issued.access_token.into_secret(), refresh, renew_at }
    }
}

/// Retires the tokens of those who have left, and of servers that no longer use them. Gives them, to be published.
pub(crate) async fn disconnect_unentitled(db: &mut PgConnection, org: Uuid) -> Result<Vec<Uuid>> {
    let forgetting = sqlx::query_scalar!(
        "update connections c set sealed_tokens = null, problem = null, scopes = '{}', version = c.version + 1 from servers s
         where c.org_id = $1 and s.id = c.server_id and (c.sealed_tokens is not null or c.problem is not null) and (
             s.connection_mode is null or s.deleted_at is not null
             or (c.user_id is null) <> (s.connection_mode = 'shared')
             or (c.user_id is not null and not exists (select from memberships where org_id = $1 and user_id = c.user_id))
         ) returning c.id",
        org,
    );
    Ok(forgetting.fetch_all(db).await?)
}

impl ControlPlane {
    pub(super) fn seal_for(
        &self,
        purpose: &str,
        id: Uuid,
        value: &impl Serialize,
    ) -> Result<Vec<u8>> {
        Ok(self
            .settings
            .storage_keys
            .seal(&[purpose.as_bytes(), id.as_bytes()], &serde_json::to_vec(value)?))
    }

    pub(super) fn open_for<T: serde::de::DeserializeOwned>(
        &self,
        purpose: &str,
        id: Uuid,
        sealed: &[u8],
    ) -> Result<T> {
        Ok(serde_json::from_slice(
            &self
                .settings
                .storage_keys
                .open(&[purpose.as_bytes(), id.as_bytes()], sealed)
                .map_err(Error::internal)?,
        )?)
    }

    /// With the client's secret as an admin last gave it, which may be newer than the connection.
    pub(super) async fn open_tokens(
        &self,
        id: Uuid,
        server: Uuid,
        sealed: &[u8],
    ) -> Result<Tokens> {
        let mut tokens: Tokens = self.open_for("tokens", id, sealed)?;
        let Source { authority: Authority { issuer, .. }, client, .. } = &mut tokens.source;
        let kept = sqlx::query_scalar!(
            "select sealed_client from upstream_clients where server_id = $1 and issuer = $2",
            server,
            &*issuer
        );
        if let Some(sealed) = kept.fetch_optional(self.database.across_tenants()).await? {
            let latest: OAuthClient =
                self.open_for(&format!("client {issuer}"), server, &sealed)?;
            if latest.client_id == client.client_id {
                *client = latest;
            }
        }
        Ok(tokens)
    }

    pub(crate) async fn connection_publications(
        &self,
        db: &mut PgConnection,
        ids: &[Uuid],
    ) -> Result<Vec<Publication>> {
        let rows = sqlx::query!(
            "select id, version, case when not is_suspended then sealed_tokens end as sealed_tokens from connections where id = any($1)",
            ids
        )
        .fetch_all(db)
        .await?;
        let publications = rows.into_iter().map(|row| {
            let tokens = row.sealed_tokens.and_then(|sealed| {
                self.open_for::<Tokens>("tokens", row.id, &sealed).inspect_err(Error::log).ok()
            });
            let entry = tokens.map(|tokens| {
                ConnectionEntry::new(
                    row.id.into(),
                    &tokens.source.url,
                    &tokens.access,
                    &self.settings.publish_keys,
                )
            });
            Publication { id: row.id, version: row.version, entry: entry.map(Entry::Connection) }
        });
        Ok(publications.collect())
    }

    /// Whether the server's accounts were connected for a resource that this URL is no part of.
    pub(crate) async fn outgrows_connections(&self, server: ServerId, url: &Url) -> Result<bool> {
        let finding = sqlx::query!(
            r#"select id, sealed_tokens as "sealed!" from connections where server_id = $1 and sealed_tokens is not null limit 1"#,
            server.0,
        );
        let Some(row) = finding.fetch_optional(self.database.across_tenants()).await? else {
            return Ok(false);
        };
        Ok(!self.open_for::<Tokens>("tokens", row.id, &row.sealed)?.source.is_good_at(url))
    }

    /// Has discovery use the shared account, or else an admin's. Gives that connection and its version.
    pub(crate) async fn authorize_discovery(
        &self,
        server: ServerId,
        endpoint: &mut Endpoint,
    ) -> Result<Option<(ConnectionId, i64)>> {
        let row = sqlx::query!(
            r#"select c.id, c.version, c.sealed_tokens as "sealed!" from connections c left join memberships m using (org_id, user_id)
               where c.server_id = $1 and c.sealed_tokens is not null and (c.user_id is null or m.role = 'admin')
               order by c.user_id is not null, c.is_suspended, c.connected_at limit 1"#,
            server.0,
        );
        let Some(row) = row.fetch_optional(self.database.across_tenants()).await? else {
            return Ok(None);
        };
        let tokens: Tokens = self.open_for("tokens", row.id, &row.sealed)?;
        if !tokens.source.is_good_at(&endpoint.url) {
            return Ok(None);
        }
        endpoint.headers.insert(
            AUTHORIZATION,
            format!("Bearer {}", tokens.access).parse().map_err(Error::internal)?,
        );
        Ok(Some((row.id.into(), row.version)))
    }
}
