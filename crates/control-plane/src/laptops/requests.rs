//! Asking for a server that no team URL leads one to, and an admin's answer.

use std::collections::BTreeMap;

use crate::Role;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{self, ServerId, ServerRequestId, UserId};
use toolgate_core::masking::{has_unnamed_key, with_fingerprints, without_secrets};
use toolgate_core::text::byte_size;
use toolgate_core::tool::ToolDefinition;
use toolgate_risk::Preset;
use utoipa::ToSchema;
use uuid::Uuid;

use super::finding::WantedServer;
use super::opening::Opening;
use crate::change::Deed;
use crate::grants::Grant;
use crate::notices::Notice;

use crate::servers::{Health, NewServer, ServerEdit, parse_url};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, input};

const OPEN_FOR_A_PERSON: i64 = 30;
const TOOLS_BYTES: usize = 1 << 20;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewServerRequest {
    pub name: String,
    /// For a remote server. A key in its query is left out.
    pub url: Option<String>,
    /// For a local one, such as `npm:@playwright/mcp`.
    pub package: Option<String>,
    /// A local server's `tools/list`, which its first policy is made from.
    #[schema(value_type = Option<Vec<Object>>)]
    pub tools: Option<Vec<ToolDefinition>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ServerRequest {
    pub id: ServerRequestId,
    pub name: String,
    pub url: Option<String>,
    pub package: Option<String>,
    pub user_id: UserId,
    pub asked_by: String,
    pub created_at: DateTime,
    /// For an admin, the server if the organization has it already.
    pub server_id: Option<ServerId>,
    /// With `server_id`: the URL and the policy that accepting would give, in words.
    pub effect: Option<String>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestTerms {
    /// For a server that has no policy yet; `everyday` unless given.
    pub preset: Option<Preset>,
    /// The credential of a remote server that is new.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub headers: Option<BTreeMap<String, SecretString>>,
    /// Opens a new team URL to the person who asked, and not to everyone. That is always so for a server that was registered already.
    #[serde(default)]
    pub only_requester: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct AcceptedRequest {
    pub server_id: ServerId,
    /// As on the server.
    pub status: String,
    /// Null while the server's tools can't be listed. The request then stays open.
    pub grant: Option<Grant>,
}

impl ServerRequest {
    fn wanted(&self) -> WantedServer {
        WantedServer {
            name: self.name.clone(),
            url: self.url.clone(),
            package: self.package.clone(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.url == other.url
            && self.package == other.package
            && (self.url.is_some() || self.package.is_some() || self.name == other.name)
    }
}

/// Those with ids in `from..=to`, or only one person's.
async fn requests(
    db: &mut PgConnection,
    of: Option<UserId>,
    (from, to): (Uuid, Uuid),
    rows: i64,
) -> Result<Vec<ServerRequest>> {
    let listing = sqlx::query!(
        "select r.id, name, url, package, user_id, email, r.created_at from server_requests r join users u on u.id = user_id
         where r.id between $1 and $2 and coalesce(user_id = $4, true) order by r.id desc limit $3",
        from,
        to,
        rows,
        of.map(|id| id.0),
    );
    let all = listing.fetch_all(db).await?.into_iter().map(|row| ServerRequest {
        id: row.id.into(),
        name: row.name,
        url: row.url,
        package: row.package,
        user_id: row.user_id.into(),
        asked_by: row.email,
        created_at: row.created_at,
        server_id: None,
        effect: None,
    });
    Ok(all.collect())
}

async fn load_request(db: &mut PgConnection, id: ServerRequestId) -> Result<ServerRequest> {
    requests(db, None, (id.0, id.0), 1).await?.pop().ok_or(Error::NotFound("request"))
}

impl ControlPlane {
    /// Asking again gives the request that is open.
    pub async fn request_server(
        &self,
        actor: &Actor,
        new: NewServerRequest,
    ) -> Result<ServerRequest> {
        let mut change = self.change(actor, Action::ProtectMachine).await?;
        let url = new.url.as_deref().map(parse_url).transpose()?;
        let (is_admins, has_key) =
            (actor.can(Role::Admin), url.as_ref().is_some_and(has_unnamed_key));
        let shown = if has_key { with_fingerprints } else { without_secrets };
        let url = url.as_ref().map(shown).map(String::from);
        let request = ServerRequest {
            id: ids::generate(),
            name: input::name("name", &new.name)?.to_owned(),
            package: input::optional_name("package", &new.package)?
                .filter(|_| url.is_none())
                .map(str::to_lowercase),
            url,
            user_id: actor.user,
            asked_by: actor.email.clone(),
            created_at: toolgate_core::clock::now(),
            server_id: None,
            effect: None,
        };
        // An admin's `protect` registers the server first, and a fingerprint is enough to find it by.
        if has_key
            && (!is_admins
                || request
                    .wanted()
                    .matches(change.db(), &self.settings.storage_keys)
                    .await?
                    .is_empty())
        {
            let why = "`url` seems to hold a key, and a request is not encrypted. An admin has to add the server.";
            return Err(Error::invalid("url", why));
        }
        let tools = new
            .tools
            .filter(|_| request.url.is_none())
            .map(|tools| serde_json::to_string(&tools))
            .transpose()?;
        let mut open =
            requests(change.db(), Some(actor.user), (Uuid::nil(), Uuid::max()), OPEN_FOR_A_PERSON)
                .await?;
        if let Some(place) = open.iter().position(|earlier| earlier.is_same(&request)) {
            return Ok(open.swap_remove(place));
        } else if open.len() as i64 == OPEN_FOR_A_PERSON {
            return Err(Error::Conflict(format!(
                "You have reached the limit of {OPEN_FOR_A_PERSON} open requests."
            )));
        } else if tools.as_ref().is_some_and(|tools| tools.len() > TOOLS_BYTES) {
            return Err(Error::TooLarge(format!(
                "`tools` is over the limit of {}.",
                byte_size(TOOLS_BYTES)
            )));
        }
        sqlx::query!(
            "insert into server_requests (id, org_id, user_id, name, url, package, tools) values ($1, $2, $3, $4, $5, $6, $7)",
            request.id.0,
            actor.org.0,
            actor.user.0,
            request.name,
            request.url,
            request.package,
            tools,
        )
        .execute(change.db())
        .await?;
        if !is_admins {
            Notice::server_requested(&request).queue(change.db(), actor.org).await?;
        }
        let deed = Deed::new(
            "server.requested",
            request.id.0,
            format!("Asked for the server {}", request.name),
        );
        Ok(change.commit(deed, request).await?.value)
    }

    /// An admin sees everyone's, and anyone else their own.
    pub async fn list_server_requests(
        &self,
        actor: &Actor,
        page: &PageRequest,
    ) -> Result<Page<ServerRequest>> {
        let mut db = self.authorize(actor, Action::ReadClients).await?;
        let of = (!db.sees_all_rows).then_some(actor.user);
        let mut all = requests(&mut db, of, page.ids()?, page.rows()?).await?;
        for request in all.iter_mut().filter(|_| of.is_none()) {
            request.server_id = request
                .wanted()
                .matches(&mut db, &self.settings.storage_keys)
                .await?
                .first()
                .copied();
            if let Some(server) = request.server_id {
                let opening = Opening::find(&mut db, server, request.user_id).await?;
                request.effect = Some(opening.to_string());
            }
        }
        page.page(all.into_iter().map(Ok), |request| request.id)
    }

    /// Declines someone's, or withdraws one's own.
    pub async fn drop_server_request(&self, actor: &Actor, id: ServerRequestId) -> Result<()> {
        let mut change = self.change(actor, Action::ActForOneself).await?;
        let request = load_request(change.db(), id).await?;
        if request.user_id != actor.user {
            actor.require(Action::ManageServers)?;
        }
        sqlx::query!("delete from server_requests where id = $1", id.0)
            .execute(change.db())
            .await?;
        let summary =
            format!("Closed the request of {} for {}, with no URL", request.asked_by, request.name);
        change.commit(Deed::new("server.request_declined", id.0, summary), ()).await.map(drop)
    }

    /// Each step uses what is already there, so after a failure it can be done again.
    pub async fn accept_server_request(
        &self,
        actor: &Actor,
        id: ServerRequestId,
        mut terms: RequestTerms,
    ) -> Result<AcceptedRequest> {
        let mut db = self.authorize(actor, Action::ManageServers).await?;
        let request = load_request(&mut db, id).await?;
        let known =
            request.wanted().matches(&mut db, &self.settings.storage_keys).await?.first().copied();
        let tools = sqlx::query_scalar!("select tools from server_requests where id = $1", id.0)
            .fetch_one(&mut *db)
            .await?;
        drop(db);
        let server = match known {
            Some(id) => {
                let server = self.server(actor, id).await?.summary;
                match terms.headers.take().filter(|headers| !headers.is_empty()) {
                    None => server,
                    // An earlier try has left it unlisted.
                    headers if server.tool_count == 0 => {
                        let edit = ServerEdit { headers, ..ServerEdit::default() };
                        self.edit_server(actor, id, edit).await?.value.summary
                    }
                    Some(_) => {
                        let advice = "The server is in use already, so set its headers on the server itself.";
                        return Err(Error::invalid("headers", advice));
                    }
                }
            }
            None => {
                let new = NewServer {
                    name: request.name.clone(),
                    local: request.url.is_none(),
                    url: request.url.clone(),
                    package: request.package.clone(),
                    tools: tools.map(|tools| serde_json::from_str(&tools)).transpose()?,
                    headers: terms.headers.take(),
                    ..NewServer::default()
                };
                self.register_server(actor, new).await?.value.summary
            }
        };
        if server.health != Health::Ok && server.tool_count == 0 && !server.local {
            return Ok(AcceptedRequest {
                server_id: server.id,
                status: server.status,
                grant: None,
            });
        }
        // One that is already here may be kept from most people, by its own grants or a toolbox's.
        terms.only_requester |= known.is_some();
        let grant = self.open_to_requester(actor, &request, server.id, &terms).await?;

        let mut change = self.change(actor, Action::ManageServers).await?;
        sqlx::query!(
            "delete from server_requests r using grants g where g.id = $2 and (
                 r.id = $1 or (r.url is not distinct from $3 and r.package is not distinct from $4 and (coalesce($3, $4) is not null or r.name = $5)
                               and is_open_to(g.members, g.groups, r.user_id))
             )",
            id.0,
            grant.id.0,
            request.url,
            request.package,
            request.name,
        )
        .execute(change.db())
        .await?;
        let summary = format!("Accepted the request of {} for {}", request.asked_by, request.name);
        let accepted =
            AcceptedRequest { server_id: server.id, status: server.status, grant: Some(grant) };
        Ok(change
            .commit(Deed::new("server.request_accepted", id.0, summary), accepted)
            .await?
            .value)
    }
}
