//! Deciding under several policies at once. Each layer can only take away: any may refuse a call or
//! ask for approval, and every layer's limits count.

use toolgate_core::text::printable;

use crate::counters::Owners;
use crate::decide::{Call, Code, Decision, NAME_SHOWN, Refusal, Surface, Verdict};
use crate::document::Policy;
use crate::limit::Charge;

#[derive(Debug, Clone, Copy)]
pub struct Layer<'p> {
    /// `None` refuses all that a policy could allow.
    pub policy: Option<&'p Policy>,
    /// Names the policy in the keys of its counts.
    pub name: &'p str,
    /// What it would refuse is only recorded, and its counts are its own.
    pub is_shadow: bool,
}

/// What a message asks for.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    Call(Call<'a>),
    Prompt(&'a str),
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
}

#[derive(Debug, Clone)]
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

#[derive(Debug, Clone)]
pub struct Judgement<'p> {
    pub enforced: LayerVerdict<'p>,
    /// The objection of the layers in shadow mode, if they have one.
    pub shadow: Option<LayerVerdict<'p>>,
    pub charges: Vec<CountedCharge<'p>>,
}

impl Judgement<'_> {
    /// For what is refused whatever the layers say.
    pub fn refusing(refusal: Refusal, layer: usize) -> Self {
        let enforced = LayerVerdict { verdict: Verdict::Deny(refusal), layer, rule: None };
        Self { enforced, shadow: None, charges: Vec::new() }
    }
}

impl<'p> Layer<'p> {
    fn decide_surface(self, surface: Surface) -> Decision<'p> {
        self.policy.map_or_else(Decision::no_policy, |policy| policy.decide_surface(surface))
    }

    fn decide(self, context: &Context<'_>) -> Decision<'p> {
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
                let decision = policy.decide(&call);
                let is_hidden = matches!(&decision.verdict, Verdict::Deny(refusal) if refusal.code == Code::Hidden);
                if context.is_held && !is_hidden { held(call.tool) } else { decision }
            }
            (Subject::Prompt(name), _) => match self.decide_surface(Surface::Prompts) {
                Decision { verdict: Verdict::Allow, .. } if context.is_held => held(name),
                decision => decision,
            },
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
    /// The first refusal stands, and then the first request for approval, on the strictest terms of any.
    fn combine(&mut self, next: Self) {
        match (&mut self.verdict, &next.verdict) {
            (Verdict::Deny(_), _) | (Verdict::Approve(_), Verdict::Allow) => {}
            (Verdict::Approve(own), Verdict::Approve(other)) => {
                own.timeout_seconds = own.timeout_seconds.min(other.timeout_seconds);
                own.two_person |= other.two_person;
            }
            (Verdict::Allow, _) | (_, Verdict::Deny(_)) => *self = next,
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
    earlier.charge = Charge { amount, refund_on_error, ..earlier.charge };
}

pub fn decide<'p>(
    layers: impl IntoIterator<Item = Layer<'p>>,
    context: &Context<'_>,
) -> Judgement<'p> {
    let mut enforced = LayerVerdict { verdict: Verdict::Allow, layer: 0, rule: None };
    let mut shadow = enforced.clone();
    let mut layers = layers.into_iter();
    // No layer at all is no policy, and never a free pass.
    let first = layers.next().unwrap_or(Layer { policy: None, name: "", is_shadow: false });
    let mut charges: Vec<CountedCharge<'p>> = Vec::new();
    for (place, layer) in std::iter::once(first).chain(layers).enumerate() {
        let decision = layer.decide(context);
        let owners = Owners { policy: layer.name, is_shadow: layer.is_shadow, ..context.owners };
        let of_earlier_layers = charges.len();
        for charge in decision.charges {
            let next = CountedCharge { key: charge.limit.key(&owners), layer: place, charge };
            match charges[..of_earlier_layers].iter_mut().find(|earlier| earlier.key == next.key) {
                Some(earlier) => merge(earlier, next),
                None => charges.push(next),
            }
        }
        let objects_in_shadow = layer.is_shadow && decision.verdict != Verdict::Allow;
        let combined = if objects_in_shadow { &mut shadow } else { &mut enforced };
        combined.combine(LayerVerdict {
            verdict: decision.verdict,
            layer: place,
            rule: decision.rule,
        });
    }
    if matches!(enforced.verdict, Verdict::Deny(_)) {
        charges.clear();
    }
    Judgement {
        enforced,
        shadow: Some(shadow).filter(|shadow| shadow.verdict != Verdict::Allow),
        charges,
    }
}
