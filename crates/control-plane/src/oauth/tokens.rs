//! The token and revocation endpoints.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_core::clock;
use toolgate_core::ids::{self, GrantId, PassId};
use toolgate_core::token::{Token, TokenHash, TokenKind, code_challenge};
use toolgate_ledger::Claims;
use url::Url;
use uuid::Uuid;

use super::OAuthError;
use super::passes::{self, NewPass};
use crate::{Action, Actor, ControlPlane, Error, Result, Role};

/// Clients refresh one token from several processes, in bursts of over a minute.
const GRACE_SECONDS: f64 = 120.0;
/// Later, it is taken for a process that was idle: this often, and within a week of its first use.
const LATE_USES: i32 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenRequest {
    grant_type: String,
    client_id: String,
    client_secret: Option<String>,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
    /// The one to revoke.
    token: String,
}

impl TokenRequest {
    /// Takes the client from an `Authorization` header, where that has one.
    pub fn with_basic(self, authorization: Option<&str>) -> Self {
        let encoded = authorization
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
        let pair = encoded
            .and_then(|(_, encoded)| String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok());
        match pair.as_deref().and_then(|pair| pair.split_once(':')) {
            Some((id, secret)) => {
                Self { client_id: id.to_owned(), client_secret: Some(secret.to_owned()), ..self }
            }
            None => self,
        }
    }
}

struct Holder {
    pass_id: Uuid,
    org_id: Uuid,
    grant_id: Uuid,
    user_id: Uuid,
}

fn refused(why: &str) -> OAuthError {
    OAuthError::new("invalid_grant", why)
}

impl ControlPlane {
    async fn revoke_family(&self, org: Uuid, pass: Uuid, why: &str) -> Result<()> {
        match self.end_pass(&Actor::system(org.into()), PassId(pass), why).await {
            Err(Error::NotFound(_)) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn check_resource(&self, request: &TokenRequest, grant: Uuid) -> Result<(), OAuthError> {
        match &request.resource {
            Some(resource) if self.grant_at(resource) != Some(GrantId(grant)) => Err(
                OAuthError::new("invalid_target", "That isn't the resource that was consented to."),
            ),
            _ => Ok(()),
        }
    }

    async fn redeem_code(&self, request: &TokenRequest) -> Result<Holder, OAuthError> {
        let code = sqlx::query!(
            "select c.org_id, grant_id, user_id, email, client_name, redirect_uri, challenge, pass_id, narrowing from oauth_codes c join users u on u.id = user_id
             where code_hash = $1 and client_id = $2 and expires_at > now()",
            &TokenHash::of(&request.code).0,
            request.client_id,
        );
        let code = code
            .fetch_optional(self.database.across_tenants())
            .await?
            .ok_or_else(|| refused("The code is wrong, expired, or another client's."))?;
        if code_challenge(&request.code_verifier) != code.challenge {
            return Err(refused("The code_verifier is wrong."));
        } else if request
            .redirect_uri
            .as_ref()
            .is_some_and(|uri| Url::parse(uri).map(String::from).as_ref() != Ok(&code.redirect_uri))
        {
            return Err(refused("The redirect_uri isn't the one that the code was sent to."));
        }
        self.check_resource(request, code.grant_id)?;
        let actor =
            Actor::person(code.org_id.into(), Role::Member, code.user_id.into(), code.email);
        let pass = NewPass {
            id: code.pass_id.into(),
            grant: code.grant_id.into(),
            name: &code.client_name,
            client_id: Some(&request.client_id),
            token_hash: None,
            narrowing: &passes::read_narrowing(code.narrowing)?,
            expires_at: None,
        };
        match passes::add(self.change(&actor, Action::ActForOneself).await?, &actor, pass).await {
            Err(Error::Forbidden(_)) => {
                self.revoke_family(code.org_id, code.pass_id, ", whose code was used twice")
                    .await?;
                Err(refused("The code has been used, or its grant is no longer open to you."))
            }
            outcome => Ok(outcome.map(|_| Holder {
                pass_id: code.pass_id,
                org_id: code.org_id,
                grant_id: code.grant_id,
                user_id: code.user_id,
            })?),
        }
    }

    /// Also whether the token was first used longer ago than the grace.
    async fn refresh_holder(&self, token: &str, client_id: &str) -> Result<Option<(Holder, bool)>> {
        let row = sqlx::query!(
            r#"select p.id, p.org_id, p.grant_id, p.user_id, coalesce(t.used_at < now() - $3 * interval '1 second', false) as "is_spent!"
               from refresh_tokens t join passes p on p.id = t.pass_id join grants g on g.id = p.grant_id
               where t.token_hash = $1 and p.client_id = $2 and t.expires_at > now() and p.revoked_at is null
                   and g.revoked_at is null and coalesce(g.expires_at > now(), true)"#,
            &TokenHash::of(token).0,
            client_id,
            GRACE_SECONDS,
        );
        let row = row.fetch_optional(self.database.across_tenants()).await?;
        Ok(row.map(|row| {
            (
                Holder {
                    pass_id: row.id,
                    org_id: row.org_id,
                    grant_id: row.grant_id,
                    user_id: row.user_id,
                },
                row.is_spent,
            )
        }))
    }

    /// A thief and an idle sibling look alike, so a late use is bounded and logged, and ends no other token.
    async fn allow_late_use(&self, token: &str, holder: &Holder) -> Result<bool> {
        let mut db = self.database.across_tenants().begin().await?;
        sqlx::query!("select from organizations where id = $1 for no key update", holder.org_id)
            .execute(&mut *db)
            .await?;
        let counting = sqlx::query!(
            r#"update refresh_tokens t set late_uses = late_uses + 1 from passes p join users u on u.id = p.user_id
               where t.token_hash = $1 and p.id = t.pass_id and late_uses < $2 and used_at > now() - interval '7 days'
               returning p.name, u.email, late_uses"#,
            &TokenHash::of(token).0,
            LATE_USES,
        );
        let Some(used) = counting.fetch_optional(&mut *db).await? else { return Ok(false) };
        let summary = format!(
            "{} of {} used an old refresh token again ({} of at most {LATE_USES} times)",
            used.name, used.email, used.late_uses
        );
        let deed = crate::change::Deed::new("client.token_reused", holder.pass_id, summary);
        deed.log(&mut db, &self.settings.audit_keys, &Actor::system(holder.org_id.into())).await?;
        Ok(db.commit().await.map(|()| true)?)
    }

    async fn redeem_refresh_token(&self, request: &TokenRequest) -> Result<Holder, OAuthError> {
        let found = self.refresh_holder(&request.refresh_token, &request.client_id).await?;
        let (holder, is_late) =
            found.ok_or_else(|| refused("The refresh token is wrong, expired or revoked."))?;
        if self.have_clients_lapsed(holder.org_id, holder.user_id).await? {
            return Err(refused("Your single sign-on has run out. Sign in again."));
        }
        self.check_resource(request, holder.grant_id)?;
        if is_late && !self.allow_late_use(&request.refresh_token, &holder).await? {
            return Err(refused(
                "The refresh token was replaced too long ago, or has been used too often. Sign in again.",
            ));
        }
        Ok(holder)
    }

    pub async fn issue_tokens(&self, request: TokenRequest) -> Result<Value, OAuthError> {
        self.authenticate_client(&request.client_id, request.client_secret.as_deref()).await?;
        let holder = match &*request.grant_type {
            "authorization_code" => self.redeem_code(&request).await?,
            "refresh_token" => self.redeem_refresh_token(&request).await?,
            _ => {
                return Err(OAuthError::new(
                    "unsupported_grant_type",
                    "Use authorization_code or refresh_token.",
                ));
            }
        };
        let refresh = Token::generate(TokenKind::OAuth);
        let now = clock::now().timestamp();
        let lifetime = self.settings.access_token_lifetime.as_secs() as i64;
        sqlx::query!(
            "with spent as (update refresh_tokens set used_at = now() where token_hash = $3 and pass_id = $2 and used_at is null),
             client as (update oauth_clients set is_used = true where id = $4 and not is_used),
             pass as (update passes set lapses_at = now() + interval '30 days' where id = $2)
             insert into refresh_tokens (token_hash, pass_id, expires_at) values ($1, $2, now() + interval '30 days')",
            &refresh.hash().0,
            holder.pass_id,
            &TokenHash::of(&request.refresh_token).0,
            request.client_id,
        )
        .execute(self.database.across_tenants())
        .await?;
        let issuer = self.issuer()?;
        let claims = Claims {
            aud: issuer.audience(holder.grant_id.into()),
            iss: issuer.issuer,
            sub: holder.user_id.into(),
            sid: holder.pass_id.into(),
            client_id: request.client_id,
            jti: ids::generate(),
            iat: now,
            exp: now + lifetime,
        };
        Ok(
            json!({"access_token": self.sign_access_token(&claims)?, "token_type": "Bearer", "expires_in": lifetime, "refresh_token": refresh.reveal()}),
        )
    }

    /// Either kind of token ends its whole pass. One that is unknown is no error.
    pub async fn revoke_token(&self, request: TokenRequest) -> Result<(), OAuthError> {
        self.authenticate_client(&request.client_id, request.client_secret.as_deref()).await?;
        let pass = sqlx::query!(
            "select id, org_id from passes where client_id = $1 and id = coalesce($2, (select pass_id from refresh_tokens where token_hash = $3))",
            request.client_id,
            self.issuer()?.read(&request.token).map(|claims| claims.sid.0),
            &TokenHash::of(&request.token).0,
        );
        if let Some(pass) = pass.fetch_optional(self.database.across_tenants()).await? {
            self.revoke_family(pass.org_id, pass.id, ", which signed out").await?;
        }
        Ok(())
    }
}
