//! What in a batch of records someone should hear of: a stale credential, a full limit, or a burst of refusals.

use std::collections::{BTreeMap, HashMap};

use sqlx::PgConnection;
use toolgate_core::clock::{DateTime, from_millis};
use toolgate_ledger::{Fact, Record};
use toolgate_policy::{Code, Ruling};

use crate::notices::{Notice, notice_bursts};

/// Whoever paused a grant knows that its calls are refused.
fn refusing_grant(record: &Record) -> Option<(uuid::Uuid, DateTime)> {
    match &record.fact {
        Fact::Decision(call)
            if call.decision == Ruling::Deny
                && !call.is_shadow
                && call.code != Some(Code::Paused) =>
        {
            Some((call.grant.0, from_millis(record.at_ms)))
        }
        _ => None,
    }
}

pub(super) async fn raise(db: &mut PgConnection, records: &[Record]) -> sqlx::Result<()> {
    let refusing = BTreeMap::from_iter(records.iter().filter_map(refusing_grant));
    if !refusing.is_empty() {
        notice_bursts(db, refusing).await?;
    }
    let mut full = HashMap::new();
    let mut refused = Vec::new();
    for record in records {
        match &record.fact {
            Fact::Decision(decision)
                if decision.code == Some(Code::Limit) && !decision.is_shadow =>
            {
                full.entry((decision.grant, decision.server, &decision.rule))
                    .or_insert((record, decision));
            }
            Fact::Outcome(outcome) if matches!(outcome.status, Some(401 | 407)) => {
                refused.push((record.org, outcome))
            }
            _ => {}
        }
    }
    if !full.is_empty() {
        let ids = Vec::from_iter(full.keys().map(|(grant, ..)| grant.0));
        let heard = sqlx::query!(
            "select id, name from grants g where id = any($1) and exists (select from channels where org_id = g.org_id)",
            &ids
        );
        let names: HashMap<_, _> = heard
            .fetch_all(&mut *db)
            .await?
            .into_iter()
            .map(|grant| (grant.id, grant.name))
            .collect();
        for (record, decision) in full.into_values() {
            if let Some(name) = names.get(&decision.grant.0) {
                Notice::limit_full(decision, name, record.at_ms).queue(db, record.org).await?;
            }
        }
    }
    if refused.is_empty() {
        return Ok(());
    }
    // It shows on the server until that is next checked. One that is being edited is skipped, so
    // that the log never waits for a person.
    let marking = sqlx::query!(
        "update servers set health = 'unauthorized', problem = 'the server refused its stored credential during a call; update its headers'
         where id in (
             select s.id from unnest($1::uuid[], $2::timestamptz[], $3::uuid[]) as call (org_id, at, id)
             join calls d using (org_id, at, id) join call_shapes shape using (org_id, shape_id) join servers s on s.id = shape.server_id
             where s.health <> 'unauthorized' and s.connection_mode is null and d.at >= date_trunc('milliseconds', s.checked_at)
             for no key update of s skip locked
         ) returning id, org_id, name",
        &Vec::from_iter(refused.iter().map(|(org, _)| org.0)),
        &Vec::from_iter(refused.iter().map(|(_, outcome)| from_millis(outcome.call_at_ms))),
        &Vec::from_iter(refused.iter().map(|(_, outcome)| outcome.id.0)),
    );
    for server in marking.fetch_all(&mut *db).await? {
        Notice::credential_failing(server.id.into(), &server.name)
            .queue(db, server.org_id.into())
            .await?;
    }
    Ok(())
}
