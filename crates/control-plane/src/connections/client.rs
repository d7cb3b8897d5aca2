//! Being an OAuth client of a server's authorization server, through the oauth2 crate.

use std::time::Duration;

use oauth2::basic::{BasicErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType};
use oauth2::{
    AccessToken, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointNotSet, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, RevocationUrl, Scope, StandardRevocableToken, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_core::text::printable;
use url::Url;

use super::authority::lists;
use super::store::Source;
use super::transport::{Transport, Unanswered};
use crate::ControlPlane;

type Client<HasToken = EndpointNotSet> = oauth2::Client<
    BasicErrorResponse,
    Issued,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicErrorResponse,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    HasToken,
>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OAuthClient {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub token_endpoint_auth_method: Option<String>,
    /// The scopes that we registered it for. Some issuers grant it no others.
    pub registered_for: Option<Vec<String>>,
}

/// The crate's own answer refuses one with no `token_type`, or with `expires_in` as a string.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Issued {
    pub access_token: AccessToken,
    pub refresh_token: Option<RefreshToken>,
    token_type: Option<BasicTokenType>,
    #[serde(default)]
    expires_in: Value,
}

pub(super) enum Redemption<'a> {
    Code {
        code: &'a str,
        verifier: &'a str,
    },
    Refresh(&'a str),
    /// The client's own id and secret.
    Credentials,
}

pub(super) struct Denied {
    pub why: String,
    pub lasts: Lasts,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lasts {
    ForNow,
    /// Such as a wrong client secret. The tokens may still be good.
    UntilMended,
    ForGood,
}

impl oauth2::TokenResponse for Issued {
    type TokenType = BasicTokenType;

    fn access_token(&self) -> &AccessToken {
        &self.access_token
    }

    fn token_type(&self) -> &BasicTokenType {
        self.token_type.as_ref().unwrap_or(&BasicTokenType::Bearer)
    }

    fn expires_in(&self) -> Option<Duration> {
        let seconds =
            self.expires_in.as_f64().or_else(|| self.expires_in.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(seconds).ok().filter(|lifetime| !lifetime.is_zero())
    }

    fn refresh_token(&self) -> Option<&RefreshToken> {
        self.refresh_token.as_ref()
    }

    fn scopes(&self) -> Option<&Vec<Scope>> {
        None
    }
}

impl Denied {
    pub fn for_now(why: String) -> Self {
        Self { why, lasts: Lasts::ForNow }
    }

    /// Beside the standard's own words are GitHub's and Slack's.
    fn answered(error: &str) -> Self {
        let lasts = match error {
            "invalid_grant" | "bad_refresh_token" | "invalid_refresh_token" => Lasts::ForGood,
            "temporarily_unavailable"
            | "server_error"
            | "slow_down"
            | "internal_error"
            | "service_unavailable"
            | "request_timeout"
            | "ratelimited" => Lasts::ForNow,
            _ => Lasts::UntilMended,
        };
        Self { why: format!("it answered {}", printable(error, 60)), lasts }
    }

    fn of(failure: RequestTokenError<Unanswered, BasicErrorResponse>) -> Self {
        match failure {
            RequestTokenError::ServerResponse(answer) => Self::answered(answer.error().as_ref()),
            RequestTokenError::Request(Unanswered(why)) => Self::for_now(why),
            // Some give an error under HTTP 200.
            RequestTokenError::Parse(_, body)
                if let Some(error) = serde_json::from_slice::<Value>(&body).unwrap_or_default()
                    ["error"]
                    .as_str() =>
            {
                Self::answered(error)
            }
            _ => Self::for_now("it answered with no bearer token".to_owned()),
        }
    }
}

impl Source {
    fn client(&self) -> Client {
        let OAuthClient { client_id, client_secret, token_endpoint_auth_method: method, .. } =
            &self.client;
        let supported = &self.authority.token_endpoint_auth_methods_supported;
        let is_posted = match method {
            Some(method) => method == "client_secret_post",
            None => {
                lists(supported, "client_secret_post") && !lists(supported, "client_secret_basic")
            }
        };
        let client = Client::new(ClientId::new(client_id.clone())).set_auth_type(if is_posted {
            AuthType::RequestBody
        } else {
            AuthType::BasicAuth
        });
        match client_secret.clone().filter(|_| method.as_deref() != Some("none")) {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        }
    }

    fn resource_param(&self) -> impl Iterator<Item = (String, String)> {
        (!self.options.omits_resource)
            .then(|| ("resource".to_owned(), self.resource.clone()))
            .into_iter()
    }

    fn oauth_scopes(&self) -> impl Iterator<Item = Scope> {
        self.scopes.iter().cloned().map(Scope::new)
    }
}

impl ControlPlane {
    fn redirect_url(&self) -> Result<RedirectUrl, String> {
        RedirectUrl::new(self.callback_url()).map_err(|error| error.to_string())
    }

    pub(super) fn sign_in_url(
        &self,
        source: &Source,
        verifier: &str,
        state: &str,
    ) -> Result<String, String> {
        let page = source
            .authority
            .authorization_endpoint
            .clone()
            .ok_or("it has no page to sign in at")?;
        let client = source
            .client()
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(self.redirect_url()?);
        let challenge = PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
            verifier.to_owned(),
        ));
        let request = client
            .authorize_url(|| CsrfToken::new(state.to_owned()))
            .set_pkce_challenge(challenge)
            .add_scopes(source.oauth_scopes());
        let extra = source
            .options
            .params_for(&source.authority, &source.scopes)
            .into_iter()
            .chain(source.resource_param());
        Ok(extra
            .fold(request, |request, (name, value)| request.add_extra_param(name, value))
            .url()
            .0
            .into())
    }

    /// What it gives has a bearer token that fits in a header.
    pub(super) async fn request_token(
        &self,
        source: &Source,
        redemption: Redemption<'_>,
    ) -> Result<Issued, Denied> {
        let redirect = self.redirect_url().map_err(Denied::for_now)?;
        let client = source
            .client()
            .set_token_uri(TokenUrl::from_url(source.authority.token_endpoint.clone()))
            .set_redirect_uri(redirect);
        let transport = self.transport();
        let extra = source.resource_param();
        let issued = match redemption {
            Redemption::Code { code, verifier } => {
                let request = client
                    .exchange_code(AuthorizationCode::new(code.to_owned()))
                    .set_pkce_verifier(PkceCodeVerifier::new(verifier.to_owned()));
                extra
                    .fold(request, |request, (name, value)| request.add_extra_param(name, value))
                    .request_async(&transport)
                    .await
            }
            Redemption::Refresh(token) => {
                let token = RefreshToken::new(token.to_owned());
                let request = client.exchange_refresh_token(&token);
                extra
                    .fold(request, |request, (name, value)| request.add_extra_param(name, value))
                    .request_async(&transport)
                    .await
            }
            Redemption::Credentials => {
                let request =
                    client.exchange_client_credentials().add_scopes(source.oauth_scopes());
                extra
                    .fold(request, |request, (name, value)| request.add_extra_param(name, value))
                    .request_async(&transport)
                    .await
            }
        };
        let issued = issued.map_err(Denied::of)?;
        let is_bound = issued
            .token_type
            .as_ref()
            .is_some_and(|kind| kind.as_ref().eq_ignore_ascii_case("dpop"));
        if is_bound || !issued.access_token.secret().bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Denied::for_now("it answered with no bearer token".to_owned()));
        }
        Ok(issued)
    }

    /// An issuer that has forgotten a client says so to the browser, which never comes back. So it is
    /// asked beforehand, with a code that it never gave.
    pub(super) async fn has_forgotten(&self, source: &Source) -> bool {
        let unknown = toolgate_core::token::random_secret();
        let asking =
            self.request_token(source, Redemption::Code { code: &unknown, verifier: &unknown });
        asking.await.is_err_and(|denied| denied.why.ends_with("invalid_client"))
    }

    /// The error is why it is worth trying again.
    pub(super) async fn revoke_at(
        &self,
        source: &Source,
        endpoint: &Url,
        token: StandardRevocableToken,
    ) -> Result<(), String> {
        // The crate refuses http even on loopback, so it is shown https, and the transport has the real URL.
        let shown = RevocationUrl::new(endpoint.as_str().replacen("http://", "https://", 1))
            .map_err(|error| error.to_string())?;
        let client = source.client().set_revocation_url(shown);
        let transport = Transport { instead: Some(endpoint.clone()), ..self.transport() };
        match client
            .revoke_token(token)
            .map_err(|error| error.to_string())?
            .request_async(&transport)
            .await
        {
            Err(RequestTokenError::Request(Unanswered(why))) => Err(why),
            _ => Ok(()),
        }
    }
}
