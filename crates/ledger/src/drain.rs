//! Reading a shard's stream, and letting go of what has been stored.

use std::collections::HashMap;
use std::fmt;

use redis::aio::MultiplexedConnection;
use toolgate_core::ids::Shard;

use crate::connection::{Error, Ledger, PATIENT, key};
use crate::nodes::Link;
use crate::records::Record;

/// Entries read at once. Each holds one gateway's batch, from one record to several hundred.
const ENTRIES_PER_READ: usize = 500;
/// Reading goes on up to this, since much of the cost of storing is for each batch.
const FULL_BYTES: usize = 2 << 20;

/// A stream entry's id.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub millis: i64,
    pub sequence: i64,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.millis, self.sequence)
    }
}

/// An entry's id, and its fields: whether it is itemized and the time, then headings, each with its records.
type RawEntry = (String, Vec<Vec<u8>>);

/// The oldest entries of a stream.
#[derive(Debug)]
pub struct Batch {
    shard: Shard,
    entries: Vec<(Position, Vec<Vec<u8>>)>,
    /// As the backlog counts them.
    bytes: usize,
    is_full: bool,
}

/// A look at a shard's stream.
#[derive(Debug)]
pub struct Backlog {
    /// Whether gateways can use the shard.
    pub is_ready: bool,
    /// When the oldest record that isn't stored yet was made, by Redis's clock.
    pub oldest_ms: Option<i64>,
}

impl Batch {
    /// `None` for an empty batch.
    pub fn last_position(&self) -> Option<Position> {
        self.entries.last().map(|(position, _)| *position)
    }

    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    /// Whether more entries are probably waiting.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The records past a position, in order, and the raw bytes of those that can't be read.
    pub fn records_after(&self, stored: Position) -> (Vec<Record>, Vec<Vec<u8>>) {
        let (mut records, mut unreadable) = (Vec::new(), Vec::new());
        for (position, fields) in self.entries.iter().filter(|(position, _)| *position > stored) {
            let at_ms = fields
                .get(1)
                .and_then(|at| str::from_utf8(at).ok()?.parse().ok())
                .unwrap_or(position.millis);
            for [heading, bodies] in pairs(fields) {
                // An empty body is a record too.
                let mut left = Some(&bodies[..]);
                while let Some(before) = left {
                    let mut rest = before;
                    match Record::take(at_ms, heading, &mut rest) {
                        Some(record) => records.push(record),
                        None => {
                            let body = &before[..before.len() - rest.len()];
                            unreadable.push([heading, &b"\n"[..], body].concat());
                        }
                    }
                    left = Some(rest).filter(|rest| !rest.is_empty());
                }
            }
        }
        (records, unreadable)
    }

    fn itemized_bytes(&self) -> HashMap<&[u8], usize> {
        let mut sizes = HashMap::new();
        let all = self.entries.iter().map(|(_, fields)| fields);
        let itemized = all.filter(|fields| fields.first().is_some_and(|name| name == b"itemized"));
        for [heading, body] in itemized.flat_map(|fields| pairs(fields)) {
            let org = heading.split(|&byte| byte == b' ').next().unwrap_or_default();
            *sizes.entry(org).or_default() += heading.len() + body.len();
        }
        sizes
    }
}

fn pairs(fields: &[Vec<u8>]) -> impl Iterator<Item = &[Vec<u8>; 2]> {
    fields.as_chunks().0.iter().skip(1)
}

impl Ledger {
    pub async fn backlog(&self, shard: Shard) -> Result<Backlog, Error> {
        let (is_ready, id): (bool, String) =
            self.call(&self.scripts().oldest, shard, PATIENT, |_| {}).await?;
        Ok(Backlog {
            is_ready,
            oldest_ms: id.split_once('-').and_then(|(millis, _)| millis.parse().ok()),
        })
    }

    async fn read_from(
        connection: &mut MultiplexedConnection,
        shard: Shard,
        start: Position,
    ) -> redis::RedisResult<Option<Vec<(Position, Vec<Vec<u8>>)>>> {
        let mut range = redis::cmd("XRANGE");
        range
            .arg(key(shard, "calls"))
            .arg(start.to_string())
            .arg(&["+", "COUNT"])
            .arg(ENTRIES_PER_READ);
        let entry = |value| {
            let (id, fields): RawEntry = redis::from_redis_value(value).ok()?;
            let (millis, sequence) = id.split_once('-')?;
            Some((
                Position { millis: millis.parse().ok()?, sequence: sequence.parse().ok()? },
                fields,
            ))
        };
        Ok(range
            .query_async::<Vec<redis::Value>>(connection)
            .await?
            .into_iter()
            .map(entry)
            .collect())
    }

    pub async fn read_batch(&self, shard: Shard) -> Result<Batch, Error> {
        // On one connection, so that all of it is one instance's.
        let read = |Link { mut connection, .. }| async move {
            let mut batch = Batch { shard, entries: Vec::new(), bytes: 0, is_full: true };
            while batch.is_full && batch.bytes < FULL_BYTES {
                let after = |last: Position| Position { sequence: last.sequence + 1, ..last };
                let start = batch.last_position().map(after).unwrap_or_default();
                let Some(entries) = Self::read_from(&mut connection, shard, start).await? else {
                    return Ok(None);
                };
                let records = entries.iter().flat_map(|(_, fields)| pairs(fields));
                batch.bytes += records.flatten().map(Vec::len).sum::<usize>();
                batch.is_full = entries.len() == ENTRIES_PER_READ;
                batch.entries.extend(entries);
            }
            Ok(Some(batch))
        };
        self.run(shard, PATIENT, read).await?.ok_or(Error::Unreadable)
    }

    /// Call only once the whole batch is stored.
    pub async fn release(&self, batch: &Batch) -> Result<(), Error> {
        let Some((first, _)) = batch.entries.first() else { return Ok(()) };
        let sizes = batch.itemized_bytes();
        self.call(&self.scripts().release, batch.shard, PATIENT, |command| {
            command.arg(first.to_string()).arg(batch.entries.len()).arg(-(batch.bytes as i64));
            for (org, bytes) in &sizes {
                command.arg(org).arg(-(*bytes as i64));
            }
        })
        .await
    }

    /// Succeeds if Redis answers and every shard has been published to it.
    pub async fn check_ready(&self) -> Result<(), Error> {
        for shard in Shard::all() {
            self.versions(shard, &[]).await?;
        }
        Ok(())
    }
}
