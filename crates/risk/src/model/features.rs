//! What the model is shown of a tool. A feature is `kind:word`, and a group of words counts for about
//! the same however long it is, so that padding a description drowns nothing out.

use toolgate_core::tool::Category;

use crate::category::Ruled;
use crate::lexicon::{NEGATIONS, Verb, is_among, kinds_of, name_words, plain_verb, verb};
use crate::parameters::takes;
use crate::reading::{Heading, Reading};

const WORDS_READ: usize = 100;
const PARAMETERS_READ: usize = 24;
const SIBLINGS_READ: usize = 64;
const SERVER_WORDS: usize = 40;

/// Starts a feature from which no category is learned.
pub const TRAITS_ONLY: &str = "+";

/// What a server's tools are about, taken together. A tool's category must not change when its server adds another.
pub(crate) struct Siblings(Vec<(String, f32)>);

/// A description's word and a name's are one, whether or not they end in -s.
fn singular(word: &str) -> &str {
    word.strip_suffix('s')
        .filter(|stem| stem.len() > 2 && !stem.ends_with(['s', 'u', 'i']))
        .unwrap_or(word)
}

fn is_telling(word: &str) -> bool {
    word.len() > 1
        && !word.starts_with(|c: char| c.is_ascii_digit())
        && !matches!(
            word,
            "the"
                | "an"
                | "of"
                | "and"
                | "or"
                | "is"
                | "it"
                | "be"
                | "as"
                | "that"
                | "this"
                | "with"
                | "in"
                | "are"
                | "you"
        )
}

/// The word that a person can look for, and whether it is in the name.
pub(super) fn word_of(feature: &str) -> Option<(&str, bool)> {
    let (kind, word) = feature.split_once(':')?;
    is_among(kind, "name first last head lead says more")
        .then(|| (word, is_among(kind, "name first last head")))
}

impl Siblings {
    pub fn new(headings: &[Heading<'_>]) -> Self {
        let read = &headings[..headings.len().min(SIBLINGS_READ)];
        let mut counts = std::collections::BTreeMap::<&str, f32>::new();
        for heading in read {
            let kinds =
                heading.topic.iter().flat_map(|word| kinds_of(word)).map(|kind| -> &str { kind });
            let mut own = Vec::from_iter(
                kinds.chain(
                    heading
                        .topic
                        .iter()
                        .filter(|word| is_telling(word))
                        .take(WORDS_READ)
                        .map(|word| singular(word)),
                ),
            );
            own.sort_unstable();
            own.dedup();
            own.into_iter().for_each(|word| *counts.entry(word).or_default() += 1.0);
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by(|one, other| other.1.total_cmp(&one.1));
        let share = |(word, count): (&str, f32)| {
            (format!("{TRAITS_ONLY}server:{word}"), (count / read.len() as f32).sqrt() / 2.0)
        };
        // A server whose tools change things works on somebody's own data.
        let changes = |heading: &&Heading<'_>| {
            heading
                .name
                .iter()
                .any(|word| is_among(word, "create update delete add set write send remove edit"))
        };
        let changing = read.iter().filter(changes).count();
        let manner = if changing == 0 { "only-reads" } else { "changes-things" };
        Self(
            counts
                .into_iter()
                .take(SERVER_WORDS)
                .map(share)
                .chain([(format!("{TRAITS_ONLY}server:{manner}"), 1.0)])
                .collect(),
        )
    }
}

pub(super) fn visit(
    reading: &Reading<'_>,
    ruled: &Ruled,
    siblings: &Siblings,
    mut add: impl FnMut(&str, f32),
) {
    let verdict = ruled.category().map_or("none", |category| category.as_str());
    // A word such as `email` says one thing of a tool that reads, and another of one that acts.
    let manner = match ruled.category() {
        Some(Category::Read) => None,
        Some(Category::Execute) => Some(":running"),
        _ => Some(":changing"),
    };
    let mut feature = String::new();
    let mut add = |name: &str, value: f32| {
        add(name, value);
        let kind = name.split(':').next().unwrap_or_default();
        if let Some(manner) = manner.filter(|_| {
            matches!(kind, "+server" | "name" | "name-is" | "head" | "says" | "about" | "argument")
        }) {
            feature.clear();
            feature.extend([TRAITS_ONLY, name, manner]);
            add(&feature, value);
        }
    };
    siblings.0.iter().for_each(|(feature, value)| add(feature, *value));
    let mut feature = String::new();
    let mut group = |kind: &str, mut words: Vec<&str>, weight: f32| {
        words.sort_unstable();
        words.dedup();
        let value = (weight / (words.len() as f32).sqrt()).min(1.0);
        for word in words {
            feature.clear();
            feature.extend([kind, ":", word]);
            add(&feature, value);
        }
    };
    group("always", vec![""], 1.0);
    group("rules", vec![verdict], 1.0);
    group(verdict, vec![ruled.confidence().as_str()], 1.0);
    ruled.signals().for_each(|[source, strength, category]| {
        group(&[source, strength].join("-"), vec![category], 0.6)
    });

    let name = Vec::from_iter(reading.name.iter().map(|word| singular(word)));
    group("first", Vec::from_iter(name.first().copied()), 0.7);
    group("last", Vec::from_iter(name.last().copied()), 0.7);
    group("name-is", name.iter().flat_map(|word| kinds_of(word)).collect(), 1.2);
    group("name", name, 1.5);
    let head = reading.head(|word| kinds_of(word).any(|kind| kind != "information"));
    group("head", Vec::from_iter(head.map(singular)), 0.8);
    group("head-is", head.into_iter().flat_map(kinds_of).collect(), 1.2);
    group("lead", Vec::from_iter(ruled.lead), 0.7);

    let first_length = reading.sentences.first().map_or(0, |first| first.words.len());
    let first = Vec::from_iter(reading.words().take(first_length).filter(|word| is_telling(word)));
    let is_denied =
        |before: &str, word: &str| is_among(before, NEGATIONS) && plain_verb(word).is_some();
    let pairs = [""].into_iter().chain(reading.words()).zip(reading.words());
    let rest = pairs.skip(first_length).take(WORDS_READ);
    let rest = rest.filter(|(before, word)| is_telling(word) && !is_denied(before, word));
    let rest = Vec::from_iter(rest.map(|(_, word)| word));
    let about = Vec::from_iter(reading.topic.iter().flat_map(|word| kinds_of(word)));
    group(&[verdict, "about"].join("-"), about.clone(), 1.0);
    group("about", about.clone(), 1.2);
    group("mentions", rest.iter().flat_map(|word| kinds_of(word)).collect(), 0.7);
    let does = |word: &&str| match plain_verb(word)? {
        (_, Verb::Sure(category)) => Some(category.as_str()),
        _ => None,
    };
    group(&[verdict, "verb"].join("-"), first.iter().filter_map(does).collect(), 0.8);
    group(&[verdict, "later"].join("-"), rest.iter().filter_map(does).collect(), 0.8);
    // Chinese and Japanese have no spaces, so they are read two characters at a time.
    let pairs = first.iter().filter(|word| word.contains(|c| c >= '\u{3000}')).flat_map(|word| {
        let starts = || word.char_indices().map(|(at, _)| at).chain([word.len()]);
        starts().zip(starts().skip(2)).map(|(start, end)| &word[start..end]).take(WORDS_READ)
    });
    group("says", first.iter().map(|word| singular(word)).chain(pairs).collect(), 1.8);
    group("more", rest.iter().map(|word| singular(word)).collect(), 1.0);

    let parameters = || reading.parameters().take(PARAMETERS_READ);
    let words = Vec::from_iter(parameters().flat_map(|(name, _)| name_words(name)));
    let taken = Vec::from_iter(
        parameters().filter_map(|(name, schema)| Some(takes(name, schema, reading)?.as_str())),
    );
    group(&[verdict, "takes"].join("-"), taken.clone(), 0.7);
    group("takes", taken.clone(), 1.0);
    group("argument", words.iter().map(|word| singular(word)).collect(), 1.0);

    // What can leave depends on what the caller gives: a whole `reply_to` says more than its words.
    let manner = manner.unwrap_or(":reading");
    let whole = Vec::from_iter(parameters().map(|(name, _)| name_words(name).join("_")));
    group(&["+given", manner].concat(), whole.iter().map(String::as_str).collect(), 1.2);
    group(&["+count", manner].concat(), vec![["0", "1", "2", "more"][whole.len().min(3)]], 0.25);
    // `create` says little, and so does `message`, but not the two together.
    let mut objects: Vec<&str> = [about, taken].concat();
    objects.extend(head.map(singular));
    let verb = reading.name.iter().find(|word| verb(word).is_some()).map(String::as_str);
    for verb in verb.into_iter().chain(ruled.lead.filter(|lead| Some(*lead) != verb)) {
        group(&["+does:", verb].concat(), objects.clone(), 1.0);
    }
}
