//! A refusal, in the form that the caller's client will show to its model.

use serde_json::{Value, json};
use toolgate_core::ids::{self, CallId};
use toolgate_ledger::OpenApproval;
use toolgate_mcp::rpc::{self, Fault};
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Code, Refusal};

/// The gateway's own JSON-RPC error codes, outside the range that the protocol reserves.
const DENIED: i64 = -31403;
const UNAVAILABLE: i64 = -31503;

const DETAILS_KEY: &str = "toolgate/decision";

#[derive(Debug)]
pub struct Refused {
    pub refusal: Refusal,
    pub rule: Option<String>,
    pub call_id: CallId,
    pub approval: Option<OpenApproval>,
}

impl Refused {
    pub fn unavailable(why: impl std::fmt::Display) -> Self {
        let refusal = Refusal::new(Code::Unavailable, why.to_string());
        Self { refusal, rule: None, call_id: ids::generate(), approval: None }
    }

    pub fn is_unavailable(&self) -> bool {
        self.refusal.code == Code::Unavailable
    }

    fn details(&self) -> Value {
        let mut details = json!({"code": self.refusal.code, "rule": self.rule});
        if let Some(seconds) = self.refusal.retry_after_seconds {
            details["retry_after_seconds"] = seconds.into();
        }
        if let Some(approval) = &self.approval {
            details["approval_id"] = json!(approval.id);
        }
        details["call_id"] = json!(self.call_id);
        json!({DETAILS_KEY: details})
    }

    /// As a JSON-RPC error, under an id given as JSON text.
    pub fn error(&self, id: &str) -> String {
        let code = if self.is_unavailable() { UNAVAILABLE } else { DENIED };
        Fault::new(code, &self.refusal.message).reply(id, Some(self.details()))
    }

    /// Whether the caller is told that there is no such method.
    pub fn hides_method(&self, method: Method) -> bool {
        matches!(method, Method::Unknown | Method::ListTasks) && !self.is_unavailable()
    }

    pub fn reply_to(&self, message: &Message<'_>, is_modern: bool) -> String {
        let (id, text) = (message.id.map_or("null", |id| id.raw()), &self.refusal.message);
        let mut result = match message.method.list_key() {
            _ if self.refusal.code == Code::Hidden => {
                return Fault::new(rpc::INVALID_PARAMS, text).reply(id, None);
            }
            _ if self.refusal.code == Code::NotConnected && message.method != Method::CallTool => {
                return self.error(id);
            }
            _ if self.hides_method(message.method) => {
                return Fault::new(rpc::METHOD_NOT_FOUND, text).reply(id, Some(self.details()));
            }
            None if message.method == Method::CallTool => {
                json!({"isError": true, "content": [{"type": "text", "text": text}], "_meta": self.details()})
            }
            Some(key) if !self.is_unavailable() && is_modern => {
                json!({key: [], "ttlMs": 0, "cacheScope": "private"})
            }
            Some(key) if !self.is_unavailable() => json!({key: []}),
            _ => return self.error(id),
        };
        if is_modern {
            result["resultType"] = "complete".into();
        }
        rpc::result_reply(id, &result)
    }
}
