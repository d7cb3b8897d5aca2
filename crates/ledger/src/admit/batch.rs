//! The arguments of `admit.lua`, and its answer.

use std::fmt::Write;
use std::sync::Arc;

use redis::Cmd;
use tokio::sync::oneshot;
use tokio::time::Instant;
use toolgate_core::ids::CallId;
use toolgate_policy::{Amount, Full};

use super::lane::Lane;
use super::permit::{Charged, Custody, Permit, Refund};
use super::{Admission, Admitted, Effect, Unavailable};
use crate::approvals::{Ask, OpenApproval};
use crate::entries::to_json;
use crate::records::{Outcome, RefundRecord};

pub(super) type Answer = Result<Admitted<Permit>, Unavailable>;

/// A call waiting to be admitted.
pub(super) struct Request {
    basis: Arc<str>,
    id: CallId,
    is_tool_call: bool,
    is_shadow: bool,
    effect: Effect,
    body: Vec<u8>,
    charges: Vec<(Charged, Amount)>,
    pub deadline: Instant,
    pub caller: Option<oneshot::Sender<Answer>>,
}

/// A finished call waiting to be recorded.
pub(super) struct Settlement {
    pub basis: Arc<str>,
    /// A record on each line.
    pub body: Vec<u8>,
    pub epoch: Arc<str>,
    pub released: Option<String>,
    /// Names the call, where it could be settled twice.
    pub only_once: Option<String>,
    /// The approval that the call used, if it surely didn't run.
    pub unspent: Option<Box<OpenApproval>>,
    pub refunds: Vec<RefundRecord>,
}

impl Settlement {
    /// Roughly what it adds to a batch.
    pub fn bytes(&self) -> usize {
        self.body.len()
    }

    /// Someone may be about to ask for what this gives back.
    pub fn is_urgent(&self) -> bool {
        !self.refunds.is_empty() || self.released.is_some() || self.unspent.is_some()
    }

    fn is_plain(&self) -> bool {
        !self.is_urgent() && self.only_once.is_none()
    }

    /// Takes in an outcome that needs only recording, as this one does, or else gives it back.
    pub fn absorb(&mut self, other: Self) -> Option<Self> {
        if !(self.is_plain()
            && other.is_plain()
            && Arc::ptr_eq(&self.basis, &other.basis)
            && self.epoch == other.epoch)
        {
            return Some(other);
        }
        self.body.push(b'\n');
        self.body.extend(other.body);
        None
    }

    pub fn write(&self, command: &mut Cmd) {
        let org = self.basis.split(' ').next().unwrap_or_default();
        command
            .arg(org)
            .arg(&self.body)
            .arg(&*self.epoch)
            .arg(self.released.as_deref().unwrap_or_default())
            .arg(self.only_once.as_deref().unwrap_or_default());
        match &self.unspent {
            Some(approval) => command.arg(&approval.digest).arg(approval.id.to_string()),
            None => command.arg("").arg(""),
        };
        command.arg(self.refunds.len());
        for RefundRecord { key, window, since_ms, amount } in &self.refunds {
            command.arg(key).arg(window).arg(since_ms).arg(amount.0);
        }
    }
}

impl Request {
    pub fn new(
        basis: Arc<str>,
        Admission { record, effect }: Admission<'_>,
        deadline: Instant,
    ) -> (Self, oneshot::Receiver<Answer>) {
        let body = to_json(&record);
        let charges = record.charges.into_iter().map(|charge| {
            let refund = RefundRecord {
                key: charge.key,
                window: charge.window,
                since_ms: 0,
                amount: charge.amount,
            };
            (Charged { refund, refund_on_error: charge.refund_on_error }, charge.max)
        });
        let (caller, answer) = oneshot::channel();
        (
            Self {
                basis,
                id: record.id,
                is_tool_call: record.tool.is_some(),
                is_shadow: record.is_shadow,
                effect,
                body,
                charges: charges.collect(),
                deadline,
                caller: Some(caller),
            },
            answer,
        )
    }

    /// Roughly what it adds to a batch.
    pub fn bytes(&self) -> usize {
        match &self.effect {
            Effect::Ask(Ask::Open { request, .. }) => self.body.len() + request.arguments.len(),
            _ => self.body.len(),
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| !caller.is_closed())
    }

    /// Whether the two differ only in their records and their amounts, so that the script can take them as one.
    pub fn runs_with(&self, other: &Self) -> bool {
        fn counter((Charged { refund, .. }, max): &(Charged, Amount)) -> (&str, u32, Amount) {
            (&refund.key, refund.window, *max)
        }
        matches!((&self.effect, &other.effect), (Effect::Forward, Effect::Forward))
            && Arc::ptr_eq(&self.basis, &other.basis)
            && self.is_shadow == other.is_shadow
            && self.charges.iter().map(counter).eq(other.charges.iter().map(counter))
    }

    /// `run` is this request and those that run with it.
    pub fn write(&self, run: &[Self], command: &mut Cmd) {
        let (effect, once, epoch) = match &self.effect {
            Effect::Forward => ("forward", "", ""),
            Effect::Continue(once) => ("forward", once.name.as_str(), once.epoch.as_str()),
            Effect::Ask(_) => ("ask", "", ""),
            Effect::Refuse => ("refuse", "", ""),
        };
        command
            .arg(&*self.basis)
            .arg(effect)
            .arg(Vec::from_iter(run.iter().map(|request| &request.body[..])).join(&b'\n'))
            .arg(once)
            .arg(epoch)
            .arg(u8::from(self.is_shadow));
        match &self.effect {
            Effect::Ask(Ask::Open { request, timeout_seconds, most_open }) => {
                command.arg(&request.approval.digest).arg(request.approval.id.to_string());
                command.arg(to_json(request)).arg(timeout_seconds).arg(most_open);
            }
            Effect::Ask(Ask::Resume(approval)) => {
                command.arg(&approval.digest).arg(approval.id.to_string()).arg("").arg(0).arg(0);
            }
            _ => {}
        }
        command.arg(self.charges.len());
        for (index, (Charged { refund, .. }, max)) in self.charges.iter().enumerate() {
            let (mut total, mut each) = (0_u64, String::new());
            for Amount(amount) in run.iter().map(|request| request.charges[index].0.refund.amount) {
                total = total.saturating_add(amount);
                let _ = write!(each, "{amount} ");
            }
            command.arg(&refund.key).arg(refund.window).arg(max.0).arg(total).arg(each);
        }
    }

    /// Tells the caller what the script said. If the caller has gone, the permit drops and is refunded.
    pub fn conclude(mut self, said: &str, lane: &Arc<Lane>, at_ms: i64, epoch: &Arc<str>) {
        let caller = self.caller.take();
        let mut words = said.split(' ');
        let verdict = words.next();
        let names_approval =
            matches!(verdict, Some("pending" | "joined" | "rejected" | "approved"));
        let approval = names_approval.then(|| words.next()?.parse().ok()).flatten();
        if verdict == Some("shadowed") {
            self.charges.clear();
        }
        let mut number =
            || words.next().and_then(|word| word.parse::<i64>().ok()).unwrap_or_default();
        let answer = match verdict {
            Some("admitted" | "approved" | "shadowed") => Ok(Admitted::Permitted(Permit {
                lane: lane.clone(),
                basis: self.basis,
                id: self.id,
                at_ms,
                epoch: epoch.clone(),
                started: Instant::now(),
                is_tool_call: self.is_tool_call,
                approval: match (&self.effect, approval) {
                    (Effect::Ask(ask), Some(id)) => {
                        Some(Box::new(OpenApproval { id, ..ask.approval().clone() }))
                    }
                    _ => None,
                },
                charges: (self.charges.into_iter())
                    .map(|(charge, _)| Charged {
                        refund: RefundRecord { since_ms: number(), ..charge.refund },
                        ..charge
                    })
                    .collect(),
                used: if let Effect::Continue(once) = self.effect { Some(once) } else { None },
                ending: (Outcome::NotSent, Refund::NotRun),
                status: None,
                custody: Custody::Own,
            })),
            Some("full") => Ok(Admitted::Full(Full {
                index: number() as usize,
                retry_after_seconds: number() as u64,
            })),
            Some("refused") => Ok(Admitted::Refused),
            Some("stale") => Ok(Admitted::Stale),
            Some("used" | "gone") => Ok(Admitted::AlreadyUsed),
            Some("pending" | "joined") => {
                approval.map(Admitted::Pending).ok_or(Unavailable::Unreadable)
            }
            Some("rejected") => approval.map(Admitted::Rejected).ok_or(Unavailable::Unreadable),
            Some("crowded") => Ok(Admitted::Crowded),
            Some("backlog") => Err(Unavailable::Backlog),
            _ => Err(Unavailable::Unreachable),
        };
        if let Some(caller) = caller {
            let _ = caller.send(answer);
        }
    }

    /// Answers the caller now. The request stays, in case the script turns out to have admitted it.
    pub fn give_up(&mut self, why: Unavailable) {
        if let Some(caller) = self.caller.take() {
            let _ = caller.send(Err(why));
        }
    }
}
