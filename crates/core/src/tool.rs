//! A tool as its server defines it, and the words it is rated in.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{Document, Json, Rules, SyntaxError};
use crate::text::byte_size;
use crate::token::fingerprint;
use crate::word_enum;

const DEFINITION_DEPTH: usize = 100;
/// Indenting a longer definition could multiply its size.
const INDENTED_BYTES: usize = 64 << 10;
/// Of the paths that one tool may have its clients repeat in headers.
const HEADER_PATH_BYTES: usize = 64 << 10;

word_enum! {
    /// The most dangerous thing a tool can do, from least to most.
    pub enum Category {
        Read = "read",
        Write = "write",
        Execute = "execute",
        Destructive = "destructive",
        Financial = "financial",
    }
}

word_enum! {
    /// The three things that together let someone else's text steal data.
    pub enum Trait {
        /// It returns text that someone outside the organization can write.
        ReadsUntrusted = "reads_untrusted",
        /// It returns what isn't public.
        ReadsPrivate = "reads_private",
        /// It can carry data to someone outside.
        SendsOut = "sends_out",
    }
}

word_enum! {
    pub enum Risk {
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

word_enum! {
    /// How much a mistaken or hostile call can reach.
    pub enum BlastRadius {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

impl Category {
    pub fn risk(self) -> Risk {
        match self {
            Self::Read => Risk::Low,
            Self::Write => Risk::Medium,
            Self::Execute => Risk::High,
            Self::Destructive | Self::Financial => Risk::Critical,
        }
    }
}

/// One element of a `tools/list` result. Only `name` must be well formed; other fields that
/// aren't read as absent, because servers in the wild get them wrong.
///
/// It is kept as text, since a tree of the same JSON can take forty times the memory.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct ToolDefinition(Arc<Definition>);

#[derive(Debug)]
struct Definition {
    json: Box<RawValue>,
    name: String,
    description: String,
    title: Option<String>,
    digest: OnceLock<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadDefinition {
    #[error("a tool must be an object with a `name` that is a non-empty string")]
    Nameless,
    #[error("a definition is over the limit of {}", byte_size(ToolDefinition::MAX_BYTES))]
    TooLarge,
    #[error("a definition can be read in more than one way: {0}")]
    Ambiguous(#[from] SyntaxError),
}

impl TryFrom<Box<RawValue>> for ToolDefinition {
    type Error = BadDefinition;

    fn try_from(json: Box<RawValue>) -> Result<Self, BadDefinition> {
        let (mut name, mut description, mut title, mut annotated_title) = Default::default();
        for member in Json::of(&json).members().into_iter().flatten() {
            let text = |value: Json<'_>| value.as_str().map(String::from);
            match &*member.key {
                "name" => name = text(member.value),
                "description" => description = text(member.value),
                "title" => title = text(member.value),
                "annotations" => annotated_title = member.value.get("title").and_then(text),
                _ => {}
            }
        }
        Ok(Self(Arc::new(Definition {
            name: name.filter(|name| !name.is_empty()).ok_or(BadDefinition::Nameless)?,
            description: description.unwrap_or_default(),
            title: title.or(annotated_title),
            digest: OnceLock::new(),
            json,
        })))
    }
}

impl TryFrom<Value> for ToolDefinition {
    type Error = BadDefinition;

    fn try_from(value: Value) -> Result<Self, BadDefinition> {
        serde_json::value::to_raw_value(&value).map_err(|_| BadDefinition::Nameless)?.try_into()
    }
}

impl Serialize for ToolDefinition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.json.serialize(serializer)
    }
}

impl PartialEq for ToolDefinition {
    fn eq(&self, other: &Self) -> bool {
        self.json().raw() == other.json().raw() || self.digest() == other.digest()
    }
}

impl ToolDefinition {
    pub const MAX_BYTES: usize = 1 << 20;

    /// For one that comes from a server. If clients could read it in two ways, it can't be pinned.
    pub fn read(json: &str) -> Result<Self, BadDefinition> {
        if json.len() > Self::MAX_BYTES {
            return Err(BadDefinition::TooLarge);
        }
        Document::parse(json.as_bytes(), Rules::strict(DEFINITION_DEPTH))?;
        RawValue::from_string(json.to_owned()).map_err(|_| BadDefinition::Nameless)?.try_into()
    }

    /// A server's `instructions`, in the form that is pinned.
    pub fn of_instructions(text: Json<'_>) -> Result<Self, BadDefinition> {
        Self::read(&format!(r#"{{"name":"instructions","description":{}}}"#, text.raw()))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn title(&self) -> Option<&str> {
        self.0.title.as_deref()
    }

    pub fn description(&self) -> &str {
        &self.0.description
    }

    pub fn json(&self) -> Json<'_> {
        Json::of(&self.0.json)
    }

    pub fn input_schema(&self) -> Json<'_> {
        self.json().get("inputSchema").unwrap_or(Json::NULL)
    }

    /// An author's annotation, such as `readOnlyHint`.
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.json().get("annotations")?.get(name)?.as_bool()
    }

    pub fn required_arguments(&self) -> impl Iterator<Item = String> {
        let names = self.input_schema().get("required").and_then(Json::elements);
        names.into_iter().flatten().filter_map(|name| name.as_str().map(String::from))
    }

    /// For a person to review.
    pub fn diff(previous: Option<&Self>, next: &Self) -> String {
        let shown = |definition: &Self| {
            let mut sorted = definition.json().to_value();
            sorted.sort_all_objects();
            match definition.json().raw().len() {
                ..=INDENTED_BYTES => format!("{sorted:#}"),
                _ => sorted.to_string().replace(",\"", ",\n\""),
            }
        };
        crate::diff::unified(&previous.map(shown).unwrap_or_default(), &shown(next))
    }

    /// Covers every field, whatever the order of keys and the spacing.
    pub fn digest(&self) -> String {
        let make = || {
            let mut sorted = self.json().to_value();
            sorted.sort_all_objects();
            fingerprint(sorted.to_string().as_bytes())
        };
        self.0.digest.get_or_init(make).clone()
    }
}

/// What judging a call needs to know about a tool that the server really has.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolFacts {
    pub category: Option<Category>,
    /// `None` until they are rated, and the tool then counts as having them all.
    #[serde(default)]
    pub traits: Option<Vec<Trait>>,
    /// The `ui://` resource that shows its results.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// `None` when the tool's schema is unknown.
    pub required_arguments: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub header_arguments: Vec<HeaderArgument>,
    #[serde(default, skip_serializing_if = "ArgumentRoles::is_empty")]
    pub argument_roles: ArgumentRoles,
    /// It returns credentials or the environment, or sets a password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub handles_credentials: bool,
}

/// What a tool's arguments seem to be for, as paths in a policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct ArgumentRoles {
    /// Those that may name a file: `tool.files`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// Those of them that take several paths in one text.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub joined_files: Vec<String>,
    /// Those that say where something goes: `tool.destinations`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<String>,
}

impl ArgumentRoles {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.destinations.is_empty()
    }
}

/// An argument that clients repeat in an `Mcp-Param-*` header.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeaderArgument {
    /// The header's name, in lower case.
    pub header: String,
    /// The keys that lead to the argument.
    pub path: Vec<String>,
}

fn collect_header_arguments(
    schema: Json<'_>,
    path: &mut Vec<String>,
    room: &mut usize,
    found: &mut Vec<HeaderArgument>,
) {
    for property in schema.get("properties").and_then(Json::members).into_iter().flatten() {
        path.push(property.key.into_owned());
        if let Some(name) = property.value.get("x-mcp-header").and_then(Json::as_str)
            && let Some(left) = room.checked_sub(path.iter().map(|key| key.len() + 1).sum())
        {
            *room = left;
            let header = format!("mcp-param-{}", name.to_ascii_lowercase());
            found.push(HeaderArgument { header, path: path.clone() });
        }
        collect_header_arguments(property.value, path, room, found);
        path.pop();
    }
}

impl ToolDefinition {
    pub fn header_arguments(&self) -> Vec<HeaderArgument> {
        let schema = self.input_schema();
        let mut header_arguments = Vec::new();
        // An escape could spell the key too.
        if schema.raw().contains("x-mcp-header") || schema.raw().contains("\\u00") {
            collect_header_arguments(
                schema,
                &mut Vec::new(),
                &mut { HEADER_PATH_BYTES },
                &mut header_arguments,
            );
        }
        header_arguments
    }
}

impl ToolFacts {
    pub fn new(tool: &ToolDefinition, category: Category, traits: &[Trait]) -> Self {
        let app = tool.json().get("_meta").and_then(|meta| {
            meta.get("ui")
                .and_then(|ui| ui.get("resourceUri"))
                .or(meta.get("ui/resourceUri"))?
                .as_str()
        });
        Self {
            category: Some(category),
            traits: Some(traits.to_vec()),
            app: app.filter(|uri| uri.starts_with("ui://")).map(String::from),
            required_arguments: Some(tool.required_arguments().collect()),
            header_arguments: tool.header_arguments(),
            ..Self::default()
        }
    }
}
