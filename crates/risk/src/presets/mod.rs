//! The policies that a server's ratings call for, in three strengths.

mod arguments;
mod guards;
mod outline;
mod sql;

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use toolgate_core::tool::Category;
use toolgate_core::word_enum;
use toolgate_policy::is_plain_name;

pub(crate) use self::arguments::argument_roles;
pub use self::guards::{GUARD_REASONS, guards_of};
use self::guards::{Guarded, no_longer_a_read, push, redacted_copy};

use crate::report::Tool;

const EVERYDAY_CALLS_A_MINUTE: u32 = 60;

word_enum! {
    /// In the order that they are offered.
    pub enum Preset {
        Everyday = "everyday",
        ReadOnly = "read_only",
        Strict = "strict",
    }
}

/// What a preset does with one tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Allow,
    /// Calls a minute.
    Limit(u32),
    /// Only SQL that reads is allowed.
    ReadingSql,
    /// The caller confirms each call.
    Confirm,
    /// An approver decides.
    Approve,
    Hide,
}

/// Names that differ only in case must not share a count.
#[derive(Default)]
struct CounterNames(HashMap<String, usize>);

impl CounterNames {
    fn limits(&mut self, tool: &str, max: u32, scope: &str) -> Value {
        let base = format!("{}_rate", tool.to_lowercase());
        let uses = self.0.entry(base.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        let counter = if *uses == 1 { base } else { format!("{base}_{uses}") };
        json!([{"counter": counter, "window": "minute", "max": max, "scope": scope}])
    }
}

fn strict_treatment(category: Category) -> Treatment {
    match category {
        Category::Read => Treatment::Allow,
        Category::Write => Treatment::Limit(30),
        Category::Execute => Treatment::Limit(10),
        Category::Destructive => Treatment::Hide,
        Category::Financial => Treatment::Approve,
    }
}

/// The `strict` rule for one tool of this category and nothing else, as a policy of its own.
pub fn policy_for_category(name: &str, category: Category) -> Value {
    let mut policy = json!({"version": "1", "default": "deny"});
    match strict_treatment(category) {
        _ if !is_plain_name(name) => {}
        Treatment::Hide => policy["hide"] = json!([name]),
        Treatment::Limit(max) => {
            policy["tools"][name]["limits"] = CounterNames::default().limits(name, max, "grant")
        }
        Treatment::Allow => policy["tools"][name] = json!({}),
        _ => policy["tools"][name]["action"] = "require_approval".into(),
    }
    policy
}

pub fn policy_for_tool(tool: &Tool) -> Value {
    policy_for_category(
        &tool.name,
        if tool.rating.is_poisoned() { Category::Destructive } else { tool.rating.category },
    )
}

/// For a toolbox: the rules across calls, which no member's policy can be relied on to have.
pub fn policy_across_servers(tools: &[Tool]) -> Value {
    let mut policy = json!({
        "version": "1",
        "description": "Rules across this toolbox's servers. Each server's own policy says what its tools may do.",
        "default": "deny",
        "categories": Value::from_iter(Category::ALL.iter().map(|category| (category.as_str(), json!({})))),
        "resources": "allow",
        "prompts": "allow",
    });
    Guarded::new(tools.iter()).add_rules_across_calls(&mut policy, true);
    policy
}

fn everyday_categories(has_tools: bool) -> Value {
    // Each known tool has a limit of its own. This one is for those that come later.
    let max = EVERYDAY_CALLS_A_MINUTE * if has_tools { 10 } else { 1 };
    let changing = |counter: &str| json!({"deny_if": [redacted_copy()], "limits": [{"counter": counter, "window": "minute", "max": max, "scope": "user"}]});
    json!({
        "read": {},
        "write": changing("all_writes"),
        "execute": changing("all_executions"),
        "destructive": {"action": "require_approval", "ask": "caller", "reason": "This can't be undone.", "deny_if": [redacted_copy()]},
        "financial": {"action": "require_approval", "reason": "This moves or commits money.", "deny_if": [redacted_copy()]},
    })
}

impl Preset {
    pub fn treatment(self, tool: &Tool) -> Treatment {
        let rating = &tool.rating;
        let touches_credentials = rating.handles_credentials();
        let by_category = match (self, rating.category) {
            _ if rating.is_poisoned() => Treatment::Hide,
            (Self::Strict, _) if !is_plain_name(&tool.name) => Treatment::Hide,
            (Self::Strict, category) => strict_treatment(category),
            (Self::ReadOnly, _)
                if !touches_credentials
                    && is_plain_name(&tool.name)
                    && sql::argument(tool).is_some() =>
            {
                Treatment::ReadingSql
            }
            (_, Category::Read) => Treatment::Allow,
            (Self::ReadOnly, _) => Treatment::Hide,
            (Self::Everyday, Category::Write | Category::Execute) => {
                Treatment::Limit(EVERYDAY_CALLS_A_MINUTE)
            }
            (Self::Everyday, Category::Destructive) => Treatment::Confirm,
            (Self::Everyday, Category::Financial) => Treatment::Approve,
        };
        match by_category {
            Treatment::Allow | Treatment::Limit(_)
                if touches_credentials && self == Self::Strict =>
            {
                Treatment::Approve
            }
            Treatment::Allow | Treatment::Limit(_) if touches_credentials => Treatment::Confirm,
            treatment => treatment,
        }
    }

    /// `None` where its category's rule says it all.
    fn entry(self, tool: &Tool, dialect: &str, counters: &mut CounterNames) -> Option<Value> {
        let (is_strict, category) = (self == Self::Strict, tool.rating.category);
        let mut rule = match self.treatment(tool) {
            Treatment::Hide => return None,
            Treatment::Allow if !is_strict => return None,
            Treatment::Confirm | Treatment::Approve
                if !is_strict && category >= Category::Destructive =>
            {
                return None;
            }
            Treatment::Allow => json!({}),
            Treatment::Limit(max) => {
                json!({"limits": counters.limits(&tool.name, max, if is_strict { "grant" } else { "user" })})
            }
            Treatment::ReadingSql => {
                let mut reads =
                    json!({"path": sql::argument(tool)?, "op": "sql_reads_only", "value": dialect});
                if category == Category::Read {
                    reads["optional"] = true.into();
                }
                let words = format!(
                    "Only SQL that reads is allowed, in the dialect {dialect} and with well-known functions."
                );
                json!({"require": [{"conditions": [reads], "on_deny": words}]})
            }
            Treatment::Confirm => {
                json!({"action": "require_approval", "ask": "caller", "reason": guards::HANDLES_CREDENTIALS})
            }
            Treatment::Approve => json!({"action": "require_approval"}),
        };
        // An entry with an action replaces its category's rule, and so that rule's guard.
        if category > Category::Read && (is_strict || rule.get("action").is_some()) {
            push(&mut rule["deny_if"], redacted_copy());
        }
        Some(rule)
    }

    /// With no tools, it is for a server whose tools aren't known yet.
    pub fn policy<'t>(self, tools: impl IntoIterator<Item = &'t Tool>) -> Value {
        let tools = Vec::from_iter(tools);
        let mut policy = json!({"version": "1", "description": format!("The {self} preset. {}", self.purpose()), "default": "deny"});
        let is_hidden = |tool: &&Tool| self.treatment(tool) == Treatment::Hide;
        let (named, unnamed): (Vec<&Tool>, Vec<&Tool>) =
            tools.iter().partition(|tool| is_plain_name(&tool.name));
        named
            .iter()
            .copied()
            .filter(is_hidden)
            .for_each(|tool| push(&mut policy["hide"], tool.name.as_str().into()));
        if self != Self::Strict {
            policy["hide_denied"] = true.into();
            policy["resources"] = "allow".into();
            policy["prompts"] = "allow".into();
            policy["categories"] = if self == Self::Everyday {
                everyday_categories(!tools.is_empty())
            } else {
                json!({"read": {}})
            };
        }
        let (dialect, mut counters) = (sql::dialect(&tools), CounterNames::default());
        for tool in &named {
            self.entry(tool, dialect, &mut counters)
                .into_iter()
                .for_each(|rule| policy["tools"][&tool.name] = rule);
        }
        Guarded::new(named.iter().copied().filter(|tool| !is_hidden(tool)))
            .add_to(&mut policy, self != Self::Strict);

        // An entry admits its tool whatever that becomes, though it may be there only for a guard.
        for tool in named
            .iter()
            .filter(|tool| self == Self::ReadOnly && tool.rating.category == Category::Read)
        {
            if let Some(entry) = policy.get_mut("tools").and_then(|all| all.get_mut(&tool.name)) {
                push(&mut entry["deny_if"], no_longer_a_read());
            }
        }
        // No entry can hide or guard a tool with such a name, so its category mustn't admit it.
        if self != Self::Strict && !unnamed.is_empty() {
            let names = Vec::from_iter(unnamed.iter().map(|tool| &tool.name));
            let refusal = json!({"conditions": [{"path": "tool.name", "op": "in", "value": names}], "on_deny": "This tool's name can't be written in a policy."});
            push(&mut policy["all_tools"]["deny_if"], refusal);
        }
        policy
    }

    /// Each one's policy.
    pub fn all_for(tools: &[Tool]) -> BTreeMap<Self, Value> {
        Self::ALL.iter().map(|preset| (*preset, preset.policy(tools))).collect()
    }
}
