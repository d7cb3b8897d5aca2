//! Comparing the definitions that a server shows with those that were accepted.

use std::collections::HashMap;

use toolgate_core::ids::ServerId;
use toolgate_core::pin::{Pinned, Sighting};
use toolgate_risk::{Showing, Turn, compare};

use super::changes::{record_changes, supersede};
use super::tools::{load_all_tools, republish, save_tools};
use crate::change::Change;
use crate::notices::Notice;
use crate::quota::Quota;
use crate::{Error, Result};

/// Of one kind on one server, with those that it no longer lists. Many pages load them all.
const SERVER_BYTES: usize = 64 << 20;

/// How many changes were new.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Noticed {
    pub held: usize,
    pub noted: usize,
}

impl std::ops::AddAssign for Noticed {
    fn add_assign(&mut self, more: Self) {
        (self.held, self.noted) = (self.held + more.held, self.noted + more.noted);
    }
}

/// Publishes the server only if something has changed.
pub(super) async fn observe(
    change: &mut Change<'_>,
    id: ServerId,
    showing: Showing,
) -> Result<Noticed> {
    let org = change.org();
    let is_whole = showing.is_whole;
    let max_tools = showing.max_tools;
    let server =
        sqlx::query!(r#"select name, on_change, pinned_at, auth, exists (select from policies where server_id = $1 and deleted_at is null) as "has_policy!"
           from servers where id = $1"#, id.0)
            .fetch_one(change.db())
            .await?;
    // Nobody can ask a local server, so what is first reported of it has to do.
    let is_first = (is_whole || server.auth == "local") && server.pinned_at.is_none();
    let turn = match (is_first, server.has_policy) {
        (true, false) => Turn::First,
        (true, true) => Turn::FirstUnderPolicy,
        (false, _) => Turn::Later,
    };
    let kind = showing.kind;
    let on_change = server.on_change.parse()?;
    let stored = load_all_tools(change.db(), id, kind).await?;
    let comparing = change.compute(move || {
        let wanted = showing.sightings.iter().take_while(|sighting| {
            toolgate_core::effort::spend(sighting.tool.json().raw().len() * 10)
        });
        let shown: HashMap<_, _> =
            wanted.map(|Sighting { tool, .. }| (tool.name().to_owned(), tool.digest())).collect();
        let (tools, changes) = compare(&stored, showing, on_change, turn);
        let bytes: usize = tools.iter().map(|tool| tool.definition.json().raw().len()).sum();
        let altered =
            tools.into_iter().enumerate().filter(|(place, tool)| stored.get(*place) != Some(tool));
        (Vec::from_iter(altered.map(|(_, tool)| tool)), changes, shown, bytes)
    });
    let (altered, changes, shown, bytes) = comparing.await?;
    if bytes > SERVER_BYTES {
        let limit = toolgate_core::text::byte_size(SERVER_BYTES);
        return Err(Error::Conflict(format!(
            "The server's definitions, past and present, are over the limit of {limit}."
        )));
    }
    let ends_first = is_first && kind == Pinned::Tool;
    let mut quotas = Vec::new();
    if !altered.is_empty() || !changes.is_empty() {
        for quota in [Quota::Definitions, Quota::DefinitionBytes] {
            quotas.push((quota, quota.used(change.db()).await?));
        }
    }
    let altered = Vec::from_iter(&altered);
    save_tools(change.db(), org, id, kind, &altered).await?;
    let noticed = record_changes(change.db(), org, id, kind, &changes).await?;
    let ends_holds = supersede(change.db(), id, kind, &shown, is_whole).await?;
    for (quota, used_before) in quotas {
        quota.check_growth(change.db(), used_before).await?;
    }
    if noticed.held > 0 {
        Notice::tools_held(id, &server.name, noticed.held).queue(change.db(), org).await?;
    }
    if ends_first || ends_holds || !altered.is_empty() || noticed.held > 0 {
        sqlx::query!(
            "with forgotten as (
                 delete from tools where server_id = $1 and kind = $4 and key in (
                     select key from tools where server_id = $1 and kind = $4 and not is_listed order by position offset $3
                 )
             )
             update servers set pinned_at = coalesce(pinned_at, case when $2 then now() end) where id = $1",
            id.0,
            ends_first, max_tools as i64, kind.as_str(),
        )
        .execute(change.db())
        .await?;
        republish(change, id).await?;
    }
    Ok(noticed)
}
