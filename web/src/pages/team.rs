//! Members and invitations.

use toolgate_control_plane::accounts::{self, Invitation, MemberEdit, MemberFilter, NewInvitation};
use toolgate_control_plane::calls::{Call, CallFilter};
use toolgate_control_plane::{Page, PageRequest, Role};
use toolgate_core::ids::{InvitationId, UserId};

use super::Paging;
use super::grants::exposed_tokens;
use crate::browser::Flash;
use crate::failure::Reply;
use crate::input::{Form, Id, Query};
use crate::visitor::Member;

const RECENT_CALLS: u32 = 8;

/// How many shared tokens an admin should rotate.
async fn count_exposed(member: &Member) -> Result<usize, toolgate_control_plane::Error> {
    exposed_tokens(member).await.map(|(grants, scim)| grants.len() + scim.len())
}

pub async fn show(
    member: Member,
    Query(paging): Query<Paging>,
    Query(filter): Query<MemberFilter>,
) -> Reply {
    let members = member.plane.list_members(&member.actor, &filter, &paging.request()).await?;
    let (mut invitations, mut exposed) = (Vec::new(), 0);
    if member.actor.can(Role::Admin) {
        invitations =
            member.plane.list_invitations(&member.actor, &PageRequest::largest()).await?.items;
        invitations.retain(|invitation| {
            filter
                .q
                .as_ref()
                .is_none_or(|part| invitation.email.contains(&part.trim().to_lowercase()))
        });
        exposed = count_exposed(&member).await?;
    }
    page!("app/team.html", member.frame("Team"), members: Page<accounts::Member>, invitations: Vec<Invitation>, exposed: usize)
}

pub async fn person(member: Member, Id(id): Id<UserId>) -> Reply {
    let person = member.plane.member(&member.actor, id).await?;
    let filter = CallFilter { user_id: Some(id), ..CallFilter::default() };
    let calls = member
        .plane
        .list_calls(&member.actor, &filter, &PageRequest::first(RECENT_CALLS))
        .await?
        .items;
    page!("app/person.html", member.frame(&person.email), person: accounts::Member, calls: Vec<Call>)
}

pub async fn invite(member: Member, Form(new): Form<NewInvitation>) -> Reply {
    let issued = member.plane.invite(&member.actor, new).await?;
    let message = format!("{} is invited.", issued.invitation.email);
    member.show("/team", Flash { message, is_warning: false, secret: issued.link })
}

pub async fn withdraw(member: Member, Id(id): Id<InvitationId>) -> Reply {
    member.plane.withdraw_invitation(&member.actor, id).await?;
    member.done("/team", "The invitation is withdrawn.")
}

pub async fn edit(member: Member, Id(id): Id<UserId>, Form(edit): Form<MemberEdit>) -> Reply {
    let saved = member.plane.edit_member(&member.actor, id, edit).await?;
    member.saved(&saved, "/team", "The role is changed.")
}

pub async fn remove(member: Member, Id(id): Id<UserId>) -> Reply {
    let saved = member.plane.remove_member(&member.actor, id).await?;
    if id != member.actor.user {
        let page = if count_exposed(&member).await? > 0 { "/grants/exposed" } else { "/team" };
        let message = "The member is removed, with their clients, machines and API keys.";
        return member.saved(&saved, page, message);
    }
    let message = "You have left the organization.".to_owned();
    Ok(member
        .signed_in
        .visitor
        .browser
        .redirect("/account", &Flash { message, ..Flash::default() }))
}
