//! Decisions and outcomes as they wait in Redis, where every byte is hashed, copied and written to disk.
//!
//! Records outlast an upgrade there, and fields are known only by their order. So a variant never
//! changes: a new field takes a new variant. Control planes must know it before gateways write it,
//! since nothing can be read past an unknown one.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use toolgate_core::ids::{CallId, GrantId, OrgId, PolicyId, ServerId, UserId};
use toolgate_engine::ledger::{
    ChargeRecord, DecisionRecord, Objection, OutcomeRecord, RefundRecord,
};
use toolgate_inspect::Find;
use toolgate_policy::{Amount, NewMark};
use uuid::Uuid;

use crate::records::Fact;

/// `admit_each.lua` counts on a decision's id being its 20th to 35th bytes.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "half of all records are decisions")]
enum Packed<'a> {
    Decision(OrgId, #[serde(borrow)] Decision<'a>),
    Outcome(OrgId, #[serde(borrow)] Outcome<'a>),
}

type PolicyVersion = Option<(PolicyId, i64)>;
/// Its kind, count, action and rule, and whether that was only recorded.
type PackedFind<'a> = (&'a str, u32, &'a str, &'a str, bool);

#[derive(Serialize, Deserialize)]
struct Decision<'a> {
    id: CallId,
    grant: GrantId,
    server: ServerId,
    user: Option<UserId>,
    email: Option<&'a str>,
    client: Option<&'a str>,
    address: Option<IpAddr>,
    policy: PolicyVersion,
    method: &'a str,
    tool: Option<&'a str>,
    server_tool: Option<&'a str>,
    arguments: Vec<&'a str>,
    decision: &'a str,
    code: Option<&'a str>,
    rule: Option<&'a str>,
    continues: Option<CallId>,
    charges: Vec<Charge<'a>>,
    marks: Vec<(&'a str, u32, bool)>,
    finds: Vec<PackedFind<'a>>,
    session: Option<&'a str>,
    values: Option<&'a str>,
    is_shadow: bool,
    objection: Option<(&'a str, Option<&'a str>, PolicyVersion)>,
}

#[derive(Serialize, Deserialize)]
struct Charge<'a> {
    /// After the name of the grant's own counts.
    #[serde(borrow)]
    key: Continued<'a>,
    window: u32,
    amount: Amount,
    /// After the call's rule.
    rule: Continued<'a>,
    policy: PolicyVersion,
    max: Amount,
}

#[derive(Serialize, Deserialize)]
struct Outcome<'a> {
    id: CallId,
    call_at_ms: i64,
    outcome: &'a str,
    duration_us: u64,
    is_tool_call: bool,
    status: Option<u16>,
    refunds: Vec<(&'a str, u32, i64, Amount)>,
    finds: Vec<PackedFind<'a>>,
}

/// Whether a text starts with one that the record has already, and what is left of it.
#[derive(Serialize, Deserialize)]
struct Continued<'a>(bool, &'a str);

impl<'a> Continued<'a> {
    fn after(start: &str, text: &'a str) -> Self {
        text.strip_prefix(start).map_or(Self(false, text), |rest| Self(true, rest))
    }

    fn whole(&self, start: &str) -> String {
        [if self.0 { start } else { "" }, self.1].concat()
    }
}

fn start_of_own_keys(grant: GrantId) -> String {
    ["g:", grant.0.hyphenated().encode_lower(&mut Uuid::encode_buffer())].concat()
}

fn pack_finds(finds: &[Find]) -> Vec<PackedFind<'_>> {
    Vec::from_iter(finds.iter().map(|Find { kind, count, action, rule, shadow }| {
        (&**kind, *count, action.as_str(), &**rule, *shadow)
    }))
}

fn unpack_finds(finds: Vec<PackedFind<'_>>) -> Option<Vec<Find>> {
    let unpack = |(kind, count, action, rule, shadow): PackedFind<'_>| {
        Some(Find {
            kind: kind.into(),
            count,
            action: action.parse().ok()?,
            rule: rule.into(),
            shadow,
        })
    };
    finds.into_iter().map(unpack).collect()
}

fn pack(record: &Packed<'_>, usual_bytes: usize) -> Vec<u8> {
    #[expect(clippy::expect_used, reason = "memory can't fail, and every list has a length")]
    postcard::to_extend(record, Vec::with_capacity(usual_bytes)).expect("a record can be packed")
}

pub(crate) fn decision(org: OrgId, record: &DecisionRecord) -> Vec<u8> {
    let (own_keys, rule) = (start_of_own_keys(record.grant), record.rule.as_deref());
    let charges = record.charges.iter().map(|charge| Charge {
        key: Continued::after(&own_keys, &charge.key),
        window: charge.window,
        amount: charge.amount,
        rule: Continued::after(rule.unwrap_or_default(), &charge.rule),
        policy: charge.policy,
        max: charge.max,
    });
    let marks = record.marks.iter().map(|mark| (&*mark.name, mark.seconds, mark.by_baseline));
    let objection = record.objection.as_deref();
    let decision = Decision {
        id: record.id,
        grant: record.grant,
        server: record.server,
        user: record.user,
        email: record.email.as_deref(),
        client: record.client.as_deref(),
        address: record.address,
        policy: record.policy,
        method: &record.method,
        tool: record.tool.as_deref(),
        server_tool: record.server_tool.as_deref(),
        arguments: record.arguments.iter().map(String::as_str).collect(),
        decision: record.decision.as_str(),
        code: record.code.map(|code| code.as_str()),
        rule,
        continues: record.continues,
        charges: charges.collect(),
        marks: marks.collect(),
        finds: pack_finds(&record.finds),
        session: record.session.as_deref(),
        values: record.values.as_deref(),
        is_shadow: record.is_shadow,
        objection: objection.map(|own| (own.code.as_str(), own.rule.as_deref(), own.policy)),
    };
    pack(&Packed::Decision(org, decision), 384)
}

pub(crate) fn outcome(org: OrgId, record: &OutcomeRecord) -> Vec<u8> {
    let refunds =
        record.refunds.iter().map(|own| (&*own.key, own.window, own.since_ms, own.amount));
    let outcome = Outcome {
        id: record.id,
        call_at_ms: record.call_at_ms,
        outcome: record.outcome.as_str(),
        duration_us: record.duration_us,
        is_tool_call: record.is_tool_call,
        status: record.status,
        refunds: refunds.collect(),
        finds: pack_finds(&record.finds),
    };
    pack(&Packed::Outcome(org, outcome), 64)
}

impl Decision<'_> {
    fn unpack(self) -> Option<DecisionRecord> {
        let own_keys = start_of_own_keys(self.grant);
        let charges = self.charges.iter().map(|charge| ChargeRecord {
            key: charge.key.whole(&own_keys),
            window: charge.window,
            amount: charge.amount,
            rule: charge.rule.whole(self.rule.unwrap_or_default()),
            policy: charge.policy,
            max: charge.max,
            layer: 0,
            refund_on_error: false,
            since_ms: 0,
        });
        let marks = self.marks.into_iter().map(|(name, seconds, by_baseline)| NewMark {
            name: name.into(),
            seconds,
            by_baseline,
        });
        let objection = self.objection.map(|(code, rule, policy)| {
            code.parse()
                .map(|code| Box::new(Objection { code, rule: rule.map(Into::into), policy }))
        });
        Some(DecisionRecord {
            id: self.id,
            grant: self.grant,
            server: self.server,
            user: self.user,
            email: self.email.map(Into::into),
            client: self.client.map(Into::into),
            address: self.address,
            policy: self.policy,
            method: self.method.into(),
            tool: self.tool.map(Into::into),
            server_tool: self.server_tool.map(Into::into),
            arguments: self.arguments.into_iter().map(Into::into).collect(),
            decision: self.decision.parse().ok()?,
            code: self.code.map(str::parse).transpose().ok()?,
            rule: self.rule.map(Into::into),
            continues: self.continues,
            charges: charges.collect(),
            marks: marks.collect(),
            finds: unpack_finds(self.finds)?,
            session: self.session.map(Into::into),
            values: self.values.map(Into::into),
            is_shadow: self.is_shadow,
            objection: objection.transpose().ok()?,
            approval: None,
            is_repeat: false,
            is_covered: false,
        })
    }
}

impl Outcome<'_> {
    fn unpack(self) -> Option<OutcomeRecord> {
        let refunds = self.refunds.into_iter().map(|(key, window, since_ms, amount)| {
            RefundRecord { key: key.into(), window, since_ms, amount }
        });
        Some(OutcomeRecord {
            id: self.id,
            call_at_ms: self.call_at_ms,
            outcome: self.outcome.parse().ok()?,
            duration_us: self.duration_us,
            is_tool_call: self.is_tool_call,
            status: self.status,
            refunds: refunds.collect(),
            finds: unpack_finds(self.finds)?,
        })
    }
}

/// Its first byte is its variant's place, which no text starts with.
pub(crate) fn starts(body: &[u8]) -> bool {
    body.first().is_some_and(|first| *first < b'\t')
}

/// The first record as the gateway made it. Takes its bytes off, or all of them if its end can't be found.
pub(crate) fn take_first(records: &mut &[u8]) -> Option<(OrgId, Fact)> {
    let first;
    (first, *records) = postcard::take_from_bytes(std::mem::take(records)).ok()?;
    match first {
        Packed::Decision(org, decision) => decision.unpack().map(|own| (org, Fact::Decision(own))),
        Packed::Outcome(org, outcome) => outcome.unpack().map(|own| (org, Fact::Outcome(own))),
    }
}
