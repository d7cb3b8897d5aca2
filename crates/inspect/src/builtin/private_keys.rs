//! Private keys in PEM and PGP armour, whole or cut off at either end.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::Input;
use regex_automata::meta::Regex;
use toolgate_core::effort;

use super::{Class, regex};

pub(super) const KEYWORD: &str = "PRIVATE KEY";
const MAX_KEY_BYTES: usize = 32 << 10;
/// How far an armour line reaches from the keyword, each way.
const LINE_BYTES: usize = 40;
const BASE64: Class =
    Class::of(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/=");
/// Few words of a program that only handles keys are this long.
const BODY_RUN: usize = 32;

static ARMOUR: LazyLock<Regex> =
    LazyLock::new(|| regex(r"-{4,5} ?(?:BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}"));

/// A long name or a path. Less than half of base64 is in lower case.
fn is_words(run: &[u8]) -> bool {
    let small = run.iter().filter(|byte| byte.is_ascii_lowercase()).count();
    run.len() < 60 && small * 4 >= run.len() * 3 && !run.iter().any(u8::is_ascii_digit)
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

/// The key whose armour line has the keyword at this place.
pub(super) fn around(text: &str, keyword: usize) -> Option<Range<usize>> {
    effort::spend(MAX_KEY_BYTES * 2).then_some(())?;
    let bytes = text.as_bytes();
    let search = |range: Range<usize>| {
        Some(ARMOUR.find(Input::new(text).range(range.start..range.end.min(text.len())))?.range())
    };
    let is_end = |line: &Range<usize>| text[line.clone()].contains("END ");
    let line = search(keyword.saturating_sub(LINE_BYTES)..keyword + LINE_BYTES)?;
    let follows = |earlier: usize, later: usize| later - earlier <= LINE_BYTES * 2;
    if is_end(&line) {
        let lines = body(bytes, line.start.saturating_sub(MAX_KEY_BYTES)..line.start);
        let reach = |start: usize, run: &Range<usize>| {
            if follows(run.end, start) { Ok(run.start) } else { Err(start) }
        };
        let start = lines.iter().rev().try_fold(line.start, reach).unwrap_or_else(|start| start);
        return (start < line.start).then_some(start..line.end);
    }
    let farthest = (line.end + MAX_KEY_BYTES).min(text.len());
    if let Some(end) = search(line.end..farthest).filter(is_end) {
        let inside = text[line.end..end.start].replace("\\n", "");
        let is_only_base64 = inside
            .split_whitespace()
            .all(|word| word.bytes().all(|byte| BASE64.0[usize::from(byte)]));
        let has_body = (is_only_base64 && !inside.trim().is_empty())
            || !body(bytes, line.end..end.start).is_empty();
        return has_body.then_some(line.start..end.end);
    }
    let reach = |end: usize, run: Range<usize>| {
        if follows(end, run.start) { Ok(run.end) } else { Err(end) }
    };
    let end = body(bytes, line.end..farthest)
        .into_iter()
        .try_fold(line.end, reach)
        .unwrap_or_else(|end| end);
    (end > line.end).then_some(line.start..end)
}
