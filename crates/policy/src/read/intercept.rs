//! The entries of a `rules` list, which is how Intercept writes a tool's rule.

use super::condition::CONDITION_KEYS;
use super::limit::{AMOUNT_RANGE, OwnCounters, call_limit, own_name};
use super::reader::{Fields, Reader};
use super::tree::{Place, Value};
use crate::condition::Op;
use crate::decimal::Amount;
use crate::diagnostic::Diagnostic;
use crate::document::{ActionKind, Predicate, Rule};
use crate::limit::{Limit, Scope};

pub(crate) const ENTRY_KEYS: &[&str] = &[
    "name",
    "action",
    "reason",
    "on_deny",
    "rate_limit",
    "validate",
    "approval_timeout",
    "conditions",
    "state",
];

impl Reader {
    /// Adds what the entry says to `rule`.
    pub(super) fn intercept_entry(
        &mut self,
        place: &Place<'_>,
        rule: &mut Rule,
        own: &mut OwnCounters<'_>,
    ) -> Option<()> {
        let fields = self.fields(place, ENTRY_KEYS)?;
        self.optional_text(&fields, "name");
        let words = self
            .optional_text(&fields, "on_deny")
            .or_else(|| self.optional_text(&fields, "reason"));
        self.shared_rule_keys(&fields, rule);

        let action = self.entry_action(&fields);
        if let Some((kind, place)) = action
            && rule.action.as_ref().is_none_or(|(earlier, _)| kind > *earlier)
        {
            rule.action = Some((kind, place.origin.clone()));
            if kind != ActionKind::Allow {
                rule.reason.clone_from(&words);
            }
        }

        let listed = self.each(fields.get("conditions"), |_, place| Some(place.clone()));
        if let (Some((kind @ (ActionKind::Deny | ActionKind::RequireApproval), _)), Some(first)) =
            (action, listed.first())
        {
            let key = if kind == ActionKind::Deny { "deny_if" } else { "approve_if" };
            let message =
                format!("`conditions` are requirements, and can't narrow `action: {kind}`");
            return self.fail(
                Diagnostic::error(&first.origin, message)
                    .fix(format!("move them to the tool's `{key}`")),
            );
        }
        let (bounds, on_arguments): (Vec<_>, Vec<_>) =
            listed.iter().partition(|place| state_path(place).is_some());
        let conditions: Vec<_> =
            on_arguments.into_iter().filter_map(|place| self.condition(place)).collect();
        if !conditions.is_empty() {
            rule.require.push(Predicate {
                origin: place.origin.clone(),
                conditions,
                on_deny: words.clone(),
            });
        }

        let rate =
            fields.get("rate_limit").and_then(|place| self.rate_limit(place, own, Scope::Policy));
        let state = self.state_limit(&fields, &bounds, own.owner);
        rule.limits.extend(
            [rate, state]
                .into_iter()
                .flatten()
                .map(|limit| Limit { on_deny: words.clone(), ..limit }),
        );
        Some(())
    }

    fn entry_action<'f, 'a>(
        &mut self,
        fields: &'f Fields<'a>,
    ) -> Option<(ActionKind, &'f Place<'a>)> {
        let place = fields.get("action")?;
        if matches!(&place.node.value, Value::Text(word) if word.trim().eq_ignore_ascii_case("evaluate"))
        {
            return None;
        }
        Some((self.word(place, &["evaluate", "allow", "deny", "require_approval"])?, place))
    }

    /// A `state` block and the one condition that bounds it make a limit.
    fn state_limit(
        &mut self,
        entry: &Fields<'_>,
        bounds: &[&Place<'_>],
        tool: &str,
    ) -> Option<Limit> {
        let tool = if tool == "*" { "_global" } else { tool };
        let Some(place) = entry.get("state") else {
            let error = Diagnostic::error(
                &bounds.first()?.origin,
                "this condition reads a counter, but its entry has no `state`",
            );
            return self.fail(error.fix("add a `state` with that `counter` and its `window`"));
        };
        let state = self.fields(place, &["counter", "window", "increment", "increment_from"])?;
        let counter =
            self.required(&state, "counter", "\"spend\"").and_then(|place| self.name_at(place));
        let window = self.window(&state);
        let increment = self.increment(&state);
        let counter = counter?;
        let expected = |owner: &str| format!("state.{owner}.{counter}");
        let fix = format!(
            "give the entry one condition {{path: \"{}\", op: lte, value: LIMIT}}",
            expected(tool)
        );

        let [bound] = bounds else {
            return self.fail(
                Diagnostic::error(
                    &place.origin,
                    "a `state` needs exactly one condition on its counter",
                )
                .fix(fix),
            );
        };
        let Some(owner) =
            [tool, "_global"].into_iter().find(|owner| state_path(bound) == Some(&expected(owner)))
        else {
            return self.fail(
                Diagnostic::error(&bound.origin, "this condition doesn't name its entry's counter")
                    .fix(fix),
            );
        };
        let condition = self.fields(bound, &CONDITION_KEYS[..3])?;
        let op =
            self.required(&condition, "op", "\"lte\"").and_then(|place| self.operator(place))?;
        let value = self.required(&condition, "value", "100")?;
        let max = match op {
            Op::Lte => Amount::at_most(&self.number(value)?),
            Op::Lt => Amount::below(&self.number(value)?),
            _ => {
                return self.fail(
                    Diagnostic::error(&bound.origin, "a counter is bounded with `lte` or `lt`")
                        .fix(fix),
                );
            }
        };
        let max = max.or_else(|| self.mismatch(value, AMOUNT_RANGE))?;
        let base =
            call_limit(&place.origin, own_name(owner, &counter), window?, max, Scope::Policy);
        self.register(Limit { increment: increment?, ..base })
    }
}

fn state_path<'a>(condition: &Place<'a>) -> Option<&'a str> {
    let Value::Map(entries) = &condition.node.value else { return None };
    match &entries.iter().find(|entry| entry.key == "path")?.node.value {
        Value::Text(path) if path.starts_with("state.") => Some(path),
        _ => None,
    }
}
