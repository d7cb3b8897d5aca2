//! Finding tools by a few words, with BM25F: a word in a name counts for more than one in a description.

use std::collections::{BTreeSet, HashMap};

use rust_stemmers::{Algorithm, Stemmer};
use toolgate_core::effort;
use toolgate_core::json::Json;
use toolgate_core::tool::ToolDefinition;

const FIELDS: usize = 5;
/// The tool's name, its server's, its description, its arguments' names, and their descriptions.
const WEIGHTS: [f32; FIELDS] = [3.0, 1.0, 1.0, 0.5, 0.25];
/// BM25's usual k1 and b.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.75;
/// Of one field, or of a query.
const BYTES_READ: usize = 1500;
const STEPS_A_BYTE: usize = 30;

pub struct Index {
    /// Each stem's number.
    terms: HashMap<String, usize>,
    /// For each of those, the documents that have it, with its weight there.
    postings: Vec<Vec<(u32, f32)>>,
    documents: usize,
}

fn is_filler(word: &str) -> bool {
    matches!(
        word,
        "a" | "an"
            | "the"
            | "of"
            | "to"
            | "for"
            | "in"
            | "on"
            | "and"
            | "or"
            | "with"
            | "from"
            | "by"
            | "is"
            | "are"
            | "be"
            | "that"
            | "this"
            | "it"
            | "as"
            | "at"
            | "into"
            | "can"
            | "tool"
            | "use"
            | "using"
    )
}

/// Chinese and Japanese have no spaces, so they are read two characters at a time.
fn is_unspaced(c: char) -> bool {
    ('\u{3040}'..='\u{9fff}').contains(&c)
}

/// In lower case, with names split at their separators and their capitals. `GitHub` is one word too.
fn visit_words(text: &str, mut visit: impl FnMut(&str)) {
    let (mut word, mut before, mut unsplit) = (String::new(), ' ', String::new());
    for c in text[..text.floor_char_boundary(BYTES_READ)].chars().chain([' ']) {
        if is_unspaced(c) && is_unspaced(before) {
            word = String::from_iter([before, c]);
            visit(&word);
            word.clear();
        } else if !c.is_alphanumeric()
            || is_unspaced(c) != is_unspaced(before)
            || (c.is_uppercase() && before.is_lowercase())
        {
            if !word.is_empty() && !is_filler(&word) {
                visit(&word);
            }
            if c.is_uppercase() && before.is_lowercase() {
                unsplit.push_str(&word);
            } else if !unsplit.is_empty() {
                visit(&(std::mem::take(&mut unsplit) + &word));
            }
            word.clear();
        }
        if c.is_alphanumeric() && !(is_unspaced(c) && is_unspaced(before)) {
            word.extend(c.to_lowercase());
        }
        before = c;
    }
}

impl Index {
    /// `description` replaces the tool's own.
    pub fn fields(
        server: &str,
        name: &str,
        description: Option<&str>,
        tool: &ToolDefinition,
    ) -> [String; FIELDS] {
        let (mut names, mut described) = (String::new(), String::new());
        let arguments =
            tool.input_schema().get("properties").and_then(Json::members).into_iter().flatten();
        for argument in
            arguments.take_while(|argument| effort::spend(argument.value.raw().len() * 2))
        {
            names.extend([&*argument.key, " "]);
            described.extend([
                &*argument.value.get("description").and_then(Json::as_str).unwrap_or_default(),
                " ",
            ]);
        }
        let about = format!(
            "{} {}",
            tool.title().unwrap_or_default(),
            description.unwrap_or(tool.description())
        );
        [name.to_owned(), server.to_owned(), about, names, described]
    }

    /// `None` if the work was stopped.
    pub fn new(documents: impl Iterator<Item = [String; FIELDS]>) -> Option<Self> {
        let stemmer = Stemmer::create(Algorithm::English);
        // Stemming is slow, and most words come again.
        let (mut terms, mut by_word) = (HashMap::new(), HashMap::<String, usize>::new());
        let mut read = |text: String| {
            let mut found = Vec::new();
            visit_words(&text, |word| {
                found.push(by_word.get(word).copied().unwrap_or_else(|| {
                    let next = terms.len();
                    let term = *terms.entry(stemmer.stem(word).into_owned()).or_insert(next);
                    *by_word.entry(word.to_owned()).or_insert(term)
                }));
            });
            found
        };
        let mut all = Vec::new();
        for fields in documents {
            let bytes: usize = fields.iter().map(|text| text.len().min(BYTES_READ)).sum();
            all.push(effort::spend(bytes * STEPS_A_BYTE).then(|| fields.map(&mut read))?);
        }
        let mean = |field: usize| {
            all.iter().map(|fields| fields[field].len()).sum::<usize>() as f32 / all.len() as f32
        };
        let means: [f32; FIELDS] = std::array::from_fn(mean);
        let mut postings = vec![Vec::<(u32, f32)>::new(); terms.len()];
        for (document, fields) in (0..).zip(&all) {
            for ((found, weight), mean) in fields.iter().zip(WEIGHTS).zip(means) {
                let weight =
                    weight / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * found.len() as f32 / mean);
                for term in found {
                    match postings[*term].last_mut() {
                        Some((last, sum)) if *last == document => *sum += weight,
                        _ => postings[*term].push((document, weight)),
                    }
                }
            }
        }
        Some(Self { terms, postings, documents: all.len() })
    }

    /// The places of the documents that match at all, the best first.
    pub fn search(&self, query: &str) -> impl Iterator<Item = usize> + use<> {
        let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), BTreeSet::<usize>::new());
        visit_words(query, |word| terms.extend(self.terms.get(&*stemmer.stem(word))));
        let mut scores = vec![0.0; self.documents];
        for having in terms
            .into_iter()
            .map(|term| &self.postings[term])
            .take_while(|having| effort::spend(having.len() * 50))
        {
            let rarity = (1.0
                + (self.documents as f32 - having.len() as f32 + 0.5)
                    / (having.len() as f32 + 0.5))
                .ln();
            for (document, weight) in having {
                scores[*document as usize] += rarity * weight / (weight + SATURATION);
            }
        }
        let mut matching = Vec::from_iter((0..self.documents).filter(|at| scores[*at] > 0.0));
        matching.sort_by(|one, other| scores[*other].total_cmp(&scores[*one]));
        matching.into_iter()
    }
}

#[cfg(test)]
#[test]
fn a_name_with_capitals_inside_is_found_however_it_is_typed() {
    let about = |text: &str| std::array::from_fn(|_| text.to_owned());
    let index =
        Index::new(["Lists YouTube videos", "github issues"].map(about).into_iter()).unwrap();
    for (query, found) in [("youtube", 0), ("tube", 0), ("GitHub", 1)] {
        assert_eq!(Vec::from_iter(index.search(query)), [found], "{query}");
    }
}
