//! What a policy lets a tool do whatever its arguments are: whether it runs, what it marks, and what marks hold it.

use std::cell::RefCell;
use std::collections::HashMap;

use toolgate_core::tool::ToolFacts;
use toolgate_core::word_enum;

use crate::condition::{Condition, Truth, Use};
use crate::decide::Code;
use crate::document::{ActionKind, Policy, Predicate, Rule};
use crate::inputs::{Call, Inputs, Situation};
use crate::operand::Operand;

word_enum! {
    /// Whether a call is refused or waits for a person. From weakest to strongest.
    pub enum Hold {
        Open = "open",
        /// It depends on the arguments, the caller or the time.
        Partly = "partly",
        Held = "held",
    }
}

impl Policy {
    /// False if no caller could call it.
    pub fn admits(&self, tool: &str, facts: &ToolFacts) -> bool {
        self.applicable(tool, Some(facts)).is_ok_and(|found| {
            found.rules.iter().all(|rule| rule.action(ActionKind::Deny).is_none())
        })
    }

    /// The marks that a call of it can set, each with whether every call does.
    pub fn marks_by(&self, tool: &str, facts: &ToolFacts) -> Vec<(String, bool)> {
        let rules = self.matching_rules(tool, Some(facts));
        let of_finds = rules
            .iter()
            .flat_map(|rule| &rule.inspect)
            .flat_map(|each| &each.entry.marks)
            .map(|name| (name.clone(), false));
        rules
            .iter()
            .flat_map(|rule| &rule.marks)
            .map(|mark| (mark.name.clone(), mark.when.is_empty()))
            .chain(of_finds)
            .collect()
    }

    /// For a caller who has these marks.
    pub fn hold_on(&self, tool: &str, facts: &ToolFacts, marks: &[String]) -> Hold {
        let inputs = Inputs {
            call: Call::empty(tool, Some(facts)),
            situation: Situation { marks, ..Situation::default() },
            zone: &self.zone,
            shadow: None,
            fixed: &[],
            marks_read: &RefCell::default(),
        };
        let is_settled = |condition: &&Condition| {
            matches!(condition.operand, Operand::Mark(_))
                || matches!(condition.operand, Operand::Fact(fact) if fact.as_str().starts_with("tool."))
        };
        let by_match = |Predicate { conditions, .. }: &Predicate| {
            let settled = Vec::from_iter(
                conditions
                    .iter()
                    .filter(is_settled)
                    .map(|condition| condition.evaluate(&inputs, Use::Match)),
            );
            match settled.len() {
                _ if settled.contains(&Truth::False) => Hold::Open,
                all if all == conditions.len() => Hold::Held,
                _ if conditions
                    .iter()
                    .any(|condition| matches!(condition.operand, Operand::Mark(_))) =>
                {
                    Hold::Partly
                }
                _ => Hold::Open,
            }
        };
        let by_rule = |rule: &Rule| {
            let mut required =
                rule.require.iter().flat_map(|predicate| &predicate.conditions).filter(is_settled);
            match rule.action {
                Some((ActionKind::Deny | ActionKind::RequireApproval, _)) => Some(Hold::Held),
                _ if required
                    .any(|condition| condition.evaluate(&inputs, Use::Require) != Truth::True) =>
                {
                    Some(Hold::Held)
                }
                _ => rule.deny_if.iter().chain(&rule.approve_if).map(by_match).max(),
            }
        };
        self.matching_rules(tool, Some(facts))
            .into_iter()
            .filter_map(by_rule)
            .max()
            .unwrap_or(Hold::Open)
    }

    /// The tools that it refuses only because it says nothing of them, and those that it names and that aren't there.
    pub fn gaps(&self, tools: &HashMap<String, ToolFacts>) -> [Vec<String>; 2] {
        let is_unlisted = |name: &str, facts| {
            self.applicable(name, Some(facts)).is_err_and(|refused| matches!(&refused.verdict, crate::Verdict::Deny(refusal) if refusal.code == Code::NotListed))
        };
        let mut unlisted = Vec::from_iter(
            tools
                .iter()
                .filter(|(name, facts)| is_unlisted(name, facts))
                .map(|(name, _)| name.clone()),
        );
        unlisted.sort();
        let named = self.tools.iter().map(|(name, _)| name).filter(|name| !name.contains('*'));
        [unlisted, named.filter(|name| !tools.contains_key(*name)).cloned().collect()]
    }
}
