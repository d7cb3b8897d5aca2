//! Warnings about a valid policy that probably doesn't do what its author meant.

mod aliases;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use toolgate_core::effort;
use toolgate_core::json::{Json, Kind};
use toolgate_core::text::printable;
use toolgate_core::tool::{ToolDefinition, ToolFacts};

use crate::condition::{Condition, Op, Test, Truth, Use};
use crate::diagnostic::{Diagnostic, Origin};
use crate::document::{Policy, Predicate, Rule};
use crate::limit::Increment;
use crate::literal::Literal;
use crate::operand::Operand;
use crate::path::{Path, Step};
use crate::pattern;

const MAX_WARNINGS: usize = 100;
/// Rules times tools can be past any patience, and a stored policy's page must still open.
const MAX_STEPS: usize = 500_000_000;

/// A server's tool, with its rating.
pub type RatedTool<'a> = (&'a ToolDefinition, &'a ToolFacts);

struct Lint<'a> {
    policy: &'a Policy,
    /// The tools that the rule being looked at applies to; empty when they aren't known.
    tools: Vec<RatedTool<'a>>,
    warnings: Vec<Diagnostic>,
    steps: usize,
}

impl Policy {
    /// Warns of each outside check that it names and that isn't among these.
    pub fn lint_checks(&self, registered: &[String]) -> Vec<Diagnostic> {
        let inspections = self.rules().flat_map(|rule| &rule.inspect);
        let named = inspections.filter_map(|inspection| match inspection.entry.finders.last()? {
            toolgate_inspect::Finder::Check(name) if !registered.contains(name) => {
                Some((name, &inspection.origin))
            }
            _ => None,
        });
        let warn = |(name, origin): (&String, _)| {
            let message = format!(
                "no check named `{name}` is registered, so whatever this entry applies to is refused"
            );
            Diagnostic::warning(origin, message)
                .fix("an admin can register it")
                .suggest(name, registered.iter().map(String::as_str))
        };
        named.take(MAX_WARNINGS).map(warn).collect()
    }

    /// `tools` are the server's, with their ratings, where they are known.
    pub fn lint(&self, tools: Option<&[RatedTool<'_>]>) -> Vec<Diagnostic> {
        let mut lint = Lint { policy: self, tools: Vec::new(), warnings: Vec::new(), steps: 0 };
        let known = tools.unwrap_or_default();
        let by_name: HashMap<_, _> = known.iter().map(|rated| (rated.0.name(), *rated)).collect();
        let name_bytes: usize = known.iter().map(|(tool, _)| tool.name().len() + 8).sum();
        let hidden_patterns = self.hide.iter().filter(|(name, _)| name.contains('*')).count();
        let select = |wanted: &dyn Fn(&str, &ToolFacts) -> bool| {
            Vec::from_iter(known.iter().filter(|(tool, facts)| wanted(tool.name(), facts)).copied())
        };
        let entries = self.tools.iter().map(|(name, rule)| (name, &rule.origin, Some(rule)));
        for (name, origin, rule) in
            self.hide.iter().map(|(name, origin)| (name, origin, None)).chain(entries)
        {
            let is_pattern = name.contains('*');
            if !lint.goes_on(hidden_patterns * name.len() + if is_pattern { name_bytes } else { 0 })
            {
                break;
            }
            lint.tools = match is_pattern {
                true => select(&|tool, _| pattern::matches(name, tool)),
                false => Vec::from_iter(by_name.get(name.as_str()).copied()),
            };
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
            } else if let Some(denial) = self.denial_over(name, rule) {
                let message = format!(
                    "this rule allows nothing: `{}` applies too, and denies",
                    denial.pointer
                );
                lint.warn(
                    Diagnostic::warning(origin, message)
                        .fix("narrow that pattern, or list the tools that it is to deny"),
                );
            }
            lint.rule(rule);
        }
        for (category, rule) in &self.categories {
            lint.tools = select(&|_, facts| facts.category == Some(*category));
            lint.rule(rule);
        }
        for (name, rule) in &self.traits {
            lint.tools =
                select(&|_, facts| facts.traits.as_ref().is_none_or(|own| own.contains(name)));
            lint.rule(rule);
        }
        lint.misspelt_marks();
        lint.tools = select(&|_, _| true);
        self.all_tools.iter().for_each(|rule| lint.rule(rule));
        if lint.steps > MAX_STEPS {
            let message = "the policy is too large to compare all of it with the server's tools";
            lint.warnings.push(Diagnostic::warning(&Origin::NOWHERE, message));
        }
        lint.warnings.sort_by_key(|warning| (warning.line, warning.column));
        lint.warnings
    }
}

impl<'a> Lint<'a> {
    fn is_full(&self) -> bool {
        self.warnings.len() >= MAX_WARNINGS
    }

    fn goes_on(&mut self, steps: usize) -> bool {
        self.steps += steps;
        !self.is_full() && self.steps <= MAX_STEPS && effort::spend(steps)
    }

    /// Whether the test holds for any of the rule's tools. `None` where there was no time to find out.
    fn any_tool(&mut self, path: &Path, test: impl Fn(Followed<'a, '_>) -> bool) -> Option<bool> {
        for index in 0..self.tools.len() {
            let (tool, _) = self.tools[index];
            self.goes_on(tool.json().raw().len() * (1 + 3 * path.0.len())).then_some(())?;
            if test(follow(tool, path)) {
                return Some(true);
            }
        }
        Some(false)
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
        for fixed in &rule.set {
            self.argument(&Path(vec![Step::Key(fixed.name.clone())]), &fixed.origin);
        }
        for path in rule.remember.iter().flat_map(|remember| &remember.by) {
            self.argument(path, &rule.origin);
        }
        if !rule.may_ask() && (rule.ask.is_some() || rule.remember.is_some()) {
            let message = "`ask` and `remember` apply only to the approvals that their own rule asks for, and this one asks for none";
            self.warn(
                Diagnostic::warning(&rule.origin, message)
                    .fix("put them beside `approve_if` or \"action\": \"require_approval\""),
            );
        }
        self.aliases(rule);
        rule.marks.iter().for_each(|marking| self.conditions(&marking.when));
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
            limit.per.iter().for_each(|path| self.argument(path, &limit.origin));
        }
    }

    /// Another policy may set a mark that this one only reads, so only a near miss is reported.
    fn misspelt_marks(&mut self) {
        let rules = || self.policy.rules();
        let of_inspection =
            rules().flat_map(|rule| &rule.inspect).flat_map(|inspection| &inspection.entry.marks);
        let set = BTreeSet::from_iter(
            rules().flat_map(|rule| &rule.marks).map(|marking| &marking.name).chain(of_inspection),
        );
        for condition in rules().flat_map(Rule::conditions) {
            let Operand::Mark(name) = &condition.operand else { continue };
            if set.contains(name) || !self.goes_on(set.len() * 1000) {
                continue;
            }
            let is_near = |known: &&&String| {
                strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= name.len() / 4
            };
            if let Some(meant) = set.iter().find(is_near) {
                let warning = Diagnostic::warning(
                    &condition.origin,
                    format!("nothing in this policy sets the mark `{name}`"),
                );
                self.warn(warning.fix(format!("did you mean `marks.{meant}`?")));
            }
        }
    }

    fn conditions(&mut self, conditions: &[Condition]) {
        for (index, condition) in conditions.iter().enumerate() {
            condition
                .operand
                .path()
                .into_iter()
                .for_each(|path| self.argument(path, &condition.origin));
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
        if self.any_tool(path, |followed| followed.is_ok()) == Some(false)
            && let Some(Err((key, properties))) =
                self.tools.first().map(|(tool, _)| follow(tool, path))
        {
            let siblings: Vec<Cow<'_, str>> =
                properties.members().into_iter().flatten().map(|member| member.key).collect();
            let subject = match self.tools[..] {
                [(only, _)] => format!("`{}` has no", printable(only.name(), 80)),
                _ => "none of the tools has an".to_owned(),
            };
            self.warn(
                Diagnostic::warning(origin, format!("{subject} argument `{path}`"))
                    .suggest(key, siblings.iter().map(|name| &**name)),
            );
        }
    }

    fn ruled_out_by_schema(&mut self, condition: &Condition) -> Option<String> {
        let [(tool, _)] = self.tools[..] else { return None };
        let path = condition.operand.path().filter(|_| !condition.is_negated)?;
        let members =
            if let Test::OneOf { members, .. } = &condition.test { members.len() } else { 1 };
        self.goes_on(tool.json().raw().len() * (members + 3 * path.0.len())).then_some(())?;
        let schema = follow(tool, path).ok()?.schema?;
        if let (Test::OneOf { members, negated: false }, Some(choices)) =
            (&condition.test, schema.get("enum").filter(|choices| choices.kind() == Kind::Array))
        {
            let is_choice = |member: &Literal| match member {
                Literal::Text(text) if !condition.ignore_case => choices
                    .elements()
                    .into_iter()
                    .flatten()
                    .any(|choice| choice.as_str().is_none_or(|choice| choice == *text)),
                _ => true,
            };
            if !members.iter().any(is_choice) {
                return Some(format!(
                    "{} is one of {}",
                    condition.operand,
                    printable(choices.raw(), 200)
                ));
            }
        }
        let kind = &*schema.get("type")?.as_str()?;
        let suits = match (&condition.test, &condition.value) {
            (Test::Compare { .. }, _) => matches!(kind, "number" | "integer" | "string"),
            (
                Test::Regex { .. }
                | Test::Under(_)
                | Test::PathLike(_)
                | Test::HostIn(_)
                | Test::SqlReadsOnly(_),
                _,
            ) => kind == "string",
            (Test::EmailIn(_) | Test::Contains | Test::LongerThan(_), _) => {
                matches!(kind, "string" | "array")
            }
            (Test::OneOf { .. }, Literal::Bool(_)) => kind == "boolean",
            (Test::OneOf { .. }, Literal::Text(_) | Literal::Number(_)) => {
                matches!(kind, "number" | "integer" | "string")
            }
            _ => true,
        };
        (!suits).then(|| {
            format!(
                "{} is of type {}, so the answer is always unsure",
                condition.operand,
                printable(kind, 20)
            )
        })
    }

    /// Warns if leaving out an optional argument makes a `deny_if` or `approve_if` false.
    fn escape(&mut self, predicate: &Predicate) {
        let presence_tests =
            Vec::from_iter(predicate.conditions.iter().filter(|c| c.op == Op::Exists));
        let escapes = |condition: &&Condition| {
            !condition.optional
                && self.goes_on(presence_tests.len() * 8)
                && presence_tests.iter().all(|test| test.operand != condition.operand)
                && condition.when_absent(Use::Match) == Truth::False
                && condition.operand.path().is_some_and(|path| {
                    self.any_tool(path, |followed| followed.is_ok_and(|found| found.optional))
                        == Some(true)
                })
        };
        if let Some(condition) = predicate.conditions.iter().find(escapes) {
            let path = &condition.operand;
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
    schema: Option<Json<'a>>,
    optional: bool,
}

/// What a tool's schema says of a path, or the key that it lacks and the properties that it has there.
type Followed<'a, 'p> = Result<Described<'a>, (&'p str, Json<'a>)>;

fn follow<'a, 'p>(tool: &'a ToolDefinition, path: &'p Path) -> Followed<'a, 'p> {
    let mut schema = tool.input_schema();
    let mut optional = false;
    for step in &path.0 {
        let part = |name: &str| schema.get(name).unwrap_or(Json::NULL);
        let Step::Key(key) = step else {
            schema = part("items");
            continue;
        };
        let properties = part("properties");
        let others = part("additionalProperties");
        let is_open = others.kind() == Kind::Object || others.as_bool() == Some(true);
        let described = properties.get(key);
        if properties.kind() != Kind::Object || (is_open && described.is_none()) {
            return Ok(Described { schema: None, optional });
        }
        optional |= !part("required")
            .elements()
            .into_iter()
            .flatten()
            .any(|name| name.as_str().is_some_and(|name| name == *key));
        schema = described.ok_or((key.as_str(), properties))?;
    }
    Ok(Described { schema: Some(schema), optional })
}

/// Whether no single value can satisfy both.
fn exclude_each_other(first: &Condition, second: &Condition) -> bool {
    if first.operand != second.operand
        || first.operand.has_many_values()
        || first.is_negated
        || second.is_negated
    {
        return false;
    }
    let excludes = |lower: &Condition, upper: &Condition| match (lower.op, upper.op) {
        (Op::Gt | Op::Gte, Op::Lt | Op::Lte) => {
            let low = lower.value.as_decimal();
            let high = upper.value.as_decimal();
            if low.is_none() || high.is_none() {
                return false;
            }
            low > high || (low == high && (lower.op, upper.op) != (Op::Gte, Op::Lte))
        }
        (Op::Eq, Op::Eq) => {
            let left = &lower.value;
            let right = &upper.value;
            let same_number =
                left.as_decimal().is_some() && left.as_decimal() == right.as_decimal();
            left != right && !same_number && !lower.ignore_case && !upper.ignore_case
        }
        (Op::Eq, Op::Neq) => lower.value == upper.value,
        _ => false,
    };
    excludes(first, second) || excludes(second, first)
}
