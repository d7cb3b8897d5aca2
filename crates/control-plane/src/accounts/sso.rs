//! Single sign-on with an OpenID Connect provider: from the first redirect to who the person is.

use std::collections::BTreeMap;
use std::net::IpAddr;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_core::clock;
use toolgate_core::token::random_secret;

use super::sessions::{Person, Session};
use crate::connections::{Authority, Callback, OAuthClient};
use crate::{ControlPlane, Error, Result, Role};

const SECONDS_TO_SIGN_IN: i64 = 900;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// In its paths: the redirect URI is `/sso/<id>/callback`.
    pub id: String,
    /// On its button.
    pub name: String,
    pub(super) issuer: String,
    client_id: String,
    client_secret: Option<String>,
    scope: Option<String>,
    pub(super) groups_claim: Option<String>,
    /// The id of the organization that `roles` are in, or the name of one to make.
    pub organization: Option<String>,
    /// By group; `*` is everyone.
    #[serde(default)]
    pub roles: BTreeMap<String, Role>,
}

/// It rides in `state`, sealed to the browser that began it.
#[derive(Serialize, Deserialize)]
struct Attempt {
    verifier: String,
    nonce: String,
    next: String,
    /// Adds the identity to the account that is signed in.
    links: bool,
    expires: i64,
}

impl Provider {
    fn client(&self) -> OAuthClient {
        OAuthClient {
            client_id: self.client_id.clone(),
            client_secret: self.client_secret.clone(),
            token_endpoint_auth_method: None,
        }
    }

    fn failed(&self, why: String) -> Error {
        Error::Forbidden(format!("Signing in with {} didn't work: {why}.", self.name))
    }
}

impl ControlPlane {
    fn provider(&self, id: &str) -> Result<(&Provider, String)> {
        let provider = self
            .settings
            .providers
            .iter()
            .find(|provider| provider.id == id)
            .ok_or(Error::NotFound("provider"))?;
        Ok((provider, format!("{}/sso/{id}/callback", self.settings.public_url)))
    }

    /// `browser` is a secret that only this browser holds. Gives the URL to send it to.
    pub async fn begin_sso(
        &self,
        id: &str,
        browser: &str,
        next: &str,
        links: bool,
        from: IpAddr,
    ) -> Result<String> {
        self.throttle_attempt(from).await?;
        let (provider, redirect) = self.provider(id)?;
        let authority =
            self.authority(&provider.issuer).await.map_err(|why| provider.failed(why))?;
        let attempt = Attempt {
            verifier: random_secret(),
            nonce: random_secret(),
            next: next.to_owned(),
            links,
            expires: clock::now().timestamp() + SECONDS_TO_SIGN_IN,
        };
        let state = self.settings.storage_keys.seal_text(
            &[b"sso", id.as_bytes(), browser.as_bytes()],
            &serde_json::to_vec(&attempt)?,
        );
        let pairs = [
            ("redirect_uri", &*redirect),
            ("state", &state),
            ("nonce", &attempt.nonce),
            ("scope", provider.scope.as_deref().unwrap_or("openid email")),
        ];
        authority
            .sign_in_url(&provider.client(), &attempt.verifier, &pairs)
            .map_err(|why| provider.failed(why))
    }

    async fn read_id_token(
        &self,
        authority: &Authority,
        provider: &Provider,
        token: &str,
    ) -> Result<Value, String> {
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| "it gave no signed ID token")?;
        if matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512) {
            return Err("its ID token isn't signed with a public key".to_owned());
        }
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&authority.issuer]);
        rules.set_audience(&[&provider.client_id]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        let keys: Value =
            self.fetch(authority.jwks_uri.as_ref().ok_or("it publishes no keys")?).await?;
        let named = keys["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|key| header.kid.as_ref().is_none_or(|id| key["kid"] == **id));
        let mut keys = named.filter_map(|key| {
            DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(key.clone()).ok()?).ok()
        });
        let claims = keys
            .find_map(|key| jsonwebtoken::decode::<Value>(token, &key, &rules).ok())
            .map(|read| read.claims);
        Ok(claims
            .filter(|claims| claims["azp"].as_str().is_none_or(|party| party == provider.client_id))
            .ok_or("its ID token doesn't hold")?)
    }

    async fn claims(
        &self,
        provider: &Provider,
        redirect: &str,
        attempt: &Attempt,
        callback: &Callback,
    ) -> Result<Value, String> {
        let authority = self.authority(&provider.issuer).await?;
        let pairs = [
            ("grant_type", "authorization_code"),
            ("code", authority.code_in(callback)?),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", redirect),
        ];
        let answer = self
            .request_token(&authority, &provider.client(), &pairs)
            .await
            .map_err(|denied| denied.why)?;
        let mut claims = self
            .read_id_token(&authority, provider, answer["id_token"].as_str().unwrap_or_default())
            .await?;
        if claims["nonce"] != *attempt.nonce {
            return Err("its ID token is for another sign-in".to_owned());
        }
        // Many providers give the address and the groups only here. Failing to read them must not pass for having none.
        if let Some(endpoint) = &authority.userinfo_endpoint {
            let bearer = format!("Bearer {}", answer["access_token"].as_str().unwrap_or_default())
                .parse()
                .map_err(|_| "its token is not valid")?;
            match self
                .exchange(endpoint, HeaderMap::from_iter([(AUTHORIZATION, bearer)]), None)
                .await?
            {
                (status, Value::Object(more))
                    if status.is_success() && more.get("sub") == Some(&claims["sub"]) =>
                {
                    more.into_iter().for_each(|(name, value)| claims[name] = value);
                }
                _ => return Err("it didn't say who you are".to_owned()),
            }
        }
        Ok(claims)
    }

    /// Gives a session, and the page that the person was heading for.
    pub async fn finish_sso(
        &self,
        id: &str,
        browser: &str,
        callback: Callback,
        person: Option<&Person>,
    ) -> Result<(Session, String)> {
        let (provider, redirect) = self.provider(id)?;
        let opened = self
            .settings
            .storage_keys
            .open_text(&[b"sso", id.as_bytes(), browser.as_bytes()], &callback.state)
            .ok();
        let attempt = opened
            .and_then(|json| serde_json::from_slice::<Attempt>(&json).ok())
            .filter(|attempt| attempt.expires > clock::now().timestamp());
        let attempt = attempt.ok_or_else(|| {
            provider.failed("it took too long, or began in another browser".to_owned())
        })?;
        let claims = self
            .claims(provider, &redirect, &attempt, &callback)
            .await
            .map_err(|why| provider.failed(why))?;
        Ok((
            self.admit_identity(provider, &claims, person.filter(|_| attempt.links)).await?,
            attempt.next,
        ))
    }
}
