//! The logs' records as events, a line of JSON each. Calls are queued as they are stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::{Value, json};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::OrgId;
use toolgate_core::token::sha256;
use toolgate_journal::{ActivityEntry, DecisionEntry, Linked, OutcomeEntry};
use uuid::Uuid;

/// Splunk Cloud's collector takes 1 MB, and a format can double what it is given.
pub(super) const BATCH_BYTES: usize = 256 << 10;
const ACTIVITY_AT_ONCE: i64 = 200;

fn event(org: OrgId, seq: i64, entry: &impl Serialize) -> Value {
    let mut event = json!(entry);
    // A limit may count an argument's value, or be kept for each.
    if let Some(members) = event.as_object_mut() {
        members.retain(|name, _| !matches!(&**name, "charges" | "refunds"));
    }
    event["organization_id"] = json!(org);
    event["seq"] = seq.into();
    event
}

fn call_event(call: &Linked<DecisionEntry<'_>>, names: &HashMap<Uuid, String>) -> Value {
    let mut event = event(call.org, call.seq, &call.entry);
    event["type"] = "call".into();
    event["grant_name"] = json!(names.get(&call.entry.grant_id));
    event["server_name"] = json!(names.get(&call.entry.server_id));
    event
}

/// It gets an id of its own, or a collector would drop it as a repeat of its call.
fn outcome_event(outcome: &Linked<OutcomeEntry<'_>>) -> Value {
    let mut event = event(outcome.org, outcome.seq, &outcome.entry);
    // A restore hands out numbers again, so the number alone would not do.
    let digest = sha256(format!("{} {}", outcome.entry.id, outcome.seq).as_bytes());
    event["call_id"] = json!(outcome.entry.id);
    event["id"] = json!(
        uuid::Builder::from_custom_bytes(std::array::from_fn(|index| digest[index])).into_uuid()
    );
    event
}

/// Does nothing for an organization with no stream.
pub(crate) async fn queue_calls(
    db: &mut PgConnection,
    calls: &[Linked<DecisionEntry<'_>>],
    outcomes: &[Linked<OutcomeEntry<'_>>],
) -> sqlx::Result<()> {
    let orgs = BTreeSet::from_iter(
        calls.iter().map(|call| call.org.0).chain(outcomes.iter().map(|outcome| outcome.org.0)),
    );
    let finding = sqlx::query_scalar!(
        "select distinct org_id from log_streams where org_id = any($1)",
        &Vec::from_iter(orgs)
    );
    for org in finding.fetch_all(&mut *db).await?.into_iter().map(OrgId) {
        let calls = || calls.iter().filter(move |call| call.org == org);
        let named = BTreeSet::from_iter(
            calls().flat_map(|call| [call.entry.grant_id, call.entry.server_id]),
        );
        let naming = sqlx::query!(
            r#"select id as "id!", name as "name!" from (select id, name from grants union all select id, name from servers) named where id = any($1)"#,
            &Vec::from_iter(named)
        );
        let names = HashMap::from_iter(
            naming.fetch_all(&mut *db).await?.into_iter().map(|row| (row.id, row.name)),
        );
        let mut events: BTreeMap<i64, (DateTime, Value)> =
            calls().map(|call| (call.seq, (call.entry.at, call_event(call, &names)))).collect();
        events.extend(
            outcomes
                .iter()
                .filter(|outcome| outcome.org == org)
                .map(|outcome| (outcome.seq, (outcome.entry.at, outcome_event(outcome)))),
        );

        let mut lines = String::new();
        let mut first_at = None;
        while let Some((seq, (at, event))) = events.pop_first() {
            first_at.get_or_insert(at);
            lines += &format!("{event}\n");
            if lines.len() >= BATCH_BYTES || events.is_empty() {
                let lines = std::mem::take(&mut lines);
                sqlx::query!("insert into stream_batches (org_id, last_seq, first_at, lines) values ($1, $2, $3, $4)", org.0, seq, first_at.take(), lines)
                    .execute(&mut *db)
                    .await?;
            }
        }
    }
    Ok(())
}

/// The next lines of calls, and the number of the last.
pub(super) async fn calls_after(
    db: &mut PgConnection,
    org: Uuid,
    seq: i64,
) -> sqlx::Result<Option<(String, i64)>> {
    let reading = sqlx::query!(
        "select string_agg(lines, '' order by last_seq) as lines, max(last_seq) as last_seq from (
             select last_seq, lines, sum(octet_length(lines)) over (order by last_seq) - octet_length(lines) as bytes_before
             from (select * from stream_batches where org_id = $1 and last_seq > $2 order by last_seq limit 200) next
         ) sized where bytes_before < $3",
        org,
        seq,
        BATCH_BYTES as i64 / 2,
    );
    let read = reading.fetch_one(db).await?;
    Ok(read.lines.zip(read.last_seq))
}

/// Likewise, of activity.
pub(super) async fn activity_after(
    db: &mut PgConnection,
    org: Uuid,
    seq: i64,
) -> sqlx::Result<Option<(String, i64)>> {
    let reading = sqlx::query!(
        "select seq, id, at, actor, user_id, api_key_id, action, subject_id, summary from activity where org_id = $1 and seq > $2 order by seq limit $3",
        org,
        seq,
        ACTIVITY_AT_ONCE,
    );
    let rows = reading.fetch_all(db).await?;
    let lines = rows.iter().map(|row| {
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
        format!("{}\n", event(org.into(), row.seq, &entry))
    });
    Ok(rows.last().map(|last| (lines.collect(), last.seq)))
}
