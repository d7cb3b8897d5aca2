//! Logistic regression by AdaGrad on the whole set at once, so the same labels always give the same weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use toolgate_risk::model::{CATEGORIES, HEADS, TRAITS_ONLY, features_of, probabilities};

use crate::labelled::{Label, Server};

const ROUNDS: usize = 300;
const STEP: f32 = 0.3;
/// How strongly weights are drawn towards zero.
const DECAY: f32 = 0.5;
/// A word that fewer servers use would only name one of them.
const SERVERS_A_FEATURE: usize = 2;
const UNCLEAR_WEIGHT: f32 = 0.3;
/// In hundredths. A feature with no larger weight is left out.
const SMALLEST: f32 = 12.0;

struct Example {
    features: Vec<(usize, f32)>,
    wanted: [f32; HEADS],
    /// How much each head learns from it.
    weights: [f32; HEADS],
}

fn example(features: Vec<(usize, f32)>, label: &Label) -> Example {
    let wanted = |head: usize| match head.checked_sub(CATEGORIES) {
        Some(place) => label.traits[place].map_or(0.5, f32::from),
        None => f32::from(head == label.category as usize),
    };
    Example {
        features,
        wanted: std::array::from_fn(wanted),
        weights: std::array::from_fn(|head| {
            if head < CATEGORIES && !label.is_clear { UNCLEAR_WEIGHT } else { 1.0 }
        }),
    }
}

fn fit(names: &[&str], examples: &[Example]) -> Vec<[f32; HEADS]> {
    let mut weights = vec![[0.0_f32; HEADS]; names.len()];
    let mut squares = vec![[1e-3_f32; HEADS]; names.len()];
    for _ in 0..ROUNDS {
        let mut slopes = Vec::from_iter(weights.iter().map(|own| own.map(|weight| weight * DECAY)));
        for Example { features, wanted, weights: importance } in examples {
            let odds = probabilities(std::array::from_fn(|head| {
                features.iter().map(|(place, value)| weights[*place][head] * value).sum()
            }));
            for (place, value) in features {
                (0..HEADS).for_each(|head| {
                    slopes[*place][head] += (odds[head] - wanted[head]) * importance[head] * value
                });
            }
        }
        for (place, name) in names.iter().enumerate() {
            for head in if name.starts_with(TRAITS_ONLY) { CATEGORIES } else { 0 }..HEADS {
                squares[place][head] += slopes[place][head].powi(2);
                weights[place][head] -= STEP * slopes[place][head] / squares[place][head].sqrt();
            }
        }
    }
    weights
}

/// Gives the text of `data/model.txt`.
pub fn learn<'s>(servers: impl Iterator<Item = &'s Server>) -> String {
    let labelled = Vec::from_iter(servers.map(|server| {
        let tools = features_of(&server.tools).into_iter().zip(&server.labels);
        Vec::from_iter(tools.filter_map(|(features, label)| Some((features, label.as_ref()?))))
    }));
    let mut users = BTreeMap::<&str, usize>::new();
    for server in &labelled {
        let used = BTreeSet::from_iter(
            server.iter().flat_map(|(features, _)| features).map(|(name, _)| &**name),
        );
        used.into_iter().for_each(|name| *users.entry(name).or_default() += 1);
    }
    let names = Vec::from_iter(
        users.into_iter().filter(|(_, count)| *count >= SERVERS_A_FEATURE).map(|(name, _)| name),
    );
    let mut examples = Vec::new();
    for (features, label) in labelled.iter().flatten() {
        let known = features
            .iter()
            .filter_map(|(name, value)| Some((names.binary_search(&&**name).ok()?, *value)));
        examples.push(example(known.collect(), label));
    }
    let mut text = "# Made by the `evaluate` example. A feature, then its weight in hundredths for each category and trait.\n".to_owned();
    for (name, weights) in names.iter().zip(fit(&names, &examples)) {
        let weights = weights.map(|weight| (weight * 100.0).round());
        if weights.iter().any(|weight| weight.abs() >= SMALLEST) {
            let _ = writeln!(
                text,
                "{name} {}",
                weights.map(|weight| (weight as i16).to_string()).join(" ")
            );
        }
    }
    text
}
