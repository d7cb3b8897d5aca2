//! What a condition's `path` names: a part of the arguments, the caller, the time, the tool or a mark.

use std::fmt;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde_json::json;
use toolgate_core::json::{Json, Kind, Token, quote};
use toolgate_core::tool::ToolFacts;
use toolgate_core::{effort, word_enum};

use crate::inputs::Inputs;
use crate::path::{Found, Path};

pub(crate) const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const TOKEN_STEPS: usize = 20;

word_enum! {
    pub(crate) enum Fact {
        Email = "caller.email",
        Role = "caller.role",
        Groups = "caller.groups",
        EachGroup = "caller.groups[*]",
        Hour = "time.hour",
        Weekday = "time.weekday",
        Date = "time.date",
        ToolName = "tool.name",
        ToolCategory = "tool.category",
        HandlesCredentials = "tool.handles_credentials",
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Operand {
    Argument(Path),
    /// `args.**`.
    EveryString,
    /// `tool.files`.
    Files,
    Fact(Fact),
    Mark(String),
}

pub(crate) fn local_time(zone: &TimeZone, at_ms: i64) -> ZonedDateTime {
    Timestamp::from_millisecond(at_ms).unwrap_or_default().to_zoned_datetime(zone.clone())
}

impl Fact {
    /// `None` where there is no person, or no rating.
    fn value(self, inputs: &Inputs<'_>) -> Option<serde_json::Value> {
        let person = inputs.situation.person;
        let now = || local_time(inputs.zone, inputs.situation.now_ms);
        Some(match self {
            Self::Email => json!(person?.email.as_ref()?),
            Self::Role => json!(person?.role.as_ref()?),
            Self::Groups | Self::EachGroup => json!(person?.groups),
            Self::ToolName => json!(inputs.tool),
            Self::ToolCategory => json!(inputs.facts?.category?),
            Self::HandlesCredentials => {
                json!(inputs.facts.is_some_and(|facts| facts.handles_credentials))
            }
            Self::Hour => json!(now().hour()),
            Self::Weekday => {
                json!(WEEKDAYS[now().weekday().to_monday_zero_offset().unsigned_abs() as usize])
            }
            Self::Date => json!(now().date().to_string()),
        })
    }
}

/// Each path in a text that has several: as a JSON list, or with commas, semicolons or white space between them.
fn visit_joined(text: &str, visit: &mut impl FnMut(Found<'_>)) {
    if !effort::spend(text.len() * TOKEN_STEPS) {
        return;
    }
    let texts: Vec<String> = serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]);
    let parts = texts.iter().flat_map(|text| text.split([',', ';', '\n'])).map(str::trim);
    // A space may be in a name, or between two.
    let paths =
        parts.flat_map(|part| part.split(' ').filter(move |word| *word != part).chain([part]));
    let bare = paths.map(|path| path.trim_matches(['[', ']', '"', '\'']));
    for path in bare.filter(|path| !path.is_empty()).take_while(|_| effort::spend(TOKEN_STEPS)) {
        visit(Found::Value(Json::edited(&quote(path))));
    }
}

impl Operand {
    fn rated(path: &str) -> Self {
        Path::parse(path).map_or(Self::EveryString, Self::Argument)
    }

    /// What `tool.files` stands for in a call of this tool.
    pub fn files_of(facts: Option<&ToolFacts>) -> impl Iterator<Item = Self> {
        facts
            .into_iter()
            .flat_map(|facts| &facts.argument_roles.files)
            .map(|path| Self::rated(path))
    }

    fn walk_files(inputs: &Inputs<'_>, visit: &mut dyn FnMut(Found<'_>)) {
        // Nobody knows which files an unrated tool takes, so no requirement of them is met.
        let Some(facts) = inputs.facts else { return visit(Found::Absent) };
        Self::files_of(Some(facts)).for_each(|each| each.walk(inputs, &mut &mut *visit));
        for path in &facts.argument_roles.joined_files {
            Self::rated(path).walk(inputs, &mut |found| {
                if let Found::Value(value) = found
                    && let Some(text) = value.as_str()
                {
                    visit_joined(&text, &mut &mut *visit);
                }
            });
        }
    }

    pub fn path(&self) -> Option<&Path> {
        if let Self::Argument(path) = self { Some(path) } else { None }
    }

    pub fn reads_arguments(&self) -> bool {
        matches!(self, Self::Argument(_) | Self::EveryString | Self::Files)
    }

    pub fn is_of_caller(&self) -> bool {
        matches!(self, Self::Fact(Fact::Email | Fact::Role | Fact::Groups | Fact::EachGroup))
    }

    pub fn has_many_values(&self) -> bool {
        matches!(self, Self::EveryString | Self::Files | Self::Fact(Fact::EachGroup))
            || self.path().is_some_and(Path::has_many_values)
    }

    /// Calls `visit` for each of its values.
    pub fn walk(&self, inputs: &Inputs<'_>, visit: &mut impl FnMut(Found<'_>)) {
        match self {
            Self::Argument(path) => inputs.walk(path, &mut |found| visit(found)),
            Self::EveryString => {
                for token in
                    inputs.arguments_json.tokens().take_while(|_| effort::spend(TOKEN_STEPS))
                {
                    match token {
                        Token::Value(value) if value.kind() == Kind::String => {
                            visit(Found::Value(value))
                        }
                        Token::Value(_) | Token::Key(_) => {}
                    }
                }
            }
            Self::Files => Self::walk_files(inputs, visit),
            Self::Fact(fact) => {
                let Some(text) = fact.value(inputs).map(|value| value.to_string()) else {
                    return visit(Found::Nobody);
                };
                let value = Json::edited(&text);
                match value.elements().filter(|_| *fact == Fact::EachGroup) {
                    Some(groups) => groups.map(Found::Value).for_each(visit),
                    None => visit(Found::Value(value)),
                }
            }
            Self::Mark(name) if inputs.has_mark(name) => visit(Found::Value(Json::edited("true"))),
            Self::Mark(_) => visit(Found::Absent),
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(path) => path.fmt(formatter),
            Self::EveryString => formatter.write_str("args.**"),
            Self::Files => formatter.write_str("tool.files"),
            Self::Fact(fact) => fact.fmt(formatter),
            Self::Mark(name) => write!(formatter, "marks.{name}"),
        }
    }
}
