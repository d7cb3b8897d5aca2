//! Whether a definition that hasn't been seen before may reach clients without review.

use toolgate_core::pin::{OnChange, Pin};
use toolgate_core::tool::Risk;

use crate::findings::Finding;
use crate::rating::Rating;

impl Finding {
    /// How a pin remembers it.
    pub fn mark(&self) -> String {
        format!("{} {}", self.kind, self.place)
    }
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
