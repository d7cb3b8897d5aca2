//! One gateway's way to one Redis: for a shard of a Cluster, or for all the shards of any other.
//!
//! A lane has one numbered batch under way at a time, and whatever arrives meanwhile forms the
//! next. A batch that gets no answer is sent again until it does: Redis repeats its answer if the
//! batch ran, so nothing is charged twice and calls whose callers gave up are refunded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use toolgate_core::clock;
use toolgate_core::ids::Shard;
use toolgate_core::text::cause_chain;
use toolgate_core::token::{hex, random_bytes};
use toolgate_engine::ledger::{SingleUse, Unavailable};

use super::part::Part;
use super::request::Request;
use super::terms::{Terms, write_joined};
use super::{Admitter, Bounds};
use crate::connection::{Error, QUICK, key, prefix};
use crate::records::WHOLE;

/// Redis keeps a lane's last batch for about a week, so that one resent after a long outage isn't settled twice.
const SURELY_REMEMBERED: Duration = Duration::from_secs(6 * 86_400);
const RETRY_DELAY: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// `EVALSHA`, the script, the number of keys and the key.
const BEFORE_ARGV: usize = 4;

pub(super) struct Lane {
    admitter: Admitter,
    /// Whose queues it takes from, and under whose prefix Redis remembers it.
    home: Shard,
    bounds: Bounds,
    key: String,
    sequence: u64,
    /// An instant, and Redis's time at or just before it, to state deadlines in Redis's terms.
    redis_clock: (Instant, i64),
    /// That of each shard's last answer.
    epochs: BTreeMap<Shard, Arc<str>>,
    warned_at: Option<Instant>,
}

impl Lane {
    pub fn new(admitter: Admitter, home: Shard, bounds: Bounds) -> Self {
        Self {
            admitter,
            home,
            bounds,
            key: key(home, &format!("lane:{}", hex(&random_bytes::<8>()))),
            sequence: 0,
            redis_clock: (Instant::now(), clock::now().timestamp_millis()),
            epochs: BTreeMap::new(),
            warned_at: None,
        }
    }

    pub async fn run(mut self) {
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let mut parts = self.admitter.queues_at(self.home).next_batch(timer.as_mut()).await;
            if let Some(answer) = self.send_until_answered(&mut parts).await {
                self.distribute(&answer, parts);
            } else {
                self.epochs.clear();
                parts.into_iter().for_each(|part| self.put_off(part, Unavailable::NotReady));
            }
        }
    }

    fn warn(&mut self, error: &str) {
        if self.warned_at.is_none_or(|last| last.elapsed() > WARN_EVERY) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(error, "admitting failed; retrying");
        }
    }

    /// `None` if a Cluster has taken the place of a single Redis, so that the shards need lanes of their own.
    async fn send_until_answered(&mut self, parts: &mut [Part]) -> Option<String> {
        let (reference, redis_ms) = self.redis_clock;
        let deadlines =
            parts.iter().flat_map(|part| &part.requests).map(|request| request.deadline);
        let deadline_ms = redis_ms
            + deadlines.min().unwrap_or(reference).saturating_duration_since(reference).as_millis()
                as i64;
        let mut is_forgotten = false;
        loop {
            let mut shards = parts.iter().map(|part| &part.shard).chain(self.epochs.keys());
            if !self.admitter.ledger.is_single() && shards.any(|shard| *shard != self.home) {
                return None;
            }
            // Once every caller has been refused, the batch must admit nothing that it hasn't already.
            let is_awaited = parts.iter().flat_map(|part| &part.requests).any(Request::is_awaited);
            match self.send(if is_awaited { deadline_ms } else { 0 }, is_forgotten, parts).await {
                Ok(Some(answer)) => {
                    self.sequence += 1;
                    return Some(answer);
                }
                Ok(None) => is_forgotten = true,
                Err(error) => {
                    self.warn(&cause_chain(&error));
                    let queues = self.admitter.queues_at(self.home);
                    let mut waiting = queues.take_requests();
                    let sent = parts.iter_mut().flat_map(|part| &mut part.requests);
                    sent.chain(&mut waiting)
                        .for_each(|request| request.give_up(Unavailable::Unreachable));
                    // A new request is reason to try at once: Redis may be back.
                    let _ = timeout(RETRY_DELAY, queues.news()).await;
                    sleep(Duration::from_millis(1)).await;
                }
            }
        }
    }

    /// `None` if Redis lacks the lane's last batch, and has done nothing with this one.
    async fn send(
        &self,
        deadline_ms: i64,
        is_forgotten: bool,
        parts: &[Part],
    ) -> Result<Option<String>, Error> {
        let Bounds { org_backlog_bytes, shard_backlog_bytes, refusals_stored_per_minute } =
            self.bounds;
        let ledger = &self.admitter.ledger;
        let is_remembered = !is_forgotten && self.redis_clock.0.elapsed() < SURELY_REMEMBERED;
        ledger
            .call(&ledger.scripts().admit, self.home, QUICK, |command| {
                command.arg(&self.key);
                for name in ["ready", "calls"] {
                    parts.iter().for_each(|part| write_joined([prefix(part.shard), name], command));
                }
                let mut batch = Terms::with_capacity(160);
                batch.number(self.sequence + 1).flag(is_remembered).size(parts.len());
                batch.size(if is_forgotten { self.epochs.len() } else { 0 });
                for (shard, epoch) in self.epochs.iter().filter(|_| is_forgotten) {
                    command.arg(key(*shard, "ready")).arg(&**epoch);
                }
                batch.number(deadline_ms.try_into().unwrap_or_default());
                for bound in [org_backlog_bytes, shard_backlog_bytes, refusals_stored_per_minute] {
                    batch.number(bound as u64);
                }
                // Twice the lifetime, so that no difference between clocks revives a used token.
                batch.number(SingleUse::LIFETIME.as_secs() * 2);
                for part in parts {
                    let first = command.args_iter().len() - BEFORE_ARGV + 1;
                    batch.size(first).flag(part.write(command));
                }
                command.arg(batch.0);
            })
            .await
    }

    /// For a part that Redis did nothing with.
    fn put_off(&self, mut part: Part, why: Unavailable) {
        part.requests.iter_mut().for_each(|request| request.give_up(why));
        self.admitter.queues_for(part.shard).put_back(part, RETRY_DELAY);
    }

    fn distribute(&mut self, answer: &str, parts: Vec<Part>) {
        let mut lines = answer.split('\n');
        let at_ms = lines.next().and_then(|at| at.parse().ok()).unwrap_or_default();
        self.redis_clock = (Instant::now(), at_ms);
        for (part, line) in parts.into_iter().zip(lines) {
            if line.is_empty() {
                self.admitter.ledger.doubt(self.home);
                self.put_off(part, Unavailable::NotReady);
            } else if let Some(error) = line.strip_prefix('!') {
                self.warn(error);
                self.put_off(part, Unavailable::Unreachable);
            } else {
                self.conclude(part, line, at_ms);
            }
        }
    }

    fn conclude(&mut self, Part { shard, requests, .. }: Part, line: &str, at_ms: i64) {
        let mut said = line.split(',');
        let (epoch, current) =
            (self.epochs.entry(shard).or_default(), said.next().unwrap_or_default());
        if **epoch != *current {
            *epoch = current.into();
        }
        let edition = said.next().and_then(|edition| edition.parse().ok()).unwrap_or_default();
        let answers = if said.clone().eq([WHOLE]) {
            vec![WHOLE; requests.len()]
        } else {
            // A run has one answer for all of it, or one for each.
            let runs = requests.chunk_by(Request::runs_with).zip(said);
            Vec::from_iter(runs.flat_map(|(run, said)| said.split(';').cycle().take(run.len())))
        };
        for (request, said) in requests.into_iter().zip(answers) {
            if said != "late" {
                request.conclude(said, at_ms, epoch, edition);
            } else if request.is_awaited() {
                // Its caller still has time, so the deadline was another's, or the clocks differ.
                self.admitter.queues_for(shard).push_request(shard, request);
            }
        }
    }
}
