//! A batch's decisions and outcomes, column by column, for one insert each.

use std::borrow::Cow;

use serde::Serialize;
use sqlx::PgConnection;
use toolgate_core::clock::{DateTime, from_millis};
use toolgate_core::text::printable;
use toolgate_ledger::{DecisionRecord, Fact, OutcomeRecord, Record};
use uuid::Uuid;

const RULE_STORED: usize = 1000;

/// A record with its number in its organization's log.
struct Numbered<'a, T> {
    org: Uuid,
    at: DateTime,
    seq: i64,
    fact: &'a T,
}

#[derive(Default)]
pub(super) struct Rows<'a> {
    decisions: Vec<Numbered<'a, DecisionRecord<'static>>>,
    outcomes: Vec<Numbered<'a, OutcomeRecord>>,
}

fn column<'r, Row, T>(rows: &'r [Row], value: impl Fn(&'r Row) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}

fn json_list<T: Serialize>(items: impl ExactSizeIterator<Item = T>) -> Option<String> {
    (items.len() > 0).then(|| serde_json::to_string(&items.collect::<Vec<_>>()).unwrap_or_default())
}

impl<'a> Rows<'a> {
    /// `last_seq` is the organization's last number, and moves on.
    pub fn add(&mut self, record: &'a Record, last_seq: &mut i64) {
        let (org, at, seq) = (record.org.0, from_millis(record.at_ms), *last_seq + 1);
        match &record.fact {
            Fact::Decision(fact) => self.decisions.push(Numbered { org, at, seq, fact }),
            Fact::Outcome(fact) => self.outcomes.push(Numbered { org, at, seq, fact }),
            Fact::Tally { .. } | Fact::Reset { .. } => return,
        }
        *last_seq = seq;
    }

    pub async fn insert(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        self.insert_decisions(db).await?;
        self.insert_outcomes(db).await?;
        self.mark_refused_credentials(db).await
    }

    async fn insert_decisions(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        let rows = &self.decisions;
        let charges = |decision: &DecisionRecord<'_>| {
            json_list(
                decision.charges.iter().map(|charge| (&charge.key, charge.since_ms, charge.amount)),
            )
        };
        sqlx::query!(
            "insert into decisions (org_id, at, seq, id, grant_id, server_id, policy_id, policy_version, continues,
                 method, tool, decision, code, rule, arguments, charges)
             select * from unnest($1::uuid[], $2::timestamptz[], $3::bigint[], $4::uuid[], $5::uuid[], $6::uuid[],
                 $7::uuid[], $8::bigint[], $9::uuid[], $10::text[], $11::text[], $12::text[], $13::text[],
                 $14::text[], $15::text[], $16::text[])",
            &column(rows, |row| row.org),
            &column(rows, |row| row.at),
            &column(rows, |row| row.seq),
            &column(rows, |row| row.fact.id.0),
            &column(rows, |row| row.fact.grant.0),
            &column(rows, |row| row.fact.server.0),
            &column(rows, |row| row.fact.policy.map(|(id, _)| id.0)) as _,
            &column(rows, |row| row.fact.policy.map(|(_, version)| version)) as _,
            &column(rows, |row| row.fact.continues.map(|id| id.0)) as _,
            &column(rows, |row| &*row.fact.method) as _,
            &column(rows, |row| row.fact.tool.as_deref()) as _,
            &column(rows, |row| row.fact.decision.as_str()) as _,
            &column(rows, |row| row.fact.code.map(|code| code.as_str())) as _,
            &column(rows, |row| row.fact.rule.as_deref().map(|rule| printable(rule, RULE_STORED))) as &[Option<Cow<'_, str>>],
            &column(rows, |row| json_list(row.fact.arguments.iter())) as _,
            &column(rows, |row| charges(row.fact)) as _,
        )
        .execute(db)
        .await?;
        Ok(())
    }

    async fn insert_outcomes(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        let rows = &self.outcomes;
        let refunds = |outcome: &OutcomeRecord| {
            json_list(
                outcome.refunds.iter().map(|refund| (&refund.key, refund.since_ms, refund.amount)),
            )
        };
        sqlx::query!(
            "insert into outcomes (org_id, at, seq, id, call_at, duration_us, status, outcome, refunds)
             select * from unnest($1::uuid[], $2::timestamptz[], $3::bigint[], $4::uuid[], $5::timestamptz[],
                 $6::bigint[], $7::smallint[], $8::text[], $9::text[])",
            &column(rows, |row| row.org),
            &column(rows, |row| row.at),
            &column(rows, |row| row.seq),
            &column(rows, |row| row.fact.id.0),
            &column(rows, |row| from_millis(row.fact.call_at_ms)),
            &column(rows, |row| row.fact.duration_us as i64),
            &column(rows, |row| row.fact.status.map(|status| status as i16)) as _,
            &column(rows, |row| row.fact.outcome.as_str()) as _,
            &column(rows, |row| refunds(row.fact)) as _,
        )
        .execute(db)
        .await?;
        Ok(())
    }

    /// Shows a stale credential on its server, until the server is next checked.
    async fn mark_refused_credentials(&self, db: &mut PgConnection) -> sqlx::Result<()> {
        let refused = Vec::from_iter(
            self.outcomes.iter().filter(|row| matches!(row.fact.status, Some(401 | 407))),
        );
        if refused.is_empty() {
            return Ok(());
        }
        // A server that is being edited is skipped, so that the log never waits for a person.
        sqlx::query!(
            "update servers set health = 'unauthorized',
                 problem = 'the server refused its stored credential during a call; update its headers'
             where id in (
                 select s.id from unnest($1::uuid[], $2::timestamptz[], $3::uuid[]) as call (org_id, at, id)
                 join decisions d using (org_id, at, id) join servers s on s.id = d.server_id
                 where s.health <> 'unauthorized' and d.at >= date_trunc('milliseconds', s.checked_at)
                 for no key update of s skip locked
             )",
            &column(&refused, |row| row.org),
            &column(&refused, |row| from_millis(row.fact.call_at_ms)),
            &column(&refused, |row| row.fact.id.0),
        )
        .execute(db)
        .await?;
        Ok(())
    }
}
