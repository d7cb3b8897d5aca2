//! Reading servers.

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::ServerId;
use toolgate_core::pin::{OnChange, Pinned};
use toolgate_core::seal::Keyring;
use toolgate_risk::{Grade, Summary};
use utoipa::ToSchema;
use uuid::Uuid;

use super::changes::held_digests;
use super::discovery::Health;
use super::stored_url::{StoredUrl, shown_url, without_path_keys};
use super::tools::{ServerTool, load_tools};
use crate::Role;
use crate::catalog::{Observed, Profile, listing_of};
use crate::connections::ConnectionMode;
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result};

/// How many calls in a row must fail before the server counts as failing.
const UNSERVED_CALLS: usize = 3;
const FAILED_CALLS: usize = 10;

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerSummary {
    pub id: ServerId,
    pub name: String,
    /// With the values in its query masked.
    pub url: String,
    /// It runs on members' machines, under `toolgate wrap`.
    pub local: bool,
    /// What a local server is run from.
    pub package: Option<String>,
    /// Their values are never shown.
    pub header_names: Vec<String>,
    /// The caller's headers that reach it.
    pub pass_headers: Vec<String>,
    /// The header that tells it the person's address.
    pub user_header: Option<String>,
    /// Null unless it is reached with OAuth.
    pub connection_mode: Option<ConnectionMode>,
    /// How many of its connections should be made again.
    pub failing_connections: i64,
    pub health: Health,
    /// `ok`, or the health followed by what went wrong.
    pub status: String,
    pub warnings: Vec<String>,
    /// Null while it has no known tools.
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
    let name = sqlx::query_scalar!(
        "select name from servers where id = $1 and deleted_at is null and listing is null",
        id.0
    );
    name.fetch_optional(db).await?.ok_or(Error::NotFound("server"))
}

/// Many servers list their tools for anyone, so a good check says little of their calls. Each
/// ending is an outcome and an HTTP status, newest first.
fn failing_calls(endings: &[String]) -> Option<(Health, Option<String>)> {
    let streak = |is_failure: fn(&str) -> bool| {
        endings.iter().take_while(|ending| is_failure(ending)).count()
    };
    // A tool may fail for its arguments alone, so it takes more of those.
    let unserved = streak(|ending| {
        ending.starts_with("rejected")
            || ending.starts_with("not_sent")
            || (ending.starts_with("error")
                && !ending.ends_with(" 200")
                && !ending.ends_with(" 400"))
    });
    let failed = streak(|ending| {
        ["rejected", "not_sent", "error", "tool_error"]
            .iter()
            .any(|outcome| ending.starts_with(outcome))
    });
    let (health, cause) = match endings.first()?.split_once(' ')? {
        _ if unserved < UNSERVED_CALLS && failed < FAILED_CALLS => return None,
        (_, status @ ("401" | "403" | "407")) => (
            Health::Unauthorized,
            format!("was refused with HTTP {status}, so check its credential"),
        ),
        ("not_sent", _) => (Health::Unreachable, "could not reach it".to_owned()),
        (_, "0" | "200") => (Health::Error, "got an error".to_owned()),
        (_, status) => (Health::Error, format!("got HTTP {status}")),
    };
    Some((health, Some(format!("its last {failed} tool calls all failed; the latest {cause}"))))
}

async fn summaries(
    db: &mut PgConnection,
    keys: &Keyring,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<ServerSummary>> {
    // A limit with `per` can give a server any number of shapes, so past 500 those of the newest calls are added to a sample.
    let rows = sqlx::query!(
        r#"select id, name, url, sealed_url, package, header_names, pass_headers, user_header, health, problem, warnings, grade, on_change, record_arguments, checked_at, created_at, connection_mode,
               (select count(*) from connections where server_id = servers.id and problem is not null) as "failing_connections!",
               (select count(*) from tools where server_id = servers.id and kind = 'tool' and is_listed) as "tool_count!",
               array(
                   select coalesce(c.outcome, o.outcome) || ' ' || coalesce(c.status, o.status, 0)
                   from (
                       select array(
                           select shape_id from call_shapes where server_id = servers.id and tool is not null and (decision = 'allow' or is_shadow)
                               and day >= (now() at time zone 'UTC')::date - 1 order by day desc limit 500
                       ) as sample offset 0
                   ) sampled
                   cross join lateral (
                       select case when cardinality(sample) < 500 then sample else array(
                           select unnest(sample) union
                           select shape_id from (select shape_id from calls where org_id = servers.org_id and at > now() - interval '1 day' order by at desc limit 2000) newest, lateral (
                               select from call_shapes where org_id = servers.org_id and shape_id = newest.shape_id
                                   and server_id = servers.id and tool is not null and (decision = 'allow' or is_shadow) limit 1
                           ) own
                       ) end as shapes offset 0
                   ) forwarded
                   cross join latest_calls(shapes, greatest(now() - interval '1 day', addressed_at), now() + interval '1 hour', 0, false, 30) c
                   left join lateral (select * from outcomes where c.outcome is null and id = c.id and at >= c.at and at > now() - interval '1 day' limit 1) o on true
                   where coalesce(c.outcome, o.outcome) not in ('cancelled', 'unknown') order by c.at desc, c.seq desc limit 10
               ) as "last_endings!",
               (select count(*) from tool_changes where server_id = servers.id and state = 'held') as "held_changes!"
           from servers where deleted_at is null and listing is null and id between $1 and $2
           order by id desc limit $3"#,
        from,
        to,
        rows,
    )
    .fetch_all(db)
    .await?;
    rows.into_iter()
        .map(|row| {
            let checked = (row.health.parse()?, row.problem);
            let (health, problem) = failing_calls(&row.last_endings)
                .filter(|_| checked.0 == Health::Ok)
                .unwrap_or(checked);
            let url = StoredUrl { masked: row.url, sealed: row.sealed_url };
            Ok(ServerSummary {
                id: row.id.into(),
                name: row.name,
                url: shown_url(&url.open_or_masked(keys, row.id.into())),
                local: url.masked == toolgate_ledger::ServerEntry::LOCAL_URL,
                package: row.package,
                header_names: row.header_names,
                pass_headers: row.pass_headers,
                user_header: row.user_header,
                connection_mode: row.connection_mode.map(|mode| mode.parse()).transpose()?,
                failing_connections: row.failing_connections,
                health,
                status: problem
                    .map_or_else(|| health.to_string(), |problem| format!("{health}: {problem}")),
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

impl ControlPlane {
    pub(crate) async fn load_server(&self, db: &mut PgConnection, id: ServerId) -> Result<Server> {
        let keys = &self.settings.storage_keys;
        let summary =
            summaries(db, keys, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("server"))?;
        let held = held_digests(db, id, Pinned::Tool).await?;
        let tools = load_tools(db, id).await?.into_iter().map(|stored| ServerTool {
            tool: stored.tool(),
            held: held.contains_key(stored.definition.name()),
            override_reason: stored.correction.map(|(_, reason)| reason),
            traits_override_reason: stored.corrected_traits.map(|(_, reason)| reason),
        });
        let tools: Vec<_> = tools.collect();
        let row = sqlx::query!(
        "select url, sealed_url, auth, protocol_versions, self_description from servers where id = $1",
        id.0
    )
    .fetch_one(&mut *db)
    .await?;
        let whole = StoredUrl { masked: row.url, sealed: row.sealed_url }.open_or_masked(keys, id);
        let (url, listing) = (whole.parse().ok(), listing_of(db, &whole).await?);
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

    pub(super) async fn load_server_for(
        &self,
        actor: &Actor,
        db: &mut PgConnection,
        id: ServerId,
    ) -> Result<Server> {
        let server = self.load_server(db, id).await?;
        Ok(Server { summary: server.summary.for_actor(actor), ..server })
    }

    pub async fn server(&self, actor: &Actor, id: ServerId) -> Result<Server> {
        self.load_server_for(actor, &mut *self.authorize(actor, Action::Read).await?, id).await
    }

    pub async fn list_servers(
        &self,
        actor: &Actor,
        page: &PageRequest,
    ) -> Result<Page<ServerSummary>> {
        let mut db = self.authorize(actor, Action::Read).await?;
        let servers =
            summaries(&mut db, &self.settings.storage_keys, page.ids()?, page.rows()?).await?;
        page.page(servers.into_iter().map(|server| Ok(server.for_actor(actor))), |server| server.id)
    }
}

impl ServerSummary {
    /// With a key from its URL, anyone could go around the gateway.
    fn for_actor(self, actor: &Actor) -> Self {
        if actor.can(Role::Admin) {
            self
        } else {
            Self { url: without_path_keys(&self.url), ..self }
        }
    }
    /// Where a new credential goes unless someone says otherwise.
    pub fn credential_header(&self) -> &str {
        match self.header_names.first() {
            Some(only)
                if !self
                    .header_names
                    .iter()
                    .any(|name| name.eq_ignore_ascii_case("authorization")) =>
            {
                only
            }
            _ => "Authorization",
        }
    }
}
