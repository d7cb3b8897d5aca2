//! Noticing that a grant's calls are being refused in a burst.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Event, Notice};
use crate::change::Deed;
use crate::{Action, Actor, ControlPlane, Error, Result};

const HIGHEST_THRESHOLD: u32 = 1_000_000;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RefusalThreshold {
    /// This many refusals on one grant within five minutes are a burst.
    pub refusals: u32,
}

/// For grants with the time of their latest refusal, once that is in their rollups. The log may be behind.
pub(crate) async fn notice_bursts(
    db: &mut PgConnection,
    latest: BTreeMap<Uuid, DateTime>,
) -> sqlx::Result<()> {
    let (grants, times): (Vec<_>, Vec<_>) = latest.into_iter().unzip();
    let finding = sqlx::query!(
        r#"select g.id, g.org_id, g.name, refusals as "refusals!"
           from unnest($1::uuid[], $2::timestamptz[]) latest (id, at) join grants g using (id) join organizations o on o.id = g.org_id, lateral (
               select sum(calls)::bigint from call_rollups where grant_id = g.id and minute > at - interval '5 minutes' and minute <= at and decision = 'deny'
           ) recent (denied), lateral (
               select denied - count(*) from call_shapes s join calls c using (org_id, shape_id)
               where denied >= o.refusal_threshold and s.grant_id = g.id and s.code = 'paused' and s.day >= latest.at::date - 2
                 and c.at >= date_trunc('minute', latest.at) - interval '4 minutes' and c.at <= latest.at
           ) unpaused (refusals)
           where exists (select from channels where org_id = g.org_id and $3 = any(events)) and refusals >= o.refusal_threshold"#,
        &grants,
        &times,
        Event::RefusalsBurst.as_str(),
    );
    for grant in finding.fetch_all(&mut *db).await? {
        Notice::refusals_burst(grant.id.into(), &grant.name, grant.refusals)
            .queue(db, grant.org_id.into())
            .await?;
    }
    Ok(())
}

impl ControlPlane {
    pub async fn refusal_threshold(&self, actor: &Actor) -> Result<RefusalThreshold> {
        let mut db = self.authorize(actor, Action::ManageChannels).await?;
        let refusals = sqlx::query_scalar!("select refusal_threshold from organizations")
            .fetch_one(&mut *db)
            .await?;
        Ok(RefusalThreshold { refusals: refusals.unsigned_abs() })
    }

    pub async fn set_refusal_threshold(
        &self,
        actor: &Actor,
        threshold: RefusalThreshold,
    ) -> Result<RefusalThreshold> {
        let mut change = self.change(actor, Action::ManageChannels).await?;
        let refusals = threshold.refusals;
        if !(1..=HIGHEST_THRESHOLD).contains(&refusals) {
            return Err(Error::invalid(
                "refusals",
                format!("`refusals` must be from 1 to {HIGHEST_THRESHOLD}."),
            ));
        }
        sqlx::query!("update organizations set refusal_threshold = $1", refusals as i32)
            .execute(change.db())
            .await?;
        let summary = format!("Set a burst to {refusals} refusals in five minutes");
        Ok(change
            .commit(Deed::new("notices.threshold_set", actor.org.0, summary), threshold)
            .await?
            .value)
    }
}
