//! Reading a request, with a problem document for each way that can fail.

use std::fmt::Display;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use toolgate_control_plane::accounts::Person;
use toolgate_control_plane::{Actor, ClientAddress, ControlPlane, Error};
use toolgate_core::ids::OrgId;
use toolgate_core::text::printable;
use toolgate_core::token::{TokenKind, bearer};

use crate::Problem;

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
        let given = given.join("&");
        let query =
            serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(given.as_bytes()));
        serde_path_to_error::deserialize(query)
            .map(Self)
            .map_err(|error| unfit("The query is not valid", &error))
    }
}

/// JSON, whatever the Content-Type says. No body at all counts as `{}`.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<ControlPlane> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &ControlPlane) -> Result<Self, Problem> {
        // `body::receive` has read it.
        let bytes = request.into_body().collect().await.map_err(|_| Error::CutShort)?.to_bytes();
        let text =
            match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii_start() {
                b"" => b"{}",
                [b'[', ..] => {
                    return Err(Error::invalid("", "The body must be a JSON object.").into());
                }
                text => text,
            };
        let not_json = |error: &dyn Display| {
            Problem::new(
                StatusCode::BAD_REQUEST,
                format!("The body is not valid JSON: {}.", printable(&error.to_string(), 400)),
            )
        };
        let mut reader = serde_json::Deserializer::from_slice(text);
        let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
            match error.inner().is_data() {
                true => unfit("The body is not what this route takes", &error),
                false => not_json(&error),
            }
        })?;
        reader.end().map(|()| Self(value)).map_err(|error| not_json(&error))
    }
}

fn unfit(what: &str, error: &serde_path_to_error::Error<impl Display>) -> Problem {
    let is_time = matches!(&*error.path().to_string(), "since" | "until" | "expires_at");
    let hint = if is_time { " Write a time as RFC 3339 does: 2030-01-31T09:00:00Z." } else { "" };
    Problem::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        format!("{what}: {}.{hint}", printable(&error.to_string(), 400)),
    )
}
