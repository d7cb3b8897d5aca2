//! A call's request for approval, and the wait for it. The wait belongs to the caller's own
//! request, so it ends when the caller leaves, and such a call is never run.

use toolgate_core::ids;
use toolgate_core::json::quote;
use toolgate_core::text::{byte_size, printable};
use toolgate_core::token::{hex, sha256};
use toolgate_mcp::Message;
use toolgate_policy::Approval;

use crate::context::{Caller, Context};
use crate::ledger::{ApprovalRequest, Ask, Ledger, NAME_LOGGED, OpenApproval};
use crate::refusal::Refused;
use crate::request::Request;
use crate::{Judged, judge};

const ARGUMENT_BYTES: usize = 1 << 20;
const REASON_CHARS: usize = 1000;
pub(crate) const GONE: &str = "It was not sent: its request for approval has expired, or an identical call has used it. Repeat it to ask again.";

/// What ended a wait.
pub enum Woken {
    /// Something has changed, so the call is judged again.
    Changed,
    /// The request has expired, or an identical call has used it.
    Gone,
    /// The wait is over with no decision. The caller is given this advice.
    Undecided(String),
}

/// How a driver hears from those who decide.
pub trait Approvers<L>: Sync {
    fn wait(
        &self,
        pending: &Pending<L>,
        approval: &OpenApproval,
    ) -> impl Future<Output = Woken> + Send;
}

pub struct Pending<L> {
    pub request: Request,
    pub ledger: L,
    /// What the caller is told if nobody decides.
    pub refused: Box<Refused>,
}

impl<L: Ledger> Pending<L> {
    fn give_up(mut self, advice: &str) -> Judged<L> {
        self.refused.refusal.message = format!("{} {advice}", self.refused.refusal.message);
        Judged::Refused(self.refused)
    }

    /// Never gives `Judged::Pending`.
    pub async fn wait(mut self: Box<Self>, approvers: &impl Approvers<L>) -> Judged<L> {
        loop {
            let Some(approval) = self.refused.approval.clone() else { return self.give_up(GONE) };
            match approvers.wait(&self, &approval).await {
                Woken::Changed => {}
                Woken::Gone => return self.give_up(GONE),
                Woken::Undecided(advice) => return self.give_up(&advice),
            }
            // The token may have expired meanwhile, which admitting doesn't check.
            let ledger = match self.ledger.reload().await {
                Ok(current) => current,
                Err(why) => return why.judged(self.refused.summary),
            };
            match judge(Request { awaited: Some(approval), ..self.request }, ledger).await {
                Judged::Pending(again) => self = again,
                decided => return decided,
            }
        }
    }
}

/// The error is advice for the caller. `awaited` is the approval that the call has been waiting for.
pub(crate) fn ask(
    context: &Context,
    message: &Message<'_>,
    approval: &Approval,
    rule: Option<&str>,
    awaited: Option<&OpenApproval>,
) -> Result<Ask, String> {
    let tool = message.tool().unwrap_or_default();
    let mut arguments = String::new();
    message.arguments_json.write_canonical(&mut arguments);
    if arguments.len() > ARGUMENT_BYTES {
        return Err(format!(
            "Its arguments are over the limit of {} for a person to review.",
            byte_size(ARGUMENT_BYTES)
        ));
    }
    // With `two_person` in it, tightening the policy voids what one person approved.
    let Caller { org, grant, user, token } = context.caller;
    let caller =
        user.map(|user| user.to_string()).or(token.map(|token| hex(&token.0))).unwrap_or_default();
    let digest = hex(&sha256(
        format!("{grant} {caller} {} {}{arguments}", approval.two_person, quote(tool)).as_bytes(),
    ));
    if let Some(awaited) = awaited.filter(|awaited| awaited.digest == digest) {
        return Ok(Ask::Resume(awaited.clone()));
    }
    let open = OpenApproval { id: ids::generate(), grant, digest };
    let request = ApprovalRequest {
        org,
        user,
        tool: printable(tool, NAME_LOGGED).into_owned(),
        arguments: context
            .settings
            .publish_keys
            .seal_text(&[b"approval", open.id.0.as_bytes()], arguments.as_bytes()),
        rule: rule.map(|rule| printable(rule, REASON_CHARS).into_owned()),
        reason: printable(&approval.message, REASON_CHARS).into_owned(),
        two_person: approval.two_person,
        approval: open,
    };
    Ok(Ask::Open {
        request: Box::new(request),
        timeout_seconds: approval.timeout_seconds,
        most_open: context.settings.open_approvals,
    })
}
