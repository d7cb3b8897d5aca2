//! What an operator needs to know of the Redis behind a shard.

use toolgate_core::ids::Shard;

use crate::connection::{Error, Ledger, PATIENT};
use crate::nodes::{Link, info_field};

pub struct ShardHealth {
    /// It may drop counters and records when its memory is full.
    pub evicts: bool,
    pub is_durable: bool,
    pub now_ms: i64,
}

impl Ledger {
    pub async fn health(&self, shard: Shard) -> Result<ShardHealth, Error> {
        let asking = |Link { mut connection, .. }| async move {
            redis::pipe().cmd("INFO").cmd("TIME").query_async(&mut connection).await
        };
        let (about, (seconds, micros)): (String, (i64, i64)) =
            self.run(shard, PATIENT, asking).await?;
        Ok(ShardHealth {
            evicts: info_field(&about, "maxmemory_policy")
                .is_some_and(|policy| policy != "noeviction"),
            is_durable: info_field(&about, "aof_enabled") == Some("1"),
            now_ms: seconds * 1000 + micros / 1000,
        })
    }
}
