//! Renewing tokens: ahead of their expiry, and when a gateway has had one refused. An issuer may
//! revoke everything if a refresh token is used twice, so each version is renewed by one replica.

use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use tokio::task::JoinHandle;
use toolgate_client::{DiscoveryError, discover};
use toolgate_core::ids::{ConnectionId, ServerId, Shard};
use toolgate_ledger::Trouble;

use super::client::{Denied, Lasts, Redemption};
use super::connect::{MOST_SCOPES, is_scope};
use super::store::Tokens;
use crate::jobs::Next;
use crate::notices::Notice;
use crate::{ControlPlane, Error, Result};

const NOT_RENEWED: &str = "It could not be renewed";
const RENEWALS_A_MINUTE: u32 = 40;
/// New tokens exist nowhere else, so storing them is tried for a while, though for less than a claim lasts.
const STORE_ATTEMPTS: usize = 8;

impl ControlPlane {
    /// For a token that can't be renewed. One 401 may have been the server's own trouble.
    async fn still_takes(
        &self,
        server: ServerId,
        Tokens { source, access, .. }: &Tokens,
    ) -> Result<(), Denied> {
        // The server's own words are left out, since they may repeat the token.
        let unasked = || Denied::for_now("its server could not be asked about it".to_owned());
        let endpoint = self.stored_endpoint(server).await.ok();
        let mut endpoint =
            endpoint.filter(|endpoint| source.is_good_at(&endpoint.url)).ok_or_else(unasked)?;
        let uri = endpoint.uri().map_err(|_| unasked())?;
        let bearer = format!("Bearer {access}").parse().map_err(|_| unasked())?;
        endpoint.headers.remove(AUTHORIZATION);
        let mut headers = endpoint.headers.clone();
        headers.insert(AUTHORIZATION, bearer);
        let is_refused = async |headers: &HeaderMap| match discover(
            &self.settings.egress,
            &uri,
            headers,
            self.settings.limits.discovery,
        )
        .await
        {
            Err(DiscoveryError::Unauthorized { .. }) => Ok(true),
            found => found.map(|_| false).map_err(|_| unasked()),
        };
        // A server that lists its tools to anyone says nothing of a token that way.
        if is_refused(&headers).await? || !is_refused(&endpoint.headers).await? {
            let why = "its token was refused, and it came with no way to renew it".to_owned();
            return Err(Denied { why, lasts: Lasts::UntilMended });
        }
        Ok(())
    }

    async fn successor(&self, server: ServerId, tokens: Tokens) -> Result<Tokens, Denied> {
        let redemption = match &tokens.refresh {
            _ if tokens.source.is_client_only => Redemption::Credentials,
            Some(token) => Redemption::Refresh(token),
            None => return self.still_takes(server, &tokens).await.map(|()| tokens),
        };
        let answer = self.request_token(&tokens.source, redemption).await?;
        Ok(Tokens::new(tokens.source, answer, tokens.refresh))
    }

    /// Stores the next version, unless someone has connected or disconnected it meanwhile.
    async fn supersede(&self, id: ConnectionId, version: i64, tokens: &Tokens) -> Result<()> {
        let storing = sqlx::query_scalar!(
            "with changed as (
                 update connections set version = version + 1, sealed_tokens = $3, renew_at = $4, claimed_at = null, failing_since = null, is_suspended = false,
                     problem = case when not starts_with(problem, $5) then problem end
                 where id = $1 and version = $2 returning id, org_id
             ), orphaned as (
                 insert into retired_tokens (connection_id, version, org_id, server_id, connected_by, sealed_tokens)
                 select id, version, org_id, server_id, connected_by, $3 from connections where id = $1 and version <> $2 and sealed_tokens is null
                 on conflict do nothing
             )
             insert into outbox (org_id, kind, subject_id) select org_id, 'connection', id from changed returning org_id",
            id.0,
            version,
            self.seal_for("tokens", id.0, tokens)?,
            tokens.renew_at,
            NOT_RENEWED,
        );
        if let Some(org) = storing.fetch_optional(self.database.across_tenants()).await? {
            // The outbox tries again.
            let _ = self.publish_urgent(org.into()).await;
        }
        Ok(())
    }

    /// Tokens are given up only when the issuer says that they are dead, or after a week of trying ever less often.
    async fn note_failure(&self, id: ConnectionId, version: i64, denied: &Denied) -> Result<()> {
        tracing::warn!(connection = %id, why = denied.why, "a token could not be renewed");
        let mut db = self.database.across_tenants().begin().await?;
        let noting = sqlx::query!(
            r#"with old as (
                   select id, problem, is_suspended, lasted, $4 and not is_suspended as suspends, $5 or lasted > interval '7 days' as ends
                   from connections, lateral (select now() - coalesce(failing_since, now())) failing (lasted) where id = $1 and version = $2 for update of connections
               )
               update connections c set claimed_at = null, failing_since = now() - lasted, is_suspended = old.is_suspended or suspends,
                   renew_at = now() + least(greatest(lasted / 4, interval '20 seconds'), interval '1 hour'),
                   version = c.version + (suspends or ends)::int, sealed_tokens = case when not ends then sealed_tokens end,
                   problem = case when $4 or lasted > interval '5 minutes' then $3 else c.problem end
               from old, servers s where c.id = old.id and s.id = c.server_id
               returning c.org_id, c.server_id, c.connected_by, s.name, suspends or ends as "is_withdrawn!",
                   c.problem is not null and (old.problem is null or suspends) as "is_news!""#,
            id.0,
            version,
            format!("{NOT_RENEWED}: {}.", denied.why),
            denied.lasts != Lasts::ForNow,
            denied.lasts == Lasts::ForGood,
        );
        let Some(row) = noting.fetch_optional(&mut *db).await? else { return Ok(()) };
        if row.is_news {
            Notice::connection_failing(row.server_id.into(), &row.name, &row.connected_by)
                .queue(&mut db, row.org_id.into())
                .await?;
        }
        sqlx::query!(
            "insert into outbox (org_id, kind, subject_id) select $1, 'connection', $2 where $3",
            row.org_id,
            id.0,
            row.is_withdrawn
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        let _ = self.publish_urgent(row.org_id.into()).await;
        Ok(())
    }

    async fn renew_once(&self, id: ConnectionId, version: i64) -> Result<()> {
        let claiming = sqlx::query!(
            r#"update connections set claimed_at = now()
               where id = $1 and version = $2 and sealed_tokens is not null and coalesce(claimed_at < now() - interval '2 minutes', true)
               returning server_id, sealed_tokens as "sealed!""#,
            id.0,
            version,
        );
        let Some(row) = claiming.fetch_optional(self.database.across_tenants()).await? else {
            return Ok(());
        };
        let outcome = match self.throttle(&format!("renew {id}"), 60, RENEWALS_A_MINUTE).await {
            Ok(()) => {
                let tokens = self.open_tokens(id.0, row.server_id, &row.sealed).await?;
                self.successor(row.server_id.into(), tokens).await
            }
            Err(_) => Err(Denied::for_now("it was renewed too often".to_owned())),
        };
        let tokens = match outcome {
            Ok(tokens) => tokens,
            Err(denied) => return self.note_failure(id, version, &denied).await,
        };
        for _ in 1..STORE_ATTEMPTS {
            match self.supersede(id, version, &tokens).await {
                Err(Error::Unavailable(..)) => tokio::time::sleep(Duration::from_secs(2)).await,
                stored => return stored,
            }
        }
        self.supersede(id, version, &tokens).await
    }

    /// It goes on by itself, so that new tokens are stored whoever was waiting for them.
    pub(crate) fn renew(&self, id: ConnectionId, version: i64) -> JoinHandle<()> {
        let plane = self.clone();
        self.errands.spawn(async move {
            plane.renew_once(id, version).await.unwrap_or_else(|error| error.log())
        })
    }

    /// The next sign-in asks for these scopes as well.
    pub(crate) async fn want_scope(&self, id: ConnectionId, wanted: &str) -> Result<()> {
        let wanted = Vec::from_iter(
            wanted.split_whitespace().filter(|word| is_scope(word)).take(MOST_SCOPES),
        );
        let mut db = self.database.across_tenants().begin().await?;
        let row = sqlx::query!(
            "update connections c set scopes = array(select distinct unnest(c.scopes || $2::text[]) limit 200), problem = 'The server wants more access than was granted.'
             from servers s where c.id = $1 and s.id = c.server_id and c.sealed_tokens is not null and (c.problem is null or not c.scopes @> $2)
             returning c.org_id, c.server_id, c.connected_by, s.name",
            id.0,
            &wanted as _,
        );
        if let Some(row) = row.fetch_optional(&mut *db).await? {
            Notice::connection_failing(row.server_id.into(), &row.name, &row.connected_by)
                .queue(&mut db, row.org_id.into())
                .await?;
        }
        Ok(db.commit().await?)
    }

    pub(crate) async fn take_troubles(&self, shard: Shard) -> Result<Next> {
        let (ids, troubles): (Vec<_>, Vec<_>) =
            self.settings.ledger.read_troubles(shard).await?.into_iter().unzip();
        for Trouble { connection, version, wanted_scope } in troubles.into_iter().flatten() {
            match wanted_scope {
                Some(wanted) => self.want_scope(connection, &wanted).await?,
                None => drop(self.renew(connection, version)),
            }
        }
        self.settings.ledger.finish_troubles(shard, &ids).await?;
        Ok(if ids.is_empty() { Next::Later } else { Next::Now })
    }

    pub(crate) async fn renew_due_connections(&self) -> Result<Next> {
        let due = sqlx::query!(
            "select id, version from connections
             where sealed_tokens is not null and renew_at <= now() and coalesce(claimed_at < now() - interval '2 minutes', true) order by renew_at limit 50"
        );
        for row in due.fetch_all(self.database.across_tenants()).await? {
            self.renew(row.id.into(), row.version);
        }
        Ok(Next::Later)
    }
}
