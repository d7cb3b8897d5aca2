//! Where decisions take effect. The gateway's ledger is Redis; a policy file's is a [`Book`] and a folder.

mod approvals;
mod book;
mod permit;
mod records;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toolgate_core::ids::{ApprovalId, CallId};
use toolgate_core::pin::Sighting;
use toolgate_inspect::Question;
use toolgate_policy::{Full, Marks, NewMark, Side};
use toolgate_workload::Overloaded;

pub use self::approvals::{ApprovalRequest, Ask, CoverClaim, OpenApproval};
pub use self::book::Book;
pub(crate) use self::permit::Continuation;
pub use self::permit::{Charged, Ending, Permit, Refund, Settle, Settlement, Ticket};
pub use self::records::{
    ARGUMENTS_LOGGED, ChargeRecord, DecisionRecord, NAME_LOGGED, Objection, Outcome, OutcomeRecord,
    RefundRecord, Values,
};
use crate::Judged;
use crate::confirmation::Answer;
use crate::context::Context;
use crate::refusal::Refused;
use crate::request::{Request, Summary};
use crate::sealing::Origin;

/// A ledger as one caller sees it, at the versions that its context was made from.
pub trait Ledger: Sized + Send + Sync + 'static {
    fn context(&self) -> &Arc<Context>;

    /// Confirms those versions and the marks that were read, charges every counter or none, sets marks
    /// and records the decision, all in one step.
    fn admit(
        &self,
        admission: &Admission,
    ) -> impl Future<Output = Result<Admitted, Unavailable>> + Send;

    /// For the member of a toolbox at this place, with only the versions that a message to it rests on.
    fn member(&self, _place: usize) -> Option<Self> {
        None
    }

    /// The same caller, at the current versions. For a member, that is its toolbox's ledger.
    fn reload(&self) -> impl Future<Output = Result<Self, NoAccess>> + Send;

    /// Places the holds among them. Gives a newer ledger if the list should be filtered again by that.
    fn record_sightings(
        &self,
        sightings: &[Sighting],
    ) -> impl Future<Output = Result<Option<Self>, Unavailable>> + Send;

    /// The caller's marks that have not ended.
    fn marks(&self) -> impl Future<Output = Result<Marks, Unavailable>> + Send;

    /// For what was found in a result. `label` is the call's tool, or else its method.
    fn set_marks(
        &self,
        marks: &[NewMark],
        call: CallId,
        label: &str,
    ) -> impl Future<Output = Result<(), Unavailable>> + Send;

    /// What the person at the client has said to a request that is still open.
    fn record_answer(
        &self,
        approval: &OpenApproval,
        answer: Answer,
    ) -> impl Future<Output = Result<(), Unavailable>> + Send;

    /// The error completes the sentence "The check NAME ...".
    fn ask_check(
        &self,
        _: &Question,
        _: Side,
        _tool: Option<&str>,
    ) -> impl Future<Output = Result<toolgate_inspect::Answer, String>> + Send {
        async { Err("can be asked only by a gateway".to_owned()) }
    }

    /// Whether a legacy client that has no session said, in its handshake, that it shows forms.
    fn recall_forms(&self, _: &Request) -> impl Future<Output = bool> + Send {
        async { false }
    }

    fn rejection_note(&self, _: &OpenApproval) -> impl Future<Output = Option<String>> + Send {
        async { None }
    }

    /// Only HTTP sessions need these two, and no call fails for want of them.
    fn remember_task(&self, _name: &str, _: &Origin) -> impl Future<Output = ()> + Send {
        async {}
    }

    fn recall_task(&self, _name: &str) -> impl Future<Output = Option<Origin>> + Send {
        async { None }
    }
}

#[derive(Debug)]
pub struct Admission {
    pub record: DecisionRecord,
    pub effect: Effect,
    /// False where a shadow layer would have stopped the call, so that it adds to no shadow count.
    pub counts_in_shadow: bool,
    /// Each mark that the decision read, after whether it took the caller to have it.
    pub marks_read: Vec<(bool, String)>,
    /// See `MarkingCall::subject`.
    pub subject: String,
    /// For `Effect::Ask`: an earlier approval with this cover lets the call through.
    pub cover: Option<CoverClaim>,
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// Charge the record's counters and let the message through.
    Forward,
    /// Let it through, using up a token that works once.
    Continue(SingleUse),
    /// Let it through only by using up an approval. A full counter comes first.
    Ask(Ask),
    /// Only record it.
    Refuse,
}

/// A ledger remembers which of these were used, so one from before a recovery no longer works.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SingleUse {
    pub name: String,
    pub epoch: String,
}

#[derive(Debug)]
pub enum Admitted {
    Permitted(Permit),
    /// The refusal is recorded.
    Refused,
    /// Recorded as refused by that limit.
    Full(Full),
    /// Recorded as waiting for this approval.
    Pending(ApprovalId),
    /// Recorded as refused by a person.
    Rejected(ApprovalId),
    /// Recorded as refused: the grant has too many open requests for approval.
    Crowded,
    /// Nothing was done: the grant, its policy or its server has changed since it was read.
    Stale,
    /// Nothing was done: the caller has these marks, and the decision assumed others.
    OtherMarks(Vec<String>),
    /// The single-use token is spent, which is recorded, or the approval that was waited for is gone.
    AlreadyUsed,
}

/// Written for the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error(
        "Toolgate can't reach its ledger, so the call was not sent. Try again in a few seconds."
    )]
    Unreachable,
    #[error(
        "Toolgate is restoring its ledger, so the call was not sent. Try again in a few seconds."
    )]
    NotReady,
    #[error(
        "The call records waiting to be stored have reached their limit, so the call was not sent. Try again shortly."
    )]
    Backlog,
    #[error(
        "This gateway can't read what was published for the grant, so the call was not sent. Its log says why."
    )]
    Unreadable,
    #[error(
        "The policies and servers that this organization has in use have reached their limit of memory on this gateway, so the call was not sent."
    )]
    Memory,
    #[error(
        "The caller has reached the limit of 256 marks, so the call was not sent. They can be cleared in the dashboard."
    )]
    Marks,
    #[error(
        "The organization has reached the limit of 200,000 new counts a day for limits with `per`, so the call was not sent."
    )]
    Counts,
    #[error(transparent)]
    Overloaded(#[from] Overloaded),
}

#[derive(Debug, Clone, Copy)]
pub enum NoAccess {
    Unauthorized,
    Unavailable(Unavailable),
}

impl Admission {
    /// One that reads no marks, and that no shadow layer objects to.
    pub fn new(record: DecisionRecord, effect: Effect) -> Self {
        Self {
            record,
            effect,
            counts_in_shadow: true,
            marks_read: Vec::new(),
            subject: String::new(),
            cover: None,
        }
    }
}

impl Effect {
    pub fn approval(&self) -> Option<&OpenApproval> {
        if let Self::Ask(ask) = self { Some(ask.approval()) } else { None }
    }
}

impl SingleUse {
    /// Whoever hands one out must let it expire within this time.
    pub const LIFETIME: Duration = Duration::from_secs(3600);
}

impl NoAccess {
    pub(crate) fn judged<L>(self, summary: Summary) -> Judged<L> {
        match self {
            Self::Unauthorized => Judged::Unauthorized(summary),
            Self::Unavailable(why) => Judged::Refused(Refused::unavailable(summary, why)),
        }
    }
}

impl<Why: Into<Unavailable>> From<Why> for NoAccess {
    fn from(why: Why) -> Self {
        Self::Unavailable(why.into())
    }
}
