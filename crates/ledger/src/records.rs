//! Reading what the scripts wrote for the call log.

use toolgate_core::ids::{GrantId, OrgId};
use toolgate_engine::ledger::{ChargeRecord, DecisionRecord, OutcomeRecord};
use toolgate_policy::{Code, Ruling, Window};
use uuid::Uuid;

use crate::entries::from_json;
use crate::marks::Marked;
use crate::packed;

/// The answer for a part that `admit.lua` took whole, and the heading of its records.
pub(crate) const WHOLE: &str = "whole";

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "half of all records are decisions")]
pub enum Fact {
    /// As it finally stood: `charges` are those that were made.
    Decision(DecisionRecord),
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
    Marked {
        holder: Uuid,
        marked: Marked,
    },
    /// All of the holder's marks, unless one is named.
    Cleared {
        holder: Uuid,
        name: Option<String>,
    },
}

#[derive(Debug, Clone)]
pub struct Record {
    pub org: OrgId,
    pub at_ms: i64,
    pub fact: Fact,
}

fn heed_objection(decision: &mut DecisionRecord) {
    if let Some(objection) = decision.objection.take() {
        (decision.decision, decision.code) = (Ruling::Deny, Some(objection.code));
        (decision.rule, decision.policy) = (objection.rule, objection.policy);
    }
}

/// There is a word for each charge: when its count began, `-` if it wasn't made, or `full` for the
/// shadow count that would have stopped the call.
fn admitted<'a>(
    mut decision: DecisionRecord,
    mut words: impl Iterator<Item = &'a str>,
) -> Option<DecisionRecord> {
    if decision.approval.is_some() {
        decision.decision = Ruling::Allow;
        decision.code = None;
    }
    heed_objection(&mut decision);
    for charge in std::mem::take(&mut decision.charges) {
        match words.next()? {
            "-" => {}
            "full" => {
                decision = DecisionRecord {
                    decision: Ruling::Deny,
                    code: Some(Code::Limit),
                    rule: Some(charge.rule),
                    policy: charge.policy.or(decision.policy),
                    is_shadow: true,
                    ..decision
                }
            }
            since_ms => {
                decision.charges.push(ChargeRecord { since_ms: since_ms.parse().ok()?, ..charge })
            }
        }
    }
    Some(decision)
}

/// A decision as the script's answer, of this kind and with these details, left it.
fn answered<'a>(
    decision: DecisionRecord,
    kind: &str,
    mut words: impl Iterator<Item = &'a str>,
) -> Option<DecisionRecord> {
    let approval = match kind {
        "pending" | "joined" | "rejected" | "approved" | "covered" => {
            Some(words.next()?.parse().ok()?)
        }
        _ => None,
    };
    let is_repeat = approval.is_some() && !matches!(kind, "pending" | "covered");
    let mut decision =
        DecisionRecord { approval, is_repeat, is_covered: kind == "covered", ..decision };
    let mut refuse = |ruling, code| {
        (decision.decision, decision.code, decision.is_shadow) = (ruling, Some(code), false);
    };
    match kind {
        "admitted" | "approved" | "covered" => return admitted(decision, words),
        "refused" => {}
        "pending" | "joined" => refuse(Ruling::Approve, Code::ApprovalPending),
        "rejected" => refuse(Ruling::Deny, Code::ApprovalRejected),
        "used" => refuse(Ruling::Deny, Code::BadRequest),
        "crowded" => refuse(Ruling::Deny, Code::Limit),
        "full" => {
            refuse(Ruling::Deny, Code::Limit);
            let full = decision.charges.get(words.next()?.parse::<usize>().ok()?)?;
            (decision.rule, decision.is_shadow) = (Some(full.rule.clone()), full.is_shadow());
            decision.policy = full.policy.or(decision.policy);
        }
        _ => return None,
    }
    Some(DecisionRecord { charges: Vec::new(), marks: Vec::new(), ..decision })
}

/// One of a part that was taken whole, so every charge was made, to its current period.
fn admitted_at(mut decision: DecisionRecord, at_ms: i64) -> DecisionRecord {
    for charge in &mut decision.charges {
        charge.since_ms = Window::from_code(charge.window).period(at_ms).start;
    }
    heed_objection(&mut decision);
    decision
}

/// A gateway's record, with what the script's heading adds to it.
fn under(heading: &str, at_ms: i64, fact: Fact) -> Option<Fact> {
    let mut words = heading.split(' ').skip(usize::from(heading != WHOLE));
    Some(match (fact, words.next()?) {
        (Fact::Decision(decision), WHOLE) => Fact::Decision(admitted_at(decision, at_ms)),
        (Fact::Decision(decision), kind) => Fact::Decision(answered(decision, kind, words)?),
        (Fact::Outcome(outcome), "late_outcome") => {
            Fact::Outcome(OutcomeRecord { refunds: Vec::new(), ..outcome })
        }
        (fact, _) => fact,
    })
}

impl Record {
    /// Reads the first of the records that share a heading, and takes its bytes off `bodies`.
    pub(crate) fn take(at_ms: i64, heading: &[u8], bodies: &mut &[u8]) -> Option<Self> {
        let (all, heading) = (std::mem::take(bodies), str::from_utf8(heading).ok()?);
        if packed::starts(all) {
            *bodies = all;
            let (org, fact) = packed::take_first(bodies)?;
            return Some(Self { org, at_ms, fact: under(heading, at_ms, fact)? });
        }
        let line_end = all.starts_with(b"{").then(|| memchr::memchr(b'\n', all)).flatten();
        *bodies = line_end.map_or(&[], |end| &all[end + 1..]);
        Self::of_text(at_ms, heading, &all[..line_end.unwrap_or(all.len())])
    }

    /// Decisions and outcomes are JSON, a line each, where the first release left them in Redis.
    fn of_text(at_ms: i64, heading: &str, body: &[u8]) -> Option<Self> {
        let mut words = heading.split(' ');
        let (org, kind) = (words.next()?.parse().ok()?, words.next()?);
        let text = || str::from_utf8(body).ok();
        let fact = match kind {
            "marked" => {
                Fact::Marked { holder: words.next()?.parse().ok()?, marked: from_json(body)? }
            }
            "cleared" => Fact::Cleared {
                holder: words.next()?.parse().ok()?,
                name: Some(text()?.to_owned()).filter(|name| !name.is_empty()),
            },
            "tally" => {
                Fact::Tally { grant: text()?.parse().ok()?, refusals: words.next()?.parse().ok()? }
            }
            "reset" => Fact::Reset {
                key: text()?.to_owned(),
                since_ms: words.next()?.parse().ok()?,
                window: Window::from_code(words.next()?.parse().ok()?),
            },
            "outcome" | "late_outcome" => under(heading, at_ms, Fact::Outcome(from_json(body)?))?,
            _ => under(heading, at_ms, Fact::Decision(from_json(body)?))?,
        };
        Some(Self { org, at_ms, fact })
    }
}
