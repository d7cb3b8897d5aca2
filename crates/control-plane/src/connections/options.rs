//! Where a server's authorization server departs from the specification, as its admin has said.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use toolgate_core::clock::{self, DateTime};
use toolgate_core::text::printable;
use url::Url;

use super::authority::Authority;
use super::connect::{ConnectRequest, MOST_SCOPES, is_scope};
use crate::{Error, Result};

const OWN_PARAMS: [&str; 10] = [
    "client_id",
    "code_challenge",
    "code_challenge_method",
    "redirect_uri",
    "request",
    "request_uri",
    "resource",
    "response_type",
    "scope",
    "state",
];
const PARAMS_BYTES: usize = 2000;
pub(super) const OFFLINE: &str = "offline_access";

/// Kept with the server, so that each member's own sign-in goes the same way.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    /// In place of those that the server asks for.
    pub scopes: Option<Vec<String>>,
    /// What an account was granted before then isn't asked for again.
    pub scopes_changed_at: Option<DateTime>,
    pub omits_resource: bool,
    /// The issuer that the metadata may name, and the one that the server named when that was accepted.
    pub issuer: Option<String>,
    pub in_place_of: Option<String>,
    pub authorization_params: BTreeMap<String, String>,
}

impl Options {
    pub fn with(mut self, request: &ConnectRequest) -> Result<Self> {
        self.omits_resource = request.send_resource.map_or(self.omits_resource, |sends| !sends);
        if let Some(scope) = &request.scope {
            let words = scope.split_whitespace().filter(|word| is_scope(word));
            let words = Vec::from_iter(words.take(MOST_SCOPES).map(str::to_owned));
            let chosen = Some(words).filter(|words| !words.is_empty());
            if chosen != self.scopes {
                (self.scopes, self.scopes_changed_at) = (chosen, Some(clock::now()));
            }
        }
        if let Some(issuer) = &request.issuer {
            (self.issuer, self.in_place_of) = (Some(issuer.trim().to_owned()), None);
        }
        if let Some(params) = &request.authorization_params {
            let invalid = |message: String| Err(Error::invalid("authorization_params", message));
            if let Some(name) = params.keys().find(|name| OWN_PARAMS.contains(&name.as_str())) {
                return invalid(format!("Toolgate sets `{}` itself.", printable(name, 60)));
            } else if params.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>()
                > PARAMS_BYTES
            {
                return invalid(format!(
                    "`authorization_params` is over the limit of {PARAMS_BYTES} bytes."
                ));
            }
            self.authorization_params.clone_from(params);
        }
        Ok(self)
    }

    pub fn accepts(&self, named: &str, found: &str) -> bool {
        self.issuer.as_deref() == Some(found)
            && self.in_place_of.as_deref().is_none_or(|earlier| earlier == named)
    }

    /// OpenID Connect gives `offline_access` only with a consent screen. Entra needs none, and there
    /// it would stop those who may not consent for themselves. Google has a parameter of its own.
    pub fn params_for(&self, authority: &Authority, scopes: &[String]) -> BTreeMap<String, String> {
        let consent = ("prompt", "consent");
        let usual = match authority.authorization_endpoint.as_ref().and_then(Url::host_str) {
            Some("accounts.google.com") => vec![("access_type", "offline"), consent],
            Some("login.microsoftonline.com") => Vec::new(),
            _ => Vec::from_iter(scopes.iter().any(|scope| scope == OFFLINE).then_some(consent)),
        };
        usual
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(self.authorization_params.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_issuer_is_asked_for_offline_access_in_its_own_way() {
        let at = |page: &str, scope: &str| {
            let metadata = serde_json::json!({"issuer": page, "authorization_endpoint": page, "token_endpoint": page});
            Options::default()
                .params_for(&serde_json::from_value(metadata).unwrap(), &[scope.to_owned()])
        };
        assert_eq!(
            at("https://accounts.google.com/o/oauth2/v2/auth", "mail")["access_type"],
            "offline"
        );
        assert_eq!(at("https://id.example.com/authorize", OFFLINE)["prompt"], "consent");
        assert!(at("https://id.example.com/authorize", "mail").is_empty());
        assert!(at("https://login.microsoftonline.com/common/authorize", OFFLINE).is_empty());
    }
}
