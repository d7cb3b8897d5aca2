//! Members' clients on team grants, and accounts at servers that take OAuth.

use axum::Json;
use axum::extract::State;
use toolgate_control_plane::connections::{ConnectRequest, Connecting, Connection};
use toolgate_control_plane::oauth::{IssuedPass, NewPersonalToken, Pass};
use toolgate_control_plane::{ControlPlane, Page, PageRequest, Saved};
use toolgate_core::ids::{ConnectionId, GrantId, PassId, ServerId};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Body, Caller, Path, Query};
use crate::reply::{Deleted, Reply, StatusReply, created, deleted};

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_own_accounts))
        .routes(routes!(issue_personal_token))
        .routes(routes!(list_clients))
        .routes(routes!(revoke_client))
        .routes(routes!(list_connections, connect, disconnect_all))
        .routes(routes!(disconnect))
}

/// Make a personal token for a team's grant.
///
/// Takes a session, or an admin's key.
#[utoipa::path(
    post, path = "/grants/{id}/tokens", tag = "Grants", params(("id" = GrantId, Path)), request_body = NewPersonalToken,
    responses((status = 201, body = Saved<IssuedPass>)),
)]
async fn issue_personal_token(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<GrantId>,
    Body(body): Body<NewPersonalToken>,
) -> StatusReply<Saved<IssuedPass>> {
    created(plane.issue_personal_token(&actor, id, body).await?)
}

/// List the clients and personal tokens on team grants.
///
/// Your own, or for an admin everyone's.
#[utoipa::path(
    get, path = "/clients", tag = "Grants", params(PageRequest),
    responses((status = 200, body = Page<Pass>)),
)]
async fn list_clients(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Pass>> {
    Ok(Json(plane.list_passes(&actor, &page).await?))
}

/// Disconnect a client, or revoke a personal token.
#[utoipa::path(
    delete, path = "/clients/{id}", tag = "Grants", params(("id" = PassId, Path)),
    responses((status = 204)),
)]
async fn revoke_client(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<PassId>,
) -> Deleted {
    deleted(plane.revoke_pass(&actor, id).await?)
}

/// List the accounts that are connected at a server.
#[utoipa::path(
    get, path = "/servers/{id}/connections", tag = "Servers", params(("id" = ServerId, Path), PageRequest),
    responses((status = 200, body = Page<Connection>)),
)]
async fn list_connections(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ServerId>,
    Query(page): Query<PageRequest>,
) -> Reply<Page<Connection>> {
    Ok(Json(plane.list_connections(&actor, id, &page).await?))
}

/// Connect an account at a server, with OAuth.
#[utoipa::path(
    post, path = "/servers/{id}/connections", tag = "Servers", params(("id" = ServerId, Path)), request_body = ConnectRequest,
    responses((status = 200, body = Connecting)),
)]
async fn connect(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ServerId>,
    Body(body): Body<ConnectRequest>,
) -> Reply<Connecting> {
    Ok(Json(plane.connect(&actor, id, body).await?))
}

/// Disconnect every account at a server.
///
/// Calls then carry only the server's own headers.
#[utoipa::path(
    delete, path = "/servers/{id}/connections", tag = "Servers", params(("id" = ServerId, Path)),
    responses((status = 204)),
)]
async fn disconnect_all(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ServerId>,
) -> Deleted {
    deleted(plane.disconnect_all(&actor, id).await?)
}

/// Disconnect an account.
#[utoipa::path(
    delete, path = "/connections/{id}", tag = "Servers", params(("id" = ConnectionId, Path)),
    responses((status = 204)),
)]
async fn disconnect(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Path(id): Path<ConnectionId>,
) -> Deleted {
    deleted(Saved { value: (), enforced: plane.disconnect(&actor, id).await?.enforced })
}

/// List the servers behind your team URLs that take your own account.
#[utoipa::path(
    get, path = "/me/accounts", tag = "Grants", params(PageRequest),
    responses((status = 200, body = Page<toolgate_control_plane::connections::OwnAccount>)),
)]
async fn list_own_accounts(
    State(plane): State<ControlPlane>,
    Caller(actor): Caller,
    Query(page): Query<PageRequest>,
) -> Reply<Page<toolgate_control_plane::connections::OwnAccount>> {
    Ok(Json(page.of(plane.own_accounts(&actor, None).await?.1.into_iter())?))
}
