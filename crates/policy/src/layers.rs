//! Deciding under several policies at once. Each layer can only take away: any may refuse a call or
//! ask for approval, and every layer's limits count.

use std::cell::RefCell;

use jiff::tz::TimeZone;
use toolgate_core::json::{Document, Rules};
use toolgate_core::text::printable;
use toolgate_core::tool::Trait;
use toolgate_inspect::{Find, Inspector, Question};

use crate::counters::Owners;
use crate::decide::{Code, Decision, NAME_SHOWN, Refusal, Surface, Verdict};
use crate::document::Policy;
use crate::fixing::{Fixed, Fixings};
use crate::inputs::{Call, Inputs, Situation};
use crate::limit::Charge;
use crate::marks::{self, NewMark};
use crate::screening::{self, inspect_arguments};

static UTC: TimeZone = TimeZone::UTC;

#[derive(Debug, Clone, Copy, Default)]
pub struct Layer<'p> {
    /// `None` refuses all that a policy could allow.
    pub policy: Option<&'p Policy>,
    /// Names the policy in the keys of its counts.
    pub name: &'p str,
    /// In shadow mode, whose it is. What it would do is then only recorded, and its counts and marks are apart.
    pub shadow: Option<&'p str>,
    pub is_baseline: bool,
    /// For a toolbox's own policy: the toolbox, and its name for the tool that is called.
    pub toolbox: Option<(&'p str, &'p str)>,
    /// For a member's policy, what stands for the grant in its counts, so that no two members share one.
    pub grant: Option<&'p str>,
}

/// What a message asks for.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    Call(Call<'a>),
    Prompt(&'a str),
    /// `is_app`: it is the `ui://` resource of a tool that the caller may use.
    Resource {
        is_app: bool,
    },
    /// It needs all of these, which may be none.
    Surfaces(&'static [Surface]),
    /// No policy could be asked, so each layer refuses it.
    Undecidable(&'a Refusal),
}

#[derive(Debug, Clone, Copy)]
pub struct Context<'a> {
    pub subject: Subject<'a>,
    /// The server has changed the tool or prompt, and nobody has accepted that.
    pub is_held: bool,
    pub owners: Owners<'a>,
    pub situation: Situation<'a>,
}

#[derive(Debug, Clone, Default)]
pub struct LayerVerdict<'p> {
    pub verdict: Verdict,
    /// The layer's place in the list.
    pub layer: usize,
    pub rule: Option<&'p str>,
}

#[derive(Debug, Clone)]
pub struct CountedCharge<'p> {
    /// No two charges of a call have the same.
    pub key: String,
    pub layer: usize,
    pub charge: Charge<'p>,
}

#[derive(Debug, Clone, Default)]
pub struct Judgement<'p> {
    pub enforced: LayerVerdict<'p>,
    /// The objection of the layers in shadow mode, if they have one.
    pub shadow: Option<LayerVerdict<'p>>,
    pub charges: Vec<CountedCharge<'p>>,
    /// What is to be forwarded, as a JSON object, if that isn't what the caller sent.
    pub arguments: Option<String>,
    pub marks: Vec<NewMark>,
    /// The marks that it asked about. It stands only if the caller has just those of them that were assumed.
    pub marks_read: Vec<String>,
    /// Those of them that the caller has and an objecting layer asked about.
    pub marks_cited: Vec<String>,
    /// In the arguments.
    pub finds: Vec<Find>,
    /// It stands only if there are none. Otherwise, decide again with the answers.
    pub questions: Vec<Question>,
    has_removed_text: bool,
}

impl<'p> Layer<'p> {
    /// Whose shadow a baseline in shadow mode is in, on every grant.
    pub const SHADOW_BASELINE: &'static str = "baseline";

    /// What its policy calls the tool that a server calls this.
    pub fn name_for<'a>(&self, tool: &'a str) -> &'a str
    where
        'p: 'a,
    {
        self.toolbox.map_or(tool, |(_, listed)| listed)
    }

    /// Whose its counts are, for a call of these.
    pub fn owners<'a>(&self, of_call: Owners<'a>) -> Owners<'a>
    where
        'p: 'a,
    {
        Owners {
            policy: self.name,
            shadow: self.shadow,
            toolbox: self.toolbox.map(|(id, _)| id),
            grant: self.grant.unwrap_or(of_call.grant),
            ..of_call
        }
    }

    pub(crate) fn new_mark(&self, name: &str) -> NewMark {
        NewMark {
            name: marks::stored_name(name, self.shadow).into_owned(),
            seconds: self
                .policy
                .and_then(|policy| policy.marks_seconds)
                .unwrap_or(marks::DEFAULT_SECONDS),
            by_baseline: self.is_baseline,
        }
    }

    fn decide_surface(self, surface: Surface) -> Decision<'p> {
        self.policy.map_or_else(Decision::no_policy, |policy| policy.decide_surface(surface))
    }

    /// Nothing says who wrote a resource or a prompt, or who may see it.
    fn after_reading(self, mut decision: Decision<'p>, inputs: &Inputs<'_>) -> Decision<'p> {
        let rules = self
            .policy
            .iter()
            .flat_map(|policy| &policy.traits)
            .filter(|(own, _)| *own != Trait::SendsOut);
        decision.marks.extend(rules.flat_map(|(_, rule)| rule.marks_for(inputs, false)));
        decision
    }

    fn decide(self, place: usize, context: &Context<'_>, inputs: &Inputs<'_>) -> Decision<'p> {
        let held = |name: &str| {
            let name = printable(name, NAME_SHOWN);
            let message = format!(
                "The server has changed the definition of {name}, so it is on hold until an administrator accepts that."
            );
            Decision::deny(Code::ToolChanged, None, message)
        };
        match (context.subject, self.policy) {
            (Subject::Call(_), None) => Decision::no_policy(),
            (Subject::Call(call), Some(policy)) => {
                let screens = screening::of_arguments([(place, self)].into_iter(), &call);
                let decision = policy.decide(inputs, &screens);
                if context.is_held && !decision.verdict.hides() {
                    held(call.tool)
                } else {
                    decision
                }
            }
            (Subject::Prompt(name), _) => match self.decide_surface(Surface::Prompts) {
                Decision { verdict: Verdict::Allow, .. } if context.is_held => held(name),
                decision => self.after_reading(decision, inputs),
            },
            (Subject::Resource { is_app: true }, Some(_)) => {
                self.after_reading(Decision::allow(None), inputs)
            }
            (Subject::Resource { .. }, _) => {
                self.after_reading(self.decide_surface(Surface::Resources), inputs)
            }
            (Subject::Surfaces(all), _) => {
                all.iter().fold(Decision::allow(None), |so_far, surface| match so_far.verdict {
                    Verdict::Allow => self.decide_surface(*surface),
                    _ => so_far,
                })
            }
            (Subject::Undecidable(refusal), _) => {
                Decision::deny(refusal.code, None, &refusal.message)
            }
        }
    }
}

impl LayerVerdict<'_> {
    /// The first refusal stands, unless a later one hides the tool, and then the first request for
    /// approval, on the strictest terms of any.
    fn combine(&mut self, next: Self) {
        let hides = next.verdict.hides() && !self.verdict.hides();
        match (&mut self.verdict, next.verdict) {
            (Verdict::Deny(_), _) if !hides => {}
            (Verdict::Approve(_), Verdict::Allow) => {}
            (Verdict::Approve(own), Verdict::Approve(other)) => own.tighten(*other),
            (_, verdict) => *self = Self { verdict, ..next },
        }
    }
}

/// Layers that name one counter charge it once: the larger amount, against the lower limit.
fn merge<'p>(earlier: &mut CountedCharge<'p>, next: CountedCharge<'p>) {
    let amount = earlier.charge.amount.max(next.charge.amount);
    let refund_on_error = earlier.charge.refund_on_error && next.charge.refund_on_error;
    if next.charge.limit.max < earlier.charge.limit.max {
        *earlier = next;
    }
    earlier.charge.amount = amount;
    earlier.charge.refund_on_error = refund_on_error;
}

fn conflict(fixed: &Fixed) -> Decision<'_> {
    let message = format!(
        "Two rules fix the argument `{}` differently, so an administrator has to change one.",
        fixed.name
    );
    Decision::deny(Code::Rule, Some(&fixed.origin.pointer), message)
}

impl<'p> Judgement<'p> {
    /// For what is refused whatever the layers say.
    pub fn refusing(refusal: Refusal, layer: usize) -> Self {
        Self {
            enforced: LayerVerdict { verdict: Verdict::Deny(refusal), layer, rule: None },
            ..Self::default()
        }
    }

    fn add(
        &mut self,
        place: usize,
        layer: Layer<'p>,
        decision: Decision<'p>,
        read: Vec<String>,
        context: &Context<'_>,
    ) {
        let Decision { verdict, rule, charges, marks, findings, .. } = decision;
        let owners = layer.owners(context.owners);
        let of_earlier_layers = self.charges.len();
        for charge in charges {
            let next = CountedCharge {
                key: charge.limit.key(&owners, charge.per.as_deref()),
                layer: place,
                charge,
            };
            match self.charges[..of_earlier_layers]
                .iter_mut()
                .find(|earlier| earlier.key == next.key)
            {
                Some(earlier) => merge(earlier, next),
                None => self.charges.push(next),
            }
        }
        if !matches!(verdict, Verdict::Deny(_)) {
            for mark in marks.into_iter().map(|name| layer.new_mark(name)) {
                self.marks.extend((!self.marks.contains(&mark)).then_some(mark));
            }
        }
        if verdict != Verdict::Allow && layer.shadow.is_none() {
            self.marks_cited
                .extend(read.iter().filter(|name| context.situation.marks.contains(name)).cloned());
        }
        for name in read {
            self.marks_read.extend((!self.marks_read.contains(&name)).then_some(name));
        }
        if let Some(findings) = findings {
            self.finds.extend(findings.finds.into_iter().map(|(_, find)| find));
            self.questions.extend(findings.questions);
            self.has_removed_text |= findings.has_removed_text;
        }
        let verdict = LayerVerdict { verdict, layer: place, rule };
        match layer.shadow {
            Some(_) if verdict.verdict != Verdict::Allow => {
                self.shadow.get_or_insert_default().combine(verdict)
            }
            _ => self.enforced.combine(verdict),
        }
    }
}

/// Judges the call by every layer, with the fixed arguments in place.
fn judge<'p>(
    layers: impl Iterator<Item = (usize, Layer<'p>)> + Clone,
    context: &Context<'_>,
) -> Judgement<'p> {
    let call = if let Subject::Call(call) = context.subject { call } else { Call::empty("", None) };
    let is_call = matches!(context.subject, Subject::Call(_));
    let fix = |fixings: &mut Fixings<'p>, layer: Layer<'p>| {
        fixings.add(layer.policy.filter(|_| is_call)?, layer.name_for(call.tool), call.facts)
    };
    let enforced = || layers.clone().filter(|(_, layer)| layer.shadow.is_none());
    let mut forwarded = Fixings::default();
    enforced().for_each(|(_, layer)| _ = fix(&mut forwarded, layer));
    let arguments = forwarded.apply(&call);

    let mut judgement = Judgement::default();
    let (mut redactions, mut demands) = (Vec::new(), Vec::new());
    let mut so_far = Fixings::default();
    for (place, layer) in layers.clone() {
        // A layer in shadow mode sees its own fixed arguments, which aren't forwarded.
        let mut in_shadow = layer.shadow.map(|_| forwarded.clone());
        let disagreeing = fix(in_shadow.as_mut().unwrap_or(&mut so_far), layer);
        let own_arguments = in_shadow.as_ref().and_then(|fixings| fixings.apply(&call));
        let fixed = in_shadow.as_ref().unwrap_or(&so_far).names();
        let marks_read = RefCell::default();
        let mut decision =
            call.with_arguments(own_arguments.as_deref().or(arguments.as_deref()), |call| {
                let zone = layer.policy.map_or(&UTC, |policy| &policy.zone);
                let inputs = Inputs {
                    call: Call { tool: layer.name_for(call.tool), ..call },
                    situation: context.situation,
                    zone,
                    shadow: layer.shadow,
                    fixed: &fixed,
                    marks_read: &marks_read,
                };
                layer.decide(place, context, &inputs)
            });
        if let Some(fixed) = disagreeing.filter(|_| !matches!(decision.verdict, Verdict::Deny(_))) {
            decision = conflict(fixed);
        }
        redactions.extend(decision.redacted.take());
        demands.extend(decision.demands.take().filter(|_| layer.shadow.is_none()));
        judgement.add(place, layer, decision, marks_read.into_inner(), context);
    }
    if let Verdict::Approve(approval) = &mut judgement.enforced.verdict {
        demands.iter().for_each(|demands| approval.meet(demands));
    }
    let redacted = match redactions.len() {
        0 | 1 => redactions.pop(),
        _ => call.with_arguments(arguments.as_deref(), |call| {
            inspect_arguments(
                Inspector::new(
                    &screening::of_arguments(enforced(), &call),
                    context.situation.answers,
                ),
                &call,
            )
            .1
        }),
    };
    Judgement { arguments: redacted.or(arguments), ..judgement }
}

pub fn decide<'p>(
    layers: impl IntoIterator<Item = Layer<'p>, IntoIter: Clone>,
    context: &Context<'_>,
) -> Judgement<'p> {
    let mut layers = layers.into_iter();
    // No layer at all is no policy, and never a free pass.
    let layers = std::iter::once(layers.next().unwrap_or_default()).chain(layers).enumerate();
    let mut judgement = judge(layers.clone(), context);
    // What stood around hidden text has closed up, and the server gets that.
    if let Subject::Call(call) = context.subject
        && judgement.has_removed_text
        && !matches!(judgement.enforced.verdict, Verdict::Deny(_))
    {
        let edited = judgement.arguments.as_deref().unwrap_or("{}");
        if Document::parse(edited.as_bytes(), Rules::strict(usize::MAX)).is_err() {
            let why = "Two keys of the arguments differ only by hidden text. Send one of them.";
            return Judgement::refusing(
                Refusal::new(Code::Inspection, why),
                judgement.enforced.layer,
            );
        }
        let first = judgement;
        judgement = call.with_arguments(first.arguments.as_deref(), |call| {
            judge(layers, &Context { subject: Subject::Call(call), ..*context })
        });
        if first.enforced.verdict != Verdict::Allow {
            judgement.enforced.combine(first.enforced);
        }
        judgement.arguments = judgement.arguments.or(first.arguments);
        judgement.finds.retain(|find| !first.finds.contains(find));
        judgement.finds.extend(first.finds);
        judgement.marks.extend(first.marks);
        judgement.marks_read.extend(first.marks_read);
        judgement.questions.extend(first.questions);
    }
    if matches!(judgement.enforced.verdict, Verdict::Deny(_)) {
        judgement.charges.clear();
        judgement.marks.clear();
        judgement.questions.clear();
    }
    judgement
}
