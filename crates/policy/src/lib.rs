//! The policy language: read a document, then decide calls with it. Nothing here does I/O, so the
//! gateway, the API and the command line all reach the same decision. See `docs/policies.md`.

mod approval;
mod canonical;
mod condition;
mod counters;
mod decide;
mod decimal;
mod diagnostic;
mod document;
mod duration;
mod explain;
mod fixing;
mod inputs;
mod layers;
mod limit;
mod lint;
mod literal;
mod marks;
mod operand;
mod path;
mod pattern;
mod reach;
mod read;
mod renaming;
mod screening;

mod replay;
mod revise;
mod rewrite;
mod schema;
mod simulate;
mod suggest;
mod suite;
mod window;

pub use approval::{Approval, Cover};
pub use counters::{Count, CounterCharge, Counters, Full, Owners};
pub use decide::{Code, Decision, Refusal, Surface, Verdict};
pub use decimal::Amount;
pub use diagnostic::{Diagnostic, Invalid, Severity};
pub use document::Policy;
pub use explain::{Explanation, Passage};
pub use inputs::{Call, Person, Situation};
pub use layers::{Context, CountedCharge, Judgement, Layer, LayerVerdict, Subject, decide};
pub use limit::{Charge, Limit, Scope};
pub use lint::RatedTool;
pub use marks::{Mark, MarkingCall, Marks, NewMark};
pub use reach::Hold;
pub use read::{
    Checked, DEFAULT_MAX_BYTES, is_label, is_plain_name, read, read_stored, read_value,
};
pub use replay::{Known, Past, Replayed, Replayer};
pub use rewrite::{rewrite, rewrite_value};
pub use schema::json_schema;
pub use screening::{Side, Source, mask_arguments};
pub use simulate::{Evaluation, Ruling, Simulator, Trial, TrialError};
pub use suggest::{Traffic, Usage};
pub use suite::{CaseResult, Suite};
pub use window::Window;

#[cfg(test)]
mod tests;
