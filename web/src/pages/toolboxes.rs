//! Toolboxes: choosing their servers, naming their tools, and connecting one's own accounts.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use toolgate_control_plane::grants::{Grant, GrantFilter};
use toolgate_control_plane::policies::{PolicyFilter, PolicySummary};
use toolgate_control_plane::servers::ServerSummary;
use toolgate_control_plane::toolboxes::{
    self, ListedTool, NewMember, NewToolbox, Toolbox, ToolboxEdit, ToolboxSummary,
};
use toolgate_control_plane::{Action, Error, Page, PageRequest};
use toolgate_core::ids::{ServerId, ToolboxId};
use toolgate_core::toolbox::{Listing, ToolChoice};

use super::Paging;
use super::policies::Editor;
use crate::failure::Reply;
use crate::input::{Form, Id, Params, Query};
use crate::show::{Text, code};
use crate::visitor::Member;

const TOOLS_SHOWN: usize = 200;

/// A server that could be in a toolbox, with the policies that it could be under.
pub struct Candidate {
    pub server: ServerSummary,
    pub policies: Vec<PolicySummary>,
    /// As it is there now.
    pub prefix: String,
    pub policy_id: String,
}

#[derive(Deserialize)]
pub struct Terms {
    name: String,
    listing: Option<Listing>,
}

#[derive(Deserialize)]
pub struct Base {
    base_version: Option<i64>,
    #[serde(default)]
    confirm: bool,
}

#[derive(Deserialize)]
pub struct Find {
    #[serde(default)]
    find: String,
}

#[derive(Deserialize)]
pub struct Presentation {
    name: Option<String>,
    description: Option<String>,
    #[serde(default)]
    listed: bool,
    #[serde(default)]
    confirm: bool,
}

#[derive(Deserialize)]
pub struct Account {
    server_id: ServerId,
}

/// Its members first, in their order.
async fn candidates(
    Member { plane, actor, .. }: &Member,
    members: &[toolboxes::Member],
) -> Result<Vec<Candidate>, Error> {
    let mut policies =
        plane.list_policies(actor, &PolicyFilter::default(), &PageRequest::largest()).await?.items;
    let mut servers = plane.list_servers(actor, &PageRequest::largest()).await?.items;
    let place = |id| members.iter().position(|member| member.server_id == id);
    servers.retain(|server| !server.local);
    servers
        .sort_by_key(|server| (place(server.id).unwrap_or(usize::MAX), server.name.to_lowercase()));
    let candidate = |server: ServerSummary| {
        let member = place(server.id).map(|place| &members[place]);
        Candidate {
            policies: policies
                .extract_if(.., |policy| policy.server_id == Some(server.id))
                .collect(),
            prefix: member.map(|member| member.prefix.clone()).unwrap_or_default(),
            policy_id: member.map(|member| member.policy_id.to_string()).unwrap_or_default(),
            server,
        }
    };
    Ok(servers.into_iter().map(candidate).collect())
}

/// A server's fields are named `policy:<place>:<id>` and `prefix:<id>`. One with no policy is left out.
fn chosen(fields: &BTreeMap<String, String>) -> Vec<NewMember> {
    let member = |(name, policy): (&String, &String)| {
        let (place, server) = name.strip_prefix("policy:")?.split_once(':')?;
        let prefix = fields.get(&format!("prefix:{server}")).map(|prefix| prefix.trim().to_owned());
        Some((
            place.parse::<usize>().ok()?,
            NewMember {
                server_id: server.parse().ok()?,
                policy_id: policy.parse().ok()?,
                prefix,
                tools: None,
            },
        ))
    };
    BTreeMap::from_iter(fields.iter().filter_map(member)).into_values().collect()
}

pub async fn list(member: Member, Query(paging): Query<Paging>) -> Reply {
    let toolboxes = member.plane.list_toolboxes(&member.actor, &paging.request()).await?;
    let candidates = candidates(&member, &[]).await?;
    page!("app/toolboxes.html", member.frame("Toolboxes"), toolboxes: Page<ToolboxSummary>, candidates: Vec<Candidate>)
}

pub async fn create(
    member: Member,
    Form(Terms { name, listing }): Form<Terms>,
    Form(fields): Form<BTreeMap<String, String>>,
) -> Reply {
    let new = NewToolbox { name, listing, servers: chosen(&fields) };
    let saved = member.plane.create_toolbox(&member.actor, new).await?;
    member.saved(&saved, &format!("/toolboxes/{}/protect", saved.value.summary.id), "")
}

pub async fn show(
    member: Member,
    Id(id): Id<ToolboxId>,
    Query(Find { find }): Query<Find>,
) -> Reply {
    let Member { plane, actor, .. } = &member;
    let mut toolbox = plane.toolbox(actor, id).await?;
    let first = PageRequest::first(20);
    let policies = plane.list_policies(actor, &PolicyFilter::of(id), &first).await?.items;
    let filter = GrantFilter { toolbox_id: Some(id), ..GrantFilter::default() };
    let grants = plane.list_grants(actor, &filter, &first).await?.items;
    let candidates = candidates(&member, &toolbox.servers).await?;
    toolbox.tools.retain(|tool| tool.name.to_lowercase().contains(&find.trim().to_lowercase()));
    let matching = toolbox.tools.len();
    toolbox.tools.truncate(TOOLS_SHOWN);
    page!("app/toolbox.html", member.frame(&toolbox.summary.name), toolbox: Toolbox, matching: usize, policies: Vec<PolicySummary>, grants: Vec<Grant>, candidates: Vec<Candidate>)
}

async fn apply(member: &Member, id: ToolboxId, edit: ToolboxEdit) -> Reply {
    let saved = member.plane.edit_toolbox(&member.actor, id, edit).await?;
    member.saved(
        &saved,
        &format!("/toolboxes/{id}"),
        "The toolbox is saved, and its clients are told.",
    )
}

pub async fn edit(
    member: Member,
    Id(id): Id<ToolboxId>,
    Form(Terms { name, listing }): Form<Terms>,
) -> Reply {
    apply(&member, id, ToolboxEdit { name: Some(name), listing, ..ToolboxEdit::default() }).await
}

pub async fn choose_servers(
    member: Member,
    Id(id): Id<ToolboxId>,
    Form(Base { base_version, confirm }): Form<Base>,
    Form(fields): Form<BTreeMap<String, String>>,
) -> Reply {
    apply(
        &member,
        id,
        ToolboxEdit {
            servers: Some(chosen(&fields)),
            base_version,
            confirm,
            ..ToolboxEdit::default()
        },
    )
    .await
}

pub async fn delete(member: Member, Id(id): Id<ToolboxId>) -> Reply {
    member.saved(
        &member.plane.delete_toolbox(&member.actor, id).await?,
        "/toolboxes",
        "The toolbox is deleted.",
    )
}

async fn find_tool(
    member: &Member,
    params: &Params,
) -> Result<(Toolbox, ListedTool), crate::failure::Failure> {
    let mut toolbox = member.plane.toolbox(&member.actor, params.parse("id")?).await?;
    let tool = std::mem::take(&mut toolbox.tools)
        .into_iter()
        .find(|tool| tool.name.segment() == params.text("tool"));
    Ok((toolbox, tool.ok_or(Error::NotFound("tool"))?))
}

pub async fn tool(member: Member, params: Params) -> Reply {
    let (Toolbox { summary: toolbox, servers, .. }, tool) = find_tool(&member, &params).await?;
    let server = servers
        .into_iter()
        .find(|server| server.server_id == tool.server_id)
        .ok_or(Error::NotFound("tool"))?;
    let choice = server
        .tools
        .iter()
        .find(|choice| choice.tool == tool.server_tool)
        .cloned()
        .unwrap_or_default();
    page!("app/toolbox_tool.html", member.frame(&tool.name), toolbox: ToolboxSummary, tool: ListedTool, server: toolboxes::Member, choice: ToolChoice)
}

pub async fn edit_tool(
    member: Member,
    params: Params,
    Form(Presentation { name, description, listed, confirm }): Form<Presentation>,
) -> Reply {
    member.actor.require(Action::ManageServers)?;
    let (Toolbox { summary, servers, .. }, tool) = find_tool(&member, &params).await?;
    let is_plain = name.is_none() && description.is_none() && !listed;
    let name = name.map(|name| name.trim().to_owned());
    let mut choice = (!is_plain).then(|| ToolChoice {
        tool: tool.server_tool.clone(),
        name,
        description,
        listed,
    });
    let edited = |mut server: toolboxes::Member| {
        if server.server_id == tool.server_id {
            server.tools.retain(|other| other.tool != tool.server_tool);
            server.tools.extend(choice.take());
        }
        NewMember {
            server_id: server.server_id,
            policy_id: server.policy_id,
            prefix: None,
            tools: Some(server.tools),
        }
    };
    let servers = Some(servers.into_iter().map(edited).collect());
    apply(
        &member,
        summary.id,
        ToolboxEdit {
            servers,
            base_version: Some(summary.version),
            confirm,
            ..ToolboxEdit::default()
        },
    )
    .await
}

pub async fn policy_form(member: Member, Id(id): Id<ToolboxId>) -> Reply {
    member.actor.require(Action::WritePolicies)?;
    let toolbox = member.plane.toolbox(&member.actor, id).await?;
    let text = code(&member.plane.recommended_toolbox_policy(&member.actor, id).await?);
    let editor = Editor::load(&member, id.into(), text).await?;
    page!("app/toolbox_policy.html", member.frame(&format!("Protect {}", toolbox.summary.name)), toolbox: Toolbox, editor: Editor)
}

pub async fn accounts(member: Member, Id(id): Id<ToolboxId>) -> Reply {
    super::connections::own_accounts(&member, id.into()).await
}

pub async fn connect(
    member: Member,
    Id(id): Id<ToolboxId>,
    Form(Account { server_id }): Form<Account>,
) -> Reply {
    Ok(Redirect::to(&member.plane.connect_for_toolbox(&member.actor, server_id, id).await?)
        .into_response())
}
