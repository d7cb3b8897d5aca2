//! The call log.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::calls::{Call, CallFilter};
use toolgate_control_plane::{ControlPlane, Page, PageRequest};
use toolgate_core::ids::CallId;
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Caller, Path, Query};
use crate::reply::Reply;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(list_calls)).routes(routes!(get_call))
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
