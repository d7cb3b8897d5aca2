//! Open requests, and the bytes that are held for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Overloaded, Tenant};

#[derive(Default)]
pub(crate) struct Usage {
    requests: AtomicUsize,
    listeners: AtomicUsize,
    bytes: AtomicUsize,
}

/// One open request and the bytes held for it, until it is dropped.
pub struct Lease {
    tenant: Arc<Tenant>,
    bytes: usize,
    is_listener: bool,
}

impl Usage {
    fn count(&self, is_listener: bool) -> &AtomicUsize {
        if is_listener { &self.listeners } else { &self.requests }
    }
}

impl Tenant {
    pub fn open_requests(&self) -> usize {
        self.usage.requests.load(Relaxed)
    }
    pub fn open(self: &Arc<Self>) -> Result<Lease, Overloaded> {
        self.lease(false)
    }

    /// For a stream that the replica keeps open to a server. They are counted apart, so idle ones turn no call away.
    pub fn listen(self: &Arc<Self>) -> Result<Lease, Overloaded> {
        self.lease(true)
    }

    fn lease(self: &Arc<Self>, is_listener: bool) -> Result<Lease, Overloaded> {
        let limit = self.replica.limits.open_requests;
        let others = self.usage.count(is_listener).fetch_add(1, Relaxed);
        let lease = Lease { tenant: self.clone(), bytes: 0, is_listener };
        if others < limit { Ok(lease) } else { Err(Overloaded::Requests(limit)) }
    }
}

impl Lease {
    pub fn held(&self) -> usize {
        self.bytes
    }

    /// Makes this the number of bytes that are held, unless that is more than the tenant may have.
    /// It may have half of what the others leave, so there is always room for one more tenant.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Overloaded> {
        let Tenant { replica, usage, .. } = &*self.tenant;
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes <= before {
            usage.bytes.fetch_sub(before - bytes, Relaxed);
            replica.usage.bytes.fetch_sub(before - bytes, Relaxed);
            return Ok(());
        }
        let added = bytes - before;
        let own = usage.bytes.fetch_add(added, Relaxed) + added;
        let others = (replica.usage.bytes.fetch_add(added, Relaxed) + added).saturating_sub(own);
        let limit = replica.limits.buffered_bytes;
        if own <= limit.saturating_sub(others) / 2 {
            return Ok(());
        }
        self.hold(before).and(Err(Overloaded::Bytes(limit)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.hold(0);
        self.tenant.usage.count(self.is_listener).fetch_sub(1, Relaxed);
    }
}
