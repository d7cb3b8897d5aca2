//! The one step between a decision and its effect: confirm, charge and record, all or nothing.

mod lane;
mod part;
mod queues;
mod request;
mod settlement;
mod terms;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use toolgate_core::ids::{GrantId, OrgId, Shard};
use toolgate_engine::ledger::{Admission, Admitted, Settle, Settlement, Unavailable};
use uuid::Uuid;

use self::lane::Lane;
use self::queues::Queues;
use self::request::Request;
use self::settlement::QueuedSettlement;
use crate::connection::{Ledger, QUICK};

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub org_backlog_bytes: usize,
    pub shard_backlog_bytes: usize,
    /// For one grant; past it, refusals are counted instead of stored.
    pub refusals_stored_per_minute: usize,
}

/// A gateway's way into the ledger.
#[derive(Clone)]
pub struct Admitter {
    ledger: Ledger,
    /// One lane's for each shard.
    queues: Arc<[Queues]>,
}

impl Admitter {
    /// Starts a task for each lane.
    pub fn start(ledger: &Ledger, bounds: Bounds) -> Self {
        let admitter = Self {
            ledger: ledger.clone(),
            queues: Shard::all().map(|_| Queues::default()).collect(),
        };
        for home in Shard::all() {
            tokio::spawn(Lane::new(admitter.clone(), home, bounds).run());
        }
        admitter
    }

    fn queues_at(&self, home: Shard) -> &Queues {
        &self.queues[usize::from(home.index())]
    }

    /// Outside a Cluster one script can reach every shard, so they all share the first lane's round trips.
    fn queues_for(&self, shard: Shard) -> &Queues {
        if self.ledger.is_single() { &self.queues[0] } else { self.queues_at(shard) }
    }

    /// For decisions that rest on this version of the grant and on these other entries.
    pub fn for_grant(
        &self,
        org: OrgId,
        grant: GrantId,
        version: i64,
        others: &[(Uuid, i64)],
    ) -> Arc<GrantAdmitter> {
        let mut basis = format!("{grant}={version} ");
        basis.extend(others.iter().map(|(id, version)| format!("{id}={version} ")));
        Arc::new(GrantAdmitter {
            admitter: self.clone(),
            org,
            basis: basis.into(),
            confirmed_in: AtomicU64::new(0),
        })
    }

    /// Waits until the outcomes of finished calls have reached Redis.
    pub async fn flush(&self) {
        while !self.queues.iter().all(Queues::is_idle) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

pub struct GrantAdmitter {
    admitter: Admitter,
    org: OrgId,
    /// As the script's `is_stale` reads it.
    basis: Box<str>,
    /// The shard's edition when the script last found the basis current, or 0.
    confirmed_in: AtomicU64,
}

impl Settle for GrantAdmitter {
    fn settle(&self, settlement: Settlement) {
        let shard = self.org.shard();
        self.admitter
            .queues_for(shard)
            .push_settlement(shard, QueuedSettlement::new(self.org, settlement));
    }
}

impl GrantAdmitter {
    pub async fn admit(self: &Arc<Self>, admission: &Admission) -> Result<Admitted, Unavailable> {
        let deadline = Instant::now() + QUICK;
        let (request, answer) = Request::new(self.clone(), admission, deadline);
        let shard = self.org.shard();
        self.admitter.queues_for(shard).push_request(shard, request);
        match timeout_at(deadline, answer).await {
            Ok(Ok(answer)) => answer,
            _ => Err(Unavailable::Unreachable),
        }
    }
}
