//! Seeing connections, and ending one.

use serde::Serialize;
use toolgate_core::clock::DateTime;
use toolgate_core::ids::{ConnectionId, ServerId, UserId};
use utoipa::ToSchema;

use crate::change::Deed;
use crate::publishing::Subject;
use crate::servers::{forget_connections, republish, server_name};
use crate::{Action, Actor, ControlPlane, Error, Page, PageRequest, Result, Saved, Target};

#[derive(Debug, Serialize, ToSchema)]
pub struct Connection {
    pub id: ConnectionId,
    /// Null for the one that the organization shares.
    pub user_id: Option<UserId>,
    pub connected_by: String,
    pub connected_at: DateTime,
    pub issuer: String,
    pub scopes: Vec<String>,
    /// False while no call can use it.
    pub is_working: bool,
    /// Why it should be connected again.
    pub problem: Option<String>,
    /// What may become a problem.
    pub warnings: Vec<String>,
}

/// A server that takes each person's own account.
#[derive(Debug, Serialize, ToSchema)]
pub struct OwnAccount {
    pub server_id: ServerId,
    pub server_name: String,
    /// Null unless you have one there that works.
    pub connection_id: Option<ConnectionId>,
    /// One that should be connected again.
    pub failing_connection_id: Option<ConnectionId>,
}

impl ControlPlane {
    /// At one server or in one toolbox, with its name, or else wherever the person has one or their team URLs lead.
    pub async fn own_accounts(
        &self,
        actor: &Actor,
        within: Option<Target>,
    ) -> Result<(String, Vec<OwnAccount>)> {
        let mut db = self.authorize(actor, Action::ReadOwn).await?;
        let listing = sqlx::query!(
            r#"select s.id, s.name, connection_mode is not distinct from 'personal' as "is_personal!",
                      (select id from connections where server_id = s.id and user_id = $1 and sealed_tokens is not null and problem is null) as connection_id,
                      (select id from connections where server_id = s.id and user_id = $1 and problem is not null) as failing_connection_id
               from servers s where deleted_at is null and id in (
                   select server_id from servers_open_to($1) where $2::uuid is null or $2 in (server_id, toolbox_id)
                   union all select server_id from toolbox_members where $3 and toolbox_id = $2 union all select $2 where $3
                   union all select server_id from connections where $2 is null and user_id = $1 and sealed_tokens is not null
               ) order by s.name, s.id"#,
            actor.user.0,
            within.map(Target::id),
            db.sees_all_rows,
        );
        let reached = listing.fetch_all(&mut *db).await?;
        let name = match within {
            Some(_) if reached.is_empty() => return Err(Error::NotFound("server or toolbox")),
            Some(target) => target.name(&mut db).await?,
            None => String::new(),
        };
        let accounts = reached.into_iter().filter(|row| row.is_personal).map(|row| OwnAccount {
            server_id: row.id.into(),
            server_name: row.name,
            connection_id: row.connection_id.map(ConnectionId),
            failing_connection_id: row.failing_connection_id.map(ConnectionId),
        });
        Ok((name, accounts.collect()))
    }

    /// A viewer sees the shared one and their own, and an admin all.
    pub async fn list_connections(
        &self,
        actor: &Actor,
        server: ServerId,
        page: &PageRequest,
    ) -> Result<Page<Connection>> {
        actor.require(Action::Read)?;
        let mut db = self.authorize(actor, Action::ReadClients).await?;
        server_name(&mut db, server).await?;
        let rows = sqlx::query!(
            r#"select id, user_id, connected_by, connected_at, issuer, scopes, problem, notes, sealed_tokens is not null and not is_suspended as "is_working!" from connections
               where server_id = $1 and id < $2 and (sealed_tokens is not null or problem is not null) and ($4 or coalesce(user_id = $5, true))
               order by id desc limit $3"#,
            server.0,
            page.before()?,
            page.rows()?,
            db.sees_all_rows,
            actor.user.0,
        );
        let connections = rows.fetch_all(&mut *db).await?.into_iter().map(|row| {
            Ok(Connection {
                id: row.id.into(),
                user_id: row.user_id.map(UserId),
                connected_by: row.connected_by,
                connected_at: row.connected_at,
                issuer: row.issuer,
                scopes: row.scopes,
                is_working: row.is_working,
                problem: row.problem,
                warnings: row.notes,
            })
        });
        page.page(connections, |connection| connection.id)
    }

    /// Its issuer is asked to revoke its tokens. Without its shared connection, a server goes back to its headers alone.
    pub async fn disconnect(&self, actor: &Actor, id: ConnectionId) -> Result<Saved<ServerId>> {
        let mut change = self.change(actor, Action::ActForOneself).await?;
        let forgetting = sqlx::query!(
            "update connections set sealed_tokens = null, problem = null, scopes = '{}', version = version + 1 where id = $1 returning server_id, user_id",
            id.0
        );
        let row =
            forgetting.fetch_optional(change.db()).await?.ok_or(Error::NotFound("connection"))?;
        let server = ServerId(row.server_id);
        if row.user_id != Some(actor.user.0) {
            actor.require(Action::ManageServers)?;
        }
        if row.user_id.is_none() {
            sqlx::query!(
                "with server as (update servers set connection_mode = null, oauth_options = null where id = $1 and connection_mode = 'shared' returning id)
                 delete from upstream_clients where server_id in (table server)",
                server.0
            )
            .execute(change.db())
            .await?;
            republish(&mut change, server).await?;
        }
        change.publish(Subject::Connection, &[id.0]).await?;
        let summary =
            format!("Disconnected an account at {}", server_name(change.db(), server).await?);
        change.commit(Deed::new("server.disconnected", server.0, summary), server).await
    }

    /// The server goes back to its headers alone, whichever mode it had.
    pub async fn disconnect_all(&self, actor: &Actor, server: ServerId) -> Result<Saved<()>> {
        let mut change = self.change(actor, Action::ManageServers).await?;
        let name = server_name(change.db(), server).await?;
        forget_connections(&mut change, server).await?;
        republish(&mut change, server).await?;
        let summary = format!("Disconnected every account at {name}");
        change.commit(Deed::new("server.disconnected", server.0, summary), ()).await
    }
}
