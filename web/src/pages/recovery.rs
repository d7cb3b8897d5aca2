//! A forgotten password.

use toolgate_control_plane::accounts::{PasswordReset, ResetRequest};

use super::entry::{Attempt, Typed, mail_sent};
use crate::failure::Reply;
use crate::input::{Form, Params};
use crate::visitor::Visitor;

fn forgot_page(visitor: &Visitor, email: String, attempt: Attempt) -> Reply {
    let has_mail = visitor.plane.settings.mailer.is_some();
    attempt.show(visitor, |error| page!("entry/forgot.html", visitor.frame("Reset your password"), email: String, error: String, has_mail: bool))
}

pub async fn forgot_form(visitor: Visitor) -> Reply {
    forgot_page(&visitor, String::new(), Attempt::default())
}

pub async fn forgot(visitor: Visitor, Form(Typed { email, .. }): Form<Typed>) -> Reply {
    match visitor.plane.request_reset(ResetRequest { email: email.clone() }, visitor.client).await {
        Ok(()) => mail_sent(&visitor, email),
        Err(error) => forgot_page(&visitor, email, error.into()),
    }
}

async fn reset_page(visitor: &Visitor, token: &str, attempt: Attempt) -> Reply {
    let email = visitor.plane.reset_address(token).await?;
    let title = match visitor.plane.settings.has_passwords {
        true => "Choose a new password",
        false => "Take your account back",
    };
    attempt.show(
        visitor,
        |error| page!("entry/reset.html", visitor.frame(title), email: String, error: String),
    )
}

pub async fn reset_form(visitor: Visitor, params: Params) -> Reply {
    reset_page(&visitor, params.text("token"), Attempt::default()).await
}

pub async fn reset(
    visitor: Visitor,
    params: Params,
    Form(Typed { password, .. }): Form<Typed>,
) -> Reply {
    match visitor
        .plane
        .reset_password(PasswordReset { token: params.text("token").to_owned(), password })
        .await
    {
        Ok(session) => {
            // With passwords off, this session is their one chance to link single sign-on again.
            let next = match visitor.plane.settings.has_passwords {
                true => visitor.browser.errand.as_deref().unwrap_or("/app"),
                false => "/account",
            };
            visitor.sign_in(&session.token, next)
        }
        Err(error) => reset_page(&visitor, params.text("token"), error.into()).await,
    }
}
