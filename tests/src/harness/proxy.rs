//! A raw client of one grant's proxy URL. Its requests take turns over the gateways.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Answer, client, send};

pub const MODERN: &str = "2026-07-28";

pub fn event(mut message: Value) -> String {
    message["jsonrpc"] = json!("2.0");
    format!("data: {message}\n\n")
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
}

pub fn modern(method: &str, mut params: Value) -> Value {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    request(method, params)
}

#[derive(Clone)]
pub struct Proxy {
    pub id: String,
    pub token: String,
    pub client: Client,
    pub gateways: Vec<String>,
    pub turn: Arc<AtomicUsize>,
}

impl Proxy {
    pub fn new(id: String, token: String, gateways: Vec<String>) -> Self {
        Self { id, token, gateways, client: client(), turn: Arc::default() }
    }

    pub fn through(&self, gateway: &str) -> Self {
        Self { gateways: vec![gateway.to_owned()], ..self.clone() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub fn url(&self) -> String {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        format!("{}/mcp/{}", self.gateways[turn % self.gateways.len()], self.id)
    }

    pub fn request(&self, method: Method) -> RequestBuilder {
        self.client.request(method, self.url()).bearer_auth(&self.token)
    }

    pub fn posting(&self, body: impl ToString) -> RequestBuilder {
        self.request(Method::POST).header("content-type", "application/json").body(body.to_string())
    }

    pub async fn post(&self, body: impl ToString) -> Answer {
        send(self.posting(body)).await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Answer {
        self.post(request("tools/call", json!({"name": tool, "arguments": arguments}))).await
    }

    /// What becomes of a call to `ok`, on which the gateways must agree: `ran`, a refusal's code or a status.
    pub async fn fate(&self) -> String {
        let mut fates = Vec::new();
        for _ in &self.gateways {
            fates.push(match self.call("ok", json!({})).await {
                answer if answer.ran() => "ran".to_owned(),
                answer => answer.decision()["code"]
                    .as_str()
                    .map_or(answer.status.to_string(), str::to_owned),
            });
        }
        assert!(fates.iter().all(|fate| *fate == fates[0]), "{fates:?}");
        fates.remove(0)
    }

    pub async fn wait_until_it_runs(&self, tool: &str) {
        super::eventually("a call to run", async || {
            self.call(tool, json!({})).await.ran().then_some(())
        })
        .await;
    }

    pub async fn list(&self) -> Answer {
        self.post(request("tools/list", json!({}))).await
    }

    /// Gives the session's id.
    pub async fn initialize(&self) -> String {
        let answer = self
            .post(request("initialize", json!({"protocolVersion": "2025-11-25"})))
            .await
            .expect(200);
        answer.header("mcp-session-id").unwrap().to_owned()
    }
}

/// A stream, read one event at a time.
pub struct Events(Response, String);

impl Events {
    pub async fn open(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self(response, String::new())
    }

    /// The next event's lines; `None` once the stream has ended.
    pub async fn next_raw(&mut self) -> Option<String> {
        loop {
            if let Some((event, rest)) = self.1.clone().split_once("\n\n") {
                self.1 = rest.to_owned();
                return Some(event.to_owned());
            }
            self.1 += str::from_utf8(&self.0.chunk().await.unwrap()?).unwrap();
        }
    }

    /// The next message.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let event = self.next_raw().await?;
            let data: Vec<_> =
                event.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
            if !data.concat().is_empty() {
                return Some(serde_json::from_str(&data.join("\n")).unwrap());
            }
        }
    }
}
