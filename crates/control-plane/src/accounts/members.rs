//! An organization and the people in it.

use serde::Serialize;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{OrgId, UserId};
use utoipa::ToSchema;

use crate::{Actor, ControlPlane, Page, PageRequest, Result, Role};

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Organization {
    pub id: OrgId,
    pub name: String,
}

/// Whom a request acts for.
#[derive(Debug, Serialize, ToSchema)]
pub struct Identity {
    pub user_id: UserId,
    pub email: String,
    pub role: Role,
    pub organization: Organization,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Member {
    /// The person's id.
    pub id: UserId,
    pub email: String,
    pub role: Role,
    pub joined_at: DateTime,
}

impl ControlPlane {
    pub async fn identity(&self, actor: &Actor) -> Result<Identity> {
        let organization = sqlx::query_as!(Organization, "select id, name from organizations")
            .fetch_one(&mut *self.view(actor).await?)
            .await?;
        Ok(Identity {
            user_id: actor.user,
            email: actor.email.clone(),
            role: actor.role,
            organization,
        })
    }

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
}
