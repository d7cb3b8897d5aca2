//! A JSON value with exact numbers: what a condition compares with, and what `fmt` prints.

use std::fmt::{self, Write};

use toolgate_core::json::quote;

use crate::decimal::Decimal;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    /// In JSON's spelling.
    Number(String),
    Text(String),
    List(Vec<Literal>),
    Map(Vec<(String, Literal)>),
}

const LINE_WIDTH: usize = 120;

impl Literal {
    /// A number, or text that spells one.
    pub fn as_decimal(&self) -> Option<Decimal> {
        match self {
            Self::Number(text) | Self::Text(text) => Decimal::parse(text),
            _ => None,
        }
    }

    /// Indented JSON, with whatever fits on one line kept on one line.
    pub fn pretty(&self) -> String {
        let mut out = String::new();
        self.write_pretty(&mut out, 0, 0);
        out + "\n"
    }

    fn write_pretty(&self, out: &mut String, depth: usize, taken: usize) {
        let flat = self.to_string();
        let fits = depth > 0 && depth * 2 + taken + flat.len() < LINE_WIDTH;
        let (brackets, items): (_, Vec<(String, &Self)>) = match self {
            Self::List(items) if !fits => {
                ("[]", items.iter().map(|v| (String::new(), v)).collect())
            }
            Self::Map(members) if !fits => {
                ("{}", members.iter().map(|(key, v)| (format!("{}: ", quote(key)), v)).collect())
            }
            _ => return out.push_str(&flat),
        };
        out.push_str(&brackets[..1]);
        for (index, (label, item)) in items.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let _ = write!(out, "{comma}\n{}{label}", "  ".repeat(depth + 1));
            item.write_pretty(out, depth + 1, label.len());
        }
        let _ = write!(out, "\n{}{}", "  ".repeat(depth), &brackets[1..]);
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index: usize| if index == 0 { "" } else { ", " };
        match self {
            Self::Null => formatter.write_str("null"),
            Self::Bool(value) => value.fmt(formatter),
            Self::Number(text) => formatter.write_str(text),
            Self::Text(text) => formatter.write_str(&quote(text)),
            Self::List(items) => {
                formatter.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(formatter, "{}{item}", comma(index))?;
                }
                formatter.write_char(']')
            }
            Self::Map(members) => {
                formatter.write_char('{')?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(formatter, "{}{}: {value}", comma(index), quote(key))?;
                }
                formatter.write_char('}')
            }
        }
    }
}
