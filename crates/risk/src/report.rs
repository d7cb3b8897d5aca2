//! Rated tools as the API, the catalog and `toolgate scan` show them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolgate_core::tool::{Category, ToolDefinition};
use utoipa::ToSchema;

use crate::findings::{Finding, server_findings};
use crate::grade::Grade;
use crate::lexicon::is_among;
use crate::rating::{Rating, rate_all};

/// A rough rule for English and JSON; tokenizers differ.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Tool {
    pub name: String,
    pub description: String,
    #[serde(flatten)]
    pub rating: Rating,
    #[schema(value_type = Value)]
    pub input_schema: Box<RawValue>,
    /// The author's hints.
    #[schema(value_type = Value)]
    pub annotations: Box<RawValue>,
}

impl Tool {
    pub fn new(definition: &ToolDefinition, rating: Rating) -> Self {
        let part = |key: &str| {
            let text = definition.json().get(key).map(|part| part.raw().to_owned());
            text.and_then(|text| RawValue::from_string(text).ok()).unwrap_or_default()
        };
        Self {
            name: definition.name().to_owned(),
            description: definition.description().to_owned(),
            input_schema: part("inputSchema"),
            annotations: part("annotations"),
            rating,
        }
    }

    /// As far as it is kept.
    pub fn definition(&self) -> Option<ToolDefinition> {
        let parts = serde_json::json!({"name": self.name, "description": self.description, "inputSchema": self.input_schema, "annotations": self.annotations});
        parts.try_into().ok()
    }

    /// Rating what is kept of it would lose that finding.
    pub fn is_poisoned_elsewhere(&self) -> bool {
        let is_kept = |place: &str| {
            is_among(
                place.split('/').nth(1).unwrap_or_default(),
                "name description inputSchema annotations",
            )
        };
        self.rating.is_poisoned()
            && self.rating.findings.iter().any(|finding| !is_kept(&finding.place))
    }

    pub fn rate_all(definitions: &[ToolDefinition]) -> Vec<Self> {
        definitions
            .iter()
            .zip(rate_all(definitions))
            .map(|(definition, rating)| Self::new(definition, rating))
            .collect()
    }
}

/// What a server's tools come to together.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    /// Null for a server with no tools.
    pub grade: Option<Grade>,
    pub tools_by_category: BTreeMap<Category, usize>,
    /// Findings about the server; each tool has its own.
    pub findings: Vec<Finding>,
    /// Roughly what the names, descriptions and schemas cost in a model's context.
    pub approximate_tokens: usize,
}

impl Summary {
    pub fn of<'a>(tools: impl IntoIterator<Item = &'a Tool>) -> Self {
        let tools = Vec::from_iter(tools);
        let named = Vec::from_iter(tools.iter().map(|tool| (tool.name.as_str(), &tool.rating)));
        let count = |category: &Category| {
            (*category, tools.iter().filter(|tool| tool.rating.category == *category).count())
        };
        let bytes = tools.iter().map(|tool| {
            tool.name.len()
                + tool.description.len()
                + tool.input_schema.get().split_whitespace().map(str::len).sum::<usize>()
        });
        Self {
            grade: Grade::of(tools.iter().map(|tool| &tool.rating)),
            tools_by_category: Category::ALL.iter().map(count).collect(),
            findings: server_findings(&named),
            approximate_tokens: bytes.sum::<usize>().div_ceil(BYTES_PER_TOKEN),
        }
    }
}
