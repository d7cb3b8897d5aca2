//! Looking at counters and resetting them, for the control plane.

use toolgate_core::ids::OrgId;
use toolgate_policy::{Amount, Count, Window};

use crate::connection::{Error, Ledger, PATIENT};

/// Keeps one script call within what Lua can unpack.
const COUNTERS_PER_CALL: usize = 1000;

impl Ledger {
    pub async fn read_counters(
        &self,
        org: OrgId,
        counters: &[(String, Window)],
    ) -> Result<Vec<Count>, Error> {
        self.counters("read", org, counters).await
    }

    pub async fn reset_counters(
        &self,
        org: OrgId,
        counters: &[(String, Window)],
    ) -> Result<Vec<Count>, Error> {
        self.counters("reset", org, counters).await
    }

    async fn counters(
        &self,
        operation: &str,
        org: OrgId,
        counters: &[(String, Window)],
    ) -> Result<Vec<Count>, Error> {
        let mut counts = Vec::with_capacity(counters.len());
        for chunk in counters.chunks(COUNTERS_PER_CALL) {
            let found: Option<Vec<(i64, u64)>> = self
                .call(&self.scripts().counters, org.shard(), PATIENT, |command| {
                    command.arg(org.to_string()).arg(operation);
                    for (key, window) in chunk {
                        command.arg(key).arg(window.code());
                    }
                })
                .await?;
            let found = found.ok_or(Error::NotReady)?;
            counts.extend(
                found.into_iter().map(|(since_ms, used)| Count { since_ms, used: Amount(used) }),
            );
        }
        Ok(counts)
    }
}
