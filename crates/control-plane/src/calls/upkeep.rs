//! Making the log's partitions ahead of time, and dropping what is past its retention.

use chrono::Days;
use toolgate_core::clock;
use toolgate_core::ids::Shard;

use crate::jobs::Next;
use crate::{ControlPlane, Result};

const DAYS_AHEAD: i32 = 3;

impl ControlPlane {
    pub(crate) async fn keep_call_log(&self) -> Result<Next> {
        let db = self.database.across_tenants();
        let now = clock::now();
        sqlx::query!(
            "select from generate_series(0, $2) as ahead, add_call_partitions($1::date + ahead)",
            now.date_naive(),
            DAYS_AHEAD
        )
        .execute(db)
        .await?;
        let oldest = now
            .checked_sub_days(Days::new(self.settings.limits.retention_days.into()))
            .unwrap_or_default();
        for shard in Shard::all() {
            self.add_up_sums(shard).await?;
        }
        // First, so that no export starts from a record that is gone.
        sqlx::query!(
            "with old as (delete from log_days where day < $1 returning org_id, seq, hash)
             update log_heads h set dropped_seq = last.seq, dropped_hash = last.hash
             from (select distinct on (org_id) * from old order by org_id, seq desc) last
             where h.org_id = last.org_id and h.log = 'calls' and last.seq > h.dropped_seq",
            oldest.date_naive(),
        )
        .execute(db)
        .await?;
        sqlx::query!("select from drop_call_partitions($1)", oldest.date_naive())
            .execute(db)
            .await?;
        sqlx::query!("delete from call_shapes where day < $1", oldest.date_naive())
            .execute(db)
            .await?;
        sqlx::query!(
            "with rollups as (delete from call_rollups where minute < $1),
             hours as (delete from server_rollups where start < $1),
             latency as (delete from latency_rollups where start < $1 or (minutes = 1 and start < now() - interval '1 day')),
                  approvals as (delete from approvals where expires_at < $1),
             deliveries as (delete from deliveries where created_at < $1),
             batches as (delete from stream_batches where first_at < $1),
                  set_aside as (delete from set_aside_records where at < $1),
             mark_events as (delete from mark_events where at < $1),
             marks as (
                 delete from marks where ctid in (select ctid from marks where until < now() - interval '1 hour' for update skip locked)
             )
             delete from counter_totals where (org_id, key, part_ms) in (
                 select org_id, key, part_ms from counter_totals where ends_at < now() - interval '1 hour' for update skip locked
             )",
            // Calls go a whole day at a time, and what belongs to them stays as long.
            oldest.date_naive().and_time(Default::default()).and_utc(),
        )
        .execute(db)
        .await?;
        Ok(Next::Later)
    }
}
