//! Predicates and their conditions.

use std::cmp::Ordering;
use std::sync::Arc;

use toolgate_core::text::byte_size;

use super::reader::Reader;
use super::tree::{Place, Value};
use crate::condition::places::{Domains, Folders};
use crate::condition::{Condition, Op, Test};
use crate::diagnostic::Diagnostic;
use crate::document::Predicate;
use crate::literal::Literal;
use crate::path::Path;
use crate::regex::{MAX_PATTERN_BYTES, MAX_UNICODE_CLASSES, Regex, RegexError};

pub(crate) const CONDITION_KEYS: &[&str] = &["path", "op", "value", "optional", "ignore_case"];

const OPERATOR_SPELLINGS: [(&str, Op); 12] = [
    ("==", Op::Eq),
    ("=", Op::Eq),
    ("equals", Op::Eq),
    ("!=", Op::Neq),
    ("ne", Op::Neq),
    ("<", Op::Lt),
    ("<=", Op::Lte),
    ("le", Op::Lte),
    (">", Op::Gt),
    (">=", Op::Gte),
    ("ge", Op::Gte),
    ("matches", Op::Regex),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoConditions {
    AlwaysHolds,
    Refused,
}

impl Reader {
    pub(super) fn predicate(
        &mut self,
        place: &Place<'_>,
        empty: NoConditions,
    ) -> Option<Predicate> {
        let fields = self.fields(place, &["conditions", "on_deny"])?;
        if fields.written("conditions").is_none() {
            self.required(
                &fields,
                "conditions",
                "[{\"path\": \"args.amount\", \"op\": \"gt\", \"value\": 100}]",
            )?;
        }
        let listed = fields.get("conditions");
        let is_empty = listed
            .is_none_or(|list| matches!(&list.node.value, Value::List(items) if items.is_empty()));
        if is_empty && empty == NoConditions::Refused {
            let error = Diagnostic::error(
                &place.origin,
                "a `require` with no conditions always holds, so it protects nothing",
            );
            return self.fail(
                error.fix("add a condition; to refuse every call, use \"action\": \"deny\""),
            );
        }
        let conditions = self.each(listed, Self::condition);
        Some(Predicate {
            origin: place.origin.clone(),
            conditions,
            on_deny: self.optional_text(&fields, "on_deny"),
        })
    }

    pub(super) fn condition(&mut self, place: &Place<'_>) -> Option<Condition> {
        let fields = self.fields(place, CONDITION_KEYS)?;
        let path =
            self.required(&fields, "path", "\"args.amount\"").and_then(|place| self.path(place));
        let op = self.required(&fields, "op", "\"eq\"").and_then(|place| self.operator(place));
        let optional = self.flag(&fields, "optional");
        let ignore_case = self.flag(&fields, "ignore_case");
        if let Some(null) = fields.written("value").filter(|value| value.is_null()) {
            let error = Diagnostic::error(
                &null.origin,
                "`value` can't be null: a null argument counts as absent",
            );
            return self
                .fail(error.fix("to test for that, use \"op\": \"exists\", \"value\": false"));
        }
        let value =
            self.required(&fields, "value", if op == Some(Op::Exists) { "true" } else { "100" })?;
        self.check_value(op?, value);
        let test = self.test(op?, value, ignore_case)?;
        let value = match test {
            Test::Exists(wanted) => Literal::Bool(wanted),
            _ => value.node.to_literal(),
        };
        Some(Condition {
            origin: place.origin.clone(),
            path: path?,
            op: op?,
            value,
            test,
            optional,
            ignore_case,
        })
    }

    pub(super) fn path(&mut self, place: &Place<'_>) -> Option<Path> {
        let text = self.text(place)?;
        Path::parse(&text).map(Some).unwrap_or_else(|problem| {
            let bare = ["arguments.", "params.", "arg.", "$."]
                .iter()
                .find_map(|root| text.strip_prefix(root));
            let repaired = [
                text.replace(".*", "[*]").replace("[]", "[*]"),
                format!("args.{}", bare.unwrap_or(&text)),
            ];
            let fix = repaired
                .iter()
                .take(if text.starts_with("args") { 1 } else { 2 })
                .find_map(|text| Path::parse(text).ok());
            let error = Diagnostic::error(
                &place.origin,
                format!("{} is no path: {problem}", place.shown()),
            );
            self.fail(Diagnostic {
                fix: fix.map(|path| format!("did you mean `{path}`?")),
                ..error
            })
        })
    }

    pub(super) fn operator(&mut self, place: &Place<'_>) -> Option<Op> {
        let spelt = |(spelling, _): &&(&str, Op)| matches!(&place.node.value, Value::Text(text) if text == spelling);
        match OPERATOR_SPELLINGS.iter().find(spelt) {
            Some((spelling, op)) => self.fail(
                Diagnostic::error(&place.origin, format!("unknown op `{spelling}`"))
                    .fix(format!("did you mean `{op}`?")),
            ),
            None => self.word(place, Op::WORDS),
        }
    }

    fn test(&mut self, op: Op, value: &Place<'_>, ignore_case: bool) -> Option<Test> {
        let mut compare = |accepts: fn(Ordering) -> bool| {
            Some(Test::Compare { bound: self.number(value)?, accepts })
        };
        match op {
            Op::Lt => compare(Ordering::is_lt),
            Op::Lte => compare(Ordering::is_le),
            Op::Gt => compare(Ordering::is_gt),
            Op::Gte => compare(Ordering::is_ge),
            Op::Exists => self.boolean(value).map(Test::Exists),
            Op::Eq | Op::Neq => {
                Some(Test::OneOf { members: vec![value.node.to_literal()], negated: op == Op::Neq })
            }
            Op::In | Op::NotIn => {
                let members = self.non_empty(value, |reader, member| match member.is_null() {
                    true => reader.mismatch(member, "a list of values"),
                    false => Some(member.node.to_literal()),
                })?;
                Some(Test::OneOf { members, negated: op == Op::NotIn })
            }
            Op::Regex | Op::NotRegex => Some(Test::Regex {
                regex: self.regex(value, ignore_case)?,
                negated: op == Op::NotRegex,
            }),
            Op::Contains => Some(Test::Contains),
            Op::Under => {
                let mut folders = Folders::new(ignore_case);
                let mut add = |reader: &mut Self, folder: &Place<'_>| match folders
                    .add(&reader.text(folder)?)
                {
                    true => Some(()),
                    false => reader
                        .mismatch(folder, "an absolute path with no backslash, such as `/srv/app`"),
                };
                match value.node.value {
                    Value::List(_) => self.non_empty(value, add).map(drop)?,
                    _ => add(self, value)?,
                }
                Some(Test::Under(folders))
            }
            Op::HostIn | Op::EmailIn => {
                let mut domains = Domains::default();
                self.non_empty(value, |reader, host| match domains.add(&reader.text(host)?) {
                    true => Some(()),
                    false => reader
                        .mismatch(host, "bare domains such as `example.com` or `*.example.com`"),
                })?;
                Some(if op == Op::HostIn { Test::HostIn(domains) } else { Test::EmailIn(domains) })
            }
        }
    }

    fn non_empty<'a, T>(
        &mut self,
        list: &Place<'a>,
        read: impl FnMut(&mut Self, &Place<'a>) -> Option<T>,
    ) -> Option<Vec<T>> {
        if matches!(&list.node.value, Value::List(items) if items.is_empty()) {
            return self.fail(
                Diagnostic::error(&list.origin, "this list is empty")
                    .fix("add at least one member"),
            );
        }
        Some(self.each(Some(list), read))
    }

    fn regex(&mut self, place: &Place<'_>, ignore_case: bool) -> Option<Arc<Regex>> {
        let Value::Text(pattern) = &place.node.value else {
            return self.mismatch(place, "a regex in quotes");
        };
        let key = (pattern.clone(), ignore_case);
        if let Some(compiled) = self.regexes.get(&key) {
            return Some(compiled.clone());
        }
        let error = |message: String| Diagnostic::error(&place.origin, message);
        if pattern.contains('\u{8}') {
            return self.fail(
                error(
                    "the regex holds a backspace, which is what `\\b` means in double quotes"
                        .into(),
                )
                .fix("write `\\\\b`"),
            );
        }
        const SMALLER: &str = "shorten counted repeats, or use `[a-z0-9_]` in place of `\\w`, which covers all of Unicode";
        let (message, fix) = match self.regex_compiler.compile(pattern, ignore_case, self.is_stored)
        {
            Ok(regex) => return Some(self.regexes.entry(key).or_insert(Arc::new(regex)).clone()),
            Err(RegexError::Syntax(cause)) => (
                format!("invalid regex: {cause}"),
                "the syntax is that of Rust's regex crate, which has no look-around or back-references",
            ),
            Err(RegexError::TooLong) => (
                format!(
                    "the regex is too large: it is over the limit of {}",
                    byte_size(MAX_PATTERN_BYTES)
                ),
                "split it into several conditions, or use `in` for a list of values",
            ),
            Err(RegexError::TooManyClasses) => (
                format!(
                    "the regex is too large: it is over the limit of {MAX_UNICODE_CLASSES} Unicode classes"
                ),
                SMALLER,
            ),
            Err(RegexError::TooLarge) => {
                ("the policy's regexes are too large once compiled".to_owned(), SMALLER)
            }
        };
        self.fail(error(message).fix(fix))
    }
}
