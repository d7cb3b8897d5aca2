//! Judging recorded calls again, when some of their arguments' values may not be known. Nothing is
//! guessed: each count is kept as the least and the most that it can be.

use std::collections::HashMap;

use toolgate_core::text::same_ignoring_case;

use crate::counters::Owners;
use crate::decide::{Call, Code, Decision, Verdict, denied_outright, extra_argument};
use crate::document::{Policy, Rule};
use crate::limit::{Increment, Limit};
use crate::path::Path;
use crate::simulate::Ruling;

/// Past this, a call that needs one more count is undetermined.
const COUNTS_KEPT: usize = 200_000;
const SWEEP_MS: i64 = 60_000;

/// How much is known of a call's arguments. What isn't has a stand-in for its value.
#[derive(Debug, Clone, Copy)]
pub enum Known<'a> {
    /// Every value, but for the arguments with these names.
    ValuesExcept(&'a [String]),
    Names,
    Nothing,
}

#[derive(Debug, Clone, Copy)]
pub struct Past<'a> {
    pub call: Call<'a>,
    pub known: Known<'a>,
    pub owners: Owners<'a>,
    pub at_ms: i64,
    /// A later round of a call, which isn't charged again.
    pub continues: bool,
    /// A person approved it, so it is charged even if it needs approval.
    pub is_approved: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replayed<'p> {
    pub decision: Ruling,
    pub code: Option<Code>,
    pub rule: Option<&'p str>,
}

#[derive(Debug, Default)]
struct Bounds {
    ends_ms: i64,
    least: u64,
    most: u64,
}

#[derive(Debug)]
pub struct Replayer<'p> {
    policy: &'p Policy,
    counts: HashMap<String, Bounds>,
    swept_ms: i64,
}

impl Known<'_> {
    fn covers(self, path: &Path, call: &Call<'_>) -> bool {
        let is_on_path =
            |name: &str| path.argument().is_none_or(|argument| same_ignoring_case(argument, name));
        match self {
            Self::ValuesExcept(unknown) => !unknown.iter().any(|name| is_on_path(name)),
            Self::Names => !call.arguments.members().iter().any(|member| is_on_path(&member.key)),
            Self::Nothing => false,
        }
    }

    fn settles(self, rule: &Rule, call: &Call<'_>) -> bool {
        let predicates = rule.require.iter().chain(&rule.deny_if).chain(&rule.approve_if);
        let conditions = predicates
            .flat_map(|predicate| &predicate.conditions)
            .chain(rule.limits.iter().flat_map(|limit| &limit.when));
        let sums = rule.limits.iter().filter_map(|limit| match &limit.increment {
            Increment::From(path) => Some(path),
            Increment::Constant(_) => None,
        });
        let knows_enough = match self {
            Self::ValuesExcept(_) => true,
            // An argument that was named may still have been null.
            Self::Names => {
                rule.required_args.is_none()
                    || call
                        .facts
                        .and_then(|facts| facts.required_arguments.as_ref())
                        .is_none_or(Vec::is_empty)
            }
            Self::Nothing => rule.required_args.is_none() && rule.only_args.is_none(),
        };
        knows_enough
            && conditions
                .map(|condition| &condition.path)
                .chain(sums)
                .all(|path| self.covers(path, call))
    }
}

impl<'p> Replayed<'p> {
    pub fn of(decision: &Decision<'p>) -> Self {
        let (ruling, code) = match &decision.verdict {
            Verdict::Allow => (Ruling::Allow, None),
            Verdict::Approve(_) => (Ruling::Approve, Some(Code::ApprovalPending)),
            Verdict::Deny(refusal) => (Ruling::Deny, Some(refusal.code)),
        };
        Self { decision: ruling, code, rule: decision.rule }
    }
}

impl<'p> Replayer<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self { policy, counts: HashMap::new(), swept_ms: 0 }
    }

    fn bounds(&mut self, limit: &Limit, past: &Past<'_>) -> Option<&mut Bounds> {
        let key = limit.key(&past.owners);
        if self.counts.len() >= COUNTS_KEPT && !self.counts.contains_key(&key) {
            if past.at_ms - self.swept_ms >= SWEEP_MS {
                self.swept_ms = past.at_ms;
                self.counts.retain(|_, bounds| bounds.ends_ms > past.at_ms);
            }
            if self.counts.len() >= COUNTS_KEPT {
                return None;
            }
        }
        let bounds = self.counts.entry(key).or_default();
        if bounds.ends_ms <= past.at_ms {
            *bounds = Bounds { ends_ms: limit.window.period(past.at_ms).end, ..Bounds::default() };
        }
        Some(bounds)
    }

    fn charge(&mut self, limit: &Limit, past: &Past<'_>, least: u64, most: u64) {
        if let Some(bounds) = self.bounds(limit, past).filter(|_| !past.continues) {
            (bounds.least, bounds.most) =
                (bounds.least + least, bounds.most.saturating_add(most).min(limit.max.0));
        }
    }

    /// Calls must come in order of time. `None` where the decision depends on what isn't known.
    pub fn call(&mut self, past: &Past<'_>) -> Option<Replayed<'p>> {
        let policy = self.policy;
        let call = &past.call;
        let rules = policy
            .applicable(call.tool, call.facts)
            .map(|applicable| applicable.rules)
            .unwrap_or_default();
        let is_refused_anyway = || {
            rules.iter().any(|rule| {
                denied_outright(rule, call).or_else(|| extra_argument(rule, call)).is_some()
            })
        };
        if !rules.iter().all(|rule| past.known.settles(rule, call)) && !is_refused_anyway() {
            for limit in rules.iter().flat_map(|rule| &rule.limits) {
                let most =
                    if let Increment::Constant(step) = limit.increment { step } else { limit.max };
                self.charge(limit, past, 0, most.0);
            }
            return None;
        }

        let decision = policy.decide(call);
        let mut surely_fits = true;
        let charges = if past.continues { &[] } else { &decision.charges[..] };
        for charge in charges {
            let Bounds { least, most, .. } = *self.bounds(charge.limit, past)?;
            if least.saturating_add(charge.amount.0) > charge.limit.max.0 {
                return Some(Replayed {
                    decision: Ruling::Deny,
                    code: Some(Code::Limit),
                    rule: Some(charge.limit.rule()),
                });
            }
            surely_fits &= most + charge.amount.0 <= charge.limit.max.0;
        }
        for charge in
            charges.iter().filter(|_| decision.verdict == Verdict::Allow || past.is_approved)
        {
            self.charge(
                charge.limit,
                past,
                if surely_fits { charge.amount.0 } else { 0 },
                charge.amount.0,
            );
        }
        surely_fits.then(|| Replayed::of(&decision))
    }
}
