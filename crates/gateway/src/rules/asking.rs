//! A call's request for approval.

use toolgate_core::ids;
use toolgate_core::json::quote;
use toolgate_core::text::{byte_size, printable};
use toolgate_core::token::{hex, sha256};
use toolgate_ledger::{ApprovalRequest, Ask, NAME_LOGGED, OpenApproval};
use toolgate_mcp::Message;
use toolgate_policy::{Approval, Code, Refusal};

use super::{Identity, Rulebook};

const ARGUMENT_BYTES: usize = 1 << 20;
const REASON_CHARS: usize = 1000;

impl Rulebook {
    /// `awaited` is the approval that the call has been waiting for, if it has.
    pub(super) fn ask(
        &self,
        message: &Message<'_>,
        approval: &Approval,
        rule: Option<&str>,
        awaited: Option<&OpenApproval>,
    ) -> Result<Ask, Refusal> {
        let (tool, mut arguments) = (message.tool().unwrap_or_default(), String::new());
        message.arguments_json.write_canonical(&mut arguments);
        if arguments.len() > ARGUMENT_BYTES {
            let limit = byte_size(ARGUMENT_BYTES);
            return Err(Refusal::new(
                Code::Rule,
                format!(
                    "{} Its arguments are over the limit of {limit} for a person to review.",
                    approval.message
                ),
            ));
        }
        // With `two_person` in it, tightening the policy voids what one person approved.
        let Identity { grant, user, token, .. } = self.identity;
        let caller = user
            .map(|user| user.to_string())
            .or(token.map(|token| hex(&token.0)))
            .unwrap_or_default();
        let digest = hex(&sha256(
            format!("{grant} {caller} {} {}{arguments}", approval.two_person, quote(tool))
                .as_bytes(),
        ));
        if let Some(awaited) = awaited.filter(|awaited| awaited.digest == digest) {
            return Ok(Ask::Resume(awaited.clone()));
        }
        let open = OpenApproval { id: ids::generate(), grant, digest };
        let request = ApprovalRequest {
            org: self.identity.org,
            user,
            tool: printable(tool, NAME_LOGGED).into_owned(),
            arguments: self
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
            most_open: self.open_approvals,
        })
    }
}
