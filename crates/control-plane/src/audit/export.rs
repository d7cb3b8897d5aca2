//! Writing out a log. Each line is made afresh from its row and given its stored hash, so a row that
//! was changed in Postgres fails verification too. An outcome that shares its decision's row has none
//! stored, so a change to it shows in the record after it.

use serde::Serialize;
use sqlx::{Executor, FromRow, PgConnection};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::token::{hex, sha256};
use toolgate_journal::{
    ActivityEntry, ChainEnd, DecisionEntry, OutcomeEntry, stored_charges, unhashed_line,
};
use uuid::Uuid;

use super::keys::Witness;
use super::{Checkpoint, Head, Log};
use crate::download::Sink;
use crate::policies::Since;
use crate::{Action, Actor, ControlPlane, Download, Result};

const CHUNK_BYTES: usize = 256 << 10;
const UNSOUND: &str = r#"{"type":"error","message":"The stored end of this log doesn't match its seal, so it isn't signed. The database was altered, or the key that sealed it was lost."}"#;

/// A cursor that is held past its transaction is copied out of the tables, so a slow reader keeps
/// no lock that retention, and everyone behind it, would wait for.
const CALLS: &str = "declare export no scroll cursor with hold for
    select seq, hash, id, at, decision as word, amounts, counters, grant_id, server_id, method, tool, code, rule, policy_id, policy_version,
        arguments, continues, session, approval_id, user_id, is_shadow, null::smallint as status, 0::bigint as duration_us, marks, finds, is_covered, server_tool,
           email, client, host(address) as address
    from calls join call_shapes using (org_id, shape_id) where seq > $1 and seq <= $2
    union all
    select seq, hash, id, at, outcome, refunds, null, null, null, null, null, null, null, null, null, null, null, null, null, null, false, status, duration_us,
           null, finds, false, null, null, null, null
    from every_outcome() where seq > $1 and seq <= $2
    order by 1";
const ACTIVITY: &str = "declare export no scroll cursor with hold for
    select seq, hash, id, at, actor, user_id, api_key_id, action, subject_id, summary from activity where seq > $1 and seq <= $2 order by seq";

#[derive(FromRow)]
struct CallRow {
    seq: i64,
    hash: Option<Vec<u8>>,
    id: Uuid,
    at: DateTime,
    word: String,
    amounts: Option<String>,
    counters: Option<String>,
    grant_id: Option<Uuid>,
    server_id: Option<Uuid>,
    method: Option<String>,
    tool: Option<String>,
    code: Option<String>,
    rule: Option<String>,
    policy_id: Option<Uuid>,
    policy_version: Option<i64>,
    arguments: Option<String>,
    continues: Option<Uuid>,
    session: Option<String>,
    approval_id: Option<Uuid>,
    user_id: Option<Uuid>,
    is_shadow: bool,
    status: Option<i16>,
    duration_us: i64,
    marks: Option<String>,
    finds: Option<String>,
    is_covered: bool,
    server_tool: Option<String>,
    email: Option<String>,
    client: Option<String>,
    address: Option<String>,
}

#[derive(FromRow)]
struct ActivityRow {
    seq: i64,
    hash: Vec<u8>,
    id: Uuid,
    at: DateTime,
    actor: String,
    user_id: Option<Uuid>,
    api_key_id: Option<Uuid>,
    action: String,
    subject_id: Uuid,
    summary: String,
}

/// `None` at the end.
async fn next_rows<Row>(db: &mut PgConnection) -> Result<Option<Vec<Row>>>
where
    Row: for<'r> FromRow<'r, sqlx::postgres::PgRow> + Send + Unpin,
{
    Ok(Some(sqlx::query_as("fetch 1000 from export").fetch_all(db).await?)
        .filter(|rows| !rows.is_empty()))
}

struct Lines<'a> {
    sink: &'a Sink,
    previous: Vec<u8>,
    text: Vec<u8>,
}

impl Lines<'_> {
    async fn add(&mut self, seq: i64, entry: impl Serialize, hash: Option<Vec<u8>>) -> Result<()> {
        let line = unhashed_line(seq, &entry, &self.previous);
        self.previous = hash.unwrap_or_else(|| sha256(&line).into());
        self.text.extend(line);
        self.text.pop();
        self.text.extend(format!(",\"hash\":\"{}\"}}\n", hex(&self.previous)).bytes());
        if self.text.len() < CHUNK_BYTES {
            Ok(())
        } else {
            self.sink.send(std::mem::take(&mut self.text)).await
        }
    }

    async fn add_calls(&mut self, rows: Vec<CallRow>) -> Result<()> {
        for row in rows {
            let id = row.id;
            let at = row.at;
            let (Some(grant_id), Some(server_id), Some(method)) =
                (row.grant_id, row.server_id, &row.method)
            else {
                let entry = OutcomeEntry {
                    finds: row.finds,
                    id,
                    at,
                    outcome: &row.word,
                    upstream_status: row.status,
                    duration_us: row.duration_us,
                    refunds: row.amounts,
                };
                self.add(row.seq, entry, row.hash).await?;
                continue;
            };
            let charges = stored_charges(
                row.counters.as_deref(),
                row.amounts.as_deref(),
                at.timestamp_millis(),
            );
            let entry = DecisionEntry {
                marks: row.marks,
                finds: row.finds,
                covered: row.is_covered,
                server_tool: row.server_tool.as_deref(),
                user: row.email.as_deref(),
                client: row.client.as_deref(),
                address: row.address.and_then(|address| address.parse().ok()),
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
                charges: charges
                    .filter(|all| !all.is_empty())
                    .and_then(|all| serde_json::to_string(&all).ok()),
                continues: row.continues,
                session: row.session.as_deref(),
                approval_id: row.approval_id,
                shadow: row.is_shadow,
                user_id: row.user_id,
            };
            self.add(row.seq, entry, row.hash).await?;
        }
        Ok(())
    }

    async fn add_activity(&mut self, rows: Vec<ActivityRow>) -> Result<()> {
        for row in rows {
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
            self.add(row.seq, entry, Some(row.hash)).await?;
        }
        Ok(())
    }
}

/// The last record before those from this time on. Every record after it is
/// exported, so that the chain has no gap where clocks differed.
async fn last_before(
    db: &mut PgConnection,
    log: Log,
    since: DateTime,
    dropped: ChainEnd,
    last: i64,
) -> Result<ChainEnd> {
    let finding = sqlx::query!(
        r#"with records as not materialized (
               select seq, hash, at from calls where $1 union all select seq, hash, at from every_outcome() where $1
               union all select seq, hash, at from activity where not $1
           )
           select seq as "seq?", hash as "hash?", wanted as "wanted!"
           from least($3, (select min(seq) - 1 from records where at >= $2)) wanted left join lateral (
               select * from records where seq > $4 and seq <= wanted and hash is not null order by seq desc limit 1
           ) hashed on true"#,
        log == Log::Calls,
        since,
        last,
        dropped.seq,
    );
    let found = finding.fetch_one(&mut *db).await?;
    let mut end = found.seq.zip(found.hash).map_or(dropped, |(seq, hash)| ChainEnd { seq, hash });
    if end.seq >= found.wanted || log == Log::Activity {
        return Ok(end);
    }
    let listing = sqlx::query!(
        r#"select id as "id!", at as "at!", outcome as "outcome!", status, duration_us as "duration_us!"
           from every_outcome() where seq > $1 and seq <= $2 order by seq"#,
        end.seq,
        found.wanted,
    );
    for row in listing.fetch_all(db).await? {
        end.append(&OutcomeEntry {
            id: row.id,
            at: row.at,
            outcome: &row.outcome,
            upstream_status: row.status,
            duration_us: row.duration_us,
            refunds: None,
            finds: None,
        });
    }
    Ok(end)
}

impl ControlPlane {
    /// Oldest first, ending in a signed checkpoint.
    pub async fn export_log(
        &self,
        actor: &Actor,
        log: Log,
        &Since { since }: &Since,
    ) -> Result<Download> {
        if log == Log::Calls {
            self.let_log_catch_up(actor.org.shard()).await;
        }
        let (turn, mut db) = self.scan(actor, Action::Read).await?;
        let row = sqlx::query!(
            "select seq, hash, seal, dropped_seq, dropped_hash from log_heads where log = $1",
            log.as_str()
        )
        .fetch_one(&mut db)
        .await?;
        let witness = Witness::read(&mut db, &self.settings.audit_keys).await?;
        let head = Head::new(&witness, actor.org, log, row.seq, row.hash, row.seal.as_deref())?;
        let dropped = ChainEnd { seq: row.dropped_seq, hash: row.dropped_hash };
        let ChainEnd { seq: after_seq, hash: after_hash } = match since {
            Some(since) => last_before(&mut db, log, since, dropped, head.end.seq).await?,
            None => dropped,
        };
        let checkpoint = Checkpoint {
            log,
            organization_id: actor.org,
            at: clock::now(),
            since,
            after_seq,
            after_hash: hex(&after_hash),
            last_seq: head.end.seq,
            last_hash: hex(&head.end.hash),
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
            let _turn = turn;
            let mut lines = Lines { sink: &sink, previous: after_hash, text: Vec::new() };
            let declaring = sqlx::query(if log == Log::Calls { CALLS } else { ACTIVITY });
            declaring.bind(after_seq).bind(head.end.seq).execute(&mut db).await?;
            db.execute("commit").await?;
            while log == Log::Calls
                && let Some(rows) = next_rows(&mut db).await?
            {
                lines.add_calls(rows).await?;
            }
            while log == Log::Activity
                && let Some(rows) = next_rows(&mut db).await?
            {
                lines.add_activity(rows).await?;
            }
            lines.text.extend(ending.bytes());
            sink.send(lines.text).await
        }))
    }
}
