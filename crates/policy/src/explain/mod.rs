//! A policy in plain sentences, however it was written. Backticks mark names.

mod conditions;
mod rules;

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;
use toolgate_core::text::printable;
use toolgate_core::tool::{Category, Trait};
use utoipa::ToSchema;

use self::rules::Statement;
use crate::condition::Condition;
use crate::document::{Policy, Rule, Stance};
use crate::duration;

/// What is said of some tools.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct Passage {
    pub about: String,
    pub sentences: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(transparent)]
pub struct Explanation(pub Vec<Passage>);

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Passage { about, sentences } in &self.0 {
            writeln!(formatter, "{about}")?;
            sentences.iter().try_for_each(|sentence| writeln!(formatter, "  {sentence}"))?;
        }
        Ok(())
    }
}

/// Someone's text, which can neither end its own quotation nor start a line.
fn code(text: &str) -> String {
    format!("`{}`", printable(&text.replace('`', "'"), 200))
}

/// `a, b and c`.
fn listed(items: impl IntoIterator<Item = String>, last_word: &str) -> String {
    let mut all = Vec::from_iter(items);
    match all.pop() {
        Some(last) if !all.is_empty() => format!("{} {last_word} {last}", all.join(", ")),
        only => only.unwrap_or_else(|| "nothing".to_owned()),
    }
}

fn length(seconds: u32) -> String {
    let (count, unit, _) = duration::in_whole_units(seconds);
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

fn of_category(category: Category) -> String {
    format!("Tools rated {category}, unless their own rule has an action")
}

fn of_trait(name: Trait) -> &'static str {
    match name {
        Trait::ReadsUntrusted => "Tools that read a stranger's text, as well",
        Trait::ReadsPrivate => "Tools that read private data, as well",
        Trait::SendsOut => "Tools that can send data out, as well",
    }
}

impl Policy {
    fn general_sentences(&self) -> Vec<String> {
        let fate = |stance| if stance == Stance::Allow { "allowed" } else { "refused" };
        let has_entries = !self.tools.is_empty() || !self.categories.is_empty();
        let others =
            if has_entries { "A tool that isn't named or rated as below" } else { "Every tool" };
        let mut all = vec![format!("{others} is {}.", fate(self.default))];
        if !self.categories.is_empty() && self.default == Stance::Allow {
            all.push("A tool that has no rating yet is refused, unless it is named.".to_owned());
        }
        if !self.hide.is_empty() {
            all.push(format!(
                "Hidden and refused: {}.",
                listed(self.hide.iter().map(|(name, _)| code(name)), "and")
            ));
        }
        all.extend(
            self.hide_denied.then(|| {
                "A tool that the caller could never call is left out of lists.".to_owned()
            }),
        );
        all.push(
            match [self.resources, self.prompts].map(|stance| fate(stance.unwrap_or(self.default)))
            {
                [resources, prompts] if resources == prompts => {
                    format!("Resources and prompts are {resources}.")
                }
                [resources, prompts] => {
                    format!("Resources are {resources}, and prompts are {prompts}.")
                }
            },
        );
        let mut predicates =
            self.rules().flat_map(|rule| rule.deny_if.iter().chain(&rule.approve_if));
        if predicates.any(|each| each.conditions.iter().any(Condition::may_be_unsure)) {
            all.push("A condition that can't be checked counts against the call.".to_owned());
        }
        all.extend(self.zone_name().map(|zone| format!("Times are those of {zone}.")));
        if self.rules().any(|rule| {
            !rule.marks.is_empty() || rule.inspect.iter().any(|each| !each.entry.marks.is_empty())
        }) {
            all.push(format!(
                "A mark lasts {}.",
                length(self.marks_seconds.unwrap_or(crate::marks::DEFAULT_SECONDS))
            ));
        }
        all
    }

    fn counter_uses(&self) -> HashMap<&str, usize> {
        let mut uses = HashMap::new();
        self.rules()
            .flat_map(|rule| &rule.limits)
            .for_each(|limit| *uses.entry(&*limit.counter).or_default() += 1);
        uses
    }

    /// Tools of which the same is said share a passage.
    pub fn explain(&self) -> Explanation {
        let uses = self.counter_uses();
        let told = |rule: &Rule, admission| {
            Vec::from_iter(rule.statements(admission, &uses).into_iter().map(|each| each.sentence))
        };
        let mut passages =
            vec![Passage { about: "In general".to_owned(), sentences: self.general_sentences() }];
        let (mut groups, mut places) = (Vec::<(Vec<String>, Vec<String>)>::new(), HashMap::new());
        for (name, rule) in &self.tools {
            let admission = match (self.categories.is_empty(), &rule.action) {
                _ if !self.hide_index.matching(name).is_empty() => "Hidden all the same.",
                _ if self.denial_over(name, rule).is_some() => {
                    "Refused all the same, since a pattern denies it."
                }
                (true, _) => "Allowed.",
                (false, None) => "Allowed, as far as its category's rule lets it.",
                (false, Some(_)) => "Allowed, whatever its category's rule.",
            };
            let place =
                *places.entry(told(rule, Some(admission))).or_insert_with_key(|sentences| {
                    groups.push((Vec::new(), sentences.clone()));
                    groups.len() - 1
                });
            groups[place].0.push(code(name));
        }
        passages.extend(
            groups
                .into_iter()
                .map(|(names, sentences)| Passage { about: listed(names, "and"), sentences }),
        );
        let categories = self
            .categories
            .iter()
            .map(|(category, rule)| (of_category(*category), told(rule, Some("Allowed."))));
        let traits =
            self.traits.iter().map(|(name, rule)| (of_trait(*name).to_owned(), told(rule, None)));
        let everything =
            self.all_tools.iter().map(|rule| ("Every tool, as well".to_owned(), told(rule, None)));
        let wider = categories
            .chain(traits)
            .chain(everything)
            .filter(|(_, sentences)| !sentences.is_empty());
        passages.extend(wider.map(|(about, sentences)| Passage { about, sentences }));
        Explanation(passages)
    }

    /// Why the rule at each of these pointers stops a call, such as "`amount` is over 100".
    pub fn causes(&self, pointers: &[String]) -> Vec<Option<String>> {
        let uses = self.counter_uses();
        let is_within = |pointer: &str, outer: &str| {
            pointer.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let cause = |pointer: &String| {
            if let Some((name, _)) = self.hide.iter().find(|(_, origin)| origin.pointer == *pointer)
            {
                return Some(format!("{} is hidden", code(name)));
            }
            let near = self.rules().filter(|rule| is_within(pointer, &rule.origin.pointer));
            let found = near
                .flat_map(|rule| rule.statements(None, &uses))
                .filter(|each| !each.rule.is_empty() && is_within(pointer, each.rule));
            let nearest =
                found.max_by_key(|each| each.rule.len()).map(|Statement { cause, .. }| cause);
            nearest.or_else(|| match &**pointer {
                "/default" | "/categories" => Some("no rule allows it".to_owned()),
                "/resources" | "/prompts" => Some(format!("{} are refused", &pointer[1..])),
                _ => None,
            })
        };
        pointers.iter().map(cause).collect()
    }
}
