//! A rule on one argument, which a tool escapes by taking the same kind of value under another name.

use toolgate_core::json::Json;
use toolgate_core::text::printable;
use toolgate_core::tool::{ToolDefinition, ToolFacts};

use super::Lint;
use crate::condition::{Condition, Op};
use crate::diagnostic::Diagnostic;
use crate::document::{Policy, Rule};
use crate::literal::Literal;
use crate::operand::Operand;
use crate::path::{Path, Step};

const MAX_DEPTH: usize = 6;
const NAMED: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    File,
    Url,
    Address,
    Sql,
}

/// `filePaths` and `file_paths` both end in `paths`.
fn last_word(name: &str) -> String {
    let start = name
        .rfind(|c: char| c.is_uppercase())
        .filter(|_| name.ends_with(char::is_lowercase))
        .unwrap_or(0);
    name[start..].rsplit(['_', '-']).next().unwrap_or_default().to_lowercase()
}

impl ValueKind {
    /// `context` is what the tool and the argument say of themselves, in lower case.
    fn of_argument(name: &str, context: &str) -> Option<Self> {
        let mentions = |words: &[&str]| words.iter().any(|word| context.contains(word));
        Some(match &*last_word(name) {
            // It names what is left alone.
            _ if name.starts_with("exclude") || name.starts_with("ignore") => return None,
            "path" | "paths" | "file" | "files" | "filename" | "filenames" | "filepath" | "dir"
            | "directory" | "folder" | "cwd" => Self::File,
            "url" | "urls" | "uri" | "href" | "endpoint" | "webhook" => Self::Url,
            "cc" | "bcc" | "recipient" | "recipients" | "attendees" => Self::Address,
            "sql" => Self::Sql,
            "to" if mentions(&["mail"]) => Self::Address,
            "source" | "src" | "destination" | "dest" | "dst" | "target" | "from" | "to"
                if mentions(&["file", "path", "director", "folder"]) =>
            {
                Self::File
            }
            "query" | "queries" | "statement" | "statements" if mentions(&["sql"]) => Self::Sql,
            _ => return None,
        })
    }

    fn of_condition(condition: &Condition) -> Option<Self> {
        let path = condition.operand.path()?;
        let name = path
            .0
            .iter()
            .rev()
            .find_map(|step| if let Step::Key(key) = step { Some(key) } else { None })?;
        match condition.op {
            Op::Under | Op::PathLike => Some(Self::File),
            Op::HostIn => Some(Self::Url),
            Op::EmailIn => Some(Self::Address),
            Op::SqlReadsOnly => Some(Self::Sql),
            Op::Exists | Op::LongerThan => None,
            _ if matches!(condition.value, Literal::Bool(_)) => None,
            _ => Self::of_argument(name, "mail"),
        }
    }

    fn in_words(self) -> &'static str {
        match self {
            Self::File => "a file's path",
            Self::Url => "a URL",
            Self::Address => "an address",
            Self::Sql => "SQL",
        }
    }
}

/// Adds the path of each string in the schema that takes this kind of value.
fn collect(
    schema: Json<'_>,
    path: &mut Path,
    name: &str,
    context: &str,
    kind: ValueKind,
    found: &mut Vec<Path>,
) {
    let part = |key: &str| schema.get(key).filter(|_| path.0.len() < MAX_DEPTH);
    let own = part("description").and_then(Json::as_str).unwrap_or_default().to_lowercase();
    let context = if own.is_empty() { context } else { &format!("{context} {own}") };
    let children = match (part("items"), part("properties").and_then(Json::members)) {
        (Some(items), _) => vec![(Step::Each, items)],
        (_, Some(properties)) => properties
            .map(|property| (Step::Key(property.key.into_owned()), property.value))
            .collect(),
        _ => {
            let is_text = schema.get("enum").or(schema.get("$ref")).is_none()
                && schema.get("type").is_none_or(|kind| kind.raw().contains("string"));
            return found.extend(
                (is_text && ValueKind::of_argument(name, context) == Some(kind))
                    .then(|| path.clone()),
            );
        }
    };
    for (step, child) in children {
        let name = if let Step::Key(key) = &step { key.clone() } else { name.to_owned() };
        path.0.push(step);
        collect(child, path, &name, context, kind, found);
        path.0.pop();
    }
}

impl Policy {
    /// The tool's arguments of this kind that no rule of its looks at, fixes or shuts out.
    fn unguarded(&self, tool: &ToolDefinition, facts: &ToolFacts, kind: ValueKind) -> Vec<Path> {
        let mut found = Vec::new();
        let Ok(applicable) = self.applicable(tool.name(), Some(facts)) else { return found };
        if applicable.rules.iter().any(|rule| {
            rule.action
                .as_ref()
                .is_some_and(|(action, _)| *action != crate::document::ActionKind::Allow)
        }) {
            return found;
        }
        let context =
            format!("{} {}", tool.name(), printable(tool.description(), 300)).to_lowercase();
        collect(tool.input_schema(), &mut Path(Vec::new()), "", &context, kind, &mut found);
        let guards = |rule: &&Rule, path: &Path| {
            let name = path.argument().unwrap_or_default();
            let looks_at = |condition: &Condition| match &condition.operand {
                Operand::Argument(own) => !own.0.is_empty() && path.0.starts_with(&own.0),
                Operand::Files => kind == ValueKind::File,
                operand => *operand == Operand::EveryString,
            };
            rule.predicates().flat_map(|predicate| &predicate.conditions).any(looks_at)
                || rule.set.iter().any(|fixed| fixed.name == name)
                || rule
                    .only_args
                    .as_ref()
                    .is_some_and(|(allowed, _)| !allowed.iter().any(|own| own == name))
        };
        found.retain(|path| !applicable.rules.iter().any(|rule| guards(rule, path)));
        found
    }
}

impl Lint<'_> {
    /// One warning for each kind of value that the rule restricts.
    pub(super) fn aliases(&mut self, rule: &Rule) {
        let mut seen = Vec::new();
        for condition in rule.predicates().flat_map(|predicate| &predicate.conditions) {
            let Some(kind) = ValueKind::of_condition(condition).filter(|kind| !seen.contains(kind))
            else {
                continue;
            };
            seen.push(kind);
            let mut escapes = Vec::new();
            for (tool, facts) in self.tools.clone() {
                if !self.goes_on(tool.json().raw().len() * MAX_DEPTH * 4 + self.policy.tools.len())
                {
                    return;
                }
                let paths = Vec::from_iter(
                    self.policy
                        .unguarded(tool, facts, kind)
                        .iter()
                        .take(NAMED)
                        .map(|path| format!("`{}`", printable(&path.to_string(), 80))),
                );
                escapes.extend((!paths.is_empty()).then(|| {
                    format!("`{}` takes {}", printable(tool.name(), 80), paths.join(" and "))
                }));
            }
            let more = escapes
                .len()
                .checked_sub(NAMED + 1)
                .map(|rest| format!(", and {} more tools", rest + 1))
                .unwrap_or_default();
            escapes.truncate(NAMED);
            if !escapes.is_empty() {
                let message = format!(
                    "this rule looks at `{}`, and {} gets past it under another name: {}{more}",
                    condition.operand,
                    kind.in_words(),
                    escapes.join("; ")
                );
                let fix = "add a condition for each, shut them out with `only_args`, or test every string with `args.**` under `deny_if`";
                self.warn(Diagnostic::warning(&condition.origin, message).fix(fix));
            }
        }
    }
}
