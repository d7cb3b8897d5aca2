//! From the ledger's answer to what the caller is told.

use toolgate_policy::{Charge, Code, Full, Refusal};

use crate::Judged;
use crate::approval::{self, Pending};
use crate::context::Context;
use crate::exchange::Exchange;
use crate::ledger::{Admitted, ChargeRecord, Ledger, OpenApproval, Unavailable};
use crate::proposal::Proposal;
use crate::refusal::{Author, Refused};
use crate::request::Request;
use crate::state::unusable_round;

impl Proposal {
    fn over_limit(&self, full: Full, context: &Context) -> Option<(Refusal, String, Author)> {
        let ChargeRecord { rule, layer, amount, refund_on_error, .. } =
            self.admission.record.charges.get(full.index)?;
        let tool = self.summary.tool()?;
        let own = context.layers(tool).nth(*layer)?;
        let limit =
            own.policy?.limit_at(own.name_for(tool), context.tools().facts.get(tool), rule)?;
        let charge =
            Charge { limit, per: None, amount: *amount, refund_on_error: *refund_on_error };
        Some((
            charge.refusal(context.listed_name(tool), full.retry_after_seconds),
            rule.clone(),
            context.author(*layer),
        ))
    }

    pub async fn conclude<L: Ledger>(
        self: Box<Self>,
        admitted: Result<Admitted, Unavailable>,
        request: Request,
        ledger: L,
    ) -> Judged<L> {
        match (admitted, self.state.is_ok()) {
            (Ok(Admitted::Permitted(permit)), true) => {
                ledger.context().marks.add(&self.admission.record.marks);
                let state = self.state.unwrap_or_default();
                Judged::Permitted(Exchange::new(ledger, Some(permit), request, self.summary, state))
            }
            (admitted, _) => Box::pin(self.refuse(admitted, request, ledger)).await,
        }
    }

    async fn refuse<L: Ledger>(
        mut self: Box<Self>,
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
                self.over_limit(full, ledger.context()).map(|(refusal, limit, author)| {
                    self.author = author;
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
            Ok(
                Admitted::Refused
                | Admitted::Stale
                | Admitted::OtherMarks(_)
                | Admitted::Permitted(_),
            ) => self.refusal,
            Err(why) => {
                rule = None;
                Some(Refusal::new(Code::Unavailable, why.to_string()))
            }
        };
        let refusal = refusal.unwrap_or_else(|| {
            Refusal::new(Code::Unavailable, Unavailable::Unreadable.to_string())
        });

        let call_id = self.admission.record.id;
        let is_by_policy = match refusal.code {
            Code::Unavailable | Code::NotConnected | Code::Paused | Code::ToolChanged => false,
            // With no rule, it is the person who has narrowed their client.
            Code::NotListed => rule.is_some(),
            _ => true,
        };
        let refused = Box::new(Refused {
            summary: self.summary,
            refusal,
            author: if is_by_policy { self.author } else { Author::Grant },
            rule,
            call_id,
            approval,
            rejection: self.state.err(),
        });
        if waits {
            Judged::Pending(Box::new(Pending {
                request,
                ledger,
                refused,
                form: self.form,
                may_be_covered: self.admission.cover.is_some(),
            }))
        } else {
            Judged::Refused(refused)
        }
    }
}
