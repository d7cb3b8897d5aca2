//! An organization's traffic at a glance. It reads only rollups, so the log's size doesn't slow it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::{self, DateTime, from_millis};
use toolgate_core::ids::{GrantId, ServerId};
use toolgate_core::word_enum;
use toolgate_journal::{BANDS_PER_DOUBLING, SHADOWED};
use toolgate_policy::{Amount, Limit, Ruling};
use utoipa::{IntoParams, ToSchema};

use crate::{Action, Actor, ControlPlane, Result};

word_enum! {
    pub enum Period {
        Hour = "hour",
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PeriodChoice {
    /// `day` unless given.
    #[param(inline)]
    pub period: Option<Period>,
}

/// Tool calls, and every refusal, in one stretch of time. Each counts once, by what first became of it.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Slot {
    pub start: DateTime,
    pub allow: i64,
    pub deny: i64,
    pub approve: i64,
    /// Those of the allowed that ran only because of shadow mode.
    pub shadowed: i64,
    /// From admission to the end of the answer, to within a tenth. Null with no finished calls.
    pub median_ms: Option<f64>,
    pub p95_ms: Option<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ToolUse {
    pub server_id: ServerId,
    pub server_name: String,
    pub tool: String,
    pub calls: i64,
    pub denied: i64,
}

/// A counter that is at least half used, as of the last call that was charged to it.
#[derive(Debug, Serialize, ToSchema)]
pub struct FillingCounter {
    pub grant_id: GrantId,
    pub grant_name: String,
    pub counter: String,
    pub used: f64,
    pub max: f64,
    pub resets_at: DateTime,
    #[serde(skip)]
    key: String,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Overview {
    pub period: Period,
    pub total: Slot,
    /// Oldest first.
    pub slots: Vec<Slot>,
    pub top_tools: Vec<ToolUse>,
    pub nearly_full: Vec<FillingCounter>,
}

/// How a period is cut into slots.
#[derive(Clone, Copy)]
struct Span {
    start: DateTime,
    step_seconds: i64,
    by_minute: bool,
}

impl Slot {
    fn count(&mut self, decision: &str, calls: i64) -> Result<()> {
        self.shadowed += if decision == SHADOWED { calls } else { 0 };
        *match if decision == SHADOWED { Ruling::Allow } else { decision.parse()? } {
            Ruling::Allow => &mut self.allow,
            Ruling::Deny => &mut self.deny,
            Ruling::Approve => &mut self.approve,
        } += calls;
        Ok(())
    }

    pub fn calls(&self) -> i64 {
        self.allow + self.deny + self.approve
    }

    fn time(&mut self, bands: &BTreeMap<i16, i64>) {
        let total: i64 = bands.values().sum();
        [self.median_ms, self.p95_ms] = [50, 95].map(|percent| {
            let mut below = 0;
            let (band, _) = bands.iter().find(|(_, calls)| {
                below += *calls;
                below * 100 >= total * percent
            })?;
            Some(((f64::from(*band) + 0.5) / BANDS_PER_DOUBLING).exp2().round() / 1000.0)
        });
    }
}

impl Overview {
    async fn count_calls(&mut self, db: &mut PgConnection, span: Span) -> Result<()> {
        let rows = sqlx::query!(
            r#"with calls as (
                   select minute as at, g.server_id, tool, decision, calls from call_rollups join grants g on g.id = grant_id
                   where $3 and minute >= $1 and (tool <> '' or decision <> 'allow')
                   union all
                   select start, server_id, tool, decision, calls from server_rollups
                   where not $3 and hours = case when $2::bigint = 86400 then 24 else 1 end and start >= $1
               )
               select date_bin($2::bigint * interval '1 second', at, $1) as start, decision,
                   null::uuid as server_id, null::text as server_name, null::text as tool, sum(calls)::bigint as "calls!", 0::bigint as "denied!"
               from calls group by 1, 2
               union all (
                   select null, null, server_id, (select name from servers where id = server_id), tool, total, denied from (
                       select server_id, tool, sum(calls)::bigint as total, coalesce(sum(calls) filter (where decision = 'deny'), 0)::bigint as denied
                       from calls where tool <> '' and calls > 0 group by 1, 2 order by 3 desc, 2 limit 8
                   ) top
               )"#,
            span.start,
            span.step_seconds,
            span.by_minute,
        );
        for row in rows.fetch_all(db).await? {
            if let (Some(server), Some(server_name), Some(tool)) =
                (row.server_id, row.server_name, row.tool)
            {
                self.top_tools.push(ToolUse {
                    server_id: server.into(),
                    server_name,
                    tool,
                    calls: row.calls,
                    denied: row.denied,
                });
            } else if let Some((slot, decision)) =
                self.slots.iter_mut().find(|slot| Some(slot.start) == row.start).zip(row.decision)
            {
                slot.count(&decision, row.calls)?;
                self.total.count(&decision, row.calls)?;
            }
        }
        self.top_tools.sort_by_key(|tool| -tool.calls);
        Ok(())
    }

    async fn time_calls(&mut self, db: &mut PgConnection, span: Span) -> Result<()> {
        let rows = sqlx::query!(
            r#"select date_bin($2::bigint * interval '1 second', start, $1) as "start!", band as "band!", sum(part)::bigint as "calls!"
               from latency_rollups, unnest(bands, calls) as parts (band, part) where minutes = $3 and start >= $1 group by 1, 2"#,
            span.start,
            span.step_seconds,
            if span.by_minute { 1_i16 } else { 60 },
        )
        .fetch_all(db)
        .await?;
        let mut all = BTreeMap::new();
        rows.iter().for_each(|row| *all.entry(row.band).or_default() += row.calls);
        self.total.time(&all);
        for slot in &mut self.slots {
            slot.time(
                &rows
                    .iter()
                    .filter(|row| row.start == slot.start)
                    .map(|row| (row.band, row.calls))
                    .collect(),
            );
        }
        Ok(())
    }
}

const FULLEST_SHOWN: usize = 8;
/// Each one's grant has its policy read.
const CANDIDATES: i64 = 32;

/// A grant that a limit refuses is among them too, since that limit may have been lowered after its last charge.
async fn nearly_full(db: &mut PgConnection) -> Result<Vec<FillingCounter>> {
    let rows = sqlx::query!(
        r#"with refusing as (select grant_id from call_shapes where code = 'limit' and day >= current_date - 1)
           select t.key, t.used as "used!", t.max as "max!", t.ends_at as "ends_at!", g.id, g.name
           from (
               select distinct on (key) key, (sum(used) over (partition by key))::bigint as used, max, ends_at, grant_id
               from counter_totals where ends_at > now() order by key, since_ms desc
           ) t join grants g on g.id = t.grant_id
           where t.max > 0 and g.revoked_at is null and (t.used >= t.max / 2 or g.id in (table refusing))
           order by t.used::float8 / t.max + (g.id in (table refusing))::int / 2.0 desc limit $1"#,
        CANDIDATES
    );
    let counters = rows.fetch_all(db).await?.into_iter().map(|row| FillingCounter {
        grant_id: row.id.into(),
        grant_name: row.name,
        counter: Limit::counter_in(&String::from_utf8_lossy(&row.key)).to_owned(),
        used: Amount(row.used as u64).to_f64(),
        max: Amount(row.max as u64).to_f64(),
        resets_at: row.ends_at,
        key: String::from_utf8_lossy(&row.key).into_owned(),
    });
    Ok(counters.collect())
}

impl ControlPlane {
    pub async fn overview(&self, actor: &Actor, choice: &PeriodChoice) -> Result<Overview> {
        let period = choice.period.unwrap_or(Period::Day);
        let (step_seconds, count) = match period {
            Period::Hour => (60, 60),
            Period::Day => (3600, 24),
            Period::Week => (6 * 3600, 28),
            Period::Month => (86_400, 30),
        };
        let first = clock::now().timestamp() / step_seconds + 1 - count;
        let slot = |index: i64| Slot {
            start: from_millis((first + index) * step_seconds * 1000),
            ..Slot::default()
        };
        let span = Span { start: slot(0).start, step_seconds, by_minute: period == Period::Hour };
        self.add_up_sums(actor.org.shard()).await?;
        let mut db = self.authorize(actor, Action::Read).await?;
        sqlx::query!("set local plan_cache_mode = force_custom_plan").execute(&mut *db).await?;
        let mut overview = Overview {
            period,
            total: slot(0),
            slots: (0..count).map(slot).collect(),
            top_tools: Vec::new(),
            nearly_full: nearly_full(&mut db).await?,
        };
        overview.count_calls(&mut db, span).await?;
        overview.time_calls(&mut db, span).await?;
        drop(db);
        // The log has each limit as it was at its last call.
        for grant in std::collections::BTreeSet::from_iter(
            overview.nearly_full.iter().map(|counter| counter.grant_id),
        ) {
            let Ok(limits) = self.current_limits(actor, grant).await else { continue };
            for counter in
                overview.nearly_full.iter_mut().filter(|counter| counter.grant_id == grant)
            {
                counter.max = limits.get(&counter.key).copied().unwrap_or(f64::INFINITY);
            }
        }
        let share = |counter: &FillingCounter| counter.used / counter.max;
        overview.nearly_full.retain(|counter| share(counter) >= 0.5);
        overview.nearly_full.sort_by(|one, other| share(other).total_cmp(&share(one)));
        overview.nearly_full.truncate(FULLEST_SHOWN);
        Ok(overview)
    }
}
