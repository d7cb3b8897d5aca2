//! Registering, editing, refreshing and deleting a server.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::Deserialize;
use sqlx::PgConnection;
use toolgate_core::ids::{self, ServerId};
use toolgate_core::tool::ToolDefinition;
use utoipa::ToSchema;

use super::endpoint::{Credential, Endpoint, parse_headers, parse_url, require_remote};
use super::passing::set_passing;
use super::pinning::Noticed;
use super::stored_url::{StoredUrl, masked_url, shown_url};
use super::tools::republish;
use super::view::{Server, server_name};
use crate::change::{Change, Deed};
use crate::connections::disconnect_unentitled;
use crate::publishing::Subject;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};
use toolgate_core::pin::OnChange;

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewServer {
    pub name: String,
    /// The server's Streamable HTTP endpoint. Required, unless it is local.
    pub url: Option<String>,
    /// It runs on members' machines, under `toolgate wrap`.
    #[serde(default)]
    pub local: bool,
    /// What a local server is run from, such as `npm:@playwright/mcp`. `toolgate protect` finds it by that.
    pub package: Option<String>,
    /// A local server's `tools/list`. Without it, the first list that `wrap` reports is accepted.
    #[schema(value_type = Option<Vec<Object>>)]
    pub tools: Option<Vec<ToolDefinition>>,
    /// Sent with every request to the server. Stored encrypted, and never shown again.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub headers: Option<BTreeMap<String, SecretString>>,
    #[serde(skip)]
    pub credential: Credential,
    /// Headers of the caller's that are passed on, such as a region. A policy doesn't see them.
    pub pass_headers: Option<Vec<String>>,
    /// A header that tells the server the person's address, on a team's URL.
    pub user_header: Option<String>,
    /// `hold_risky` unless given.
    pub on_change: Option<OnChange>,
    /// Also logs the values of arguments, for replay: encrypted, with evident secrets masked.
    pub record_arguments: Option<bool>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerEdit {
    pub name: Option<String>,
    /// Moving to another origin discards the stored headers and connections.
    pub url: Option<String>,
    /// Replaces all the stored headers.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub headers: Option<BTreeMap<String, SecretString>>,
    #[serde(skip)]
    pub credential: Option<Credential>,
    pub on_change: Option<OnChange>,
    pub record_arguments: Option<bool>,
    pub pass_headers: Option<Vec<String>>,
    /// Null sends none.
    #[serde(default, deserialize_with = "input::nullable")]
    #[schema(value_type = Option<String>)]
    pub user_header: Option<Option<String>>,
    /// False refuses a move that would discard headers or connections.
    pub confirm: Option<bool>,
}

/// Where a server is, as stored.
#[derive(PartialEq)]
struct Address {
    url: StoredUrl,
    sealed_headers: Option<Vec<u8>>,
    connection_mode: Option<String>,
}

async fn address(db: &mut PgConnection, id: ServerId) -> Result<Address> {
    let query = sqlx::query!(
        "select url, sealed_url, sealed_headers, connection_mode from servers where id = $1 and deleted_at is null and listing is null",
        id.0
    );
    let row = query.fetch_optional(db).await?.ok_or(Error::NotFound("server"))?;
    Ok(Address {
        url: StoredUrl { masked: row.url, sealed: row.sealed_url },
        sealed_headers: row.sealed_headers,
        connection_mode: row.connection_mode,
    })
}

/// Discovery takes a while, and its findings must not be stored for an address that has changed.
async fn confirm_address(db: &mut PgConnection, id: ServerId, surveyed: &Address) -> Result<()> {
    if address(db, id).await? == *surveyed {
        return Ok(());
    }
    Err(Error::Conflict(
        "Someone changed the server's URL or headers meanwhile. Try again.".to_owned(),
    ))
}

pub(crate) async fn forget_connections(change: &mut Change<'_>, id: ServerId) -> Result<()> {
    // What a person's own account listed would otherwise be shown to everyone.
    let forgetting = sqlx::query!(
        "with clients as (delete from upstream_clients where server_id = $1)
         update servers set connection_mode = null, oauth_options = null, resources = case when connection_mode is distinct from 'personal' then resources end
         where id = $1",
        id.0
    );
    forgetting.execute(change.db()).await?;
    let org = change.org().0;
    let ended = disconnect_unentitled(change.db(), org).await?;
    change.publish(Subject::Connection, &ended).await
}

/// Deletes a server's or a toolbox's row and its policies, and revokes its grants.
pub(crate) async fn retire(change: &mut Change<'_>, id: ServerId) -> Result<()> {
    let ending = sqlx::query!(
        r#"with revoked as (
               update grants set revoked_at = now(), version = version + 1
               where server_id = $1 and revoked_at is null returning id
           ), policy as (
               update policies set deleted_at = now() where server_id = $1 and deleted_at is null returning id
           ), server as (
               update servers set deleted_at = now(), version = version + 1, url = '', sealed_url = null, header_names = '{}', sealed_headers = null, resources = null
               where id = $1 returning id
           ), tool as (delete from tools where server_id = $1), change as (delete from tool_changes where server_id = $1)
           select array(table policy) as "policies!", array(table revoked) as "grants!""#,
        id.0,
    );
    let ended = ending.fetch_one(change.db()).await?;
    change.publish(Subject::Policy, &ended.policies).await?;
    change.publish(Subject::Grant, &ended.grants).await
}

impl ControlPlane {
    async fn check_server_quota(&self, db: &mut PgConnection) -> Result<()> {
        let count = sqlx::query_scalar!(
            r#"select count(*) as "count!" from servers where deleted_at is null and listing is null"#
        );
        match self.settings.limits.servers {
            limit if count.fetch_one(db).await? < limit => Ok(()),
            limit => Err(Error::Conflict(format!(
                "The organization has reached the limit of {limit} servers."
            ))),
        }
    }

    pub async fn register_server(&self, actor: &Actor, new: NewServer) -> Result<Saved<Server>> {
        actor.require(Action::ManageServers)?;
        let id = ids::generate::<ServerId>();
        let name = input::name("name", &new.name)?;
        let endpoint = match (new.local, &new.url) {
            (true, None) if new.headers.is_none() => Endpoint::local()?,
            (true, _) => {
                return Err(Error::invalid(
                    "local",
                    "A local server has no `url` and no `headers`.",
                ));
            }
            (false, None) => {
                return Err(Error::invalid(
                    "url",
                    "The request has a missing field `url`, which only a local server does without.",
                ));
            }
            (false, _) if new.tools.is_some() => {
                return Err(Error::invalid("tools", "Only a local server takes `tools`."));
            }
            (false, Some(url)) => Endpoint {
                url: parse_url(url)?,
                headers: new
                    .credential
                    .applied_to(&parse_headers(&new.headers.unwrap_or_default())?)?,
            },
        };
        self.check_server_quota(&mut *self.authorize(actor, Action::ManageServers).await?).await?;
        let survey = if new.local {
            self.reported(new.tools)?
        } else {
            Some(self.survey(actor.owner(), &endpoint).await?)
        };

        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        self.check_server_quota(change.db()).await?;
        let url = StoredUrl::seal(&self.settings.storage_keys, id, endpoint.url.as_str());
        sqlx::query!(
            "insert into servers (id, org_id, name, url, header_names, sealed_headers, on_change, record_arguments, auth, package, sealed_url)
             values ($1, $2, $3, $4, $5, $6, $7, $8, case when $9 then 'local' else 'unknown' end, $10, $11)",
            id.0,
            actor.org.0,
            name,
            url.masked,
            &endpoint.header_names(),
            endpoint.seal_headers(&self.settings.storage_keys, actor.org, id),
            new.on_change.unwrap_or(OnChange::HoldRisky).as_str(),
            new.record_arguments.unwrap_or(false),
            new.local,
            input::optional_name("package", &new.package)?.map(str::to_lowercase),
            url.sealed,
        )
        .execute(change.db())
        .await?;
        set_passing(change.db(), id, new.pass_headers.as_deref(), Some(new.user_header.as_deref()))
            .await?;
        if let Some(survey) = survey {
            self.store_survey(&mut change, id, survey).await?;
        }
        change.publish(Subject::Server, &[id.0]).await?;
        let server = self.load_server(change.db(), id).await?;
        change
            .commit(
                Deed::new("server.registered", id.0, format!("Registered the server {name}")),
                server,
            )
            .await
    }

    /// The server that registering this would only repeat: a local one of that name, or one at that
    /// URL whose credential is the same or isn't given.
    pub async fn same_server(&self, actor: &Actor, new: &NewServer) -> Result<Option<ServerId>> {
        actor.require(Action::ManageServers)?;
        let url = new.url.as_deref().map_or_else(|| Ok(Endpoint::local()?.url), parse_url)?;
        let candidates = sqlx::query!(
            "select id, url, sealed_url, sealed_headers from servers where deleted_at is null and rtrim(url, '/') in (rtrim($1, '/'), rtrim($4, '/')) and (not $2 or name = $3) order by id",
            masked_url(url.as_str()),
            new.local,
            new.name.trim(),
            url.as_str(),
        );
        let given = new.credential.applied_to(&Default::default())?;
        for row in
            candidates.fetch_all(&mut *self.authorize(actor, Action::ManageServers).await?).await?
        {
            let stored = Endpoint::open(
                &self.settings.storage_keys,
                actor.org,
                row.id.into(),
                &StoredUrl { masked: row.url, sealed: row.sealed_url },
                row.sealed_headers.as_deref(),
            )?;
            let is_there =
                stored.url.as_str().trim_end_matches('/') == url.as_str().trim_end_matches('/');
            if is_there && (given.is_empty() || given == stored.headers) {
                return Ok(Some(row.id.into()));
            }
        }
        Ok(None)
    }

    pub async fn edit_server(
        &self,
        actor: &Actor,
        id: ServerId,
        edit: ServerEdit,
    ) -> Result<Saved<Server>> {
        actor.require(Action::ManageServers)?;
        let stored = address(&mut *self.authorize(actor, Action::ManageServers).await?, id).await?;
        let name = input::optional_name("name", &edit.name)?;
        let moved = match self.edited_endpoint(actor, id, &stored, &edit)? {
            Some(endpoint) => {
                let loses_accounts = !stored.url.has_origin_of(&endpoint.url)
                    || self.outgrows_connections(id, &endpoint.url).await?;
                if loses_accounts && stored.connection_mode.is_some() && edit.confirm == Some(false)
                {
                    let why = "Connected accounts are used only at the address that they were connected for, so this disconnects them all.";
                    return Err(Error::Unconfirmed(why.to_owned()));
                }
                let survey = self.survey_connected(actor.owner(), id, &endpoint).await?;
                Some((survey, endpoint, loses_accounts))
            }
            None => None,
        };

        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        confirm_address(change.db(), id, &stored).await?;
        sqlx::query!("update servers set name = coalesce($2, name), on_change = coalesce($3, on_change), record_arguments = coalesce($4, record_arguments) where id = $1", id.0, name, edit.on_change.map(OnChange::as_str), edit.record_arguments)
            .execute(change.db())
            .await?;
        set_passing(
            change.db(),
            id,
            edit.pass_headers.as_deref(),
            edit.user_header.as_ref().map(Option::as_deref),
        )
        .await?;
        if let Some((survey, endpoint, loses_accounts)) = moved {
            if loses_accounts {
                forget_connections(&mut change, id).await?;
            }
            let url = StoredUrl::seal(&self.settings.storage_keys, id, endpoint.url.as_str());
            sqlx::query!(
                "update servers set url = $2, sealed_url = $3, has_plain_url = false, header_names = $4, sealed_headers = $5, auth = 'unknown', addressed_at = now() where id = $1",
                id.0,
                url.masked,
                url.sealed,
                &endpoint.header_names(),
                endpoint.seal_headers(&self.settings.storage_keys, actor.org, id),
            )
            .execute(change.db())
            .await?;
            self.store_survey(&mut change, id, survey).await?;
        }
        republish(&mut change, id).await?;
        let server = self.load_server(change.db(), id).await?;
        let parts = [
            ("name", name.is_some()),
            ("URL", edit.url.is_some()),
            ("headers", edit.headers.is_some() || edit.credential.is_some()),
            (
                "what it is told of callers",
                edit.pass_headers.is_some() || edit.user_header.is_some(),
            ),
            ("handling of changes", edit.on_change.is_some()),
            ("recording of arguments", edit.record_arguments.is_some()),
        ];
        let summary = format!("Edited the server {}{}", server.summary.name, Deed::parts(&parts));
        change.commit(Deed::new("server.edited", id.0, summary), server).await
    }

    fn edited_endpoint(
        &self,
        actor: &Actor,
        id: ServerId,
        stored: &Address,
        edit: &ServerEdit,
    ) -> Result<Option<Endpoint>> {
        if edit.url.is_none() && edit.headers.is_none() && edit.credential.is_none() {
            return Ok(None);
        }
        require_remote(&stored.url.masked)?;
        let before = stored.url.open_or_masked(&self.settings.storage_keys, id);
        // A program may send back what it has read.
        let given = edit.url.as_deref().filter(|url| *url != shown_url(&before));
        let url = parse_url(given.unwrap_or(&before))?;
        let moves_away = !stored.url.has_origin_of(&url);
        let kept = match &edit.headers {
            Some(headers) => parse_headers(headers)?,
            None if moves_away || stored.sealed_headers.is_none() => Default::default(),
            None => self.open_address(actor, id, stored)?.headers,
        };
        let headers = edit.credential.clone().unwrap_or_default().applied_to(&kept)?;
        let loses_headers =
            stored.sealed_headers.is_some() && headers.is_empty() && edit.headers.is_none();
        if moves_away && loses_headers && edit.confirm == Some(false) {
            let why = "A stored credential is never sent to another host or port, so this discards it. To keep it, cancel and type it in again.";
            return Err(Error::Unconfirmed(why.to_owned()));
        }
        Ok(Some(Endpoint { url, headers }))
    }

    fn open_address(&self, actor: &Actor, id: ServerId, stored: &Address) -> Result<Endpoint> {
        Endpoint::open(
            &self.settings.storage_keys,
            actor.org,
            id,
            &stored.url,
            stored.sealed_headers.as_deref(),
        )
    }

    /// Gives the change still open, for the caller to commit.
    pub(super) async fn discover_again<'a>(
        &'a self,
        actor: &'a Actor,
        id: ServerId,
    ) -> Result<(Change<'a>, Noticed)> {
        actor.require(Action::RefreshServers)?;
        let stored =
            address(&mut *self.authorize(actor, Action::RefreshServers).await?, id).await?;
        require_remote(&stored.url.masked)?;
        let survey = self
            .survey_connected(actor.owner(), id, &self.open_address(actor, id, &stored)?)
            .await?;

        let mut change = self.slow_change(actor, Action::RefreshServers).await?;
        confirm_address(change.db(), id, &stored).await?;
        let noticed = self.store_survey(&mut change, id, survey).await?;
        Ok((change, noticed))
    }

    pub async fn refresh_server(&self, actor: &Actor, id: ServerId) -> Result<Saved<Server>> {
        let (mut change, Noticed { held, noted }) = self.discover_again(actor, id).await?;
        let server = self.load_server_for(actor, change.db(), id).await?;
        let summary = format!(
            "Refreshed the tools of {}: {held} changes held, {noted} noted",
            server.summary.name
        );
        change.commit(Deed::new("server.refreshed", id.0, summary), server).await
    }

    /// Also revokes its grants, deletes its policies, takes it out of its toolboxes and forgets its credentials. Its calls stay in the log.
    pub async fn delete_server(&self, actor: &Actor, id: ServerId) -> Result<Saved<()>> {
        let mut change = self.change(actor, Action::ManageServers).await?;
        let name = server_name(change.db(), id).await?;
        retire(&mut change, id).await?;
        change.publish(Subject::Server, &[id.0]).await?;
        crate::toolboxes::leave_toolboxes(&mut change, id).await?;
        forget_connections(&mut change, id).await?;
        change
            .commit(Deed::new("server.deleted", id.0, format!("Deleted the server {name}")), ())
            .await
    }
}
