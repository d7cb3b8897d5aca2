//! A tool's rating, and rating all the tools of a server together.

use serde::{Deserialize, Serialize};
use toolgate_core::effort;
use toolgate_core::text::printable;
use toolgate_core::tool::{BlastRadius, Category, Risk, ToolDefinition};
use toolgate_core::word_enum;
use utoipa::ToSchema;

use crate::attacks::Attack;
use crate::category;
use crate::findings::{self, Finding, Lookalikes};
use crate::rationale::{self, Undoers};
use crate::reach::{self, Exposure, Reach};
use crate::reading::{Heading, Reading};

const STEPS_A_BYTE: usize = 100;

pub(crate) const QUOTE_CHARS: usize = 200;

word_enum! {
    pub enum Confidence {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

word_enum! {
    /// Where a piece of evidence was found.
    pub enum Source {
        Name = "name",
        Description = "description",
        Parameter = "parameter",
        Annotations = "annotations",
        /// An admin's own judgment.
        Override = "override",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    /// What it points to.
    pub category: Category,
    pub source: Source,
    /// From the definition, with invisible characters made visible.
    pub quote: String,
    pub reason: String,
}

impl Evidence {
    pub(crate) fn new(
        category: Category,
        source: Source,
        quote: &str,
        reason: impl Into<String>,
    ) -> Self {
        Self {
            category,
            source,
            quote: printable(quote, QUOTE_CHARS).into_owned(),
            reason: reason.into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rating {
    pub category: Category,
    pub risk: Risk,
    pub blast_radius: BlastRadius,
    pub confidence: Confidence,
    /// What the tool does, whether that can be undone, and why it needs a policy.
    pub rationale: String,
    pub evidence: Vec<Evidence>,
    /// Heuristic: a clean list proves nothing.
    pub findings: Vec<Finding>,
    pub exposure: Vec<Exposure>,
    /// The attacks that fit this kind of access.
    pub attacks: Vec<Attack>,
}

impl Rating {
    /// Whether the definition holds text that seems aimed at the model.
    pub fn is_poisoned(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.is_poisoning())
    }

    /// The rating as an admin has corrected it.
    pub fn overridden(mut self, category: Category, reason: &str) -> Self {
        let why = format!("an admin changed the rating from {}", self.category);
        self.evidence.insert(0, Evidence::new(category, Source::Override, reason, why));
        Self {
            category,
            risk: category.risk(),
            confidence: Confidence::High,
            rationale: rationale::write(category, &Reach::default(), None, true),
            attacks: Attack::fitting(category, &self.exposure, &self.findings),
            ..self
        }
    }
}

/// One rating for each tool of a server, in order.
pub fn rate_all(tools: &[ToolDefinition]) -> Vec<Rating> {
    let headings = Heading::all(tools);
    let undoers = Undoers::new(&headings);
    let lookalikes = Lookalikes::new(headings.iter().map(|heading| heading.tool.name()));
    let trusts_hints = tools.len() < 3 || !tools.iter().all(has_default_hints);
    let rate = |reading: &Reading<'_>| {
        let placement = category::place(reading, trusts_hints);
        let mut findings = findings::of_tool(reading, placement.unhinted);
        findings.extend(lookalikes.finding(reading.tool.name()));
        let category = placement.category;
        let reach = reach::of(reading, placement.category, &findings);
        let is_placed = placement.unhinted.is_some() || placement.confidence > Confidence::Low;
        Rating {
            category,
            risk: category.risk(),
            blast_radius: reach.blast_radius(category),
            confidence: placement.confidence,
            rationale: rationale::write(category, &reach, undoers.of(reading), is_placed),
            evidence: placement.evidence,
            attacks: Attack::fitting(category, &reach.exposure, &findings),
            exposure: reach.exposure,
            findings,
        }
    };
    let is_wanted =
        |heading: &&Heading<'_>| effort::spend(heading.tool.json().raw().len() * STEPS_A_BYTE);
    headings.iter().take_while(is_wanted).map(|heading| rate(&Reading::new(heading))).collect()
}

/// Some SDKs send the protocol's defaults for every tool, which says nothing about any of them.
fn has_default_hints(tool: &ToolDefinition) -> bool {
    let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"]
        .map(|name| tool.hint(name));
    hints == [false, true, false, true].map(Some)
}
