//! Keeps open streams in step with their grants: a stream isn't admitted again, so its route is
//! checked every second instead.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use toolgate_core::ids::Shard;

use crate::route::{Route, is_past};
use crate::routes::{NoRoute, Routes};
use crate::rules::ListChange;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a route may go unchecked; with one more round it stays within five seconds.
const PATIENCE: Duration = Duration::from_millis(2400);
const ROUTES_PER_CHECK: usize = 500;

#[derive(Clone, Default)]
pub(crate) enum Standing {
    #[default]
    Good,
    /// The ledger is away or the gateway is stopping: streams that a client can reopen should end.
    Doubtful,
    Replaced(Arc<Route>, Arc<[ListChange]>),
    Ended,
}

#[derive(Default)]
pub(crate) struct Notices {
    sender: watch::Sender<Standing>,
    is_watched: AtomicBool,
}

struct Watched {
    route: Arc<Route>,
    confirmed: Instant,
}

#[derive(Default)]
pub(crate) struct Watcher(Mutex<Vec<Watched>>);

impl Watcher {
    fn watched(&self) -> MutexGuard<'_, Vec<Watched>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self, route: &Arc<Route>) -> watch::Receiver<Standing> {
        // Whoever subscribes has just heard from the ledger, which ends an earlier doubt.
        route.notices.sender.send_if_modified(|standing| {
            if matches!(standing, Standing::Doubtful) {
                *standing = Standing::Good;
            }
            false
        });
        let mut receiver = route.notices.sender.subscribe();
        if matches!(*receiver.borrow(), Standing::Replaced(..) | Standing::Ended) {
            receiver.mark_changed();
        } else if !route.notices.is_watched.swap(true, SeqCst) {
            self.watched().push(Watched { route: route.clone(), confirmed: Instant::now() });
        }
        receiver
    }

    /// Returns once the route's credential no longer works. A route keeps its successors alive.
    pub async fn ended(&self, route: &Arc<Route>) {
        let mut notices = self.subscribe(route);
        while notices.changed().await.is_ok() {
            let standing = notices.borrow_and_update().clone();
            match standing {
                Standing::Ended => return,
                Standing::Replaced(next, _) => notices = self.subscribe(&next),
                Standing::Good | Standing::Doubtful => {}
            }
        }
    }

    pub async fn run(&self, routes: &Routes, stopping: &CancellationToken) {
        loop {
            let mut shards = BTreeMap::<Shard, Vec<Watched>>::new();
            let all = std::mem::take(&mut *self.watched());
            for watched in all.into_iter().filter(has_streams) {
                if stopping.is_cancelled() {
                    watched.route.notices.sender.send_replace(Standing::Doubtful);
                }
                shards.entry(watched.route.grant.org.shard()).or_default().push(watched);
            }
            let checks = shards.iter_mut().flat_map(|(shard, watched)| {
                watched.chunks_mut(ROUTES_PER_CHECK).map(|chunk| check(routes, *shard, chunk))
            });
            join_all(checks).await;
            let is_current = |watched: &Watched| {
                let standing = watched.route.notices.sender.borrow();
                matches!(*standing, Standing::Good | Standing::Doubtful)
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

async fn check(routes: &Routes, shard: Shard, chunk: &mut [Watched]) {
    let bases = chunk.iter().flat_map(|watched| &watched.route.basis);
    let ids: Vec<_> = bases.map(|(id, _)| *id).collect();
    let mut versions = routes.ledger.versions(shard, &ids).await.ok().map(Vec::into_iter);
    let checks = chunk.iter_mut().map(|watched| {
        let is_current = versions.as_mut().map(|versions| {
            let basis = watched.route.basis.iter();
            basis.zip(versions).filter(|((_, known), current)| known != current).count() == 0
        });
        update(routes, watched, is_current)
    });
    join_all(checks).await;
}

async fn update(routes: &Routes, watched: &mut Watched, is_current: Option<bool>) {
    let route = &watched.route;
    let standing = match is_current {
        _ if is_past(route.expires_at) => Some(Standing::Ended),
        Some(true) => return watched.confirmed = Instant::now(),
        Some(false) => match routes.reload(route.rules.identity.grant, route.credential).await {
            Ok(successor) => {
                let changes = successor.rules.lists_changed_since(&route.rules);
                Some(Standing::Replaced(successor, changes.into()))
            }
            Err(NoRoute::Unauthorized) => Some(Standing::Ended),
            Err(NoRoute::Unavailable(_)) => None,
        },
        None => None,
    };
    let overdue = (watched.confirmed.elapsed() > PATIENCE).then_some(Standing::Doubtful);
    if let Some(standing) = standing.or(overdue) {
        route.notices.sender.send_replace(standing);
    }
}
