//! Conditions, which are true, false or unsure.

mod equality;
pub(crate) mod files;
pub(crate) mod places;
pub(crate) mod sql;

use std::cmp::Ordering;
use std::ops::Not;
use std::sync::Arc;

use toolgate_core::effort;
use toolgate_core::json::{Json, Kind};
use toolgate_core::text::{fold_case, printable};
use toolgate_core::word_enum;
use toolgate_inspect::regex::Regex;

use self::equality::equals;
use self::files::FilePatterns;
use self::places::{Domains, Folders};
use self::sql::Database;
use crate::decimal::Decimal;
use crate::diagnostic::Origin;
use crate::inputs::Inputs;
use crate::literal::Literal;
use crate::operand::Operand;
use crate::path::Found;

/// To compare an argument with one of a list's values.
const MEMBER_STEPS: usize = 8;

/// Ordered so that "and" is the minimum and "or" the maximum.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Truth {
    False,
    Unsure,
    True,
}

impl From<bool> for Truth {
    fn from(known: bool) -> Self {
        if known { Self::True } else { Self::False }
    }
}

impl From<Option<bool>> for Truth {
    fn from(maybe: Option<bool>) -> Self {
        maybe.map_or(Self::Unsure, Self::from)
    }
}

impl Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::False => Self::True,
            Self::Unsure => Self::Unsure,
            Self::True => Self::False,
        }
    }
}

/// What a condition is used for, which says which answer goes the call's way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    /// `require`: asked of every element.
    Require,
    /// `deny_if`, `approve_if` and `when`: asked of any element.
    Match,
}

word_enum! {
    pub(crate) enum Op {
        Exists = "exists",
        Eq = "eq",
        Neq = "neq",
        In = "in",
        NotIn = "not_in",
        Lt = "lt",
        Lte = "lte",
        Gt = "gt",
        Gte = "gte",
        Regex = "regex",
        NotRegex = "not_regex",
        Contains = "contains",
        Under = "under",
        PathLike = "path_like",
HostIn = "host_in",
        EmailIn = "email_in",
        LongerThan = "longer_than",
        SqlReadsOnly = "sql_reads_only",
    }
}

/// An operator with its value, ready to run.
#[derive(Debug)]
pub(crate) enum Test {
    Exists(bool),
    OneOf {
        members: Vec<Literal>,
        negated: bool,
    },
    Compare {
        bound: Decimal,
        accepts: fn(Ordering) -> bool,
    },
    Regex {
        regex: Arc<Regex>,
        negated: bool,
    },
    Contains,
    Under(Folders),
    HostIn(Domains),
    EmailIn(Domains),
    PathLike(FilePatterns),
    LongerThan(usize),
    SqlReadsOnly(Database),
    /// `time.date` against a day, both as `2026-12-31`.
    CompareDate {
        bound: String,
        accepts: fn(Ordering) -> bool,
    },
}

#[derive(Debug)]
pub(crate) struct Condition {
    pub origin: Origin,
    pub operand: Operand,
    pub op: Op,
    pub value: Literal,
    pub test: Test,
    pub is_negated: bool,
    pub optional: bool,
    pub ignore_case: bool,
}

/// Whether all the conditions hold: one false makes it false, otherwise one unsure makes it unsure.
pub(crate) fn all_hold(conditions: &[Condition], inputs: &Inputs<'_>, usage: Use) -> Truth {
    let mut truth = Truth::True;
    for condition in conditions {
        truth = truth.min(condition.evaluate(inputs, usage));
        if truth == Truth::False {
            break;
        }
    }
    truth
}

impl Condition {
    pub fn evaluate(&self, inputs: &Inputs<'_>, usage: Use) -> Truth {
        let mut truth = Truth::from(usage == Use::Require);
        let mut combine = |element: Truth| {
            truth = if usage == Use::Require { truth.min(element) } else { truth.max(element) };
        };
        self.operand.walk(inputs, &mut |found| match found {
            Found::Value(value) => self.test_value(value, &mut |truth| combine(self.negate(truth))),
            Found::Absent => combine(self.when_absent(usage)),
            Found::Nobody if self.op == Op::Exists => combine(self.when_absent(usage)),
            Found::Unclear | Found::Nobody => combine(Truth::Unsure),
        });
        truth
    }

    fn negate(&self, truth: Truth) -> Truth {
        if self.is_negated { !truth } else { truth }
    }

    /// `args.amount is greater than 100`.
    pub fn in_words(&self) -> String {
        let operand = &self.operand;
        let relation = match self.op {
            Op::Exists => {
                let is_there = (self.value == Literal::Bool(true)) != self.is_negated;
                return match operand {
                    Operand::Mark(name) if is_there => format!("the caller has the mark `{name}`"),
                    Operand::Mark(name) => format!("the caller doesn't have the mark `{name}`"),
                    _ => format!("{operand} is {}", if is_there { "given" } else { "left out" }),
                };
            }
            Op::PathLike => "is a path like",
            Op::LongerThan => "is longer than",
            Op::SqlReadsOnly => "is SQL that only reads, in the dialect",
            Op::Eq => "is",
            Op::Neq => "is not",
            Op::In => "is one of",
            Op::NotIn => "is none of",
            Op::Lt => "is less than",
            Op::Lte => "is at most",
            Op::Gt => "is greater than",
            Op::Gte => "is at least",
            Op::Regex => "matches",
            Op::NotRegex => "doesn't match",
            Op::Contains => "contains",
            Op::Under => "is a path under",
            Op::HostIn => "is a URL on",
            Op::EmailIn => "is an address at",
        };
        let negation = if self.is_negated { "it isn't so that " } else { "" };
        format!("{negation}{operand} {relation} {}", printable(&self.value.to_string(), 200))
    }

    /// Whether it reads something that a call may lack, or have in another form.
    pub fn may_be_unsure(&self) -> bool {
        let may_be_odd = matches!(self.operand, Operand::Argument(_) | Operand::Files)
            || self.operand.to_string().starts_with("caller.");
        may_be_odd && !matches!(self.test, Test::Exists(_))
    }

    pub fn when_absent(&self, usage: Use) -> Truth {
        match self.test {
            _ if self.optional => (usage == Use::Require).into(),
            Test::Exists(wanted) => self.negate((!wanted).into()),
            Test::OneOf { negated: true, .. }
            | Test::Regex { negated: true, .. }
            | Test::Compare { .. } => Truth::Unsure,
            _ => self.negate(Truth::False),
        }
    }

    /// Reports one answer, or for `email_in` one for each address.
    fn test_value(&self, value: Json<'_>, report: &mut impl FnMut(Truth)) {
        let negate_if = |negated: bool, truth: Truth| if negated { !truth } else { truth };
        let members = if let Literal::List(members) = &self.value { members.len() } else { 1 };
        let may_test = |text: &str| effort::spend(text.len() + members * MEMBER_STEPS);
        let truth = match &self.test {
            _ if !may_test(value.raw()) => Truth::Unsure,
            Test::Exists(wanted) => (*wanted).into(),
            Test::OneOf { members, negated } => {
                negate_if(*negated, equality::one_of(value, members, self.ignore_case))
            }
            Test::Compare { bound, accepts } => {
                as_decimal(value).map(|number| accepts(number.cmp(bound))).into()
            }
            Test::Regex { regex, negated } => {
                negate_if(*negated, value.as_str().and_then(|text| regex.is_match(&text)).into())
            }
            Test::Contains => self.contained_in(value),
            Test::Under(folders) => value.as_str().and_then(|path| folders.hold(&path)).into(),
            Test::HostIn(hosts) => value.as_str().and_then(|url| hosts.have_url(&url)).into(),
            Test::PathLike(patterns) => {
                value.as_str().and_then(|path| patterns.cover(&path)).into()
            }
            Test::LongerThan(most) => {
                let characters = || Some(value.as_str()?.chars().count());
                value
                    .elements()
                    .map(Iterator::count)
                    .or_else(characters)
                    .map(|length| length > *most)
                    .into()
            }
            Test::SqlReadsOnly(sql) => value.as_str().and_then(|text| sql.reads_only(&text)).into(),
            Test::CompareDate { bound, accepts } => {
                value.as_str().map(|day| accepts((*day).cmp(bound))).into()
            }
            Test::EmailIn(domains) => {
                let mut test_each = |addresses: Json<'_>| match addresses.as_str() {
                    Some(text) => text
                        .split(',')
                        .take_while(|a| may_test(a))
                        .for_each(|a| report(domains.have_address(a).into())),
                    None => report(Truth::Unsure),
                };
                return match value.elements() {
                    Some(elements) => elements.for_each(test_each),
                    None => test_each(value),
                };
            }
        };
        report(truth);
    }

    fn contained_in(&self, argument: Json<'_>) -> Truth {
        if let Some(elements) = argument.elements() {
            let answers = elements.map(|element| equals(element, &self.value, self.ignore_case));
            return answers.max().unwrap_or(Truth::False);
        }
        match (argument.as_str(), &self.value) {
            (Some(text), Literal::Text(part)) if self.ignore_case => {
                fold_case(&text).contains(&*fold_case(part)).into()
            }
            (Some(text), Literal::Text(part)) => text.contains(part.as_str()).into(),
            _ => Truth::Unsure,
        }
    }
}

/// A number, or a string that spells one.
pub(crate) fn as_decimal(value: Json<'_>) -> Option<Decimal> {
    match value.kind() {
        Kind::Number => Decimal::parse(value.raw()),
        _ => Decimal::parse(&value.as_str()?),
    }
}
