//! The pure decision: a policy and a call go in; a verdict, its rule and its charges come out.

use toolgate_core::effort;
use toolgate_core::json::{Json, Object};
use toolgate_core::text::{fold_name, printable};
use toolgate_core::tool::ToolFacts;
use toolgate_core::word_enum;

use crate::condition::{Condition, Truth, Use, all_hold};
use crate::diagnostic::Origin;
use crate::document::{ActionKind, Policy, Predicate, Rule, Stance};
use crate::limit::{Charge, Limit};
use crate::path::{Found, Path};

/// How much of a caller's text a refusal repeats.
pub(crate) const NAME_SHOWN: usize = 128;
/// All are charged in one step, during which Redis serves nobody else.
pub(crate) const MAX_COUNTERS_PER_CALL: usize = 1000;
const DEFAULT_APPROVAL_TIMEOUT_SECONDS: u32 = 15 * 60;

word_enum! {
    /// Why a call was not forwarded.
    pub enum Code {
        NoPolicy = "no_policy",
        Hidden = "hidden",
        NotListed = "not_listed",
        Rule = "rule",
        BadAmount = "bad_amount",
        Limit = "limit",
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

#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub tool: &'a str,
    /// The `arguments` object whole, and its members.
    pub arguments_json: Json<'a>,
    pub arguments: &'a Object<'a>,
    /// `None` when the server isn't known to have this tool.
    pub facts: Option<&'a ToolFacts>,
}

impl<'a> Call<'a> {
    pub(crate) fn walk(&self, path: &Path, visit: &mut impl FnMut(Found<'a>)) {
        path.walk(self.arguments_json, self.arguments, visit);
    }

    fn shown(&self) -> std::borrow::Cow<'a, str> {
        printable(self.tool, NAME_SHOWN)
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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Approval {
    pub message: String,
    pub timeout_seconds: u32,
    pub two_person: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Approve(Approval),
    Deny(Refusal),
}

/// `Allow` and `Approve` stand only if every charge fits its counter.
#[derive(Debug, Clone)]
pub struct Decision<'p> {
    pub verdict: Verdict,
    /// A JSON Pointer into the policy as it was typed.
    pub rule: Option<&'p str>,
    pub charges: Vec<Charge<'p>>,
}

impl<'p> Decision<'p> {
    pub fn allow(rule: Option<&'p str>) -> Self {
        Self { verdict: Verdict::Allow, rule, charges: Vec::new() }
    }

    pub fn deny(code: Code, rule: Option<&'p str>, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Deny(Refusal::new(code, message)), rule, charges: Vec::new() }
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
    pub fn decide<'p>(&'p self, call: &Call<'_>) -> Decision<'p> {
        let Applicable { admitted_by, rules } = match self.applicable(call.tool, call.facts) {
            Ok(applicable) => applicable,
            Err(refused) => return refused,
        };
        let steps: [for<'r> fn(&'r Rule, &Call<'_>) -> Objection<'r>; 5] =
            [denied_outright, extra_argument, missing_argument, unmet_requirement, matched_denial];
        let objection =
            steps.iter().find_map(|step| rules.iter().find_map(|rule| step(rule, call)));
        if let Some((origin, message)) = objection {
            return Decision::deny(Code::Rule, Some(&origin.pointer), message);
        }
        let charges = match charges(&rules, call) {
            Ok(charges) => charges,
            Err(refused) => return refused,
        };
        match approval(&rules, call) {
            Some((origin, approval)) => Decision {
                verdict: Verdict::Approve(approval),
                rule: Some(&origin.pointer),
                charges,
            },
            None => Decision { verdict: Verdict::Allow, rule: Some(admitted_by), charges },
        }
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
    pub fn lists(&self, tool: &str, facts: Option<&ToolFacts>) -> bool {
        if !self.hide_denied {
            return self.hide_index.matching(tool).is_empty();
        }
        let refuses_all = |rule: &&Rule| {
            rule.action(ActionKind::Deny).is_some()
                || rule.deny_if.iter().any(|predicate| predicate.conditions.is_empty())
                || rule.limits.iter().any(|limit| limit.admits_nothing())
        };
        self.applicable(tool, facts)
            .is_ok_and(|applicable| !applicable.rules.iter().any(refuses_all))
    }

    pub(crate) fn applicable(
        &self,
        tool: &str,
        facts: Option<&ToolFacts>,
    ) -> Result<Applicable<'_>, Decision<'_>> {
        let shown = || printable(tool, NAME_SHOWN);
        if let Some(&position) = self.hide_index.matching(tool).first() {
            let rule = Some(self.hide[position].1.pointer.as_str());
            return Err(Decision::deny(Code::Hidden, rule, format!("Unknown tool: {}", shown())));
        }
        let not_listed = |rule| {
            let message = format!("{} is not among the tools that the policy allows.", shown());
            Decision::deny(Code::NotListed, Some(rule), message)
        };
        if facts.is_none()
            && let Some(resembled) = self.resembled_entry(tool)
        {
            return Err(not_listed(&resembled.pointer));
        }

        let entries = self.tool_index.matching(tool);
        let mut rules: Vec<&Rule> =
            entries.into_iter().map(|position| &self.tools[position].1).collect();
        let category = facts.and_then(|facts| facts.category);
        if rules.iter().all(|rule| rule.action.is_none()) {
            // Its category, once it is known, may be one that the policy refuses.
            if category.is_none() && !self.categories.is_empty() && !self.tool_index.has_name(tool)
            {
                return Err(not_listed("/categories"));
            }
            let of_category = self.categories.iter().filter(|(own, _)| Some(*own) == category);
            rules.extend(of_category.map(|(_, rule)| rule));
        }
        let admitted_by = match rules.first() {
            Some(rule) => &rule.origin.pointer,

            None if self.default == Stance::Deny => return Err(not_listed("/default")),
            None => "/default",
        };
        rules.extend(&self.all_tools);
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

pub(crate) fn denied_outright<'p>(rule: &'p Rule, call: &Call<'_>) -> Objection<'p> {
    let origin = rule.action(ActionKind::Deny)?;
    Some((
        origin,
        rule.reason.clone().unwrap_or_else(|| format!("The policy denies {}.", call.shown())),
    ))
}

pub(crate) fn extra_argument<'p>(rule: &'p Rule, call: &Call<'_>) -> Objection<'p> {
    let (allowed, origin) = rule.only_args.as_ref()?;
    let extra = call
        .arguments
        .members()
        .iter()
        .take_while(|_| effort::spend(allowed.len() * 2))
        .find(|given| !allowed.iter().any(|name| given.key == *name))?;
    let extra = printable(&extra.key, NAME_SHOWN);
    Some((
        origin,
        format!(
            "The policy doesn't allow the argument `{extra}` for {}. Leave it out.",
            call.shown()
        ),
    ))
}

fn missing_argument<'p>(rule: &'p Rule, call: &Call<'_>) -> Objection<'p> {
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

fn unmet_requirement<'p>(rule: &'p Rule, call: &Call<'_>) -> Objection<'p> {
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

fn matched_denial<'p>(rule: &'p Rule, call: &Call<'_>) -> Objection<'p> {
    let (predicate, truth) = first_match(&rule.deny_if, call)?;
    let message = explain(predicate, truth, &predicate.conditions, |conditions| match conditions {
        "" => format!("The policy denies {}.", call.shown()),
        _ => format!("The policy denies {} when {conditions}.", call.shown()),
    });
    Some((&predicate.origin, message))
}

fn first_match<'p>(predicates: &'p [Predicate], call: &Call<'_>) -> Option<(&'p Predicate, Truth)> {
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
        if truth == Truth::Unsure {
            message.push_str(" An argument is missing, or isn't in a form that can be checked.");
        }
        message
    })
}

fn charges<'p>(rules: &[&'p Rule], call: &Call<'_>) -> Result<Vec<Charge<'p>>, Decision<'p>> {
    let mut charges: Vec<Charge<'p>> = Vec::new();
    for limit in rules.iter().flat_map(|rule| &rule.limits) {
        let charge = limit.charge(call).map_err(|path| {
            let message =
                format!("{} needs {path} to be a number that isn't negative.", call.shown());
            Decision::deny(Code::BadAmount, Some(limit.rule()), message)
        })?;
        let Some(charge) = charge.filter(|_| effort::spend(200 + charges.len() * 2)) else {
            continue;
        };
        let is_full = charges.len() == MAX_COUNTERS_PER_CALL;
        match charges.iter_mut().find(|earlier| earlier.limit.counter == limit.counter) {
            None if is_full => {
                let message = format!(
                    "The policy counts {} on more than the limit of {MAX_COUNTERS_PER_CALL} counters.",
                    call.shown()
                );
                return Err(Decision::deny(Code::Rule, Some(limit.rule()), message));
            }
            None => charges.push(charge),
            Some(earlier) => {
                let refund_on_error = earlier.refund_on_error && charge.refund_on_error;
                let largest = if charge.amount > earlier.amount { charge } else { *earlier };
                *earlier = Charge { refund_on_error, ..largest };
            }
        }
    }
    Ok(charges)
}

fn approval<'p>(rules: &[&'p Rule], call: &Call<'_>) -> Option<(&'p Origin, Approval)> {
    let (origin, words) =
        rules.iter().find_map(|rule| match rule.action(ActionKind::RequireApproval) {
            Some(origin) => Some((origin, rule.reason.as_ref())),
            None => first_match(&rule.approve_if, call).map(|(predicate, _)| {
                (&predicate.origin, predicate.on_deny.as_ref().or(rule.reason.as_ref()))
            }),
        })?;
    // Every rule that applies has a say in how it is approved, and the strictest wins.
    let timeout = rules.iter().filter_map(|rule| rule.approval_timeout_seconds).min();
    let approval = Approval {
        message: words
            .cloned()
            .unwrap_or_else(|| format!("{} needs a person's approval.", call.shown())),
        timeout_seconds: timeout.unwrap_or(DEFAULT_APPROVAL_TIMEOUT_SECONDS),
        two_person: rules.iter().any(|rule| rule.two_person),
    };
    Some((origin, approval))
}
