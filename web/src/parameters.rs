//! A tool's arguments, as a policy names them.

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use toolgate_core::json::{Json, Kind};

use crate::show::Text;

const DEPTH: usize = 4;
const MOST: usize = 80;
const CHOICES: usize = 50;
const CHOICES_BYTES: usize = 8 << 10;
const NAME_BYTES: usize = 512;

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

fn part<'a>(schema: Json<'a>, key: &str) -> Json<'a> {
    schema.get(key).unwrap_or(Json::NULL)
}

fn elements(list: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    list.elements().into_iter().flatten()
}

fn is_text(value: Json<'_>, wanted: &str) -> bool {
    value.as_str().is_some_and(|text| text == wanted)
}

/// The schema itself, or the first of its alternatives that isn't null.
fn chosen(schema: Json<'_>) -> Json<'_> {
    let mut alternatives =
        ["anyOf", "oneOf"].into_iter().flat_map(|key| elements(part(schema, key)));
    alternatives
        .find(|alternative| !is_text(part(*alternative, "type"), "null"))
        .filter(|_| part(schema, "type").kind() == Kind::Null)
        .unwrap_or(schema)
}

fn kind(schema: Json<'_>) -> String {
    let stated = part(schema, "type");
    let named = elements(stated).find(|kind| !is_text(*kind, "null")).unwrap_or(stated);
    named.as_str().as_deref().unwrap_or("any").brief(20)
}

fn choices(schema: Json<'_>) -> Vec<Value> {
    let listed = part(schema, "enum");
    let are_few = listed.raw().len() <= CHOICES_BYTES && elements(listed).count() <= CHOICES;
    elements(listed).take_while(|_| are_few).map(Json::to_value).collect()
}

/// Breadth first, so that the top level is never what is cut.
pub fn of(schema: &RawValue) -> Vec<Parameter> {
    let mut found = Vec::new();
    let mut level = vec![("args".to_owned(), Json::of(schema))];
    for depth in 0..DEPTH {
        for (path, parent) in std::mem::take(&mut level) {
            let properties = part(parent, "properties").members().into_iter().flatten();
            let properties = properties
                .filter(|member| member.key.len() <= NAME_BYTES)
                .map(|member| (step(&member.key), Some(member.key), member.value));
            let items = parent.get("items").map(|schema| ("[*]".to_owned(), None, schema));
            let required =
                Vec::from_iter(elements(part(parent, "required")).filter_map(Json::as_str));
            for (step, key, given) in properties.chain(items).take(MOST.saturating_sub(found.len()))
            {
                let path = format!("{path}{step}");
                let schema = chosen(given);
                found.push(Parameter {
                    path: path.clone(),
                    required: key.as_ref().is_some_and(|key| required.contains(key)),
                    name: key.filter(|_| depth == 0).map(String::from),
                    kind: kind(schema),
                    choices: choices(schema),
                    description: part(given, "description").as_str().unwrap_or_default().brief(400),
                });
                level.push((path, schema));
            }
        }
    }
    found
}
