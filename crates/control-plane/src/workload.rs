//! What one tenant may use of a replica. See `toolgate_workload`, and docs/limits.md.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use toolgate_core::ids::{OrgId, UserId};
use toolgate_core::text::byte_size;
use toolgate_workload::{BodyError, Lease, Limits, Owner, Queue, read_body};

use crate::throttle::network_address;
use crate::{ControlPlane, Error, Result};

pub(crate) const LIMITS: Limits = Limits { open_requests: 2000, buffered_bytes: 256 << 20 };
/// On a processor. The costliest input within the limits takes a fraction of it.
pub(crate) const WORK_TIME: Duration = Duration::from_secs(30);
/// A policy may arrive as a string or in a form, where escapes make it longer.
const BODY_BYTES_PER_POLICY_BYTE: usize = 4;
const MEMBER_BODY_BYTES: usize = 1 << 20;

pub(crate) struct Queues {
    /// So that no organization has the whole pool.
    pub connections: Queue,
    /// Taken before a connection, so that those who wait for the organization's lock hold none.
    pub changes: Queue,
    pub revocations: Queue,
    /// Replays, suggestions and signed exports, which each read a whole log.
    pub scans: Queue,
    pub discoveries: Queue,
    pub long_lists: Queue,
    /// Taking in what gateways have seen.
    pub events: Queue,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            connections: Queue::for_each(4),
            changes: Queue::for_each(1),
            revocations: Queue::for_each(1),
            scans: Queue::new(3, 7),
            discoveries: Queue::new(16, 256),
            long_lists: Queue::new(1, 4),
            events: Queue::new(1, 32),
        }
    }
}

/// Who sends a body, as far as is known before it is read.
#[derive(Debug, Clone, Copy)]
pub enum Sender {
    Stranger(IpAddr),
    Organization(OrgId),
    Person(UserId),
}

impl Sender {
    pub const STRANGER_BYTES: usize = 64 << 10;

    fn owner(self) -> Owner {
        match self {
            Self::Stranger(address) => Owner::Address(network_address(address)),
            Self::Organization(org) => Owner::Organization(org),
            Self::Person(user) => Owner::Person(user),
        }
    }
}

/// A request's body, which counts against its sender until this is dropped.
pub struct Received {
    pub bytes: Bytes,
    _lease: Lease,
}

impl ControlPlane {
    pub(crate) fn tenant(&self, org: OrgId) -> Arc<toolgate_workload::Tenant> {
        self.workload.tenant(Owner::Organization(org))
    }

    /// For anything that may take over a millisecond. It ends if the caller leaves.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        org: OrgId,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        Ok(self.tenant(org).compute(WORK_TIME, work).await?)
    }

    /// Likewise, for the catalog.
    pub(crate) async fn compute_for_operator<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        Ok(self.workload.tenant(Owner::Nobody).compute(WORK_TIME, work).await?)
    }

    /// Whether the sender has half of the open requests that it may have.
    pub fn is_crowded(&self, sender: Sender) -> bool {
        self.workload.tenant(sender.owner()).open_requests() >= LIMITS.open_requests / 2
    }

    /// `may_be_long` is for a route that takes a policy or a list of tools.
    pub async fn receive<B>(
        &self,
        sender: Sender,
        may_be_long: bool,
        mut body: B,
    ) -> Result<Received>
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let policy_bytes = self.settings.limits.policy_bytes;
        let (limit, hint) = match sender {
            Sender::Stranger(_) => {
                (Sender::STRANGER_BYTES, " for someone who isn't signed in.".to_owned())
            }
            _ if may_be_long => (
                policy_bytes.saturating_mul(BODY_BYTES_PER_POLICY_BYTE).max(MEMBER_BODY_BYTES),
                format!(". A policy can be up to {}.", byte_size(policy_bytes)),
            ),
            _ => (MEMBER_BODY_BYTES, ".".to_owned()),
        };
        let mut lease = self.workload.tenant(sender.owner()).open()?;
        // The listener has the deadline for a body.
        match read_body(&mut body, limit, Duration::MAX, &mut lease).await {
            Ok(bytes) => Ok(Received { bytes, _lease: lease }),
            Err(BodyError::TooLarge(_)) => Err(Error::TooLarge(format!(
                "The body is over the limit of {}{hint}",
                byte_size(limit)
            ))),
            Err(BodyError::Overloaded(why, _)) => Err(why.into()),
            Err(BodyError::Silent | BodyError::Broken) => Err(Error::CutShort),
        }
    }
}
