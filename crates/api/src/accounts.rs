//! Signing up, members, API keys and the activity log.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use toolgate_control_plane::accounts::{
    Activity, ApiKey, Identity, IssuedKey, Member, NewKey, SignUp, SignedUp,
};
use toolgate_control_plane::{ControlPlane, Page, PageRequest};
use toolgate_core::ids::ApiKeyId;
use utoipa_axum::routes;

use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Reply, StatusReply};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(sign_up))
        .routes(routes!(identity))
        .routes(routes!(list_members))
        .routes(routes!(list_keys, create_key))
        .routes(routes!(revoke_key))
        .routes(routes!(list_activity))
}

/// Sign up.
///
/// Makes a user, an organization and its first API key.
#[utoipa::path(
    post, path = "/signup", tag = "Accounts",
    request_body = SignUp,
    security(()),
    responses((status = 201, body = SignedUp)),
)]
async fn sign_up(
    State(plane): State<ControlPlane>,
    Body(body): Body<SignUp>,
) -> StatusReply<SignedUp> {
    Ok((StatusCode::CREATED, Json(plane.sign_up(body).await?)))
}

/// Say whom the API key acts for.
#[utoipa::path(get, path = "/me", tag = "Accounts", responses((status = 200, body = Identity)))]
async fn identity(State(plane): State<ControlPlane>, Caller(actor): Caller) -> Reply<Identity> {
    Ok(Json(plane.identity(&actor).await?))
}

/// List members.
#[utoipa::path(
    get, path = "/members", tag = "Accounts",
    params(PageRequest),
    responses((status = 200, body = Page<Member>)),
)]
async fn list_members(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Member>> {
    Ok(Json(plane.list_members(&actor, &page).await?))
}

/// List API keys.
#[utoipa::path(
    get, path = "/api-keys", tag = "Accounts",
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
    post, path = "/api-keys", tag = "Accounts",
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
    delete, path = "/api-keys/{id}", tag = "Accounts",
    params(("id" = ApiKeyId, Path)),
    responses((status = 204)),
)]
async fn revoke_key(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ApiKeyId>,
) -> Result<StatusCode, Problem> {
    plane.revoke_key(&actor, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List changes, with who made each.
#[utoipa::path(
    get, path = "/activity", tag = "Accounts",
    params(PageRequest),
    responses((status = 200, body = Page<Activity>)),
)]
async fn list_activity(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Activity>> {
    Ok(Json(plane.list_activity(&actor, &page).await?))
}
