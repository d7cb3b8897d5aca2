//! A batch's decisions and outcomes, linked into their chains.

use foldhash::HashMap;
use serde::Serialize;
use toolgate_core::clock::from_millis;
use toolgate_core::ids::OrgId;
use toolgate_core::seal::Keyring;
use toolgate_core::text::printable;
use toolgate_engine::ledger::{DecisionRecord, OutcomeRecord};
use toolgate_ledger::{Fact, Record};
use uuid::Uuid;

use crate::chain::ChainEnd;
use crate::charges::amounts_text;
use crate::entries::{DecisionEntry, OutcomeEntry};
use crate::shapes::Shapes;

pub const RULE_STORED: usize = 1000;

/// An entry with its place in its organization's chain.
pub struct Linked<T> {
    pub org: OrgId,
    pub seq: i64,
    pub hash: [u8; 32],
    pub entry: T,
}

/// What a decision's row has besides its entry.
pub struct Stored {
    pub shape_id: i64,
    pub amounts: Option<String>,
    pub sealed_values: Option<Vec<u8>>,
    pub ending: Option<Ending>,
}

/// An outcome that fits into its decision's row.
#[derive(Clone, Copy)]
pub struct Ending {
    /// Among the batch's outcomes.
    pub place: usize,
    pub after_ms: i16,
    pub after_seq: i16,
    pub duration_us: i32,
}

pub struct Rows<'a> {
    publish_keys: &'a Keyring,
    storage_keys: &'a Keyring,
    pub shapes: Shapes<'a>,
    pub decisions: Vec<Linked<DecisionEntry<'a>>>,
    /// One for each decision.
    pub stored: Vec<Stored>,
    /// The places of the decisions that have had no outcome yet.
    open: HashMap<Uuid, usize>,
    pub outcomes: Vec<Linked<OutcomeEntry<'a>>>,
    /// The places of the outcomes that need a row of their own.
    pub apart: Vec<usize>,
}

pub fn json_list<T: Serialize>(items: impl ExactSizeIterator<Item = T>) -> Option<String> {
    (items.len() > 0).then(|| serde_json::to_string(&items.collect::<Vec<_>>()).unwrap_or_default())
}

fn decision_entry<'a>(at_ms: i64, fact: &'a DecisionRecord) -> DecisionEntry<'a> {
    DecisionEntry {
        id: fact.id.0,
        at: from_millis(at_ms),
        grant_id: fact.grant.0,
        server_id: fact.server.0,
        method: &fact.method,
        tool: fact.tool.as_deref(),
        decision: fact.decision.as_str(),
        code: fact.code.map(|code| code.as_str()),
        rule: fact.rule.as_deref().map(|rule| printable(rule, RULE_STORED)),
        policy_id: fact.policy.map(|(id, _)| id.0),
        policy_version: fact.policy.map(|(_, version)| version),
        argument_names: json_list(fact.arguments.iter()),
        charges: json_list(
            fact.charges.iter().map(|charge| (&charge.key, charge.since_ms, charge.amount)),
        ),
        continues: fact.continues.map(|id| id.0),
        session: fact.session.as_deref(),
        approval_id: fact.approval.map(|id| id.0),
        shadow: fact.is_shadow,
        user_id: fact.user.map(|id| id.0),
        marks: json_list(fact.marks.iter()),
        finds: json_list(fact.finds.iter()),
        covered: fact.is_covered,
        server_tool: fact.server_tool.as_deref(),
        user: fact.email.as_deref(),
        client: fact.client.as_deref(),
        address: fact.address,
    }
}

fn outcome_entry(at_ms: i64, fact: &OutcomeRecord) -> OutcomeEntry<'static> {
    OutcomeEntry {
        id: fact.id.0,
        at: from_millis(at_ms),
        outcome: fact.outcome.as_str(),
        upstream_status: fact.status.map(|status| status as i16),
        duration_us: fact.duration_us as i64,
        finds: json_list(fact.finds.iter()),
        refunds: json_list(
            fact.refunds.iter().map(|refund| (&refund.key, refund.since_ms, refund.amount)),
        ),
    }
}

fn link<T: Serialize>(org: OrgId, entry: T, end: &mut ChainEnd) -> Linked<T> {
    let (seq, hash) = end.append(&entry);
    Linked { org, seq, hash, entry }
}

impl<'a> Rows<'a> {
    pub fn new(salt: Uuid, publish_keys: &'a Keyring, storage_keys: &'a Keyring) -> Self {
        Self {
            publish_keys,
            storage_keys,
            shapes: Shapes::new(salt),
            decisions: Vec::new(),
            stored: Vec::new(),
            open: HashMap::default(),
            outcomes: Vec::new(),
            apart: Vec::new(),
        }
    }

    /// False for a record that is no link of the chain.
    pub fn add(&mut self, record: &'a Record, end: &mut ChainEnd) -> bool {
        let Record { org, at_ms, .. } = *record;
        match &record.fact {
            Fact::Decision(fact) => {
                self.open.insert(fact.id.0, self.decisions.len());
                self.decisions.push(link(org, decision_entry(at_ms, fact), end));
                // Gateways hold the publish keys, so what is stored goes under the others.
                let context: [&[u8]; 2] = [b"values", fact.id.0.as_bytes()];
                let values = fact
                    .values
                    .as_ref()
                    .and_then(|sealed| self.publish_keys.open_text(&context, sealed).ok());
                self.stored.push(Stored {
                    shape_id: self.shapes.id_of(org, at_ms, fact),
                    amounts: amounts_text(&fact.charges, at_ms),
                    sealed_values: values.map(|json| self.storage_keys.seal(&context, &json)),
                    ending: None,
                });
            }
            Fact::Outcome(fact) => {
                let outcome = link(org, outcome_entry(at_ms, fact), end);
                if self.join_decision(&outcome).is_none() {
                    self.apart.push(self.outcomes.len());
                }
                self.outcomes.push(outcome);
            }
            Fact::Tally { .. }
            | Fact::Reset { .. }
            | Fact::Marked { .. }
            | Fact::Cleared { .. } => return false,
        }
        true
    }

    fn join_decision(&mut self, outcome: &Linked<OutcomeEntry<'_>>) -> Option<()> {
        let place = self.open.remove(&outcome.entry.id)?;
        let (decision, entry) = (&self.decisions[place], &outcome.entry);
        // A day's records are dropped together, so each stays under its own.
        let fits = decision.org == outcome.org
            && decision.entry.at.date_naive() == entry.at.date_naive()
            && entry.refunds.is_none()
            && entry.finds.is_none();
        let ending = Ending {
            place: self.outcomes.len(),
            after_ms: (entry.at - decision.entry.at).num_milliseconds().try_into().ok()?,
            after_seq: (outcome.seq - decision.seq).try_into().ok()?,
            duration_us: entry.duration_us.try_into().ok()?,
        };
        fits.then(|| self.stored[place].ending = Some(ending))
    }
}
