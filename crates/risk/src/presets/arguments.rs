//! The arguments that guards are about: those that take a file's path, and those that say where something goes.

use serde_json::Value;
use toolgate_core::effort;

use crate::lexicon::{is_a, is_among, name_words};
use crate::report::Tool;

const MAX_DEPTH: usize = 6;
const MAX_ARGUMENTS: usize = 400;

/// A place in a tool's arguments that its schema describes no further.
pub(super) struct Argument {
    /// As a policy writes it.
    pub path: String,
    /// The top-level argument that it is in.
    pub root: String,
    words: Vec<String>,
    about: String,
    pub is_text: bool,
    /// The schema also lets something else stand there, or on the way, so a rule on the path could be unsure.
    pub may_differ: bool,
}

pub(super) fn step(key: &str) -> String {
    let is_plain =
        !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_plain { format!(".{key}") } else { format!("[{}]", Value::from(key)) }
}

pub(super) fn path_of(root: &str) -> String {
    format!("args{}", step(root))
}

/// Each form that the value may have, null aside.
fn forms<'s>(schema: &'s Value, whole: &'s Value) -> Vec<&'s Value> {
    let resolved = |schema: &'s Value| {
        schema["$ref"]
            .as_str()
            .and_then(|name| whole.pointer(name.strip_prefix('#')?))
            .unwrap_or(schema)
    };
    let schema = resolved(schema);
    let branches = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array());
    let mut forms =
        Vec::from_iter(branches.flatten().map(resolved).filter(|branch| branch["type"] != "null"));
    if forms.is_empty() || schema["properties"].is_object() {
        // Beside properties, a branch often just says which of them are required.
        forms.retain(|branch| branch["properties"].is_object());
        forms.insert(0, schema);
    }
    forms
}

fn collect(schema: &Value, whole: &Value, at: Argument, depth: usize, found: &mut Vec<Argument>) {
    if depth > MAX_DEPTH || !effort::spend(2000) {
        return;
    }
    let about = schema["description"]
        .as_str()
        .map_or(at.about, |text| text.chars().take(160).collect::<String>().to_lowercase());
    let forms = forms(schema, whole);
    for form in forms.iter().take(8) {
        let types = Vec::from_iter(
            form["type"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&form["type"]])
                .filter_map(Value::as_str)
                .filter(|name| *name != "null"),
        );
        let inner = |path: String| Argument {
            path,
            root: at.root.clone(),
            words: at.words.clone(),
            about: about.clone(),
            is_text: types.is_empty() || types.contains(&"string"),
            may_differ: at.may_differ || forms.len() > 1 || types.len() > 1,
        };
        if found.len() == MAX_ARGUMENTS {
            return;
        } else if let Some(properties) = form["properties"].as_object() {
            for (key, schema) in properties.iter().take(MAX_ARGUMENTS) {
                let root = if depth == 0 { key.clone() } else { at.root.clone() };
                let member = Argument {
                    root,
                    words: name_words(key),
                    about: String::new(),
                    ..inner(at.path.clone() + &step(key))
                };
                collect(schema, whole, member, depth + 1, found);
            }
        } else if types == ["array"] {
            collect(&form["items"], whole, inner(format!("{}[*]", at.path)), depth + 1, found);
        } else if depth > 0 {
            let leaf = inner(at.path.clone());
            found.push(Argument {
                is_text: leaf.is_text && form["enum"].is_null(),
                may_differ: leaf.may_differ || types.is_empty(),
                ..leaf
            });
        }
    }
}

pub(super) fn of(tool: &Tool) -> Vec<Argument> {
    let schema: Value = serde_json::from_str(tool.input_schema.get()).unwrap_or_default();
    let root = Argument {
        path: "args".to_owned(),
        root: String::new(),
        words: Vec::new(),
        about: String::new(),
        is_text: false,
        may_differ: false,
    };
    let mut found = Vec::new();
    collect(&schema, &schema, root, 0, &mut found);
    found
}

impl Argument {
    fn ends_in(&self, words: &str) -> bool {
        let last =
            self.words.last().map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
        last.is_some_and(|last| {
            is_among(last, words)
                || last.strip_suffix('s').is_some_and(|last| is_among(last, words))
        })
    }

    /// A wrong guess costs little, since only a value that names a secret file is refused. So all but free text may be one.
    pub fn may_name_file(&self, tool: &Tool) -> bool {
        let mentions_file = |text: &str| {
            ["file", "path", "director", "folder"].iter().any(|word| text.contains(word))
        };
        let is_about_files = || {
            mentions_file(
                &format!("{} {:.300} {}", tool.name, tool.description, self.about).to_lowercase(),
            )
        };
        let opening = self.about.split_whitespace().take(6).collect::<Vec<_>>().join(" ");
        let is_free_text = self.ends_in("content text body data message code pattern query regex glob id type description string diff patch command script");
        self.is_text
            && (self.ends_in("path file filename filepath pathname dir directory folder cwd attachment")
                || (!is_free_text && (self.words.iter().any(|word| is_among(word, "path paths file")) || opening.contains("path")))
                || (self.ends_in("source src destination dest dst target from to input output location name original document") && is_about_files()))
    }

    pub fn is_address(&self) -> bool {
        self.is_text && self.ends_in("url uri endpoint webhook href link")
    }

    pub fn is_destination(&self) -> bool {
        let is_recipient = self.words.last().is_some_and(|word| is_a("recipient", word))
            || self
                .words
                .iter()
                .any(|word| is_among(word, "cc bcc recipient recipients addresses"));
        let is_id_of_place = self.ends_in("id name number address")
            && self.words.iter().any(|word| {
                is_among(word, "channel chat room thread conversation group contact peer recipient user phone email to")
            });
        let is_bare = self.words.len() == 1 && self.ends_in("number address contact peer handle");
        let is_elsewhere = self.words.len() > 1
            && is_among(&self.words[0], "target destination dest remote")
            || self.words.join(" ").ends_with("connection string");
        is_recipient || is_bare || is_elsewhere
            || is_id_of_place
            || self.is_address()
            || self.ends_in("host hostname domain owner repo repository user username iban remote jid phone destination dsn bucket")
    }
}
