//! Turns at reading a whole log. Each holds a connection for long, so only a few run at once.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use toolgate_core::ids::OrgId;

use crate::{Error, Result};

const FOR_ONE_ORGANIZATION: usize = 3;
const IN_ALL: usize = 7;

#[derive(Default)]
pub(crate) struct Scans(Mutex<Vec<Weak<OrgId>>>);

/// Lasts until it is dropped.
pub(crate) struct Turn {
    _held: Arc<OrgId>,
}

impl Scans {
    pub fn turn(&self, org: OrgId) -> Result<Turn> {
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|turn| turn.strong_count() > 0);
        let own = running.iter().filter_map(Weak::upgrade).filter(|other| **other == org).count();
        if own >= FOR_ONE_ORGANIZATION || running.len() >= IN_ALL {
            return Err(Error::Throttled { retry_after_seconds: 5 });
        }
        let held = Arc::new(org);
        running.push(Arc::downgrade(&held));
        Ok(Turn { _held: held })
    }
}
