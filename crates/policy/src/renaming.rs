//! What a tool or a group would escape under another name.

use std::cell::RefCell;

use toolgate_core::text::same_ignoring_case;

use crate::canonical;
use crate::condition::{Condition, Op, Use};
use crate::document::{Policy, Rule, Stance};
use crate::inputs::{Call, Inputs, Situation};
use crate::literal::Literal;
use crate::operand::{Fact, Operand};
use crate::{Amount, Scope, Window};

fn mentions(value: &Literal, name: &str, ignore_case: bool) -> bool {
    match value {
        Literal::Text(text) => text == name || (ignore_case && same_ignoring_case(text, name)),
        Literal::List(items) => items.iter().any(|item| mentions(item, name, ignore_case)),
        _ => false,
    }
}

/// What comes of a list of conditions.
#[derive(PartialEq)]
enum Effect<'p> {
    Required,
    Denied,
    Asked,
    Counted(Window, Amount, Scope),
    Marked(&'p str),
}

/// Whatever being in a group of this name can bring on a call, each with its other conditions.
fn restrictions_on_group<'p>(rule: &'p Rule, name: &str) -> Vec<(Effect<'p>, Vec<Literal>)> {
    let required = rule.require.iter().map(|own| (Effect::Required, &own.conditions));
    let denied = rule.deny_if.iter().map(|own| (Effect::Denied, &own.conditions));
    let asked = rule.approve_if.iter().map(|own| (Effect::Asked, &own.conditions));
    let counted =
        rule.limits.iter().map(|own| (Effect::Counted(own.window, own.max, own.scope), &own.when));
    let marked = rule.marks.iter().map(|own| (Effect::Marked(&own.name), &own.when));
    let restriction = |(effect, conditions): (Effect<'p>, &Vec<Condition>)| {
        let (on_group, others): (Vec<_>, Vec<_>) = conditions.iter().partition(|condition| {
            let holds = matches!(condition.op, Op::Neq | Op::NotIn) == condition.is_negated;
            matches!(condition.operand, Operand::Fact(Fact::Groups | Fact::EachGroup))
                && mentions(&condition.value, name, condition.ignore_case)
                && holds != (effect == Effect::Required)
        });
        // Each condition that is required refuses a call by itself.
        let others = others.into_iter().filter(|_| effect != Effect::Required);
        let others = Vec::from_iter(others.map(canonical::condition));
        (!on_group.is_empty()).then_some((effect, others))
    };
    required
        .chain(denied)
        .chain(asked)
        .chain(counted)
        .chain(marked)
        .filter_map(restriction)
        .collect()
}

impl Policy {
    /// Whether some rule would hold a group's people to less, once it had this new name or was gone.
    pub fn is_escaped_by_group(&self, old: &str, new: Option<&str>) -> bool {
        self.rules().any(|rule| {
            let after = new.map(|new| restrictions_on_group(rule, new)).unwrap_or_default();
            restrictions_on_group(rule, old).iter().any(|before| !after.contains(before))
        })
    }

    /// Whether something that is written for the old name has nothing in its place for the new one.
    pub fn is_escaped_by_renaming(&self, old: &str, new: &str) -> bool {
        let is_hidden = |name| !self.hide_index.matching(name).is_empty();
        let tells_apart = |condition: &Condition| {
            let [of_old, of_new] = [old, new].map(|name| {
                let inputs = Inputs {
                    call: Call::empty(name, None),
                    situation: Situation::default(),
                    zone: &self.zone,
                    shadow: None,
                    fixed: &[],
                    marks_read: &RefCell::default(),
                };
                condition.evaluate(&inputs, Use::Match)
            });
            of_old != of_new && !mentions(&condition.value, new, condition.ignore_case)
        };
        let mut on_names = self
            .rules()
            .flat_map(Rule::conditions)
            .filter(|condition| condition.operand == Operand::Fact(Fact::ToolName));
        let [before, after] = [old, new].map(|name| {
            let places = self.tool_index.matching(name).into_iter();
            Vec::from_iter(places.map(|place| canonical::rule(&[&self.tools[place].1])))
        });
        let only_allows = Literal::Map(Vec::new());
        let loses_a_rule = before.iter().any(|rule| *rule != only_allows && !after.contains(rule));
        let may_run = !is_hidden(new)
            && (self.default == Stance::Allow || !self.categories.is_empty() || !after.is_empty());
        may_run && (is_hidden(old) || loses_a_rule || on_names.any(tells_apart))
    }
}

#[test]
fn a_new_name_escapes_only_what_held_the_old_one() {
    for (policy, escapes) in [
        ("default: allow\ntools: {old: {action: deny}}", true),
        ("default: allow\ntools: {'o*': {action: require_approval}}", true),
        ("default: allow\ntools: {old: {action: deny}, 'n*': {}}", true),
        (
            "default: allow\nall_tools: {deny_if: [{conditions: [{path: tool.name, op: regex, value: ^o}]}]}",
            true,
        ),
        ("default: allow\nhide: [old]", true),
        (
            "default: allow\nall_tools: {deny_if: [{conditions: [{path: tool.name, op: in, value: [old]}]}]}",
            true,
        ),
        ("default: allow\ntools: {old: {}}", false),
        ("default: allow\ntools: {old: {action: deny}, new: {action: deny}}", false),
        ("default: allow\nhide: [old, new]", false),
        ("default: deny\ntools: {old: {action: require_approval}}", false),
    ] {
        let read = crate::read_stored(policy).unwrap().policy;
        assert_eq!(read.is_escaped_by_renaming("old", "new"), escapes, "{policy}");
    }
}

#[test]
fn a_group_escapes_unless_its_new_name_is_restricted_in_the_same_way() {
    let [old, new] =
        ["Old", "New"].map(|name| format!("{{path: caller.groups, op: contains, value: {name}}}"));
    let over = |amount| format!("{{path: args.amount, op: gt, value: {amount}}}");
    let limit =
        |name, max, when| format!("{{counter: {name}, window: day, max: {max}, when: [{when}]}}");
    let [small, large] = [10, 1000].map(over);
    for (rule, escapes) in [
        (format!("deny_if: [{{conditions: [{old}]}}, {{conditions: [{new}]}}]"), false),
        (
            format!(
                "deny_if: [{{conditions: [{old}, {small}]}}, {{conditions: [{small}, {new}]}}]"
            ),
            false,
        ),
        (
            format!(
                "deny_if: [{{conditions: [{old}, {small}]}}, {{conditions: [{new}, {large}]}}]"
            ),
            true,
        ),
        (
            format!("deny_if: [{{conditions: [{old}]}}], approve_if: [{{conditions: [{new}]}}]"),
            true,
        ),
        (format!("deny_if: [{{conditions: [{old}]}}], limits: [{}]", limit("b", 5, &new)), true),
        (format!("limits: [{}, {}]", limit("a", 5, &old), limit("b", 5, &new)), false),
        (format!("limits: [{}, {}]", limit("a", 5, &old), limit("b", 500, &new)), true),
        (format!("require: [{{conditions: [{old}]}}]"), false),
    ] {
        let read = crate::read_stored(&format!("default: allow\nall_tools: {{{rule}}}")).unwrap();
        assert_eq!(read.policy.is_escaped_by_group("Old", Some("New")), escapes, "{rule}");
    }
}
