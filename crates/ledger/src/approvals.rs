//! Approvals as Redis holds them. Admitting opens and uses them; this is all that lies between.

use toolgate_core::clock::{DateTime, from_millis};
use toolgate_core::ids::{ApprovalId, GrantId, OrgId, Shard};
use toolgate_engine::confirmation::Answer;
use toolgate_engine::ledger::{ApprovalRequest, OpenApproval};

use crate::connection::{Error, Ledger, PATIENT, QUICK};
use crate::entries::from_json;

/// Each may hold a megabyte of arguments.
const EVENTS_PER_READ: usize = 32;
const TASK_BYTES_PER_HOUR: &str = "1000000";

#[derive(Debug)]
pub enum ApprovalEvent {
    Opened(Box<ApprovalRequest>, DateTime),
    /// The person who called has decided it in their client.
    Answered {
        org: OrgId,
        id: ApprovalId,
        is_approved: bool,
    },
    /// A call has used it, or has given it back unsent. Of two such events, the one with the higher turn is the later.
    Moved {
        org: OrgId,
        id: ApprovalId,
        is_used: bool,
        turn: i32,
    },
}

/// A person's decision.
#[derive(Debug)]
pub struct Ruled {
    pub approval: OpenApproval,
    /// `None` if it is void.
    pub is_approved: Option<bool>,
    pub note: String,
}

/// How things stand for a call that waits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Waiting {
    Pending,
    Approved,
    /// With the note.
    Rejected(String),
    /// It has expired, or an identical call has used it.
    Gone,
    Cancelled,
    /// The person who called has decided it in their client.
    Answered,
    /// They have closed the form instead. Only the first look after that says so.
    Dismissed,
}

impl ApprovalEvent {
    fn read(fields: &[Vec<u8>]) -> Option<Self> {
        let [heading, body] = fields else { return None };
        if let Some(expires_ms) = str::from_utf8(heading).ok()?.strip_prefix("opened ") {
            return Some(Self::Opened(from_json(body)?, from_millis(expires_ms.parse().ok()?)));
        }
        let mut words = str::from_utf8(body).ok()?.split(' ');
        if let Some(state) = heading.strip_prefix(b"caller_") {
            return Some(Self::Answered {
                org: words.next()?.parse().ok()?,
                id: words.next()?.parse().ok()?,
                is_approved: state == b"approved",
            });
        }
        Some(Self::Moved {
            org: words.next()?.parse().ok()?,
            id: words.next()?.parse().ok()?,
            is_used: heading == b"used",
            turn: words.next().unwrap_or("1").parse().ok()?,
        })
    }
}

impl Ledger {
    async fn approvals(
        &self,
        grant: GrantId,
        patience: std::time::Duration,
        arguments: &[&str],
    ) -> Result<Vec<String>, Error> {
        let running = self.call(&self.scripts().approvals, grant.shard(), patience, |command| {
            command.arg(arguments);
        });
        let answer: Option<_> = running.await?;
        answer.ok_or(Error::NotReady)
    }

    /// `request` names the call as its cancellation would.
    pub async fn look_at_approval(
        &self,
        approval: &OpenApproval,
        request: &str,
    ) -> Result<Waiting, Error> {
        let found = self
            .approvals(
                approval.grant,
                QUICK,
                &["look", &approval.digest, &approval.id.to_string(), request],
            )
            .await?;
        let [state, note] = found.try_into().map_err(|_| Error::Unreadable)?;
        Ok(match &*state {
            "pending" => Waiting::Pending,
            "approved" => Waiting::Approved,
            "rejected" => Waiting::Rejected(note),
            "cancelled" => Waiting::Cancelled,
            "answered" => Waiting::Answered,
            "dismissed" => Waiting::Dismissed,
            _ => Waiting::Gone,
        })
    }

    /// Tells whichever replica holds this request.
    pub async fn cancel_waiting(&self, grant: GrantId, request: &str) -> Result<(), Error> {
        self.approvals(grant, QUICK, &["cancel", request]).await.map(drop)
    }

    /// When this request was last cancelled, by Redis's clock; 0 unless that was in the last few seconds.
    pub async fn cancelled_at_ms(&self, grant: GrantId, request: &str) -> Result<i64, Error> {
        let found = self.approvals(grant, QUICK, &["cancelled_at", request]).await?;
        found.first().and_then(|at| at.parse().ok()).ok_or(Error::Unreadable)
    }

    /// For a day, and within the organization's allowance.
    pub async fn remember_task(
        &self,
        org: OrgId,
        grant: GrantId,
        name: &str,
        origin: &str,
    ) -> Result<(), Error> {
        self.approvals(
            grant,
            QUICK,
            &["remember_task", name, origin, &org.to_string(), TASK_BYTES_PER_HOUR],
        )
        .await
        .map(drop)
    }

    /// Empty if it isn't known.
    pub async fn recall_task(&self, grant: GrantId, name: &str) -> Result<String, Error> {
        self.approvals(grant, QUICK, &["recall_task", name]).await?.pop().ok_or(Error::Unreadable)
    }

    pub async fn publish_ruling(
        &self,
        Ruled { approval, is_approved, note }: &Ruled,
    ) -> Result<(), Error> {
        let (digest, id, grant) =
            (&approval.digest, &approval.id.to_string(), &approval.grant.to_string());
        let arguments: &[&str] = match is_approved {
            Some(true) => &["decide", digest, id, "approved", note, grant],
            Some(false) => &["decide", digest, id, "rejected", note, grant],
            None => &["void", digest, id, grant],
        };
        self.approvals(approval.grant, PATIENT, arguments).await.map(drop)
    }

    pub async fn record_answer(
        &self,
        org: OrgId,
        approval: &OpenApproval,
        answer: Answer,
    ) -> Result<(), Error> {
        let state = match answer {
            Answer::Approved => "approved",
            Answer::Rejected => "rejected",
            Answer::Dismissed => "dismissed",
        };
        let OpenApproval { id, grant, digest } = approval;
        self.approvals(
            *grant,
            QUICK,
            &["answer", digest, &id.to_string(), state, "", &grant.to_string(), &org.to_string()],
        )
        .await
        .map(drop)
    }

    /// The oldest events, each after its id. One that this release can't read is `None`.
    pub async fn read_approval_events(
        &self,
        shard: Shard,
    ) -> Result<Vec<(String, Option<ApprovalEvent>)>, Error> {
        self.read_stream(shard, "approvals", EVENTS_PER_READ, ApprovalEvent::read).await
    }

    pub async fn finish_approval_events(&self, shard: Shard, ids: &[String]) -> Result<(), Error> {
        self.delete_from_stream(shard, "approvals", ids).await
    }
}
