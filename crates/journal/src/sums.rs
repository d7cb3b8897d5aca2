//! What a batch adds up to: calls by the minute for charts, counter totals for recovery, and where
//! each day's log ends. These are also stored as they are, so a change of their fields needs a migration.

use std::collections::HashSet;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use toolgate_core::ids::{GrantId, OrgId};
use toolgate_engine::ledger::Outcome;
use toolgate_ledger::{Fact, Record};
use toolgate_policy::{Ruling, Window};

use crate::chain::ChainEnd;
use crate::charges::start_of_day;

/// In place of the decision, for a call that ran only because its grant is in shadow mode.
pub const SHADOWED: &str = "shadow";
const MINUTE_MS: i64 = 60_000;
pub const BANDS_PER_DOUBLING: f64 = 4.0;

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slice<'a> {
    pub org: OrgId,
    pub minute_ms: i64,
    pub grant: GrantId,
    pub tool: &'a str,
    pub decision: &'a str,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub calls: i64,
    pub last_ms: i64,
}

/// The net change to the latest count that the batch touched.
#[derive(Serialize, Deserialize)]
pub struct Delta {
    /// See `Window::code`.
    pub window: u32,
    pub since_ms: i64,
    pub amount: i64,
    /// The grant that last charged it, and its limit then.
    pub charged_by: Option<(GrantId, i64)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sums<'a> {
    #[serde(borrow)]
    pub rollups: HashMap<Slice<'a>, Tally>,
    /// By the minutes that a row spans, its start and the band.
    pub latency: HashMap<(OrgId, i16, i64, i16), i64>,
    /// By key, and for a sliding window by the start of each part too.
    pub counters: HashMap<(OrgId, &'a str, i64), Delta>,
    /// Sliding windows that were reset, and when.
    pub resets: Vec<(OrgId, &'a str, i64)>,
    /// By the day's start, its last record's number and hash.
    pub days: HashMap<(OrgId, i64), (i64, [u8; 32])>,
}

impl<'a> Sums<'a> {
    pub fn add(&mut self, record: &'a Record) {
        match &record.fact {
            Fact::Decision(decision) => {
                // A call that waited for a person, or took several rounds, has several records.
                let is_first = !decision.is_repeat && decision.continues.is_none();
                let fate = match decision.decision {
                    Ruling::Deny | Ruling::Approve if decision.is_shadow => SHADOWED,
                    ruling => ruling.as_str(),
                };
                self.count(
                    record,
                    decision.grant,
                    decision.tool.as_deref().unwrap_or_default(),
                    fate,
                    is_first.into(),
                );
                for charge in &decision.charges {
                    let delta = Delta {
                        window: charge.window,
                        since_ms: charge.since_ms,
                        amount: charge.amount.0 as i64,
                        charged_by: Some((decision.grant, charge.max.0 as i64)),
                    };
                    self.change(record.org, &charge.key, delta);
                }
            }
            Fact::Outcome(outcome) => {
                let band = ((outcome.duration_us.max(1) as f64).log2() * BANDS_PER_DOUBLING) as i16;
                // A server over stdio answers with no status.
                let was_answered = outcome.status.is_some()
                    || matches!(
                        outcome.outcome,
                        Outcome::Ok
                            | Outcome::ToolError
                            | Outcome::InputRequired
                            | Outcome::Task
                            | Outcome::Withheld
                    );
                for minutes in [1, 60].into_iter().filter(|_| outcome.is_tool_call && was_answered)
                {
                    let start_ms = record.at_ms - record.at_ms % (i64::from(minutes) * MINUTE_MS);
                    *self.latency.entry((record.org, minutes, start_ms, band)).or_default() += 1;
                }
                for refund in &outcome.refunds {
                    let delta = Delta {
                        window: refund.window,
                        since_ms: refund.since_ms,
                        amount: -(refund.amount.0 as i64),
                        charged_by: None,
                    };
                    self.change(record.org, &refund.key, delta);
                }
            }
            Fact::Tally { grant, refusals } => {
                self.count(record, *grant, "", Ruling::Deny.as_str(), (*refusals).into())
            }
            Fact::Reset { key, window, since_ms } => {
                self.change(
                    record.org,
                    key,
                    Delta {
                        window: window.code(),
                        since_ms: *since_ms,
                        amount: 0,
                        charged_by: None,
                    },
                );
                self.resets.extend(window.slides().then_some((record.org, &**key, *since_ms)));
            }
            Fact::Marked { .. } | Fact::Cleared { .. } => {}
        }
    }

    fn count(
        &mut self,
        record: &Record,
        grant: GrantId,
        tool: &'a str,
        decision: &'static str,
        calls: i64,
    ) {
        let minute_ms = record.at_ms - record.at_ms % MINUTE_MS;
        self.tally(
            Slice { org: record.org, minute_ms, grant, tool, decision },
            Tally { calls, last_ms: record.at_ms },
        );
    }

    fn tally(&mut self, slice: Slice<'a>, Tally { calls, last_ms }: Tally) {
        let tally = self.rollups.entry(slice).or_default();
        *tally = Tally { calls: tally.calls + calls, last_ms: tally.last_ms.max(last_ms) };
    }

    fn change(&mut self, org: OrgId, key: &'a str, later: Delta) {
        let part_ms = if Window::from_code(later.window).slides() { later.since_ms } else { 0 };
        let delta =
            self.counters.entry((org, key, part_ms)).or_insert(Delta { amount: 0, ..later });
        if later.since_ms > delta.since_ms {
            *delta = later;
        } else if later.since_ms == delta.since_ms {
            delta.amount = delta.amount.saturating_add(later.amount);
            delta.charged_by = later.charged_by.or(delta.charged_by);
        }
    }

    /// For a record that has just been added to this chain.
    pub fn end_day(&mut self, record: &Record, end: &ChainEnd) {
        let hash = end.hash[..].try_into().unwrap_or_default();
        self.days.insert((record.org, start_of_day(record.at_ms)), (end.seq, hash));
    }

    /// The tallies of refusals, which a burst is noticed by.
    pub fn take_refusals(&mut self) -> Self {
        let refusals = self.rollups.extract_if(|slice, _| slice.decision == Ruling::Deny.as_str());
        Self { rollups: refusals.collect(), ..Self::default() }
    }

    fn merge(&mut self, later: Self) {
        later.rollups.into_iter().for_each(|(slice, tally)| self.tally(slice, tally));
        later
            .latency
            .into_iter()
            .for_each(|(band, calls)| *self.latency.entry(band).or_default() += calls);
        later.counters.into_iter().for_each(|((org, key, _), delta)| self.change(org, key, delta));
        self.resets.extend(later.resets);
        self.days.extend(later.days);
    }

    /// With repeats.
    pub fn organizations(&self) -> impl Iterator<Item = OrgId> {
        self.days.keys().map(|(org, _)| *org).chain(self.counters.keys().map(|(org, ..)| *org))
    }

    pub fn keep_only(&mut self, organizations: &HashSet<OrgId>) {
        self.rollups.retain(|slice, _| organizations.contains(&slice.org));
        self.latency.retain(|(org, ..), _| organizations.contains(org));
        self.counters.retain(|(org, ..), _| organizations.contains(org));
        self.days.retain(|(org, _), _| organizations.contains(org));
    }

    /// About how many storing them changes.
    pub fn rows(&self) -> usize {
        self.rollups.len() + self.latency.len() + self.counters.len() + self.days.len()
    }

    pub fn pack(&self) -> Vec<u8> {
        // Writing to memory can't fail, and every list has a length.
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// Adds the sums that `pack` gave for a later batch.
    pub fn merge_packed(&mut self, packed: &'a [u8]) -> Result<(), String> {
        postcard::from_bytes(packed)
            .map(|later| self.merge(later))
            .map_err(|error| error.to_string())
    }
}
