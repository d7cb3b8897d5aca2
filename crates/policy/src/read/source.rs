//! Encodings, line endings and code fences, and telling JSON from YAML.

use toolgate_core::text::{byte_size, decode_unicode, is_invisible};

use super::tree::Node;
use super::{json, yaml};
use crate::diagnostic::{Diagnostic, Position};

const BYTES_A_VALUE: usize = 8;

/// The text without a byte-order mark, with every line ending in LF.
pub(super) fn decode(bytes: &[u8], max_bytes: usize) -> Result<String, Diagnostic> {
    if bytes.len() > max_bytes {
        let message = format!("the document is larger than the limit of {}", byte_size(max_bytes));
        return Err(Diagnostic::syntax(Position::START, message));
    }
    // A value takes hundreds of bytes while it is read, however short it is.
    let most = max_bytes.max(super::DEFAULT_MAX_BYTES) / BYTES_A_VALUE;
    if bytes.iter().filter(|byte| matches!(byte, b',' | b'\n')).count() > most {
        let message = format!("the document has more than the limit of {most} lines and commas");
        return Err(Diagnostic::syntax(Position::START, message));
    }
    decode_unicode(bytes).map_err(|readable| {
        Diagnostic::syntax(
            Position::START.after(&readable),
            "the text here is neither UTF-8 nor UTF-16 with a byte-order mark",
        )
        .fix("save the file as UTF-8")
    })
}

const PUNCTUATION_FIX: &str =
    "check the brackets, quotes, commas and indentation here and just before";

pub(super) fn parse(text: &str) -> Result<Node, Diagnostic> {
    parse_either(text).map_err(|error| {
        // A parser often stumbles a line after a character that only looks like punctuation.
        let mut near = text
            .lines()
            .zip(1..)
            .filter(|(_, line)| (error.line.saturating_sub(1)..=error.line + 1).contains(line));
        let is_odd = |c: &char| {
            !c.is_ascii() && (c.is_whitespace() || is_invisible(*c) || "“”‘’：，".contains(*c))
        };
        match near.find_map(|(text, line)| Some((text.chars().find(is_odd)?, line))) {
            Some((c, line)) if error.fix.is_none() => error.fix(retype(c, line)),
            _ if error.fix.is_none() => error.fix(PUNCTUATION_FIX),
            _ => error,
        }
    })
}

fn retype(odd: char, line: impl std::fmt::Display) -> String {
    format!(
        "line {line} has U+{:04X}, which only looks like a plain space or punctuation; type it again",
        u32::from(odd)
    )
}

fn parse_either(text: &str) -> Result<Node, Diagnostic> {
    let unfenced = unfence(text)?;
    let text = unfenced.as_deref().unwrap_or(text);
    let start = text.trim_start();
    if !start.starts_with(['{', '/']) {
        return yaml::parse(text);
    }
    json::parse(text).or_else(|error| {
        // YAML reads most broken JSON as something, so it is tried only on what looks like YAML.
        let unquoted_key = start
            .strip_prefix('{')
            .is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic));
        let has_comment =
            text.split_whitespace().any(|word| word.starts_with("//") || word.starts_with("/*"));
        if unquoted_key && !has_comment { yaml::parse(text) } else { Err(error) }
    })
}

/// Blanks a Markdown fence around the whole text, keeping the line numbers.
fn unfence(text: &str) -> Result<Option<String>, Diagnostic> {
    let is_fence = |line: &str| line.starts_with("```") || line.starts_with("~~~");
    let mut lines: Vec<&str> = text.split('\n').collect();
    let has_text = |line: &&str| !line.trim().is_empty();
    let (Some(first), Some(last)) =
        (lines.iter().position(has_text), lines.iter().rposition(has_text))
    else {
        return Ok(None);
    };
    if first < last && is_fence(lines[first].trim_start()) && is_fence(lines[last].trim_start()) {
        (lines[first], lines[last]) = ("", "");
        return Ok(Some(lines.join("\n")));
    }
    match lines.iter().position(|line| is_fence(line)) {
        Some(index) => {
            let position = Position { line: index as u32 + 1, column: 1 };
            Err(Diagnostic::syntax(position, "this code fence doesn't enclose the whole text")
                .fix("keep only what is between the fences"))
        }
        None => Ok(None),
    }
}

/// What word processors and web pages put in place of plain quotes and spaces.
pub(super) fn typographic_fix(c: char) -> Option<String> {
    match c {
        '“' | '”' | '‘' | '’' | '„' | '«' | '»' => {
            Some(format!("replace the curly quote {c} with a straight one"))
        }
        _ if !c.is_ascii() && (c.is_whitespace() || toolgate_core::text::is_invisible(c)) => {
            Some(format!(
                "replace the invisible character U+{:04X} with a plain space, or delete it",
                c as u32
            ))
        }
        _ => None,
    }
}
