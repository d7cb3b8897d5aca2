//! From a judgement to what the ledger is asked to do, and from its answer to what the caller is told.

use toolgate_core::text::printable;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{
    Charge, Code, CountedCharge, Full, Judgement, LayerVerdict, Refusal, Ruling, Verdict,
};

use crate::approval::{self, Pending};
use crate::context::Context;
use crate::exchange::Exchange;
use crate::ledger::{
    ARGUMENTS_LOGGED, Admission, Admitted, ChargeRecord, DecisionRecord, Effect, Ledger,
    NAME_LOGGED, OpenApproval, Unavailable,
};
use crate::refusal::{Refused, Rejection};
use crate::request::{Read, Request, Summary, message_in};
use crate::state::{State, unusable_round};
use crate::{Judged, values};

const ARGUMENT_NAME_LOGGED: usize = 64;

/// It borrows nothing, so it can be made on another thread.
pub(crate) struct Proposal {
    pub summary: Summary,
    pub admission: Admission,
    state: Result<State, Rejection>,
    /// What the caller is told if the ledger only records the call.
    refusal: Option<Refusal>,
}

/// What the ledger is asked to do, and what the caller is told if that doesn't let the call through.
fn effect_of(
    enforced: &LayerVerdict<'_>,
    request: &Request,
    message: Option<&Message<'_>>,
    state: Option<&State>,
    context: &Context,
) -> (Effect, Option<Refusal>) {
    let round = state.and_then(|state| state.round.as_deref());
    let onward =
        || (round.map_or(Effect::Forward, |round| Effect::Continue(round.once.clone())), None);
    let (approval, message) = match (&enforced.verdict, message) {
        (Verdict::Deny(refusal), _) => return (Effect::Refuse, Some(refusal.clone())),
        (Verdict::Approve(approval), Some(message)) => (approval, message),
        _ => return onward(),
    };
    let asking = match (round, request.unapprovable) {
        (Some(round), _) if round.is_approved => return onward(),
        (Some(_), _) => Err("Make the call again from its start.".to_owned()),
        (None, Some(advice)) => Err(advice.to_owned()),
        (None, None) => {
            approval::ask(context, message, approval, enforced.rule, request.awaited.as_ref())
        }
    };
    match asking {
        Ok(ask) => (Effect::Ask(ask), Some(Refusal::new(Code::ApprovalPending, &approval.message))),
        Err(advice) => (
            Effect::Refuse,
            Some(Refusal::new(Code::Rule, format!("{} {advice}", approval.message))),
        ),
    }
}

fn charge_record(CountedCharge { key, layer, charge }: CountedCharge<'_>) -> ChargeRecord {
    let Charge { limit, amount, refund_on_error } = charge;
    let rule = limit.rule().to_owned();
    ChargeRecord {
        key,
        window: limit.window.code(),
        amount,
        rule,
        max: limit.max,
        layer,
        refund_on_error,
        since_ms: 0,
    }
}

/// Adds what the log keeps of a call's arguments.
fn add_arguments(record: &mut DecisionRecord, call: &Message<'_>, context: &Context) {
    let members = call.arguments.members().iter().take(ARGUMENTS_LOGGED);
    record.arguments =
        members.map(|member| printable(&member.key, ARGUMENT_NAME_LOGGED).into_owned()).collect();
    if context.tools().records_arguments
        && let Some(json) =
            values::kept(&call.arguments).and_then(|kept| serde_json::to_vec(&kept).ok())
    {
        record.values = Some(
            context.settings.publish_keys.seal_text(&[b"values", record.id.0.as_bytes()], &json),
        );
    }
}

impl Proposal {
    pub fn new(
        request: &Request,
        read: &Read<'_>,
        state: Result<State, Rejection>,
        judgement: Judgement<'_>,
        context: &Context,
    ) -> Self {
        let Judgement { enforced, shadow, charges } = judgement;
        let message = message_in(read);
        let summary = Summary::new(request, read);
        let opened = state.as_ref().ok();
        let (effect, refusal) = effect_of(&enforced, request, message, opened, context);
        let round = opened.and_then(|state| state.round.as_deref());
        let is_approved = round.is_some_and(|round| round.is_approved);
        let shadow =
            shadow.filter(|shadow| !(is_approved && matches!(shadow.verdict, Verdict::Approve(_))));

        // A call that is forwarded is logged as its shadow layers would have ruled.
        let logged = shadow.as_ref().filter(|_| refusal.is_none()).unwrap_or(&enforced);
        let code = match (&refusal, shadow.as_ref().map(|shadow| &shadow.verdict)) {
            (Some(refusal), _) | (None, Some(Verdict::Deny(refusal))) => Some(refusal.code),
            (None, Some(_)) => Some(Code::ApprovalPending),
            (None, None) => None,
        };
        let ruling = match code {
            None => Ruling::Allow,
            Some(Code::ApprovalPending) => Ruling::Approve,
            Some(_) => Ruling::Deny,
        };
        // A later round was charged in the first.
        let charges = charges.into_iter().filter(|_| round.is_none()).map(charge_record).collect();
        let shown = |name: &str| printable(name, NAME_LOGGED).into_owned();
        let Context { caller, target, .. } = context;
        let mut record = DecisionRecord {
            user: caller.user,
            policy: target.layers.get(logged.layer).and_then(|layer| layer.version),
            tool: summary.tool().map(shown),
            code,
            rule: logged.rule.map(str::to_owned),
            continues: round.map(|round| round.first),
            session: opened.and_then(|state| state.counted_session.clone()),
            is_shadow: !matches!(effect, Effect::Refuse)
                && target.layers.iter().any(|layer| layer.is_shadow),
            ..DecisionRecord::new(
                caller.grant,
                target.server,
                shown(&summary.method_name),
                ruling,
                charges,
            )
        };
        if let Some(call) = message.filter(|message| message.method == Method::CallTool) {
            add_arguments(&mut record, call, context);
        }
        let admission = Admission { record, effect, counts_in_shadow: shadow.is_none() };
        Self { summary, admission, state, refusal }
    }

    fn over_limit(&self, full: Full, context: &Context) -> Option<(Refusal, String)> {
        let ChargeRecord { rule, layer, amount, refund_on_error, .. } =
            self.admission.record.charges.get(full.index)?;
        let tool = self.summary.tool()?;
        let limit = context.target.layers.get(*layer)?.policy.as_ref()?.limit_at(
            tool,
            context.tools().facts.get(tool),
            rule,
        )?;
        let charge = Charge { limit, amount: *amount, refund_on_error: *refund_on_error };
        Some((charge.refusal(tool, full.retry_after_seconds), rule.clone()))
    }

    pub async fn conclude<L: Ledger>(
        self,
        admitted: Result<Admitted, Unavailable>,
        request: Request,
        ledger: L,
    ) -> Judged<L> {
        match (admitted, self.state.is_ok()) {
            (Ok(Admitted::Permitted(permit)), true) => {
                let state = self.state.unwrap_or_default();
                Judged::Permitted(Exchange::new(ledger, Some(permit), request, self.summary, state))
            }
            (admitted, _) => Box::pin(self.refuse(admitted, request, ledger)).await,
        }
    }

    async fn refuse<L: Ledger>(
        mut self,
        admitted: Result<Admitted, Unavailable>,
        request: Request,
        ledger: L,
    ) -> Judged<L> {
        let mut rule = self.admission.record.rule.take();
        let mut approval = None;
        let waits = matches!(admitted, Ok(Admitted::Pending(_)));
        let asked = self.admission.effect.approval().cloned();
        let under = |id| asked.clone().map(|asked| OpenApproval { id, ..asked });
        let refusal = match admitted {
            Ok(Admitted::Full(full)) => {
                self.over_limit(full, ledger.context()).map(|(refusal, limit)| {
                    rule = Some(limit);
                    refusal
                })
            }
            Ok(Admitted::Pending(id)) => {
                approval = under(id);
                self.refusal
            }
            Ok(Admitted::Rejected(id)) => {
                approval = under(id);
                let note = match &approval {
                    Some(approval) => ledger.rejection_note(approval).await,
                    None => None,
                };
                let note = note.map(|note| format!(" Their note: {note}")).unwrap_or_default();
                Some(Refusal::new(
                    Code::ApprovalRejected,
                    format!("A person rejected this call, so don't repeat it.{note}"),
                ))
            }
            Ok(Admitted::Crowded) => {
                let limit = ledger.context().settings.open_approvals;
                let message = format!(
                    "This call needs approval, and too many already wait for one: the limit is {limit} for a grant. Try again once some are decided."
                );
                Some(Refusal::new(Code::Limit, message))
            }
            Ok(Admitted::AlreadyUsed) if asked.is_some() => {
                approval = asked.clone();
                self.refusal.map(|refusal| Refusal {
                    message: format!("{} {}", refusal.message, approval::GONE),
                    ..refusal
                })
            }
            Ok(Admitted::AlreadyUsed) => {
                self.state = Err(unusable_round("has already been used"));
                Some(Refusal::new(Code::BadRequest, ""))
            }
            Ok(Admitted::Refused | Admitted::Stale | Admitted::Permitted(_)) => self.refusal,
            Err(why) => {
                rule = None;
                Some(Refusal::new(Code::Unavailable, why.to_string()))
            }
        };
        let refusal = refusal.unwrap_or_else(|| {
            Refusal::new(Code::Unavailable, Unavailable::Unreadable.to_string())
        });

        let call_id = self.admission.record.id;
        let refused = Box::new(Refused {
            summary: self.summary,
            refusal,
            rule,
            call_id,
            approval,
            rejection: self.state.err(),
        });
        if waits {
            Judged::Pending(Box::new(Pending { request, ledger, refused }))
        } else {
            Judged::Refused(refused)
        }
    }
}
