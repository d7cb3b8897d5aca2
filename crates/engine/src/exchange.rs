//! Steps 5 to 7: a request that holds a permit, until its reply has ended.

use bytes::Bytes;
use http::header::COOKIE;
use http::{HeaderMap, HeaderValue, StatusCode};
use toolgate_core::token::fingerprint;
use toolgate_inspect::Answers;
use toolgate_mcp::Method;
use toolgate_mcp::headers::SESSION_ID;
use toolgate_mcp::rpc::{Fault, INTERNAL_ERROR};
use toolgate_mcp::skim::Skim;
use toolgate_mcp::sse::Event;
use toolgate_policy::Side;

use crate::frame::{Failure, Frame, Released};
use crate::inspection::{Withheld, refusal_of_question};
use crate::ledger::{Ending, Ledger, Outcome, Permit};
use crate::list_change::ListChange;
use crate::request::{Request, Summary};
use crate::sealing::{Asked, EventState, Purpose, Task};
use crate::stages::{self, Plan, Staged};
use crate::state::{OFFERS_FORMS, State};
use crate::{WORK_TIME, ask_checks};

/// For one frame.
const TASKS_RECALLED: usize = 16;

/// The request as its server is to get it.
pub struct Outgoing<'a> {
    pub request: &'a Request,
    pub summary: &'a Summary,
    /// The bytes that were judged, with the server's own state put back.
    pub body: Bytes,
    /// The server's own ids of the session and the last event.
    pub session: Option<&'a HeaderValue>,
    pub last_event: Option<&'a str>,
    /// What the server set as the session began.
    pub cookies: Option<&'a HeaderValue>,
    /// For `Mcp-Name`, where the server knows the task, tool or prompt by another name than the client.
    pub name: Option<&'a str>,
    /// If given, these replace all of the request's `Mcp-Param-*` headers.
    pub param_headers: Option<&'a HeaderMap>,
}

/// The way to a server, for one request.
pub trait Upstream: Send {
    /// Gives the status, where the transport has one.
    fn send(
        &mut self,
        permit: &Permit,
        outgoing: Outgoing<'_>,
    ) -> impl Future<Output = Result<Option<StatusCode>, Failure>> + Send;

    /// After a 401. True once there is another credential to try.
    fn renew(&mut self) -> impl Future<Output = Result<bool, Failure>> + Send {
        async { Ok(false) }
    }

    /// `None` once the reply has ended.
    fn next(&mut self) -> impl Future<Output = Result<Option<Frame>, Failure>> + Send;
}

/// Dropping it settles the call: as not sent before it is forwarded, and as cancelled after.
pub struct Exchange<L> {
    pub(crate) ledger: L,
    /// Taken when the call is settled.
    pub(crate) permit: Option<Permit>,
    pub(crate) plan: Plan,
    is_amid_oversized: bool,
    /// Follows a message that is too large to hold, while it still may be the call's result.
    skim: Option<Skim>,
    /// Whether the client holds an event id that it can come back with.
    is_resumable: bool,
    /// The latest frame's.
    withheld_questions: Vec<String>,
    on_settled: Option<Box<dyn FnOnce(Outcome) + Send + Sync>>,
}

impl<L: Ledger> Exchange<L> {
    pub(crate) fn new(
        ledger: L,
        mut permit: Option<Permit>,
        request: Request,
        summary: Summary,
        mut state: State,
    ) -> Box<Self> {
        if let Some((permit, round)) = permit.as_mut().zip(state.round.as_mut()) {
            permit.inherit(std::mem::take(&mut round.refundable));
        }
        let is_resumable = state.resumed.is_some();
        let plan = Plan::new(
            ledger.context().clone(),
            request,
            summary,
            state,
            permit.as_ref().map(Permit::continuation),
        );
        Box::new(Self {
            ledger,
            permit,
            plan,
            is_amid_oversized: false,
            skim: None,
            is_resumable,
            withheld_questions: Vec::new(),
            on_settled: None,
        })
    }

    /// For relaying what a caller's own server says outside any request. It can't forward.
    pub fn listening(ledger: L, request: Request) -> Box<Self> {
        Self::new(ledger, None, request, Summary::default(), State::default())
    }

    /// Step 5.
    pub async fn forward(&mut self, upstream: &mut impl Upstream) -> Result<(), Failure> {
        self.send(upstream).await?;
        // A 401 means that the request didn't run, so it may be sent once more.
        if self.plan.status == Some(StatusCode::UNAUTHORIZED) && Box::pin(upstream.renew()).await? {
            Box::pin(self.send(upstream)).await?;
        }
        self.plan.request.forget_headers();
        if self.is_standing() {
            self.plan.request.copy_body();
        }
        Ok(())
    }

    async fn send(&mut self, upstream: &mut impl Upstream) -> Result<(), Failure> {
        let Some(permit) = &mut self.permit else {
            return Err(Failure(Ending::NOT_SENT, "The request has no permit.".to_owned()));
        };
        permit.sending();
        // An earlier attempt's status says nothing of this one.
        self.plan.status = None;
        let Plan { request, state, summary, context, .. } = &self.plan;
        let outgoing = Outgoing {
            request,
            summary,
            body: state.body.clone().or_else(|| request.body.clone()).unwrap_or_default(),
            session: state.session.as_ref().map(|session| &session.upstream),
            cookies: state.session.as_ref().and_then(|session| session.cookies.as_ref()),
            param_headers: state.param_headers.as_deref(),
            last_event: state.resumed.as_ref().map(|event| &*event.upstream),
            name: state
                .tasks
                .first()
                .filter(|_| summary.method == Some(Method::Task))
                .map(|task| &*task.upstream)
                .or(context.member().and(summary.name.as_deref())),
        };
        self.plan.status = upstream.send(permit, outgoing).await?;
        permit.answered_with(self.plan.status);
        Ok(())
    }

    /// Step 6, for one frame. Relaying the response settles the call.
    pub async fn relay(&mut self, frame: Frame) -> Result<Vec<Released>, Failure> {
        let (mut data, mut event) = match frame {
            Frame::Message { data, event } => (data, event),
            Frame::Oversized(part) => return self.relay_unread(part),
            Frame::Comment(_) => return Ok(vec![Released { frame, is_response: false }]),
            Frame::Activity => {
                self.plan.may_have_run = true;
                return Ok(Vec::new());
            }
        };
        event.id = event.id.map(|id| self.seal_event_id(&id));
        if std::mem::take(&mut self.is_amid_oversized) {
            if let Some(skim) = self.skim.take() {
                return self.finish_unread(skim, data, event);
            }
            data = None;
        }
        let mut released = Vec::new();
        if let Some(messages) = data.take_if(|data| !data.is_empty()) {
            // Clients read only events of the default kind, so no other may count as the response.
            if event.kind.as_deref().is_none_or(|kind| matches!(kind, b"" | b"message")) {
                released = self.run_stages(messages).await?;
            }
            event.kind = event.kind.filter(|_| !released.is_empty());
        }
        // The event's id goes with the last of its messages.
        match released.last_mut() {
            Some(Released { frame: Frame::Message { event: own, .. }, .. }) => *own = event,
            _ if data.is_none() && event == Event::default() => {}
            _ => released
                .push(Released { frame: Frame::Message { data, event }, is_response: false }),
        }
        Ok(released)
    }

    /// Relays frames up to the response, or its next part where it is too large to hold, and gives only that.
    pub async fn response(&mut self, upstream: &mut impl Upstream) -> Result<Released, Failure> {
        loop {
            let frame = upstream.next().await?.ok_or_else(Failure::no_response)?;
            if let Some(response) = self.relay(frame).await?.into_iter().find(Released::is_response)
            {
                return Ok(response);
            }
        }
    }

    async fn stage(&self, messages: &Bytes) -> Result<Staged, Failure> {
        let running = self.plan.context.tenant.run(WORK_TIME, (&self.plan, messages), stages::run);
        running.await.map_err(|why| {
            Failure::unreadable(format!("The server's reply could not be checked. {why}"))
        })?
    }

    async fn run_stages(&mut self, messages: Bytes) -> Result<Vec<Released>, Failure> {
        let mut staged = self.stage(&messages).await?;
        if !staged.effects.is_empty() {
            staged = Box::pin(self.follow_up(staged, &messages)).await?;
        }
        self.withheld_questions = staged.withheld_questions;
        self.plan.has_malformed |= staged.is_malformed;
        self.plan.may_have_run = staged.may_have_run;
        if let Some(ending) = staged.ending {
            self.plan.is_answered = true;
            self.settle(ending);
        }
        Ok(staged.released)
    }

    /// Commits a frame's effects, and stages it again if that has taught something.
    async fn follow_up(&mut self, mut staged: Staged, messages: &Bytes) -> Result<Staged, Failure> {
        let origin = self.plan.origin();
        let tool = origin.as_ref().and_then(|origin| origin.tool.as_deref());
        let questions = std::mem::take(&mut staged.effects.questions);
        let has_asked = !questions.is_empty();
        ask_checks(&self.ledger, questions, Side::Results, tool, &mut self.plan.answers).await;
        if self.commit(&staged.effects).await? || has_asked {
            staged = self.stage(messages).await?;
            self.plan.recalled_tasks.clear();
            self.plan.answers = Answers::default();
        }
        let stages::Effects { questions, marks, finds, .. } = std::mem::take(&mut staged.effects);
        if let Some(permit) = &mut self.permit {
            permit.note_finds(finds);
        }
        if !questions.is_empty() {
            return Err(Failure::unreadable(
                "The policy changed while the server's reply was inspected.",
            ));
        }
        if !marks.is_empty() {
            let call =
                origin.as_ref().map_or_else(toolgate_core::ids::generate, |origin| origin.call);
            let setting = self.ledger.set_marks(
                &marks,
                call,
                tool.map_or(&self.plan.summary.method_name, |tool| {
                    self.plan.context.listed_name(tool)
                }),
            );
            setting.await.map_err(|_| {
                Failure::unreadable(
                    "What inspection found sets a mark, and that could not be recorded.",
                )
            })?;
            self.plan.context.marks.add(&marks);
        }
        Ok(staged)
    }

    /// A hold is in the ledger before the client sees the list, so its next call meets it on any
    /// replica. True if something was learned that the stages lacked.
    async fn commit(&mut self, effects: &stages::Effects) -> Result<bool, Failure> {
        let mut has_learned = false;
        if !effects.sightings.is_empty() {
            match self.ledger.record_sightings(&effects.sightings).await {
                Ok(Some(current)) => {
                    self.retarget(current);
                    has_learned = true;
                }
                Err(_) if effects.sightings.iter().any(|sighting| sighting.is_held) => {
                    return Err(Failure::new(
                        "The server has changed a definition, and the hold on it could not be recorded. Try again shortly.",
                    ));
                }
                Ok(None) | Err(_) => {}
            }
        }
        let session =
            self.plan.state.session.as_ref().map_or(&[][..], |session| session.sealed.as_bytes());
        let name = |task: &str| fingerprint(&[session, b" ", task.as_bytes()].concat());
        if let Some((task, origin)) = effects.new_task.as_ref().zip(self.plan.origin()) {
            self.ledger.remember_task(&name(task), &origin).await;
        }
        for task in effects.unknown_tasks.iter().take(TASKS_RECALLED) {
            if let Some(origin) = self.ledger.recall_task(&name(task)).await {
                self.plan
                    .recalled_tasks
                    .push(Task { upstream: task.clone(), origin: Some(origin) });
                has_learned = true;
            }
        }
        Ok(has_learned)
    }

    /// Whether the result holds nothing that a stage must read, so that it may go out unread.
    pub fn may_go_unread(&self) -> bool {
        let is_plain =
            |(_, method): (_, Method)| method.may_take_rounds() || method == Method::Task;
        self.asked().is_some_and(is_plain)
            && self.plan.is_success()
            && !self.plan.is_answered
            && !self.plan.must_inspect()
    }

    fn too_large(&self) -> Failure {
        Failure::too_large(self.plan.context.settings.reply_bytes)
    }

    fn relay_unread(&mut self, part: Bytes) -> Result<Vec<Released>, Failure> {
        if !std::mem::replace(&mut self.is_amid_oversized, true) {
            self.skim =
                self.asked().filter(|_| self.may_go_unread()).map(|(id, _)| Skim::expecting(id));
        }
        if self.skim.as_mut().is_some_and(|skim| skim.push(&part).is_ok()) {
            return Ok(vec![Released { frame: Frame::Oversized(part), is_response: true }]);
        }
        if self.is_standing() { Ok(Vec::new()) } else { Err(self.too_large()) }
    }

    fn finish_unread(
        &mut self,
        mut skim: Skim,
        data: Option<Bytes>,
        event: Event,
    ) -> Result<Vec<Released>, Failure> {
        if skim.push(data.as_deref().unwrap_or_default()).is_err() || !skim.is_complete() {
            return Err(self.too_large());
        }
        self.plan.is_answered = true;
        self.settle(Ending::UNKNOWN);
        Ok(vec![Released { frame: Frame::Message { data, event }, is_response: true }])
    }

    fn seal_event_id(&mut self, id: &[u8]) -> Vec<u8> {
        // An empty id makes the client forget the last one.
        self.is_resumable = !id.is_empty();
        if id.is_empty() {
            return Vec::new();
        }
        let asked = self.asked().map(|(id, method)| Asked {
            id: id.to_owned(),
            method,
            origin: self.plan.origin(),
        });
        let state = EventState { upstream: String::from_utf8_lossy(id).into_owned(), asked };
        self.plan.context.sealer().seal_json(Purpose::Event, &state).into()
    }

    /// What the client is given for the server's id of a session, and its cookies.
    pub fn seal_session(&self, id: &HeaderValue, reply: &HeaderMap) -> Option<HeaderValue> {
        match &self.plan.state.session {
            Some(session) if session.upstream == id => Some(session.sealed.clone()),
            _ => {
                let cookies = toolgate_mcp::headers::cookies_set_by(reply)
                    .map(|all| [&[crate::state::COOKIES], all.as_bytes()].concat());
                let forms =
                    if self.plan.summary.offers_forms == Some(true) { OFFERS_FORMS } else { &[] };
                self.plan
                    .context
                    .sealer()
                    .seal(
                        Purpose::Session,
                        &[id.as_bytes(), &cookies.unwrap_or_default(), forms].concat(),
                    )
                    .try_into()
                    .ok()
            }
        }
    }

    /// Step 7, once. A status that says that the call never ran counts unless the body says otherwise.
    pub fn settle(&mut self, ending: Ending) {
        let is_turned_away = self.plan.status.is_some_and(|status| {
            matches!(status.as_u16(), 400 | 401 | 403 | 404 | 405 | 413 | 415)
        });
        let has_result = !matches!(ending.0, Outcome::Error | Outcome::Rejected);
        let ending = if is_turned_away && !self.plan.may_have_run && !has_result {
            Ending::REJECTED
        } else {
            ending
        };
        if let Some(permit) = self.permit.take() {
            permit.settle(ending);
        }
        if let Some(report) = self.on_settled.take() {
            report(ending.0);
        }
    }

    /// Settles the call, and gives the error that stands in for its response.
    pub fn fail(&mut self, Failure(ending, message): Failure) -> Released {
        let is_malformed =
            self.plan.has_malformed && self.plan.is_success() && ending == Ending::FAILED;
        if (ending == Ending::WITHHELD || is_malformed) && self.plan.must_inspect() {
            self.settle(Ending::WITHHELD);
            return self.plan.withhold(Withheld::unreadable(if is_malformed {
                "The server's reply is malformed."
            } else {
                &message
            }));
        }
        self.settle(if ending == Ending::WITHHELD { Ending::FAILED } else { ending });
        let member = self.plan.context.member().filter(|_| ending != Ending::CANCELLED);
        let words =
            member.map(|member| format!("{} ({}) failed. {message}", member.name, member.prefix));
        match (words, self.asked()) {
            // The model can go on with the other members, if it is told.
            (Some(words), Some((id, Method::CallTool))) => {
                Released::tool_error(id, &words, self.plan.summary.is_modern)
            }
            (words, asked) => Released::fault(
                &Fault::new(INTERNAL_ERROR, words.unwrap_or(message)),
                asked.map(|(id, _)| id),
            ),
        }
    }

    /// An error for each question that the latest frame had withheld, with the headers of the server's session.
    pub fn take_refusals(&mut self) -> Option<(HeaderMap, Vec<String>)> {
        let ids = std::mem::take(&mut self.withheld_questions);
        let session = self.plan.state.session.as_ref().filter(|_| !ids.is_empty())?;
        let mut all = HeaderMap::from_iter([(SESSION_ID, session.upstream.clone())]);
        all.extend(session.cookies.clone().map(|cookies| (COOKIE, cookies)));
        Some((all, ids.iter().map(|id| refusal_of_question(id)).collect()))
    }

    /// Later frames follow a newer policy.
    pub fn retarget(&mut self, ledger: L) {
        self.plan.context = ledger.context().clone();
        self.ledger = ledger;
    }

    pub fn on_settled(&mut self, report: impl FnOnce(Outcome) + Send + Sync + 'static) {
        self.on_settled = Some(Box::new(report));
    }

    /// The notification, if the client wants it on this stream.
    pub fn announcement(&self, change: ListChange) -> Option<Released> {
        let is_wanted = self.asked().is_none() || self.plan.summary.subscribed.contains(&change);
        is_wanted.then(|| change.notification(self.asked().map(|(id, _)| id)))
    }

    pub fn ledger(&self) -> &L {
        &self.ledger
    }

    /// `None` once the call is settled.
    pub fn permit(&self) -> Option<&Permit> {
        self.permit.as_ref()
    }

    pub fn request(&self) -> &Request {
        &self.plan.request
    }

    pub fn summary(&self) -> &Summary {
        &self.plan.summary
    }

    /// The id, as JSON text, and the method of the request that awaits a response here.
    pub fn asked(&self) -> Option<(&str, Method)> {
        self.plan.asked()
    }

    /// As the client has it.
    pub fn session(&self) -> Option<&HeaderValue> {
        self.plan.state.session.as_ref().map(|session| &session.sealed)
    }

    pub fn is_standing(&self) -> bool {
        self.plan.is_standing()
    }

    pub fn is_answered(&self) -> bool {
        self.plan.is_answered
    }

    /// Whether the client can come back for the rest of a stream that ends now.
    pub fn is_resumable(&self) -> bool {
        self.is_resumable && !self.plan.summary.is_modern
    }
}
