//! Under a policy file, the one who approves a call is the person at the client.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use toolgate_core::clock;
use toolgate_engine::confirmation::Answer;
use toolgate_engine::ledger::OpenApproval;
use toolgate_engine::{Approvers, Pending, Released, Woken};

use super::journal::Journal;
use super::ledger::FileLedger;
use crate::wrap::pipes::Pipes;

pub(super) const CANNOT_ASK: &str = "This client can't show its user a form (MCP elicitation), so nobody can give that approval, and the call is refused. Use a client that can, or change the rule in the policy file.";
const DISMISSED: &str =
    "The form was closed with no answer, so it was not sent. Repeat the call to ask again.";

pub(super) struct PersonAtClient<'a> {
    pub pipes: &'a Pipes,
    pub journal: &'a Journal,
    /// Such a client is asked in a reply, and never while its call waits.
    pub is_modern: bool,
}

/// Takes the form down if the call ends before it is answered.
struct OpenQuestion<'a> {
    pipes: &'a Pipes,
    key: String,
    withdrawal: Option<Released>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        if self.pipes.state().questions.remove(&self.key).is_some() {
            let _ = self.pipes.to_client.try_send(self.withdrawal.take());
        }
    }
}

impl PersonAtClient<'_> {
    /// False if the answer decides nothing.
    pub fn record(&self, approval: &OpenApproval, answer: Answer) -> bool {
        if answer != Answer::Dismissed {
            self.journal.book().decide(approval, answer == Answer::Approved);
        }
        answer != Answer::Dismissed
    }
}

impl Approvers<FileLedger> for PersonAtClient<'_> {
    async fn wait(&self, pending: &Pending<FileLedger>, approval: &OpenApproval) -> Woken {
        if self.is_modern {
            return Woken::Undecided(DISMISSED.to_owned());
        }
        let (key, question, withdrawal) = pending.question();
        let (asker, answer) = oneshot::channel();
        self.pipes.state().questions.insert(key.clone(), asker);
        let _open = OpenQuestion { pipes: self.pipes, key, withdrawal: Some(withdrawal) };
        self.pipes.tell_client(question).await;
        let left_ms = self.journal.book().expires_ms(approval).unwrap_or_default()
            - clock::now().timestamp_millis();
        match timeout(Duration::from_millis(left_ms.try_into().unwrap_or_default()), answer).await {
            Ok(Ok(answer)) if self.record(approval, answer) => Woken::Changed,
            Ok(_) => Woken::Undecided(DISMISSED.to_owned()),
            Err(_) => Woken::Gone,
        }
    }
}
