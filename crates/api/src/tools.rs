//! Correcting a tool's rating, and reviewing its changes.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::servers::{ChangeFilter, Override, Server, ToolChange};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::{ChangeId, ServerId};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Reply, StatusReply, changed};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(override_rating))
        .routes(routes!(list_tool_changes))
        .routes(routes!(accept_change))
        .routes(routes!(dismiss_change))
}

/// Override a tool's category.
///
/// Policies that go by category, and the recommended policy, follow it.
#[utoipa::path(
    post, path = "/servers/{id}/override", tag = "Tools",
    params(("id" = ServerId, Path)),
    request_body = Override,
    responses((status = 200, body = Saved<Server>)),
)]
async fn override_rating(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ServerId>,
    Body(body): Body<Override>,
) -> StatusReply<Saved<Server>> {
    changed(plane.override_rating(&actor, id, body).await?)
}

/// List changes to tools, each with its diff.
#[utoipa::path(
    get, path = "/tool-changes", tag = "Tools",
    params(ChangeFilter, PageRequest),
    responses((status = 200, body = Page<ToolChange>)),
)]
async fn list_tool_changes(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<ChangeFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<ToolChange>> {
    Ok(Json(plane.list_tool_changes(&actor, &filter, &page).await?))
}

/// Accept a held change.
#[utoipa::path(
    post, path = "/tool-changes/{id}/accept", tag = "Tools",
    params(("id" = ChangeId, Path)),
    responses((status = 200, body = Saved<ToolChange>)),
)]
async fn accept_change(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ChangeId>,
) -> StatusReply<Saved<ToolChange>> {
    changed(plane.review_tool_change(&actor, id, true).await?)
}

/// Dismiss a held change.
///
/// For when the server has gone back to an accepted definition. If it shows this one again, it is held again.
#[utoipa::path(
    post, path = "/tool-changes/{id}/dismiss", tag = "Tools",
    params(("id" = ChangeId, Path)),
    responses((status = 200, body = Saved<ToolChange>)),
)]
async fn dismiss_change(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ChangeId>,
) -> StatusReply<Saved<ToolChange>> {
    changed(plane.review_tool_change(&actor, id, false).await?)
}
