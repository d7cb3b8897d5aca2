//! Proof that a call is in the ledger, and the duty to record how it ended.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use toolgate_core::ids::CallId;

use super::batch::Settlement;
use super::lane::Lane;
use super::{GrantAdmitter, SingleUse};
use crate::approvals::OpenApproval;
use crate::entries::to_json;
use crate::records::{Outcome, OutcomeRecord, RefundRecord};
use toolgate_core::clock;

/// A charge that was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charged {
    pub(super) refund: RefundRecord,
    pub(super) refund_on_error: bool,
}

/// Which of a call's charges to give back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refund {
    Nothing,
    /// Those whose limit says `refund_on_error`.
    OnError,
    /// The request surely did not run. In a later round of a call, that round may be tried again.
    NotRun,
}

/// Dropping a permit settles it: as not sent before `sending`, and as cancelled after.
pub struct Permit {
    pub(super) lane: Arc<Lane>,
    pub(super) basis: Arc<str>,
    pub(super) id: CallId,
    pub(super) at_ms: i64,
    pub(super) epoch: Arc<str>,
    pub(super) started: Instant,
    pub(super) is_tool_call: bool,
    /// The approval that it used up.
    pub(super) approval: Option<Box<OpenApproval>>,
    pub(super) charges: Vec<Charged>,
    pub(super) used: Option<SingleUse>,
    pub(super) ending: (Outcome, Refund),
    pub(super) status: Option<u16>,
    pub(super) custody: Custody,
}

#[derive(PartialEq, Eq)]
pub(super) enum Custody {
    Own,
    /// It will be settled elsewhere.
    Lent,
    /// It may be brought back many times, and only the first counts.
    Returned,
}

/// A permit for a call that runs on its caller's machine. Any replica can settle it, within [`SingleUse::LIFETIME`].
#[derive(Serialize, Deserialize)]
pub struct LentPermit {
    id: CallId,
    pub at_ms: i64,
    epoch: Arc<str>,
    is_tool_call: bool,
    approval: Option<Box<OpenApproval>>,
    charges: Vec<Charged>,
    used: Option<SingleUse>,
}

impl LentPermit {
    pub fn bring_back(self, GrantAdmitter { lane, basis }: GrantAdmitter) -> Permit {
        let Self { id, at_ms, epoch, is_tool_call, approval, charges, used } = self;
        let age = Duration::from_millis(
            (clock::now().timestamp_millis() - at_ms).try_into().unwrap_or_default(),
        );
        let (started, ending) = (
            Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
            (Outcome::Unknown, Refund::Nothing),
        );
        Permit {
            lane,
            basis,
            id,
            at_ms,
            epoch,
            started,
            is_tool_call,
            approval,
            charges,
            used,
            ending,
            status: None,
            custody: Custody::Returned,
        }
    }
}

impl Permit {
    pub fn call_id(&self) -> CallId {
        self.id
    }

    pub fn is_approved(&self) -> bool {
        self.approval.is_some()
    }

    /// When it was admitted, by Redis's clock.
    pub fn admitted_at_ms(&self) -> i64 {
        self.at_ms
    }

    /// From here on the call may have run.
    pub fn sending(&mut self) {
        self.ending = (Outcome::Cancelled, Refund::Nothing);
    }

    pub fn answered_with(&mut self, status: u16) {
        self.status = Some(status);
    }

    /// A token that lets this call go on once more, and the charges that an error could still refund.
    pub fn continuation(&self) -> (SingleUse, Vec<Charged>) {
        let refundable = self.charges.iter().filter(|charge| charge.refund_on_error).cloned();
        (
            SingleUse { name: self.id.to_string(), epoch: self.epoch.to_string() },
            refundable.collect(),
        )
    }

    /// Takes over the charges of the call's first round.
    pub fn inherit(&mut self, charges: Vec<Charged>) {
        self.charges = charges;
    }

    pub fn lend(mut self) -> LentPermit {
        self.custody = Custody::Lent;
        let Self { id, at_ms, is_tool_call, .. } = self;
        LentPermit {
            id,
            at_ms,
            is_tool_call,
            approval: self.approval.take(),
            epoch: self.epoch.clone(),
            charges: std::mem::take(&mut self.charges),
            used: self.used.take(),
        }
    }

    pub fn settle(mut self, outcome: Outcome, refund: Refund) {
        self.ending = (outcome, refund);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.custody == Custody::Lent {
            return;
        }
        let (outcome, refund) = self.ending;
        let is_first_round = self.used.is_none();
        let is_due = |charge: &Charged| match refund {
            Refund::Nothing => false,
            Refund::OnError => charge.refund_on_error,
            Refund::NotRun => is_first_round,
        };
        let record = OutcomeRecord {
            id: self.id,
            call_at_ms: self.at_ms,
            outcome,
            duration_us: self.started.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
            is_tool_call: self.is_tool_call,
            status: self.status,
            refunds: self.charges.drain(..).filter(is_due).map(|charge| charge.refund).collect(),
        };
        self.lane.push_settlement(Settlement {
            basis: self.basis.clone(),
            body: to_json(&record),
            epoch: self.epoch.clone(),
            released: self.used.take().filter(|_| refund == Refund::NotRun).map(|used| used.name),
            refunds: record.refunds,
            unspent: self.approval.take().filter(|_| refund == Refund::NotRun),
            only_once: (self.custody == Custody::Returned).then(|| self.id.to_string()),
        });
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Permit").field(&self.id).finish()
    }
}
