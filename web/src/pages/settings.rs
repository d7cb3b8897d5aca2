//! The organization's activity log, API keys, name, export and deletion.

use serde::Deserialize;
use toolgate_control_plane::accounts::{Activity, ApiKey, Deletion, NewKey, OrganizationName};
use toolgate_control_plane::{Action, Page, Role};
use toolgate_core::ids::ApiKeyId;

use super::{Paging, expiry, file};
use crate::browser::Flash;
use crate::failure::Reply;
use crate::input::{Form, Id, Params, Query};
use crate::visitor::Member;

#[derive(Deserialize)]
pub struct KeyTerms {
    name: String,
    role: Role,
    days: u16,
}

pub async fn activity(member: Member, Query(paging): Query<Paging>) -> Reply {
    let activity =
        member.plane.list_activity(&member.actor, &Default::default(), &paging.request()).await?;
    let fingerprint = member.plane.signing_keys()?.current.fingerprint;
    page!("app/activity.html", member.frame("Activity"), activity: Page<Activity>, fingerprint: String)
}

pub async fn export_log(member: Member, params: Params) -> Reply {
    file(member.plane.export_log(&member.actor, params.parse("log")?, &Default::default()).await?)
}

pub async fn keys(member: Member, Query(paging): Query<Paging>) -> Reply {
    let keys = member.plane.list_keys(&member.actor, &paging.request()).await?;
    page!("app/keys.html", member.frame("API keys"), keys: Page<ApiKey>)
}

pub async fn create_key(
    member: Member,
    Form(KeyTerms { name, role, days }): Form<KeyTerms>,
) -> Reply {
    let issued = member
        .plane
        .create_key(&member.actor, NewKey { name, role: Some(role), expires_at: expiry(days) })
        .await?;
    member.show("/keys", Flash { secret: Some(issued.api_key), ..Flash::default() })
}

pub async fn revoke_key(member: Member, Id(id): Id<ApiKeyId>) -> Reply {
    member.plane.revoke_key(&member.actor, id).await?;
    member.done("/keys", "The key is revoked.")
}

pub async fn show(member: Member) -> Reply {
    member.actor.require(Action::ManageOrganization)?;
    page!("app/settings.html", member.frame("Settings"))
}

pub async fn rename(member: Member, Form(request): Form<OrganizationName>) -> Reply {
    member.plane.rename_organization(&member.actor, request).await?;
    member.done("/settings", "The organization is renamed.")
}

pub async fn export(member: Member) -> Reply {
    file(member.plane.export_organization(&member.actor).await?)
}

pub async fn delete(member: Member, Form(request): Form<Deletion>) -> Reply {
    let saved = member.plane.delete_organization(&member.actor, request).await?;
    Ok(member
        .signed_in
        .visitor
        .browser
        .redirect("/account", &Flash::of(&saved, "The organization is deleted.")))
}
