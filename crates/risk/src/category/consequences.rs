//! What a description says will follow, after whatever it opens with: "Audits the keys. Stale ones are revoked."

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
    (Financial, "reimbursed refunded charged billed debited"),
    (Destructive, "deleted destroyed erased purged wiped revoked terminated"),
    (Write, "emailed rewritten rebooted"),
];
const DOES: [(Category, &str); 3] = [
    (Financial, "pay buy sell charge refund reimburse"),
    (Destructive, DESTROYS),
    (Write, "post upload"),
];
const OBJECTS: &str = "a an the it them all any anything every its their each";
/// A clause with one of these says when something holds, or what else one might do.
const CONDITIONS: &str = "that which who whether if when unless until after before while how why what where can may might should could use";

fn among(kinds: &[(Category, &str)], word: &str) -> Option<Category> {
    kinds.iter().find(|(_, words)| is_among(word, words)).map(|(category, _)| *category)
}

fn is_adverb(word: &str) -> bool {
    is_among(word, "then also") || (word.ends_with("ly") && plain_verb(word).is_none())
}

pub(super) fn is_for_good(words: &[String]) -> bool {
    words.iter().any(|word| is_among(word, "permanently irreversibly"))
        || words.windows(2).any(|pair| pair == ["for", "good"])
}

/// "The originals are then deleted".
fn passive(clause: &[String], at: usize, reading: &Reading<'_>) -> Option<Category> {
    let is_paid =
        clause[at] == "paid" && clause.get(at + 1).is_some_and(|next| is_among(next, "by from in"));
    let is_placed = clause[at] == "placed" && clause[..at].iter().any(|word| word == "orders");
    let is_gone = is_among(&clause[at], "removed discarded") && is_for_good(clause);
    let category = (among(&DONE, &clause[at]))
        .or((is_paid || is_placed).then_some(Financial))
        .or(is_gone.then_some(Destructive))?;
    // In "are approved and paid", one verb serves both.
    let is_between = |word: &&String| is_adverb(word) || *word == "and" || word.ends_with("ed");
    let helper = clause[..at].iter().rfind(|word| !is_between(word))?;
    // What is billed for using the tool is its price, and not its work.
    let is_price = clause.iter().any(|word| {
        is_among(word, "you per credit credits usage request requests call calls token tokens")
    });
    let is_emphatic = clause.iter().any(|word| is_among(word, "then permanently"));
    (is_among(helper, "is are be")
        && !clause[at..].iter().any(|word| is_among(word, "after when if"))
        && !clause[at..]
            .split_last()
            .is_some_and(|(_, rest)| rest.iter().any(|word| word == "once"))
        && !(category == Financial && is_price)
        && (is_emphatic || !reading.is_plain_getter()))
    .then_some(category)
}

/// "…, and permanently deletes anything scored as spam".
fn active(clause: &[String], at: usize) -> Option<Category> {
    let (verb, _) = plain_verb(&clause[at]).filter(|_| !clause[at].ends_with("ing"))?;
    let after = &clause[at + 1..];
    let before = clause[..at].iter().rfind(|word| !word.ends_with("ly"));
    let is_inflected = clause[at] != verb;
    // With no -s and no subject, it is advice.
    let is_its_own = match before.map(String::as_str) {
        None | Some("it") => is_inflected,
        Some(before) => {
            is_among(before, "and then")
                && (is_inflected || !clause[..at].iter().any(|word| word == "to"))
        }
    };
    let has_object = after.first().is_some_and(|next| is_among(next, OBJECTS));
    let object = || after.iter().take(4);
    let category = match verb {
        "issue" | "execute" | "place" if has_object => object()
            .nth(1)
            .is_some_and(|word| is_a("payment", word) || is_among(word, "swap order"))
            .then_some(Financial),
        "run" if is_inflected => {
            object().any(|word| is_among(word, "npm tests suite build scripts")).then_some(Execute)
        }
        _ => among(&DOES, verb).filter(|_| has_object),
    };
    category.filter(|_| is_its_own)
}

/// Sending can't be undone either, and loses nothing.
fn is_irreversible(sentence: &Sentence<'_>, reading: &Reading<'_>) -> bool {
    let words = Vec::from_iter(sentence.words.iter().map(String::as_str));
    let says_so = words.iter().any(|word| is_among(word, "irreversibly unrecoverable"))
        || matches!(words[..], ["irreversible"] | ["permanently", "redact" | "redacts", ..])
        || words.windows(2).any(|pair| matches!(pair, ["is" | "are", "lost"]))
        || words
            .windows(3)
            .any(|three| matches!(three, ["cannot" | "can't" | "longer", "be", "recovered"]));
    let is_conditional = words.iter().any(|word| is_among(word, "if unless when not otherwise"));
    let makes =
        reading.name.iter().any(|word| is_among(word, "create send publish post submit update"));
    says_so && !is_conditional && !makes && !reading.is_plain_getter()
}

/// "Tidies the store by deleting what has expired".
fn means(sentence: &Sentence<'_>, reading: &Reading<'_>) -> Option<Category> {
    let is_deleting =
        |pair: &[String]| pair[0] == "by" && is_among(&pair[1], "deleting purging erasing");
    let deletes = sentence.words.windows(2).any(is_deleting) && !reading.is_plain_getter();
    deletes.then_some(Destructive).or(runs_tests(sentence).then_some(Execute))
}

fn runs_tests(sentence: &Sentence<'_>) -> bool {
    let start = sentence.words.windows(2).position(|pair| pair == ["by", "running"]);
    start.is_some_and(|start| {
        sentence.words[start..].iter().take(6).any(|word| is_among(word, "tests suite build"))
    })
}

pub(super) fn signals<'r>(reading: &'r Reading<'_>) -> impl Iterator<Item = Signal> + 'r {
    let of_sentence = |sentence: &Sentence<'_>| {
        let of_clause = |clause: &[String]| {
            let is_end = |word: &String| is_among(word, CONDITIONS) || is_among(word, NEGATIONS);
            let stated = clause.iter().position(is_end).unwrap_or(clause.len());
            (0..stated)
                .filter_map(|at| passive(clause, at, reading).or_else(|| active(clause, at)))
                .max()
        };
        let denied_from = sentence.words.iter().position(|word| is_among(word, NEGATIONS));
        let affirmed = &sentence.words[..denied_from.unwrap_or(sentence.words.len())];
        let category = (affirmed.split(|word| word == ",").filter_map(of_clause))
            .chain(is_irreversible(sentence, reading).then_some(Destructive))
            .chain(means(sentence, reading))
            .max()?;
        let reason = format!("it says that it {}", does(category));
        Some(Signal::stated(category, Source::Description, sentence.text, reason))
    };
    reading.sentences.iter().take(SENTENCES_READ).filter_map(of_sentence)
}
