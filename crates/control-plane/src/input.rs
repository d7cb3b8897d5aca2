//! Checks that many operations make on what they are given.

use chrono::Datelike;
use serde::{Deserialize, Deserializer};
use toolgate_core::clock::{self, DateTime};

use crate::{Error, Result};

const MAX_NAME_CHARS: usize = 200;
const MAX_NOTE_CHARS: usize = 2000;

pub(crate) fn name<'a>(field: &'static str, text: &'a str) -> Result<&'a str> {
    let text = text.trim();
    let problem = match text.chars().count() {
        0 => "can't be empty".to_owned(),
        _ if text.chars().any(char::is_control) => "can't hold control characters".to_owned(),
        1..=MAX_NAME_CHARS => return Ok(text),
        _ => format!("is over the limit of {MAX_NAME_CHARS} characters"),
    };
    Err(Error::invalid(field, format!("`{field}` {problem}.")))
}

pub(crate) fn optional_name<'a>(
    field: &'static str,
    text: &'a Option<String>,
) -> Result<Option<&'a str>> {
    text.as_deref().map(|text| name(field, text)).transpose()
}

/// Free text; blank counts as absent.
pub(crate) fn note<'a>(field: &'static str, text: &'a Option<String>) -> Result<Option<&'a str>> {
    match text.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) if text.chars().count() > MAX_NOTE_CHARS => Err(Error::invalid(
            field,
            format!("`{field}` is over the limit of {MAX_NOTE_CHARS} characters."),
        )),
        text => Ok(text),
    }
}

pub(crate) fn expiry(at: Option<DateTime>) -> Result<Option<DateTime>> {
    match at {
        Some(at) if at <= clock::now() => {
            Err(Error::invalid("expires_at", "`expires_at` is in the past."))
        }
        Some(at) if at.year() > 9999 => {
            Err(Error::invalid("expires_at", "`expires_at` is after the year 9999."))
        }
        at => Ok(at),
    }
}

/// Tells a field that is null from one that is left out.
pub(crate) fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(from).map(Some)
}
