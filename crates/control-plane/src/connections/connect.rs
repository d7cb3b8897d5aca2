//! Starting to connect an account.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use toolgate_core::ids::ToolboxId;
use toolgate_core::ids::{ConnectionId, GrantId, ServerId};
use toolgate_core::token::{Token, TokenKind, random_secret};
use toolgate_core::toolbox::Narrowing;
use toolgate_core::word_enum;
use toolgate_ledger::ConnectionMode;
use url::Url;
use utoipa::ToSchema;

use super::authority::lists;
use super::client::{OAuthClient, Redemption};
use super::discovery::Protection;
use super::options::{OFFLINE, Options};
use super::store::{Source, Tokens};
use crate::oauth::AuthorizationRequest;
use crate::{Action, Actor, ControlPlane, Error, Result};

pub(super) const MOST_SCOPES: usize = 100;
const ATTEMPTS_A_MINUTE: u32 = 60;

word_enum! {
    pub enum GrantType {
        /// A person signs in, in a browser.
        AuthorizationCode = "authorization_code",
        /// The client signs in as itself, with its id and secret.
        ClientCredentials = "client_credentials",
    }
}

/// Only an admin may give any of these. With none, a member connects their own account.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectRequest {
    /// As the server has it unless given, and at first `shared`.
    pub mode: Option<ConnectionMode>,
    pub grant_type: Option<GrantType>,
    /// For a client that was registered by hand. It is kept, for that issuer alone.
    pub client_id: Option<String>,
    #[schema(value_type = Option<String>, format = Password)]
    pub client_secret: Option<SecretString>,
    /// Space-separated, in place of what the server asks for. It is kept for later sign-ins, until an empty one is given.
    pub scope: Option<String>,
    /// True registers a new client, in place of the one that is kept or Toolgate's metadata document.
    pub register: Option<bool>,
    /// False leaves out the parameter `resource`. Like the next two, it is kept for later sign-ins.
    pub send_resource: Option<bool>,
    /// Accepts metadata that names this issuer, where the server names another.
    pub issuer: Option<String>,
    /// More parameters for the sign-in page, such as `access_type`.
    pub authorization_params: Option<BTreeMap<String, String>>,
    /// Must be true to go from each person's own account to a shared one while others have connected theirs.
    pub confirm: Option<bool>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Connecting {
    /// Open it in a browser that is signed in to the dashboard as you. Null if it is already connected.
    pub authorization_url: Option<String>,
}

/// A sign-in that is under way.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub server: ServerId,
    pub mode: ConnectionMode,
    /// Whether an admin chose that mode, as opposed to finding it so.
    pub sets_mode: bool,
    pub source: Source,
    pub verifier: String,
    /// What the person has already consented to, and goes on with afterwards.
    pub consent: Option<(AuthorizationRequest, GrantId)>,
    #[serde(default)]
    pub narrowing: Narrowing,
    /// The toolbox whose page the person came from.
    #[serde(default)]
    pub toolbox: Option<ToolboxId>,
}

pub(super) fn failed(why: String) -> Error {
    let advice = if why.ends_with("invalid_target") {
        ". An issuer that doesn't know the parameter `resource` takes `send_resource: false`"
    } else {
        ""
    };
    Error::invalid("", format!("The server can't be connected: {why}{advice}."))
}

pub(super) fn is_scope(word: &str) -> bool {
    word.len() <= 200 && word.bytes().all(|byte| byte.is_ascii_graphic())
}

impl ControlPlane {
    /// The one that an admin gives, or else the one that is known to this issuer, or else a new one. Also whether it was known.
    async fn client_at(
        &self,
        actor: &Actor,
        server: ServerId,
        protection: &Protection,
        request: &ConnectRequest,
    ) -> Result<(OAuthClient, bool)> {
        let issuer = &protection.authority.issuer;
        let known = sqlx::query_scalar!(
            "select sealed_client from upstream_clients where server_id = $1 and issuer = $2",
            server.0,
            issuer
        );
        let known =
            known.fetch_optional(&mut *self.authorize(actor, Action::ActForOneself).await?).await?;
        let must_register = request.register == Some(true);
        let client = match (&request.client_id, known.filter(|_| !must_register)) {
            (Some(id), _) => OAuthClient {
                client_id: id.trim().to_owned(),
                client_secret: request
                    .client_secret
                    .as_ref()
                    .map(|secret| secret.expose_secret().trim().to_owned()),
                token_endpoint_auth_method: None,
                registered_for: None,
            },
            (None, Some(sealed)) => {
                return self
                    .open_for(&format!("client {issuer}"), server.0, &sealed)
                    .map(|client| (client, true));
            }
            (None, None) if request.grant_type == Some(GrantType::ClientCredentials) => {
                return Err(Error::invalid(
                    "client_id",
                    "Client credentials take a `client_id` and a `client_secret`.",
                ));
            }
            (None, None) => self
                .become_client(&protection.authority, &protection.scopes, must_register)
                .await
                .map_err(failed)?,
        };
        Ok((client, false))
    }

    /// `is_wary` also objects where nothing is lost, and calls only stop.
    async fn object_to_switch(
        &self,
        actor: &Actor,
        server: ServerId,
        mode: ConnectionMode,
        is_wary: bool,
    ) -> Result<()> {
        let affected = sqlx::query!(
            r#"select (select count(*) from connections where server_id = $1 and user_id <> $2 and sealed_tokens is not null) as "accounts!",
                   (select count(*) from grants where server_id = $1 and token_hash is not null and revoked_at is null) as "grants!""#,
            server.0,
            actor.user.0,
        );
        let affected =
            affected.fetch_one(&mut *self.authorize(actor, Action::ActForOneself).await?).await?;
        match mode {
            ConnectionMode::Shared if affected.accounts > 0 => Err(Error::Unconfirmed(format!(
                "Other members have connected their own accounts ({}). Those would be disconnected for good, and their calls would run as the account that you connect.",
                affected.accounts
            ))),
            ConnectionMode::Personal if is_wary && affected.grants > 0 => {
                Err(Error::Unconfirmed(format!(
                    "A token is nobody's own, so this server's grants that have one ({}) would have every call refused. Only team URLs would work.",
                    affected.grants
                )))
            }
            _ => Ok(()),
        }
    }

    async fn plan_attempt(
        &self,
        actor: &Actor,
        server: ServerId,
        request: &ConnectRequest,
    ) -> Result<Attempt> {
        actor.require(Action::ActForOneself)?;
        let stored = sqlx::query!(
            "select url, sealed_url, connection_mode, oauth_options from servers where id = $1 and deleted_at is null and listing is null
               and ($2 or id in (select server_id from servers_open_to($3)))",
            server.0,
            actor.sees_all_rows(Action::ReadOwn),
            actor.user.0,
        );
        let stored = stored
            .fetch_optional(&mut *self.authorize(actor, Action::ActForOneself).await?)
            .await?
            .ok_or(Error::NotFound("server"))?;
        let current = stored.connection_mode.map(|mode| mode.parse()).transpose()?;
        let is_client_only = request.grant_type == Some(GrantType::ClientCredentials);
        let mode =
            request.mode.or(current).filter(|_| !is_client_only).unwrap_or(ConnectionMode::Shared);
        if mode == ConnectionMode::Shared
            || Some(mode) != current
            || request.client_id.is_some()
            || request.scope.is_some()
            || request.register.is_some()
            || request.send_resource.is_some()
            || request.issuer.is_some()
            || request.authorization_params.is_some()
        {
            actor.require(Action::ManageServers)?;
        }
        if Some(mode) != current && request.confirm != Some(true) {
            self.object_to_switch(actor, server, mode, request.confirm.is_some()).await?;
        }
        self.throttle(&format!("connect {}", actor.user), 60, ATTEMPTS_A_MINUTE).await?;
        crate::servers::require_remote(&stored.url)?;
        let url = crate::servers::StoredUrl { masked: stored.url, sealed: stored.sealed_url };
        let url =
            Url::parse(&url.open(&self.settings.storage_keys, server)?).map_err(Error::internal)?;
        let kept: Option<Options> =
            stored.oauth_options.as_deref().map(serde_json::from_str).transpose()?;
        let mut options = kept.unwrap_or_default().with(request)?;
        let mut protection = self.protection(&url, &mut options).await.map_err(failed)?;
        // Some support it without saying so.
        let methods = &protection.authority.code_challenge_methods_supported;
        if !is_client_only
            && methods.as_ref().is_some_and(|all| !all.is_empty())
            && !lists(methods, "S256")
        {
            return Err(failed("its authorization server doesn't offer PKCE with S256".to_owned()));
        }

        let id =
            ConnectionId::of(server, Some(actor.user).filter(|_| mode == ConnectionMode::Personal));
        let earlier = sqlx::query_scalar!(
            "select scopes from connections where id = $1 and issuer = $2 and coalesce(connected_at >= $3, true)",
            id.0,
            protection.authority.issuer,
            options.scopes_changed_at,
        );
        let earlier = earlier
            .fetch_optional(&mut *self.authorize(actor, Action::ActForOneself).await?)
            .await?
            .unwrap_or_default();
        let Protection { scopes, authority, .. } = &mut protection;
        if let Some(chosen) = &options.scopes {
            scopes.clone_from(chosen);
        }
        scopes.extend(
            earlier.into_iter().filter(|scope| request.scope.is_none() && scope != OFFLINE),
        );
        // Alone, it would take the place of the issuer's default scopes.
        if !is_client_only && !scopes.is_empty() && lists(&authority.scopes_supported, OFFLINE) {
            scopes.push(OFFLINE.to_owned());
        }
        scopes.retain(|scope| is_scope(scope));
        scopes.sort();
        scopes.dedup();
        scopes.truncate(MOST_SCOPES);
        if request.client_secret.is_some() && request.client_id.is_none() {
            return Err(Error::invalid(
                "client_id",
                "Give the `client_id` with its `client_secret`.",
            ));
        }
        let (client, was_known) = self.client_at(actor, server, &protection, request).await?;
        let Protection { authority, resource, scopes } = protection;
        let is_outgrown = client
            .registered_for
            .as_ref()
            .is_some_and(|registered| scopes.iter().any(|scope| !registered.contains(scope)));
        let mut source =
            Source { url, resource, authority, client, scopes, is_client_only, options };
        let is_by_hand = source.client.client_secret.is_some()
            && source.client.token_endpoint_auth_method.is_none();
        if was_known
            && !is_by_hand
            && !is_client_only
            && source.authority.registration_endpoint.is_some()
            && (is_outgrown || self.has_forgotten(&source).await)
        {
            source.client = self
                .become_client(&source.authority, &source.scopes, true)
                .await
                .map_err(failed)?;
        }
        Ok(Attempt {
            server,
            mode,
            sets_mode: Some(mode) != current,
            source,
            verifier: random_secret(),
            consent: None,
            narrowing: Narrowing::default(),
            toolbox: None,
        })
    }

    async fn begin(&self, actor: &Actor, attempt: &Attempt) -> Result<String> {
        let state = Token::generate(TokenKind::OAuth);
        let url =
            self.sign_in_url(&attempt.source, &attempt.verifier, state.reveal()).map_err(failed)?;
        let mut db = self.authorize(actor, Action::ActForOneself).await?;
        sqlx::query!(
            "insert into upstream_sign_ins (state_hash, org_id, user_id, sealed_attempt, expires_at) values ($1, $2, $3, $4, now() + interval '15 minutes')",
            &state.hash().0,
            actor.org.0,
            actor.user.0,
            self.seal_for("attempt", actor.user.0, attempt)?,
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        Ok(url)
    }

    pub async fn connect(
        &self,
        actor: &Actor,
        server: ServerId,
        request: ConnectRequest,
    ) -> Result<Connecting> {
        let attempt = self.plan_attempt(actor, server, &request).await?;
        if !attempt.source.is_client_only {
            return Ok(Connecting { authorization_url: Some(self.begin(actor, &attempt).await?) });
        }
        let answer = self
            .request_token(&attempt.source, Redemption::Credentials)
            .await
            .map_err(|denied| failed(denied.why))?;
        self.keep(actor, &attempt, Tokens::new(attempt.source.clone(), answer, None)).await?;
        Ok(Connecting { authorization_url: None })
    }

    pub(crate) async fn connect_for_consent(
        &self,
        actor: &Actor,
        server: ServerId,
        consent: (AuthorizationRequest, GrantId),
        narrowing: Narrowing,
    ) -> Result<String> {
        let attempt = self.plan_attempt(actor, server, &ConnectRequest::default()).await?;
        self.begin(actor, &Attempt { consent: Some(consent), narrowing, ..attempt }).await
    }

    /// A person's own account at a member. Gives the URL to send the browser to.
    pub async fn connect_for_toolbox(
        &self,
        actor: &Actor,
        server: ServerId,
        toolbox: ToolboxId,
    ) -> Result<String> {
        let (_, accounts) = self.own_accounts(actor, Some(toolbox.into())).await?;
        if accounts.iter().all(|account| account.server_id != server) {
            return Err(Error::NotFound("server that takes your own account"));
        }
        let attempt = self.plan_attempt(actor, server, &ConnectRequest::default()).await?;
        self.begin(actor, &Attempt { toolbox: Some(toolbox), ..attempt }).await
    }
}
