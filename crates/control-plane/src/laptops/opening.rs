//! Giving someone whose request is accepted a team URL to the server.

use std::fmt;

use sqlx::PgConnection;
use toolgate_core::ids::{GrantId, PolicyId, ServerId, UserId};
use toolgate_risk::Preset;

use super::requests::{RequestTerms, ServerRequest};
use crate::grants::{Access, Grant, GrantEdit, NewGrant};
use crate::policies::{Document, NewPolicy};
use crate::{Action, Actor, ControlPlane, Error, Result};

/// What that takes. One URL or policy may allow far more than another, so a choice is left to the admin.
pub(super) enum Opening {
    Url { id: GrantId, name: String, policy: String, is_open: bool },
    SeveralUrls,
    Policy { id: PolicyId, name: String },
    SeveralPolicies,
    Preset,
}

impl Opening {
    pub async fn find(db: &mut PgConnection, server: ServerId, person: UserId) -> Result<Self> {
        let listing = sqlx::query!(
            r#"select g.id, g.name, p.name as policy, is_open_to(members, groups, $2) as "is_open!" from grants g join policies p on p.id = policy_id
               where g.server_id = $1 and token_hash is null and mode = 'enforce' and revoked_at is null and coalesce(expires_at > now(), true)
               order by 4 desc, g.id limit 2"#,
            server.0,
            person.0,
        );
        let mut urls = listing.fetch_all(&mut *db).await?.into_iter();
        match (urls.next(), urls.next()) {
            (Some(first), Some(_)) if !first.is_open => return Ok(Self::SeveralUrls),
            (Some(url), _) => {
                let (name, policy, is_open) = (url.name, url.policy, url.is_open);
                return Ok(Self::Url { id: url.id.into(), name, policy, is_open });
            }
            (None, _) => {}
        }
        let listing = sqlx::query!(
            "select id, name from policies where server_id = $1 and deleted_at is null limit 2",
            server.0
        );
        Ok(match &listing.fetch_all(db).await?[..] {
            [] => Self::Preset,
            [only] => Self::Policy { id: only.id.into(), name: only.name.clone() },
            _ => Self::SeveralPolicies,
        })
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url { name, is_open: true, .. } => {
                write!(out, "The team URL “{name}” is open to them already.")
            }
            Self::Url { name, policy, .. } => write!(
                out,
                "Accepting adds them to the team URL “{name}”, under the policy “{policy}”."
            ),
            Self::SeveralUrls => out.write_str(
                "The server has several team URLs. Add the person to the right one, and then accept.",
            ),
            Self::Policy { name, .. } => {
                write!(out, "Accepting makes them a team URL under the policy “{name}”.")
            }
            Self::SeveralPolicies => out.write_str(
                "The server has several policies. Give the person a team URL under the right one, and then accept.",
            ),
            Self::Preset => out.write_str("Accepting makes them a team URL under the everyday policy."),
        }
    }
}

impl ControlPlane {
    pub(super) async fn open_to_requester(
        &self,
        actor: &Actor,
        request: &ServerRequest,
        server: ServerId,
        terms: &RequestTerms,
    ) -> Result<Grant> {
        let mut db = self.authorize(actor, Action::ManageGrants).await?;
        let opening = Opening::find(&mut db, server, request.user_id).await?;
        drop(db);
        let policy_id = match opening {
            Opening::Url { id, is_open: true, .. } => return self.grant(actor, id).await,
            Opening::Url { id, .. } => {
                let edit = GrantEdit { newcomer: Some(request.user_id), ..GrantEdit::default() };
                return Ok(self.edit_grant(actor, id, edit).await?.value);
            }
            Opening::SeveralUrls | Opening::SeveralPolicies => {
                return Err(Error::Conflict(opening.to_string()));
            }
            Opening::Policy { id, .. } => id,
            Opening::Preset => {
                let preset = terms.preset.unwrap_or(Preset::Everyday);
                let document = self.recommended_policy(actor, server, None, preset).await?;
                let new = NewPolicy {
                    note: None,
                    server_id: Some(server),
                    toolbox_id: None,
                    name: preset.title().to_owned(),
                    document: Document(format!("{document:#}")),
                };
                self.create_policy(actor, new).await?.value.summary.id
            }
        };
        let new = NewGrant {
            server_id: Some(server),
            toolbox_id: None,
            name: request.name.clone(),
            policy_id: Some(policy_id),
            access: Some(Access::Team),
            members: terms.only_requester.then(|| vec![request.user_id]),
            groups: None,
            mode: None,
            expires_at: None,
        };
        Ok(self.issue_grant(actor, new).await?.value.grant)
    }
}
