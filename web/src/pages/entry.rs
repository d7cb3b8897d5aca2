//! The ways in: signing up, verifying an address, signing in and accepting an invitation. These
//! forms work with no script, and are shown again with what went wrong.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use toolgate_control_plane::Error;
use toolgate_control_plane::accounts::{
    Acceptance, Arrival, InvitationOffer, SignIn, SignUp, SignUpRule, Verification,
};
use toolgate_control_plane::sign_on::Purpose;
use toolgate_core::ids::OrgId;

use super::sso::send_to;
use crate::browser::on_site;
use crate::failure::{Failure, Reply};
use crate::input::{Form, Params, Query};
use crate::visitor::Visitor;

#[derive(Deserialize)]
pub struct Heading {
    pub next: Option<String>,
}

/// The fields of all these forms.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Typed {
    pub email: String,
    pub password: SecretString,
    pub organization: String,
}

/// What went wrong with a form, if it has been sent.
#[derive(Default)]
pub struct Attempt {
    status: StatusCode,
    pub error: String,
}

impl From<Error> for Attempt {
    fn from(error: Error) -> Self {
        let Failure { status, message, .. } = error.into();
        Self { status, error: message }
    }
}

impl Attempt {
    /// Also gives a new browser the cookie that the form is bound to.
    pub fn show(self, visitor: &Visitor, render: impl FnOnce(String) -> Reply) -> Reply {
        let cookie =
            visitor.browser.is_new.then(|| visitor.browser.remember(&visitor.browser.token));
        Ok((self.status, cookie, render(self.error)?).into_response())
    }
}

pub fn mail_sent(visitor: &Visitor, email: String) -> Reply {
    page!("entry/sent.html", visitor.frame("Check your mail"), email: String)
}

fn sign_up_page(visitor: &Visitor, typed: Typed, attempt: Attempt) -> Reply {
    let is_closed = matches!(visitor.plane.settings.sign_up, SignUpRule::Invitation);
    attempt.show(visitor, |error| page!("entry/sign_up.html", visitor.frame("Create your account"), typed: Typed, error: String, is_closed: bool))
}

pub async fn sign_up_form(visitor: Visitor, Query(Heading { next }): Query<Heading>) -> Reply {
    match visitor.person {
        Some(_) => Ok(Redirect::to(on_site(next.as_deref())).into_response()),
        None => sign_up_page(&visitor, Typed::default(), Attempt::default()),
    }
}

pub async fn sign_up(
    visitor: Visitor,
    Query(Heading { next }): Query<Heading>,
    Form(typed): Form<Typed>,
) -> Reply {
    let request = SignUp {
        email: typed.email.clone(),
        password: typed.password.clone(),
        organization: typed.organization.clone(),
    };
    let target = on_site(next.as_deref());
    if let Some(org) = visitor.plane.provider_for_address(&typed.email).await? {
        return send_to(&visitor, &org.to_string(), Purpose::SignIn, target).await;
    }
    match visitor
        .plane
        .sign_up(request, Arrival { client: visitor.client, page: Some(target.to_owned()) })
        .await
    {
        Ok(Some(signed_up)) => visitor.sign_in(&signed_up.secret, target),
        Ok(None) => mail_sent(&visitor, typed.email),
        Err(error) => sign_up_page(&visitor, typed, error.into()),
    }
}

async fn verify_page(visitor: &Visitor, token: &str, attempt: Attempt) -> Reply {
    let email = visitor.plane.pending_address(token).await?;
    attempt.show(visitor, |error| page!("entry/verify.html", visitor.frame("Confirm your address"), email: String, error: String))
}

pub async fn verify_form(visitor: Visitor, params: Params) -> Reply {
    verify_page(&visitor, params.text("token"), Attempt::default()).await
}

pub async fn verify(visitor: Visitor, params: Params, Form(typed): Form<Typed>) -> Reply {
    let request = Verification { token: params.text("token").to_owned(), password: typed.password };
    match visitor
        .plane
        .verify_sign_up(request, Arrival { client: visitor.client, page: Some(String::new()) })
        .await
    {
        Ok(signed_up) => visitor.sign_in(&signed_up.secret, on_site(signed_up.page.as_deref())),
        Err(error) => verify_page(&visitor, params.text("token"), error.into()).await,
    }
}

/// `provider` is the organization that signs in people with this address.
fn sign_in_page(
    visitor: &Visitor,
    email: String,
    provider: Option<OrgId>,
    attempt: Attempt,
) -> Reply {
    attempt.show(
        visitor,
        |error| page!("entry/sign_in.html", visitor.frame("Sign in"), email: String, provider: Option<OrgId>, error: String),
    )
}

pub async fn sign_in_form(visitor: Visitor, Query(Heading { next }): Query<Heading>) -> Reply {
    match visitor.person {
        Some(_) => Ok(Redirect::to(on_site(next.as_deref())).into_response()),
        None => sign_in_page(&visitor, String::new(), None, Attempt::default()),
    }
}

pub async fn sign_in(
    visitor: Visitor,
    Query(Heading { next }): Query<Heading>,
    Form(typed): Form<Typed>,
) -> Reply {
    let provider = visitor.plane.provider_for_address(&typed.email).await?;
    match provider {
        _ if !typed.password.expose_secret().is_empty() => {}
        Some(org) => {
            return send_to(&visitor, &org.to_string(), Purpose::SignIn, on_site(next.as_deref()))
                .await;
        }
        None => {
            let advice =
                if visitor.plane.settings.has_passwords { " Type your password." } else { "" };
            let error = Error::invalid(
                "password",
                format!("No organization has single sign-on for this address.{advice}"),
            );
            return sign_in_page(&visitor, typed.email, None, error.into());
        }
    }
    match visitor
        .plane
        .sign_in(SignIn { email: typed.email.clone(), password: typed.password }, visitor.client)
        .await
    {
        Ok(session) => visitor.sign_in(&session.token, on_site(next.as_deref())),
        Err(error) => sign_in_page(&visitor, typed.email, provider, error.into()),
    }
}

async fn invitation_page(visitor: &Visitor, token: &str, attempt: Attempt) -> Reply {
    let offer = visitor.plane.invitation_offer(token).await?;
    let frame = visitor.frame(&format!("Join {}", offer.organization));
    // A session that an organization's provider started proves nothing to another organization.
    let is_signed_in = (visitor.person.as_ref())
        .is_some_and(|person| person.email == offer.email && person.scope.is_none());
    attempt.show(
        visitor,
        |error| page!("entry/invitation.html", frame, offer: InvitationOffer, is_signed_in: bool, error: String),
    )
}

pub async fn invitation_form(visitor: Visitor, params: Params) -> Reply {
    invitation_page(&visitor, params.text("token"), Attempt::default()).await
}

pub async fn accept_invitation(
    visitor: Visitor,
    params: Params,
    Form(typed): Form<Typed>,
) -> Reply {
    let request = Acceptance { token: params.text("token").to_owned(), password: typed.password };
    match visitor.plane.accept_invitation(request, visitor.person.as_ref(), visitor.client).await {
        Ok((org, session)) => visitor.sign_in(
            &session.token,
            &visitor.browser.errand.clone().unwrap_or_else(|| format!("/o/{org}")),
        ),
        Err(error) => invitation_page(&visitor, params.text("token"), error.into()).await,
    }
}
