//! The policy that a server's ratings call for.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};
use toolgate_core::tool::Category;

use crate::rating::Rating;

/// The same rules, for a server whose tools aren't known yet.
pub fn policy_by_category() -> Value {
    let limit = |counter: &str, max: u32| json!({"limits": [{"counter": counter, "window": "minute", "max": max}]});
    let categories = json!({"read": {}, "write": limit("writes", 30), "execute": limit("executions", 10), "financial": {"action": "require_approval"}});
    json!({"version": "1", "default": "deny", "categories": categories})
}

/// The recommendation for one tool of this category, as a policy of its own.
pub fn policy_for_category(name: &str, category: Category) -> Value {
    policy_of([(name, category, false)])
}

/// Denies by default, so a tool that the server adds later is refused until someone lists it.
pub fn recommended_policy<'a>(tools: impl IntoIterator<Item = (&'a str, &'a Rating)>) -> Value {
    policy_of(tools.into_iter().map(|(name, rating)| (name, rating.category, rating.is_poisoned())))
}

fn policy_of<'a>(tools: impl IntoIterator<Item = (&'a str, Category, bool)>) -> Value {
    let mut hidden = Vec::new();
    let mut rules = Map::new();
    let mut counters = HashSet::new();
    let mut suffixes = HashMap::<String, usize>::new();
    for (name, category, is_poisoned) in
        tools.into_iter().filter(|(name, ..)| toolgate_policy::is_plain_name(name))
    {
        let mut limit = |max: u32| {
            // Names that differ only in case must not share a count.
            let base = format!("{}_rate", name.to_lowercase());
            let last = suffixes.entry(base.clone()).or_insert(0);
            let mut candidates = std::iter::repeat_with(|| {
                *last += 1;
                if *last == 1 { base.clone() } else { format!("{base}_{last}") }
            });
            let counter = candidates.find(|candidate| counters.insert(candidate.clone()));
            json!({"limits": [{"counter": counter, "window": "minute", "max": max, "scope": "grant"}]})
        };
        if category == Category::Destructive || is_poisoned {
            hidden.push(name);
            continue;
        }
        let rule = match category {
            Category::Read => json!({}),
            Category::Write => limit(30),
            Category::Execute => limit(10),
            Category::Destructive | Category::Financial => json!({"action": "require_approval"}),
        };
        rules.insert(name.to_owned(), rule);
    }
    let mut policy = json!({"version": "1", "default": "deny"});
    if !hidden.is_empty() {
        policy["hide"] = hidden.into();
    }
    if !rules.is_empty() {
        policy["tools"] = rules.into();
    }
    policy
}
