//! Single sign-on: to the provider, and back.

use axum::response::{IntoResponse, Redirect};
use toolgate_control_plane::connections::Callback;

use super::entry::Heading;
use crate::browser::on_site;
use crate::failure::Reply;
use crate::input::{Params, Query};
use crate::visitor::{SignedIn, Visitor};

pub async fn begin(
    Visitor { plane, browser, client, .. }: Visitor,
    params: Params,
    Query(Heading { next }): Query<Heading>,
) -> Reply {
    let url = plane
        .begin_sso(params.text("provider"), &browser.token, on_site(next.as_deref()), false, client)
        .await?;
    Ok((browser.is_new.then(|| browser.remember(&browser.token)), Redirect::to(&url))
        .into_response())
}

/// It takes a form, so that no other site can have an identity added to someone's account.
pub async fn link(SignedIn { visitor, .. }: SignedIn, params: Params) -> Reply {
    let url = visitor
        .plane
        .begin_sso(
            params.text("provider"),
            &visitor.browser.token,
            "/account",
            true,
            visitor.client,
        )
        .await?;
    Ok(Redirect::to(&url).into_response())
}

pub async fn finish(visitor: Visitor, params: Params, Query(callback): Query<Callback>) -> Reply {
    let (session, next) = visitor
        .plane
        .finish_sso(
            params.text("provider"),
            &visitor.browser.token,
            callback,
            visitor.person.as_ref(),
        )
        .await?;
    visitor.sign_in(&session.token, &next)
}
