//! Publishing what the outbox lists. Versions only rise in Redis, so doing it twice is harmless.

use toolgate_core::ids::OrgId;

use crate::jobs::Next;
use crate::{ControlPlane, Result};

const ROWS_AT_ONCE: i64 = 200;

impl ControlPlane {
    /// Once this succeeds, every change that the organization had committed is enforced.
    pub(crate) async fn publish_pending(&self, org: OrgId) -> Result<()> {
        loop {
            let mut db = self.snapshot().await?;
            let rows = sqlx::query!(
                "select id, subject_id from outbox where org_id = $1 order by id limit $2",
                org.0,
                ROWS_AT_ONCE
            )
            .fetch_all(&mut *db)
            .await?;
            let (rows, subjects): (Vec<_>, Vec<_>) =
                rows.into_iter().map(|row| (row.id, row.subject_id)).unzip();
            let publications = self.publications(&mut db, &subjects).await?;
            let rulings = crate::approvals::rulings(&mut db, &subjects).await?;
            db.commit().await?;
            self.settings.ledger.publish(org.shard(), &publications).await?;
            for ruling in &rulings {
                self.settings.ledger.publish_ruling(ruling).await?;
            }
            sqlx::query!("delete from outbox where id in (select id from outbox where id = any($1) for update skip locked)", &rows)
                .execute(self.database.across_tenants())
                .await?;
            if (rows.len() as i64) < ROWS_AT_ONCE {
                return Ok(());
            }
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
