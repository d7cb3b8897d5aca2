//! A finished call that waits to be recorded.

use redis::Cmd;
use toolgate_core::ids::OrgId;
use toolgate_engine::ledger::{RefundRecord, Settlement};

use super::terms::write_id;
use crate::packed;

pub(super) struct QueuedSettlement {
    pub org: OrgId,
    pub body: Vec<u8>,
    settlement: Settlement,
}

impl QueuedSettlement {
    pub fn new(org: OrgId, settlement: Settlement) -> Self {
        Self { org, body: packed::outcome(org, &settlement.record), settlement }
    }

    /// Roughly what it adds to a batch.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// Someone may be about to ask for what this gives back.
    pub fn is_urgent(&self) -> bool {
        let Settlement { record, unspent_token, unspent_approval, .. } = &self.settlement;
        !record.refunds.is_empty() || unspent_token.is_some() || unspent_approval.is_some()
    }

    /// Whether it needs only recording.
    pub fn is_plain(&self) -> bool {
        !self.is_urgent() && !self.settlement.may_repeat
    }

    /// What the script's `settle` takes.
    pub fn write(&self, command: &mut Cmd) {
        let Settlement { record, epoch, unspent_token, unspent_approval, may_repeat } =
            &self.settlement;
        write_id(self.org.0, command);
        command.arg(&self.body).arg(&**epoch).arg(unspent_token.as_deref().unwrap_or_default());
        command.arg(may_repeat.then(|| record.id.to_string()).unwrap_or_default());
        match unspent_approval {
            Some(approval) => command.arg(&approval.digest).arg(approval.id.to_string()),
            None => command.arg("").arg(""),
        };
        command.arg(record.refunds.len());
        for RefundRecord { key, window, since_ms, amount } in &record.refunds {
            command.arg(key).arg(window).arg(since_ms).arg(amount.0);
        }
    }
}
