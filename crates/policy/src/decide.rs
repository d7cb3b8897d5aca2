//! The pure decision: a policy and a call go in; a verdict, its rule and its charges come out.

use std::cell::RefCell;

use toolgate_core::effort;
use toolgate_core::text::{fold_name, printable};
use toolgate_core::tool::ToolFacts;
use toolgate_core::word_enum;
use toolgate_inspect::{Findings, Inspector, Screen};

use crate::approval::{Approval, Demands};
use crate::condition::{Condition, Truth, Use, all_hold};
use crate::diagnostic::Origin;
use crate::document::{ActionKind, Policy, Predicate, Rule, Stance};
use crate::fixing::Fixings;
use crate::inputs::{Call, Inputs, Person, Situation};
use crate::limit::{Charge, Limit};
use crate::screening::{Side, inspect_arguments};

/// How much of a caller's text a refusal repeats.
pub(crate) const NAME_SHOWN: usize = 128;
/// All are charged in one step, during which Redis serves nobody else.
pub(crate) const MAX_COUNTERS_PER_CALL: usize = 1000;

word_enum! {
    /// Why a call was not forwarded.
    pub enum Code {
        NoPolicy = "no_policy",
        Hidden = "hidden",
        NotListed = "not_listed",
        Rule = "rule",
        BadAmount = "bad_amount",
        Limit = "limit",
        Inspection = "inspection",
        Paused = "paused",
ToolChanged = "tool_changed",
        ApprovalPending = "approval_pending",
        ApprovalRejected = "approval_rejected",
        Unavailable = "unavailable",
        /// The server takes OAuth, and the account that the call would use isn't connected.
        NotConnected = "not_connected",
        /// The message broke the protocol or could be read two ways, so no policy was asked.
        BadRequest = "bad_request",
    }
}

/// What a request other than a tool call reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Surface {
    Resources,
    Prompts,
    /// A method that the gateway doesn't know.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    /// Written for the agent.
    pub message: String,
    pub retry_after_seconds: Option<u64>,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), retry_after_seconds: None }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Allow,
    Approve(Box<Approval>),
    Deny(Refusal),
}

impl Verdict {
    pub(crate) fn hides(&self) -> bool {
        matches!(self, Self::Deny(refusal) if refusal.code == Code::Hidden)
    }
}

/// One policy's. `Allow` and `Approve` stand only if every charge fits its counter.
#[derive(Debug, Default)]
pub struct Decision<'p> {
    pub verdict: Verdict,
    /// A JSON Pointer into the policy as it was typed.
    pub rule: Option<&'p str>,
    pub(crate) charges: Vec<Charge<'p>>,
    pub(crate) marks: Vec<&'p str>,
    /// If the arguments were inspected.
    pub(crate) findings: Option<Box<Findings>>,
    pub(crate) redacted: Option<String>,
    /// Where it asks for no approval itself.
    pub(crate) demands: Option<Box<Demands>>,
}

impl<'p> Decision<'p> {
    pub fn allow(rule: Option<&'p str>) -> Self {
        Self { rule, ..Self::default() }
    }

    pub fn deny(code: Code, rule: Option<&'p str>, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Deny(Refusal::new(code, message)), rule, ..Self::default() }
    }

    pub fn no_policy() -> Self {
        let message =
            "This grant has no policy, so nothing is allowed. Ask an administrator to attach one.";
        Self::deny(Code::NoPolicy, None, message)
    }
}

/// The rules that apply to a tool, in the order they are asked, and what admitted it.
pub(crate) struct Applicable<'p> {
    admitted_by: &'p str,
    pub rules: Vec<&'p Rule>,
}

type Objection<'p> = Option<(&'p Origin, String)>;

impl Policy {
    /// `screens` are this policy's for the call's arguments.
    pub(crate) fn decide<'p>(&'p self, call: &Inputs<'_>, screens: &[Screen]) -> Decision<'p> {
        let Applicable { admitted_by, rules } = match self.applicable(call.tool, call.facts) {
            Ok(applicable) => applicable,
            Err(refused) => return *refused,
        };
        let steps: [for<'r> fn(&'r Rule, &Inputs<'_>) -> Objection<'r>; 5] =
            [denied_outright, extra_argument, missing_argument, unmet_requirement, matched_denial];
        let objection =
            steps.iter().find_map(|step| rules.iter().find_map(|rule| step(rule, call)));
        if let Some((origin, message)) = objection {
            return Decision::deny(Code::Rule, Some(&origin.pointer), message);
        }
        let mut marks = Vec::from_iter(rules.iter().flat_map(|rule| rule.marks_for(call, true)));
        let mut decision = Decision::allow(Some(admitted_by));
        if !screens.is_empty() {
            let (findings, redacted) =
                inspect_arguments(Inspector::new(screens, call.situation.answers), call);
            // The screens' entries again, borrowed from the policy.
            let inspections = rules
                .iter()
                .flat_map(|rule| &rule.inspect)
                .filter(|each| each.side == Side::Arguments);
            let entries = Vec::from_iter(inspections.map(|inspection| &*inspection.entry));
            if let Some(objection) = findings.objections.first() {
                let message = format!(
                    "The arguments of {} were not sent, because {}.",
                    call.shown(),
                    objection.why
                );
                let refused = Decision::deny(
                    Code::Inspection,
                    Some(&entries[objection.screen].rule),
                    message,
                );
                return Decision { findings: Some(Box::new(findings)), ..refused };
            }
            marks.extend(
                findings
                    .finds
                    .iter()
                    .flat_map(|(screen, _)| &entries[*screen].marks)
                    .map(String::as_str),
            );
            decision.findings = Some(Box::new(findings));
            decision.redacted = redacted;
        }
        decision.marks = marks;
        decision.charges = match charges(&rules, call) {
            Ok(charges) => charges,
            Err(refused) => return *refused,
        };
        if let Some((origin, approval)) = Approval::needed(&rules, call) {
            decision.verdict = Verdict::Approve(Box::new(approval));
            decision.rule = Some(&origin.pointer);
        } else {
            decision.demands = Demands::if_any(&rules);
        }
        decision
    }

    pub fn decide_surface(&self, surface: Surface) -> Decision<'_> {
        let (stated, pointer, what) = match surface {
            Surface::Resources => (self.resources, "/resources", "this server's resources"),
            Surface::Prompts => (self.prompts, "/prompts", "this server's prompts"),
            Surface::Unknown => (None, "/default", "this method"),
        };
        let (code, rule) =
            if stated.is_some() { (Code::Rule, pointer) } else { (Code::NotListed, "/default") };
        match stated.unwrap_or(self.default) {
            Stance::Allow => Decision::allow(Some(rule)),
            Stance::Deny => {
                Decision::deny(code, Some(rule), format!("The policy doesn't allow {what}."))
            }
        }
    }

    /// The limit on this tool that a rule names.
    pub fn limit_at(&self, tool: &str, facts: Option<&ToolFacts>, rule: &str) -> Option<&Limit> {
        let rules = self.applicable(tool, facts).ok()?.rules;
        rules.into_iter().flat_map(|rule| &rule.limits).find(|limit| limit.rule() == rule)
    }

    /// Whether `tools/list` shows a tool.
    pub fn lists(&self, tool: &str, facts: Option<&ToolFacts>, person: Option<&Person>) -> bool {
        match self.hide_denied {
            true => self.may_allow(tool, facts, person),
            false => !self.hides(tool),
        }
    }

    /// Whether a call of it is answered as one of a tool that doesn't exist.
    pub fn hides(&self, tool: &str) -> bool {
        !self.hide_index.matching(tool).is_empty()
    }

    /// False if this caller could never call the tool, whatever the arguments, the time and the marks.
    pub fn may_allow(
        &self,
        tool: &str,
        facts: Option<&ToolFacts>,
        person: Option<&Person>,
    ) -> bool {
        let inputs = Inputs {
            call: Call::empty(tool, facts),
            situation: Situation { person, ..Situation::default() },
            zone: &self.zone,
            shadow: None,
            fixed: &[],
            marks_read: &RefCell::default(),
        };
        let settled = |condition: &Condition, usage| {
            condition.operand.is_of_caller().then(|| condition.evaluate(&inputs, usage))
        };
        let always_hold = |conditions: &[Condition]| {
            conditions.iter().all(|condition| {
                settled(condition, Use::Match).is_some_and(|truth| truth != Truth::False)
            })
        };
        let refuses_all = |rule: &&Rule| {
            let mut required = rule.require.iter().flat_map(|predicate| &predicate.conditions);
            rule.action(ActionKind::Deny).is_some()
                || required.any(|condition| {
                    settled(condition, Use::Require).is_some_and(|truth| truth != Truth::True)
                })
                || rule.deny_if.iter().any(|predicate| always_hold(&predicate.conditions))
                || rule.limits.iter().any(|limit| limit.has_no_room() && always_hold(&limit.when))
        };
        self.applicable(tool, facts)
            .is_ok_and(|applicable| !applicable.rules.iter().any(refuses_all))
            && Fixings::default().add(self, tool, facts).is_none()
    }

    /// The tool's entries, and its category's rule unless one of them has an action.
    fn admitting_rules(&self, tool: &str, facts: Option<&ToolFacts>) -> Vec<&Rule> {
        let entries = self.tool_index.matching(tool);
        let mut rules: Vec<&Rule> =
            entries.into_iter().map(|position| &self.tools[position].1).collect();
        if rules.iter().all(|rule| rule.action.is_none()) {
            let category = facts.and_then(|facts| facts.category);
            rules.extend(
                self.categories
                    .iter()
                    .filter(|(own, _)| Some(*own) == category)
                    .map(|(_, rule)| rule),
            );
        }
        rules
    }

    /// A tool whose traits aren't known may have any.
    fn rules_on_top(&self, facts: Option<&ToolFacts>) -> impl Iterator<Item = &Rule> {
        let known = facts.and_then(|facts| facts.traits.as_ref());
        let traits = self
            .traits
            .iter()
            .filter(move |(own, _)| known.is_none_or(|known| known.contains(own)));
        traits.map(|(_, rule)| rule).chain(&self.all_tools)
    }

    /// The place of another entry's `action: deny`, which no entry for this name can lift.
    pub(crate) fn denial_over(&self, name: &str, own: &Rule) -> Option<&Origin> {
        let is_open = own.action(ActionKind::Deny).is_none() && !name.contains('*');
        let rules = is_open.then(|| self.admitting_rules(name, None))?;
        rules.into_iter().find_map(|rule| rule.action(ActionKind::Deny))
    }

    /// Every rule for the tool, whether or not the policy admits it.
    pub(crate) fn matching_rules(&self, tool: &str, facts: Option<&ToolFacts>) -> Vec<&Rule> {
        let mut rules = self.admitting_rules(tool, facts);
        rules.extend(self.rules_on_top(facts));
        rules
    }

    pub(crate) fn applicable(
        &self,
        tool: &str,
        facts: Option<&ToolFacts>,
    ) -> Result<Applicable<'_>, Box<Decision<'_>>> {
        let shown = || printable(tool, NAME_SHOWN);
        if let Some(&position) = self.hide_index.matching(tool).first() {
            let rule = Some(self.hide[position].1.pointer.as_str());
            return Err(
                Decision::deny(Code::Hidden, rule, format!("Unknown tool: {}", shown())).into()
            );
        }
        let not_listed = |rule| {
            let message = format!("{} is not among the tools that the policy allows.", shown());
            Box::new(Decision::deny(Code::NotListed, Some(rule), message))
        };
        if facts.is_none()
            && let Some(resembled) = self.resembled_entry(tool)
        {
            return Err(not_listed(&resembled.pointer));
        }

        let mut rules = self.admitting_rules(tool, facts);
        // Its category, once it is known, may be one that the policy refuses.
        if facts.is_none_or(|facts| facts.category.is_none())
            && !self.categories.is_empty()
            && rules.iter().all(|rule| rule.action.is_none())
            && !self.tool_index.has_name(tool)
        {
            return Err(not_listed("/categories"));
        }
        let admitted_by = match rules.first() {
            Some(rule) => &rule.origin.pointer,

            None if self.default == Stance::Deny => return Err(not_listed("/default")),
            None => "/default",
        };
        rules.extend(self.rules_on_top(facts));
        Ok(Applicable { admitted_by, rules })
    }

    /// A lenient server would run the tool that a name resembles, out of reach of that tool's rule.
    fn resembled_entry(&self, tool: &str) -> Option<&Origin> {
        if self.tool_index.has_name(tool) {
            return None;
        }
        let folded = fold_name(tool);
        let hidden =
            self.hide_index.resembled(tool, &folded).map(|position| &self.hide[position].1);
        hidden.or_else(|| Some(&self.tools[self.tool_index.resembled(tool, &folded)?].1.origin))
    }
}

pub(crate) fn denied_outright<'p>(rule: &'p Rule, call: &Inputs<'_>) -> Objection<'p> {
    let origin = rule.action(ActionKind::Deny)?;
    Some((
        origin,
        rule.reason.clone().unwrap_or_else(|| format!("The policy denies {}.", call.shown())),
    ))
}

pub(crate) fn extra_argument<'p>(rule: &'p Rule, call: &Inputs<'_>) -> Objection<'p> {
    let (allowed, origin) = rule.only_args.as_ref()?;
    let extra =
        call.arguments.members().iter().take_while(|_| effort::spend(allowed.len() * 2)).find(
            |given| {
                !allowed.iter().any(|name| given.key == *name) && !call.fixed.contains(&&*given.key)
            },
        )?;
    let extra = printable(&extra.key, NAME_SHOWN);
    Some((
        origin,
        format!(
            "The policy doesn't allow the argument `{extra}` for {}. Leave it out.",
            call.shown()
        ),
    ))
}

fn missing_argument<'p>(rule: &'p Rule, call: &Inputs<'_>) -> Objection<'p> {
    let origin = rule.required_args.as_ref()?;
    let Some(required) = call.facts.and_then(|facts| facts.required_arguments.as_ref()) else {
        return Some((
            origin,
            format!(
                "The schema of {} isn't known, so its arguments can't be checked.",
                call.shown()
            ),
        ));
    };
    let wanted = required.iter().take_while(|_| effort::spend(call.arguments.members().len() * 2));
    let missing = wanted.into_iter().find(|name| call.arguments.present(name).is_none())?;
    Some((
        origin,
        format!("{} needs the argument `{}`.", call.shown(), printable(missing, NAME_SHOWN)),
    ))
}

fn unmet_requirement<'p>(rule: &'p Rule, call: &Inputs<'_>) -> Objection<'p> {
    rule.require.iter().find_map(|predicate| {
        let (unmet, truth) = predicate
            .conditions
            .iter()
            .map(|condition| (condition, condition.evaluate(call, Use::Require)))
            .find(|(_, truth)| *truth != Truth::True)?;
        let message = explain(predicate, truth, std::slice::from_ref(unmet), |conditions| {
            format!("The policy allows {} only when {conditions}.", call.shown())
        });
        Some((&predicate.origin, message))
    })
}

fn matched_denial<'p>(rule: &'p Rule, call: &Inputs<'_>) -> Objection<'p> {
    let (predicate, truth) = first_match(&rule.deny_if, call)?;
    let message = explain(predicate, truth, &predicate.conditions, |conditions| match conditions {
        "" => format!("The policy denies {}.", call.shown()),
        _ => format!("The policy denies {} when {conditions}.", call.shown()),
    });
    Some((&predicate.origin, message))
}

pub(crate) fn first_match<'p>(
    predicates: &'p [Predicate],
    call: &Inputs<'_>,
) -> Option<(&'p Predicate, Truth)> {
    let answers = predicates
        .iter()
        .map(|predicate| (predicate, all_hold(&predicate.conditions, call, Use::Match)));
    answers.into_iter().find(|(_, truth)| *truth != Truth::False)
}

/// The author's words if there are any; otherwise a sentence made from the conditions.
fn explain(
    predicate: &Predicate,
    truth: Truth,
    conditions: &[Condition],
    sentence: impl Fn(&str) -> String,
) -> String {
    predicate.on_deny.clone().unwrap_or_else(|| {
        let parts: Vec<String> = conditions.iter().map(Condition::in_words).collect();
        let mut message = sentence(&parts.join(" and "));
        if truth == Truth::Unsure
            && conditions.iter().all(|condition| condition.operand.is_of_caller())
        {
            message.push_str(" It isn't known who is calling: a token is nobody's own.");
        } else if truth == Truth::Unsure {
            message.push_str(" An argument is missing, or isn't in a form that can be checked.");
        }
        message
    })
}

fn charges<'p>(
    rules: &[&'p Rule],
    call: &Inputs<'_>,
) -> Result<Vec<Charge<'p>>, Box<Decision<'p>>> {
    let mut charges: Vec<Charge<'p>> = Vec::new();
    for limit in rules.iter().flat_map(|rule| &rule.limits) {
        let charge = limit.charge(call).map_err(|need| {
            let message = format!("{} needs {need}.", call.shown());
            Decision::deny(Code::BadAmount, Some(limit.rule()), message)
        })?;
        let Some(charge) = charge.filter(|_| effort::spend(200 + charges.len() * 2)) else {
            continue;
        };
        let is_full = charges.len() == MAX_COUNTERS_PER_CALL;
        match charges
            .iter_mut()
            .find(|earlier| earlier.limit.counter == limit.counter && earlier.per == charge.per)
        {
            None if is_full => {
                let message = format!(
                    "The policy counts {} on more than the limit of {MAX_COUNTERS_PER_CALL} counters.",
                    call.shown()
                );
                return Err(Decision::deny(Code::Rule, Some(limit.rule()), message).into());
            }
            None => charges.push(charge),
            Some(earlier) => {
                let refund_on_error = earlier.refund_on_error && charge.refund_on_error;
                if charge.amount > earlier.amount {
                    *earlier = charge;
                }
                earlier.refund_on_error = refund_on_error;
            }
        }
    }
    Ok(charges)
}
