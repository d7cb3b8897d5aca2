//! The password in a connection string. Programs assign to `password` too, so its neighbours decide.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_automata::{Anchored, Input};

use super::regex;

/// The search goes by a keyword's first three bytes, and those of `password` are too common.
pub(super) const KEYWORDS: [&str; 6] = ["rd=", "wd=", "RD=", "WD=", "d =", "D ="];
/// As in `user:password@tcp(host)/name`, which Go's driver for MySQL takes.
pub(super) const AFTER_PASSWORD: &str = "@tcp(";
const NAMES: [&str; 6] = ["Password", "password", "PASSWORD", "Pwd", "pwd", "PWD"];
/// How far the string's other keys are looked for, each way.
const NEAR_BYTES: usize = 200;

/// In double or single quotes, which may be escaped; in ODBC's braces; up to a semicolon; or a word.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r#" ?= ?(?:\\*"((?:[^"'\\\s+,);./>&}\]]|/[[:alnum:]+/])[^"\\\r\n]{0,255})"#,
        r#"|\\*'((?:[^"'\\\s+,);./>&}\]]|/[[:alnum:]+/])[^'\\\r\n]{0,255})"#,
        r#"|\{([^}\r\n]{1,256})\}|([^\s;"'\\][^;"'=\r\n]{0,63});|((?:[^\s;"'\\]|\\[^"'nrt\s]){1,256}))"#
    ))
});
const IN_BRACES: usize = 3;
static WITH_SEMICOLONS: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?i)(?:^|[;"'] ?)(?:(?:server|data source|user id|uid|initial catalog|database|driver) ?|host)="#,
    )
});
/// As libpq has them.
static WITH_SPACES: LazyLock<Regex> = LazyLock::new(|| regex(r"\b(?:host|dbname)=[^\s,]+(?: |$)"));
/// As StackExchange.Redis has them.
static WITH_COMMAS: LazyLock<Regex> = LazyLock::new(|| regex(r"[\w.-]:\d{2,5},(?:\w+=\w+,)*$"));

fn line_around(text: &[u8], keyword: &Range<usize>) -> Range<usize> {
    let is_in_line = |byte: &&u8| **byte != b'\n';
    let before = text[..keyword.start].iter().rev().take(NEAR_BYTES).take_while(is_in_line);
    let after = text[keyword.end..].iter().take(NEAR_BYTES).take_while(is_in_line);
    keyword.start - before.count()..keyword.end + after.count()
}

/// A script's, such as `$password`, `$this->pass` or `${PGPASSWORD:?}`.
fn is_variable(value: &str) -> bool {
    let is_word =
        |name: &str| name.starts_with(['{', '(']) || !name.contains(['!', '#', '%', '*', '@', '^']);
    value.strip_prefix('$').is_some_and(|name| is_word(name.split(' ').next().unwrap_or(name)))
}

pub(super) fn password_before(text: &str, end: usize) -> Option<Range<usize>> {
    let near = &text[text.ceil_char_boundary(end.saturating_sub(NEAR_BYTES))..end];
    let word = near.rsplit(|c: char| c.is_whitespace() || "\"'`".contains(c)).next()?;
    // Any earlier colon may be that of a line's number, or of a scheme.
    let (user, password) = word.rsplit_once(':')?;
    let user = user.rsplit([':', '=']).next()?;
    let is_example = ["pass", "password", user].contains(&password)
        || password.starts_with(['<', '%'])
        || password.ends_with('}');
    let is_given = !user.bytes().all(|byte| byte.is_ascii_digit())
        && !password.is_empty()
        && !password.starts_with("//")
        && !is_example;
    is_given.then(|| end - password.len()..end)
}

pub(super) fn password_after(text: &str, keyword: Range<usize>) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let named = text[..keyword.end].trim_end_matches('=').trim_end_matches(' ');
    let ahead = NAMES.iter().find_map(|name| named.strip_suffix(name))?;
    (!ahead.ends_with(|c: char| c.is_alphanumeric() || c == '_')).then_some(())?;
    let keyword = ahead.len()..named.len();
    let mut groups = VALUE.create_captures();
    VALUE.search_captures(
        &Input::new(text).range(keyword.end..).anchored(Anchored::Yes),
        &mut groups,
    );
    let (form, span) = (1..=5).find_map(|form| Some((form, groups.get_group(form)?.range())))?;
    let value = text.get(span.clone())?;
    let line = line_around(bytes, &keyword);
    let (before, line) = (&bytes[line.start..keyword.start], &bytes[line]);
    let is_tight = bytes[keyword.end] == b'=' && !text[keyword.end..].starts_with("= ");
    let is_capitalized = bytes[keyword.start] == b'P';
    let up_to = |end: char| span.start..span.start + value.find(end).unwrap_or(value.len());
    // Other braces are a template's.
    let is_odbc = || line.to_ascii_lowercase().windows(7).any(|word| word == b"driver=");
    match before {
        _ if !is_capitalized && is_variable(value) => None,
        _ if value.starts_with('=') || (form == IN_BRACES && !is_odbc()) => None,
        [.., b';'] if is_tight => Some(span),
        [.., b';', b' '] if is_tight && is_capitalized => Some(span),
        // A diff's mark or a line's number may come first.
        [b'+' | b'-'] | [.., b'\t' | b':'] if is_tight && WITH_SEMICOLONS.is_match(line) => {
            Some(span)
        }
        [] | [.., b';' | b'"' | b'\'' | b'='] | [.., b';' | b':', b' ']
            if WITH_SEMICOLONS.is_match(line) =>
        {
            Some(span)
        }
        [.., b','] if is_tight && WITH_COMMAS.is_match(before) => Some(up_to(',')),
        [.., b',', b' '] => None,
        [] | [.., b' ' | b'"' | b'\''] if is_tight && WITH_SPACES.is_match(line) => {
            Some(if form < IN_BRACES { span } else { up_to(' ') })
        }
        _ => None,
    }
}
