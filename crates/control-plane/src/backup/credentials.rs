//! A backup holds tokens that may have been revoked since. Each is ended, unless the database that
//! is being replaced shows that it is still good.

use std::collections::HashSet;

use serde_json::Value;
use sqlx::PgConnection;
use uuid::Uuid;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tokens {
    End,
    /// They work again, and are only listed.
    Keep,
}

/// A way in that the backup has, or an address that it sends an organization's records to.
#[derive(Debug)]
pub struct Revived {
    pub kind: String,
    pub name: String,
    /// `None` for what is a person's own.
    pub org_id: Option<Uuid>,
    pub organization: Option<String>,
    /// A membership, a team's URL, a password, a server's credential and a check are only listed: ending those would lock everyone out.
    pub is_ended: bool,
    id: Uuid,
    /// Equal where it is the same way in, with the same rights.
    proof: String,
}

pub(super) async fn all(db: &mut PgConnection) -> sqlx::Result<Vec<Revived>> {
    let listing = sqlx::query_as!(
        Revived,
        r#"select kind as "kind!", w.name as "name!", org_id, o.name as "organization?", can_end as "is_ended!", w.id as "id!",
               concat_ws(' ', kind, org_id, w.id, proof) as "proof!"
           from (
               select case when token_hash is null then 'team URL' else 'grant token' end, name, org_id, token_hash is not null, id,
                   concat(token_hash, members, groups, expires_at) from grants where revoked_at is null and coalesce(expires_at > now(), true)
               union all select case when is_machine then 'machine' else 'API key' end, name, org_id, true, id, '' from api_keys
               union all select 'SCIM token', name, org_id, true, id, '' from scim_tokens
               union all select 'client', concat(p.name, ' of ', email), p.org_id, true, p.id, ''
                   from passes p join grants g on g.id = grant_id join users u on u.id = user_id where p.revoked_at is null and g.revoked_at is null
               union all select 'invitation', email, org_id, true, id, '' from invitations
               union all select 'log stream', concat(name, ' to ', label), org_id, true, id, label from log_streams
               union all select 'channel', label, org_id, true, id, '' from channels
               union all select 'check', concat(name, ' at ', label), org_id, false, id, label from checks
               union all select 'credential of the server', name, org_id, false, id, concat(addressed_at) from servers where coalesce(sealed_headers, sealed_url) is not null
               union all select 'member', concat(email, ' as ', role), org_id, false, id, role from memberships join users on id = user_id
               union all select 'password', email, null, false, id, password_hash from users where password_hash <> ''
           ) w (kind, name, org_id, can_end, id, proof) left join organizations o on o.id = org_id
           order by 4, 1, 2"#
    );
    listing.fetch_all(db).await
}

/// Ends what may have been revoked, and every session and link, and gives all that is in doubt.
pub(super) async fn settle(
    db: &mut PgConnection,
    still_good: &[Revived],
    tokens: Tokens,
) -> sqlx::Result<Vec<Revived>> {
    let replaced: HashSet<_> = still_good.iter().map(|known| known.org_id).collect();
    let still_good: HashSet<_> = still_good.iter().map(|known| &known.proof).collect();
    let mut revived = all(db).await?;
    revived.retain(|found| !still_good.contains(&found.proof));
    for found in &mut revived {
        // These let nobody in, so they go on unless the organization is seen to have done away with them.
        let only_receives = ["log stream", "channel"].contains(&&*found.kind);
        found.is_ended &=
            tokens == Tokens::End && (!only_receives || replaced.contains(&found.org_id));
    }
    // A grant gets a token that nobody has, so that rotating it brings its URL and counters back.
    sqlx::query!(
        "with sessions as (delete from sessions), resets as (delete from password_resets), codes as (delete from oauth_codes),
         scim as (delete from scim_tokens where id = any($1)), logins as (delete from device_logins),
              voided as (update approvals set state = 'voided' where state in ('pending', 'approved') and expires_at > now()),
         keys as (delete from api_keys where id = any($1)), invited as (delete from invitations where id = any($1)),
         streams as (delete from log_streams where id = any($1)), channels as (delete from channels where id = any($1)),
         clients as (update passes set revoked_at = now(), version = version + 1 where id = any($1))
         update grants set token_hash = sha256(uuid_send(gen_random_uuid())), token_hint = '', version = version + 1 where id = any($1)",
        &Vec::from_iter(revived.iter().filter(|found| found.is_ended).map(|found| found.id)),
    )
    .execute(db)
    .await?;
    Ok(revived)
}
/// Tokens that are replaced as they are used, as the database had them. A backup's are long spent.
pub(super) struct Rotating {
    connections: Value,
    refresh_tokens: Value,
    clients: Value,
}

impl Rotating {
    pub async fn read(db: &mut PgConnection) -> sqlx::Result<Self> {
        let reading = sqlx::query_as!(
            Self,
            r#"select (select coalesce(json_agg(c), '[]') from connections c) as "connections!",
                      (select coalesce(json_agg(r), '[]') from refresh_tokens r where coalesce(used_at > now() - interval '1 hour', true) and expires_at > now()) as "refresh_tokens!",
                      (select coalesce(json_agg(u), '[]') from upstream_clients u) as "clients!""#
        );
        reading.fetch_one(db).await
    }

    /// Only what is newer than the backup's. So an account that has been disconnected since stays so.
    pub async fn put_back(self, db: &mut PgConnection) -> sqlx::Result<()> {
        sqlx::query!(
            "with live as (select r.* from jsonb_populate_recordset(null::refresh_tokens, $2) r join passes on passes.id = r.pass_id),
                  spent as (
                      update refresh_tokens r set used_at = now() - interval '1 hour' from (select pass_id, max(expires_at) as newest from live group by 1) l
                      where l.pass_id = r.pass_id and used_at is null and expires_at < newest and token_hash not in (select token_hash from live)
                  ),
                  current as (
                      insert into refresh_tokens as r table live on conflict (token_hash)
                      do update set used_at = least(r.used_at, excluded.used_at), late_uses = greatest(r.late_uses, excluded.late_uses)
                  ),
                  newer as (
                      update connections c set (version, sealed_tokens, issuer, scopes, problem, connected_by, connected_at, renew_at, claimed_at, notes, failing_since, is_suspended)
                          = (l.version + 1, l.sealed_tokens, l.issuer, l.scopes, l.problem, l.connected_by, l.connected_at, l.renew_at, null, l.notes, l.failing_since, l.is_suspended)
                      from jsonb_populate_recordset(null::connections, $1) l where l.id = c.id and (l.connected_at, l.version) > (c.connected_at, c.version)
                      returning c.server_id, c.issuer
                  )
             update upstream_clients u set sealed_client = l.sealed_client from jsonb_populate_recordset(null::upstream_clients, $3) l
             where (l.server_id, l.issuer) = (u.server_id, u.issuer) and (u.server_id, u.issuer) in (table newer)",
            self.connections,
            self.refresh_tokens,
            self.clients,
        )
        .execute(db)
        .await
        .map(drop)
    }
}
