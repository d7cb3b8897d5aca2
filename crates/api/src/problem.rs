//! Errors as RFC 9457 problem documents.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use toolgate_control_plane::Error;
use toolgate_policy::Diagnostic;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// What went wrong, and what to do about it.
    detail: String,
    /// The field or parameter at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'static str>,
    /// For a policy, everything that is wrong with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<Vec<Diagnostic>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            detail: detail.into(),
            field: None,
            errors: None,
            retry_after_seconds: None,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        error.log();
        let problem = Self::new(error.status(), error.to_string());
        match error {
            Error::Invalid { field, .. } => {
                Self { field: Some(field).filter(|field| !field.is_empty()), ..problem }
            }
            Error::InvalidPolicy(invalid) => {
                Self { field: Some("document"), errors: Some(invalid.diagnostics), ..problem }
            }
            Error::Unconfirmed(consequence) => Self {
                field: Some("confirm"),
                detail: format!(
                    r#"{consequence} Nothing was changed. To go ahead, send `"confirm": true`, or `?confirm=true` with a DELETE."#
                ),
                ..problem
            },
            Error::Throttled { retry_after_seconds } => {
                Self { retry_after_seconds: Some(retry_after_seconds), ..problem }
            }
            Error::Overloaded(_) if problem.status == 429 => {
                Self { retry_after_seconds: Some(1), ..problem }
            }
            _ => problem,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let wait = self.retry_after_seconds.map(|seconds| [(header::RETRY_AFTER, seconds)]);
        let mut response =
            (status, wait, [(header::CONTENT_TYPE, MEDIA_TYPE)], Json(self)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
