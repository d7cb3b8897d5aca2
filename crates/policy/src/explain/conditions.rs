//! Conditions in words.

use super::{code, listed};
use crate::condition::{Condition, Op};
use crate::literal::Literal;
use crate::operand::{Fact, Operand};
use crate::path::Path;

pub(super) fn argument(path: &Path) -> String {
    match path.to_string().trim_start_matches("args").trim_start_matches('.') {
        "" => "the set of arguments".to_owned(),
        name => code(name),
    }
}

pub(super) fn value(literal: &Literal) -> String {
    match literal {
        Literal::Text(text) => code(text),
        Literal::List(_) | Literal::Map(_) => code(&literal.to_string()),
        _ => literal.to_string(),
    }
}

fn subject(operand: &Operand, each: &str) -> String {
    match operand {
        Operand::Argument(path) if path.has_many_values() => {
            format!("{each} one of {}", argument(path))
        }
        Operand::Argument(path) => argument(path),
        Operand::EveryString => format!("{each} text in the arguments"),
        Operand::Files => format!("{each} file that the call names"),
        Operand::Mark(name) => format!("the mark {}", code(name)),
        Operand::Fact(Fact::EachGroup) => format!("{each} group of the caller's"),
        Operand::Fact(fact) => match fact {
            Fact::Email => "the caller's address",
            Fact::Role => "the caller's role",
            Fact::Groups | Fact::EachGroup => "the list of the caller's groups",
            Fact::Hour => "the hour",
            Fact::Weekday => "the day",
            Fact::Date => "the date",
            Fact::ToolName => "the tool's name",
            Fact::ToolCategory => "the tool's category",
            Fact::HandlesCredentials => "whether the tool handles credentials",
        }
        .to_owned(),
    }
}

fn patterns(all: &[Literal]) -> String {
    let exception = |pattern: &Literal| match pattern {
        Literal::Text(text) => text.strip_prefix('!').map(code),
        _ => None,
    };
    let matched =
        listed(all.iter().filter(|pattern| exception(pattern).is_none()).map(value), "or");
    let excepted = Vec::from_iter(all.iter().filter_map(exception));
    if excepted.is_empty() {
        matched
    } else {
        format!("{matched} (except {})", listed(excepted.into_iter(), "and"))
    }
}

/// `holds` is false for its opposite. `each` is `every` or `any`.
fn clause(condition: &Condition, holds: bool, each: &str) -> String {
    let Condition { operand, op, value: wanted, .. } = condition;
    let is_opposite = matches!(op, Op::Neq | Op::NotIn | Op::NotRegex)
        || (*op == Op::Exists && *wanted == Literal::Bool(false));
    let holds = holds ^ is_opposite ^ condition.is_negated;
    let (is, either) =
        (if holds { "is" } else { "is not" }, |yes, no| if holds { yes } else { no });
    let values = match wanted {
        Literal::List(all) if *op == Op::PathLike => patterns(all),
        Literal::List(all) if !matches!(op, Op::Eq | Op::Neq | Op::Contains) => {
            listed(all.iter().map(value), "or")
        }
        _ => value(wanted),
    };
    let test = match (op, operand) {
        (Op::Exists, Operand::Mark(name)) => {
            return format!("the caller {is} marked {}", code(name));
        }
        (Op::Contains, Operand::Fact(Fact::Groups)) => {
            return format!("the caller {is} in the group {values}");
        }
        (Op::Eq | Op::Neq, Operand::Fact(Fact::HandlesCredentials))
            if matches!(wanted, Literal::Bool(_)) =>
        {
            let does = holds == (*wanted == Literal::Bool(true));
            return format!("the tool {} credentials", if does { "handles" } else { "handles no" });
        }
        (Op::Exists, _) => format!("{is} given"),
        (Op::Eq | Op::Neq | Op::In | Op::NotIn, _) => format!("{is} {values}"),
        (Op::Gt, _) => format!("is {} {values}", either("over", "at most")),
        (Op::Gte, _) => format!("is {} {values}", either("at least", "under")),
        (Op::Lt, _) => format!("is {} {values}", either("under", "at least")),
        (Op::Lte, _) => format!("is {} {values}", either("at most", "over")),
        (Op::Regex | Op::NotRegex, _) => {
            format!("{} the regex {values}", either("matches", "doesn't match"))
        }
        (Op::Contains, _) => format!("{} {values}", either("contains", "doesn't contain")),
        (Op::Under, _) => format!("{is} a path in {values}"),
        (Op::PathLike, _) => format!("{is} a path like {values}"),
        (Op::HostIn, _) => format!("{is} a URL on {values}"),
        (Op::EmailIn, _) => format!("{is} an address at {values}"),
        (Op::LongerThan, _) => format!("{is} longer than {values}"),
        (Op::SqlReadsOnly, _) => format!("{is} SQL for {values} that only reads"),
    };
    let notes = [
        (condition.ignore_case, " in any letter case"),
        (condition.optional, " (where it is given)"),
    ];
    format!(
        "{} {test}{}",
        subject(operand, each),
        String::from_iter(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note))
    )
}

fn joined(conditions: &[Condition], holds: bool, each: &str, link: &str) -> String {
    match conditions {
        [] => "it is any call".to_owned(),
        _ => Vec::from_iter(conditions.iter().map(|condition| clause(condition, holds, each)))
            .join(link),
    }
}

/// For `deny_if`, `approve_if` and `when`.
pub(super) fn matched(conditions: &[Condition]) -> String {
    joined(conditions, true, "any", " and ")
}

pub(super) fn required(conditions: &[Condition]) -> String {
    joined(conditions, true, "every", " and ")
}

pub(super) fn unmet(conditions: &[Condition]) -> String {
    joined(conditions, false, "some", " or ")
}
