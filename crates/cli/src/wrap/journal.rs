//! The ledger of one person: counters and a log in a folder, which concurrent wraps share under a lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::task::block_in_place;
use toolgate_core::clock;
use toolgate_core::ids::CallId;
use toolgate_ledger::{Admission, Admit, Admitted, DecisionRecord, Effect, Unavailable};
use toolgate_policy::{Amount, Code, CounterCharge, Counters, Ruling, Window};

use super::say;
use crate::{files, user};

pub const LOG: &str = "calls.jsonl";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    counters: Counters,
    /// When each count's period ends, after which it is dropped.
    ends_ms: BTreeMap<String, i64>,
}

pub struct Charged {
    key: String,
    since_ms: i64,
    amount: Amount,
    pub refund_on_error: bool,
}

pub struct Journal(pub PathBuf);

impl Journal {
    pub fn open(dir: PathBuf) -> anyhow::Result<Self> {
        let journal = Self(user::private(dir)?);
        let _lock = files::lock(&journal.0)?;
        journal.read().map(|_| journal)
    }

    fn read(&self) -> anyhow::Result<Stored> {
        Ok(files::read_json(&self.0.join("counters.json"))?.unwrap_or_default())
    }

    fn edit<T>(&self, change: impl FnOnce(&mut Stored) -> T) -> anyhow::Result<T> {
        let (mut stored, now) = (self.read()?, clock::now().timestamp_millis());
        stored
            .ends_ms
            .extract_if(.., |_, end| *end <= now)
            .for_each(|(key, _)| stored.counters.forget(&key));
        let outcome = change(&mut stored);
        files::write_json(&self.0.join("counters.json"), &stored).map(|()| outcome)
    }

    fn log(&self, record: &DecisionRecord<'_>) -> anyhow::Result<()> {
        let DecisionRecord { id, method, tool, arguments, decision, code, rule, .. } = record;
        let line = json!({"id": id, "at": clock::now(), "method": method, "tool": tool, "argument_names": arguments, "decision": decision, "code": code, "rule": rule});
        let file = File::options().create(true).append(true).open(self.0.join(LOG));
        file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
            .with_context(|| format!("cannot write {}", self.0.join(LOG).display()))
    }

    fn record(
        &self,
        Admission { mut record, effect }: Admission<'_>,
    ) -> anyhow::Result<Admitted<(CallId, Vec<Charged>)>> {
        let (_lock, now) = (files::lock(&self.0)?, clock::now().timestamp_millis());
        if matches!(effect, Effect::Refuse | Effect::Ask(_)) {
            return self.log(&record).map(|()| Admitted::Refused);
        }
        let charges = record.charges.iter().map(|charge| CounterCharge {
            key: charge.key.clone(),
            window: Window::from_code(charge.window),
            max: charge.max,
            amount: charge.amount,
        });
        let charges = Vec::from_iter(charges);
        let charge = |stored: &mut Stored| {
            for CounterCharge { key, window, .. } in &charges {
                stored.ends_ms.insert(
                    key.clone(),
                    stored.counters.count(key, *window, now).resets_at_ms(*window),
                );
            }
            stored.counters.charge(&charges, now)
        };
        let admitted = match if charges.is_empty() { Ok(Vec::new()) } else { self.edit(charge)? } {
            Ok(starts) => {
                let made = record.charges.drain(..).zip(starts).map(|(charge, since_ms)| Charged {
                    key: charge.key,
                    since_ms,
                    amount: charge.amount,
                    refund_on_error: charge.refund_on_error,
                });
                Admitted::Permitted((record.id, made.collect()))
            }
            Err(full) => {
                (record.decision, record.code, record.rule) = (
                    Ruling::Deny,
                    Some(Code::Limit),
                    Some(record.charges[full.index].rule.clone()),
                );
                Admitted::Full(full)
            }
        };
        self.log(&record).map(|()| admitted)
    }

    pub fn refund(&self, charges: &[Charged]) {
        let give_back = |stored: &mut Stored| {
            charges.iter().for_each(|charge| {
                stored.counters.refund(&charge.key, charge.since_ms, charge.amount)
            })
        };
        if !charges.is_empty()
            && let Err(error) =
                block_in_place(|| files::lock(&self.0).and_then(|_lock| self.edit(give_back)))
        {
            say(format_args!("a charge was not given back: {error:#}"));
        }
    }
}

impl Admit for Journal {
    type Permit = (CallId, Vec<Charged>);

    async fn admit(&self, admission: Admission<'_>) -> Result<Admitted<Self::Permit>, Unavailable> {
        block_in_place(|| self.record(admission)).map_err(|error| {
            say(format_args!("{error:#}"));
            Unavailable::Unreachable
        })
    }
}
