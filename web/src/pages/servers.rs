//! Registered servers, their tools, and changes to review.

use std::cmp::Reverse;

use serde::Deserialize;
use toolgate_control_plane::grants::{Grant, GrantFilter};
use toolgate_control_plane::laptops::ServerRequest;
use toolgate_control_plane::policies::{PolicyFilter, PolicySummary};
use toolgate_control_plane::servers::{
    Acceptance, ChangeFilter, ChangeState, Credential, Override, Rerated, Server, ServerEdit,
    ServerSummary, ServerTool, ToolChange, TraitsOverride,
};
use toolgate_control_plane::{Action, Error, Page, PageRequest, Role, Saved};
use toolgate_core::ids::{ChangeId, ServerId};
use toolgate_core::tool::Category;

use super::setup::Choice;
use super::{Paging, ROWS};
use crate::browser::Flash;
use crate::failure::{Failure, Reply};
use crate::input::{Form, Id, Params, Query, link};
use crate::show::Text;
use crate::tool_guide::ToolGuide;
use crate::visitor::Member;

#[derive(Deserialize)]
pub struct Connection {
    url: Option<String>,
    #[serde(default)]
    forget: bool,
    /// Goes back to setting the server up.
    #[serde(default)]
    setup: bool,
    #[serde(default)]
    confirm: bool,
}

#[derive(Deserialize)]
pub struct Correction {
    category: Option<Category>,
    reason: Option<String>,
    #[serde(default)]
    update_policies: bool,
}

#[derive(Deserialize)]
pub struct Review {
    accept: bool,
    #[serde(default)]
    update_policies: bool,
}

const POLICIES_COMPARED: usize = 5;

pub async fn list(member: Member, Query(paging): Query<Paging>) -> Reply {
    let servers = member.plane.list_servers(&member.actor, &paging.request()).await?;
    let requests =
        member.plane.list_server_requests(&member.actor, &PageRequest::first(ROWS)).await?.items;
    page!("app/servers.html", member.frame("Servers"), servers: Page<ServerSummary>, requests: Vec<ServerRequest>)
}

pub async fn show(member: Member, Id(id): Id<ServerId>) -> Reply {
    let Member { plane, actor, .. } = &member;
    let server_id = Some(id);
    let first = PageRequest::first(ROWS);
    let mut server = plane.server(actor, id).await?;
    server.tools.sort_by_key(|ServerTool { tool, .. }| {
        Reverse((tool.rating.is_poisoned(), tool.rating.category, tool.rating.blast_radius))
    });
    let mut changes = Vec::new();
    for state in [Some(ChangeState::Held), Some(ChangeState::Dismissed), None] {
        let page = PageRequest::first(if state.is_some() { ROWS } else { 10 });
        let found =
            plane.list_tool_changes(actor, &ChangeFilter { server_id, state }, &page).await?;
        changes
            .extend(found.items.into_iter().filter(|change| change.is_blocking == state.is_some()));
    }
    let policies = plane.list_policies(actor, &PolicyFilter::of(id), &first).await?.items;
    let grants = plane
        .list_grants(actor, &GrantFilter { server_id, ..GrantFilter::default() }, &first)
        .await?
        .items;
    let mut gaps = Vec::new();
    for policy in policies.iter().take(POLICIES_COMPARED) {
        gaps.push(plane.policy_gaps(actor, policy.id).await.unwrap_or_default());
    }
    page!("app/server.html", member.frame(&server.summary.name), gaps: Vec<toolgate_control_plane::policies::Gaps>, server: Server, changes: Vec<ToolChange>, policies: Vec<PolicySummary>, grants: Vec<Grant>)
}

pub async fn edit(member: Member, Id(id): Id<ServerId>, Form(edit): Form<ServerEdit>) -> Reply {
    member.saved(
        &member.plane.edit_server(&member.actor, id, edit).await?,
        &format!("/servers/{id}"),
        "The server is saved.",
    )
}

#[derive(Deserialize)]
pub struct Passing {
    #[serde(default)]
    pass_headers: String,
    user_header: Option<String>,
}

pub async fn set_passing(
    member: Member,
    id: Id<ServerId>,
    Form(Passing { pass_headers, user_header }): Form<Passing>,
) -> Reply {
    let names =
        pass_headers.split([',', ';', ' ']).filter(|name| !name.is_empty()).map(str::to_owned);
    edit(
        member,
        id,
        Form(ServerEdit {
            pass_headers: Some(names.collect()),
            user_header: Some(user_header),
            ..ServerEdit::default()
        }),
    )
    .await
}

/// The page itself says what is wrong with a server that didn't answer.
fn checked(member: &Member, saved: &Saved<Server>, path: &str) -> Reply {
    let is_healthy = saved.value.summary.status == "ok";
    member.show(
        path,
        Flash::of(
            saved,
            if is_healthy { "The server answered, and its tools are read again." } else { "" },
        ),
    )
}

pub async fn reconnect(
    member: Member,
    Id(id): Id<ServerId>,
    Form(connection): Form<Connection>,
    Form(credential): Form<Credential>,
    Form(choice): Form<Choice>,
) -> Reply {
    member.actor.require(Action::ManageServers)?;

    let ServerSummary { url: shown, header_names, .. } =
        member.plane.server(&member.actor, id).await?.summary;
    let url = connection.url.filter(|url| *url != shown);

    let is_stored =
        |name: &String| header_names.iter().any(|stored| stored.eq_ignore_ascii_case(name.trim()));
    let renames =
        !connection.forget && !header_names.is_empty() && !credential.header.iter().all(is_stored);
    let edit = ServerEdit {
        url,
        headers: connection.forget.then(Default::default),
        credential: (credential.credential.is_some() || renames).then_some(credential),
        confirm: Some(connection.confirm),
        ..ServerEdit::default()
    };
    let saved = if edit.url.is_none() && edit.headers.is_none() && edit.credential.is_none() {
        member.plane.refresh_server(&member.actor, id).await?
    } else {
        member.plane.edit_server(&member.actor, id, edit).await?
    };
    checked(
        &member,
        &saved,
        &if connection.setup { choice.protect_path(id) } else { format!("/servers/{id}") },
    )
}

pub async fn refresh(member: Member, Id(id): Id<ServerId>) -> Reply {
    checked(
        &member,
        &member.plane.refresh_server(&member.actor, id).await?,
        &format!("/servers/{id}"),
    )
}

pub async fn delete(member: Member, Id(id): Id<ServerId>) -> Reply {
    member.saved(
        &member.plane.delete_server(&member.actor, id).await?,
        "/servers",
        "The server is deleted, and its grants are revoked.",
    )
}

async fn find_tool(
    member: &Member,
    params: &Params,
) -> Result<(ServerSummary, ServerTool), Failure> {
    let Server { summary, tools, .. } =
        member.plane.server(&member.actor, params.parse("id")?).await?;
    Ok((
        summary,
        tools
            .into_iter()
            .find(|tool| tool.tool.name.segment() == params.text("tool"))
            .ok_or(Error::NotFound("tool"))?,
    ))
}

pub async fn tool(member: Member, params: Params) -> Reply {
    let (server, ServerTool { tool, held, override_reason, traits_override_reason }) =
        find_tool(&member, &params).await?;
    let server_link = format!("{}/servers/{}", member.base, server.id);
    let policies = member
        .plane
        .list_policies(&member.actor, &PolicyFilter::of(server.id), &PageRequest::first(1))
        .await?;
    let limit_link = match policies.items.first() {
        _ if !member.actor.can(Role::PolicyManager) => String::new(),
        Some(policy) => {
            link(&format!("{}/policies/{}", member.base, policy.id), &[("find", &tool.name)])
        }
        None => link(&format!("{server_link}/protect"), &[("tool", params.text("tool"))]),
    };
    let guide = ToolGuide::new(tool, &server.name, server_link, limit_link);
    page!("app/tool.html", member.frame(&guide.name), guide: ToolGuide, held: bool, override_reason: Option<String>, traits_override_reason: Option<String>)
}

fn with_updates<T>(message: &str, Rerated { updated_policies, .. }: &Rerated<T>) -> String {
    match updated_policies.join(", ").brief(300) {
        names if names.is_empty() => format!("{message} No policy was changed."),
        names => format!("{message} These policies have the new recommended rule: {names}."),
    }
}

pub async fn override_rating(
    member: Member,
    params: Params,
    Form(Correction { category, reason, update_policies }): Form<Correction>,
) -> Reply {
    let (server, found) = find_tool(&member, &params).await?;
    let saved = member
        .plane
        .override_rating(
            &member.actor,
            server.id,
            Override {
                tool: found.tool.name,
                category,
                reason,
                update_policies: Some(update_policies),
            },
        )
        .await?;
    member.saved(
        &saved,
        &format!("/servers/{}/tools/{}", server.id, params.text("tool")),
        &with_updates("The rating is saved.", &saved.value),
    )
}

/// Each trait's box is named after it.
pub async fn override_traits(
    member: Member,
    params: Params,
    Form(mut ticked): Form<std::collections::HashMap<String, String>>,
) -> Reply {
    let (server, found) = find_tool(&member, &params).await?;
    let traits = toolgate_core::tool::Trait::ALL
        .iter()
        .copied()
        .filter(|name| ticked.contains_key(name.as_str()));
    let traits = (!ticked.contains_key("restore")).then(|| traits.collect());
    let request = TraitsOverride { tool: found.tool.name, traits, reason: ticked.remove("reason") };
    let saved = member.plane.override_traits(&member.actor, server.id, request).await?;
    member.saved(
        &saved,
        &format!("/servers/{}/tools/{}", server.id, params.text("tool")),
        "The traits are saved, and the next call goes by them.",
    )
}

pub async fn review(
    member: Member,
    Id(id): Id<ChangeId>,
    Form(Review { accept, update_policies }): Form<Review>,
) -> Reply {
    let acceptance = accept.then_some(Acceptance { update_policies: Some(update_policies) });
    let saved = member.plane.review_tool_change(&member.actor, id, acceptance).await?;
    let message = if accept {
        with_updates("The change is accepted.", &saved.value)
    } else {
        "The change is dismissed. It stays blocked for as long as the server shows it.".to_owned()
    };
    member.saved(&saved, &format!("/servers/{}", saved.value.value.server_id), &message)
}
