//! A tool's definition, split into words once for everything that looks at it.

use std::collections::HashMap;

use serde_json::Value;
use toolgate_core::effort;
use toolgate_core::tool::ToolDefinition;

use crate::fields::{Field, fields};
use crate::lexicon::{Sentence, is_a, is_among, name_words, respelt, sentences, verb};
use crate::rating::Source;

const HEADING_STEPS: usize = 5000;

/// The little that is kept of every tool at once.
pub(crate) struct Heading<'t> {
    pub tool: &'t ToolDefinition,
    /// The name's words, without a prefix that most of the server's tools share.
    pub name: Vec<String>,
    /// The whole name's words and the first sentence's: what the tool is about.
    pub topic: Vec<String>,
}

/// All of one tool, while it is being rated.
pub(crate) struct Reading<'t> {
    pub tool: &'t ToolDefinition,
    pub name: Vec<String>,
    pub topic: Vec<String>,
    pub sentences: Vec<Sentence<'t>>,
    pub tree: &'t Value,
    pub fields: Vec<Field<'t>>,
}

fn prose(tool: &ToolDefinition) -> &str {
    Some(tool.description())
        .filter(|text| !text.trim().is_empty())
        .or(tool.title())
        .unwrap_or_default()
}

impl<'t> Heading<'t> {
    pub fn read<T>(&self, reader: impl FnOnce(&Reading<'_>) -> T) -> T {
        reader(&Reading::new(self, &self.tool.json().to_value()))
    }
    pub fn all(tools: &'t [ToolDefinition]) -> Vec<Self> {
        let wanted =
            tools.iter().take_while(|tool| effort::spend(HEADING_STEPS + prose(tool).len()));
        let mut headings: Vec<_> = wanted.map(Self::new).collect();
        while let Some(prefix) = shared_prefix(&headings) {
            for heading in headings
                .iter_mut()
                .filter(|heading| heading.name.len() > 1 && heading.name[0] == prefix)
            {
                heading.name.remove(0);
            }
        }
        headings
    }

    fn new(tool: &'t ToolDefinition) -> Self {
        let mut name = Vec::from_iter(name_words(tool.name()).into_iter().map(respelt));
        // A tool that is made from a REST API has its HTTP method in its name, as `post_search`.
        if let Some(at) = name
            .windows(2)
            .position(|pair| pair[0] == "post" && is_among(&pair[1], "search query lookup"))
        {
            name.remove(at);
        }
        let first_words = sentences(prose(tool)).take(1).flat_map(|first| first.words);
        Self { tool, topic: name.iter().cloned().chain(first_words).collect(), name }
    }
}

impl<'t> Reading<'t> {
    fn new(Heading { tool, name, topic }: &Heading<'t>, tree: &'t Value) -> Self {
        let sentences = sentences(prose(tool)).collect();
        Self {
            tool,
            name: name.clone(),
            topic: topic.clone(),
            sentences,
            tree,
            fields: fields(&tree["inputSchema"]),
        }
    }

    /// Tools with such a name hardly ever do more than look.
    pub fn is_plain_getter(&self) -> bool {
        self.name.iter().any(|word| {
            is_among(
                word,
                "get list search describe show query retrieve read count view lookup estimate",
            )
        })
    }

    /// The top-level arguments, each with its schema.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &Value)> {
        let properties = self.tree["inputSchema"]["properties"].as_object();
        properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), schema))
    }

    /// Those, and then the fields of any that is an object or a list of objects.
    pub fn parameters_and_fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        let definitions = self.tree["inputSchema"]["$defs"].as_object().into_iter().flatten();
        let inner = self
            .parameters()
            .map(|(_, schema)| schema)
            .chain(definitions.map(|(_, schema)| schema));
        let fields = inner
            .filter_map(|schema| schema.get("items").unwrap_or(schema)["properties"].as_object());
        self.parameters().chain(fields.flatten().map(|(name, schema)| (name.as_str(), schema)))
    }

    /// The first word of the topic that is of this kind.
    pub fn is_about(&self, kind: &str) -> Option<&str> {
        self.topic.iter().map(String::as_str).find(|word| is_a(kind, word))
    }

    /// Where the model's weightiest words are, the text there, and the words as a list.
    pub fn cite(&self, (words, is_in_name): (Vec<&str>, bool)) -> (Source, &str, String) {
        let has_first = |sentence: &&Sentence<'_>| {
            words
                .first()
                .is_some_and(|first| sentence.words.iter().any(|word| word.contains(first)))
        };
        let listed = match &words[..] {
            [] => "such a definition".to_owned(),
            _ => format!("words like `{}`", words.join("`, `")),
        };
        match self.sentences.iter().find(has_first).filter(|_| !is_in_name) {
            Some(sentence) => (Source::Description, sentence.text, listed),
            None => (Source::Name, self.tool.name(), listed),
        }
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.sentences.iter().flat_map(|sentence| &sentence.words).map(String::as_str)
    }
}

/// A server's name in front of its tools' names, as in `jira_get_issue`.
fn shared_prefix(readings: &[Heading<'_>]) -> Option<String> {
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
