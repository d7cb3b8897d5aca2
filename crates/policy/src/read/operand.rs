//! A condition's `path`, and whether its operator and value suit what it names.

use toolgate_core::tool::Category;

use super::reader::Reader;
use super::tree::{Place, Value};
use crate::condition::Op;
use crate::diagnostic::{Diagnostic, Origin};
use crate::operand::{Fact, Operand, WEEKDAYS};
use crate::path::Path;

const ROLES: [&str; 4] = ["admin", "policy_manager", "viewer", "member"];

fn first_word(text: &str) -> String {
    text.trim()
        .trim_start_matches(['$', '.'])
        .split(['.', '_', '['])
        .next()
        .unwrap_or_default()
        .to_lowercase()
}

/// Whether whoever wrote this meant the person who calls.
pub(super) fn is_about_caller(text: &str) -> bool {
    let words = "caller user person member principal actor identity auth jwt claims token session context request email role roles group groups";
    words.split(' ').any(|word| word == first_word(text))
}

/// Never a path into `args` for what was meant to be trusted, since the agent writes those.
fn likely_path(text: &str, is_condition: bool) -> Option<String> {
    let has = |word: &str| text.to_lowercase().contains(word);
    let fact = match &*first_word(text) {
        "time" | "now" | "clock" | "date" | "hour" | "weekday" | "day" if has("date") => {
            Some(Fact::Date)
        }
        "time" | "now" | "clock" | "weekday" | "day" if has("day") => Some(Fact::Weekday),
        "time" | "now" | "clock" | "hour" => Some(Fact::Hour),
        _ if !is_about_caller(text) => None,
        _ if has("group") || has("team") => Some(Fact::Groups),
        _ if has("role") => Some(Fact::Role),
        _ => Some(Fact::Email),
    };
    match fact {
        Some(fact) if is_condition => return Some(format!("did you mean `{fact}`?")),
        Some(_) => return Some("only a path into the arguments fits here; a limit counts for each person with \"scope\": \"user\"".to_owned()),
        None if first_word(text).starts_with("mark") && is_condition => return Some("a mark's path is `marks.NAME`".to_owned()),
        None if text.starts_with("args.*") && is_condition => return Some("`args.**` is every string in the arguments, and nothing can follow it".to_owned()),
        None => {}
    }
    let bare =
        ["arguments.", "params.", "arg.", "$."].iter().find_map(|root| text.strip_prefix(root));
    let repaired =
        [text.replace(".*", "[*]").replace("[]", "[*]"), format!("args.{}", bare.unwrap_or(text))];
    let path = repaired
        .iter()
        .take(if text.starts_with("args") { 1 } else { 2 })
        .find_map(|text| Path::parse(text).ok())?;
    Some(format!("did you mean `{path}`?"))
}

impl Reader {
    fn parse_path(&mut self, place: &Place<'_>, is_condition: bool) -> Option<Path> {
        let text = self.text(place)?;
        Path::parse(&text).map(Some).unwrap_or_else(|mut problem| {
            if is_condition && !text.trim().starts_with("args") {
                problem = "a path goes into `args`, or is `marks.NAME`, `caller.email`, `caller.role`, `caller.groups`, `time.hour`, `time.weekday`, `time.date`, `tool.name`, `tool.category`, `tool.files` or `tool.handles_credentials`";
            }
            let error = Diagnostic::error(&place.origin, format!("{} is no path: {problem}", place.shown()));
            self.fail(Diagnostic { fix: likely_path(text.trim(), is_condition), ..error })
        })
    }

    /// A path into the arguments.
    pub(super) fn path(&mut self, place: &Place<'_>) -> Option<Path> {
        self.parse_path(place, false)
    }

    pub(super) fn operand(&mut self, place: &Place<'_>) -> Option<Operand> {
        let text = self.text(place)?;
        match text.trim() {
            "args.**" => Some(Operand::EveryString),
            "tool.files" => Some(Operand::Files),
            text => match (text.parse(), text.strip_prefix("marks.")) {
                (Ok(fact), _) => Some(Operand::Fact(fact)),
                (_, Some(name)) => {
                    self.reads_marks = true;
                    self.mark_name(name, &place.origin).map(Operand::Mark)
                }
                _ => self.parse_path(place, true).map(Operand::Argument),
            },
        }
    }

    fn check_member(&mut self, fact: Fact, member: &Place<'_>) -> Option<()> {
        let text = self.text(member)?;
        let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(&text));
        let unknown = |noun: &str| format!("unknown {noun} {}", member.shown());
        match fact {
            Fact::Weekday if !is_one_of(&WEEKDAYS) => self.fail(
                Diagnostic::error(&member.origin, unknown("weekday"))
                    .suggest(&String::from_iter(text.chars().take(3)), WEEKDAYS),
            ),
            Fact::Hour if !text.parse::<u8>().is_ok_and(|hour| hour <= 24) => {
                self.mismatch(member, "an hour from 0 to 23")
            }
            Fact::Hour => {
                self.check_hour(member);
                Some(())
            }
            Fact::Date
                if !text
                    .parse::<jiff::civil::Date>()
                    .is_ok_and(|date| date.to_string() == text) =>
            {
                self.mismatch(member, "a date such as `2026-12-31`")
            }
            Fact::ToolCategory if !Category::WORDS.contains(&&*text) => self.fail(
                Diagnostic::error(&member.origin, unknown("category"))
                    .suggest(&text, Category::WORDS.iter().copied()),
            ),
            Fact::Role if !is_one_of(&ROLES) => {
                self.report(
                    Diagnostic::warning(&member.origin, unknown("role")).suggest(&text, ROLES),
                );
                Some(())
            }
            _ => Some(()),
        }
    }

    pub(super) fn check_operand(
        &mut self,
        operand: &Operand,
        op: Op,
        value: &Place<'_>,
        origin: &Origin,
    ) -> Option<()> {
        let compares = matches!(op, Op::Eq | Op::Neq | Op::In | Op::NotIn);
        let is_list = matches!(value.node.value, Value::List(_));
        let suits_list = matches!(op, Op::Contains | Op::LongerThan)
            || (matches!(op, Op::Eq | Op::Neq) && is_list);
        let takes_object =
            |node: &super::tree::Node| matches!(node.value, Value::Map(_) | Value::List(_));
        let always_unsure = |what: &str| {
            format!(
                "`{operand}` is {what}, so `{op}` is always unsure of it, and that goes against every call"
            )
        };
        let (message, fix) = match operand {
            _ if op == Op::Exists => return Some(()),
            Operand::Argument(path) if path.0.is_empty() && !(compares && takes_object(value.node)) => {
                (always_unsure("an object"), "to test every string in the arguments, write `args.**`")
            }
            Operand::Mark(_) if !(op == Op::Eq && matches!(value.node.value, Value::Bool(true))) => {
                ("a mark is either `true` or absent, so this doesn't tell whether the caller has it".to_owned(), "use \"op\": \"exists\"")
            }
            Operand::Fact(Fact::Groups) if !suits_list => {
                (always_unsure("a list"), "use \"op\": \"contains\" with one group")
            }
            Operand::Fact(Fact::Groups) if op == Op::Contains && is_list => {
                ("`contains` looks for one member, and no group is a list".to_owned(), "write a condition for each group")
            }
            Operand::Fact(fact @ (Fact::Weekday | Fact::Hour | Fact::Date | Fact::Role | Fact::ToolCategory)) if compares || matches!(op, Op::Lt | Op::Lte | Op::Gt | Op::Gte) => {
                let checked = self.one_or_more(Some(value), |reader, member| reader.check_member(*fact, member));
                return (is_list || !checked.is_empty()).then_some(());
            }
            _ => return Some(()),
        };
        self.report(Diagnostic::warning(origin, message).fix(fix));
        Some(())
    }
}
