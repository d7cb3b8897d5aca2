//! The statuses of answers that succeed.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use toolgate_control_plane::{Download, Saved};

use crate::Problem;

pub(crate) type Reply<T> = Result<Json<T>, Problem>;
pub(crate) type StatusReply<T> = Result<(StatusCode, Json<T>), Problem>;

/// A change that the gateways don't have yet answers 202 instead.
fn status_of<T>(saved: &Saved<T>, enforced: StatusCode) -> StatusCode {
    if saved.enforced { enforced } else { StatusCode::ACCEPTED }
}

pub(crate) fn created<T: Serialize>(saved: Saved<T>) -> StatusReply<Saved<T>> {
    Ok((status_of(&saved, StatusCode::CREATED), Json(saved)))
}

pub(crate) fn changed<T: Serialize>(saved: Saved<T>) -> StatusReply<Saved<T>> {
    Ok((status_of(&saved, StatusCode::OK), Json(saved)))
}

pub(crate) type Deleted = Result<Response, Problem>;

pub(crate) fn deleted(saved: Saved<()>) -> Deleted {
    Ok(if saved.enforced {
        StatusCode::NO_CONTENT.into_response()
    } else {
        (StatusCode::ACCEPTED, Json(serde_json::json!({"enforced": false}))).into_response()
    })
}

pub(crate) type Empty = Result<StatusCode, Problem>;

pub(crate) fn file(download: Download) -> Response {
    (download.headers(), Body::from_stream(download.chunks)).into_response()
}
