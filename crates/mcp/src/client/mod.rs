//! A client that does one thing: list a server's tools, in whichever era the server speaks.

mod connection;

use std::collections::HashSet;
use std::time::Duration;

use http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};
use toolgate_core::text::printable;
use toolgate_core::tool::ToolDefinition;
use toolgate_egress::{Egress, SendError};

use self::connection::Connection;
use crate::{LEGACY_VERSIONS, MODERN_VERSION, meta, rpc};

#[derive(Debug, Clone, Copy)]
pub struct DiscoveryLimits {
    pub max_tools: usize,
    pub max_pages: usize,
    /// For all the replies together.
    pub max_bytes: usize,
    pub timeout: Duration,
}

#[derive(Debug, Clone)]
pub struct Discovery {
    pub protocol_version: String,
    /// The server's own name and version, unverified.
    pub server_info: Value,
    pub capabilities: Value,
    pub tools: Vec<ToolDefinition>,
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the server could not be reached: {0}")]
    Send(#[from] SendError),
    #[error("the server did not finish within the limit of {} s", .0.as_secs())]
    Timeout(Duration),
    #[error(
        "the server answered HTTP {0}: it wants a credential, or refused the one that it was given"
    )]
    Unauthorized(StatusCode),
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
}

/// Any session that this opens is closed again, unless the future is dropped before it finishes.
pub async fn discover(
    egress: &Egress,
    uri: &Uri,
    credentials: &HeaderMap,
    limits: DiscoveryLimits,
) -> Result<Discovery, DiscoveryError> {
    let mut connection = Connection::new(egress, uri, credentials, limits.max_bytes);
    let work = async {
        let mut discovery = open(&mut connection).await?;
        list_tools(&mut connection, &mut discovery, limits).await?;
        Ok(discovery)
    };
    let outcome = tokio::time::timeout(limits.timeout, work).await;
    connection.close().await;
    outcome.unwrap_or(Err(DiscoveryError::Timeout(limits.timeout)))
}

fn client_info() -> Value {
    json!({"name": "toolgate", "version": env!("CARGO_PKG_VERSION")})
}

async fn open(connection: &mut Connection<'_>) -> Result<Discovery, DiscoveryError> {
    let described = |version: &str, server_info: &Value, result: &Value| Discovery {
        protocol_version: version.to_owned(),
        server_info: server_info.clone(),
        capabilities: result["capabilities"].clone(),
        tools: Vec::new(),
        warnings: Vec::new(),
    };
    connection.version = Some(MODERN_VERSION.to_owned());
    match connection.request("server/discover", json!({})).await {
        Ok(result)
            if result["supportedVersions"]
                .as_array()
                .is_some_and(|all| all.contains(&MODERN_VERSION.into())) =>
        {
            return Ok(described(MODERN_VERSION, &result["_meta"][meta::SERVER_INFO], &result));
        }
        // These say nothing about the era, and `initialize` would meet the same.
        Err(error @ DiscoveryError::Unauthorized(_)) => return Err(error),
        Err(DiscoveryError::Send(error)) if error.never_sent() => return Err(error.into()),
        _ => connection.close().await,
    }

    connection.version = None;
    let params = json!({"protocolVersion": LEGACY_VERSIONS[0], "capabilities": {}, "clientInfo": client_info()});
    let result = connection.request("initialize", params).await?;
    let is_revision = |version: &&str| {
        version.len() == 10 && version.bytes().all(|b| b.is_ascii_digit() || b == b'-')
    };
    let version = result["protocolVersion"].as_str().filter(is_revision);
    let version = version
        .ok_or(DiscoveryError::Protocol("its answer to `initialize` has no protocol version"))?;
    connection.version = Some(version.to_owned());
    connection.notify("notifications/initialized").await?;
    Ok(described(version, &result["serverInfo"], &result))
}

async fn list_tools(
    connection: &mut Connection<'_>,
    discovery: &mut Discovery,
    limits: DiscoveryLimits,
) -> Result<(), DiscoveryError> {
    let (mut names, mut cursors, mut params) = (HashSet::new(), HashSet::new(), json!({}));
    let mut warn = |warning: String| {
        if discovery.warnings.len() < 10 && !discovery.warnings.contains(&warning) {
            discovery.warnings.push(warning);
        }
    };
    for _ in 0..limits.max_pages {
        let mut page = match connection.request("tools/list", params).await {
            Err(DiscoveryError::Rpc { code: rpc::METHOD_NOT_FOUND, .. })
                if discovery.capabilities["tools"].is_null() =>
            {
                return Ok(());
            }
            page => page?,
        };
        let Some(Value::Array(tools)) = page.get_mut("tools").map(Value::take) else {
            return Err(DiscoveryError::Protocol(
                "its answer to `tools/list` has no list of tools",
            ));
        };
        for tool in tools {
            match ToolDefinition::try_from(tool) {
                Ok(tool) if names.insert(tool.name().to_owned()) => discovery.tools.push(tool),
                Ok(tool) => warn(format!(
                    "`{}` is listed more than once; the first is kept",
                    printable(tool.name(), 80)
                )),
                Err(_) => warn("a tool with no name was left out".to_owned()),
            }
        }
        if discovery.tools.len() > limits.max_tools {
            return Err(DiscoveryError::TooLarge(format!("{} tools", limits.max_tools)));
        }
        let Some(cursor) = page["nextCursor"].as_str() else { return Ok(()) };
        if !cursors.insert(cursor.to_owned()) {
            discovery
                .warnings
                .insert(0, "the server repeated a cursor, so listing stopped there".to_owned());
            return Ok(());
        }
        params = json!({"cursor": cursor});
    }
    Err(DiscoveryError::TooLarge(format!("{} pages", limits.max_pages)))
}
