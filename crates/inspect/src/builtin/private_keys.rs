//! Private keys in PEM and PGP armour, whole or cut off at either end, and those that have lost their armour.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use toolgate_core::effort;

use super::{Class, regex};

pub(super) const KEYWORD: &str = "PRIVATE KEY";
/// One is in each start that [`BARE`] has.
pub(super) const BARE_KEYWORDS: [&str; 7] =
    ["IBADAN", "IBAAK", "CAQEEI", "AgEBB", "AgEAMB", "CAQAwBQ", "b3BlbnNz"];
/// Between two full lines: a search's path and number, a table's cells, or the key's headers.
const PREFIX_BYTES: usize = 512;
const MAX_KEY_BYTES: usize = 32 << 10;
/// How far an armour line reaches from the keyword, each way.
const LINE_BYTES: usize = 40;
const BASE64: Class =
    Class::of(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/=");
/// Few words of a program that only handles keys are this long.
const BODY_RUN: usize = 32;
const FULL_LINE: usize = 60;

static ARMOUR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"-{4,5} ?(?:BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"));

/// How a key starts in base64: RSA in PKCS #8 and #1, a curve's in SEC 1 and PKCS #8, Ed25519, and OpenSSH's own form.
static BARE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"MII[\w+/]{2}[AQgw]IBA(?:DANBgkqhkiG9w0BAQ|AK[BC][AQg])|MH[cQ]CAQEEI|MI[GH][kc]AgEBB[DE]|MI[GH][\w+/]AgEAMB[AM]GByqGSM49|MC4CAQAwBQYDK2V|b3BlbnNzaC1rZXktdjEA",
    )
});

/// A long name, a path or a hash. Less than half of base64 is in lower case.
fn is_words(run: &[u8]) -> bool {
    let small = run.iter().filter(|byte| byte.is_ascii_lowercase()).count();
    let may_be_name = run.len() < FULL_LINE || memchr::memchr_iter(b'/', run).count() >= 3;
    may_be_name && small * 4 >= run.len() * 3
        || run.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether it is a key's first line, with none of its body.
pub(crate) fn begins_key(text: &str) -> bool {
    text.len() <= LINE_BYTES * 4 && text.contains("BEGIN") && ARMOUR.is_match(text)
}

/// The lines of base64, whatever numbers or quotes them.
fn body(text: &[u8], within: Range<usize>) -> Vec<Range<usize>> {
    BASE64
        .runs(&text[within.clone()], BODY_RUN)
        .map(|run| within.start + run.start..within.start + run.end)
        .filter(|run| !is_words(&text[run.clone()]))
        .collect()
}

/// Whether a run of base64 is more of a key, with this between them.
fn goes_on(gap: &[u8], run: &[u8]) -> bool {
    let is_near =
        gap.len() <= LINE_BYTES * 2 || gap.len() <= PREFIX_BYTES && run.len() >= FULL_LINE;
    // Past an armour line comes something else, such as a certificate.
    is_near
        && ["-BEGIN ", "-END "]
            .iter()
            .all(|mark| memchr::memmem::find(gap, mark.as_bytes()).is_none())
}

/// Where the lines of a key that start at this place end.
fn end_of_lines(text: &[u8], start: usize) -> usize {
    let lines = body(text, start..(start + MAX_KEY_BYTES).min(text.len()));
    lines.into_iter().fold(start, |end, run| {
        if goes_on(&text[end..run.start], &text[run.clone()]) { run.end } else { end }
    })
}

/// The key whose first line has one of [`BARE_KEYWORDS`] here.
pub(super) fn bare(text: &str, keyword: usize) -> Option<Range<usize>> {
    let near = keyword.saturating_sub(6)..(keyword + LINE_BYTES).min(text.len());
    let start = BARE.find(Input::new(text).range(near))?.start();
    effort::spend(MAX_KEY_BYTES * 3).then_some(())?;
    let first =
        BASE64.runs(&text.as_bytes()[start..text.len().min(start + MAX_KEY_BYTES)], 1).next()?;
    // A shorter one is a program's test for a key, or a manual's example.
    (first.end >= FULL_LINE).then(|| start..end_of_lines(text.as_bytes(), start + first.end))
}

/// Whether what lies between two armour lines is a key, and not prose or a program that names them.
fn is_key(inside: &str) -> bool {
    let unescaped = inside.replace("\\n", "\n");
    let words = || unescaped.split_whitespace();
    if words().all(|word| word.bytes().all(|byte| BASE64.0[usize::from(byte)])) {
        let is_in_lines =
            unescaped.contains('\n') && unescaped.lines().all(|line| !line.trim().contains(' '));
        return words().any(|word| word.len() >= 16 || word.starts_with("MI") || is_in_lines);
    }
    // Besides its full lines it has a short one, what goes with each armour line, and perhaps a header.
    let long = BASE64.runs(inside.as_bytes(), BODY_RUN).filter(|run| {
        let run = &inside.as_bytes()[run.clone()];
        !is_words(run) || run.len() >= FULL_LINE || run.iter().any(u8::is_ascii_digit)
    });
    let (long, all) = (long.count(), inside.lines().filter(|line| !line.trim().is_empty()).count());
    let lines = body(inside.as_bytes(), 0..inside.len());
    long > 0 && all <= long * 2 + 3 || lines.iter().filter(|run| run.len() >= FULL_LINE).count() > 1
}

/// The key whose armour line has the keyword at this place.
pub(super) fn around(text: &str, keyword: usize) -> Option<Range<usize>> {
    effort::spend(MAX_KEY_BYTES * 2).then_some(())?;
    let bytes = text.as_bytes();
    let search = |range: Range<usize>| {
        Some(ARMOUR.find(Input::new(text).range(range.start..range.end.min(text.len())))?.range())
    };
    let is_end = |line: &Range<usize>| text[line.clone()].contains("END ");
    let near = |start: usize| search(start..keyword + LINE_BYTES);
    // Another key may end just before this one begins.
    let line = near(keyword.saturating_sub(LINE_BYTES))
        .and_then(|first| if first.end <= keyword { near(first.end) } else { Some(first) })?;

    if is_end(&line) {
        let lines = body(bytes, line.start.saturating_sub(MAX_KEY_BYTES)..line.start);
        let reach = |start: usize, run: &Range<usize>| {
            if goes_on(&bytes[run.end..start], &bytes[run.clone()]) { run.start } else { start }
        };
        let start = lines.iter().rev().fold(line.start, reach);
        return (start < line.start).then_some(start..line.end);
    }
    let farthest = (line.end + MAX_KEY_BYTES).min(text.len());
    if let Some(end) = search(line.end..farthest).filter(is_end)
        && is_key(&text[line.end..end.start])
    {
        return Some(line.start..end.end);
    }
    let end = end_of_lines(bytes, line.end);
    (end > line.end).then_some(line.start..end)
}
