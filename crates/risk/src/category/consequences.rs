//! What a description says will follow, after whatever it opens with: "Audits the keys. Stale ones are then revoked."

use toolgate_core::tool::Category::{self, Destructive, Execute, Financial, Write};

use super::Signal;
use super::name::does;
use super::options::DESTROYS;
use crate::lexicon::{NEGATIONS, Sentence, is_a, is_among, plain_verb};
use crate::rating::Source;
use crate::reading::Reading;

/// Later ones are mostly examples, and advice about other tools.
const SENTENCES_READ: usize = 3;
const DONE: [(Category, &str); 3] = [
    (Financial, "reimbursed refunded charged debited paid"),
    (Destructive, "deleted destroyed erased purged wiped revoked terminated"),
    (Write, "emailed"),
];
const DOES: [(Category, &str); 3] = [
    (Financial, "pay buy sell charge refund reimburse"),
    (Destructive, DESTROYS),
    (Write, "post email"),
];
const OBJECTS: &str = "a an the it them all any anything every its their each";
/// A clause with one of these says when something holds, or what else one might do.
const CONDITIONS: &str = "that which who whether if when unless until after before while how why what where can may might should could";
/// What is charged for using a tool is its price, and not its work.
const PRICES: &str = "per credits usage tokens fee fees quota";
/// What goes by itself, or was never the user's.
const PASSING: &str = "hours days minutes seconds timeout expire expires expiry temporary temp sandbox cache session original";
const EDITS: &str = "edit update replace move format patch rename set";

fn has(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

fn among(kinds: &[(Category, &str)], word: &str) -> Option<Category> {
    kinds.iter().find(|(_, words)| is_among(word, words)).map(|(category, _)| *category)
}

pub(super) fn is_for_good(words: &[String]) -> bool {
    has(words, "permanently irreversibly") || words.windows(2).any(|pair| pair == ["for", "good"])
}

/// "The originals are then deleted". With no such stress, it more often tells how the service works.
fn passive(clause: &[String], at: usize) -> Option<Category> {
    let is_placed = clause[at] == "placed" && has(&clause[..at], "orders");
    let is_gone = is_among(&clause[at], "removed discarded") && is_for_good(clause);
    let category = (among(&DONE, &clause[at]))
        .or(is_placed.then_some(Financial))
        .or(is_gone.then_some(Destructive))?;
    // In "are approved and paid", one verb serves both.
    let is_between = |word: &&String| {
        is_among(word, "then also and") || word.ends_with("ly") || word.ends_with("ed")
    };
    let helper = clause[..at].iter().rposition(|word| !is_between(&word))?;
    let is_own = is_among(&clause[helper], "is are")
        || clause[..=helper].ends_with(&["will".into(), "be".into()]);
    let is_stressed = has(clause, "then immediately now")
        || is_for_good(clause)
        || clause.windows(2).any(|pair| pair == ["at", "once"]);
    (is_own && (is_stressed || category == Write)).then_some(category)
}

/// "…, and permanently deletes anything scored as spam".
fn active(clause: &[String], at: usize, is_opening: bool) -> Option<Category> {
    let (verb, _) = plain_verb(&clause[at]).filter(|_| !clause[at].ends_with("ing"))?;
    let before = clause[..at].iter().rfind(|word| !word.ends_with("ly"));
    let is_inflected = clause[at] != verb;
    // With no -s, it is advice, unless it goes on from the verb that the description opens with.
    let is_own = match before.map(String::as_str) {
        None | Some("it") => is_inflected && verb != "post",
        Some(before) => {
            is_among(before, "and then")
                && (is_inflected || is_opening && !has(&clause[..at], "to"))
        }
    };
    let object = &clause[at + 1..clause.len().min(at + 5)];
    let category = match (verb, object) {
        ("run", _) if is_inflected => {
            has(object, "npm tests suite build scripts").then_some(Execute)
        }
        (_, [first, ..]) if !is_among(first, OBJECTS) => None,
        ("issue" | "execute" | "place", [_, what, ..]) => {
            (is_a("payment", what) || is_among(what, "swap order")).then_some(Financial)
        }
        (_, [_, ..]) => among(&DOES, verb),
        _ => None,
    };
    category.filter(|_| is_own)
}

/// "…by deleting what has expired", "…by running the suite".
fn means(clause: &[String], at: usize) -> Option<Category> {
    let rest = &clause[at..clause.len().min(at + 6)];
    match rest {
        [by, verb, ..] if by == "by" && is_among(verb, "deleting purging erasing") => {
            Some(Destructive)
        }
        [by, verb, ..] if by == "by" && verb == "running" && has(rest, "tests suite build") => {
            Some(Execute)
        }
        _ => None,
    }
}

fn loses_data(clause: &[String], at: usize) -> Option<Category> {
    let is_lost = clause[at] == "lost" && has(&clause[..at], "all") && has(&clause[..at], "is are");
    let is_bare = clause.len() == 1 && clause[at] == "irreversible";
    (is_lost || is_bare || is_among(&clause[at], "irreversibly unrecoverable"))
        .then_some(Destructive)
}

fn consequence(
    sentence: &Sentence<'_>,
    is_opening: bool,
    reading: &Reading<'_>,
) -> Option<Category> {
    let words = &sentence.words[..];
    let is_denial = |word: &String| is_among(word, NEGATIONS) || is_among(word, "nothing none");
    let affirmed = &words[..words.iter().position(is_denial).unwrap_or(words.len())];
    let is_advice = has(words, "use first call") && !has(words, "is are");
    let is_report = words.first().is_some_and(|verb| is_among(verb, "returns shows lists"));
    if is_advice || is_report || (reading.is_plain_getter() && !has(words, "then")) {
        return None;
    }
    // Sending can't be undone either, and loses nothing.
    let only_changes = has(&reading.name, "create generate save store send publish post submit")
        || (has(&reading.name, EDITS) && !is_for_good(words));
    let counts = |category: &Category| match category {
        Financial => !has(words, PRICES),
        Destructive => !only_changes && !has(words, PASSING),
        _ => true,
    };
    let of_clause = |clause: &[String]| {
        let stated = clause.iter().position(|word| is_among(word, CONDITIONS));
        let found = (0..stated.unwrap_or(clause.len())).filter_map(|at| {
            (passive(clause, at).or_else(|| active(clause, at, is_opening)))
                .or_else(|| means(clause, at).or_else(|| loses_data(clause, at)))
        });
        found.filter(counts).max()
    };
    affirmed.split(|word| word == ",").filter_map(of_clause).max()
}

pub(super) fn signals<'r>(reading: &'r Reading<'_>) -> impl Iterator<Item = Signal> + 'r {
    reading.sentences.iter().take(SENTENCES_READ).enumerate().filter_map(|(place, sentence)| {
        let category = consequence(sentence, place == 0, reading)?;
        let reason = format!("it says that it {}", does(category));
        Some(Signal::stated(category, Source::Description, sentence.text, reason))
    })
}
