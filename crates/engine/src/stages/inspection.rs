//! Results, errors, notifications and questions are searched for what the policies name.

use toolgate_inspect::Screen;
use toolgate_mcp::meta::is_of_any_call;
use toolgate_mcp::reply::ReplyKind;

use super::protocol_state::task_ids;
use super::{Passing, Plan, Stop};
use crate::inspection::{inspect, lists_definitions};

impl Plan {
    /// For the response to its own request, and what the server says on the way to it.
    pub fn screens(&self) -> Vec<Screen> {
        if self.context.inspects_results {
            self.context.result_screens(self.origin().as_ref())
        } else {
            Vec::new()
        }
    }

    /// Whether its response must be inspected before it is released.
    pub fn must_inspect(&self) -> bool {
        self.asked().is_some_and(|(_, method)| !lists_definitions(method))
            && self.screens().iter().any(|screen| !screen.is_shadow)
    }
}

pub(super) fn screen(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let Passing { plan, reply, .. } = *passing;
    let is_own = passing.outcome.is_some();
    if !plan.context.inspects_results
        || (is_own
            && reply.kind == ReplyKind::Result
            && passing.answers.is_some_and(lists_definitions))
    {
        return Ok(());
    }
    // It may be of another call than this stream's.
    let is_about_own = || task_ids(passing).is_empty() && !is_of_any_call(reply.payload_json);
    let screens = match is_own || (!reply.is_response() && is_about_own()) {
        true => plan.screens(),
        false => plan.context.result_screens(None),
    };
    if screens.is_empty() {
        return Ok(());
    }
    let (findings, withheld) = inspect(&screens, &plan.answers, reply, &mut passing.edits);
    let effects = &mut *passing.effects;
    effects.questions.extend(findings.questions);
    for (screen, find) in findings.finds {
        for mark in plan.context.marks_of(&screens[screen]) {
            effects.marks.extend((!effects.marks.contains(&mark)).then_some(mark));
        }
        effects.finds.push(find);
    }
    withheld.map_or(Ok(()), |withheld| Err(Stop::Object(withheld)))
}
