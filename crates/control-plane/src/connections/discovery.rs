//! Finding a server's authorization server, and becoming its client.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};
use toolgate_client::{DiscoveryError, DiscoveryLimits, discover};
use toolgate_core::hosts::is_local;
use toolgate_mcp::challenge::Challenge;
use toolgate_mcp::headers;
use url::Url;

use super::authority::{Authority, lists};
use super::client::OAuthClient;
use super::options::Options;
use crate::ControlPlane;

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

pub(super) struct Protection {
    pub authority: Authority,
    /// Exactly as the server publishes it.
    pub resource: String,
    pub scopes: Vec<String>,
}

/// Otherwise a server could have us fetch a token that is good at another.
pub(super) fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == server.origin() && folder(server).starts_with(&folder(&resource))
    })
}

impl ControlPlane {
    async fn challenge(&self, url: &Url) -> Challenge {
        let (Ok(uri), limits) = (url.as_str().parse(), self.settings.limits.discovery) else {
            return Challenge::default();
        };
        match discover(
            &self.settings.egress,
            &uri,
            &HeaderMap::new(),
            DiscoveryLimits { max_pages: 1, ..limits },
        )
        .await
        {
            Err(DiscoveryError::Unauthorized { challenge, .. }) => challenge,
            _ => Challenge::default(),
        }
    }

    async fn resource_metadata(
        &self,
        url: &Url,
        challenge: &Challenge,
    ) -> Result<Option<ResourceMetadata>, String> {
        if let Some(named) = &challenge.resource_metadata {
            let named = Url::parse(named).map_err(|_| "it names metadata that is at no URL")?;
            self.vet(&named).await?;
            return self
                .fetch(&named)
                .await
                .map(Some)
                .map_err(|why| format!("its metadata can't be read, as {why}"));
        }
        for path in [url.path().trim_end_matches('/'), ""] {
            let Ok(place) = url.join(&format!("/.well-known/oauth-protected-resource{path}"))
            else {
                continue;
            };
            if let Ok(metadata) = self.fetch(&place).await {
                return Ok(Some(metadata));
            }
        }
        Ok(None)
    }

    pub(super) async fn protection(
        &self,
        url: &Url,
        options: &mut Options,
    ) -> Result<Protection, String> {
        let challenge = self.challenge(url).await;
        // A server of 2025-03-26 has no such metadata, and is its own authorization server.
        let metadata =
            self.resource_metadata(url, &challenge).await?.unwrap_or_else(|| ResourceMetadata {
                resource: url[..url::Position::AfterPath].to_owned(),
                authorization_servers: vec![url.origin().ascii_serialization()],
                scopes_supported: None,
            });
        if !covers(&metadata.resource, url) {
            return Err("its metadata is for another resource".to_owned());
        }
        let named =
            metadata.authorization_servers.first().ok_or("it names no authorization server")?;
        let authority = self.authority(named, options).await?;
        options.in_place_of =
            options.in_place_of.take().or_else(|| options.issuer.as_ref().map(|_| named.clone()));
        let asked =
            challenge.scope.map(|scope| scope.split_whitespace().map(str::to_owned).collect());
        Ok(Protection {
            authority,
            resource: metadata.resource,
            scopes: asked.or(metadata.scopes_supported).unwrap_or_default(),
        })
    }

    pub fn callback_url(&self) -> String {
        format!("{}/oauth/callback", self.settings.public_url)
    }

    /// How we describe ourselves, in our metadata document and when registering.
    pub fn client_metadata(&self) -> Value {
        let is_on_this_machine = self.settings.public_url.split("://").last().is_some_and(is_local);
        json!({
            "client_name": "Toolgate",
            "client_uri": self.settings.public_url,
            "redirect_uris": [self.callback_url()],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "application_type": if is_on_this_machine { "native" } else { "web" },
            "token_endpoint_auth_method": "none",
        })
    }

    /// For where no client is registered yet: by our metadata document, or else dynamically.
    pub(super) async fn become_client(
        &self,
        authority: &Authority,
        scopes: &[String],
        must_register: bool,
    ) -> Result<OAuthClient, String> {
        if let Some(url) = self.settings.client_metadata_url.clone().filter(|_| {
            !must_register
                && self.settings.names_own_document
                && authority.client_id_metadata_document_supported == Some(true)
        }) {
            return Ok(OAuthClient {
                client_id: url,
                client_secret: None,
                token_endpoint_auth_method: None,
                registered_for: None,
            });
        }
        let by_hand = || {
            format!(
                "an admin has to register an application there, with the redirect URI {}, and enter its client id and secret",
                self.callback_url()
            )
        };
        let endpoint = authority.registration_endpoint.as_ref().ok_or_else(by_hand)?;
        let mut metadata = self.client_metadata();
        let mut methods = ["none", "client_secret_basic", "client_secret_post"].into_iter();
        metadata["token_endpoint_auth_method"] = methods
            .find(|method| lists(&authority.token_endpoint_auth_methods_supported, method))
            .unwrap_or("client_secret_basic")
            .into();
        let register = async |metadata: &Value| {
            let json = HeaderMap::from_iter([(CONTENT_TYPE, headers::JSON)]);
            self.exchange(endpoint, json, Some(metadata.to_string())).await
        };
        let mut scoped = metadata.clone();
        if !scopes.is_empty() {
            scoped["scope"] = scopes.join(" ").into();
        }
        let (mut status, mut answer) = register(&scoped).await?;
        let mut registered_for = Some(scopes.to_vec());
        // Others register a client only for scopes of their own, and grant a server's all the same.
        if status.is_client_error() && !scopes.is_empty() {
            ((status, answer), registered_for) = (register(&metadata).await?, None);
        }
        let as_asked = metadata["token_endpoint_auth_method"].as_str().map(str::to_owned);
        serde_json::from_value::<OAuthClient>(answer)
            .ok()
            .map(|client| OAuthClient {
                token_endpoint_auth_method: client
                    .token_endpoint_auth_method
                    .or(as_asked.filter(|method| method != "none")),
                registered_for,
                ..client
            })
            .filter(|_| status.is_success())
            .ok_or_else(|| format!("registering got HTTP {status}, so {}", by_hand()))
    }
}
