//! A server's tools, with their ratings.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::ids::{OrgId, ServerId};
use toolgate_core::token::fingerprint;
use toolgate_core::tool::{ToolDefinition, ToolFacts};
use toolgate_risk::{Rating, recommended_policy};
use utoipa::ToSchema;

use super::server_name;
use crate::{Actor, ControlPlane, Error, Result};

#[derive(Debug)]
pub(crate) struct StoredTool {
    pub definition: ToolDefinition,
    pub rating: Rating,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Tool {
    pub name: String,
    pub description: String,
    #[serde(flatten)]
    pub rating: Rating,
    pub input_schema: Value,
}

impl From<StoredTool> for Tool {
    fn from(StoredTool { definition, rating }: StoredTool) -> Self {
        Self {
            name: definition.name().to_owned(),
            description: definition.description().to_owned(),
            input_schema: definition.input_schema().clone(),
            rating,
        }
    }
}

/// In the server's own order.
pub(crate) async fn load_tools(db: &mut PgConnection, server: ServerId) -> Result<Vec<StoredTool>> {
    let rows = sqlx::query!(
        "select definition, rating from tools where server_id = $1 order by position",
        server.0
    )
    .fetch_all(db)
    .await?;
    rows.into_iter()
        .map(|row| {
            Ok(StoredTool {
                definition: serde_json::from_str(&row.definition)?,
                rating: serde_json::from_str(&row.rating)?,
            })
        })
        .collect()
}

pub(crate) fn facts(tools: &[StoredTool]) -> HashMap<String, ToolFacts> {
    let facts = |tool: &StoredTool| {
        (tool.definition.name().to_owned(), ToolFacts::new(&tool.definition, tool.rating.category))
    };
    tools.iter().map(facts).collect()
}

pub(super) async fn replace_tools(
    db: &mut PgConnection,
    org: OrgId,
    server: ServerId,
    tools: &[ToolDefinition],
    ratings: &[Rating],
) -> Result<()> {
    sqlx::query!("delete from tools where server_id = $1", server.0).execute(&mut *db).await?;
    sqlx::query!(
        "insert into tools (org_id, server_id, key, definition, rating, position)
         select $1, $2, * from unnest($3::text[], $4::text[], $5::text[]) with ordinality",
        org.0,
        server.0,
        &Vec::from_iter(tools.iter().map(|tool| fingerprint(tool.name().as_bytes()))),
        &Vec::from_iter(tools.iter().map(|tool| tool.as_json().to_string())),
        &ratings.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?,
    )
    .execute(db)
    .await?;
    Ok(())
}

impl ControlPlane {
    /// For the whole server, or for one of its tools alone.
    pub async fn recommended_policy(
        &self,
        actor: &Actor,
        id: ServerId,
        only: Option<&str>,
    ) -> Result<Value> {
        let mut db = self.view(actor).await?;
        server_name(&mut db, id).await?;
        let mut tools = load_tools(&mut db, id).await?;
        tools.retain(|tool| only.is_none_or(|name| name == tool.definition.name()));
        if only.is_some() && tools.is_empty() {
            return Err(Error::NotFound("tool"));
        }
        Ok(recommended_policy(tools.iter().map(|tool| (tool.definition.name(), &tool.rating))))
    }
}
