//! An option that makes a tool do more than its name says, as `delete_duplicates` does to a search.

use toolgate_core::tool::Category::{self, Destructive, Financial, Write};

use super::Signal;
use super::consequences::is_for_good;
use super::name::does;
use crate::fields::Field;
use crate::lexicon::{NEGATIONS, is_among, plain_verb};
use crate::rating::Source;
use crate::reading::Reading;

/// What may come before the verb.
const PREAMBLE: &str =
    "whether to if when true set enabled also then will permanently automatically immediately";
/// `remove`, `clear` and `truncate` are left out, since they more often shape what is returned.
pub(super) const DESTROYS: &str = "delete purge destroy erase wipe revoke terminate";
const PAYS: &str = "pay buy sell trade charge refund";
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
    if field.says(NEGATIONS) || field.says("cache cached temporary output response only") {
        return None;
    }
    let is_named = field.words.iter().take(2).any(|word| is_among(word, DESTROYS));
    let is_bare = reads && field.words == ["delete"];
    let is_switch = field.is_flag || is_named;
    if field.says(DESTROYS) && (is_bare || (is_switch && is_for_good(&field.about))) {
        return Some(Destructive);
    } else if reads
        && (field.says_where_to_mail()
            || field.about.ends_with(&["omit", "to", "read"].map(String::from)))
    {
        return Some(Write);
    } else if !field.is_flag {
        return None;
    }
    let mut said =
        field.about.iter().map(String::as_str).skip_while(|word| is_among(word, PREAMBLE));
    let verb = said.next().or(field.words.first().map(String::as_str))?;
    let verb = plain_verb(verb).map_or(verb, |(plain, _)| plain);
    let has_object = said.next().is_some_and(|next| is_among(next, "the each a"));
    // A writer's option to tidy up after itself is part of its change.
    let loses_data = reads || field.says("all data");
    match verb {
        "terminate" => None,
        _ if is_among(verb, DESTROYS) && is_named && loses_data => Some(Destructive),
        _ if is_among(verb, PAYS) && has_object && !field.says("tax") => Some(Financial),
        "submit" | "place" if field.says_pair("the", "order") => Some(Financial),
        "create" | "mark" if reads && has_object && field.is_named("missing read") => Some(Write),
        "overwrite" | "rewrite" | "upgrade" if reads && field.is_named("fix heal update") => {
            Some(Write)
        }
        _ => None,
    }
}

fn is_side_of_an_order(field: &Field<'_>, reading: &Reading<'_>) -> bool {
    let offers = |side: &str| field.choices.iter().any(|choice| choice.eq_ignore_ascii_case(side));
    let only_asks = "quote estimate preview calculate simulate validate check analyze test paper backtest record log compute payoff pnl alert";
    field.is_required
        && offers("buy")
        && offers("sell")
        && reading.fields.iter().any(|other| other.is_required && other.is_named(SIZES))
        && !reading.is_plain_getter()
        && !reading.topic.iter().any(|word| is_among(word, only_asks))
}
