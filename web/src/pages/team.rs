//! Members and invitations.

use toolgate_control_plane::accounts::{self, Invitation, MemberEdit, NewInvitation};
use toolgate_control_plane::{Page, PageRequest, Role};
use toolgate_core::ids::{InvitationId, UserId};

use super::Paging;
use crate::browser::Flash;
use crate::failure::Reply;
use crate::input::{Form, Id, Query};
use crate::visitor::Member;

pub async fn show(member: Member, Query(paging): Query<Paging>) -> Reply {
    let members = member.plane.list_members(&member.actor, &paging.request()).await?;
    let invitations = match member.actor.can(Role::Admin) {
        true => member.plane.list_invitations(&member.actor, &PageRequest::largest()).await?.items,
        false => Vec::new(),
    };
    page!("app/team.html", member.frame("Team"), members: Page<accounts::Member>, invitations: Vec<Invitation>)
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
    member.plane.edit_member(&member.actor, id, edit).await?;
    member.done("/team", "The role is changed.")
}

pub async fn remove(member: Member, Id(id): Id<UserId>) -> Reply {
    member.plane.remove_member(&member.actor, id).await?;
    if id != member.actor.user {
        return member.done(
            "/team",
            "The member is removed. Tokens that they were shown still work until you rotate them.",
        );
    }
    let message = "You have left the organization.".to_owned();
    Ok(member
        .signed_in
        .visitor
        .browser
        .redirect("/account", &Flash { message, ..Flash::default() }))
}
