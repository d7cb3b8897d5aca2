//! The methods that a client may send.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    Initialize,
    Discover,
    Ping,
    SetLogLevel,
    Listen,
    ListTools,
    CallTool,
    ListResources,
    ListResourceTemplates,
    ReadResource,
    ResourceSubscription,
    ListPrompts,
    GetPrompt,
    Complete,
    ListTasks,
    /// Any request about one task.
    Task,
    Notification,
    /// The client's answer to a request from the server.
    Answer,
    Unknown,
}

impl Method {
    pub fn of_request(name: &str) -> Self {
        match name {
            "tools/call" => Self::CallTool,
            "tools/list" => Self::ListTools,
            "initialize" => Self::Initialize,
            "server/discover" => Self::Discover,
            "ping" => Self::Ping,
            "logging/setLevel" => Self::SetLogLevel,
            "subscriptions/listen" => Self::Listen,
            "resources/list" => Self::ListResources,
            "resources/templates/list" => Self::ListResourceTemplates,
            "resources/read" => Self::ReadResource,
            "resources/subscribe" | "resources/unsubscribe" => Self::ResourceSubscription,
            "prompts/list" => Self::ListPrompts,
            "prompts/get" => Self::GetPrompt,
            "completion/complete" => Self::Complete,
            "tasks/list" => Self::ListTasks,
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => Self::Task,
            _ => Self::Unknown,
        }
    }

    /// The parameter that says what the request is about, which `Mcp-Name` repeats.
    pub fn subject_key(self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource => Some("uri"),
            Self::Task => Some("taskId"),
            _ => None,
        }
    }

    /// The member of the result that holds a list's items.
    pub fn list_key(self) -> Option<&'static str> {
        match self {
            Self::ListTools => Some("tools"),
            Self::ListResources => Some("resources"),
            Self::ListResourceTemplates => Some("resourceTemplates"),
            Self::ListPrompts => Some("prompts"),
            _ => None,
        }
    }

    /// Whether the server may answer `input_required` and have the request repeated.
    pub fn may_take_rounds(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }
}
