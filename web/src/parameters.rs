//! A tool's arguments, as a policy names them.

use serde::Serialize;
use serde_json::Value;

use crate::show::Text;

const DEPTH: usize = 4;
const MOST: usize = 80;
const CHOICES: usize = 50;

#[derive(Serialize)]
pub struct Parameter {
    /// Such as `args.items[*].price`.
    pub path: String,
    /// Its key, if it is at the top level.
    pub name: Option<String>,
    pub kind: String,
    pub required: bool,
    pub choices: Vec<Value>,
    #[serde(skip)]
    pub description: String,
}

fn step(key: &str) -> String {
    let is_plain =
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_plain { format!(".{key}") } else { format!("[{}]", Value::from(key)) }
}

/// The schema itself, or the first of its alternatives that isn't null.
fn chosen(schema: &Value) -> &Value {
    let mut alternatives =
        ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    alternatives
        .find(|alternative| alternative["type"] != "null")
        .filter(|_| schema["type"].is_null())
        .unwrap_or(schema)
}

fn kind(schema: &Value) -> String {
    let named = schema["type"]
        .as_array()
        .map_or(Some(&schema["type"]), |kinds| kinds.iter().find(|kind| *kind != "null"));
    named.and_then(Value::as_str).unwrap_or("any").brief(20)
}

/// Breadth first, so that the top level is never what is cut.
pub fn of(schema: &Value) -> Vec<Parameter> {
    let (mut found, mut level) = (Vec::new(), vec![("args".to_owned(), schema)]);
    for depth in 0..DEPTH {
        for (path, parent) in std::mem::take(&mut level) {
            let properties = parent["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, schema)| (Some(key), step(key), schema));
            let elements = parent.get("items").map(|schema| (None, "[*]".to_owned(), schema));
            for (key, step, given) in
                properties.chain(elements).take(MOST.saturating_sub(found.len()))
            {
                let (path, schema) = (format!("{path}{step}"), chosen(given));
                found.push(Parameter {
                    path: path.clone(),
                    name: key.filter(|_| depth == 0).cloned(),
                    kind: kind(schema),
                    required: parent["required"]
                        .as_array()
                        .zip(key)
                        .is_some_and(|(required, key)| required.iter().any(|name| name == key)),
                    choices: schema["enum"]
                        .as_array()
                        .filter(|choices| choices.len() <= CHOICES)
                        .cloned()
                        .unwrap_or_default(),
                    description: given["description"].as_str().unwrap_or_default().brief(400),
                });
                level.push((path, schema));
            }
        }
    }
    found
}
