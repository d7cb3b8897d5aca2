//! A failure in OAuth's own terms.

use http::StatusCode;

use crate::Error;

#[derive(Debug)]
pub struct OAuthError {
    pub status: StatusCode,
    pub code: &'static str,
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl Into<String>) -> Self {
        let status = if code == "invalid_client" {
            StatusCode::UNAUTHORIZED
        } else {
            StatusCode::BAD_REQUEST
        };
        Self { status, code, description: description.into() }
    }
}

/// A client signs its user out on `invalid_grant`, so a passing failure must never look like one.
impl<E: Into<Error>> From<E> for OAuthError {
    fn from(error: E) -> Self {
        let error = error.into();
        error.log();
        match error.status() {
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                Self { status, code: "temporarily_unavailable", description: error.to_string() }
            }
            _ => Self::new("invalid_grant", error.to_string()),
        }
    }
}
