//! Rebuilding a shard in a Redis that is new, or has lost or rolled back its data.

use toolgate_core::ids::Shard;
use toolgate_ledger::Total;
use toolgate_policy::{Amount, Count, Window};

use super::entries::Publications;
use crate::calls::stored_position;
use crate::{ControlPlane, Result};

/// Servers and policies can be megabytes each.
const LARGE_ENTRIES_AT_ONCE: usize = 16;
const SMALL_ENTRIES_AT_ONCE: usize = 1000;

impl ControlPlane {
    /// Does nothing until the shard's stream is drained, so that the totals are complete.
    pub(crate) async fn recover(&self, shard: Shard) -> Result<()> {
        let ledger = &self.settings.ledger;
        let Some(recovery) = ledger.begin_recovery(shard).await? else { return Ok(()) };
        self.wait_for_drainer(shard).await?;
        self.recover_approvals(shard, &recovery).await?;
        let (mut db, index) = (self.snapshot().await?, i16::from(shard.index()));
        let large = sqlx::query_scalar!(
            r#"select e.id as "id!" from (select org_id, id from servers union all select org_id, id from policies) e
               join organizations o on o.id = e.org_id where o.shard = $1"#,
            index,
        )
        .fetch_all(&mut *db)
        .await?;
        let small = sqlx::query_scalar!(
            r#"select e.id as "id!" from (select org_id, id from grants union all select org_id, id from passes union all select org_id, id from connections) e
               join organizations o on o.id = e.org_id where o.shard = $1"#,
            index
        )
        .fetch_all(&mut *db)
        .await?;
        ledger.publish(shard, &[self.issuer_publication()?]).await?;
        let mut postponed = Vec::new();
        for ids in large.chunks(LARGE_ENTRIES_AT_ONCE).chain(small.chunks(SMALL_ENTRIES_AT_ONCE)) {
            let Publications { ready, unopened } = self.publications(&mut db, ids).await?;
            ledger.publish(shard, &ready).await?;
            postponed.extend(unopened);
        }

        // Redis's clock decides which of these are current, so allow for a difference.
        let totals = sqlx::query!(
            "select key, window_code, since_ms, used from counter_totals t join organizations o on o.id = t.org_id
             where o.shard = $1 and ends_at > now() - interval '10 minutes'",
            index,
        )
        .fetch_all(&mut *db)
        .await?;
        let totals = totals.into_iter().map(|row| Total {
            key: String::from_utf8_lossy(&row.key).into_owned(),
            window: Window::from_code(row.window_code as u32),
            count: Count { since_ms: row.since_ms, used: Amount(row.used.max(0) as u64) },
        });
        for chunk in totals.collect::<Vec<_>>().chunks(SMALL_ENTRIES_AT_ONCE) {
            recovery.restore(chunk).await?;
        }
        let stored = stored_position(&mut db, shard).await?;
        db.commit().await?;
        // Their calls fail as unavailable until the outbox gets them through, and others' go on.
        sqlx::query!(
            "insert into outbox (org_id, subject_id) select org_id, id from servers where id = any($1)",
            &postponed
        )
        .execute(self.database.across_tenants())
        .await?;
        recovery.finish(stored).await?;
        if !large.is_empty() {
            crate::metrics::METRICS.recoveries.inc();
            tracing::warn!(%shard, entries = large.len() + small.len(), "published a shard afresh, since Redis had restarted, failed over, or lost or evicted its data");
        }
        Ok(())
    }
}
