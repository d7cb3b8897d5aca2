//! Limits on how often a stranger may ask, shared by every control-plane replica.

use toolgate_core::ids::Shard;
use toolgate_core::token::{fingerprint, sha256};

use crate::connection::{Error, Ledger, QUICK};

impl Ledger {
    /// Counts an attempt. `Some` is the seconds to wait, where it is one too many.
    pub async fn throttle(
        &self,
        subject: &str,
        window_seconds: u32,
        max: u32,
    ) -> Result<Option<u64>, Error> {
        self.count_attempt(subject, window_seconds, max, 1).await
    }

    /// Takes back an attempt that turned out to be honest.
    pub async fn forgive(&self, subject: &str, window_seconds: u32) -> Result<(), Error> {
        self.count_attempt(subject, window_seconds, u32::MAX, -1).await.map(drop)
    }

    async fn count_attempt(
        &self,
        subject: &str,
        window_seconds: u32,
        max: u32,
        step: i8,
    ) -> Result<Option<u64>, Error> {
        // A digest, since the subject may be an email address.
        let (key, shard) =
            (fingerprint(subject.as_bytes()), Shard::from_byte(sha256(subject.as_bytes())[0]));
        let counting = self.call(&self.scripts().throttle, shard, QUICK, |command| {
            command.arg(&key).arg(window_seconds).arg(max).arg(step);
        });
        counting.await.map(|seconds: u64| (seconds > 0).then_some(seconds))
    }
}
