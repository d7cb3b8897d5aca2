//! Ratings, findings, grades and recommended policies. Deterministic, and with no I/O.
//! `docs/ratings.md` explains the rules and how well they do.

mod attacks;
mod category;
mod change;
mod fields;
mod findings;
mod grade;
mod lexicon;
pub mod model;
mod parameters;
mod pinning;
mod presets;
mod rating;
mod rationale;
mod reach;
mod reading;

mod report;
#[cfg(test)]
mod tests;
mod traits;

pub use attacks::{Attack, Guide};
pub use change::{concerns, is_held, rate_pinned};
pub use findings::{Finding, FindingKind};
pub use grade::Grade;
pub use pinning::{NewChange, Showing, StoredTool, Turn, compare, facts, rate_again};
pub use presets::{
    GUARD_REASONS, Preset, Treatment, guards_of, policy_across_servers, policy_for_category,
    policy_for_tool,
};
pub use rating::{
    Confidence, Evidence, Rating, Source, categories_by_rules, rate_all, rate_all_by,
};
pub use rationale::what_it_does;
pub use report::{Summary, Tool};
pub use traits::TraitEvidence;
