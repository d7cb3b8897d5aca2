//! Keeps open streams in step with their grants: a stream isn't admitted again, so its route is
//! checked every second instead.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use toolgate_core::ids::Shard;
use toolgate_engine::ledger::{Ending, NoAccess};
use toolgate_engine::{Context, Failure, ListChange};

use crate::route::{RedisLedger, Route, is_past};
use crate::service::Gateway;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a route may go unchecked; with one more round it stays within five seconds.
const PATIENCE: Duration = Duration::from_millis(2400);
const VERSIONS_PER_CHECK: usize = 3000;
/// A reload may wait behind its organization's costly work. It goes on by itself, and no round waits longer.
const RELOAD_WAIT: Duration = Duration::from_millis(500);
/// On a processor.
const COMPARE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) enum RouteStatus {
    #[default]
    Good,
    /// The ledger is away or the gateway is stopping: streams that a client can reopen should end.
    Doubtful,
    Replaced(Arc<Route>, Arc<[ListChange]>),
    /// With what its streams are told.
    Ended(Arc<str>),
}

impl RouteStatus {
    fn revoked() -> Self {
        Self::Ended("The grant's token was revoked, replaced or has expired.".into())
    }
}

#[derive(Default)]
pub(crate) struct Notices {
    sender: watch::Sender<RouteStatus>,
    is_watched: AtomicBool,
}

struct Watched {
    route: Arc<Route>,
    confirmed: Instant,
    reloading: Option<JoinHandle<Option<RouteStatus>>>,
}

#[derive(Default)]
pub(crate) struct Watcher(Mutex<Vec<Watched>>);

impl Watcher {
    fn watched(&self) -> MutexGuard<'_, Vec<Watched>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self, route: &Arc<Route>) -> watch::Receiver<RouteStatus> {
        // Whoever subscribes has just heard from the ledger, which ends an earlier doubt.
        route.notices.sender.send_if_modified(|status| {
            if matches!(status, RouteStatus::Doubtful) {
                *status = RouteStatus::Good;
            }
            false
        });
        let mut receiver = route.notices.sender.subscribe();
        if matches!(*receiver.borrow(), RouteStatus::Replaced(..) | RouteStatus::Ended(_)) {
            receiver.mark_changed();
        } else if !route.notices.is_watched.swap(true, SeqCst) {
            self.watched().push(Watched {
                route: route.clone(),
                confirmed: Instant::now(),
                reloading: None,
            });
        }
        receiver
    }

    /// Returns once the route's credential no longer works, or it is paused. A route keeps its successors alive.
    pub async fn ended(&self, route: &Arc<Route>) -> Failure {
        let mut notices = self.subscribe(route);
        while notices.changed().await.is_ok() {
            let status = notices.borrow_and_update().clone();
            match status {
                RouteStatus::Ended(why) => return Failure(Ending::CANCELLED, why.to_string()),
                RouteStatus::Replaced(next, _) => notices = self.subscribe(&next),
                RouteStatus::Good | RouteStatus::Doubtful => {}
            }
        }
        Failure::cancelled()
    }

    pub async fn run(&self, gateway: &Gateway, stopping: &CancellationToken) {
        loop {
            let mut shards = BTreeMap::<Shard, Vec<Watched>>::new();
            let all = std::mem::take(&mut *self.watched());
            for watched in all.into_iter().filter(has_streams) {
                if stopping.is_cancelled() {
                    watched.route.notices.sender.send_replace(RouteStatus::Doubtful);
                }
                shards.entry(watched.route.context.caller.org.shard()).or_default().push(watched);
            }
            let checks = shards.iter_mut().flat_map(|(shard, watched)| {
                let longest = watched.iter().map(|one| one.route.basis.len()).max().unwrap_or(1);
                watched
                    .chunks_mut((VERSIONS_PER_CHECK / longest).max(1))
                    .map(|chunk| check(gateway, *shard, chunk))
            });
            join_all(checks).await;
            let is_current = |watched: &Watched| {
                let status = watched.route.notices.sender.borrow();
                matches!(*status, RouteStatus::Good | RouteStatus::Doubtful)
            };
            self.watched().extend(shards.into_values().flatten().filter(is_current));
            if stopping.is_cancelled() {
                sleep(INTERVAL / 10).await;
            } else {
                stopping.run_until_cancelled(sleep(INTERVAL)).await;
            }
        }
    }
}

/// Unmarks the route first, so that a stream which opens meanwhile has it watched again.
fn has_streams(watched: &Watched) -> bool {
    let Notices { sender, is_watched } = &watched.route.notices;
    is_watched.store(false, SeqCst);
    sender.receiver_count() > 0 && !is_watched.swap(true, SeqCst)
}

async fn check(gateway: &Gateway, shard: Shard, chunk: &mut [Watched]) {
    let bases = chunk.iter().flat_map(|watched| &watched.route.basis);
    let ids: Vec<_> = bases.map(|(id, _)| *id).collect();
    let mut versions = gateway.routes.ledger.versions(shard, &ids).await.ok().map(Vec::into_iter);
    let checks = chunk.iter_mut().map(|watched| {
        let is_current = versions.as_mut().map(|versions| {
            let basis = watched.route.basis.iter();
            basis.zip(versions).filter(|((_, known), current)| known != current).count() == 0
        });
        update(gateway, watched, is_current)
    });
    join_all(checks).await;
}

/// `None` while that can't be known.
async fn successor(gateway: Gateway, route: Arc<Route>) -> Option<RouteStatus> {
    match (RedisLedger { gateway, route: route.clone() }).current().await {
        Ok(RedisLedger { route: next, .. }) => {
            if let (None, Some(words)) = (&route.context.target.paused, &next.context.target.paused)
            {
                return Some(RouteStatus::Ended(words.as_str().into()));
            }
            let comparing = next.context.tenant.run(
                COMPARE_TIME,
                (&next.context, &route.context),
                Context::lists_changed_since,
            );
            let changes = comparing.await.unwrap_or_else(|_| vec![ListChange::Tools]);
            Some(RouteStatus::Replaced(next, changes.into()))
        }
        Err(NoAccess::Unauthorized) => Some(RouteStatus::revoked()),
        Err(NoAccess::Unavailable(_)) => None,
    }
}

async fn update(gateway: &Gateway, watched: &mut Watched, is_current: Option<bool>) {
    let route = &watched.route;
    let status = match is_current {
        _ if is_past(route.expires_at) => Some(RouteStatus::revoked()),
        Some(true) => return watched.confirmed = Instant::now(),
        // An earlier reload that still waits must not hide a revocation since.
        Some(false) if watched.reloading.is_some() && gateway.routes.is_revoked(route).await => {
            Some(RouteStatus::revoked())
        }
        Some(false) => {
            let mut reloading = watched
                .reloading
                .take()
                .unwrap_or_else(|| tokio::spawn(successor(gateway.clone(), route.clone())));
            let outcome = timeout(RELOAD_WAIT, &mut reloading).await;
            watched.reloading = outcome.is_err().then_some(reloading);
            outcome.ok().and_then(Result::ok).flatten()
        }
        None => None,
    };
    let overdue = (watched.confirmed.elapsed() > PATIENCE).then_some(RouteStatus::Doubtful);
    if let Some(status) = status.or(overdue) {
        route.notices.sender.send_replace(status);
    }
}
