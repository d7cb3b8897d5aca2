//! The least policy that would have allowed a grant's traffic.

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::value::RawValue;
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::GrantId;
use toolgate_policy::{Traffic, Usage, is_plain_name};
use utoipa::IntoParams;

use super::replay::{argument_names, is_as_sent, surface};
use super::view::current_text;

use crate::{Action, Actor, ControlPlane, Error, Result};
use toolgate_risk::facts;

const MARGIN: i64 = 2;
/// A shorter watch says too little about a day.
const WATCH_FOR_DAILY_LIMITS: TimeDelta = TimeDelta::days(7);
const MOST_TOOLS: i64 = 5000;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Since {
    /// Only what happened at or after this time.
    pub since: Option<DateTime>,
}

impl ControlPlane {
    /// From the calls that were forwarded, and never more than the grant's policy allows.
    pub async fn suggest_policy(
        &self,
        actor: &Actor,
        grant: GrantId,
        Since { since }: &Since,
    ) -> Result<Box<RawValue>> {
        let (_turn, mut db) = self.scan(actor, Action::Read).await?;
        let own = self.load_grant(&mut db, grant).await?;
        let rows = sqlx::query!(
            r#"with seen as (
                   select method, tool, date_trunc('minute', at) as minute, arguments, count(*) as calls, bool_and(approval_id is not null or continues is not null) as was_approved
                   from calls join call_shapes using (org_id, shape_id) where grant_id = $1 and at >= $2 and (decision = 'allow' or is_shadow)
                       and (tool is null or server_id is distinct from $4) group by 1, 2, 3, 4
               ), summed as (
                   select *, sum(calls) over (partition by method, tool, minute) as in_minute,
                       sum(calls) over (partition by method, tool, date_trunc('day', minute, 'UTC')) as in_day from seen
               )
               select method as "method!", tool, min(minute) as "first!", max(in_minute)::bigint as "minute_peak!", max(in_day)::bigint as "day_peak!",
                   bool_and(was_approved) as "was_approved!", array_agg(distinct coalesce(arguments, '[]')) as "shapes!"
               from summed group by 1, 2 order by sum(calls) desc, 1, 2 limit $3"#,
            grant.0,
            since.unwrap_or_default(),
            MOST_TOOLS,
            // Its searches are no tool that a policy has to allow.
            own.toolbox_id.map(|id| id.0),
        )
        .fetch_all(&mut db)
        .await?;
        let first = rows.iter().map(|row| row.first).min();
        let first = first.ok_or_else(|| Error::Conflict("The grant has no traffic to suggest a policy from. Use it for a while, in shadow mode if need be.".to_owned()))?;

        let description = format!(
            "Suggested from traffic since {}, with limits at twice the peaks.",
            first.format("%-d %b %Y")
        );
        let source = match own.policy_id {
            Some(id) => Some(current_text(&mut db, id).await?.1),
            None => None,
        };
        let tools = facts(&own.target().tools(&mut db).await?);
        let sets_daily_limits = clock::now() - first >= WATCH_FOR_DAILY_LIMITS;
        let suggesting = self.compute(actor.org, move || {
            let source = source
                .as_deref()
                .map(toolgate_policy::read_stored)
                .transpose()
                .map_err(Error::internal)?;
            let mut traffic = Traffic::default();
            let with_margin = |peak: i64| u32::try_from(peak * MARGIN).unwrap_or(u32::MAX);
            for row in rows {
                // Clients ask for the lists as they connect, needed or not.
                traffic
                    .surfaces
                    .extend(surface(&row.method).filter(|_| !row.method.ends_with("/list")));
                let Some(tool) = row.tool.filter(|tool| is_plain_name(tool) && is_as_sent(tool))
                else {
                    continue;
                };
                let shapes: Option<Vec<_>> =
                    row.shapes.iter().map(|shape| argument_names(Some(shape))).collect();
                traffic.tools.push(Usage {
                    facts: tools.get(&tool),
                    tool,
                    arguments: shapes.map(|shapes| shapes.into_iter().flatten().collect()),
                    calls_a_minute: with_margin(row.minute_peak),
                    calls_a_day: sets_daily_limits.then(|| with_margin(row.day_peak)),
                    was_approved: row.was_approved,
                });
            }
            Ok(RawValue::from_string(
                traffic.least_policy(source.as_ref().map(|checked| &checked.policy), &description),
            )?)
        });
        suggesting.await?
    }
}
