//! The one step between a decision and its effect: confirm, charge and record, all or nothing.

mod batch;
mod lane;
mod permit;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use toolgate_core::ids::{ApprovalId, GrantId, OrgId, Shard};
use toolgate_policy::Full;
use uuid::Uuid;

use self::batch::Request;
use self::lane::Lane;
pub use self::permit::{Charged, LentPermit, Permit, Refund};
use crate::approvals::Ask;
use crate::connection::{Ledger, QUICK};
use crate::records::DecisionRecord;

/// Where decisions take effect.
pub trait Admit {
    /// What forwarding requires, and only admitting can make.
    type Permit;

    fn admit(
        &self,
        admission: Admission<'_>,
    ) -> impl Future<Output = Result<Admitted<Self::Permit>, Unavailable>> + Send;
}

#[derive(Debug)]
pub struct Admission<'a> {
    pub record: DecisionRecord<'a>,
    pub effect: Effect,
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// Charge the record's counters and let the message through.
    Forward,
    /// Let it through, using up a token that works once.
    Continue(SingleUse),
    /// Let it through only by using up an approval. A full counter comes first.
    Ask(Ask),
    /// Only record it, unless the record says that its grant is in shadow mode.
    Refuse,
}

/// Redis remembers which of these were used, so one from before a recovery no longer works.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SingleUse {
    pub name: String,
    pub epoch: String,
}

impl SingleUse {
    /// Whoever hands one out must let it expire within this time.
    pub const LIFETIME: Duration = Duration::from_secs(3600);
}

#[derive(Debug)]
pub enum Admitted<P> {
    Permitted(P),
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
}

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub org_backlog_bytes: usize,
    pub shard_backlog_bytes: usize,
    /// For one grant; past it, refusals are counted instead of stored.
    pub refusals_stored_per_minute: usize,
}

/// A gateway's way into the ledger: one lane for each shard.
#[derive(Clone)]
pub struct Admitter(Arc<[Arc<Lane>]>);

impl Admitter {
    /// Starts a task for each lane.
    pub fn start(ledger: &Ledger, bounds: Bounds) -> Self {
        Self(Shard::all().map(|shard| Lane::start(ledger.clone(), shard, bounds)).collect())
    }

    /// For decisions that rest on this version of the grant and on these other entries.
    pub fn for_grant(
        &self,
        org: OrgId,
        grant: GrantId,
        version: i64,
        others: &[(Uuid, i64)],
    ) -> GrantAdmitter {
        let mut basis = format!("{org} {grant}={version}");
        for (id, version) in others {
            let _ = write!(basis, " {id}={version}");
        }
        GrantAdmitter {
            lane: self.0[usize::from(org.shard().index())].clone(),
            basis: basis.into(),
        }
    }

    /// Waits until the outcomes of finished calls have reached Redis.
    pub async fn flush(&self) {
        while !self.0.iter().all(|lane| lane.is_idle()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

#[derive(Clone)]
pub struct GrantAdmitter {
    lane: Arc<Lane>,
    basis: Arc<str>,
}

impl Admit for GrantAdmitter {
    type Permit = Permit;

    async fn admit(&self, admission: Admission<'_>) -> Result<Admitted<Permit>, Unavailable> {
        let deadline = Instant::now() + QUICK;
        let (request, answer) = Request::new(self.basis.clone(), admission, deadline);
        self.lane.push_request(request);
        match timeout_at(deadline, answer).await {
            Ok(Ok(answer)) => answer,
            _ => Err(Unavailable::Unreachable),
        }
    }
}
