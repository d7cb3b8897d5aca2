//! The stop button: pausing a grant, a server, a toolbox, a person or the whole organization.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::word_enum;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::change::Deed;
use crate::publishing::republish_organization;
use crate::quota::Quota;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};

word_enum! {
    pub enum PauseKind {
        Organization = "organization",
        Member = "member",
        Server = "server",
        Toolbox = "toolbox",
        Grant = "grant",
    }
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseReason {
    /// Up to 200 characters. Agents are told the reason for a pause.
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Pause {
    pub kind: PauseKind,
    /// Of what is paused.
    pub id: Uuid,
    pub name: String,
    pub reason: Option<String>,
    /// Null for a member.
    pub paused_by: Option<String>,
    pub paused_at: DateTime,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PauseState {
    pub paused: bool,
}

impl PauseKind {
    /// In the API, and within an organization's pages.
    pub fn path(self, id: Uuid) -> String {
        match self {
            Self::Organization => "/organization".to_owned(),
            Self::Toolbox => format!("/toolboxes/{id}"),
            kind => format!("/{kind}s/{id}"),
        }
    }
}

/// For the organization's entry.
pub(crate) async fn published_pauses(
    db: &mut PgConnection,
    org: Uuid,
) -> Result<HashMap<Uuid, Option<String>>> {
    let listing = sqlx::query!("select subject_id, reason from pauses where org_id = $1", org);
    Ok(listing.fetch_all(db).await?.into_iter().map(|row| (row.subject_id, row.reason)).collect())
}

/// A person who has left stays paused, since their provider may bring them back.
async fn name_of(db: &mut PgConnection, kind: PauseKind, id: Uuid) -> Result<String> {
    let finding = sqlx::query_scalar!(
        "select coalesce(case $1
             when 'organization' then (select name from organizations where id = $2)
             when 'member' then (select email from memberships join users on id = user_id where id = $2)
             when 'grant' then (select name from grants where id = $2)
             else (select name from servers where id = $2 and deleted_at is null and (listing is null) = ($1 = 'server'))
         end, (select name from pauses where kind = $1 and subject_id = $2))",
        kind.as_str(),
        id,
    );
    finding.fetch_one(db).await?.ok_or(Error::NotFound(kind.as_str()))
}

impl ControlPlane {
    /// Doing either again does no harm, and says whether it is enforced by now.
    pub async fn set_paused(
        &self,
        actor: &Actor,
        (kind, id): (PauseKind, Uuid),
        paused: bool,
        PauseReason { reason }: PauseReason,
    ) -> Result<Saved<PauseState>> {
        let mut change = self.revocation(actor, Action::Pause).await?;
        let name = name_of(change.db(), kind, id).await?;
        let reason = reason
            .map(|text| Vec::from_iter(text.split_whitespace()).join(" "))
            .filter(|text| !text.is_empty());
        let reason = input::optional_name("reason", &reason)?;
        // Someone who has come back as a new person has a pause under each id.
        sqlx::query!(
            "delete from pauses where subject_id = $1 or (kind = 'member' and name = $2 and not exists (select from memberships where user_id = subject_id))
                 or exists (select from grants where id = subject_id and revoked_at is not null)
                 or exists (select from servers where id = subject_id and deleted_at is not null)",
            id,
            (kind == PauseKind::Member && !paused).then_some(&name),
        )
        .execute(change.db())
        .await?;
        if paused {
            sqlx::query!(
                "insert into pauses (org_id, subject_id, kind, name, reason, paused_by) values ($1, $2, $3, $4, $5, $6)",
                actor.org.0,
                id,
                kind.as_str(),
                name,
                reason,
                actor.email,
            )
            .execute(change.db())
            .await?;
        }
        if paused && kind != PauseKind::Organization {
            Quota::Pauses.check(change.db()).await?;
        }
        republish_organization(&mut change).await?;
        let (action, verb) =
            if paused { ("calls.paused", "Paused") } else { ("calls.resumed", "Resumed") };
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        change
            .commit(
                Deed::new(action, id, format!("{verb} the {kind} {name}{reason}")),
                PauseState { paused },
            )
            .await
    }

    /// Newest first. A member sees those that stop their own calls.
    pub async fn pauses(&self, actor: &Actor) -> Result<Vec<Pause>> {
        let mut db = self.authorize(actor, Action::ReadOwn).await?;
        let listing = sqlx::query!(
            "select kind, subject_id, name, reason, case when $1 then paused_by end as paused_by, paused_at from pauses
             where ($1 or subject_id in (org_id, $2) or subject_id in (select unnest(array[grant_id, server_id, toolbox_id]) from servers_open_to($2)))
               and not exists (select from grants where id = subject_id and revoked_at is not null)
               and not exists (select from servers where id = subject_id and deleted_at is not null)
             order by paused_at desc",
            db.sees_all_rows,
            actor.user.0,
        );
        let all = listing.fetch_all(&mut *db).await?.into_iter().map(|row| {
            Ok(Pause {
                kind: row.kind.parse()?,
                id: row.subject_id,
                name: row.name,
                reason: row.reason,
                paused_by: row.paused_by,
                paused_at: row.paused_at,
            })
        });
        all.collect()
    }
}
