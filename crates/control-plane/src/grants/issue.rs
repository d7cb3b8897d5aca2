//! Issuing, editing, rotating and revoking a grant.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{GrantId, GroupId, PolicyId, ServerId, ToolboxId, UserId};
use toolgate_core::token::{Token, TokenKind};
use utoipa::ToSchema;

use super::view::{Access, Grant, GrantStatus, Mode};
use crate::Target;
use crate::change::Deed;
use crate::oauth::revoke_unentitled;
use crate::policies::{publish_use, require_policy};
use crate::publishing::Subject;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};
use uuid::Uuid;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGrant {
    /// Give one of these two.
    pub server_id: Option<ServerId>,
    pub toolbox_id: Option<ToolboxId>,
    pub name: String,
    /// With none, every tool call is refused.
    pub policy_id: Option<PolicyId>,
    pub access: Option<Access>,
    /// Who may use a team's grant. With neither, it is the whole organization.
    pub members: Option<Vec<UserId>>,
    pub groups: Option<Vec<GroupId>>,
    pub mode: Option<Mode>,
    pub expires_at: Option<DateTime>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GrantEdit {
    pub name: Option<String>,
    pub mode: Option<Mode>,
    /// Null detaches the policy.
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<PolicyId>)]
    pub policy_id: Option<Option<PolicyId>>,
    /// With this and `groups` both null, a team's grant is open to the whole organization.
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<Vec<UserId>>)]
    pub members: Option<Option<Vec<UserId>>>,
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<Vec<GroupId>>)]
    pub groups: Option<Option<Vec<GroupId>>>,
    /// Null means never.
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Option<DateTime>>,
    /// Leaving a member out ends their clients and personal tokens for good. Where that would
    /// happen, leaving nobody takes true here, and false refuses any list.
    pub confirm: Option<bool>,
    /// Joins whoever its members are by then, so that no other edit is lost.
    #[serde(skip)]
    pub newcomer: Option<UserId>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedGrant {
    #[serde(flatten)]
    pub grant: Grant,
    /// Shown once. A team's grant has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

async fn check_policy_fits(
    db: &mut PgConnection,
    policy: Option<PolicyId>,
    target: Target,
) -> Result<()> {
    match policy {
        Some(policy) if require_policy(db, policy).await?.target() != target => Err(
            Error::invalid("policy_id", "The policy was written for another server or toolbox."),
        ),
        _ => Ok(()),
    }
}

/// Fails unless each is one of the organization's `members` or `groups`, as `field` says.
async fn check_audience(
    db: &mut PgConnection,
    access: Access,
    field: &'static str,
    ids: Option<Vec<Uuid>>,
) -> Result<Option<Vec<Uuid>>> {
    let Some(ids) = ids else { return Ok(None) };
    let finding = sqlx::query_scalar!(
        r#"select user_id as "id!" from memberships where $2 = 'members' and user_id = any($1)
           union all select id from groups where $2 = 'groups' and id = any($1)"#,
        &ids,
        field,
    );
    let known = BTreeSet::from_iter(finding.fetch_all(db).await?);
    match ids.iter().find(|id| !known.contains(id)) {
        _ if access != Access::Team => {
            Err(Error::invalid(field, format!("Only a grant with `access: team` has `{field}`.")))
        }
        Some(stranger) => Err(Error::invalid(
            field,
            format!("{stranger} is not a {} of the organization.", field.trim_end_matches('s')),
        )),
        None => Ok(Some(Vec::from_iter(known))),
    }
}

/// A team's grant with neither list is open to everyone.
struct Audience {
    members: Option<Vec<Uuid>>,
    groups: Option<Vec<Uuid>>,
}

impl Audience {
    async fn check(
        db: &mut PgConnection,
        access: Access,
        members: Option<Vec<UserId>>,
        groups: Option<Vec<GroupId>>,
    ) -> Result<Self> {
        let members = members.map(|all| all.into_iter().map(|id| id.0).collect());
        let groups = groups.map(|all| all.into_iter().map(|id| id.0).collect());
        Ok(Self {
            members: check_audience(db, access, "members", members).await?,
            groups: check_audience(db, access, "groups", groups).await?,
        })
    }

    fn is_nobody(&self) -> bool {
        (self.members.is_some() || self.groups.is_some())
            && self.members.iter().chain(&self.groups).all(Vec::is_empty)
    }
}

impl ControlPlane {
    async fn check_grant_quota(&self, db: &mut PgConnection) -> Result<()> {
        let count = sqlx::query_scalar!(
            r#"select count(*) as "count!" from grants where revoked_at is null and coalesce(expires_at > now(), true)"#
        );
        match self.settings.limits.grants {
            limit if count.fetch_one(db).await? < limit => Ok(()),
            limit => Err(Error::Conflict(format!(
                "The organization has reached the limit of {limit} active grants."
            ))),
        }
    }

    async fn unrevoked_grant(&self, db: &mut PgConnection, id: GrantId) -> Result<Grant> {
        let grant = self.load_grant(db, id).await?;
        if grant.status == GrantStatus::Revoked {
            return Err(Error::Conflict(
                "The grant is revoked, which can't be undone. Issue a new one.".to_owned(),
            ));
        }
        Ok(grant)
    }

    pub async fn issue_grant(&self, actor: &Actor, new: NewGrant) -> Result<Saved<IssuedGrant>> {
        let mut change = self.change(actor, Action::ManageGrants).await?;
        let target = Target::required(new.server_id, new.toolbox_id)?;
        let server = target.name(change.db()).await?;
        check_policy_fits(change.db(), new.policy_id, target).await?;
        let access = new.access.unwrap_or(Access::Token);
        let audience = Audience::check(change.db(), access, new.members, new.groups).await?;
        self.check_grant_quota(change.db()).await?;
        let id = GrantId::generate_for(actor.org);
        let token = (access == Access::Token).then(|| Token::generate(TokenKind::Grant));
        sqlx::query!(
            "insert into grants (id, org_id, server_id, policy_id, name, token_hash, token_hint, issued_by, expires_at, mode, members, groups, created_by)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)",
            id.0,
            actor.org.0,
            target.id(),
            new.policy_id.map(|id| id.0),
            input::name("name", &new.name)?,
            token.as_ref().map(|token| token.hash().0.to_vec()),
            token.as_ref().map(Token::hint).unwrap_or_default(),
            actor.user.0,
            input::expiry(new.expires_at)?,
            new.mode.unwrap_or(Mode::Enforce).as_str(),
            audience.members.as_deref(),
            audience.groups.as_deref(),
            actor.email,
        )
        .execute(change.db())
        .await?;
        publish_use(&mut change).await?;
        change.publish(Subject::Grant, &[id.0]).await?;
        let grant = self.load_grant(change.db(), id).await?;
        let deed = Deed::new(
            "grant.issued",
            id.0,
            format!("Issued the grant {} for {server}", grant.name),
        );
        change
            .commit(
                deed,
                IssuedGrant { grant, token: token.map(|token| token.reveal().to_owned()) },
            )
            .await
    }

    /// A policy manager may attach a policy and set the mode; the rest takes an admin.
    pub async fn edit_grant(
        &self,
        actor: &Actor,
        id: GrantId,
        edit: GrantEdit,
    ) -> Result<Saved<Grant>> {
        let changes_audience =
            edit.members.is_some() || edit.groups.is_some() || edit.newcomer.is_some();
        let takes_admin = edit.name.is_some() || edit.expires_at.is_some() || changes_audience;
        let mut change = self
            .change(actor, if takes_admin { Action::ManageGrants } else { Action::AssignPolicies })
            .await?;
        let before = self.unrevoked_grant(change.db(), id).await?;
        let policy = edit.policy_id.unwrap_or(before.policy_id);
        check_policy_fits(change.db(), policy, before.target()).await?;
        if before.status == GrantStatus::Expired && edit.expires_at.is_some() {
            self.check_grant_quota(change.db()).await?;
        }
        sqlx::query!(
            "update grants set name = coalesce($2, name), policy_id = $3, expires_at = $4, mode = $5,
                 mode_changed_at = case when mode = $5 then mode_changed_at else now() end, version = version + 1 where id = $1",
            id.0,
            input::optional_name("name", &edit.name)?,
            policy.map(|id| id.0),
            edit.expires_at.map_or(Ok(before.expires_at), input::expiry)?,
            edit.mode.unwrap_or(before.mode).as_str(),
        )
        .execute(change.db())
        .await?;
        if changes_audience {
            let mut members = edit.members.unwrap_or(before.members);
            let groups = edit.groups.unwrap_or(before.groups);
            if let Some(person) = edit.newcomer.filter(|_| members.is_some() || groups.is_some()) {
                members.get_or_insert_default().push(person);
            }
            let audience = Audience::check(change.db(), before.access, members, groups).await?;
            sqlx::query!(
                "update grants set members = $2, groups = $3 where id = $1",
                id.0,
                audience.members.as_deref(),
                audience.groups.as_deref()
            )
            .execute(change.db())
            .await?;
            let ended = revoke_unentitled(change.db(), id).await?;
            let is_confirmed = edit.confirm.unwrap_or(!audience.is_nobody());
            if !ended.is_empty() && !is_confirmed {
                return Err(Error::Unconfirmed(format!(
                    "Those who are left out lose their clients and personal tokens on this URL for good. That is {} in all.",
                    ended.len()
                )));
            }
            if !ended.is_empty() {
                crate::approvals::void_approvals(change.db(), actor.org, &[id.0]).await?;
            }
            change.publish(Subject::Pass, &ended).await?;
        }
        publish_use(&mut change).await?;
        change.publish(Subject::Grant, &[id.0]).await?;
        let grant = self.load_grant(change.db(), id).await?;
        let attached = format!("policy, now {}", grant.policy_name.as_deref().unwrap_or("none"));
        let mode = format!("mode, now {}", grant.mode);
        let parts = [
            (&*mode, edit.mode.is_some()),
            ("name", edit.name.is_some()),
            ("expiry", edit.expires_at.is_some()),
            ("who may use it", changes_audience),
            (&attached, edit.policy_id.is_some()),
        ];
        let summary = format!("Edited the grant {}{}", grant.name, Deed::parts(&parts));
        change.commit(Deed::new("grant.edited", id.0, summary), grant).await
    }

    /// The old token stops working at once. The URL and the counters stay.
    pub async fn rotate_grant(&self, actor: &Actor, id: GrantId) -> Result<Saved<IssuedGrant>> {
        let mut change = self.revocation(actor, Action::ManageGrants).await?;
        let before = self.unrevoked_grant(change.db(), id).await?;
        let token = Token::generate(TokenKind::Grant);
        if before.status == GrantStatus::Expired {
            return Err(Error::Conflict("The grant has expired, so a new token wouldn't work. Give it a later expiry first.".to_owned()));
        } else if before.access == Access::Team {
            return Err(Error::Conflict(
                "A team's grant has no token. Disconnect a member's client instead.".to_owned(),
            ));
        }
        sqlx::query!(
            "update grants set token_hash = $2, token_hint = $3, issued_by = $4, version = version + 1 where id = $1",
            id.0,
            &token.hash().0,
            token.hint(),
            actor.user.0,
        )
        .execute(change.db())
        .await?;
        crate::approvals::void_approvals(change.db(), actor.org, &[id.0]).await?;
        change.publish(Subject::Grant, &[id.0]).await?;
        let deed = Deed::new(
            "grant.rotated",
            id.0,
            format!("Replaced the token of the grant {}", before.name),
        );
        let grant = self.load_grant(change.db(), id).await?;
        change.commit(deed, IssuedGrant { grant, token: Some(token.reveal().to_owned()) }).await
    }

    /// Revoking again does no harm, and says whether it is enforced by now.
    pub async fn revoke_grant(&self, actor: &Actor, id: GrantId) -> Result<Saved<()>> {
        let mut change = self.revocation(actor, Action::ManageGrants).await?;
        let name = sqlx::query_scalar!(
            "update grants set revoked_at = coalesce(revoked_at, now()), version = version + 1 where id = $1 returning name",
            id.0,
        )
        .fetch_optional(change.db())
        .await?
        .ok_or(Error::NotFound("grant"))?;
        change.publish(Subject::Grant, &[id.0]).await?;
        publish_use(&mut change).await?;
        change
            .commit(Deed::new("grant.revoked", id.0, format!("Revoked the grant {name}")), ())
            .await
    }
}
