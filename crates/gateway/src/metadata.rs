//! Telling a client of a team's grant where to sign in.

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, StatusCode};
use serde_json::json;
use toolgate_core::hosts::is_local;
use toolgate_core::ids::GrantId;
use toolgate_engine::ledger::{NoAccess, Unavailable};
use toolgate_ledger::{Entry, IssuerEntry};

use crate::credential::issuer;
use crate::responses::{self, Response};
use crate::service::Gateway;

pub(crate) const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

/// A client checks that the metadata names the URL that it used, and on one machine each replica has its own port.
fn origin(issuer: &IssuerEntry, host: &str) -> String {
    match issuer.gateway_url.strip_prefix("http://") {
        Some(own) if is_local(own) && is_local(host) => format!("http://{host}"),
        _ => issuer.gateway_url.clone(),
    }
}

impl Gateway {
    async fn issuer_for_team(&self, grant: GrantId) -> Result<IssuerEntry, NoAccess> {
        match self.routes.ledger.fetch(grant.shard(), grant.0).await?.entry {
            Some(Entry::Grant(entry)) if entry.token_hash.is_none() => {
                issuer(&self.routes.ledger, grant).await
            }
            _ => Err(NoAccess::Unauthorized),
        }
    }

    pub(crate) async fn resource_metadata(&self, grant: GrantId, host: &str) -> Response {
        match self.issuer_for_team(grant).await {
            Ok(issuer) => {
                let resource = format!("{}/mcp/{grant}", origin(&issuer, host));
                let metadata = json!({"resource": resource, "authorization_servers": [issuer.issuer], "bearer_methods_supported": ["header"]});
                responses::json(StatusCode::OK, metadata.to_string())
            }
            Err(NoAccess::Unauthorized) => {
                responses::invalid(StatusCode::NOT_FOUND, "No team's grant has this URL.")
            }
            Err(NoAccess::Unavailable(_)) => responses::try_later(Unavailable::Unreachable),
        }
    }

    /// A grant with a token offers no sign-in, so that its clients don't start one.
    pub(crate) async fn unauthorized(
        &self,
        grant: GrantId,
        host: &str,
        has_token: bool,
    ) -> Response {
        crate::telemetry::turned_away("unauthorized");
        let Ok(issuer) = self.issuer_for_team(grant).await else {
            return responses::unauthorized(has_token, None);
        };
        let message = "Sign in with OAuth, or send a personal token. The one that was sent, if any, is wrong, expired or revoked.";
        let mut response = responses::sign_in_first(message, None);
        let error = if has_token { r#"error="invalid_token", "# } else { "" };
        let challenge = format!(
            r#"Bearer {error}resource_metadata="{}{METADATA_PATH}/mcp/{grant}""#,
            origin(&issuer, host)
        );
        response
            .headers_mut()
            .extend(HeaderValue::try_from(challenge).ok().map(|value| (WWW_AUTHENTICATE, value)));
        response
    }
}
