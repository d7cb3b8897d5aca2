//! The life of a call, written once. The gateway and `wrap --policy` are its drivers: each gives it
//! a [`Request`], a [`Ledger`] and an [`Upstream`], and writes out what is [`Released`].
//!
//! | Step | Happens in | Makes |
//! |---|---|---|
//! | 1. Authenticate | the driver, before the engine is called | a [`Ledger`], with the [`Caller`] and [`Target`] in its [`Context`] |
//! | 2. Read | `read_and_decide` below, which calls `request.rs` and `state.rs` | a message, or the reason that it can't be read |
//! | 3. Decide | `read_and_decide` below, which has `context.rs` call `toolgate_policy::decide` | a verdict and charges |
//! | 4. Admit | [`judge`] below, which calls [`Ledger::admit`] | a [`Permit`](ledger::Permit), or a recorded refusal |
//! | 5. Forward | [`Exchange::forward`], in `exchange.rs` | a request on its way |
//! | 6. Relay | [`Exchange::relay`], which runs the chain in `stages/mod.rs` | [`Released`] frames |
//! | 7. Settle | [`Exchange::settle`], which drops the permit (`ledger/permit.rs`) | an outcome, and any refund |
//!
//! Three things go back a step, and each is bounded: a decision that rested on something stale or
//! unknown (in [`judge`]), a wait for approval ([`Pending::wait`]), and one resend of a call that
//! surely did not run ([`Exchange::forward`]).

mod approval;
mod arguments;
mod conclusion;
pub mod confirmation;
mod context;
pub mod delegated;
mod exchange;
mod frame;
mod inspection;
pub mod ledger;
mod list_change;
mod marks;
mod proposal;
mod refusal;
mod request;
mod sealing;
mod stages;
mod state;
#[cfg(test)]
mod tests;
pub mod toolbox;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use toolgate_inspect::{Answers, Question};
use toolgate_policy::{Code, Refusal, Side};
use toolgate_workload::Overloaded;

pub use self::approval::{Approvers, Pending, Woken};
use self::confirmation::{Answer, Confirmation};
pub use self::context::{Caller, Context, Definitions, PolicyLayer, Settings, Target};
pub use self::exchange::{Exchange, Outgoing, Upstream};
pub use self::frame::{Failure, Frame, Released};
pub use self::inspection::refusal_of_question;
pub use self::ledger::Ledger;
use self::ledger::{Admitted, Unavailable};
pub use self::list_change::ListChange;
use self::proposal::{Need, Proposal};
pub use self::refusal::{Author, Refused, Rejection};
pub use self::request::{Request, Summary, Transport};
pub use self::sealing::Origin;

/// How often a call is decided: its grant, policy, server or marks may change under it.
const MAX_DECISIONS: usize = 16;
/// On a processor, for work that only the size of a message bounds.
const WORK_TIME: Duration = Duration::from_secs(30);

/// Where a request stands after step 4.
pub enum Judged<L> {
    /// It is recorded and charged. The exchange takes it through steps 5 to 7.
    Permitted(Box<Exchange<L>>),
    Refused(Box<Refused>),
    /// It may run once a person has approved it.
    Pending(Box<Pending<L>>),
    /// The caller's token has stopped working.
    Unauthorized(Summary),
}

/// With the place of the toolbox's member that it is for. A proposal is large, and is handed on often.
type Decided = (Option<usize>, Result<Box<Proposal>, Need>);

/// Steps 2 to 4. What breaks the protocol is admitted too, as a refusal, so that it is logged and a
/// revoked token learns nothing from it.
pub async fn judge<L: Ledger>(mut request: Request, mut ledger: L) -> Judged<L> {
    for _ in 0..MAX_DECISIONS {
        // Steps 2 and 3.
        let (place, proposal) = match propose(&request, ledger.context()).await {
            Ok(decided) => decided,
            Err(why) => {
                return Judged::Refused(Refused::unavailable(request.summary_if_short(), why));
            }
        };
        let member = place.and_then(|place| ledger.member(place));
        let chosen = member.as_ref().unwrap_or(&ledger);
        let proposal = match proposal {
            Ok(proposal) => proposal,
            Err(need) => match Box::pin(meet(need, &mut request, chosen)).await {
                Some(refused) => return Judged::Refused(refused),
                None => continue,
            },
        };
        // Step 4.
        match chosen.admit(&proposal.admission).await {
            Ok(Admitted::Stale) => match Box::pin(ledger.reload()).await {
                Ok(current) => ledger = current,
                Err(why) => return why.judged(proposal.summary),
            },
            Ok(Admitted::OtherMarks(names)) => {
                ledger.context().marks.replace(names);
                request.forget_marks();
            }
            admitted => {
                return proposal.conclude(admitted, request, member.unwrap_or(ledger)).await;
            }
        }
    }
    Judged::Refused(Refused::unavailable(request.summary_if_short(), Unavailable::NotReady))
}

/// Gives an answer for the caller, if there is nothing more to decide.
async fn meet<L: Ledger>(need: Need, request: &mut Request, ledger: &L) -> Option<Box<Refused>> {
    let outcome = match need {
        Need::Answers(questions, tool) => {
            ask_checks(
                ledger,
                questions,
                Side::Arguments,
                tool.as_deref(),
                &mut request.learned().answers,
            )
            .await;
            Ok(())
        }
        Need::Marks => ledger.marks().await.map(|marks| request.learned().marks = Some(marks)),
        Need::Forms => {
            request.offers_forms = Some(ledger.recall_forms(request).await);
            Ok(())
        }
        Need::Recording(Confirmation { approval, answer, call }) => {
            let recorded = ledger.record_answer(&approval, answer).await;
            match call {
                None if recorded.is_ok() => return Some(Refused::accepted()),
                None => {}
                Some(call) => request.body = Some(call.into()),
            }
            request.was_dismissed = answer == Answer::Dismissed;
            recorded
        }
    };
    outcome.err().map(|why| Refused::unavailable(request.summary_if_short(), why))
}

async fn ask_checks<L: Ledger>(
    ledger: &L,
    questions: Vec<Question>,
    side: Side,
    tool: Option<&str>,
    answers: &mut Answers,
) {
    let replies =
        join_all(questions.iter().map(|question| ledger.ask_check(question, side, tool))).await;
    questions.into_iter().zip(replies).for_each(|(question, reply)| answers.add(question, reply));
}

/// Runs steps 2 and 3 within the tenant's share of the processors.
async fn propose(request: &Request, context: &Arc<Context>) -> Result<Decided, Overloaded> {
    let Context { tenant, settings, .. } = &**context;
    let proposal = match tenant
        .run(settings.decision_time, (request, context), read_and_decide)
        .await
    {
        Err(Overloaded::OutOfTime(limit)) => {
            let message = format!(
                "Deciding this call ran out of time: the limit is {} s. Send shorter arguments, or simplify the policy.",
                limit.as_secs()
            );
            let undecidable =
                Request { undecidable: Some(Refusal::new(Code::Rule, message)), ..request.clone() };
            Box::pin(tenant.run(WORK_TIME, (&undecidable, context), read_and_decide)).await
        }
        proposal => proposal,
    };
    proposal?.ok_or(Overloaded::Failed)
}

/// Pure, so it can run on any thread. `None` if it was stopped.
fn read_and_decide(request: &Request, context: &Arc<Context>) -> Option<Decided> {
    request.may_be_read().then_some(())?;
    // Step 2: the message, strictly, and the sealed state that it carries.
    let mut message = request.read(context.settings.message_depth);
    if let Some(confirmation) =
        request::message_in(&message).and_then(|message| Confirmation::of(message, context))
    {
        return Some((None, Err(Need::Recording(confirmation))));
    }
    let routed = context.toolbox().zip(request::message_in(&message));
    let routing = routed.map(|(view, message)| view.route(message, context)).unwrap_or_default();
    let (own, context) = (context, context.of_member(routing.member).unwrap_or(context));
    let is_call = routed.is_some_and(|(_, message)| message.tool().is_some());
    let hidden = routing.own_name().filter(|tool| is_call && context.hides(tool));
    // Nothing in the answer may tell a hidden tool from one that no member has.
    let state = match hidden {
        Some(tool) => {
            state::open(request, &message, own, &routing.as_unknown(context.listed_name(tool)))
        }
        None => state::open(request, &message, context, &routing),
    };
    if let Ok(Some(message)) = &mut message {
        routing.apply(message);
    }
    // Step 3.
    let marks = context.assume_marks(request, &state);
    let marks = marks.as_deref().unwrap_or_default();
    let judgement = match &routing.dead_end {
        Some(_) => context.refusing(Refusal::new(Code::NotListed, "")),
        None if hidden.is_some() => context.ask_layers(request, &message, &state, marks),
        None => context.decide(request, &message, &state, marks),
    };
    Some((
        routing.member,
        Proposal::new(request, &message, state, judgement, marks, context).map(Box::new),
    ))
}

impl<L: Ledger> Exchange<L> {
    /// Steps 5 to 7, for a caller that takes one whole response. The gateway streams what a server
    /// streams, so it takes the same steps one frame at a time.
    pub async fn complete(mut self: Box<Self>, upstream: &mut impl Upstream) -> Released {
        let response = async {
            // Step 5.
            self.forward(upstream).await?;
            // Step 6, for each frame up to the response. Relaying that one settles the call: step 7.
            self.response(upstream).await
        };
        // Step 7, where there was no response.
        response.await.unwrap_or_else(|failure| self.fail(failure))
    }
}
