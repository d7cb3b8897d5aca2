//! A policy as canonical JSON: one spelling, with the same meaning and the same counters.

use crate::condition::Condition;
use crate::decimal::Amount;
use crate::document::{Policy, Predicate, Rule};
use crate::duration;
use crate::limit::{Increment, Limit};
use crate::literal::Literal;

fn text(value: impl ToString) -> Option<Literal> {
    Some(Literal::Text(value.to_string()))
}

fn number(amount: Amount) -> Option<Literal> {
    Some(Literal::Number(amount.to_string()))
}

fn flag(set: bool) -> Option<Literal> {
    set.then_some(Literal::Bool(true))
}

fn list<T>(items: &[T], write: impl Fn(&T) -> Literal) -> Option<Literal> {
    (!items.is_empty()).then(|| Literal::List(items.iter().map(write).collect()))
}

fn rules<K: ToString>(entries: &[(K, Rule)]) -> Option<Literal> {
    let members = entries.iter().map(|(key, entry)| (key.to_string(), rule(entry)));
    (!entries.is_empty()).then(|| Literal::Map(members.collect()))
}

/// An object of the members that have a value.
fn object<const N: usize>(members: [(&str, Option<Literal>); N]) -> Literal {
    Literal::Map(
        members.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect(),
    )
}

impl Policy {
    pub fn to_canonical_json(&self) -> String {
        let document = object([
            ("$schema", self.schema.as_ref().and_then(text)),
            ("version", text("1")),
            ("description", self.description.as_ref().and_then(text)),
            ("default", text(self.default)),
            ("hide", list(&self.hide, |(name, _)| Literal::Text(name.clone()))),
            ("hide_denied", flag(self.hide_denied)),
            ("resources", self.resources.and_then(text)),
            ("prompts", self.prompts.and_then(text)),
            ("all_tools", self.all_tools.as_ref().map(rule)),
            ("categories", rules(&self.categories)),
            ("tools", rules(&self.tools)),
        ]);
        document.pretty()
    }
}

fn rule(rule: &Rule) -> Literal {
    let names =
        |names: &[String]| Literal::List(names.iter().cloned().map(Literal::Text).collect());
    let timeout = |seconds| match duration::in_whole_units(seconds) {
        (count, "week", _) => format!("{}d", count * 7),
        (count, _, letter) => format!("{count}{letter}"),
    };
    object([
        ("action", rule.action.as_ref().and_then(|(kind, _)| text(kind))),
        ("reason", rule.reason.as_ref().and_then(text)),
        ("only_args", rule.only_args.as_ref().map(|(allowed, _)| names(allowed))),
        ("validate", rule.required_args.as_ref().map(|_| object([("required_args", flag(true))]))),
        ("require", list(&rule.require, predicate)),
        ("deny_if", list(&rule.deny_if, predicate)),
        ("approve_if", list(&rule.approve_if, predicate)),
        ("approval_timeout", rule.approval_timeout_seconds.map(timeout).and_then(text)),
        ("two_person", flag(rule.two_person)),
        ("limits", list(&rule.limits, limit)),
    ])
}

fn predicate(predicate: &Predicate) -> Literal {
    object([
        ("conditions", Some(Literal::List(predicate.conditions.iter().map(condition).collect()))),
        ("on_deny", predicate.on_deny.as_ref().and_then(text)),
    ])
}

fn condition(condition: &Condition) -> Literal {
    object([
        ("path", text(&condition.path)),
        ("op", text(condition.op)),
        ("value", Some(condition.value.clone())),
        ("optional", flag(condition.optional)),
        ("ignore_case", flag(condition.ignore_case)),
    ])
}

fn limit(limit: &Limit) -> Literal {
    let increment = match &limit.increment {
        Increment::Constant(Amount::ONE) => ("increment", None),
        Increment::Constant(amount) => ("increment", number(*amount)),
        Increment::From(path) => ("increment_from", text(path)),
    };
    object([
        ("counter", text(&limit.counter)),
        ("window", text(limit.window)),
        ("max", number(limit.max)),
        ("scope", text(limit.scope)),
        increment,
        ("when", list(&limit.when, condition)),
        ("refund_on_error", flag(limit.refund_on_error)),
        ("on_deny", limit.on_deny.as_ref().and_then(text)),
    ])
}
