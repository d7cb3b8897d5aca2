//! The call log.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use toolgate_control_plane::calls::{Call, CallFilter, FormatChoice, Overview, PeriodChoice};
use toolgate_control_plane::{ControlPlane, Page, PageRequest};
use toolgate_core::ids::CallId;
use utoipa_axum::routes;

use crate::extract::{Caller, Path, Query};
use crate::reply::{Reply, file};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_calls))
        .routes(routes!(get_call))
        .routes(routes!(download_calls))
        .routes(routes!(overview))
}

/// List calls.
#[utoipa::path(
    get, path = "/calls", tag = "Calls",
    params(CallFilter, PageRequest),
    responses((status = 200, body = Page<Call>)),
)]
async fn list_calls(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<CallFilter>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Call>> {
    Ok(Json(plane.list_calls(&actor, &filter, &page).await?))
}

/// Get a call.
///
/// A refusal gives its id as `call_id`.
#[utoipa::path(
    get, path = "/calls/{id}", tag = "Calls",
    params(("id" = CallId, Path)),
    responses((status = 200, body = Call)),
)]
async fn get_call(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<CallId>,
) -> Reply<Call> {
    Ok(Json(plane.call(&actor, id).await?))
}

/// Download the calls that match, as CSV or JSON Lines.
#[utoipa::path(
    get, path = "/calls/download", tag = "Calls", params(CallFilter, FormatChoice),
    responses((status = 200, content(("application/x-ndjson"), ("text/csv")))),
)]
async fn download_calls(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(filter): Query<CallFilter>,
    Query(choice): Query<FormatChoice>,
) -> Result<Response, Problem> {
    Ok(file(plane.download_calls(&actor, filter, choice).await?))
}

/// Sum up recent traffic: decisions, latency, top tools and limits that are nearly full.
#[utoipa::path(
    get, path = "/overview", tag = "Calls", params(PeriodChoice),
    responses((status = 200, body = Overview)),
)]
async fn overview(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(choice): Query<PeriodChoice>,
) -> Reply<Overview> {
    Ok(Json(plane.overview(&actor, &choice).await?))
}
