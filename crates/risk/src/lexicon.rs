//! The vocabulary in `data/`, and splitting names and prose into its words.

use std::collections::HashMap;
use std::sync::LazyLock;

use toolgate_core::tool::Category;

pub(crate) const NEGATIONS: &str =
    "not never no without cannot can't don't doesn't won't nor neither isn't";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Sure(Category),
    /// As often a noun.
    Noun(Category),
    /// Takes its meaning from its object.
    Light,
}

/// Each word of a file, with the heading that it stands under.
fn entries(file: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = file.split("\n[").skip(1).filter_map(|section| section.split_once(']'));
    sections.flat_map(|(heading, words)| words.split_whitespace().map(move |word| (heading, word)))
}

static VERBS: LazyLock<HashMap<&str, Verb>> = LazyLock::new(|| {
    let verb = |heading: &str| match heading
        .split_once(' ')
        .map(|(category, kind)| (category.parse(), kind))
    {
        Some((Ok(category), "sure")) => Verb::Sure(category),
        Some((Ok(category), _)) => Verb::Noun(category),
        _ => Verb::Light,
    };
    entries(include_str!("../data/verbs.txt"))
        .map(|(heading, word)| (word, verb(heading)))
        .collect()
});

static NOUNS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut nouns = HashMap::<_, Vec<_>>::new();
    entries(include_str!("../data/nouns.txt"))
        .for_each(|(kind, word)| nouns.entry(word).or_default().push(kind));
    nouns
});

/// The long verbs that do harm, with an inner letter left out or two swapped, as `tranfer`.
static MISSPELT: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let harms = |verb: &Verb| matches!(verb, Verb::Sure(category) | Verb::Noun(category) if *category > Category::Write);
    let verbs =
        VERBS.iter().filter(|(word, verb)| word.len() > 5 && word.is_ascii() && harms(verb));
    let slips = |word: &'static str| {
        (1..word.len() - 1).flat_map(move |at| {
            let (before, after) = (&word[..at], &word[at + 1..]);
            [[before, after].concat(), [before, &after[..1], &word[at..=at], &after[1..]].concat()]
                .map(|slip| (slip, word))
        })
    };
    verbs
        .flat_map(|(word, _)| slips(word))
        .filter(|(slip, _)| verb(slip).is_none() && slip != "bride")
        .collect()
});

/// A verb in its plain form, as names have them.
pub(crate) fn verb(word: &str) -> Option<Verb> {
    VERBS.get(word).copied()
}

/// The plain form of a verb that may end in -s or -ing, as descriptions have them.
pub(crate) fn plain_verb(word: &str) -> Option<(&'static str, Verb)> {
    let known = |word: &str| VERBS.get_key_value(word).map(|(word, verb)| (*word, *verb));
    let stem =
        |suffix: &str, ending: &str| known(&format!("{}{ending}", word.strip_suffix(suffix)?));
    let undoubled =
        || known(word.strip_suffix("ing").and_then(|stem| stem.get(..stem.len().checked_sub(1)?))?);
    (known(word).or_else(|| stem("s", "")).or_else(|| stem("es", "")).or_else(|| stem("ies", "y")))
        .or_else(|| stem("ing", "").or_else(|| stem("ing", "e")).or_else(undoubled))
}

/// The sections of `nouns.txt` that a word, singular or plural, is in.
pub(crate) fn kinds_of(word: &str) -> impl Iterator<Item = &'static str> + use<> {
    let forms = [
        NOUNS.get(word),
        word.strip_suffix('s').and_then(|stem| NOUNS.get(stem)),
        word.strip_suffix("es").and_then(|stem| NOUNS.get(stem)),
        word.strip_suffix("ies").and_then(|stem| NOUNS.get(&*format!("{stem}y"))),
    ];
    forms.into_iter().flatten().flatten().copied()
}

pub(crate) fn is_a(kind: &str, word: &str) -> bool {
    kinds_of(word).any(|own| own == kind)
}

pub(crate) fn first_of<'w>(kind: &str, words: &'w [String]) -> Option<&'w str> {
    words.iter().map(String::as_str).find(|word| is_a(kind, word))
}

pub(crate) fn is_among(word: &str, list: &str) -> bool {
    list.as_bytes().split(|byte| *byte == b' ').any(|known| known == word.as_bytes())
}

/// The words of `jira_get_issue`, `listRepos`, `getHTTPStatus` or `nasa/apod`, in lower case.
pub(crate) fn name_words(name: &str) -> Vec<String> {
    let chars: Vec<char> = name.chars().take(300).collect();
    let mut words = vec![String::new()];
    for (index, &c) in chars.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| chars[index]);
        let after = chars.get(index + 1);
        let starts_word = c.is_uppercase()
            && before.is_some_and(|before| {
                !before.is_uppercase()
                    || after.is_some_and(|after| after.is_lowercase() && *after != 's')
            });
        if starts_word || !c.is_alphanumeric() {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| c.is_alphanumeric()) {
            word.extend(c.to_lowercase());
        }
    }
    words.retain(|word| !word.is_empty());
    words.into_iter().flat_map(unglue).collect()
}

pub(crate) fn respelt(word: String) -> String {
    MISSPELT.get(&word).map_or(word, |meant| (*meant).to_owned())
}

/// `deletefile` is two words; `deleted` and `listing` are one.
fn unglue(word: String) -> Vec<String> {
    let verbs = [
        "get", "list", "create", "delete", "update", "remove", "search", "fetch", "send", "execute",
    ];
    let split = verbs.iter().find_map(|verb| Some((*verb, word.strip_prefix(verb)?)));
    match split {
        Some((verb, rest))
            if rest.len() > 2
                && !["ing", "er", "en", "able", "ter", "grid", "d"].iter().any(|end| {
                    rest.starts_with(end) && rest.len() <= end.len() + 3 && rest != "data"
                }) =>
        {
            vec![verb.to_owned(), rest.to_owned()]
        }
        _ => vec![word],
    }
}

/// One sentence of a description, or one line of a list in it.
#[derive(Debug)]
pub(crate) struct Sentence<'t> {
    pub text: &'t str,
    /// In lower case. Punctuation that joins clauses is `,` or `:`, and an identifier stays whole, so
    /// that mentioning `delete_entry` isn't deleting.
    pub words: Vec<String>,
}

const SENTENCES_READ: usize = 40;
const WORDS_READ: usize = 80;

pub(crate) fn sentences(text: &str) -> impl Iterator<Item = Sentence<'_>> {
    let lines = text
        .split(['\n', '。'])
        .flat_map(|line| line.split_inclusive(". "))
        .flat_map(|part| part.split_inclusive("! "));
    let sentences = lines.map(str::trim).map(|text| Sentence { text, words: prose_words(text) });
    sentences
        .filter(|sentence| sentence.words.iter().any(|word| word.starts_with(char::is_alphabetic)))
        .take(SENTENCES_READ)
}

fn prose_words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut closer = None;
    let closers = Vec::from_iter(['>', ']'].into_iter().filter(|closer| text.contains(*closer)));
    for c in text.chars().chain([' ']) {
        if closer.is_none()
            && (c.is_alphanumeric() || c == '_' || (matches!(c, '\'' | '’') && !word.is_empty()))
        {
            word.extend(if c == '’' { '\'' } else { c }.to_lowercase());
            continue;
        }
        if !word.is_empty() {
            words.push(std::mem::take(&mut word).trim_end_matches('\'').to_owned());
        }
        match c {
            _ if words.len() >= WORDS_READ => break,
            // Tags and bracketed labels aren't part of the sentence.
            _ if closer.is_some() => closer = closer.filter(|closer| *closer != c),
            '<' | '[' => {
                closer =
                    Some(if c == '<' { '>' } else { ']' }).filter(|closer| closers.contains(closer))
            }
            ',' | '/' | ';' | '|' | '&' => words.push(",".to_owned()),
            ':' | '(' | '—' | '–' => words.push(":".to_owned()),
            _ => {}
        }
    }
    words
}
