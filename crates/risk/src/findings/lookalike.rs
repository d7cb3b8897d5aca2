//! Names that a person or a lenient server could take for another.

use std::collections::HashMap;

use toolgate_core::text::{fold_name, printable};
use unicode_security::{MixedScript, skeleton};

use super::{Finding, FindingKind};

/// A server's tool names, by how they look.
pub struct Lookalikes<'n>(HashMap<String, Vec<&'n str>>);

/// Unicode's confusable skeleton, which also makes `l` of `1` and `I`, without case or separators.
fn look(name: &str) -> [String; 2] {
    let bare = |text: &str| {
        skeleton(text).filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
    };
    [bare(name), bare(&fold_name(name))]
}

impl<'n> Lookalikes<'n> {
    pub fn new(names: impl IntoIterator<Item = &'n str>) -> Self {
        let mut by_look = HashMap::<_, Vec<_>>::new();
        for (name, look) in names.into_iter().flat_map(|name| look(name).map(|look| (name, look))) {
            let alike = by_look.entry(look).or_default();
            if alike.len() < 2 && !alike.contains(&name) {
                alike.push(name);
            }
        }
        Self(by_look)
    }

    pub fn finding(&self, name: &str) -> Option<Finding> {
        let other = look(name)
            .iter()
            .filter_map(|look| self.0.get(look))
            .flatten()
            .find(|other| **other != name);
        let imitates_ascii = || !name.is_ascii() && skeleton(name).all(|c| c.is_ascii());
        let is_mixed = || {
            name.split(|c: char| !c.is_alphabetic()).any(|word| {
                !word.is_single_script()
                    && skeleton(word).any(|c| c.is_ascii())
                    && word.chars().all(|c| c < '\u{2e80}')
            })
        };
        let message = match other {
            Some(other) => {
                format!("Its name could be mistaken for that of `{}`.", printable(other, 80))
            }
            None if imitates_ascii() || is_mixed() => {
                "Its name has letters from another alphabet that look like Latin ones.".to_owned()
            }
            None => return None,
        };
        Some(Finding::new(FindingKind::LookalikeName, "/name", name, message))
    }
}
