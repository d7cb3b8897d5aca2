//! What a tool would escape under another name.

use crate::canonical;
use crate::document::{Policy, Rule, Stance};
use crate::literal::Literal;
use crate::operand::{Fact, Operand};

fn mentions(value: &Literal, name: &str) -> bool {
    match value {
        Literal::Text(text) => text == name,
        Literal::List(items) => items.iter().any(|item| mentions(item, name)),
        _ => false,
    }
}

impl Policy {
    /// Whether something that is written for the old name has nothing in its place for the new one.
    pub fn is_escaped_by_renaming(&self, old: &str, new: &str) -> bool {
        let is_hidden = |name| !self.hide_index.matching(name).is_empty();
        let is_in_a_condition = |name| {
            self.rules().flat_map(Rule::conditions).any(|condition| {
                condition.operand == Operand::Fact(Fact::ToolName)
                    && mentions(&condition.value, name)
            })
        };
        let [before, after] = [old, new].map(|name| self.tool_index.matching(name));
        let only_allows =
            |place: usize| canonical::rule(&[&self.tools[place].1]) == Literal::Map(Vec::new());
        let loses_a_rule = after.iter().all(|place| before.contains(place))
            && before.iter().any(|place| !after.contains(place) && !only_allows(*place));
        let may_run = !is_hidden(new)
            && (self.default == Stance::Allow || !self.categories.is_empty() || !after.is_empty());
        may_run
            && (is_hidden(old) || loses_a_rule || is_in_a_condition(old) && !is_in_a_condition(new))
    }
}

#[test]
fn a_new_name_escapes_only_what_held_the_old_one() {
    for (policy, escapes) in [
        ("default: allow\ntools: {old: {action: deny}}", true),
        ("default: allow\ntools: {'o*': {action: require_approval}}", true),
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
