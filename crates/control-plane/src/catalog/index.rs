//! What a record is found by, as a Postgres `tsvector`, and a search as `tsquery`s. Each lexeme starts
//! with a letter for its kind.

use std::collections::BTreeSet;

use toolgate_risk::Tool;

use super::record::RecordSummary;
use super::sync::is_registry_name;

/// A shorter word is too near to too many others.
const FUZZY_CHARS: std::ops::RangeInclusive<usize> = 4..=30;
const STEM_CHARS: usize = 7;
const WORD_BYTES: usize = 100;
const QUERY_WORDS: usize = 8;
const TEXT_WORDS: usize = 1000;

pub(super) struct Search {
    /// Every word is there in some way.
    pub matches: String,
    /// Each way that any word can be there, for ranking.
    pub anything: String,
    /// The first word is who published it.
    pub vendor: String,
}

/// Nearly every record has the ones that are left out.
fn words(text: &str) -> impl Iterator<Item = String> {
    let all = text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
    all.filter(|word| {
        (1..=WORD_BYTES).contains(&word.len()) && !matches!(&**word, "mcp" | "server" | "servers")
    })
}

fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word)
}

/// The word, and the word with each letter left out. Two words share one of these if they differ by a
/// letter that is missing, added, wrong or swapped with the next, or if both are long and start alike.
fn variants(word: &str) -> impl Iterator<Item = String> {
    let cuts = word.char_indices().filter(|_| FUZZY_CHARS.contains(&word.chars().count()));
    cuts.map(|(at, c)| [&word[..at], &word[at + c.len_utf8()..]].concat())
        .chain([word.to_owned()])
        .chain(word.char_indices().nth(STEM_CHARS).map(|(at, _)| format!("{}-", &word[..at])))
}

fn joined(name: &str) -> String {
    String::from_iter(words(name).take(QUERY_WORDS))
}

/// The GitHub account or the `.com` domain that the registry had its publisher prove. Under any
/// other ending, a well-known name is too easy to get.
fn vendor(summary: &RecordSummary) -> Option<String> {
    let namespace = summary.registry_name.as_ref()?.split_once('/')?.0.to_lowercase();
    // Any other subdomain may be a customer's.
    let domain = || Some(namespace.strip_prefix("com.")?.trim_end_matches(".mcp"));
    let owner = namespace.strip_prefix("io.github.").or_else(domain)?;
    let checks = &summary.profile.identity.checks;
    let is_disowned = checks
        .iter()
        .any(|check| check.check == "namespace_and_repository" && check.passed == Some(false));
    (owner.chars().all(char::is_alphanumeric) && !is_disowned && summary.deprecated.is_none())
        .then(|| owner.to_owned())
}

/// Of a name in the registry, where `io.github.` or `com.` says nothing of a server.
fn telling_part(name: &str) -> &str {
    name.split_once('.').map_or(name, |(_, rest)| rest.strip_prefix("github.").unwrap_or(rest))
}

pub(super) fn document(summary: &RecordSummary, tools: &[Tool]) -> String {
    let names = match &summary.registry_name {
        Some(name) if *name == summary.name => telling_part(name).to_owned(),
        Some(name) => format!("{} {}", summary.name, telling_part(name)),
        None => format!("{} {}", summary.name, summary.slug),
    };
    let package = summary
        .package
        .iter()
        .filter(|package| package.registry != "oci" && !package.name.contains("://"));
    let text = summary
        .description
        .iter()
        .chain(package.map(|package| &package.name))
        .chain(tools.iter().map(|tool| &tool.name));
    let mut lexemes = BTreeSet::new();
    lexemes.extend(
        text.flat_map(|text| words(text))
            .take(TEXT_WORDS)
            .map(|word| format!("'t{}':1D", singular(&word))),
    );
    lexemes
        .extend(tools.iter().take(TEXT_WORDS).map(|tool| format!("'x{}':1A", joined(&tool.name))));
    lexemes.extend(vendor(summary).map(|owner| format!("'v{owner}':1A")));
    for word in words(&names) {
        lexemes.extend(variants(&word).map(|variant| format!("'f{variant}':1C")));
        lexemes.insert(format!("'n{word}':1B"));
    }
    Vec::from_iter(lexemes).join(" ")
}

/// `None` if the text has no word to look for.
pub(super) fn search(text: &str) -> Option<Search> {
    let text = text.trim();
    let has_namespace = text.split_once('/').is_some_and(|(start, _)| start.contains('.'));
    let text = if has_namespace && is_registry_name(text) { telling_part(text) } else { text };
    let wanted = Vec::from_iter(words(text).take(QUERY_WORDS));
    let ways = |word: &String| {
        let start = (word.chars().count() > 2).then(|| format!("'n{word}':*"));
        let whole = [format!("'n{word}'"), format!("'t{}'", singular(word))];
        Vec::from_iter(
            whole
                .into_iter()
                .chain(start)
                .chain(variants(word).map(|variant| format!("'f{variant}'"))),
        )
        .join("|")
    };
    let ways = Vec::from_iter(wanted.iter().map(ways));
    let tool = if wanted.len() > 1 { format!("|'x{}'", joined(text)) } else { String::new() };
    wanted.first().map(|first| Search {
        matches: format!("({})", ways.join(")&(")),
        anything: ways.join("|") + &tool,
        vendor: format!("'v{first}'"),
    })
}
