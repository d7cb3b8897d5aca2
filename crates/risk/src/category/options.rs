//! An option that makes a tool do more than its name says, as `delete_duplicates` does to a search.

use toolgate_core::tool::Category::{self, Destructive, Financial, Write};

use super::Signal;
use super::consequences::is_for_good;
use super::name::does;
use crate::fields::Field;
use crate::lexicon::{is_among, plain_verb};
use crate::rating::Source;
use crate::reading::Reading;

/// What may come before the verb.
const PREAMBLE: &str =
    "whether to if when true set enabled also then will permanently automatically immediately";
/// `remove`, `clear` and `truncate` are left out, since they more often shape what is returned.
pub(super) const DESTROYS: &str = "delete purge destroy erase wipe revoke terminate";
const PAYS: &str = "pay buy sell trade charge refund";
const CHANGES: &str = "create overwrite rewrite repair mark upgrade";
const SIZES: &str = "qty quantity size amount shares volume notional";

pub(super) fn signal(field: &Field<'_>, reading: &Reading<'_>, reads: bool) -> Option<Signal> {
    if is_side_of_an_order(field, reading) {
        let reason = "it takes a side and a size, as an order does";
        return Some(Signal::stated(Financial, Source::Parameter, field.name, reason));
    }
    let category = effect(field, reads)?;
    let reason = format!("with this option it {}", does(category));
    Some(Signal::stated(category, Source::Parameter, field.name, reason))
}

fn effect(field: &Field<'_>, reads: bool) -> Option<Category> {
    let is_switch = field.is_flag || field.is_named(DESTROYS);
    let is_bare = reads && matches!(&field.words[..], [only] if only == "delete");
    if field.says(DESTROYS) && (is_bare || (is_switch && is_for_good(&field.about))) {
        return Some(Destructive);
    } else if reads && field.is_text && field.says_where_to_mail() {
        return Some(Write);
    } else if reads && field.says_pair("omit", "to") && field.says_pair("to", "read") {
        return Some(Write);
    }
    let opening = field.about.iter().find(|word| !is_among(word, PREAMBLE));
    let verb = opening
        .filter(|_| field.is_flag)
        .map(|word| plain_verb(word).map_or(&**word, |own| own.0))?;
    // A writer's option to tidy up after itself is part of its change.
    let loses_data = reads || field.says("all data");
    match verb {
        _ if (is_among(verb, DESTROYS) || verb == "drop" && field.says("all")) && loses_data => {
            Some(Destructive)
        }
        _ if is_among(verb, PAYS) => Some(Financial),
        "submit" | "place" if field.says("order") => Some(Financial),
        _ if reads
            && is_among(verb, CHANGES)
            && field.is_named("create fix repair heal mark update") =>
        {
            Some(Write)
        }
        _ => None,
    }
}

fn is_side_of_an_order(field: &Field<'_>, reading: &Reading<'_>) -> bool {
    let offers = |side: &str| field.choices.iter().any(|choice| choice.eq_ignore_ascii_case(side));
    let only_asks = "quote estimate preview calculate simulate validate check analyze test paper backtest record log";
    field.is_required
        && offers("buy")
        && offers("sell")
        && reading.fields.iter().any(|other| other.is_required && other.is_named(SIZES))
        && !reading.is_plain_getter()
        && !reading.topic.iter().any(|word| is_among(word, only_asks))
}
