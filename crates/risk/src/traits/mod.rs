//! The three traits that rules across calls go by. A missed trait is a hole and a false one is only
//! a question, so a tool has one if a rule finds it or the model thinks it at all likely.

mod sending;
mod untrusted;

use serde::{Deserialize, Serialize};
use toolgate_core::text::printable;
use toolgate_core::tool::{Category, Trait};
use utoipa::ToSchema;

use crate::lexicon::{is_a, is_among, name_words, verb};
use crate::model::Opinion;
use crate::parameters::{Takes, takes};
use crate::rating::{QUOTE_CHARS, Source};
use crate::reading::Reading;

/// How likely each trait must be. In cross-validation, these two find about nine in ten.
const LIKELY_UNTRUSTED: f32 = 0.07;
const LIKELY_SENDING: f32 = 0.1;
/// Private data is easier to tell, and a false one has every fetch of a web page asked about.
const LIKELY_PRIVATE: f32 = 0.25;
/// Files and notes are read all day, and are seldom an outsider's.
const LIKELY_OF_OWN_TEXT: f32 = 0.6;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TraitEvidence {
    #[serde(rename = "trait")]
    pub name: Trait,
    pub source: Source,
    /// From the definition, with invisible characters made visible.
    pub quote: String,
    pub reason: String,
}

type Clue<'r> = Option<(Source, &'r str, String)>;

impl Reading<'_> {
    fn taking(&self, wanted: Takes, reason: &str) -> Clue<'_> {
        let (name, _) =
            self.parameters().find(|(name, schema)| takes(name, schema, self) == Some(wanted))?;
        Some((Source::Parameter, name, reason.to_owned()))
    }

    /// The word that the name is about: `issue` in `get_issue_body`, and `labels` in `list_issue_labels`.
    pub fn head(&self, is_noun: impl Fn(&str) -> bool) -> Option<&str> {
        let phrase =
            self.name.split(|word| is_among(word, "by for from to in on of with")).next()?;
        let is_filler = |word: &str| {
            verb(word).is_some() && !is_noun(word)
                || is_among(
                    word,
                    "body content contents text details detail info history data context title chunk tree tool v1 v2",
                )
        };
        phrase.iter().map(String::as_str).rev().find(|word| !is_filler(word))
    }

    fn subject(&self, kind: &str) -> Option<&str> {
        self.head(|word| is_a(kind, word)).filter(|head| is_a(kind, head))
    }

    fn by_name(&self, word: &str, reason: &str) -> Clue<'_> {
        Some((Source::Name, self.tool.name(), format!("`{word}` {reason}")))
    }

    /// An address that the caller gives, as opposed to a setting or a link to keep.
    fn address(&self, reason: &str) -> Clue<'_> {
        let required = Vec::from_iter(self.tool.required_arguments().take(100));
        let is_dialled = |name: &str| {
            let words = name_words(name);
            words.last().is_some_and(|last| {
                last != "uri" || self.topic.iter().any(|word| is_among(word, "http https"))
            }) && (words.len() == 1 || required.iter().any(|own| own == name))
        };
        let found = self.parameters().find(|(name, schema)| {
            takes(name, schema, self) == Some(Takes::Url) && is_dialled(name)
        });
        // A reader that takes its sources as objects.
        let reads = self.name.first().is_some_and(|verb| is_among(verb, "read fetch load extract"));
        let found = found
            .or_else(|| self.parameters_and_fields().find(|(name, _)| reads && *name == "url"));
        let is_named = self.name.windows(2).any(|pair| {
            is_among(&pair[0], "read fetch open visit load scrape")
                && is_among(&pair[1], "url urls")
        });
        // As in "reads a file or a URL", where the parameter is named for the other choice.
        let offered = self.sentences.first().filter(|first| {
            let is_url = |word: &String| is_among(word, "url urls");
            let mut choices = first.words.split(|word| word == "or").skip(1);
            choices.any(|choice| choice.iter().take(3).any(is_url))
                && !first.words.iter().any(|word| is_among(word, "id ids"))
        });
        let (source, quote) = found
            .map(|(name, _)| (Source::Parameter, name))
            .or(is_named.then(|| (Source::Name, self.tool.name())))
            .or(offered.map(|first| (Source::Description, first.text)))?;
        Some((source, quote, reason.to_owned()))
    }

    /// One tool for a whole API can do whatever any of its routes does.
    pub fn makes_any_request(&self) -> bool {
        let has = |names| self.parameters().any(|(name, _)| is_among(name, names));
        self.name.iter().any(|word| is_among(word, "request call"))
            && !self.name.first().is_some_and(|verb| is_among(verb, "get list describe"))
            && has("method")
            && has("path url endpoint service")
    }

    fn any_request(&self) -> Clue<'_> {
        self.makes_any_request()
            .then(|| (Source::Parameter, "method", "it makes any request of an API".to_owned()))
    }

    fn is_in_browser(&self) -> bool {
        let whole_name = name_words(self.tool.name());
        whole_name.iter().any(|word| is_among(word, "browser playwright puppeteer"))
    }
}

/// At most one for each trait.
pub(crate) fn of(
    reading: &Reading<'_>,
    category: Category,
    opinion: &Opinion<'_>,
) -> Vec<TraitEvidence> {
    let returns_data = matches!(category, Category::Read | Category::Execute);
    let learned = |name: Trait| {
        let needs = match name {
            Trait::ReadsPrivate => LIKELY_PRIVATE,
            Trait::ReadsUntrusted if reading.is_about_own_text() => LIKELY_OF_OWN_TEXT,
            Trait::ReadsUntrusted => LIKELY_UNTRUSTED,
            Trait::SendsOut => LIKELY_SENDING,
        };
        (opinion.of_trait(name) >= needs).then(|| {
            let (source, quote, words) = reading.cite(opinion.words_for_trait(name));
            (
                source,
                quote,
                format!("tools with {words}, on servers like this one, are often labelled so"),
            )
        })
    };
    let clue = |name: Trait| match name {
        Trait::ReadsUntrusted => {
            reading.reads_untrusted().filter(|_| returns_data).or_else(|| learned(name))
        }
        Trait::ReadsPrivate if reading.is_in_browser() => None,
        Trait::ReadsPrivate => learned(name).or_else(|| {
            reading.taking(Takes::Path, "it reads files").filter(|_| category == Category::Read)
        }),
        Trait::SendsOut => reading
            .sends_out(category)
            .or_else(|| reading.types_into_page())
            .or_else(|| learned(name).filter(|_| !reading.only_points() && !reading.only_stores())),
    };
    let evidence = Trait::ALL.iter().filter_map(|&name| {
        let (source, quote, reason) = clue(name)?;
        Some(TraitEvidence {
            name,
            source,
            quote: printable(quote, QUOTE_CHARS).into_owned(),
            reason,
        })
    });
    evidence.collect()
}
