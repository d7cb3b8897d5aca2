//! Judging by a policy file: the engine, with a folder as its ledger and the caller as its approver.

mod approval;
mod journal;
mod ledger;
mod pins;
mod review;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use toolgate_core::token::random_secret;
use toolgate_engine::confirmation::offers_forms;
use toolgate_engine::{Exchange, Frame, Judged, ListChange, Refused, Released, Request, Transport};
use toolgate_mcp::Message;
use toolgate_policy::Code;

use self::approval::{CANNOT_ASK, PersonAtClient};
use self::ledger::Folder;
pub(super) use self::pins::PinFile;
pub use self::review::Review;
use super::judge::Judge;
use super::pipes::OpenRequest;
use crate::limits::Limits;

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub(super) struct FileJudge {
    folder: Arc<Folder>,
    /// One wrap is one session.
    transport: Transport,
}

impl FileJudge {
    pub fn open(
        policy: PathBuf,
        state_dir: PathBuf,
        command: &[OsString],
        limits: Limits,
    ) -> anyhow::Result<Self> {
        let folder = Folder::open(policy, state_dir, command, limits)?;
        Ok(Self { folder, transport: Transport::Stdio { session: random_secret() } })
    }

    fn refuse(&self, mut refused: Box<Refused>) -> Released {
        // The person is right here, so they may be asked again.
        refused.approval.iter().for_each(|approval| self.folder.journal.book().forget(approval));
        if refused.refusal.code == Code::ToolChanged {
            refused.refusal.message += " Tell your user to review it with `toolgate pins`.";
        }
        refused.reply()
    }
}

impl Judge for FileJudge {
    async fn serve(&self, message: &Message<'_>, open: &mut OpenRequest<'_>) -> Released {
        let person = PersonAtClient { pipes: open.pipes, journal: &self.folder.journal };
        let mut request =
            Request::new(self.transport.clone(), Some(message.text.to_owned().into()))
                .offering_forms(true);
        if !offers_forms(message).unwrap_or_else(|| open.pipes.state().offers_forms) {
            request = request.without_approvers(CANNOT_ASK);
        }
        let mut judged = toolgate_engine::judge(request, self.folder.current()).await;
        loop {
            match judged {
                Judged::Permitted(exchange) => return exchange.complete(open).await,
                Judged::Refused(refused) => return self.refuse(refused),
                Judged::Unauthorized(summary) => {
                    return Refused::unavailable(summary, "The policy can't be read.").reply();
                }
                Judged::Pending(pending) => {
                    if let Some(question) = pending.input_required() {
                        return question;
                    }
                    open.give_up_turn();
                    judged = pending.wait(&person).await;
                }
            }
        }
    }

    async fn relay(&self, _: &str, message: String) -> Option<Released> {
        let mut listening =
            Exchange::listening(self.folder.current(), Request::new(self.transport.clone(), None));
        listening.relay(Frame::message(message)).await.ok()?.pop()
    }

    async fn watch(&self, changes: mpsc::Sender<ListChange>) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for change in self.folder.unannounced_changes() {
                let _ = changes.send(change).await;
            }
        }
    }
}
