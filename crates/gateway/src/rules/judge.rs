//! Turning a decision into a permit or a recorded refusal.

use std::borrow::Cow;

use toolgate_core::ids::CallId;
use toolgate_core::text::printable;
use toolgate_ledger::{
    ARGUMENTS_LOGGED, Admission, Admit, Admitted, Ask, ChargeRecord, DecisionRecord, Effect,
    NAME_LOGGED, OpenApproval, SingleUse,
};
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Code, Decision, Refusal, Ruling, Verdict};

use super::{Identity, Refused, Rulebook, values};

const ARGUMENT_NAME_LOGGED: usize = 64;

/// A later round of a call, which was charged in its first.
#[derive(Debug, Clone)]
pub struct Round {
    pub first: CallId,
    pub once: SingleUse,
    pub is_approved: bool,
}

/// Something that a client sent, as the log will show it.
#[derive(Debug, Default)]
pub struct Case<'a> {
    pub method: &'a str,
    pub message: Option<&'a Message<'a>>,
    /// Names the protocol session, for limits of that scope.
    pub session: Option<&'a str>,
    pub round: Option<Round>,
    /// The approval that it has been waiting for.
    pub awaited: Option<&'a OpenApproval>,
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
    /// This round has already been sent, or the awaited approval is gone.
    Replayed,
}

impl Rulebook {
    /// What the ledger is asked to do, and what the caller is told if it doesn't let the call through.
    fn plan(&self, case: &Case<'_>, decision: &Decision<'_>) -> (Effect, Option<Refusal>) {
        let onward = case
            .round
            .as_ref()
            .map_or(Effect::Forward, |round| Effect::Continue(round.once.clone()));
        let (approval, message) = match (&decision.verdict, case.message) {
            (Verdict::Deny(refusal), _) => return (Effect::Refuse, Some(refusal.clone())),
            (Verdict::Approve(approval), Some(message)) => (approval, message),
            _ => return (onward, None),
        };
        let pending = Some(Refusal::new(Code::ApprovalPending, &approval.message));
        match &case.round {
            Some(round) if round.is_approved => (onward, None),
            _ if self.identity.is_shadow => (Effect::Refuse, pending),
            Some(_) => (
                Effect::Refuse,
                Some(Refusal::new(
                    Code::Rule,
                    format!("{} Make the call again from its start.", approval.message),
                )),
            ),
            None => match self.ask(message, approval, decision.rule, case.awaited) {
                Ok(ask) => (Effect::Ask(ask), pending),
                Err(refusal) => (Effect::Refuse, Some(refusal)),
            },
        }
    }

    fn record<'a>(
        &self,
        case: &Case<'a>,
        decision: &Decision<'a>,
        code: Option<Code>,
    ) -> DecisionRecord<'a> {
        let ruling = match code {
            None => Ruling::Allow,
            Some(Code::ApprovalPending) => Ruling::Approve,
            Some(_) => Ruling::Deny,
        };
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
        let Identity { grant, server, user, policy, is_shadow, .. } = self.identity;
        let record = DecisionRecord::new(
            grant,
            server,
            printable(case.method, NAME_LOGGED),
            ruling,
            charges.collect(),
        );
        let call = case.message.filter(|message| message.method == Method::CallTool);
        let values = call
            .filter(|_| self.tools.records_arguments)
            .and_then(|call| serde_json::to_vec(&values::kept(&call.arguments)?).ok());
        // Even in shadow mode, a message must be readable, and grants stay apart.
        let is_always_refused = matches!(code, Some(Code::BadRequest | Code::NotConnected))
            || case.message.is_some_and(|message| message.method == Method::ListTasks);
        DecisionRecord {
            user,
            policy,
            tool: case.message.and_then(Message::tool).map(|tool| printable(tool, NAME_LOGGED)),
            arguments: case.message.map(argument_names).unwrap_or_default(),
            code,
            rule: decision.rule.map(Cow::Borrowed),
            continues: case.round.as_ref().map(|round| round.first),
            session: case.session.map(Cow::Borrowed),
            values: values.map(|json| {
                self.publish_keys.seal_text(&[b"values", record.id.0.as_bytes()], &json)
            }),
            is_shadow: is_shadow && !is_always_refused,
            ..record
        }
    }

    pub async fn admit<A: Admit>(
        &self,
        admitter: &A,
        case: Case<'_>,
        mut decision: Decision<'_>,
    ) -> Judged<A::Permit> {
        if case.round.is_some() {
            decision.charges.clear();
        }
        let (effect, refusal) = self.plan(&case, &decision);
        let record = self.record(&case, &decision, refusal.as_ref().map(|refusal| refusal.code));
        let (call_id, grant) = (record.id, record.grant);
        let digest = match &effect {
            Effect::Ask(Ask::Open { request, .. }) => request.approval.digest.clone(),
            Effect::Ask(Ask::Resume(approval)) => approval.digest.clone(),
            _ => String::new(),
        };
        let refused = |refusal, rule: Option<&str>, approval| {
            Judged::Refused(Refused { refusal, rule: rule.map(str::to_owned), call_id, approval })
        };
        match (admitter.admit(Admission { record, effect }).await, refusal) {
            (Ok(Admitted::Permitted(permit)), _) => Judged::Permitted(permit),
            (Ok(Admitted::Full(full)), _) => {
                let (charge, tool) =
                    (decision.charges[full.index], case.message.and_then(Message::tool));
                refused(
                    charge.refusal(tool.unwrap_or_default(), full.retry_after_seconds),
                    Some(charge.limit.rule()),
                    None,
                )
            }
            (Ok(Admitted::Refused), Some(refusal)) => refused(refusal, decision.rule, None),
            (Ok(Admitted::Pending(id)), Some(refusal)) => {
                refused(refusal, decision.rule, Some(OpenApproval { id, grant, digest }))
            }
            (Ok(Admitted::Rejected(id)), _) => {
                let refusal = Refusal::new(
                    Code::ApprovalRejected,
                    "A person rejected this call, so don't repeat it.",
                );
                refused(refusal, decision.rule, Some(OpenApproval { id, grant, digest }))
            }
            (Ok(Admitted::Crowded), _) => {
                let message = format!(
                    "This call needs approval, and too many already wait for one: the limit is {} for a grant. Try again once some are decided.",
                    self.open_approvals
                );
                refused(Refusal::new(Code::Limit, message), decision.rule, None)
            }
            (Ok(Admitted::Stale | Admitted::Refused | Admitted::Pending(_)), _) => Judged::Stale,
            (Ok(Admitted::AlreadyUsed), _) => Judged::Replayed,
            (Err(why), _) => Judged::Refused(Refused { call_id, ..Refused::unavailable(why) }),
        }
    }
}

fn argument_names<'a>(message: &'a Message<'_>) -> Vec<Cow<'a, str>> {
    let members = message.arguments.members().iter().take(ARGUMENTS_LOGGED);
    members.map(|member| printable(&member.key, ARGUMENT_NAME_LOGGED)).collect()
}
