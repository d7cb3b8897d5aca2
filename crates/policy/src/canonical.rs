//! A policy as canonical JSON: one spelling, with the same meaning and the same counters.

use crate::condition::Condition;
use crate::decimal::Amount;
use crate::document::{Policy, Predicate, Rule};
use crate::duration;
use crate::limit::{Increment, Limit};
use crate::literal::Literal;

pub(crate) fn text(value: impl ToString) -> Option<Literal> {
    Some(Literal::Text(value.to_string()))
}

fn number(amount: Amount) -> Option<Literal> {
    Some(Literal::Number(amount.to_string()))
}

pub(crate) fn flag(set: bool) -> Option<Literal> {
    set.then_some(Literal::Bool(true))
}

pub(crate) fn list<T>(
    items: impl IntoIterator<Item = T>,
    write: impl Fn(T) -> Literal,
) -> Option<Literal> {
    let items = Vec::from_iter(items.into_iter().map(write));
    (!items.is_empty()).then_some(Literal::List(items))
}

fn rules<K: ToString>(entries: &[(K, Rule)]) -> Option<Literal> {
    let members = entries.iter().map(|(key, entry)| (key.to_string(), rule(&[entry])));
    (!entries.is_empty()).then(|| Literal::Map(members.collect()))
}

/// An object of the members that have a value.
pub(crate) fn object<const N: usize>(members: [(&str, Option<Literal>); N]) -> Literal {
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
            ("all_tools", self.all_tools.as_ref().map(|all| rule(&[all]))),
            ("categories", rules(&self.categories)),
            ("tools", rules(&self.tools)),
        ]);
        document.pretty()
    }
}

/// One rule that asks all that these do.
pub(crate) fn rule(rules: &[&Rule]) -> Literal {
    let all = || rules.iter().copied();
    let strongest = all()
        .filter_map(|rule| Some((rule.action.as_ref()?.0, rule)))
        .max_by_key(|(kind, _)| *kind);
    let reason = strongest
        .into_iter()
        .map(|(_, rule)| rule)
        .chain(all())
        .find_map(|rule| rule.reason.as_ref());
    let allow_lists = || all().filter_map(|rule| rule.only_args.as_ref().map(|(names, _)| names));
    let only_args = allow_lists().next().map(|names| {
        let shared =
            names.iter().filter(|name| allow_lists().skip(1).all(|names| names.contains(name)));
        Literal::List(shared.cloned().map(Literal::Text).collect())
    });
    let timeout = |seconds| match duration::in_whole_units(seconds) {
        (count, "week", _) => format!("{}d", count * 7),
        (count, _, letter) => format!("{count}{letter}"),
    };
    object([
        ("action", strongest.and_then(|(kind, _)| text(kind))),
        ("reason", reason.and_then(text)),
        ("only_args", only_args),
        (
            "validate",
            all()
                .any(|rule| rule.required_args.is_some())
                .then(|| object([("required_args", flag(true))])),
        ),
        ("require", list(all().flat_map(|rule| &rule.require), predicate)),
        ("deny_if", list(all().flat_map(|rule| &rule.deny_if), predicate)),
        ("approve_if", list(all().flat_map(|rule| &rule.approve_if), predicate)),
        (
            "approval_timeout",
            all()
                .filter_map(|rule| rule.approval_timeout_seconds)
                .min()
                .map(timeout)
                .and_then(text),
        ),
        ("two_person", flag(all().any(|rule| rule.two_person))),
        ("limits", list(all().flat_map(|rule| &rule.limits), limit)),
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
