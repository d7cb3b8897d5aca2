//! Ending a person's ways in, across all their organizations.

use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, UserId};

use crate::change::Deed;
use crate::{Actor, ControlPlane, Result, Role};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ended {
    /// The MCP clients that they have signed in to.
    SignIns,
    /// Also their personal tokens, API keys, open invitations and accounts at servers: all that a thief could have made in their name.
    Everything,
}

impl ControlPlane {
    /// Gives the organizations that have something to publish.
    pub(super) async fn end_access(
        &self,
        db: &mut PgConnection,
        user: UserId,
        ended: Ended,
        only: Option<OrgId>,
    ) -> Result<Vec<OrgId>> {
        // As any change does, so that nothing is added meanwhile.
        let locking = sqlx::query!(
            "select o.id, u.email from organizations o join memberships m on m.org_id = o.id join users u on u.id = m.user_id
             where u.id = $1 and coalesce(o.id = $2, true) order by o.id for no key update of o",
            user.0,
            only.map(|org| org.0),
        );
        let mut changed = Vec::new();
        for membership in locking.fetch_all(&mut *db).await? {
            let ending = sqlx::query!(
                r#"with codes as (delete from oauth_codes where org_id = $1 and user_id = $2),
                   logins as (delete from device_logins where org_id = $1 and user_id = $2),
                   invited as (delete from invitations where org_id = $1 and invited_by = $2 and $3 returning id),
                   keys as (delete from api_keys where org_id = $1 and user_id = $2 and $3 returning id),
                   begun as (delete from upstream_sign_ins where org_id = $1 and user_id = $2 and $3),
                   accounts as (
                       update connections set sealed_tokens = null, problem = null, scopes = '{}', version = version + 1
                       where org_id = $1 and user_id = $2 and (sealed_tokens is not null or problem is not null) and $3 returning id
                   ), clients as (
                       update passes set revoked_at = now(), version = version + 1
                       where org_id = $1 and user_id = $2 and revoked_at is null and (client_id is not null or $3) returning id
                   ), queued as (
                       insert into outbox (org_id, kind, subject_id) select $1, 'pass', id from clients union all select $1, 'connection', id from accounts
                   )
                   select (select count(*) from clients) as "clients!", (select count(*) from keys) as "keys!",
                          (select count(*) from invited) as "invitations!", (select count(*) from accounts) as "accounts!""#,
                membership.id,
                user.0,
                ended == Ended::Everything,
            );
            let counts = ending.fetch_one(&mut *db).await?;
            if counts.clients + counts.keys + counts.invitations + counts.accounts == 0 {
                continue;
            }
            let summary = match ended {
                Ended::SignIns => {
                    format!("Signed out everywhere. Clients ended: {}", counts.clients)
                }
                Ended::Everything => format!(
                    "Reset their password. Clients ended: {}, API keys: {}, invitations: {}, accounts at servers: {}",
                    counts.clients, counts.keys, counts.invitations, counts.accounts
                ),
            };
            let actor = Actor::person(membership.id.into(), Role::Member, user, membership.email);
            Deed::new("member.signed_out", user.0, summary)
                .log(db, &self.settings.audit_keys, &actor)
                .await?;
            changed.push(actor.org);
        }
        Ok(changed)
    }
}
