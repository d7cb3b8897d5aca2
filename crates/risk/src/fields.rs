//! Everything that a caller can give a tool, however deep in its schema.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::lexicon::{is_among, name_words};

const MAX_UNION_DEPTH: usize = 3;
const MAX_FORMS: usize = 16;
const MAX_DEPTH: usize = 4;
const MAX_FIELDS: usize = 200;
const WORDS_READ: usize = 30;

/// An argument, or a member of one.
pub(crate) struct Field<'t> {
    pub name: &'t str,
    pub words: Vec<String>,
    pub schema: &'t Value,
    /// Its description's first words.
    pub about: Vec<String>,
    /// The strings that it may be, where the schema lists them.
    pub choices: Vec<&'t str>,
    /// It, and whatever it is in.
    pub is_required: bool,
    pub is_nested: bool,
    pub is_flag: bool,
    /// It may be any string, or a list of them.
    pub is_text: bool,
}

/// What a `$ref` within the same schema names.
pub(crate) fn resolved<'s>(schema: &'s Value, whole: &'s Value) -> &'s Value {
    let named = schema["$ref"].as_str().and_then(|name| whole.pointer(name.strip_prefix('#')?));
    named.unwrap_or(schema)
}

/// Each form that the value may have, null aside.
pub(crate) fn forms<'s>(schema: &'s Value, whole: &'s Value, depth: usize) -> Vec<&'s Value> {
    let schema = resolved(schema, whole);
    let branches = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array());
    // Zod writes `not: {}` for a value that may be left out.
    let is_nothing = |branch: &Value| branch["type"] == "null" || branch["not"] == json!({});
    let branches =
        branches.flatten().filter(|branch| depth < MAX_UNION_DEPTH && !is_nothing(branch));
    let mut all = Vec::from_iter(
        branches.take(MAX_FORMS).flat_map(|branch| forms(branch, whole, depth + 1)).take(MAX_FORMS),
    );
    if all.is_empty() || schema["properties"].is_object() {
        // Beside properties, a branch often just says which of them are required.
        all.retain(|branch| branch["properties"].is_object());
        all.insert(0, schema);
    }
    all
}

/// Its forms, with a list's items in place of the list.
fn single_forms<'s>(schema: &'s Value, whole: &'s Value) -> Vec<&'s Value> {
    let items = |form: &'s Value| form.get("items").map_or(vec![form], |own| forms(own, whole, 0));
    forms(schema, whole, 0).into_iter().flat_map(items).take(MAX_FORMS).collect()
}

/// The outer ones first.
pub(crate) fn fields(whole: &Value) -> Vec<Field<'_>> {
    let mut all = Vec::new();
    let mut objects =
        VecDeque::from_iter(forms(whole, whole, 0).into_iter().map(|form| (form, true, 0)));
    while let Some((object, is_reached, depth)) = objects.pop_front() {
        let members = object["properties"].as_object().into_iter().flatten();
        let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
        for (name, schema) in members.take(MAX_FIELDS - all.len()) {
            let own = single_forms(schema, whole);
            let is_required = is_reached && required.iter().take(MAX_FIELDS).any(|own| own == name);
            let inner =
                own.iter().filter(|form| depth < MAX_DEPTH && form["properties"].is_object());
            objects.extend(inner.map(|form| (*form, is_required, depth + 1)));
            let listed = own.iter().flat_map(|form| {
                form["enum"].as_array().into_iter().flatten().chain([&form["const"]])
            });
            let choices = Vec::from_iter(listed.filter_map(Value::as_str).take(MAX_FIELDS));
            let about =
                [&schema].into_iter().chain(&own).find_map(|form| form["description"].as_str());
            let is_text = |form: &&Value| {
                form["type"] == "string" || (form["type"].is_null() && form["properties"].is_null())
            };
            all.push(Field {
                name,
                words: name_words(name),
                schema: own
                    .iter()
                    .copied()
                    .find(is_text)
                    .filter(|form| form["description"].is_string())
                    .unwrap_or(schema),
                about: Vec::from_iter(
                    about
                        .unwrap_or_default()
                        .split(|c: char| !c.is_alphanumeric())
                        .filter(|word| !word.is_empty())
                        .take(WORDS_READ)
                        .map(str::to_lowercase),
                ),
                is_required,
                is_nested: depth > 0,
                is_flag: own.iter().any(|form| form["type"] == "boolean"),
                is_text: choices.is_empty() && own.iter().any(is_text),
                choices,
            });
        }
    }
    all
}

impl Field<'_> {
    pub fn is_named(&self, words: &str) -> bool {
        self.words.iter().any(|word| is_among(word, words))
    }

    pub fn says(&self, words: &str) -> bool {
        self.about.iter().any(|word| is_among(word, words))
    }

    pub fn says_pair(&self, first: &str, second: &str) -> bool {
        self.about.windows(2).any(|pair| is_among(&pair[0], first) && is_among(&pair[1], second))
    }

    /// As `send_to` does, or "Email the report to these addresses".
    pub fn says_where_to_mail(&self) -> bool {
        matches!(&self.words[..], [verb, to] if is_among(verb, "send email mail forward") && to == "to")
            || matches!(&self.about[..], [verb, the, ..] if is_among(verb, "email mail") && the == "the")
    }

    /// Whatever its name, as in "Python source that is executed".
    pub fn is_said_to_be_run(&self) -> bool {
        let code = "python javascript js shell bash powershell applescript lua elisp sql code script program command";
        let opening = &self.about[..self.about.len().min(4)];
        self.is_text
            && opening.iter().any(|word| is_among(word, code))
            && !opening.iter().any(|word| is_among(word, "name id path file directory identifier"))
            && (self.says("executed evaluated eval")
                || self.says_pair("to", "run execute evaluate")
                || self.says_pair("is and script body", "run"))
    }
}
