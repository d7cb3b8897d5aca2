//! What a member's tools and prompts are called in a toolbox.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::json::{quote, with_members};
use crate::token::{hex, sha256};
use crate::tool::ToolDefinition;

pub const PREFIX_CHARS: usize = 16;
/// Clients put a prefix of their own before it, and then allow 60 or 64.
pub const NAME_CHARS: usize = 48;
const DIGEST_BYTES: usize = 4;

/// An admin's choices for one tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToolChoice {
    /// The server's own name for it.
    pub tool: String,
    /// What follows the prefix, in place of that.
    pub name: Option<String>,
    /// Replaces the server's.
    pub description: Option<String>,
    /// With `listing: search`, it is listed beside the two tools.
    #[serde(default)]
    pub listed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Naming {
    pub prefix: String,
    pub choices: Vec<ToolChoice>,
}

fn is_portable_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

pub fn check_prefix(text: &str) -> Result<(), String> {
    let is_prefix = text.len() <= PREFIX_CHARS
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    is_prefix.then_some(()).ok_or_else(|| {
        format!(
            "The prefix `{}` must be 1 to {PREFIX_CHARS} lower-case letters and digits, starting with a letter.",
            crate::text::printable(text, 40)
        )
    })
}

/// Whether every client takes these characters in a name.
pub fn is_portable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_portable_char)
}

impl Naming {
    /// For prompts, which have no choices.
    pub fn plain(&self) -> Self {
        Self { prefix: self.prefix.clone(), choices: Vec::new() }
    }

    fn whole(&self, name: &str) -> Option<String> {
        (is_portable(name) && self.prefix.len() + 1 + name.len() <= NAME_CHARS)
            .then(|| format!("{}_{name}", self.prefix))
    }

    fn shortened(&self, name: &str) -> String {
        let room = NAME_CHARS.saturating_sub(self.prefix.len() + 2 + DIGEST_BYTES * 2);
        let start = name.chars().take(room).map(|c| if is_portable_char(c) { c } else { '_' });
        let digest = hex(&sha256(name.as_bytes())[..DIGEST_BYTES]);
        format!("{}_{}_{digest}", self.prefix, String::from_iter(start))
    }

    /// Each one's name and choices, in order. A name that an admin gave is never another tool's, and one
    /// that no name is left for is left out.
    pub fn name_all<'a, T>(
        &'a self,
        all: impl IntoIterator<Item = (&'a ToolDefinition, T)>,
    ) -> Vec<(String, Option<&'a ToolChoice>, T)> {
        let choices: HashMap<_, _> =
            self.choices.iter().map(|choice| (&*choice.tool, choice)).collect();
        let given = |choice: &ToolChoice| self.whole(choice.name.as_deref()?);
        let mut taken = HashSet::<String>::from_iter(self.choices.iter().filter_map(given));
        let named = |(definition, rest): (&ToolDefinition, T)| {
            let own = definition.name();
            let choice = choices.get(own).copied();
            let mut free = |name: String| taken.insert(name.clone()).then_some(name);
            let name = choice
                .and_then(given)
                .or_else(|| free(self.whole(own)?))
                .or_else(|| free(self.shortened(own)))?;
            Some((name, choice, rest))
        };
        all.into_iter().filter_map(named).collect()
    }

    /// The definition under its name in the toolbox, as JSON.
    pub fn present(definition: &ToolDefinition, name: &str, choice: Option<&ToolChoice>) -> String {
        let name = quote(name);
        let description = choice.and_then(|choice| choice.description.as_deref()).map(quote);
        let described = description.as_deref().map(|text| ("description", Some(text)));
        let changes = Vec::from_iter([("name", Some(&*name))].into_iter().chain(described));
        with_members(definition.json(), &changes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn names_are_portable_distinct_and_independent_of_each_other(
            prefix in "[a-z][a-z0-9]{0,15}",
            own in prop::collection::hash_set("[ab._é ]{1,3}|a{40}[ab.]{1,12}", 1..20),
        ) {
            let read = |name: &String| ToolDefinition::read(&format!(r#"{{"name":{}}}"#, quote(name))).unwrap();
            let (naming, tools) = (Naming { prefix, choices: Vec::new() }, Vec::from_iter(own.iter().map(read)));
            let named = naming.name_all(tools.iter().map(|tool| (tool, tool)));
            prop_assert_eq!(HashSet::<_>::from_iter(named.iter().map(|(name, ..)| name)).len(), own.len());
            for (name, _, tool) in &named {
                prop_assert!(is_portable(name) && name.len() <= NAME_CHARS);
                prop_assert_eq!(name.split_once('_').unwrap().0, &naming.prefix);
                prop_assert_eq!(name, &naming.name_all([(*tool, ())])[0].0);
            }
        }
    }
}
