//! A tool as its server defines it, and the words it is rated in.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::word_enum;

word_enum! {
    /// The most dangerous thing a tool can do, from least to most.
    pub enum Category {
        Read = "read",
        Write = "write",
        Execute = "execute",
        Destructive = "destructive",
        Financial = "financial",
    }
}

word_enum! {
    pub enum Risk {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

word_enum! {
    /// How much a mistaken or hostile call can reach.
    pub enum BlastRadius {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

impl Category {
    pub fn risk(self) -> Risk {
        match self {
            Self::Read => Risk::Low,
            Self::Write => Risk::Medium,
            Self::Execute => Risk::High,
            Self::Destructive | Self::Financial => Risk::Critical,
        }
    }
}

/// One element of a `tools/list` result. Only `name` must be well formed; other fields that
/// aren't read as absent, because servers in the wild get them wrong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct ToolDefinition(Value);

#[derive(Debug, thiserror::Error)]
#[error("a tool must be an object with a `name` that is a non-empty string")]
pub struct NamelessTool;

impl TryFrom<Value> for ToolDefinition {
    type Error = NamelessTool;

    fn try_from(value: Value) -> Result<Self, NamelessTool> {
        let tool = Self(value);
        if tool.name().is_empty() { Err(NamelessTool) } else { Ok(tool) }
    }
}

impl From<ToolDefinition> for Value {
    fn from(tool: ToolDefinition) -> Self {
        tool.0
    }
}

impl ToolDefinition {
    /// A server's `instructions`, in the form that is pinned.
    pub fn of_instructions(text: Value) -> Self {
        Self(serde_json::json!({"name": "instructions", "description": text}))
    }

    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    pub fn title(&self) -> Option<&str> {
        self.0["title"].as_str().or_else(|| self.0["annotations"]["title"].as_str())
    }

    pub fn description(&self) -> &str {
        self.0["description"].as_str().unwrap_or_default()
    }

    pub fn input_schema(&self) -> &Value {
        &self.0["inputSchema"]
    }

    /// An author's annotation, such as `readOnlyHint`.
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.0["annotations"][name].as_bool()
    }

    /// The top-level arguments, each with its schema.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Value)> {
        let properties = self.input_schema()["properties"].as_object();
        properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
    }

    pub fn required_arguments(&self) -> impl Iterator<Item = &str> {
        self.input_schema()["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    pub fn as_json(&self) -> &Value {
        &self.0
    }
}

/// What judging a call needs to know about a tool that the server really has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolFacts {
    pub category: Option<Category>,
    /// `None` when the tool's schema is unknown.
    pub required_arguments: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub header_arguments: Vec<HeaderArgument>,
}

/// An argument that clients repeat in an `Mcp-Param-*` header.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeaderArgument {
    /// The header's name, in lower case.
    pub header: String,
    /// The keys that lead to the argument.
    pub path: Vec<String>,
}

fn collect_header_arguments(
    schema: &Value,
    path: &mut Vec<String>,
    found: &mut Vec<HeaderArgument>,
) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(key.clone());
        if let Some(name) = property["x-mcp-header"].as_str() {
            let header = format!("mcp-param-{}", name.to_ascii_lowercase());
            found.push(HeaderArgument { header, path: path.clone() });
        }
        collect_header_arguments(property, path, found);
        path.pop();
    }
}

impl ToolFacts {
    pub fn new(tool: &ToolDefinition, category: Category) -> Self {
        let required = tool.required_arguments().map(str::to_owned).collect();
        let mut header_arguments = Vec::new();
        collect_header_arguments(tool.input_schema(), &mut Vec::new(), &mut header_arguments);
        Self { category: Some(category), required_arguments: Some(required), header_arguments }
    }
}
