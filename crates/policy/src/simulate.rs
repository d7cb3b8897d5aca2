//! Judging calls away from a gateway, on counters and marks in memory.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::value::RawValue;
use toolgate_core::ids::CallId;
use toolgate_core::json::{Document, Edits, Rules, SyntaxError};
use toolgate_core::tool::{Category, ToolFacts, Trait};
use toolgate_core::word_enum;
use toolgate_inspect::{Answer, Answers, Find, Inspector, Question};
use utoipa::ToSchema;

use crate::counters::{CounterCharge, Counters, Owners};
use crate::decide::{Code, Verdict};
use crate::document::Policy;
use crate::inputs::{Call, Person, Situation};
use crate::layers::{Context, CountedCharge, Judgement, Layer, LayerVerdict, Subject, decide};
use crate::marks::{MarkingCall, Marks, NewMark};
use crate::screening::{Side, Source};

/// The gateway's limit of 128, less the two levels around the arguments.
const ARGUMENTS_DEPTH: usize = 126;

word_enum! {
    pub enum Ruling {
        Allow = "allow",
        Deny = "deny",
        Approve = "approve",
    }
}

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Evaluation {
    pub decision: Ruling,
    /// Null when the call is allowed.
    pub code: Option<Code>,
    /// A JSON Pointer into the policy as it was typed.
    pub rule: Option<String>,
    pub message: String,
    /// What would be forwarded. Null when the call is refused.
    #[schema(value_type = Option<Object>)]
    pub arguments: Option<Box<RawValue>>,
    /// The marks that it would set.
    pub marks: Vec<String>,
    /// Present, and true, when `rule` is the baseline's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub by_baseline: bool,
    /// What inspection found, in the arguments and in the sample result.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finds: Vec<Find>,
    /// The sample result as the agent would get it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub result: Option<Box<RawValue>>,
    /// Why the agent would not get it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TrialError {
    #[error("the arguments aren't JSON that a gateway accepts: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the arguments must be a JSON object")]
    NotAnObject,
    #[error("the result isn't JSON: {0}")]
    Result(SyntaxError),
}

/// One call to try.
#[derive(Debug, Clone, Copy, Default)]
pub struct Trial<'a> {
    pub tool: &'a str,
    /// JSON text; empty for none.
    pub arguments: &'a str,
    /// These two override the rating in the simulator's tools. A tool that has only a category has no traits.
    pub category: Option<Category>,
    pub traits: Option<&'a [Trait]>,
    pub owners: Owners<'a>,
    pub person: Option<&'a Person>,
    pub now_ms: i64,
    /// Marks that the caller has, beside those from the simulator's earlier calls.
    pub marks: &'a [String],
    /// A person approves it, if it asks.
    pub is_approved: bool,
    /// The tool reports an error, so that limits with `refund_on_error` give their charge back.
    pub fails: bool,
    /// What the tool returns, as JSON text.
    pub result: Option<&'a str>,
    /// The outside checks that find something. With `None`, no check answers.
    pub found_by: Option<&'a [String]>,
}

#[derive(Debug)]
pub struct Simulator<'p> {
    layers: Vec<Layer<'p>>,
    tools: &'p HashMap<String, ToolFacts>,
    counters: Counters,
    /// By person, or else by grant.
    marks: HashMap<String, Marks>,
    /// When each remembered approval ends.
    covers: HashMap<String, i64>,
}

impl Trial<'_> {
    fn holder(&self) -> String {
        self.owners
            .user
            .map_or_else(|| format!("grant {}", self.owners.grant), |user| format!("user {user}"))
    }

    fn answer(&self, questions: Vec<Question>, answers: &mut Answers) {
        for question in questions {
            let answer = match self.found_by {
                Some(checks) if checks.contains(&question.check) => {
                    Ok(Answer::everything(&question))
                }
                Some(_) => Ok(Answer::default()),
                None => Err("can be asked only by a gateway".to_owned()),
            };
            answers.add(question, answer);
        }
    }
}

impl<'p> Simulator<'p> {
    pub fn new(policy: &'p Policy, tools: &'p HashMap<String, ToolFacts>) -> Self {
        let layers = vec![Layer { policy: Some(policy), name: "own", ..Layer::default() }];
        Self {
            layers,
            tools,
            counters: Counters::default(),
            marks: HashMap::new(),
            covers: HashMap::new(),
        }
    }

    pub fn under_baseline(mut self, baseline: Option<&'p Policy>) -> Self {
        let layer = baseline.map(|policy| Layer {
            policy: Some(policy),
            name: "baseline",
            is_baseline: true,
            ..Layer::default()
        });
        self.layers.splice(0..0, layer);
        self
    }

    pub fn call(&mut self, trial: &Trial<'_>) -> Result<Evaluation, TrialError> {
        let text =
            if matches!(trial.arguments.trim(), "" | "null") { "{}" } else { trial.arguments };
        let mut document = Document::parse(text.as_bytes(), Rules::strict(ARGUMENTS_DEPTH))?;
        let arguments = document.take_object(document.root()).ok_or(TrialError::NotAnObject)?;
        let result = trial
            .result
            .map(|text| Document::parse(text.as_bytes(), Rules::LENIENT))
            .transpose()
            .map_err(TrialError::Result)?;
        let mut facts = self.tools.get(trial.tool).cloned();
        if trial.category.is_some() || trial.traits.is_some() {
            let facts = facts.get_or_insert_default();
            facts.category = trial.category.or(facts.category);
            facts.traits =
                Some(trial.traits.map(<[_]>::to_vec).or(facts.traits.take()).unwrap_or_default());
        }
        let call = Call {
            tool: trial.tool,
            arguments_json: document.root(),
            arguments: &arguments,
            facts: facts.as_ref(),
        };
        let (mut evaluation, runs) = self.judge(&call, trial);
        if let Some(result) = result.filter(|_| runs) {
            self.inspect_result(&call, &result, trial, &mut evaluation);
        }
        Ok(evaluation)
    }

    fn decide(&self, call: &Call<'_>, trial: &Trial<'_>) -> Judgement<'p> {
        let mut marks =
            self.marks.get(&trial.holder()).map(|own| own.names(trial.now_ms)).unwrap_or_default();
        marks.extend_from_slice(trial.marks);
        let mut answers = Answers::default();
        loop {
            let situation = Situation {
                person: trial.person,
                now_ms: trial.now_ms,
                marks: &marks,
                answers: &answers,
            };
            let context = Context {
                subject: Subject::Call(*call),
                is_held: false,
                owners: trial.owners,
                situation,
            };
            let judgement = decide(self.layers.iter().copied(), &context);
            if judgement.questions.is_empty() {
                return judgement;
            }
            trial.answer(judgement.questions, &mut answers);
        }
    }

    fn set_marks(&mut self, marks: &[NewMark], trial: &Trial<'_>) {
        let call = MarkingCall {
            id: CallId(Default::default()),
            at_ms: trial.now_ms,
            tool: trial.tool.to_owned(),
            subject: String::new(),
        };
        self.marks.entry(trial.holder()).or_default().set_all(marks, &call);
    }

    /// A remembered approval lets the call through, and one that is given now is remembered.
    fn follow_approvals(&mut self, enforced: &mut LayerVerdict<'_>, trial: &Trial<'_>) {
        let Verdict::Approve(approval) = &enforced.verdict else { return };
        let Some(cover) = &approval.cover else { return };
        let key =
            format!("{}\n{}\n{}\n{}", trial.owners.grant, trial.holder(), trial.tool, cover.basis);
        if self.covers.get(&key).is_some_and(|until_ms| *until_ms > trial.now_ms) {
            enforced.verdict = Verdict::Allow;
        } else if trial.is_approved {
            self.covers.insert(key, trial.now_ms + i64::from(cover.seconds) * 1000);
        }
    }

    /// With whether the call runs.
    fn judge(&mut self, call: &Call<'_>, trial: &Trial<'_>) -> (Evaluation, bool) {
        let Judgement {
            mut enforced, charges: counted, arguments, marks, marks_cited, finds, ..
        } = self.decide(call, trial);
        let charges =
            Vec::from_iter(counted.iter().map(|CountedCharge { key, charge, .. }| CounterCharge {
                key: key.clone(),
                window: charge.limit.window,
                max: charge.limit.max,
                amount: charge.amount,
            }));
        if let Err(full) = self.counters.check(&charges, trial.now_ms) {
            let CountedCharge { charge, layer, .. } = &counted[full.index];
            let verdict = Verdict::Deny(charge.refusal(call.tool, full.retry_after_seconds));
            enforced = LayerVerdict { verdict, layer: *layer, rule: Some(charge.limit.rule()) };
        }
        self.follow_approvals(&mut enforced, trial);
        let layer = self.layers[enforced.layer];
        let account = layer
            .policy
            .zip(self.marks.get(&trial.holder()))
            .and_then(|(policy, own)| policy.account_of(own, &marks_cited));
        let (decision, code, words) = match enforced.verdict {
            Verdict::Allow => (Ruling::Allow, None, vec!["The call is allowed.".to_owned()]),
            Verdict::Approve(approval) => {
                let cover = approval.cover.map(|cover| cover.in_words());
                (
                    Ruling::Approve,
                    Some(Code::ApprovalPending),
                    Vec::from_iter([approval.message].into_iter().chain(account).chain(cover)),
                )
            }
            Verdict::Deny(refusal) => (
                Ruling::Deny,
                Some(refusal.code),
                Vec::from_iter([refusal.message].into_iter().chain(account)),
            ),
        };
        let runs = decision == Ruling::Allow || (decision == Ruling::Approve && trial.is_approved);
        if runs {
            let periods = self.counters.charge(&charges, trial.now_ms).unwrap_or_default();
            for (CountedCharge { key, charge, .. }, since_ms) in counted.iter().zip(periods) {
                if trial.fails && charge.refund_on_error {
                    self.counters.refund(key, since_ms, charge.amount);
                }
            }
            self.set_marks(&marks, trial);
        }
        let forwarded = arguments.unwrap_or_else(|| call.arguments_json.raw().to_owned());
        let mut evaluation = Evaluation {
            decision,
            code,
            rule: enforced.rule.map(str::to_owned),
            message: words.join(" "),
            arguments: RawValue::from_string(forwarded).ok().filter(|_| decision != Ruling::Deny),
            marks: Vec::new(),
            by_baseline: layer.is_baseline,
            finds,
            result: None,
            withheld: None,
        };
        evaluation.add_marks(marks.into_iter().filter(|_| decision != Ruling::Deny));
        (evaluation, runs)
    }

    fn inspect_result(
        &mut self,
        call: &Call<'_>,
        result: &Document<'_>,
        trial: &Trial<'_>,
        evaluation: &mut Evaluation,
    ) {
        let layers = self.layers.iter().enumerate();
        let screens = Vec::from_iter(layers.flat_map(|(place, layer)| {
            layer.screens(place, Side::Results, Source::Tool(call.tool, call.facts))
        }));
        let mut answers = Answers::default();
        let (findings, edits) = loop {
            let mut edits = Edits::new(result.text());
            let mut inspector = Inspector::new(&screens, &answers);
            // Anything but a whole tool result stands for its content.
            match ["content", "structuredContent"]
                .iter()
                .any(|key| result.root().get(key).is_some())
            {
                true => inspector.message(result.root(), &mut edits),
                false => inspector.data(result.root(), &mut edits),
            }
            let findings = inspector.finish();
            if findings.questions.is_empty() {
                break (findings, edits);
            }
            trial.answer(findings.questions, &mut answers);
        };
        let found = findings.finds.iter().map(|(screen, _)| &screens[*screen]);
        let marks =
            Vec::from_iter(found.flat_map(|screen| self.layers[screen.layer].marks_of(screen)));
        self.set_marks(&marks, trial);
        evaluation.add_marks(marks);
        evaluation.finds.extend(findings.finds.into_iter().map(|(_, find)| find));
        evaluation.withheld = findings.objections.into_iter().next().map(|objection| objection.why);
        let returned = edits.apply().unwrap_or_else(|| result.text().to_owned());
        evaluation.result =
            RawValue::from_string(returned).ok().filter(|_| evaluation.withheld.is_none());
    }
}

impl Evaluation {
    fn add_marks(&mut self, marks: impl IntoIterator<Item = NewMark>) {
        for NewMark { name, .. } in marks {
            self.marks.extend((!self.marks.contains(&name)).then_some(name));
        }
    }
}
