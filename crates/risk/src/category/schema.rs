//! What the parameters say: an operation that is picked by value, code to run, a file to write.

use serde_json::Value;
use toolgate_core::tool::Category;

use super::{Signal, Strength, name};
use crate::lexicon::{is_among, name_words};
use crate::parameters::{Takes, takes};
use crate::rating::Source;
use crate::reading::Reading;

const SELECTORS: &str = "action operation op method command cmd verb subcommand";
/// These look at code without running it.
const STUDIES: &str = "explain validate lint format parse analyze analyse check review convert translate estimate describe compare scan search optimize plan";

const PRODUCES: &str = "download export convert render plot capture";

/// `so_far` is what the name and the description say.
pub(super) fn signals(reading: &Reading<'_>, so_far: Option<Category>) -> Vec<Signal> {
    let mut signals = Vec::new();
    let reads = so_far == Some(Category::Read);
    let required =
        std::collections::HashSet::<String>::from_iter(reading.tool.required_arguments());
    signals.extend(any_request(reading));
    for (parameter, schema) in reading.parameters() {
        let words = name_words(parameter);
        let is_required = || required.contains(parameter);
        let choices = choices(schema);
        let signal = |category, quote: &str, reason: &str| {
            Signal::new(category, Strength::Firm, Source::Parameter, quote, reason)
        };
        if !choices.is_empty() {
            // On a tool that reads, an optional `action` is a filter.
            if words.last().is_some_and(|last| is_among(last, SELECTORS))
                && words.len() <= 2
                && (!reads || is_required())
            {
                signals.extend(gravest_choice(parameter, &choices, reading, so_far));
            }
        } else if matches!(takes(parameter, schema, reading), Some(Takes::Code | Takes::Sql)) {
            if !only_studies(reading)
                && (so_far.is_none()
                    || so_far == Some(Category::Execute)
                    || (reads && is_required()))
            {
                signals.push(signal(
                    Category::Execute,
                    parameter,
                    "it takes code, a command or a free-form query",
                ));
            }
        } else if so_far == Some(Category::Write) && sets_spending(&words, reading) {
            signals.push(signal(
                Category::Financial,
                parameter,
                "it sets what advertising may cost",
            ));
        } else if reads && writes_there(&words, schema, is_required(), reading) {
            signals.push(signal(
                Category::Write,
                parameter,
                "it writes to a place that the caller names",
            ));
        }
    }
    signals
}

/// One tool for a whole API, with no list of the methods that it takes.
fn any_request(reading: &Reading<'_>) -> Option<Signal> {
    let is_open = |(name, schema): (&str, &Value)| name == "method" && choices(schema).is_empty();
    (reading.makes_any_request() && reading.parameters().any(is_open)).then(|| {
        let reason = "it makes any request of an API";
        Signal::new(Category::Execute, Strength::Firm, Source::Parameter, "method", reason)
    })
}

/// A plan with real timings comes from running the statement, whatever that does.
fn only_studies(reading: &Reading<'_>) -> bool {
    let words = Vec::from_iter(reading.words());
    let times = |pair: &[&str]| {
        matches!(pair, ["explain", "analyze" | "analyse"] | ["actual", "execution" | "plan"])
    };
    let can_time = reading.parameters().any(|(name, _)| is_among(name, "analyze analyse"));
    reading.name.iter().any(|word| is_among(word, STUDIES))
        && !can_time
        && !words.windows(2).any(times)
}

fn sets_spending(parameter: &[String], reading: &Reading<'_>) -> bool {
    parameter.iter().any(|word| is_among(word, "budget bid"))
        && reading
            .topic
            .iter()
            .any(|word| is_among(word, "ad ads adset adgroup campaign advertising"))
}

/// A tool that produces a file writes it wherever a path says. For others the path must be an output, and required.
fn writes_there(
    parameter: &[String],
    schema: &Value,
    is_required: bool,
    reading: &Reading<'_>,
) -> bool {
    let produces = reading.name.iter().any(|word| is_among(word, PRODUCES));
    let has = |words| parameter.iter().any(|word| is_among(word, words));
    // A `target_timezone` or a `target_format` is no place.
    let is_local = has("dir directory filename")
        || (has("destination local target") && (parameter.len() == 1 || has("path file folder")));
    let is_output = is_destination(parameter)
        || (has("path filepath file filename dir directory subdirectory folder")
            && is_said_to_be_written(schema));
    (is_output && (is_required || produces)) || (produces && is_local)
}

/// As in "the file to save it to".
fn is_said_to_be_written(schema: &Value) -> bool {
    let words = name_words(schema["description"].as_str().unwrap_or_default());
    words.windows(2).any(|pair| pair[0] == "to" && is_among(&pair[1], "save write"))
}

fn is_destination(words: &[String]) -> bool {
    matches!(words, [first, .., last] if is_among(first, "output save dest destination download") && is_among(last, "path file dir directory folder"))
}

/// The strings that a parameter may be, where the schema lists them.
fn choices(schema: &Value) -> Vec<&str> {
    let branches =
        ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let listed = std::iter::once(schema).chain(branches).flat_map(|branch| {
        branch["enum"].as_array().into_iter().flatten().chain([&branch["const"]])
    });
    listed.filter_map(Value::as_str).collect()
}

fn gravest_choice(
    parameter: &str,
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
    let ((category, strength), choice) = judged
        .iter()
        .filter_map(|(found, choice)| Some((found.filter(is_telling)?, choice)))
        .max()?;
    // One choice that can't be placed is enough to keep the tool from counting as a reader.
    if category == Category::Read && judged.iter().any(|(found, _)| found.is_none()) {
        return None;
    }
    let strength = if is_among(&choice.to_lowercase(), "post put patch set") {
        Strength::Firm
    } else {
        strength
    };
    let reason = format!("the caller picks the operation, and this one {}", name::does(category));
    Some(Signal::new(
        category,
        strength,
        Source::Parameter,
        &format!("{parameter}: {choice}"),
        reason,
    ))
}
