//! The values that flags take.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use url::Url;

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse::<u32>().ok().filter(|seconds| *seconds > 0);
    seconds
        .map(|seconds| Duration::from_secs(seconds.into()))
        .ok_or("expected a whole number of seconds, 1 or more")
}

pub fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift =
        ["", "KiB", "MiB", "GiB"].iter().position(|known| known.eq_ignore_ascii_case(unit.trim()));
    let bytes = number
        .parse::<usize>()
        .ok()
        .zip(shift)
        .and_then(|(number, shift)| number.checked_mul(1 << (10 * shift)));
    bytes
        .filter(|bytes| *bytes > 0)
        .ok_or("expected a number of bytes, or one with KiB, MiB or GiB")
}

/// An address and port, where `localhost` stands for 127.0.0.1.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost", "127.0.0.1", 1)
        .parse()
        .map_err(|_| "expected an address and a port, such as 127.0.0.1:8080")
}

pub fn public_url(text: &str) -> Result<Url, &'static str> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.path() == "/" && url.query().is_none()
    };
    text.parse()
        .ok()
        .filter(is_origin)
        .ok_or("expected an http or https URL with no path, such as https://toolgate.example.com")
}

/// From `--header` flags.
pub fn headers(lines: &[String]) -> anyhow::Result<http::HeaderMap> {
    let header = |line: &String| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim().parse::<http::HeaderName>().ok()?, value.trim().parse().ok()?))
    };
    lines
        .iter()
        .map(header)
        .collect::<Option<_>>()
        .context("a header must be written `Name: value`")
}

pub fn web_url(text: &str) -> Result<Url, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|url: &Url| matches!(url.scheme(), "http" | "https"))
        .ok_or("the URL must be an http or https one")
}
