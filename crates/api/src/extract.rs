//! Reading a request, with a problem document for each way that can fail.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use toolgate_control_plane::accounts::Person;
use toolgate_control_plane::{Actor, ClientAddress, ControlPlane, Error};
use toolgate_core::ids::OrgId;
use toolgate_core::text::{byte_size, printable};
use toolgate_core::token::{TokenKind, bearer};

use crate::Problem;

/// A policy may arrive as a string, where escapes make it longer.
const BODY_BYTES_PER_POLICY_BYTE: usize = 4;
const MIN_BODY_BYTES: usize = 1 << 20;

/// All that chrono says of a time that it can't read.
const TIME_FAULTS: [&str; 4] = [
    "premature end of input",
    "input contains invalid characters",
    "input is out of range",
    "trailing input",
];

const ORGANIZATION_HEADER: &str = "toolgate-organization";

fn credential(parts: &Parts) -> Result<&str, Error> {
    let key =
        parts.headers.get(header::AUTHORIZATION).and_then(|value| bearer(value.to_str().ok()?));
    key.ok_or(Error::Unauthenticated(
        "Send an API key in the header `Authorization: Bearer <key>`.",
    ))
}

/// The member that the request's API key or session acts for.
pub(crate) struct Caller(pub Actor);

impl FromRequestParts<ControlPlane> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, plane: &ControlPlane) -> Result<Self, Problem> {
        let key = credential(parts)?;
        let chosen = parts
            .headers
            .get(ORGANIZATION_HEADER)
            .map(|value| value.to_str().unwrap_or_default().parse());
        let chosen: Option<OrgId> =
            chosen.transpose().map_err(|_| Error::NotFound("organization"))?;
        if !key.starts_with(TokenKind::Session.prefix()) {
            let actor = Some(plane.authenticate_key(key).await?)
                .filter(|actor| chosen.is_none_or(|org| org == actor.org));
            return Ok(Self(actor.ok_or(Error::NotFound("organization"))?));
        }
        let person = plane.authenticate_session(key).await?;
        let memberships = plane.memberships(&person).await?;
        if chosen.is_none() && memberships.len() > 1 {
            return Err(Error::invalid("", "You are in several organizations. Send the id of one in the header `Toolgate-Organization`.").into());
        }
        Ok(Self(person.acting_in(&memberships, chosen)?))
    }
}

/// The person whose session it is. An API key reaches one organization, and never its maker's account.
pub(crate) struct SignedIn(pub Person);

impl FromRequestParts<ControlPlane> for SignedIn {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, plane: &ControlPlane) -> Result<Self, Problem> {
        let token = credential(parts)?;
        if token.starts_with(TokenKind::Session.prefix()) {
            return Ok(Self(plane.authenticate_session(token).await?));
        }
        plane.authenticate_key(token).await?;
        Err(Error::Forbidden(
            "This takes a session's token from `POST /signin`, not an API key.".to_owned(),
        )
        .into())
    }
}

pub(crate) type Client = axum::Extension<ClientAddress>;

/// An id that isn't well formed names nothing.
pub(crate) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<ControlPlane> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, plane: &ControlPlane) -> Result<Self, Problem> {
        let path = axum::extract::Path::from_request_parts(parts, plane).await;
        Ok(Self(path.map_err(|_| Error::NotFound("id"))?.0))
    }
}

/// A parameter with no value counts as absent.
pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<ControlPlane> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &ControlPlane) -> Result<Self, Problem> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given: Vec<_> = pairs
            .filter(|pair| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty()))
            .collect();
        let uri: Uri = format!("/?{}", given.join("&")).parse().unwrap_or_default();
        let query = axum::extract::Query::try_from_uri(&uri);
        Ok(Self(
            query
                .map_err(|error| {
                    unfit(StatusCode::UNPROCESSABLE_ENTITY, "The query is not valid", &error)
                })?
                .0,
        ))
    }
}

/// JSON, whatever the Content-Type says. No body at all counts as `{}`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<ControlPlane> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, plane: &ControlPlane) -> Result<Self, Problem> {
        let policy_bytes = plane.settings.limits.policy_bytes;
        let limit = policy_bytes.saturating_mul(BODY_BYTES_PER_POLICY_BYTE).max(MIN_BODY_BYTES);
        let bytes = Limited::new(request.into_body(), limit).collect().await.map_err(|error| {
            if !error.is::<LengthLimitError>() {
                return Problem::new(
                    StatusCode::BAD_REQUEST,
                    format!("The body could not be read: {error}."),
                );
            }
            let (body, policy) = (byte_size(limit), byte_size(policy_bytes));
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("The body is over the limit of {body}. A policy can be up to {policy}."),
            )
        })?;
        let bytes = bytes.to_bytes();
        let text =
            match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start() {
                b"" => b"{}",
                [b'[', ..] => {
                    return Err(Error::invalid("", "The body must be a JSON object.").into());
                }
                text => text,
            };
        match Json::from_bytes(text) {
            Ok(Json(value)) => Ok(Self(value)),
            Err(JsonRejection::JsonDataError(error)) => Err(unfit(
                StatusCode::UNPROCESSABLE_ENTITY,
                "The body is not what this route takes",
                &error,
            )),
            Err(error) => Err(unfit(StatusCode::BAD_REQUEST, "The body is not valid JSON", &error)),
        }
    }
}

/// Axum's own words come first in its errors; the cause follows the colon.
fn unfit(status: StatusCode, what: &str, error: &impl ToString) -> Problem {
    let text = error.to_string();
    let cause = text.split_once(": ").map_or(&*text, |(_, cause)| cause);
    let is_time = TIME_FAULTS.iter().any(|fault| cause.contains(fault));
    let hint = if is_time { " Write a time as RFC 3339 does: 2030-01-31T09:00:00Z." } else { "" };
    Problem::new(status, format!("{what}: {}.{hint}", printable(cause, 400)))
}
