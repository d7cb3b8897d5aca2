//! Secret headers as the bytes that are sealed: `name:value`, one to a line.

use http::{HeaderMap, HeaderName, HeaderValue};

pub fn write(headers: &HeaderMap) -> Vec<u8> {
    let parts = headers
        .iter()
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"]);
    parts.collect::<Vec<_>>().concat()
}

pub fn read(lines: &[u8]) -> Option<HeaderMap> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_str(value).ok()?;
        value.set_sensitive(true);
        Some((name.parse::<HeaderName>().ok()?, value))
    };
    str::from_utf8(lines).ok()?.lines().map(header).collect()
}
