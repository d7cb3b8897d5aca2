//! A tool with several operations, which the caller picks by a value.

use toolgate_core::effort;
use toolgate_core::tool::Category;

use super::{Signal, Strength, name};
use crate::fields::{Field, MAX_CHOICES};
use crate::lexicon::{Verb, is_among, name_words, verb};
use crate::rating::Source;
use crate::reading::Reading;

const FIELD_STEPS: usize = 20_000;
const SELECTORS: &str = "action operation op method command cmd verb subcommand";
/// These often pick something else than an operation.
const LOOSE_SELECTORS: &str = "mode step type kind decision change task";

pub(super) fn signals<'r>(
    reading: &'r Reading<'_>,
    so_far: Option<Category>,
) -> impl Iterator<Item = Signal> + 'r {
    let reads = so_far == Some(Category::Read);
    // In a search or a new rule, `delete` is more likely a value to match.
    let holds_data = reading.is_plain_getter()
        || reading.name.iter().any(|word| is_among(word, "create add check"));
    let of_field = move |field: &Field<'_>| {
        let is_one_of = |names| {
            field.words.len() <= 2 && field.words.last().is_some_and(|last| is_among(last, names))
        };
        let is_grave = |signal: &Signal| signal.category() >= Category::Destructive;
        // Each branch of a union has its own.
        let listed = || {
            let same = reading.fields.iter().filter(|other| other.name == field.name);
            Vec::from_iter(same.flat_map(|other| other.choices.iter().copied()).take(MAX_CHOICES))
        };
        // On a tool that reads, an optional `action` is a filter.
        if (reads && !field.is_required)
            || !(is_one_of(SELECTORS) || is_among(field.name, LOOSE_SELECTORS))
            || !effort::spend(FIELD_STEPS)
        {
            None
        } else if is_one_of(SELECTORS) && !field.is_nested && !field.choices.is_empty() {
            gravest(field, &listed(), reading, so_far)
        } else if holds_data || listed().iter().any(|choice| is_among(choice, "add insert replace"))
        {
            None
        } else if !is_one_of(SELECTORS) {
            let is_sure =
                |choice: &&str| matches!(verb(&choice.to_lowercase()), Some(Verb::Sure(_)));
            let verbs = Vec::from_iter(field.choices.iter().copied().filter(is_sure));
            gravest(field, &verbs, reading, so_far)
                .filter(|signal| field.is_required && is_grave(signal))
        } else if field.choices.is_empty() {
            gravest(field, &described_choices(field), reading, so_far).filter(is_grave)
        } else {
            gravest(field, &listed(), reading, so_far)
                .filter(|signal| signal.category() > Category::Read)
        }
    };
    reading.fields.iter().filter_map(of_field)
}

fn is_bare_verb(choice: &str) -> bool {
    verb(&choice.to_lowercase()).is_some()
}

/// As in "One of: get, list or delete".
fn described_choices<'f>(field: &'f Field<'_>) -> Vec<&'f str> {
    let words = Vec::from_iter(field.about.iter().map(String::as_str).filter(|word| *word != "or"));
    let lists = words.split(|word| !is_bare_verb(word));
    lists.filter(|list| list.len() > 2).flatten().copied().collect()
}

fn gravest(
    field: &Field<'_>,
    choices: &[&str],
    reading: &Reading<'_>,
    so_far: Option<Category>,
) -> Option<Signal> {
    let judged = choices.iter().map(|choice| {
        let words = name_words(choice);
        let found = name::of_words(&words, reading, None);
        (found.map(|(category, strength, _)| (category, strength)), *choice)
    });
    let judged: Vec<_> = judged.collect();
    let is_telling = |(category, strength): &(Category, Strength)| {
        *strength > Strength::Faint && (*category > Category::Read || so_far.is_none())
    };
    let telling =
        || judged.iter().filter_map(|(found, choice)| Some((found.filter(is_telling)?, choice)));
    let ((category, strength), choice) = telling().max()?;
    // One choice that can't be placed is enough to keep the tool from counting as a reader.
    if category == Category::Read && judged.iter().any(|(found, _)| found.is_none()) {
        return None;
    }
    // Beside a choice that surely changes something, a word such as `drop` is a verb too.
    let surely_changes = telling()
        .any(|((other, strength), _)| other > Category::Read && strength == Strength::Firm);
    let is_firm = surely_changes || is_among(&choice.to_lowercase(), "post put patch set");
    let reason = format!("the caller picks the operation, and this one {}", name::does(category));
    Some(Signal::new(
        category,
        if is_firm { Strength::Firm } else { strength },
        Source::Parameter,
        &format!("{}: {choice}", field.name),
        reason,
    ))
}
