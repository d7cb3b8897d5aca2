//! Several servers behind one URL, as both planes know them.

mod addresses;
mod names;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::addresses::{Addresses, Resources};
pub use self::names::{NAME_CHARS, Naming, PREFIX_CHARS, ToolChoice, check_prefix, is_portable};
use crate::ids::{ServerId, ToolboxId};
use crate::tool::ToolDefinition;
use crate::word_enum;

word_enum! {
    pub enum Listing {
        /// Every tool is listed.
        All = "all",
        /// The list has a tool that searches the others, and one that calls them.
        Search = "search",
    }
}

/// What a toolbox shows of a member, as discovery stored it and review accepted it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    pub capabilities: Value,
    pub instructions: Option<ToolDefinition>,
    pub tools: Vec<ToolDefinition>,
    pub prompts: Vec<ToolDefinition>,
    pub resources: Resources,
}

/// What a person has kept from one of their clients, as they connected it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Narrowing {
    /// It may call only tools that are rated `read`.
    pub reads_only: bool,
    /// The members of a toolbox that it may use. Null is all, also those that are added later.
    pub servers: Option<Vec<ServerId>>,
}

/// To a grant, a policy and the log, a toolbox is a server in its own right.
impl From<ToolboxId> for ServerId {
    fn from(id: ToolboxId) -> Self {
        Self(id.0)
    }
}
