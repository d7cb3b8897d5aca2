//! Placing a tool in a category. Each part of its definition gives signals, and the most dangerous
//! one that stands is the rules' verdict. The model then weighs that against the definition's words.

mod action;
mod choices;
mod consequences;
mod description;
mod name;
mod options;
mod schema;

use toolgate_core::tool::Category;

use crate::model::Opinion;
use crate::rating::{Confidence, Evidence, Source};
use crate::reading::Reading;

/// A tool is rated read only if that is at least this likely.
const READ_NEEDS: f32 = 0.75;
/// The same, where the rules find no sign of what it does.
const READ_NEEDS_UNAIDED: f32 = 0.85;
/// Rating a critical tool lower is this many times worse than the opposite.
const CRITICAL_WEIGHT: f32 = 2.0;
/// To rate a tool lower than rules that are sure of it.
const OVERRULING_NEEDS: f32 = 0.85;
const OVERRULING_CRITICAL_NEEDS: f32 = 0.97;
const HIGH_CONFIDENCE: f32 = 0.97;
const MEDIUM_CONFIDENCE: f32 = 0.75;

toolgate_core::word_enum! {
    enum Strength {
        /// Counts only if nothing stronger was found.
        Faint = "faint",
        /// Gives way to a firm signal from another part.
        Likely = "likely",
        Firm = "firm",
    }
}

#[derive(Debug, Clone)]
struct Signal {
    strength: Strength,
    /// It is said in so many words, so the model can't rate the tool lower.
    is_stated: bool,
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
        Self {
            strength,
            is_stated: false,
            evidence: Evidence::new(category, source, quote, reason),
        }
    }

    fn stated(category: Category, source: Source, quote: &str, reason: impl Into<String>) -> Self {
        Self { is_stated: true, ..Self::new(category, Strength::Firm, source, quote, reason) }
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

/// What the rules alone say.
pub(crate) struct Ruled {
    all: Vec<Signal>,
    /// The verb that the description opens with.
    pub lead: Option<&'static str>,
}

pub(crate) fn by_rules(reading: &Reading<'_>) -> Ruled {
    let lead = description::lead(reading);
    let named = name::signal(reading, lead.as_ref());
    let reads_by_name = named.as_ref().is_some_and(|named| {
        named.category() == Category::Read && named.strength == Strength::Firm
    });
    let mut signals = Vec::from_iter(named);
    signals.extend(description::signals(reading, lead.as_ref(), reads_by_name));
    let so_far = standing(&signals).map(Signal::category).max();
    signals.extend(schema::signals(reading, so_far));
    signals.extend(consequences::signals(reading));

    Ruled { all: signals, lead: lead.map(|lead| lead.verb) }
}

impl Ruled {
    pub fn category(&self) -> Option<Category> {
        standing(&self.all).map(Signal::category).max()
    }

    pub fn confidence(&self) -> Confidence {
        let category = self.category();
        let agreeing = || standing(&self.all).filter(|signal| Some(signal.category()) == category);
        match (agreeing().map(|signal| signal.strength).max(), agreeing().count()) {
            (None | Some(Strength::Faint), _) => Confidence::Low,
            (Some(Strength::Firm), 2..) => Confidence::High,
            _ => Confidence::Medium,
        }
    }

    /// Each one's source, strength and category.
    pub fn signals(&self) -> impl Iterator<Item = [&'static str; 3]> {
        self.all.iter().map(|signal| {
            [signal.evidence.source.as_str(), signal.strength.as_str(), signal.category().as_str()]
        })
    }

    fn is_placed_by_parameter(&self) -> bool {
        standing(&self.all).any(|signal| signal.evidence.source == Source::Parameter)
    }

    fn is_named_critical(&self) -> bool {
        self.all.iter().any(|signal| {
            signal.strength == Strength::Firm
                && signal.evidence.source == Source::Name
                && signal.category() >= Category::Destructive
        })
    }

    /// Doubt goes towards the more dangerous category. `None` if nothing says what the tool does.
    fn weighed(&self, reading: &Reading<'_>, opinion: &Opinion<'_>) -> Option<Category> {
        let ruled = self.category();
        let weight = |category: &Category| {
            opinion.of_category(*category)
                * if *category >= Category::Destructive { CRITICAL_WEIGHT } else { 1.0 }
        };
        let changing = Category::ALL[1..]
            .iter()
            .copied()
            .max_by(|one, other| weight(one).total_cmp(&weight(other)))?;
        let odds = opinion.of_category(Category::Read);
        let reads = match ruled {
            // The model isn't shown the operations that a caller can pick from, or what a parameter is for.
            Some(Category::Read) if self.is_placed_by_parameter() => true,
            Some(_) if self.is_placed_by_parameter() && odds >= READ_NEEDS => return ruled,
            // A description can be padded until it outweighs any name.
            Some(_) if self.is_named_critical() => false,
            Some(_) => odds >= READ_NEEDS,
            None if description::opens_with_unknown_verb(reading) && odds < HIGH_CONFIDENCE => {
                false
            }
            // Most tools read, which says nothing of one whose words are unknown.
            None => odds >= READ_NEEDS_UNAIDED && opinion.has_grounds_for(Category::Read),
        };
        let category = if reads { Category::Read } else { changing };
        let is_firm =
            |signal: &Signal| signal.strength == Strength::Firm && Some(signal.category()) == ruled;
        match opinion.of_category(category) {
            ..OVERRULING_CRITICAL_NEEDS
                if category < Category::Destructive
                    && ruled >= Some(Category::Destructive)
                    && self.confidence() > Confidence::Low =>
            {
                ruled
            }
            ..OVERRULING_NEEDS if Some(category) < ruled && self.all.iter().any(is_firm) => ruled,
            ..0.5 if ruled.is_none() => None,
            _ => Some(category),
        }
    }
}

fn learned(reading: &Reading<'_>, opinion: &Opinion<'_>, category: Category) -> Evidence {
    let (source, quote, words) = reading.cite(opinion.words_for_category(category));
    Evidence::new(
        category,
        source,
        quote,
        format!("tools with {words} are usually labelled {category}"),
    )
}

/// `trusts_hints` is false where every tool of the server has an SDK's default hints.
pub(crate) fn place(
    reading: &Reading<'_>,
    ruled: Ruled,
    opinion: &Opinion<'_>,
    trusts_hints: bool,
) -> Placement {
    let stated = ruled.all.iter().filter(|signal| signal.is_stated).map(Signal::category).max();
    let unhinted = ruled.weighed(reading, opinion).max(stated);
    let hint = raising_hint(reading, unhinted).filter(|_| trusts_hints);
    let category = unhinted.max(hint.as_ref().map(|hint| hint.category)).unwrap_or(Category::Write);
    let confidence = match opinion.of_category(category) {
        HIGH_CONFIDENCE.. if ruled.category() == Some(category) => Confidence::High,
        MEDIUM_CONFIDENCE.. => Confidence::Medium,
        _ if hint.is_some() => Confidence::Medium,
        _ => Confidence::Low,
    };

    let mut evidence =
        Vec::from_iter(ruled.all.into_iter().map(|signal| signal.evidence).chain(hint));
    if !evidence.iter().any(|evidence| evidence.category == category) {
        evidence.push(match unhinted {
            Some(_) => learned(reading, opinion, category),
            None => Evidence::new(
                category,
                Source::Name,
                reading.tool.name(),
                "nothing says what it does, so it is assumed to write",
            ),
        });
    }
    evidence.sort_by_key(|evidence| {
        (evidence.category != category, std::cmp::Reverse(evidence.category))
    });
    evidence.truncate(4);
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

/// A hint is the author's word, and a hostile author can give any. So it only ever raises. In the
/// protocol `destructiveHint` means no more than "not purely additive", so it too raises only to `write`.
fn raising_hint(reading: &Reading<'_>, unhinted: Option<Category>) -> Option<Evidence> {
    let quote = match (reading.tool.hint("readOnlyHint"), reading.tool.hint("destructiveHint")) {
        (None | Some(false), Some(true)) => "destructiveHint: true",
        (Some(false), _) => "readOnlyHint: false",
        _ => return None,
    };
    (Some(Category::Write) >= unhinted).then(|| {
        Evidence::new(
            Category::Write,
            Source::Annotations,
            quote,
            "its author says that it changes things",
        )
    })
}
