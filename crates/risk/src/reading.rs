//! A tool's definition, split into words once for everything that looks at it.

use std::collections::HashMap;

use toolgate_core::tool::ToolDefinition;

use crate::lexicon::{Sentence, is_a, name_words, sentences, verb};

pub(crate) struct Reading<'t> {
    pub tool: &'t ToolDefinition,
    /// The name's words, without a prefix that most of the server's tools share.
    pub name: Vec<String>,
    pub sentences: Vec<Sentence<'t>>,
    /// The whole name's words and the first sentence's: what the tool is about.
    pub topic: Vec<String>,
}

impl<'t> Reading<'t> {
    pub fn all(tools: &'t [ToolDefinition]) -> Vec<Self> {
        let mut readings: Vec<_> = tools.iter().map(Self::new).collect();
        while let Some(prefix) = shared_prefix(&readings) {
            for reading in readings
                .iter_mut()
                .filter(|reading| reading.name.len() > 1 && reading.name[0] == prefix)
            {
                reading.name.remove(0);
            }
        }
        readings
    }

    fn new(tool: &'t ToolDefinition) -> Self {
        let text = Some(tool.description()).filter(|text| !text.trim().is_empty()).or(tool.title());
        let (name, sentences) = (name_words(tool.name()), sentences(text.unwrap_or_default()));
        let topic = name
            .iter()
            .chain(sentences.iter().take(1).flat_map(|first| &first.words))
            .cloned()
            .collect();
        Self { tool, name, sentences, topic }
    }

    /// The first word of the topic that is of this kind.
    pub fn is_about(&self, kind: &str) -> Option<&str> {
        self.topic.iter().map(String::as_str).find(|word| is_a(kind, word))
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.sentences.iter().flat_map(|sentence| &sentence.words).map(String::as_str)
    }
}

/// A server's name in front of its tools' names, as in `jira_get_issue`.
fn shared_prefix(readings: &[Reading<'_>]) -> Option<String> {
    let mut counts = HashMap::<&str, usize>::new();
    for reading in readings.iter().filter(|reading| reading.name.len() > 1) {
        *counts.entry(&reading.name[0]).or_default() += 1;
    }
    let is_shared = |(_, count): &(&str, usize)| *count >= 3 && count * 10 > readings.len() * 8;
    counts
        .into_iter()
        .find(is_shared)
        .map(|(word, _)| word.to_owned())
        .filter(|word| verb(word).is_none())
}
