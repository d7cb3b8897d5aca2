//! A server's error may quote the request, and is shown to people who may not have its credentials.

use std::borrow::Cow;
use std::cmp::Reverse;

use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use toolgate_core::masking::{decode_basic, is_path_key, is_secret_setting};

const SHORTEST_SECRET: usize = 5;
/// A shorter one is too likely to be a word of the error too.
const SHORTEST_EVIDENT: usize = 8;
/// Far more than is shown, so that it holds any credential which starts in that part.
const QUOTED_BYTES: usize = 32 << 10;

type Header<'h> = (&'h HeaderName, &'h HeaderValue);

/// The last words of names whose values say where a request belongs, and open nothing.
const PLACES: [&str; 12] = [
    "id",
    "ref",
    "name",
    "mode",
    "type",
    "project",
    "tenant",
    "workspace",
    "org",
    "organization",
    "region",
    "version",
];

/// A word of a header, and each part of it that may be quoted alone, with the name that it goes under.
fn parts_of<'h>(header: &'h str, word: &'h str) -> Vec<(Cow<'h, str>, &'h str)> {
    let (name, value) = word.split_once('=').unwrap_or_default();
    // Most cookies hold a setting.
    let is_setting = header == "cookie" && value.len() < 16 && !value.contains(char::is_numeric);
    let name = if is_setting { name } else { header };
    let mut parts = vec![(word.into(), name), (value.into(), name)];
    let decoded = decode_basic(word);
    if let Some(url) = url::Url::parse(word).ok().filter(|url| url.has_host()) {
        let written = url.password().unwrap_or_default();
        let spellings = [written.into(), percent_decode_str(written).decode_utf8_lossy()];
        parts.extend(spellings.map(|password| (password.into_owned().into(), "password")));
    } else if let Some((one, other)) = decoded.as_deref().unwrap_or(word).split_once(':') {
        parts.push((if other.is_empty() { one } else { other }.to_owned().into(), name));
    }
    parts
}

/// Each value from the query or the headers, and each key from the path, with its name. The longest come first.
fn values<'h>(
    uri: &'h Uri,
    headers: impl Iterator<Item = Header<'h>>,
) -> Vec<(Cow<'h, str>, Cow<'h, str>)> {
    let query = uri.query().unwrap_or_default();
    let written = query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    let written = written.map(|(name, value)| (Cow::from(name), Cow::from(value)));
    let in_query = written.chain(url::form_urlencoded::parse(query.as_bytes()));
    let mut values = Vec::from_iter(in_query.map(|(name, value)| (value, name)));
    let parts = uri.path().split(['/', '.', ';', '&', ',', '=']);
    let in_path = uri.path().split('/').chain(parts).filter(|part| is_path_key(part));
    values.extend(in_path.map(|key| (key.into(), "key".into())));
    for (header, value) in headers {
        // It may quote a token without its scheme, or one cookie of several.
        let words = value.to_str().unwrap_or_default().split([' ', ';', '"']);
        let words = words.filter(|word| !["Bearer", "Basic", "Token"].contains(word));
        let parts = words.flat_map(|word| parts_of(header.as_str(), word));
        values.extend(parts.map(|(value, name)| (value, name.into())));
    }
    values.retain(|(value, _)| value.len() >= SHORTEST_SECRET);
    values.sort_by_key(|(value, _)| Reverse(value.len()));
    values
}

fn is_evident(value: &str, name: &str) -> bool {
    let name = name.to_lowercase();
    let is_named = is_secret_setting(&name) || name.contains("auth") || name.contains("session");
    let last = name.rsplit(['-', '_']).next().unwrap_or_default();
    // A session's id or a secret's is what opens it.
    let is_place = PLACES.contains(&last) && !(last == "id" && is_named);
    value.len() >= SHORTEST_EVIDENT
        && !is_place
        && (is_named || !value.contains("://") && is_path_key(&value.replace('/', "")))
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
    values.retain(|(value, name)| is_evident(value, name));
    values.dedup_by(|next, kept| next.0 == kept.0);
    values.into_iter().map(|(value, _)| value.into_owned().into()).collect()
}

#[test]
fn a_credential_is_evident_in_each_of_its_parts_and_a_project_or_a_setting_is_not() {
    use secrecy::ExposeSecret;
    let uri = "https://example.com/v1/k9f2Lx7Qp4Zr8Tw1a5Bc?project_ref=abcdefghij12klmnopqr&api_key=made%2Fup-1";
    let headers = [
        ("x-goog-user-project", "acme-production-482910"),
        ("x-authorization-mode", "required"),
        ("x-auth-header", r#"Token token="made-up-2""#),
        ("authorization", "Basic bWU6bWFkZS11cC0z"),
        ("x-database-url", "postgres://app:made%40up-4@db/shop"),
        ("x-secret-id", "made-up-7"),
        ("x-session-id", "made-up-8"),
        ("x-team-id", "Zk81LmQ4pX7rT2vB9nC3dE"),
        ("x-figma", "made/up5AbCdEfGh1jKlMn0pQr"),
        ("cookie", "s=made-up-6; env=production"),
    ];
    let headers = headers
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    let found = evident_credentials(
        &Uri::from_static(uri),
        headers.iter().map(|(name, value)| (name, value)),
    );
    let mut found = Vec::from_iter(found.iter().map(ExposeSecret::expose_secret));
    found.sort_unstable();
    assert_eq!(
        found.join(" "),
        "bWU6bWFkZS11cC0z k9f2Lx7Qp4Zr8Tw1a5Bc made%2Fup-1 made%40up-4 made-up-2 made-up-3 made-up-6 \
         made-up-7 made-up-8 made/up-1 made/up5AbCdEfGh1jKlMn0pQr made@up-4 s=made-up-6"
    );
}
