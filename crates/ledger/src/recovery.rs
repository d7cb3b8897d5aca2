//! Publishing a shard to a Redis that is new, or has lost or rolled back its data.

use toolgate_core::ids::Shard;
use toolgate_core::token::{hex, random_bytes};
use toolgate_policy::{Count, Window};
use uuid::Uuid;

use toolgate_core::clock::DateTime;

use crate::connection::{Error, Ledger, PATIENT, key};
use crate::drain::Position;
use crate::nodes::Link;
use toolgate_engine::ledger::OpenApproval;

/// A counter as the call log has it.
#[derive(Debug, Clone)]
pub struct Total {
    pub key: String,
    pub window: Window,
    pub count: Count,
}

/// The latest call of one tool that set a mark, as the call log has it.
#[derive(Debug)]
pub struct LoggedMark {
    pub org_id: Uuid,
    pub holder_id: Uuid,
    pub name: String,
    pub label: String,
    pub call_id: Uuid,
    pub at: DateTime,
    pub until: DateTime,
}

/// A request for approval that has yet to expire.
#[derive(Debug)]
pub struct Reopened {
    pub approval: OpenApproval,
    pub expires_at: DateTime,
    /// The note of whoever rejected it; `None` while it is undecided.
    pub rejection: Option<String>,
}

/// A recovery under way. Its steps fail with `NotReady` once it has been overtaken.
pub struct Recovery<'a> {
    ledger: &'a Ledger,
    shard: Shard,
    epoch: String,
}

impl Ledger {
    /// `None` if the shard is ready after all, or still has records to store.
    pub async fn begin_recovery(&self, shard: Shard) -> Result<Option<Recovery<'_>>, Error> {
        let proposal = Recovery { ledger: self, shard, epoch: hex(&random_bytes::<6>()) };
        // Small enough to stay exact in Lua.
        let edition = u64::from_be_bytes(random_bytes()) >> 12;
        let epoch = proposal.step("begin", |command| _ = command.arg(edition)).await?;
        Ok(epoch.map(|epoch| Recovery { epoch, ..proposal }))
    }
}

impl Ledger {
    /// Forgets all that was published and counted, for when Postgres has been put back to an earlier state.
    pub async fn forget_published(&self, shard: Shard) -> Result<(), Error> {
        let keys =
            ["ready", "recovering", "versions", "entries", "expiring"].map(|name| key(shard, name));
        let delete = |Link { mut connection, .. }| {
            let keys = &keys;
            async move { redis::cmd("DEL").arg(keys).exec_async(&mut connection).await }
        };
        self.run(shard, PATIENT, delete).await
    }
}

impl Recovery<'_> {
    pub async fn restore(&self, totals: &[Total]) -> Result<(), Error> {
        let restoring = self.step("restore", |command| {
            for Total { key, window, count } in totals {
                command.arg(key).arg(window.code()).arg(count.since_ms).arg(count.used.0);
            }
        });
        restoring.await?.map(drop).ok_or(Error::NotReady)
    }

    /// They must come in the order of their calls.
    pub async fn restore_marks(&self, marks: &[LoggedMark]) -> Result<(), Error> {
        let restoring = self.step("mark", |command| {
            for LoggedMark { org_id, holder_id, name, label, call_id, at, until } in marks {
                command
                    .arg(org_id.to_string())
                    .arg(holder_id.to_string())
                    .arg(name)
                    .arg(until.timestamp_millis());
                command.arg(label).arg(format!("{call_id} {} ", at.timestamp_millis()));
            }
        });
        restoring.await?.map(drop).ok_or(Error::NotReady)
    }

    pub async fn reopen(&self, approvals: &[Reopened]) -> Result<(), Error> {
        let reopening = self.step("reopen", |command| {
            for Reopened { approval: OpenApproval { id, grant, digest }, expires_at, rejection } in
                approvals
            {
                command
                    .arg(digest)
                    .arg(id.to_string())
                    .arg(grant.to_string())
                    .arg(expires_at.timestamp_millis())
                    .arg(if rejection.is_some() { "rejected" } else { "pending" })
                    .arg(rejection.as_deref().unwrap_or_default());
            }
        });
        reopening.await?.map(drop).ok_or(Error::NotReady)
    }

    /// Opens the shard to gateways. `stored` is the last stream entry that Postgres holds.
    pub async fn finish(self, stored: Position) -> Result<(), Error> {
        let finishing = self.step("finish", |command| {
            command.arg(stored.to_string());
        });
        finishing.await?.map(drop).ok_or(Error::NotReady)
    }

    async fn step(
        &self,
        step: &str,
        arguments: impl Fn(&mut redis::Cmd),
    ) -> Result<Option<String>, Error> {
        let script = &self.ledger.scripts().recover;
        self.ledger
            .call(script, self.shard, PATIENT, |command| {
                arguments(command.arg(step).arg(&self.epoch))
            })
            .await
    }
}
