//! What decides and records for a wrap: a policy file, or a gateway.

use tokio::sync::mpsc;
use toolgate_engine::{ListChange, Released};
use toolgate_mcp::Message;

use super::pipes::OpenRequest;

pub(super) trait Judge: Send + Sync + 'static {
    /// Takes a request through all of its steps. Dropping the future cancels it.
    fn serve(
        &self,
        request: &Message<'_>,
        open: &mut OpenRequest<'_>,
    ) -> impl Future<Output = Released> + Send;
    /// A request or notification from the server, if it may reach the client.
    fn relay(&self, method: &str, message: String)
    -> impl Future<Output = Option<Released>> + Send;
    /// Never ends.
    fn watch(&self, changes: mpsc::Sender<ListChange>) -> impl Future<Output = ()> + Send;
    /// Waits for what is still being recorded.
    fn flush(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}
