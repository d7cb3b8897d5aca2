//! The fixed, UTC-aligned periods that a limit counts over.

use std::fmt;
use std::ops::Range;

use chrono::{Datelike, Months, NaiveDate, NaiveTime};
use toolgate_core::clock;

use crate::duration;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Window {
    Seconds(u32),
    Month,
}

const WEEK_MS: i64 = 7 * 86_400_000;
/// The epoch was a Thursday.
const FIRST_MONDAY_MS: i64 = 4 * 86_400_000;

impl Window {
    pub fn parse(text: &str) -> Option<Self> {
        let is_month = text.trim().eq_ignore_ascii_case("month");
        if is_month { Some(Self::Month) } else { duration::parse(text).map(Self::Seconds) }
    }

    /// The length in seconds, with 0 for a month: the form that counter keys and scripts use.
    pub fn code(self) -> u32 {
        match self {
            Self::Seconds(seconds) => seconds,
            Self::Month => 0,
        }
    }

    pub fn from_code(code: u32) -> Self {
        if code == 0 { Self::Month } else { Self::Seconds(code) }
    }

    /// The period that holds this instant, in milliseconds since the epoch.
    pub fn period(self, now_ms: i64) -> Range<i64> {
        match self {
            Self::Seconds(seconds) => {
                let length = i64::from(seconds) * 1000;
                let origin = if length % WEEK_MS == 0 { FIRST_MONDAY_MS } else { 0 };
                let start = now_ms - (now_ms - origin).rem_euclid(length);
                start..start + length
            }
            Self::Month => {
                let millis =
                    |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
                let first = clock::from_millis(now_ms).date_naive().with_day(1).unwrap_or_default();
                let next = first.checked_add_months(Months::new(1)).unwrap_or(NaiveDate::MAX);
                millis(first)..millis(next)
            }
        }
    }

    /// `a minute`, `an hour`, `every 90 seconds`.
    pub(crate) fn in_words(self) -> String {
        let Self::Seconds(seconds) = self else { return "a month".to_owned() };
        match duration::in_whole_units(seconds) {
            (1, "hour", _) => "an hour".to_owned(),
            (1, unit, _) => format!("a {unit}"),
            (count, unit, _) => format!("every {count} {unit}s"),
        }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Seconds(seconds) = *self else { return formatter.write_str("month") };
        match duration::in_whole_units(seconds) {
            (1, unit, _) => formatter.write_str(unit),
            (count, "week", _) => write!(formatter, "{}d", count * 7),
            (count, _, letter) => write!(formatter, "{count}{letter}"),
        }
    }
}
