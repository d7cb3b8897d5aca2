//! A call's request for approval, and the wait for it. The wait belongs to the caller's own
//! request, so it ends when the caller leaves, and such a call is never run.

use toolgate_core::ids;
use toolgate_core::json::{Json, quote};
use toolgate_core::text::{byte_size, printable};
use toolgate_core::token::{hex, sha256};

use toolgate_policy::Approval;

use crate::confirmation::Form;
use crate::context::{Caller, Context};
use crate::ledger::{ApprovalRequest, Ask, CoverClaim, Ledger, NAME_LOGGED, OpenApproval};
use crate::refusal::Refused;
use crate::request::Request;
use crate::{Judged, judge};

const ARGUMENT_BYTES: usize = 1 << 20;
pub(crate) const REASON_CHARS: usize = 1000;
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
    /// Present if the person at the client is to be asked.
    pub form: Option<Box<Form>>,
    /// An approval of another call could cover this one.
    pub(crate) may_be_covered: bool,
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
                Woken::Gone if self.may_be_covered => {}
                Woken::Gone => return self.give_up(GONE),
                Woken::Undecided(advice) => return self.give_up(&advice),
            }
            // The token may have expired meanwhile, which admitting doesn't check.
            let ledger = match self.ledger.reload().await {
                Ok(current) => current,
                Err(why) => return why.judged(self.refused.summary),
            };
            self.request.forget_marks();
            match judge(Request { awaited: Some(approval), ..self.request }, ledger).await {
                Judged::Pending(again) => self = again,
                decided => return decided,
            }
        }
    }
}

/// A call that needs approval.
pub(crate) struct Asking<'a> {
    pub tool: &'a str,
    /// As they would be forwarded.
    pub arguments: Json<'a>,
    pub approval: &'a Approval,
    pub reason: &'a str,
    pub rule: Option<&'a str>,
    pub shows_form: bool,
}

pub(crate) struct Claim {
    pub cover: Option<CoverClaim>,
    pub form: Option<Box<Form>>,
}

impl Asking<'_> {
    /// The error is advice for the caller. `awaited` is the approval that the call has been waiting for.
    pub fn claim(
        &self,
        context: &Context,
        awaited: Option<&OpenApproval>,
    ) -> Result<(Ask, Claim), String> {
        let Approval { timeout_seconds, two_person, approvers, asks_caller, cover, .. } =
            self.approval;
        let mut arguments = String::new();
        self.arguments.write_canonical(&mut arguments);
        if arguments.len() > ARGUMENT_BYTES {
            return Err(format!(
                "Its arguments are over the limit of {} for a person to review.",
                byte_size(ARGUMENT_BYTES)
            ));
        }
        let Caller { org, grant, user, token, .. } = context.caller;
        let caller = user
            .map(|user| user.to_string())
            .or(token.map(|token| hex(&token.0)))
            .unwrap_or_default();
        let member = context.member().map(|member| member.server);
        let server = member.map(|server| server.to_string()).unwrap_or_default();
        let digest_of = |rest: &str| {
            hex(&sha256(
                format!("{grant} {caller} {two_person} {server}{}{rest}", quote(self.tool))
                    .as_bytes(),
            ))
        };
        let cover = cover.as_ref().map(|cover| {
            let versions = Vec::from_iter(context.target.layers.iter().map(|layer| layer.version));
            // Two layers may have a rule at the same place, on other terms.
            let terms = format!("{asks_caller} {approvers:?} {}", cover.seconds);
            CoverClaim {
                digest: digest_of(&format!("{versions:?} {terms} {}", cover.basis)),
                seconds: cover.seconds,
            }
        });
        // With its terms in it, tightening the policy voids what was approved on easier ones.
        let has_terms = *asks_caller || approvers.is_some() || cover.is_some();
        let terms = if has_terms {
            // Not the policies' versions, or any edit would drop a rejection.
            let cover = self.approval.cover.as_ref().map(|cover| (cover.seconds, &cover.basis));
            format!(" {asks_caller} {approvers:?} {cover:?}")
        } else {
            String::new()
        };
        let digest = digest_of(&format!("{arguments}{terms}"));
        let ask = match awaited.filter(|awaited| awaited.digest == digest) {
            Some(awaited) => Ask::Resume(awaited.clone()),
            None => {
                let open = OpenApproval { id: ids::generate(), grant, digest };
                let request = ApprovalRequest {
                    org,
                    user,
                    tool: printable(context.listed_name(self.tool), NAME_LOGGED).into_owned(),
                    member: member
                        .map(|server| (server, printable(self.tool, NAME_LOGGED).into_owned())),
                    arguments: context
                        .settings
                        .publish_keys
                        .seal_text(&[b"approval", open.id.0.as_bytes()], arguments.as_bytes()),
                    rule: self.rule.map(|rule| printable(rule, REASON_CHARS).into_owned()),
                    reason: printable(self.reason, REASON_CHARS * 4).into_owned(),
                    two_person: *two_person,
                    approvers: approvers.clone(),
                    asks_caller: *asks_caller && user.is_some(),
                    shows_form: self.shows_form,
                    approval: open,
                };
                Ask::Open {
                    request: Box::new(request),
                    timeout_seconds: *timeout_seconds,
                    most_open: context.settings.open_approvals,
                }
            }
        };
        let form = self
            .shows_form
            .then(|| Box::new(Form { arguments, timeout_seconds: *timeout_seconds }));
        Ok((ask, Claim { cover, form }))
    }
}
