//! A server's error may quote the request, and is shown to people who may not have its credentials.

use std::borrow::Cow;
use std::cmp::Reverse;

use http::{HeaderName, HeaderValue, Uri};
use secrecy::SecretString;
use toolgate_core::masking::{is_path_key, is_secret_setting};

const SHORTEST_SECRET: usize = 5;
/// A shorter one is too likely to be a word of the error too.
const SHORTEST_EVIDENT: usize = 8;
/// Far more than is shown, so that it holds any credential which starts in that part.
const QUOTED_BYTES: usize = 32 << 10;

type Header<'h> = (&'h HeaderName, &'h HeaderValue);

/// Each value from the query or the headers, and each key from the path, with whether its name says
/// that it is a secret. The longest come first.
fn values<'h>(
    uri: &'h Uri,
    headers: impl Iterator<Item = Header<'h>>,
) -> Vec<(Cow<'h, str>, bool)> {
    let query = uri.query().unwrap_or_default();
    let written = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    let written = written.map(|(name, value)| (Cow::from(name), Cow::from(value)));
    let in_query = written.chain(url::form_urlencoded::parse(query.as_bytes()));
    let mut values =
        Vec::from_iter(in_query.map(|(name, value)| (value, is_secret_setting(&name))));
    let parts = uri.path().split(['/', '.', ';', '&', ',', '=']);
    let in_path = uri.path().split('/').chain(parts).filter(|part| is_path_key(part));
    values.extend(in_path.map(|key| (key.into(), true)));
    for (name, value) in headers {
        // It may quote a token without its scheme, or one cookie of several.
        let words = value.to_str().unwrap_or_default().split([' ', ';']);
        let is_secret = is_secret_setting(name.as_str());
        for word in words.filter(|word| !["Bearer", "Basic", "Token"].contains(word)) {
            let value = word.split_once('=').map(|(_, value)| value);
            values.extend([word].into_iter().chain(value).map(|own| (own.into(), is_secret)));
        }
    }
    values.retain(|(value, _)| value.len() >= SHORTEST_SECRET);
    values.sort_by_key(|(value, _)| Reverse(value.len()));
    values
}

/// The start of the text, with no value from the query or the headers, and no key from the path.
pub fn without_credentials<'h>(
    text: &str,
    uri: &'h Uri,
    headers: impl Iterator<Item = Header<'h>>,
) -> String {
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    values(uri, headers)
        .iter()
        .fold(start.to_owned(), |text, (value, _)| text.replace(&**value, "…"))
}

/// Those that are secrets by their name or their shape, the longest first. An error that a caller
/// gets keeps the others, such as a project or a region.
pub fn evident_credentials<'h>(
    uri: &'h Uri,
    headers: impl Iterator<Item = Header<'h>>,
) -> Vec<SecretString> {
    let mut values = values(uri, headers);
    values.retain(|(value, is_named)| {
        value.len() >= SHORTEST_EVIDENT && (*is_named || is_path_key(value))
    });
    values.dedup();
    values.into_iter().map(|(value, _)| value.into_owned().into()).collect()
}

#[test]
fn a_project_or_a_region_is_no_evident_credential() {
    use secrecy::ExposeSecret;
    let uri =
        "https://example.com/v1/k9f2Lx7Qp4Zr8Tw1a5Bc?project=quarterly-plans&api_key=made%2Fup-1";
    let headers = [("x-region", "eu-central-1"), ("authorization", "Bearer made-up-2")]
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    let found = evident_credentials(
        &Uri::from_static(uri),
        headers.iter().map(|(name, value)| (name, value)),
    );
    assert_eq!(
        Vec::from_iter(found.iter().map(ExposeSecret::expose_secret)),
        ["k9f2Lx7Qp4Zr8Tw1a5Bc", "made%2Fup-1", "made/up-1", "made-up-2"]
    );
}
