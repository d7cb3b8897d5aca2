//! The one step between a decision and its effect: confirm, charge and record, all or nothing.

mod batch;
mod lane;

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use toolgate_core::ids::{GrantId, OrgId, Shard};
use toolgate_engine::ledger::{Admission, Admitted, Settle, Settlement, Unavailable};
use uuid::Uuid;

use self::batch::{QueuedSettlement, Request};
use self::lane::Lane;
use crate::connection::{Ledger, QUICK};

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
    ) -> Arc<GrantAdmitter> {
        let mut basis = format!("{org} {grant}={version}");
        for (id, version) in others {
            let _ = write!(basis, " {id}={version}");
        }
        Arc::new(GrantAdmitter {
            lane: self.0[usize::from(org.shard().index())].clone(),
            basis: basis.into(),
        })
    }

    /// Waits until the outcomes of finished calls have reached Redis.
    pub async fn flush(&self) {
        while !self.0.iter().all(|lane| lane.is_idle()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

pub struct GrantAdmitter {
    lane: Arc<Lane>,
    basis: Arc<str>,
}

impl Settle for GrantAdmitter {
    fn settle(&self, settlement: Settlement) {
        self.lane.push_settlement(QueuedSettlement::new(self.basis.clone(), settlement));
    }
}

impl GrantAdmitter {
    pub async fn admit(self: &Arc<Self>, admission: &Admission) -> Result<Admitted, Unavailable> {
        let deadline = Instant::now() + QUICK;
        let (request, answer) = Request::new(self.clone(), admission, deadline);
        self.lane.push_request(request);
        match timeout_at(deadline, answer).await {
            Ok(Ok(answer)) => answer,
            _ => Err(Unavailable::Unreachable),
        }
    }
}
