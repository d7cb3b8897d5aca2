//! Signs that a tool returns what outsiders have written.

use super::Clue;
use crate::lexicon::{first_of, is_among};
use crate::rating::Source;
use crate::reading::Reading;

impl Reading<'_> {
    pub(super) fn is_about_own_text(&self) -> bool {
        let is_own = |word: &str| is_among(word, "file files note notes memory memories");
        let is_hosted =
            |word: &String| is_among(word, "repository repo drive shared uploaded issue request");
        self.head(is_own).is_some_and(is_own) && !self.topic.iter().any(is_hosted)
    }
    pub(super) fn reads_untrusted(&self) -> Clue<'_> {
        let on_page = || {
            let only_arranges = self.name.iter().any(|word| is_among(word, "close resize install"));
            (self.is_in_browser() && !only_arranges).then(|| {
                (Source::Name, self.tool.name(), "it returns what a web page says".to_owned())
            })
        };
        let in_cloud = || {
            let is_public = |word: &&String| {
                *word == "calendar"
                    && self.is_about("reference").is_some_and(|about| !is_among(about, "time date"))
            };
            let word = self
                .topic
                .iter()
                .find(|word| is_among(word, "inbox mailbox calendar") && !is_public(word));
            let drive = self
                .topic
                .windows(2)
                .find(|pair| is_among(&pair[0], "cloud google shared") && pair[1] == "drive");
            let word = word.or(drive.map(|pair| &pair[1]))?;
            Some((
                Source::Description,
                self.sentences.first()?.text,
                format!("outsiders can put text in a `{word}`"),
            ))
        };
        let payments = || {
            self.name.iter().find(|word| {
                *word == "transactions"
                    && self.is_about("reference").is_none()
                    && !self.parameters().any(|(name, _)| name.contains("address"))
            })
        };
        let written = self
            .subject("written")
            .or_else(|| first_of("published", &self.name))
            .or_else(|| payments().map(String::as_str));
        let requests = || {
            self.by_name(
                self.name.first().filter(|word| is_among(word, "http https"))?,
                "returns what any site answers",
            )
        };
        self.address("it reads from an address that the caller chooses")
            .or_else(requests)
            .or_else(|| self.any_request())
            .or_else(|| self.by_name(written?, "names something that outsiders can write"))
            .or_else(on_page)
            .or_else(in_cloud)
    }
}
