//! What lets any gateway go on with a conversation that another began: sessions with servers, and mail.

use toolgate_core::ids::{OrgId, Shard};

use crate::connection::{Error, Ledger, QUICK};

const SESSION_BYTES_AN_HOUR: usize = 16 << 20;
const MAIL_BYTES_A_MINUTE: usize = 64 << 20;

impl Ledger {
    async fn conversations(
        &self,
        shard: Shard,
        arguments: impl Fn(&mut redis::Cmd) -> &mut redis::Cmd,
    ) -> Result<Vec<String>, Error> {
        let running = self
            .call(&self.scripts().conversations, shard, QUICK, |command| _ = arguments(command));
        let answer: Option<_> = running.await?;
        answer.ok_or(Error::NotReady)
    }

    /// Each is empty if it isn't known. One that is past half its day gets a new one.
    pub async fn recall_sessions(
        &self,
        org: OrgId,
        names: &[String],
    ) -> Result<Vec<String>, Error> {
        self.conversations(org.shard(), |command| {
            command.arg(&["recall", &org.to_string()]).arg(SESSION_BYTES_AN_HOUR).arg(names)
        })
        .await
    }

    /// Keeps `new` for a day if `expected` is there, and gives what is there now. An empty text is
    /// none. `None` if the organization is past its allowance.
    pub async fn swap_session(
        &self,
        org: OrgId,
        name: &str,
        [expected, new]: [&str; 2],
    ) -> Result<Option<String>, Error> {
        let swapping = self.conversations(org.shard(), |command| {
            command
                .arg(&["swap", &org.to_string()])
                .arg(SESSION_BYTES_AN_HOUR)
                .arg(&[name, expected, new])
        });
        Ok(swapping.await?.pop())
    }

    /// It waits for a minute. False if the organization is past its allowance.
    pub async fn post_mail(&self, org: OrgId, inbox: &str, letter: &str) -> Result<bool, Error> {
        let posting = self.conversations(org.shard(), |command| {
            command.arg(&["post", &org.to_string()]).arg(MAIL_BYTES_A_MINUTE).arg(&[inbox, letter])
        });
        Ok(!posting.await?.is_empty())
    }

    /// Empties the inboxes. Each letter comes after its inbox's name.
    pub async fn collect_mail(
        &self,
        shard: Shard,
        inboxes: &[String],
    ) -> Result<Vec<(String, String)>, Error> {
        let found =
            self.conversations(shard, |command| command.arg("collect").arg(inboxes)).await?;
        let mut found = found.into_iter();
        Ok(std::iter::from_fn(|| found.next().zip(found.next())).collect())
    }
}
