//! Passes: each is one client of one member, on a team's grant.

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, GrantId, OrgId, PassId, ServerId, UserId};
use toolgate_core::token::{Token, TokenHash};
use toolgate_core::toolbox::Narrowing;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::change::{Change, Deed};

use crate::publishing::{Subject, enqueue};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Saved, input};

const MOST_PASSES: i64 = 500;

#[derive(Debug, Serialize, ToSchema)]
pub struct Pass {
    pub id: PassId,
    /// The client's own name, or the personal token's.
    pub name: String,
    pub is_personal_token: bool,
    pub user_id: UserId,
    pub email: String,
    pub grant_id: GrantId,
    pub grant_name: String,
    pub server_name: String,
    #[serde(flatten)]
    pub narrowing: Narrowing,
    pub created_at: DateTime,
    pub expires_at: Option<DateTime>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPersonalToken {
    pub name: String,
    pub expires_at: Option<DateTime>,
    /// It may call only tools that are rated `read`.
    #[serde(default)]
    pub reads_only: bool,
    /// The members of a toolbox that it may use; all unless given.
    pub servers: Option<Vec<ServerId>>,
}

#[derive(Serialize, ToSchema)]
pub struct IssuedPass {
    pub id: PassId,
    /// Shown once.
    pub token: String,
}

pub(super) struct NewPass<'a> {
    pub id: PassId,
    pub grant: GrantId,
    pub name: &'a str,
    pub client_id: Option<&'a str>,
    pub token_hash: Option<TokenHash>,
    pub narrowing: &'a Narrowing,
    pub expires_at: Option<DateTime>,
}

pub(crate) fn read_narrowing(stored: Option<String>) -> Result<Narrowing> {
    Ok(serde_json::from_str(stored.as_deref().unwrap_or("{}"))?)
}

/// It names some of the members of the grant's toolbox, or none at all.
pub(super) async fn check_narrowing(
    db: &mut PgConnection,
    grant: GrantId,
    narrowing: &Narrowing,
) -> Result<()> {
    let Some(chosen) = &narrowing.servers else { return Ok(()) };
    let listing = sqlx::query_scalar!(
        "select m.server_id from grants g join toolbox_members m on toolbox_id = g.server_id where g.id = $1",
        grant.0
    );
    let members = listing.fetch_all(db).await?;
    if chosen.is_empty()
        || chosen.len() > members.len()
        || chosen.iter().any(|server| !members.contains(&server.0))
    {
        return Err(Error::invalid(
            "servers",
            "Choose one or more of the servers in this grant's toolbox.",
        ));
    }
    Ok(())
}

/// Ends the passes of those to whom this grant is no longer open. Gives them, to be published.
pub(crate) async fn revoke_unentitled(db: &mut PgConnection, grant: GrantId) -> Result<Vec<Uuid>> {
    let revoking = sqlx::query_scalar!(
        "update passes p set revoked_at = now(), version = p.version + 1 from grants g
         where g.id = $1 and p.org_id = g.org_id and p.grant_id = g.id and p.revoked_at is null and not is_open_to(g.members, g.groups, p.user_id)
         returning p.id",
        grant.0,
    );
    Ok(revoking.fetch_all(db).await?)
}

/// After these people's membership, role or groups have changed: ends the passes that they may no
/// longer have, and queues all of theirs for publishing.
pub(crate) async fn review_passes(
    db: &mut PgConnection,
    org: OrgId,
    people: &[Uuid],
) -> Result<()> {
    let reviewing = sqlx::query_scalar!(
        "update passes p set version = p.version + 1, revoked_at = case
             when not is_open_to(g.members, g.groups, p.user_id) or not exists (select from memberships where org_id = $1 and user_id = p.user_id) then now()
         end
         from grants g where p.org_id = $1 and p.user_id = any($2) and p.revoked_at is null and g.id = p.grant_id returning p.id",
        org.0,
        people,
    );
    let passes = reviewing.fetch_all(&mut *db).await?;
    crate::approvals::void_approvals(db, org, people).await?;
    enqueue(db, org, Subject::Pass, &passes, true).await
}

/// The change holds the organization's lock, so nobody is removed between the check and the pass.
pub(super) async fn add(mut change: Change<'_>, actor: &Actor, new: NewPass<'_>) -> Result<bool> {
    let counting = sqlx::query_scalar!(
        "select count(*) from passes where user_id = $1 and revoked_at is null and coalesce(least(expires_at, lapses_at) > now(), true)",
        actor.user.0
    );
    if counting.fetch_one(change.db()).await? >= Some(MOST_PASSES) {
        return Err(Error::Conflict(format!(
            "You have reached the limit of {MOST_PASSES} clients. Disconnect some."
        )));
    }
    let inserting = sqlx::query_scalar!(
        r#"insert into passes (id, org_id, grant_id, user_id, name, client_id, token_hash, expires_at, narrowing, machine_id)
           select $1, org_id, id, $3, $4, $5, $6, $7, $8, $9 from grants
           where id = $2 and token_hash is null and revoked_at is null and is_open_to(members, groups, $3)
               and coalesce(expires_at > now(), true) and exists (select from memberships where user_id = $3)
           on conflict do nothing returning (select name from grants where id = $2) as "name!""#,
        new.id.0,
        new.grant.0,
        actor.user.0,
        new.name,
        new.client_id,
        new.token_hash.map(|hash| hash.0.to_vec()),
        new.expires_at,
        serde_json::to_string(new.narrowing)?,
        actor.machine.as_ref().and(actor.api_key).map(|key| key.0),
    );
    let closed = || Error::Forbidden("This is no team's grant that is open to you.".to_owned());
    let grant = inserting.fetch_optional(change.db()).await?.ok_or_else(closed)?;
    change.publish(Subject::Pass, &[new.id.0]).await?;
    change
        .commit_routine(Some(Deed::new(
            "client.connected",
            new.id.0,
            format!("Connected {} to the grant {grant}", new.name),
        )))
        .await
}

impl ControlPlane {
    pub(super) async fn have_clients_lapsed(&self, org: Uuid, user: Uuid) -> sqlx::Result<bool> {
        let lapsing = sqlx::query_scalar!(
            "select access_until($1, $2, $3) <= now()",
            org,
            user,
            self.settings.has_passwords
        );
        Ok(lapsing.fetch_one(self.database.across_tenants()).await? == Some(true))
    }

    /// For a client that can only send a header.
    pub async fn issue_personal_token(
        &self,
        actor: &Actor,
        grant: GrantId,
        new: NewPersonalToken,
    ) -> Result<Saved<IssuedPass>> {
        if self.have_clients_lapsed(actor.org.0, actor.user.0).await? {
            return Err(Error::SignOnRequired(actor.org));
        }
        let mut change = self.change(actor, Action::ProtectMachine).await?;
        self.visible_grant(change.db(), actor, grant).await?;
        let id = ids::generate();
        let name = input::name("name", actor.machine.as_ref().unwrap_or(&new.name))?;
        let expires_at = input::expiry(new.expires_at)?;
        let narrowing = Narrowing { reads_only: new.reads_only, servers: new.servers };
        check_narrowing(change.db(), grant, &narrowing).await?;
        let token = Token::personal(id);
        let enforced = add(
            change,
            actor,
            NewPass {
                id,
                grant,
                name,
                client_id: None,
                token_hash: Some(token.hash()),
                narrowing: &narrowing,
                expires_at,
            },
        )
        .await?;
        Ok(Saved { value: IssuedPass { id, token: token.reveal().to_owned() }, enforced })
    }

    /// A member sees their own, and an admin everyone's.
    pub async fn list_passes(&self, actor: &Actor, page: &PageRequest) -> Result<Page<Pass>> {
        let mut db = self.authorize(actor, Action::ReadClients).await?;
        let passes = sqlx::query!(
            r#"select p.id, p.name, p.client_id is null as "is_personal_token!", p.user_id, u.email, p.grant_id, g.name as grant_name, s.name as server_name,
                   p.created_at, p.expires_at, p.narrowing
               from passes p join users u on u.id = p.user_id join grants g on g.id = p.grant_id join servers s on s.id = g.server_id
               where p.id < $1 and ($3 or p.user_id = $4) and p.revoked_at is null and g.revoked_at is null
                   and coalesce(least(p.expires_at, p.lapses_at) > now(), true)
               order by p.id desc limit $2"#,
            page.before()?,
            page.rows()?,
            db.sees_all_rows,
            actor.user.0,
        );
        let passes = passes.fetch_all(&mut *db).await?.into_iter().map(|row| {
            Ok(Pass {
                id: row.id.into(),
                name: row.name,
                is_personal_token: row.is_personal_token,
                user_id: row.user_id.into(),
                email: row.email,
                grant_id: row.grant_id.into(),
                grant_name: row.grant_name,
                server_name: row.server_name,
                narrowing: read_narrowing(row.narrowing)?,
                created_at: row.created_at,
                expires_at: row.expires_at,
            })
        });
        page.page(passes, |pass| pass.id)
    }

    /// `why` ends the line in the activity log.
    pub(super) async fn end_pass(&self, actor: &Actor, id: PassId, why: &str) -> Result<Saved<()>> {
        let mut change = self.revocation(actor, Action::ActForOneself).await?;
        let revoking = sqlx::query!(
            "update passes set revoked_at = now(), version = version + 1 where id = $1 and revoked_at is null returning name, user_id, (select email from users where id = user_id)",
            id.0
        );
        let pass = revoking.fetch_optional(change.db()).await?.ok_or(Error::NotFound("client"))?;
        let mut whose = String::new();
        if pass.user_id != actor.user.0 {
            whose.extend(pass.email.map(|email| format!(" of {email}")));
            actor.require(Action::ManagePeople)?;
        }
        change.publish(Subject::Pass, &[id.0]).await?;
        change
            .commit(
                Deed::new(
                    "client.disconnected",
                    id.0,
                    format!("Disconnected {}{whose}{why}", pass.name),
                ),
                (),
            )
            .await
    }

    pub async fn revoke_pass(&self, actor: &Actor, id: PassId) -> Result<Saved<()>> {
        self.end_pass(actor, id, "").await
    }
}
