//! Changes to tools, and an admin's review of those that are held.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, ChangeId, OrgId, ServerId};
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_core::word_enum;
use toolgate_risk::Rating;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::pinning::Noticed;
use super::tools::{StoredTool, key, load_all_tools, republish, save_tools};
use super::view::server_name;
use crate::change::Deed;
use crate::{Actor, ControlPlane, Error, Page, PageRequest, Result, Role, Saved};

/// For one tool. It stays held, so a server that rewrites it without end gains nothing.
const HELD_KEPT: i64 = 20;
/// For one server.
const SETTLED_KEPT: i64 = 1000;

word_enum! {
    pub enum ChangeState {
        /// Out of lists, and refused, until it is reviewed.
        Held = "held",
        /// It went through without review.
        Noted = "noted",
        Accepted = "accepted",
        /// Not accepted. It is held again if the server shows it again.
        Dismissed = "dismissed",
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
    pub tool: String,
    pub state: ChangeState,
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

fn diff(previous: Option<&Value>, definition: &Value) -> String {
    let shown = |value: &Value| {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        format!("{sorted:#}")
    };
    crate::diff::unified(&previous.map(shown).unwrap_or_default(), &shown(definition))
}

pub(super) async fn record_changes(
    db: &mut PgConnection,
    org: OrgId,
    server: ServerId,
    changes: &[NewChange],
) -> Result<Noticed> {
    if changes.is_empty() {
        return Ok(Noticed::default());
    }
    let column = |text: fn(&NewChange) -> String| Vec::from_iter(changes.iter().map(text));
    let states = sqlx::query_scalar!(
        "insert into tool_changes (org_id, server_id, id, key, digest, state, previous, definition, rating, concerns)
         select $1, $2, * from unnest($3::uuid[], $4::text[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[])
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
        &column(|change| serde_json::json!(change.concerns).to_string()),
    )
    .fetch_all(&mut *db)
    .await?;
    sqlx::query!(
        "delete from tool_changes where id in (
             select id from (
                 select id, state, row_number() over (partition by case when state = 'held' then key end order by id desc) as age
                 from tool_changes where server_id = $1
             ) ranked where age > case when state = 'held' then $2::bigint else $3::bigint end
         )",
        server.0,
        HELD_KEPT,
        SETTLED_KEPT,
    )
    .execute(db)
    .await?;
    let held = states.iter().filter(|state| *state == ChangeState::Held.as_str()).count();
    Ok(Noticed { held, noted: states.len() - held })
}

/// By the tool's name.
pub(super) async fn held_digests(
    db: &mut PgConnection,
    server: ServerId,
) -> Result<HashMap<String, Vec<String>>> {
    let rows = sqlx::query!(
        "select definition, digest from tool_changes where server_id = $1 and state = 'held'",
        server.0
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
        "select id, server_id, state, previous, definition, rating, concerns, seen_at, decided_by from tool_changes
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

    /// Accepting pins the new definition, with its rating.
    pub async fn review_tool_change(
        &self,
        actor: &Actor,
        id: ChangeId,
        accepts: bool,
    ) -> Result<Saved<ToolChange>> {
        let mut change = self.change(actor, Role::Admin).await?;
        let found = changes(change.db(), &ChangeFilter::default(), (id.0, id.0), 1).await?.pop();
        let found = found.ok_or(Error::NotFound("change"))?;
        if found.state != ChangeState::Held {
            return Err(Error::Conflict(format!(
                "The change is not on hold: it is {}.",
                found.state
            )));
        }
        let (state, action, verb) = if accepts {
            let definition =
                ToolDefinition::try_from(found.definition.clone()).map_err(Error::internal)?;
            let stored = load_all_tools(change.db(), found.server_id).await?;
            let (count, known) = (
                stored.len(),
                stored.into_iter().find(|tool| tool.definition.name() == found.tool),
            );
            let mut tool = known.unwrap_or_else(|| {
                StoredTool::new(definition.clone(), found.rating.clone(), count)
            });
            tool.accept(definition, found.rating.clone());
            save_tools(change.db(), actor.org, found.server_id, &[&tool]).await?;
            (ChangeState::Accepted, "tool.change_accepted", "Accepted")
        } else {
            (ChangeState::Dismissed, "tool.change_dismissed", "Dismissed")
        };
        sqlx::query!(
            "update tool_changes set state = $2, decided_by = $3 where id = $1",
            id.0,
            state.as_str(),
            actor.email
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
                ToolChange { state, decided_by: Some(actor.email.clone()), ..found },
            )
            .await
    }
}
