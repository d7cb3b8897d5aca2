//! Sealing the ids and state that a server hands out, so that only this caller can bring them back.

use toolgate_core::json::{Document, Edits, Json, Rules, quote, with_members};
use toolgate_core::{clock, effort};
use toolgate_mcp::reply::{Reply, ReplyKind};
use toolgate_mcp::{Method, meta};

use super::{Passing, Stop};
use crate::ledger::{Outcome, SingleUse};
use crate::list_change::ListChange;
use crate::request::message_in;
use crate::sealing::{Purpose, QuestionState, RoundState};
use crate::state::request_digest;

const SEAL_STEPS: usize = 2000;

/// The id of a request from the server, in that request or in its cancellation.
pub(super) fn question_id<'a>(reply: &Reply<'a>) -> Option<Json<'a>> {
    match &reply.kind {
        ReplyKind::Initiated(method) if method == "notifications/cancelled" => {
            reply.payload.get("requestId")
        }
        ReplyKind::Initiated(_) => reply.id,
        ReplyKind::Result | ReplyKind::Error { .. } => None,
    }
}

/// The task that a message is about.
fn subject_ids<'a>(Passing { reply, answers, outcome, .. }: &Passing<'a, '_>) -> Vec<Json<'a>> {
    let is_about_task = match (&reply.kind, outcome) {
        (ReplyKind::Initiated(method), _) => method.starts_with("notifications/tasks"),
        (_, Some(outcome)) => *outcome == Outcome::Task || *answers == Some(Method::Task),
        (_, None) => true,
    };
    if !is_about_task {
        return Vec::new();
    }
    let nested = reply.payload.get("task").into_iter().flat_map(|task| task.all("taskId"));
    reply.payload.get("taskId").into_iter().chain(nested).collect()
}

/// That, and the related task that any message may name. Nested keys may repeat, and each one counts.
pub(super) fn task_ids<'a>(passing: &Passing<'a, '_>) -> Vec<Json<'a>> {
    let related =
        passing.reply.payload.get("_meta").into_iter().flat_map(|all| all.all(meta::RELATED_TASK));
    subject_ids(passing).into_iter().chain(related.flat_map(|task| task.all("taskId"))).collect()
}

pub(super) fn seal_question(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let plan = passing.plan;
    if let Some(id) =
        question_id(passing.reply).filter(|_| plan.is_anonymous() && !plan.summary.is_modern)
    {
        let in_an_hour = || (clock::now() + SingleUse::LIFETIME).timestamp_millis();
        let expires_ms = if plan.is_standing() {
            in_an_hour()
        } else {
            *plan.questions_expire_ms.get_or_init(in_an_hour)
        };
        let state = QuestionState { upstream: id.raw().to_owned(), expires_ms };
        passing
            .edits
            .replace(id, quote(&plan.context.sealer().seal_json(Purpose::Question, &state)));
    }
    Ok(())
}

/// A task's id says which call it came from. A session's other streams may name the task too, and
/// have to give it the same id, so the ledger remembers the call for them.
pub(super) fn seal_tasks(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let plan = passing.plan;
    if plan.request.http().is_none() {
        return Ok(());
    }
    let created = subject_ids(passing)
        .pop()
        .filter(|_| passing.outcome == Some(Outcome::Task))
        .and_then(Json::as_str);
    for id in task_ids(passing)
        .into_iter()
        .take_while(|_| effort::spend(SEAL_STEPS + plan.state.tasks.len()))
    {
        let Some(text) = id.as_str() else { continue };
        let known =
            plan.state.tasks.iter().chain(&plan.recalled_tasks).find(|task| task.upstream == text);
        match known {
            None if plan.is_anonymous() => {}
            None if created.as_ref() == Some(&text) => {
                passing.effects.new_task = Some(text.to_string())
            }
            None => passing.effects.unknown_tasks.push(text.to_string()),
            Some(_) => {}
        }
        let origin = known.map_or_else(|| plan.origin(), |task| task.origin.clone());
        passing.edits.replace(id, quote(&plan.context.sealer().seal_task(&text, origin.as_ref())));
    }
    Ok(())
}

/// It names only the caller's own tasks. The gateway announces changes to the list of tools whether or not the server does.
pub(super) fn amend_acknowledgement(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let Passing { plan, reply, .. } = *passing;
    let is_acknowledgement = matches!(&reply.kind, ReplyKind::Initiated(method) if method == "notifications/subscriptions/acknowledged");
    let Some(accepted) = reply
        .payload
        .get("notifications")
        .filter(|_| is_acknowledgement && plan.request.http().is_some())
    else {
        return Ok(());
    };
    let mut own = Edits::new(accepted.raw());
    let ids = accepted.all("taskIds").filter_map(Json::elements).flatten();
    for id in ids.take_while(|_| effort::spend(SEAL_STEPS + plan.state.tasks.len())) {
        let task =
            id.as_str().and_then(|text| plan.state.tasks.iter().find(|task| task.upstream == text));
        let sealed =
            task.map(|task| plan.context.sealer().seal_task(&task.upstream, task.origin.as_ref()));
        own.replace(id, quote(&sealed.unwrap_or_default()));
    }
    let mut text = own.apply().unwrap_or_else(|| accepted.raw().to_owned());
    if plan.summary.subscribed.contains(&ListChange::Tools)
        && let Ok(document) = Document::parse(text.as_bytes(), Rules::ENVELOPE)
    {
        text = with_members(document.root(), &[(ListChange::Tools.subscription(), Some("true"))]);
    }
    passing.edits.replace(accepted, text);
    Ok(())
}

/// Every `input_required` gets a state, even where the server gave none, so that the call's next
/// round can be told from a new call.
pub(super) fn seal_round(passing: &mut Passing<'_, '_>) -> Result<(), Stop> {
    let Passing { plan, reply, .. } = *passing;
    let goes_on = passing.outcome == Some(Outcome::InputRequired)
        && passing.answers.is_some_and(Method::may_take_rounds);
    if !goes_on || !plan.request.may_be_read() {
        return Ok(());
    }
    let read = plan.request.read(usize::MAX);
    let Some((message, permitted)) = message_in(&read).zip(plan.permitted.as_ref()) else {
        return Err(Stop::Withhold(
            "The server asked for input on a resumed stream, where a call can't go on.".to_owned(),
        ));
    };
    let own = reply.payload.present("requestState").map(|state| state.raw().to_owned());
    let state =
        RoundState::after(permitted, plan.state.round.as_deref(), request_digest(message), own);
    let state = RoundState { is_modern: plan.summary.is_modern, ..state };
    passing.edits.set(
        &reply.payload,
        "requestState",
        quote(&plan.context.sealer().seal_json(Purpose::Round, &state)),
    );
    Ok(())
}
