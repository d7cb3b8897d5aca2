//! Turns at something scarce. A tenant waits first behind its own work and only then among the
//! others, so however much it asks for, it has few places in the common line.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::{ByOwner, Overloaded, Owner};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Queue {
    turns_each: usize,
    own: ByOwner<Semaphore>,
    common: Arc<Semaphore>,
}

/// Lasts until it is dropped.
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Queue {
    pub fn new(turns_each: usize, in_all: usize) -> Self {
        Self { turns_each, own: ByOwner::new(), common: Arc::new(Semaphore::new(in_all)) }
    }

    /// For what has no bound in all, or has one of its own.
    pub fn for_each(turns: usize) -> Self {
        Self::new(turns, Semaphore::MAX_PERMITS)
    }

    fn own(&self, owner: Owner) -> Arc<Semaphore> {
        self.own.get(owner, || Semaphore::new(self.turns_each))
    }

    pub async fn turn(&self, owner: Owner) -> Result<Turn, Overloaded> {
        let waiting = async {
            let own = self.own(owner).acquire_owned().await.ok()?;
            Some(Turn { _permits: [own, self.common.clone().acquire_owned().await.ok()?] })
        };
        timeout(LONGEST_WAIT, waiting).await.ok().flatten().ok_or(Overloaded::Busy(LONGEST_WAIT))
    }

    /// `None` unless there is a turn free now.
    pub fn try_turn(&self, owner: Owner) -> Option<Turn> {
        let own = self.own(owner).try_acquire_owned().ok()?;
        Some(Turn { _permits: [own, self.common.clone().try_acquire_owned().ok()?] })
    }
}
