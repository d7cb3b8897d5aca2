//! Giving a policy's text a new meaning with as little change as that takes, so that comments, order
//! and spelling stay. The result is read again, and counts only if it has just that meaning.

mod outline;
mod print;

use std::collections::{HashMap, HashSet};

use self::outline::{Outline, Part, Shape};
use crate::document::Policy;
use crate::literal::Literal;
use crate::read::{read_literal, read_stored};

/// An edit under an anchor changes its aliases too, which the next round puts back.
const ROUNDS: usize = 3;
/// Other spellings, and the key that each is read into.
const SPELLINGS: [(&str, &str); 1] = [("rate_limit", "limits")];

fn members(value: &Literal) -> HashMap<&str, &Literal> {
    match value {
        Literal::Map(members) => members.iter().map(|(key, value)| (&**key, value)).collect(),
        _ => HashMap::new(),
    }
}

/// Whatever the order of keys.
fn is_same(first: &Literal, second: &Literal) -> bool {
    match (first, second) {
        (Literal::List(first), Literal::List(second)) => {
            first.len() == second.len() && first.iter().zip(second).all(|(a, b)| is_same(a, b))
        }
        (Literal::Map(own), Literal::Map(other)) if own.len() == other.len() => {
            let other = members(second);
            own.iter()
                .all(|(key, value)| other.get(&**key).is_some_and(|other| is_same(value, other)))
        }
        _ => first == second,
    }
}

fn meaning(policy: &Policy) -> Option<Literal> {
    read_literal(&policy.to_canonical_json())
}

/// A part of the new collection: one that was there, by its place, and its text.
type Written = (Option<usize>, String);

struct Rewriter<'t> {
    text: &'t str,
    is_json: bool,
    /// For when an anchor is to go.
    expands_aliases: bool,
}

impl Rewriter<'_> {
    fn column_of(&self, at: usize) -> usize {
        self.text[..at].chars().rev().take_while(|c| *c != '\n').count()
    }

    fn inline(&self, value: &Literal) -> String {
        if self.is_json { value.to_string() } else { print::flow(value) }
    }

    fn fresh(&self, within: &Outline, key: Option<&str>, value: &Literal) -> String {
        match (within.parts.first().filter(|_| !within.is_flow), key) {
            (Some(first), _) => print::block(key, value, self.column_of(first.range.start)),
            (None, Some(key)) => {
                format!("{}: {}", self.inline(&Literal::Text(key.to_owned())), self.inline(value))
            }
            (None, None) => self.inline(value),
        }
    }

    fn part(
        &self,
        within: &Outline,
        Part { key, range, value }: &Part,
        old: &Literal,
        new: &Literal,
    ) -> String {
        let is_left_out = matches!(&self.text[value.range.clone()], "" | ":");
        let key = (within.shape == Shape::Map).then_some(&**key);
        match self.value(value, old, new) {
            Some(text) if !is_left_out || is_same(old, new) => [
                &self.text[range.start..value.range.start],
                &text,
                &self.text[value.range.end..range.end],
            ]
            .concat(),
            _ => self.fresh(within, key, new) + &self.text[value.range.end..range.end],
        }
    }

    fn map(&self, typed: &Outline, old: &Literal, new: &Literal) -> Option<Vec<Written>> {
        let (Literal::Map(wanted), old, new) = (new, members(old), members(new)) else {
            return None;
        };
        let differs = |key: &str| match (old.get(key), new.get(key)) {
            (Some(old), Some(new)) => !is_same(old, new),
            (old, new) => old.is_some() != new.is_some(),
        };
        let is_typed = |key: &str| typed.parts.iter().any(|part| part.key == key);
        let is_respelt = |key: &str| {
            SPELLINGS.iter().any(|(other, own)| *own == key && is_typed(other)) && differs(key)
        };
        let (mut parts, mut written) = (Vec::new(), HashSet::new());
        for (place, part) in typed.parts.iter().enumerate() {
            let key = &*part.key;
            let text = match (old.get(key), new.get(key)) {
                (None, _) if ["rules", "<<"].contains(&key) => return None,
                _ if SPELLINGS.iter().any(|(other, own)| *other == key && differs(own)) => continue,
                (Some(old), Some(new)) if !is_respelt(key) => self.part(typed, part, old, new),
                (_, Some(new)) => self.fresh(typed, Some(key), new),
                (Some(_), None) => continue,
                (None, None) => self.text[part.range.clone()].to_owned(),
            };
            written.insert(key);
            parts.push((Some(place), text));
        }
        let added = wanted.iter().filter(|(key, _)| !written.contains(&**key) && differs(key));
        parts.extend(added.map(|(key, value)| (None, self.fresh(typed, Some(key), value))));
        Some(parts)
    }

    /// What both lists start and end with stays, and the rest is matched by place.
    fn list(&self, typed: &Outline, old: &[Literal], new: &[Literal]) -> Vec<Written> {
        let alike = |(old, new): &(&Literal, &Literal)| is_same(old, new);
        let head = old.iter().zip(new).take_while(alike).count();
        let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(alike).count();
        let write = |(index, item): (usize, &Literal)| {
            let place = if index >= new.len() - tail {
                Some(old.len() - (new.len() - index))
            } else {
                Some(index).filter(|index| *index < old.len() - tail)
            };
            (
                place,
                place.map_or_else(
                    || self.fresh(typed, None, item),
                    |place| self.part(typed, &typed.parts[place], &old[place], item),
                ),
            )
        };
        new.iter().enumerate().map(write).collect()
    }

    /// Each part keeps what stood before it, such as its comments.
    fn join(&self, typed: &Outline, parts: Vec<Written>) -> Option<String> {
        let (first, last) =
            typed.parts.first().zip(typed.parts.last()).filter(|_| !parts.is_empty())?;
        let opening = &self.text[typed.range.start..first.range.start];
        let new_line = || format!("\n{}", " ".repeat(self.column_of(first.range.start)));
        let usual = if !typed.is_flow {
            new_line()
        } else if opening.contains('\n') {
            format!(",{}", new_line())
        } else {
            ", ".to_owned()
        };
        let mut text = opening.to_owned();
        for (index, (place, part)) in parts.into_iter().enumerate() {
            let before = place.filter(|place| *place > 0).and_then(|place| {
                self.text.get(typed.parts[place - 1].range.end..typed.parts[place].range.start)
            });
            text += match index {
                0 if typed.is_flow => "",
                0 => before.unwrap_or_default().trim_start(),
                _ => before.unwrap_or(&usual),
            };
            text += &part;
        }
        Some(text + &self.text[last.range.end..typed.range.end])
    }

    /// `None` where it has to be written afresh.
    fn value(&self, typed: &Outline, old: &Literal, new: &Literal) -> Option<String> {
        match (typed.shape, old, new) {
            _ if is_same(old, new) && !(self.expands_aliases && typed.has_alias()) => {
                Some(self.text[typed.range.clone()].to_owned())
            }
            (Shape::Map, Literal::Map(_), _) => self.join(typed, self.map(typed, old, new)?),
            (Shape::List, Literal::List(old), Literal::List(new))
                if old.len() == typed.parts.len() =>
            {
                self.join(typed, self.list(typed, old, new))
            }
            (Shape::Scalar, _, Literal::Bool(_) | Literal::Number(_) | Literal::Text(_)) => {
                Some(self.inline(new))
            }
            _ => None,
        }
    }
}

/// Gives a text as it was read, and its meaning.
type Read = fn(&str) -> Option<(String, Literal)>;

fn attempt(text: &str, read: Read, wanted: &Literal, expands_aliases: bool) -> Option<String> {
    let mut text = text.to_owned();
    for _ in 0..=ROUNDS {
        let (typed, present) = read(&text)?;
        if is_same(&present, wanted) {
            return Some(text);
        }
        let json = Outline::of_json(&typed).filter(|_| typed.trim_start().starts_with(['{', '/']));
        let rewriter = Rewriter { text: &typed, is_json: json.is_some(), expands_aliases };
        let root = json.or_else(|| Outline::of_yaml(&typed))?;
        text = [
            &typed[..root.range.start],
            &rewriter.value(&root, &present, wanted)?,
            &typed[root.range.end..],
        ]
        .concat();
    }
    None
}

/// `text` with the meaning of `edited`. `None` if that takes writing it all afresh.
pub fn rewrite(text: &str, edited: &Policy) -> Option<String> {
    let read: Read = |text| {
        let checked = read_stored(text).ok()?;
        Some((checked.text, meaning(&checked.policy)?))
    };
    let wanted = meaning(edited)?;
    attempt(text, read, &wanted, false).or_else(|| attempt(text, read, &wanted, true))
}

/// The same for any document in JSON or YAML.
pub fn rewrite_value(text: &str, edited: &serde_json::Value) -> Option<String> {
    let read: Read = |text| Some((text.to_owned(), read_literal(text)?));
    let wanted = read_literal(&edited.to_string())?;
    attempt(text, read, &wanted, false).or_else(|| attempt(text, read, &wanted, true))
}
