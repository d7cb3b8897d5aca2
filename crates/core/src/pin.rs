//! What is remembered of a server's accepted definitions, to notice when one changes.

use serde::{Deserialize, Serialize};

use crate::token::fingerprint;
use crate::tool::{Category, ToolDefinition};
use crate::word_enum;

word_enum! {
    /// What happens when a server changes or adds a tool.
    pub enum OnChange {
        /// Hold a change that raises the rating or adds a finding, and note the others.
        HoldRisky = "hold_risky",
        /// Hold every change and every new tool.
        HoldAll = "hold_all",
        /// Hold nothing.
        Note = "note",
    }
}

word_enum! {
    /// The kinds of text that a server hands the model before any call.
    pub enum Pinned {
        Tool = "tool",
        Prompt = "prompt",
        /// From the handshake, kept as a definition named `instructions` with them as its description.
        Instructions = "instructions",
    }
}

impl Pinned {
    pub fn tool() -> Self {
        Self::Tool
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// Several, since some servers vary a definition by user.
    pub digests: Vec<String>,
    /// As rated, before any override.
    pub category: Category,
    /// Each accepted finding's kind and place.
    pub findings: Vec<String>,
    /// False if the tool was missing from the server's last whole list.
    pub is_listed: bool,
}

impl ToolDefinition {
    /// Covers every field, whatever the order of keys and the spacing.
    pub fn digest(&self) -> String {
        let mut sorted = self.as_json().clone();
        sorted.sort_all_objects();
        fingerprint(sorted.to_string().as_bytes())
    }
}
