//! Costly work runs on a thread of its own, at a lower priority than the threads that serve calls.

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::sync::oneshot;
use toolgate_core::effort;

use crate::{Overloaded, Tenant, Turn};

const STACK_BYTES: usize = 8 << 20;

/// Only Linux has a priority for each thread.
fn give_way_to_calls() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Turn {
    /// The work ends at its next [`effort::spend`] once this future is dropped, or once it has had
    /// `limit` of processor time. The turn lasts until it has really ended.
    pub async fn compute<T: Send + 'static>(
        self,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Overloaded> {
        let (sender, outcome) = oneshot::channel();
        let caller = Arc::new(());
        let is_awaited = Arc::downgrade(&caller);
        let running = move || {
            let _turn = self;
            give_way_to_calls();
            let may_go_on = move || is_awaited.strong_count() > 0 && processor_time() < limit;
            let _ = sender.send(effort::run_while(may_go_on, work));
        };
        let thread =
            std::thread::Builder::new().name("costly-work".to_owned()).stack_size(STACK_BYTES);
        thread.spawn(running).map_err(|_| Overloaded::Failed)?;
        outcome.await.map_err(|_| Overloaded::Failed)?.ok_or(Overloaded::OutOfTime(limit))
    }
}

impl Tenant {
    /// For work that is usually trivial. It is tried here and now, and if that would take over a
    /// millisecond, it starts again on one of the tenant's threads with copies of its inputs.
    pub async fn run<A, B, T>(
        &self,
        limit: Duration,
        (a, b): (&A, &B),
        work: fn(&A, &B) -> T,
    ) -> Result<T, Overloaded>
    where
        A: Clone + Send + Sync + 'static,
        B: Clone + Send + Sync + 'static,
        T: Send + 'static,
    {
        if let Some(done) = effort::run_briefly(|| work(a, b)) {
            return Ok(done);
        }
        let inputs = Box::new((a.clone(), b.clone()));
        Box::pin(self.compute(limit, move || work(&inputs.0, &inputs.1))).await
    }

    /// Waits for one of the tenant's threads, and then is [`Turn::compute`].
    pub async fn compute<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Overloaded> {
        self.replica.threads.turn(self.owner).await?.compute(limit, work).await
    }
}
