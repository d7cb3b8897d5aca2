//! Changes to a server's tools, prompts and instructions, and an admin's review of those that are held.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, ChangeId, OrgId, ServerId};
use toolgate_core::pin::Pinned;
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_core::word_enum;
use toolgate_risk::Rating;
use toolgate_risk::{NewChange, StoredTool};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::pinning::Noticed;
use super::tools::{Rerated, key, load_all_tools, republish, save_tools};
use super::view::server_name;
use crate::change::Deed;
use crate::policies::follow_rating;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Saved};

/// For one server.
const SETTLED_KEPT: i64 = 1000;
const SETTLED_BYTES_KEPT: i64 = 8 << 20;

word_enum! {
    pub enum ChangeState {
        /// Out of lists, and refused, until it is reviewed.
        Held = "held",
        /// It went through without review.
        Noted = "noted",
        Accepted = "accepted",
        /// Turned down. It stays out of lists, and refused, for as long as the server shows it.
        Dismissed = "dismissed",
        /// The server changed it again, or went back, before anyone reviewed it.
        Superseded = "superseded",
    }
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChangeFilter {
    pub server_id: Option<ServerId>,
    pub state: Option<ChangeState>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ToolChange {
    pub id: ChangeId,
    pub server_id: ServerId,
    pub kind: Pinned,
    /// The tool's or the prompt's name.
    pub tool: String,
    pub state: ChangeState,
    /// It is held or dismissed, and the server still shows it.
    pub is_blocking: bool,
    /// What makes it riskier than what was accepted.
    pub concerns: Vec<String>,
    /// Null for a new tool.
    #[schema(value_type = Option<Object>)]
    pub previous: Option<ToolDefinition>,
    #[schema(value_type = Object)]
    pub definition: ToolDefinition,
    /// A unified diff of the two, with invisible characters made visible.
    pub diff: String,
    /// The new definition's.
    pub rating: Rating,
    pub seen_at: DateTime,
    pub decided_by: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ChangeAcceptance)]
pub struct Acceptance {
    /// Unless false, policies that still have the old recommendation for the tool get the new one, where that is stricter.
    pub update_policies: Option<bool>,
}

fn add_diff(change: &mut ToolChange) {
    if toolgate_core::effort::spend(change.definition.json().raw().len() * 100) {
        change.diff = ToolDefinition::diff(change.previous.as_ref(), &change.definition);
    }
}

/// Ends the holds on definitions that the server no longer shows. `shown` has the latest digest for
/// each name, and is the server's whole list if `is_whole`. True if any hold ended.
pub(super) async fn supersede(
    db: &mut PgConnection,
    server: ServerId,
    kind: Pinned,
    shown: &HashMap<String, String>,
    is_whole: bool,
) -> Result<bool> {
    let ending = sqlx::query!(
        "update tool_changes c set is_blocking = false, state = case when state = 'held' then 'superseded' else state end
         where server_id = $1 and kind = $2 and is_blocking
             and coalesce((select digest <> c.digest from unnest($3::text[], $4::text[]) as shown (key, digest) where key = c.key), $5)",
        server.0,
        kind.as_str(),
        &Vec::from_iter(shown.keys().map(|name| key(name))),
        &Vec::from_iter(shown.values().cloned()),
        is_whole,
    );
    Ok(ending.execute(db).await?.rows_affected() > 0)
}

pub(super) async fn record_changes(
    db: &mut PgConnection,
    org: OrgId,
    server: ServerId,
    kind: Pinned,
    changes: &[NewChange],
) -> Result<Noticed> {
    if changes.is_empty() {
        return Ok(Noticed::default());
    }
    let column = |text: fn(&NewChange) -> String| Vec::from_iter(changes.iter().map(text));
    let states = sqlx::query_scalar!(
        "insert into tool_changes (org_id, server_id, kind, is_blocking, id, key, digest, state, previous, definition, rating, concerns)
         select $1, $2, $11, state = 'held', *
         from unnest($3::uuid[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[])
             as new (id, key, digest, state, previous, definition, rating, concerns)
         on conflict do nothing returning state",
        org.0,
        server.0,
        &Vec::from_iter(changes.iter().map(|_| ids::generate::<Uuid>())),
        &column(|change| key(change.definition.name())),
        &column(|change| change.definition.digest()),
        &column(|change| if change.is_held { ChangeState::Held } else { ChangeState::Noted }.to_string()),
        &Vec::from_iter(changes.iter().map(|change| Some(change.previous.as_ref()?.json().raw()))) as _,
        &column(|change| change.definition.json().raw().to_owned()),
        &column(|change| serde_json::json!(change.rating).to_string()),
        &column(|change| serde_json::json!(change.concerns).to_string()), kind.as_str(),
    )
    .fetch_all(&mut *db)
    .await?;
    sqlx::query!(
        "delete from tool_changes where id in (
             select id from (
                 select id, count(*) over newer as place, sum(octet_length(definition) + coalesce(octet_length(previous), 0)) over newer as bytes
                 from tool_changes where server_id = $1 and not is_blocking window newer as (order by id desc)
             ) settled where place > $2 or bytes > $3
         )",
        server.0,
        SETTLED_KEPT,
        SETTLED_BYTES_KEPT,
    )
    .execute(db)
    .await?;
    let held = states.iter().filter(|state| *state == ChangeState::Held.as_str()).count();
    Ok(Noticed { held, noted: states.len() - held })
}

/// By name.
pub(super) async fn held_digests(
    db: &mut PgConnection,
    server: ServerId,
    kind: Pinned,
) -> Result<HashMap<String, Vec<String>>> {
    let rows = sqlx::query!(
        "select definition, digest from tool_changes where server_id = $1 and kind = $2 and is_blocking",
        server.0,
        kind.as_str()
    );
    let mut held = HashMap::<_, Vec<_>>::new();
    for row in rows.fetch_all(db).await? {
        held.entry(serde_json::from_str::<ToolDefinition>(&row.definition)?.name().to_owned())
            .or_default()
            .push(row.digest);
    }
    Ok(held)
}

/// With no diffs yet, and whether they were too large for one page.
async fn changes(
    db: &mut PgConnection,
    filter: &ChangeFilter,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<(Vec<ToolChange>, bool)> {
    let rows = sqlx::query!(
        "select id, server_id, kind, is_blocking, state, previous, definition, rating, concerns, seen_at, decided_by from tool_changes
         where id between $1 and $2 and coalesce(server_id = $3, true) and coalesce(state = $4, true) order by id desc limit $5",
        from,
        to,
        filter.server_id.map(|id| id.0),
        filter.state.map(ChangeState::as_str),
        rows, );
    let (rows, is_cut) = crate::page::rows_that_fit(rows.fetch(db), |row| {
        row.definition.len() + row.previous.as_ref().map_or(0, String::len)
    })
    .await?;
    rows.into_iter()
        .map(|row| {
            let previous = row.previous.as_deref().map(serde_json::from_str).transpose()?;
            let definition: ToolDefinition = serde_json::from_str(&row.definition)?;
            Ok(ToolChange {
                id: row.id.into(),
                server_id: row.server_id.into(),
                tool: definition.name().to_owned(),
                state: row.state.parse()?,
                kind: row.kind.parse()?,
                is_blocking: row.is_blocking,
                concerns: serde_json::from_str(&row.concerns)?,
                diff: String::new(),
                rating: serde_json::from_str(&row.rating)?,
                seen_at: row.seen_at,
                decided_by: row.decided_by,
                previous,
                definition,
            })
        })
        .collect::<Result<_>>()
        .map(|all| (all, is_cut))
}

impl ControlPlane {
    pub async fn list_tool_changes(
        &self,
        actor: &Actor,
        filter: &ChangeFilter,
        page: &PageRequest,
    ) -> Result<Page<ToolChange>> {
        let mut db = self.authorize(actor, Action::Read).await?;
        if let Some(server) = filter.server_id {
            server_name(&mut db, server).await?;
        }
        let mut found = page
            .short_page(changes(&mut db, filter, page.ids()?, page.rows()?).await?, |change| {
                change.id
            })?;
        drop(db);
        if found.items.is_empty() {
            return Ok(found);
        }
        self.compute(actor.org, move || {
            found.items.iter_mut().for_each(add_diff);
            found
        })
        .await
    }

    /// Accepting pins the new definition, with its rating. `None` dismisses it.
    pub async fn review_tool_change(
        &self,
        actor: &Actor,
        id: ChangeId,
        acceptance: Option<Acceptance>,
    ) -> Result<Saved<Rerated<ToolChange>>> {
        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        let found = changes(change.db(), &ChangeFilter::default(), (id.0, id.0), 1).await?.0.pop();
        let mut found = found.ok_or(Error::NotFound("change"))?;
        let found = change
            .compute(move || {
                add_diff(&mut found);
                found
            })
            .await?;
        if !found.is_blocking || (found.state == ChangeState::Dismissed && acceptance.is_none()) {
            let is_stale = !found.is_blocking
                && matches!(found.state, ChangeState::Dismissed | ChangeState::Superseded);
            return Err(Error::Conflict(match is_stale {
                true => {
                    "The server no longer shows this definition. Reload to see what it shows now."
                        .to_owned()
                }
                false => format!("The change is not on hold: it is {}.", found.state),
            }));
        }
        let is_blocking = acceptance.is_none();
        let mut updated_policies = Vec::new();
        let (state, action, verb) = if let Some(Acceptance { update_policies }) = acceptance {
            let definition = found.definition.clone();
            let stored = load_all_tools(change.db(), found.server_id, found.kind).await?;
            let count = stored.len();
            let known = stored.into_iter().find(|tool| tool.definition.name() == found.tool);
            let mut tool = known.unwrap_or_else(|| {
                StoredTool::new(definition.clone(), found.rating.clone(), count)
            });
            let before = tool.category();
            // It may have been held by a release that knew no roles.
            let rating = found.rating.clone().with_argument_roles(&definition);
            tool.accept(definition, rating);
            save_tools(change.db(), actor.org, found.server_id, found.kind, &[&tool]).await?;
            if update_policies != Some(false) {
                updated_policies = follow_rating(
                    &mut change,
                    actor,
                    found.server_id,
                    &found.tool,
                    [before, tool.category()],
                )
                .await?;
            }
            (ChangeState::Accepted, "tool.change_accepted", "Accepted")
        } else {
            (ChangeState::Dismissed, "tool.change_dismissed", "Dismissed")
        };
        sqlx::query!(
            "update tool_changes set state = $2, decided_by = $3, is_blocking = $4 where id = $1",
            id.0,
            state.as_str(),
            actor.email,
            is_blocking
        )
        .execute(change.db())
        .await?;
        republish(&mut change, found.server_id).await?;
        let summary = format!(
            "{verb} a change to {} on {}",
            printable(&found.tool, 200),
            server_name(change.db(), found.server_id).await?
        );
        change
            .commit(
                Deed::new(action, id.0, summary),
                Rerated {
                    value: ToolChange {
                        state,
                        is_blocking,
                        decided_by: Some(actor.email.clone()),
                        ..found
                    },
                    updated_policies,
                },
            )
            .await
    }
}
