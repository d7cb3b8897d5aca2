//! Turning a decision into a permit or a recorded refusal.

use std::borrow::Cow;

use toolgate_core::ids::CallId;
use toolgate_core::text::printable;
use toolgate_ledger::{
    Admission, Admit, Admitted, ChargeRecord, DecisionRecord, Effect, NAME_LOGGED, SingleUse,
};
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Code, Decision, Refusal, Ruling, Verdict};

use super::{Refused, Rulebook};

const ARGUMENT_NAMES_LOGGED: usize = 32;
const ARGUMENT_NAME_LOGGED: usize = 64;

/// A later round of a call, which was charged in its first.
#[derive(Debug, Clone)]
pub struct Round {
    pub first: CallId,
    pub once: SingleUse,
}

/// Something that a client sent, as the log will show it.
#[derive(Debug, Default)]
pub struct Case<'a> {
    pub method: &'a str,
    pub message: Option<&'a Message<'a>>,
    /// Names the protocol session, for limits of that scope.
    pub session: Option<&'a str>,
    pub round: Option<Round>,
}

impl<'a> Case<'a> {
    pub fn of(message: &'a Message<'a>) -> Self {
        let method =
            if message.method == Method::Answer { "response" } else { &message.method_name };
        Self { method, message: Some(message), ..Self::default() }
    }
}

#[derive(Debug)]
pub enum Judged<P> {
    Permitted(P),
    Refused(Refused),
    /// The rulebook is out of date. Load it again, and decide again.
    Stale,
    /// This round has already been sent.
    Replayed,
}

impl Rulebook {
    pub async fn admit<A: Admit>(
        &self,
        admitter: &A,
        case: Case<'_>,
        mut decision: Decision<'_>,
    ) -> Judged<A::Permit> {
        if case.round.is_some() {
            decision.charges.clear();
        }
        let (ruling, refusal) = match decision.verdict {
            Verdict::Allow => (Ruling::Allow, None),
            Verdict::Deny(refusal) => (Ruling::Deny, Some(refusal)),
            Verdict::Approve(approval) => {
                let message = format!(
                    "{} It was not sent: this gateway can't take approvals.",
                    approval.message
                );
                (Ruling::Approve, Some(Refusal::new(Code::ApprovalPending, message)))
            }
        };
        let (tool, method) =
            (case.message.and_then(Message::tool), printable(case.method, NAME_LOGGED));
        let owners = self.identity.owners(case.session);
        let charges = decision.charges.iter().map(|charge| ChargeRecord {
            key: charge.limit.key(&owners),
            window: charge.limit.window.code(),
            amount: charge.amount,
            rule: charge.limit.rule().into(),
            max: charge.limit.max,
            refund_on_error: charge.refund_on_error,
            since_ms: 0,
        });
        let record = DecisionRecord {
            policy: self.identity.policy,
            tool: tool.map(|tool| printable(tool, NAME_LOGGED)),
            arguments: case.message.map(argument_names).unwrap_or_default(),
            code: refusal.as_ref().map(|refusal| refusal.code),
            rule: decision.rule.map(Cow::Borrowed),
            continues: case.round.as_ref().map(|round| round.first),
            ..DecisionRecord::new(
                self.identity.grant,
                self.identity.server,
                method,
                ruling,
                charges.collect(),
            )
        };
        let call_id = record.id;
        let effect = match case.round {
            _ if refusal.is_some() => Effect::Refuse,
            Some(round) => Effect::Continue(round.once),
            None => Effect::Forward,
        };
        let refused = |refusal, rule: Option<&str>| {
            Judged::Refused(Refused { refusal, rule: rule.map(str::to_owned), call_id })
        };
        match (admitter.admit(Admission { record, effect }).await, refusal) {
            (Ok(Admitted::Permitted(permit)), _) => Judged::Permitted(permit),
            (Ok(Admitted::Full(full)), _) => {
                let charge = decision.charges[full.index];
                let refusal = charge.refusal(tool.unwrap_or_default(), full.retry_after_seconds);
                refused(refusal, Some(charge.limit.rule()))
            }
            (Ok(Admitted::Refused), Some(refusal)) => refused(refusal, decision.rule),
            (Ok(Admitted::Stale | Admitted::Refused), _) => Judged::Stale,
            (Ok(Admitted::AlreadyUsed), _) => Judged::Replayed,
            (Err(why), _) => Judged::Refused(Refused { call_id, ..Refused::unavailable(why) }),
        }
    }
}

fn argument_names<'a>(message: &'a Message<'_>) -> Vec<Cow<'a, str>> {
    let members = message.arguments.members().iter().take(ARGUMENT_NAMES_LOGGED);
    members.map(|member| printable(&member.key, ARGUMENT_NAME_LOGGED)).collect()
}
