//! A `tools/list` that someone saved to a file.

use std::collections::HashSet;

use serde_json::Value;
use toolgate_core::text::{decode_unicode, printable};
use toolgate_core::tool::ToolDefinition;

/// The longest saved list, or client's config, that the command line reads.
pub const LIST_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum NotAList {
    #[error("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")]
    Encoding,
    #[error("it is not valid JSON: {0}")]
    Syntax(String),
    #[error(
        "it holds no list of tools; expected a `tools/list` reply, its result, or the bare array"
    )]
    Shape,
    #[error("it holds the server's error instead of a list: {0}")]
    Error(String),
    #[error("tool {0} in the list has no `name`")]
    Nameless(usize),
    #[error("the `{field}` of `{tool}` is not {expected}")]
    Mistyped { tool: String, field: &'static str, expected: &'static str },
}

/// The JSON values in a file as people save one: in UTF-16, with comments, in a code fence, as the
/// event stream that curl printed, or several in a row.
pub fn read_values(bytes: &[u8]) -> Result<Vec<Value>, NotAList> {
    let text = decode_unicode(bytes).map_err(|_| NotAList::Encoding)?;
    let is_stream =
        ["data:", "event:", "id:", ":"].iter().any(|field| text.trim_start().starts_with(field));
    let payload = |line| match line {
        _ if is_stream => str::strip_prefix(line, "data:").unwrap_or_default(),
        _ if line.starts_with("```") => "",
        _ => line,
    };
    let text = text.lines().map(payload).collect::<Vec<_>>().join("\n");
    let strict =
        serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<Value>, _>>();
    strict.or_else(|error| {
        let options = jsonc_parser::ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            ..Default::default()
        };
        let lenient = jsonc_parser::parse_to_serde_value(&text, &options);
        Ok(vec![lenient.map_err(|_| NotAList::Syntax(error.to_string()))?])
    })
}

/// Takes the reply, its result or the bare array, or one of those for each page.
pub fn read_tools(bytes: &[u8]) -> Result<Vec<ToolDefinition>, NotAList> {
    tools_in(read_values(bytes)?)
}

pub fn tools_in(pages: Vec<Value>) -> Result<Vec<ToolDefinition>, NotAList> {
    let mut listed = Vec::new();
    let mut has_list = false;
    for mut page in pages {
        if let Some(message) = page["error"]["message"].as_str() {
            return Err(NotAList::Error(printable(message, 200).into_owned()));
        }
        let tools = ["/result/tools", "/tools", ""]
            .into_iter()
            .find_map(|place| page.pointer_mut(place)?.as_array_mut().map(std::mem::take));
        has_list |= tools.is_some();
        listed.extend(tools.into_iter().flatten());
    }
    let mut tools = listed
        .into_iter()
        .zip(1..)
        .map(|(tool, number)| definition(tool, number))
        .collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    tools.retain(|tool| seen.insert(tool.digest()));
    if has_list { Ok(tools) } else { Err(NotAList::Shape) }
}

/// A field that is silently passed over could lower a rating, so other spellings are read and wrong types refused.
fn definition(mut tool: Value, number: usize) -> Result<ToolDefinition, NotAList> {
    if let Some(members) =
        tool.as_object_mut().filter(|members| !members.contains_key("inputSchema"))
    {
        // As the Python SDK dumps it.
        members.extend(
            members.get("input_schema").map(|schema| ("inputSchema".to_owned(), schema.clone())),
        );
    }
    for (own, spelt) in
        [("readOnlyHint", "read_only_hint"), ("destructiveHint", "destructive_hint")]
    {
        let given = [own, spelt]
            .map(|name| tool["annotations"][name].clone())
            .into_iter()
            .find(|hint| !hint.is_null());
        if let Some(hint) = given
            .and_then(|hint| hint.as_bool().or_else(|| hint.as_str()?.to_lowercase().parse().ok()))
        {
            tool["annotations"][own] = hint.into();
        }
    }
    let is_described_in_text = matches!(tool["description"], Value::Null | Value::String(_));
    let tool = ToolDefinition::try_from(tool).map_err(|_| NotAList::Nameless(number))?;
    match is_described_in_text {
        true => Ok(tool),
        false => Err(NotAList::Mistyped {
            tool: printable(tool.name(), 80).into_owned(),
            field: "description",
            expected: "text",
        }),
    }
}
