//! What is recorded of a call: its decision, and later its outcome. The ledger packs these for Redis,
//! and reads them as JSON where the first release left them there.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolgate_core::ids::{self, ApprovalId, CallId, GrantId, PolicyId, ServerId, UserId};
use toolgate_core::word_enum;
use toolgate_inspect::Find;
use toolgate_policy::{Amount, Code, NewMark, Owners, Ruling};

/// How many characters of a method's or tool's name a record keeps.
pub const NAME_LOGGED: usize = 200;
/// How many of a call's arguments it names.
pub const ARGUMENTS_LOGGED: usize = 32;

#[derive(Debug, Clone, Deserialize)]
pub struct DecisionRecord {
    pub id: CallId,
    pub grant: GrantId,
    pub server: ServerId,
    /// The member, on a team's grant.
    pub user: Option<UserId>,
    /// Their address, and their client's or token's name.
    pub email: Option<String>,
    pub client: Option<String>,
    pub address: Option<std::net::IpAddr>,
    /// The policy and its version.
    pub policy: Option<(PolicyId, i64)>,
    pub method: String,
    pub tool: Option<String>,
    /// Through a toolbox, the server's own name for it.
    pub server_tool: Option<String>,
    /// Their names.
    #[serde(default)]
    pub arguments: Vec<String>,
    pub decision: Ruling,
    pub code: Option<Code>,
    pub rule: Option<String>,
    /// For a later round of a call, the first round's id.
    pub continues: Option<CallId>,
    #[serde(default)]
    pub charges: Vec<ChargeRecord>,
    #[serde(default)]
    pub marks: Vec<NewMark>,
    /// In its arguments.
    #[serde(default)]
    pub finds: Vec<Find>,
    /// Names the protocol session, so that limits of that scope can be replayed.
    pub session: Option<String>,
    /// `Values`, sealed with the publish keys to the call's id, where its server records them.
    pub values: Option<String>,
    /// It was forwarded, whatever the decision.
    #[serde(default)]
    pub is_shadow: bool,
    /// For a call that asks for approval, what a layer in shadow mode has against it.
    pub objection: Option<Box<Objection>>,
    /// Redis decides this, so it travels beside the record.
    #[serde(skip)]
    pub approval: Option<ApprovalId>,
    /// Its request for approval was already open, or decided, so an earlier record stands for the call.
    #[serde(skip)]
    pub is_repeat: bool,
    /// The approval was an earlier call's, and covered this one.
    #[serde(skip)]
    pub is_covered: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Objection {
    pub code: Code,
    pub rule: Option<String>,
    pub policy: Option<(PolicyId, i64)>,
}

/// A call's arguments, as far as they are kept.
#[derive(Debug, Serialize, Deserialize)]
pub struct Values {
    pub arguments: Box<RawValue>,
    /// The arguments that are masked or left out, wholly or in part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld: Vec<String>,
}

impl DecisionRecord {
    /// With a new id, and nothing that is optional.
    pub fn new(
        grant: GrantId,
        server: ServerId,
        method: String,
        decision: Ruling,
        charges: Vec<ChargeRecord>,
    ) -> Self {
        Self {
            id: ids::generate(),
            grant,
            server,
            user: None,
            email: None,
            client: None,
            address: None,
            policy: None,
            method,
            tool: None,
            server_tool: None,
            arguments: Vec::new(),
            decision,
            code: None,
            rule: None,
            continues: None,
            session: None,
            values: None,
            is_shadow: false,
            approval: None,
            objection: None,
            is_repeat: false,
            is_covered: false,
            marks: Vec::new(),
            finds: Vec::new(),
            charges,
        }
    }

    /// Whose marks it reads and sets.
    pub fn holder(&self) -> uuid::Uuid {
        self.user.map_or(self.grant.0, |user| user.0)
    }

    /// What a mark says of the call that set it.
    pub fn label(&self) -> &str {
        self.tool.as_deref().unwrap_or(&self.method)
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct ChargeRecord {
    pub key: String,
    /// See `Window::code`.
    pub window: u32,
    pub amount: Amount,
    /// The limit, which becomes the call's rule if the counter is full.
    pub rule: String,
    /// The limit's policy and its version, where the call has several.
    pub policy: Option<(PolicyId, i64)>,
    pub max: Amount,
    /// The place of the limit's policy among the call's layers.
    #[serde(skip)]
    pub layer: usize,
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
        /// The server answered, and inspection kept the answer from the caller.
        Withheld = "withheld",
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

#[derive(Debug, Clone, Deserialize)]
pub struct OutcomeRecord {
    pub id: CallId,
    /// When the call was admitted, by Redis's clock.
    pub call_at_ms: i64,
    pub outcome: Outcome,
    pub duration_us: u64,
    /// Only these count toward latency: a stream may stay open for hours.
    pub is_tool_call: bool,
    /// The server's HTTP status.
    pub status: Option<u16>,
    #[serde(default)]
    pub refunds: Vec<RefundRecord>,
    /// In what the server sent for it.
    #[serde(default)]
    pub finds: Vec<Find>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefundRecord {
    pub key: String,
    pub window: u32,
    pub since_ms: i64,
    pub amount: Amount,
}

impl ChargeRecord {
    /// A shadow count is kept like any other, but stops nothing when it is full.
    pub fn is_shadow(&self) -> bool {
        Owners::is_shadow_key(&self.key)
    }
}
