//! Whether a message other than the response is for this caller at all.

use toolgate_mcp::reply::ReplyKind;

use super::protocol_state::{question_id, task_ids};
use super::{Passing, Stop};

pub(super) fn check(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let Passing { plan, reply, .. } = *passing;
    let is_theirs = match &reply.kind {
        _ if passing.outcome.is_some() => true,
        ReplyKind::Initiated(method)
            if plan.context.withheld_methods().any(|start| method.starts_with(start)) =>
        {
            false
        }
        // Such a stream carries whatever the server has for anyone with its credential.
        ReplyKind::Initiated(method) if plan.is_anonymous() && plan.is_standing() => {
            let belongs_to_a_call = (question_id(reply).is_some() && method != "ping")
                || method == "notifications/progress";
            let names_own_tasks = task_ids(passing).iter().all(|id| {
                id.as_str().is_some_and(|id| plan.state.tasks.iter().any(|own| own.upstream == id))
            });
            (plan.summary.is_modern || !belongs_to_a_call) && names_own_tasks
        }
        ReplyKind::Initiated(_) => true,
        // Only a session's GET stream carries responses to other requests.
        ReplyKind::Result | ReplyKind::Error { .. } => {
            plan.state.session.is_some() && plan.request.body.is_none()
        }
    };
    if is_theirs { Ok(()) } else { Err(Stop::Drop) }
}
