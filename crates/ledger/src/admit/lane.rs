//! One gateway's queue for one shard.
//!
//! A lane has one numbered batch under way at a time, and whatever arrives meanwhile forms the
//! next. A batch that gets no answer is sent again until it does: Redis repeats its answer if the
//! batch ran, so nothing is charged twice and calls whose callers gave up are refunded.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use toolgate_core::clock;
use toolgate_core::ids::Shard;
use toolgate_core::text::cause_chain;
use toolgate_core::token::{hex, random_bytes};
use toolgate_engine::ledger::{SingleUse, Unavailable};

use super::Bounds;
use super::batch::{QueuedSettlement, Request};
use crate::connection::{Error, Ledger, QUICK, lock};

const MAX_REQUESTS_PER_BATCH: usize = 256;
const MAX_SETTLEMENTS_PER_BATCH: usize = 1024;
/// For each of the two. A batch too large to send in time would be sent again for ever.
const MAX_BYTES_PER_BATCH: usize = 256 << 10;
/// Past this, outcomes are dropped and their calls stay `unknown` and charged.
const MAX_WAITING_SETTLEMENTS: usize = 100_000;
/// How long outcomes wait for a request to travel with.
const SETTLE_DELAY: Duration = Duration::from_millis(20);
/// Redis keeps a lane's last batch for an hour.
const SURELY_REMEMBERED: Duration = Duration::from_secs(3000);
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// How many of the first go into one batch: one at least, whatever its size.
fn fitting(sizes: impl Iterator<Item = usize>, most: usize) -> usize {
    let mut total = 0;
    let has_room = |size: &usize| {
        let before = total;
        total += size;
        before < MAX_BYTES_PER_BATCH
    };
    sizes.take(most).take_while(has_room).count()
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    settlements: VecDeque<QueuedSettlement>,
    has_urgent_settlement: bool,
    is_sending: bool,
}

#[derive(Default)]
pub(super) struct Lane {
    queue: Mutex<Queue>,
    wake: Notify,
}

impl Lane {
    pub fn start(ledger: Ledger, shard: Shard, bounds: Bounds) -> Arc<Self> {
        let lane = Arc::new(Self::default());
        let redis_clock = (Instant::now(), clock::now().timestamp_millis());
        let id = hex(&random_bytes::<8>());
        tokio::spawn(
            Driver {
                lane: lane.clone(),
                ledger,
                shard,
                bounds,
                id,
                sequence: 0,
                redis_clock,
                epoch: "".into(),
            }
            .run(),
        );
        lane
    }

    pub fn push_request(&self, request: Request) {
        lock(&self.queue).requests.push_back(request);
        self.wake.notify_one();
    }

    pub fn push_settlement(&self, settlement: QueuedSettlement) {
        let mut queue = lock(&self.queue);
        let wakes = settlement.is_urgent() || queue.settlements.is_empty();
        queue.has_urgent_settlement |= settlement.is_urgent();
        if queue.settlements.len() < MAX_WAITING_SETTLEMENTS {
            queue.settlements.push_back(settlement);
        }
        drop(queue);
        if wakes {
            self.wake.notify_one();
        }
    }

    pub fn is_idle(&self) -> bool {
        let queue = lock(&self.queue);
        !queue.is_sending && queue.settlements.is_empty()
    }

    async fn next_batch(&self) -> (Vec<QueuedSettlement>, Vec<Request>) {
        let mut has_waited = false;
        loop {
            // Calls that are already on their sockets join this batch instead of making the next.
            tokio::task::yield_now().await;
            let has_settlements = {
                let mut queue = lock(&self.queue);
                let settlements = fitting(
                    queue.settlements.iter().map(QueuedSettlement::bytes),
                    MAX_SETTLEMENTS_PER_BATCH,
                );
                let requests =
                    fitting(queue.requests.iter().map(Request::bytes), MAX_REQUESTS_PER_BATCH);
                let is_due = has_waited
                    || queue.has_urgent_settlement
                    || settlements < queue.settlements.len();
                queue.is_sending = requests > 0 || (settlements > 0 && is_due);
                if queue.is_sending {
                    queue.has_urgent_settlement &= settlements < queue.settlements.len();
                    let requests =
                        queue.requests.drain(..requests).filter(Request::is_awaited).collect();
                    let mut merged = Vec::<QueuedSettlement>::new();
                    for settlement in queue.settlements.drain(..settlements) {
                        let apart = match merged.last_mut() {
                            Some(last) => last.absorb(settlement),
                            None => Some(settlement),
                        };
                        merged.extend(apart);
                    }
                    return (merged, requests);
                }
                settlements > 0
            };
            if has_settlements {
                has_waited = timeout(SETTLE_DELAY, self.wake.notified()).await.is_err();
            } else {
                self.wake.notified().await;
            }
        }
    }

    fn refuse_waiting(&self, batch: &mut [Request], why: Unavailable) {
        let mut waiting = std::mem::take(&mut lock(&self.queue).requests);
        batch.iter_mut().chain(&mut waiting).for_each(|request| request.give_up(why));
    }
}

struct Driver {
    lane: Arc<Lane>,
    ledger: Ledger,
    shard: Shard,
    bounds: Bounds,
    id: String,
    sequence: u64,
    /// An instant, and Redis's time at or just before it, to state deadlines in Redis's terms.
    redis_clock: (Instant, i64),
    /// That of the last answer.
    epoch: Arc<str>,
}

impl Driver {
    async fn run(mut self) {
        loop {
            let (settlements, mut requests) = self.lane.next_batch().await;
            self.sequence += 1;
            let answer = self.send_until_answered(&settlements, &mut requests).await;
            self.distribute(&answer, requests);
        }
    }

    async fn send_until_answered(
        &self,
        settlements: &[QueuedSettlement],
        requests: &mut [Request],
    ) -> String {
        let (reference, redis_ms) = self.redis_clock;
        let earliest = requests.iter().map(|request| request.deadline).min().unwrap_or(reference);
        let deadline_ms =
            redis_ms + earliest.saturating_duration_since(reference).as_millis() as i64;
        let mut has_warned = false;
        loop {
            // Once every caller has been refused, the batch must admit nothing that it hasn't already.
            let deadline_ms =
                if requests.iter().any(Request::is_awaited) { deadline_ms } else { 0 };
            let why = match self.send(deadline_ms, settlements, requests).await {
                Ok(Some(answer)) => return answer,
                Ok(None) => {
                    self.ledger.doubt(self.shard);
                    Unavailable::NotReady
                }
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(shard = %self.shard, error = cause_chain(&error), "admitting failed; retrying");
                    }
                    Unavailable::Unreachable
                }
            };
            self.lane.refuse_waiting(requests, why);
            // A new request is reason to try at once: Redis may be back.
            let _ = timeout(RETRY_DELAY, self.lane.wake.notified()).await;
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn send(
        &self,
        deadline_ms: i64,
        settlements: &[QueuedSettlement],
        requests: &[Request],
    ) -> Result<Option<String>, Error> {
        let Bounds { org_backlog_bytes, shard_backlog_bytes, refusals_stored_per_minute } =
            self.bounds;
        self.ledger
            .call(&self.ledger.scripts().admit, self.shard, QUICK, |command| {
                let remembered = if self.redis_clock.0.elapsed() < SURELY_REMEMBERED {
                    &*self.epoch
                } else {
                    ""
                };
                command.arg(&self.id).arg(self.sequence).arg(remembered).arg(deadline_ms);
                command
                    .arg(org_backlog_bytes)
                    .arg(shard_backlog_bytes)
                    .arg(refusals_stored_per_minute);
                // Twice the lifetime, so that no difference between clocks revives a used token.
                command.arg(SingleUse::LIFETIME.as_secs() * 2);
                command.arg(settlements.len());
                settlements.iter().for_each(|settlement| settlement.write(command));
                command.arg(requests.chunk_by(Request::runs_with).count());
                requests.chunk_by(Request::runs_with).for_each(|run| run[0].write(run, command));
            })
            .await
    }

    fn distribute(&mut self, answer: &str, requests: Vec<Request>) {
        let mut parts = answer.split(',');
        let at_ms = parts.next().and_then(|at| at.parse().ok()).unwrap_or_default();
        let epoch: Arc<str> = parts.next().unwrap_or_default().into();
        (self.redis_clock, self.epoch) = ((Instant::now(), at_ms), epoch.clone());
        // A run has one answer for all of it, or one for each.
        let runs = requests.chunk_by(Request::runs_with).zip(parts);
        let answers =
            Vec::from_iter(runs.flat_map(|(run, said)| said.split(';').cycle().take(run.len())));
        for (request, said) in requests.into_iter().zip(answers) {
            if said != "late" {
                request.conclude(said, at_ms, &epoch);
            } else if request.is_awaited() {
                // Its caller still has time, so the deadline was another's, or the clocks differ.
                lock(&self.lane.queue).requests.push_back(request);
            }
        }
    }
}

#[test]
fn a_batch_stops_at_its_count_or_its_bytes_and_is_never_empty() {
    let sized = |bytes| fitting(std::iter::repeat_n(bytes, 500), 256);
    assert_eq!([600, 100_000, 2_000_000].map(sized), [256, 3, 1]);
}
