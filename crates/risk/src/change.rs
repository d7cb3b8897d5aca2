//! Whether a definition that hasn't been seen before may reach clients without review.

use toolgate_core::pin::{OnChange, Pin, Pinned};
use toolgate_core::tool::{Category, Risk, ToolDefinition};

use crate::findings::{Finding, FindingKind};
use crate::rating::{Rating, rate_all};

impl Finding {
    pub(crate) fn is_of_credentials(&self) -> bool {
        matches!(self.kind, FindingKind::ReturnsCredentials | FindingKind::ChangesPassword)
    }

    /// How a pin remembers it.
    pub fn mark(&self) -> String {
        format!("{} {}", self.kind, self.place)
    }
}

/// A prompt or the instructions do nothing by themselves, so only text aimed at the model counts for them.
pub fn rate_pinned(kind: Pinned, definitions: &[ToolDefinition]) -> Vec<Rating> {
    let mut ratings = rate_all(definitions);
    for rating in ratings.iter_mut().filter(|_| kind != Pinned::Tool) {
        (rating.category, rating.risk) = (Category::Read, Risk::Low);
        rating.findings.retain(|finding| finding.kind.is_poisoning());
    }
    ratings
}

/// What makes the definition riskier than its pin. A new tool has none.
pub fn concerns(pin: Option<&Pin>, rating: &Rating) -> Vec<String> {
    let raised = pin.filter(|pin| rating.category > pin.category);
    let raised =
        raised.map(|pin| format!("Its rating rose from {} to {}.", pin.category, rating.category));
    let is_new = |finding: &&Finding| match pin {
        // Accepting one flagged text doesn't accept another.
        _ if finding.kind.is_poisoning() => true,
        Some(pin) => !pin.findings.contains(&finding.mark()),
        None => finding.severity >= Risk::High,
    };
    raised
        .into_iter()
        .chain(rating.findings.iter().filter(is_new).map(|finding| finding.message.clone()))
        .collect()
}

pub fn is_held(on_change: OnChange, pin: Option<&Pin>, rating: &Rating) -> bool {
    match on_change {
        OnChange::HoldRisky => !concerns(pin, rating).is_empty(),
        OnChange::HoldAll => true,
        OnChange::Note => false,
    }
}
