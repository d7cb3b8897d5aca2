//! A tool's rating, and rating all the tools of a server together.

use serde::{Deserialize, Serialize};
use toolgate_core::effort;
use toolgate_core::text::printable;
use toolgate_core::tool::{
    ArgumentRoles, BlastRadius, Category, Risk, ToolDefinition, ToolFacts, Trait,
};
use toolgate_core::word_enum;
use utoipa::ToSchema;

use crate::attacks::Attack;
use crate::category;
use crate::findings::{self, Finding, FindingKind, Lookalikes};
use crate::model::{Model, Siblings};
use crate::presets::argument_roles;
use crate::rationale::{self, Undoers};
use crate::reach::{self, Reach};
use crate::reading::{Heading, Reading};
use crate::report::Tool;
use crate::traits::{self, TraitEvidence};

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
    /// What rules across calls go by. Until they have been rated, it has them all.
    #[serde(default = "every_trait")]
    pub traits: Vec<Trait>,
    #[serde(default)]
    pub trait_evidence: Vec<TraitEvidence>,
    #[serde(default, skip_serializing_if = "ArgumentRoles::is_empty")]
    pub argument_roles: ArgumentRoles,

    /// The attacks that fit this kind of access.
    pub attacks: Vec<Attack>,
}

fn every_trait() -> Vec<Trait> {
    Trait::ALL.to_vec()
}

impl Rating {
    /// Adds those that this definition has, for its category, to those that it knows.
    pub fn with_argument_roles(mut self, definition: &ToolDefinition) -> Self {
        let earlier = std::mem::take(&mut self.argument_roles);
        let tool = Tool::new(definition, self);
        Self { argument_roles: argument_roles(&tool, earlier), ..tool.rating }
    }

    pub fn facts(&self, tool: &ToolDefinition) -> ToolFacts {
        ToolFacts {
            argument_roles: self.argument_roles.clone(),
            handles_credentials: self.handles_credentials(),
            ..ToolFacts::new(tool, self.category, &self.traits)
        }
    }

    pub(crate) fn handles_credentials(&self) -> bool {
        self.findings.iter().any(Finding::is_of_credentials)
    }
    pub(crate) fn with_traits(self, mut trait_evidence: Vec<TraitEvidence>) -> Self {
        trait_evidence.sort_by_key(|evidence| evidence.name);
        trait_evidence.dedup_by_key(|evidence| evidence.name);
        Self {
            traits: trait_evidence.iter().map(|evidence| evidence.name).collect(),
            trait_evidence,
            ..self
        }
    }

    /// With the traits that an admin has given it.
    pub fn with_corrected_traits(self, traits: &[Trait], reason: &str) -> Self {
        let evidence = traits.iter().map(|name| {
            let rated = self.trait_evidence.iter().find(|evidence| evidence.name == *name).cloned();
            rated.unwrap_or_else(|| TraitEvidence {
                name: *name,
                source: Source::Override,
                quote: printable(reason, QUOTE_CHARS).into_owned(),
                reason: "an admin added it".to_owned(),
            })
        });
        let evidence = evidence.collect();
        self.with_traits(evidence)
    }

    /// Whether the definition holds text that seems aimed at the model.
    pub fn is_poisoned(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.is_poisoning())
    }

    pub(crate) fn has(&self, kind: FindingKind) -> bool {
        self.findings.iter().any(|finding| finding.kind == kind)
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
            attacks: Attack::fitting(category, &self.traits, &self.findings),
            ..self
        }
    }
}

/// One rating for each tool of a server, in order.
pub fn rate_all(tools: &[ToolDefinition]) -> Vec<Rating> {
    rate_all_by(Model::shipped(), tools)
}

/// By the rules alone, to measure the model against.
pub fn categories_by_rules(tools: &[ToolDefinition]) -> Vec<Category> {
    let ruled = |heading: &Heading<'_>| heading.read(category::by_rules).category();
    Heading::all(tools).iter().map(|heading| ruled(heading).unwrap_or(Category::Write)).collect()
}

pub fn rate_all_by(model: &Model<'_>, tools: &[ToolDefinition]) -> Vec<Rating> {
    let headings = Heading::all(tools);
    let siblings = Siblings::new(&headings);
    let undoers = Undoers::new(&headings);
    let lookalikes = Lookalikes::new(headings.iter().map(|heading| heading.tool.name()));
    let trusts_hints = tools.len() < 3 || !tools.iter().all(has_default_hints);
    let rate = |reading: &Reading<'_>| {
        let ruled = category::by_rules(reading);
        let opinion = model.weigh(reading, &ruled, &siblings);
        let placement = category::place(reading, ruled, &opinion, trusts_hints);
        let mut findings = findings::of_tool(reading, placement.unhinted);
        findings.extend(lookalikes.finding(reading.tool.name()));
        let category = placement.category;

        let is_placed = placement.unhinted.is_some() || placement.confidence > Confidence::Low;
        // A hint that makes a reader a writer doesn't stop it returning what it reads.
        let trait_evidence = traits::of(reading, placement.unhinted.unwrap_or(category), &opinion);
        let traits = Vec::from_iter(trait_evidence.iter().map(|evidence| evidence.name));
        let reach = reach::of(reading, category, &findings, &traits);
        Rating {
            trait_evidence,
            argument_roles: ArgumentRoles::default(),
            category,
            risk: category.risk(),
            blast_radius: reach.blast_radius(category),
            confidence: placement.confidence,
            rationale: rationale::write(category, &reach, undoers.of(reading), is_placed),
            evidence: placement.evidence,
            attacks: Attack::fitting(category, &traits, &findings),
            traits,
            findings,
        }
        .with_argument_roles(reading.tool)
    };
    let is_wanted =
        |heading: &&Heading<'_>| effort::spend(heading.tool.json().raw().len() * STEPS_A_BYTE);
    headings.iter().take_while(is_wanted).map(|heading| heading.read(rate)).collect()
}

/// Some SDKs send the protocol's defaults for every tool, which says nothing about any of them.
fn has_default_hints(tool: &ToolDefinition) -> bool {
    let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"]
        .map(|name| tool.hint(name));
    hints == [false, true, false, true].map(Some)
}
