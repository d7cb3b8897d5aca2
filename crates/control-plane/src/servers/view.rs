//! Reading servers.

use serde::Serialize;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::ServerId;
use toolgate_risk::Grade;
use utoipa::ToSchema;
use uuid::Uuid;

use super::discovery::Health;
use super::endpoint::shown_url;
use super::tools::{Tool, load_tools};
use crate::{Actor, ControlPlane, Error, Page, PageRequest, Result};

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerSummary {
    pub id: ServerId,
    pub name: String,
    /// With the values in its query masked.
    pub url: String,
    /// Their values are never shown.
    pub header_names: Vec<String>,
    pub health: Health,
    /// `ok`, or the health followed by what went wrong.
    pub status: String,
    pub warnings: Vec<String>,
    /// Null until the tools are known.
    pub grade: Option<Grade>,
    pub tool_count: i64,
    pub protocol_version: Option<String>,
    pub checked_at: DateTime,
    pub created_at: DateTime,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Server {
    #[serde(flatten)]
    pub summary: ServerSummary,
    pub tools: Vec<Tool>,
}

/// Fails unless the organization has this server.
pub(crate) async fn server_name(db: &mut PgConnection, id: ServerId) -> Result<String> {
    let name =
        sqlx::query_scalar!("select name from servers where id = $1 and deleted_at is null", id.0);
    name.fetch_optional(db).await?.ok_or(Error::NotFound("server"))
}

async fn summaries(
    db: &mut PgConnection,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<ServerSummary>> {
    let rows = sqlx::query!(
        r#"select id, name, url, header_names, health, problem, warnings, grade, protocol_version, checked_at, created_at,
               (select count(*) from tools where server_id = servers.id) as "tool_count!"
           from servers where deleted_at is null and id between $1 and $2
           order by id desc limit $3"#,
        from,
        to,
        rows,
    )
    .fetch_all(db)
    .await?;
    rows.into_iter()
        .map(|row| {
            Ok(ServerSummary {
                id: row.id.into(),
                name: row.name,
                url: shown_url(&row.url),
                header_names: row.header_names,
                health: row.health.parse()?,
                status: row.problem.map_or_else(
                    || row.health.clone(),
                    |problem| format!("{}: {problem}", row.health),
                ),
                warnings: row.warnings,
                grade: row.grade.map(|grade| grade.parse()).transpose()?,
                tool_count: row.tool_count,
                protocol_version: row.protocol_version,
                checked_at: row.checked_at,
                created_at: row.created_at,
            })
        })
        .collect()
}

pub(super) async fn load_server(db: &mut PgConnection, id: ServerId) -> Result<Server> {
    let summary = summaries(db, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("server"))?;
    Ok(Server { summary, tools: load_tools(db, id).await?.into_iter().map(Tool::from).collect() })
}

impl ControlPlane {
    pub async fn server(&self, actor: &Actor, id: ServerId) -> Result<Server> {
        load_server(&mut *self.view(actor).await?, id).await
    }

    pub async fn list_servers(
        &self,
        actor: &Actor,
        page: &PageRequest,
    ) -> Result<Page<ServerSummary>> {
        let servers = summaries(&mut *self.view(actor).await?, page.ids()?, page.rows()?).await?;
        page.page(servers.into_iter().map(Ok), |server| server.id)
    }
}
