//! From a judgement to what the ledger is asked to do.

use toolgate_core::json::Json;
use toolgate_core::text::printable;
use toolgate_inspect::Question;
use toolgate_mcp::{Message, Method};
use toolgate_policy::{Approval, Charge, Code, CountedCharge, Judgement, Refusal, Ruling, Verdict};

use crate::confirmation::{Confirmation, Form, offers_forms};
use crate::context::Context;
use crate::ledger::{Admission, ChargeRecord, DecisionRecord, Effect, NAME_LOGGED, Objection};
use crate::refusal::{Author, Rejection};
use crate::request::{Read, Request, Summary, Transport, message_in};
use crate::state::State;
use crate::{approval, arguments};

/// What has to be found out or recorded before a request can be decided.
pub(crate) enum Need {
    /// What outside checks make of the arguments of this tool.
    Answers(Vec<Question>, Option<String>),
    /// Which calls set the marks that the caller is about to be told of.
    Marks,
    /// Whether a legacy client with no session shows forms.
    Forms,
    Recording(Confirmation),
}

/// It borrows nothing, so it can be made on another thread.
pub(crate) struct Proposal {
    pub summary: Summary,
    pub admission: Admission,
    pub state: Result<State, Rejection>,
    /// What the caller is told if the ledger only records the call.
    pub refusal: Option<Refusal>,
    pub author: Author,
    /// If the person at the client is to be asked.
    pub form: Option<Box<Form>>,
}

/// One reading of a request, and what the layers say of it.
struct Case<'a> {
    request: &'a Request,
    message: Option<&'a Message<'a>>,
    state: Option<&'a State>,
    judgement: &'a Judgement<'a>,
    context: &'a Context,
}

/// What the ledger is asked to do, and what the caller is told if that doesn't let the call through.
struct Course {
    effect: Effect,
    refusal: Option<Refusal>,
    claim: Option<approval::Claim>,
}

impl Course {
    fn refusing(refusal: Refusal) -> Self {
        Self { effect: Effect::Refuse, refusal: Some(refusal), claim: None }
    }
}

impl Case<'_> {
    /// The words, and then the calls that set the marks behind them.
    fn with_account(&self, words: &str) -> Result<String, Need> {
        let Judgement { enforced, marks_cited, .. } = self.judgement;
        if marks_cited.is_empty() {
            return Ok(words.to_owned());
        }
        let marks = self.request.marks().ok_or(Need::Marks)?;
        let policy =
            self.context.target.layers.get(enforced.layer).and_then(|layer| layer.policy.as_ref());
        let account = policy.and_then(|policy| policy.account_of(marks, marks_cited));
        Ok(account.map_or_else(|| words.to_owned(), |account| format!("{words} {account}")))
    }

    fn shows_form(&self, approval: &Approval, message: &Message<'_>) -> Result<bool, Need> {
        let is_own_machine = matches!(self.request.transport, Transport::Stdio { .. });
        let may_confirm = approval.asks_caller && self.context.caller.user.is_some();
        if !is_own_machine && !may_confirm {
            return Ok(false);
        }
        let of_session = self.state.and_then(|state| Some(state.session.as_ref()?.offers_forms));
        offers_forms(message).or(self.request.offers_forms).or(of_session).ok_or(Need::Forms)
    }

    fn course(&self) -> Result<Course, Need> {
        let round = self.state.and_then(|state| state.round.as_deref());
        let onward = || {
            Ok(Course {
                effect: round.map_or(Effect::Forward, |round| Effect::Continue(round.once.clone())),
                refusal: None,
                claim: None,
            })
        };
        let (approval, message) = match (&self.judgement.enforced.verdict, self.message) {
            (Verdict::Deny(refusal), _) if refusal.code == Code::Hidden => {
                return Ok(Course::refusing(refusal.clone()));
            }
            (Verdict::Deny(refusal), _) => {
                return Ok(Course::refusing(Refusal {
                    message: self.with_account(&refusal.message)?,
                    ..refusal.clone()
                }));
            }
            (Verdict::Approve(_), _) if round.is_some_and(|round| round.is_approved) => {
                return onward();
            }
            (Verdict::Approve(approval), Some(message)) => (approval, message),
            _ => return onward(),
        };
        let mut reason =
            self.with_account(&printable(&approval.message, approval::REASON_CHARS))?;
        let unasked = |reason: &str, advice: &str| {
            Ok(Course::refusing(Refusal::new(Code::Rule, format!("{reason} {advice}"))))
        };
        if let Some(advice) =
            round.map(|_| "Make the call again from its start.").or(self.request.unapprovable)
        {
            return unasked(&reason, advice);
        }
        reason.extend(approval.cover.iter().map(|cover| format!(" {}", cover.in_words())));
        let asking = approval::Asking {
            tool: message.tool().unwrap_or_default(),
            arguments: self
                .judgement
                .arguments
                .as_deref()
                .map_or(message.arguments_json, Json::edited),
            approval,
            reason: &reason,
            rule: self.judgement.enforced.rule,
            shows_form: self.shows_form(approval, message)?,
        };
        match asking.claim(self.context, self.request.awaited.as_ref()) {
            Ok((ask, claim)) => Ok(Course {
                effect: Effect::Ask(ask),
                refusal: Some(Refusal::new(Code::ApprovalPending, reason)),
                claim: Some(claim),
            }),
            Err(advice) => unasked(&reason, &advice),
        }
    }

    /// With whether a shadow layer refuses it. One that would only ask counts it as approved, since it runs.
    fn record(
        &self,
        summary: &Summary,
        Course { effect, refusal, .. }: &Course,
    ) -> (DecisionRecord, bool) {
        let Judgement { enforced, shadow, .. } = self.judgement;
        let round = self.state.and_then(|state| state.round.as_deref());
        let is_approved = round.is_some_and(|round| round.is_approved);
        let shadow = shadow
            .as_ref()
            .filter(|shadow| !(is_approved && matches!(shadow.verdict, Verdict::Approve(_))));
        // A call that is forwarded is logged as its shadow layers would have ruled.
        let logged = shadow.filter(|_| refusal.is_none()).unwrap_or(enforced);
        let code = match (refusal, shadow.map(|shadow| &shadow.verdict)) {
            (Some(refusal), _) | (None, Some(Verdict::Deny(refusal))) => Some(refusal.code),
            (None, Some(_)) => Some(Code::ApprovalPending),
            (None, None) => None,
        };
        let ruling = match code {
            None => Ruling::Allow,
            Some(Code::ApprovalPending) => Ruling::Approve,
            Some(_) => Ruling::Deny,
        };
        let shown = |name: &str| printable(name, NAME_LOGGED).into_owned();
        let Context { caller, target, .. } = self.context;
        let in_shadow = target.layers.last().is_some_and(|own| own.is_shadow) || shadow.is_some();
        let objection = shadow.filter(|_| matches!(effect, Effect::Ask(_))).and_then(|shadow| {
            let Verdict::Deny(refusal) = &shadow.verdict else { return None };
            let policy = target.layers.get(shadow.layer).and_then(|layer| layer.version);
            Some(Box::new(Objection {
                code: refusal.code,
                rule: shadow.rule.map(str::to_owned),
                policy,
            }))
        });
        let record = DecisionRecord {
            objection,
            user: caller.user,
            email: caller.person.as_ref().and_then(|person| person.email.clone()),
            client: caller.client.clone(),
            address: self.request.address,
            policy: target.layers.get(logged.layer).and_then(|layer| layer.version),
            tool: summary.tool().map(|tool| shown(self.context.listed_name(tool))),
            server_tool: self.context.member().and(summary.tool()).map(shown),
            code,
            rule: logged.rule.map(str::to_owned),
            continues: round.map(|round| round.first),
            session: self.state.and_then(|state| state.counted_session.clone()),
            is_shadow: !matches!(effect, Effect::Refuse) && in_shadow,
            ..DecisionRecord::new(
                caller.grant,
                target.server,
                shown(&summary.method_name),
                ruling,
                Vec::new(),
            )
        };
        (record, shadow.is_some_and(|shadow| matches!(shadow.verdict, Verdict::Deny(_))))
    }
}

fn charge_record(
    CountedCharge { key, layer, charge }: CountedCharge<'_>,
    context: &Context,
) -> ChargeRecord {
    let Charge { limit, amount, refund_on_error, .. } = charge;
    let layers = &context.target.layers;
    ChargeRecord {
        key,
        window: limit.window.code(),
        amount,
        rule: limit.rule().to_owned(),
        policy: layers.get(layer).filter(|_| layers.len() > 1).and_then(|layer| layer.version),
        max: limit.max,
        layer,
        refund_on_error,
        since_ms: 0,
    }
}

impl Proposal {
    /// `assumed` are the marks that the judgement took the caller to have.
    pub fn new(
        request: &Request,
        read: &Read<'_>,
        mut state: Result<State, Rejection>,
        mut judgement: Judgement<'_>,
        assumed: &[String],
        context: &Context,
    ) -> Result<Self, Need> {
        if !judgement.questions.is_empty() {
            return Err(Need::Answers(
                judgement.questions,
                message_in(read).and_then(Message::tool).map(str::to_owned),
            ));
        }
        let message = message_in(read);
        let summary = Summary::new(request, read);
        let case =
            Case { request, message, state: state.as_ref().ok(), judgement: &judgement, context };
        let course = case.course()?;
        let (mut record, is_refused_in_shadow) = case.record(&summary, &course);
        let Course { effect, refusal, claim } = course;
        let round = state.as_ref().ok().and_then(|state| state.round.as_deref());
        // A later round was charged in the first, and isn't judged by the marks that the first one set.
        record.charges = judgement
            .charges
            .into_iter()
            .filter(|_| round.is_none())
            .map(|charge| charge_record(charge, context))
            .collect();
        judgement
            .marks_read
            .retain(|name| round.is_none_or(|round| !round.own_marks.contains(name)));
        record.marks = judgement.marks;
        record.finds = judgement.finds;
        let mut subject = None;
        if let Some(call) = message.filter(|message| message.method == Method::CallTool) {
            let may_show_finds =
                !record.finds.is_empty() || context.tools().records_arguments || refusal.is_some();
            let masked = may_show_finds.then(|| context.mask_arguments(call, request)).flatten();
            arguments::record(&mut record, call, masked.as_deref(), context);
            if !record.marks.is_empty() {
                subject = arguments::subject(
                    masked.as_deref().map_or(call.arguments_json, Json::edited),
                    request,
                    context,
                );
            }
            if let (Some(arguments), Ok(state)) = (judgement.arguments, &mut state) {
                arguments::forward(&arguments, call, state, context);
                state.arguments =
                    matches!(request.transport, Transport::Delegated { .. }).then_some(arguments);
            }
        }
        let (cover, form) = claim.map(|claim| (claim.cover, claim.form)).unwrap_or_default();
        let admission = Admission {
            record,
            effect,
            counts_in_shadow: !is_refused_in_shadow,
            marks_read: judgement
                .marks_read
                .into_iter()
                .map(|name| (assumed.contains(&name), name))
                .collect(),
            subject: subject.unwrap_or_default(),
            cover,
        };
        let author = context.author(judgement.enforced.layer);
        Ok(Self { summary, admission, state, refusal, author, form })
    }
}
