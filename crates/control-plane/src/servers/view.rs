//! Reading servers.

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::ServerId;
use toolgate_core::pin::OnChange;
use toolgate_risk::{Grade, Summary};
use utoipa::ToSchema;
use uuid::Uuid;

use super::changes::held_digests;
use super::discovery::Health;
use super::endpoint::shown_url;
use super::tools::{ServerTool, load_tools};
use crate::catalog::{Observed, Profile, listing_of};
use crate::connections::ConnectionMode;
use crate::{Actor, ControlPlane, Error, Page, PageRequest, Result};

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerSummary {
    pub id: ServerId,
    pub name: String,
    /// With the values in its query masked.
    pub url: String,
    /// It runs on members' machines, under `toolgate wrap`.
    pub local: bool,
    /// Their values are never shown.
    pub header_names: Vec<String>,
    /// Null unless it is reached with OAuth.
    pub connection_mode: Option<ConnectionMode>,
    /// How many of its connections should be made again.
    pub failing_connections: i64,
    pub health: Health,
    /// `ok`, or the health followed by what went wrong.
    pub status: String,
    pub warnings: Vec<String>,
    /// Null until the tools are known.
    pub grade: Option<Grade>,
    pub tool_count: i64,
    pub on_change: OnChange,
    /// Whether the log keeps the values of arguments.
    pub record_arguments: bool,
    /// Changes to its tools that wait for review.
    pub held_changes: i64,
    pub checked_at: DateTime,
    pub created_at: DateTime,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Server {
    #[serde(flatten)]
    pub summary: ServerSummary,
    #[serde(flatten)]
    pub profile: Profile,
    pub tools: Vec<ServerTool>,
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
        r#"select id, name, url, header_names, health, problem, warnings, grade, on_change, record_arguments, checked_at, created_at, connection_mode,
               (select count(*) from connections where server_id = servers.id and problem is not null) as "failing_connections!",
               (select count(*) from tools where server_id = servers.id and is_listed) as "tool_count!",
               (select count(*) from tool_changes where server_id = servers.id and state = 'held') as "held_changes!"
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
                local: row.url == toolgate_ledger::ServerEntry::LOCAL_URL,
                header_names: row.header_names,
                connection_mode: row.connection_mode.map(|mode| mode.parse()).transpose()?,
                failing_connections: row.failing_connections,
                health: row.health.parse()?,
                status: row.problem.map_or_else(
                    || row.health.clone(),
                    |problem| format!("{}: {problem}", row.health),
                ),
                warnings: row.warnings,
                grade: row.grade.map(|grade| grade.parse()).transpose()?,
                tool_count: row.tool_count,
                on_change: row.on_change.parse()?,
                record_arguments: row.record_arguments,
                held_changes: row.held_changes,
                checked_at: row.checked_at,
                created_at: row.created_at,
            })
        })
        .collect()
}

pub(crate) async fn load_server(db: &mut PgConnection, id: ServerId) -> Result<Server> {
    let summary = summaries(db, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("server"))?;
    let held = held_digests(db, id).await?;
    let tools = load_tools(db, id).await?.into_iter().map(|stored| ServerTool {
        tool: stored.tool(),
        held: held.contains_key(stored.definition.name()),
        override_reason: stored.correction.map(|(_, reason)| reason),
    });
    let tools: Vec<_> = tools.collect();
    let row = sqlx::query!(
        "select url, auth, protocol_versions, self_description from servers where id = $1",
        id.0
    )
    .fetch_one(&mut *db)
    .await?;
    let (url, listing) = (row.url.parse().ok(), listing_of(db, &row.url).await?);
    let own: Value = serde_json::from_str(row.self_description.as_deref().unwrap_or("{}"))?;
    let observed = Observed {
        url: url.as_ref().filter(|_| !summary.local),
        has_answered: matches!(summary.health, Health::Ok | Health::Unauthorized),
        registry_name: listing.as_ref().and_then(|listing| listing.registry_name.as_deref()),
        repository: listing.as_ref().and_then(|listing| listing.repository.as_deref()),
        server_info: own.get("serverInfo"),
        capabilities: own.get("capabilities"),
        protocol_versions: &row.protocol_versions,
    };
    Ok(Server {
        profile: observed
            .profile(row.auth.parse()?, Summary::of(tools.iter().map(|tool| &tool.tool))),
        summary,
        tools,
    })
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
