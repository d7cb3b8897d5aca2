//! What waits for a lane's next batch, shard by shard.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};
use toolgate_core::ids::Shard;

use super::part::Part;
use super::request::Request;
use super::settlement::QueuedSettlement;
use crate::connection::lock;

const MAX_REQUESTS_PER_PART: usize = 256;
const MAX_SETTLEMENTS_PER_PART: usize = 1024;
/// For each of the two. A batch too large to send in time would be sent again for ever.
const MAX_BYTES_PER_PART: usize = 256 << 10;
/// Past this, outcomes are dropped and their calls stay `unknown` and charged.
const MAX_WAITING_SETTLEMENTS: usize = 100_000;
/// How long outcomes wait for a request of their shard to travel with.
const SETTLE_DELAY: Duration = Duration::from_millis(20);

/// Many round trips' worth. Turns take this long when messages are large, and those gain nothing by waiting.
const LONGEST_GATHERING: Duration = Duration::from_micros(500);

/// How many of the first go into one batch: one at least, whatever its size.
fn fitting(sizes: impl Iterator<Item = usize>, most: usize) -> usize {
    let mut total = 0;
    let has_room = |size: &usize| {
        let before = total;
        total += size;
        before < MAX_BYTES_PER_PART
    };
    sizes.take(most).take_while(has_room).count()
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    settlements: VecDeque<QueuedSettlement>,
    /// When its settlements go, even with no request.
    settle_at: Option<Instant>,
}

impl Queue {
    fn take_part(&mut self, shard: Shard, now: Instant) -> Option<Part> {
        if self.requests.is_empty() && self.settle_at.is_none_or(|due| due > now) {
            return None;
        }
        let requests = fitting(self.requests.iter().map(Request::bytes), MAX_REQUESTS_PER_PART);
        let settlements =
            fitting(self.settlements.iter().map(QueuedSettlement::bytes), MAX_SETTLEMENTS_PER_PART);
        self.settle_at = (settlements < self.settlements.len()).then_some(now);
        Some(Part {
            shard,
            settlements: self.settlements.drain(..settlements).collect(),
            requests: self.requests.drain(..requests).filter(Request::is_awaited).collect(),
        })
    }
}

#[derive(Default)]
struct State {
    by_shard: BTreeMap<Shard, Queue>,
    is_sending: bool,
    /// The last batch had one call at most.
    was_lone: bool,
    /// When the lane will next look of its own accord.
    wakes_at: Option<Instant>,
}

impl State {
    fn requests(&self) -> usize {
        self.by_shard.values().map(|queue| queue.requests.len()).sum()
    }

    /// No other call came with the last, or during its round trip, so none is likely to join the next.
    fn is_quiet(&self) -> bool {
        self.was_lone && self.requests() == 0
    }
}

#[derive(Default)]
pub(super) struct Queues {
    state: Mutex<State>,
    news: Notify,
}

impl Queues {
    pub fn push_request(&self, shard: Shard, request: Request) {
        lock(&self.state).by_shard.entry(shard).or_default().requests.push_back(request);
        self.news.notify_one();
    }

    fn settle_within(
        &self,
        shard: Shard,
        delay: Duration,
        add: impl FnOnce(&mut VecDeque<QueuedSettlement>),
    ) {
        let due = Instant::now() + delay;
        let mut state = lock(&self.state);
        let queue = state.by_shard.entry(shard).or_default();
        add(&mut queue.settlements);
        queue.settle_at = Some(queue.settle_at.map_or(due, |earlier| earlier.min(due)));
        if state.wakes_at.is_none_or(|wakes_at| wakes_at > due) {
            drop(state);
            self.news.notify_one();
        }
    }

    pub fn push_settlement(&self, shard: Shard, settlement: QueuedSettlement) {
        self.settle_within(
            shard,
            if settlement.is_urgent() { Duration::ZERO } else { SETTLE_DELAY },
            |waiting| {
                if waiting.len() < MAX_WAITING_SETTLEMENTS {
                    waiting.push_back(settlement);
                }
            },
        );
    }

    /// Keeps a part's settlements for another try.
    pub fn put_back(&self, Part { shard, settlements, .. }: Part, delay: Duration) {
        if !settlements.is_empty() {
            lock(&self.state).by_shard.entry(shard).or_default().settle_at = None;
            self.settle_within(shard, delay, |waiting| {
                settlements.into_iter().rev().for_each(|each| waiting.push_front(each))
            });
        }
    }

    pub fn take_requests(&self) -> Vec<Request> {
        lock(&self.state).by_shard.values_mut().flat_map(|queue| queue.requests.drain(..)).collect()
    }

    pub async fn news(&self) {
        self.news.notified().await;
    }

    pub fn is_idle(&self) -> bool {
        let state = lock(&self.state);
        !state.is_sending && state.by_shard.values().all(|queue| queue.settlements.is_empty())
    }

    /// Lets the calls that are already on their sockets join this batch instead of making the next.
    async fn gather(&self) {
        // A lone call waits for one turn only.
        let (mut gathered, began) = (1, Instant::now());
        while gathered < MAX_REQUESTS_PER_PART {
            tokio::task::yield_now().await;
            let waiting = lock(&self.state).requests();
            if waiting <= gathered || began.elapsed() > LONGEST_GATHERING {
                return;
            }
            gathered = waiting;
        }
    }

    /// The timer is the lane's own, and is left running while calls come, so that an outcome seldom has to wake it.
    pub async fn next_batch(&self, mut timer: Pin<&mut Sleep>) -> Vec<Part> {
        let (mut is_first_look, is_quiet) = (true, lock(&self.state).is_quiet());
        loop {
            if !is_quiet {
                self.gather().await;
            }
            let wakes_at = {
                let (mut state, now) = (lock(&self.state), Instant::now());
                let parts = Vec::from_iter(
                    state
                        .by_shard
                        .iter_mut()
                        .filter_map(|(shard, queue)| queue.take_part(*shard, now)),
                );
                state.is_sending = !parts.is_empty();
                if state.is_sending {
                    state.was_lone =
                        parts.iter().map(|part| part.requests.len()).sum::<usize>() <= 1;
                    return parts;
                }
                let due = state.by_shard.values().filter_map(|queue| queue.settle_at);
                let expected = state
                    .wakes_at
                    .filter(|at| *at > now)
                    .or(is_first_look.then(|| now + SETTLE_DELAY));
                state.wakes_at = due.chain(expected).min();
                state.wakes_at
            };
            is_first_look = false;
            if let Some(at) = wakes_at.filter(|at| *at != timer.deadline()) {
                timer.as_mut().reset(at);
            }
            tokio::select! {
                biased;
                () = self.news() => {}
                () = timer.as_mut(), if wakes_at.is_some() => {}
            }
        }
    }
}

#[test]
fn a_batch_stops_at_its_count_or_its_bytes_and_is_never_empty() {
    let sized = |bytes| fitting(std::iter::repeat_n(bytes, 500), 256);
    assert_eq!([600, 100_000, 2_000_000].map(sized), [256, 3, 1]);
}
