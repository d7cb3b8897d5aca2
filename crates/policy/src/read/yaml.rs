//! YAML 1.2 under its core schema, with aliases and merge keys.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, StrInput, Tag};

use super::source::typographic_fix;
use super::tree::{Entry, MAX_DEPTH, Node, Style, Value, too_deep, unique_keys};
use crate::diagnostic::{Diagnostic, Position};

/// Roughly how many bytes anchors and aliases may copy, so that a small file can't become a huge tree.
const COPY_BUDGET: usize = 32 << 20;

pub(super) fn parse(text: &str) -> Result<Node, Diagnostic> {
    let mut builder = Builder {
        text,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        copied: 0,
        spans_lines: false,
    };
    let mut root = Node::new(Position::START, Value::Null);
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => return Ok(root),
            (
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing,
                _,
            ) => {}
            (event, position) => match (builder.node(event, position, 0)?, &root.value) {
                (Node { value: Value::Null, .. }, _) => {}
                (node, Value::Null) => root = node,
                _ => {
                    return Err(Diagnostic::syntax(position, "a second YAML document starts here")
                        .fix("keep one document in a file"));
                }
            },
        }
    }
}

struct Builder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    /// Of the last event.
    spans_lines: bool,
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line().max(1) as u32, column: marker.col() as u32 + 1 }
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Position), Diagnostic> {
        match self.parser.next_event() {
            None => Ok((Event::StreamEnd, Position::START)),
            Some(Ok((event, span))) => {
                self.spans_lines = span.end.line() > span.start.line();
                Ok((event, position(&span.start)))
            }
            Some(Err(error)) => {
                let position = position(error.marker());
                let line = self.text.lines().nth(position.line as usize - 1).unwrap_or_default();
                let fix = if line.trim_start_matches(' ').starts_with('\t') {
                    Some("indent with spaces, not tabs".to_owned())
                } else if line.contains(" *") || line.contains("[*") {
                    Some("put quotes around text that starts with `*` or holds `[*]`".to_owned())
                } else {
                    line.chars().find_map(typographic_fix)
                };
                Err(Diagnostic {
                    fix,
                    ..Diagnostic::syntax(position, format!("invalid YAML: {}", error.info()))
                })
            }
        }
    }

    fn node(
        &mut self,
        event: Event<'a>,
        position: Position,
        depth: usize,
    ) -> Result<Node, Diagnostic> {
        if depth > MAX_DEPTH {
            return Err(too_deep(position));
        }
        let style = match event {
            Event::Scalar(_, ScalarStyle::Plain, ..) if self.spans_lines => Style::Joined,
            Event::Scalar(_, ScalarStyle::Plain, ..) => Style::Bare,
            Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..) => Style::Block,
            _ => Style::Quoted,
        };
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                check_tag(tag.as_deref(), position)?;
                let is_text =
                    style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                (
                    if is_text {
                        Value::Text(text.into_owned())
                    } else {
                        plain_scalar(&text, position)?
                    },
                    anchor,
                )
            }
            Event::SequenceStart(anchor, tag) => {
                check_tag(tag.as_deref(), position)?;
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        (Event::SequenceEnd, _) => break (Value::List(items), anchor),
                        (event, position) => items.push(self.node(event, position, depth + 1)?),
                    }
                }
            }
            Event::MappingStart(anchor, tag) => {
                check_tag(tag.as_deref(), position)?;
                (Value::Map(self.mapping(depth)?), anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor);
                let node = node.ok_or_else(|| {
                    Diagnostic::syntax(position, "this alias is inside its own anchor")
                })?;
                return copy(node, position, depth, &mut self.copied);
            }
            _ => return Err(Diagnostic::syntax(position, "invalid YAML: a value is missing")),
        };
        let node = Node { position, value, style };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&node, position, depth, &mut self.copied)?);
        }
        Ok(node)
    }

    fn mapping(&mut self, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        loop {
            let (key, is_plain, position) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, ..), position) => {
                    (key, style == ScalarStyle::Plain, position)
                }
                (_, position) => {
                    return Err(Diagnostic::syntax(position, "a key must be plain text"));
                }
            };
            if is_plain {
                plain_scalar(&key, position)?;
            }
            let (event, value_position) = self.next()?;
            let node = self.node(event, value_position, depth + 1)?;
            if is_plain && key == "<<" {
                merge(node, &mut merged)?;
            } else {
                entries.push(Entry { key: key.into_owned(), position, node });
            }
        }
        unique_keys(&entries)?;
        let mut taken: HashSet<String> =
            merged.first().iter().flat_map(|_| &entries).map(|e| e.key.clone()).collect();
        entries.extend(merged.into_iter().filter(|entry| taken.insert(entry.key.clone())));
        Ok(entries)
    }
}

fn merge(node: Node, into: &mut Vec<Entry>) -> Result<(), Diagnostic> {
    match node.value {
        Value::Map(entries) => into.extend(entries),
        Value::List(items) => return items.into_iter().try_for_each(|item| merge(item, into)),
        _ => return Err(Diagnostic::syntax(node.position, "`<<` merges only mappings")),
    }
    Ok(())
}

fn copy(
    node: &Node,
    position: Position,
    depth: usize,
    copied: &mut usize,
) -> Result<Node, Diagnostic> {
    let mut pending = vec![(node, depth)];
    while let Some((node, depth)) = pending.pop() {
        *copied += size_of::<Entry>();
        match &node.value {
            Value::Text(text) | Value::Number { typed: text, .. } => *copied += text.len(),
            Value::List(items) => pending.extend(items.iter().map(|item| (item, depth + 1))),
            Value::Map(entries) => {
                *copied += entries.iter().map(|entry| entry.key.len()).sum::<usize>();
                pending.extend(entries.iter().map(|entry| (&entry.node, depth + 1)));
            }
            Value::Null | Value::Bool(_) => {}
        }
        if depth > MAX_DEPTH {
            return Err(too_deep(position));
        }
        if *copied > COPY_BUDGET {
            return Err(Diagnostic::syntax(
                position,
                "aliases expand to far more than a policy may hold",
            ));
        }
    }
    Ok(node.clone())
}

fn check_tag(tag: Option<&Tag>, position: Position) -> Result<(), Diagnostic> {
    const KNOWN: [&str; 7] = ["str", "int", "float", "bool", "null", "map", "seq"];
    match tag.filter(|tag| !(tag.is_yaml_core_schema() && KNOWN.contains(&tag.suffix.as_str()))) {
        Some(tag) => {
            Err(Diagnostic::syntax(position, format!("the YAML tag `{tag}` has no meaning here"))
                .fix("put quotes around text that starts with `!`"))
        }
        None => Ok(()),
    }
}

fn plain_scalar(text: &str, position: Position) -> Result<Value, Diagnostic> {
    // To YAML these are part of the text, so a pasted name would silently match no tool.
    let edges = text
        .chars()
        .next()
        .into_iter()
        .chain(text.chars().next_back().filter(|c| c.is_whitespace()));
    if let Some(fix) = edges.into_iter().find_map(typographic_fix) {
        return Err(Diagnostic::syntax(
            position,
            "this looks like a quote or a space, but YAML reads it as text",
        )
        .fix(fix));
    }
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => match number_as_json(text) {
            Some(json) => Value::Number { json, typed: text.to_owned() },
            None => Value::Text(text.to_owned()),
        },
    })
}

fn number_as_json(text: &str) -> Option<String> {
    for (prefix, radix) in [("0x", 16), ("0o", 8)] {
        if let Some(digits) = text.strip_prefix(prefix).filter(|digits| !digits.starts_with('+')) {
            return u128::from_str_radix(digits, radix).ok().map(|number| number.to_string());
        }
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if (whole.is_empty() && fraction.is_empty()) || !whole.bytes().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    let whole =
        Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let point = if fraction.is_empty() { "" } else { "." };
    let json = format!("{sign}{whole}{point}{fraction}{exponent}");
    crate::decimal::Decimal::parse(&json).map(|_| json)
}
