//! What each organization has open on this replica, so that none can crowd out the others.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Semaphore;
use toolgate_core::ids::OrgId;
use toolgate_core::text::byte_size;

use crate::settings::Limits;

#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(crate) enum Overloaded {
    #[error(
        "This organization has reached the limit of {0} open requests on one gateway. Try again shortly."
    )]
    Requests(usize),
    #[error(
        "This organization has used its share of the gateway's limit of {} for buffered messages. Try again shortly.",
        byte_size(*.0)
    )]
    Bytes(usize),
}

struct Replica {
    threads_each: usize,
    limits: Limits,
    bytes: AtomicUsize,
}

pub(crate) struct Tenants {
    replica: Arc<Replica>,
    known: Mutex<HashMap<Option<OrgId>, Weak<Tenant>>>,
}

pub(crate) struct Tenant {
    replica: Arc<Replica>,
    /// Its threads for costly work.
    threads: Semaphore,
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

/// One open request and the bytes held for it, until it is dropped.
pub(crate) struct Lease {
    pub tenant: Arc<Tenant>,
    bytes: usize,
}

impl Tenants {
    pub fn new(limits: Limits) -> Self {
        let threads_each =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        Self {
            replica: Arc::new(Replica { threads_each, limits, bytes: 0.into() }),
            known: Mutex::default(),
        }
    }

    /// `None` stands for all callers who can't be identified while the ledger is away.
    pub fn get(&self, org: Option<OrgId>) -> Arc<Tenant> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tenant) = known.get(&org).and_then(Weak::upgrade) {
            return tenant;
        }
        if known.len() == known.capacity() {
            known.retain(|_, tenant| tenant.strong_count() > 0);
        }
        let replica = self.replica.clone();
        let tenant = Arc::new(Tenant {
            threads: Semaphore::new(replica.threads_each),
            replica,
            requests: 0.into(),
            bytes: 0.into(),
        });
        known.insert(org, Arc::downgrade(&tenant));
        tenant
    }
}

impl Tenant {
    /// Costly work leaves the threads that serve calls, and takes at most half the cores for one organization.
    pub async fn compute<T>(&self, is_costly: bool, work: impl FnOnce() -> T) -> T {
        if !is_costly {
            return work();
        }
        let _thread = Box::pin(self.threads.acquire()).await;
        tokio::task::block_in_place(work)
    }

    pub fn open(self: &Arc<Self>) -> Result<Lease, Overloaded> {
        let (others, limit) =
            (self.requests.fetch_add(1, Relaxed), self.replica.limits.open_requests);
        let lease = Lease { tenant: self.clone(), bytes: 0 };
        if others < limit { Ok(lease) } else { Err(Overloaded::Requests(limit)) }
    }
}

impl Lease {
    pub fn held(&self) -> usize {
        self.bytes
    }

    /// An organization may hold half of what the others leave, so there is always room for one more.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Overloaded> {
        let Tenant { replica, bytes: own, .. } = &*self.tenant;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes <= before {
            own.fetch_sub(before - bytes, Relaxed);
            replica.bytes.fetch_sub(before - bytes, Relaxed);
            return Ok(());
        }
        let added = bytes - before;
        let own = own.fetch_add(added, Relaxed) + added;
        let others = (replica.bytes.fetch_add(added, Relaxed) + added).saturating_sub(own);
        let limit = replica.limits.buffered_bytes;
        if own <= limit.saturating_sub(others) / 2 { Ok(()) } else { Err(Overloaded::Bytes(limit)) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.hold(0);
        self.tenant.requests.fetch_sub(1, Relaxed);
    }
}
