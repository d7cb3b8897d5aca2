//! A `tools/list` that someone saved to a file.

use serde_json::Value;
use toolgate_core::tool::ToolDefinition;

#[derive(Debug, thiserror::Error)]
pub enum NotAList {
    #[error("it is not valid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error(
        "it holds no list of tools; expected a `tools/list` reply, its result, or the bare array"
    )]
    Shape,
    #[error("tool {0} in the list has no name")]
    Nameless(usize),
}

/// Takes the reply, its result or the bare array.
pub fn read_tools(bytes: &[u8]) -> Result<Vec<ToolDefinition>, NotAList> {
    let mut root: Value =
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))?;
    let tools = ["/result/tools", "/tools", ""]
        .into_iter()
        .find_map(|place| root.pointer_mut(place)?.as_array_mut().map(std::mem::take));
    let numbered = tools.ok_or(NotAList::Shape)?.into_iter().zip(1..);
    numbered.map(|(tool, number)| tool.try_into().map_err(|_| NotAList::Nameless(number))).collect()
}
