//! The least policy that would have allowed a grant's traffic.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::ids::GrantId;
use toolgate_policy::{Surface, is_plain_name};
use utoipa::IntoParams;

use super::replay::{argument_names, is_as_sent, surface};
use crate::grants::require_grant;
use crate::{Actor, ControlPlane, Error, Result};

const MARGIN: i64 = 2;
/// A shorter watch says too little about a day.
const WATCH_FOR_DAILY_LIMITS: TimeDelta = TimeDelta::days(7);
const MOST_TOOLS: i64 = 5000;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Since {
    /// Only traffic at or after this time.
    pub since: Option<DateTime>,
}

impl ControlPlane {
    /// From the calls that were forwarded, so what was refused stays refused.
    pub async fn suggest_policy(
        &self,
        actor: &Actor,
        grant: GrantId,
        Since { since }: &Since,
    ) -> Result<Value> {
        let (_turn, mut db) = (self.scans.turn(actor.org)?, self.view(actor).await?);
        require_grant(&mut db, grant).await?;
        let rows = sqlx::query!(
            r#"with seen as (
                   select method, tool, date_trunc('minute', at) as minute, arguments, count(*) as calls, bool_and(approval_id is not null or continues is not null) as was_approved
                   from decisions where grant_id = $1 and at >= $2 and (decision = 'allow' or is_shadow) group by 1, 2, 3, 4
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
        )
        .fetch_all(&mut *db)
        .await?;
        let first = rows.iter().map(|row| row.first).min();
        let first = first.ok_or_else(|| Error::Conflict("The grant has no traffic to suggest a policy from. Use it for a while, in shadow mode if need be.".to_owned()))?;

        let description = format!(
            "Suggested from traffic since {}, with limits at twice the peaks.",
            first.format("%-d %b %Y")
        );
        let mut policy = json!({"version": "1", "description": description, "default": "deny"});
        for row in rows {
            match (
                row.tool.filter(|tool| is_plain_name(tool) && is_as_sent(tool)),
                surface(&row.method),
            ) {
                (Some(tool), _) => {
                    let limit = |suffix: &str, window: &str, peak: i64| json!({"counter": format!("{tool}_{suffix}"), "window": window, "max": peak * MARGIN, "scope": "grant"});
                    let daily = (clock::now() - first >= WATCH_FOR_DAILY_LIMITS)
                        .then(|| limit("daily", "day", row.day_peak));
                    let rule = &mut policy["tools"][&tool];
                    if row.was_approved {
                        rule["action"] = "require_approval".into();
                    }
                    if let Some(shapes) = row
                        .shapes
                        .iter()
                        .map(|shape| argument_names(Some(shape)))
                        .collect::<Option<Vec<_>>>()
                    {
                        rule["only_args"] =
                            json!(BTreeSet::from_iter(shapes.into_iter().flatten()));
                    }
                    rule["limits"] = [limit("rate", "minute", row.minute_peak)]
                        .into_iter()
                        .chain(daily)
                        .collect();
                }
                (_, Some(Surface::Resources)) => policy["resources"] = "allow".into(),
                (_, Some(Surface::Prompts)) => policy["prompts"] = "allow".into(),
                _ => {}
            }
        }
        Ok(policy)
    }
}
