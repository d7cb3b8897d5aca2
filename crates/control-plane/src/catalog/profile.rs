//! Who a server is, how it is signed in to, and what it offers. Each claim says what was checked.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolgate_client::AuthPosture;
use toolgate_core::text::printable;
use toolgate_core::tool::Category;
use toolgate_risk::{Finding, Summary};
use url::Url;
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Profile {
    pub identity: ServerIdentity,
    /// Found by asking with no credential.
    pub auth: AuthPosture,
    pub capabilities: Capabilities,
    /// About the server as a whole; each tool has its own.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ServerIdentity {
    /// True only if the server answered over TLS, on a host inside its registry namespace's domain.
    pub verified: bool,
    pub checks: Vec<IdentityCheck>,
    /// What the server calls itself, which proves nothing.
    pub reported_name: Option<String>,
    pub reported_version: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct IdentityCheck {
    /// `tls`, `namespace_and_host` or `namespace_and_repository`.
    pub check: String,
    /// Null where there was nothing to check.
    pub passed: Option<bool>,
    pub detail: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Capabilities {
    pub tools_by_category: BTreeMap<Category, usize>,
    /// Null where the server wasn't asked.
    pub resources: Option<bool>,
    pub prompts: Option<bool>,
    /// Those that it named when it was asked; it may speak older ones too.
    pub protocol_versions: Vec<String>,
    /// Roughly what the definitions cost in a model's context.
    pub approximate_tokens: usize,
}

/// What a profile is made from.
#[derive(Debug, Default)]
pub struct Observed<'a> {
    pub url: Option<&'a Url>,
    /// Whether this service has had an HTTP answer from that URL.
    pub has_answered: bool,
    /// As the registry has it: `com.example/server`.
    pub registry_name: Option<&'a str>,
    pub repository: Option<&'a str>,
    pub server_info: Option<&'a Value>,
    pub capabilities: Option<&'a Value>,
    pub protocol_versions: &'a [String],
}

fn check(check: &str, passed: Option<bool>, detail: impl Into<String>) -> IdentityCheck {
    IdentityCheck { check: check.to_owned(), passed, detail: detail.into() }
}

impl Observed<'_> {
    fn namespace(&self) -> Option<String> {
        Some(self.registry_name?.split_once('/')?.0.to_lowercase())
    }

    fn tls(&self) -> IdentityCheck {
        let (passed, detail) =
            match self.url.map(|url| (url.scheme(), url.host_str().unwrap_or_default())) {
                None => (None, "It has no remote address.".to_owned()),
                Some(("http", host)) => (
                    Some(false),
                    format!("It is reached without TLS, so nothing shows that it is {host}."),
                ),
                Some((_, host)) if self.has_answered => (
                    Some(true),
                    format!("It answered with a certificate that is valid for {host}."),
                ),
                Some((_, host)) => (None, format!("No answer has come from {host}.")),
            };
        check("tls", passed, detail)
    }

    /// The registry has publishers prove that they control their namespace's domain.
    fn namespace_and_host(&self) -> IdentityCheck {
        let (passed, detail) = match (self.namespace(), self.url.and_then(Url::host_str)) {
            (None, _) => (None, "No registry entry is known for it.".to_owned()),
            (_, None) => {
                (None, "It has no host to compare with its registry namespace.".to_owned())
            }
            (Some(namespace), Some(host)) => {
                let domain = namespace.rsplit('.').collect::<Vec<_>>().join(".");
                let agrees = domain.contains('.')
                    && (host == domain || host.ends_with(&format!(".{domain}")));
                let verdict = if agrees { "is" } else { "is not" };
                (
                    Some(agrees),
                    format!(
                        "Its host, {host}, {verdict} within {domain}, the domain of its registry namespace."
                    ),
                )
            }
        };
        check("namespace_and_host", passed, detail)
    }

    fn namespace_and_repository(&self) -> IdentityCheck {
        let repository = self.repository.and_then(|text| Url::parse(text).ok());
        let owner = repository
            .as_ref()
            .filter(|url| url.host_str() == Some("github.com"))
            .and_then(|url| url.path_segments()?.next());
        let namespace = self.namespace();
        let (passed, detail) = match (namespace.as_deref().and_then(|namespace| namespace.strip_prefix("io.github.")), owner) {
            (Some(account), Some(owner)) if owner.eq_ignore_ascii_case(account) => {
                (Some(true), format!("The GitHub account {account} published it, and owns the repository that it names."))
            }
            (Some(account), Some(owner)) => (Some(false), format!("The GitHub account {account} published it, but the repository that it names is {owner}'s.")),
            _ => (None, "It wasn't published by a GitHub account that its repository could be compared with.".to_owned()),
        };
        check("namespace_and_repository", passed, detail)
    }

    pub fn profile(&self, auth: AuthPosture, summary: Summary) -> Profile {
        let checks = vec![self.tls(), self.namespace_and_host(), self.namespace_and_repository()];
        let reported =
            |key: &str| Some(printable(self.server_info?[key].as_str()?, 100).into_owned());
        let offers = |key: &str| {
            self.capabilities.filter(|all| all.is_object()).map(|all| all[key].is_object())
        };
        Profile {
            identity: ServerIdentity {
                verified: checks[..2].iter().all(|check| check.passed == Some(true))
                    && checks[2].passed != Some(false),
                reported_name: reported("name"),
                reported_version: reported("version"),
                checks,
            },
            auth,
            capabilities: Capabilities {
                tools_by_category: summary.tools_by_category,
                resources: offers("resources"),
                prompts: offers("prompts"),
                protocol_versions: self.protocol_versions.to_vec(),
                approximate_tokens: summary.approximate_tokens,
            },
            findings: summary.findings,
        }
    }
}

#[cfg(test)]
#[test]
fn identity_is_verified_only_on_evidence() {
    for (url, has_answered, registry_name, verified) in [
        ("https://mcp.example.com/mcp", true, Some("com.example/tools"), true),
        ("https://mcp.example.com/mcp", false, Some("com.example/tools"), false),
        ("http://mcp.example.com/mcp", true, Some("com.example/tools"), false),
        ("https://notexample.com/mcp", true, Some("com.example/tools"), false),
        ("https://example.com.evil.example/mcp", true, Some("com.example/tools"), false),
        ("https://example.com/mcp", true, Some("com/tools"), false),
        ("https://mcp.example.com/mcp", true, None, false),
    ] {
        let url = url.parse().unwrap();
        let claim = serde_json::json!({"name": "The official server"});
        let observed = Observed {
            url: Some(&url),
            has_answered,
            registry_name,
            server_info: Some(&claim),
            ..Observed::default()
        };
        assert_eq!(
            observed.profile(AuthPosture::Open, Summary::of([])).identity.verified,
            verified,
            "{url} {registry_name:?}"
        );
    }
}
