//! Changes to a server's tools, prompts and instructions, and an admin's review of those that are held.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, ChangeId, OrgId, ServerId};
use toolgate_core::pin::Pinned;
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_core::word_enum;
use toolgate_risk::Rating;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::pinning::Noticed;
use super::tools::{Rerated, StoredTool, key, load_all_tools, republish, save_tools};
use super::view::server_name;
use crate::change::Deed;
use crate::policies::follow_rating;
use crate::{Actor, ControlPlane, Error, Page, PageRequest, Result, Role, Saved};

/// For one server.
const SETTLED_KEPT: i64 = 1000;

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

pub(super) struct NewChange {
    pub is_held: bool,
    pub previous: Option<ToolDefinition>,
    pub definition: ToolDefinition,
    pub rating: Rating,
    pub concerns: Vec<String>,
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
    pub previous: Option<Value>,
    pub definition: Value,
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

fn diff(previous: Option<&Value>, definition: &Value) -> String {
    let shown = |value: &Value| {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        format!("{sorted:#}")
    };
    crate::diff::unified(&previous.map(shown).unwrap_or_default(), &shown(definition))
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
        &Vec::from_iter(changes.iter().map(|change| Some(change.previous.as_ref()?.as_json().to_string()))) as _,
        &column(|change| change.definition.as_json().to_string()),
        &column(|change| serde_json::json!(change.rating).to_string()),
        &column(|change| serde_json::json!(change.concerns).to_string()), kind.as_str(),
    )
    .fetch_all(&mut *db)
    .await?;
    sqlx::query!(
        "delete from tool_changes where id in (select id from tool_changes where server_id = $1 and not is_blocking order by id desc offset $2)",
        server.0,
        SETTLED_KEPT,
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

async fn changes(
    db: &mut PgConnection,
    filter: &ChangeFilter,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<ToolChange>> {
    let rows = sqlx::query!(
        "select id, server_id, kind, is_blocking, state, previous, definition, rating, concerns, seen_at, decided_by from tool_changes
         where id between $1 and $2 and coalesce(server_id = $3, true) and coalesce(state = $4, true) order by id desc limit $5",
        from,
        to,
        filter.server_id.map(|id| id.0),
        filter.state.map(ChangeState::as_str),
        rows,
    )
    .fetch_all(db)
    .await?;
    rows.into_iter()
        .map(|row| {
            let previous: Option<Value> =
                row.previous.as_deref().map(serde_json::from_str).transpose()?;
            let definition: Value = serde_json::from_str(&row.definition)?;
            Ok(ToolChange {
                id: row.id.into(),
                server_id: row.server_id.into(),
                tool: definition["name"].as_str().unwrap_or_default().to_owned(),
                state: row.state.parse()?,
                kind: row.kind.parse()?,
                is_blocking: row.is_blocking,
                concerns: serde_json::from_str(&row.concerns)?,
                diff: diff(previous.as_ref(), &definition),
                rating: serde_json::from_str(&row.rating)?,
                seen_at: row.seen_at,
                decided_by: row.decided_by,
                previous,
                definition,
            })
        })
        .collect()
}

impl ControlPlane {
    pub async fn list_tool_changes(
        &self,
        actor: &Actor,
        filter: &ChangeFilter,
        page: &PageRequest,
    ) -> Result<Page<ToolChange>> {
        let mut db = self.view(actor).await?;
        if let Some(server) = filter.server_id {
            server_name(&mut db, server).await?;
        }
        page.page(
            changes(&mut db, filter, page.ids()?, page.rows()?).await?.into_iter().map(Ok),
            |change| change.id,
        )
    }

    /// Accepting pins the new definition, with its rating. `None` dismisses it.
    pub async fn review_tool_change(
        &self,
        actor: &Actor,
        id: ChangeId,
        acceptance: Option<Acceptance>,
    ) -> Result<Saved<Rerated<ToolChange>>> {
        let mut change = self.change(actor, Role::Admin).await?;
        let found = changes(change.db(), &ChangeFilter::default(), (id.0, id.0), 1).await?.pop();
        let found = found.ok_or(Error::NotFound("change"))?;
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
        let (is_blocking, mut updated_policies) = (acceptance.is_none(), Vec::new());
        let (state, action, verb) = if let Some(Acceptance { update_policies }) = acceptance {
            let definition =
                ToolDefinition::try_from(found.definition.clone()).map_err(Error::internal)?;
            let stored = load_all_tools(change.db(), found.server_id, found.kind).await?;
            let (count, known) = (
                stored.len(),
                stored.into_iter().find(|tool| tool.definition.name() == found.tool),
            );
            let mut tool = known.unwrap_or_else(|| {
                StoredTool::new(definition.clone(), found.rating.clone(), count)
            });
            let before = tool.category();
            tool.accept(definition, found.rating.clone());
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
