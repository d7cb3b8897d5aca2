//! The Model Context Protocol on the wire, in both eras: "legacy" is 2025-03-26 to 2025-11-25, with
//! a handshake and sessions; "modern" is 2026-07-28, where each request stands alone.

pub mod body;
pub mod challenge;
pub mod eras;
pub mod headers;
mod keys;
pub mod message;
mod method;
pub mod reply;
pub mod rpc;
pub mod saved;
pub mod serving;
pub mod skim;
pub mod sse;

pub use message::Message;
pub use method::Method;

pub const MODERN_VERSION: &str = "2026-07-28";
pub const LEGACY_VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

/// Keys of `_meta`.
pub mod meta {
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
    pub const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
    /// Our bridge sets it where it can only guess which call a server's message belongs to.
    pub const OF_ANY_CALL: &str = "toolgate/ofAnyCall";

    pub fn is_of_any_call(params: toolgate_core::json::Json<'_>) -> bool {
        params.get("_meta").and_then(|meta| meta.get(OF_ANY_CALL)).is_some()
    }
}
