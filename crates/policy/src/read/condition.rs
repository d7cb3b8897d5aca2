//! Predicates and their conditions.

use std::cmp::Ordering;
use std::sync::Arc;

use toolgate_core::text::byte_size;
use toolgate_inspect::regex::{MAX_PATTERN_BYTES, MAX_UNICODE_CLASSES, Regex, RegexError};

use super::reader::Reader;
use super::tree::{Place, Value};
use crate::condition::files::{FilePatterns, is_anchored};
use crate::condition::places::{Domains, Folders};
use crate::condition::sql::Database;
use crate::condition::{Condition, Op, Test};
use crate::diagnostic::Diagnostic;
use crate::document::Predicate;
use crate::literal::Literal;
use crate::operand::{Fact, Operand};

pub(crate) const CONDITION_KEYS: &[&str] =
    &["path", "op", "value", "not", "optional", "ignore_case"];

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
        let operand =
            self.required(&fields, "path", "\"args.amount\"").and_then(|place| self.operand(place));
        let op = self.required(&fields, "op", "\"eq\"").and_then(|place| self.operator(place));
        let optional = self.flag(&fields, "optional");
        let is_negated = self.flag(&fields, "not");
        let ignore_case = self.flag(&fields, "ignore_case")
            || matches!(operand, Some(Operand::Fact(Fact::Email | Fact::Role | Fact::Weekday)));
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
        match op? {
            _ if operand == Some(Operand::Fact(Fact::Hour)) => {}
            Op::Eq | Op::Neq | Op::In | Op::NotIn | Op::Contains => self.check_zeros(value),
            Op::PathLike => self.check_exceptions(value),
            _ => {}
        }
        if let Some(operand) = &operand {
            self.check_operand(operand, op?, value, &place.origin)?;
        }
        let test =
            self.test(op?, value, ignore_case, operand == Some(Operand::Fact(Fact::Date)))?;
        let value = match test {
            Test::Exists(wanted) => Literal::Bool(wanted),
            _ => value.node.to_literal(),
        };
        Some(Condition {
            origin: place.origin.clone(),
            operand: operand?,
            is_negated,
            op: op?,
            value,
            test,
            optional,
            ignore_case,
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

    fn test(
        &mut self,
        op: Op,
        value: &Place<'_>,
        ignore_case: bool,
        is_date: bool,
    ) -> Option<Test> {
        let mut compare = |accepts: fn(Ordering) -> bool| match is_date {
            true => Some(Test::CompareDate { bound: self.text(value)?, accepts }),
            false => Some(Test::Compare { bound: self.number(value)?, accepts }),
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
            Op::PathLike => {
                let mut patterns = FilePatterns::default();
                let mut add = |reader: &mut Self, place: &Place<'_>| {
                    reader.file_pattern(place, &mut patterns)
                };
                match value.node.value {
                    Value::List(_) => self.non_empty(value, add).map(drop)?,
                    _ => add(self, value)?,
                }
                Some(Test::PathLike(patterns))
            }
            Op::LongerThan => {
                let most = self.text(value)?.trim().parse().ok();
                most.or_else(|| self.mismatch(value, "a whole number")).map(Test::LongerThan)
            }
            Op::SqlReadsOnly => self.word(value, Database::WORDS).map(Test::SqlReadsOnly),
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

    fn file_pattern(&mut self, place: &Place<'_>, patterns: &mut FilePatterns) -> Option<()> {
        let text = self.text(place)?;
        if !patterns.add(&text) {
            return self.mismatch(place, "a pattern as in .gitignore, such as `*.pem`");
        }
        let (sign, pattern) = text.split_at(usize::from(text.starts_with('!')));
        if is_anchored(pattern) && pattern.starts_with(['~', '.']) && !pattern.starts_with("./") {
            let message = format!(
                "with a slash inside, {} matches only at the very start of a path",
                place.shown()
            );
            let fix = format!(
                "to match it in any folder, write `{sign}**/{}`",
                pattern.trim_start_matches("~/")
            );
            self.report(Diagnostic::warning(&place.origin, message).fix(fix));
        }
        Some(())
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

    pub(super) fn regex(&mut self, place: &Place<'_>, ignore_case: bool) -> Option<Arc<Regex>> {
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
