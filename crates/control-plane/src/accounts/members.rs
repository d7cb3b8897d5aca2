//! The people in an organization.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::UserId;
use utoipa::ToSchema;

use crate::change::Deed;
use crate::connections::disconnect_unentitled;
use crate::oauth::revoke_unentitled;
use crate::{Actor, ControlPlane, Error, Page, PageRequest, Result, Role, Saved};
use uuid::Uuid;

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

/// Ends a membership and all that came with it. Gives what has to be published.
pub(super) async fn expel(db: &mut PgConnection, org: Uuid, user: UserId) -> Result<Vec<Uuid>> {
    sqlx::query!(
        "with listed as (update grants set members = array_remove(members, $2) where org_id = $1 and $2 = any(members)),
         remembered as (insert into former_members select $1, id, email from users where id = $2 on conflict do nothing)
         delete from memberships where org_id = $1 and user_id = $2",
        org,
        user.0,
    )
    .execute(&mut *db)
    .await?;
    Ok([revoke_unentitled(db, org).await?, disconnect_unentitled(db, org).await?].concat())
}

impl ControlPlane {
    pub async fn list_members(&self, actor: &Actor, page: &PageRequest) -> Result<Page<Member>> {
        let rows = sqlx::query!(
            "select u.id, u.email, m.role, m.created_at from memberships m join users u on u.id = m.user_id
             where u.id < $1 order by u.id desc limit $2",
            page.before()?,
            page.rows()?,
        )
        .fetch_all(&mut *self.view(actor).await?)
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
        let mut change = self.change(actor, Role::Admin).await?;
        let member = member_becoming(change.db(), id, Some(role)).await?;
        sqlx::query!(
            "with withdrawn as (delete from invitations where invited_by = $1 and $2 <> 'admin')
             update memberships set role = $2 where user_id = $1",
            id.0,
            role.as_str(),
        )
        .execute(change.db())
        .await?;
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
        let is_leaving = id == actor.user && actor.api_key.is_none();
        let mut change =
            self.change(actor, if is_leaving { Role::Viewer } else { Role::Admin }).await?;
        let member = member_becoming(change.db(), id, None).await?;
        let ended = expel(change.db(), actor.org.0, id).await?;
        change.publish(&ended).await?;
        let summary = if id == actor.user {
            "Left the organization".to_owned()
        } else {
            format!("Removed {}", member.email)
        };
        change.commit(Deed::new("member.removed", id.0, summary), ()).await
    }
}
