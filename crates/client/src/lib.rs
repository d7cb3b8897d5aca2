//! A client that does one thing: list what a server has, in whichever era the server speaks.

mod http;
pub mod link;
mod linked;
mod probe;
mod quoting;
mod standing_in;

use std::collections::HashSet;
use std::time::Duration;

use ::http::{HeaderMap, StatusCode, Uri};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toolgate_core::json::Json;
use toolgate_core::text::{byte_size, printable};
use toolgate_core::tool::{BadDefinition, ToolDefinition};
use toolgate_core::toolbox::Resources;
use toolgate_egress::{Egress, SendError};

use self::http::Connection;
pub use self::probe::{AuthPosture, get_json};
pub use self::quoting::{evident_credentials, without_credentials};
use crate::link::Link;
use toolgate_mcp::challenge::Challenge;
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{LEGACY_VERSIONS, MODERN_VERSION, meta, rpc};

#[derive(Debug, Clone, Copy)]
pub struct DiscoveryLimits {
    pub max_tools: usize,
    pub max_pages: usize,
    /// For all the replies together.
    pub max_bytes: usize,
    pub timeout: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Discovery {
    /// The one that was used comes first.
    pub protocol_versions: Vec<String>,
    /// The server's own name and version, unverified.
    pub server_info: Value,
    pub capabilities: Value,
    pub tools: Vec<ToolDefinition>,
    /// `None` where the server offers prompts, and didn't list them.
    pub prompts: Option<Vec<ToolDefinition>>,
    pub instructions: Option<ToolDefinition>,
    /// These two are found out only by [`discover_fully`]. `None` where the server didn't say.
    pub resources: Option<Resources>,
    pub refuses_legacy: Option<bool>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the server could not be reached: {0}")]
    Send(#[from] SendError),
    #[error("the server did not finish within the limit of {} s", .0.as_secs())]
    Timeout(Duration),
    #[error(
        "the server answered HTTP {status}: it wants a credential, or refused the one that it was given"
    )]
    Unauthorized { status: StatusCode, challenge: Challenge },
    #[error("the server ended before it answered ({0})")]
    Ended(String),
    #[error(
        "the server speaks the 2024 HTTP+SSE transport; run `toolgate bridge --sse {0}`, and register the URL that it prints"
    )]
    OldTransport(String),
    #[error(
        "the server answered HTTP {0}; check that the URL is its MCP endpoint, which often ends in /mcp"
    )]
    Status(StatusCode),
    #[error("the server answered `{method}` with error {code}: {message}")]
    Rpc { method: &'static str, code: i64, message: String },
    #[error("the server doesn't speak MCP as expected: {0}")]
    Protocol(&'static str),
    #[error("the server's list is over the limit of {0}")]
    TooLarge(String),
    #[error("the server's list is over the limit of {}", byte_size(*.0))]
    TooManyBytes(usize),
}

/// The `result`, or the `error` as `Err`. Only what is known to be small is made into a tree.
type Answer = Result<Box<RawValue>, Box<RawValue>>;

/// A handshake's result, but for its instructions.
const HANDSHAKE_BYTES: usize = 256 << 10;

fn answer(reply: &Reply<'_>) -> Option<Answer> {
    let payload = RawValue::from_string(reply.payload_json.raw().to_owned()).ok()?;
    Some(if reply.kind == ReplyKind::Result { Ok(payload) } else { Err(payload) })
}

/// For a server's question. There is nobody to ask, and no folder to offer.
fn answer_to(question: &Reply<'_>) -> Option<String> {
    let (ReplyKind::Initiated(method), Some(id)) = (&question.kind, question.id) else {
        return None;
    };
    Some(match &**method {
        "roots/list" => rpc::result_reply(id.raw(), json!({"roots": []})),
        "ping" => rpc::result_reply(id.raw(), json!({})),
        _ => {
            rpc::Fault::new(rpc::METHOD_NOT_FOUND, "Nobody is there to ask.").reply(id.raw(), None)
        }
    })
}

/// Gives the result as a tree, and its instructions.
fn read_handshake(result: &RawValue) -> Result<(Value, Option<ToolDefinition>), DiscoveryError> {
    let instructions = Json::of(result).get("instructions").filter(|text| text.raw() != "null");
    if result.get().len() - instructions.map_or(0, |text| text.raw().len()) > HANDSHAKE_BYTES {
        return Err(DiscoveryError::TooLarge(format!(
            "{} for a handshake",
            byte_size(HANDSHAKE_BYTES)
        )));
    }
    let members = Json::of(result).members().into_iter().flatten();
    let others = members.filter(|member| member.key != "instructions");
    let tree = others.map(|member| (member.key, member.value.to_value())).collect();
    Ok((tree, instructions.and_then(|text| ToolDefinition::of_instructions(text).ok())))
}

/// A way to a server.
trait Channel {
    async fn exchange(&mut self, request: &Value) -> Result<Answer, DiscoveryError>;
    async fn notify(&mut self, notification: &Value) -> Result<(), DiscoveryError>;
    /// For a transport that repeats the revision outside the message.
    fn speak(&mut self, _version: Option<&str>) {}
    async fn close(&mut self);
    fn without_credentials(&self, text: &str) -> String {
        text.to_owned()
    }
}

struct Client<C> {
    channel: C,
    capabilities: Value,
    is_modern: bool,
    last_id: u64,
}

/// Any session that this opens is closed again, unless the future is dropped before it finishes.
pub async fn discover(
    egress: &Egress,
    uri: &Uri,
    credentials: &HeaderMap,
    limits: DiscoveryLimits,
) -> Result<Discovery, DiscoveryError> {
    discover_at(egress, uri, credentials, limits, false).await
}

/// Likewise, with all that it takes to answer in the server's place.
pub async fn discover_fully(
    egress: &Egress,
    uri: &Uri,
    credentials: &HeaderMap,
    limits: DiscoveryLimits,
) -> Result<Discovery, DiscoveryError> {
    discover_at(egress, uri, credentials, limits, true).await
}

async fn discover_at(
    egress: &Egress,
    uri: &Uri,
    credentials: &HeaderMap,
    limits: DiscoveryLimits,
    is_full: bool,
) -> Result<Discovery, DiscoveryError> {
    let mut client = Client::new(Connection::new(egress, uri, credentials, limits.max_bytes));
    let work = async {
        let mut probe = tokio::time::timeout(limits.timeout / 3, client.open_modern()).await;
        // It ignores the probe, or was starting up. Any answer to the handshake shows that it is awake.
        if probe.is_err() {
            let _ = client.open_legacy().await;
            client.channel.close().await;
            probe = tokio::time::timeout(limits.timeout / 6, client.open_modern()).await;
        }
        let mut discovery = match probe.unwrap_or(Err(DiscoveryError::Timeout(limits.timeout))) {
            Ok(discovery) => discovery,
            // This says nothing about the era, and `initialize` would meet the same.
            Err(DiscoveryError::Send(error)) if error.never_sent() => return Err(error.into()),
            Err(probed) => {
                client.channel.close().await;
                match client.open_legacy().await {
                    Err(_) if matches!(probed, DiscoveryError::Unauthorized { .. }) => {
                        return Err(probed);
                    }

                    Err(DiscoveryError::Status(_) | DiscoveryError::Protocol(_))
                        if link::is_offered_at(egress, uri, credentials).await =>
                    {
                        // A key may be in the query, or in the path.
                        let scheme = uri.scheme_str().unwrap_or_default();
                        let host = uri.authority().map_or("", |authority| authority.as_str());
                        let path = client.channel.without_credentials(uri.path());
                        return Err(DiscoveryError::OldTransport(format!(
                            "{scheme}://{host}{path}"
                        )));
                    }
                    opened => opened?,
                }
            }
        };
        list_all(&mut client, &mut discovery, limits).await.map(|()| discovery)
    };
    let mut outcome = tokio::time::timeout(limits.timeout, work).await;
    if let (Ok(Ok(discovery)), true) = (&mut outcome, is_full) {
        client.complete(discovery, limits).await;
    }
    client.channel.close().await;
    outcome.unwrap_or(Err(DiscoveryError::Timeout(limits.timeout)))
}

/// Ends the server once its tools are listed.
pub async fn discover_over(
    link: Link,
    limits: DiscoveryLimits,
) -> Result<Discovery, DiscoveryError> {
    let mut client =
        Client::new(linked::Linked { link, max_bytes: limits.max_bytes, read_bytes: 0 });
    let work = async {
        // Some older programs die of a request that they don't know, so the handshake comes first.
        let mut discovery = match client.open_legacy().await {
            Err(error @ DiscoveryError::Rpc { .. }) => {
                client.open_modern().await.map_err(|_| error)?
            }
            opened => opened?,
        };
        list_all(&mut client, &mut discovery, limits).await.map(|()| discovery)
    };
    let outcome = tokio::time::timeout(limits.timeout, work).await;
    client.channel.close().await;
    outcome.unwrap_or(Err(DiscoveryError::Timeout(limits.timeout)))
}

fn client_info() -> Value {
    json!({"name": "toolgate", "version": env!("CARGO_PKG_VERSION")})
}

fn revision(version: &Value) -> Option<String> {
    let is_date = |text: &&str| {
        text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
    };
    version.as_str().filter(is_date).map(str::to_owned)
}

impl Discovery {
    fn new(
        protocol_versions: Vec<String>,
        server_info: &Value,
        result: &Value,
        instructions: Option<ToolDefinition>,
    ) -> Self {
        let server_info = server_info.clone();
        let capabilities = result["capabilities"].clone();
        Self { protocol_versions, server_info, capabilities, instructions, ..Self::default() }
    }
}

impl<C: Channel> Client<C> {
    fn new(channel: C) -> Self {
        // Some servers list a tool only for a client that it could ask.
        let capabilities =
            json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}});
        Self { channel, capabilities, is_modern: false, last_id: 0 }
    }

    fn speak(&mut self, version: Option<&str>) {
        self.is_modern = version == Some(MODERN_VERSION);
        self.channel.speak(version);
    }

    async fn request(
        &mut self,
        method: &'static str,
        mut params: Value,
    ) -> Result<Box<RawValue>, DiscoveryError> {
        if self.is_modern {
            params["_meta"] = json!({meta::PROTOCOL_VERSION: MODERN_VERSION, meta::CLIENT_CAPABILITIES: self.capabilities, meta::CLIENT_INFO: client_info()});
        }
        self.last_id += 1;
        let request =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.channel.exchange(&request).await?.map_err(|error| {
            let part = |key: &str| Json::of(&error).get(key).unwrap_or(Json::NULL);
            let said =
                self.channel.without_credentials(&part("message").as_str().unwrap_or_default());
            let message = printable(&said, 200).into_owned();
            DiscoveryError::Rpc {
                method,
                code: part("code").raw().parse().unwrap_or_default(),
                message,
            }
        })
    }

    async fn open_modern(&mut self) -> Result<Discovery, DiscoveryError> {
        self.speak(Some(MODERN_VERSION));
        let (result, instructions) =
            read_handshake(&self.request("server/discover", json!({})).await?)?;
        let mut versions = Vec::from_iter(
            result["supportedVersions"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(revision)
                .take(20),
        );
        let at = versions.iter().position(|version| version == MODERN_VERSION);
        versions.swap(
            0,
            at.ok_or(DiscoveryError::Protocol("it supports no revision that is known here"))?,
        );
        Ok(Discovery::new(versions, &result["_meta"][meta::SERVER_INFO], &result, instructions))
    }

    async fn open_legacy(&mut self) -> Result<Discovery, DiscoveryError> {
        self.speak(None);
        let params = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": self.capabilities, "clientInfo": client_info()});
        let (result, instructions) = read_handshake(&self.request("initialize", params).await?)?;
        let version = revision(&result["protocolVersion"]).ok_or(DiscoveryError::Protocol(
            "its answer to `initialize` has no protocol version",
        ))?;
        self.speak(Some(&version));
        self.channel
            .notify(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))
            .await?;
        Ok(Discovery::new(vec![version], &result["serverInfo"], &result, instructions))
    }
}

async fn list_all(
    client: &mut Client<impl Channel>,
    discovery: &mut Discovery,
    limits: DiscoveryLimits,
) -> Result<(), DiscoveryError> {
    discovery.tools =
        match list(client, "tools/list", "tools", &mut discovery.warnings, limits).await {
            Err(DiscoveryError::Rpc { code: rpc::METHOD_NOT_FOUND, .. })
                if discovery.capabilities["tools"].is_null() =>
            {
                Vec::new()
            }
            tools => tools?,
        };
    // Gateways check the prompts that pass them, so the tools needn't be lost over these.
    discovery.prompts = match discovery.capabilities["prompts"].is_null() {
        true => Some(Vec::new()),
        false => {
            let mut unheeded = Vec::new();
            let listing = list(client, "prompts/list", "prompts", &mut unheeded, limits);
            tokio::time::timeout(limits.timeout / 5, listing).await.ok().and_then(Result::ok)
        }
    };
    Ok(())
}

async fn list(
    client: &mut Client<impl Channel>,
    method: &'static str,
    key: &str,
    warnings: &mut Vec<String>,
    limits: DiscoveryLimits,
) -> Result<Vec<ToolDefinition>, DiscoveryError> {
    let mut found = Vec::new();
    let mut names = HashSet::new();
    let mut cursors = HashSet::new();
    let mut params = json!({});
    let mut count = 0;
    for _ in 0..limits.max_pages {
        let page = client.request(method, params).await?;
        let page = Json::of(&page);
        let Some(items) = page.get(key).and_then(Json::elements) else {
            return Err(DiscoveryError::Protocol(
                "its answer to `tools/list` has no list of tools",
            ));
        };
        for item in items {
            count += 1;
            if count > limits.max_tools {
                return Err(DiscoveryError::TooLarge(format!("{} {key}", limits.max_tools)));
            }
            tokio::task::consume_budget().await;
            let warning = match ToolDefinition::read(item.raw()) {
                Ok(item) if names.insert(item.name().to_owned()) => {
                    found.push(item);
                    continue;
                }
                Ok(item) => format!(
                    "`{}` is listed more than once; the first is kept",
                    printable(item.name(), 80)
                ),
                Err(BadDefinition::Nameless) => "a tool with no name was left out".to_owned(),
                Err(BadDefinition::TooLarge) => {
                    let name = item.get("name").and_then(Json::as_str).unwrap_or_default();
                    format!(
                        "`{}` is over the limit of {} for one definition, so it was left out",
                        printable(&name, 80),
                        byte_size(ToolDefinition::MAX_BYTES)
                    )
                }
                Err(why @ BadDefinition::Ambiguous(_)) => format!("{why}, so it was left out"),
            };
            if warnings.len() < 10 && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        let Some(cursor) = page.get("nextCursor").and_then(Json::as_str) else { return Ok(found) };
        if !cursors.insert(cursor.to_string()) {
            warnings.insert(0, "the server repeated a cursor, so listing stopped there".to_owned());
            return Ok(found);
        }
        params = json!({"cursor": cursor});
    }
    Err(DiscoveryError::TooLarge(format!("{} pages", limits.max_pages)))
}
