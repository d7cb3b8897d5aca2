//! The one place that reads the wall clock. Pure code takes the time as an argument.

/// Always in UTC. utoipa knows the type by this name.
pub type DateTime = chrono::DateTime<chrono::Utc>;

#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn now() -> DateTime {
    chrono::Utc::now()
}

/// Out-of-range values become the epoch.
pub fn from_millis(millis: i64) -> DateTime {
    DateTime::from_timestamp_millis(millis).unwrap_or_default()
}
