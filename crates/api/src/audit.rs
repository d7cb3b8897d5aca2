//! Exports that can be verified offline.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use toolgate_control_plane::ControlPlane;
use toolgate_control_plane::audit::{Log, SigningKeys};
use toolgate_control_plane::policies::Since;
use utoipa_axum::routes;

use crate::extract::{Caller, Query};
use crate::reply::{Reply, file};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(export_calls))
        .routes(routes!(export_activity))
        .routes(routes!(signing_key))
}

/// Export the call log.
///
/// JSON Lines, oldest first, ending in a signed checkpoint. `toolgate audit verify` checks it.
#[utoipa::path(
    get, path = "/calls/export", tag = "Audit", params(Since),
    responses((status = 200, content_type = "application/x-ndjson")),
)]
async fn export_calls(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(since): Query<Since>,
) -> Result<Response, Problem> {
    Ok(file(plane.export_log(&actor, Log::Calls, &since).await?))
}

/// Export the activity log.
///
/// JSON Lines, oldest first, ending in a signed checkpoint. `toolgate audit verify` checks it.
#[utoipa::path(
    get, path = "/activity/export", tag = "Audit", params(Since),
    responses((status = 200, content_type = "application/x-ndjson")),
)]
async fn export_activity(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(since): Query<Since>,
) -> Result<Response, Problem> {
    Ok(file(plane.export_log(&actor, Log::Activity, &since).await?))
}

/// Get the key that checkpoints are signed with.
#[utoipa::path(
    get, path = "/audit/key", tag = "Audit", security(()),
    responses((status = 200, body = SigningKeys)),
)]
async fn signing_key(State(plane): State<ControlPlane>) -> Reply<SigningKeys> {
    Ok(Json(plane.signing_keys()?))
}
