//! Policies, their history, and trying them out.

use axum::Json;
use axum::extract::State;
use serde_json::Value;
use toolgate_control_plane::policies::{
    CheckRequest, CheckResult, EvalRequest, NewPolicy, Policy, PolicyEdit, PolicyFilter,
    PolicySummary, PolicyVersion, ReplayRequest, Report, Rollback, Since, VersionDetail,
};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::{GrantId, PolicyId};
use toolgate_policy::Evaluation;
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Deleted, Reply, StatusReply, changed, created, deleted};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(replay_policy))
        .routes(routes!(suggest_policy))
        .routes(routes!(roll_back_policy))
        .routes(routes!(list_policies, create_policy))
        .routes(routes!(get_policy, edit_policy, delete_policy))
        .routes(routes!(list_versions))
        .routes(routes!(get_version))
        .routes(routes!(check_policy))
        .routes(routes!(evaluate_policy))
        .routes(routes!(policy_schema))
}

/// List policies.
#[utoipa::path(
    get, path = "/policies", tag = "Policies",
    params(PolicyFilter, PageRequest),
    responses((status = 200, body = Page<PolicySummary>)),
)]
async fn list_policies(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<PolicyFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<PolicySummary>> {
    Ok(Json(plane.list_policies(&actor, &filter, &page).await?))
}

/// Create a policy.
#[utoipa::path(
    post, path = "/policies", tag = "Policies",
    request_body = NewPolicy,
    responses((status = 201, body = Saved<Policy>)),
)]
async fn create_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<NewPolicy>,
) -> StatusReply<Saved<Policy>> {
    created(plane.create_policy(&actor, body).await?)
}

/// Get a policy.
#[utoipa::path(
    get, path = "/policies/{id}", tag = "Policies",
    params(("id" = PolicyId, Path)),
    responses((status = 200, body = Policy)),
)]
async fn get_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PolicyId>,
) -> Reply<Policy> {
    Ok(Json(plane.policy(&actor, id).await?))
}

/// Save a new version of a policy.
#[utoipa::path(
    put, path = "/policies/{id}", tag = "Policies",
    params(("id" = PolicyId, Path)),
    request_body = PolicyEdit,
    responses((status = 200, body = Saved<Policy>)),
)]
async fn edit_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PolicyId>,
    Body(body): Body<PolicyEdit>,
) -> StatusReply<Saved<Policy>> {
    changed(plane.edit_policy(&actor, id, body).await?)
}

/// Delete a policy that no grant uses.
#[utoipa::path(
    delete, path = "/policies/{id}", tag = "Policies",
    params(("id" = PolicyId, Path)),
    responses((status = 204), (status = 202, description = "Not enforced yet.")),
)]
async fn delete_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PolicyId>,
) -> Deleted {
    deleted(plane.delete_policy(&actor, id).await?)
}

/// List a policy's versions.
#[utoipa::path(
    get, path = "/policies/{id}/versions", tag = "Policies",
    params(("id" = PolicyId, Path), PageRequest),
    responses((status = 200, body = Page<PolicyVersion>)),
)]
async fn list_versions(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PolicyId>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<PolicyVersion>> {
    Ok(Json(plane.list_policy_versions(&actor, id, &page).await?))
}

/// Get one version of a policy.
#[utoipa::path(
    get, path = "/policies/{id}/versions/{version}", tag = "Policies",
    params(("id" = PolicyId, Path), ("version" = i64, Path)),
    responses((status = 200, body = VersionDetail)),
)]
async fn get_version(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path((id, version)): Path<(PolicyId, i64)>,
) -> Reply<VersionDetail> {
    Ok(Json(plane.policy_version(&actor, id, version).await?))
}

/// Check a document without saving it.
#[utoipa::path(
    post, path = "/policies/check", tag = "Policies",
    request_body = CheckRequest,
    responses((status = 200, body = CheckResult)),
)]
async fn check_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<CheckRequest>,
) -> Reply<CheckResult> {
    Ok(Json(plane.check_policy(&actor, body).await?))
}

/// Judge one call, on fresh counters.
#[utoipa::path(
    post, path = "/policies/eval", tag = "Policies",
    request_body = EvalRequest,
    responses((status = 200, body = Evaluation)),
)]
async fn evaluate_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<EvalRequest>,
) -> Reply<Evaluation> {
    Ok(Json(plane.evaluate_policy(&actor, body).await?))
}

/// Get the JSON Schema of a policy, for editors.
#[utoipa::path(get, path = "/policies/schema", tag = "Policies", security(()), responses((status = 200, body = Value)))]
async fn policy_schema() -> Json<Value> {
    Json(toolgate_policy::json_schema())
}

/// Roll a policy back.
///
/// An earlier version's text is saved as the next version.
#[utoipa::path(
    post, path = "/policies/{id}/rollback", tag = "Policies", params(("id" = PolicyId, Path)), request_body = Rollback,
    responses((status = 200, body = Saved<Policy>)),
)]
async fn roll_back_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PolicyId>,
    Body(body): Body<Rollback>,
) -> StatusReply<Saved<Policy>> {
    changed(plane.roll_back_policy(&actor, id, body).await?)
}

/// Replay a draft over recorded calls.
///
/// Says which decisions would change. Nothing is saved.
#[utoipa::path(
    post, path = "/policies/replay", tag = "Policies", request_body = ReplayRequest,
    responses((status = 200, body = Report)),
)]
async fn replay_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Body(body): Body<ReplayRequest>,
) -> Reply<Report> {
    Ok(Json(plane.replay_policy(&actor, body).await?))
}

/// Draft the least policy that would have allowed a grant's traffic.
#[utoipa::path(
    get, path = "/grants/{id}/suggested-policy", tag = "Policies", params(("id" = GrantId, Path), Since),
    responses((status = 200, body = Object)),
)]
async fn suggest_policy(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
    Query(since): Query<Since>,
) -> Reply<Box<serde_json::value::RawValue>> {
    Ok(Json(plane.suggest_policy(&actor, id, &since).await?))
}
