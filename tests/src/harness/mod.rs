//! What the tests share.

mod api;
mod cluster;
pub mod costly;
pub mod dns;
mod home;
mod identity_provider;
mod issuer;
mod mail;
mod nginx;
mod process;
mod proxy;
mod scim;
mod site;
mod stack;
mod upstream;
mod world;

use std::time::Duration;

pub use api::{Answer, Org, PASSWORD, UPSTREAM_CREDENTIAL, client, new_address, send, token_in};
pub use cluster::{Certificate, Cluster};
pub use home::Home;
pub use identity_provider::{IdentityProvider, person};
pub use issuer::Issuer;
pub use mail::Mailbox;
pub use nginx::Nginx;
pub use process::{Process, exchange, free_port, memory_mib, repository, run, toolgate};
pub use proxy::{Events, MODERN, Proxy, event, modern, request};
pub use scim::Scim;
pub use serde_json::{Value, json};
pub use site::Visitor;
pub use stack::{Replica, Stack, command, stack};
pub use upstream::{Seen, Upstream, raw, reply, tool};
pub use world::{ROLES, Route, World, api_routes, page_routes, shape};

/// A server under a policy, and a grant for it, in an organization of its own.
pub struct Setup {
    pub org: Org,
    pub upstream: Upstream,
    pub server: String,
    pub policy: String,
    pub proxy: Proxy,
}

impl Setup {
    /// The server has the tools `ok` and `secret`.
    pub async fn new(policy: Value) -> Self {
        Self::with_tools(policy, vec![tool("ok", "Gets a thing."), tool("secret", "Gets another.")])
            .await
    }

    pub async fn hiding_secret() -> Self {
        let tools = vec![json!({"name": "ok"}), json!({"name": "secret"})];
        Self::with_tools(json!({"default": "allow", "hide": ["secret"]}), tools).await
    }

    pub async fn with_tools(policy: Value, tools: Vec<Value>) -> Self {
        Self::on(stack(), policy, tools).await
    }

    pub async fn on(stack: &Stack, policy: Value, tools: Vec<Value>) -> Self {
        let (org, upstream) = (stack.sign_up().await, Upstream::start(tools).await);
        let server = org.register(&upstream.url).await.id();
        let policy = org.policy(&server, policy).await;
        let proxy = org.grant(&server, &policy).await;
        upstream.take();
        Self { org, upstream, server, policy, proxy }
    }

    pub async fn speak_both_eras(&self) {
        self.upstream.speak(&["2026-07-28", "2025-11-25"]);
        self.org.post(&format!("/servers/{}/refresh", self.server), json!({})).await.expect(200);
        self.upstream.take();
    }

    pub async fn another_grant(&self) -> Proxy {
        self.org.grant(&self.server, &self.policy).await
    }

    /// A team's URL under its policy, with more keys in the grant. It has no token.
    pub async fn team_url(&self, mut grant: Value) -> Proxy {
        for (key, value) in [
            ("server_id", &*self.server),
            ("policy_id", &self.policy),
            ("name", "Team"),
            ("access", "team"),
        ] {
            grant[key] = value.into();
        }
        Proxy::new(
            self.org.post("/grants", grant).await.expect(201).id(),
            String::new(),
            self.org.gateways.clone(),
        )
    }

    pub async fn edit(&self, document: Value) {
        self.org
            .put(&format!("/policies/{}", self.policy), json!({"document": document}))
            .await
            .expect(200);
    }

    /// The first counter's count. A refund travels apart from the reply, so this waits for it.
    pub async fn assert_used(&self, expected: Value) {
        let path = format!("/grants/{}/counters", self.proxy.id);
        eventually(&format!("a count of {expected}"), async || {
            (self.org.get(&path).await["items"][0]["used"] == expected).then_some(())
        })
        .await;
    }
}

/// A policy that allows `ok` this many times a month.
pub fn limited(max: u32) -> Value {
    json!({"default": "deny", "tools": {"ok": {"limits": [{"counter": "calls", "window": "month", "max": max}]}}})
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..600 {
        if let Some(found) = attempt().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("gave up waiting for {what}");
}

/// Waits for the next minute if little is left of this one.
pub async fn start_of_a_window() {
    let second = toolgate_core::clock::now().timestamp() as u64 % 60;
    if second > 45 {
        tokio::time::sleep(Duration::from_secs(60 - second)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: impl std::fmt::Display, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in {text}");
}

/// A policy under which `ok` needs approval, with more keys in its rule.
pub fn needing_approval(mut rule: Value) -> Value {
    rule["action"] = "require_approval".into();
    json!({"default": "deny", "tools": {"ok": rule}})
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
