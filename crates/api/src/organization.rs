//! The organization: its members, invitations, API keys and activity log.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use toolgate_control_plane::accounts::{
    Activity, ActivityFilter, ApiKey, Deletion, Identity, Invitation, IssuedInvitation, IssuedKey,
    Member, MemberEdit, MemberFilter, NewInvitation, NewKey, Organization, OrganizationName,
};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::{ApiKeyId, InvitationId, UserId};
use utoipa_axum::routes;

use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Deleted, Empty, Reply, StatusReply, changed, deleted, file};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(identity))
        .routes(routes!(rename_organization, delete_organization))
        .routes(routes!(export_organization))
        .routes(routes!(list_members))
        .routes(routes!(edit_member, remove_member))
        .routes(routes!(list_invitations, invite))
        .routes(routes!(withdraw_invitation))
        .routes(routes!(list_keys, create_key))
        .routes(routes!(revoke_key))
        .routes(routes!(list_activity))
}

/// Say whom the API key acts for.
#[utoipa::path(get, path = "/me", tag = "Organization", responses((status = 200, body = Identity)))]
async fn identity(State(plane): State<ControlPlane>, Caller(actor): Caller) -> Reply<Identity> {
    Ok(Json(plane.identity(&actor).await?))
}

/// List members.
#[utoipa::path(
    get, path = "/members", tag = "Organization",
    params(MemberFilter, PageRequest),
    responses((status = 200, body = Page<Member>)),
)]
async fn list_members(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<MemberFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Member>> {
    Ok(Json(plane.list_members(&actor, &filter, &page).await?))
}

/// List API keys.
#[utoipa::path(
    get, path = "/api-keys", tag = "Organization",
    params(PageRequest),
    responses((status = 200, body = Page<ApiKey>)),
)]
async fn list_keys(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<ApiKey>> {
    Ok(Json(plane.list_keys(&actor, &page).await?))
}

/// Create an API key.
#[utoipa::path(
    post, path = "/api-keys", tag = "Organization",
    request_body = NewKey,
    responses((status = 201, body = IssuedKey)),
)]
async fn create_key(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<NewKey>,
) -> StatusReply<IssuedKey> {
    Ok((StatusCode::CREATED, Json(plane.create_key(&actor, body).await?)))
}

/// Revoke an API key.
#[utoipa::path(
    delete, path = "/api-keys/{id}", tag = "Organization",
    params(("id" = ApiKeyId, Path)),
    responses((status = 204)),
)]
async fn revoke_key(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ApiKeyId>,
) -> Empty {
    plane.revoke_key(&actor, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List changes, with who made each.
#[utoipa::path(
    get, path = "/activity", tag = "Organization",
    params(ActivityFilter, PageRequest),
    responses((status = 200, body = Page<Activity>)),
)]
async fn list_activity(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<ActivityFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Activity>> {
    Ok(Json(plane.list_activity(&actor, &filter, &page).await?))
}

/// Rename the organization.
#[utoipa::path(
    patch, path = "/organization", tag = "Organization", request_body = OrganizationName,
    responses((status = 200, body = Organization)),
)]
async fn rename_organization(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<OrganizationName>,
) -> Reply<Organization> {
    Ok(Json(plane.rename_organization(&actor, body).await?))
}

/// Delete the organization, with all that it has.
///
/// This can't be undone.
#[utoipa::path(
    delete, path = "/organization", tag = "Organization", request_body = Deletion,
    responses((status = 204)),
)]
async fn delete_organization(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<Deletion>,
) -> Deleted {
    deleted(plane.delete_organization(&actor, body).await?)
}

/// Export everything but secrets, as JSON Lines.
#[utoipa::path(
    get, path = "/organization/export", tag = "Organization",
    responses((status = 200, content_type = "application/x-ndjson")),
)]
async fn export_organization(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
) -> Result<Response, Problem> {
    Ok(file(plane.export_organization(&actor).await?))
}

/// Change a member's role.
#[utoipa::path(
    patch, path = "/members/{id}", tag = "Organization", params(("id" = UserId, Path)), request_body = MemberEdit,
    responses((status = 200, body = Saved<Member>)),
)]
async fn edit_member(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<UserId>,
    Body(body): Body<MemberEdit>,
) -> StatusReply<Saved<Member>> {
    changed(plane.edit_member(&actor, id, body).await?)
}

/// Remove a member, or leave.
///
/// Their clients, machines and API keys stop working. `GET /grants?exposed=true` then lists the shared tokens that they were shown. The last admin can't go.
#[utoipa::path(
    delete, path = "/members/{id}", tag = "Organization", params(("id" = UserId, Path)),
    responses((status = 204)),
)]
async fn remove_member(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<UserId>,
) -> Deleted {
    deleted(plane.remove_member(&actor, id).await?)
}

/// List open invitations.
#[utoipa::path(
    get, path = "/invitations", tag = "Organization", params(PageRequest),
    responses((status = 200, body = Page<Invitation>)),
)]
async fn list_invitations(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Invitation>> {
    Ok(Json(plane.list_invitations(&actor, &page).await?))
}

/// Invite someone.
#[utoipa::path(
    post, path = "/invitations", tag = "Organization", request_body = NewInvitation,
    responses((status = 201, body = IssuedInvitation)),
)]
async fn invite(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<NewInvitation>,
) -> StatusReply<IssuedInvitation> {
    Ok((StatusCode::CREATED, Json(plane.invite(&actor, body).await?)))
}

/// Withdraw an invitation.
#[utoipa::path(
    delete, path = "/invitations/{id}", tag = "Organization", params(("id" = InvitationId, Path)),
    responses((status = 204)),
)]
async fn withdraw_invitation(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<InvitationId>,
) -> Empty {
    plane.withdraw_invitation(&actor, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
