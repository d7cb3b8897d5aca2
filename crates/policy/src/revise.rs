//! Tightening one tool's rule in someone's policy. Each gives the whole policy as canonical JSON, or
//! `None` where there is nothing to change.

use std::collections::HashSet;

use toolgate_core::tool::{Category, ToolFacts};

use crate::canonical;
use crate::diagnostic::Origin;
use crate::document::{Policy, Predicate, Rule};
use crate::limit::{Increment, Limit, Scope};
use crate::window::Window;

/// A counter's name that isn't taken, which it then is.
pub(crate) fn free_name(base: &str, taken: &mut HashSet<String>) -> String {
    let mut candidates =
        std::iter::once(base.to_owned()).chain((2..).map(|n| format!("{base}_{n}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

impl Policy {
    pub(crate) fn counter_names(&self) -> HashSet<String> {
        self.counters().into_iter().map(|limit| limit.counter.clone()).collect()
    }

    fn entry_of(&self, tool: &str) -> Option<usize> {
        self.tools.iter().position(|(name, _)| name == tool)
    }

    /// If the tool's entry is as in `old`, gives it the action and limits in `new`, or hides it as that does.
    /// Both are policies for that tool alone. A denial with one of the `guards` as its reason is no difference.
    pub fn replacing_rule(
        mut self,
        tool: &str,
        category: Category,
        mut old: Self,
        mut new: Self,
        guards: &[&str],
    ) -> Option<String> {
        let (place, (_, mut expected)) = self.entry_of(tool).zip(old.tools.pop())?;
        let entry = &mut self.tools[place].1;
        let mut own = std::mem::replace(entry, Rule::empty(Origin::NOWHERE));
        let is_guard = |denial: &mut Predicate| {
            denial.on_deny.as_deref().is_some_and(|why| guards.contains(&why))
        };
        entry.deny_if = own.deny_if.extract_if(.., is_guard).collect();
        // A counter may have a suffix that keeps it apart from another tool's.
        for (expected, own) in expected.limits.iter_mut().zip(&own.limits) {
            expected.counter.clone_from(&own.counter);
        }
        if canonical::rule(&[&own]) != canonical::rule(&[&expected])
            || !self.hide_index.matching(tool).is_empty()
        {
            return None;
        }

        let rule_of_category = self.categories.iter().find(|(own, _)| *own == category);
        // That rule already stops the tool, unless its entry has an action.
        if own.action.is_none() && rule_of_category.is_some_and(|(_, rule)| rule.may_ask()) {
            return None;
        }
        match new.tools.pop() {
            // An entry with an action would lift the rule that the author has for that category.
            Some((_, rule)) if rule.action.is_some() && rule_of_category.is_some() => return None,
            Some((_, mut rule)) => {
                let mut taken = self.counter_names();
                rule.limits
                    .iter_mut()
                    .for_each(|limit| limit.counter = free_name(&limit.counter, &mut taken));
                let entry = &mut self.tools[place].1;
                (entry.action, entry.limits) = (rule.action, rule.limits);
            }
            None => {
                self.tools.remove(place);
                self.hide.append(&mut new.hide);
            }
        }
        Some(self.to_canonical_json())
    }

    /// Limits a tool that the policy allows to this many calls a minute, in place of the limit of that kind that it has.
    pub fn limiting(mut self, tool: &str, facts: Option<&ToolFacts>, calls: u32) -> Option<String> {
        self.applicable(tool, facts).ok()?;
        let place = self.entry_of(tool).unwrap_or_else(|| {
            self.tools.push((tool.to_owned(), Rule::empty(Origin::NOWHERE)));
            self.tools.len() - 1
        });
        let minute = Window::Seconds(60);
        let is_rate = |limit: &Limit| {
            limit.window == minute
                && matches!(limit.scope, Scope::Grant | Scope::User)
                && limit.when.is_empty()
                && limit.per.is_none()
                && matches!(limit.increment, Increment::Constant(_))
        };
        let base = format!("{}_rate", tool.to_lowercase());
        self.tools[place]
            .1
            .limits
            .retain(|limit| !(is_rate(limit) && limit.counter.starts_with(&base)));
        let counter = free_name(&base, &mut self.counter_names());
        self.tools[place].1.limits.push(Limit::of_calls(counter, minute, calls));
        Some(self.to_canonical_json())
    }
}
