//! The least policy for some traffic, within the policy that the traffic ran under.

use std::collections::{BTreeSet, HashSet};

use toolgate_core::tool::ToolFacts;

use crate::canonical::{self, flag, list, object, text};
use crate::decide::{Surface, Verdict};
use crate::diagnostic::Origin;
use crate::document::{ActionKind, Policy, Rule};
use crate::fixing::Fixings;
use crate::limit::Limit;
use crate::literal::Literal;
use crate::revise::free_name;
use crate::window::Window;

/// What was seen of one tool.
#[derive(Debug)]
pub struct Usage<'a> {
    pub tool: String,
    pub facts: Option<&'a ToolFacts>,
    /// `None` where the log doesn't have them all.
    pub arguments: Option<BTreeSet<String>>,
    pub calls_a_minute: u32,
    pub calls_a_day: Option<u32>,
    /// A person approved every call.
    pub was_approved: bool,
}

#[derive(Debug, Default)]
pub struct Traffic<'a> {
    pub tools: Vec<Usage<'a>>,
    pub surfaces: Vec<Surface>,
}

impl Usage<'_> {
    fn rule(&self, counters: &mut HashSet<String>) -> Rule {
        let windows =
            [("rate", 60, Some(self.calls_a_minute)), ("daily", 86_400, self.calls_a_day)];
        let limits = windows.into_iter().filter_map(|(suffix, seconds, calls)| {
            let calls = calls?;
            Some(Limit::of_calls(
                free_name(&format!("{}_{suffix}", self.tool), counters),
                Window::Seconds(seconds),
                calls,
            ))
        });
        let is_writable =
            |names: &&BTreeSet<String>| names.iter().all(|name| crate::is_plain_name(name));
        Rule {
            action: self.was_approved.then_some((ActionKind::RequireApproval, Origin::NOWHERE)),
            only_args: self
                .arguments
                .as_ref()
                .filter(is_writable)
                .map(|names| (names.iter().cloned().collect(), Origin::NOWHERE)),
            limits: limits.collect(),
            ..Rule::empty(Origin::NOWHERE)
        }
    }
}

impl Traffic<'_> {
    /// As canonical JSON. Each tool keeps every rule that `source` has for it, so the result never
    /// allows a call that `source` wouldn't.
    pub fn least_policy(&self, source: Option<&Policy>, description: &str) -> String {
        let mut counters = source.map(Policy::counter_names).unwrap_or_default();
        let entries = self.tools.iter().filter_map(|usage| {
            let kept = match source {
                Some(policy) => policy.applicable(&usage.tool, usage.facts).ok()?.rules,
                None => Vec::new(),
            };
            let has_conflict = source.is_some_and(|policy| {
                Fixings::default().add(policy, &usage.tool, usage.facts).is_some()
            });
            if has_conflict || kept.iter().any(|rule| rule.action(ActionKind::Deny).is_some()) {
                return None;
            }
            // Those of traits stay where they are, since they also mark the reading of resources.
            let is_of_trait = |rule: &&Rule| {
                source
                    .iter()
                    .flat_map(|policy| &policy.traits)
                    .any(|(_, own)| std::ptr::eq(own, *rule))
            };
            let mut own = usage.rule(&mut counters);
            // Its approval is on the terms of those that were given.
            if let Some(asking) = kept.iter().find(|rule| usage.was_approved && rule.may_ask()) {
                (own.ask, own.remember) = (asking.ask, asking.remember.clone());
            }
            let kept = Vec::from_iter(kept.into_iter().filter(|rule| !is_of_trait(rule)));
            Some((usage.tool.clone(), canonical::rule(&[&[&own][..], &kept].concat())))
        });
        let entries = Vec::from_iter(entries);
        let stance = |surface| {
            let is_allowed = source
                .is_none_or(|policy| policy.decide_surface(surface).verdict == Verdict::Allow);
            text("allow").filter(|_| is_allowed && self.surfaces.contains(&surface))
        };
        // Resources and prompts are inspected by `all_tools` alone.
        let inspections =
            source.iter().flat_map(|policy| &policy.all_tools).flat_map(|rule| &rule.inspect);
        let inspections =
            list(inspections.filter(|_| !self.surfaces.is_empty()), canonical::inspection);
        let document = object([
            ("version", text("1")),
            ("description", text(description)),
            ("default", text("deny")),
            (
                "hide",
                list(source.iter().flat_map(|policy| &policy.hide), |(name, _)| {
                    Literal::Text(name.clone())
                }),
            ),
            ("hide_denied", flag(source.is_some_and(|policy| policy.hide_denied))),
            ("resources", stance(Surface::Resources)),
            ("prompts", stance(Surface::Prompts)),
            ("timezone", source.and_then(Policy::zone_name).and_then(text)),
            ("marks_last", source.and_then(|policy| canonical::length(policy.marks_seconds?))),
            ("all_tools", inspections.map(|all| object([("inspect", Some(all))]))),
            ("traits", source.and_then(|policy| canonical::rules(&policy.traits))),
            ("tools", (!entries.is_empty()).then_some(Literal::Map(entries))),
        ]);
        document.pretty()
    }
}
