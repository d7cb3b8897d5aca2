//! Judging recorded calls again, when some of their arguments' values may not be known, and none of
//! their results. Nothing is guessed: a count is kept as the least and the most that it can be, and
//! a mark as how long it surely lasts and how long it may.

mod counts;
mod known;

use std::cell::RefCell;
use std::collections::HashMap;

use toolgate_core::token::fingerprint;

use self::counts::Counts;
use self::known::Knowledge;
pub use self::known::Known;
use crate::counters::Owners;
use crate::decide::{Code, Surface, Verdict, denied_outright, extra_argument};
use crate::document::{Policy, Rule};
use crate::inputs::{Call, Inputs, Person, Situation};
use crate::layers::{Context, Judgement, Layer, Subject, decide};
use crate::limit::{Charge, Increment};
use crate::marks::NewMark;
use crate::screening::Side;
use crate::simulate::Ruling;

#[derive(Debug, Clone, Copy)]
pub struct Past<'a> {
    pub call: Call<'a>,
    pub known: Known<'a>,
    /// The marks' holder is its user, or else its grant.
    pub owners: Owners<'a>,
    /// `None` for a token, and for a user who is no longer known.
    pub person: Option<&'a Person>,
    pub at_ms: i64,
    /// A later round of a call, which isn't charged again.
    pub continues: bool,
    /// A person approved it, so it runs even if it needs approval.
    pub is_approved: bool,
    /// Otherwise nobody knows what a person would have said.
    pub was_asked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replayed<'p> {
    pub decision: Ruling,
    pub code: Option<Code>,
    pub rule: Option<&'p str>,
}

/// When a mark or a remembered approval ends, at the earliest and at the latest.
#[derive(Debug, Clone, Copy, Default)]
struct Lasting {
    surely_ms: i64,
    maybe_ms: i64,
}

#[derive(Debug)]
pub struct Replayer<'p> {
    policy: &'p Policy,
    counts: Counts,
    /// By holder, then by name.
    marks: HashMap<String, HashMap<String, Lasting>>,
    /// By a digest of what each covers.
    covers: HashMap<String, Lasting>,
}

impl Lasting {
    fn extend(&mut self, at_ms: i64, seconds: u32, is_sure: bool) {
        let until_ms = at_ms + i64::from(seconds) * 1000;
        self.maybe_ms = self.maybe_ms.max(until_ms);
        self.surely_ms = self.surely_ms.max(if is_sure { until_ms } else { 0 });
    }

    fn holds(self, at_ms: i64) -> Option<bool> {
        (self.surely_ms > at_ms || self.maybe_ms <= at_ms).then_some(self.surely_ms > at_ms)
    }
}

impl<'a> Past<'a> {
    fn holder(&self) -> &'a str {
        self.owners.user.unwrap_or(self.owners.grant)
    }
}

impl<'p> Replayed<'p> {
    fn of(verdict: &Verdict, rule: Option<&'p str>) -> Self {
        let (decision, code) = match verdict {
            Verdict::Allow => (Ruling::Allow, None),
            Verdict::Approve(_) => (Ruling::Approve, Some(Code::ApprovalPending)),
            Verdict::Deny(refusal) => (Ruling::Deny, Some(refusal.code)),
        };
        Self { decision, code, rule }
    }
}

impl<'p> Replayer<'p> {
    pub fn new(policy: &'p Policy) -> Self {
        Self { policy, counts: Counts::default(), marks: HashMap::new(), covers: HashMap::new() }
    }

    /// The draft is judged as if it were enforced.
    fn layer(&self) -> Layer<'p> {
        Layer { policy: Some(self.policy), ..Layer::default() }
    }

    /// For marks that something other than the draft has set.
    pub fn set_marks(&mut self, holder: &str, marks: &[NewMark], at_ms: i64, is_sure: bool) {
        for NewMark { name, seconds, .. } in marks {
            let own = self.marks.entry(holder.to_owned()).or_default();
            own.entry(name.clone()).or_default().extend(at_ms, *seconds, is_sure);
        }
    }

    pub fn clear_marks(&mut self, holder: &str, name: Option<&str>) {
        if let Some(own) = self.marks.get_mut(holder) {
            own.retain(|own, _| name.is_some_and(|name| name != own));
        }
    }

    fn may_set<'r>(&mut self, names: impl Iterator<Item = &'r String>, past: &Past<'_>) {
        let marks = Vec::from_iter(names.map(|name| self.layer().new_mark(name)));
        self.set_marks(past.holder(), &marks, past.at_ms, false);
    }

    /// With whether it read only marks that are known.
    fn decide(&self, subject: Subject<'_>, past: &Past<'_>) -> (Judgement<'p>, bool) {
        let own = self.marks.get(past.holder());
        let sure = own.into_iter().flatten().filter(|(_, lasting)| lasting.surely_ms > past.at_ms);
        let marks = Vec::from_iter(sure.map(|(name, _)| name.clone()));
        let situation = Situation {
            person: past.person,
            now_ms: past.at_ms,
            marks: &marks,
            ..Situation::default()
        };

        let judgement = decide(
            [self.layer()],
            &Context { subject, is_held: false, owners: past.owners, situation },
        );
        let is_known = |name: &String| {
            own.and_then(|own| own.get(name))
                .is_none_or(|lasting| lasting.holds(past.at_ms).is_some())
        };
        let is_settled =
            judgement.marks_read.iter().all(is_known) && judgement.questions.is_empty();
        (judgement, is_settled)
    }

    /// A request that calls no tool. `is_read`: it reads a resource or a prompt.
    pub fn surface(&mut self, surface: Surface, is_read: bool, past: &Past<'_>) -> Replayed<'p> {
        let decision = self.policy.decide_surface(surface);
        if is_read && decision.verdict == Verdict::Allow {
            let subject = if surface == Surface::Prompts {
                Subject::Prompt("")
            } else {
                Subject::Resource { is_app: false }
            };
            let (judgement, is_settled) = self.decide(subject, past);
            self.set_marks(past.holder(), &judgement.marks, past.at_ms, is_settled);
            let inspections = self.policy.all_tools.iter().flat_map(|rule| &rule.inspect);
            self.may_set(
                inspections
                    .filter(|each| each.side == Side::Results)
                    .flat_map(|each| &each.entry.marks),
                past,
            );
        }
        Replayed::of(&decision.verdict, decision.rule)
    }

    /// It may have run, and charged and marked as much as its rules allow.
    fn undetermined(&mut self, rules: &[&Rule], past: &Past<'_>) -> Option<Replayed<'p>> {
        for limit in rules.iter().flat_map(|rule| &rule.limits).filter(|_| !past.continues) {
            let most =
                if let Increment::Constant(step) = limit.increment { step } else { limit.max };
            // Under a key with no value, which counts towards the most of every value.
            self.counts.charge(limit.key(&past.owners, None), limit, past.at_ms, 0, most.0);
        }
        let of_inspection =
            rules.iter().flat_map(|rule| &rule.inspect).flat_map(|each| &each.entry.marks);
        self.may_set(
            rules
                .iter()
                .flat_map(|rule| &rule.marks)
                .map(|marking| &marking.name)
                .chain(of_inspection),
            past,
        );
        None
    }

    fn is_refused_anyway(&self, rules: &[&Rule], fixed: &[&str], past: &Past<'_>) -> bool {
        let inputs = Inputs {
            call: past.call,
            situation: Situation::default(),
            zone: &self.policy.zone,
            shadow: None,
            fixed,
            marks_read: &RefCell::default(),
        };
        rules.iter().any(|rule| {
            denied_outright(rule, &inputs).or_else(|| extra_argument(rule, &inputs)).is_some()
        })
    }

    /// Whether an earlier approval covers the call, where that is known.
    fn is_covered(
        &mut self,
        verdict: &Verdict,
        rules: &[&Rule],
        knowledge: Knowledge<'_>,
        past: &Past<'_>,
    ) -> Option<bool> {
        let Verdict::Approve(approval) = verdict else { return Some(false) };
        let Some(cover) = &approval.cover else { return Some(false) };
        let is_known = rules
            .iter()
            .flat_map(|rule| &rule.remember)
            .flat_map(|remember| remember.paths(past.call.facts))
            .all(|path| knowledge.covers(&path));
        let key = |basis: &str| {
            fingerprint(
                format!("{}\n{}\n{}\n{basis}", past.owners.grant, past.holder(), past.call.tool)
                    .as_bytes(),
            )
        };
        let holds = |basis: &str| {
            self.covers.get(&key(basis)).map_or(Some(false), |lasting| lasting.holds(past.at_ms))
        };
        // `any` stands for every approval of the tool, and `unknown` for those whose values aren't known.
        let is_covered = match is_known {
            true if holds(&cover.basis) == Some(true) => Some(true),
            true => holds("unknown"),
            false => holds("any"),
        };
        if past.is_approved && is_covered != Some(true) {
            for (basis, is_sure) in
                [("any", false), if is_known { (&*cover.basis, true) } else { ("unknown", false) }]
            {
                self.covers.entry(key(basis)).or_default().extend(
                    past.at_ms,
                    cover.seconds,
                    is_sure,
                );
            }
        }
        is_covered
    }

    /// Calls must come in order of time. `None` where the decision depends on what isn't known.
    pub fn call(&mut self, past: &Past<'_>) -> Option<Replayed<'p>> {
        let policy = self.policy;
        let call = &past.call;
        let rules = policy
            .applicable(call.tool, call.facts)
            .map(|applicable| applicable.rules)
            .unwrap_or_default();
        let fixed = policy.fixed_arguments(call.tool, call.facts);
        let knowledge = Knowledge {
            known: past.known,
            call,
            fixed: &fixed,
            knows_caller: past.person.is_some() || past.owners.user.is_none(),
        };
        let (judgement, is_settled) = self.decide(Subject::Call(*call), past);
        let is_known = is_settled && rules.iter().all(|rule| knowledge.settles(rule));
        if !is_known && !self.is_refused_anyway(&rules, &fixed, past) {
            return self.undetermined(&rules, past);
        }
        let Judgement { enforced, charges, marks, .. } = judgement;
        let charges = if past.continues { &[] } else { &charges[..] };
        let mut surely_fits = true;
        for counted in charges {
            let Charge { limit, amount, per, .. } = &counted.charge;
            let bounds =
                self.counts.bounds(limit.key(&past.owners, per.as_deref()), limit, past.at_ms)?;
            if bounds.least.saturating_add(amount.0) > limit.max.0 {
                return Some(Replayed {
                    decision: Ruling::Deny,
                    code: Some(Code::Limit),
                    rule: Some(limit.rule()),
                });
            }
            let of_unknown_values = match per {
                Some(_) => {
                    self.counts.bounds(limit.key(&past.owners, None), limit, past.at_ms)?.most
                }
                None => 0,
            };
            surely_fits &=
                (bounds.most + of_unknown_values).min(limit.max.0) + amount.0 <= limit.max.0;
        }
        let Some(is_covered) = self
            .is_covered(&enforced.verdict, &rules, knowledge, past)
            .or(past.is_approved.then_some(false))
        else {
            return self.undetermined(&rules, past);
        };
        let verdict = if is_covered { Verdict::Allow } else { enforced.verdict };
        if verdict == Verdict::Allow || (past.is_approved && matches!(verdict, Verdict::Approve(_)))
        {
            for counted in charges {
                let Charge { limit, amount, per, .. } = &counted.charge;
                let least = if surely_fits { amount.0 } else { 0 };
                self.counts.charge(
                    limit.key(&past.owners, per.as_deref()),
                    limit,
                    past.at_ms,
                    least,
                    amount.0,
                );
            }
            self.mark(&rules, marks, knowledge, past, surely_fits);
        } else if !past.was_asked && matches!(verdict, Verdict::Approve(_)) {
            self.mark(&rules, marks, knowledge, past, false);
        }
        surely_fits.then(|| Replayed::of(&verdict, enforced.rule))
    }

    /// For a call that ran, or may have.
    fn mark(
        &mut self,
        rules: &[&Rule],
        mut marks: Vec<NewMark>,
        knowledge: Knowledge<'_>,
        past: &Past<'_>,
        surely_ran: bool,
    ) {
        let markings = || rules.iter().flat_map(|rule| &rule.marks);
        let in_doubt = markings()
            .filter(|marking| !marking.when.iter().all(|condition| knowledge.decides(condition)));
        let unseen = rules
            .iter()
            .flat_map(|rule| &rule.inspect)
            .filter(|each| each.side == Side::Results || !knowledge.covers_all());
        let doubtful = Vec::from_iter(
            in_doubt.map(|marking| &marking.name).chain(unseen.flat_map(|each| &each.entry.marks)),
        );
        marks.retain(|mark| {
            !doubtful.contains(&&mark.name)
                || markings().any(|marking| marking.name == mark.name && marking.when.is_empty())
        });
        self.set_marks(past.holder(), &marks, past.at_ms, surely_ran);
        self.may_set(doubtful.into_iter(), past);
    }
}
