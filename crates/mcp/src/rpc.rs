//! JSON-RPC error codes, and replies built around an id that keeps its spelling.

use std::fmt::Display;

use serde_json::{Value, json};
use toolgate_core::json::quote;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;
/// Only in the legacy era.
pub const NO_SUCH_RESOURCE: i64 = -32002;

/// A key in an error's `data`.
pub const UNANSWERED: &str = "toolgate/unanswered";

/// Why a message is not passed on.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: i64,
    pub message: String,
    pub data: Option<Box<Value>>,
}

impl Fault {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    /// Stands in for a response that never came. The tool reported nothing, so a gateway refunds nothing.
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self::new(INTERNAL_ERROR, message).with_data(json!({UNANSWERED: true}))
    }

    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }

    /// `id` is JSON text, `null` where the request's id is unknown.
    pub fn reply(&self, id: &str, data: Option<Value>) -> String {
        let mut error = json!({"code": self.code, "message": self.message});
        if let Some(data) = data.or_else(|| self.data.as_deref().cloned()) {
            error["data"] = data;
        }
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
    }
}

/// `id`, `result` and `params` are JSON here.
pub fn result_reply(id: &str, result: impl Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

pub fn request(id: &str, method: &str, params: impl Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#, quote(method))
}

pub fn notification(method: &str, params: impl Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, quote(method))
}

pub fn cancellation(id: &str) -> String {
    notification("notifications/cancelled", format_args!(r#"{{"requestId":{id}}}"#))
}
