//! A server's error may quote the request, and is shown to people who may not have its credentials.

use std::borrow::Cow;
use std::cmp::Reverse;

use http::{HeaderValue, Uri};
use toolgate_core::masking::is_path_key;

const SHORTEST_SECRET: usize = 5;
/// Far more than is shown, so that it holds any credential which starts in that part.
const QUOTED_BYTES: usize = 32 << 10;

/// The start of the text, with no value from the query or the headers, and no key from the path.
pub fn without_credentials<'h>(
    text: &str,
    uri: &Uri,
    headers: impl Iterator<Item = &'h HeaderValue>,
) -> String {
    let query = uri.query().unwrap_or_default();
    let written =
        query.split('&').map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
    let decoded = url::form_urlencoded::parse(query.as_bytes()).map(|(_, value)| value);
    let parts = uri.path().split(['/', '.', ';', '&', ',', '=']);
    let in_path = uri.path().split('/').chain(parts).filter(|part| is_path_key(part));
    let mut secrets = Vec::from_iter(written.chain(in_path).map(Cow::from).chain(decoded));
    // It may quote a token without its scheme, or one cookie of several.
    let words =
        headers.filter_map(|value| value.to_str().ok()).flat_map(|value| value.split([' ', ';']));
    for word in words.filter(|word| !["Bearer", "Basic", "Token"].contains(word)) {
        let value = word.split_once('=').map(|(_, value)| value);
        secrets.extend([word].into_iter().chain(value).map(Cow::from));
    }
    secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    let start = &text[..text.floor_char_boundary(QUOTED_BYTES)];
    secrets.iter().fold(start.to_owned(), |text, secret| text.replace(&**secret, "…"))
}
