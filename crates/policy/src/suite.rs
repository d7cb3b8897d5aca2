//! A user's file of calls and the decisions expected for them, as `toolgate policy test` runs it.

use std::collections::HashMap;

use toolgate_core::tool::{Category, ToolFacts};

use crate::counters::Owners;
use crate::decide::Code;
use crate::diagnostic::{Diagnostic, Invalid};
use crate::document::Policy;
use crate::read::{DEFAULT_MAX_BYTES, Place, Reader, read_with};
use crate::simulate::{Evaluation, Ruling, Simulator, Trial};

/// Monday 2024-01-01T00:00:00Z, where a minute, an hour, a day, a week and a month all begin.
const START_MS: i64 = 1_704_067_200_000;
const MAX_REPEAT: u32 = 1_000_000;

const STEP_KEYS: &[&str] = &[
    "name", "tool", "args", "category", "expect", "code", "rule", "repeat", "after", "grant",
    "user", "session", "fails",
];

#[derive(Debug)]
pub struct Suite {
    /// The policy's path, relative to the suite's file.
    pub policy: Option<String>,
    /// The path of a saved `tools/list`, likewise.
    pub tools: Option<String>,
    cases: Vec<Case>,
}

/// A sequence of calls that starts on fresh counters.
#[derive(Debug)]
struct Case {
    name: String,
    steps: Vec<Step>,
}

#[derive(Debug)]
struct Step {
    line: u32,
    tool: String,
    arguments: String,
    category: Option<Category>,
    expect: Ruling,
    code: Option<Code>,
    rule: Option<String>,
    repeat: u32,
    after_seconds: u32,
    grant: Option<String>,
    user: Option<String>,
    session: Option<String>,
    fails: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct CaseResult {
    pub name: String,
    /// The first call that didn't go as expected.
    pub failure: Option<String>,
}

impl Suite {
    pub fn read(bytes: &[u8]) -> Result<Self, Invalid> {
        let interpret = |reader: &mut Reader, root: &Place<'_>| {
            let fields = reader.fields(root, &["policy", "tools", "tests"])?;
            let tests = reader.required(
                &fields,
                "tests",
                "[{\"tool\": \"search\", \"expect\": \"allow\"}]",
            )?;
            let cases = non_empty(reader, tests, read_case)?;
            Some(Self {
                policy: reader.optional_text(&fields, "policy"),
                tools: reader.optional_text(&fields, "tools"),
                cases,
            })
        };
        read_with(bytes, DEFAULT_MAX_BYTES, interpret).map(|(suite, ..)| suite)
    }

    pub fn run(&self, policy: &Policy, tools: &HashMap<String, ToolFacts>) -> Vec<CaseResult> {
        let run_case = |case: &Case| {
            let mut simulator = Simulator::new(policy, tools);
            let mut now_ms = START_MS;
            let failure = case.steps.iter().find_map(|step| {
                now_ms += i64::from(step.after_seconds) * 1000;
                step.run(&mut simulator, now_ms).err()
            });
            CaseResult { name: case.name.clone(), failure }
        };
        self.cases.iter().map(run_case).collect()
    }
}

impl Step {
    fn run(&self, simulator: &mut Simulator<'_>, now_ms: i64) -> Result<(), String> {
        let grant = self.grant.as_deref().unwrap_or_default();
        let owners = Owners {
            grant,
            user: self.user.as_deref(),
            session: self.session.as_deref(),
            ..Owners::default()
        };
        let trial = Trial {
            tool: &self.tool,
            arguments: &self.arguments,
            category: self.category,
            owners,
            now_ms,
            fails: self.fails,
        };
        for round in 1..=self.repeat {
            let Evaluation { decision, code, rule, message } =
                simulator.call(&trial).map_err(|error| format!("line {}: {error}", self.line))?;
            if decision != self.expect
                || (self.code.is_some() && code != self.code)
                || (self.rule.is_some() && rule != self.rule)
            {
                let which = if self.repeat > 1 {
                    format!(", call {round} of {}", self.repeat)
                } else {
                    String::new()
                };
                let expected = describe(self.expect, self.code, &self.rule);
                let got = describe(decision, code, &rule);
                return Err(format!(
                    "line {}{which}: expected {expected}, got {got}: {message}",
                    self.line
                ));
            }
        }
        Ok(())
    }
}

fn describe(decision: Ruling, code: Option<Code>, rule: &Option<String>) -> String {
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let rule = rule.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    format!("{decision}{code}{rule}")
}

/// A list of no tests would pass whatever the policy said.
fn non_empty<T>(
    reader: &mut Reader,
    list: &Place<'_>,
    read: fn(&mut Reader, &Place<'_>) -> Option<T>,
) -> Option<Vec<T>> {
    if list.node.to_literal() == crate::literal::Literal::List(Vec::new()) {
        return reader.fail(Diagnostic::error(
            &list.origin,
            format!("`{}` is empty, so it tests nothing", list.key),
        ));
    }
    Some(reader.each(Some(list), read))
}

fn read_case(reader: &mut Reader, place: &Place<'_>) -> Option<Case> {
    let members = Vec::from_iter(
        reader.members(place)?.filter(|member| member.key == "calls" || member.key == "name"),
    );
    let steps = match members.iter().find(|member| member.key == "calls") {
        Some(calls) => {
            reader.fields(place, &["name", "calls"]);
            non_empty(reader, calls, read_step)?
        }
        None => vec![read_step(reader, place)?],
    };
    let name =
        members.iter().find(|member| member.key == "name").and_then(|name| reader.text(name));
    Some(Case {
        name: name.or_else(|| {
            Some(format!("{} on line {}", steps.first()?.tool, place.origin.position.line))
        })?,
        steps,
    })
}

fn read_step(reader: &mut Reader, place: &Place<'_>) -> Option<Step> {
    let fields = reader.fields(place, STEP_KEYS)?;
    let tool = reader.required(&fields, "tool", "\"search\"").and_then(|place| reader.text(place));
    let expect = reader
        .required(&fields, "expect", "\"allow\"")
        .and_then(|place| reader.word(place, Ruling::WORDS));
    let repeat = fields.get("repeat").and_then(|place| {
        let count =
            reader.text(place)?.parse().ok().filter(|count| (1..=MAX_REPEAT).contains(count));
        count.or_else(|| reader.mismatch(place, &format!("a whole number from 1 to {MAX_REPEAT}")))
    });
    let arguments = fields
        .get("args")
        .and_then(|place| reader.members(place).map(|_| place.node.to_literal().to_string()));
    Some(Step {
        line: place.origin.position.line,
        arguments: arguments.unwrap_or_default(),
        category: fields.get("category").and_then(|place| reader.word(place, Category::WORDS)),
        code: fields.get("code").and_then(|place| reader.word(place, Code::WORDS)),
        rule: reader.optional_text(&fields, "rule"),
        repeat: repeat.unwrap_or(1),
        after_seconds: fields.get("after").and_then(|place| reader.duration(place)).unwrap_or(0),
        grant: reader.optional_text(&fields, "grant"),
        user: reader.optional_text(&fields, "user"),
        session: reader.optional_text(&fields, "session"),
        fails: reader.flag(&fields, "fails"),
        tool: tool?,
        expect: expect?,
    })
}
