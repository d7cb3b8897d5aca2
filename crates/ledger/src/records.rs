//! Reading what the scripts wrote for the call log.

use toolgate_core::ids::{GrantId, OrgId};
use toolgate_engine::ledger::{ChargeRecord, DecisionRecord, OutcomeRecord};
use toolgate_policy::{Code, Ruling, Window};

use uuid::Uuid;

use crate::entries::from_json;
use crate::marks::Marked;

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
    if let Some(objection) = decision.objection.take() {
        (decision.decision, decision.code) = (Ruling::Deny, Some(objection.code));
        (decision.rule, decision.policy) = (objection.rule, objection.policy);
    }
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

impl Record {
    /// Reads what the scripts' `record` function wrote.
    pub(crate) fn read(at_ms: i64, heading: &str, body: &[u8]) -> Option<Self> {
        let mut words = heading.split(' ');
        let org = words.next()?.parse().ok()?;
        let kind = words.next()?;
        let approval = match kind {
            "pending" | "joined" | "rejected" | "approved" | "covered" => {
                Some(words.next()?.parse().ok()?)
            }
            _ => None,
        };
        let is_repeat = approval.is_some() && !matches!(kind, "pending" | "covered");
        let refused = |decision, code| {
            Some(Fact::Decision(DecisionRecord {
                decision,
                code: Some(code),
                approval,
                is_repeat,
                is_shadow: false,
                charges: Vec::new(),
                marks: Vec::new(),
                ..from_json(body)?
            }))
        };
        if matches!(kind, "admitted" | "approved" | "covered") {
            let decision = DecisionRecord {
                approval,
                is_repeat,
                is_covered: kind == "covered",
                ..from_json(body)?
            };
            return Some(Self { org, at_ms, fact: Fact::Decision(admitted(decision, words)?) });
        }
        let holder =
            matches!(kind, "marked" | "cleared").then(|| words.next()?.parse().ok()).flatten();
        let mut number = || words.next()?.parse::<i64>().ok();
        let text = || str::from_utf8(body).ok();
        let fact = match kind {
            "pending" | "joined" => refused(Ruling::Approve, Code::ApprovalPending)?,
            "rejected" => refused(Ruling::Deny, Code::ApprovalRejected)?,
            "used" => refused(Ruling::Deny, Code::BadRequest)?,
            "crowded" => refused(Ruling::Deny, Code::Limit)?,

            "marked" => Fact::Marked { holder: holder?, marked: from_json(body)? },
            "cleared" => Fact::Cleared {
                holder: holder?,
                name: Some(text()?.to_owned()).filter(|name| !name.is_empty()),
            },
            "refused" => Fact::Decision(DecisionRecord {
                marks: Vec::new(),
                charges: Vec::new(),
                ..from_json(body)?
            }),
            "full" => {
                let decision: DecisionRecord = from_json(body)?;
                let full = decision.charges.get(usize::try_from(number()?).ok()?)?;
                Fact::Decision(DecisionRecord {
                    decision: Ruling::Deny,
                    code: Some(Code::Limit),
                    rule: Some(full.rule.clone()),
                    is_shadow: full.is_shadow(),
                    policy: full.policy.or(decision.policy),
                    marks: Vec::new(),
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
