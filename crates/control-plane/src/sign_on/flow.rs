//! To a provider and back, whoever's it is. An organization's own goes by that organization's id.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use toolgate_core::clock;
use toolgate_core::ids::OrgId;

use super::openid::{Registration, Secrets};
use super::operators::Provider;
use super::own_provider::StoredProvider;
use crate::accounts::{Person, Session};
use crate::connections::Callback;
use crate::{Action, ControlPlane, Error, Result};

const SECONDS_TO_SIGN_IN: i64 = 900;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    SignIn,
    /// Also adds the identity to the account that is signed in.
    Link,
    /// An admin tries their organization's provider.
    Test,
}

pub struct SignedOn {
    /// `None` where the browser keeps the one that it has.
    pub session: Option<Session>,
    /// The page that the person was heading for.
    pub next: String,
}

/// It rides in `state`, sealed to the browser that began it.
#[derive(Serialize, Deserialize)]
struct Attempt {
    secrets: Secrets,
    next: String,
    purpose: Purpose,
    expires: i64,
}

enum Chosen<'a> {
    Operators(&'a Provider),
    Own(StoredProvider),
}

impl Chosen<'_> {
    fn failed(&self, why: String) -> Error {
        let name = match self {
            Self::Operators(provider) => &provider.name,
            Self::Own(_) => "your organization's provider",
        };
        Error::Forbidden(format!("Signing in with {name} didn't work: {why}."))
    }
}

impl ControlPlane {
    pub fn sign_on_redirect(&self, provider: impl std::fmt::Display) -> String {
        format!("{}/sso/{provider}/callback", self.settings.public_url)
    }

    async fn provider(&self, id: &str) -> Result<(Chosen<'_>, Registration)> {
        let redirect = self.sign_on_redirect(id);
        if let Some(provider) = self.settings.providers.iter().find(|provider| provider.id == id) {
            return Ok((Chosen::Operators(provider), provider.registration(redirect)));
        }
        let own = self
            .stored_provider(id.parse::<OrgId>().map_err(|_| Error::NotFound("provider"))?)
            .await?;
        let registration = own.registration(&self.settings.storage_keys, redirect)?;
        Ok((Chosen::Own(own), registration))
    }

    async fn check_purpose(
        &self,
        provider: &Chosen<'_>,
        purpose: Purpose,
        person: Option<&Person>,
    ) -> Result<()> {
        match (provider, purpose, person) {
            (Chosen::Own(own), Purpose::Test, Some(person)) => person
                .acting_in(&self.memberships(person).await?, Some(own.org_id.into()))?
                .require(Action::ManageSignOn),
            (_, Purpose::Test, _) => Err(Error::NotFound("provider")),
            (Chosen::Own(own), ..) if own.tested_at.is_none() => Err(Error::NotFound("provider")),
            (Chosen::Operators(_), Purpose::Link, Some(person)) => person.require_own_account(),
            _ => Ok(()),
        }
    }

    /// `browser` is a secret that only this browser holds. Gives the URL to send it to.
    pub async fn begin_sign_on(
        &self,
        id: &str,
        (browser, person): (&str, Option<&Person>),
        purpose: Purpose,
        next: &str,
        from: IpAddr,
    ) -> Result<String> {
        self.throttle_arrival(from).await?;
        let (provider, registration) = self.provider(id).await?;
        self.check_purpose(&provider, purpose, person).await?;
        let attempt = Attempt {
            secrets: Secrets::new(),
            next: next.to_owned(),
            purpose,
            expires: clock::now().timestamp() + SECONDS_TO_SIGN_IN,
        };
        let context = ["sso", id, browser, &registration.issuer].map(str::as_bytes);
        let state = self.settings.storage_keys.seal_text(&context, &serde_json::to_vec(&attempt)?);
        self.openid_url(&registration, &attempt.secrets, state)
            .await
            .map_err(|why| provider.failed(why))
    }

    pub async fn finish_sign_on(
        &self,
        id: &str,
        (browser, person): (&str, Option<&Person>),
        callback: Callback,
    ) -> Result<SignedOn> {
        let (provider, registration) = self.provider(id).await?;
        let context = ["sso", id, browser, &registration.issuer].map(str::as_bytes);
        let opened = self.settings.storage_keys.open_text(&context, &callback.state).ok();
        let Attempt { secrets, next, purpose, .. } = opened
            .and_then(|json| serde_json::from_slice::<Attempt>(&json).ok())
            .filter(|attempt| attempt.expires > clock::now().timestamp())
            .ok_or_else(|| {
                provider.failed("it took too long, or began in another browser".to_owned())
            })?;
        self.check_purpose(&provider, purpose, person).await?;
        let claims = self
            .openid_claims(&registration, &secrets, &callback)
            .await
            .map_err(|why| provider.failed(why))?;
        let session = match provider {
            Chosen::Operators(provider) => Some(
                self.admit_identity(provider, &claims, person.filter(|_| purpose == Purpose::Link))
                    .await?,
            ),
            Chosen::Own(own) => self.admit_to_organization(&own, &claims, purpose, person).await?,
        };
        Ok(SignedOn { session, next })
    }
}
