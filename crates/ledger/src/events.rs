//! What gateways ask of the control plane. Each organization has a stream of its own, so nothing else delays it.

use toolgate_core::ids::{OrgId, ServerId, Shard};
use toolgate_core::pin::Sighting;

use crate::connection::{Error, Ledger, PATIENT, key};
use crate::entries::from_json;
use crate::nodes::Link;

/// What a gateway met in one list.
#[derive(Debug)]
pub struct Event {
    pub(crate) id: String,
    pub server: ServerId,
    sightings: Vec<u8>,
}

impl Event {
    /// None at all if this release can't read them.
    pub fn sightings(&self) -> Vec<Sighting> {
        from_json(&self.sightings).unwrap_or_default()
    }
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

    pub async fn organizations_with_events(&self, shard: Shard) -> Result<Vec<OrgId>, Error> {
        let read = |Link { mut connection, .. }| async move {
            redis::cmd("SMEMBERS").arg(key(shard, "with_events")).query_async(&mut connection).await
        };
        let ids: Vec<String> = self.run(shard, PATIENT, read).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }

    pub async fn oldest_event(&self, org: OrgId) -> Result<Option<Event>, Error> {
        let parse = |fields: &[Vec<u8>]| {
            Some((str::from_utf8(fields.first()?).ok()?.parse().ok()?, fields.last()?.clone()))
        };
        let oldest = self.read_stream(org.shard(), &format!("events:{org}"), 1, parse).await?.pop();
        Ok(oldest.map(|(id, parsed)| {
            let (server, sightings) = parsed.unwrap_or((ServerId(uuid::Uuid::nil()), Vec::new()));
            Event { id, server, sightings }
        }))
    }
}
