//! Writing out a log. Each line is made afresh from its row and given its stored hash, so a row that
//! was changed in Postgres fails verification too.

use futures_util::TryStreamExt;
use serde::Serialize;
use sqlx::PgConnection;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::token::hex;

use super::chain::unhashed_line;
use super::keys::Witness;
use super::{ActivityEntry, Checkpoint, DecisionEntry, Head, Log, OutcomeEntry};
use crate::download::Sink;
use crate::policies::Since;
use crate::{Actor, ControlPlane, Download, Result};

const CHUNK_BYTES: usize = 256 << 10;
const UNSOUND: &str = r#"{"type":"error","message":"The stored end of this log doesn't match its seal, so it isn't signed. The database was altered, or the key that sealed it was lost."}"#;

struct Lines<'a> {
    sink: &'a Sink,
    previous: Vec<u8>,
    text: Vec<u8>,
}

impl Lines<'_> {
    async fn add(&mut self, seq: i64, entry: impl Serialize, hash: &[u8]) -> Result<()> {
        self.text.extend(unhashed_line(seq, &entry, &self.previous));
        self.text.pop();
        self.text.extend(format!(",\"hash\":\"{}\"}}\n", hex(hash)).bytes());
        self.previous = hash.into();
        if self.text.len() < CHUNK_BYTES {
            Ok(())
        } else {
            self.sink.send(std::mem::take(&mut self.text)).await
        }
    }

    async fn add_calls(&mut self, db: &mut PgConnection, after: i64, last: i64) -> Result<()> {
        let query = sqlx::query!(
            r#"select seq as "seq!", hash as "hash!", id as "id!", at as "at!", decision as "word!", charges as amounts, grant_id, server_id, method, tool, code, rule,
                   policy_id, policy_version, arguments, continues, session, approval_id, user_id, is_shadow as "is_shadow!", null::smallint as status, 0::bigint as "duration_us!"
               from decisions where seq > $1 and seq <= $2
               union all
               select seq, hash, id, at, outcome, refunds, null, null, null, null, null, null, null, null, null, null, null, null, null, false, status, duration_us
               from outcomes where seq > $1 and seq <= $2
               order by 1"#,
            after,
            last,
        );
        let mut rows = query.fetch(db);
        while let Some(row) = rows.try_next().await? {
            let (id, at) = (row.id, row.at);
            let (Some(grant_id), Some(server_id), Some(method)) =
                (row.grant_id, row.server_id, &row.method)
            else {
                let entry = OutcomeEntry {
                    id,
                    at,
                    outcome: &row.word,
                    upstream_status: row.status,
                    duration_us: row.duration_us,
                    refunds: row.amounts,
                };
                self.add(row.seq, entry, &row.hash).await?;
                continue;
            };
            let entry = DecisionEntry {
                id,
                at,
                grant_id,
                server_id,
                method,
                tool: row.tool.as_deref(),
                decision: &row.word,
                code: row.code.as_deref(),
                rule: row.rule.map(Into::into),
                policy_id: row.policy_id,
                policy_version: row.policy_version,
                argument_names: row.arguments,
                charges: row.amounts,
                continues: row.continues,
                session: row.session.as_deref(),
                approval_id: row.approval_id,
                shadow: row.is_shadow,
                user_id: row.user_id,
            };
            self.add(row.seq, entry, &row.hash).await?;
        }
        Ok(())
    }

    async fn add_activity(&mut self, db: &mut PgConnection, after: i64, last: i64) -> Result<()> {
        let query = sqlx::query!(
            "select seq, hash, id, at, actor, user_id, api_key_id, action, subject_id, summary from activity where seq > $1 and seq <= $2 order by seq",
            after,
            last
        );
        let mut rows = query.fetch(db);
        while let Some(row) = rows.try_next().await? {
            let entry = ActivityEntry {
                id: row.id,
                at: row.at,
                actor: &row.actor,
                user_id: row.user_id,
                api_key_id: row.api_key_id,
                action: &row.action,
                subject_id: row.subject_id,
                summary: &row.summary,
            };
            self.add(row.seq, entry, &row.hash).await?;
        }
        Ok(())
    }
}

/// The number and hash of the last record before those from this time on. Every record after it is
/// exported, so that the chain has no gap where clocks differed.
async fn last_before(
    db: &mut PgConnection,
    log: Log,
    since: DateTime,
    last: i64,
) -> Result<Option<(i64, Vec<u8>)>> {
    let query = sqlx::query!(
        r#"with records as not materialized (
               select seq, hash, at from decisions where $1 union all select seq, hash, at from outcomes where $1
               union all select seq, hash, at from activity where not $1
           )
           select seq as "seq!", hash as "hash!" from records where seq = least($3, (select min(seq) - 1 from records where at >= $2))"#,
        log == Log::Calls,
        since,
        last,
    );
    Ok(query.fetch_optional(db).await?.map(|row| (row.seq, row.hash)))
}

impl ControlPlane {
    /// Oldest first, ending in a signed checkpoint.
    pub async fn export_log(
        &self,
        actor: &Actor,
        log: Log,
        &Since { since }: &Since,
    ) -> Result<Download> {
        let turn = self.scans.turn(actor.org)?;
        if log == Log::Calls {
            self.let_log_catch_up(actor.org.shard()).await;
        }
        let mut db = self.view(actor).await?;
        // Until this ends, retention can't drop a day from under it.
        sqlx::query!("select (select 1 from decisions limit 0) as decision, (select 1 from outcomes limit 0) as outcome").fetch_one(&mut *db).await?;
        let row = sqlx::query!(
            "select seq, hash, seal, dropped_seq, dropped_hash from log_heads where log = $1",
            log.as_str()
        )
        .fetch_one(&mut *db)
        .await?;
        let witness = Witness::read(&mut db, &self.settings.audit_keys).await?;
        let head = Head::new(&witness, actor.org, log, row.seq, row.hash, row.seal.as_deref())?;
        let asked = match since {
            Some(since) => last_before(&mut db, log, since, head.seq).await?,
            None => None,
        };
        let (after_seq, after_hash) = asked
            .filter(|(seq, _)| *seq > row.dropped_seq)
            .unwrap_or((row.dropped_seq, row.dropped_hash));
        let checkpoint = Checkpoint {
            log,
            organization_id: actor.org,
            at: clock::now(),
            since,
            after_seq,
            after_hash: hex(&after_hash),
            last_seq: head.seq,
            last_hash: hex(&head.hash),
            public_key: self.signing_keys()?.current.public_key,
        };
        let ending =
            if head.is_sound() { self.signed_line(&checkpoint)? } else { format!("{UNSOUND}\n") };
        let name = if log == Log::Calls {
            "toolgate-calls-signed.jsonl"
        } else {
            "toolgate-activity-signed.jsonl"
        };
        Ok(Download::start(name, |sink| async move {
            let (_turn, mut lines) =
                (turn, Lines { sink: &sink, previous: after_hash, text: Vec::new() });
            match log {
                Log::Calls => lines.add_calls(&mut db, after_seq, head.seq).await?,
                Log::Activity => lines.add_activity(&mut db, after_seq, head.seq).await?,
            }
            lines.text.extend(ending.bytes());
            sink.send(lines.text).await
        }))
    }
}
