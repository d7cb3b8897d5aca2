//! How a server treats a caller who has no credential.

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, Method, Uri};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use toolgate_core::word_enum;
use toolgate_egress::Egress;

use super::{Discovery, DiscoveryError, DiscoveryLimits, discover};
use toolgate_mcp::headers;

const METADATA_BYTES: usize = 64 << 10;

word_enum! {
    pub enum AuthPosture {
        /// It lists its tools to anyone. It may still want a credential for calls.
        Open = "open",
        /// It wants a credential, and offers no way to sign in.
        Key = "key",
        /// It points to OAuth metadata.
        Oauth = "oauth",
        /// It is a program that runs on the user's machine.
        Local = "local",
        Unknown = "unknown",
    }
}

impl AuthPosture {
    /// From a discovery that was made with no credential.
    pub async fn of(
        outcome: Result<&Discovery, &DiscoveryError>,
        egress: &Egress,
        uri: &Uri,
        limits: DiscoveryLimits,
    ) -> Self {
        match outcome {
            Ok(_) | Err(DiscoveryError::TooLarge(_) | DiscoveryError::TooManyBytes(_)) => {
                Self::Open
            }
            Err(DiscoveryError::Unauthorized { challenge, .. })
                if challenge.resource_metadata.is_some() =>
            {
                Self::Oauth
            }
            Err(DiscoveryError::Unauthorized { .. }) => {
                match tokio::time::timeout(limits.timeout, has_metadata(egress, uri)).await {
                    Ok(true) => Self::Oauth,
                    _ => Self::Key,
                }
            }
            Err(_) => Self::Unknown,
        }
    }

    pub async fn probe(egress: &Egress, uri: &Uri, limits: DiscoveryLimits) -> Self {
        let outcome = discover(
            egress,
            uri,
            &HeaderMap::new(),
            DiscoveryLimits { max_pages: 1, max_bytes: METADATA_BYTES, ..limits },
        )
        .await;
        Self::of(outcome.as_ref(), egress, uri, limits).await
    }
}

async fn has_metadata(egress: &Egress, uri: &Uri) -> bool {
    let origin = format!(
        "{}://{}",
        uri.scheme_str().unwrap_or_default(),
        uri.authority().map_or("", |authority| authority.as_str())
    );
    for (document, path, key) in [
        ("oauth-protected-resource", uri.path().trim_end_matches('/'), "authorization_servers"),
        ("oauth-protected-resource", "", "authorization_servers"),
        // Where servers of 2025-03-26 have it.
        ("oauth-authorization-server", "", "authorization_endpoint"),
    ] {
        let Ok(uri) = format!("{origin}/.well-known/{document}{path}").parse() else { continue };
        if get_json(egress, uri, METADATA_BYTES)
            .await
            .is_ok_and(|metadata| !metadata[key].is_null())
        {
            return true;
        }
    }
    false
}

/// A JSON document from a plain GET.
pub async fn get_json(egress: &Egress, uri: Uri, max_bytes: usize) -> Result<Value, String> {
    let all = HeaderMap::from_iter([(ACCEPT, headers::JSON), (USER_AGENT, headers::USER_AGENT)]);
    let response = egress
        .send(Method::GET, uri, all, Default::default())
        .await
        .map_err(|error| error.to_string())?;
    if !response.status().is_success() {
        return Err(format!("it answered HTTP {}", response.status()));
    }
    let body = Limited::new(response.into_body(), max_bytes)
        .collect()
        .await
        .map_err(|error| format!("its answer could not be read: {error}"))?;
    serde_json::from_slice(&body.to_bytes())
        .map_err(|error| format!("its answer is not JSON: {error}"))
}
