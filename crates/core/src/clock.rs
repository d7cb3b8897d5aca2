//! The one place that reads the wall clock. Pure code takes the time as an argument.

pub type Timestamp = chrono::DateTime<chrono::Utc>;

#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn now() -> Timestamp {
    chrono::Utc::now()
}

/// Out-of-range values become the epoch.
pub fn from_millis(millis: i64) -> Timestamp {
    Timestamp::from_timestamp_millis(millis).unwrap_or_default()
}
