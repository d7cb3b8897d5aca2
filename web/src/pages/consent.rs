//! Where a client sends its user, to sign in to a team's grant.

use std::collections::BTreeMap;

use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use toolgate_control_plane::oauth::{AuthorizationRequest, Consent, Reviewed};
use toolgate_core::hosts::is_local;
use toolgate_core::ids::{GrantId, ServerId};
use toolgate_core::toolbox::Narrowing;

use crate::failure::Reply;
use crate::input::{Form, Query};
use crate::visitor::SignedIn;

pub const AUTHORIZE: &str = "/oauth/authorize";

#[derive(Deserialize)]
pub struct Verdict {
    grant_id: GrantId,
    allow: bool,
    #[serde(default)]
    reads_only: bool,
    /// The form had a box for each member of a toolbox, named by its id.
    #[serde(default)]
    chooses_servers: bool,
}

/// Where the code goes, which is what tells an honest client from one that borrows its name.
fn destination(Consent { redirect, .. }: &Consent) -> String {
    match (redirect.scheme(), redirect.host_str()) {
        ("http" | "https", Some(host)) if is_local(host) => {
            "an application on this computer".to_owned()
        }
        ("https", Some(host)) => host.to_owned(),
        (scheme, _) => format!("the application that opens {scheme}: links"),
    }
}

pub async fn ask(
    SignedIn { visitor, person, .. }: SignedIn,
    Query(request): Query<AuthorizationRequest>,
) -> Reply {
    match visitor.plane.review_authorization(&person, request).await? {
        Reviewed::Return(url) => Ok(Redirect::to(&url).into_response()),
        Reviewed::Ask(consent) => {
            let destination = destination(&consent);
            page!("entry/consent.html", visitor.frame("Connect a client"), consent: Box<Consent>, destination: String)
        }
    }
}

pub async fn answer(
    SignedIn { visitor, person, .. }: SignedIn,
    Query(request): Query<AuthorizationRequest>,
    Form(verdict): Form<Verdict>,
    Form(ticked): Form<BTreeMap<String, String>>,
) -> Reply {
    let url = match visitor.plane.review_authorization(&person, request).await? {
        Reviewed::Return(url) => url,
        Reviewed::Ask(consent) if verdict.allow => {
            let chosen = Vec::from_iter(ticked.keys().filter_map(|id| id.parse::<ServerId>().ok()));
            let mut members = consent
                .offers
                .iter()
                .filter(|offer| offer.grant == verdict.grant_id)
                .flat_map(|offer| &offer.member_ids);
            // With every box ticked, a server that is added later is there too.
            let leaves_out = verdict.chooses_servers
                && members.any(|member| !chosen.contains(&ServerId(*member)));
            let narrowing =
                Narrowing { reads_only: verdict.reads_only, servers: leaves_out.then_some(chosen) };
            visitor.plane.consent(&person, &consent, verdict.grant_id, narrowing).await?
        }
        Reviewed::Ask(consent) => visitor.plane.decline(&consent),
    };
    Ok(Redirect::to(&url).into_response())
}
