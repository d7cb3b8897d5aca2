//! Proof that a call is in the ledger, and the duty to record how it ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use serde::{Deserialize, Serialize};
use toolgate_core::clock;
use toolgate_core::ids::{ApprovalId, CallId};
use toolgate_core::json::Json;
use toolgate_inspect::Find;
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::rpc;

use super::{Admission, Effect, OpenApproval, Outcome, OutcomeRecord, RefundRecord, SingleUse};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Charged {
    pub refund: RefundRecord,
    refund_on_error: bool,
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

/// How a call ended, and what that gives back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending(pub Outcome, pub Refund);

/// What a call takes from a ledger when it is admitted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub id: CallId,
    /// By the ledger's clock.
    pub at_ms: i64,
    epoch: Arc<str>,
    is_tool_call: bool,
    approval: Option<Box<OpenApproval>>,
    pub charges: Vec<Charged>,
    used: Option<SingleUse>,
    /// The marks that it sets and was judged not to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_marks: Vec<String>,
}

/// What a finished call gives back to it.
#[derive(Debug)]
pub struct Settlement {
    pub record: OutcomeRecord,
    pub epoch: Arc<str>,
    /// The single-use token and the approval of a call that surely didn't run.
    pub unspent_token: Option<String>,
    pub unspent_approval: Option<Box<OpenApproval>>,
    /// A lent permit may be brought back many times, and only the first counts.
    pub may_repeat: bool,
}

/// Takes settlements without making the caller wait.
pub trait Settle: Send + Sync {
    fn settle(&self, settlement: Settlement);
}

/// Dropping a permit settles it: as not sent before `sending`, and as cancelled after.
pub struct Permit {
    ticket: Ticket,
    /// `None` once it is lent, to be settled elsewhere.
    settler: Option<Arc<dyn Settle>>,
    was_lent: bool,
    started: Instant,
    ending: Ending,
    status: Option<StatusCode>,
    finds: Vec<Find>,
}

/// What a call's next round inherits.
#[derive(Clone)]
pub(crate) struct Continuation {
    pub call: CallId,
    pub epoch: Arc<str>,
    pub is_approved: bool,
    /// The charges that an error could still refund.
    pub refundable: Vec<Charged>,
    pub new_marks: Vec<String>,
}

impl Ending {
    pub const OK: Self = Self(Outcome::Ok, Refund::Nothing);
    pub const CANCELLED: Self = Self(Outcome::Cancelled, Refund::Nothing);
    pub const UNKNOWN: Self = Self(Outcome::Unknown, Refund::Nothing);
    pub const NOT_SENT: Self = Self(Outcome::NotSent, Refund::NotRun);
    pub const REJECTED: Self = Self(Outcome::Rejected, Refund::NotRun);
    /// The call may have run, so it stays charged.
    pub const FAILED: Self = Self(Outcome::Error, Refund::Nothing);

    pub const WITHHELD: Self = Self(Outcome::Withheld, Refund::Nothing);

    /// `has_begun` is whether the server sent anything else for the call first. A tool that is running
    /// may pass on any error that it met, such as the client's "method not found".
    pub fn of(response: &Reply<'_>, has_begun: bool) -> Self {
        let result = &response.payload;
        match (&response.kind, result.string("resultType").as_deref()) {
            (ReplyKind::Error { code: Some(rpc::INVALID_REQUEST | rpc::METHOD_NOT_FOUND) }, _)
                if !has_begun =>
            {
                Self::REJECTED
            }
            (ReplyKind::Error { .. }, _)
                if result.get("data").is_some_and(|data| data.get(rpc::UNANSWERED).is_some()) =>
            {
                Self::FAILED
            }
            (ReplyKind::Error { .. }, _) => Self(Outcome::Error, Refund::OnError),
            (_, Some("input_required")) => Self(Outcome::InputRequired, Refund::Nothing),
            (_, Some("task")) => Self(Outcome::Task, Refund::Nothing),
            _ if result.get("isError").and_then(Json::as_bool) == Some(true) => {
                Self(Outcome::ToolError, Refund::OnError)
            }
            _ if result.get("task").is_some_and(|task| task.get("taskId").is_some()) => {
                Self(Outcome::Task, Refund::Nothing)
            }
            _ => Self::OK,
        }
    }
}

impl Ticket {
    /// What the admission asks for.
    pub fn new(Admission { record, effect, marks_read, .. }: &Admission) -> Self {
        let absent = marks_read.iter().filter(|(is_present, _)| !is_present).map(|(_, name)| name);
        let charges = record.charges.iter().map(|charge| Charged {
            refund: RefundRecord {
                key: charge.key.clone(),
                window: charge.window,
                since_ms: 0,
                amount: charge.amount,
            },
            refund_on_error: charge.refund_on_error,
        });
        Self {
            id: record.id,
            at_ms: 0,
            epoch: Arc::default(),
            is_tool_call: record.tool.is_some(),
            approval: effect.approval().cloned().map(Box::new),
            charges: charges.collect(),
            new_marks: absent
                .filter(|name| record.marks.iter().any(|mark| mark.name == **name))
                .cloned()
                .collect(),
            used: if let Effect::Continue(once) = effect { Some(once.clone()) } else { None },
        }
    }

    /// For a ledger that has admitted the call. `periods` has the start of each charge's count, in
    /// order, and `None` for a charge that wasn't made.
    pub fn into_permit(
        mut self,
        (at_ms, epoch): (i64, Arc<str>),
        approval: Option<ApprovalId>,
        mut periods: impl Iterator<Item = Option<i64>>,
        settler: Arc<dyn Settle>,
    ) -> Permit {
        self.charges.retain_mut(|charge| {
            periods.next().flatten().map(|since_ms| charge.refund.since_ms = since_ms).is_some()
        });
        self.approval =
            self.approval.zip(approval).map(|(asked, id)| Box::new(OpenApproval { id, ..*asked }));
        let ticket = Self { at_ms, epoch, ..self };
        Permit {
            ticket,
            settler: Some(settler),
            was_lent: false,
            started: Instant::now(),
            ending: Ending::NOT_SENT,
            status: None,
            finds: Vec::new(),
        }
    }
}

impl Permit {
    pub fn ticket(&self) -> &Ticket {
        &self.ticket
    }

    /// From here on the call may have run.
    pub(crate) fn sending(&mut self) {
        self.ending = Ending::CANCELLED;
    }

    pub(crate) fn answered_with(&mut self, status: Option<StatusCode>) {
        self.status = status;
    }

    pub(crate) fn note_finds(&mut self, finds: Vec<Find>) {
        crate::inspection::tally(&mut self.finds, finds);
    }

    pub(crate) fn continuation(&self) -> Continuation {
        let Ticket { id, epoch, approval, charges, new_marks, .. } = &self.ticket;
        let refundable = charges.iter().filter(|charge| charge.refund_on_error).cloned().collect();
        Continuation {
            call: *id,
            epoch: epoch.clone(),
            is_approved: approval.is_some(),
            new_marks: new_marks.clone(),
            refundable,
        }
    }

    /// Takes over the charges of the call's first round.
    pub(crate) fn inherit(&mut self, charges: Vec<Charged>) {
        self.ticket.charges = charges;
    }

    /// Any replica can settle it, within [`SingleUse::LIFETIME`].
    pub(crate) fn lend(mut self) -> Ticket {
        self.settler = None;
        let own = &mut self.ticket;
        Ticket {
            epoch: own.epoch.clone(),
            approval: own.approval.take(),
            charges: std::mem::take(&mut own.charges),
            used: own.used.take(),
            new_marks: std::mem::take(&mut own.new_marks),
            ..*own
        }
    }

    pub(crate) fn bring_back(ticket: Ticket, settler: Arc<dyn Settle>) -> Self {
        let age = Duration::from_millis(
            (clock::now().timestamp_millis() - ticket.at_ms).try_into().unwrap_or_default(),
        );
        let started = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        Self {
            ticket,
            settler: Some(settler),
            was_lent: true,
            started,
            ending: Ending::UNKNOWN,
            status: None,
            finds: Vec::new(),
        }
    }

    pub fn settle(mut self, ending: Ending) {
        self.ending = ending;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(settler) = self.settler.take() else { return };
        let Ending(outcome, refund) = self.ending;
        let ticket = &mut self.ticket;
        let is_first_round = ticket.used.is_none();
        let is_due = |charge: &Charged| match refund {
            Refund::Nothing => false,
            Refund::OnError => charge.refund_on_error,
            Refund::NotRun => is_first_round,
        };
        let record = OutcomeRecord {
            id: ticket.id,
            call_at_ms: ticket.at_ms,
            outcome,
            duration_us: self.started.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
            is_tool_call: ticket.is_tool_call,
            status: self.status.map(u16::from),
            finds: std::mem::take(&mut self.finds),
            refunds: ticket.charges.drain(..).filter(is_due).map(|charge| charge.refund).collect(),
        };
        settler.settle(Settlement {
            record,
            epoch: ticket.epoch.clone(),
            unspent_token: ticket
                .used
                .take()
                .filter(|_| refund == Refund::NotRun)
                .map(|used| used.name),
            unspent_approval: ticket.approval.take().filter(|_| refund == Refund::NotRun),
            may_repeat: self.was_lent,
        });
    }
}

impl std::fmt::Debug for Permit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Permit").field(&self.ticket.id).finish()
    }
}
