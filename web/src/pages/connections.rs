//! Connecting an account at a server that takes OAuth.

use axum::response::{IntoResponse, Redirect};
use toolgate_control_plane::connections::{
    Callback, ConnectRequest, Connection, ConnectionMode, Finished, GrantType, OwnAccount,
};
use toolgate_control_plane::policies::PolicyFilter;
use toolgate_control_plane::servers::ServerSummary;
use toolgate_control_plane::{Actor, ControlPlane, Page, PageRequest, Role, Target};
use toolgate_core::ids::{ConnectionId, ServerId};

use super::Paging;
use crate::browser::{Browser, Flash};
use crate::failure::Reply;
use crate::input::{Form, Id, Query};
use crate::visitor::{Member, SignedIn};

/// A form has the sign-in's parameters as one query.
#[derive(serde::Deserialize)]
pub struct Typed {
    mode: Option<ConnectionMode>,
    grant_type: Option<GrantType>,
    client_id: Option<String>,
    client_secret: Option<secrecy::SecretString>,
    scope: Option<String>,
    register: Option<bool>,
    send_resource: Option<bool>,
    issuer: Option<String>,
    params: Option<String>,
    confirm: Option<bool>,
}

pub async fn own_accounts(member: &Member, within: Target) -> Reply {
    let (name, accounts) = member.plane.own_accounts(&member.actor, Some(within)).await?;
    // A toolbox's form brings the person back to its page.
    let action = within
        .toolbox()
        .map(|id| format!("{}/toolboxes/{id}/connect", member.base))
        .unwrap_or_default();
    page!("app/own_accounts.html", member.frame("Connect your accounts"), name: String, accounts: Vec<OwnAccount>, action: String)
}

pub async fn show(member: Member, Id(id): Id<ServerId>, Query(paging): Query<Paging>) -> Reply {
    if !member.actor.can(Role::Viewer) {
        return own_accounts(&member, id.into()).await;
    }
    let server = member.plane.server(&member.actor, id).await?.summary;
    let connections = member.plane.list_connections(&member.actor, id, &paging.request()).await?;
    page!("app/connect.html", member.frame(&format!("Connect {}", server.name)), server: ServerSummary, connections: Page<Connection>)
}

/// An admin who is setting the server up goes on to its first policy.
async fn connected(plane: &ControlPlane, browser: &Browser, actor: &Actor, id: ServerId) -> Reply {
    // A warning is on the page of connections.
    let is_new = actor.can(Role::Admin)
        && plane
            .list_connections(actor, id, &PageRequest::first(1))
            .await?
            .items
            .iter()
            .all(|connection| connection.warnings.is_empty())
        && plane
            .list_policies(actor, &PolicyFilter::of(id), &PageRequest::first(1))
            .await?
            .items
            .is_empty();
    let page = if is_new { "protect" } else { "connect" };
    let flash = Flash { message: "The account is connected.".to_owned(), ..Flash::default() };
    Ok(browser.redirect(&format!("/o/{}/servers/{id}/{page}", actor.org), &flash))
}

pub async fn connect(
    member: Member,
    Id(id): Id<ServerId>,
    Form(Typed {
        mode,
        grant_type,
        client_id,
        client_secret,
        scope,
        register,
        send_resource,
        issuer,
        params,
        confirm,
    }): Form<Typed>,
) -> Reply {
    let params = params
        .map(|query| url::form_urlencoded::parse(query.trim().as_bytes()).into_owned().collect());
    let request = ConnectRequest {
        mode,
        grant_type,
        client_id,
        client_secret,
        scope,
        register,
        send_resource,
        issuer,
        authorization_params: params,
        confirm: confirm.or(Some(false)),
    };
    match member.plane.connect(&member.actor, id, request).await?.authorization_url {
        Some(url) => Ok(Redirect::to(&url).into_response()),
        None => {
            connected(&member.plane, &member.signed_in.visitor.browser, &member.actor, id).await
        }
    }
}

pub async fn finish(
    SignedIn { visitor, person, memberships }: SignedIn,
    Query(callback): Query<Callback>,
) -> Reply {
    let finished =
        match (visitor.plane.finish_connecting(&person, callback).await, &visitor.browser.errand) {
            // The client is still waiting.
            (Err(error @ toolgate_control_plane::Error::Invalid { .. }), Some(errand)) => {
                let message = format!("{error} Allow tries again, and Cancel tells the client.");
                return Ok(visitor
                    .browser
                    .redirect(errand, &Flash { message, is_warning: true, secret: None }));
            }
            (outcome, _) => outcome?,
        };
    match finished {
        Finished::Onward(url) => Ok(Redirect::to(&url).into_response()),
        Finished::InToolbox(org, toolbox) => {
            let flash =
                Flash { message: "The account is connected.".to_owned(), ..Flash::default() };
            Ok(visitor.browser.redirect(&format!("/o/{org}/toolboxes/{toolbox}/connect"), &flash))
        }
        Finished::Connected(org, server) => {
            connected(
                &visitor.plane,
                &visitor.browser,
                &person.acting_in(&memberships, Some(org))?,
                server,
            )
            .await
        }
    }
}

pub async fn disconnect_all(member: Member, Id(id): Id<ServerId>) -> Reply {
    let saved = member.plane.disconnect_all(&member.actor, id).await?;
    member.saved(&saved, &format!("/servers/{id}"), "Every account is disconnected.")
}

pub async fn disconnect(member: Member, Id(id): Id<ConnectionId>) -> Reply {
    let saved = member.plane.disconnect(&member.actor, id).await?;
    let page = if member.actor.can(Role::Viewer) {
        format!("/servers/{}/connect", saved.value)
    } else {
        "/clients".to_owned()
    };
    member.saved(&saved, &page, "The account is disconnected.")
}
