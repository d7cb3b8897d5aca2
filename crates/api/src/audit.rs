//! Exports that can be verified offline.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use toolgate_control_plane::ControlPlane;
use toolgate_control_plane::audit::{Log, SigningKey};
use utoipa_axum::routes;

use crate::extract::Caller;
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
    get, path = "/calls/export", tag = "Audit",
    responses((status = 200, content_type = "application/x-ndjson")),
)]
async fn export_calls(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
) -> Result<Response, Problem> {
    Ok(file(plane.export_log(&actor, Log::Calls).await?))
}

/// Export the activity log.
///
/// JSON Lines, oldest first, ending in a signed checkpoint. `toolgate audit verify` checks it.
#[utoipa::path(
    get, path = "/activity/export", tag = "Audit",
    responses((status = 200, content_type = "application/x-ndjson")),
)]
async fn export_activity(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
) -> Result<Response, Problem> {
    Ok(file(plane.export_log(&actor, Log::Activity).await?))
}

/// Get the key that checkpoints are signed with.
#[utoipa::path(
    get, path = "/audit/key", tag = "Audit", security(()),
    responses((status = 200, body = SigningKey)),
)]
async fn signing_key(State(plane): State<ControlPlane>) -> Reply<SigningKey> {
    Ok(Json(plane.signing_key()?))
}
