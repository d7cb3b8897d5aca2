//! Recognizing evident secrets, by the name that they go under or by their shape. It is heuristic.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use crate::json::{Json, Kind, quote};

const MASKED: &str = r#""[masked]""#;

#[expect(clippy::expect_used, reason = "the patterns are constant")]
fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&alternatives.join("|")).expect("a pattern is valid")
}

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(?i-u:passw(or)?d|passphrase|secret|credential|authorization|cookie|token$|^(pwd|pass|pin|otp|cvv|cvc|ssn)$)",
        r"(?i-u:(api|access|private|signing|encryption)[-_ ]?key|card[-_ ]?number)",
    ])
});

static SECRET_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&[
        r"(?-u:\b(sk|rk|whsec|gh[pousr]|github_pat|glpat|xox[a-z]|npm|hf|tg[kgslpoc])[-_][\w-]{12,})",
        r"(?-u:\b(AKIA|ASIA)[A-Z0-9]{16}|\bAIza[\w-]{30,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        r"PRIVATE KEY-----|://[^/@: ]*:[^/@ ]+@",
        r"(?i-u:\bbearer +[\w.~+/-]{12,}|(password|secret|token|api_?key) *[=:] *[!-~]{6,})",
    ])
});

pub fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name)
}

/// For a flag, a variable or a query's parameter, where a bare `key` is a secret too.
pub fn is_secret_setting(name: &str) -> bool {
    let name = name.trim_start_matches('-').to_lowercase();
    is_secret_name(&name)
        || ["key", "auth", "bearer", "pat"]
            .contains(&name.rsplit(['-', '_']).next().unwrap_or_default())
}

/// The URL, minus its user and the parameters that are named or shaped as secrets.
pub fn without_secrets(url: &url::Url) -> url::Url {
    let kept = Vec::from_iter(
        url.query_pairs()
            .filter(|(name, value)| !is_secret_setting(name) && !SECRET_TEXT.is_match(value)),
    );
    let mut bare = url.clone();
    let _ = bare.set_username("").and(bare.set_password(None));
    bare.set_query(None);
    if !kept.is_empty() {
        bare.query_pairs_mut().extend_pairs(kept);
    }
    bare
}

/// A word this long, with letters and digits, is taken for a key.
const SHORTEST_KEY: usize = 20;

pub fn looks_like_key(word: &str) -> bool {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=+".contains(c));
    let longest_run = word.split(['-', '_']).map(str::len).max().unwrap_or_default();
    let digits = word.chars().filter(char::is_ascii_digit).count();
    is_plain && word.len() >= SHORTEST_KEY && longest_run >= 8 && digits >= 2
}

/// For a segment of a URL's path, where a key may be escaped, or have parts as a JWT does.
pub fn is_path_key(segment: &str) -> bool {
    let unescaped = segment.replace("%20", ".").replace('%', "");
    segment.starts_with("eyJ")
        || unescaped.split(['.', ':', '~', ';', '&', ',']).any(looks_like_key)
}

pub fn has_path_key(url: &url::Url) -> bool {
    url.path().split('/').any(is_path_key)
}

/// In its path, or under a name in its query that doesn't give it away.
pub fn has_unnamed_key(url: &url::Url) -> bool {
    let is_key = |value: &str| is_path_key(&value.replace(['/', ' '], ""));
    has_path_key(url)
        || without_secrets(url).query_pairs().any(|(name, value)| is_key(&name) || is_key(&value))
}

/// With a fingerprint in place of each key in its path and each value in its query, by which it can still be matched.
pub fn with_fingerprints(url: &url::Url) -> url::Url {
    let hidden = |text: &str| crate::token::fingerprint(text.as_bytes());
    let mut url = with_path_keys(&without_secrets(url), hidden);
    let pair = |(name, value): (&str, &str)| {
        let name = if is_path_key(name) { hidden(name) } else { name.to_owned() };
        format!("{name}={}", hidden(value))
    };
    let query = url.query().map(|query| {
        Vec::from_iter(query.split('&').filter_map(|own| own.split_once('=')).map(pair)).join("&")
    });
    url.set_query(query.as_deref());
    url
}

pub fn with_path_keys(url: &url::Url, instead: impl Fn(&str) -> String) -> url::Url {
    let shown = |part: &str| if is_path_key(part) { instead(part) } else { part.to_owned() };
    let mut changed = url.clone();
    changed.set_path(&Vec::from_iter(url.path().split('/').map(shown)).join("/"));
    changed
}

/// The `user:password` of HTTP's Basic scheme, if the word is base64 of a text.
pub fn decode_basic(word: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok()
}

/// The parts of a text that have a secret's shape.
pub fn secrets_in(text: &str) -> impl Iterator<Item = &str> {
    SECRET_TEXT.find_iter(text).map(|found| found.as_str())
}

/// Writes the value that goes under this name, with `[masked]` for each secret in it. True if there was none.
pub fn write_masked(name: &str, value: Json<'_>, out: &mut String) -> bool {
    let is_secret = match value.kind() {
        Kind::Null | Kind::Bool => false,
        _ => is_secret_name(name) || value.as_str().is_some_and(|text| SECRET_TEXT.is_match(&text)),
    };
    let mut is_whole = !is_secret;
    if is_secret {
        *out += MASKED;
    } else if let Some(members) = value.members() {
        out.push('{');
        for (index, member) in members.enumerate() {
            *out += &format!("{}{}:", if index == 0 { "" } else { "," }, quote(&member.key));
            is_whole &= write_masked(&member.key, member.value, out);
        }
        out.push('}');
    } else if let Some(elements) = value.elements() {
        out.push('[');
        for (index, element) in elements.enumerate() {
            *out += if index == 0 { "" } else { "," };
            is_whole &= write_masked("", element, out);
        }
        out.push(']');
    } else {
        *out += value.raw();
    }
    is_whole
}

#[cfg(test)]
#[test]
fn a_key_in_a_path_may_have_dots_and_escapes() {
    for key in [
        "eyJhbGciOiJub25lIn0.e30.",
        "bWFkZS11cC1rZXktMTIz%2FNDU2%3D%3D",
        "v1.k9f2Lx7Qp4Zr8Tw1a5Bc",
        "mcp;key=k9f2Lx7Qp4Zr8Tw1a5Bc",
        "mcp&key=k9f2Lx7Qp4Zr8Tw1a5Bc,x=1",
    ] {
        assert!(is_path_key(key), "{key}");
    }
    for name in ["mcp", "v2.0", "npm-registry-tools", "Quarterly%20planning%20workspace"] {
        assert!(!is_path_key(name), "{name}");
    }
}
