//! Deleting an organization, and sweeping up what has expired.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::jobs::Next;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    /// The organization's name, to show that it is meant.
    pub confirm: String,
}

impl ControlPlane {
    /// Only ids remain, as tombstones. The call log may be large, so a job removes it.
    pub async fn delete_organization(&self, actor: &Actor, request: Deletion) -> Result<Saved<()>> {
        actor.require(Action::ManageOrganization)?;
        let org = actor.org.0;
        let mut db = self.database.across_tenants().begin().await?;
        let locking = sqlx::query_scalar!(
            "select name from organizations where id = $1 for no key update",
            org
        );
        if locking.fetch_one(&mut *db).await? != request.confirm.trim() {
            return Err(Error::invalid(
                "confirm",
                "That is not the organization's name, so nothing was deleted.",
            ));
        }
        // Waits for a drainer, which stores nothing more for an organization with no head.
        sqlx::query!("delete from log_heads where org_id = $1", org).execute(&mut *db).await?;
        sqlx::query!(
            "with organization as (update organizations set name = '', deleted_at = now(), version = version + 1 where id = $1),
             baselines as (delete from baseline_versions where org_id = $1),
             checks as (delete from checks where org_id = $1),
             marks as (delete from marks where org_id = $1),
             members as (delete from memberships where org_id = $1),
             directory as (delete from directory where org_id = $1),
                  people as (delete from users where home_org = $1),
                  groups as (delete from groups where org_id = $1),
                  domains as (delete from domains where org_id = $1),
                  own_provider as (delete from own_providers where org_id = $1),
                  scim as (delete from scim_tokens where org_id = $1),
                  pauses as (delete from pauses where org_id = $1),
                  streams as (delete from log_streams where org_id = $1),
                  batches as (delete from stream_batches where org_id = $1),
                  former as (delete from former_members where org_id = $1),
             activity as (delete from activity where org_id = $1),
             approvals as (delete from approvals where org_id = $1),
             channels as (delete from channels where org_id = $1),
             clients as (delete from upstream_clients where org_id = $1),
             provider as (delete from provider_organizations where organization_id = $1),
             passes as (update passes set revoked_at = now(), version = version + 1, name = '', client_id = null where org_id = $1 returning id),
             connections as (
                 update connections set sealed_tokens = null, version = version + 1, issuer = '', scopes = '{}', problem = null, connected_by = '', notes = '{}'
                 where org_id = $1 returning id
             ),
             toolboxes as (delete from toolbox_members where org_id = $1),
tools as (delete from tools where org_id = $1),
             changes as (delete from tool_changes where org_id = $1),
             versions as (update policy_versions set text = '', note = null, author = '' where org_id = $1),
             servers as (
                 update servers set deleted_at = now(), version = version + 1, name = '', url = '', sealed_url = null, header_names = '{}',
                     sealed_headers = null, problem = null, warnings = '{}', self_description = null, resources = null, package = null,
                     oauth_options = null, pass_headers = '{}', user_header = null
                 where org_id = $1 returning id, case when listing is null then 'server' else 'toolbox' end as kind
             ),
             policies as (update policies set deleted_at = now(), name = '' where org_id = $1 returning id),
             grants as (
                 update grants set revoked_at = now(), version = version + 1, name = '', token_hint = '', issued_by = null, created_by = null
                 where org_id = $1 returning id
             )
             insert into outbox (org_id, kind, subject_id)
             select $1, 'grant', id from grants union all select $1, kind, id from servers union all select $1, 'policy', id from policies
             union all select $1, 'pass', id from passes union all select $1, 'connection', id from connections
             union all select $1, 'organization', $1",
            org,
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        tracing::info!(organization = %org, user = %actor.user, "an organization was deleted");
        Ok(Saved { value: (), enforced: self.publish_urgent(actor.org).await.is_ok() })
    }

    pub(crate) async fn sweep_accounts(&self) -> Result<Next> {
        sqlx::query!(
            "with sessions as (delete from sessions where expires_at < now()),
             attempts as (delete from attempts where ends_at < now()),
             logins as (delete from device_logins where expires_at < now()),
                  resets as (delete from password_resets where expires_at < now()),
             codes as (delete from oauth_codes where expires_at < now()),
             refreshes as (delete from refresh_tokens where expires_at < now()),
             clients as (delete from oauth_clients where not is_used and created_at < now() - interval '30 days'),
             sign_ins as (delete from upstream_sign_ins where expires_at < now()),
             sign_ups as (delete from pending_sign_ups where expires_at < now())
             delete from invitations where expires_at < now()"
        )
        .execute(self.database.across_tenants())
        .await?;
        let mut db = self.database.across_tenants().begin().await?;
        let claiming = sqlx::query_scalar!(
            "update organizations set is_purged = true where id = (
                 select id from organizations where deleted_at is not null and not is_purged limit 1 for no key update skip locked
             ) returning id"
        );
        let Some(org) = claiming.fetch_optional(&mut *db).await? else { return Ok(Next::Later) };
        sqlx::query!(
            "with calls as (delete from calls where org_id = $1),
             shapes as (delete from call_shapes where org_id = $1),
             outcomes as (delete from outcomes where org_id = $1),
             days as (delete from log_days where org_id = $1),
             marks as (delete from mark_events where org_id = $1),
             minutes as (delete from call_rollups where org_id = $1),
             hours as (delete from server_rollups where org_id = $1),
             latency as (delete from latency_rollups where org_id = $1)
             delete from counter_totals where org_id = $1",
            org,
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        Ok(Next::Now)
    }
}
