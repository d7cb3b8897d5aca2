//! Tool names in which `*` matches any run of characters.

use std::collections::HashMap;

use toolgate_core::text::fold_name;

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    if !toolgate_core::effort::spend(pattern.len() + name.len()) {
        return false;
    }
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix));
    between
        .and_then(|between| {
            middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}

/// Finds which of a list of names and patterns apply, in time that plain names don't add to.
#[derive(Debug, Default)]
pub(crate) struct NameIndex {
    names: HashMap<String, usize>,
    folded_names: HashMap<String, usize>,
    /// Position in the list, the pattern, and the pattern folded.
    patterns: Vec<(usize, String, String)>,
}

impl NameIndex {
    pub fn new<'a>(entries: impl Iterator<Item = &'a str>) -> Self {
        let mut index = Self::default();
        for (position, entry) in entries.enumerate() {
            let folded = fold_name(entry).into_owned();
            if entry.contains('*') {
                index.patterns.push((position, entry.to_owned(), folded));
            } else {
                index.names.entry(entry.to_owned()).or_insert(position);
                index.folded_names.entry(folded).or_insert(position);
            }
        }
        index
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains_key(name)
    }

    /// The positions of the entries that match, in the list's order.
    pub fn matching(&self, name: &str) -> Vec<usize> {
        let patterns = self.patterns.iter().filter(|(_, pattern, _)| matches(pattern, name));
        let mut found: Vec<usize> = patterns.map(|(position, ..)| *position).collect();
        found.extend(self.names.get(name));
        found.sort_unstable();
        found
    }

    /// An entry that the name doesn't match as it is, but would once both were folded.
    pub fn resembled(&self, name: &str, folded: &str) -> Option<usize> {
        let by_name = self.folded_names.get(folded).filter(|_| !self.has_name(name));
        by_name.copied().or_else(|| {
            let resembles = |(_, pattern, folded_pattern): &&(usize, String, String)| {
                matches(folded_pattern, folded) && !matches(pattern, name)
            };
            self.patterns.iter().find(resembles).map(|(position, ..)| *position)
        })
    }
}
