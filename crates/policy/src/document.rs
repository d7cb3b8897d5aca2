//! The one form that every way of writing a policy is read into.

use toolgate_core::tool::Category;
use toolgate_core::word_enum;

use crate::condition::Condition;
use crate::diagnostic::Origin;
use crate::limit::Limit;
use crate::pattern::NameIndex;

word_enum! {
    pub(crate) enum Stance {
        Allow = "allow",
        Deny = "deny",
    }
}

word_enum! {
    /// From weakest to strongest.
    pub(crate) enum ActionKind {
        Allow = "allow",
        RequireApproval = "require_approval",
        Deny = "deny",
    }
}

/// A checked policy, ready to decide calls.
#[derive(Debug)]
pub struct Policy {
    pub(crate) schema: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) default: Stance,
    pub(crate) hide: Vec<(String, Origin)>,
    pub(crate) hide_denied: bool,
    pub(crate) tools: Vec<(String, Rule)>,
    pub(crate) categories: Vec<(Category, Rule)>,
    pub(crate) all_tools: Option<Rule>,
    pub(crate) resources: Option<Stance>,
    pub(crate) prompts: Option<Stance>,
    pub(crate) hide_index: NameIndex,
    pub(crate) tool_index: NameIndex,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub origin: Origin,
    /// Only when written: an entry with an action replaces its category's rule.
    pub action: Option<(ActionKind, Origin)>,
    pub reason: Option<String>,
    pub only_args: Option<(Vec<String>, Origin)>,
    pub required_args: Option<Origin>,
    pub require: Vec<Predicate>,
    pub deny_if: Vec<Predicate>,
    pub approve_if: Vec<Predicate>,
    pub approval_timeout_seconds: Option<u32>,
    pub two_person: bool,
    pub limits: Vec<Limit>,
}

#[derive(Debug)]
pub(crate) struct Predicate {
    pub origin: Origin,
    pub conditions: Vec<Condition>,
    pub on_deny: Option<String>,
}

impl Rule {
    pub fn empty(origin: Origin) -> Self {
        Self {
            origin,
            action: None,
            reason: None,
            only_args: None,
            required_args: None,
            require: Vec::new(),
            deny_if: Vec::new(),
            approve_if: Vec::new(),
            approval_timeout_seconds: None,
            two_person: false,
            limits: Vec::new(),
        }
    }

    /// Where the rule has this action, if it does.
    pub fn action(&self, wanted: ActionKind) -> Option<&Origin> {
        self.action.as_ref().filter(|(kind, _)| *kind == wanted).map(|(_, origin)| origin)
    }
}

impl Policy {
    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        let tools = self.tools.iter().map(|(_, rule)| rule);
        tools.chain(self.categories.iter().map(|(_, rule)| rule)).chain(&self.all_tools)
    }

    /// One limit for each counter that the policy uses.
    pub fn counters(&self) -> Vec<&Limit> {
        let mut seen = std::collections::HashSet::new();
        let limits = self.rules().flat_map(|rule| &rule.limits);
        limits.filter(|limit| seen.insert(limit.counter.as_str())).collect()
    }
}
