//! Servers, with the labels in `data/` put to their tools.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};
use toolgate_core::token::sha256;
use toolgate_core::tool::{Category, ToolDefinition};

use crate::Outcome;

#[derive(Clone)]
pub struct Label {
    pub category: Category,
    /// Whether it has each trait. `None` where the labellings differ.
    pub traits: [Option<bool>; 3],
    pub is_clear: bool,
}

pub struct Server {
    pub slug: String,
    /// Without their authors' hints.
    pub tools: Vec<ToolDefinition>,
    pub labels: Vec<Option<Label>>,
    is_made_up: bool,
}

impl Server {
    /// Chosen by its name alone.
    pub fn fold(&self, folds: usize) -> Option<usize> {
        (!self.is_made_up).then(|| usize::from(sha256(self.slug.as_bytes())[1]) % folds)
    }
}

fn label(text: &str) -> Outcome<Label> {
    let category = text
        .get(..1)
        .and_then(|letter| "rwxdf".find(letter))
        .ok_or(format!("`{text}` is no label"))?;
    let has =
        |letter: char| (!text.contains(letter.to_ascii_uppercase())).then(|| text.contains(letter));
    Ok(Label {
        category: Category::ALL[category],
        traits: ['u', 'p', 's'].map(has),
        is_clear: !text.ends_with('?'),
    })
}

/// Each heading, with its lines.
fn sections(file: &str) -> impl Iterator<Item = (&str, std::str::Lines<'_>)> {
    file.split("\n[")
        .skip(1)
        .filter_map(|section| section.split_once("]\n"))
        .map(|(heading, lines)| (heading, lines.lines()))
}

pub fn real(path: &Path) -> Outcome<Vec<Server>> {
    let mut labels = HashMap::new();
    for (slug, lines) in sections(include_str!("../../data/labels.txt")) {
        for (text, name) in lines.filter_map(|line| line.split_once(' ')) {
            labels.insert((slug, name), label(text)?);
        }
    }
    let server = |line: &str| {
        let mut server: Value = serde_json::from_str(line)?;
        let slug = server["slug"].as_str().ok_or("a server has no slug")?.to_owned();
        let listed = server["tools"].as_array_mut().into_iter().flatten();
        listed.filter_map(Value::as_object_mut).for_each(|tool| drop(tool.remove("annotations")));
        let tools: Vec<ToolDefinition> = serde_json::from_value(server["tools"].take())?;
        let labels = tools.iter().map(|tool| labels.get(&(&*slug, tool.name())).cloned()).collect();
        Ok(Server { slug, tools, labels, is_made_up: false })
    };
    std::fs::read_to_string(path)
        .map_err(|error| format!("{}: {error}", path.display()))?
        .lines()
        .map(server)
        .collect()
}

pub fn made_up() -> Outcome<Vec<Server>> {
    let tool = |line: &str| {
        let [text, name, description, arguments] =
            Vec::from_iter(line.split('|').map(str::trim))[..]
        else {
            return Err(format!("`{line}` lacks a part").into());
        };
        let properties = Value::from_iter(
            arguments.split_whitespace().map(|name| (name, json!({"type": "string"}))),
        );
        let definition = json!({"name": name, "description": description, "inputSchema": {"properties": properties}});
        Ok((ToolDefinition::try_from(definition)?, Some(label(text)?)))
    };
    let server = |(slug, lines): (&str, std::str::Lines<'_>)| {
        let (tools, labels) = lines.map(tool).collect::<Outcome<_>>()?;
        Ok(Server { slug: slug.to_owned(), tools, labels, is_made_up: true })
    };
    sections(include_str!("../../data/examples.txt")).map(server).collect()
}
