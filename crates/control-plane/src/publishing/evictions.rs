//! Telling the operator of a Redis that evicts keys. The ledger itself survives that: what it can't
//! do without never expires, and a shard that loses any of it is published afresh.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use toolgate_core::ids::Shard;

use crate::jobs::Next;
use crate::{ControlPlane, Result};

/// By the instance's id, how many keys it had evicted at the last look.
#[derive(Default)]
pub(crate) struct Evictions(Mutex<HashMap<String, u64>>);

impl ControlPlane {
    pub(crate) async fn watch_evictions(&self) -> Result<Next> {
        for shard in Shard::all() {
            let health = self.settings.ledger.health(shard).await?;
            let mut known = self.evictions.0.lock().unwrap_or_else(PoisonError::into_inner);
            match (known.insert(health.run_id, health.evicted_keys), health.eviction_policy) {
                (None, Some(policy)) => {
                    tracing::warn!(
                        policy,
                        "Redis may evict keys, and calls are refused while what it evicts is rebuilt; set `maxmemory-policy noeviction`"
                    )
                }
                (Some(before), _) if health.evicted_keys > before => {
                    tracing::error!(
                        keys = health.evicted_keys - before,
                        "Redis is full and has evicted keys; give it more memory"
                    )
                }
                _ => {}
            }
            if !health.is_cluster {
                break;
            }
        }
        Ok(Next::Later)
    }
}
