//! Counters in memory. The ledger's Redis scripts keep the same rules, and are tested against these.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::decimal::Amount;
use crate::window::Window;

/// Who a call is counted for, in each scope.
#[derive(Debug, Clone, Copy, Default)]
pub struct Owners<'a> {
    pub organization: &'a str,
    pub server: &'a str,
    pub policy: &'a str,
    pub grant: &'a str,
    pub user: Option<&'a str>,
    pub session: Option<&'a str>,
    /// A grant in shadow mode has counts of its own, in every scope.
    pub is_shadow: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CounterCharge {
    pub key: String,
    pub window: Window,
    pub max: Amount,
    pub amount: Amount,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    /// When counting began: the period's start, or a later reset. A refund must name the same.
    pub since_ms: i64,
    pub used: Amount,
}

impl Count {
    /// The count as of `now_ms`. A clock that steps back keeps the later period's count.
    pub fn current(stored: Option<Self>, window: Window, now_ms: i64) -> Self {
        let start = window.period(now_ms).start;
        let fresh = Self { since_ms: start, used: Amount(0) };
        stored.filter(|count| count.since_ms >= start).unwrap_or(fresh)
    }

    pub fn resets_at_ms(&self, window: Window) -> i64 {
        window.period(self.since_ms).end
    }
}

/// The first charge that didn't fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Full {
    pub index: usize,
    pub retry_after_seconds: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counters(HashMap<String, Count>);

impl Counters {
    pub fn count(&self, key: &str, window: Window, now_ms: i64) -> Count {
        Count::current(self.0.get(key).copied(), window, now_ms)
    }

    pub fn check(&self, charges: &[CounterCharge], now_ms: i64) -> Result<(), Full> {
        charges.iter().enumerate().try_for_each(|(index, charge)| {
            let count = self.count(&charge.key, charge.window, now_ms);
            if count.used.0 + charge.amount.0 <= charge.max.0 {
                return Ok(());
            }
            let wait_ms = (count.resets_at_ms(charge.window) - now_ms).unsigned_abs();
            Err(Full { index, retry_after_seconds: wait_ms.div_ceil(1000) })
        })
    }

    /// Charges every counter or none. Returns each count's `since_ms`, which a refund needs.
    pub fn charge(&mut self, charges: &[CounterCharge], now_ms: i64) -> Result<Vec<i64>, Full> {
        self.check(charges, now_ms)?;
        let add = |charge: &CounterCharge| {
            let mut count = self.count(&charge.key, charge.window, now_ms);
            count.used.0 += charge.amount.0;
            self.0.insert(charge.key.clone(), count);
            count.since_ms
        };
        Ok(charges.iter().map(add).collect())
    }

    /// Gives a charge back, unless the count that it was made to has ended.
    pub fn refund(&mut self, key: &str, since_ms: i64, amount: Amount) {
        if let Some(count) = self.0.get_mut(key).filter(|count| count.since_ms == since_ms) {
            count.used.0 = count.used.0.saturating_sub(amount.0);
        }
    }

    pub fn forget(&mut self, key: &str) {
        self.0.remove(key);
    }

    pub fn reset(&mut self, key: &str, window: Window, now_ms: i64) {
        let since_ms = now_ms.max(self.count(key, window, now_ms).since_ms + 1);
        self.0.insert(key.to_owned(), Count { since_ms, used: Amount(0) });
    }
}
