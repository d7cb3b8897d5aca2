//! The one place that bounds a replica's work, for each tenant and in all. Both planes use it.
//!
//! | What | Take it with |
//! |---|---|
//! | An open request, and the memory for its messages | [`Tenant::open`], then [`Lease::hold`] or [`read_body`] |
//! | Processor time, for anything that may take over a millisecond | [`Tenant::compute`], or [`Tenant::run`] where it seldom does |
//! | Anything else that is scarce, such as connections | [`Queue::turn`] |

mod body;
mod memory;
mod queue;
mod threads;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use toolgate_core::ids::{OrgId, UserId};
use toolgate_core::text::byte_size;

pub use self::body::{BodyError, read_body};
pub use self::memory::Lease;
use self::memory::Usage;
pub use self::queue::{Queue, Turn};

/// Who is charged for some work.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Organization(OrgId),
    Person(UserId),
    /// Someone who hasn't signed in.
    Address(IpAddr),
    /// The operator, and all callers who can't be told apart.
    Nobody,
}

/// Written for the caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Overloaded {
    #[error("You have reached the limit of {0} open requests on one replica. Try again shortly.")]
    Requests(usize),
    #[error("You have used your share of this replica's limit of {} for buffered messages. Try again shortly.", byte_size(*.0))]
    Bytes(usize),
    #[error("This waited for its turn for the limit of {} s, behind other costly work. Try again shortly.", .0.as_secs())]
    Busy(Duration),
    #[error("This ran out of time: it took more than the limit of {} s on a processor.", .0.as_secs())]
    OutOfTime(Duration),
    #[error("Something went wrong on our side. The cause is in the service's log.")]
    Failed,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// For each tenant.
    pub open_requests: usize,
    /// For all of them. Each may hold half of what the others leave.
    pub buffered_bytes: usize,
}

/// Something for each owner, kept only while it is in use.
struct ByOwner<T>(Mutex<HashMap<Owner, Weak<T>>>);

impl<T> ByOwner<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, owner: Owner, make: impl FnOnce() -> T) -> Arc<T> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = known.get(&owner).and_then(Weak::upgrade) {
            return found;
        }
        if known.len() == known.capacity() {
            known.retain(|_, each| each.strong_count() > 0);
        }
        let made = Arc::new(make());
        known.insert(owner, Arc::downgrade(&made));
        made
    }
}

struct Replica {
    limits: Limits,
    usage: Usage,
    threads: Queue,
}

pub struct Workload {
    replica: Arc<Replica>,
    tenants: ByOwner<Tenant>,
}

/// One owner's share of the replica.
pub struct Tenant {
    owner: Owner,
    replica: Arc<Replica>,
    usage: Usage,
}

impl Workload {
    pub fn new(limits: Limits) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // A few more than there are cores, so that tenants with long work leave room for one with short.
        let threads = Queue::new(cores.div_ceil(2), cores + 2);
        let replica = Replica { limits, usage: Usage::default(), threads };
        Self { replica: Arc::new(replica), tenants: ByOwner::new() }
    }

    pub fn tenant(&self, owner: Owner) -> Arc<Tenant> {
        self.tenants.get(owner, || Tenant {
            owner,
            replica: self.replica.clone(),
            usage: Usage::default(),
        })
    }
}
