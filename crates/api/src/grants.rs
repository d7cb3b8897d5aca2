//! Grants and their counters.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::grants::{
    Counter, CounterReset, Grant, GrantEdit, GrantFilter, IssuedGrant, NewGrant,
};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::GrantId;
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Deleted, Reply, StatusReply, changed, created, deleted};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_grants, issue_grant))
        .routes(routes!(get_grant, edit_grant, revoke_grant))
        .routes(routes!(rotate_grant))
        .routes(routes!(list_counters))
        .routes(routes!(reset_counters))
}

/// List grants.
#[utoipa::path(
    get, path = "/grants", tag = "Grants",
    params(GrantFilter, PageRequest),
    responses((status = 200, body = Page<Grant>)),
)]
async fn list_grants(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<GrantFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Grant>> {
    Ok(Json(plane.list_grants(&actor, &filter, &page).await?))
}

/// Issue a grant.
///
/// The answer holds its proxy URL and, this once, its token.
#[utoipa::path(
    post, path = "/grants", tag = "Grants",
    request_body = NewGrant,
    responses((status = 201, body = Saved<IssuedGrant>)),
)]
async fn issue_grant(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<NewGrant>,
) -> StatusReply<Saved<IssuedGrant>> {
    created(plane.issue_grant(&actor, body).await?)
}

/// Get a grant.
#[utoipa::path(
    get, path = "/grants/{id}", tag = "Grants",
    params(("id" = GrantId, Path)),
    responses((status = 200, body = Grant)),
)]
async fn get_grant(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
) -> Reply<Grant> {
    Ok(Json(plane.grant(&actor, id).await?))
}

/// Change a grant's name, policy or expiry.
#[utoipa::path(
    patch, path = "/grants/{id}", tag = "Grants",
    params(("id" = GrantId, Path)),
    request_body = GrantEdit,
    responses((status = 200, body = Saved<Grant>)),
)]
async fn edit_grant(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
    Body(body): Body<GrantEdit>,
) -> StatusReply<Saved<Grant>> {
    changed(plane.edit_grant(&actor, id, body).await?)
}

/// Revoke a grant.
#[utoipa::path(
    delete, path = "/grants/{id}", tag = "Grants",
    params(("id" = GrantId, Path)),
    responses((status = 204), (status = 202, description = "Not enforced yet.")),
)]
async fn revoke_grant(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
) -> Deleted {
    deleted(plane.revoke_grant(&actor, id).await?)
}

/// Replace a grant's token.
///
/// The old one stops working at once. The URL and the counters stay.
#[utoipa::path(
    post, path = "/grants/{id}/rotate", tag = "Grants",
    params(("id" = GrantId, Path)),
    responses((status = 200, body = Saved<IssuedGrant>)),
)]
async fn rotate_grant(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
) -> StatusReply<Saved<IssuedGrant>> {
    changed(plane.rotate_grant(&actor, id).await?)
}

/// Read a grant's counters.
#[utoipa::path(
    get, path = "/grants/{id}/counters", tag = "Grants",
    params(("id" = GrantId, Path), PageRequest),
    responses((status = 200, body = Page<Counter>)),
)]
async fn list_counters(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Counter>> {
    Ok(Json(plane.list_counters(&actor, id, &page).await?))
}

/// Reset one of a grant's counters, or all of them.
#[utoipa::path(
    post, path = "/grants/{id}/counters/reset", tag = "Grants",
    params(("id" = GrantId, Path)),
    request_body = CounterReset,
    responses((status = 200, body = Page<Counter>)),
)]
async fn reset_counters(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
    Body(body): Body<CounterReset>,
) -> Reply<Page<Counter>> {
    Ok(Json(plane.reset_counters(&actor, id, body).await?))
}
