//! The people in an organization.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{OrgId, UserId};
use utoipa::ToSchema;

use crate::change::Deed;
use crate::connections::disconnect_unentitled;
use crate::oauth::revoke_unentitled;
use crate::publishing::{Subject, enqueue};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Role, Saved};

#[derive(Debug, Serialize, ToSchema)]
pub struct Member {
    /// The person's id.
    pub id: UserId,
    pub email: String,
    pub role: Role,
    pub joined_at: DateTime,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MemberEdit {
    pub role: Role,
}

/// The member, provided that an admin remains once they have this role, or none.
async fn member_becoming(db: &mut PgConnection, id: UserId, role: Option<Role>) -> Result<Member> {
    let row = sqlx::query!(
        r#"select u.email, m.role, m.created_at,
               exists (select from memberships where role = 'admin' and user_id <> $1) as "has_other_admin!"
           from memberships m join users u on u.id = m.user_id where u.id = $1"#,
        id.0,
    );
    let row = row.fetch_optional(db).await?.ok_or(Error::NotFound("member"))?;
    if row.role == Role::Admin.as_str() && !row.has_other_admin && role != Some(Role::Admin) {
        return Err(Error::Conflict(format!(
            "{} is the last admin. Make someone else an admin first, or delete the organization.",
            row.email
        )));
    }
    Ok(Member { id, email: row.email, role: row.role.parse()?, joined_at: row.created_at })
}

/// Gives a person a role, or with `None` ends their membership and all that came with it. What
/// gateways hold of them is queued for publishing. `granted_by` is the provider whose groups decide it.
pub(super) async fn set_membership(
    db: &mut PgConnection,
    org: OrgId,
    user: UserId,
    role: Option<Role>,
    granted_by: Option<&str>,
) -> Result<()> {
    let Some(role) = role else {
        sqlx::query!(
            "with listed as (update grants set members = array_remove(members, $2) where org_id = $1 and $2 = any(members)),
             remembered as (insert into former_members select $1, id, email from users where id = $2 on conflict do nothing)
             delete from memberships where org_id = $1 and user_id = $2",
            org.0,
            user.0,
        )
        .execute(&mut *db)
        .await?;
        let passes = revoke_unentitled(db, org.0).await?;
        let connections = disconnect_unentitled(db, org.0).await?;
        enqueue(db, org, Subject::Pass, &passes, true).await?;
        return enqueue(db, org, Subject::Connection, &connections, true).await;
    };
    let updating = sqlx::query!(
        "update memberships set role = $3, granted_by = coalesce($4, granted_by) where org_id = $1 and user_id = $2",
        org.0,
        user.0,
        role.as_str(),
        granted_by,
    );
    if updating.execute(&mut *db).await?.rows_affected() == 0 {
        let inserting = sqlx::query!(
            "insert into memberships (org_id, user_id, role, granted_by) values ($1, $2, $3, $4)",
            org.0,
            user.0,
            role.as_str(),
            granted_by
        );
        inserting.execute(&mut *db).await?;
    }
    let republishing = sqlx::query_scalar!(
        "with withdrawn as (
             delete from invitations where org_id = $1 and (email = (select email from users where id = $2) or (invited_by = $2 and $3 <> 'admin'))
         )
         update passes set version = version + 1 where org_id = $1 and user_id = $2 and revoked_at is null returning id",
        org.0,
        user.0,
        role.as_str(),
    );
    let passes = republishing.fetch_all(&mut *db).await?;
    enqueue(db, org, Subject::Pass, &passes, true).await
}

impl ControlPlane {
    pub async fn list_members(&self, actor: &Actor, page: &PageRequest) -> Result<Page<Member>> {
        let rows = sqlx::query!(
            "select u.id, u.email, m.role, m.created_at from memberships m join users u on u.id = m.user_id
             where u.id < $1 order by u.id desc limit $2",
            page.before()?,
            page.rows()?,
        )
        .fetch_all(&mut *self.authorize(actor, Action::Read).await?)
        .await?;
        let members = rows.into_iter().map(|row| {
            Ok(Member {
                id: row.id.into(),
                email: row.email,
                role: row.role.parse()?,
                joined_at: row.created_at,
            })
        });
        page.page(members, |member| member.id)
    }

    pub async fn edit_member(
        &self,
        actor: &Actor,
        id: UserId,
        MemberEdit { role }: MemberEdit,
    ) -> Result<Member> {
        let mut change = self.revocation(actor, Action::ManagePeople).await?;
        let member = member_becoming(change.db(), id, Some(role)).await?;
        set_membership(change.db(), actor.org, id, Some(role), None).await?;
        let deed = Deed::new(
            "member.role_changed",
            id.0,
            format!("Changed the role of {} from {} to {role}", member.email, member.role),
        );
        Ok(change.commit(deed, Member { role, ..member }).await?.value)
    }

    /// Anyone may leave, though not by a key that is less than an admin's. Their API keys, clients,
    /// connections and open invitations go with them.
    pub async fn remove_member(&self, actor: &Actor, id: UserId) -> Result<Saved<()>> {
        let mut change = self
            .revocation(
                actor,
                if id == actor.user { Action::ActForOneself } else { Action::ManagePeople },
            )
            .await?;
        let member = member_becoming(change.db(), id, None).await?;
        set_membership(change.db(), actor.org, id, None, None).await?;
        let summary = if id == actor.user {
            "Left the organization".to_owned()
        } else {
            format!("Removed {}", member.email)
        };
        change.commit(Deed::new("member.removed", id.0, summary), ()).await
    }
}
