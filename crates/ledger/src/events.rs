//! What gateways ask of the control plane. It has a stream of its own, so no backlog of calls delays it.

use serde::{Deserialize, Serialize};
use toolgate_core::ids::{OrgId, ServerId, Shard};
use toolgate_core::pin::Pinned;
use toolgate_core::tool::ToolDefinition;

use crate::connection::{Error, Ledger, PATIENT, key};
use crate::entries::from_json;
use crate::nodes::Link;

const EVENTS_PER_READ: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    ToolSeen { org: OrgId, server: ServerId, sighting: Sighting },
}

/// A definition that no pin covers, or an accepted one that has come back.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(default = "Pinned::tool")]
    pub kind: Pinned,
    pub tool: ToolDefinition,
    pub is_held: bool,
}

impl Ledger {
    pub(crate) async fn read_stream<T>(
        &self,
        shard: Shard,
        stream: &str,
        count: usize,
        parse: fn(&[Vec<u8>]) -> Option<T>,
    ) -> Result<Vec<(String, Option<T>)>, Error> {
        let read = |Link { mut connection, .. }| async move {
            let mut range = redis::cmd("XRANGE");
            range.arg(key(shard, stream)).arg(&["-", "+", "COUNT"]).arg(count);
            range.query_async::<Vec<redis::Value>>(&mut connection).await
        };
        let entry = |value| {
            let (id, fields): (String, Vec<Vec<u8>>) = redis::from_redis_value(value).ok()?;
            Some((id, parse(&fields)))
        };
        self.run(shard, PATIENT, read)
            .await?
            .into_iter()
            .map(entry)
            .collect::<Option<_>>()
            .ok_or(Error::Unreadable)
    }

    pub(crate) async fn delete_from_stream(
        &self,
        shard: Shard,
        stream: &str,
        ids: &[String],
    ) -> Result<(), Error> {
        let delete = |Link { mut connection, .. }| async move {
            redis::cmd("XDEL").arg(key(shard, stream)).arg(ids).exec_async(&mut connection).await
        };
        if ids.is_empty() { Ok(()) } else { self.run(shard, PATIENT, delete).await }
    }

    /// The oldest events, each after its id. One that this release can't read is `None`.
    pub async fn read_events(&self, shard: Shard) -> Result<Vec<(String, Option<Event>)>, Error> {
        self.read_stream(shard, "events", EVENTS_PER_READ, |fields| from_json(fields.last()?)).await
    }

    /// Call only once they have been acted on.
    pub async fn finish_events(&self, shard: Shard, ids: &[String]) -> Result<(), Error> {
        self.delete_from_stream(shard, "events", ids).await
    }
}
