//! A tool's category, from the verbs in its name and at the start of its description.

use serde::{Deserialize, Serialize};
use toolgate_core::tool::{BlastRadius, Category, Risk, ToolDefinition};
use toolgate_core::word_enum;
use utoipa::ToSchema;

word_enum! {
    pub enum Confidence {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    /// The part of the definition.
    pub source: String,
    pub quote: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rating {
    pub category: Category,
    pub risk: Risk,
    pub blast_radius: BlastRadius,
    pub confidence: Confidence,
    pub rationale: String,
    pub evidence: Vec<Evidence>,
    pub findings: Vec<Finding>,
}

const VERBS: [(Category, &str); 5] = [
    (Category::Financial, "pay refund charge buy sell purchase withdraw payout donate"),
    (Category::Destructive, "delete remove drop destroy purge wipe erase truncate revoke"),
    (Category::Execute, "run exec execute eval invoke trigger deploy launch navigate click"),
    (Category::Write, "create add update set edit write send post put log move upload rename"),
    (Category::Read, "get list read search find fetch show describe view count check lookup"),
];
const SENSITIVE: &str = "health medical patient personal secret password credential production";

fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(text.chars()).zip(text.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.push(if c.is_alphanumeric() { c } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| word == known || word.strip_suffix('s') == Some(known))
}

fn first_verb(words: &[String], source: &str) -> Option<(Category, Evidence)> {
    words.iter().find_map(|word| {
        let (category, _) = VERBS.iter().find(|(_, verbs)| is_among(word, verbs))?;
        Some((*category, Evidence { source: source.to_owned(), quote: word.clone() }))
    })
}

fn rate(tool: &ToolDefinition) -> Rating {
    let (name, description) = (words(tool.name()), words(tool.description()));
    let opening = &description[..description.len().min(2)];
    let found = [first_verb(&name, "name"), first_verb(opening, "description")];
    let (categories, evidence): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
    let category = categories.iter().copied().max().unwrap_or(Category::Write);
    let is_sensitive = description.iter().any(|word| is_among(word, SENSITIVE));
    let rationale = match category {
        Category::Read => "It reads data and changes nothing.",
        Category::Write => "It changes data. That can be undone, but a loop can make a mess.",
        Category::Execute => "It runs code or commands, whose effects can't be known in advance.",
        Category::Destructive => "It deletes data, which can't be undone.",
        Category::Financial => "It moves money, which a person should approve.",
    };
    Rating {
        category,
        risk: category.risk(),
        blast_radius: match category {
            Category::Write if is_sensitive => BlastRadius::Medium,
            Category::Read | Category::Write => BlastRadius::Low,
            _ => BlastRadius::High,
        },
        confidence: match categories[..] {
            [] => Confidence::Low,
            [name, description] if name == description => Confidence::High,
            _ => Confidence::Medium,
        },
        rationale: rationale.to_owned(),
        evidence,
        findings: Vec::new(),
    }
}

/// One rating for each tool of a server, in order.
pub fn rate_all(tools: &[ToolDefinition]) -> Vec<Rating> {
    tools.iter().map(rate).collect()
}
