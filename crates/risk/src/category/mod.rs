//! Placing a tool in a category. Each part of its definition gives signals, and the most dangerous
//! one that stands decides.

mod action;
mod description;
mod name;
mod schema;

use toolgate_core::tool::Category;

use crate::rating::{Confidence, Evidence, Source};
use crate::reading::Reading;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    /// Counts only if nothing stronger was found.
    Faint,
    /// Gives way to a firm signal from another part.
    Likely,
    Firm,
}

#[derive(Debug, Clone)]
struct Signal {
    strength: Strength,
    evidence: Evidence,
}

impl Signal {
    fn new(
        category: Category,
        strength: Strength,
        source: Source,
        quote: &str,
        reason: impl Into<String>,
    ) -> Self {
        Self { strength, evidence: Evidence::new(category, source, quote, reason) }
    }

    fn category(&self) -> Category {
        self.evidence.category
    }
}

pub(crate) struct Placement {
    pub category: Category,
    pub confidence: Confidence,
    pub evidence: Vec<Evidence>,
    /// What the name, description and schema say, before the author's hints.
    pub unhinted: Option<Category>,
}

/// `trusts_hints` is false where every tool of the server has an SDK's default hints.
pub(crate) fn place(reading: &Reading<'_>, trusts_hints: bool) -> Placement {
    let lead = description::lead(reading);
    let named = name::signal(reading, lead.as_ref());
    let reads_by_name = named.as_ref().is_some_and(|named| {
        named.category() == Category::Read && named.strength == Strength::Firm
    });
    let mut signals = Vec::from_iter(named);
    signals.extend(description::signals(reading, lead.as_ref(), reads_by_name));
    let so_far = standing(&signals).map(Signal::category).max();
    signals.extend(schema::signals(reading, so_far));

    let mut signals: Vec<Signal> = standing(&signals).cloned().collect();
    let unhinted = signals.iter().map(Signal::category).max();
    signals.extend(raising_hint(reading, unhinted).filter(|_| trusts_hints));
    let category = signals.iter().map(Signal::category).max().unwrap_or(Category::Write);
    let agreeing = Vec::from_iter(signals.iter().filter(|signal| signal.category() == category));
    let confidence = match (agreeing.iter().map(|signal| signal.strength).max(), agreeing.len()) {
        (None | Some(Strength::Faint), _) => Confidence::Low,
        (Some(Strength::Firm), 2..) => Confidence::High,
        _ => Confidence::Medium,
    };
    signals.sort_by_key(|signal| std::cmp::Reverse(signal.category()));
    let mut evidence: Vec<_> = signals.into_iter().map(|signal| signal.evidence).take(4).collect();
    if evidence.is_empty() {
        evidence.push(Evidence::new(
            category,
            Source::Name,
            reading.tool.name(),
            "nothing says what it does, so it is assumed to write",
        ));
    }
    Placement { category, confidence, evidence, unhinted }
}

/// The strongest signals, and weaker ones that agree with them or sharpen a write.
fn standing(signals: &[Signal]) -> impl Iterator<Item = &Signal> {
    let strongest = signals.iter().map(|signal| signal.strength).max();
    let verdict = signals
        .iter()
        .filter(|signal| Some(signal.strength) == strongest)
        .map(Signal::category)
        .max();
    signals.iter().filter(move |signal| {
        let sharpens = signal.strength == Strength::Likely
            && verdict > Some(Category::Read)
            && Some(signal.category()) > verdict;
        Some(signal.strength) == strongest || Some(signal.category()) == verdict || sharpens
    })
}

/// A hint is the author's word, and a hostile author can give any. So it only ever raises.
fn raising_hint(reading: &Reading<'_>, unhinted: Option<Category>) -> Option<Signal> {
    let (category, quote) =
        match (reading.tool.hint("readOnlyHint"), reading.tool.hint("destructiveHint")) {
            (None | Some(false), Some(true)) => (Category::Destructive, "destructiveHint: true"),
            (Some(false), _) => (Category::Write, "readOnlyHint: false"),
            _ => return None,
        };
    (Some(category) >= unhinted).then(|| {
        Signal::new(category, Strength::Firm, Source::Annotations, quote, "its author says so")
    })
}
