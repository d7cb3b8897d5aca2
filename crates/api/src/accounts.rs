//! A person's account: signing up and in, passwords, and their organizations.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use toolgate_control_plane::accounts::{
    Acceptance, Arrival, Membership, OrganizationName, PasswordChange, PasswordReset, ResetRequest,
    Session, SignIn, SignUp, SignedUp, Verification,
};
use toolgate_control_plane::{ControlPlane, Page};
use utoipa_axum::routes;

use crate::extract::{Body, Client, SignedIn};
use crate::reply::{Empty, Reply, StatusReply};
use crate::{Problem, Routes};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(sign_up))
        .routes(routes!(verify_sign_up))
        .routes(routes!(sign_in))
        .routes(routes!(sign_out))
        .routes(routes!(sign_out_everywhere))
        .routes(routes!(change_password))
        .routes(routes!(request_reset))
        .routes(routes!(reset_password))
        .routes(routes!(accept_invitation))
        .routes(routes!(list_organizations, create_organization))
}

/// Sign up.
///
/// Makes a user, an organization and its first API key. Where mail is set up, it answers 202 and mails a link instead.
#[utoipa::path(
    post, path = "/signup", tag = "Accounts", request_body = SignUp, security(()),
    responses((status = 201, body = SignedUp), (status = 202)),
)]
async fn sign_up(
    State(plane): State<ControlPlane>,
    client: Client,
    Body(body): Body<SignUp>,
) -> Result<Response, Problem> {
    Ok(match plane.sign_up(body, Arrival { client: client.0.0, page: None }).await? {
        Some(signed_up) => (StatusCode::CREATED, Json(signed_up)).into_response(),
        None => (
            StatusCode::ACCEPTED,
            Json(json!({"message": "Follow the link that has been mailed to the address."})),
        )
            .into_response(),
    })
}

/// Finish signing up, with the token from the mail.
#[utoipa::path(
    post, path = "/signup/verify", tag = "Accounts", request_body = Verification, security(()),
    responses((status = 201, body = SignedUp)),
)]
async fn verify_sign_up(
    State(plane): State<ControlPlane>,
    client: Client,
    Body(body): Body<Verification>,
) -> StatusReply<SignedUp> {
    Ok((
        StatusCode::CREATED,
        Json(plane.verify_sign_up(body, Arrival { client: client.0.0, page: None }).await?),
    ))
}

/// Sign in.
///
/// The token works wherever an API key does, and for the routes of the account itself.
#[utoipa::path(
    post, path = "/signin", tag = "Accounts", request_body = SignIn, security(()),
    responses((status = 201, body = Session)),
)]
async fn sign_in(
    State(plane): State<ControlPlane>,
    client: Client,
    Body(body): Body<SignIn>,
) -> StatusReply<Session> {
    Ok((StatusCode::CREATED, Json(plane.sign_in(body, client.0.0).await?)))
}

/// End this session.
#[utoipa::path(
    delete, path = "/session", tag = "Accounts",
    responses((status = 204)),
)]
async fn sign_out(State(plane): State<ControlPlane>, SignedIn(person): SignedIn) -> Empty {
    plane.sign_out(&person, false).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sign out everywhere.
///
/// Takes a session. It ends every session, and every MCP client that the person signed in to. API keys and personal tokens go on working.
#[utoipa::path(
    delete, path = "/sessions", tag = "Accounts",
    responses((status = 204)),
)]
async fn sign_out_everywhere(
    State(plane): State<ControlPlane>,
    SignedIn(person): SignedIn,
) -> Empty {
    plane.sign_out(&person, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Change the password.
///
/// Takes a session, and ends the others.
#[utoipa::path(
    put, path = "/password", tag = "Accounts", request_body = PasswordChange,
    responses((status = 204)),
)]
async fn change_password(
    State(plane): State<ControlPlane>,
    SignedIn(person): SignedIn,
    client: Client,
    Body(body): Body<PasswordChange>,
) -> Empty {
    plane.change_password(&person, body, client.0.0).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask for a reset link by mail.
#[utoipa::path(
    post, path = "/password/forgot", tag = "Accounts", request_body = ResetRequest, security(()),
    responses((status = 202)),
)]
async fn request_reset(
    State(plane): State<ControlPlane>,
    client: Client,
    Body(body): Body<ResetRequest>,
) -> Empty {
    plane.request_reset(body, client.0.0).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Choose a new password, with the token from a reset link.
#[utoipa::path(
    post, path = "/password/reset", tag = "Accounts", request_body = PasswordReset, security(()),
    responses((status = 200, body = Session)),
)]
async fn reset_password(
    State(plane): State<ControlPlane>,
    Body(body): Body<PasswordReset>,
) -> Reply<Session> {
    Ok(Json(plane.reset_password(body).await?))
}

/// Accept an invitation.
#[utoipa::path(
    post, path = "/invitations/accept", tag = "Accounts", request_body = Acceptance, security(()),
    responses((status = 200, body = Session)),
)]
async fn accept_invitation(
    State(plane): State<ControlPlane>,
    client: Client,
    Body(body): Body<Acceptance>,
) -> Reply<Session> {
    Ok(Json(plane.accept_invitation(body, None, client.0.0).await?.1))
}

/// List your organizations.
///
/// Takes a session.
#[utoipa::path(
    get, path = "/organizations", tag = "Accounts",
    responses((status = 200, body = Page<Membership>)),
)]
async fn list_organizations(
    State(plane): State<ControlPlane>,
    SignedIn(person): SignedIn,
) -> Reply<Page<Membership>> {
    Ok(Json(Page { items: plane.memberships(&person).await?, next_cursor: None }))
}

/// Create another organization.
///
/// Takes a session.
#[utoipa::path(
    post, path = "/organizations", tag = "Accounts", request_body = OrganizationName,
    responses((status = 201, body = Membership)),
)]
async fn create_organization(
    State(plane): State<ControlPlane>,
    SignedIn(person): SignedIn,
    Body(body): Body<OrganizationName>,
) -> StatusReply<Membership> {
    Ok((StatusCode::CREATED, Json(plane.create_organization(&person, body).await?)))
}
