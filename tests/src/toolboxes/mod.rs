//! Several servers behind one URL.

mod accounts;
mod eras;
mod inspection;
mod judging;
mod names;
mod sessions;

use reqwest::RequestBuilder;

use crate::harness::*;

fn allow() -> Value {
    json!({"default": "allow"})
}

fn with(mut base: Value, more: &Value) -> Value {
    more.as_object().unwrap().iter().for_each(|(key, value)| base[key] = value.clone());
    base
}

async fn grant_body(org: &Org, toolbox: &str, policy: Value, terms: &Value) -> Value {
    let policy = org
        .post("/policies", json!({"toolbox_id": toolbox, "name": "Across", "document": policy}))
        .await
        .expect(201)
        .id();
    with(json!({"toolbox_id": toolbox, "name": "Agent", "policy_id": policy}), terms)
}

pub async fn grant_under(org: &Org, toolbox: &str, policy: Value, terms: Value) -> Proxy {
    org.grant_with(grant_body(org, toolbox, policy, &terms).await).await
}

/// The grant, and the admin's personal token for it, on these terms.
pub async fn team_grant_under(
    org: &Org,
    toolbox: &str,
    policy: Value,
    terms: Value,
) -> (Answer, Proxy) {
    let grant = org
        .post("/grants", grant_body(org, toolbox, policy, &json!({"access": "team"})).await)
        .await
        .expect(201);
    let issued = org
        .post(&format!("/grants/{}/tokens", grant.id()), with(json!({"name": "Script"}), &terms))
        .await;
    let proxy = Proxy::new(grant.id(), issued.expect(201).string("/token"), org.gateways.clone());
    (grant, proxy)
}

struct Member {
    upstream: Upstream,
    server: String,
    policy: String,
}

/// A toolbox whose members have the prefixes `a`, `b` and so on, and each a credential of its own.
struct Boxed {
    org: Org,
    id: String,
    members: Vec<Member>,
    proxy: Proxy,
}

impl Boxed {
    /// Each member has the tools `ok` and `secret`, and one of these policies.
    async fn new(policies: &[Value]) -> Self {
        let mut upstreams = Vec::new();
        for _ in policies {
            upstreams.push(
                Upstream::start(vec![tool("ok", "Gets a thing."), tool("secret", "Gets another.")])
                    .await,
            );
        }
        Self::of(stack(), upstreams, policies).await
    }

    async fn of(stack: &Stack, upstreams: Vec<Upstream>, policies: &[Value]) -> Self {
        let (org, mut members) = (stack.sign_up().await, Vec::new());
        for ((upstream, policy), name) in
            upstreams.into_iter().zip(policies.iter().cycle()).zip('A'..)
        {
            let body = json!({"name": format!("{name} MCP server"), "url": upstream.url, "headers": {"Authorization": format!("Bearer for-{name}")}});
            let server = org.post("/servers", body).await.expect(201).id();
            upstream.take();
            members.push(Member {
                policy: org.policy(&server, policy.clone()).await,
                server,
                upstream,
            });
        }
        let servers = Vec::from_iter(members.iter().map(Member::entry));
        let id = org
            .post("/toolboxes", json!({"name": "Tools", "servers": servers}))
            .await
            .expect(201)
            .id();
        Self { proxy: grant_under(&org, &id, allow(), json!({})).await, org, id, members }
    }

    async fn edit(&self, body: Value) -> Answer {
        self.org.patch(&format!("/toolboxes/{}", self.id), body).await
    }

    async fn grant(&self, policy: Value) -> Proxy {
        grant_under(&self.org, &self.id, policy, json!({})).await
    }
}

impl Member {
    fn entry(&self) -> Value {
        json!({"server_id": self.server, "policy_id": self.policy})
    }

    /// Those of this method that have arrived since the last time.
    fn got(&self, method: &str) -> Vec<Seen> {
        self.upstream.take().into_iter().filter(|seen| seen.is(method)).collect()
    }
}

fn call(tool: &str) -> Value {
    request("tools/call", json!({"name": tool, "arguments": {}}))
}

/// With the headers that the modern era requires, from a client that shows forms.
fn posting_modern(proxy: &Proxy, method: &str, params: Value) -> RequestBuilder {
    let name = params["name"].as_str().or(params["uri"].as_str()).map(str::to_owned);
    let mut message = modern(method, params);
    message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
        json!({"elicitation": {}});
    let posting =
        proxy.posting(message).header("mcp-protocol-version", MODERN).header("mcp-method", method);
    name.into_iter().fold(posting, |posting, name| posting.header("mcp-name", name))
}

/// A legacy client's session, in which it shows forms.
async fn session_with_forms(proxy: &Proxy) -> String {
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {}, "tasks": {}}, "clientInfo": {"name": "test", "version": "1"}});
    let answer = proxy.post(request("initialize", hello)).await.expect(200);

    answer.header("mcp-session-id").unwrap().to_owned()
}
