//! A small linear model that weighs the rules' signals against a definition's words. Its weights are
//! in `data/model.txt`, which the `evaluate` example learns from labelled tools.

mod features;

use std::collections::HashMap;
use std::sync::LazyLock;

use toolgate_core::tool::{Category, ToolDefinition, Trait};

pub(crate) use self::features::Siblings;
pub use self::features::TRAITS_ONLY;
use crate::category::{self, Ruled};
use crate::reading::{Heading, Reading};

pub const CATEGORIES: usize = 5;
/// One for each category, and then one for each trait.
pub const HEADS: usize = CATEGORIES + 3;
const WEIGHTS: &str = include_str!("../../data/model.txt");
const WORDS_NAMED: usize = 3;

pub struct Model<'w>(HashMap<&'w str, [f32; HEADS]>);

/// What the model makes of one tool.
pub(crate) struct Opinion<'m> {
    odds: [f32; HEADS],
    /// Each known feature, with its part in each sum.
    parts: Vec<(&'m str, [f32; HEADS])>,
}

/// Turns each head's sum into a probability.
pub fn probabilities(sums: [f32; HEADS]) -> [f32; HEADS] {
    let largest = sums[..CATEGORIES].iter().copied().fold(f32::MIN, f32::max);
    let total: f32 = sums[..CATEGORIES].iter().map(|sum| (sum - largest).exp()).sum();
    std::array::from_fn(|head| match head {
        ..CATEGORIES => (sums[head] - largest).exp() / total,
        _ => 1.0 / (1.0 + (-sums[head]).exp()),
    })
}

/// Each tool's features, with their values, to learn from.
pub fn features_of(tools: &[ToolDefinition]) -> Vec<Vec<(String, f32)>> {
    let headings = Heading::all(tools);
    let siblings = Siblings::new(&headings);
    let of_tool = |reading: &Reading<'_>| {
        let mut all = Vec::new();
        features::visit(reading, &category::by_rules(reading), &siblings, |name, value| {
            all.push((name.to_owned(), value))
        });
        all
    };
    headings.iter().map(|heading| heading.read(of_tool)).collect()
}

impl<'w> Model<'w> {
    /// A line is a feature, and its weight for each head in hundredths.
    pub fn read(text: &'w str) -> Self {
        let entry = |line: &'w str| {
            let mut words = line.split(' ');
            let feature = words.next()?;
            let mut weight = || words.next().and_then(|word| word.parse::<i16>().ok()).unwrap_or(0);
            Some((feature, std::array::from_fn(|_| f32::from(weight()) / 100.0)))
        };
        Self(text.lines().filter(|line| !line.starts_with('#')).filter_map(entry).collect())
    }

    pub fn shipped() -> &'static Model<'static> {
        static SHIPPED: LazyLock<Model<'static>> = LazyLock::new(|| Model::read(WEIGHTS));
        &SHIPPED
    }

    pub(crate) fn weigh(
        &self,
        reading: &Reading<'_>,
        ruled: &Ruled,
        siblings: &Siblings,
    ) -> Opinion<'w> {
        let mut parts = Vec::with_capacity(64);
        features::visit(reading, ruled, siblings, |name, value| {
            parts.extend(
                self.0
                    .get_key_value(name)
                    .map(|(name, weights)| (*name, weights.map(|weight| weight * value))),
            );
        });
        let sums = std::array::from_fn(|head| parts.iter().map(|(_, part)| part[head]).sum());
        Opinion { odds: probabilities(sums), parts }
    }
}

/// Changes whenever the weights or the vocabulary do.
pub fn rater_digest() -> String {
    static DIGEST: LazyLock<String> = LazyLock::new(|| {
        let data = [
            WEIGHTS,
            include_str!("../../data/verbs.txt"),
            include_str!("../../data/nouns.txt"),
            include_str!("../../data/poisoning.txt"),
        ];
        toolgate_core::token::fingerprint(data.concat().as_bytes())
    });
    DIGEST.clone()
}

impl<'m> Opinion<'m> {
    pub fn of_category(&self, category: Category) -> f32 {
        self.odds[category as usize]
    }

    pub fn of_trait(&self, name: Trait) -> f32 {
        self.odds[CATEGORIES + name as usize]
    }

    /// The definition's words that weigh most for a head, and whether the first is in the name.
    fn words_for(&self, head: usize) -> (Vec<&'m str>, bool) {
        let mut weighed = Vec::from_iter(
            self.parts
                .iter()
                .filter(|(_, part)| part[head] > 0.0)
                .filter_map(|(feature, part)| Some((features::word_of(feature)?, part[head]))),
        );
        weighed.sort_by(|one, other| other.1.total_cmp(&one.1));
        let mut words = Vec::new();
        for ((word, _), _) in &weighed {
            words.extend((words.len() < WORDS_NAMED && !words.contains(word)).then_some(*word));
        }
        (words, weighed.first().is_none_or(|((_, is_in_name), _)| *is_in_name))
    }

    /// A word of the name speaks for it, or several of the description do.
    pub fn has_grounds_for(&self, category: Category) -> bool {
        self.words_for_category(category).0.len() == WORDS_NAMED
            || self.parts.iter().any(|(feature, part)| {
                part[category as usize] > 0.0
                    && matches!(features::word_of(feature), Some((_, true)))
            })
    }

    pub fn words_for_category(&self, category: Category) -> (Vec<&'m str>, bool) {
        self.words_for(category as usize)
    }

    pub fn words_for_trait(&self, name: Trait) -> (Vec<&'m str>, bool) {
        self.words_for(CATEGORIES + name as usize)
    }
}
