//! Publishing what the outbox lists. Versions only rise in Redis, so doing it twice is harmless.

use toolgate_core::ids::OrgId;

use super::entries::Publications;
use crate::jobs::Next;
use crate::{ControlPlane, Error, Result};

const ROWS_AT_ONCE: i64 = 200;

impl ControlPlane {
    /// Once this succeeds, every change that the organization had committed is enforced.
    pub(crate) async fn publish_pending(&self, org: OrgId) -> Result<()> {
        let (mut after, mut outcome) = (0, Ok(()));
        loop {
            let mut db = self.snapshot().await?;
            let rows = sqlx::query!(
                "select id, subject_id from outbox where org_id = $1 and id > $2 order by id limit $3",
                org.0,
                after,
                ROWS_AT_ONCE
            )
            .fetch_all(&mut *db)
            .await?;
            let subjects = Vec::from_iter(rows.iter().map(|row| row.subject_id));
            let Publications { ready, unopened } = self.publications(&mut db, &subjects).await?;
            let rulings = crate::approvals::rulings(&mut db, &subjects).await?;
            db.commit().await?;
            self.settings.ledger.publish(org.shard(), &ready).await?;
            for ruling in &rulings {
                self.settings.ledger.publish_ruling(ruling).await?;
            }
            // Those rows wait for a replica that has the key, and hold up no others.
            let done = rows.iter().filter(|row| !unopened.contains(&row.subject_id));
            sqlx::query!(
                "delete from outbox where id in (select id from outbox where id = any($1) for update skip locked)",
                &Vec::from_iter(done.map(|row| row.id))
            )
            .execute(self.database.across_tenants())
            .await?;
            if let Some(server) = unopened.first() {
                outcome = Err(Error::internal(format!(
                    "the credentials of the server {server} don't open; check TOOLGATE_STORAGE_KEYS"
                )));
            }
            match rows.last() {
                Some(last) if rows.len() as i64 == ROWS_AT_ONCE => after = last.id,
                _ => return outcome,
            }
        }
    }

    /// For a change whose answer can't say whether it is enforced. The outbox tries again.
    pub(crate) async fn publish_soon(&self, orgs: &[OrgId]) {
        for org in orgs {
            self.publish_pending(*org).await.unwrap_or_else(|error| error.log());
        }
    }

    /// Leaves fresh rows to the request that made them.
    pub(crate) async fn retry_outbox(&self) -> Result<Next> {
        let waiting = sqlx::query_scalar!(
            "select distinct org_id from outbox where created_at < now() - interval '0.5 seconds'"
        )
        .fetch_all(self.database.across_tenants())
        .await?;
        let mut outcome = Ok(Next::Later);
        for org in waiting {
            outcome = self.publish_pending(org.into()).await.and(outcome);
        }
        outcome
    }
}
