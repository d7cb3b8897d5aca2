//! A policy as canonical JSON: one spelling, with the same meaning and the same counters.

use toolgate_inspect::Finder;

use crate::approval::{Ask, Remember, common_groups};
use crate::condition::Condition;
use crate::decimal::Amount;
use crate::document::{Policy, Predicate, Rule};
use crate::duration;
use crate::limit::{Increment, Limit};
use crate::literal::Literal;
use crate::marks::Marking;
use crate::screening::Inspection;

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

fn words<T: ToString>(items: impl IntoIterator<Item = T>) -> Option<Literal> {
    list(items, |item| Literal::Text(item.to_string()))
}

pub(crate) fn length(seconds: u32) -> Option<Literal> {
    text(match duration::in_whole_units(seconds) {
        (count, "week", _) => format!("{}d", count * 7),
        (count, _, letter) => format!("{count}{letter}"),
    })
}

pub(crate) fn rules<K: ToString>(entries: &[(K, Rule)]) -> Option<Literal> {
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
    pub(crate) fn zone_name(&self) -> Option<&str> {
        self.zone.iana_name().filter(|name| *name != "UTC")
    }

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
            ("timezone", self.zone_name().and_then(text)),
            ("marks_last", self.marks_seconds.and_then(length)),
            ("all_tools", self.all_tools.as_ref().map(|all| rule(&[all]))),
            ("traits", rules(&self.traits)),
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
    let two_person = all().any(|rule| rule.two_person);
    let approvers = all().fold(None, |so_far, rule| common_groups(so_far, rule.approvers.as_ref()));
    // A lone rule keeps what it says, whether or not it ever asks.
    let asking = || all().filter(|rule| rules.len() == 1 || rule.may_ask());
    let asks_caller = !two_person
        && approvers.is_none()
        && asking().map(|rule| rule.ask == Some(Ask::Caller)).min() == Some(true);
    let remembered: Option<Vec<_>> = asking().map(|rule| rule.remember.as_ref()).collect();
    let mut set = Vec::<(String, Literal)>::new();
    for fixed in all().flat_map(|rule| &rule.set) {
        if rules.len() == 1 || set.iter().all(|(name, _)| *name != fixed.name) {
            set.push((fixed.name.clone(), fixed.value.clone()));
        }
    }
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
        ("set", (!set.is_empty()).then_some(Literal::Map(set))),
        ("require", list(all().flat_map(|rule| &rule.require), predicate)),
        ("deny_if", list(all().flat_map(|rule| &rule.deny_if), predicate)),
        ("approve_if", list(all().flat_map(|rule| &rule.approve_if), predicate)),
        (
            "approval_timeout",
            all().filter_map(|rule| rule.approval_timeout_seconds).min().and_then(length),
        ),
        ("two_person", flag(two_person)),
        (
            "approvers",
            approvers.map(|groups| Literal::List(groups.into_iter().map(Literal::Text).collect())),
        ),
        ("ask", text(Ask::Caller).filter(|_| asks_caller)),
        ("remember", remembered.and_then(|all| remember(&all))),
        ("limits", list(all().flat_map(|rule| &rule.limits), limit)),
        ("marks", list(all().flat_map(|rule| &rule.marks), marking)),
        ("inspect", list(all().flat_map(|rule| &rule.inspect), inspection)),
    ])
}

fn remember(all: &[&Remember]) -> Option<Literal> {
    let shortest = all.iter().map(|remember| remember.seconds).min()?;
    let paths = all.iter().flat_map(|remember| &remember.by).map(ToString::to_string);
    let rated = all.iter().any(|remember| remember.by_destinations);
    Some(object([
        ("for", length(shortest)),
        ("by", words(paths.chain(rated.then(|| Remember::DESTINATIONS.to_owned())))),
    ]))
}

fn marking(Marking { name, when }: &Marking) -> Literal {
    match when[..] {
        [] => Literal::Text(name.clone()),
        _ => object([("name", text(name)), ("when", list(when, condition))]),
    }
}

pub(crate) fn inspection(Inspection { side, entry, .. }: &Inspection) -> Literal {
    let of_kind = |is_wanted: fn(&&Finder) -> bool| entry.finders.iter().filter(is_wanted);
    let find = |finder: &Finder| match finder {
        Finder::Regex { name, regex } => {
            object([("name", text(name)), ("regex", text(&regex.pattern))])
        }
        _ => Literal::Text(finder.kind().to_owned()),
    };
    object([
        ("in", text(side)),
        (
            "find",
            list(
                of_kind(|finder| matches!(finder, Finder::Builtin(_) | Finder::Regex { .. })),
                find,
            ),
        ),
        ("fields", words(of_kind(|finder| matches!(finder, Finder::Field(_))).map(Finder::kind))),
        (
            "check",
            of_kind(|finder| matches!(finder, Finder::Check(_)))
                .next()
                .map(Finder::kind)
                .and_then(text),
        ),
        ("action", text(entry.action)),
        ("marks", words(&entry.marks)),
    ])
}

fn predicate(predicate: &Predicate) -> Literal {
    object([
        ("conditions", Some(Literal::List(predicate.conditions.iter().map(condition).collect()))),
        ("on_deny", predicate.on_deny.as_ref().and_then(text)),
    ])
}

pub(crate) fn condition(condition: &Condition) -> Literal {
    object([
        ("path", text(&condition.operand)),
        ("op", text(condition.op)),
        ("value", Some(condition.value.clone())),
        ("not", flag(condition.is_negated)),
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
        ("sliding", flag(limit.window.slides())),
        ("per", limit.per.as_ref().and_then(text)),
        increment,
        ("when", list(&limit.when, condition)),
        ("refund_on_error", flag(limit.refund_on_error)),
        ("on_deny", limit.on_deny.as_ref().and_then(text)),
    ])
}
