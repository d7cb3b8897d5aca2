//! Creating, editing and deleting a toolbox.

use std::collections::HashSet;

use serde::Deserialize;
use toolgate_core::ids::{self, ToolboxId};
use toolgate_core::toolbox::Listing;
use utoipa::ToSchema;

use super::members::{NewMember, check_members, load_members};
use super::renaming::require_no_escape;
use super::view::{Toolbox, toolbox_name};
use crate::change::{Change, Deed};
use crate::policies::publish_use;
use crate::publishing::Subject;
use crate::quota::Quota;
use crate::{Action, Actor, ControlPlane, Error, Result, Saved, input};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToolbox {
    pub name: String,
    #[serde(default)]
    pub servers: Vec<NewMember>,
    /// `all` unless given.
    pub listing: Option<Listing>,
}

/// What is left out stays as it is.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolboxEdit {
    pub name: Option<String>,
    /// All its members, in the order that their tools are listed.
    pub servers: Option<Vec<NewMember>>,
    pub listing: Option<Listing>,
    /// The version that the edit started from. If it has changed since, the answer is 409.
    pub base_version: Option<i64>,
    /// It takes true to give a tool a name that a rule of the toolbox's policies no longer matches.
    #[serde(default)]
    pub confirm: bool,
}

impl ControlPlane {
    async fn set_members(
        &self,
        change: &mut Change<'_>,
        id: ToolboxId,
        given: Vec<NewMember>,
        may_lift_rules: bool,
    ) -> Result<()> {
        let limits = self.settings.limits;
        if given.len() > limits.toolbox_members {
            return Err(Error::invalid(
                "servers",
                format!(
                    "`servers` is over the limit of {} members in a toolbox.",
                    limits.toolbox_members
                ),
            ));
        }
        let before = load_members(change.db(), id).await?;
        let members = check_members(change.db(), given, &before).await?;
        if !may_lift_rules {
            require_no_escape(change, id, &before, &members).await?;
        }
        let [old, new] = [&before, &members]
            .map(|all| HashSet::<_>::from_iter(all.iter().map(|member| member.server.0)));
        let servers = Vec::from_iter(members.iter().map(|member| member.server.0));
        let counting = sqlx::query_scalar!(
            r#"select count(*) as "count!" from tools where server_id = any($1) and kind = 'tool' and is_listed"#,
            &servers
        );
        let tools = counting.fetch_one(change.db()).await? as usize;
        if tools > limits.toolbox_tools && !new.is_subset(&old) {
            return Err(Error::invalid(
                "servers",
                format!(
                    "These servers have {tools} tools, which is over the limit of {} tools in a toolbox.",
                    limits.toolbox_tools
                ),
            ));
        }
        let policies = Vec::from_iter(members.iter().map(|member| member.policy.0));
        // A revocation can't see these members yet, and would take their policies for unused.
        sqlx::query!("select from policies where id = any($1) for no key update", &policies)
            .execute(change.db())
            .await?;
        sqlx::query!("delete from toolbox_members where toolbox_id = $1", id.0)
            .execute(change.db())
            .await?;
        sqlx::query!(
            "insert into toolbox_members (org_id, toolbox_id, server_id, policy_id, prefix, choices, position)
             select $1, $2, * from unnest($3::uuid[], $4::uuid[], $5::text[], $6::text[]) with ordinality",
            change.org().0,
            id.0,
            &servers,
            &policies,
            &Vec::from_iter(members.iter().map(|member| member.naming.prefix.clone())),
            &members.iter().map(|member| serde_json::to_string(&member.naming.choices)).collect::<Result<Vec<_>, _>>()?,
        )
        .execute(change.db())
        .await?;
        // Gateways have a server's definitions only while it is in a toolbox.
        let moved = Vec::from_iter(old.symmetric_difference(&new).copied());
        sqlx::query!("update servers set version = version + 1 where id = any($1)", &moved)
            .execute(change.db())
            .await?;
        change.publish(Subject::Server, &moved).await?;
        publish_use(change).await
    }

    pub async fn create_toolbox(&self, actor: &Actor, new: NewToolbox) -> Result<Saved<Toolbox>> {
        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        let (id, name) = (ids::generate::<ToolboxId>(), input::name("name", &new.name)?);
        sqlx::query!(
            "insert into servers (id, org_id, name, url, header_names, listing) values ($1, $2, $3, '', '{}', $4)",
            id.0,
            actor.org.0,
            name,
            new.listing.unwrap_or(Listing::All).as_str(),
        )
        .execute(change.db())
        .await?;
        Quota::Toolboxes.check(change.db()).await?;
        self.set_members(&mut change, id, new.servers, false).await?;
        change.publish(Subject::Toolbox, &[id.0]).await?;
        let toolbox = self.load_toolbox(change.db(), actor, id).await?;
        change
            .commit(
                Deed::new("toolbox.created", id.0, format!("Created the toolbox {name}")),
                toolbox,
            )
            .await
    }

    pub async fn edit_toolbox(
        &self,
        actor: &Actor,
        id: ToolboxId,
        edit: ToolboxEdit,
    ) -> Result<Saved<Toolbox>> {
        let mut change = self.slow_change(actor, Action::ManageServers).await?;
        toolbox_name(change.db(), id).await?;
        let parts = [
            ("name", edit.name.is_some()),
            ("servers", edit.servers.is_some()),
            ("listing", edit.listing.is_some()),
        ];
        let editing = sqlx::query!(
            "update servers set name = coalesce($2, name), listing = coalesce($3, listing), version = version + 1 where id = $1 and coalesce(version = $4, true)",
            id.0,
            input::optional_name("name", &edit.name)?,
            edit.listing.map(Listing::as_str),
            edit.base_version,
        );
        if editing.execute(change.db()).await?.rows_affected() == 0 {
            return Err(Error::Conflict("Someone has changed the toolbox meanwhile, so nothing was saved. Look at it again.".to_owned()));
        }
        if let Some(servers) = edit.servers {
            self.set_members(&mut change, id, servers, edit.confirm).await?;
        }
        change.publish(Subject::Toolbox, &[id.0]).await?;
        let toolbox = self.load_toolbox(change.db(), actor, id).await?;
        let summary = format!("Edited the toolbox {}{}", toolbox.summary.name, Deed::parts(&parts));
        change.commit(Deed::new("toolbox.edited", id.0, summary), toolbox).await
    }

    /// Also revokes its grants and deletes its own policies. Its servers stay, and so do its calls in the log.
    pub async fn delete_toolbox(&self, actor: &Actor, id: ToolboxId) -> Result<Saved<()>> {
        let mut change = self.change(actor, Action::ManageServers).await?;
        let name = toolbox_name(change.db(), id).await?;
        crate::servers::retire(&mut change, id.into()).await?;
        self.set_members(&mut change, id, Vec::new(), false).await?;
        change.publish(Subject::Toolbox, &[id.0]).await?;
        change
            .commit(Deed::new("toolbox.deleted", id.0, format!("Deleted the toolbox {name}")), ())
            .await
    }
}
