//! Changing a few keys of one server, and leaving comments, order and every other key as they are.

use anyhow::Context;
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::{DocumentMut, InlineTable, Item, TableLike};

use super::Config;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Null removes the key.
    Set(String, Value),
    /// Puts words ahead of `args`.
    Prepend(Vec<String>),
    /// Takes this many from its start.
    Shift(usize),
    /// Sets or removes one variable in `env`.
    Export(String, Option<String>),
}

impl Edit {
    pub fn set(key: &str, value: impl Into<Value>) -> Self {
        Self::Set(key.to_owned(), value.into())
    }

    pub fn key(&self) -> &str {
        match self {
            Self::Set(key, _) => key,
            Self::Export(..) => "env",
            Self::Prepend(_) | Self::Shift(_) => "args",
        }
    }

    /// Whether all that it would replace is the same in both.
    pub fn fits(&self, one: &Value, other: &Value) -> bool {
        match self {
            Self::Shift(count) => {
                (0..*count).all(|place| one["args"][place] == other["args"][place])
            }
            Self::Export(name, _) => one["env"][name] == other["env"][name],
            _ => one[self.key()] == other[self.key()],
        }
    }

    /// What undoes it, given the server's fields before it.
    pub fn inverse(&self, fields: &Value) -> Self {
        match self {
            Self::Prepend(words) if fields["args"].is_array() => Self::Shift(words.len()),
            Self::Export(name, _) if fields["env"].is_object() => Self::Export(name.clone(), None),
            _ => Self::set(self.key(), fields[self.key()].clone()),
        }
    }

    fn on_json(&self, server: &CstObject) -> Option<()> {
        let args = || member(server, "args")?.value()?.as_array();
        match self {
            Self::Set(key, Value::Null) => {
                std::iter::from_fn(|| member(server, key)).for_each(CstObjectProp::remove)
            }
            Self::Set(key, value) => member(server, key)
                .unwrap_or_else(|| server.append(key, CstInputValue::Null))
                .set_value(input(value)),
            Self::Prepend(words) if args().is_none() => {
                Self::set("args", words.clone()).on_json(server)?
            }
            Self::Prepend(words) => words.iter().rev().try_for_each(|word| {
                args().map(|args| drop(args.insert(0, word.as_str().into())))
            })?,
            Self::Shift(count) => {
                args()?.elements().into_iter().take(*count).for_each(|word| word.remove())
            }
            Self::Export(name, value) => {
                Self::set(name, value.clone()).on_json(&server.object_value_or_set("env"))?
            }
        }
        Some(())
    }

    fn on_toml(&self, server: &mut dyn TableLike) -> Option<()> {
        match self {
            Self::Set(key, Value::Null) => drop(server.remove(key)),
            Self::Set(key, value) => {
                let mut value = value.serialize(toml_edit::ser::ValueSerializer::new()).ok()?;
                let item = server.entry(key).or_insert(Item::None);
                item.as_value().inspect(|old| old.decor().clone_into(value.decor_mut()));
                *item = Item::Value(value);
            }
            Self::Prepend(words) if !server.contains_key("args") => {
                Self::set("args", words.clone()).on_toml(server)?
            }
            Self::Prepend(words) => words.iter().rev().try_for_each(|word| {
                server.get_mut("args")?.as_array_mut().map(|args| args.insert(0, word))
            })?,
            Self::Shift(count) => (0..*count).try_for_each(|_| {
                server.get_mut("args")?.as_array_mut().map(|args| drop(args.remove(0)))
            })?,
            Self::Export(name, value) => {
                let env = server.entry("env").or_insert(toml_edit::value(InlineTable::new()));
                Self::set(name, value.clone()).on_toml(env.as_table_like_mut()?)?
            }
        }
        Some(())
    }
}

/// Of a repeated key, clients take the last.
fn member(object: &CstObject, key: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|member| {
        member.name().and_then(|name| name.decoded_value().ok()).as_deref() == Some(key)
    })
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(value) => CstInputValue::Number(value.to_string()),
        Value::String(value) => CstInputValue::String(value.clone()),
        Value::Array(all) => CstInputValue::Array(all.iter().map(input).collect()),
        Value::Object(all) => CstInputValue::Object(
            all.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
    }
}

impl Config {
    /// The text in the file's own encoding and line endings.
    fn encode(&self, text: &str) -> Vec<u8> {
        let marked = Encoding::for_bom(&self.bytes).map(|(encoding, _)| encoding);
        let text = format!(
            "{}{}",
            if marked.is_some() { "\u{feff}" } else { "" },
            text.replace('\n', if self.bytes.contains(&b'\r') { "\r\n" } else { "\n" })
        );
        // encoding_rs writes no UTF-16.
        match marked {
            Some(encoding) if encoding == UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Some(encoding) if encoding == UTF_16BE => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            _ => text.into_bytes(),
        }
    }

    /// Nothing is written.
    pub fn edited(&self, place: &[String], edits: &[Edit]) -> anyhow::Result<Self> {
        let unexpected =
            || format!("{} is laid out in a way that can't be edited", self.path.display());
        let text = if self.is_toml {
            let mut document: DocumentMut = self.text.parse()?;
            let server = place
                .iter()
                .try_fold(document.as_item_mut(), |item, key| item.get_mut(key))
                .and_then(Item::as_table_like_mut);
            server
                .and_then(|server| edits.iter().try_for_each(|edit| edit.on_toml(server)))
                .with_context(unexpected)?;
            document.to_string()
        } else {
            let root =
                CstRootNode::parse(&self.text, &Default::default()).with_context(unexpected)?;
            let server = root.object_value().and_then(|top| {
                place.iter().try_fold(top, |object, key| member(&object, key)?.object_value())
            });
            server
                .and_then(|server| edits.iter().try_for_each(|edit| edit.on_json(&server)))
                .with_context(unexpected)?;
            root.to_string()
        };
        Self::parse(&self.path, self.encode(&text))?.with_context(unexpected)
    }
}
