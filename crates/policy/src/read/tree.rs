//! The tree that JSON and YAML are both parsed into, with each value's place in the text.

use std::collections::HashSet;

use toolgate_core::text::printable;

use crate::diagnostic::{Diagnostic, Origin, Position};
use crate::literal::Literal;

pub(super) const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub position: Position,
    pub value: Value,
    pub style: Style,
}

/// How a text was written, which says what its author is likely to have meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// Also anything that is no text.
    Quoted,
    /// YAML with no quotes, on one line.
    Bare,
    /// The same over several lines, which YAML joins with spaces.
    Joined,
    /// After YAML's `|` or `>`.
    Block,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    /// YAML has spellings that JSON lacks; where text is wanted, `007` must stay `007`.
    Number {
        json: String,
        typed: String,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: String,
    pub position: Position,
    pub node: Node,
}

pub(super) fn too_deep(position: Position) -> Diagnostic {
    Diagnostic::syntax(position, format!("values are nested more than {MAX_DEPTH} deep"))
}

pub(super) fn unique_keys(entries: &[Entry]) -> Result<(), Diagnostic> {
    let mut seen = HashSet::new();
    let Some(repeat) = entries.iter().find(|entry| !seen.insert(&entry.key)) else { return Ok(()) };
    let first = entries.iter().find(|entry| entry.key == repeat.key).unwrap_or(repeat);
    let message = format!("the key `{}` is repeated", printable(&repeat.key, 80));
    Err(Diagnostic::syntax(repeat.position, message)
        .fix(format!("merge it with the one on line {}", first.position.line)))
}

impl Node {
    pub fn new(position: Position, value: Value) -> Self {
        Self { position, value, style: Style::Quoted }
    }

    pub fn to_literal(&self) -> Literal {
        match &self.value {
            Value::Null => Literal::Null,
            Value::Bool(value) => Literal::Bool(*value),
            Value::Number { json, .. } => Literal::Number(json.clone()),
            Value::Text(text) => Literal::Text(text.clone()),
            Value::List(items) => Literal::List(items.iter().map(Self::to_literal).collect()),
            Value::Map(entries) => Literal::Map(
                entries.iter().map(|entry| (entry.key.clone(), entry.node.to_literal())).collect(),
            ),
        }
    }
}

/// A node and the way to it.
#[derive(Debug, Clone)]
pub(crate) struct Place<'a> {
    pub node: &'a Node,
    pub origin: Origin,
    /// The key that holds the node, or the nearest one above it.
    pub key: &'a str,
    key_position: Position,
}

impl<'a> Place<'a> {
    pub fn root(node: &'a Node) -> Self {
        let origin = Origin { pointer: String::new(), position: node.position };
        Self { node, origin, key: "", key_position: node.position }
    }

    pub fn member(&self, entry: &'a Entry) -> Self {
        // Capped, since every place below repeats it; no key this long is accepted.
        let step = printable_key(&entry.key).replace('~', "~0").replace('/', "~1");
        let pointer = format!("{}/{step}", self.origin.pointer);
        let origin = Origin { pointer, position: entry.node.position };
        Self { node: &entry.node, origin, key: &entry.key, key_position: entry.position }
    }

    pub fn element(&self, index: usize, node: &'a Node) -> Self {
        let origin =
            Origin { pointer: format!("{}/{index}", self.origin.pointer), position: node.position };
        Self { node, origin, key: self.key, key_position: node.position }
    }

    /// The same pointer, with the position of the key instead of the value.
    pub fn key_origin(&self) -> Origin {
        Origin { pointer: self.origin.pointer.clone(), position: self.key_position }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    /// The value, for a message.
    pub fn shown(&self) -> String {
        match &self.node.value {
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "an object".to_owned(),
            _ => format!("`{}`", printable(&self.node.to_literal().to_string(), 80)),
        }
    }
}

pub(super) const MAX_NAME_BYTES: usize = 512;

fn printable_key(key: &str) -> &str {
    &key[..key.floor_char_boundary(MAX_NAME_BYTES)]
}
