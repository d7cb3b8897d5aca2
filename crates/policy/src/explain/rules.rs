//! One rule in words.

use std::collections::HashMap;

use toolgate_inspect::{Action, Builtin, Entry, Finder};

use super::conditions::{argument, matched, required, unmet, value};
use super::{code, length, listed};
use crate::approval::{Ask, Remember};
use crate::condition::Condition;
use crate::decimal::Amount;
use crate::document::{ActionKind, Rule};
use crate::limit::{Increment, Limit, Scope};
use crate::screening::Inspection;

pub(super) struct Statement<'p> {
    /// The pointer that a decision by it has; empty where it decides nothing.
    pub rule: &'p str,
    pub sentence: String,
    /// A clause for a call that it has stopped.
    pub cause: String,
}

fn names<'a>(all: impl IntoIterator<Item = &'a String>, last_word: &str) -> String {
    listed(all.into_iter().map(|name| code(name)), last_word)
}

fn allowance(limit: &Limit) -> String {
    let (max, window) = (limit.max, limit.window.in_words());
    match &limit.increment {
        Increment::Constant(Amount::ONE) => {
            format!("{max} call{} {window}", if max == Amount::ONE { "" } else { "s" })
        }
        Increment::Constant(cost) => format!("{max} {window}, at {cost} a call"),
        Increment::From(path) => format!("{max} in {} {window}", argument(path)),
    }
}

fn limit_sentence(limit: &Limit, is_shared: bool) -> String {
    let whom = match limit.scope {
        Scope::Grant => "each grant",
        Scope::User => "each person",
        Scope::Session => "each session",
        Scope::Policy => "all grants under this policy together",
        Scope::Server => "the whole server",
        Scope::Organization => "the whole organization",
    };
    let more = [
        limit.per.as_ref().map(|path| format!(", apart for each {}", argument(path))),
        (!limit.when.is_empty()).then(|| format!(", of the calls where {}", matched(&limit.when))),
        is_shared
            .then(|| format!(", together with the other limits named {}", code(&limit.counter))),
        limit.refund_on_error.then(|| "; a call that fails doesn't count".to_owned()),
    ];
    format!(
        "At most {}, for {whom}{}.",
        allowance(limit),
        String::from_iter(more.into_iter().flatten())
    )
}

fn sought(entry: &Entry) -> String {
    let kind = |finder: &Finder| match finder {
        Finder::Builtin(builtin) => match builtin {
            Builtin::Secrets => "secrets",
            Builtin::CardNumber => "card numbers",
            Builtin::Iban => "IBANs",
            Builtin::UsSsn => "US social security numbers",
            Builtin::Email => "email addresses",
            Builtin::Phone => "phone numbers",
            Builtin::IpAddress => "IP addresses",
            Builtin::HiddenText => "hidden text",
        }
        .to_owned(),
        Finder::Regex { regex, .. } => format!("matches of {}", code(&regex.pattern)),
        Finder::Field(name) => format!("the field {}", code(name)),
        Finder::Check(name) => format!("what the check {} finds", code(name)),
    };
    listed(entry.finders.iter().map(kind), "or")
}

fn inspection_sentence(Inspection { side, entry, .. }: &Inspection) -> String {
    let deed = match entry.action {
        Action::Log => "that is logged",
        Action::Redact => "that is redacted",
        Action::Deny => "they aren't passed on",
    };
    let marking = (!entry.marks.is_empty())
        .then(|| format!(", and the caller is marked {}", names(&entry.marks, "and")));
    format!("Where {side} hold {}, {deed}{}.", sought(entry), marking.unwrap_or_default())
}

impl Rule {
    fn approval_terms(&self) -> impl Iterator<Item = String> {
        let remembered = |Remember { seconds, by, by_destinations }: &Remember| {
            let rated = by_destinations.then(|| "destination".to_owned());
            let by = Vec::from_iter(by.iter().map(argument).chain(rated));
            let alike = if by.is_empty() {
                String::new()
            } else {
                format!(" with the same {}", listed(by.into_iter(), "and"))
            };
            format!("An approval also covers later calls{alike}, for {}.", length(*seconds))
        };
        let asks_caller =
            self.ask == Some(Ask::Caller) && !self.two_person && self.approvers.is_none();
        // A rule that asks for nothing itself can still make the terms stricter.
        let all = [
            (asks_caller && self.may_ask())
                .then(|| "The person at the client approves.".to_owned()),
            self.approvers.as_ref().map(|groups| {
                format!("Only admins and people in {} approve.", names(groups, "or"))
            }),
            self.two_person.then(|| "Someone other than the caller must approve.".to_owned()),
            self.approval_timeout_seconds
                .map(|seconds| format!("A request ends after {}.", length(seconds))),
            self.remember.as_ref().filter(|_| self.may_ask()).map(remembered),
        ];
        all.into_iter().flatten()
    }

    /// `admission` is said of a rule that allows its tools by being there. `uses` says how many limits name each counter.
    pub(super) fn statements(
        &self,
        admission: Option<&str>,
        uses: &HashMap<&str, usize>,
    ) -> Vec<Statement<'_>> {
        let mut all = Vec::new();
        let mut say = |rule, sentence, cause| all.push(Statement { rule, sentence, cause });
        match &self.action {
            Some((ActionKind::Deny, origin)) => {
                say(
                    &*origin.pointer,
                    "Refused.".to_owned(),
                    "every call of it is refused".to_owned(),
                );
                return all;
            }
            Some((ActionKind::RequireApproval, origin)) => say(
                &origin.pointer,
                "Every call needs approval.".to_owned(),
                "every call of it needs approval".to_owned(),
            ),
            _ => admission.into_iter().for_each(|words| say("", words.to_owned(), String::new())),
        }
        for fixed in &self.set {
            let name = code(&fixed.name);
            say(
                &fixed.origin.pointer,
                format!("{name} is always set to {}.", value(&fixed.value)),
                format!("two rules set {name} differently"),
            );
        }
        if let Some((only, origin)) = &self.only_args {
            let only = names(only, "and");
            say(
                &origin.pointer,
                format!("A call may have {} as its arguments, and no other.", only),
                format!("it has an argument besides {only}"),
            );
        }
        if let Some(origin) = &self.required_args {
            say(
                &origin.pointer,
                "A call must have every argument that its schema requires.".to_owned(),
                "a required argument is missing".to_owned(),
            );
        }
        for each in &self.require {
            say(
                &each.origin.pointer,
                format!("A call is refused unless {}.", required(&each.conditions)),
                unmet(&each.conditions),
            );
        }
        for (predicates, fate) in
            [(&self.deny_if, "is refused"), (&self.approve_if, "needs approval")]
        {
            for each in predicates {
                let cause = matched(&each.conditions);
                let doubt = match each.conditions.iter().any(Condition::may_be_unsure) {
                    true => ", or that can't be checked",
                    false => "",
                };
                say(&each.origin.pointer, format!("A call {fate} if {cause}."), cause + doubt);
            }
        }
        for term in self.approval_terms() {
            let term = match self.may_ask() {
                true => term,
                false => format!("Where another rule asks for approval: {term}"),
            };
            say("", term, String::new());
        }
        for limit in &self.limits {
            let is_shared = uses.get(&*limit.counter).is_some_and(|count| *count > 1);
            say(
                limit.rule(),
                limit_sentence(limit, is_shared),
                format!("at most {}", allowance(limit)),
            );
        }
        for mark in &self.marks {
            let only = if mark.when.is_empty() {
                String::new()
            } else {
                format!(" if {}", matched(&mark.when))
            };
            say("", format!("The caller is marked {}{only}.", code(&mark.name)), String::new());
        }
        for each in &self.inspect {
            say(
                &each.entry.rule,
                inspection_sentence(each),
                format!("its {} may not hold {}", each.side, sought(&each.entry)),
            );
        }
        all
    }
}
