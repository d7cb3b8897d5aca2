//! Talking to someone else's authorization server, for servers and for single sign-on alike. An
//! error here is a cause in words, for the person who is signing in.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_core::hosts::is_local;
use toolgate_core::text::printable;
use toolgate_core::token::code_challenge;
use toolgate_mcp::headers;
use url::{Url, form_urlencoded};

use crate::ControlPlane;

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 256 << 10;

/// What is used of an authorization server's metadata.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Authority {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub jwks_uri: Option<Url>,
    pub userinfo_endpoint: Option<Url>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub scopes_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OAuthClient {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub token_endpoint_auth_method: Option<String>,
}

/// The query that a browser comes back with.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    pub state: String,
    code: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

pub(crate) struct Denied {
    pub why: String,
    /// Asking again would get the same answer.
    pub is_final: bool,
}

pub(crate) fn lists(list: &Option<Vec<String>>, word: &str) -> bool {
    list.iter().flatten().any(|known| known == word)
}

impl Authority {
    pub fn sign_in_url(
        &self,
        client: &OAuthClient,
        verifier: &str,
        pairs: &[(&str, &str)],
    ) -> Result<String, String> {
        let mut url = self.authorization_endpoint.clone().ok_or("it has no page to sign in at")?;
        let own = [
            ("response_type", "code"),
            ("client_id", &client.client_id),
            ("code_challenge", &code_challenge(verifier)),
            ("code_challenge_method", "S256"),
        ];
        url.query_pairs_mut()
            .extend_pairs(own)
            .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()));
        Ok(url.into())
    }

    /// The issuer is compared first, so that no code goes to another than the one that gave it.
    pub fn code_in<'a>(&self, callback: &'a Callback) -> Result<&'a str, String> {
        match (&callback.iss, &callback.error) {
            (Some(named), _) if *named != self.issuer => {
                Err("the answer names another issuer".to_owned())
            }
            (None, _) if self.authorization_response_iss_parameter_supported == Some(true) => {
                Err("the answer doesn't name its issuer".to_owned())
            }
            (_, Some(error)) => Err(format!("it answered {}", printable(error, 60))),
            _ => Ok(callback.code.as_deref().ok_or("the answer has no code")?),
        }
    }
}

impl ControlPlane {
    /// For any URL that came from another's metadata, before it is stored, shown or called.
    pub(crate) async fn vet(&self, url: &Url) -> Result<(), String> {
        if url.scheme() != "https"
            && !(url.scheme() == "http" && url.host_str().is_some_and(is_local))
            || url.authority().contains('@')
        {
            return Err("it names an endpoint that is no plain https URL".to_owned());
        }
        self.settings
            .egress
            .vet(url)
            .await
            .map_err(|error| format!("it names an endpoint that can't be used: {error}"))
    }

    pub(crate) async fn exchange(
        &self,
        url: &Url,
        mut all: HeaderMap,
        body: Option<String>,
    ) -> Result<(StatusCode, Value), String> {
        all.extend([(ACCEPT, headers::JSON), (USER_AGENT, headers::USER_AGENT)]);
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let uri = url.as_str().parse().map_err(|_| "its URL is not valid")?;
        let asking = async {
            let response = self
                .settings
                .egress
                .send(method, uri, all, body.unwrap_or_default().into())
                .await
                .map_err(|error| error.to_string())?;
            let status = response.status();
            let body = Limited::new(response.into_body(), ANSWER_BYTES).collect().await;
            Ok((
                status,
                serde_json::from_slice(
                    &body.map_err(|_| "its answer is too long, or was cut short")?.to_bytes(),
                )
                .unwrap_or_default(),
            ))
        };
        tokio::time::timeout(TIMEOUT, asking).await.map_err(|_| "it did not answer in time")?
    }

    pub(crate) async fn fetch<T: DeserializeOwned>(&self, url: &Url) -> Result<T, String> {
        match self.exchange(url, HeaderMap::new(), None).await? {
            (StatusCode::OK, json @ Value::Object(_)) => {
                serde_json::from_value(json).map_err(|error| {
                    format!("it is not valid: {}", printable(&error.to_string(), 100))
                })
            }
            (StatusCode::OK, _) => Err("it is no JSON object".to_owned()),
            (status, _) => Err(format!("it answered HTTP {status}")),
        }
    }

    pub(crate) async fn authority(&self, issuer: &str) -> Result<Authority, String> {
        let base = Url::parse(issuer).map_err(|_| "its issuer is no URL")?;
        self.vet(&base).await?;
        let path = base.path().trim_end_matches('/');
        let mut failure = String::new();
        let mut places = vec![
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
        ];
        places
            .extend((!path.is_empty()).then(|| format!("{path}/.well-known/openid-configuration")));
        for place in places {
            let mut url = base.clone();
            url.set_path(&place);
            let found: Authority = match self.fetch(&url).await {
                Ok(found) => found,
                Err(why) => {
                    failure = why;
                    continue;
                }
            };
            // Some SDKs add a slash to a bare origin, which names the same place.
            if found.issuer != issuer
                && !(path.is_empty()
                    && found.issuer.trim_end_matches('/') == issuer.trim_end_matches('/'))
            {
                return Err("its metadata names another issuer".to_owned());
            }
            let optional = [
                &found.authorization_endpoint,
                &found.registration_endpoint,
                &found.revocation_endpoint,
                &found.jwks_uri,
                &found.userinfo_endpoint,
            ];
            for endpoint in optional.into_iter().flatten().chain([&found.token_endpoint]) {
                self.vet(endpoint).await?;
            }
            return Ok(found);
        }
        Err(format!("its authorization server's metadata can't be read, as {failure}"))
    }

    /// Posts a form with the client's credentials.
    pub(super) async fn post_as_client(
        &self,
        endpoint: &Url,
        authority: &Authority,
        client: &OAuthClient,
        pairs: &[(&str, &str)],
    ) -> Result<(StatusCode, Value), String> {
        let supported = &authority.token_endpoint_auth_methods_supported;
        let usual =
            if lists(supported, "client_secret_post") && !lists(supported, "client_secret_basic") {
                "client_secret_post"
            } else {
                "client_secret_basic"
            };
        let mut all = HeaderMap::from_iter([(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-www-form-urlencoded"),
        )]);
        let mut fields =
            Vec::from_iter(pairs.iter().copied().filter(|(_, value)| !value.is_empty()));
        match (
            client.client_secret.as_deref(),
            client.token_endpoint_auth_method.as_deref().unwrap_or(usual),
        ) {
            (None, _) | (_, "none") => fields.push(("client_id", &client.client_id)),
            (Some(secret), "client_secret_post") => {
                fields.extend([("client_id", &*client.client_id), ("client_secret", secret)])
            }
            (Some(secret), _) => {
                let [id, secret] = [&*client.client_id, secret].map(|part| {
                    String::from_iter(form_urlencoded::byte_serialize(part.as_bytes()))
                });
                all.extend(
                    HeaderValue::try_from(format!(
                        "Basic {}",
                        STANDARD.encode(format!("{id}:{secret}"))
                    ))
                    .ok()
                    .map(|value| (AUTHORIZATION, value)),
                );
            }
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.exchange(endpoint, all, Some(body)).await
    }

    /// Gives the whole answer, which has a bearer token that fits in a header.
    pub(crate) async fn request_token(
        &self,
        authority: &Authority,
        client: &OAuthClient,
        pairs: &[(&str, &str)],
    ) -> Result<Value, Denied> {
        let (status, answer) = self
            .post_as_client(&authority.token_endpoint, authority, client, pairs)
            .await
            .map_err(|why| Denied { why, is_final: false })?;
        let is_bearer =
            answer["token_type"].as_str().is_none_or(|kind| !kind.eq_ignore_ascii_case("dpop"));
        match (answer["access_token"].as_str(), answer["error"].as_str()) {
            (Some(token), _)
                if status.is_success()
                    && is_bearer
                    && token.bytes().all(|byte| byte.is_ascii_graphic()) =>
            {
                Ok(answer)
            }
            (_, error) => Err(Denied {
                why: error.map_or_else(
                    || format!("it answered HTTP {status} with no bearer token"),
                    |error| format!("it answered {}", printable(error, 60)),
                ),
                is_final: error.is_some_and(|error| {
                    !["temporarily_unavailable", "server_error", "slow_down"].contains(&error)
                }) && matches!(status.as_u16(), 200 | 400..=403),
            }),
        }
    }
}
