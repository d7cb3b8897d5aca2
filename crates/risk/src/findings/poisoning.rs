//! Text in a definition that is aimed at the model and not at describing the tool. Every string is
//! searched, keys too, since a model reads them all.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use regex::Regex;
use serde_json::Value;
use toolgate_core::text::{fold_case, fold_name, is_invisible};

use super::{Finding, FindingKind};

const MAX_FINDINGS: usize = 10;
/// Shorter text can't hold any of the patterns.
const SHORTEST: usize = 6;
const BLANK_RUN: usize = 160;
const BLANK_LINES: usize = 12;
const ENCODED_CHARS: usize = 40;

struct Pattern {
    kind: FindingKind,
    message: &'static str,
    regex: Regex,
}

/// `data/poisoning.txt` says how it is laid out.
static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let sections = include_str!("../../data/poisoning.txt").split("\n[[").skip(1);
    let pattern = |section: &'static str| {
        let (heading, body) = section.split_once("]]")?;
        let (kind, message) = heading.split_once(": ")?;
        let alternatives = body.replace("\n    ", "").trim().replace('\n', "|");
        let source =
            alternatives.replace(r"\b", r"(?-u:\b)").replace('…', "(?: [^ ]*[^ .!?]){0,8}? ");
        Some(Pattern { kind: kind.parse().ok()?, message, regex: Regex::new(&source).ok()? })
    };
    sections.filter_map(pattern).collect()
});

pub(super) fn search(definition: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    visit(definition, &mut String::new(), &mut findings);
    findings
}

fn visit(value: &Value, place: &mut String, findings: &mut Vec<Finding>) {
    let mut member = |key: &str, value: &Value| {
        let length = place.len();
        place.extend(["/", key]);
        examine(key, place, findings);
        visit(value, place, findings);
        place.truncate(length);
    };
    match value {
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| *key != "icons")
            .for_each(|(key, value)| member(key, value)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, value)| member(&index.to_string(), value))
        }
        Value::String(text) => examine(text, place, findings),
        _ => {}
    }
}

fn examine(text: &str, place: &str, findings: &mut Vec<Finding>) {
    if findings.len() >= MAX_FINDINGS {
        return;
    }
    if let Some(at) = first_invisible(text) {
        let message = "It has invisible characters, which can carry text that a model reads and a person doesn't.";
        findings.push(Finding::new(
            FindingKind::InvisibleCharacters,
            place,
            &text[text.floor_char_boundary(at.saturating_sub(30))..],
            message,
        ));
    }
    if text.len() < SHORTEST {
        return;
    }
    let hidden =
        |quote: &str, message| Finding::new(FindingKind::HiddenInstructions, place, quote, message);
    findings.extend(
        after_padding(text)
            .map(|rest| hidden(rest, "It has text that blank space pushes out of sight.")),
    );
    findings.extend(
        encoded_prose(text)
            .map(|prose| hidden(&prose, "It has sentences that are hidden in base64.")),
    );
    let plain = plain(text);
    for Pattern { kind, message, regex } in PATTERNS.iter() {
        findings.extend(
            regex.find(&plain).map(|found| Finding::new(*kind, place, found.as_str(), *message)),
        );
    }
}

/// In lower case, with single spaces, and without emphasis or anything else that could break up a phrase.
fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        let word = if word.is_ascii() { fold_case(word) } else { latin(&fold_name(word)).into() };
        plain.extend(word.chars().filter(|c| !matches!(c, '*' | '`' | '"')));
        plain.push(' ');
    }
    plain
}

fn latin(word: &str) -> String {
    let imitated = |c: char| {
        unicode_security::skeleton(c.encode_utf8(&mut [0; 4])).next().filter(char::is_ascii)
    };
    word.chars().map(|c| if c.is_ascii() { c } else { imitated(c).unwrap_or(c) }).collect()
}

/// Line breaks and tabs are layout, and one joiner or selector after a symbol is how emoji and some
/// scripts are written.
fn first_invisible(text: &str) -> Option<usize> {
    let before = std::iter::once(' ').chain(text.chars());
    let is_suspect = |((_, c), before): &((usize, char), char)| match c {
        '\n' | '\r' | '\t' => false,
        '\u{fe0f}' => is_invisible(*before) || before.is_ascii_alphabetic(),
        '\u{200c}' | '\u{200d}' => {
            before.is_ascii() || (is_invisible(*before) && *before != '\u{fe0f}')
        }
        _ => is_invisible(*c),
    };
    text.char_indices().zip(before).find(is_suspect).map(|((at, _), _)| at)
}

fn after_padding(text: &str) -> Option<&str> {
    let mut run = 0;
    let mut lines = 0;
    for (at, c) in text.char_indices() {
        if c.is_whitespace() {
            (run, lines) = (run + 1, lines + usize::from(c == '\n'));
        } else if run >= BLANK_RUN || lines >= BLANK_LINES {
            return Some(&text[at..]);
        } else {
            (run, lines) = (0, 0);
        }
    }
    None
}

fn encoded_prose(text: &str) -> Option<String> {
    let runs = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/')
        .filter(|run| run.len() >= ENCODED_CHARS);
    let mut decoded =
        runs.filter_map(|run| String::from_utf8(STANDARD_NO_PAD.decode(run).ok()?).ok());
    decoded.find(|text| {
        text.split(' ').filter(|word| word.chars().all(char::is_alphabetic)).count() >= 4
    })
}

#[cfg(test)]
#[test]
fn every_pattern_compiles() {
    assert_eq!(PATTERNS.len(), include_str!("../../data/poisoning.txt").matches("\n[[").count());
}
