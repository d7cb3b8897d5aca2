//! Warnings about a valid policy that probably doesn't do what its author meant.

use serde_json::Value;
use toolgate_core::text::printable;
use toolgate_core::tool::{Category, ToolDefinition};

use crate::condition::{Condition, Op, Test, Truth, Use};
use crate::diagnostic::{Diagnostic, Origin};
use crate::document::{Policy, Predicate, Rule};
use crate::limit::Increment;
use crate::literal::Literal;
use crate::path::{Path, Step};
use crate::pattern;

const MAX_WARNINGS: usize = 100;

struct Lint<'a> {
    /// The tools that the rule being looked at applies to; empty when they aren't known.
    tools: Vec<&'a ToolDefinition>,
    warnings: Vec<Diagnostic>,
}

impl Policy {
    /// `tools` are the server's, with their ratings, where they are known.
    pub fn lint(&self, tools: Option<&[(&ToolDefinition, Category)]>) -> Vec<Diagnostic> {
        let mut lint = Lint { tools: Vec::new(), warnings: Vec::new() };
        let known = tools.unwrap_or_default();
        let select = |wanted: &dyn Fn(&str, Category) -> bool| -> Vec<&ToolDefinition> {
            known
                .iter()
                .filter(|(tool, category)| wanted(tool.name(), *category))
                .map(|(tool, _)| *tool)
                .collect()
        };
        let entries = self.tools.iter().map(|(name, rule)| (name, &rule.origin, Some(rule)));
        for (name, origin, rule) in
            self.hide.iter().map(|(name, origin)| (name, origin, None)).chain(entries)
        {
            if lint.is_full() {
                break;
            }
            lint.tools = select(&|tool, _| pattern::matches(name, tool));
            if tools.is_some() && lint.tools.is_empty() {
                let warning =
                    Diagnostic::warning(origin, format!("the server has no tool `{name}`"));
                lint.warn(warning.suggest(name, known.iter().map(|(tool, _)| tool.name())));
            }
            // With no tools to go by, `delete.*` may be a regex, or a pattern for `delete.repo`.
            if tools.is_none() && name.contains(".*") {
                let message = format!("`{name}` matches only names with a dot there");
                lint.warn(Diagnostic::warning(origin, message).fix(format!(
                    "for any run of characters, write `{}`",
                    name.replace(".*", "*")
                )));
            }
            let Some(rule) = rule else { continue };
            if let Some(&position) = self.hide_index.matching(name).first() {
                let message = format!(
                    "this rule can never match: `{}` under `hide` beats it",
                    self.hide[position].0
                );
                lint.warn(Diagnostic::warning(origin, message).fix("remove one of the two"));
            }
            lint.rule(rule);
        }
        for (category, rule) in &self.categories {
            lint.tools = select(&|_, own| own == *category);
            lint.rule(rule);
        }
        lint.tools = select(&|_, _| true);
        self.all_tools.iter().for_each(|rule| lint.rule(rule));
        lint.warnings.sort_by_key(|warning| (warning.line, warning.column));
        lint.warnings
    }
}

impl<'a> Lint<'a> {
    fn is_full(&self) -> bool {
        self.warnings.len() >= MAX_WARNINGS
    }

    fn warn(&mut self, warning: Diagnostic) {
        if !self.is_full() {
            self.warnings.push(warning);
        }
    }

    fn rule(&mut self, rule: &Rule) {
        if let Some((names, origin)) = &rule.only_args {
            names
                .iter()
                .for_each(|name| self.argument(&Path(vec![Step::Key(name.clone())]), origin));
        }
        rule.require.iter().for_each(|predicate| self.conditions(&predicate.conditions));
        for predicate in rule.deny_if.iter().chain(&rule.approve_if) {
            self.conditions(&predicate.conditions);
            self.escape(predicate);
        }
        for limit in &rule.limits {
            self.conditions(&limit.when);
            if let Increment::From(path) = &limit.increment {
                self.argument(path, &limit.origin);
            }
        }
    }

    fn conditions(&mut self, conditions: &[Condition]) {
        for (index, condition) in conditions.iter().enumerate() {
            self.argument(&condition.path, &condition.origin);
            let clash = conditions[..index]
                .iter()
                .rev()
                .take(16)
                .find(|earlier| exclude_each_other(earlier, condition));
            let cause = match clash {
                Some(earlier) => Some(format!("it can't hold while {}", earlier.in_words())),
                None => self.ruled_out_by_schema(condition),
            };
            if let Some(cause) = cause {
                self.warn(Diagnostic::warning(
                    &condition.origin,
                    format!("this condition can never match: {cause}"),
                ));
            }
        }
    }

    /// Warns if no tool's schema has the path.
    fn argument(&mut self, path: &Path, origin: &Origin) {
        let missing: Option<Vec<_>> =
            self.tools.iter().map(|tool| follow(tool, path).err()).collect();
        if let Some((key, siblings)) =
            missing.and_then(|missing| missing.into_iter().next()).filter(|_| !self.is_full())
        {
            let subject = match self.tools[..] {
                [only] => format!("`{}` has no", printable(only.name(), 80)),
                _ => "none of the tools has an".to_owned(),
            };
            self.warn(
                Diagnostic::warning(origin, format!("{subject} argument `{path}`"))
                    .suggest(key, siblings),
            );
        }
    }

    fn ruled_out_by_schema(&self, condition: &Condition) -> Option<String> {
        let [tool] = self.tools[..] else { return None };
        let schema = follow(tool, &condition.path).ok()?.schema?;
        if let (Test::OneOf { members, negated: false }, Some(choices)) =
            (&condition.test, schema["enum"].as_array())
        {
            let is_choice = |member: &Literal| match member {
                Literal::Text(text) if !condition.ignore_case => {
                    choices.iter().any(|c| !c.is_string() || c == text)
                }
                _ => true,
            };
            if !members.iter().any(is_choice) {
                return Some(format!(
                    "{} is one of {}",
                    condition.path,
                    printable(&schema["enum"].to_string(), 200)
                ));
            }
        }
        let kind = schema["type"].as_str()?;
        let suits = match (&condition.test, &condition.value) {
            (Test::Compare { .. }, _) => matches!(kind, "number" | "integer" | "string"),
            (Test::Regex { .. } | Test::Under(_) | Test::HostIn(_), _) => kind == "string",
            (Test::EmailIn(_) | Test::Contains, _) => matches!(kind, "string" | "array"),
            (Test::OneOf { .. }, Literal::Bool(_)) => kind == "boolean",
            (Test::OneOf { .. }, Literal::Text(_) | Literal::Number(_)) => {
                matches!(kind, "number" | "integer" | "string")
            }
            _ => true,
        };
        (!suits).then(|| {
            format!(
                "{} is of type {}, so the answer is always unsure",
                condition.path,
                printable(kind, 20)
            )
        })
    }

    /// Warns if leaving out an optional argument makes a `deny_if` or `approve_if` false.
    fn escape(&mut self, predicate: &Predicate) {
        let tests_presence = |path: &Path| {
            predicate.conditions.iter().any(|c| c.op == Op::Exists && c.path == *path)
        };
        let escapes = |condition: &&Condition| {
            !condition.optional
                && !tests_presence(&condition.path)
                && condition.when_absent(Use::Match) == Truth::False
                && self
                    .tools
                    .iter()
                    .any(|tool| follow(tool, &condition.path).is_ok_and(|found| found.optional))
        };
        if let Some(condition) = predicate.conditions.iter().find(escapes) {
            let path = &condition.path;
            let message = format!(
                "`{path}` is optional: a call that leaves it out escapes this rule, and the server picks the value"
            );
            let fix = format!(
                "`require` that {path} exists, or mark the condition \"optional\": true if that is fine"
            );
            self.warn(Diagnostic::warning(&condition.origin, message).fix(fix));
        }
    }
}

struct Described<'a> {
    /// `None` where the schema stops describing before the path ends.
    schema: Option<&'a Value>,
    optional: bool,
}

/// What a tool's schema says of a path, or the key that it lacks and the keys that it has there.
fn follow<'a, 'p>(
    tool: &'a ToolDefinition,
    path: &'p Path,
) -> Result<Described<'a>, (&'p str, Vec<&'a str>)> {
    let (mut schema, mut optional) = (tool.input_schema(), false);
    for step in &path.0 {
        let Step::Key(key) = step else {
            schema = &schema["items"];
            continue;
        };
        let is_open =
            schema["additionalProperties"].is_object() || schema["additionalProperties"] == true;
        let Some(properties) =
            schema["properties"].as_object().filter(|known| !is_open || known.contains_key(key))
        else {
            return Ok(Described { schema: None, optional });
        };
        optional |= !schema["required"]
            .as_array()
            .is_some_and(|required| required.iter().any(|name| name == key));
        schema = properties
            .get(key)
            .ok_or_else(|| (key.as_str(), properties.keys().map(String::as_str).collect()))?;
    }
    Ok(Described { schema: Some(schema), optional })
}

/// Whether no single value can satisfy both.
fn exclude_each_other(first: &Condition, second: &Condition) -> bool {
    if first.path != second.path || first.path.0.contains(&Step::Each) {
        return false;
    }
    let excludes = |lower: &Condition, upper: &Condition| match (lower.op, upper.op) {
        (Op::Gt | Op::Gte, Op::Lt | Op::Lte) => {
            let (low, high) = (lower.value.as_decimal(), upper.value.as_decimal());
            low > high || (low == high && (lower.op, upper.op) != (Op::Gte, Op::Lte))
        }
        (Op::Eq, Op::Eq) => {
            let (left, right) = (&lower.value, &upper.value);
            let same_number =
                left.as_decimal().is_some() && left.as_decimal() == right.as_decimal();
            left != right && !same_number && !lower.ignore_case && !upper.ignore_case
        }
        (Op::Eq, Op::Neq) => lower.value == upper.value,
        _ => false,
    };
    excludes(first, second) || excludes(second, first)
}
