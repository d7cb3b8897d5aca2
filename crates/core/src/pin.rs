//! What is remembered of a server's accepted definitions, to notice when one changes.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::tool::{Category, ToolDefinition, ToolFacts};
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

/// All that is known of a server's definitions, for judging its calls and lists.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServerTools {
    /// By the tool's name.
    pub facts: HashMap<String, ToolFacts>,
    pub pins: HashMap<Pinned, Pins>,
    pub on_change: OnChange,
    /// No list of its tools is known yet, so the next one is no change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_first_list: bool,
    pub records_arguments: bool,
}

/// For one kind of definition. Each map is by name.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct Pins {
    pub accepted: HashMap<String, Pin>,
    /// The digests of definitions that wait for review, or were dismissed.
    pub held: HashMap<String, Vec<String>>,
}

/// A definition that no pin covers, or an accepted one that has come back.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    pub kind: Pinned,
    pub tool: ToolDefinition,
    pub is_held: bool,
}
