//! Admitting in memory, by the same rules as `admit.lua` in the ledger crate.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use toolgate_core::ids::ApprovalId;
use toolgate_policy::{CounterCharge, Counters, Full, MarkingCall, Marks, Window};

use super::{
    Admission, Admitted, Ask, ChargeRecord, CoverClaim, Effect, OpenApproval, Settle, Settlement,
    Ticket,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Pending,
    Approved,
    Rejected,
    Used,
}

#[derive(Debug)]
struct Approval {
    id: ApprovalId,
    stage: Stage,
    expires_ms: i64,
    cover: Option<CoverClaim>,
}

/// Approvals and single-use tokens. Counters and marks are handed in, since processes may share them.
#[derive(Debug, Default)]
pub struct Book {
    /// By digest.
    approvals: HashMap<String, Approval>,
    /// By the digest of what it covers: an approval, and when it stops doing so.
    covers: HashMap<String, (ApprovalId, i64)>,
    used_tokens: HashSet<String>,
}

impl ChargeRecord {
    pub fn counter_charge(&self) -> CounterCharge {
        CounterCharge {
            key: self.key.clone(),
            window: Window::from_code(self.window),
            max: self.max,
            amount: self.amount,
        }
    }
}

impl Book {
    pub fn admit(
        &mut self,
        admission: &Admission,
        counters: &mut Counters,
        marks: &mut Marks,
        now_ms: i64,
        settler: Arc<dyn Settle>,
    ) -> Admitted {
        let present = marks.names(now_ms);
        if admission
            .marks_read
            .iter()
            .any(|(is_assumed, name)| present.contains(name) != *is_assumed)
        {
            return Admitted::OtherMarks(present);
        }
        let charges = &admission.record.charges;
        let first_full = |is_shadow: bool| {
            let mut own =
                charges.iter().enumerate().filter(|(_, charge)| charge.is_shadow() == is_shadow);
            own.find_map(|(index, charge)| {
                Some(Full { index, ..counters.check(&[charge.counter_charge()], now_ms).err()? })
            })
        };
        if let Some(full) = first_full(false) {
            return Admitted::Full(full);
        }
        let counts_in_shadow = admission.counts_in_shadow && first_full(true).is_none();
        let approval = match &admission.effect {
            Effect::Refuse => return Admitted::Refused,
            Effect::Continue(once) if !self.used_tokens.insert(once.name.clone()) => {
                return Admitted::AlreadyUsed;
            }
            Effect::Forward | Effect::Continue(_) => None,
            Effect::Ask(ask) => match self.use_approval(ask, admission.cover.as_ref(), now_ms) {
                Ok(id) => Some(id),
                Err(unapproved) => return *unapproved,
            },
        };
        let Admission { record, subject, .. } = admission;
        marks.set_all(
            &record.marks,
            &MarkingCall {
                id: record.id,
                at_ms: now_ms,
                tool: record.label().to_owned(),
                subject: subject.clone(),
            },
        );
        let periods = charges.iter().map(|charge| {
            let is_made = counts_in_shadow || !charge.is_shadow();
            is_made.then(|| counters.charge(&[charge.counter_charge()], now_ms).ok()?.pop())?
        });
        Admitted::Permitted(Ticket::new(admission).into_permit(
            (now_ms, Arc::default()),
            approval,
            periods,
            settler,
        ))
    }

    fn use_approval(
        &mut self,
        ask: &Ask,
        cover: Option<&CoverClaim>,
        now_ms: i64,
    ) -> Result<ApprovalId, Box<Admitted>> {
        self.covers.retain(|_, (_, until_ms)| *until_ms > now_ms);
        self.approvals.retain(|_, approval| approval.expires_ms > now_ms);
        let OpenApproval { id, digest, .. } = ask.approval();
        let open =
            self.approvals.values().filter(|approval| approval.stage == Stage::Pending).count();
        let known = self.approvals.get_mut(digest).filter(|known| known.stage != Stage::Used);
        if known.as_ref().is_none_or(|known| known.stage == Stage::Pending)
            && let Some((covering, _)) = cover.and_then(|cover| self.covers.get(&cover.digest))
        {
            // A request for it is open no longer. And if it isn't sent, it brings no identical one's approval back.
            self.approvals.remove(digest);
            return Ok(*covering);
        }
        Err(Box::new(match (ask, known) {
            (Ask::Resume(_), None) => Admitted::AlreadyUsed,
            (Ask::Resume(_), Some(known)) if known.id != *id => Admitted::AlreadyUsed,
            (_, Some(known)) if known.stage == Stage::Approved => {
                known.stage = Stage::Used;
                return Ok(known.id);
            }
            (_, Some(known)) if known.stage == Stage::Rejected => Admitted::Rejected(known.id),
            (_, Some(known)) => Admitted::Pending(known.id),
            (Ask::Open { most_open, .. }, None) if open >= *most_open as usize => Admitted::Crowded,
            (Ask::Open { timeout_seconds, .. }, None) => {
                let expires_ms = now_ms + i64::from(*timeout_seconds) * 1000;
                self.approvals.insert(
                    digest.clone(),
                    Approval { id: *id, stage: Stage::Pending, expires_ms, cover: cover.cloned() },
                );
                Admitted::Pending(*id)
            }
        }))
    }

    fn advance(&mut self, approval: &OpenApproval, from: Stage, to: Stage) -> Option<&Approval> {
        let known = self
            .approvals
            .get_mut(&approval.digest)
            .filter(|known| known.id == approval.id && known.stage == from)?;
        known.stage = to;
        Some(known)
    }

    /// Only a pending request can be decided.
    pub fn decide(&mut self, approval: &OpenApproval, is_approved: bool, now_ms: i64) {
        let decided = self.advance(
            approval,
            Stage::Pending,
            if is_approved { Stage::Approved } else { Stage::Rejected },
        );
        if let Some(CoverClaim { digest, seconds }) = decided
            .filter(|known| is_approved && known.expires_ms > now_ms)
            .and_then(|known| known.cover.clone())
        {
            self.covers.insert(digest, (approval.id, now_ms + i64::from(seconds) * 1000));
        }
    }

    /// For when the policy has changed.
    pub fn end_covers(&mut self) {
        self.covers.clear();
        self.approvals.values_mut().for_each(|approval| approval.cover = None);
    }

    /// The same call then asks afresh.
    pub fn forget(&mut self, approval: &OpenApproval) {
        self.approvals.retain(|_, known| known.id != approval.id);
    }

    pub fn expires_ms(&self, approval: &OpenApproval) -> Option<i64> {
        Some(self.approvals.get(&approval.digest)?.expires_ms)
    }

    pub fn settle(&mut self, settlement: &Settlement, counters: &mut Counters) {
        for refund in &settlement.record.refunds {
            counters.refund(&refund.key, refund.since_ms, refund.amount);
        }
        if let Some(token) = &settlement.unspent_token {
            self.used_tokens.remove(token);
        }
        if let Some(approval) = &settlement.unspent_approval {
            self.advance(approval, Stage::Used, Stage::Approved);
        }
    }
}
