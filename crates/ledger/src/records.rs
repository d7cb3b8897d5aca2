//! What travels from gateways to the call log.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolgate_core::ids::{self, ApprovalId, CallId, GrantId, OrgId, PolicyId, ServerId, UserId};
use toolgate_core::word_enum;
use toolgate_policy::{Amount, Code, Ruling, Window};

use crate::entries::from_json;

/// How many characters of a method's or tool's name a record keeps.
pub const NAME_LOGGED: usize = 200;
/// How many of a call's arguments it names.
pub const ARGUMENTS_LOGGED: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DecisionRecord<'a> {
    pub id: CallId,
    pub grant: GrantId,
    pub server: ServerId,
    /// The member, on a team's grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<UserId>,
    /// The policy and its version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<(PolicyId, i64)>,
    pub method: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Cow<'a, str>>,
    /// Their names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<Cow<'a, str>>,
    pub decision: Ruling,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Cow<'a, str>>,
    /// For a later round of a call, the first round's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<CallId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<ChargeRecord<'a>>,
    /// Names the protocol session, so that limits of that scope can be replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Cow<'a, str>>,
    /// `Values`, sealed with the publish keys to the call's id, where its server records them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<String>,
    /// It was forwarded, whatever the decision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shadow: bool,
    /// Redis decides this, so it travels beside the record.
    #[serde(skip)]
    pub approval: Option<ApprovalId>,
    /// Its request for approval was already open, or decided, so an earlier record stands for the call.
    #[serde(skip)]
    pub is_repeat: bool,
}

/// A call's arguments, as far as they are kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct Values {
    pub arguments: Box<RawValue>,
    /// The arguments that are masked or left out, wholly or in part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

impl<'a> DecisionRecord<'a> {
    /// With a new id, and nothing that is optional.
    pub fn new(
        grant: GrantId,
        server: ServerId,
        method: Cow<'a, str>,
        decision: Ruling,
        charges: Vec<ChargeRecord<'a>>,
    ) -> Self {
        Self {
            id: ids::generate(),
            grant,
            server,
            user: None,
            policy: None,
            method,
            tool: None,
            arguments: Vec::new(),
            decision,
            code: None,
            rule: None,
            continues: None,
            session: None,
            values: None,
            is_shadow: false,
            approval: None,
            is_repeat: false,
            charges,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ChargeRecord<'a> {
    pub key: String,
    /// See `Window::code`.
    pub window: u32,
    pub amount: Amount,
    /// The limit, which becomes the call's rule if the counter is full.
    pub rule: Cow<'a, str>,
    pub max: Amount,
    #[serde(skip)]
    pub refund_on_error: bool,
    /// Which count was charged. Redis decides that, so it travels beside the record.
    #[serde(skip)]
    pub since_ms: i64,
}

word_enum! {
    /// How a call ended.
    pub enum Outcome {
        /// The server gave a result, or took the message.
        Ok = "ok",
        /// The tool ran and reported an error.
        ToolError = "tool_error",
        /// The server asked for input; the call goes on in a later round.
        InputRequired = "input_required",
        /// The server made a task of the call.
        Task = "task",
        /// The server answered with an error, or with something that can't be relayed.
        Error = "error",
        /// The server refused the request without running it.
        Rejected = "rejected",
        /// The request never reached the server.
        NotSent = "not_sent",
        /// The caller left, or its grant ended, before the answer.
        Cancelled = "cancelled",
        /// The gateway refused the call.
        Refused = "refused",
        /// The call is still running, or how it ended can't be known.
        Unknown = "unknown",
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutcomeRecord {
    pub id: CallId,
    /// When the call was admitted, by Redis's clock.
    pub call_at_ms: i64,
    pub outcome: Outcome,
    pub duration_us: u64,
    /// Only these count toward latency: a stream may stay open for hours.
    pub is_tool_call: bool,
    /// The server's HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refunds: Vec<RefundRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefundRecord {
    pub key: String,
    pub window: u32,
    pub since_ms: i64,
    pub amount: Amount,
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "half of all records are decisions")]
pub enum Fact {
    /// As it finally stood: `charges` are those that were made.
    Decision(DecisionRecord<'static>),
    Outcome(OutcomeRecord),
    /// Refusals past a grant's rate, which are counted instead of stored.
    Tally {
        grant: GrantId,
        refusals: u32,
    },
    Reset {
        key: String,
        window: Window,
        since_ms: i64,
    },
}

#[derive(Debug, Clone)]
pub struct Record {
    pub org: OrgId,
    pub at_ms: i64,
    pub fact: Fact,
}

impl Record {
    /// Reads what the scripts' `record` function wrote.
    pub(crate) fn read(at_ms: i64, heading: &str, body: &[u8]) -> Option<Self> {
        let mut words = heading.split(' ');
        let (org, kind) = (words.next()?.parse().ok()?, words.next()?);
        let approval = match kind {
            "pending" | "joined" | "rejected" | "approved" => Some(words.next()?.parse().ok()?),
            _ => None,
        };
        let is_repeat = approval.is_some() && kind != "pending";
        let refused = |decision, code| {
            Some(Fact::Decision(DecisionRecord {
                decision,
                code: Some(code),
                approval,
                is_repeat,
                charges: Vec::new(),
                ..from_json(body)?
            }))
        };
        let mut number = || words.next()?.parse::<i64>().ok();
        let text = || str::from_utf8(body).ok();
        let fact = match kind {
            "pending" | "joined" => refused(Ruling::Approve, Code::ApprovalPending)?,
            "rejected" => refused(Ruling::Deny, Code::ApprovalRejected)?,
            "used" => refused(Ruling::Deny, Code::BadRequest)?,
            "crowded" => refused(Ruling::Deny, Code::Limit)?,
            "admitted" | "approved" => {
                let mut decision = DecisionRecord {
                    decision: Ruling::Allow,
                    code: None,
                    approval,
                    is_repeat,
                    ..from_json(body)?
                };
                for charge in &mut decision.charges {
                    charge.since_ms = number()?;
                }
                Fact::Decision(decision)
            }
            "refused" => Fact::Decision(DecisionRecord { charges: Vec::new(), ..from_json(body)? }),
            "full" => {
                let decision: DecisionRecord = from_json(body)?;
                let rule =
                    Some(decision.charges.get(usize::try_from(number()?).ok()?)?.rule.clone());
                Fact::Decision(DecisionRecord {
                    decision: Ruling::Deny,
                    code: Some(Code::Limit),
                    rule,
                    charges: Vec::new(),
                    ..decision
                })
            }
            "outcome" => Fact::Outcome(from_json(body)?),
            "late_outcome" => {
                Fact::Outcome(OutcomeRecord { refunds: Vec::new(), ..from_json(body)? })
            }
            "tally" => {
                Fact::Tally { grant: text()?.parse().ok()?, refusals: number()?.try_into().ok()? }
            }
            "reset" => Fact::Reset {
                key: text()?.to_owned(),
                since_ms: number()?,
                window: Window::from_code(number()?.try_into().ok()?),
            },
            _ => return None,
        };
        Some(Self { org, at_ms, fact })
    }
}
