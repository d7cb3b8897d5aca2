//! Noticing changed tools without being asked: on a schedule, and from what gateways have seen.

use std::collections::HashMap;

use futures_util::future::join_all;
use toolgate_core::ids::{OrgId, ServerId, Shard};
use toolgate_core::pin::Pinned;
use toolgate_ledger::{Event, Sighting};

use super::pinning::{Noticed, Showing, observe};
use super::view::server_name;
use crate::change::{Change, Deed};
use crate::jobs::Next;
use crate::{Actor, ControlPlane, Error, Result, Role};

const CHECKS_AT_ONCE: i64 = 8;

/// Only what is new goes into the activity log.
async fn conclude(
    change: Change<'_>,
    id: ServerId,
    server: &str,
    Noticed { held, noted }: Noticed,
) -> Result<bool> {
    let deed = Deed::new(
        "server.tools_changed",
        id.0,
        format!("The tools of {server} changed: {held} held, {noted} noted"),
    );
    change.commit_routine(Some(deed).filter(|_| held + noted > 0)).await
}

impl ControlPlane {
    pub(crate) async fn recheck_servers(&self) -> Result<Next> {
        let due = sqlx::query!(
            "update servers set claimed_at = now() where id in (
                 select id from servers
                 where deleted_at is null and auth <> 'local' and checked_at < now() - $1 * interval '1 second'
                     and coalesce(claimed_at < greatest(checked_at, now() - interval '5 minutes'), true)
                 order by checked_at limit $2 for no key update skip locked
             ) returning id, org_id",
            self.settings.recheck.as_secs_f64(),
            CHECKS_AT_ONCE,
        )
        .fetch_all(self.database.across_tenants())
        .await?;
        let checks = due.iter().map(async |row| {
            let (actor, id) = (Actor::system(row.org_id.into()), ServerId(row.id));
            let (mut change, noticed) = self.discover_again(&actor, id).await?;
            let name = server_name(change.db(), id).await?;
            conclude(change, id, &name, noticed).await
        });
        let failure = join_all(checks)
            .await
            .into_iter()
            .filter_map(Result::err)
            .find(|error| error.status().is_server_error());
        failure.map_or(Ok(if due.is_empty() { Next::Later } else { Next::Now }), Err)
    }

    /// Acting on an event twice does no harm, so replicas need no lock.
    pub(crate) async fn take_events(&self, shard: Shard) -> Result<Next> {
        let (ids, events): (Vec<_>, Vec<_>) =
            self.settings.ledger.read_events(shard).await?.into_iter().unzip();
        let mut seen = HashMap::<_, Vec<_>>::new();
        for Event::ToolSeen { org, server, sighting } in events.into_iter().flatten() {
            seen.entry((org, server)).or_default().push(sighting);
        }
        for ((org, server), sightings) in seen {
            match self.take_sightings(org, server, &sightings).await {
                Ok(false) => return Ok(Next::Later),
                Ok(true) | Err(Error::NotFound(_)) => {
                    self.settings.ledger.lift_holds(org, server, &sightings).await?
                }
                Err(error) => return Err(error),
            }
        }
        self.settings.ledger.finish_events(shard, &ids).await?;
        Ok(if ids.is_empty() { Next::Later } else { Next::Now })
    }

    /// True once gateways have the outcome.
    async fn take_sightings(
        &self,
        org: OrgId,
        id: ServerId,
        sightings: &[Sighting],
    ) -> Result<bool> {
        let actor = Actor::system(org);
        let mut change = self.change(&actor, Role::Admin).await?;
        let (name, max_tools) =
            (server_name(change.db(), id).await?, self.settings.limits.discovery.max_tools);
        let mut noticed = Noticed::default();
        // Tools come last, since they end a server's first showing.
        for &kind in Pinned::ALL.iter().rev() {
            let sightings =
                Vec::from_iter(sightings.iter().filter(|sighting| sighting.kind == kind).cloned());
            if !sightings.is_empty() {
                noticed += observe(
                    &mut change,
                    id,
                    Showing { kind, sightings, is_whole: false, max_tools },
                )
                .await?;
            }
        }
        // Even with nothing new: an earlier attempt may have been saved and not published.
        change.publish(&[id.0]).await?;
        conclude(change, id, &name, noticed).await
    }
}
