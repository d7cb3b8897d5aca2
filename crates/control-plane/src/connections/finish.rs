//! Coming back from a server's sign-in, and keeping what it gave.

use toolgate_core::ids::{ConnectionId, OrgId, ServerId};
use toolgate_core::token::TokenHash;
use toolgate_ledger::ConnectionMode;

use super::authority::Callback;
use super::client::Redemption;
use super::connect::{Attempt, failed};
use super::store::{Tokens, disconnect_unentitled};
use crate::accounts::Person;
use crate::change::Deed;
use crate::oauth::Reviewed;
use crate::publishing::Subject;
use crate::servers::republish;
use crate::{Action, Actor, ControlPlane, Error, Result, Role};

pub enum Finished {
    Connected(OrgId, ServerId),
    InToolbox(OrgId, toolgate_core::ids::ToolboxId),
    /// The person was on their way back to a client, at this URL.
    Onward(String),
}

impl ControlPlane {
    /// The client is kept only now that it has worked, so a typing mistake never is.
    pub(super) async fn keep(
        &self,
        actor: &Actor,
        attempt: &Attempt,
        tokens: Tokens,
    ) -> Result<()> {
        let Attempt { server, mode, sets_mode, source, .. } = attempt;
        let issuer = &attempt.source.authority.issuer;
        let user = Some(actor.user).filter(|_| *mode == ConnectionMode::Personal);
        let mut change = self
            .change(
                actor,
                if user.is_none() || *sets_mode {
                    Action::ManageServers
                } else {
                    Action::ActForOneself
                },
            )
            .await?;
        let setting = sqlx::query_scalar!(
            "update servers set connection_mode = $2, oauth_options = coalesce($5, oauth_options),
                 resources = case when connection_mode is distinct from 'personal' or $2 = 'personal' then resources end
             where id = $1 and url in ($3, $6) and deleted_at is null and ($4 or connection_mode = $2) returning name",
            server.0,
            mode.as_str(),
            crate::servers::masked_url(source.url.as_str()),
            sets_mode,
            actor.can(Role::Admin).then(|| serde_json::to_string(&source.options)).transpose()?,
            source.url.as_str(),
        );
        let moved =
            || Error::Conflict("The server was changed meanwhile. Connect it again.".to_owned());
        let name = setting.fetch_optional(change.db()).await?.ok_or_else(moved)?;
        let id = ConnectionId::of(*server, user);
        sqlx::query!(
            "with client as (
                 insert into upstream_clients (org_id, server_id, issuer, sealed_client) values ($2, $3, $6, $10)
                 on conflict (server_id, issuer) do update set sealed_client = $10 where $11
             )
             insert into connections as c (id, org_id, server_id, user_id, sealed_tokens, issuer, scopes, connected_by, renew_at, notes) values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $12)
             on conflict (id) do update set version = c.version + 1, sealed_tokens = $5, issuer = $6, scopes = $7, connected_by = $8, renew_at = $9, notes = $12,
                 connected_at = now(), problem = null, claimed_at = null, failing_since = null, is_suspended = false",
            id.0,
            actor.org.0,
            server.0,
            user.map(|user| user.0),
            self.seal_for("tokens", id.0, &tokens)?,
            issuer,
            &source.scopes,
            actor.email,
            tokens.renew_at,
            self.seal_for(&format!("client {issuer}"), server.0, &source.client)?,
            actor.can(Role::Admin),
            &tokens.notes(),
        )
        .execute(change.db())
        .await?;
        let ended = disconnect_unentitled(change.db(), actor.org.0).await?;
        // Some issuers revoke all that a person has granted a client, which would end the new tokens too.
        sqlx::query!(
            "delete from retired_tokens where server_id = $1 and connected_by = $2",
            server.0,
            actor.email
        )
        .execute(change.db())
        .await?;
        change.publish(Subject::Connection, &[&ended[..], &[id.0]].concat()).await?;
        if *sets_mode {
            republish(&mut change, *server).await?;
        }
        change
            .commit(
                Deed::new(
                    "server.connected",
                    server.0,
                    format!("Connected a {mode} account at {name}"),
                ),
                (),
            )
            .await?;
        // The tokens are safe by now, whatever comes of this.
        if actor.can(Role::Admin) {
            let _ = self.refresh_server(actor, *server).await.inspect_err(Error::log);
        }
        Ok(())
    }

    /// Only whoever began a sign-in can finish it, so nobody can have another's account connected as their own.
    pub async fn finish_connecting(&self, person: &Person, callback: Callback) -> Result<Finished> {
        let taking = sqlx::query!(
            "delete from upstream_sign_ins where state_hash = $1 and user_id = $2 and expires_at > now() returning org_id, sealed_attempt",
            &TokenHash::of(&callback.state).0,
            person.id.0,
        );
        let row = taking.fetch_optional(self.database.across_tenants()).await?.ok_or(
            Error::NotFound("sign-in under way: it may have expired, or be someone else's"),
        )?;
        let actor = person.acting_in(&self.memberships(person).await?, Some(row.org_id.into()))?;
        let attempt = self.open_for::<Attempt>("attempt", person.id.0, &row.sealed_attempt)?;
        let plane = self.clone();
        let server = attempt.server;
        let consent = attempt.consent.clone();
        let (narrowing, toolbox) = (attempt.narrowing.clone(), attempt.toolbox);
        let redeeming = self.errands.spawn(async move {
            let authority = &attempt.source.authority;
            let must_name_it =
                authority.authorization_response_iss_parameter_supported == Some(true);
            let code = callback.code_from(&authority.issuer, must_name_it).map_err(failed)?;
            let answer = plane
                .request_token(
                    &attempt.source,
                    Redemption::Code { code, verifier: &attempt.verifier },
                )
                .await
                .map_err(|denied| failed(denied.why))?;
            plane.keep(&actor, &attempt, Tokens::new(attempt.source.clone(), answer, None)).await
        });
        redeeming.await.map_err(Error::internal)??;
        let Some((request, grant)) = consent else {
            let org = row.org_id.into();
            return Ok(toolbox.map_or(Finished::Connected(org, server), |toolbox| {
                Finished::InToolbox(org, toolbox)
            }));
        };
        Ok(Finished::Onward(match self.review_authorization(person, request).await? {
            Reviewed::Ask(consent) => self.consent(person, &consent, grant, narrowing).await?,
            Reviewed::Return(url) => url,
        }))
    }
}
