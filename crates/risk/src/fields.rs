//! Everything that a caller can give a tool, however deep in its schema.

use std::collections::VecDeque;

use serde_json::{Value, json};
use toolgate_core::effort;

use crate::lexicon::{NEGATIONS, is_among, name_words};

const MAX_UNION_DEPTH: usize = 3;
const MAX_FORMS: usize = 16;
const MAX_DEPTH: usize = 4;
const MAX_ARGUMENTS: usize = 2000;
/// With nested ones, of which a schema that refers to itself has no end.
const MAX_FIELDS: usize = 200;
pub(crate) const MAX_CHOICES: usize = 1000;
const CHOICE_CHARS: usize = 80;
pub(crate) const ABOUT_CHARS: usize = 200;
const MAX_REFERENCE_BYTES: usize = 500;
const FIELD_STEPS: usize = 2000;
const UNIONS: [&str; 3] = ["anyOf", "oneOf", "allOf"];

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
    let name = schema["$ref"].as_str().filter(|name| name.len() <= MAX_REFERENCE_BYTES);
    let named = name.and_then(|name| whole.pointer(name.strip_prefix('#')?));
    named.unwrap_or(schema)
}

/// Each form that the value may have, null aside.
pub(crate) fn forms<'s>(schema: &'s Value, whole: &'s Value, depth: usize) -> Vec<&'s Value> {
    let schema = resolved(schema, whole);
    if depth >= MAX_UNION_DEPTH {
        return vec![schema];
    }
    let branches = UNIONS.iter().filter_map(|key| schema[key].as_array()).flatten();
    // Zod writes `not: {}` for a value that may be left out.
    let is_nothing = |branch: &Value| branch["type"] == "null" || branch["not"] == json!({});
    let branches = branches.take(2 * MAX_FORMS).filter(|branch| !is_nothing(branch));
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

fn has_type(form: &Value, wanted: &str) -> bool {
    let listed = form["type"].as_array().into_iter().flatten().take(MAX_FORMS);
    listed.chain([&form["type"]]).any(|own| own == wanted)
}

/// Its own, and those of its branches, however many those are.
fn choices<'s>(schema: &'s Value, forms: &[&'s Value]) -> Vec<&'s str> {
    let branches = UNIONS.iter().filter_map(|key| schema[key].as_array()).flatten();
    let listed = ([schema].into_iter().chain(forms.iter().copied()).chain(branches))
        .flat_map(|form| form["enum"].as_array().into_iter().flatten().chain([&form["const"]]));
    let texts = listed.take(MAX_CHOICES).filter_map(Value::as_str);
    let mut all = Vec::from_iter(texts.map(|choice| start_of(choice, CHOICE_CHARS)));
    all.sort_unstable();
    all.dedup();
    all
}

pub(crate) fn start_of(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// The outer ones first.
pub(crate) fn fields(whole: &Value) -> Vec<Field<'_>> {
    let mut all = Vec::new();
    let mut objects =
        VecDeque::from_iter(forms(whole, whole, 0).into_iter().map(|form| (form, true, 0)));
    while let Some((object, is_reached, depth)) = objects.pop_front() {
        let most = if depth == 0 { MAX_ARGUMENTS } else { MAX_FIELDS };
        let members = object["properties"].as_object().into_iter().flatten();
        let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
        for (name, schema) in members.take(most.saturating_sub(all.len())) {
            let own = single_forms(schema, whole);
            let is_required = is_reached && required.iter().take(most).any(|own| own == name);
            let inner =
                own.iter().filter(|form| depth < MAX_DEPTH && form["properties"].is_object());
            objects.extend(inner.map(|form| (*form, is_required, depth + 1)));
            let choices = choices(schema, &own);
            if !effort::spend(FIELD_STEPS + choices.len() * CHOICE_CHARS) {
                return all;
            }
            let is_text = |form: &&Value| {
                has_type(form, "string") || (form["type"].is_null() && form["properties"].is_null())
            };
            let described = [schema]
                .into_iter()
                .chain(own.iter().copied())
                .find(|form| form["description"].is_string());
            let about = described.and_then(|form| form["description"].as_str()).unwrap_or_default();
            let about = start_of(about, ABOUT_CHARS).split(|c: char| !c.is_alphanumeric());
            all.push(Field {
                name,
                words: name_words(name),
                schema: described.unwrap_or(schema),
                about: about.filter(|word| !word.is_empty()).map(str::to_lowercase).collect(),
                is_required,
                is_nested: depth > 0,
                is_flag: own.iter().any(|form| has_type(form, "boolean")),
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
        let is_named = matches!(&self.words[..], [verb, to] if is_among(verb, "send email mail forward") && to == "to");
        let is_said = matches!(&self.about[..], [verb, the, _, to, ..] if is_among(verb, "email mail") && the == "the" && to == "to");
        self.is_text && (is_named || is_said)
    }

    /// Whatever its name, as in "Python source that is executed".
    pub fn is_said_to_be_run(&self) -> bool {
        let languages = "python javascript js shell bash powershell applescript lua elisp sql";
        let opens_with = |words| self.about.iter().take(4).any(|word| is_among(word, words));
        let is_run = self.says("executed")
            || self.says_pair("to", "run execute")
            || self.says_pair("is and script body", "run");
        // People's code is also evaluated by reading it.
        let is_evaluated = opens_with(languages)
            && self.says("evaluate evaluated eval")
            && !opens_with("code source");
        self.is_text
            && (is_evaluated
                || (is_run && (opens_with(languages) || opens_with("code script program command"))))
            && !opens_with("name id path file directory identifier search clause")
            && !self.says(NEGATIONS)
    }
}
