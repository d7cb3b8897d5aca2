//! What a tool or a group would escape under another name.

use std::cell::RefCell;

use toolgate_core::text::same_ignoring_case;

use crate::canonical;
use crate::condition::{Condition, Op, Use};
use crate::document::{Policy, Rule, Stance};
use crate::inputs::{Call, Inputs, Situation};
use crate::literal::Literal;
use crate::operand::{Fact, Operand};

fn mentions(value: &Literal, name: &str, ignore_case: bool) -> bool {
    match value {
        Literal::Text(text) => text == name || (ignore_case && same_ignoring_case(text, name)),
        Literal::List(items) => items.iter().any(|item| mentions(item, name, ignore_case)),
        _ => false,
    }
}

impl Policy {
    /// Whether some rule would hold a group's people to less, once it had this new name or was gone.
    pub fn is_escaped_by_group(&self, old: &str, new: Option<&str>) -> bool {
        let mut after = new.into_iter().flat_map(|new| self.restrictions_on_group(new));
        self.restrictions_on_group(old).into_iter().any(|before| before > after.next().unwrap_or(0))
    }

    /// For each rule, by how many conditions being in a group of this name can get a call refused, asked about, counted or marked.
    fn restrictions_on_group(&self, name: &str) -> Vec<usize> {
        // Whether it holds for the group's people, if it names the group.
        let holds = |condition: &Condition| {
            let is_opposite = matches!(condition.op, Op::Neq | Op::NotIn) != condition.is_negated;
            (matches!(condition.operand, Operand::Fact(Fact::Groups | Fact::EachGroup))
                && mentions(&condition.value, name, condition.ignore_case))
            .then_some(!is_opposite)
        };
        let of_rule = |rule: &Rule| {
            let required = rule.require.iter().flat_map(|predicate| &predicate.conditions);
            let matched = rule.deny_if.iter().chain(&rule.approve_if);
            let matched = matched.flat_map(|predicate| &predicate.conditions);
            let counted = rule.limits.iter().flat_map(|limit| &limit.when);
            let matched =
                matched.chain(counted).chain(rule.marks.iter().flat_map(|mark| &mark.when));
            required.filter(|condition| holds(condition) == Some(false)).count()
                + matched.filter(|condition| holds(condition) == Some(true)).count()
        };
        self.rules().map(of_rule).collect()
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
