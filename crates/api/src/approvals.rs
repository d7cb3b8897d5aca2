//! Calls that wait for a person.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::approvals::{Approval, ApprovalFilter, Verdict};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::ApprovalId;
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Reply, StatusReply, changed};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_approvals))
        .routes(routes!(get_approval))
        .routes(routes!(approve))
        .routes(routes!(reject))
}

/// List requests for approval.
#[utoipa::path(
    get, path = "/approvals", tag = "Approvals", params(ApprovalFilter, PageRequest),
    responses((status = 200, body = Page<Approval>)),
)]
async fn list_approvals(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<ApprovalFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Approval>> {
    Ok(Json(plane.list_approvals(&actor, &filter, &page).await?))
}

/// Get a request for approval.
#[utoipa::path(
    get, path = "/approvals/{id}", tag = "Approvals", params(("id" = ApprovalId, Path)),
    responses((status = 200, body = Approval)),
)]
async fn get_approval(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ApprovalId>,
) -> Reply<Approval> {
    Ok(Json(plane.approval(&actor, id).await?))
}

/// Approve a call.
///
/// It works once, for those very arguments, until the request expires.
#[utoipa::path(
    post, path = "/approvals/{id}/approve", tag = "Approvals", params(("id" = ApprovalId, Path)), request_body = Verdict,
    responses((status = 200, body = Saved<Approval>)),
)]
async fn approve(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ApprovalId>,
    Body(body): Body<Verdict>,
) -> StatusReply<Saved<Approval>> {
    changed(plane.decide_approval(&actor, id, true, body).await?)
}

/// Reject a call.
#[utoipa::path(
    post, path = "/approvals/{id}/reject", tag = "Approvals", params(("id" = ApprovalId, Path)), request_body = Verdict,
    responses((status = 200, body = Saved<Approval>)),
)]
async fn reject(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ApprovalId>,
    Body(body): Body<Verdict>,
) -> StatusReply<Saved<Approval>> {
    changed(plane.decide_approval(&actor, id, false, body).await?)
}
