//! Moving a shard's records into Postgres, each exactly once: a batch and the position after it
//! commit together, and only then leave Redis.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};
use toolgate_core::clock;
use toolgate_core::ids::{OrgId, Shard};
use toolgate_journal::{Rows, Sums};
use toolgate_ledger::{Backlog, Batch, Position, Record};
use uuid::Uuid;

use super::alarms;
use super::marks::MarkChanges;
use super::waiting_sums::store_or_defer;
use crate::audit::{Head, Log};
use crate::jobs::Next;
use crate::metrics::METRICS;
use crate::{ControlPlane, Error, Result, Settings};

/// The first half of the advisory lock's key; the shard is the second.
const DRAIN_LOCK: i32 = 0x7467_6472;
const STORE_TIME: Duration = Duration::from_secs(60);
const CATCH_UP_TIME: Duration = Duration::from_secs(2);
/// After a batch of this many entries the next is left to grow, since much of the cost is for each batch.
const BUSY_ENTRIES: usize = 20;
const BUSY_PAUSE: Duration = Duration::from_millis(1200);

/// What storing a shard's records takes, besides a connection.
#[derive(Clone, Copy)]
struct Drainer<'a> {
    settings: &'a Settings,
    shard: Shard,
    salt: Uuid,
}

pub(crate) async fn stored_position(db: &mut PgConnection, shard: Shard) -> Result<Position> {
    let query = sqlx::query_as!(
        Position,
        "select millis, sequence from drain_positions where shard = $1",
        i16::from(shard.index())
    );
    Ok(query.fetch_one(db).await?)
}

impl ControlPlane {
    pub(crate) async fn drain(&self, shard: Shard) -> Result<Next> {
        let backlog = self.settings.ledger.backlog(shard).await?;

        if backlog.oldest_ms.is_none() {
            if !backlog.is_ready {
                self.recover(shard).await?;
            }
            return Ok(Next::Later);
        }
        let late =
            |_| Error::Unavailable("The database", "storing a batch of calls took too long".into());
        let Some(batch) = timeout(STORE_TIME, self.store_batch(shard)).await.map_err(late)?? else {
            return Ok(Next::Later);
        };
        self.settings.ledger.release(&batch).await?;
        Ok(match batch.entries() {
            _ if batch.is_full() || !backlog.is_ready => Next::Now,
            BUSY_ENTRIES.. => Next::After(BUSY_PAUSE),
            _ => Next::Later,
        })
    }

    /// Another replica may still be storing a batch that it read before Redis lost it.
    pub(crate) async fn wait_for_drainer(&self, shard: Shard) -> Result<()> {
        sqlx::query!(
            "select from pg_advisory_xact_lock($1, $2)",
            DRAIN_LOCK,
            i32::from(shard.index())
        )
        .execute(self.database.across_tenants())
        .await?;
        Ok(())
    }

    /// Gives the calls that have been made so far a moment to be stored.
    pub(crate) async fn let_log_catch_up(&self, shard: Shard) {
        let ledger = &self.settings.ledger;
        let now_ms = clock::now().timestamp_millis();
        let catching_up = async {
            while let Ok(Backlog { oldest_ms: Some(since_ms), .. }) = ledger.backlog(shard).await
                && since_ms <= now_ms
            {
                sleep(CATCH_UP_TIME / 40).await;
            }
        };
        let _ = timeout(CATCH_UP_TIME, catching_up).await;
    }

    /// `None` if another replica is draining the shard, or just has.
    async fn store_batch(&self, shard: Shard) -> Result<Option<Batch>> {
        let mut db = self.database.across_tenants().begin().await?;
        let index = i16::from(shard.index());
        let locking = sqlx::query_scalar!(
            "select pg_try_advisory_xact_lock($1, $2)",
            DRAIN_LOCK,
            i32::from(index)
        );
        if locking.fetch_one(&mut *db).await? != Some(true) {
            return Ok(None);
        }
        // Read under the lock: a recovery waits for it, and so counts these charges even if Redis loses them now.
        let batch = self.settings.ledger.read_batch(shard).await?;
        let Some(last) = batch.last_position() else { return Ok(None) };
        let reading = sqlx::query!(
            "select millis, sequence, salt from drain_positions where shard = $1",
            index
        );
        let row = reading.fetch_one(&mut *db).await?;
        let stored = Position { millis: row.millis, sequence: row.sequence };
        let drainer = Drainer { settings: &self.settings, shard, salt: row.salt };
        let (records, unreadable) = batch.records_after(stored);
        for raw in unreadable {
            set_aside(&mut db, shard, "it can't be read", &raw).await?;
        }
        if drainer.try_store(&mut db, &records).await?.is_some() {
            add_partitions(&mut db, &records).await?;
            drainer.store_what_fits(&mut db, &records).await?;
        }
        let Position { millis, sequence } = last.max(stored);
        sqlx::query!(
            "update drain_positions set millis = $2, sequence = $3 where shard = $1",
            index,
            millis,
            sequence
        )
        .execute(&mut *db)
        .await?;
        db.commit().await?;
        METRICS.records_stored.inc_by(records.len() as u64);
        Ok(Some(batch))
    }
}

/// Partitions are made ahead, so this is for records that waited long or a clock that is far off.
async fn add_partitions(db: &mut PgConnection, records: &[Record]) -> Result<()> {
    let day = |record: &Record| clock::from_millis(record.at_ms).date_naive();
    let days = Vec::from_iter(records.iter().map(day).collect::<BTreeSet<_>>());
    sqlx::query!("select from unnest($1::date[]) as day, add_call_partitions(day)", &days)
        .execute(db)
        .await?;
    Ok(())
}

/// Postgres's reason, if it refused rows for what they hold. Any other failure may pass.
pub(super) fn refusal_in(error: sqlx::Error) -> Result<String> {
    let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    // Bad data, a broken constraint, or a value too large for an index.
    if ["22", "23", "54"].iter().any(|class| code.starts_with(class)) {
        Ok(error.to_string())
    } else {
        Err(Error::from(error))
    }
}

impl Drainer<'_> {
    /// Halves the records until those that Postgres refuses stand alone.
    async fn store_what_fits(self, db: &mut PgConnection, records: &[Record]) -> Result<()> {
        let mut parts = vec![records];
        while let Some(part) = parts.pop() {
            match (self.try_store(db, part).await?, part) {
                (None, _) => {}
                (Some(reason), [record]) => {
                    set_aside(db, self.shard, &reason, format!("{record:?}").as_bytes()).await?
                }
                (Some(_), _) => parts.extend([&part[part.len() / 2..], &part[..part.len() / 2]]),
            }
        }
        Ok(())
    }

    /// Stores all the records or none. Gives the reason if Postgres refused them.
    async fn try_store(self, db: &mut PgConnection, records: &[Record]) -> Result<Option<String>> {
        let mut savepoint = db.begin().await?;
        let orgs =
            Vec::from_iter(records.iter().map(|record| record.org.0).collect::<BTreeSet<_>>());
        let heads =
            Head::lock(&mut savepoint, &self.settings.audit_keys, Log::Calls, &orgs).await?;
        let Err(error) = self.store(&mut savepoint, heads, records).await else {
            return Ok(savepoint.commit().await.map(|()| None)?);
        };
        savepoint.rollback().await?;
        refusal_in(error).map(Some)
    }

    async fn store(
        self,
        db: &mut PgConnection,
        mut heads: HashMap<OrgId, Head>,
        records: &[Record],
    ) -> sqlx::Result<()> {
        let mut rows =
            Rows::new(self.salt, &self.settings.publish_keys, &self.settings.storage_keys);
        let mut sums = Sums::default();
        let mut marks = MarkChanges::default();
        for record in records {
            // An organization with no head has been deleted.
            if let Some(head) = heads.get_mut(&record.org) {
                if rows.add(record, &mut head.end) {
                    sums.end_day(record, &head.end);
                }
                sums.add(record);
                marks.add(record);
            }
        }
        super::rows::insert(db, &rows).await?;
        super::sums::store(db, &sums.take_refusals()).await?;
        store_or_defer(db, self.shard, &sums).await?;
        marks.store(db).await?;
        alarms::raise(db, records).await?;
        Head::save(db, &self.settings.audit_keys, &heads).await
    }
}

pub(super) async fn set_aside(
    db: &mut PgConnection,
    shard: Shard,
    reason: &str,
    record: &[u8],
) -> Result<()> {
    METRICS.records_set_aside.inc();
    tracing::error!(%shard, reason, "a call record was set aside, in set_aside_records");
    sqlx::query!(
        "insert into set_aside_records (shard, reason, record) values ($1, $2, $3)",
        i16::from(shard.index()),
        reason,
        record
    )
    .execute(db)
    .await?;
    Ok(())
}
