//! Whether a call needs a person's approval, and on what terms.

use std::fmt::Write;

use toolgate_core::json::quote;
use toolgate_core::tool::ToolFacts;
use toolgate_core::word_enum;

use crate::condition::places::origin_of;
use crate::decide::first_match;
use crate::diagnostic::Origin;
use crate::document::{ActionKind, Rule};
use crate::duration;
use crate::inputs::Inputs;
use crate::path::{Found, Path};

const DEFAULT_TIMEOUT_SECONDS: u32 = 15 * 60;

word_enum! {
    pub(crate) enum Ask {
        Approvers = "approvers",
        Caller = "caller",
    }
}

/// A rule's `remember`.
#[derive(Debug, Clone)]
pub(crate) struct Remember {
    pub seconds: u32,
    pub by: Vec<Path>,
    /// `by` also has [`Self::DESTINATIONS`].
    pub by_destinations: bool,
}

impl Remember {
    pub const DESTINATIONS: &str = "tool.destinations";

    /// All that it goes by in a call of this tool.
    pub fn paths(&self, facts: Option<&ToolFacts>) -> Vec<Path> {
        let rated = facts.into_iter().filter(|_| self.by_destinations);
        let rated = rated.flat_map(|facts| &facts.argument_roles.destinations);
        let rated = rated.map(|path| Path::parse(path).unwrap_or(Path(Vec::new())));
        self.by.iter().cloned().chain(rated.filter(|path| !self.by.contains(path))).collect()
    }
}

/// The later calls that an approval also covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cover {
    pub seconds: u32,
    /// The same for just those calls of the tool: the rules that ask, and the values that they go by.
    pub basis: String,
    /// What they have in common, in words, apart from the arguments that they all leave out.
    sameness: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Approval {
    pub message: String,
    pub timeout_seconds: u32,
    pub two_person: bool,
    /// If given, only the people in these groups and admins decide.
    pub approvers: Option<Vec<String>>,
    /// The person who made the call may confirm it.
    pub asks_caller: bool,
    pub cover: Option<Cover>,
}

/// What a layer's rules demand of an approval, whichever layer asks for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Demands {
    timeout_seconds: Option<u32>,
    two_person: bool,
    approvers: Option<Vec<String>>,
}

impl Demands {
    fn of(rules: &[&Rule]) -> Self {
        Self {
            timeout_seconds: rules.iter().filter_map(|rule| rule.approval_timeout_seconds).min(),
            two_person: rules.iter().any(|rule| rule.two_person),
            approvers: rules
                .iter()
                .fold(None, |so_far, rule| common_groups(so_far, rule.approvers.as_ref())),
        }
    }

    pub fn if_any(rules: &[&Rule]) -> Option<Box<Self>> {
        let own = Self::of(rules);
        (own.two_person || own.approvers.is_some() || own.timeout_seconds.is_some())
            .then(|| Box::new(own))
    }
}

impl Cover {
    /// `None` if a value can be read in two ways, or it goes only by destinations that aren't known.
    fn of(rule: &Rule, inputs: &Inputs<'_>) -> Option<Self> {
        let remember @ Remember { seconds, .. } = rule.remember.as_ref()?;
        let mut cover =
            Self { seconds: *seconds, basis: quote(&rule.origin.pointer), sameness: Vec::new() };
        let mut is_clear =
            !remember.by_destinations || inputs.facts.is_some() || !remember.by.is_empty();
        for path in &remember.paths(inputs.facts) {
            let (mut is_url, mut is_given) = (false, false);
            let _ = write!(cover.basis, "\n{path}");
            inputs.walk(path, &mut |found| {
                cover.basis.push(' ');
                is_given |= !matches!(found, Found::Absent);
                match found {
                    Found::Value(value) => match value.as_str().and_then(|url| origin_of(&url)) {
                        Some(origin) => {
                            is_url = true;
                            cover.basis += &origin;
                        }
                        None => value.write_canonical(&mut cover.basis),
                    },
                    Found::Absent => cover.basis += "null",
                    Found::Unclear | Found::Nobody => is_clear = false,
                }
            });
            cover.sameness.extend(
                is_given.then(|| if is_url { format!("site in {path}") } else { path.to_string() }),
            );
        }
        is_clear.then_some(cover)
    }

    fn and(mut self, other: Self) -> Self {
        self.seconds = self.seconds.min(other.seconds);
        self.basis = format!("{}\n\n{}", self.basis, other.basis);
        let new = Vec::from_iter(
            other.sameness.into_iter().filter(|words| !self.sameness.contains(words)),
        );
        self.sameness.extend(new);
        self
    }

    /// For whoever approves.
    pub fn in_words(&self) -> String {
        let (count, unit, _) = duration::in_whole_units(self.seconds);
        let which = match &self.sameness[..] {
            [] => "whatever their arguments".to_owned(),
            same => format!("that have the same {}", same.join(" and ")),
        };
        let plural = if count == 1 { "" } else { "s" };
        format!(
            "For {count} {unit}{plural}, an approval also covers this caller's later calls of the tool {which}."
        )
    }
}

/// Those that are in both, where there are two lists.
pub(crate) fn common_groups(
    one: Option<Vec<String>>,
    other: Option<&Vec<String>>,
) -> Option<Vec<String>> {
    match (one, other) {
        (Some(one), Some(other)) => {
            let is_shared =
                |group: &String| other.iter().any(|own| own.to_lowercase() == group.to_lowercase());
            Some(one.into_iter().filter(is_shared).collect())
        }
        (one, other) => one.or(other.cloned()),
    }
}

impl Approval {
    /// One approval has to satisfy both, so it is on the strictest terms of either.
    pub(crate) fn tighten(&mut self, other: Self) {
        self.timeout_seconds = self.timeout_seconds.min(other.timeout_seconds);
        self.two_person |= other.two_person;
        self.approvers = common_groups(self.approvers.take(), other.approvers.as_ref());
        self.asks_caller &= other.asks_caller;
        self.cover = self.cover.take().zip(other.cover).map(|(own, other)| own.and(other));
    }

    pub(crate) fn meet(&mut self, Demands { timeout_seconds, two_person, approvers }: &Demands) {
        self.timeout_seconds = self.timeout_seconds.min(timeout_seconds.unwrap_or(u32::MAX));
        self.two_person |= two_person;
        self.approvers = common_groups(self.approvers.take(), approvers.as_ref());
        self.asks_caller &= !two_person && approvers.is_none();
    }

    /// Any rule that applies can make the terms stricter. Only all the rules that ask, together, can ease them.
    pub(crate) fn needed<'p>(
        rules: &[&'p Rule],
        inputs: &Inputs<'_>,
    ) -> Option<(&'p Origin, Self)> {
        let asking =
            rules.iter().filter_map(|rule| match rule.action(ActionKind::RequireApproval) {
                Some(origin) => Some((*rule, origin, rule.reason.as_ref())),
                None => first_match(&rule.approve_if, inputs).map(|(predicate, _)| {
                    (*rule, &predicate.origin, predicate.on_deny.as_ref().or(rule.reason.as_ref()))
                }),
            });
        let asking = Vec::from_iter(asking);
        let (_, origin, words) = *asking.first()?;
        let Demands { timeout_seconds, two_person, approvers } = Demands::of(rules);
        let covers: Option<Vec<_>> =
            asking.iter().map(|(rule, ..)| Cover::of(rule, inputs)).collect();
        let approval = Self {
            message: words
                .cloned()
                .unwrap_or_else(|| format!("{} needs a person's approval.", inputs.shown())),
            timeout_seconds: timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
            asks_caller: !two_person
                && approvers.is_none()
                && asking.iter().all(|(rule, ..)| rule.ask == Some(Ask::Caller)),
            cover: covers.and_then(|covers| covers.into_iter().reduce(Cover::and)),
            two_person,
            approvers,
        };
        Some((origin, approval))
    }
}
