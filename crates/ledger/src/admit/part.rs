//! What a batch has for one shard, as the arguments of `admit.lua`.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use redis::Cmd;
use toolgate_core::ids::Shard;

use super::request::Request;
use super::settlement::QueuedSettlement;
use super::terms::{Terms, write_joined};
use crate::connection::prefix;

/// A part is taken whole with one command for all its counts and one for all its versions, and Lua
/// can pass only a few thousand arguments.
const MOST_COUNTS_AT_ONCE: usize = 1000;
const MOST_BASIS_BYTES_AT_ONCE: usize = 64 << 10;

pub(super) struct Part {
    pub shard: Shard,
    pub settlements: Vec<QueuedSettlement>,
    pub requests: Vec<Request>,
}

/// What calls charge to one counter, and the lowest of their limits for it.
pub(super) struct Total<'a> {
    pub key: &'a str,
    pub window: u32,
    pub max: u64,
    pub amount: u64,
}

#[derive(Default)]
pub(super) struct Totals<'a> {
    all: Vec<Total<'a>>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Totals<'a> {
    /// Gives the counter's place.
    pub fn add(&mut self, more: Total<'a>) -> usize {
        let place = *self.places.entry(more.key).or_insert(self.all.len());
        match self.all.get_mut(place) {
            Some(total) => {
                total.max = total.max.min(more.max);
                total.amount = total.amount.saturating_add(more.amount);
            }
            None => self.all.push(more),
        }
        place
    }
}

impl Part {
    /// The edition at which every call's basis was last found current, or 0.
    fn confirmed_in(&self) -> u64 {
        let editions = self.requests.iter().map(|call| call.admitter.confirmed_in.load(Relaxed));
        editions.reduce(|one, next| if one == next { one } else { 0 }).unwrap_or_default()
    }

    /// Its terms, its records, its runs' bases and its counts' names. Then come the rarer things.
    /// Gives whether the script may try to take it whole.
    pub fn write(&self, command: &mut Cmd) -> bool {
        let (outcomes, others): (Vec<_>, Vec<_>) =
            self.settlements.iter().partition(|settlement| settlement.is_plain());
        let by_organization = || outcomes.chunk_by(|one, next| one.org == next.org);
        let runs = Vec::from_iter(self.requests.chunk_by(Request::runs_with));
        let bases = || runs.iter().map(|run| &*run[0].admitter.basis);

        // These are read only where the part can't be taken whole.
        let (mut each, mut totals) = (Terms::with_capacity(512), Totals::default());
        each.size(by_organization().count()).size(others.len()).size(runs.len());
        for own in by_organization() {
            each.id(own[0].org.0).size(own.iter().map(|outcome| outcome.body.len()).sum());
        }
        runs.iter().for_each(|run| run[0].write_terms(run, &mut totals, &mut each));

        let is_plain = others.is_empty()
            && outcomes.len() + runs.len() > 0
            && runs.iter().all(|run| run[0].is_plain())
            && totals.all.len() <= MOST_COUNTS_AT_ONCE
            && bases().map(str::len).sum::<usize>() <= MOST_BASIS_BYTES_AT_ONCE;
        let mut whole = Terms::with_capacity(256);
        whole.text(prefix(self.shard)).digits(self.confirmed_in()).size(totals.all.len());
        for total in &totals.all {
            whole.size(total.window as usize).number(total.max).number(total.amount);
        }

        write_joined([whole.0, each.0], command);
        let decisions = self.requests.iter().map(|request| &request.body);
        write_joined(outcomes.iter().map(|outcome| &outcome.body).chain(decisions), command);
        write_joined(bases(), command);
        totals.all.iter().for_each(|total| write_joined(["c:", total.key], command));
        others.iter().for_each(|settlement| settlement.write(command));
        runs.iter().for_each(|run| run[0].write_extras(command));
        is_plain
    }
}
