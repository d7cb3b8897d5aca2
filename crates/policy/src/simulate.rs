//! Judging calls away from a gateway, on counters in memory.

use std::collections::HashMap;

use serde::Serialize;
use toolgate_core::json::{Document, Rules, SyntaxError};
use toolgate_core::tool::{Category, ToolFacts};
use toolgate_core::word_enum;
use utoipa::ToSchema;

use crate::counters::{CounterCharge, Counters, Owners};
use crate::decide::{Call, Code, Verdict};
use crate::document::Policy;
use crate::layers::{Context, CountedCharge, Judgement, Layer, Subject, decide};

/// The gateway's limit of 128, less the two levels around the arguments.
const ARGUMENTS_DEPTH: usize = 126;

word_enum! {
    pub enum Ruling {
        Allow = "allow",
        Deny = "deny",
        Approve = "approve",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct Evaluation {
    pub decision: Ruling,
    /// Null when the call is allowed.
    pub code: Option<Code>,
    /// A JSON Pointer into the policy as it was typed.
    pub rule: Option<String>,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ArgumentsError {
    #[error("the arguments aren't JSON that a gateway accepts: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the arguments must be a JSON object")]
    NotAnObject,
}

/// One call to try.
#[derive(Debug, Clone, Copy, Default)]
pub struct Trial<'a> {
    pub tool: &'a str,
    /// JSON text; empty for none.
    pub arguments: &'a str,
    /// Overrides the category in the simulator's tools.
    pub category: Option<Category>,
    pub owners: Owners<'a>,
    pub now_ms: i64,
    /// The tool reports an error, so that limits with `refund_on_error` give their charge back.
    pub fails: bool,
}

#[derive(Debug)]
pub struct Simulator<'p> {
    policy: &'p Policy,
    tools: &'p HashMap<String, ToolFacts>,
    counters: Counters,
}

impl<'p> Simulator<'p> {
    pub fn new(policy: &'p Policy, tools: &'p HashMap<String, ToolFacts>) -> Self {
        Self { policy, tools, counters: Counters::default() }
    }

    pub fn call(&mut self, trial: &Trial<'_>) -> Result<Evaluation, ArgumentsError> {
        let text =
            if matches!(trial.arguments.trim(), "" | "null") { "{}" } else { trial.arguments };
        let mut document = Document::parse(text.as_bytes(), Rules::strict(ARGUMENTS_DEPTH))?;
        let arguments = document.take_object(document.root()).ok_or(ArgumentsError::NotAnObject)?;
        let mut facts = self.tools.get(trial.tool).cloned();
        if trial.category.is_some() {
            facts.get_or_insert_default().category = trial.category;
        }
        let call = Call {
            tool: trial.tool,
            arguments_json: document.root(),
            arguments: &arguments,
            facts: facts.as_ref(),
        };
        Ok(self.judge(&call, trial))
    }

    fn judge(&mut self, call: &Call<'_>, trial: &Trial<'_>) -> Evaluation {
        let layer =
            Layer { policy: Some(self.policy), name: trial.owners.policy, is_shadow: false };
        let context =
            Context { subject: Subject::Call(*call), is_held: false, owners: trial.owners };
        let Judgement { enforced: decision, charges: counted, .. } = decide([layer], &context);
        let charges =
            Vec::from_iter(counted.iter().map(|CountedCharge { key, charge, .. }| CounterCharge {
                key: key.clone(),
                window: charge.limit.window,
                max: charge.limit.max,
                amount: charge.amount,
            }));
        let charged = match decision.verdict {
            Verdict::Allow => self.counters.charge(&charges, trial.now_ms),
            _ => self.counters.check(&charges, trial.now_ms).map(|()| Vec::new()),
        };
        let (verdict, rule) = match charged {
            Ok(periods) => {
                for (CountedCharge { key, charge, .. }, since_ms) in counted.iter().zip(periods) {
                    if trial.fails && charge.refund_on_error {
                        self.counters.refund(key, since_ms, charge.amount);
                    }
                }
                (decision.verdict, decision.rule)
            }
            Err(full) => {
                let charge = counted[full.index].charge;
                (
                    Verdict::Deny(charge.refusal(call.tool, full.retry_after_seconds)),
                    Some(charge.limit.rule()),
                )
            }
        };
        let (decision, code, message) = match verdict {
            Verdict::Allow => (Ruling::Allow, None, "The call is allowed.".to_owned()),
            Verdict::Approve(approval) => {
                (Ruling::Approve, Some(Code::ApprovalPending), approval.message)
            }
            Verdict::Deny(refusal) => (Ruling::Deny, Some(refusal.code), refusal.message),
        };
        Evaluation { decision, code, rule: rule.map(str::to_owned), message }
    }
}
