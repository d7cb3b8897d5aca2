//! A rule: what applies to one tool, one category or every call.

use std::collections::HashSet;

use toolgate_core::text::fold_case;

use super::condition::NoConditions;
use super::limit::OwnCounters;
use super::reader::{Fields, Reader};
use super::tree::{Place, Value};
use crate::decide::MAX_COUNTERS_PER_CALL;
use crate::diagnostic::Diagnostic;
use crate::document::{ActionKind, Rule};
use crate::fixing::Fixed;
use crate::limit::Scope;

pub(crate) const RULE_KEYS: &[&str] = &[
    "action",
    "reason",
    "require",
    "deny_if",
    "approve_if",
    "approval_timeout",
    "two_person",
    "only_args",
    "approvers",
    "ask",
    "remember",
    "set",
    "marks",
    "inspect",
    "validate",
    "limits",
    "rate_limit",
    "rules",
];

impl Reader {
    /// `owner` names the counters that the rule doesn't name itself.
    pub(super) fn rule(&mut self, place: &Place<'_>, owner: &str) -> Option<Rule> {
        if let Value::Text(word) = &place.node.value {
            let action = word.to_ascii_lowercase().parse().unwrap_or(ActionKind::Deny);
            let error = Diagnostic::error(
                &place.origin,
                format!("a rule is an object, not {}", place.shown()),
            );
            return self.fail(error.fix(format!("write {{\"action\": \"{action}\"}}")));
        }
        let fields = self.fields(place, RULE_KEYS)?;
        let mut rule = Rule::empty(place.key_origin());
        rule.action = fields
            .get("action")
            .and_then(|place| Some((self.word(place, ActionKind::WORDS)?, place.origin.clone())));
        rule.reason = self.optional_text(&fields, "reason");
        // Unlike other lists, an empty one means something: no arguments at all.
        rule.only_args = fields.written("only_args").map(|place| {
            (self.each(fields.get("only_args"), Self::listed_name), place.origin.clone())
        });
        rule.two_person = self.flag(&fields, "two_person");
        self.shared_rule_keys(&fields, &mut rule);
        self.approval_terms(&fields, &mut rule);
        rule.set = self.fixed_arguments(&fields);
        rule.marks = self.one_or_more(fields.get("marks"), Self::marking);
        rule.inspect = self.one_or_more(fields.get("inspect"), Self::inspection);

        let mut predicates =
            |key, empty| self.each(fields.get(key), |reader, place| reader.predicate(place, empty));
        rule.require = predicates("require", NoConditions::Refused);
        rule.deny_if = predicates("deny_if", NoConditions::AlwaysHolds);
        rule.approve_if = predicates("approve_if", NoConditions::AlwaysHolds);

        rule.limits = self.each(fields.get("limits"), Self::limit);
        let mut own = OwnCounters::new(owner);
        if let Some(place) = fields.get("rate_limit") {
            rule.limits.extend(self.rate_limit(place, &mut own, Scope::Grant));
        }
        self.saw_rules_list |= fields.written("rules").is_some();
        self.each(fields.get("rules"), |reader, place| {
            reader.intercept_entry(place, &mut rule, &mut own)
        });
        if rule.limits.len() > MAX_COUNTERS_PER_CALL {
            let message = format!("a rule can have at most {MAX_COUNTERS_PER_CALL} limits");
            self.report(Diagnostic::error(&rule.origin, message).fix("merge or remove some"));
        }
        Some(rule)
    }

    fn fixed_arguments(&mut self, fields: &Fields<'_>) -> Vec<Fixed> {
        let mut names = HashSet::new();
        let members = fields.get("set").and_then(|place| self.members(place)).into_iter().flatten();
        let read = |member: Place<'_>| {
            let name = self.name(member.key, &member.key_origin())?;
            let problem = match name.strip_prefix("args.") {
                Some(bare) => {
                    Some(("`set` takes an argument's name, and no path", format!("write `{bare}`")))
                }
                None if !names.insert(fold_case(&name).into_owned()) => Some((
                    "this argument is fixed twice, in different letter case",
                    "remove one".to_owned(),
                )),
                None => None,
            };
            if let Some((message, fix)) = problem {
                return self.fail(Diagnostic::error(&member.key_origin(), message).fix(fix));
            }
            if matches!(&member.node.value, Value::Text(text) if text.contains("{caller.") || text.contains("{args.") || text.starts_with("caller."))
            {
                self.report(Diagnostic::warning(
                    &member.origin,
                    "nothing is filled into a fixed value, so the server gets this very text",
                ));
            }
            self.check_zeros(&member);
            Some(Fixed { name, value: member.node.to_literal(), origin: member.origin })
        };
        members.filter_map(read).collect()
    }

    /// The keys that mean the same in a rule and in an entry of its `rules`.
    pub(super) fn shared_rule_keys(&mut self, fields: &Fields<'_>, rule: &mut Rule) {
        if let Some(validate) =
            fields.get("validate").and_then(|place| self.fields(place, &["required_args"]))
            && self.flag(&validate, "required_args")
        {
            rule.required_args.get_or_insert(validate.origin);
        }
        let timeout = fields.get("approval_timeout").and_then(|place| self.duration(place));
        rule.approval_timeout_seconds =
            timeout.into_iter().chain(rule.approval_timeout_seconds).min();
    }
}
