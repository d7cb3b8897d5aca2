//! Finding out, with few commands, which shards have something for the control plane to do.

use redis::Value;
use toolgate_core::ids::Shard;

use crate::connection::{Error, Ledger, PATIENT, key};
use crate::nodes::Link;

/// As in `shard.lua`.
const LASTING_KEYS: [&str; 5] = ["versions", "entries", "expiring", "calls", "approvals"];
const STREAMS: [(&str, Chore); 3] =
    [("calls", Chore::Drain), ("approvals", Chore::Approvals), ("troubles", Chore::Troubles)];
/// In surveys.
const EVENTS_EVERY: usize = 2;
const READINESS_EVERY: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Chore {
    /// Also for a shard that has to be published afresh.
    Drain,
    Approvals,
    Troubles,
    Events,
}

#[derive(Debug)]
pub struct Survey {
    pub shard: Shard,
    /// There may turn out to be nothing to do.
    pub chores: Vec<Chore>,
    /// When the oldest record that isn't stored yet was made, by Redis's clock.
    pub oldest_ms: Option<i64>,
}

/// A stream in XREAD's answer, and the time in its first entry's id.
fn first_entry(stream: &Value) -> Option<(String, i64)> {
    let [name, entries] = stream.as_sequence()? else { return None };
    let id: String =
        redis::from_redis_value_ref(entries.as_sequence()?.first()?.as_sequence()?.first()?)
            .ok()?;
    Some((redis::from_redis_value_ref(name).ok()?, id.split_once('-')?.0.parse().ok()?))
}

async fn look(
    Link { mut connection, run_id, .. }: Link,
    shards: Vec<Shard>,
    turn: usize,
) -> redis::RedisResult<Vec<Survey>> {
    let keys = |names: &[&str]| {
        Vec::from_iter(shards.iter().flat_map(|shard| names.iter().map(|name| key(*shard, name))))
    };
    let streams = keys(&STREAMS.map(|(name, _)| name));
    let mut reading = redis::cmd("XREAD");
    reading.arg(&["COUNT", "1", "STREAMS"]).arg(&streams).arg(vec!["0"; streams.len()]);
    let found: Value = reading.query_async(&mut connection).await?;
    let filled =
        Vec::from_iter(found.as_sequence().unwrap_or_default().iter().filter_map(first_entry));

    let mut for_all = Vec::new();
    if turn.is_multiple_of(EVENTS_EVERY)
        && redis::cmd("EXISTS")
            .arg(keys(&["with_events"]))
            .query_async::<usize>(&mut connection)
            .await?
            > 0
    {
        for_all.push(Chore::Events);
    }
    if turn.is_multiple_of(READINESS_EVERY) {
        let markers: Vec<Option<String>> =
            redis::cmd("MGET").arg(keys(&["ready"])).query_async(&mut connection).await?;
        let lasting: usize =
            redis::cmd("EXISTS").arg(keys(&LASTING_KEYS)).query_async(&mut connection).await?;
        let is_own = |marker: &Option<String>| {
            marker.as_ref().is_some_and(|marker| marker.starts_with(&*run_id))
        };
        if lasting < shards.len() * LASTING_KEYS.len() || !markers.iter().all(is_own) {
            for_all.push(Chore::Drain);
        }
    }
    let of = |shard| {
        let since = |name| {
            filled.iter().find(|(stream, _)| *stream == key(shard, name)).map(|(_, millis)| *millis)
        };
        let own =
            STREAMS.into_iter().filter(|(name, _)| since(name).is_some()).map(|(_, chore)| chore);
        Survey {
            shard,
            chores: own.chain(for_all.iter().copied()).collect(),
            oldest_ms: since("calls"),
        }
    };
    Ok(shards.iter().copied().map(of).collect())
}

impl Ledger {
    /// To be asked of each shard in turn. Outside a Cluster one command can name every shard's
    /// keys, so the first answers for all and the others cost nothing.
    pub async fn survey(&self, shard: Shard, turn: usize) -> Result<Vec<Survey>, Error> {
        let surveying = |link: Link| async move {
            match shard.index() {
                _ if link.is_cluster => look(link, vec![shard], turn).await,
                0 => look(link, Shard::all().collect(), turn).await,
                _ => Ok(Vec::new()),
            }
        };
        self.run(shard, PATIENT, surveying).await
    }
}
