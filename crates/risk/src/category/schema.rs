//! What the parameters say: an operation that is picked by value, code to run, a file to write.

use toolgate_core::tool::Category;

use super::{Signal, Strength, choices, options};
use crate::fields::Field;
use crate::lexicon::is_among;
use crate::parameters::{Takes, takes};
use crate::rating::Source;
use crate::reading::Reading;

/// These look at code without running it.
const STUDIES: &str = "explain validate lint format parse analyze analyse check review convert translate estimate describe compare scan search optimize plan";

const PRODUCES: &str = "download export convert render plot capture";

/// `so_far` is what the name and the description say.
pub(super) fn signals(reading: &Reading<'_>, so_far: Option<Category>) -> Vec<Signal> {
    let reads = so_far == Some(Category::Read);
    let of_field = |field: &Field<'_>| {
        let (category, reason) = if runs(field, reading, so_far) {
            (Category::Execute, "it takes code, a command or a free-form query")
        } else if so_far == Some(Category::Write) && sets_spending(field, reading) {
            (Category::Financial, "it sets what advertising may cost")
        } else if reads && writes_there(field, reading) {
            (Category::Write, "it writes to a place that the caller names")
        } else {
            return options::signal(field, reading, so_far <= Some(Category::Read));
        };
        Some(Signal::new(category, Strength::Firm, Source::Parameter, field.name, reason))
    };
    let own = reading.fields.iter().filter_map(of_field);
    let picked = choices::signals(reading, so_far);
    own.chain(picked).chain(any_request(reading)).collect()
}

fn runs(field: &Field<'_>, reading: &Reading<'_>, so_far: Option<Category>) -> bool {
    let is_code = || {
        field.choices.is_empty()
            && (field.is_required || !field.is_nested)
            && matches!(takes(field.name, field.schema, reading), Some(Takes::Code | Takes::Sql))
            && !only_studies(reading)
    };
    match so_far {
        None | Some(Category::Execute) => is_code() || field.is_said_to_be_run(),
        Some(Category::Read) => {
            (field.is_required && is_code())
                || (field.is_said_to_be_run()
                    && !(field.says("sql evaluate") && only_studies(reading)))
        }
        _ => false,
    }
}

/// One tool for a whole API, with no list of the methods that it takes.
fn any_request(reading: &Reading<'_>) -> Option<Signal> {
    let is_open = |field: &Field<'_>| field.name == "method" && field.choices.is_empty();
    (reading.makes_any_request() && reading.fields.iter().any(is_open)).then(|| {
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

fn sets_spending(field: &Field<'_>, reading: &Reading<'_>) -> bool {
    field.is_named("budget bid")
        && field.choices.is_empty()
        && reading
            .topic
            .iter()
            .any(|word| is_among(word, "ad ads adset adgroup campaign advertising"))
}

/// A tool that produces a file writes it wherever a path says. For others the path must be an output, and required.
fn writes_there(field: &Field<'_>, reading: &Reading<'_>) -> bool {
    let produces = reading.name.iter().any(|word| is_among(word, PRODUCES));
    // A `target_timezone` or a `target_format` is no place.
    let is_local = field.is_named("dir directory filename")
        || (field.is_named("destination local target")
            && (field.words.len() == 1 || field.is_named("path file folder")));
    let is_output = is_destination(&field.words)
        || (field.is_named("path filepath file filename dir directory subdirectory folder")
            && field.says_pair("to", "save write"));
    field.choices.is_empty()
        && ((is_output && (field.is_required || produces)) || (produces && is_local))
}

fn is_destination(words: &[String]) -> bool {
    matches!(words, [first, .., last] if is_among(first, "output save dest destination download") && is_among(last, "path file dir directory folder"))
}
