//! A server's tools, with their ratings and an admin's corrections.

use std::collections::HashMap;

use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, ServerId};
use toolgate_core::pin::{Pinned, Pins, ServerTools};
use toolgate_core::text::printable;
use toolgate_core::token::fingerprint;
use toolgate_core::tool::{Category, Trait};
use toolgate_risk::{Grade, Preset, StoredTool, Tool, facts, policy_for_tool};
use utoipa::ToSchema;

use super::changes::held_digests;
use super::view::{Server, server_name};
use crate::change::{Change, Deed};
use crate::policies::follow_rating;
use crate::publishing::Subject;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerTool {
    /// As it was last accepted.
    #[serde(flatten)]
    pub tool: Tool,
    /// The server has changed it, and it is out of lists and refused until that is reviewed.
    pub held: bool,
    /// Present where an admin has changed the category.
    pub override_reason: Option<String>,
    /// Present where an admin has changed the traits.
    pub traits_override_reason: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    pub tool: String,
    /// Null goes back to the rater's category.
    pub category: Option<Category>,
    /// Required with a category.
    pub reason: Option<String>,
    /// Unless false, policies that still have the old recommendation for the tool get the new one, where that is stricter.
    pub update_policies: Option<bool>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TraitsOverride {
    pub tool: String,
    /// All that it has. Null goes back to the rater's.
    pub traits: Option<Vec<Trait>>,
    /// Required with traits.
    pub reason: Option<String>,
}

/// What a new rating came to.
#[derive(Debug, Serialize, ToSchema)]
pub struct Rerated<T> {
    #[serde(flatten)]
    pub value: T,
    /// The names of the policies that were brought along.
    pub updated_policies: Vec<String>,
}

pub(crate) fn key(name: &str) -> String {
    fingerprint(name.as_bytes())
}

/// In the server's own order, with those that it no longer lists.
pub(super) async fn load_all_tools(
    db: &mut PgConnection,
    server: ServerId,
    kind: Pinned,
) -> Result<Vec<StoredTool>> {
    let rows = sqlx::query!(
        "select definition, rating, digests, position, is_listed, override_category, override_reason, override_traits, override_traits_reason
         from tools where server_id = $1 and kind = $2 order by position, key",
        server.0, kind.as_str(),
    );
    // Row by row, so that other requests get their turns meanwhile.
    rows.fetch(db)
        .map(|row| {
            let row = row?;
            Ok(StoredTool {
                definition: serde_json::from_str(&row.definition)?,
                rated: serde_json::from_str(&row.rating)?,
                digests: row.digests,
                position: row.position,
                is_listed: row.is_listed,
                correction: row
                    .override_category
                    .map(|category| category.parse())
                    .transpose()?
                    .zip(row.override_reason),
                corrected_traits: row
                    .override_traits
                    .map(|traits| traits.iter().map(|name| name.parse()).collect())
                    .transpose()?
                    .zip(row.override_traits_reason),
            })
        })
        .try_collect()
        .await
}

pub(crate) async fn load_tools(db: &mut PgConnection, server: ServerId) -> Result<Vec<StoredTool>> {
    Ok(load_all_tools(db, server, Pinned::Tool)
        .await?
        .into_iter()
        .filter(|tool| tool.is_listed)
        .collect())
}

/// Overrides change only with a new definition.
pub(super) async fn save_tools(
    db: &mut PgConnection,
    org: OrgId,
    server: ServerId,
    kind: Pinned,
    tools: &[&StoredTool],
) -> Result<()> {
    let traits = |tool: &&StoredTool| {
        let (names, _) = tool.corrected_traits.as_ref()?;
        Some(Vec::from_iter(names.iter().map(|name| name.as_str())).join(" "))
    };
    sqlx::query!(
        "insert into tools (org_id, server_id, kind, key, definition, rating, digests, position, is_listed, override_category, override_reason, override_traits)
         select $1, $2, $9, key, definition, rating, string_to_array(digests, ' '), position, is_listed, category, reason, string_to_array(traits, ' ')
         from unnest($3::text[], $4::text[], $5::text[], $6::text[], $7::integer[], $8::boolean[], $10::text[], $11::text[], $12::text[])
             as new (key, definition, rating, digests, position, is_listed, category, reason, traits)
         on conflict (server_id, kind, key) do update set (definition, rating, digests, position, is_listed)
             = (excluded.definition, excluded.rating, excluded.digests, excluded.position, excluded.is_listed),
             override_category = case when tools.digests @> excluded.digests then tools.override_category else excluded.override_category end,
             override_reason = case when tools.digests @> excluded.digests then tools.override_reason else excluded.override_reason end,
             override_traits = case when tools.digests @> excluded.digests then tools.override_traits else excluded.override_traits end",
        org.0,
        server.0,
        &Vec::from_iter(tools.iter().map(|tool| key(tool.definition.name()))),
        &Vec::from_iter(tools.iter().map(|tool| tool.definition.json().raw().to_owned())),
        &tools.iter().map(|tool| serde_json::to_string(&tool.rated)).collect::<Result<Vec<_>, _>>()?,
        &Vec::from_iter(tools.iter().map(|tool| tool.digests.join(" "))),
        &Vec::from_iter(tools.iter().map(|tool| tool.position)),
        &Vec::from_iter(tools.iter().map(|tool| tool.is_listed)),
        kind.as_str(),
        &Vec::from_iter(tools.iter().map(|tool| Some(tool.correction.as_ref()?.0.as_str()))) as _,
        &Vec::from_iter(tools.iter().map(|tool| Some(&*tool.correction.as_ref()?.1))) as _,
        &Vec::from_iter(tools.iter().map(traits)) as _,
    )
    .execute(db)
    .await?;
    Ok(())
}

pub(crate) async fn published_tools(
    db: &mut PgConnection,
    server: ServerId,
    on_change: &str,
    records_arguments: bool,
) -> Result<ServerTools> {
    let mut all = ServerTools {
        facts: HashMap::new(),
        pins: HashMap::new(),
        on_change: on_change.parse()?,
        awaits_first_list: false,
        records_arguments,
    };
    for &kind in Pinned::ALL {
        let stored = load_all_tools(db, server, kind).await?;
        if kind == Pinned::Tool {
            all.facts = facts(&stored);
        }
        let accepted =
            stored.iter().map(|tool| (tool.definition.name().to_owned(), tool.pin())).collect();
        all.pins.insert(kind, Pins { accepted, held: held_digests(db, server, kind).await? });
    }
    Ok(all)
}

/// After anything that gateways know of a server has changed.
pub(crate) async fn republish(change: &mut Change<'_>, id: ServerId) -> Result<()> {
    let tools = Vec::from_iter(load_tools(change.db(), id).await?.iter().map(StoredTool::tool));
    sqlx::query!(
        "update servers set version = version + 1, grade = case when pinned_at is not null then $2 end where id = $1",
        id.0,
        Grade::of(tools.iter().map(|tool| &tool.rating)).map(Grade::as_str),
    )
    .execute(change.db())
    .await?;
    change.publish(Subject::Server, &[id.0]).await
}

impl ControlPlane {
    /// For the whole server, or the `strict` rule for one of its tools alone.
    pub async fn recommended_policy(
        &self,
        actor: &Actor,
        id: ServerId,
        only: Option<&str>,
        preset: Preset,
    ) -> Result<Value> {
        let mut db = self.authorize(actor, Action::Read).await?;
        server_name(&mut db, id).await?;
        let tools = load_tools(&mut db, id).await?;
        drop(db);
        match only {
            Some(name) => {
                let tool = tools
                    .iter()
                    .find(|tool| tool.definition.name() == name)
                    .ok_or(Error::NotFound("tool"))?;
                Ok(policy_for_tool(&tool.tool()))
            }
            None => {
                self.compute(actor.org, move || {
                    preset.policy(&Vec::from_iter(tools.iter().map(StoredTool::tool)))
                })
                .await
            }
        }
    }

    pub async fn override_traits(
        &self,
        actor: &Actor,
        id: ServerId,
        request: TraitsOverride,
    ) -> Result<Saved<Server>> {
        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        let server = server_name(change.db(), id).await?;
        let tool = printable(&request.tool, 200);
        let traits = request.traits.map(|given| {
            Vec::from_iter(
                Trait::ALL.iter().filter(|name| given.contains(name)).map(Trait::to_string),
            )
        });
        let reason = input::note("reason", &request.reason)?.filter(|_| traits.is_some());
        let summary = match (&traits, reason) {
            (Some(traits), Some(reason)) if traits.is_empty() => {
                format!("Rated {tool} on {server} as having no traits: {reason}")
            }
            (Some(traits), Some(reason)) => {
                format!("Rated {tool} on {server} as {}: {reason}", traits.join(", "))
            }
            (Some(_), None) => {
                return Err(Error::invalid("reason", "Give a `reason` for changing the traits."));
            }
            (None, _) => format!("Restored the traits of {tool} on {server}"),
        };
        let updating = sqlx::query!(
            "update tools set override_traits = $3, override_traits_reason = $4 where server_id = $1 and kind = 'tool' and key = $2",
            id.0,
            key(&request.tool),
            traits.as_deref(),
            reason,
        );
        if updating.execute(change.db()).await?.rows_affected() == 0 {
            return Err(Error::NotFound("tool"));
        }
        republish(&mut change, id).await?;
        let value = self.load_server(change.db(), id).await?;
        change.commit(Deed::new("tool.traits_overridden", id.0, summary), value).await
    }

    pub async fn override_rating(
        &self,
        actor: &Actor,
        id: ServerId,
        request: Override,
    ) -> Result<Saved<Rerated<Server>>> {
        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        let server = server_name(change.db(), id).await?;
        let tool = printable(&request.tool, 200);
        let summary = match (request.category, input::note("reason", &request.reason)?) {
            (Some(category), Some(reason)) => {
                format!("Rated {tool} on {server} as {category}: {reason}")
            }
            (Some(_), None) => {
                return Err(Error::invalid("reason", "Give a `reason` for changing the rating."));
            }
            (None, _) => format!("Restored the rating of {tool} on {server}"),
        };
        let stored = load_all_tools(change.db(), id, Pinned::Tool).await?;
        let before = stored
            .iter()
            .find(|tool| tool.definition.name() == request.tool)
            .ok_or(Error::NotFound("tool"))?;
        sqlx::query!(
            "update tools set override_category = $3, override_reason = $4 where server_id = $1 and kind = 'tool' and key = $2",
            id.0,
            key(&request.tool),
            request.category.map(Category::as_str),
            request.category.and(request.reason.as_deref().map(str::trim)),
        )
        .execute(change.db())
        .await?;
        let categories = [before.category(), request.category.unwrap_or(before.rated.category)];
        let updated_policies = match request.update_policies {
            Some(false) => Vec::new(),
            _ => follow_rating(&mut change, actor, id, &request.tool, categories).await?,
        };
        republish(&mut change, id).await?;
        let value = self.load_server(change.db(), id).await?;
        change
            .commit(
                Deed::new("tool.rating_overridden", id.0, summary),
                Rerated { value, updated_policies },
            )
            .await
    }
}
